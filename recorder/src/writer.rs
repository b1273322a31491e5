//! Appends events, blobs and signatures to a run directory.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use alibi_schemas::error::IoContext;
use alibi_schemas::{BlobRef, EventKind, EventSource, RunEnd, Timestamp};

use crate::block::{BlockBuilder, encode_preamble, format_hash};
use crate::bodies::{read_chunked_body, should_chunk_body, write_chunked_body};
use crate::files::RunFiles;
use crate::layout::{CONTENT_DIRECTORY, EVENTS_FILE, SIGNATURES_FILE};
use crate::private_files::{create_private_file, ensure_private_directory};
use crate::reserve::DiskReserve;
use crate::signatures::ChainSigner;
use crate::{BlobPack, NewEvent, Result, RunReader};

/// Above this number of blob files, one `syncfs` is faster than an `fdatasync` of each.
const MAX_INDIVIDUAL_SYNC_COUNT: usize = 64;
const DISK_BLOCK_BYTES: usize = 4096;

struct PackFile {
    file: File,
    length: u64,
}

/// The only writer of a run. It holds an exclusive lock on the events file, which marks the run as
/// live until the writer is dropped or its process exits.
pub struct RunWriter {
    directory: PathBuf,
    events_file: File,
    block_builder: BlockBuilder,
    signatures_file: File,
    signer: ChainSigner,
    /// The number of events that the last signed chain head covers.
    signed_event_count: u64,
    packs: HashMap<BlobPack, PackFile>,
    /// The blob files to sync at the end. It stops growing once it exceeds
    /// `MAX_INDIVIDUAL_SYNC_COUNT`.
    unsynced_paths: Vec<PathBuf>,
    stored_bytes: u64,
    reserve: DiskReserve,
}

impl RunWriter {
    /// Creates the events and signatures files in `directory`, which must exist.
    pub(crate) fn create(directory: &Path, signer: ChainSigner) -> Result<Self> {
        let reserve =
            DiskReserve::allocate_in(directory).with_path("reserve disk space in", directory)?;

        let events_path = directory.join(EVENTS_FILE);
        let mut events_file = create_private_file(&events_path)?;
        events_file.lock().with_path("lock", &events_path)?;
        events_file.write_all(&encode_preamble()).with_path("write", &events_path)?;

        let signatures_path = directory.join(SIGNATURES_FILE);
        let mut signatures_file = create_private_file(&signatures_path)?;
        signatures_file.write_all(signer.certificate()).with_path("write", &signatures_path)?;

        Ok(Self {
            directory: directory.into(),
            events_file,
            block_builder: BlockBuilder::new().context("create the zstd compressor")?,
            signatures_file,
            signer,
            signed_event_count: 0,
            packs: HashMap::new(),
            unsynced_paths: Vec::new(),
            stored_bytes: 0,
            reserve,
        })
    }

    /// Renames the run directory to `new_path`. No blob file may have been stored yet.
    pub(crate) fn rename_directory(&mut self, new_path: PathBuf) -> Result<()> {
        fs_err::rename(&self.directory, &new_path)?;
        self.directory = new_path;
        Ok(())
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The number of bytes stored so far, with each blob file rounded up to a disk block.
    pub fn size(&self) -> u64 {
        self.stored_bytes
    }

    /// The number of appended events, which is the `seq` of the next one.
    pub fn event_count(&self) -> u64 {
        self.block_builder.finished_event_count()
            + u64::from(self.block_builder.pending_event_count())
    }

    /// Returns whether the filesystem is full, so that only the reserved space remains.
    pub fn is_storage_full(&self) -> bool {
        self.reserve.is_in_use()
    }

    /// Returns whether any appended event is still buffered.
    pub fn has_unflushed(&self) -> bool {
        !self.block_builder.is_empty()
    }

    /// Buffers `event`. Readers see it after a [`flush`](Self::flush), or once its block is full
    /// and another event is appended.
    pub fn append(&mut self, event: &NewEvent) -> Result<()> {
        if self.block_builder.is_full() {
            self.flush()?;
        }
        Ok(self.block_builder.push_event(event).with_path("record an event in", &self.directory)?)
    }

    /// Writes the buffered events as one block.
    pub fn flush(&mut self) -> Result<()> {
        if self.block_builder.is_empty() {
            return Ok(());
        }
        let block_size = self
            .block_builder
            .finish_block(|block| self.reserve.append_or_roll_back(&self.events_file, block))
            .with_path("write events to", &self.directory)?;
        self.stored_bytes += block_size as u64;
        Ok(())
    }

    /// Signs the flushed events, unless they are already signed.
    pub fn sign_chain_head(&mut self) -> Result<()> {
        if self.block_builder.finished_event_count() > self.signed_event_count {
            self.append_signature(false)?;
        }
        Ok(())
    }

    /// Flushes and signs. Returns the event count and the chain head, in hex.
    pub fn flush_and_sign(&mut self) -> Result<(u64, String)> {
        self.flush()?;
        self.sign_chain_head()?;
        Ok((
            self.block_builder.finished_event_count(),
            format_hash(self.block_builder.chain_head()),
        ))
    }

    fn append_signature(&mut self, is_seal: bool) -> Result<()> {
        let event_count = self.block_builder.finished_event_count();
        self.signer
            .sign_head(is_seal, event_count, self.block_builder.chain_head(), |record| {
                self.reserve.append_or_roll_back(&self.signatures_file, record)
            })
            .with_path("write a signature to", &self.directory)?;
        self.signed_event_count = event_count;
        Ok(())
    }

    /// Appends `bytes` to `pack`, and returns the reference for the event that follows.
    pub fn append_blob(&mut self, pack: BlobPack, bytes: &[u8]) -> Result<BlobRef> {
        let pack_file = match self.packs.entry(pack) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let path = self.directory.join(pack.file_name());
                let file = self.reserve.write_with_retry(|| create_private_file(&path))?;
                entry.insert(PackFile { file, length: 0 })
            }
        };
        let describe_write =
            || format!("write {}", self.directory.join(pack.file_name()).display());
        let size =
            u32::try_from(bytes.len()).map_err(io::Error::other).with_context(describe_write)?;
        self.reserve.append_or_roll_back(&pack_file.file, bytes).with_context(describe_write)?;
        let blob = BlobRef { hash: blake3::hash(bytes).into(), size, offset: pack_file.length };
        pack_file.length += u64::from(size);
        self.stored_bytes += u64::from(size);
        Ok(blob)
    }

    /// Stores a file version unless it is already stored, and returns its hash for
    /// [`RunReader::read_content`].
    pub fn store_content(&mut self, bytes: &[u8]) -> Result<String> {
        let hash = blake3::hash(bytes).to_string();
        self.write_blob_file(CONTENT_DIRECTORY, &hash, bytes)?;
        Ok(hash)
    }

    /// Reads what [`store_content`](Self::store_content) or [`store_body`](Self::store_body) has stored.
    pub fn read_content(&self, hash: &str) -> Result<Vec<u8>> {
        let hash = blake3::Hash::from_hex(hash).map_err(io::Error::other)?;
        match fs_err::read(self.content_path(&hash.to_hex())) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Ok(read_chunked_body(&RunFiles::new(&self.directory)?, hash)?.ok_or(error)?)
            }
            result => Ok(result?),
        }
    }

    /// The path of the file version with the `hash` that [`store_content`](Self::store_content)
    /// returned.
    pub fn content_path(&self, hash: &str) -> PathBuf {
        self.directory.join(CONTENT_DIRECTORY).join(hash)
    }

    /// Stores an HTTP body, in deduplicated chunks if it is large, and returns its hash for
    /// [`RunReader::read_content`].
    pub fn store_body(&mut self, body: &[u8]) -> Result<String> {
        if !should_chunk_body(body) {
            return self.store_content(body);
        }
        write_chunked_body(body, |subdirectory, hash, bytes| {
            self.write_blob_file(subdirectory, hash, bytes)
        })
    }

    /// Writes the file `subdirectory/hash`, unless it exists.
    fn write_blob_file(&mut self, subdirectory: &str, hash: &str, bytes: &[u8]) -> Result<()> {
        let blob_directory = self.directory.join(subdirectory);
        let path = blob_directory.join(hash);
        if path.exists() {
            return Ok(());
        }
        self.reserve.write_with_retry(|| {
            let mut file = create_private_file(&path).or_else(|_| {
                ensure_private_directory(&blob_directory)?;
                create_private_file(&path)
            })?;
            let result = file.write_all(bytes);
            if result.is_err() {
                fs_err::remove_file(&path)?;
            }
            result.with_path("write", &path)
        })?;
        self.stored_bytes += bytes.len().max(1).next_multiple_of(DISK_BLOCK_BYTES) as u64;
        if self.unsynced_paths.len() <= MAX_INDIVIDUAL_SYNC_COUNT {
            self.unsynced_paths.push(path);
        }
        Ok(())
    }

    /// Flushes, and opens a reader of the events recorded so far.
    pub fn open_reader(&mut self) -> Result<RunReader> {
        self.flush()?;
        RunReader::open(&self.directory)
    }

    /// Writes the `end` event, seals the run, and syncs it to disk.
    pub fn finish(self, run_end: RunEnd) -> Result<()> {
        self.finish_at(run_end, SystemTime::now().into())
    }

    /// Like [`finish`](Self::finish), with an explicit `end_time`.
    pub fn finish_at(mut self, run_end: RunEnd, end_time: Timestamp) -> Result<()> {
        if let Err(error) = self.flush() {
            let lost_count = self.block_builder.discard_pending_events().into();
            tracing::warn!(%error, lost_count, "cannot flush the last events; recording a gap");
            self.append(&NewEvent::now(EventSource::Recorder, EventKind::Gap { lost_count }))?;
        }
        self.reserve.release_all().with_path("release the reserved space in", &self.directory)?;
        let end_event = NewEvent::now(EventSource::Recorder, EventKind::End(run_end));
        self.append(&NewEvent { time: end_time, ..end_event })?;
        self.flush()?;
        self.append_signature(true)?;
        self.sync_files().with_path("sync", &self.directory)?;
        tracing::info!(
            directory = ?self.directory,
            event_count = self.signed_event_count,
            stored_bytes = self.stored_bytes,
            "run sealed"
        );
        Ok(())
    }

    fn sync_files(&self) -> io::Result<()> {
        if self.unsynced_paths.len() > MAX_INDIVIDUAL_SYNC_COUNT {
            nix::unistd::syncfs(&self.events_file)?;
        } else {
            for path in &self.unsynced_paths {
                fs_err::File::open(path)?.sync_data()?;
            }
        }
        for pack_file in self.packs.values() {
            pack_file.file.sync_data()?;
        }
        self.events_file.sync_data()?;
        self.signatures_file.sync_data()
    }
}
