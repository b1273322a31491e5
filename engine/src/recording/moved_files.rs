//! Derives an event for each file of a directory that is renamed into or out of the workspace. The
//! kernel reports only the directory, but the workspace gains or loses each of those files.

use std::collections::BTreeMap;

use alibi_schemas::path::is_within;
use alibi_schemas::{FileEvent, FileOp, WORKSPACE};

/// Bounds the memory, and the time that directory renames take. Later files are not tracked.
const MAX_INSERTED_BYTES: usize = 512 << 20;
const ENTRY_OVERHEAD_BYTES: usize = 160;

#[derive(Default)]
pub struct MovedFiles {
    /// The existing files that the run has changed, with the hash of their content if it is stored.
    hashes_by_path: BTreeMap<String, Option<String>>,
    inserted_bytes: usize,
}

/// Returns whether `event` is a successful rename from the workspace to a path outside it.
pub fn is_rename_out_of_workspace(event: &FileEvent) -> bool {
    event.op == FileOp::Rename
        && event.error.is_none()
        && is_within(&event.path, WORKSPACE)
        && event.to.as_ref().is_some_and(|destination| !is_within(destination, WORKSPACE))
}

impl MovedFiles {
    /// Updates the files, and returns the events that `event` implies for the workspace.
    pub fn apply_event(&mut self, event: &FileEvent) -> Vec<FileEvent> {
        let path = &event.path;
        match (event.op, &event.to) {
            _ if event.error.is_some() => {}
            (FileOp::Original, _) => self.insert_file(path.clone(), event.hash.clone()),
            (FileOp::Content, _) => {
                if let Some(hash) = self.hashes_by_path.get_mut(path) {
                    hash.clone_from(&event.hash);
                }
            }
            (FileOp::Create | FileOp::Write | FileOp::Truncate | FileOp::Map, _) => {
                self.insert_file(path.clone(), None);
            }
            (FileOp::Link, Some(destination)) => {
                let hash = self.hashes_by_path.get(path).cloned().flatten();
                self.insert_file(destination.clone(), hash);
            }
            (FileOp::Delete, _) => drop(self.hashes_by_path.remove(path)),
            (FileOp::Rename, Some(destination)) => return self.apply_rename(path, destination),
            _ => {}
        }
        Vec::new()
    }

    fn insert_file(&mut self, path: String, hash: Option<String>) {
        if let Some(known_hash) = self.hashes_by_path.get_mut(&path) {
            *known_hash = hash;
        } else if self.inserted_bytes < MAX_INSERTED_BYTES {
            self.inserted_bytes += path.len() + ENTRY_OVERHEAD_BYTES;
            self.hashes_by_path.insert(path, hash);
        }
    }

    fn apply_rename(&mut self, source: &str, destination: &str) -> Vec<FileEvent> {
        if let Some(hash) = self.hashes_by_path.remove(source) {
            self.insert_file(destination.into(), hash);
            return Vec::new();
        }
        // `0` is the character after `/`, so this range has exactly the descendants.
        let descendant_range = format!("{source}/")..format!("{source}0");
        let files = Vec::from_iter(self.hashes_by_path.extract_if(descendant_range, |_, _| true));
        let mut events = Vec::new();
        for (old_path, hash) in files {
            let new_path = format!("{destination}{}", &old_path[source.len()..]);
            let build_event = |op| FileEvent::new(op, new_path.clone());
            match (is_within(source, WORKSPACE), is_within(destination, WORKSPACE)) {
                (true, false) => events.push(FileEvent::new(FileOp::Delete, old_path)),
                (false, true) => {
                    events.extend([FileOp::Create, FileOp::Write].map(build_event));
                    if hash.is_some() {
                        events
                            .push(FileEvent { hash: hash.clone(), ..build_event(FileOp::Content) });
                    }
                }
                _ => {}
            }
            self.insert_file(new_path, hash);
        }
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_rename_across_the_workspace_boundary_implies_events() {
        let mut files = MovedFiles::default();
        let mut apply_event = |op, path: &str, to: Option<&str>| {
            let hash = (op == FileOp::Content).then(|| "hash".into());
            let event =
                FileEvent { to: to.map(Into::into), hash, ..FileEvent::new(op, path.into()) };
            let events = files.apply_event(&event).into_iter();
            Vec::from_iter(events.map(|event| format!("{} {}", event.op.name(), event.path)))
        };
        for path in ["/tmp/d/kept", "/tmp/d/deleted", "/tmp/d2/other"] {
            apply_event(FileOp::Write, path, None);
        }
        apply_event(FileOp::Content, "/tmp/d/kept", None);
        apply_event(FileOp::Delete, "/tmp/d/deleted", None);
        assert_eq!(
            apply_event(FileOp::Rename, "/tmp/d", Some("/workspace/a")),
            ["create /workspace/a/kept", "write /workspace/a/kept", "content /workspace/a/kept"]
        );
        assert_eq!(apply_event(FileOp::Rename, "/workspace/a", Some("/workspace/b")), [""; 0]);
        assert_eq!(
            apply_event(FileOp::Rename, "/workspace/b", Some("/tmp/e")),
            ["delete /workspace/b/kept"]
        );
    }
}
