//! Reads the sandbox's files for the host. The workload controls the paths and the supervisor is
//! root, so lookups never follow a symlink or cross a mount point.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use alibi_schemas::wire::MAX_READ_BYTES;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2, readlinkat};
use nix::sys::stat::{Mode, mkdirat};
use rustix::fs::Dir;

/// Opens `path` with `root` as the root directory. The error keeps its errno.
pub fn open_beneath(root: &File, path: &Path, flags: OFlag) -> io::Result<File> {
    let resolve_flags = ResolveFlag::RESOLVE_NO_SYMLINKS
        | ResolveFlag::RESOLVE_NO_XDEV
        | ResolveFlag::RESOLVE_IN_ROOT;
    let options = OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(resolve_flags);
    Ok(openat2(root, path, options)?.into())
}

/// Opens the directory `path`. Creates it and its ancestors if they are missing, and calls
/// `on_create` for each new directory.
pub fn create_directories(
    root: &File,
    path: &Path,
    on_create: &dyn Fn(&File) -> io::Result<()>,
) -> io::Result<File> {
    let open_path = |flags| open_beneath(root, path, flags | OFlag::O_DIRECTORY);
    match (open_path(OFlag::O_PATH), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent_path, name))) if error.kind() == io::ErrorKind::NotFound => {
            let parent = create_directories(root, parent_path, on_create)?;
            mkdirat(parent, name, Mode::from_bits_truncate(0o755))?;
            let directory = open_path(OFlag::O_RDONLY)?;
            on_create(&directory)?;
            Ok(directory)
        }
        (result, _) => result,
    }
}

/// Returns `None` for any other file type, and does not block on a FIFO or a device.
pub fn open_regular_file(root: &File, path: &Path) -> Option<File> {
    let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    let file = open_beneath(root, path, flags).ok()?;
    file.metadata().ok()?.is_file().then_some(file)
}

/// Expands the absolute `pattern`, and sorts the result. Components without wildcards are not
/// checked for existence.
pub fn expand_glob(root: &File, pattern: &str) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::from("/")];
    for component in pattern.split('/') {
        if component.contains(['*', '?', '['])
            && let Ok(glob) = glob::Pattern::new(component)
        {
            paths = paths
                .iter()
                .flat_map(|directory| list_matches(root, directory, &glob).unwrap_or_default())
                .collect();
        } else {
            for path in &mut paths {
                path.push(component);
            }
        }
    }
    paths.sort();
    paths
}

fn list_matches(root: &File, directory: &Path, glob: &glob::Pattern) -> io::Result<Vec<PathBuf>> {
    let entries = Dir::new(open_beneath(root, directory, OFlag::O_DIRECTORY)?)?;
    let paths = entries.map_while(Result::ok).filter_map(|entry| {
        let name = entry.file_name().to_str().ok()?;
        (![".", ".."].contains(&name) && glob.matches(name)).then(|| directory.join(name))
    });
    Ok(paths.collect())
}

/// Opens leading directories of `path` until the remainder fits in `PATH_MAX`. Returns the last
/// directory opened, if any, and the remainder.
pub fn open_long_prefix<'a>(
    root: &File,
    mut path: &'a [u8],
) -> io::Result<(Option<File>, &'a [u8])> {
    const PATH_MAX: usize = libc::PATH_MAX as usize;
    let mut ancestor = None;
    while path.len() >= PATH_MAX {
        let slash_index = path[..PATH_MAX].iter().rposition(|byte| *byte == b'/');
        let slash_index = slash_index.ok_or(io::ErrorKind::InvalidFilename)?;
        let prefix = Path::new(OsStr::from_bytes(&path[..slash_index]));
        let parent = ancestor.as_ref().unwrap_or(root);
        ancestor = Some(open_beneath(parent, prefix, OFlag::O_DIRECTORY)?);
        path = &path[slash_index + 1..];
    }
    Ok((ancestor, path))
}

/// Returns at most `MAX_READ_BYTES` of a regular file from `offset`, or the target of a symlink.
pub fn read_content(root: &File, path: &Path, offset: u64) -> io::Result<Vec<u8>> {
    let Some(mut file) = open_regular_file(root, path) else {
        let symlink = open_beneath(root, path, OFlag::O_PATH | OFlag::O_NOFOLLOW)?;
        return Ok(readlinkat(&symlink, "")?.into_encoded_bytes());
    };
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(MAX_READ_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
