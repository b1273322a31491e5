//! Tracks each path that a run wrote, also in ignored directories and outside the workspace, and
//! whether a package manager wrote it.

use std::collections::BTreeMap;

use alibi_schemas::{FileEvent, FileOp};

/// Bounds the memory for paths, and the time that directory renames take.
const MAX_INSERTED_BYTES: usize = 512 << 20;
const ENTRY_OVERHEAD_BYTES: usize = 64;

/// A recorded version of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecordedVersion {
    /// The hash of stored content.
    Content(String),
    Symlink(String),
}

#[derive(Clone, Debug, Default)]
pub struct WrittenPath {
    /// Whether its last writer was not a package manager.
    pub is_edited: bool,
    /// Whether a package manager has written it at any time.
    pub was_installed: bool,
    pub is_deleted: bool,
    /// What a package manager last wrote, if that was stored.
    pub installed_version: Option<RecordedVersion>,
    /// The target, if it is a symbolic link.
    pub link_target: Option<String>,
}

#[derive(Default)]
pub struct WrittenPaths {
    entries: BTreeMap<String, WrittenPath>,
    inserted_bytes: usize,
}

impl WrittenPaths {
    /// Whether the run wrote too many paths, so that later writes were ignored.
    pub fn is_truncated(&self) -> bool {
        self.inserted_bytes > MAX_INSERTED_BYTES
    }

    pub fn get(&self, path: &str) -> Option<&WrittenPath> {
        self.entries.get(path).filter(|entry| !entry.is_deleted)
    }

    /// Whether `path` exists, and its last writer was not a package manager.
    pub fn is_edited(&self, path: &str) -> bool {
        self.get(path).is_some_and(|entry| entry.is_edited)
    }

    /// The paths that exist at the end of the run.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &WrittenPath)> {
        self.entries.iter().filter(|(_, entry)| !entry.is_deleted)
    }

    /// `is_installer` is whether the process of `event` belongs to a package manager.
    pub fn apply_event(&mut self, event: FileEvent, is_installer: bool) {
        if event.error.is_some() || event.is_supplementary_version() || self.is_truncated() {
            return;
        }
        match (event.op, event.to) {
            (FileOp::Write | FileOp::Create | FileOp::Truncate | FileOp::Map, _) => {
                self.record_write(event.path, is_installer);
            }
            (FileOp::Symlink, Some(target)) => {
                let entry = self.record_write(event.path, is_installer);
                if is_installer {
                    entry.installed_version = Some(RecordedVersion::Symlink(target.clone()));
                }
                entry.link_target = Some(target);
            }
            (FileOp::Link, Some(destination)) => {
                // A write through the new name would change the source without an event for it.
                if !is_installer && self.get(&event.path).is_some() {
                    self.record_write(event.path.clone(), false);
                }
                self.record_copy(&event.path, destination, is_installer);
            }
            (FileOp::Rename, Some(destination)) => {
                self.record_rename(&event.path, destination, is_installer);
            }
            (FileOp::Delete, _) => self.record_deletion(&event.path),
            (FileOp::Content, _) => {
                if let Some(entry) = self.entries.get_mut(&event.path)
                    && !entry.is_edited
                {
                    entry.installed_version = event.hash.map(RecordedVersion::Content);
                }
            }
            _ => {}
        }
    }

    fn record_write(&mut self, path: String, is_installer: bool) -> &mut WrittenPath {
        if !self.entries.contains_key(&path) {
            self.inserted_bytes += path.len() + ENTRY_OVERHEAD_BYTES;
        }
        let entry = self.entries.entry(path).or_default();
        if is_installer {
            *entry = WrittenPath { was_installed: true, ..WrittenPath::default() };
        } else {
            entry.is_edited = true;
            entry.is_deleted = false;
            entry.link_target = None;
        }
        entry
    }

    /// A package manager that moves or links a file passes on its recorded version.
    fn record_copy(&mut self, source: &str, destination: String, is_installer: bool) {
        let source_entry = self.get(source).filter(|_| is_installer).cloned();
        let entry = self.record_write(destination, is_installer);
        if let Some(source_entry) = source_entry {
            *entry = WrittenPath { was_installed: true, ..source_entry };
        }
    }

    fn record_deletion(&mut self, path: &str) {
        match self.entries.get_mut(path) {
            // The installed version is still needed if the file is created again.
            Some(entry) if entry.was_installed => entry.is_deleted = true,
            _ => drop(self.entries.remove(path)),
        }
    }

    fn record_rename(&mut self, source: &str, destination: String, is_installer: bool) {
        // `0` is the character after `/`, so this range has exactly the descendants.
        let descendant_range = format!("{source}/")..format!("{source}0");
        let descendants: Vec<_> = self.entries.extract_if(descendant_range, |_, _| true).collect();
        if descendants.is_empty() && source != destination {
            self.record_copy(source, destination, is_installer);
            return self.record_deletion(source);
        }
        for (path, mut entry) in descendants {
            let new_path = format!("{destination}{}", &path[source.len()..]);
            self.inserted_bytes += new_path.len() + ENTRY_OVERHEAD_BYTES;
            if let Some(replaced) = self.entries.get(&new_path)
                && replaced.was_installed
                && entry.is_edited
            {
                entry.was_installed = true;
                entry.installed_version = replaced.installed_version.clone();
            }
            self.entries.insert(new_path, entry);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_event(op: FileOp, path: &str, to: Option<&str>) -> FileEvent {
        FileEvent { to: to.map(Into::into), ..FileEvent::new(op, path.into()) }
    }

    fn write_file(paths: &mut WrittenPaths, path: &str, hash: &str, is_installer: bool) {
        paths.apply_event(build_event(FileOp::Write, path, None), is_installer);
        let content = build_event(FileOp::Content, path, None);
        paths.apply_event(FileEvent { hash: Some(hash.into()), ..content }, false);
    }

    #[test]
    fn installed_version_survives_renames_and_replacement() {
        let mut paths = WrittenPaths::default();
        write_file(&mut paths, "/staging/bin/pytest.tmp", "installed", true);
        let file_rename =
            build_event(FileOp::Rename, "/staging/bin/pytest.tmp", Some("/staging/bin/pytest"));
        paths.apply_event(file_rename, true);
        paths.apply_event(build_event(FileOp::Rename, "/staging", Some("/venv")), false);
        assert!(!paths.is_edited("/venv/bin/pytest"));

        paths.apply_event(build_event(FileOp::Delete, "/venv/bin/pytest", None), false);
        assert_eq!(paths.iter().count(), 0);
        write_file(&mut paths, "/fake", "edited", false);
        paths.apply_event(build_event(FileOp::Rename, "/fake", Some("/venv/bin/pytest")), false);
        let entry = paths.get("/venv/bin/pytest").unwrap();
        assert!(entry.is_edited);
        assert_eq!(entry.installed_version, Some(RecordedVersion::Content("installed".into())));
        assert_eq!(paths.iter().count(), 1);
    }

    #[test]
    fn installed_version_survives_the_replacement_of_its_directory() {
        let mut paths = WrittenPaths::default();
        write_file(&mut paths, "/venv/hooks/call.py", "installed", true);
        write_file(&mut paths, "/copy/call.py", "edited", false);
        paths.apply_event(build_event(FileOp::Delete, "/venv/hooks/call.py", None), false);
        paths.apply_event(build_event(FileOp::Rename, "/copy", Some("/venv/hooks")), false);
        let entry = paths.get("/venv/hooks/call.py").unwrap();
        assert!(entry.is_edited && entry.was_installed);
        assert_eq!(entry.installed_version, Some(RecordedVersion::Content("installed".into())));
    }

    #[test]
    fn hard_link_marks_its_source_as_edited() {
        let mut paths = WrittenPaths::default();
        write_file(&mut paths, "/venv/bin/pytest", "installed", true);
        paths.apply_event(build_event(FileOp::Link, "/venv/bin/pytest", Some("/alias")), false);
        assert!(paths.is_edited("/venv/bin/pytest"));
    }
}
