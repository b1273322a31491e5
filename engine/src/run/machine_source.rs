//! The drives that a run starts from, and the start of its machine on them.

use std::sync::Arc;

use alibi_assets::{Image, ProgressCallback};
use alibi_schemas::{ParentCheckpoint, WorkspaceInfo};
use alibi_vmm::{SavedMachine, wait_for_scratch_release};
use tracing::info;

use crate::backends::BackendCandidates;
use crate::boot::{BootOptions, BootedMachine};
use crate::checkpoint::Checkpoint;
use crate::continuation::ContinuationSource;
use crate::error::Result;
use crate::home::Home;
use crate::host_probes::HostProbes;
use crate::kept_state::KeptState;
use crate::manifest::list_mount_paths;
use crate::recording::BaseFiles;
use crate::request::Request;
use crate::rewind::RewindSource;
use crate::workspace::WorkspaceDrive;

/// The drives that a machine starts from.
pub enum MachineSource<'a> {
    Image { image: Arc<Image>, workspace: WorkspaceDrive },
    Checkpoint { checkpoint: &'a Checkpoint, saved_machine: SavedMachine },
    KeptState(&'a KeptState),
    Continuation(Box<ContinuationSource>),
    Rewind(Box<RewindSource>),
}

pub(super) fn describe_parent(source: &MachineSource<'_>) -> Result<Option<ParentCheckpoint>> {
    Ok(match source {
        MachineSource::Image { .. } => None,
        MachineSource::Checkpoint { checkpoint, .. } => {
            Some(checkpoint.description.identity.clone())
        }
        MachineSource::KeptState(state) => Some(state.compute_parent_link()?),
        MachineSource::Continuation(source) => Some(source.state.build_parent_link(String::new())),
        MachineSource::Rewind(source) => Some(source.state.build_parent_link(String::new())),
    })
}

pub(super) fn open_base_files(
    request: &Request,
    source: &MachineSource<'_>,
) -> Result<(BaseFiles, WorkspaceInfo)> {
    let mount_paths = list_mount_paths(&request.policy);
    match source {
        MachineSource::Image { image, workspace } => {
            let base_files = BaseFiles::open(&workspace.path(), &image.path(), mount_paths)?;
            Ok((base_files, workspace.info().clone()))
        }
        MachineSource::Checkpoint { checkpoint, saved_machine } => {
            let drives = saved_machine.drives();
            let base_files = BaseFiles::open(drives.inputs, drives.image, mount_paths)?;
            Ok((base_files, checkpoint.description.workspace.clone()))
        }
        MachineSource::KeptState(state) => open_kept_files(state, mount_paths),
        MachineSource::Rewind(source) => open_kept_files(&source.state, mount_paths),
        MachineSource::Continuation(source) => {
            let saved_machine = source.state.saved_machine();
            let image_path = saved_machine.drives().image;
            let base_files = BaseFiles::open(&source.workspace.path(), image_path, mount_paths)?;
            Ok((base_files, source.workspace.info().clone()))
        }
    }
}

fn open_kept_files(
    state: &KeptState,
    mount_paths: Vec<Vec<u8>>,
) -> Result<(BaseFiles, WorkspaceInfo)> {
    let saved_machine = state.saved_machine();
    let drives = saved_machine.drives();
    Ok((BaseFiles::open(drives.inputs, drives.image, mount_paths)?, state.plan.workspace.clone()))
}

/// A clone whose memory cannot be restored is cold-booted from its checkpoint's drives.
#[tracing::instrument(skip_all)]
pub(super) fn start_machine(
    home: &Home,
    request: &Request,
    source: &MachineSource<'_>,
    backends: BackendCandidates,
    host_probes: Option<&HostProbes>,
    progress: ProgressCallback<'_>,
) -> Result<BootedMachine> {
    let options = BootOptions {
        cache: &home.cache,
        work_cache: &home.cache,
        limits: request.limits,
        kernel: request.kernel.as_deref(),
        vmm_cgroup: host_probes.map(|probes| &probes.vmm_cgroup),
        timeout: request.boot_timeout,
        progress,
    };
    let booted_machine = match source {
        MachineSource::Image { image, workspace } => options.boot_from_image(
            backends,
            image.clone(),
            &workspace.path(),
            request.is_cold_boot,
        )?,
        MachineSource::Checkpoint { checkpoint, saved_machine } => {
            let saved_info = &checkpoint.description.machine;
            info!(directory = %checkpoint.directory.display(), machine = ?saved_info, "cloning a checkpoint");
            match &backends {
                BackendCandidates::Vmms(vmms) if checkpoint.is_resumable(&home.cache) => {
                    options.restore_checkpoint(vmms[0].as_ref(), saved_machine, saved_info)?
                }
                _ => options.boot_from_drives(backends, saved_machine.drives(), saved_info)?,
            }
        }
        MachineSource::KeptState(state) => {
            let saved_machine = state.saved_machine();
            wait_for_scratch_release(saved_machine.drives().scratch)?;
            options.boot_from_drives(backends, saved_machine.drives(), &state.plan.machine)?
        }
        MachineSource::Continuation(source) => source.start_machine(&options, backends, request)?,
        MachineSource::Rewind(source) => source.start_machine(&options, backends, request)?,
    };
    info!(machine = ?booted_machine.info, "the machine is ready");
    Ok(booted_machine)
}
