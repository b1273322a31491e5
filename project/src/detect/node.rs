//! Node.js projects, with npm, pnpm, Yarn or Bun.

use alibi_schemas::manifest::Registry;
use serde_json::Value;

use crate::files::{ProjectFiles, is_plain_path, join_path};
use crate::plan::ProjectPlan;
use crate::versions::{PinnedVersions, format_version, is_series_allowed, parse_version};

/// In order of preference.
const MAJOR_VERSIONS: [u32; 6] = [26, 24, 22, 20, 18, 16];
/// Each lock file and its package manager.
const LOCK_FILES: [(&str, &str); 6] = [
    ("pnpm-lock.yaml", "pnpm"),
    ("yarn.lock", "yarn"),
    ("bun.lock", "bun"),
    ("bun.lockb", "bun"),
    ("npm-shrinkwrap.json", "npm"),
    ("package-lock.json", "npm"),
];
const CONFIGURATION_NAMES: [&str; 12] = [
    "package.json",
    ".npmrc",
    "pnpm-workspace.yaml",
    ".pnpmfile.cjs",
    "patches",
    ".yarnrc",
    ".yarnrc.yml",
    ".yarn/releases",
    ".yarn/plugins",
    ".yarn/patches",
    ".yarn/cache",
    "bunfig.toml",
];
const YARN_OUTPUTS: [&str; 5] =
    [".pnp.cjs", ".pnp.loader.mjs", ".yarn/cache", ".yarn/unplugged", ".yarn/install-state.gz"];
const MAX_MEMBER_PATTERN_COUNT: usize = 24;

pub(super) fn detect_project(
    files: &ProjectFiles,
    directory: &str,
    versions: &PinnedVersions,
    plan: &mut ProjectPlan,
) {
    let package = files.read_json(directory, "package.json");
    plan.add_tool("nodejs", select_version(package.as_ref().unwrap_or(&Value::Null), versions));
    plan.registries.insert(Registry::Npm);
    let Some(package) = package else { return };
    let (declared_manager, declared_version) = package["packageManager"]
        .as_str()
        .and_then(|text| text.split_once('@'))
        .unwrap_or_default();
    let lock_files = LOCK_FILES.into_iter().filter(|(name, _)| files.contains(directory, name));
    let lock_file = lock_files.min_by_key(|(_, manager)| *manager != declared_manager);
    let (lock_name, manager) = lock_file.unwrap_or(("package.json", declared_manager));
    let version = Some(parse_version(declared_version))
        .filter(|version| manager == declared_manager && !version.is_empty())
        .map(|version| format_version(&version));
    let lock_text = files.read_text(directory, "yarn.lock").unwrap_or_default();
    let is_modern_yarn = version
        .as_ref()
        .map_or(lock_text.contains("\n__metadata:"), |version| !version.starts_with("1."));
    let (tool, default_version, command, locked_option) = match manager {
        "pnpm" => {
            ("pnpm", select_pnpm_version(files, directory), "pnpm install", " --frozen-lockfile")
        }
        "yarn" if is_modern_yarn => ("@yarnpkg/cli-dist", "4", "yarn install", " --immutable"),
        "yarn" => ("yarn", "1", "yarn install", " --frozen-lockfile"),
        "bun" => ("bun", "1", "bun install", " --frozen-lockfile"),
        _ if lock_file.is_some() => ("", "", "npm ci", ""),
        _ => ("", "", "npm install", ""),
    };
    if !tool.is_empty() {
        let version = version.as_deref().unwrap_or(default_version);
        plan.add_command("", &format!("npm install --global {tool}@{version}"));
    }
    plan.add_command("", "remove_package_scripts");
    plan.add_command(directory, &format!("{command}{}", lock_file.map_or("", |_| locked_option)));
    plan.add_files(files.select_existing(directory, &CONFIGURATION_NAMES));
    plan.add_files([join_path(directory, lock_name)]);
    plan.add_outputs([join_path(directory, "node_modules")]);
    for pattern in list_member_patterns(files, directory, &package) {
        plan.add_files([join_path(directory, &format!("{pattern}/package.json"))]);
        plan.add_outputs([join_path(directory, &format!("{pattern}/node_modules"))]);
    }
    if tool == "@yarnpkg/cli-dist" {
        // Some projects commit these files.
        let names =
            YARN_OUTPUTS.iter().filter(|name| files.select_existing(directory, &[name]).is_empty());
        plan.add_outputs(names.map(|name| join_path(directory, name)).chain(["~/.yarn".into()]));
    }
    plan.descriptions.push(format!("Node.js ({})", join_path(directory, lock_name)));
}

fn select_version(package: &Value, versions: &PinnedVersions) -> String {
    let requirement = package["engines"]["node"].as_str().unwrap_or_default();
    let pinned_major = versions.get_version("nodejs").map(|series| series[0]);
    let mut candidates = pinned_major.into_iter().chain(MAJOR_VERSIONS);
    let major = candidates.find(|major| is_series_allowed(requirement, &[*major]));
    major.unwrap_or(MAJOR_VERSIONS[0]).to_string()
}

/// Returns a major version that reads the lock file's format.
fn select_pnpm_version(files: &ProjectFiles, directory: &str) -> &'static str {
    let text = files.read_text(directory, "pnpm-lock.yaml").unwrap_or_default();
    match parse_version(text.lines().next().unwrap_or_default()).first() {
        Some(5) => "7",
        Some(6) => "8",
        _ => "10",
    }
}

/// Returns the patterns of the workspace's member directories, without `**`.
fn list_member_patterns(files: &ProjectFiles, directory: &str, package: &Value) -> Vec<String> {
    let workspaces = &package["workspaces"];
    let declared = workspaces.as_array().or(workspaces["packages"].as_array());
    let pnpm_text = files.read_text(directory, "pnpm-workspace.yaml").unwrap_or_default();
    let pnpm_lines = pnpm_text.lines().skip_while(|line| !line.starts_with("packages:")).skip(1);
    let pnpm_items = pnpm_lines
        .take_while(|line| !line.starts_with(char::is_alphabetic))
        .filter_map(|line| line.trim().strip_prefix('-')?.split_whitespace().next());
    let mut patterns = Vec::new();
    for pattern in declared.into_iter().flatten().filter_map(Value::as_str).chain(pnpm_items) {
        let pattern =
            pattern.trim_matches(['"', '\'']).trim_start_matches("./").trim_end_matches('/');
        if is_plain_path(&pattern.replace('*', "x")) {
            let pattern = pattern.replace("**/*", "**");
            patterns.push(pattern.replace("**", "*"));
            patterns.extend(pattern.contains("**").then(|| pattern.replace("**", "*/*")));
        }
    }
    patterns.retain(|pattern| !pattern.contains("**"));
    patterns.truncate(MAX_MEMBER_PATTERN_COUNT);
    patterns
}
