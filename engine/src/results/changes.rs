//! Records how the workspace differs from the base files.

use std::collections::HashSet;
use std::fmt::Display;
use std::path::Path;

use alibi_assets::erofs::DriveInode;
use alibi_policy::{FileOperation, Policy};
use alibi_schemas::manifest::EntrySource;
use alibi_schemas::text::{escape_bytes, unescape_bytes};
use alibi_schemas::{EventKind, FileChange, FileMode, FileState, WORKSPACE};

use super::fetch::{Collector, FetchError, GuestEntry, MAX_PATH_BYTES, Result, as_path};
use super::moves::{CollectedFile, DeletionOutcome, classify_deletions};
use super::scan::{WorkspaceFilter, scan_changes};
use super::synced::add_synced_files;
use crate::recording::to_git_mode;

const POSSIBLY_MOVED_REASON: &str = "it may have been moved to a path that could not be collected";

/// Collects the workspace changes, except under `memory_path`, which `save_memory` handles.
pub(super) fn collect_changes<'a>(
    collector: &mut Collector<'a, '_>,
    memory_path: Option<&'a [u8]>,
) -> Result<()> {
    let filter = WorkspaceFilter::new(collector, memory_path);
    let mut scan = scan_changes(collector, WORKSPACE.as_bytes(), Some(&filter))?;
    let deleted_synced_paths = add_synced_files(collector, &mut scan)?;
    // The read-only mounts already enforce `policy`, unless the guest kernel is compromised.
    let policy = collector.policy;
    let is_writable =
        |path: &[u8]| policy.check_file_access(FileOperation::Write, &escape_bytes(path)).allowed;
    scan.written_files.retain(|(entry, _)| is_writable(&entry.path));
    scan.deleted_files.retain(|(path, _)| is_writable(path));
    for (path, error) in &scan.failed_paths {
        record_failure(collector, path, [None, Some(FileMode::File)], error)?;
    }
    let collected_files = record_written_files(collector, &scan.written_files)?;

    collector.reset_limits();
    // A file that a sync deleted was not moved, even if an ignored directory has a copy of it.
    let synced = &collector.base_files().synced;
    scan.deleted_files.retain(|(path, _)| synced.find_version(path) != Some(None));
    let outcomes = classify_deletions(collector, &scan, &collected_files)?;
    let destinations = outcomes.iter().filter_map(|outcome| match outcome {
        DeletionOutcome::MovedTo(entry)
            if entry.path.len() <= MAX_PATH_BYTES && is_writable(&entry.path) =>
        {
            Some((entry.clone(), None))
        }
        _ => None,
    });
    let destinations: Vec<_> = destinations.collect();
    let recorded_destinations = record_written_files(collector, &destinations)?.into_iter();
    let recorded_destinations: HashSet<_> = recorded_destinations
        .filter(|(_, hash)| hash.is_some())
        .map(|(entry, _)| &entry.path)
        .collect();
    for ((path, base_inode), outcome) in scan.deleted_files.iter().zip(&outcomes) {
        let is_deletion_safe = match outcome {
            DeletionOutcome::Deleted => true,
            DeletionOutcome::MovedTo(entry) => recorded_destinations.contains(&entry.path),
            DeletionOutcome::Unknown => false,
        };
        if is_deletion_safe {
            record_change(collector, path, Some(*base_inode), None)?;
        } else {
            record_failure(
                collector,
                path,
                [Some(to_git_mode(base_inode.mode)), None],
                POSSIBLY_MOVED_REASON,
            )?;
        }
    }
    for path in deleted_synced_paths.iter().filter(|path| is_writable(path)) {
        record_change(collector, path, None, None)?;
    }
    let skipped_paths = scan.skipped_entries.iter().map(|entry| as_path(&entry.path));
    let failed_paths = scan.failed_paths.iter().map(|(path, _)| as_path(path));
    let unexamined_paths: HashSet<_> = skipped_paths.chain(failed_paths).collect();
    record_reverted_files(collector, |path| {
        is_writable(path) && !as_path(path).ancestors().any(|path| unexamined_paths.contains(path))
    })
}

/// Records the inherited changes that the run has undone, since the user can still apply the run
/// that made them.
fn record_reverted_files(
    collector: &mut Collector<'_, '_>,
    is_examined: impl Fn(&[u8]) -> bool,
) -> Result<()> {
    for path in std::mem::take(&mut collector.base_files().history.inherited_paths) {
        let path_bytes = unescape_bytes(&path);
        if !is_examined(&path_bytes) {
            continue;
        }
        let recorder = &mut *collector.session.recorder;
        let mut state = None;
        if let Some(version) = recorder.read_base_version(&path_bytes)? {
            let hash = Some(recorder.writer.store_content(&version.content)?);
            state = Some(FileState { mode: version.mode, hash });
        }
        let target = resolve_host_target(collector.policy, as_path(&path_bytes));
        let (before, after) = (state.clone(), state);
        let change = FileChange { path, target, before, after, error: None, is_inherited: true };
        collector.record_event(EventKind::Change(change.into()))?;
    }
    Ok(())
}

fn record_written_files<'a>(
    collector: &mut Collector<'_, '_>,
    files: &'a [(GuestEntry, Option<DriveInode>)],
) -> Result<Vec<CollectedFile<'a>>> {
    let entries: Vec<_> = files.iter().map(|(entry, _)| entry).collect();
    let mut collected_files = Vec::new();
    collector.read_files(&entries, |collector, index, content| {
        let (entry, base_inode) = &files[index];
        let mode = to_git_mode(entry.mode);
        match content {
            Ok(content) => {
                let hash = blake3::hash(&content);
                // A file with unchanged content is not the destination of a move.
                if record_change(collector, &entry.path, *base_inode, Some((mode, content)))? {
                    collected_files.push((entry, Some(hash)));
                }
                Ok(())
            }
            Err(error) => {
                collected_files.push((entry, None));
                let modes = [base_inode.map(|base_inode| to_git_mode(base_inode.mode)), Some(mode)];
                record_failure(collector, &entry.path, modes, error)
            }
        }
    })?;
    Ok(collected_files)
}

/// Returns false if it records no event.
fn record_change(
    collector: &mut Collector<'_, '_>,
    path: &[u8],
    base_inode: Option<DriveInode>,
    after: Option<(FileMode, Vec<u8>)>,
) -> Result<bool> {
    let base_mode = match collector.base_files().synced.find_version(path) {
        Some(state) => state.map(|state| state.mode),
        None => base_inode.map(|base_inode| to_git_mode(base_inode.mode)),
    };
    let modes = [base_mode, after.as_ref().map(|(mode, _)| *mode)];
    let before = match base_mode {
        None => None,
        Some(mode) => match collector.session.recorder.read_base_version(path)? {
            Some(version) => Some((mode, version.content)),
            None => {
                return record_failure(collector, path, modes, FetchError::FileTooLarge)
                    .map(|()| true);
            }
        },
    };
    let base_files = collector.base_files();
    let is_mount_copy = match &after {
        Some((_, content)) => base_files.is_mount_file_copy(content)?,
        None => false,
    };
    // A checkout in the sandbox writes a stub in place of a secret file.
    let is_stub = after.as_ref().is_some_and(|(_, content)| alibi_git::is_stub(content));
    if before == after || is_stub || is_mount_copy && before.is_none() {
        return Ok(false);
    } else if is_mount_copy {
        return record_failure(collector, path, modes, "it is now a copy of a mount's file")
            .map(|()| true);
    }
    let mut store_side = |side: Option<(FileMode, Vec<u8>)>| -> Result<_> {
        let Some((mode, content)) = side else { return Ok(None) };
        Ok(Some(FileState {
            mode,
            hash: Some(collector.session.recorder.writer.store_content(&content)?),
        }))
    };
    let sides = [store_side(before)?, store_side(after)?];
    append_change(collector, path, sides, None).map(|()| true)
}

/// Records a change that failed with `error`. Neither version has a hash, so a reader that does not
/// support `error` also skips the file.
fn record_failure(
    collector: &mut Collector<'_, '_>,
    path: &[u8],
    modes: [Option<FileMode>; 2],
    cause: impl Display,
) -> Result<()> {
    collector.warn_uncollected_path(path, &cause);
    let sides = modes.map(|mode| mode.map(|mode| FileState { mode, hash: None }));
    append_change(collector, path, sides, Some(cause.to_string()))
}

fn append_change(
    collector: &mut Collector<'_, '_>,
    path: &[u8],
    [before, after]: [Option<FileState>; 2],
    error: Option<String>,
) -> Result<()> {
    let target = resolve_host_target(collector.policy, as_path(path));
    let path = escape_bytes(path);
    let is_inherited = collector.base_files().history.inherited_paths.remove(&path);
    collector.record_event(EventKind::Change(
        FileChange { path, target, before, after, error, is_inherited }.into(),
    ))
}

/// Maps the sandbox `path` to the host path that its manifest entry was copied from.
pub fn resolve_host_target(policy: &Policy, path: &Path) -> String {
    let workspace_path = path.trim_prefix(WORKSPACE);
    let entries = policy.manifest().workspace.iter();
    let containing_entries = entries.filter_map(|(key, entry)| {
        Some((
            if key == "." { workspace_path } else { workspace_path.strip_prefix(key).ok()? },
            &entry.content,
        ))
    });
    let target = match containing_entries.min_by_key(|(suffix, _)| suffix.as_os_str().len()) {
        Some((suffix, EntrySource::Copy(source) | EntrySource::Git { repository: source, .. })) => {
            Path::new(source.as_str()).join(suffix).iter().filter(|name| *name != ".").collect()
        }
        _ => workspace_path.to_owned(),
    };
    escape_bytes(target.as_os_str().as_encoded_bytes())
}
