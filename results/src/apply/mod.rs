//! Writes changes to a directory on the host: lock it, rebase the changes onto its files, check
//! everything, then write in one transaction.

mod check;
mod directory;
mod git_directories;
mod journal;
mod rebase;
mod screened;
mod user_renames;
mod write;

use std::collections::{HashMap, HashSet};
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use alibi_recorder::{RunDirectory, RunReader, Signer, are_signers_trusted, get_run_path};
use alibi_schemas::FileChange;
use alibi_schemas::text::unescape_bytes;

use self::directory::DirectoryHandle;
pub use self::journal::JournalRecovery;
use self::rebase::{RebaseOptions, rebase_changes};
use self::user_renames::RenameFinder;
use crate::chain::rebase_inherited_changes;
use crate::changes::list_recorded_changes;
use crate::commits::{CommitImport, import_commits};
use crate::path::{JOURNAL_NAME, is_in_git};
use crate::receipts::{compute_receipt, compute_source_receipt, record_receipts};
use crate::seal::{check_live_signatures, check_seal};
use crate::{
    AppliedState, ChangeSet, Error, FileSummary, LiveResults, Result, ReviewNotice, SkippedFile,
    TargetPath, get_source_directory,
};

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The options of [`apply_run`] and [`write_artifacts`](crate::write_artifacts).
#[derive(Clone, Copy, Default)]
pub struct ApplyOptions<'a> {
    /// The default is the source directory of the run's workspace.
    pub target_directory: Option<&'a Path>,
    /// The run's source directory is used as the default only if one of these keys signed the run.
    pub trusted_signers: &'a [Signer],
    /// Files and directories to omit, relative to the target directory.
    pub exclude: &'a [PathBuf],
    /// Whether to check and report without writing.
    pub dry_run: bool,
    /// Whether to import the commits without changing the working tree.
    pub commits_only: bool,
    /// Whether the run may remove a token or a login that was withheld from the sandbox.
    pub removes_secrets: bool,
    /// The results to apply, if the run is live. The caller must exclude other applies and syncs of
    /// the run from their collection on.
    pub live_results: Option<&'a LiveResults>,
    /// Whether to include the changes that an apply wrote while the run was live.
    pub includes_applied: bool,
    /// Polled between files. Once it returns true, the apply rolls back with [`Error::Cancelled`].
    pub is_cancelled: Option<&'a dyn Fn() -> bool>,
}

/// The changes that an apply made, or that a dry run would make.
#[derive(Clone, Debug, PartialEq)]
pub struct ApplyReport {
    /// The canonical target directory.
    pub directory: PathBuf,
    /// All changes, including those that were already present.
    pub files: Vec<FileSummary>,
    /// The number of paths that were written or removed. It is 0 if every change was already
    /// present.
    pub changed_count: usize,
    pub notices: Vec<ReviewNotice>,
    /// See [`ChangeSet::withheld`].
    pub withheld: Vec<TargetPath>,
    /// Files in which the user's edits and the run's were combined.
    pub merged: Vec<TargetPath>,
    pub skipped: Vec<SkippedFile>,
    pub recovery: Option<JournalRecovery>,
    pub commits: Vec<CommitImport>,
}

/// Verifies `run`, applies its changes in one transaction, and imports its commits.
///
/// After any error except [`Error::Unfinished`], no file has changed.
pub fn apply_run(run: &RunDirectory, options: &ApplyOptions) -> Result<ApplyReport> {
    let reader = run.open()?;
    let source = get_source_directory(&reader);
    let (signer, mut recorded_changes) = match options.live_results {
        Some(results) => (check_live_signatures(&reader)?, results.changes.clone()),
        None => (check_seal(run)?, list_recorded_changes(&reader)?),
    };
    let is_trusted = signer.is_some_and(|signer| signer.is_in(options.trusted_signers))
        && reader
            .plan()
            .redaction
            .as_ref()
            .is_none_or(|redaction| are_signers_trusted(redaction, options.trusted_signers));
    let directory = match options.target_directory {
        Some(directory) => directory,
        None if !source.is_absolute() => return Err(Error::NoSource),
        // An untrusted signer could set the source directory to the user's `~/.ssh`.
        None if is_trusted => &source,
        None => return Err(Error::UntrustedSource(source)),
    };
    // `write_changes` reports a directory that does not exist.
    let canonical_directory = directory.canonicalize().unwrap_or_default();
    let run_path = get_run_path(&run.path);
    let mut applied_state = AppliedState::read(run_path, &canonical_directory)?;
    let original_run = RunReader::open(run_path)?;
    applied_state.remove_synced_files(&original_run, &canonical_directory)?;

    let final_changes = options.live_results.and_then(|results| results.final_changes.as_ref());
    if let Some(final_changes) = final_changes {
        applied_state.update_from_directory(&canonical_directory, final_changes);
    }
    let mut contents = options.live_results.map_or_default(|results| results.contents.clone());
    contents.extend(applied_state.list_contents());
    let changes = if options.commits_only {
        ChangeSet::new_empty(&reader)
    } else if options.includes_applied {
        ChangeSet::from_recorded_with_contents(
            &reader,
            recorded_changes.clone(),
            options.exclude,
            contents,
        )?
    } else {
        let ended_run = final_changes.is_none().then_some(&original_run);
        applied_state.add_reverted_files(ended_run, &mut recorded_changes)?;
        let mut new_changes = recorded_changes.clone();
        contents.extend(rebase_inherited_changes(&reader, &mut new_changes, directory)?);
        let new_changes = new_changes.iter().map(|change| applied_state.rebase_change(change));
        ChangeSet::from_recorded_with_contents(
            &reader,
            new_changes.collect(),
            options.exclude,
            contents,
        )?
    };
    let report = write_changes(run, &changes, directory, options)?;
    let live_results = options.live_results;
    let commits = import_commits(
        run,
        &reader,
        live_results,
        &mut applied_state,
        &report.directory,
        options.dry_run,
    )?;
    // A bundle is a file, and has no applied state.
    if let Some(results) = live_results.filter(|_| !options.dry_run && run_path.is_dir()) {
        let contents_by_hash: HashMap<_, _> = results
            .contents
            .iter()
            .map(|content| (blake3::hash(content).to_string(), content))
            .collect();
        for change in select_written_changes(recorded_changes, &changes, &report) {
            let content =
                change.after.as_ref().and_then(|state| contents_by_hash.get(state.hash.as_ref()?));
            applied_state.add_change(change, results.event_count, content.copied());
        }
        applied_state.write(run_path, &report.directory).map_err(Error::RecordApply)?;
    }
    Ok(ApplyReport { commits, ..report })
}

/// Returns those of `recorded_changes` that are in `changes`, and that `report` has not skipped.
fn select_written_changes(
    mut recorded_changes: Vec<FileChange>,
    changes: &ChangeSet,
    report: &ApplyReport,
) -> Vec<FileChange> {
    let skipped_paths: HashSet<_> = report.skipped.iter().map(|file| &file.path[..]).collect();
    recorded_changes.retain(|change| {
        let target = unescape_bytes(&change.target);
        changes.files.contains_key(&target[..]) && !skipped_paths.contains(&target[..])
    });
    recorded_changes
}

pub(crate) fn write_changes(
    run: &RunDirectory,
    changes: &ChangeSet,
    path: &Path,
    options: &ApplyOptions,
) -> Result<ApplyReport> {
    let to_open_error = |source| Error::OpenDirectory { directory: path.into(), source };
    let path = path.canonicalize().map_err(to_open_error)?;
    if is_in_git(path.as_os_str().as_encoded_bytes()) {
        return Err(Error::InsideGit(path));
    }
    let root = DirectoryHandle::open(&path).map_err(to_open_error)?;
    // These are the slowest steps, so they precede the lock and the check of the user's files.
    let mut files = changes.summarize_files()?;
    let mut notices = changes.list_notices()?;

    let is_cancelled = options.is_cancelled.unwrap_or(&|| false);
    let _lock = lock_directory(&path, is_cancelled)?;
    let recovery = if options.dry_run { None } else { journal::recover_interrupted_apply(&root)? };
    let rename_finder = RenameFinder::new(&root, &path, changes.run.summary().started);
    let rebase_options = RebaseOptions {
        removes_secrets: options.removes_secrets,
        rename_finder: Some(&rename_finder),
    };
    let rebased_changes = rebase_changes(changes, &root, rebase_options)?;
    let pending_changes = check::plan_pending_changes(&rebased_changes, &root)?;
    let skipped_files = rebased_changes.changes.skipped().to_vec();
    let skipped_paths: HashSet<_> = skipped_files.iter().map(|file| &file.path[..]).collect();
    if !options.dry_run {
        write::write_pending_changes(
            &rebased_changes.changes,
            &root,
            &pending_changes,
            is_cancelled,
        )?;
        let applied_files =
            changes.files.iter().filter(|(path, _)| !skipped_paths.contains(path.as_bytes()));
        if path == get_source_directory(changes.run) {
            let receipts = applied_files.clone().map(|(path, versions)| {
                let hash = versions.after.map(|after| after.hash.to_hex());
                compute_source_receipt(path.as_bytes(), hash.as_deref())
            });
            record_receipts(run, receipts);
        }
        record_receipts(run, applied_files.map(|(path, versions)| compute_receipt(path, versions)));
    }
    let changed_count = pending_changes.len();
    tracing::info!(
        directory = ?path,
        changed_count,
        skipped_count = skipped_files.len(),
        dry_run = options.dry_run,
        "apply finished"
    );
    files.retain(|file| !skipped_paths.contains(file.path.as_bytes()));
    notices.retain(|notice| !skipped_paths.contains(notice.path.as_bytes()));
    notices.extend(rebased_changes.notices);
    let withheld = changes.withheld().into();
    let merged_paths = rebased_changes.merged_paths;
    Ok(ApplyReport {
        directory: path,
        files,
        changed_count,
        notices,
        withheld,
        merged: merged_paths,
        skipped: skipped_files,
        recovery,
        commits: Vec::new(),
    })
}

/// Waits for any other apply in the directory. The kernel releases the lock if its holder exits.
fn lock_directory(path: &Path, is_cancelled: &dyn Fn() -> bool) -> Result<File> {
    let to_open_error = |source| Error::OpenDirectory { directory: path.into(), source };
    let lock = File::open(path).map_err(to_open_error)?;
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::Error(error)) => return Err(to_open_error(error)),
            Err(TryLockError::WouldBlock) if is_cancelled() => return Err(Error::Cancelled),
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_POLL_INTERVAL),
        }
    }
}

/// Returns whether the directory at `path` already contains all of `changes`, possibly with other
/// edits.
pub(crate) fn is_present_in(changes: &ChangeSet, path: &Path) -> bool {
    let Ok(root) = DirectoryHandle::open(path) else { return false };
    // The next apply may roll back the files that an interrupted apply wrote.
    matches!(root.stat_entry(JOURNAL_NAME.as_bytes()), Ok(None))
        && rebase_changes(changes, &root, RebaseOptions::default()).is_ok_and(|rebased_changes| {
            rebased_changes.changes.skipped().len() == changes.skipped().len()
                && check::plan_pending_changes(&rebased_changes, &root)
                    .is_ok_and(|pending_changes| pending_changes.is_empty())
        })
}
