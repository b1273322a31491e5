//! Read-only drives in the uncompressed EROFS format, which the kernel's fs/erofs/erofs_fs.h defines.
//!
//! The first block holds only the superblock and the root directory, and each top-level directory
//! has a block of its own. Two drives with the same top-level directories therefore have the same
//! first block, and one can replace the other under a mounted filesystem that has read no further.
//! This lets a template mount its inputs drive before the inputs are known.

mod content_index;
mod entry;
mod file_ranges;
mod format;
mod layout;
mod reader;
#[cfg(test)]
mod tests;
mod write_buffer;
mod writer;

pub use content_index::{ContentId, ContentIndex};
pub use entry::{DriveContent, DriveEntry};
pub use format::BLOCK_BYTES;
pub use reader::{DriveInode, DriveReader};
pub use writer::write_drive;
