//! The policies of the setup stages: `[toolchain]`, `[setup]` and `[dependencies]`. Install scripts
//! are untrusted and their output is shared between projects, so a stage inherits only the run's
//! resource limits and mirrors.

mod dependencies;
mod stage;
mod toolchain;

use alibi_schemas::manifest::{Manifest, SetupStage};

pub use dependencies::DependencyPaths;
pub use stage::build_setup_command;
use stage::{build_stage_manifest, check_commands};
pub use toolchain::TOOLCHAIN_DIRECTORY;

use crate::document::{Error, ManifestDocument};
use crate::network::NetworkPolicy;
use crate::registries::{Mirror, add_mirror_credentials};

/// The parts of the policy of one stage.
pub(crate) struct CompiledStage {
    pub document: ManifestDocument,
    pub manifest: Manifest,
    pub network: NetworkPolicy,
}

/// Validates and compiles the stages of `run_manifest`, in execution order.
pub(crate) fn compile_stages(
    run_manifest: &Manifest,
    mirrors: &[Mirror],
    run_document: &ManifestDocument,
) -> Result<Vec<CompiledStage>, Error> {
    let mut stages = Vec::new();
    for stage in SetupStage::ALL {
        let document = run_document.scope_to_table(stage.name());
        let manifest = match stage {
            SetupStage::Toolchain => toolchain::build_manifest(run_manifest, &document)?,
            SetupStage::Setup => build_setup_manifest(run_manifest, &document)?,
            SetupStage::Dependencies => dependencies::build_manifest(run_manifest, &document)?,
        };
        let Some(mut manifest) = manifest else { continue };
        add_mirror_credentials(&mut manifest, mirrors);
        for (index, rule) in manifest.network.iter().enumerate() {
            document.require(
                rule.credential.as_ref().is_none_or(|name| manifest.credentials.contains_key(name)),
                &["network", &index.to_string(), "credential"],
                "a setup rule cannot use a credential",
                "remove it",
            )?;
        }
        let mut network = NetworkPolicy::new(&manifest, &document)?;
        network.add_registry_rules(&manifest, mirrors, run_document)?;
        network.stage = Some(*stage);
        stages.push(CompiledStage { document, manifest, network });
    }
    Ok(stages)
}

fn build_setup_manifest(
    run_manifest: &Manifest,
    document: &ManifestDocument,
) -> Result<Option<Manifest>, Error> {
    let Some(setup) = &run_manifest.setup else { return Ok(None) };
    check_commands(&setup.commands, SetupStage::Setup, document)?;
    Ok(Some(build_stage_manifest(run_manifest, &setup.commands, &setup.registries, &setup.network)))
}
