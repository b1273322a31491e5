//! The image tests check drives with erofs-utils, and the end-to-end tests mount them.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use super::{BLOCK_BYTES, ContentIndex, DriveContent, DriveEntry, DriveReader, write_drive};

#[test]
fn drives_with_the_same_top_level_directory_have_the_same_first_block() {
    let read_first_block = |file_count: usize| {
        let mut entries = vec![DriveEntry::new("top", DriveContent::Directory, 0o755)];
        for index in 0..file_count {
            let content = DriveContent::Bytes(vec![7; index]);
            entries.push(DriveEntry::new(format!("top/{index}"), content, 0o644));
        }
        let drive = tempfile::tempfile().unwrap();
        write_drive(entries, &drive).unwrap();
        let mut block = vec![0; BLOCK_BYTES as usize];
        drive.read_exact_at(&mut block, 0).unwrap();
        block
    };
    assert_eq!(read_first_block(0), read_first_block(5000));
}

#[test]
fn reader_returns_each_written_file() {
    let make_content = |index: usize| vec![index as u8; index * 7];
    let mut entries = vec![
        DriveEntry::new("top", DriveContent::Directory, 0o755),
        DriveEntry::new("link", DriveContent::Symlink("top".into()), 0o777),
    ];
    for index in 0..1500 {
        let content = DriveContent::Bytes(make_content(index));
        entries.push(DriveEntry::new(format!("top/{index}"), content, 0o644));
    }
    let drive = tempfile::NamedTempFile::new().unwrap();
    write_drive(entries, drive.as_file()).unwrap();

    let mut reader = DriveReader::open(drive.path()).unwrap();
    for index in 0..1500 {
        let inode = reader.find_inode(format!("/top/{index}").as_bytes()).unwrap().unwrap();
        let mut bytes = Vec::new();
        reader.open_content(inode).unwrap().read_to_end(&mut bytes).unwrap();
        assert_eq!(bytes, make_content(index));
    }
    for missing_path in ["/top/1500", "/top/1/x", "/link/1"] {
        assert!(reader.find_inode(missing_path.as_bytes()).unwrap().is_none());
    }
}

#[test]
fn sparse_file_stays_sparse() {
    const FILE_BYTES: u64 = 48 << 20;
    let source = tempfile::NamedTempFile::new().unwrap();
    source.as_file().set_len(FILE_BYTES).unwrap();
    for offset in [5000, FILE_BYTES / 2] {
        source.as_file().write_all_at(b"data", offset).unwrap();
    }
    let content = DriveContent::HostFile(source.path().into(), FILE_BYTES);
    let drive = tempfile::NamedTempFile::new().unwrap();
    write_drive(vec![DriveEntry::new("sparse", content, 0o644)], drive.as_file()).unwrap();
    assert!(drive.as_file().metadata().unwrap().blocks() * 512 < FILE_BYTES / 8);

    let mut reader = DriveReader::open(drive.path()).unwrap();
    let inode = reader.find_inode(b"/sparse").unwrap().unwrap();
    let mut bytes = Vec::new();
    reader.open_content(inode).unwrap().read_to_end(&mut bytes).unwrap();
    assert!(bytes == std::fs::read(source.path()).unwrap());
}

/// Each generation edits, deletes and adds files, and copies the others from the previous drive.
#[test]
fn drive_from_a_previous_drive_equals_one_from_the_content() {
    let mut random = fastrand::Rng::with_seed(23);
    let mut files = std::collections::BTreeMap::new();
    let mut previous_drive = None;
    for generation in 0..6 {
        for _ in 0..if generation == 0 { 700 } else { 30 } {
            files.remove(&random.u16(..900));
            let size = random.choice([0, 1, 4032, 4033, 4096, 8192, random.clone().usize(..9000)]);
            let id = random.u128(..).to_le_bytes();
            let content = id.repeat(600)[..size.unwrap()].to_vec();
            files.insert(random.u16(..900), (id, content));
        }
        let write_files = |source: &Option<(Arc<File>, ContentIndex)>| {
            let entries = files.iter().map(|(name, (id, bytes))| {
                let copied_content = source.as_ref().and_then(|(file, index)| {
                    let (offset, size) = (index.find_offset(*id)?, bytes.len() as u64);
                    Some(DriveContent::FileRange { file: file.clone(), offset, size })
                });
                let content = copied_content.unwrap_or(DriveContent::Bytes(bytes.clone()));
                DriveEntry {
                    content_id: Some(*id),
                    ..DriveEntry::new(name.to_string(), content, 0o644)
                }
            });
            let drive = tempfile::NamedTempFile::new().unwrap();
            let index = write_drive(entries.collect(), drive.as_file()).unwrap();
            assert!(files.values().all(|(id, _)| index.find_offset(*id).is_some()));
            (std::fs::read(drive.path()).unwrap(), (Arc::new(drive.into_file()), index))
        };
        let (bytes, drive) = write_files(&previous_drive);
        assert!(bytes == write_files(&None).0, "generation {generation}");
        previous_drive = Some(drive);
    }
}
