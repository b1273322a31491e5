//! What the manifests of all setup stages have in common.

use alibi_schemas::manifest::{
    Capability, LimitsConfig, Manifest, NetworkRule, Registry, SetupStage,
};

use crate::document::{Error, ManifestDocument};

/// Bounded because the approval prompt shows the commands untruncated.
const MAX_SCRIPT_BYTES: usize = 4096;

/// Returns a command that runs `commands` in one shell and stops at the first failure. `sh -e`
/// alone would continue after `false && true`.
pub fn build_setup_command(commands: &[String]) -> [String; 3] {
    ["sh".into(), "-ec".into(), commands.join("\n(exit $?)\n")]
}

pub(super) fn build_stage_manifest(
    run_manifest: &Manifest,
    commands: &[String],
    registries: &[Registry],
    network: &[NetworkRule],
) -> Manifest {
    Manifest {
        image: run_manifest.image.clone(),
        command: build_setup_command(commands).into(),
        capabilities: vec![Capability::Shell],
        limits: LimitsConfig { time: None, output: None, ..run_manifest.limits },
        workspace: Default::default(),
        evidence: run_manifest.evidence,
        registries: registries.into(),
        network: network.into(),
        ..Manifest::default()
    }
}

pub(super) fn check_commands(
    commands: &[String],
    stage: SetupStage,
    document: &ManifestDocument,
) -> Result<(), Error> {
    let script = commands.join("\n");
    let key_path = ["commands"];
    document.require(
        !script.trim().is_empty(),
        &key_path,
        &format!("`[{stage}]` has no commands"),
        &format!("remove `[{stage}]`"),
    )?;
    document.require(
        !script.contains('\0'),
        &key_path,
        "a command contains a NUL character",
        "remove it",
    )?;
    document.require_at_most(MAX_SCRIPT_BYTES, script.len(), &key_path, "bytes in the commands")
}
