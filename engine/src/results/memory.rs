//! Writes what a run changed in its memory directory back to the store: regular files only.

use std::io;
use std::path::Path;

use alibi_schemas::error::is_storage_full;

use super::fetch::{Collector, Result, as_path};
use super::moves::{DeletionOutcome, classify_deletions};
use super::scan::scan_changes;
use crate::memory::{MAX_TOTAL_BYTES, MemoryWriter};

/// `sandbox_path` is the directory in the sandbox, and `host_path` the one in the store.
pub(super) fn save_memory(
    collector: &mut Collector<'_, '_>,
    sandbox_path: &[u8],
    host_path: &Path,
) -> Result<()> {
    let scan = scan_changes(collector, sandbox_path, None)?;
    for (path, error) in &scan.failed_paths {
        collector.warn_uncollected_path(path, error);
    }
    let entries: Vec<_> = scan.written_files.iter().map(|(entry, _)| entry).collect();
    let mut collected_files = Vec::new();
    let mut writes = Vec::new();
    let mut total_bytes = 0;
    // All files are fetched before the lock is taken, so that a guest cannot block another run.
    collector.read_files(&entries, |collector, index, content| {
        let entry = entries[index];
        let mut hash = None;
        match content {
            Ok(_) if total_bytes + entry.size > MAX_TOTAL_BYTES => {
                collector.warn_uncollected_path(
                    &entry.path,
                    "the memory directory would be over 256 MiB",
                );
            }
            Ok(content) => {
                total_bytes += entry.size;
                hash = Some(blake3::hash(&content));
                if entry.is_regular_file()
                    && !collector.base_files().is_mount_file_copy(&content)?
                {
                    writes.push((&scan.written_files[index], content));
                }
            }
            Err(error) => collector.warn_uncollected_path(&entry.path, error),
        }
        collected_files.push((entry, hash));
        Ok(())
    })?;
    let outcomes = classify_deletions(collector, &scan, &collected_files)?;
    if writes.is_empty() && outcomes.is_empty() {
        return Ok(());
    }

    let mut writer = MemoryWriter::lock(host_path)?;
    let relative_start = sandbox_path.len() + 1;
    for ((path, _), outcome) in scan.deleted_files.iter().zip(outcomes) {
        if let (DeletionOutcome::Deleted, Some(base)) =
            (outcome, collector.base_files().read_file(path)?)
        {
            handle_write_result(
                collector,
                path,
                writer.delete_file(as_path(&path[relative_start..]), &base),
            )?;
        }
    }
    for ((entry, base_inode), content) in writes {
        let base = base_inode
            .map(|_| collector.base_files().read_file(&entry.path))
            .transpose()?
            .flatten();
        let is_executable = entry.mode & 0o100 != 0;
        if base.as_ref() == Some(&content)
            && base_inode.is_some_and(|old| (old.mode & 0o100 != 0) == is_executable)
        {
            continue;
        }
        let path = as_path(&entry.path[relative_start..]);
        let outcome =
            writer.write_file(path, base.as_deref(), &content, is_executable, &collector.plan.id);
        handle_write_result(collector, &entry.path, outcome)?;
    }
    Ok(())
}

/// A full disk fails the collection, so that the run's drives are kept for another attempt. Any
/// other error affects only the file at `path`.
fn handle_write_result(
    collector: &mut Collector<'_, '_>,
    path: &[u8],
    result: io::Result<()>,
) -> Result<()> {
    match result {
        Err(error) if is_storage_full(&error) => return Err(error.into()),
        Err(error) => collector.warn_uncollected_path(path, error),
        Ok(()) => {}
    }
    Ok(())
}
