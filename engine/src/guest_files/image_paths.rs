//! Path lookups in the base drives that follow symbolic links, as the guest's kernel would.

use std::io;

use crate::recording::BaseFiles;

/// The kernel's limit for one lookup.
const MAX_SYMLINK_COUNT: usize = 40;
/// Bounds the work for an image with a huge directory.
const MAX_MATCH_COUNT: usize = 256;

/// Returns the absolute `path` without symbolic links; the root is the empty string. Its components
/// need not exist. `None` for a loop, or for a target that is not UTF-8.
pub fn resolve_symlinks(base_files: &mut BaseFiles, path: &str) -> io::Result<Option<String>> {
    let mut pending_names = Vec::from_iter(path.rsplit('/').map(String::from));
    let mut resolved_path = String::new();
    let mut symlink_count = 0;
    while let Some(name) = pending_names.pop() {
        if name == ".." {
            resolved_path.truncate(resolved_path.rfind('/').unwrap_or(0));
        }
        if matches!(&*name, "" | "." | "..") {
            continue;
        }
        let child_path = format!("{resolved_path}/{name}");
        let inode = base_files.find_inode(child_path.as_bytes())?;
        if inode.is_none_or(|inode| inode.mode & libc::S_IFMT != libc::S_IFLNK) {
            resolved_path = child_path;
            continue;
        }
        symlink_count += 1;
        let target = base_files.read_file(child_path.as_bytes())?.unwrap_or_default();
        let (Ok(target), ..=MAX_SYMLINK_COUNT) = (String::from_utf8(target), symlink_count) else {
            return Ok(None);
        };
        if target.starts_with('/') {
            resolved_path.clear();
        }
        pending_names.extend(target.rsplit('/').map(String::from));
    }
    Ok(Some(resolved_path))
}

/// Returns the existing paths that match `pattern`, in which a component may end with `*`. Symbolic
/// links are resolved in every component but the last.
pub fn expand_pattern(base_files: &mut BaseFiles, pattern: &str) -> io::Result<Vec<String>> {
    let mut paths = vec![String::new()];
    for component in pattern.split('/').filter(|component| !component.is_empty()) {
        let mut matches = Vec::new();
        for path in paths {
            let Some(directory) = resolve_symlinks(base_files, &path)? else { continue };
            let names = match component.strip_suffix('*') {
                Some(prefix) => (base_files.list_names(directory.as_bytes())?.into_iter())
                    .filter_map(|name| String::from_utf8(name).ok())
                    .filter(|name| name.starts_with(prefix))
                    .collect(),
                None => vec![component.into()],
            };
            for name in names {
                let child_path = format!("{directory}/{name}");
                if base_files.find_inode(child_path.as_bytes())?.is_some() {
                    matches.push(child_path);
                }
            }
        }
        matches.sort();
        matches.dedup();
        matches.truncate(MAX_MATCH_COUNT);
        paths = matches;
    }
    Ok(paths)
}
