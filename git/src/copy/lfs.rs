//! Selects the objects of a repository's LFS store to copy into the sandbox.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use alibi_schemas::error::IoContext;
use alibi_secrets::{ScreeningResult, screen_file, visit_masks_in_stream};
use gix::ObjectId;
use gix::objs::Kind;

use super::cache::HistoryCache;
use super::directory::GitDirectory;
use super::scan::NEUTRAL_NAME;
use crate::files::list_regular_files;
use crate::objects::GitObject;
use crate::{Repository, Result};

/// The maximum size of an object that is read into memory. A larger object is searched as a stream,
/// for tokens only.
const MAX_READ_BYTES: u64 = 4 << 20;
const POINTER_VERSION: &str = "https://git-lfs.github.com/spec/v1";

fn has_secret(path: &Path, size: u64) -> std::io::Result<bool> {
    if size <= MAX_READ_BYTES {
        return Ok(
            screen_file(Path::new(NEUTRAL_NAME), &fs::read(path)?) != ScreeningResult::Copied
        );
    }
    let mut has_token = false;
    visit_masks_in_stream(File::open(path)?, |_| {
        has_token = true;
        Ok(())
    })?;
    Ok(has_token)
}

/// Returns the id of the pointer blob for the LFS object at `path`.
fn compute_pointer_id(path: &Path, size: u64, hash_kind: gix::hash::Kind) -> Result<ObjectId> {
    let sha256 = path.file_name().unwrap_or_default().display();
    let pointer = format!("version {POINTER_VERSION}\noid sha256:{sha256}\nsize {size}\n");
    GitObject { kind: Kind::Blob, data: pointer.into() }.compute_id(hash_kind)
}

/// Adds each object that has no secret content, and whose pointer blob is copied. Any other
/// object can be an omitted file that was only staged or diffed.
pub(super) fn add_objects(
    repository: &Repository,
    is_copied_blob: &dyn Fn(&ObjectId) -> bool,
    cache: &dyn HistoryCache,
    directory: &mut GitDirectory,
) -> Result<()> {
    let root = &repository.common_directory;
    let files = list_regular_files(root, "lfs/objects").into_iter();
    let objects: BTreeSet<(PathBuf, u64)> = files.map(|(path, file)| (path, file.len())).collect();
    if objects.is_empty() {
        return Ok(());
    }
    // An object's name is the hash of its content.
    let version = blake3::hash(format!("{objects:?}").as_bytes()).to_hex();
    let cache_directory =
        cache.get_or_create(&format!("lfs {root:?}"), &version, &mut |cache_directory| {
            let mut secret_flags = Vec::new();
            for (path, size) in &objects {
                let path = root.join(path);
                secret_flags.push(u8::from(has_secret(&path, *size).with_path("read", &path)?));
            }
            Ok(fs_err::write(cache_directory.join("flags"), secret_flags)?)
        })?;
    let secret_flags = fs_err::read(cache_directory.join("flags"))?;
    for ((path, size), flag) in objects.iter().zip(secret_flags) {
        if flag == 0 && is_copied_blob(&compute_pointer_id(path, *size, repository.hash_kind)?) {
            directory.add_host_file(path, root.join(path))?;
        }
    }
    Ok(())
}
