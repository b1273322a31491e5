//! Reads a drive that `write_drive` wrote. Guests cannot modify these drives, so they are trusted.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use alibi_schemas::error::IoContext;

use super::format::{
    BLOCK_BYTES, DIRENT_BYTES, FORMAT_EXTENDED, FORMAT_INLINE, INODE_BYTES, INODE_SLOT_BYTES,
    ROOT_INODE_FIELD_OFFSET, SUPERBLOCK_OFFSET,
};

/// Maps each name in a directory to its inode number.
type DirectoryIndex = HashMap<Vec<u8>, u64>;

/// Looks up and reads the files of one drive.
pub struct DriveReader {
    file: File,
    path: PathBuf,
    root_inode: u64,
    /// The directories that have been read, by inode number.
    directories: HashMap<u64, DirectoryIndex>,
}

/// The attributes of a file, directory or symlink on a drive.
#[derive(Clone, Copy, Debug)]
pub struct DriveInode {
    pub mode: u32,
    pub size: u64,
    /// The inode number.
    pub inode: u64,
    /// The user id and the group id.
    pub owner: (u32, u32),
    /// The mtime, as Unix seconds and nanoseconds.
    pub modified_time: (i64, u32),
    content_offset: u64,
}

impl DriveInode {
    pub fn is_file(&self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFREG
    }

    pub fn is_directory(&self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFDIR
    }
}

impl DriveReader {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = fs_err::File::open(path)?.into_file();
        let mut root_field = [0; 2];
        let offset = SUPERBLOCK_OFFSET + ROOT_INODE_FIELD_OFFSET as u64;
        file.read_exact_at(&mut root_field, offset).with_path("read", path)?;
        let root_inode = u16::from_le_bytes(root_field).into();
        Ok(Self { file, path: path.into(), root_inode, directories: HashMap::new() })
    }

    /// Returns another reader of the same drive, which may have been unlinked. The two share a file
    /// position, so only one of them may use [`Self::open_content`].
    pub fn try_clone(&self) -> io::Result<Self> {
        let file = self.file.try_clone().with_path("duplicate the descriptor of", &self.path)?;
        Ok(Self { file, path: self.path.clone(), directories: HashMap::new(), ..*self })
    }

    /// Returns the first `max_bytes` of the content of `inode`, without using the file position.
    pub fn read_prefix(&self, inode: DriveInode, max_bytes: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; inode.size.min(max_bytes) as usize];
        self.file.read_exact_at(&mut bytes, inode.content_offset).with_path("read", &self.path)?;
        Ok(bytes)
    }

    /// Looks up `path` without following symlinks.
    pub fn find_inode(&mut self, path: &[u8]) -> io::Result<Option<DriveInode>> {
        let mut inode_number = self.root_inode;
        for name in path.split(|byte| *byte == b'/').filter(|name| !name.is_empty()) {
            match self.load_directory(inode_number)?.get(name) {
                Some(child_number) => inode_number = *child_number,
                None => return Ok(None),
            }
        }
        read_inode(&self.file, inode_number).with_path("read", &self.path).map(Some)
    }

    /// Lists the children of `directory` in arbitrary order, without `.` and `..`.
    pub fn list_names(
        &mut self,
        directory: DriveInode,
    ) -> io::Result<impl Iterator<Item = &Vec<u8>>> {
        let names = self.load_directory(directory.inode)?.keys();
        Ok(names.filter(|name| !matches!(&name[..], b"." | b"..")))
    }

    /// The returned reader shares the drive's file position, so use only one at a time.
    pub fn open_content(&self, inode: DriveInode) -> io::Result<impl Read> {
        let position = SeekFrom::Start(inode.content_offset);
        (&self.file).seek(position).with_path("seek in", &self.path)?;
        Ok((&self.file).take(inode.size))
    }

    fn load_directory(&mut self, inode_number: u64) -> io::Result<&DirectoryIndex> {
        Ok(match self.directories.entry(inode_number) {
            Entry::Occupied(cached) => cached.into_mut(),
            Entry::Vacant(vacant) => {
                let index = read_directory(&self.file, inode_number);
                vacant.insert(index.with_path("read", &self.path)?)
            }
        })
    }
}

/// Returns an empty index if the inode is not a directory.
fn read_directory(drive: &File, inode_number: u64) -> io::Result<DirectoryIndex> {
    let inode = read_inode(drive, inode_number)?;
    let mut bytes = vec![0; if inode.is_directory() { inode.size as usize } else { 0 }];
    drive.read_exact_at(&mut bytes, inode.content_offset)?;
    let mut index = DirectoryIndex::new();
    for block in bytes.chunks(BLOCK_BYTES as usize) {
        let names_offset = decode_integer(block, 8, 2) as usize;
        let mut name_end = block.len();
        for dirent in block[..names_offset].rchunks(DIRENT_BYTES) {
            let name_start = decode_integer(dirent, 8, 2) as usize;
            let padded_name = &block[name_start..name_end];
            let name = padded_name.split(|byte| *byte == 0).next().unwrap_or_default();
            index.insert(name.to_vec(), decode_integer(dirent, 0, 8));
            name_end = name_start;
        }
    }
    Ok(index)
}

fn read_inode(drive: &File, inode_number: u64) -> io::Result<DriveInode> {
    let inode_offset = inode_number * INODE_SLOT_BYTES;
    let mut fields = [0; INODE_BYTES as usize];
    drive.read_exact_at(&mut fields, inode_offset)?;
    let decode_field = |offset, size| decode_integer(&fields, offset, size);
    let is_inline = decode_field(0, 2) as u16 & !FORMAT_EXTENDED == FORMAT_INLINE;
    let content_offset =
        if is_inline { inode_offset + INODE_BYTES } else { decode_field(16, 4) * BLOCK_BYTES };
    Ok(DriveInode {
        mode: decode_field(4, 2) as u32,
        size: decode_field(8, 8),
        inode: inode_number,
        owner: (decode_field(24, 4) as u32, decode_field(28, 4) as u32),
        modified_time: (decode_field(32, 8).cast_signed(), decode_field(40, 4) as u32),
        content_offset,
    })
}

/// Decodes the little-endian integer of `size` bytes at `offset`.
fn decode_integer(bytes: &[u8], offset: usize, size: usize) -> u64 {
    bytes[offset..offset + size].iter().rfold(0, |value, byte| value << 8 | u64::from(*byte))
}
