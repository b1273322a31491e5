//! Adds the common image and a project's tables to a manifest template.

use std::collections::BTreeSet;

use alibi_policy::{format_toml_list, format_toml_string};

use crate::plan::ProjectPlan;

/// The template for a project without an agent.
pub const PROJECT_TEMPLATE: &str = include_str!("project.toml");
const BASE_PACKAGES: [&str; 18] = [
    "apt",
    "bzip2",
    "ca-certificates",
    "curl",
    "g++",
    "git",
    "libssl-dev",
    "make",
    "patch",
    "pkg-config",
    "procps",
    "python-is-python3",
    "python3-dev",
    "python3-pip",
    "python3-venv",
    "ripgrep",
    "unzip",
    "xz-utils",
];
const AGENT_NODE_VERSION: &str = "26";
/// The agents do not run on older releases.
const MIN_AGENT_NODE_VERSION: u32 = 22;

/// Returns `template` with `image`, `registries`, `[toolchain]` and `[dependencies]`. `template`
/// must have the line `version = 1` and none of those keys but `image`. Unless it is
/// [`PROJECT_TEMPLATE`], it is an agent's preset, and the toolchain includes Node.js.
pub fn compose_manifest(template: &str, plan: &ProjectPlan) -> String {
    let mut text = String::new();
    for line in template.lines().filter(|line| !line.starts_with("image = ")) {
        text.extend([line, "\n"]);
        if line == "version = 1" {
            text += &format_top_level_keys(plan);
            if !plan.allowed_secrets.is_empty() {
                let paths = format_toml_list(&plan.allowed_secrets);
                text += &format!("allow_secrets = {paths}  # committed test fixtures\n");
            }
        }
    }
    let mut toolchain = plan.toolchain.clone();
    if template != PROJECT_TEMPLATE {
        let version = toolchain.entry("nodejs").or_insert(AGENT_NODE_VERSION.into());
        match version.parse::<u32>() {
            Ok(MIN_AGENT_NODE_VERSION..) => {}
            Ok(_) => *version = MIN_AGENT_NODE_VERSION.to_string(),
            Err(_) => *version = AGENT_NODE_VERSION.into(),
        }
    }
    text += "\n[toolchain]  # conda-forge packages\n";
    for (package, version) in toolchain {
        text += &format!("{package} = {}\n", format_toml_string(&version));
    }
    if !plan.commands.is_empty() {
        text += &format_dependencies(plan);
    }
    text
}

fn format_top_level_keys(plan: &ProjectPlan) -> String {
    let packages: BTreeSet<_> =
        BASE_PACKAGES.iter().chain(&plan.debian_packages).copied().collect();
    format!(
        "image = \"debian:{}\"\nregistries = {}  # download only: pypi, npm, crates, go, maven, gradle, conda, debian\n",
        Vec::from_iter(packages).join(","),
        format_toml_list(plan.registries.iter().map(|registry| registry.name())),
    )
}

fn format_dependencies(plan: &ProjectPlan) -> String {
    let commands =
        plan.commands.iter().map(|command| format!("    {},\n", format_toml_string(command)));
    let mut text = format!(
        "\n[dependencies]  # cached; the commands see only `files`, and run again when one changes\n\
         files = {}\ncommands = [\n{}]\noutputs = {}\n",
        format_toml_list(&plan.files),
        String::from_iter(commands),
        format_toml_list(&plan.outputs),
    );
    if !plan.path.is_empty() {
        text += &format!("path = {}\n", format_toml_list(&plan.path));
    }
    text
}
