//! The host's versions that `alibi sync` has brought into a run.

use std::collections::BTreeMap;

use alibi_recorder::{EventTypeSet, RunReader};
use alibi_schemas::text::unescape_bytes;
use alibi_schemas::{EventKind, EventType, FileState, SyncOutcome, SyncedFile};

/// For each sandbox path, the `seq` of its last sync and the host's version, which is `None` for a
/// deletion.
#[derive(Default)]
pub struct SyncedVersions(BTreeMap<Vec<u8>, (u64, Option<FileState>)>);

impl SyncedVersions {
    pub fn from_run(run: &RunReader) -> alibi_recorder::Result<Self> {
        let mut versions = Self::default();
        run.scan_events(
            0,
            EventTypeSet::from_types(&[EventType::Sync]),
            |event| -> alibi_recorder::Result<()> {
                if let EventKind::Sync(file) = event.kind {
                    versions.add_file(event.seq, &file);
                }
                Ok(())
            },
        )?;
        Ok(versions)
    }

    pub fn add_file(&mut self, seq: u64, file: &SyncedFile) {
        if file.outcome != SyncOutcome::Conflict {
            self.0.insert(unescape_bytes(&file.path), (seq, file.host.clone()));
        }
    }

    pub fn find_seq(&self, path: &[u8]) -> Option<u64> {
        self.0.get(path).map(|(seq, _)| *seq)
    }

    /// The outer `None` means that `path` has not been synced, and the inner one that it was deleted.
    pub fn find_version(&self, path: &[u8]) -> Option<Option<&FileState>> {
        self.0.get(path).map(|(_, state)| state.as_ref())
    }

    pub fn list_paths(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.0.keys()
    }

    pub fn list_existing_paths(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.0.iter().filter(|(_, (_, state))| state.is_some()).map(|(path, _)| path)
    }

    pub fn list_content_hashes(&self) -> impl Iterator<Item = &String> {
        self.0.values().filter_map(|(_, state)| state.as_ref()?.hash.as_ref())
    }
}
