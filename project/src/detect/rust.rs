//! Cargo projects.

use alibi_schemas::manifest::Registry;

use crate::files::{ProjectFiles, join_path};
use crate::plan::ProjectPlan;
use crate::versions::{PinnedVersions, format_version, parse_version};

pub(super) fn detect_project(
    files: &ProjectFiles,
    directory: &str,
    versions: &PinnedVersions,
    plan: &mut ProjectPlan,
) {
    let version = select_version(files, directory, versions, plan);
    plan.add_tool("rust", version);
    plan.registries.insert(Registry::Crates);
    // A path dependency can be outside `directory`.
    plan.add_files(["**/Cargo.toml".into()]);
    plan.add_files(files.select_existing(directory, &["Cargo.lock", ".cargo/config.toml"]));
    let is_vendored =
        files.list_files(directory).any(|path| path.ends_with("/.cargo-checksum.json"));
    if !is_vendored {
        plan.add_command("", "stub_cargo_targets");
        plan.add_command(directory, "cargo fetch --target x86_64-unknown-linux-gnu");
        plan.add_outputs(["~/.cargo/registry".into(), "~/.cargo/git".into()]);
    }
    let name = if files.contains(directory, "Cargo.lock") { "Cargo.lock" } else { "Cargo.toml" };
    plan.descriptions.push(format!("Rust ({})", join_path(directory, name)));
}

fn select_version(
    files: &ProjectFiles,
    directory: &str,
    versions: &PinnedVersions,
    plan: &mut ProjectPlan,
) -> String {
    let channel = [directory, ""].into_iter().find_map(|directory| read_channel(files, directory));
    let channel = channel.unwrap_or_default();
    if channel.starts_with("nightly") || channel.starts_with("beta") {
        plan.warnings
            .push("rust-toolchain selects a prerelease; the sandbox gets stable Rust".into());
    } else if let Some(series) = parse_version(&channel).get(..2).or(versions.get_version("rust")) {
        return format_version(series);
    }
    let minimum_version = files.read_toml(directory, "Cargo.toml").and_then(|manifest| {
        let packages = [
            manifest.get("package"),
            manifest.get("workspace").and_then(|table| table.get("package")),
        ];
        let text =
            packages.into_iter().find_map(|package| package?.get("rust-version")?.as_str())?;
        Some(format_version(parse_version(text).get(..2)?))
    });
    minimum_version.map_or("*".into(), |version| format!(">={version}"))
}

fn read_channel(files: &ProjectFiles, directory: &str) -> Option<String> {
    let legacy_text = files.read_text(directory, "rust-toolchain");
    let name = match &legacy_text {
        Some(text) if !text.contains('[') => return Some(text.trim().into()),
        Some(_) => "rust-toolchain",
        None => "rust-toolchain.toml",
    };
    Some(files.read_toml(directory, name)?.get("toolchain")?.get("channel")?.as_str()?.into())
}
