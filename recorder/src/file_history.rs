//! Replays a run's `file` and `change` events to compute which stored version each path has.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use alibi_schemas::path::is_within;
use alibi_schemas::{EventKind, EventType, FileChange, FileEvent, FileMode, FileOp, FileState};

use crate::{EventTypeSet, Result, RunReader};

/// The BLAKE3 hash of zero bytes.
pub const EMPTY_CONTENT_HASH: &str =
    "af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262";

/// A version's content hash, or `None` if its content was not stored.
pub type VersionHash = Option<String>;

/// The recorded history of the file at one path.
#[derive(Clone, Default)]
pub struct FileHistory {
    /// The version from before the run.
    pub original: Option<VersionHash>,
    pub latest_version: Option<VersionHash>,
    /// The last non-empty version and its `seq`, or the first version if all are empty.
    pub latest_nonempty: Option<(VersionHash, u64)>,
    pub is_deleted: bool,
    /// Identifies the hard links to one inode, by the `seq` of the first `link` event between them.
    pub link_group: Option<u64>,
    /// The `seq` of the last version that the run wrote, or 0.
    pub version_seq: u64,
    /// The `seq` of the last open for writing, or 0.
    pub write_seq: u64,
    /// A modification after which no version was recorded.
    pub unversioned_modification: Option<Modification>,
}

impl FileHistory {
    fn set_latest(&mut self, version: VersionHash, seq: u64) {
        if version.as_deref() != Some(EMPTY_CONTENT_HASH) || self.latest_nonempty.is_none() {
            self.latest_nonempty = Some((version.clone(), seq));
        }
        self.latest_version = Some(version);
    }

    /// Records a `version` that was read after every process had exited.
    fn set_final_version(&mut self, version: VersionHash, seq: u64) {
        self.set_latest(version, seq);
        self.version_seq = seq;
        self.unversioned_modification = None;
    }

    fn set_original(&mut self, version: VersionHash, seq: u64) {
        self.original.get_or_insert(version.clone());
        if self.latest_version.is_none() {
            self.set_latest(version, seq);
        }
    }

    fn is_mapped(&self) -> bool {
        self.unversioned_modification
            .is_some_and(|modification| modification.kind == ModificationKind::Map)
    }
}

/// An event that may have changed a file's content.
#[derive(Clone, Copy)]
pub struct Modification {
    seq: u64,
    pub kind: ModificationKind,
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
pub enum ModificationKind {
    #[strum(to_string = "created")]
    Create,
    #[strum(to_string = "opened for writing")]
    Write,
    #[strum(to_string = "truncated")]
    Truncate,
    #[strum(to_string = "mapped for writing")]
    Map,
    #[strum(to_string = "modified through another hard link")]
    HardLink,
}

impl fmt::Display for Modification {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seq, kind } = self;
        write!(formatter, "it was {kind} at event {seq}, and no later version is recorded")
    }
}

/// Returns the history of each path, from the events up to `until_seq` or by default from all.
pub fn build_file_histories(
    run: &RunReader,
    until_seq: Option<u64>,
) -> Result<BTreeMap<String, FileHistory>> {
    let mut builder = HistoryBuilder {
        until_seq,
        is_recovery: run.recovery_note().is_some(),
        histories: BTreeMap::new(),
        link_group_seqs: HashMap::new(),
    };
    let event_types = EventTypeSet::from_types(&[EventType::File, EventType::Change]);
    run.scan_events(0, event_types, |event| -> Result<()> {
        match event.kind {
            EventKind::File(file) if file.is_supplementary_version() => {}
            EventKind::File(file) => builder.add_file_event(file, event.seq),
            EventKind::Change(change) => builder.add_change(*change, event.seq),
            _ => {}
        }
        Ok(())
    })?;
    Ok(builder.into_histories())
}

struct HistoryBuilder {
    until_seq: Option<u64>,
    is_recovery: bool,
    histories: BTreeMap<String, FileHistory>,
    /// For each link group, the `seq` of its last modification through any path.
    link_group_seqs: HashMap<u64, u64>,
}

impl HistoryBuilder {
    fn is_in_range(&self, seq: u64) -> bool {
        self.until_seq.is_none_or(|until_seq| seq <= until_seq)
    }

    fn get_or_insert(&mut self, path: String) -> &mut FileHistory {
        self.histories.entry(path).or_default()
    }

    fn add_change(&mut self, change: FileChange, seq: u64) {
        // An earlier run of the chain made this change.
        if change.is_inherited && !self.histories.contains_key(&change.path) {
            return;
        }
        let is_regular_file = |state: &FileState| state.mode != FileMode::Link;
        let is_in_range = self.is_in_range(seq);
        let history = self.histories.entry(change.path).or_default();
        // A recovered record has no `original` events.
        if self.is_recovery
            && let Some(state) = change.before.filter(is_regular_file)
        {
            history.set_original(state.hash, seq);
        }
        if is_in_range {
            history.is_deleted = change.after.is_none();
            if let Some(state) = change.after.filter(is_regular_file) {
                history.set_final_version(state.hash, seq);
            }
        }
    }

    fn add_file_event(&mut self, event: FileEvent, seq: u64) {
        let FileEvent { op, path, to, hash, error, attributes, .. } = event;
        match op {
            // The original applies from the run's start, even if it is recorded after `until_seq`.
            FileOp::Original => self.get_or_insert(path).set_original(hash, seq),
            _ if error.is_some() || !self.is_in_range(seq) => {}
            FileOp::Artifact => self.get_or_insert(path).set_final_version(hash, seq),
            FileOp::Content => {
                let history = self.get_or_insert(path);
                history.set_latest(hash, seq);
                history.version_seq = seq;
                // A mapping outlives the descriptor whose closing produced this version.
                if !history.is_mapped() || attributes.is_some_and(|attributes| !attributes.is_open)
                {
                    history.unversioned_modification = None;
                }
            }
            FileOp::Write => self.add_modification(path, ModificationKind::Write, seq),
            FileOp::Truncate => self.add_modification(path, ModificationKind::Truncate, seq),
            FileOp::Map => self.add_modification(path, ModificationKind::Map, seq),
            FileOp::Create | FileOp::Delete => {
                let history = self.get_or_insert(path);
                history.is_deleted = op == FileOp::Delete;
                history.link_group = None;
                if op == FileOp::Create {
                    history.unversioned_modification =
                        Some(Modification { seq, kind: ModificationKind::Create });
                }
            }
            FileOp::Rename | FileOp::Link if let Some(new_path) = to => {
                self.copy_histories(&path, &new_path, op == FileOp::Rename, seq);
            }
            _ => {}
        }
    }

    fn add_modification(&mut self, path: String, kind: ModificationKind, seq: u64) {
        let history = self.histories.entry(path).or_default();
        if kind == ModificationKind::Write {
            history.write_seq = seq;
        }
        if kind != ModificationKind::Truncate || !history.is_mapped() {
            history.unversioned_modification = Some(Modification { seq, kind });
        }
        if let Some(link_group) = history.link_group {
            self.link_group_seqs.insert(link_group, seq);
        }
    }

    /// Copies the history of `old_path`, and of each path below it, to its counterpart at
    /// `new_path`.
    fn copy_histories(&mut self, old_path: &str, new_path: &str, is_rename: bool, seq: u64) {
        let mut copies = Vec::new();
        for (path, history) in self.histories.range_mut(old_path.to_owned()..) {
            let Some(suffix) = path.strip_prefix(old_path) else { break };
            if !is_within(path, old_path)
                || (history.latest_version.is_none() && history.write_seq == 0)
            {
                continue;
            }
            if !is_rename {
                history.link_group.get_or_insert(seq);
            }
            copies.push((format!("{new_path}{suffix}"), history.clone()));
            history.is_deleted |= is_rename;
        }
        // A file with no history has replaced the one at `new_path`, so the content is unknown.
        if !copies.iter().any(|(path, _)| path == new_path)
            && let Some(replaced_history) = self.histories.get_mut(new_path)
            && replaced_history.latest_version.is_some()
        {
            replaced_history.set_latest(None, seq);
            replaced_history.is_deleted = false;
        }
        for (path, source) in copies {
            let target = self.get_or_insert(path);
            let original = target.original.take().or(source.original.clone());
            // A version can be recorded under its new path just before the rename is recorded.
            let has_early_version = source.write_seq > 0
                && (source.version_seq..target.version_seq).contains(&source.write_seq);
            let is_deleted = source.is_deleted;
            let link_group = source.link_group;
            if !has_early_version {
                *target = source;
            }
            target.original = original;
            target.is_deleted = is_deleted;
            target.link_group = link_group;
        }
    }

    fn into_histories(mut self) -> BTreeMap<String, FileHistory> {
        for history in self.histories.values_mut() {
            if let Some(link_group) = history.link_group
                && let Some(&seq) = self.link_group_seqs.get(&link_group)
                && seq > history.version_seq
            {
                history
                    .unversioned_modification
                    .get_or_insert(Modification { seq, kind: ModificationKind::HardLink });
            }
        }
        self.histories
    }
}
