//! Stores the results of slow passes over immutable objects.

use std::path::{Path, PathBuf};

use gix::ObjectId;
use gix::bstr::{BString, ByteSlice};

use crate::Result;

/// A cache of directories that are expensive to compute and can be evicted between runs.
pub trait HistoryCache {
    /// Returns the directory for `name` and `version`, which `create` fills unless it is cached.
    /// Other versions of `name` are obsolete. The directory must exist for as long as `self` does.
    fn get_or_create(
        &self,
        name: &str,
        version: &str,
        create: &mut dyn FnMut(&Path) -> Result<()>,
    ) -> Result<PathBuf>;
}

/// Hashes `ids` in order.
pub(super) fn hash_ids<'a>(ids: impl IntoIterator<Item = &'a ObjectId>) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    for id in ids {
        hasher.update(id.as_slice());
    }
    hasher.finalize()
}

pub(super) fn write_ids(path: &Path, ids: impl IntoIterator<Item = ObjectId>) -> Result<()> {
    write_named_ids(path, ids.into_iter().map(|id| (id, BString::default())))
}

pub(super) fn read_ids(path: &Path, hash_kind: gix::hash::Kind) -> Result<Vec<ObjectId>> {
    Ok(read_named_ids(path, hash_kind)?.into_iter().map(|(id, _)| id).collect())
}

pub(super) fn read_id_pairs(path: &Path, hash_kind: gix::hash::Kind) -> Result<Vec<[ObjectId; 2]>> {
    Ok(read_ids(path, hash_kind)?.as_chunks().0.into())
}

/// Each record is a raw id, a name and a NUL.
pub(super) fn write_named_ids(
    path: &Path,
    records: impl IntoIterator<Item = (ObjectId, BString)>,
) -> Result<()> {
    let mut bytes = Vec::new();
    for (id, name) in records {
        bytes.extend([id.as_slice(), &name, b"\0"].concat());
    }
    Ok(fs_err::write(path, bytes)?)
}

pub(super) fn read_named_ids(
    path: &Path,
    hash_kind: gix::hash::Kind,
) -> Result<Vec<(ObjectId, BString)>> {
    let bytes = fs_err::read(path)?;
    let mut rest = &bytes[..];
    let mut records = Vec::new();
    while let Some(id) = rest.split_off(..hash_kind.len_in_bytes())
        && let Some((name, next)) = rest.split_once_str("\0")
    {
        records.push((ObjectId::from_bytes_or_panic(id), name.into()));
        rest = next;
    }
    Ok(records)
}
