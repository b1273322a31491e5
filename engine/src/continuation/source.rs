//! The drives that a continuation starts from.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use alibi_assets::ProgressCallback;
use alibi_assets::erofs::DriveReader;
use alibi_database::SavedState;
use alibi_policy::Policy;
use alibi_recorder::{RunDirectory, RunReader};
use alibi_results::{ChainResults, SyncedVersions};
use alibi_schemas::manifest::Manifest;
use alibi_schemas::text::unescape_bytes;
use alibi_schemas::{Continuation, WORKSPACE};
use alibi_vmm::{DrivePaths, Error as VmmError, wait_for_scratch_release};
use bytesize::ByteSize;

use super::guest_editor::GuestEditor;
use super::host_edits::{HostEdits, InputDrives};
use super::merge::WorkspaceMerger;
use super::parent::{build_continue_error, parse_recorded_policy};
use crate::backends::BackendCandidates;
use crate::boot::{BootOptions, BootedMachine};
use crate::error::{ContinueProblem, Error, Result};
use crate::home::Home;
use crate::kept_state::{KeptState, MissingState, TakenDrive};
use crate::recording::{InheritedVersions, MergedFile};
use crate::recovery::locate_results_with_timeout;
use crate::request::Request;
use crate::workspace::WorkspaceDrive;

pub struct ContinuationSource {
    parent: RunDirectory,
    record: RunReader,
    results: ChainResults,
    pub state: KeptState,
    /// Set if the run writes to the state's own scratch drive instead of a copy.
    pub taken_drive: Option<TakenDrive>,
    pub workspace: WorkspaceDrive,
}

/// The result of a merge or a rewind.
pub struct InheritedWork {
    pub summary: Continuation,
    pub versions: InheritedVersions,
    /// Whether the workspace can have files or commits that the host lacks.
    pub may_have_changes: bool,
    /// Whether the merge wrote to the scratch drive.
    pub has_edits: bool,
    pub merged_files: Vec<MergedFile>,
    /// Whether the account files are those of the image again.
    pub has_reset_accounts: bool,
    /// The content of the database at the point of a rewind.
    pub database_state: Option<SavedState>,
}

impl ContinuationSource {
    /// `record` is that of `parent`, whose results are recovered if necessary. The drive is taken
    /// only if `keeps_state`, since the run's own state then replaces the parent's.
    #[tracing::instrument(name = "open_parent", skip_all)]
    pub fn open(
        home: &Home,
        request: &Request,
        parent: &RunDirectory,
        record: RunReader,
        keeps_state: bool,
        progress: ProgressCallback<'_>,
    ) -> Result<Self> {
        let results_directory =
            locate_results_with_timeout(home, parent, request.boot_timeout, progress)?;
        let results = ChainResults::from_run(&results_directory).map_err(|error| {
            build_continue_error(request, parent, ContinueProblem::Damaged(error.to_string()))
        })?;
        let workspace = WorkspaceDrive::get_or_create(home, request, progress)?;
        let may_take_drive = keeps_state && !request.is_cold_boot;
        let (state, taken_drive) =
            KeptState::open_for_continuation(&home.cache, parent, &record, may_take_drive)
                .map_err(|reason| {
                    let problem = match reason {
                        MissingState::Taken(run_id) => ContinueProblem::Continued(run_id),
                        reason => ContinueProblem::NoState(reason.to_string()),
                    };
                    build_continue_error(request, parent, problem)
                })?;
        Ok(Self { parent: parent.clone(), record, results, state, taken_drive, workspace })
    }

    pub fn start_machine(
        &self,
        options: &BootOptions<'_>,
        backends: BackendCandidates,
        request: &Request,
    ) -> Result<BootedMachine> {
        let saved_machine = self.state.saved_machine();
        let drives = DrivePaths { inputs: &self.workspace.path(), ..saved_machine.drives() };
        let is_taken = self.taken_drive.is_some();
        start_on_kept_drives(
            options,
            backends,
            drives,
            &self.state,
            request.is_cold_boot,
            is_taken,
        )?
        .map_err(|problem| build_continue_error(request, &self.parent, problem))
    }

    /// Merges the host's edits into the workspace of `booted_machine`.
    #[tracing::instrument(skip_all)]
    pub fn merge_host_edits(
        &self,
        home: &Home,
        request: &Request,
        booted_machine: &mut BootedMachine,
    ) -> Result<InheritedWork> {
        let saved_machine = self.state.saved_machine();
        let paths = [saved_machine.drives().inputs, &self.workspace.path()];
        let mut drives = InputDrives {
            previous: DriveReader::open(paths[0])?,
            current: DriveReader::open(paths[1])?,
        };
        let mut host_edits = HostEdits::new();
        if !is_same_file(paths)? {
            drives.collect_edits(WORKSPACE.as_bytes(), &mut host_edits)?;
            // The parent's changes to the memory directory are in the store, with those of other runs.
            if let Some(memory_paths) = request.resolve_memory_paths(&home.store) {
                drives.collect_edits(memory_paths.sandbox_path.as_bytes(), &mut host_edits)?;
            }
        }
        let mut dirty_paths = self.state.read_dirty_paths()?;
        dirty_paths.extend(SyncedVersions::from_run(&self.record)?.list_paths().cloned());
        // A recovery restores truncated files in the results, but not on the drive.
        if self.results.results().recovery_note().is_some() {
            dirty_paths.extend(self.results.changes().keys().map(|path| unescape_bytes(path)));
        }

        let BootedMachine { machine, handshake, .. } = booted_machine;
        let taken_drive = self.taken_drive.as_ref();
        let owner = request.policy.user().id;
        let mut editor =
            GuestEditor::new(&machine.stream, &mut handshake.receiver, taken_drive, owner);
        let mut merger = WorkspaceMerger {
            drives,
            host_edits,
            dirty_paths,
            parent: &self.results,
            parent_end: self.record.summary().updated,
            host_directory: &request.workspace,
            editor: &mut editor,
            summary: Continuation { warnings: self.list_warnings(request)?, ..Default::default() },
            versions: InheritedVersions::new(self.results.results().content_path("")),
        };
        let result = merger.merge_workspace();
        let WorkspaceMerger { summary, versions, .. } = merger;
        let GuestEditor { has_edits, merged_files, .. } = editor;
        result.map_err(|error| error.into_error(machine))?;
        let may_have_changes = has_edits || !self.state.metadata.is_workspace_unchanged;
        Ok(InheritedWork {
            summary,
            versions,
            may_have_changes,
            has_edits,
            merged_files,
            has_reset_accounts: false,
            database_state: None,
        })
    }

    fn list_warnings(&self, request: &Request) -> Result<Vec<String>> {
        let describe_image = |policy: &Policy| {
            let Manifest { image, setup, toolchain, dependencies, .. } = policy.manifest();
            format!("{:?}", (image, setup, toolchain, dependencies))
        };
        let mut warnings = Vec::new();
        if describe_image(&parse_recorded_policy(&self.state.plan)?)
            != describe_image(&request.policy)
        {
            warnings.push(
                "a continuation keeps its image, so the manifest's new image, toolchain, set-up or \
                 dependencies apply only to a new task"
                    .into(),
            );
        }
        let disk_bytes = self.state.plan.limits.disk;
        if request.limits.disk > disk_bytes {
            warnings
                .push(format!("a continuation keeps its disk size of {}", ByteSize(disk_bytes)));
        }
        if request.policy.manifest().database.is_some() {
            warnings.push("the database is new, without the earlier runs' changes".into());
        }
        if let Some(note) = self.results.results().recovery_note() {
            warnings.push(format!("the earlier run's files were {note}"));
        }
        Ok(warnings)
    }
}

/// Starts a machine on `drives`, which belong to `state`. Unless `is_taken`, it gets a copy of the
/// scratch drive.
pub fn start_on_kept_drives(
    options: &BootOptions<'_>,
    backends: BackendCandidates,
    drives: DrivePaths<'_>,
    state: &KeptState,
    is_cold_boot: bool,
    is_taken: bool,
) -> Result<Result<BootedMachine, ContinueProblem>> {
    let parent_machine = &state.plan.machine;
    wait_for_scratch_release(drives.scratch)?;
    let result = match backends {
        // The host's kernel may mount only a drive that it wrote itself.
        BackendCandidates::Host(_) => return Ok(Err(ContinueProblem::HostBackend)),
        BackendCandidates::Vmms(vmms) if !is_cold_boot => {
            options.restore_with_drives(&vmms, drives, parent_machine, is_taken)
        }
        backends => options.boot_from_drives(backends, drives, parent_machine),
    };
    let reason = match result {
        // A guest that finds no filesystem on the drive responds as a template does, without hooks.
        Ok(machine) if machine.handshake.hooks.is_empty() => {
            "the scratch drive has no filesystem".into()
        }
        Err(Error::Vmm(VmmError::Supervisor(reason))) => reason,
        result => return result.map(Ok),
    };
    Ok(Err(ContinueProblem::NoState(format!("its kept drives are damaged: {reason}"))))
}

fn is_same_file([left, right]: [&Path; 2]) -> Result<bool> {
    let [left, right] = [fs_err::metadata(left)?, fs_err::metadata(right)?];
    Ok((left.dev(), left.ino()) == (right.dev(), right.ino()))
}
