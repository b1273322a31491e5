//! What the applies of a live run have written to a directory, so that a later apply starts there.
//!
//! Like receipts, this state is in the run's directory, and is neither signed nor exported.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use alibi_recorder::{RunReader, list_written_files};
use alibi_schemas::text::{escape_path, unescape_bytes};
use alibi_schemas::{FileChange, FileState};
use fs_err::os::unix::fs::OpenOptionsExt;
use minicbor::bytes::ByteVec;
use minicbor::{Decode, Encode};

use crate::path::hash_host_file;
use crate::synced::SyncedVersions;
use crate::{Result, get_source_directory};

const STATE_FILE: &str = "applied-live";

/// The content of `STATE_FILE`, by canonical target directory.
type StatesByDirectory = BTreeMap<String, AppliedState>;

/// The state of one target directory.
#[derive(Clone, Default, Encode, Decode)]
pub struct AppliedState {
    /// By sandbox path.
    #[n(0)]
    files: BTreeMap<String, AppliedFile>,
    /// For each checkout, the commit id that each imported branch was last set to.
    #[n(1)]
    pub(crate) branches: BTreeMap<String, BTreeMap<String, String>>,
}

#[derive(Clone, Encode, Decode)]
struct AppliedFile {
    /// The change from the run's base to the applied version.
    #[n(0)]
    change: FileChange,
    /// The number of events that the run had when that version was collected.
    #[n(1)]
    event_count: u64,
    /// The applied version, if the run's record lacks it.
    #[n(2)]
    content: Option<ByteVec>,
}

impl AppliedFile {
    fn is_newer_than(&self, sync_seq: Option<u64>) -> bool {
        sync_seq.is_none_or(|seq| seq < self.event_count)
    }
}

fn get_state_path(run_path: &Path) -> PathBuf {
    run_path.join(STATE_FILE)
}

fn read_states(run_path: &Path) -> io::Result<StatesByDirectory> {
    let path = get_state_path(run_path);
    match fs_err::read(&path) {
        Ok(bytes) => minicbor::decode(&bytes)
            .map_err(|error| io::Error::other(format!("cannot parse {}: {error}", path.display()))),
        // A bundle is a file.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(StatesByDirectory::new())
        }
        Err(error) => Err(error),
    }
}

/// Returns the hash of each version that a live apply has written to any directory.
pub fn list_applied_hashes(run_path: &Path) -> io::Result<Vec<String>> {
    let files = read_states(run_path)?.into_values().flat_map(|state| state.files.into_values());
    Ok(files
        .flat_map(|file| [file.change.before, file.change.after])
        .filter_map(|state| state?.hash)
        .collect())
}

impl AppliedState {
    /// Reads the state of the canonical `target_directory` from the run directory `run_path`.
    pub fn read(run_path: &Path, target_directory: &Path) -> io::Result<Self> {
        Ok(read_states(run_path)?.remove(&escape_path(target_directory)).unwrap_or_default())
    }

    /// Replaces the stored state atomically. The caller must exclude other applies of the run.
    pub(crate) fn write(&self, run_path: &Path, target_directory: &Path) -> io::Result<()> {
        let mut states = read_states(run_path)?;
        states.insert(escape_path(target_directory), self.clone());
        let path = get_state_path(run_path);
        let staged_path = path.with_extension("new");
        let mut options = fs_err::OpenOptions::new();
        let mut file =
            options.write(true).create(true).truncate(true).mode(0o600).open(&staged_path)?;
        file.write_all(&minicbor::to_vec(&states).map_err(io::Error::other)?)?;
        file.sync_data()?;
        fs_err::rename(staged_path, path)
    }

    /// Returns the sandbox's version that was applied at `sandbox_path`, unless the sync at
    /// `last_sync_seq` came later. The inner `None` is a deletion.
    pub fn find_version(
        &self,
        sandbox_path: &str,
        last_sync_seq: Option<u64>,
    ) -> Option<Option<&FileState>> {
        let file = self.files.get(sandbox_path)?;
        file.is_newer_than(last_sync_seq).then_some(file.change.after.as_ref())
    }

    pub fn list_sandbox_paths(&self) -> impl Iterator<Item = &String> {
        self.files.keys()
    }

    /// Drops the files that a sync has since brought in from `target_directory`.
    pub(crate) fn remove_synced_files(
        &mut self,
        run: &RunReader,
        target_directory: &Path,
    ) -> Result<()> {
        if !self.files.is_empty() && get_source_directory(run) == target_directory {
            let synced = SyncedVersions::from_run(run)?;
            self.files
                .retain(|path, file| file.is_newer_than(synced.find_seq(&unescape_bytes(path))));
        }
        Ok(())
    }

    /// Adds to `changes` each applied file that the sandbox has returned to its base version.
    /// `run` is `None` if `changes` are those of an earlier point.
    pub(crate) fn add_reverted_files(
        &self,
        run: Option<&RunReader>,
        changes: &mut Vec<FileChange>,
    ) -> Result<()> {
        let changed_paths: HashSet<_> = changes.iter().map(|change| &change.path[..]).collect();
        let failures = changes.iter().filter(|change| change.error.is_some());
        let failed_paths: HashSet<_> = failures.map(|change| Path::new(&change.path)).collect();
        let is_reverted = |change: &&FileChange| {
            !changed_paths.contains(&change.path[..])
                && !Path::new(&change.path).ancestors().any(|path| failed_paths.contains(path))
        };
        let applied_changes = self.files.values().map(|file| &file.change);
        let mut reverted_changes: Vec<_> = applied_changes.filter(is_reverted).cloned().collect();
        if let Some(run) = run
            && reverted_changes
                .iter()
                .any(|change| change.before.is_none() && change.after.is_some())
        {
            // A new file that has since been ignored is no change either, but it still exists.
            let existing_files = list_written_files(run)?;
            reverted_changes.retain(|change| {
                change.before.is_some() || !existing_files.contains_key(&change.path)
            });
        }
        changes.extend(
            reverted_changes
                .into_iter()
                .map(|change| FileChange { after: change.before.clone(), ..change }),
        );
        Ok(())
    }

    /// Makes `change` start from the version that was applied at its path, if there is one.
    pub(crate) fn rebase_change(&self, change: &FileChange) -> FileChange {
        match self.files.get(&change.path) {
            Some(file) if change.error.is_none() => {
                FileChange { before: file.change.after.clone(), ..change.clone() }
            }
            _ => change.clone(),
        }
    }

    pub(crate) fn add_change(
        &mut self,
        change: FileChange,
        event_count: u64,
        content: Option<&Vec<u8>>,
    ) {
        let content = content.cloned().map(Into::into);
        self.files.insert(change.path.clone(), AppliedFile { change, event_count, content });
    }

    pub(crate) fn list_contents(&self) -> impl Iterator<Item = Vec<u8>> {
        self.files.values().filter_map(|file| Some(file.content.as_ref()?.to_vec()))
    }

    /// Accounts for the files of `directory` that have their base or their final version. An apply
    /// of the whole run, or a reset by the user, leaves this state as it was.
    pub(crate) fn update_from_directory(&mut self, directory: &Path, final_changes: &[FileChange]) {
        let has_version = |change: &FileChange, state: &Option<FileState>| {
            hash_host_file(directory, &change.target).as_ref()
                == state.as_ref().and_then(|state| state.hash.as_ref())
        };
        self.files.retain(|_, AppliedFile { change, .. }| {
            !has_version(change, &change.before) || has_version(change, &change.after)
        });
        for change in final_changes.iter().filter(|change| change.error.is_none()) {
            if has_version(change, &change.after) && !has_version(change, &change.before) {
                self.add_change(change.clone(), u64::MAX, None);
            }
        }
    }
}
