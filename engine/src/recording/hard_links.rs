//! Tracks the hard links between the workspace and other directories. A write through the outside
//! name changes the workspace's file, so it is recorded under both names.

use std::collections::BTreeSet;

use alibi_schemas::path::is_within;
use alibi_schemas::{FileEvent, FileOp, WORKSPACE};
use serde::{Deserialize, Serialize};

/// Bounds the memory, and the time that directory renames take. Later links are not tracked.
const MAX_INSERTED_BYTES: usize = 256 << 20;
const PAIR_OVERHEAD_BYTES: usize = 128;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct HardLinks {
    /// Pairs of names of one file, each in both orders.
    pairs: BTreeSet<(String, String)>,
    inserted_bytes: usize,
}

impl HardLinks {
    /// Returns the names in the workspace of the file at `path`, if `path` is outside it.
    pub fn list_workspace_names(&self, path: &str) -> Vec<String> {
        if self.pairs.is_empty() || is_within(path, WORKSPACE) {
            return Vec::new();
        }
        let pairs = self.pairs.range((path.into(), String::new())..);
        let names = pairs.take_while(|(name, _)| name == path).map(|(_, other_name)| other_name);
        names.filter(|name| is_within(name, WORKSPACE)).cloned().collect()
    }

    /// Updates the links, and returns the events that `event` implies for the workspace.
    pub fn apply_event(&mut self, event: &FileEvent) -> Vec<FileEvent> {
        match (event.op, &event.to) {
            _ if event.error.is_some() => {}
            (FileOp::Write | FileOp::Truncate | FileOp::Map, _) => {
                let names = self.list_workspace_names(&event.path).into_iter();
                let build_event = |name| FileEvent {
                    via: Some(event.path.clone()),
                    ..FileEvent::new(event.op, name)
                };
                return names.map(build_event).collect();
            }
            (FileOp::Link, Some(destination)) => {
                for name in self.list_workspace_names(&event.path) {
                    self.insert_pair(name, destination.clone());
                }
                // A later rename can move either name across the workspace's boundary.
                self.insert_pair(event.path.clone(), destination.clone());
            }
            (FileOp::Delete, _) => drop(self.remove_tree(&event.path)),
            (FileOp::Rename, Some(destination)) => {
                let moved_pairs = self.remove_tree(&event.path);
                self.remove_tree(destination);
                for (name, other_name) in moved_pairs {
                    let new_name = format!("{destination}{}", &name[event.path.len()..]);
                    self.insert_pair(new_name, other_name);
                }
            }
            _ => {}
        }
        Vec::new()
    }

    fn insert_pair(&mut self, name: String, other_name: String) {
        if self.inserted_bytes < MAX_INSERTED_BYTES {
            self.inserted_bytes += 2 * (name.len() + other_name.len()) + PAIR_OVERHEAD_BYTES;
            self.pairs.insert((other_name.clone(), name.clone()));
            self.pairs.insert((name, other_name));
        }
    }

    /// Removes and returns the pairs whose first name is `path`, or is below it.
    fn remove_tree(&mut self, path: &str) -> Vec<(String, String)> {
        let mut removed_pairs = Vec::new();
        if self.pairs.is_empty() {
            return removed_pairs;
        }
        // `0` is the character after `/`, so the second range has exactly the descendants.
        for suffixes in [["", "\0"], ["/", "0"]] {
            let [start, end] = suffixes.map(|suffix| (format!("{path}{suffix}"), String::new()));
            removed_pairs.extend(self.pairs.extract_if(start..end, |_| true));
        }
        for (name, other_name) in &removed_pairs {
            self.pairs.remove(&(other_name.clone(), name.clone()));
        }
        removed_pairs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outside_name_follows_links_renames_and_deletions() {
        let mut links = HardLinks::default();
        let mut apply_event = |op, path: &str, to: Option<&str>| {
            let event = FileEvent { to: to.map(Into::into), ..FileEvent::new(op, path.into()) };
            Vec::from_iter(links.apply_event(&event).into_iter().map(|event| event.path))
        };
        apply_event(FileOp::Link, "/workspace/tests/a", Some("/tmp/x/1"));
        apply_event(FileOp::Link, "/tmp/x/1", Some("/tmp/x/2"));
        apply_event(FileOp::Rename, "/tmp/x", Some("/tmp/y"));
        apply_event(FileOp::Rename, "/workspace/tests", Some("/workspace/spec"));
        apply_event(FileOp::Delete, "/tmp/y/1", None);
        assert_eq!(apply_event(FileOp::Write, "/tmp/y/2", None), ["/workspace/spec/a"]);
        for path in ["/tmp/x/2", "/tmp/y/1", "/workspace/spec/a"] {
            assert_eq!(apply_event(FileOp::Write, path, None), [""; 0], "{path}");
        }
        apply_event(FileOp::Rename, "/workspace/new", Some("/workspace/spec/a"));
        assert_eq!(apply_event(FileOp::Write, "/tmp/y/2", None), [""; 0]);

        apply_event(FileOp::Link, "/workspace/b", Some("/workspace/c"));
        apply_event(FileOp::Rename, "/workspace/c", Some("/tmp/c"));
        assert_eq!(apply_event(FileOp::Write, "/tmp/c", None), ["/workspace/b"]);
    }
}
