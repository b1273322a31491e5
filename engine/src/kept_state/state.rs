//! Creates, opens and deletes the kept state of one run.

use std::collections::BTreeSet;
use std::fs::{DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use alibi_assets::{Cache, EnvironmentVariables};
use alibi_recorder::{RunDirectory, RunReader, RunStore};
use alibi_schemas::error::IoContext;
use alibi_schemas::text::unescape_path;
use alibi_schemas::{ParentCheckpoint, RunPlan};
use alibi_vmm::SavedMachine;
use serde::{Deserialize, Serialize};

use super::taken_drive::{TakenDrive, read_successor};
use crate::error::Result;
use crate::recovery::RetainedDrives;

const METADATA_FILE: &str = "state.json";
/// The NUL-terminated sandbox paths that an unfinished merge may have changed on the scratch drive.
const DIRTY_PATHS_FILE: &str = "dirty";
pub(super) const STATE_LIFETIME: Duration = Duration::from_hours(7 * 24);

/// What a run needs besides the drives and the plan. A later release must be able to read it.
#[derive(Debug, Serialize, Deserialize)]
pub struct StateMetadata {
    /// Paths are escaped, since JSON cannot hold one that is not UTF-8.
    pub run_directory: String,
    /// The `--kernel` option.
    pub kernel: Option<String>,
    pub image_environment: EnvironmentVariables,
    /// The lengths of the image, the inputs and the scratch drive.
    pub drive_lengths: [u64; 3],
    /// The run that this one continued. Its unapplied work is part of this state.
    #[serde(default)]
    pub continued_run_id: Option<String>,
    /// Whether the run's last writes can be missing from the scratch drive.
    #[serde(default)]
    pub is_incomplete: bool,
    /// Whether the evidence shows that the workspace equals the inputs drive's.
    #[serde(default)]
    pub is_workspace_unchanged: bool,
}

/// What is known about a run's scratch drive at its end. The default is that of a killed run.
#[derive(Clone, Copy, Default)]
pub struct FinalState {
    pub is_flushed: bool,
    pub is_workspace_unchanged: bool,
}

/// Why a run has no kept state.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MissingState {
    #[error("the run had a mount, and a mount's content is never kept")]
    HasMounts,
    #[error("the drives of a run on the `host` backend are not kept")]
    HostBackend,
    #[error("the drives of a set-up run, a retest or a rerun are not kept")]
    DerivedRun,
    #[error("the run ended before its results were collected, so its last writes can be missing")]
    Interrupted,
    #[error("the run {0} has continued it, and has taken over its drives")]
    Taken(String),
    #[error("the run's kept drives are damaged")]
    Damaged,
    #[error(
        "the run's drives are not in this cache: they expired, exceeded ALIBI_STATE_SIZE, were \
         deleted or were never kept"
    )]
    NotFound,
}

/// The final drives of a run. They are not evicted while this value exists.
#[derive(Debug)]
pub struct KeptState {
    directory: PathBuf,
    pub(crate) metadata: StateMetadata,
    /// The plan of the run that left the state.
    pub(crate) plan: RunPlan,
    /// The continuation that has taken the scratch drive.
    pub(crate) successor_id: Option<String>,
    event_count: u64,
    chain_head: String,
    /// `None` if a [`TakenDrive`] has the lock.
    _lock: Option<File>,
}

pub(super) fn build_root_path(cache: &Cache) -> PathBuf {
    cache.root().join("states")
}

/// Returns why a run with `plan` must not keep its drives.
pub fn find_exclusion(plan: &RunPlan) -> Option<MissingState> {
    let manifest = plan.manifest.as_ref();
    if manifest.is_some_and(|manifest| !manifest.mounts.is_empty()) {
        Some(MissingState::HasMounts)
    } else if plan.retest.is_some()
        || plan.rerun.is_some()
        || manifest.is_some_and(|manifest| manifest.is_setup)
    {
        Some(MissingState::DerivedRun)
    } else if plan.machine.backend == "host" {
        Some(MissingState::HostBackend)
    } else {
        None
    }
}

fn measure_drive_lengths(directory: &Path) -> std::io::Result<[u64; 3]> {
    let saved_machine = SavedMachine::from_directory(directory);
    let drives = saved_machine.drives();
    let measure = |path| fs_err::metadata(path).map(|metadata| metadata.len());
    Ok([measure(drives.image)?, measure(drives.inputs)?, measure(drives.scratch)?])
}

/// Turns the retained `drives` of a run whose results are stored into its kept state, or deletes them
/// if they must not be kept.
pub fn keep_state(
    cache: &Cache,
    plan: &RunPlan,
    drives: &RetainedDrives,
    final_state: FinalState,
) -> Result<()> {
    let recovery_metadata = drives.read_metadata()?;
    let Some(image_environment) = recovery_metadata.image_environment else {
        drives.remove();
        return Ok(());
    };
    if find_exclusion(plan) == Some(MissingState::HostBackend) {
        // Only a rerun uses this state. The file is replaced, since a loop device can still have it.
        let saved_machine = SavedMachine::from_directory(&drives.directory);
        fs_err::remove_file(saved_machine.drives().scratch)?;
        fs_err::write(saved_machine.drives().scratch, "")?;
    }
    // A rewound run lacks its parent's later work.
    let continuation = plan.continuation.as_ref().filter(|start| start.rewind.is_none());
    let continued_run = continuation.and(plan.parent.as_ref());
    let metadata = StateMetadata {
        run_directory: recovery_metadata.run_directory,
        kernel: recovery_metadata.kernel,
        image_environment,
        drive_lengths: measure_drive_lengths(&drives.directory)?,
        continued_run_id: continued_run.map(|parent| parent.run.clone()),
        is_incomplete: !final_state.is_flushed,
        is_workspace_unchanged: final_state.is_workspace_unchanged,
    };
    let path = drives.directory.join(METADATA_FILE);
    fs_err::write(&path, serde_json::to_vec(&metadata).with_path("serialize", &path)?)?;
    let root = build_root_path(cache);
    DirBuilder::new().recursive(true).mode(0o700).create(&root).with_path("create", &root)?;
    Ok(fs_err::rename(&drives.directory, root.join(&plan.id))?)
}

/// Returns the metadata of the state in `directory` and its age. `None` if it is incomplete.
pub(super) fn read_metadata(directory: &Path) -> Option<(StateMetadata, Duration)> {
    let path = directory.join(METADATA_FILE);
    let age = path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
    let metadata = serde_json::from_slice(&fs_err::read(path).ok()?).ok()?;
    Some((metadata, age))
}

/// Takes a shared lock on `directory`. It waits while a continuation is starting on the state's drive.
pub(super) fn lock_state(directory: &Path) -> Result<File, MissingState> {
    let lock = File::open(directory).and_then(|lock| lock.lock_shared().map(|()| lock));
    lock.or(Err(MissingState::NotFound))
}

/// Returns the metadata of the state in `directory`, if it belongs to `run`. Stores can share a cache,
/// and a copy of a run in another store does not own the state.
pub(super) fn read_owned_metadata(
    directory: &Path,
    run: &RunDirectory,
) -> Result<StateMetadata, MissingState> {
    let (metadata, _) = read_metadata(directory).ok_or(MissingState::NotFound)?;
    let owner = unescape_path(&metadata.run_directory).canonicalize().ok();
    let is_owned = owner.is_some() && owner == run.path.canonicalize().ok();
    is_owned.then_some(metadata).ok_or(MissingState::NotFound)
}

/// Returns `None` for an invalid id, which an imported run can have. The run must not be live.
pub(super) fn resolve_state_path(cache: &Cache, run_id: &str) -> Option<PathBuf> {
    // A run is sealed just before its drives are moved, and holds their lock until then.
    drop(RetainedDrives::find(cache, run_id).map(|drives| drives.lock()));
    RunStore::is_valid_id(run_id).then(|| build_root_path(cache).join(run_id))
}

/// Deletes the kept state of the ended run `run_id`, even if it is in use.
pub fn remove_kept_state(cache: &Cache, run_id: &str) -> Result<()> {
    match resolve_state_path(cache, run_id).map(fs_err::remove_dir_all) {
        Some(Err(error)) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

impl KeptState {
    /// Opens the state of the ended `run`, whose record is `reader`.
    pub fn open(
        cache: &Cache,
        run: &RunDirectory,
        reader: &RunReader,
    ) -> Result<Self, MissingState> {
        if let Some(exclusion) = find_exclusion(reader.plan()) {
            return Err(exclusion);
        } else if !reader.has_results() {
            return Err(MissingState::Interrupted);
        }
        let directory = resolve_state_path(cache, &run.id).ok_or(MissingState::NotFound)?;
        let state = Self::load(directory, run, reader, false)?.require_scratch_drive()?;
        if state.metadata.is_incomplete {
            return Err(MissingState::Interrupted);
        } else if state.directory.join(DIRTY_PATHS_FILE).exists() {
            return Err(MissingState::Damaged);
        }
        Ok(state)
    }

    /// Like [`Self::open`], but also for a run whose results were recovered. With `may_take_drive`,
    /// a large scratch drive is taken unless it is in use.
    pub(crate) fn open_for_continuation(
        cache: &Cache,
        run: &RunDirectory,
        reader: &RunReader,
        may_take_drive: bool,
    ) -> Result<(Self, Option<TakenDrive>), MissingState> {
        let directory = resolve_state_path(cache, &run.id).ok_or(MissingState::NotFound)?;
        let taken_drive = may_take_drive.then(|| TakenDrive::try_take(&directory)).flatten();
        let state = Self::load(directory, run, reader, taken_drive.is_some())?;
        Ok((state.require_scratch_drive()?, taken_drive))
    }

    /// Like [`Self::open_for_continuation`], but the scratch drive can have moved to `successor_id`.
    pub(crate) fn open_for_rewind(
        cache: &Cache,
        run: &RunDirectory,
        reader: &RunReader,
    ) -> Result<Self, MissingState> {
        let directory = resolve_state_path(cache, &run.id).ok_or(MissingState::NotFound)?;
        Self::load(directory, run, reader, false)
    }

    fn require_scratch_drive(self) -> Result<Self, MissingState> {
        match self.successor_id {
            Some(run_id) => Err(MissingState::Taken(run_id)),
            None => Ok(self),
        }
    }

    fn load(
        directory: PathBuf,
        run: &RunDirectory,
        reader: &RunReader,
        is_locked: bool,
    ) -> Result<Self, MissingState> {
        let lock = (!is_locked).then(|| lock_state(&directory)).transpose()?;
        let metadata = read_owned_metadata(&directory, run)?;
        let successor_id = read_successor(&directory);
        if successor_id.is_none()
            && measure_drive_lengths(&directory).ok() != Some(metadata.drive_lengths)
        {
            return Err(MissingState::Damaged);
        }
        Ok(Self {
            directory,
            metadata,
            plan: reader.plan().clone(),
            successor_id,
            event_count: reader.event_count(),
            chain_head: reader.format_chain_head(),
            _lock: lock,
        })
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.directory
    }

    pub(crate) fn saved_machine(&self) -> SavedMachine {
        SavedMachine::from_directory(&self.directory)
    }

    /// Returns the `parent` of a run that starts from this state. It hashes the scratch drive.
    pub(crate) fn compute_parent_link(&self) -> Result<ParentCheckpoint> {
        let mut hasher = blake3::Hasher::new();
        SavedMachine::scan_drive(self.saved_machine().drives().scratch, |chunk| {
            hasher.update(chunk);
        })?;
        Ok(self.build_parent_link(hasher.finalize().to_string()))
    }

    pub(crate) fn read_dirty_paths(&self) -> Result<BTreeSet<Vec<u8>>> {
        let bytes = match fs_err::read(self.directory.join(DIRTY_PATHS_FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            result => result?,
        };
        let entries = bytes.split_inclusive(|byte| *byte == 0);
        Ok(entries.filter_map(|entry| entry.strip_suffix(b"\0")).map(Into::into).collect())
    }

    pub(crate) fn build_parent_link(&self, digest: String) -> ParentCheckpoint {
        ParentCheckpoint {
            checkpoint: self.plan.id.clone(),
            name: self.plan.name.clone(),
            digest,
            run: self.plan.id.clone(),
            event_count: self.event_count,
            chain_head: self.chain_head.clone(),
        }
    }
}

impl TakenDrive {
    /// Must be called before a merge changes `paths`, so that the next merge restores them if this
    /// run does not start.
    pub(crate) fn add_dirty_paths<'a>(&self, paths: impl Iterator<Item = &'a [u8]>) -> Result<()> {
        let bytes = paths.flat_map(|path| [path, b"\0"]).collect::<Vec<_>>().concat();
        for directory in self.state_directories() {
            let path = directory.join(DIRTY_PATHS_FILE);
            fs_err::File::options().append(true).create(true).open(path)?.write_all(&bytes)?;
        }
        Ok(())
    }
}
