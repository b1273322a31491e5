//! All access to the target directory. Paths are resolved relative to a file descriptor, and
//! symbolic links are never followed. Callers add the path to errors.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, Access, AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;

use crate::path::{MAX_NAME_BYTES, split_components, split_parent};

const DIRECTORY_OPEN_FLAGS: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);

/// An `O_PATH` descriptor of a directory.
pub(super) struct DirectoryHandle(pub OwnedFd);

/// The result of [`DirectoryHandle::look_up_path`].
pub(super) enum PathLookup<'a> {
    Absent,
    /// The ancestor at this path exists but is not a directory.
    NonDirectoryAncestor(&'a [u8]),
    Entry(Stat),
}

/// The innermost ancestor of a path that exists as a directory.
pub(super) struct NearestAncestor<'a> {
    pub directory: DirectoryHandle,
    /// The path of `directory`.
    pub path: &'a [u8],
    /// The result of the lookup if it stopped before the path's parent.
    early_result: Option<PathLookup<'a>>,
}

pub(super) fn get_file_type(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

impl DirectoryHandle {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, DIRECTORY_OPEN_FLAGS | OFlags::CLOEXEC, Mode::empty())?))
    }

    pub fn open_entry(&self, name: &[u8], flags: OFlags, mode: Mode) -> Result<OwnedFd, Errno> {
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        fs::openat2(&self.0, name, flags | OFlags::CLOEXEC, mode, resolve)
    }

    fn open_child(&self, name: &[u8]) -> Result<Self, Errno> {
        self.open_entry(name, DIRECTORY_OPEN_FLAGS, Mode::empty()).map(Self)
    }

    /// Opens the directory at `path`. An empty `path` reopens this directory.
    pub fn open_subdirectory(&self, path: &[u8]) -> io::Result<Self> {
        Ok(self.open_child(if path.is_empty() { b"." } else { path })?)
    }

    /// Opens the innermost ancestor of `path` that exists as a directory.
    pub fn open_nearest_ancestor<'a>(&self, path: &'a [u8]) -> io::Result<NearestAncestor<'a>> {
        let parent = split_parent(path).0;
        if let Ok(directory) = self.open_subdirectory(parent) {
            return Ok(NearestAncestor { directory, path: parent, early_result: None });
        }
        let mut ancestor = NearestAncestor {
            directory: self.open_subdirectory(b"")?,
            path: b"",
            early_result: None,
        };
        for name in split_components(parent) {
            let start = ancestor.path.len() + usize::from(!ancestor.path.is_empty());
            let next_path = &path[..start + name.len()];
            match ancestor.directory.open_child(name) {
                Ok(directory) => {
                    ancestor = NearestAncestor { directory, path: next_path, early_result: None }
                }
                Err(Errno::NOENT) => {
                    return Ok(NearestAncestor {
                        early_result: Some(PathLookup::Absent),
                        ..ancestor
                    });
                }
                Err(Errno::NOTDIR | Errno::LOOP) => {
                    return Ok(NearestAncestor {
                        early_result: Some(PathLookup::NonDirectoryAncestor(next_path)),
                        ..ancestor
                    });
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(ancestor)
    }

    pub fn look_up_path<'a>(&self, path: &'a [u8]) -> io::Result<PathLookup<'a>> {
        let NearestAncestor { directory, early_result, .. } = self.open_nearest_ancestor(path)?;
        match early_result {
            Some(lookup) => Ok(lookup),
            None => Ok(directory
                .stat_entry(split_parent(path).1)?
                .map_or(PathLookup::Absent, PathLookup::Entry)),
        }
    }

    /// Returns the metadata of the entry `name` without following a symbolic link, or `None` if it
    /// does not exist.
    pub fn stat_entry(&self, name: &[u8]) -> io::Result<Option<Stat>> {
        match fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            stat => Ok(Some(stat?)),
        }
    }

    /// Returns the filesystem's limit on a file name. An encrypted filesystem's is lower than
    /// Linux's.
    pub fn query_max_name_bytes(&self) -> usize {
        match fs::fstatvfs(&self.0).map(|stat| stat.f_namemax) {
            Ok(length @ 1..) => length as usize,
            _ => MAX_NAME_BYTES,
        }
    }

    pub fn check_writable(&self) -> io::Result<()> {
        Ok(fs::accessat(&self.0, ".", Access::WRITE_OK, AtFlags::empty())?)
    }

    /// Hashes a file's content, or a symbolic link's target.
    pub fn hash_entry(&self, path: &[u8], file_type: FileType) -> io::Result<blake3::Hash> {
        if file_type == FileType::Symlink {
            let (parent, name) = split_parent(path);
            let link_target = fs::readlinkat(&self.open_subdirectory(parent)?.0, name, Vec::new())?;
            return Ok(blake3::hash(link_target.as_bytes()));
        }
        Ok(blake3::Hasher::new().update_reader(self.open_file(path)?)?.finalize())
    }

    pub fn read_file(&self, path: &[u8]) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        self.open_file(path)?.read_to_end(&mut content)?;
        Ok(content)
    }

    fn open_file(&self, path: &[u8]) -> io::Result<File> {
        // If the file was just replaced by a FIFO, `NONBLOCK` avoids waiting for a writer.
        Ok(self.open_entry(path, OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty())?.into())
    }

    pub fn list_entries(&self, path: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let descriptor =
            self.open_entry(path, OFlags::RDONLY | OFlags::DIRECTORY, Mode::empty())?;
        let mut names = Vec::new();
        for entry in Dir::new(descriptor)? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => names.push(name.into()),
            }
        }
        Ok(names)
    }

    /// Removes a file, or with `AtFlags::REMOVEDIR` an empty directory.
    pub fn remove_entry(&self, path: &[u8], flags: AtFlags) -> io::Result<()> {
        let (parent, name) = split_parent(path);
        Ok(fs::unlinkat(&self.open_subdirectory(parent)?.0, name, flags)?)
    }
}
