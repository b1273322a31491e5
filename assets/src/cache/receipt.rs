//! The file that marks an entry as complete. It is written last, and lists the entry's other files
//! so that a modified entry is detected.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use fs_err as fs;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::key::CacheEntryKind;

pub const RECEIPT_FILE: &str = "receipt.json";
const BOOT_ID_PATH: &str = "/proc/sys/kernel/random/boot_id";

#[derive(Serialize, Deserialize)]
struct Receipt<T> {
    #[serde(rename = "facts")]
    metadata: T,
    state: DirectoryState,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct DirectoryState {
    /// `None` for a persistent entry.
    #[serde(rename = "boot")]
    boot_id: Option<String>,
    /// The name, size and timestamp (seconds, nanoseconds) of each file.
    files: Vec<(String, u64, i64, i64)>,
}

fn read_directory_state(directory: &Path, kind: CacheEntryKind) -> io::Result<DirectoryState> {
    let mut files = Vec::new();
    for file in fs::read_dir(directory)? {
        let file = file?;
        let name = file.file_name().to_string_lossy().into_owned();
        let metadata = file.metadata()?;
        let (seconds, nanoseconds) = if kind.is_persistent() {
            // Copying the entry to another host can truncate mtime to seconds.
            (metadata.mtime(), 0)
        } else if kind == CacheEntryKind::Workspace {
            // Each run hard-links this drive, which changes its ctime.
            (metadata.mtime(), metadata.mtime_nsec())
        } else {
            (metadata.ctime(), metadata.ctime_nsec())
        };
        if name != RECEIPT_FILE {
            files.push((name, metadata.size(), seconds, nanoseconds));
        }
    }
    files.sort();
    let boot_id = if kind.is_persistent() { None } else { Some(fs::read_to_string(BOOT_ID_PATH)?) };
    Ok(DirectoryState { boot_id, files })
}

/// Marks the entry in `directory` as complete, after syncing its files if it is persistent.
pub fn write_receipt(
    directory: &Path,
    kind: CacheEntryKind,
    metadata: &impl Serialize,
) -> io::Result<()> {
    let state = read_directory_state(directory, kind)?;
    if kind.is_persistent() {
        for (name, ..) in &state.files {
            fs::File::open(directory.join(name))?.sync_all()?;
        }
    }
    let json = serde_json::to_vec(&Receipt { metadata, state })?;
    fs::write(directory.join(RECEIPT_FILE), json)
}

/// Returns the entry's metadata, or `None` if the entry is incomplete or has been modified.
pub fn read_valid_metadata<T: DeserializeOwned>(
    directory: &Path,
    kind: CacheEntryKind,
) -> Option<T> {
    let json = fs::read(directory.join(RECEIPT_FILE)).ok()?;
    let receipt: Receipt<T> = serde_json::from_slice(&json).ok()?;
    (read_directory_state(directory, kind).ok()? == receipt.state).then_some(receipt.metadata)
}
