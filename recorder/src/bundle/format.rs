//! Parses and validates a bundle's tar structure.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use alibi_schemas::error::IoContext;
use serde::{Deserialize, Serialize};

use crate::layout::{
    BLOB_DIRECTORIES, BlobPack, EVENTS_FILE, INPUTS_FILE, INPUTS_SIGNATURE_FILE,
    RECOVERED_DIRECTORY, SIGNATURES_FILE, is_valid_run_id, is_valid_run_name,
};
use crate::{Error, Result};

const BUNDLE_FORMAT_VERSION: u32 = 1;
pub const METADATA_FILE: &str = "bundle.json";
/// A member of zeros that keeps a bundle within `MAX_COMPRESSION_RATIO`. Without it, a sandbox
/// could make its run unexportable by producing highly compressible events.
pub const PADDING_FILE: &str = "padding";
const MAX_METADATA_BYTES: u64 = 4096;
const TAR_BLOCK_BYTES: u64 = 512;
/// Guards against decompression bombs. The ratio of real runs is about 10.
const MAX_COMPRESSION_RATIO: u64 = 200;
/// The uncompressed size that does not count towards `MAX_COMPRESSION_RATIO`.
const RATIO_EXEMPT_BYTES: u64 = 256 << 20;

/// The content of `bundle.json`. It is unsigned, so verification compares it with the `start`
/// event.
#[derive(Serialize, Deserialize)]
pub struct BundleMetadata {
    format: u32,
    pub id: String,
    pub name: Option<String>,
}

impl BundleMetadata {
    pub fn new(id: String, name: Option<String>) -> Self {
        Self { format: BUNDLE_FORMAT_VERSION, id, name }
    }

    fn parse(reader: impl Read, bundle_path: &Path) -> Result<Self> {
        let json: serde_json::Value =
            serde_json::from_reader(BufReader::new(reader.take(MAX_METADATA_BYTES)))
                .unwrap_or_default();
        if let Some(version) = json["format"].as_u64()
            && version != u64::from(BUNDLE_FORMAT_VERSION)
        {
            let version = version.try_into().unwrap_or(u32::MAX);
            return Err(Error::UnknownFormat { path: bundle_path.into(), version });
        }
        match serde_json::from_value::<Self>(json) {
            Ok(metadata) if metadata.is_valid() => Ok(metadata),
            _ => reject_bundle(bundle_path, "its bundle.json is malformed"),
        }
    }

    fn is_valid(&self) -> bool {
        is_valid_run_id(&self.id) && self.name.as_deref().is_none_or(is_valid_run_name)
    }
}

/// The size of a run's events file, and the total uncompressed size that its block headers declare.
#[derive(Clone, Copy)]
pub struct EventSizes {
    pub compressed_bytes: u64,
    pub uncompressed_bytes: u64,
}

impl EventSizes {
    /// Returns the size of [`PADDING_FILE`] that a bundle with these events requires.
    pub fn compute_padding(self) -> u64 {
        self.uncompressed_bytes
            .saturating_sub(RATIO_EXEMPT_BYTES)
            .div_ceil(MAX_COMPRESSION_RATIO)
            .saturating_sub(self.compressed_bytes)
    }
}

/// An open bundle, with the index of its members.
pub struct Bundle {
    pub file: Arc<File>,
    pub metadata: BundleMetadata,
    padding_bytes: u64,
    /// Each member's byte range in `file`. Every name satisfies [`is_valid_member_name`].
    pub members: BTreeMap<String, Range<u64>>,
}

impl Bundle {
    pub fn open(path: &Path) -> Result<Self> {
        let file = alibi_input::open_file(path).with_path("open", path)?;
        let file_size = file.metadata().with_path("read", path)?.len();
        let mut archive = tar::Archive::new(&file);
        // Without raw mode, tar would read a long-name extension of any size into memory.
        let mut entries = archive.entries_with_seek().with_path("read", path)?.raw(true);
        let first_entry = match entries.next() {
            Some(Ok(entry)) if *entry.path_bytes() == *METADATA_FILE.as_bytes() => entry,
            _ => return reject_bundle(path, "it does not begin with bundle.json"),
        };
        let mut end_offset = first_entry.raw_file_position().saturating_add(first_entry.size());
        let metadata = BundleMetadata::parse(first_entry, path)?;

        let mut members = BTreeMap::new();
        let mut padding_bytes = 0;
        for entry in entries {
            let Ok(entry) = entry else {
                return reject_bundle(path, "a member's header or length is invalid");
            };
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let start_offset = entry.raw_file_position();
            end_offset = start_offset.saturating_add(entry.size());
            if name == PADDING_FILE && end_offset <= file_size {
                padding_bytes = entry.size();
            } else if !is_valid_member_name(&name) || !entry.header().entry_type().is_file() {
                return reject_bundle(path, format!("member `{name}` is not a run file"));
            } else if end_offset > file_size {
                return reject_bundle(
                    path,
                    format!("member `{name}` extends past the end of the file"),
                );
            } else if members.insert(name.clone(), start_offset..end_offset).is_some() {
                return reject_bundle(path, format!("member `{name}` occurs twice"));
            }
        }
        check_trailer(&file, path, end_offset, file_size)?;
        if !members.contains_key(EVENTS_FILE) {
            return reject_bundle(path, "it has no events");
        }
        Ok(Self { file: file.into(), metadata, padding_bytes, members })
    }

    /// Keeps only the members below `recovered/`, and removes that prefix from their names.
    pub fn into_recovered(self) -> Self {
        let members = self
            .members
            .into_iter()
            .filter_map(|(name, range)| Some((strip_recovered_prefix(&name)?.into(), range)))
            .collect();
        Self { members, ..self }
    }

    /// Fails if events of these `sizes` exceed the compression ratio that the padding allows.
    pub fn check_compression_ratio(&self, path: &Path, sizes: EventSizes) -> Result<()> {
        if sizes.compute_padding() <= self.padding_bytes {
            return Ok(());
        }
        let reason = format!(
            "its events would decompress to {} MiB, over {MAX_COMPRESSION_RATIO} times their size",
            sizes.uncompressed_bytes >> 20
        );
        reject_bundle(path, reason)
    }
}

/// Checks that exactly two zero blocks follow the last member, which ends at `end_offset`.
/// Otherwise truncation at a member boundary would be indistinguishable from omitting blobs.
fn check_trailer(file: &File, path: &Path, end_offset: u64, file_size: u64) -> Result<()> {
    let mut trailer = [1; 2 * TAR_BLOCK_BYTES as usize];
    let trailer_offset = end_offset.min(file_size).next_multiple_of(TAR_BLOCK_BYTES);
    if file.read_exact_at(&mut trailer, trailer_offset).is_err()
        || trailer.iter().any(|byte| *byte != 0)
    {
        return reject_bundle(path, "it is truncated, or a member's length is invalid");
    }
    if file_size > trailer_offset + trailer.len() as u64 {
        return reject_bundle(path, "it has trailing data");
    }
    Ok(())
}

fn reject_bundle<T>(path: &Path, reason: impl Into<String>) -> Result<T> {
    Err(Error::InvalidBundle { path: path.into(), reason: reason.into() })
}

fn strip_recovered_prefix(name: &str) -> Option<&str> {
    name.strip_prefix(RECOVERED_DIRECTORY)?.strip_prefix('/')
}

/// Returns whether `name` is the relative path of a file that a run directory can contain.
pub fn is_valid_member_name(name: &str) -> bool {
    let is_canonical_hash =
        |hex: &str| blake3::Hash::from_hex(hex).is_ok_and(|hash| hash.to_hex().as_str() == hex);
    let name = strip_recovered_prefix(name).unwrap_or(name);
    [EVENTS_FILE, SIGNATURES_FILE, INPUTS_FILE, INPUTS_SIGNATURE_FILE].contains(&name)
        || BlobPack::ALL.iter().any(|pack| pack.file_name() == name)
        || name.split_once('/').is_some_and(|(directory, hex)| {
            BLOB_DIRECTORIES.contains(&directory) && is_canonical_hash(hex)
        })
}
