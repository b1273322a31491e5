//! Serves the host's requests for directory listings and file content, in pages.

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use alibi_schemas::wire::{FetchRequest, FetchResponse, ListingEntry, MAX_LISTING_COUNT};
use nix::fcntl::OFlag;
use rustix::fs::{AtFlags, Dir, fgetxattr, statat};
use rustix::io::Errno;

use crate::files::{open_beneath, open_long_prefix, read_content};

/// The host needs these names of each directory, also if they are unchanged.
const ALWAYS_LISTED_NAMES: [&CStr; 2] = [c".git", c".gitignore"];

/// The names of the directory that was listed last, so that each later page needs no new pass.
#[derive(Default)]
pub struct FetchServer {
    key: (Vec<u8>, bool),
    names: Vec<CString>,
}

impl FetchServer {
    pub fn handle_request(
        &mut self,
        root: &File,
        upper_layer: &File,
        request: &FetchRequest,
    ) -> io::Result<FetchResponse> {
        let (FetchRequest::List { path, .. }
        | FetchRequest::ListChanges { path, .. }
        | FetchRequest::Read { path, .. }) = request;
        let (ancestor, suffix) = open_long_prefix(root, path)?;
        let root = ancestor.as_ref().unwrap_or(root);
        let suffix = Path::new(OsStr::from_bytes(suffix));
        let (upper_layer, skip_count) = match *request {
            FetchRequest::List { skip_count, .. } => (None, skip_count),
            FetchRequest::ListChanges { skip_count, .. } => (Some(upper_layer), skip_count),
            FetchRequest::Read { offset, .. } => {
                return Ok(FetchResponse::Bytes(read_content(root, suffix, offset)?.into()));
            }
        };
        let directory = open_beneath(root, suffix, OFlag::O_DIRECTORY)?;
        self.list_page(&directory, path, upper_layer, skip_count).map(FetchResponse::Listing)
    }

    /// Returns at most `MAX_LISTING_COUNT` entries of `directory`, after the first `skip_count`.
    /// With `upper_layer`, only those that the overlay has changed, where mode 0 means deleted.
    fn list_page(
        &mut self,
        directory: &File,
        path: &[u8],
        upper_layer: Option<&File>,
        skip_count: usize,
    ) -> io::Result<Vec<ListingEntry>> {
        let key = (path.to_vec(), upper_layer.is_some());
        if skip_count == 0 || key != self.key {
            self.names = match upper_layer {
                Some(layer) => {
                    list_changed_names(directory, layer, Path::new(OsStr::from_bytes(path)))?
                }
                None => list_names(directory)?,
            };
            self.key = key;
        }
        let names = self.names.iter().skip(skip_count).take(MAX_LISTING_COUNT);
        let build_entry = |name: &CString| {
            let entry =
                ListingEntry { name: name.to_bytes().to_vec().into(), ..Default::default() };
            match statat(directory, name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) if upper_layer.is_some() => Ok(entry),
                result => result.map(|stat| ListingEntry {
                    mode: stat.st_mode,
                    size: stat.st_size.cast_unsigned(),
                    inode: stat.st_ino,
                    ctime: (stat.st_ctime, stat.st_ctime_nsec as u32),
                    mtime_seconds: stat.st_mtime,
                    ..entry
                }),
            }
        };
        Ok(names.map(build_entry).collect::<Result<_, _>>()?)
    }
}

fn list_names(directory: &File) -> io::Result<Vec<CString>> {
    let names = Dir::read_from(directory)?.map(|entry| entry.map(|entry| entry.file_name().into()));
    let mut names: Vec<CString> = names.collect::<Result<_, _>>()?;
    names.retain(|name| ![c".", c".."].contains(&name.as_c_str()));
    Ok(names)
}

/// Fails if `directory` does not show the lower layers' directory at the same `path`.
fn list_changed_names(
    directory: &File,
    upper_layer: &File,
    path: &Path,
) -> io::Result<Vec<CString>> {
    let mut upper_directory = Some(upper_layer.try_clone()?);
    for name in path.iter().skip(1) {
        let Some(parent) = &upper_directory else { break };
        upper_directory = match open_beneath(parent, Path::new(name), OFlag::O_DIRECTORY) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            result => Some(result?),
        };
        for attribute in ["trusted.overlay.redirect", "trusted.overlay.opaque"] {
            let value =
                upper_directory.as_ref().map(|file| fgetxattr(file, attribute, &mut [0u8; 0]));
            if value.is_some_and(|value| value != Err(Errno::NODATA)) {
                return Err(io::ErrorKind::Unsupported.into());
            }
        }
    }
    let mut names = upper_directory.as_ref().map_or(Ok(Vec::new()), list_names)?;
    for name in ALWAYS_LISTED_NAMES {
        if statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).is_ok()
            && !names.iter().any(|listed_name| **listed_name == *name)
        {
            names.push(name.into());
        }
    }
    Ok(names)
}
