//! Assigns each entry its offsets on the drive, and encodes inodes and directories.

use std::collections::HashMap;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::entry::{DriveContent, DriveEntry};
use super::format::{
    BLOCK_BYTES, DIRENT_BYTES, FORMAT_EXTENDED, FORMAT_INLINE, INODE_BYTES, INODE_SLOT_BYTES,
    ROOT_INODE_FIELD_OFFSET, SUPERBLOCK_BYTES, SUPERBLOCK_MAGIC, SUPERBLOCK_OFFSET,
};

/// A file name, and the index of the entry that owns its inode.
type Dirent<'a> = (&'a [u8], usize);

pub struct DriveLayout<'a> {
    pub entries: &'a [DriveEntry],
    /// Parallel to `entries`.
    pub inodes: Vec<InodeLayout<'a>>,
    pub drive_bytes: u64,
}

#[derive(Default)]
pub struct InodeLayout<'a> {
    /// The entry's own index or, for a hard link, the index of its target.
    pub target_index: usize,
    pub offset: u64,
    /// `None` if the content is inline, directly after the inode.
    pub first_block: Option<u64>,
    /// The children of a directory, sorted by name.
    dirents: Vec<Dirent<'a>>,
    link_count: u32,
    content_bytes: u64,
}

impl<'a> DriveLayout<'a> {
    /// `entries` must be sorted by [`make_sort_key`], which puts the root first.
    pub fn new(entries: &'a [DriveEntry]) -> io::Result<Self> {
        let mut inodes = build_directory_tree(entries)?;
        let mut end_offset = SUPERBLOCK_OFFSET + SUPERBLOCK_BYTES;
        for (entry, inode) in entries.iter().zip(&mut inodes) {
            inode.dirents.sort_unstable();
            inode.content_bytes = match &entry.content {
                DriveContent::Directory => compute_directory_bytes(&inode.dirents),
                DriveContent::Symlink(target) => target.as_os_str().len() as u64,
                DriveContent::HostFile(_, size) | DriveContent::FileRange { size, .. } => *size,
                DriveContent::Bytes(bytes) => bytes.len() as u64,
                DriveContent::HardLink(_) => continue,
            };
            let is_inline = (1..=BLOCK_BYTES - INODE_BYTES).contains(&inode.content_bytes);
            // The block number is assigned below, once the size of the inode area is known.
            inode.first_block = (!is_inline).then_some(0);
            let length = INODE_BYTES + if is_inline { inode.content_bytes } else { 0 };
            // An inode and its inline content must not cross a block boundary.
            if end_offset % BLOCK_BYTES + length > BLOCK_BYTES {
                end_offset = end_offset.next_multiple_of(BLOCK_BYTES);
            }
            inode.offset = end_offset;
            let has_own_block =
                matches!(entry.content, DriveContent::Directory) && !is_nested(&entry.path);
            let alignment = if has_own_block { BLOCK_BYTES } else { INODE_SLOT_BYTES };
            end_offset = (inode.offset + length).next_multiple_of(alignment);
        }
        let mut next_block = end_offset.div_ceil(BLOCK_BYTES);
        for inode in inodes.iter_mut().filter(|inode| inode.first_block.is_some()) {
            inode.first_block = Some(next_block);
            next_block += inode.content_bytes.div_ceil(BLOCK_BYTES);
        }
        Ok(Self { entries, inodes, drive_bytes: next_block * BLOCK_BYTES })
    }

    /// Omits the real inode and block counts, which would make the first block differ between drives.
    pub fn encode_superblock(&self) -> Vec<u8> {
        let root_inode_number = (self.inodes[0].offset / INODE_SLOT_BYTES) as u16;
        let mut bytes = vec![0; (SUPERBLOCK_OFFSET + SUPERBLOCK_BYTES) as usize];
        let fields = &mut bytes[SUPERBLOCK_OFFSET as usize..];
        fields[..4].copy_from_slice(&SUPERBLOCK_MAGIC.to_le_bytes());
        fields[12] = BLOCK_BYTES.ilog2() as u8;
        fields[ROOT_INODE_FIELD_OFFSET..][..2].copy_from_slice(&root_inode_number.to_le_bytes());
        fields[36..40].copy_from_slice(&u32::MAX.to_le_bytes());
        bytes
    }

    pub fn encode_inode(&self, index: usize) -> Vec<u8> {
        let entry = &self.entries[index];
        let inode = &self.inodes[index];
        let (seconds, nanoseconds) = entry.modified_time;
        let (mode_type, _) = encode_file_type(&entry.content);
        let fields: [&[u8]; 13] = [
            &(FORMAT_EXTENDED | inode.first_block.map_or(FORMAT_INLINE, |_| 0)).to_le_bytes(),
            &[0; 2],
            &(mode_type | entry.permissions).to_le_bytes(),
            &[0; 2],
            &inode.content_bytes.to_le_bytes(),
            &(inode.first_block.unwrap_or(0) as u32).to_le_bytes(),
            &(index as u32).to_le_bytes(),
            &entry.owner.to_le_bytes(),
            &entry.group.unwrap_or(entry.owner).to_le_bytes(),
            &seconds.to_le_bytes(),
            &nanoseconds.to_le_bytes(),
            &inode.link_count.to_le_bytes(),
            &[0; 16],
        ];
        fields.concat()
    }

    pub fn encode_directory(&self, index: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        for block in split_into_blocks(&self.inodes[index].dirents) {
            bytes.resize(bytes.len().next_multiple_of(BLOCK_BYTES as usize), 0);
            let mut name_offset = block.len() * DIRENT_BYTES;
            for (name, child_index) in block {
                let (_, dirent_type) = encode_file_type(&self.entries[*child_index].content);
                bytes.extend((self.inodes[*child_index].offset / INODE_SLOT_BYTES).to_le_bytes());
                bytes.extend((name_offset as u16).to_le_bytes());
                bytes.extend([dirent_type, 0]);
                name_offset += name.len();
            }
            bytes.extend(block.iter().flat_map(|(name, _)| *name));
        }
        bytes
    }
}

/// Orders top-level paths before nested ones, and each group by its bytes.
pub fn make_sort_key(path: &Path) -> (bool, &[u8]) {
    (is_nested(path), path.as_os_str().as_bytes())
}

fn is_nested(path: &Path) -> bool {
    path.as_os_str().as_bytes().contains(&b'/')
}

/// Adds each entry to its parent directory, and counts the links to each inode.
fn build_directory_tree(entries: &[DriveEntry]) -> io::Result<Vec<InodeLayout<'_>>> {
    let mut inodes: Vec<_> = entries.iter().map(|_| InodeLayout::default()).collect();
    let mut directory_indexes: HashMap<&Path, usize> = HashMap::new();
    for (index, DriveEntry { path, content, .. }) in entries.iter().enumerate() {
        let make_error = |reason: &str| io::Error::other(format!("{path:?} {reason}"));
        let parent_index =
            path.parent().map_or(Some(0), |parent| directory_indexes.get(parent).copied());
        let parent_index = parent_index.ok_or_else(|| make_error("has no parent directory"))?;
        let target_index = match content {
            DriveContent::HardLink(target) => find_link_target(entries, target)
                .ok_or_else(|| make_error("is a hard link whose target is not a file"))?,
            _ => index,
        };
        inodes[index].target_index = target_index;
        let mut add_dirent = |directory_index: usize, name, inode_index: usize| {
            inodes[directory_index].dirents.push((name, inode_index));
            inodes[inode_index].link_count += 1;
        };
        if let Some(name) = path.file_name() {
            add_dirent(parent_index, name.as_bytes(), target_index);
        }
        if let DriveContent::Directory = content {
            directory_indexes.insert(path, index);
            add_dirent(index, b".", index);
            add_dirent(index, b"..", parent_index);
        }
    }
    Ok(inodes)
}

fn find_link_target(entries: &[DriveEntry], path: &Path) -> Option<usize> {
    let sort_key = make_sort_key(path);
    let index = entries.binary_search_by_key(&sort_key, |entry| make_sort_key(&entry.path)).ok()?;
    match entries[index].content {
        DriveContent::Directory | DriveContent::HardLink(_) => None,
        _ => Some(index),
    }
}

/// Returns the `S_IFMT` bits of the mode, and the file type of a dirent.
fn encode_file_type(content: &DriveContent) -> (u16, u8) {
    match content {
        DriveContent::Directory => (0o040_000, 2),
        DriveContent::Symlink(_) => (0o120_000, 7),
        _ => (0o100_000, 1),
    }
}

fn compute_dirent_bytes((name, _): &Dirent<'_>) -> u64 {
    (DIRENT_BYTES + name.len()) as u64
}

/// Every block but the last is padded to `BLOCK_BYTES`.
fn compute_directory_bytes(dirents: &[Dirent<'_>]) -> u64 {
    let mut total_bytes: u64 = 0;
    for block in split_into_blocks(dirents) {
        let used_bytes: u64 = block.iter().map(compute_dirent_bytes).sum();
        total_bytes = total_bytes.next_multiple_of(BLOCK_BYTES) + used_bytes;
    }
    total_bytes
}

fn split_into_blocks<'a>(mut dirents: &'a [Dirent<'a>]) -> impl Iterator<Item = &'a [Dirent<'a>]> {
    std::iter::from_fn(move || {
        let mut used_bytes = 0;
        let block_dirents = dirents.iter().take_while(|dirent| {
            used_bytes += compute_dirent_bytes(dirent);
            used_bytes <= BLOCK_BYTES
        });
        dirents.split_off(..block_dirents.count()).filter(|block| !block.is_empty())
    })
}
