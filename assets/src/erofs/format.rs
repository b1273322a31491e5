//! Constants of the on-disk format.

pub const BLOCK_BYTES: u64 = 4096;

pub const SUPERBLOCK_OFFSET: u64 = 1024;
pub const SUPERBLOCK_BYTES: u64 = 128;
pub const SUPERBLOCK_MAGIC: u32 = 0xe0f5_e1e2;
/// The offset of the 16-bit `root_nid` field in the superblock.
pub const ROOT_INODE_FIELD_OFFSET: usize = 14;

/// The size of an extended inode, which is the only kind that is written.
pub const INODE_BYTES: u64 = 64;
/// An inode's number is its byte offset divided by this.
pub const INODE_SLOT_BYTES: u64 = 32;
/// The `i_format` bit of an extended inode.
pub const FORMAT_EXTENDED: u16 = 1;
/// The `i_format` bits of an inode that is directly followed by its content.
pub const FORMAT_INLINE: u16 = 2 << 1;

pub const DIRENT_BYTES: usize = 12;
