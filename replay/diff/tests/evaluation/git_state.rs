//! What a replayed session has left uncommitted or stashed.

use std::collections::{BTreeMap, HashSet};

/// The version of each file by path. It is `None` for a deleted file.
pub type Contents = BTreeMap<String, Option<String>>;

#[derive(Default)]
pub struct GitState {
    /// The committed content of each existing file that the session has edited since.
    pub committed_contents: Contents,
    /// The files that the session has created since the last commit.
    pub untracked_paths: HashSet<String>,
    pub stashes: Vec<Contents>,
    /// Whether the session has created a commit or a stash, or has applied one from before it.
    pub has_own_history: bool,
    /// Whether the output of an earlier commit showed a hook.
    pub has_commit_hook: bool,
}

impl GitState {
    pub fn record_edit(&mut self, path: &str, old_content: Option<String>) {
        if !self.untracked_paths.contains(path) {
            self.committed_contents.entry(path.into()).or_insert(old_content);
        }
    }
}
