//! Describes the mirrors and the setup stages. These lines are never truncated.

use alibi_schemas::manifest::SetupStage;

use super::sandbox::describe_network_access;
use crate::Policy;

pub(super) fn describe_mirrors(policy: &Policy) -> Vec<String> {
    let policies = [policy].into_iter().chain(policy.stages());
    let mut lines = Vec::new();
    for mirror in policies.flat_map(|policy| policy.network.mirrors()) {
        let login = if mirror.config.login.is_some() { ", with your login" } else { "" };
        let line = format!("downloads from {mirror}{login}, also at a private address");
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    lines
}

pub(super) fn describe_setup(policy: &Policy) -> Vec<String> {
    let manifest = &policy.manifest;
    let mut lines = Vec::new();
    if !manifest.toolchain.is_empty() {
        let packages = manifest.toolchain.iter().map(|(name, version)| format!("{name} {version}"));
        lines.push(format!("installs {}", Vec::from_iter(packages).join(", ")));
        lines.extend(describe_stage_hosts(policy, SetupStage::Toolchain));
    }
    let commands = manifest.setup.iter().flat_map(|setup| &setup.commands);
    lines.extend(commands.map(|command| format!("runs {command}")));
    lines.extend(describe_stage_hosts(policy, SetupStage::Setup));
    lines
}

pub(super) fn describe_dependencies(policy: &Policy) -> Vec<String> {
    let Some(config) = &policy.manifest.dependencies else { return Vec::new() };
    let files: Vec<_> = config.files.iter().map(ToString::to_string).collect();
    let outputs: Vec<_> = config.outputs.iter().map(ToString::to_string).collect();
    let mut lines = vec![format!("reads only {}", files.join(", "))];
    lines.extend(config.commands.iter().map(|command| format!("runs {command}")));
    lines.extend(describe_stage_hosts(policy, SetupStage::Dependencies));
    if !outputs.is_empty() {
        lines.push(format!("provides {}; changes there are not returned", outputs.join(", ")));
    }
    lines
}

fn describe_stage_hosts(policy: &Policy, stage: SetupStage) -> impl Iterator<Item = String> {
    let lines = policy.find_stage(stage).into_iter().flat_map(describe_network_access);
    lines.map(|line| if line.starts_with(' ') { line } else { format!("can reach {line}") })
}
