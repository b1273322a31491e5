//! Tracks the files that can change without a further open: those that are open for writing or
//! mapped. Only the probes see every open, so the tracking starts from their paths.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::mem;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use alibi_ebpf::FileHint;

use crate::file_metadata::FileId;

/// Further paths and files are not tracked, and so not sampled.
const MAX_PATH_COUNT: usize = 16_384;
const MAX_OPEN_FILE_COUNT: usize = 4096;

#[derive(Default)]
pub struct WriterTracker {
    paths: BTreeMap<PathBuf, PathState>,
    /// Whether a path may have `is_newly_mapped` or `needs_version`.
    has_due_paths: bool,
    pub open_files: HashMap<FileId, OpenFile>,
}

#[derive(Default)]
struct PathState {
    /// The opens for writing, minus the closes. fanotify merges closes, so it can be too high.
    open_count: u32,
    /// The name that the file had when it was opened, if it was linked to this path afterwards.
    link_source: Option<PathBuf>,
    is_newly_mapped: bool,
    needs_version: bool,
}

pub struct OpenFile {
    pub file: Rc<File>,
    pub is_mapped: bool,
    /// The hash of the last version that was captured while the file was open, excluding samples.
    pub captured_hash: Option<blake3::Hash>,
}

/// A path whose file has been mapped, or has changed without a descriptor that could be closed.
pub struct DuePath {
    pub path: PathBuf,
    pub is_newly_mapped: bool,
    pub needs_version: bool,
}

impl WriterTracker {
    pub fn apply_hint(&mut self, hint: FileHint) {
        match hint {
            FileHint::OpenedForWriting(path) => {
                self.update_path(path, |state| {
                    state.open_count = state.open_count.saturating_add(1);
                });
            }
            FileHint::Mapped(path) => {
                self.has_due_paths = true;
                self.update_path(path, |state| state.is_newly_mapped = true);
            }
            FileHint::ChangedByPath(path) => {
                self.has_due_paths = true;
                self.update_path(path, |state| state.needs_version = true);
            }
            FileHint::Linked { source, destination } => {
                if let Some(&PathState { open_count: open_count @ 1.., .. }) =
                    self.paths.get(&source)
                {
                    self.update_path(destination, |state| {
                        state.open_count = open_count;
                        state.link_source = Some(source);
                    });
                }
            }
            FileHint::Renamed { source, destination, is_exchange } => {
                let mut moved_paths = self.take_moved_paths(&source, &destination);
                let replaced_paths = self.take_moved_paths(&destination, &source);
                moved_paths.extend(replaced_paths.into_iter().filter(|_| is_exchange));
                self.paths.extend(moved_paths);
            }
            FileHint::Deleted(path) => drop(self.paths.remove(&path)),
        }
    }

    fn update_path(&mut self, path: PathBuf, update: impl FnOnce(&mut PathState)) {
        if self.paths.len() < MAX_PATH_COUNT || self.paths.contains_key(&path) {
            update(self.paths.entry(path).or_default());
        }
    }

    /// Removes `source` and its descendants, and returns them with their paths below `destination`.
    fn take_moved_paths(&mut self, source: &Path, destination: &Path) -> Vec<(PathBuf, PathState)> {
        // Paths are ordered by component, so the descendants directly follow `source`.
        let paths = self.paths.range(source.to_owned()..).map(|(path, _)| path);
        let old_paths = Vec::from_iter(paths.take_while(|path| path.starts_with(source)).cloned());
        let move_path = |old_path: PathBuf| {
            let suffix = old_path.strip_prefix(source).ok()?;
            let new_path = destination.components().chain(suffix.components()).collect();
            Some((new_path, self.paths.remove(&old_path)?))
        };
        old_paths.into_iter().filter_map(move_path).collect()
    }

    pub fn has_due_paths(&self) -> bool {
        self.has_due_paths
    }

    pub fn take_due_paths(&mut self) -> Vec<DuePath> {
        let mut due_paths = Vec::new();
        if mem::take(&mut self.has_due_paths) {
            self.paths.retain(|path, state| {
                let is_newly_mapped = mem::take(&mut state.is_newly_mapped);
                let needs_version = mem::take(&mut state.needs_version);
                if is_newly_mapped || needs_version {
                    due_paths.push(DuePath { path: path.clone(), is_newly_mapped, needs_version });
                }
                state.open_count > 0
            });
        }
        due_paths
    }

    /// Returns whether an open of `path` for writing has no known close.
    pub fn has_unclosed_open(&self, path: &Path) -> bool {
        self.paths.get(path).is_some_and(|state| state.open_count > 0)
    }

    pub fn record_close(&mut self, path: &Path) {
        if let Some(state) = self.paths.get_mut(path) {
            state.open_count = state.open_count.saturating_sub(1);
            if state.open_count == 0 && !state.is_newly_mapped && !state.needs_version {
                self.paths.remove(path);
            }
        }
    }

    pub fn list_paths(&self) -> Vec<PathBuf> {
        self.paths.keys().cloned().collect()
    }

    pub fn remove_path(&mut self, path: &Path) {
        self.paths.remove(path);
    }

    /// Yields the paths to which the file that was opened as `source` has been linked.
    pub fn iter_link_paths<'a>(&'a self, source: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let is_link = move |state: &PathState| state.link_source.as_deref() == Some(source);
        self.paths.iter().filter(move |(_, state)| is_link(state)).map(|(path, _)| path)
    }

    /// Returns `None` if `MAX_OPEN_FILE_COUNT` other files are tracked.
    pub fn track_file(&mut self, id: FileId, file: &Rc<File>) -> Option<&mut OpenFile> {
        if self.open_files.len() >= MAX_OPEN_FILE_COUNT && !self.open_files.contains_key(&id) {
            return None;
        }
        let create_entry =
            || OpenFile { file: file.clone(), is_mapped: false, captured_hash: None };
        Some(self.open_files.entry(id).or_insert_with(create_entry))
    }

    pub fn is_mapped(&self, id: FileId) -> bool {
        self.open_files.get(&id).is_some_and(|open_file| open_file.is_mapped)
    }

    pub fn list_open_files(&self) -> Vec<Rc<File>> {
        self.open_files.values().map(|open_file| open_file.file.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unclosed_opens_follow_links_renames_and_exchanges() {
        let mut tracker = WriterTracker::default();
        for path in ["/d/log", "/d/log", "/d2/closed", "/d/#7", "/x"] {
            tracker.apply_hint(FileHint::OpenedForWriting(path.into()));
        }
        tracker.record_close("/d/log".as_ref());
        tracker.record_close("/d2/closed".as_ref());
        tracker.apply_hint(FileHint::Linked { source: "/d/#7".into(), destination: "/t".into() });
        for (source, destination, is_exchange) in [("/d", "/e", false), ("/t", "/x", true)] {
            let [source, destination] = [source, destination].map(PathBuf::from);
            tracker.apply_hint(FileHint::Renamed { source, destination, is_exchange });
        }
        assert_eq!(tracker.list_paths(), ["/e/#7", "/e/log", "/t", "/x"].map(PathBuf::from));
        assert_eq!(Vec::from_iter(tracker.iter_link_paths("/d/#7".as_ref())), [Path::new("/x")]);
    }
}
