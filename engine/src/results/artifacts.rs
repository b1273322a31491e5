//! Records the files that the manifest lists in `artifacts`.

use alibi_schemas::text::escape_bytes;
use alibi_schemas::{EventKind, FileEvent, FileOp};

use super::fetch::{Collector, FetchError, GuestEntry, MAX_PATH_BYTES, Result, split_name};
use super::scan::list_files;

/// Records each regular file at or below `path`.
pub(super) fn collect_artifact(collector: &mut Collector<'_, '_>, path: &[u8]) -> Result<()> {
    let (parent, name) = split_name(path);
    let root = match collector.list_directories(&[path])?.pop() {
        Some(Err(FetchError::Unreadable)) => {
            let siblings = collector.list_directories(&[parent])?.into_iter().flatten().flatten();
            siblings
                .filter(|listing_entry| **listing_entry.name == *name)
                .map(|listing_entry| GuestEntry::new(parent, &listing_entry))
                .collect()
        }
        _ => vec![GuestEntry { path: path.into(), mode: libc::S_IFDIR, size: 0, inode: 0 }],
    };
    let list = list_files(collector, root, MAX_PATH_BYTES)?;
    let files = list.files.iter().map(|(_, entry)| entry);
    let entries: Vec<_> = files.filter(|entry| entry.is_regular_file()).collect();
    if entries.is_empty() && list.failed_paths.is_empty() {
        return record_error(collector, path, "ENOENT");
    }
    for (path, error) in &list.failed_paths {
        record_failure(collector, path, *error)?;
    }
    collector.read_files(&entries, |collector, index, content| {
        let path = &entries[index].path;
        match content {
            Ok(content) => {
                let kind = collector.session.recorder.store_file_version(
                    FileOp::Artifact,
                    path,
                    Some(&content),
                )?;
                collector.record_event(kind)
            }
            Err(error) => record_failure(collector, path, error),
        }
    })
}

fn record_failure(collector: &mut Collector<'_, '_>, path: &[u8], error: FetchError) -> Result<()> {
    collector.warn_uncollected_path(path, error);
    match error {
        FetchError::PathTooLong => record_error(collector, path, "ENAMETOOLONG"),
        FetchError::Unreadable => record_error(collector, path, "EIO"),
        // An event without a hash means that the file exceeded the size limits.
        FetchError::FileTooLarge | FetchError::TotalTooLarge | FetchError::TooManyEntries => {
            collector
                .record_event(EventKind::File(FileEvent::new(FileOp::Artifact, escape_bytes(path))))
        }
    }
}

fn record_error(collector: &mut Collector<'_, '_>, path: &[u8], errno_name: &str) -> Result<()> {
    let file = FileEvent {
        error: Some(errno_name.into()),
        ..FileEvent::new(FileOp::Artifact, escape_bytes(path))
    };
    collector.record_event(EventKind::File(file))
}
