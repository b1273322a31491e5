//! Finds the changes to synced files that the comparison with the drives cannot see.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::fetch::{Collector, FetchError, GuestEntry, Result, as_path, split_name};
use super::scan::{ChangeScan, is_file_or_link};

/// Adds each synced file that `scan` lacks to its written files. Returns those that the guest no
/// longer has.
pub(super) fn add_synced_files(
    collector: &mut Collector<'_, '_>,
    scan: &mut ChangeScan,
) -> Result<Vec<Vec<u8>>> {
    let written_paths = scan.written_files.iter().map(|(entry, _)| &entry.path);
    let deleted_paths = scan.deleted_files.iter().map(|(path, _)| path);
    let scanned_paths: HashSet<_> = written_paths.chain(deleted_paths).collect();
    let failed_paths: HashSet<_> =
        scan.failed_paths.iter().map(|(path, _)| as_path(path)).collect();
    let mut paths_by_directory = BTreeMap::<_, Vec<_>>::new();
    for path in collector.base_files().synced.list_existing_paths() {
        if !scanned_paths.contains(path)
            && !as_path(path).ancestors().any(|ancestor| failed_paths.contains(ancestor))
        {
            paths_by_directory.entry(split_name(path).0.to_vec()).or_default().push(path.clone());
        }
    }

    let mut deleted_paths = Vec::new();
    for (directory, paths) in paths_by_directory {
        let listing = match collector.list_directories(&[&directory])?.swap_remove(0) {
            Ok(listing) => listing,
            // The supervisor can list every directory that exists.
            Err(FetchError::Unreadable) => Vec::new(),
            Err(error) => {
                scan.failed_paths.push((directory, error));
                continue;
            }
        };
        let files = listing.iter().filter(|entry| is_file_or_link(entry.mode));
        let files_by_name: HashMap<_, _> = files.map(|entry| (&entry.name[..], entry)).collect();
        for path in paths {
            match files_by_name.get(split_name(&path).1) {
                Some(entry) => scan.written_files.push((GuestEntry::new(&directory, entry), None)),
                None => deleted_paths.push(path),
            }
        }
    }
    Ok(deleted_paths)
}
