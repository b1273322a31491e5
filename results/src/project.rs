//! Relates runs to the project directories on the host.

use std::path::{Path, PathBuf};

use alibi_recorder::{RunDirectory, RunReader, RunStore};
use alibi_schemas::text;

use crate::{ChangeSet, Result};

/// Returns the host directory from which the run's workspace was copied.
pub fn get_source_directory(run: &RunReader) -> PathBuf {
    text::unescape_path(&run.plan().workspace.source)
}

/// Returns the root of the innermost git worktree or submodule that contains `directory`.
pub fn find_worktree_root(directory: &Path) -> Option<&Path> {
    directory.ancestors().find(|ancestor| gix::discover::is_git(&ancestor.join(".git")).is_ok())
}

/// Returns the newest run of the project that contains `directory`, which must be canonical.
///
/// The project is the nearest source directory at or above `directory`. A run from below
/// `directory` counts too if it is in the same worktree. So does a run from further up whose
/// changes are all in this project, as with a manifest in the parent directory.
pub fn find_last_run(store: &RunStore, directory: &Path) -> Result<Option<RunDirectory>> {
    let worktree = find_worktree_root(directory);
    let mut newest_below = None;
    let mut nearest_above: Option<(PathBuf, RunDirectory)> = None;
    for run in store.list_directories()?.into_iter().rev().filter(|run| !run.is_derived()) {
        let Ok(reader) = run.open() else { continue };
        let source = get_source_directory(&reader);
        if !source.is_absolute() {
            continue;
        } else if source == directory {
            return Ok(newest_below.or(Some(run)));
        } else if source.starts_with(directory) {
            if newest_below.is_none()
                && worktree.is_some()
                && find_worktree_root(&source) == worktree
            {
                newest_below = Some(run);
            }
        } else if directory.starts_with(&source) {
            let inner_worktree = worktree.filter(|worktree| !source.starts_with(worktree));
            if has_changes_only_in(&reader, inner_worktree.unwrap_or(directory)) {
                return Ok(newest_below.or(Some(run)));
            } else if inner_worktree.is_none()
                && nearest_above.as_ref().is_none_or(|(nearest, _)| !nearest.starts_with(&source))
            {
                nearest_above = Some((source, newest_below.clone().unwrap_or(run)));
            }
        }
    }
    Ok(nearest_above.map(|(_, run)| run).or(newest_below))
}

fn has_changes_only_in(run: &RunReader, directory: &Path) -> bool {
    ChangeSet::read(run, &[])
        .is_ok_and(|changes| !changes.is_empty() && changes.count_paths_outside(directory) == 0)
}

impl ChangeSet<'_> {
    /// Counts the changed paths that, resolved in the source directory, are outside `directory`.
    pub fn count_paths_outside(&self, directory: &Path) -> usize {
        let source = get_source_directory(self.run);
        self.files.keys().filter(|path| !source.join(path.as_path()).starts_with(directory)).count()
    }
}
