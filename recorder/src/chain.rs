//! Finds the runs that a continuation continues.

use std::collections::HashMap;

use crate::layout::get_run_path;
use crate::{RunDirectory, RunReader};

/// Why a chain cannot be followed to its first run. Each variant has the id of the next run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChainBreak {
    #[error("the earlier run {0} is not in this store")]
    Missing(String),
    /// A redacted copy has a hash chain of its own.
    #[error("the earlier run {0} is a redacted copy")]
    Redacted(String),
    #[error("the earlier run {0} does not match the hash that its continuation recorded")]
    Mismatch(String),
}

/// The earlier runs of a chain, newest first. It ends after the first error.
pub struct Ancestors {
    /// The runs that have not been visited, by id. Removing each prevents a cycle.
    runs_by_id: HashMap<String, RunDirectory>,
    next_link: Option<alibi_schemas::ParentCheckpoint>,
}

fn find_parent_link(run: &RunReader) -> Option<alibi_schemas::ParentCheckpoint> {
    run.plan().continuation.as_ref().and(run.plan().parent.clone())
}

impl RunReader {
    /// Yields the runs that this one continues, from the store that contains it.
    pub fn list_ancestors(&self) -> Ancestors {
        let next_link = find_parent_link(self);
        let root = self.files().resolve_path("");
        let path = get_run_path(&root);
        let runs_directory = path.parent().filter(|_| next_link.is_some() && path.is_dir());
        let entries = runs_directory.into_iter().flat_map(fs_err::read_dir).flatten().flatten();
        let runs = entries.filter_map(|entry| RunDirectory::from_path(entry.path()));
        Ancestors { runs_by_id: runs.map(|run| (run.id.clone(), run)).collect(), next_link }
    }
}

impl Iterator for Ancestors {
    type Item = Result<(RunDirectory, RunReader), ChainBreak>;

    fn next(&mut self) -> Option<Self::Item> {
        let link = self.next_link.take()?;
        let Some(directory) = self.runs_by_id.remove(&link.run) else {
            return Some(Err(ChainBreak::Missing(link.run)));
        };
        Some(match directory.open() {
            Ok(run) if run.plan().redaction.is_some() => Err(ChainBreak::Redacted(link.run)),
            Ok(run) if run.is_ancestor_at(&link) => {
                self.next_link = find_parent_link(&run);
                Ok((directory, run))
            }
            _ => Err(ChainBreak::Mismatch(link.run)),
        })
    }
}
