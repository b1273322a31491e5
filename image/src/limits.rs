//! The resource limits for one image, which docs/images.md also lists.

use crate::error::ImageBuildError;

/// `PATH_MAX`, without the terminating NUL.
pub const MAX_PATH_BYTES: usize = 4095;
/// `NAME_MAX`.
pub const MAX_NAME_BYTES: usize = 255;
/// Applies to a manifest, an index or a config, and to all the tar headers of one entry.
pub const MAX_DOCUMENT_BYTES: u64 = 4 << 20;
pub const DOCUMENT_TOO_LARGE: ImageBuildError =
    ImageBuildError::LimitExceeded("4 MiB for one manifest, config or header");

const MAX_ENTRY_COUNT: u64 = 2_000_000;
const MAX_IMAGE_BYTES: u64 = 32 << 30;
const MAX_TOTAL_PATH_BYTES: u64 = 1 << 30;
/// Real layers have a ratio between 2 and 10, and a file of zeros has one above 1,000.
const MAX_COMPRESSION_RATIO: u64 = 100;
/// `MAX_COMPRESSION_RATIO` applies only above this uncompressed size.
const RATIO_THRESHOLD_BYTES: u64 = 1 << 30;

/// The totals over all layers, including the entries that later layers remove.
#[derive(Default)]
pub struct LimitTracker {
    entry_count: u64,
    compressed_bytes: u64,
    uncompressed_bytes: u64,
    path_bytes: u64,
}

impl LimitTracker {
    /// Counts input bytes, which raises the uncompressed size that the ratio limit allows.
    pub fn add_compressed_bytes(&mut self, byte_count: u64) -> Result<(), ImageBuildError> {
        add_to_total(&mut self.compressed_bytes, byte_count, MAX_IMAGE_BYTES, "32 GiB")
    }

    pub fn add_entry(&mut self) -> Result<(), ImageBuildError> {
        add_to_total(&mut self.entry_count, 1, MAX_ENTRY_COUNT, "2 million entries")
    }

    pub fn add_uncompressed_bytes(&mut self, byte_count: u64) -> Result<(), ImageBuildError> {
        add_to_total(&mut self.uncompressed_bytes, byte_count, MAX_IMAGE_BYTES, "32 GiB")?;
        let max_bytes = (self.compressed_bytes * MAX_COMPRESSION_RATIO).max(RATIO_THRESHOLD_BYTES);
        if self.uncompressed_bytes > max_bytes {
            let limit = "over 1 GiB uncompressed, and 100 times its compressed size";
            return Err(ImageBuildError::LimitExceeded(limit));
        }
        Ok(())
    }

    /// Counts a path that is stored or resolved, which bounds both memory and time.
    pub fn add_path(&mut self, length: usize) -> Result<(), ImageBuildError> {
        let byte_count = length as u64 + 1;
        add_to_total(&mut self.path_bytes, byte_count, MAX_TOTAL_PATH_BYTES, "1 GiB of paths")
    }
}

fn add_to_total(
    total: &mut u64,
    amount: u64,
    max_total: u64,
    limit_description: &'static str,
) -> Result<(), ImageBuildError> {
    *total = total.saturating_add(amount);
    (*total <= max_total).ok_or(ImageBuildError::LimitExceeded(limit_description))
}
