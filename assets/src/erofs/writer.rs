//! Writes a drive with several threads.

use std::fs::File;
use std::num::NonZero;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, panic, thread};

use alibi_schemas::error::IoContext;

use super::content_index::ContentIndex;
use super::entry::{DriveContent, DriveEntry};
use super::file_ranges::{BlockCopier, ReadAheadBuffer};
use super::format::{BLOCK_BYTES, INODE_BYTES};
use super::layout::{DriveLayout, make_sort_key};
use super::write_buffer::WriteBuffer;

/// The number of consecutive entries that a thread claims at a time, so that it can coalesce writes.
const BATCH_ENTRY_COUNT: usize = 256;
/// The kernel serializes writes to one file, so more threads would only block.
const MAX_THREAD_COUNT: usize = 8;

/// Writes `entries` and a root directory to `drive`, which must be empty.
pub fn write_drive(mut entries: Vec<DriveEntry>, drive: &File) -> io::Result<ContentIndex> {
    entries.push(DriveEntry::new("", DriveContent::Directory, 0o755));
    entries
        .sort_unstable_by(|left, right| make_sort_key(&left.path).cmp(&make_sort_key(&right.path)));
    let layout = DriveLayout::new(&entries)?;
    drive.set_len(layout.drive_bytes)?;
    drive.write_all_at(&layout.encode_superblock(), 0)?;

    let next_index = AtomicUsize::new(0);
    let cursor = Mutex::new(drive);
    let run_worker = || {
        let mut writer = BatchWriter {
            inode_buffer: WriteBuffer::new(drive, &cursor),
            block_buffer: WriteBuffer::new(drive, &cursor),
            block_copier: BlockCopier::new(&cursor),
            read_buffer: ReadAheadBuffer::default(),
        };
        loop {
            let start = next_index.fetch_add(BATCH_ENTRY_COUNT, Ordering::Relaxed);
            if start >= entries.len() {
                return Ok(());
            }
            let batch = start..entries.len().min(start + BATCH_ENTRY_COUNT);
            if let Err(error) = write_batch(&layout, batch, &mut writer) {
                // Stops the other workers.
                next_index.store(entries.len(), Ordering::Relaxed);
                return Err(error);
            }
        }
    };
    let cpu_count = thread::available_parallelism().map_or(1, NonZero::get);
    let batch_count = entries.len().div_ceil(BATCH_ENTRY_COUNT);
    let thread_count = cpu_count.min(MAX_THREAD_COUNT).min(batch_count);
    thread::scope(|scope| {
        let workers: Vec<_> = (1..thread_count).map(|_| scope.spawn(run_worker)).collect();
        let mut result = run_worker();
        for worker in workers {
            result = result.and(worker.join().unwrap_or_else(|cause| panic::resume_unwind(cause)));
        }
        result
    })?;
    let offsets = entries.iter().zip(&layout.inodes).filter_map(|(entry, inode)| {
        let block_offset = inode.first_block.map(|block| block * BLOCK_BYTES);
        Some((entry.content_id?, block_offset.unwrap_or(inode.offset + INODE_BYTES)))
    });
    Ok(ContentIndex::from_offsets(offsets.collect()))
}

/// The buffers of one thread.
struct BatchWriter<'a> {
    inode_buffer: WriteBuffer<'a>,
    block_buffer: WriteBuffer<'a>,
    block_copier: BlockCopier<'a>,
    read_buffer: ReadAheadBuffer<'a>,
}

/// A batch owns one contiguous range of the inode area and one of the data blocks.
fn write_batch<'a>(
    layout: &DriveLayout<'a>,
    batch: Range<usize>,
    writer: &mut BatchWriter<'a>,
) -> io::Result<()> {
    let BatchWriter { inode_buffer, block_buffer, block_copier, read_buffer } = writer;
    for index in batch {
        let inode = &layout.inodes[index];
        if inode.target_index != index {
            continue;
        }
        inode_buffer.skip_to(inode.offset)?;
        inode_buffer.append_bytes(&layout.encode_inode(index));
        let buffer = match inode.first_block {
            Some(block) => {
                block_buffer.skip_to(block * BLOCK_BYTES)?;
                &mut *block_buffer
            }
            None => &mut *inode_buffer,
        };
        match &layout.entries[index].content {
            DriveContent::Directory => buffer.append_bytes(&layout.encode_directory(index)),
            DriveContent::Symlink(target) => {
                buffer.append_bytes(target.as_os_str().as_encoded_bytes());
            }
            DriveContent::Bytes(bytes) => buffer.append_bytes(bytes),
            DriveContent::HostFile(source, size) => {
                buffer.copy_file(source, *size).with_path("copy", source)?;
            }
            DriveContent::FileRange { file, offset, size } => {
                let range = *offset..offset + size;
                match inode.first_block {
                    None => buffer.append_bytes(read_buffer.read_range(file, range)?),
                    Some(block) if offset % BLOCK_BYTES == 0 => {
                        // Otherwise the buffer would pad these blocks with zeros.
                        buffer.flush()?;
                        block_copier.queue_copy(file, range, block * BLOCK_BYTES)?;
                    }
                    Some(_) => buffer.copy_range(file, *offset, *size)?,
                }
            }
            DriveContent::HardLink(_) => {}
        }
    }
    block_copier.flush()?;
    inode_buffer.flush()?;
    block_buffer.flush()
}
