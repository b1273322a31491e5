//! The limits on the versions that are copied as soon as they are written.

use std::collections::HashMap;

use crate::file_metadata::{FileId, FileStamp};

pub const MAX_VERSION_BYTES: u64 = 4 << 20;
/// The capture limit for one file. Without it, a log that is reopened for each line would use all
/// of `MAX_TOTAL_BYTES`.
const MAX_BYTES_PER_FILE: u64 = 32 << 20;
/// Applies separately to small versions and to large ones.
const MAX_TOTAL_BYTES: u64 = 256 << 20;
/// Small versions have a separate total, so that a large build does not stop the capture of scripts.
const MAX_SMALL_VERSION_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub struct CaptureLimits {
    files: HashMap<FileId, CapturedFile>,
    small_version_bytes: u64,
    large_version_bytes: u64,
}

#[derive(Default)]
struct CapturedFile {
    last_stamp: FileStamp,
    sent_bytes: u64,
}

impl CaptureLimits {
    /// Returns the stamp of the file's last version in this run.
    pub fn find_last_stamp(&self, id: FileId) -> Option<FileStamp> {
        self.files.get(&id).map(|file| file.last_stamp)
    }

    /// Records a version with `stamp`. Returns true, and counts its bytes, if it is within the limits.
    pub fn admit_version(&mut self, id: FileId, stamp: FileStamp) -> bool {
        let size = stamp.size;
        let file = self.files.entry(id).or_default();
        file.last_stamp = stamp;
        let total_bytes = if size <= MAX_SMALL_VERSION_BYTES {
            &mut self.small_version_bytes
        } else {
            &mut self.large_version_bytes
        };
        let is_within_limits = size <= MAX_VERSION_BYTES
            && file.sent_bytes + size <= MAX_BYTES_PER_FILE
            && *total_bytes + size <= MAX_TOTAL_BYTES;
        if is_within_limits {
            file.sent_bytes += size;
            *total_bytes += size;
        }
        is_within_limits
    }
}
