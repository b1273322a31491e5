//! Walks the guest's directories, breadth first so that a limit excludes the deepest entries.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::path::PathBuf;

use alibi_assets::erofs::DriveInode;
use alibi_schemas::text::unescape_bytes;
use alibi_schemas::wire::ListingEntry;
use alibi_schemas::{IgnoreFile, WORKSPACE};

use super::fetch::{
    Collector, FetchError, FetchResult, GuestEntry, LIST_BATCH_COUNT, MAX_PATH_BYTES, Result,
    as_path, is_unchanged, join_path,
};
use crate::ignore_rules::{IgnoreRules, extract_patterns};

/// The limit on the ignore files that apply to one directory. Beyond it, a file is not applied.
const MAX_IGNORE_BYTES: u64 = 2 << 20;

/// The files and links that differ from the base files.
#[derive(Default)]
pub(super) struct ChangeScan {
    /// Files and links that are new or may have changed, each with the base inode at its path.
    pub written_files: Vec<(GuestEntry, Option<DriveInode>)>,
    /// Base files and links that no longer exist.
    pub deleted_files: Vec<(Vec<u8>, DriveInode)>,
    /// Files and directories that were not examined, because they are ignored or their paths are
    /// too long.
    pub skipped_entries: Vec<GuestEntry>,
    /// Nothing at or below these paths is among `written` or `deleted`.
    pub failed_paths: Vec<(Vec<u8>, FetchError)>,
}

/// Decides which of the workspace's paths are results.
pub(super) struct WorkspaceFilter<'a> {
    memory_path: Option<&'a [u8]>,
    /// The ignore files, keyed by the directory to which they apply.
    ignore_files: HashMap<Vec<u8>, Vec<&'a IgnoreFile>>,
    /// Ignored files that git tracks but the workspace lacked, and their ancestors.
    tracked_paths: HashSet<PathBuf>,
    /// The paths of the manifest's entries, which no ignore rule excludes.
    entry_paths: HashSet<PathBuf>,
}

impl<'a> WorkspaceFilter<'a> {
    pub fn new(collector: &Collector<'a, '_>, memory_path: Option<&'a [u8]>) -> Self {
        let workspace = &collector.plan.workspace;
        let mut ignore_files = HashMap::<_, Vec<_>>::new();
        for file in &workspace.ignore_files {
            ignore_files.entry(unescape_bytes(&file.directory)).or_default().push(file);
        }
        let mut tracked_paths = HashSet::new();
        for path in &workspace.absent_tracked_paths {
            tracked_paths.extend(as_path(&unescape_bytes(path)).ancestors().map(PathBuf::from));
        }
        let entries = collector.policy.manifest().workspace.keys();
        let entry_paths = entries.map(|key| PathBuf::from(WORKSPACE).join(key)).collect();
        Self { memory_path, ignore_files, tracked_paths, entry_paths }
    }

    fn enter_directory(
        &self,
        collector: &mut Collector<'_, '_>,
        directory: &mut PendingDirectory,
        listing: &[ListingEntry],
    ) -> Result<()> {
        let path = as_path(&directory.path);
        if self.entry_paths.contains(path) {
            directory.is_ignored = false;
        }
        let ignore_files = self.ignore_files.get(&directory.path).into_iter().flatten();
        directory.rules.add_recorded_files(path, ignore_files.copied());
        if let Some(listing_entry) =
            listing.iter().find(|listing_entry| **listing_entry.name == *b".gitignore")
            && let entry = GuestEntry::new(&directory.path, listing_entry)
            && entry.is_regular_file()
            && entry.size
                <= MAX_IGNORE_BYTES.saturating_sub(directory.rules.count_pattern_bytes() as u64)
            && let Ok(content) = collector.read_file(&entry)?
        {
            directory.rules.add_patterns(path, as_path(b""), &extract_patterns(&content));
        }
        Ok(())
    }
}

struct PendingDirectory {
    path: Vec<u8>,
    is_in_guest: bool,
    is_in_base: bool,
    /// Whether the listing omits the unchanged entries.
    lists_changes: bool,
    rules: IgnoreRules,
    /// True if the directory is ignored, and is in the base files only because it has tracked
    /// files. New files in it are not collected.
    is_ignored: bool,
}

/// Compares the tree at `root` with the base files.
pub(super) fn scan_changes(
    collector: &mut Collector<'_, '_>,
    root: &[u8],
    filter: Option<&WorkspaceFilter>,
) -> Result<ChangeScan> {
    let mut scan = ChangeScan::default();
    let mut pending_directories = VecDeque::from([PendingDirectory {
        path: root.into(),
        is_in_guest: true,
        is_in_base: true,
        lists_changes: true,
        rules: IgnoreRules::default(),
        is_ignored: false,
    }]);
    while !pending_directories.is_empty() {
        let mut batch: Vec<_> =
            pending_directories.drain(..pending_directories.len().min(LIST_BATCH_COUNT)).collect();
        let listings = list_batch(collector, &mut batch)?;
        for (mut directory, listing) in batch.into_iter().zip(listings) {
            match listing {
                Ok(listing) => {
                    if let Some(filter) = filter {
                        filter.enter_directory(collector, &mut directory, &listing)?;
                    }
                    pending_directories
                        .extend(scan.compare_directory(collector, &directory, listing, filter)?);
                }
                Err(error) => scan.failed_paths.push((directory.path, error)),
            }
        }
    }
    Ok(scan)
}

/// Lists only the changed entries of a base directory where the guest can, so that the time
/// follows the changes and not the directory's size.
fn list_batch(
    collector: &mut Collector<'_, '_>,
    batch: &mut [PendingDirectory],
) -> Result<Vec<FetchResult<Vec<ListingEntry>>>> {
    let mut listings = vec![Ok(Vec::new()); batch.len()];
    for lists_changes in [true, false] {
        let indices = Vec::from_iter((0..batch.len()).filter(|index| {
            batch[*index].is_in_guest && batch[*index].lists_changes == lists_changes
        }));
        let paths = Vec::from_iter(indices.iter().map(|index| &batch[*index].path[..]));
        let results = match lists_changes {
            true => collector.list_changed_entries(&paths)?,
            false => collector.list_directories(&paths)?,
        };
        for (index, listing) in indices.into_iter().zip(results) {
            batch[index].lists_changes &= listing.is_ok();
            listings[index] = listing;
        }
    }
    Ok(listings)
}

impl ChangeScan {
    /// Returns the subdirectories to compare.
    fn compare_directory(
        &mut self,
        collector: &mut Collector<'_, '_>,
        directory: &PendingDirectory,
        listing: Vec<ListingEntry>,
        filter: Option<&WorkspaceFilter>,
    ) -> Result<Vec<PendingDirectory>> {
        let dependency_paths = collector.policy.dependency_paths();
        let base_files = collector.base_files();
        let mut names = BTreeMap::new();
        if directory.is_in_base && !directory.lists_changes {
            names.extend(
                base_files.list_names(&directory.path)?.into_iter().map(|name| (name, None)),
            );
        }
        names.extend(listing.into_iter().map(|listing_entry| {
            (listing_entry.name.to_vec(), (listing_entry.mode != 0).then_some(listing_entry))
        }));

        let mut subdirectories = Vec::new();
        for (name, listing_entry) in names {
            let path = join_path(&directory.path, &name);
            let base_inode =
                if directory.is_in_base { base_files.find_inode(&path)? } else { None };
            let is_excluded = |filter: &WorkspaceFilter| {
                name.eq_ignore_ascii_case(b".git")
                    || filter.memory_path == Some(&path[..])
                    || dependency_paths.is_output(as_path(&path))
            };
            if filter.is_some_and(is_excluded)
                || base_inode.zip(listing_entry.as_ref()).is_some_and(
                    |(base_inode, listing_entry)| is_unchanged(base_inode, listing_entry),
                )
                || base_files.is_in_mount(&path)
            {
                continue;
            }
            let entry =
                listing_entry.map(|listing_entry| GuestEntry::new(&directory.path, &listing_entry));
            let is_directory = entry.as_ref().is_some_and(GuestEntry::is_directory);
            let is_ignored =
                directory.is_ignored || directory.rules.is_ignored(as_path(&path), is_directory);
            let is_tracked =
                filter.is_some_and(|filter| filter.tracked_paths.contains(as_path(&path)));
            if is_ignored && base_inode.is_none() && !is_tracked {
                self.skipped_entries.extend(entry);
                continue;
            } else if path.len() > MAX_PATH_BYTES {
                self.failed_paths.push((path, FetchError::PathTooLong));
                self.skipped_entries.extend(entry);
                continue;
            }

            let is_in_base = base_inode.is_some_and(|base_inode| base_inode.is_directory());
            let base_file = base_inode.filter(|base_inode| is_file_or_link(base_inode.mode));
            match (entry.filter(|entry| is_file_or_link(entry.mode)), base_file) {
                (Some(entry), _) => self.written_files.push((entry, base_file)),
                (None, Some(base_inode)) => self.deleted_files.push((path.clone(), base_inode)),
                (None, None) => {}
            }
            if is_directory || is_in_base {
                let rules = directory.rules.clone();
                subdirectories.push(PendingDirectory {
                    path,
                    is_in_guest: is_directory,
                    is_in_base,
                    lists_changes: is_directory && is_in_base,
                    rules,
                    is_ignored,
                });
            }
        }
        Ok(subdirectories)
    }
}

pub(super) fn is_file_or_link(mode: u32) -> bool {
    matches!(mode & libc::S_IFMT, libc::S_IFREG | libc::S_IFLNK)
}

/// The files and links at or below some roots.
#[derive(Default)]
pub(super) struct FileList {
    /// Each with the index of its root.
    pub files: Vec<(usize, GuestEntry)>,
    pub failed_paths: Vec<(Vec<u8>, FetchError)>,
}

/// Lists the files below `roots`. It skips mounts, and does not descend past `max_path_bytes`.
pub(super) fn list_files(
    collector: &mut Collector<'_, '_>,
    roots: Vec<GuestEntry>,
    max_path_bytes: usize,
) -> Result<FileList> {
    let mut list = FileList::default();
    let mut discovered_entries: Vec<_> = roots.into_iter().enumerate().collect();
    let mut pending_directories = VecDeque::new();
    loop {
        for (root_index, entry) in discovered_entries.drain(..) {
            if collector.base_files().is_in_mount(&entry.path) {
                continue;
            } else if entry.path.len() > max_path_bytes {
                list.failed_paths.push((entry.path, FetchError::PathTooLong));
            } else if entry.is_directory() {
                pending_directories.push_back((root_index, entry.path));
            } else if is_file_or_link(entry.mode) {
                list.files.push((root_index, entry));
            }
        }
        if pending_directories.is_empty() {
            return Ok(list);
        }
        let batch: Vec<_> =
            pending_directories.drain(..pending_directories.len().min(LIST_BATCH_COUNT)).collect();
        let paths: Vec<_> = batch.iter().map(|(_, path)| &path[..]).collect();
        let listings = collector.list_directories(&paths)?;
        for ((root_index, path), listing) in batch.into_iter().zip(listings) {
            match listing {
                Ok(listing) => {
                    discovered_entries.extend(
                        listing.iter().map(|listing_entry| {
                            (root_index, GuestEntry::new(&path, listing_entry))
                        }),
                    );
                }
                Err(error) => list.failed_paths.push((path, error)),
            }
        }
    }
}
