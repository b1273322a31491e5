//! The access history and the versions of each path.

use std::ops::Index;

use alibi_schemas::{FileEvent, FileOp};
use foldhash::HashMap;
use indexmap::IndexMap;

use super::image::ProcessImageId;
use super::user_edits::UserEdits;
use crate::paths::{PathClass, is_user_credential_path};

/// Maximum number of readers stored for each version of a file. A build can read one header from
/// thousands of processes.
const MAX_READER_COUNT: u32 = 16;

/// An interned path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathId(u32);

/// The `seq` of a version, and its hash if the content was stored.
type FileVersion = (u64, Option<Box<str>>);

/// The history of every path that appears in the run's events.
#[derive(Default)]
pub struct FileTable {
    histories: IndexMap<Box<str>, FileHistory, foldhash::fast::RandomState>,
    /// Maps a name that was opened through a symlink to the resolved path.
    aliases: HashMap<String, PathId>,
}

#[derive(Default)]
pub struct FileHistory {
    pub class: PathClass,
    /// Sorted by `seq`.
    pub accesses: Vec<FileAccess>,
    /// The `seq` of the first and of the last access that changed the content.
    change_seqs: Option<(u64, u64)>,
    pub versions: Vec<FileVersion>,
    /// The hash of the content before the run.
    pub original_hash: Option<Box<str>>,
    /// Whether the file existed before the run, even if `original_hash` is unknown.
    pub is_preexisting: bool,
    /// Number of stored readers since the last mutation.
    reader_count: u32,
    /// Whether reads over [`MAX_READER_COUNT`] are missing from `accesses`.
    pub has_dropped_reads: bool,
    /// The user's changes after the agent's first. Earlier ones are part of `original_hash`.
    pub user_edits: UserEdits,
}

/// The fields of a `file` event that [`FileTable::add_access`] reads.
pub struct FileOperation<'a> {
    pub op: FileOp,
    pub path: &'a str,
    pub to: Option<&'a str>,
    pub via: Option<&'a str>,
    pub has_failed: bool,
}

impl<'a> From<&'a FileEvent> for FileOperation<'a> {
    fn from(FileEvent { op, path, to, via, error, .. }: &'a FileEvent) -> Self {
        Self { op: *op, path, to: to.as_deref(), via: via.as_deref(), has_failed: error.is_some() }
    }
}

/// A successful operation on one path.
pub struct FileAccess {
    pub seq: u64,
    pub image_id: ProcessImageId,
    pub op: FileOp,
    /// For a rename or a hard link, set in the history of the new name.
    pub source: Option<PathId>,
    /// For a rename or a hard link, set in the history of the old name.
    pub destination: Option<PathId>,
}

impl FileAccess {
    /// Whether the path received content, by a write or as the new name of another file.
    pub fn is_write(&self) -> bool {
        self.op == FileOp::Write || self.source.is_some()
    }

    /// Whether the path ceased to exist, by deletion or by a rename.
    pub fn is_removal(&self) -> bool {
        matches!(self.op, FileOp::Delete | FileOp::Rmdir)
            || self.op == FileOp::Rename && self.destination.is_some()
    }

    pub fn changes_content(&self) -> bool {
        self.is_write() || self.is_removal() || self.op == FileOp::Truncate
    }
}

impl FileHistory {
    /// Whether the run created the file.
    pub fn is_new(&self) -> bool {
        !self.is_preexisting
            && self.accesses.first().is_some_and(|first| {
                matches!(first.op, FileOp::Create | FileOp::Mkdir | FileOp::Symlink)
                    || first.source.is_some()
            })
    }

    /// Returns the accesses with `after_seq < seq < before_seq`.
    pub fn list_accesses(&self, after_seq: u64, before_seq: u64) -> &[FileAccess] {
        let start = self.accesses.partition_point(|access| access.seq <= after_seq);
        let later_accesses = &self.accesses[start..];
        &later_accesses[..later_accesses.partition_point(|access| access.seq < before_seq)]
    }

    /// Whether the last mutation before `seq` removed the file.
    pub fn is_removed_at(&self, seq: u64) -> bool {
        let last_mutation =
            self.list_accesses(0, seq).iter().rfind(|access| access.op.is_mutation());
        last_mutation.is_some_and(FileAccess::is_removal)
    }

    /// Returns the hash of the content just before `seq`, if it is known.
    pub fn find_hash_at(&self, seq: u64) -> Option<&str> {
        let end = self.versions.partition_point(|(version_seq, _)| *version_seq < seq);
        let (version_seq, hash) = match self.versions[..end].last() {
            Some((version_seq, hash)) => (*version_seq, hash),
            None => (0, &self.original_hash),
        };
        let is_stale = self.list_accesses(version_seq, seq).iter().any(FileAccess::changes_content);
        hash.as_deref().filter(|_| !is_stale)
    }

    /// Returns the last content change in the range, unless the file ends in its initial state.
    pub fn find_net_change(&self, after_seq: u64, before_seq: u64) -> Option<&FileAccess> {
        // Each claim asks this of every file, and few files change in its range.
        let (_, last_seq) = (self.change_seqs)
            .filter(|(first_seq, last_seq)| *first_seq < before_seq && *last_seq > after_seq)?;
        let accesses = self.list_accesses(after_seq, before_seq.min(last_seq + 1));
        let last_change = accesses.iter().rfind(|access| access.changes_content())?;
        let is_unchanged = if last_change.is_removal() {
            self.is_removed_at(after_seq + 1) || self.is_new() && self.accesses[0].seq > after_seq
        } else {
            let initial_hash = self.find_hash_at(after_seq + 1);
            initial_hash.is_some() && self.find_hash_at(before_seq) == initial_hash
        };
        (!is_unchanged).then_some(last_change)
    }

    /// If this is the temporary file of an atomic write, returns the path that it was renamed to.
    pub fn find_atomic_write_target(&self) -> Option<PathId> {
        let rename = self.accesses.last().filter(|access| access.op == FileOp::Rename)?;
        rename.destination.filter(|_| self.is_new() && self.accesses[0].op == FileOp::Create)
    }

    /// Removes and returns a version in the range that no write to this path explains. The kernel
    /// renames a file before the probe reports it, so its version can precede the `rename` event.
    fn take_early_version(&mut self, after_seq: u64, rename_seq: u64) -> Option<FileVersion> {
        let ((version_seq, hash), earlier_versions) = self.versions.split_last()?;
        let (previous_seq, previous_hash) =
            earlier_versions.last().map_or((0, &self.original_hash), |(seq, hash)| (*seq, hash));
        let is_explained = hash == previous_hash
            || self.list_accesses(previous_seq, rename_seq).iter().any(FileAccess::is_write);
        let is_early = *version_seq > after_seq && !is_explained;
        self.versions.pop_if(|_| is_early)
    }

    /// Returns whether a read by `image_id` should be stored: it is no duplicate, and within the limit.
    fn register_reader(&mut self, image_id: ProcessImageId) -> bool {
        if self.reader_count >= MAX_READER_COUNT && !self.class.is_credential {
            self.has_dropped_reads = true;
            return false;
        }
        let recent_count = self.reader_count.min(MAX_READER_COUNT) as usize;
        if self.accesses.iter().rev().take(recent_count).any(|access| access.image_id == image_id) {
            return false;
        }
        self.reader_count += 1;
        true
    }

    /// Returns the hash of the newest known version, whoever wrote it.
    fn find_latest_hash(&self) -> Option<Box<str>> {
        match self.user_edits.find_open_edit() {
            Some(edit) => edit.new_hash.clone(),
            None => self.find_hash_at(u64::MAX).map(Into::into),
        }
    }

    fn begin_user_edit(&mut self, seq: u64, is_removal: bool) {
        let is_original = !self.accesses.iter().any(FileAccess::changes_content);
        self.user_edits.begin_edit(seq, self.find_latest_hash(), is_original);
        if is_original {
            self.is_preexisting = !is_removal;
        }
        self.set_user_version(None);
    }

    fn set_user_version(&mut self, hash: Option<Box<str>>) {
        if self.user_edits.set_new_hash(hash.clone()) {
            self.original_hash = hash;
        }
    }

    fn push_access(&mut self, access: FileAccess) {
        // The user's version becomes visible only as the start of the agent's next change.
        if access.changes_content() {
            self.versions.extend(self.user_edits.close_edit());
            self.change_seqs.get_or_insert((access.seq, access.seq)).1 = access.seq;
        }
        if access.op.is_mutation() {
            self.reader_count = 0;
        }
        // Most paths have one access, and `Vec` would allocate capacity for four.
        if self.accesses.is_empty() {
            self.accesses.reserve_exact(1);
        }
        self.accesses.push(access);
    }
}

impl FileTable {
    pub fn add_version(&mut self, seq: u64, event: FileEvent) {
        let path_id = self.intern_path(&event.path);
        let hash = event.hash.map(String::into_boxed_str);
        let history = self.history_mut(path_id);
        if event.op == FileOp::Original {
            history.original_hash = history.original_hash.take().or(hash);
            history.is_preexisting = true;
        } else if history.user_edits.find_open_edit().is_some() {
            history.set_user_version(hash);
        } else {
            history.versions.push((seq, hash));
        }
    }

    /// Adds an operation of the user's. It is no access, but the agent's later changes start from
    /// its result.
    pub fn add_user_event(&mut self, seq: u64, FileEvent { op, path, to, error, .. }: FileEvent) {
        let is_removal = matches!(op, FileOp::Delete | FileOp::Rename);
        let is_write = matches!(op, FileOp::Create | FileOp::Write | FileOp::Truncate);
        if error.is_some() || !(is_removal || is_write || op == FileOp::Link) {
            return;
        }
        let path_id = self.intern_path(&path);
        if let Some(destination) = to {
            let hash = self[path_id].find_latest_hash();
            let destination_id = self.intern_path(&destination);
            self.history_mut(destination_id).begin_user_edit(seq, false);
            self.history_mut(destination_id).set_user_version(hash);
        }
        if op != FileOp::Link {
            self.history_mut(path_id).begin_user_edit(seq, is_removal);
        }
    }

    /// Whether earlier events show that `path` exists at `seq`.
    pub fn is_known_to_exist(&self, path: &str, seq: u64) -> bool {
        self.find_history(path).is_some_and(|history| {
            (history.is_preexisting || !history.accesses.is_empty()) && !history.is_removed_at(seq)
        })
    }

    /// Returns the event's path and destination. Returns `None` for an event that the diff ignores:
    /// a duplicate read, or a failed read of anything but a credential file.
    pub fn add_access(
        &mut self,
        seq: u64,
        image_id: ProcessImageId,
        operation: FileOperation<'_>,
    ) -> Option<(PathId, Option<PathId>)> {
        let FileOperation { op, path, to, via, has_failed } = operation;
        let is_credential_read = || op == FileOp::Read && is_user_credential_path(path);
        if op == FileOp::Locate || has_failed && !op.is_mutation() && !is_credential_read() {
            return None;
        }
        let path_id = self.intern_path(path);
        let destination = to.filter(|_| op != FileOp::Symlink).map(|to| self.intern_path(to));
        if let Some(alias) = via {
            self.aliases.insert(alias.into(), path_id);
        }
        if has_failed {
            return Some((path_id, destination));
        }
        let history = self.history_mut(path_id);
        if !op.is_mutation() && !history.register_reader(image_id) {
            return None;
        }
        history.push_access(FileAccess { seq, image_id, op, source: None, destination });
        if let Some(destination) = destination {
            let access = FileAccess { seq, image_id, op, source: Some(path_id), destination: None };
            self.history_mut(destination).push_access(access);
            self.copy_version(seq, path_id, destination);
        }
        Some((path_id, destination))
    }

    /// Gives `destination` the current version of `source`. That version can be recorded under either
    /// name, depending on when the supervisor read the file.
    fn copy_version(&mut self, seq: u64, source: PathId, destination: PathId) {
        let last_write = self[source].accesses.iter().rfind(|access| access.is_write());
        let hash = match last_write.map(|write| write.seq) {
            Some(write_seq) => {
                let source_version = (self[source].versions.last().cloned())
                    .filter(|(version_seq, _)| *version_seq > write_seq);
                let early_version =
                    self.history_mut(destination).take_early_version(write_seq, seq);
                let Some((_, hash)) = early_version.max(source_version) else { return };
                hash
            }
            None => self[source].original_hash.clone(),
        };
        self.history_mut(destination).versions.push((seq, hash));
    }

    fn intern_path(&mut self, path: &str) -> PathId {
        let index = self.histories.get_index_of(path).unwrap_or_else(|| {
            let history =
                FileHistory { class: PathClass::from_path(path), ..FileHistory::default() };
            self.histories.insert_full(path.into(), history).0
        });
        PathId(index as u32)
    }

    fn history_mut(&mut self, path_id: PathId) -> &mut FileHistory {
        &mut self.histories[path_id.0 as usize]
    }

    pub fn get_path(&self, path_id: PathId) -> &str {
        self.histories.get_index(path_id.0 as usize).map_or("", |(path, _)| path)
    }

    /// Returns the id of the path that the kernel resolved `path` to, if any event has it.
    pub fn find_id(&self, path: &str) -> Option<PathId> {
        let find_direct = || self.histories.get_index_of(path).map(|index| PathId(index as u32));
        self.aliases.get(path).copied().or_else(find_direct)
    }

    pub fn find_history(&self, path: &str) -> Option<&FileHistory> {
        self.find_id(path).map(|path_id| &self[path_id])
    }

    /// Returns the target of the atomic write that `path_id` is the temporary file of, or `path_id`.
    pub fn resolve_atomic_write(&self, path_id: PathId) -> PathId {
        self[path_id].find_atomic_write_target().unwrap_or(path_id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &FileHistory)> {
        self.histories.iter().map(|(path, history)| (&**path, history))
    }
}

impl Index<PathId> for FileTable {
    type Output = FileHistory;

    fn index(&self, path_id: PathId) -> &FileHistory {
        &self.histories[path_id.0 as usize]
    }
}
