//! Saves a suspended machine. The checkpoint becomes valid only if it has no disallowed secret.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use alibi_assets::EnvironmentVariables;
use alibi_recorder::{RunReader, RunStore};
use alibi_schemas::error::{IoContext, format_error_chain};
use alibi_schemas::text::escape_bytes;
use alibi_schemas::wire::ProcessListing;
use alibi_schemas::{EventKind, EventSource, ParentCheckpoint, RunPlan};
use alibi_vmm::SavedMachine;
use serde::Serialize;
use tracing::warn;

use super::inventory::CheckpointInventory;
use super::secret_scanner::SecretScanner;
use super::store::{
    Checkpoint, CheckpointDescription, DESCRIPTION_FILE, INHERITED_STATE_FILE, InheritedState,
    get_root_path, lock_root, read_expiry, write_expiry,
};
use crate::clock::read_host_time;
use crate::error::Result;
use crate::machine::GuestMachine;
use crate::manifest::list_mount_paths;
use crate::protocol::{LikelySecret, SandboxError, Saving};
use crate::recording::EventRecorder;

/// The properties of a run that a checkpoint of it needs, besides its plan.
pub(crate) struct CheckpointContext {
    pub store: RunStore,
    pub image_environment: EnvironmentVariables,
    /// The variables that the run's commands start with.
    pub command_environment: Vec<(String, String)>,
    pub has_database: bool,
    /// Whether the run sets up an image.
    pub is_setup_run: bool,
    /// The secrets that the run's parent checkpoint was allowed to contain.
    pub inherited_secrets: Vec<LikelySecret>,
}

/// A checkpoint's directory. Dropping it deletes the directory, unless the checkpoint is valid.
pub(crate) struct StagedCheckpoint {
    pub id: String,
    options: Saving,
    directory: PathBuf,
    _lock: File,
}

/// A saved machine that passed the secret scan.
struct ScannedMachine {
    digest: String,
    inventory: CheckpointInventory,
    /// The run's record up to the save.
    run: RunReader,
}

impl StagedCheckpoint {
    /// Creates an empty directory, or returns the reason why the run cannot be checkpointed.
    pub fn create(context: &CheckpointContext, plan: &RunPlan, options: Saving) -> Result<Self> {
        if plan.machine.backend == "host" {
            return Err(SandboxError::HostBackendUnsupported.into());
        } else if plan.manifest.as_ref().is_some_and(|manifest| !manifest.mounts.is_empty()) {
            return Err(SandboxError::HasMounts.into());
        } else if context.is_setup_run {
            return Err(SandboxError::IsSetupRun.into());
        } else if context.has_database {
            return Err(SandboxError::HasDatabase.into());
        }
        let id = RunStore::generate_id().context("generate a checkpoint id")?;
        let _root_lock = lock_root(&context.store)?;
        let directory = get_root_path(&context.store).join(&id);
        DirBuilder::new().mode(0o700).create(&directory).with_path("create", &directory)?;
        let lock = File::open(&directory).with_path("open", &directory)?;
        lock.lock_shared().with_path("lock", &directory)?;
        Ok(Self { id, options, directory, _lock: lock })
    }

    /// Records a `checkpoint` event and leaves `machine` paused, also if it fails.
    #[tracing::instrument(name = "save_checkpoint", skip_all)]
    pub fn save(
        &self,
        machine: &mut dyn GuestMachine,
        recorder: &mut EventRecorder,
        plan: &RunPlan,
        context: &CheckpointContext,
        processes: ProcessListing,
    ) -> Result<()> {
        let scan_result = self.save_and_scan(machine, recorder, context, processes);
        let event = EventKind::Checkpoint {
            id: self.id.clone(),
            digest: scan_result.as_ref().ok().map(|scan_summary| scan_summary.digest.clone()),
            rejection_reason: scan_result.as_ref().err().map(|error| format_error_chain(error)),
        };
        recorder.append_event(EventSource::Recorder, event)?;
        let (event_count, chain_head) = recorder.writer.flush_and_sign()?;
        let ScannedMachine { digest, inventory, run } = scan_result?;

        let description = CheckpointDescription {
            identity: ParentCheckpoint {
                checkpoint: self.id.clone(),
                name: self.options.name.clone(),
                digest,
                run: plan.id.clone(),
                event_count,
                chain_head,
            },
            created_at: read_host_time(),
            machine: plan.machine.clone(),
            limits: plan.limits,
            workspace: plan.workspace.clone(),
            manifest: plan.manifest.clone(),
            syscalls: plan.syscalls,
            inventory,
        };
        let history = &recorder.base_files.history;
        let written_files = history.written_files.save_to_checkpoint(&run, &self.directory)?;
        let gateway = recorder.gateway.as_ref();
        let inherited_state = InheritedState {
            image_environment: context.image_environment.clone(),
            program_hashes: recorder.guest_probes.decoder.program_hashes().collect(),
            resolved_names: gateway
                .map_or_default(|gateway| gateway.resolved_names.iter().cloned().collect()),
            history: history.to_clone_history(written_files),
            may_have_changes: recorder.may_have_changes,
        };
        self.write_json(DESCRIPTION_FILE, &description)?;
        self.write_json(INHERITED_STATE_FILE, &inherited_state)?;
        self.publish(&context.store)
    }

    fn save_and_scan(
        &self,
        machine: &mut dyn GuestMachine,
        recorder: &mut EventRecorder,
        context: &CheckpointContext,
        processes: ProcessListing,
    ) -> Result<ScannedMachine> {
        machine.save_checkpoint(&self.directory)?;
        let mut scanner =
            SecretScanner::new(&context.image_environment, &context.inherited_secrets);
        let mut inventory = CheckpointInventory::from_listing(
            processes,
            &context.command_environment,
            recorder,
            &mut scanner,
        );
        let saved_machine = SavedMachine::from_directory(&self.directory);
        let digest = saved_machine.compute_digest(|chunk| scanner.scan_bytes(chunk))?;
        let run = recorder.writer.open_reader()?;
        inventory.secrets = scanner.finish(&run, saved_machine.drives())?;
        inventory.omitted_mounts =
            list_mount_paths(&recorder.policy).iter().map(|path| escape_bytes(path)).collect();

        let mut disallowed_secrets = inventory.secrets.clone();
        disallowed_secrets.retain(|secret| {
            !secret.matches_any(&self.options.allowed_secrets)
                && !context.inherited_secrets.contains(secret)
        });
        if !disallowed_secrets.is_empty() {
            return Err(SandboxError::ContainsSecrets(disallowed_secrets).into());
        }
        Ok(ScannedMachine { digest, inventory, run })
    }

    fn write_json(&self, file_name: &str, value: &impl Serialize) -> Result<()> {
        let path = self.directory.join(file_name);
        let json = serde_json::to_vec(value).with_path("serialize", &path)?;
        Ok(fs_err::write(path, json)?)
    }

    /// Writes the expiry, which makes the checkpoint valid.
    fn publish(&self, store: &RunStore) -> Result<()> {
        let _root_lock = lock_root(store)?;
        if let Some(name) = &self.options.name {
            Checkpoint::check_name(store, name)?;
        }
        write_expiry(&self.directory, self.options.lifetime)?;
        Ok(())
    }
}

impl Drop for StagedCheckpoint {
    fn drop(&mut self) {
        if read_expiry(&self.directory).is_none()
            && let Err(error) = fs_err::remove_dir_all(&self.directory)
        {
            warn!(error = %format_error_chain(&error), "cannot delete an incomplete checkpoint");
        }
    }
}
