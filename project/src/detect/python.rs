//! Python projects. Each is installed by uv into its own `.venv`.

use std::collections::BTreeSet;

use alibi_schemas::manifest::Registry;
use toml::Value;

use crate::files::{ProjectFiles, is_plain_path, join_path, split_path};
use crate::plan::ProjectPlan;
use crate::versions::{PinnedVersions, format_version, is_series_allowed};

pub(super) const MARKER_NAMES: [&str; 5] =
    ["pyproject.toml", "requirements.txt", "requirements-dev.txt", "setup.py", "Pipfile"];
/// In order of preference. Locked dependencies often have no wheels for the latest releases.
const MINOR_VERSIONS: [u32; 9] = [12, 13, 14, 15, 11, 10, 9, 8, 7];
/// The extras, groups and requirement files that a project's tests need.
const DEVELOPMENT_NAMES: [&str; 5] = ["dev", "development", "test", "tests", "testing"];
const MAX_REQUIREMENT_FILE_COUNT: usize = 16;
const INSTALL_EXPORT: &str = "uv pip install -r /tmp/requirements.txt";
/// The project and its local packages cannot be built without their sources.
const REMOVE_LOCAL_PACKAGES: &str = r"sed -i -E '/^(-e +|--editable[ =])?\.|file:\/\//d'";

pub(super) fn detect_project(
    files: &ProjectFiles,
    directory: &str,
    versions: &PinnedVersions,
    plan: &mut ProjectPlan,
) {
    let pyproject = files.read_toml(directory, "pyproject.toml").unwrap_or(Value::Boolean(false));
    plan.add_tool("python", select_version(&pyproject, versions));
    plan.add_tool("uv", "*");
    plan.registries.insert(Registry::Pypi);
    plan.add_files(files.select_existing(directory, &["pyproject.toml", "uv.toml"]));
    plan.add_outputs([join_path(directory, ".venv")]);
    plan.path.push(join_path(directory, ".venv/bin"));
    plan.add_command(directory, "uv venv --seed --no-project --python /opt/toolchain/bin/python");

    let lock_names = ["uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock", "pylock.toml"];
    let lock_name = lock_names.into_iter().find(|name| files.contains(directory, name));
    plan.add_files(lock_name.map(|name| join_path(directory, name)));
    let extras = format_options("--extra", &pyproject, &["project", "optional-dependencies"]);
    let groups = format_options("--group", &pyproject, &["dependency-groups"]);
    let mut install_export = |tool: &str, export_command: &str| {
        let variables = "UV_TOOL_DIR=/opt/uv-tools UV_TOOL_BIN_DIR=/usr/local/bin";
        plan.add_command("", &format!("{variables} uv tool install {tool}"));
        plan.add_command(directory, &format!("{export_command} >/tmp/requirements.txt"));
        plan.add_command(
            directory,
            &format!("{REMOVE_LOCAL_PACKAGES} /tmp/requirements.txt; {INSTALL_EXPORT}"),
        );
    };
    match lock_name {
        Some("uv.lock") => {
            let options = format!("--frozen --all-packages{extras}{groups}");
            // The lock file has the URLs of one index. An export has only versions and hashes, so it
            // also works behind a mirror.
            let command = format!(
                "uv sync --inexact --no-install-local {options} || {{ uv export -q --no-emit-local {options} -o /tmp/requirements.txt; {INSTALL_EXPORT}; }}"
            );
            plan.add_command(directory, &command);
        }
        Some("poetry.lock") => {
            let command = "poetry export --all-groups --all-extras --without-hashes";
            install_export("poetry --with poetry-plugin-export", command);
        }
        Some("pdm.lock") => install_export("pdm", "pdm export --without-hashes"),
        Some("Pipfile.lock") => {
            install_export("pipenv", "pipenv requirements --dev | grep -v '^-i'");
            plan.add_files(files.select_existing(directory, &["Pipfile"]));
        }
        Some(name) => plan.add_command(directory, &format!("uv pip install -r {name}")),
        None => install_declared_dependencies(files, directory, &pyproject, &extras, &groups, plan),
    }
    link_sources(files, directory, &pyproject, plan);
    let marker_name = MARKER_NAMES.into_iter().find(|name| files.contains(directory, name));
    let path = join_path(directory, lock_name.or(marker_name).unwrap_or_default());
    plan.descriptions.push(format!("Python ({path})"));
}

fn find_value<'a>(document: &'a Value, keys: &[&str]) -> Option<&'a Value> {
    keys.iter().try_fold(document, |value, key| value.get(key))
}

fn select_version(pyproject: &Value, versions: &PinnedVersions) -> String {
    let requirement = find_value(pyproject, &["project", "requires-python"])
        .or_else(|| find_value(pyproject, &["tool", "poetry", "dependencies", "python"]))
        .and_then(Value::as_str)
        .unwrap_or_default();
    let pinned_series = versions.get_version("python").map(Vec::from);
    let mut candidates =
        pinned_series.into_iter().chain(MINOR_VERSIONS.map(|minor| vec![3, minor]));
    let series = candidates.find(|series| is_series_allowed(requirement, series));
    series.map_or("*".into(), |series| format_version(&series))
}

/// Formats `option` for each development name in the table at `keys`.
fn format_options(option: &str, pyproject: &Value, keys: &[&str]) -> String {
    let table = find_value(pyproject, keys);
    let names = DEVELOPMENT_NAMES
        .iter()
        .filter(|name| table.is_some_and(|table| table.get(name).is_some()));
    names.map(|name| format!(" {option} {name}")).collect()
}

fn install_declared_dependencies(
    files: &ProjectFiles,
    directory: &str,
    pyproject: &Value,
    extras: &str,
    groups: &str,
    plan: &mut ProjectPlan,
) {
    let names: Vec<_> =
        files.list_files(directory).filter(|name| is_requirement_file(name)).collect();
    let included_names = list_included_files(files, directory, &names);
    plan.add_files(included_names.iter().map(|name| join_path(directory, name)));
    if !names.is_empty() {
        plan.add_command(
            directory,
            &format!("{REMOVE_LOCAL_PACKAGES} {}", included_names.join(" ")),
        );
    }
    let mut options: String = names.iter().map(|name| format!(" -r {name}")).collect();
    let dynamic_keys = find_value(pyproject, &["project", "dynamic"]).and_then(Value::as_array);
    let mut dynamic_keys = dynamic_keys.into_iter().flatten().filter_map(Value::as_str);
    if pyproject.get("project").is_some() && !dynamic_keys.any(|key| key.ends_with("dependencies"))
    {
        options += &format!(" -r pyproject.toml{extras}");
    } else if names.is_empty() {
        plan.warnings.push("the Python dependencies are not declared statically; `pip install -e .` installs them in the sandbox".into());
    }
    options += groups;
    if !options.is_empty() {
        plan.add_command(directory, &format!("uv pip install{options}"));
    }
}

/// Accepts `requirements.txt`, `requirements-dev.txt`, `test_requirements.txt`,
/// `requirements/base.txt` and similar paths.
fn is_requirement_file(path: &str) -> bool {
    let Some(stem) = path.strip_suffix(".txt") else { return false };
    let mut words = stem.split(['-', '_', '.', '/']);
    words.clone().any(|word| word == "requirements")
        && words.all(|word| {
            matches!(word, "requirements" | "base" | "local") || DEVELOPMENT_NAMES.contains(&word)
        })
}

/// Returns `names`, and the files that they include with `-r` or `-c`.
fn list_included_files(files: &ProjectFiles, directory: &str, names: &[&str]) -> Vec<String> {
    let mut pending_names: Vec<String> = names.iter().map(|name| (*name).into()).collect();
    let mut visited_names = BTreeSet::new();
    while let Some(name) = pending_names.pop() {
        if visited_names.len() == MAX_REQUIREMENT_FILE_COUNT || visited_names.contains(&name) {
            continue;
        }
        let Some(text) = files.read_text(directory, &name) else { continue };
        for line in text.lines() {
            let prefixes = ["--requirement", "--constraint", "-r", "-c"];
            let Some(rest) = prefixes.iter().find_map(|prefix| line.trim().strip_prefix(prefix))
            else {
                continue;
            };
            let target = rest.trim_start_matches('=').split_whitespace().next().unwrap_or_default();
            let parent = split_path(&name).0;
            pending_names.push(match target.strip_prefix("../") {
                Some(target) => join_path(split_path(parent).0, target),
                None => join_path(parent, target.trim_start_matches("./")),
            });
        }
        visited_names.insert(name);
    }
    visited_names.into_iter().collect()
}

/// Makes the project and the members of its uv workspace importable, like an editable installation.
fn link_sources(files: &ProjectFiles, directory: &str, pyproject: &Value, plan: &mut ProjectPlan) {
    let mut members = vec![""];
    let patterns =
        find_value(pyproject, &["tool", "uv", "workspace", "members"]).and_then(Value::as_array);
    for pattern in patterns.into_iter().flatten().filter_map(Value::as_str) {
        let prefix = pattern.trim_end_matches('*');
        if is_plain_path(prefix.trim_end_matches('/')) {
            let candidates =
                files.list_files(directory).filter_map(|path| path.strip_suffix("/pyproject.toml"));
            members.extend(candidates.filter(|member| {
                member.strip_prefix(prefix).is_some_and(|rest| !rest.contains('/'))
            }));
        }
    }
    for member in members {
        let member_directory =
            if member.is_empty() { directory.into() } else { join_path(directory, member) };
        plan.add_files(files.select_existing(&member_directory, &["pyproject.toml"]));
        let source_directory = join_path(&member_directory, "src");
        let has_source_layout = !files.contains(&source_directory, "__init__.py")
            && files.list_files(&source_directory).any(|path| path.ends_with(".py"));
        let project = if member.is_empty() { "." } else { member };
        let source = if has_source_layout { join_path(member, "src") } else { project.into() };
        plan.add_command(directory, &format!("link_python_project {project} {source}"));
    }
}
