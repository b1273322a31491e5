//! The file tree of a chain of runs, and the records that have its content.

use alibi_recorder::{FileContent, FileTree, RunReader, TreePoint};

use crate::error::Result;

pub(super) struct ChainHistory {
    pub tree: FileTree,
    /// The runs that have written to the scratch drive, oldest first.
    pub runs: Vec<RunReader>,
}

impl ChainHistory {
    /// Reads `last_run`, and those of its ancestors that are in the store.
    pub fn from_last_run(last_run: RunReader) -> Result<Self> {
        let ancestors = last_run.list_ancestors().map_while(Result::ok);
        let mut runs = Vec::from_iter(ancestors.map(|(_, run)| run));
        runs.reverse();
        runs.push(last_run);
        let mut tree = FileTree::default();
        for (run_index, run) in runs.iter().enumerate() {
            let rewind = run.plan().continuation.as_ref().and_then(|start| start.rewind.as_ref());
            if let Some((point, parent_index)) = rewind.zip(run_index.checked_sub(1)) {
                let parent = &runs[parent_index];
                tree.truncate(TreePoint::from_event_count(
                    parent,
                    parent_index,
                    point.event_count,
                )?);
            }
            tree.add_run(run, run_index)?;
        }
        Ok(Self { tree, runs })
    }

    pub fn last_run(&self) -> &RunReader {
        &self.runs[self.runs.len() - 1]
    }

    /// Returns each reason for which the tree can differ from the sandbox's.
    pub fn list_inaccuracies(&self) -> Vec<String> {
        let inaccuracies = self.tree.inaccuracies().iter();
        Vec::from_iter(inaccuracies.map(|(position, reason)| {
            let run_id = &self.runs[position.run_index].plan().id;
            format!("{reason} at event {} of the run {run_id}", position.seq)
        }))
    }

    /// Returns false if the oldest run inherited files from a checkpoint or a deleted run, so that
    /// a file without events can differ from the base drives.
    pub fn is_complete(&self) -> bool {
        self.runs[0].plan().parent.is_none()
    }

    /// Returns whether each inherited file gets an `original` event with its content. That is so in
    /// a clone, but a continuation knows only the files of its parent's patch.
    pub fn has_all_originals(&self) -> bool {
        self.runs.iter().all(|run| run.plan().continuation.is_none())
    }

    /// Returns `None` if the part `hash` of `content` has been deleted.
    pub fn read_part(&self, content: &FileContent, hash: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.runs[content.run_index].read_content(hash)?)
    }
}
