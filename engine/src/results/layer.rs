//! Writes the root filesystem after an image setup as a tar file: the image, with the current
//! content of the directories that the setup could change.

use std::collections::HashMap;
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::path::Path;

use alibi_assets::erofs::{DriveInode, DriveReader};
use alibi_schemas::WORKSPACE;
use alibi_schemas::error::IoContext;
use alibi_schemas::manifest::SetupStage;
use alibi_schemas::wire::ListingEntry;
use fs_err::File;
use tar::{Builder, EntryType, Header};

use super::fetch::{
    Collector, GuestEntry, Result, as_path, build_unreadable_error, is_unchanged, join_path,
};
use crate::request::SETUP_DIRECTORIES;

const MAX_BATCHED_FILE_BYTES: u64 = 32 << 20;

struct LayerWriter {
    archive: Builder<BufWriter<File>>,
    /// The first path of each image file, by inode. Later paths become hard links to it.
    image_paths_by_inode: HashMap<u64, Vec<u8>>,
    /// The first path of each file that the setup created, by inode.
    new_paths_by_inode: HashMap<u64, Vec<u8>>,
}

pub(super) fn write_layer(collector: &mut Collector<'_, '_>, layer_path: &Path) -> Result<()> {
    let mut writer = LayerWriter {
        archive: Builder::new(BufWriter::new(File::create(layer_path)?)),
        image_paths_by_inode: HashMap::new(),
        new_paths_by_inode: HashMap::new(),
    };
    writer
        .add_read_only_directories(collector.base_files().image_drive())
        .with_path("copy the image to", layer_path)?;
    for directory in SETUP_DIRECTORIES {
        writer.add_guest_tree(collector, directory, 0, |_| true)?;
    }
    let policy = collector.policy;
    if policy.stage() == Some(SetupStage::Dependencies) {
        let paths = policy.dependency_paths();
        for directory in [WORKSPACE, &policy.user().home] {
            writer.add_guest_tree(collector, directory, policy.user().id, |entry| {
                let path = as_path(&entry.path);
                paths.is_in_output(path) || entry.is_directory() && paths.can_contain_output(path)
            })?;
        }
    }
    Ok(writer.archive.into_inner()?.flush()?)
}

/// Root can own the file in the image, so all users get its creator's read and execute permission.
fn build_new_header(entry: &ListingEntry, owner: u32) -> Header {
    let permissions = if entry.mode & 0o100 != 0 { 0o755 } else { 0o644 };
    let mut header = build_header(entry.mode & libc::S_IFMT | permissions, entry.size, owner);
    header.set_mtime(entry.mtime_seconds.max(0).cast_unsigned());
    header
}

fn build_header(mode: u32, size: u64, owner: u32) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(match mode & libc::S_IFMT {
        libc::S_IFDIR => EntryType::Directory,
        libc::S_IFLNK => EntryType::Symlink,
        _ => EntryType::Regular,
    });
    header.set_size(if header.entry_type().is_file() { size } else { 0 });
    header.set_mode(mode & 0o7777);
    header.set_uid(owner.into());
    header.set_gid(owner.into());
    header
}

fn append_hard_link(
    archive: &mut Builder<impl Write>,
    mut header: Header,
    path: &[u8],
    target_path: &[u8],
) -> io::Result<()> {
    header.set_entry_type(EntryType::Link);
    header.set_size(0);
    archive.append_link(&mut header, as_path(&path[1..]), as_path(&target_path[1..]))
}

impl LayerWriter {
    /// Adds all of `image` except [`SETUP_DIRECTORIES`].
    fn add_read_only_directories(&mut self, image: &mut DriveReader) -> io::Result<()> {
        let mut pending_directories = vec![Vec::new()];
        while let Some(directory) = pending_directories.pop() {
            let Some(directory_inode) = image.find_inode(&directory)? else { continue };
            let paths: Vec<_> = image
                .list_names(directory_inode)?
                .map(|name| join_path(&directory, name))
                .collect();
            for path in paths {
                if SETUP_DIRECTORIES.iter().any(|setup_path| setup_path.as_bytes() == path) {
                    continue;
                }
                let inode = image.find_inode(&path)?.ok_or(ErrorKind::NotFound)?;
                self.add_image_entry(image, &path, inode)?;
                if inode.is_directory() {
                    pending_directories.push(path);
                }
            }
        }
        Ok(())
    }

    /// Adds the tree at `root`, owned by `owner`. `select` decides which paths are added, and a
    /// directory that it rejects is not entered.
    fn add_guest_tree(
        &mut self,
        collector: &mut Collector<'_, '_>,
        root: &str,
        owner: u32,
        select: impl Fn(&GuestEntry) -> bool,
    ) -> Result<()> {
        let mut pending_directories = vec![Vec::from(root)];
        let mut small_files = Vec::new();
        while let Some(directory) = pending_directories.pop() {
            let header = build_header(libc::S_IFDIR | 0o755, 0, owner);
            self.append_entry(&directory, header, io::empty())?;
            for listing_entry in collector.list_directory(&directory)? {
                let entry = GuestEntry::new(&directory, &listing_entry);
                if !select(&entry) {
                    continue;
                }
                let image = collector.base_files().image_drive();
                match (entry.mode & libc::S_IFMT, image.find_inode(&entry.path)?) {
                    (libc::S_IFDIR, _) => pending_directories.push(entry.path),
                    (_, Some(inode)) if is_unchanged(inode, &listing_entry) => {
                        self.add_image_entry(image, &entry.path, inode)?;
                    }
                    (libc::S_IFREG | libc::S_IFLNK, _) => {
                        let header = build_new_header(&listing_entry, owner);
                        if entry.size <= MAX_BATCHED_FILE_BYTES {
                            small_files.push((entry, listing_entry.inode, header));
                        } else if !self.link_known_file(
                            &entry.path,
                            listing_entry.inode,
                            &header,
                        )? {
                            self.add_large_file(collector, &entry, header)?;
                        }
                    }
                    _ => {}
                }
            }
        }
        // One round trip for each of many thousands of files would dominate the setup's duration.
        let entries: Vec<_> = small_files.iter().map(|(entry, ..)| entry).collect();
        collector.read_files(&entries, |_, index, content| {
            let (entry, inode, header) = &small_files[index];
            let content = content.map_err(|_| build_unreadable_error(&entry.path))?;
            if !self.link_known_file(&entry.path, *inode, header)? {
                self.append_entry(&entry.path, header.clone(), &*content)?;
            }
            Ok(())
        })
    }

    /// Adds a hard link and returns true if the regular file `inode` has been added before.
    fn link_known_file(&mut self, path: &[u8], inode: u64, header: &Header) -> io::Result<bool> {
        if !header.entry_type().is_file() {
            return Ok(false);
        }
        let first_path = self.new_paths_by_inode.entry(inode).or_insert_with(|| path.into());
        if first_path == path {
            return Ok(false);
        }
        append_hard_link(&mut self.archive, header.clone(), path, first_path).map(|()| true)
    }

    fn add_large_file(
        &mut self,
        collector: &mut Collector<'_, '_>,
        entry: &GuestEntry,
        mut header: Header,
    ) -> Result<()> {
        let path = &entry.path;
        // The file is streamed, because an agent's executable can exceed `MAX_CONTENT_BYTES`.
        let mut entry_writer = self.archive.append_writer(&mut header, as_path(&path[1..]))?;
        let mut offset = 0;
        while offset < entry.size {
            let chunk = collector.read_at(path, offset)?;
            if chunk.is_empty() {
                return Err(build_unreadable_error(path));
            }
            entry_writer.write_all(&chunk)?;
            offset += chunk.len() as u64;
        }
        Ok(entry_writer.finish()?)
    }

    fn add_image_entry(
        &mut self,
        image: &DriveReader,
        path: &[u8],
        inode: DriveInode,
    ) -> io::Result<()> {
        let mut header = build_header(inode.mode, inode.size, inode.owner.0);
        header.set_gid(inode.owner.1.into());
        header.set_mtime(inode.modified_time.0.max(0).cast_unsigned());
        if let Some(first_path) = self.image_paths_by_inode.get(&inode.inode) {
            return append_hard_link(&mut self.archive, header, path, first_path);
        }
        self.image_paths_by_inode.insert(inode.inode, path.into());
        self.append_entry(path, header, image.open_content(inode)?)
    }

    /// For a symbolic link, `content` is its target.
    fn append_entry(
        &mut self,
        path: &[u8],
        mut header: Header,
        mut content: impl Read,
    ) -> io::Result<()> {
        let relative_path = as_path(&path[1..]);
        if !header.entry_type().is_symlink() {
            let size = header.size()?;
            return self.archive.append_data(&mut header, relative_path, content.take(size));
        }
        let mut target = Vec::new();
        content.read_to_end(&mut target)?;
        self.archive.append_link(&mut header, relative_path, as_path(&target))
    }
}
