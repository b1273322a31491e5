//! Records the commits that were made in each of the workspace's repositories.

use std::collections::HashSet;
use std::env;
use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};

use alibi_git::{BASELINE_FILE, CommitBaseline, CommitSet, collect_commits, is_collected_path};
use alibi_schemas::text::{escape_bytes, truncate_text};
use alibi_schemas::wire::{ListingEntry, MAX_READ_BYTES};
use alibi_schemas::{EventKind, FileEvent, FileOp, WORKSPACE};

use super::changes::resolve_host_target;
use super::fetch::{
    CollectionError, Collector, GuestEntry, MAX_PATH_BYTES, Result, as_path,
    build_unreadable_error, is_unchanged, join_path,
};
use super::mirror::GitMirror;

const MAX_REPOSITORY_COUNT: usize = 256;
const MAX_ERROR_LENGTH: usize = 500;
/// Limits on the files that are copied from one repository. After `git gc` they contain all its history.
const MAX_FETCHED_BYTES: u64 = 8 << 30;
const MAX_FETCHED_FILE_COUNT: usize = 200_000;
/// The limit on the files other than objects, which are read into memory.
const MAX_FETCHED_REF_BYTES: u64 = 256 << 20;

fn to_incomplete_error(error: impl Display) -> CollectionError {
    CollectionError::Incomplete(error.to_string())
}

/// Examines each `.git` that `collect_changes` has listed. A repository whose commits cannot be
/// collected gets an event with the reason, and the run's other results are unaffected.
pub(super) fn collect_new_commits(collector: &mut Collector<'_, '_>) -> Result<()> {
    collector.reset_limits();
    let mut examined_count = 0;
    for (path, listing_entry) in std::mem::take(&mut collector.git_entries) {
        let base_files = collector.base_files();
        if !as_path(&path).starts_with(WORKSPACE)
            || base_files.is_in_mount(&path)
            || base_files
                .find_inode(&path)?
                .is_some_and(|base_inode| is_unchanged(base_inode, &listing_entry))
        {
            continue;
        }
        examined_count += 1;
        let outcome = if examined_count > MAX_REPOSITORY_COUNT {
            Err(to_incomplete_error(format!("over {MAX_REPOSITORY_COUNT} repositories changed")))
        } else {
            store_commits(collector, &path, &listing_entry)
        };
        let (hash, error) = match outcome {
            Ok(None) => continue,
            Ok(hash) => (hash, None),
            Err(CollectionError::Incomplete(reason)) => {
                collector.warn_uncollected_path(&path, truncate_text(&reason, MAX_ERROR_LENGTH));
                (None, Some(truncate_text(&reason, MAX_ERROR_LENGTH).into()))
            }
            Err(error) => return Err(error),
        };
        let to = Some(resolve_host_target(collector.policy, as_path(&path)));
        let event =
            FileEvent { to, hash, error, ..FileEvent::new(FileOp::Commits, escape_bytes(&path)) };
        collector.record_event(EventKind::File(event))?;
    }
    Ok(())
}

/// Returns the hash of the stored [`CommitSet`], if the repository at `path` has new commits.
fn store_commits(
    collector: &mut Collector<'_, '_>,
    path: &[u8],
    listing_entry: &ListingEntry,
) -> Result<Option<String>> {
    let Some(git_directory) = resolve_git_directory(collector, path, listing_entry)? else {
        return Ok(None);
    };
    let mirror = GitMirror::create_in(&env::temp_dir())?;
    if !mirror_git_directory(collector, &git_directory, path, &mirror)? {
        return Ok(None);
    }
    let Some(set) = read_commits(collector, path, mirror.path())? else { return Ok(None) };
    for blob in set.list_blobs() {
        if collector.base_files().is_mount_file_copy(blob)? {
            return Err(to_incomplete_error("a commit has a copy of a mount's file"));
        }
    }
    // A store error must fail the collection: a run that is sealed with results loses its drives.
    Ok(Some(collector.session.recorder.writer.store_content(&set.encode())?))
}

/// Returns `None` for a linked worktree, whose commits are found through its main repository.
fn resolve_git_directory(
    collector: &mut Collector<'_, '_>,
    path: &[u8],
    listing_entry: &ListingEntry,
) -> Result<Option<Vec<u8>>> {
    if listing_entry.mode & libc::S_IFMT != libc::S_IFREG {
        return Ok((listing_entry.mode & libc::S_IFMT == libc::S_IFDIR).then(|| path.into()));
    }
    let mut content = collector.read_at(path, 0)?;
    content.truncate(MAX_PATH_BYTES);
    let target = content.trim_ascii_end().strip_prefix(b"gitdir: ").map(as_path);
    let target = target
        .filter(|target| !target.parent().is_some_and(|parent| parent.ends_with("worktrees")));
    // The guest resolves `..`, and follows no link.
    let resolved_path = target.map(|target| as_path(path).with_file_name(target));
    Ok(resolved_path.map(|path| path.into_os_string().into_encoded_bytes()))
}

/// Copies the refs and the new object files of the guest's `git_directory` into `mirror`, unless no
/// object file is new. `base_path` is the repository's path in the base files.
fn mirror_git_directory(
    collector: &mut Collector<'_, '_>,
    git_directory: &[u8],
    base_path: &[u8],
    mirror: &GitMirror,
) -> Result<bool> {
    let mut files = Vec::new();
    let mut pending_directories = vec![PathBuf::new()];
    while let Some(directory) = pending_directories.pop() {
        let guest_path = join_path(git_directory, directory.as_os_str().as_encoded_bytes());
        for listing_entry in collector.list_directory(&guest_path)? {
            let path = directory.join(as_path(&listing_entry.name));
            if !is_collected_path(&path) {
                continue;
            }
            let base_inode = collector
                .base_files()
                .find_inode(&join_path(base_path, path.as_os_str().as_encoded_bytes()))?;
            let base_objects = base_inode.filter(|_| path.starts_with("objects"));
            match listing_entry.mode & libc::S_IFMT {
                libc::S_IFDIR
                    if !base_objects.is_some_and(|inode| is_unchanged(inode, &listing_entry)) =>
                {
                    pending_directories.push(path);
                }
                // An object file's name determines its content.
                libc::S_IFREG if base_objects.is_none() => files.push((path, listing_entry.size)),
                _ => {}
            }
        }
    }
    if !files.iter().any(|(path, _)| path.starts_with("objects")) {
        return Ok(false);
    }
    let sum_sizes = |are_objects: bool| {
        let selected_files =
            files.iter().filter(|(path, _)| path.starts_with("objects") == are_objects);
        selected_files.fold(0, |sum: u64, (_, size)| sum.saturating_add(*size))
    };
    if files.len() > MAX_FETCHED_FILE_COUNT
        || sum_sizes(true) > MAX_FETCHED_BYTES
        || sum_sizes(false) > MAX_FETCHED_REF_BYTES
    {
        return Err(to_incomplete_error(
            "the repository has over 200,000 new files, 8 GiB of new objects or 256 MiB of refs",
        ));
    }
    copy_files(collector, git_directory, files, mirror).map(|()| true)
}

/// `files` are paths in the guest's `git_directory`, with their sizes.
fn copy_files(
    collector: &mut Collector<'_, '_>,
    git_directory: &[u8],
    files: Vec<(PathBuf, u64)>,
    mirror: &GitMirror,
) -> Result<()> {
    let mut small_files = Vec::new();
    let mut relative_paths = Vec::new();
    for (path, size) in files {
        let guest_path = join_path(git_directory, path.as_os_str().as_encoded_bytes());
        if size > MAX_READ_BYTES as u64 {
            stream_file(collector, &guest_path, size, mirror.create_file(&path)?)?;
        } else {
            small_files.push(GuestEntry { path: guest_path, mode: libc::S_IFREG, size, inode: 0 });
            relative_paths.push(path);
        }
    }
    // An early return would leave the batch's responses unread.
    let mut result = Ok(());
    collector.read_files(&Vec::from_iter(&small_files), |_, index, content| {
        let file_result = match content {
            Ok(bytes) => mirror.write_file(&relative_paths[index], &bytes),
            Err(_) => Err(build_unreadable_error(&small_files[index].path)),
        };
        // An earlier error in the guest's data must not hide a host failure.
        if result.is_ok() || matches!(file_result, Err(CollectionError::Session(_))) {
            result = file_result;
        }
        Ok(())
    })?;
    result
}

fn stream_file(
    collector: &mut Collector<'_, '_>,
    guest_path: &[u8],
    size: u64,
    mut file: impl Write,
) -> Result<()> {
    let mut offset = 0;
    while offset < size {
        let bytes = collector.read_at(guest_path, offset)?;
        offset += bytes.len() as u64;
        if bytes.is_empty() || offset > size {
            return Err(build_unreadable_error(guest_path));
        }
        file.write_all(&bytes)?;
    }
    Ok(())
}

/// Compares the repository in `mirror` with the one in the base files at `base_path`.
fn read_commits(
    collector: &mut Collector<'_, '_>,
    base_path: &[u8],
    mirror: &Path,
) -> Result<Option<CommitSet>> {
    let base_files = collector.base_files();
    let baseline = base_files.read_file(&join_path(base_path, BASELINE_FILE.as_bytes()))?;
    let baseline = baseline
        .map(|bytes| CommitBaseline::decode(&bytes))
        .transpose()
        .map_err(to_incomplete_error)?;
    let objects_path = join_path(base_path, b"objects");
    let mut loose_ids = HashSet::new();
    let mut pack_indexes = Vec::new();
    for directory_name in base_files.list_names(&objects_path)? {
        let directory = join_path(&objects_path, &directory_name);
        for name in base_files.list_names(&directory)? {
            if directory_name.len() == 2 {
                loose_ids.insert([&directory_name[..], &name].concat());
            } else if name.ends_with(b".idx") {
                pack_indexes.extend(base_files.read_file(&join_path(&directory, &name))?);
            }
        }
    }
    // A parser's panic on a malformed pack must not fail the collection of the other results.
    let parse_mirror =
        || collect_commits(mirror, baseline.unwrap_or_default(), &loose_ids, pack_indexes);
    match std::panic::catch_unwind(parse_mirror) {
        Ok(outcome) => outcome.map_err(|error| {
            to_incomplete_error(error.to_string().replace(&*mirror.to_string_lossy(), ".git"))
        }),
        Err(_) => Err(to_incomplete_error("the repository's objects cannot be parsed")),
    }
}
