//! The commits in a run's record, and their import into the user's repositories.

use std::path::{Path, PathBuf};

pub use alibi_git::{BranchStatus, ImportedBranch};
use alibi_git::{CommitIdMap, CommitSet, ImportOptions};
use alibi_recorder::{EventTypeSet, RunDirectory, RunReader};
use alibi_schemas::{EventKind, EventType, FileEvent, FileOp, text};

use crate::receipts::record_receipts;
use crate::{AppliedState, LiveResults, MissingReason, Result, TargetPath};

/// The commits that were made in one of the workspace's repositories.
pub(crate) struct RecordedCommits {
    event: FileEvent,
}

/// The result of importing one repository's commits.
#[derive(Clone, Debug, PartialEq)]
pub struct CommitImport {
    /// The checkout on the host.
    pub directory: PathBuf,
    /// `None` if `directory` is not a git repository. The error is safe to print.
    pub outcome: Result<Option<Vec<ImportedBranch>>, String>,
}

/// Returns one entry for each repository, with each submodule before its superproject.
pub(crate) fn list_commits(
    run: &RunReader,
    live_results: Option<&LiveResults>,
) -> Result<Vec<RecordedCommits>> {
    let mut repositories = match live_results {
        Some(results) => {
            results.commits.iter().map(|event| RecordedCommits { event: event.clone() }).collect()
        }
        None => list_recorded_commits(run)?,
    };
    repositories.sort_by_key(|commits| std::cmp::Reverse(commits.event.path.len()));
    Ok(repositories)
}

pub(crate) fn list_recorded_commits(run: &RunReader) -> Result<Vec<RecordedCommits>> {
    let mut recorded_changes = Vec::new();
    run.scan_events(0, EventTypeSet::from_types(&[EventType::File]), |event| -> Result<()> {
        if let EventKind::File(event) = event.kind
            && event.op == FileOp::Commits
        {
            recorded_changes.push(RecordedCommits { event });
        }
        Ok(())
    })?;
    Ok(recorded_changes)
}

impl RecordedCommits {
    /// The root of the working tree in the sandbox.
    pub fn sandbox_directory(&self) -> &str {
        self.event.path.trim_suffix("/.git")
    }

    /// The hash of the stored commit set, which is also the receipt for its import.
    pub fn content_hash(&self) -> Option<&String> {
        self.event.hash.as_ref()
    }

    /// The error describes why the record lacks the commits. It can contain unescaped sandbox text.
    pub fn read_commit_set(&self, run: &RunReader) -> Result<CommitSet, String> {
        let Some(hash) = &self.event.hash else {
            let reason = self.event.error.as_deref().unwrap_or("no reason was recorded");
            return Err(format!("they were not collected: {reason}"));
        };
        let content = run.read_content(hash).map_err(|error| error.to_string())?;
        let content =
            content.ok_or_else(|| format!("their content was {}", MissingReason::Deleted))?;
        CommitSet::decode(&content).map_err(|error| error.to_string())
    }

    /// Returns the checkout below `root` from which the repository was copied. Fails if its path
    /// contains a symbolic link.
    fn resolve_directory(&self, root: &Path) -> Result<PathBuf, String> {
        let target = text::unescape_bytes(self.event.to.as_deref().unwrap_or_default());
        let Some(target) = target.strip_suffix(b"/.git") else { return Ok(root.into()) };
        let target = TargetPath::new(target.into()).map_err(|error| error.to_string())?;
        let directory = root.join(target.as_path());
        match directory.canonicalize() {
            Ok(resolved) if resolved != directory => {
                Err(format!("{target} is behind a symbolic link"))
            }
            _ => Ok(directory),
        }
    }
}

/// Imports the commits of `run` into the checkouts at or below `root`, which is canonical.
pub(crate) fn import_commits(
    run_directory: &RunDirectory,
    run: &RunReader,
    live_results: Option<&LiveResults>,
    applied_state: &mut AppliedState,
    root: &Path,
    dry_run: bool,
) -> Result<Vec<CommitImport>> {
    let plan = run.plan();
    let run_name = plan.name.as_ref().unwrap_or(&plan.id);
    let mut commit_ids = CommitIdMap::default();
    let mut imports = Vec::new();
    for recorded_commits in list_commits(run, live_results)? {
        let previous_tips =
            applied_state.branches.entry(recorded_commits.event.path.clone()).or_default();
        let directory = recorded_commits.resolve_directory(root);
        let outcome = directory.clone().and_then(|directory| {
            let options = ImportOptions {
                directory: &directory,
                run_name,
                run_id: &plan.id,
                previous_tips,
                dry_run,
            };
            let commit_set = recorded_commits.read_commit_set(run)?;
            match alibi_git::import_commits(&commit_set, &options, &mut commit_ids) {
                Err(alibi_git::Error::NotRepository(_)) => Ok(None),
                branches => branches.map(Some).map_err(describe_import_error),
            }
        });
        if let Ok(Some(branches)) = &outcome
            && !dry_run
        {
            let own_branches =
                branches.iter().filter(|branch| branch.status != BranchStatus::Moved);
            previous_tips
                .extend(own_branches.map(|branch| (branch.name.clone(), branch.commit_id.clone())));
            record_receipts(run_directory, recorded_commits.event.hash);
        }
        tracing::debug!(
            ?directory,
            is_success = outcome.is_ok(),
            dry_run,
            "processed a repository's commits"
        );
        imports.push(CommitImport {
            directory: directory.unwrap_or_else(|_| root.into()),
            outcome: outcome
                .map_err(|reason| text::escape_control_characters(&reason).into_owned()),
        });
    }
    Ok(imports)
}

fn describe_import_error(error: alibi_git::Error) -> String {
    let hint = match error {
        alibi_git::Error::MissingObject(_) => {
            "fetch the commits that the run started from, then apply again"
        }
        alibi_git::Error::BranchConflict { .. } => "rename that branch, then apply again",
        _ => return error.to_string(),
    };
    format!("{error}; {hint}")
}
