//! Reads a run's events and blobs, and verifies them against the hash chain.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use alibi_schemas::{
    BlobRef, Event, EventKind, EventType, ParentCheckpoint, RunEnd, RunPlan, RunState, RunSummary,
    Timestamp,
};

use crate::block::{
    BlockDecoder, BlockHeader, DecodeAction, FORMAT_VERSION, HashBytes, MAGIC, PREAMBLE_BYTES,
    format_hash,
};
use crate::bodies::read_chunked_body;
use crate::bundle::format::EventSizes;
use crate::file_read::FileRead;
use crate::files::{RunFile, RunFiles};
use crate::layout::{CONTENT_DIRECTORY, EVENTS_FILE};
use crate::read_ahead::consume_with_read_ahead;
use crate::redaction::{PackEdits, redact_event, reverse_hash};
use crate::unanswered::{PendingRequests, convert_unanswered_request};
use crate::{BlobPack, BlobSelection, Error, EventTypeSet, MAX_CONTENT_BYTES, Result};

/// Each blob in a pack arrives in one frame from the guest.
const MAX_BLOB_BYTES: usize = alibi_schemas::wire::MAX_FRAME_BYTES;
const BLOB_HASH_MISMATCH: &str = "a blob does not match its hash";
/// A smaller scan would not repay starting a thread.
const MIN_READ_AHEAD_BYTES: u64 = 4 << 20;

/// An event from [`RunReader::scan_with_borrowed_reads`]. A read can have either form.
pub enum ScannedEvent<'a> {
    Read(FileRead<'a>),
    Other(Event),
}

struct IndexedBlock {
    header: BlockHeader,
    /// The header's byte offset in the events file.
    offset: u64,
}

/// A snapshot of a run as of the last [`refresh`](Self::refresh). Any number of readers can be open
/// while the run is being written. Each block is verified against the chain when it is read.
pub struct RunReader {
    files: RunFiles,
    events_file: RunFile,
    blocks: Vec<IndexedBlock>,
    /// The byte offset at which the next block starts.
    next_block_offset: u64,
    state: RunState,
    /// Set by [`enable_redaction`](Self::enable_redaction).
    redaction: Option<PackEdits>,
    plan: RunPlan,
    start_time: Timestamp,
    run_end: Option<RunEnd>,
    /// The `seq` of each write-ahead event with no response. Computed only after the run has
    /// stopped.
    unanswered_seqs: OnceLock<HashSet<u64>>,
}

impl RunReader {
    /// Opens the run directory or bundle at `path`.
    pub fn open(path: &Path) -> Result<Self> {
        let reader = Self::open_files(path)?;
        reader.check_preamble()?;
        reader.load_index(path)
    }

    /// Opens a run without checking its format version. The chain starts from the current format's
    /// preamble, so this succeeds only for a run of the current format.
    pub(crate) fn open_as_current_format(path: &Path) -> Result<Self> {
        Self::open_files(path)?.load_index(path)
    }

    fn open_files(path: &Path) -> Result<Self> {
        let files = RunFiles::new(path)?;
        Ok(Self {
            events_file: files.open_file(EVENTS_FILE)?,
            files,
            blocks: Vec::new(),
            next_block_offset: PREAMBLE_BYTES,
            state: RunState::Live,
            redaction: None,
            plan: RunPlan::default(),
            start_time: Timestamp::default(),
            run_end: None,
            unanswered_seqs: OnceLock::new(),
        })
    }

    fn check_preamble(&self) -> Result<()> {
        let mut preamble = [0; PREAMBLE_BYTES as usize];
        if self.events_file.query_size()? >= PREAMBLE_BYTES {
            self.events_file.read_exact_at(&mut preamble, 0)?;
        }
        let version_bytes = preamble.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk);
        match version_bytes.copied().map(u32::from_le_bytes) {
            Some(FORMAT_VERSION) => Ok(()),
            Some(version) => {
                Err(Error::UnknownFormat { path: self.events_file.path().into(), version })
            }
            None => Err(self.create_corruption_error(0, "it is not an events file")),
        }
    }

    /// Reads the block headers and the `start` event.
    fn load_index(mut self, path: &Path) -> Result<Self> {
        self.refresh()?;
        if let Some(bundle) = &self.files.bundle {
            bundle.check_compression_ratio(path, self.compute_event_sizes())?;
        }
        let Some(Event { kind: EventKind::Start(plan), time, .. }) = self.read_events([0])?.pop()
        else {
            return Err(self.create_corruption_error(PREAMBLE_BYTES, "it has no start event"));
        };
        self.plan = *plan;
        self.start_time = time;
        Ok(self)
    }

    fn create_corruption_error(&self, offset: u64, reason: &'static str) -> Error {
        Error::Corrupt { path: self.events_file.path().into(), offset, reason }
    }

    /// Indexes the blocks written since the last call. Returns whether the events or the state
    /// changed.
    pub fn refresh(&mut self) -> Result<bool> {
        if self.state != RunState::Live {
            return Ok(false);
        }
        // The lock is tested first, because the size is final only after the writer has exited.
        let has_writer = self.events_file.has_writer()?;
        let file_size = self.events_file.query_size()?;
        let previous_block_count = self.blocks.len();

        while self.next_block_offset + BlockHeader::SIZE as u64 <= file_size {
            let offset = self.next_block_offset;
            let mut header = BlockHeader::default();
            self.events_file.read_exact_at(bytemuck::bytes_of_mut(&mut header), offset)?;
            let previous =
                self.blocks.last().map_or_else(BlockHeader::new_genesis, |block| block.header);
            if !header.is_valid_successor(&previous) {
                tracing::warn!(path = ?self.events_file.path(), offset, "hash chain is broken");
                self.state = RunState::Damaged;
                return Ok(true);
            }
            let end_offset = offset + BlockHeader::SIZE as u64 + u64::from(header.compressed_size);
            // A partial block is still being written, or its writer crashed.
            if end_offset > file_size {
                break;
            }
            self.blocks.push(IndexedBlock { header, offset });
            self.next_block_offset = end_offset;
        }

        let end_mask = EventTypeSet::from_types(&[EventType::End]).to_block_mask();
        if self.blocks.last().is_some_and(|block| block.header.type_mask & end_mask != 0) {
            self.run_end = self.read_end_event().filter(|_| self.next_block_offset == file_size);
            self.state = if self.run_end.is_some() { RunState::Ended } else { RunState::Damaged };
        } else if !has_writer {
            self.state = RunState::Abandoned;
        }
        Ok(self.blocks.len() > previous_block_count || self.state != RunState::Live)
    }

    /// Returns the last event's payload, if that event is readable and is an `end` event.
    fn read_end_event(&self) -> Option<RunEnd> {
        match self.read_events([self.event_count() - 1]).ok()?.pop()?.kind {
            EventKind::End(run_end) => Some(run_end),
            _ => None,
        }
    }

    pub(crate) fn files(&self) -> &RunFiles {
        &self.files
    }

    pub(crate) fn compute_event_sizes(&self) -> EventSizes {
        let block_sizes = self.blocks.iter().map(|block| u64::from(block.header.uncompressed_size));
        EventSizes {
            compressed_bytes: self.next_block_offset,
            uncompressed_bytes: block_sizes.sum(),
        }
    }

    /// Returns the chain hash after `event_count` events, or `None` if no block ends there.
    pub(crate) fn find_chain_head(&self, event_count: u64) -> Option<HashBytes> {
        let header = self.blocks.get(self.find_block_index(event_count.checked_sub(1)?))?.header;
        (header.end_seq() == event_count).then_some(header.chain_hash)
    }

    /// The head of the hash chain after the last event, in hex.
    pub fn format_chain_head(&self) -> String {
        self.find_chain_head(self.event_count()).map_or_default(format_hash)
    }

    /// Returns whether this run's chain contains the chain head that a clone's `parent` refers to.
    pub fn is_ancestor_at(&self, parent: &ParentCheckpoint) -> bool {
        self.find_chain_head(parent.event_count)
            .is_some_and(|chain_head| format_hash(chain_head) == parent.chain_head)
    }

    /// Redacts all later reads, and reloads the cached `start` and `end` events redacted.
    pub(crate) fn set_redaction(&mut self, pack_edits: PackEdits) -> Result<()> {
        self.redaction = Some(pack_edits);
        for event in self.read_events(BTreeSet::from([0, self.event_count() - 1]))? {
            match event.kind {
                EventKind::Start(plan) if event.seq == 0 => self.plan = *plan,
                EventKind::End(run_end) if self.run_end.is_some() => self.run_end = Some(run_end),
                _ => {}
            }
        }
        Ok(())
    }

    /// The payload of the `start` event.
    pub fn plan(&self) -> &RunPlan {
        &self.plan
    }

    pub fn state(&self) -> RunState {
        self.state
    }

    /// Returns whether the run's changes and artifacts were collected before it was sealed.
    pub fn has_results(&self) -> bool {
        self.run_end.as_ref().is_some_and(|run_end| run_end.has_results)
    }

    /// For a record of recovered results: how they were obtained, and what may be missing.
    pub fn recovery_note(&self) -> Option<&str> {
        self.run_end.as_ref().filter(|run_end| run_end.is_recovery)?.detail.as_deref()
    }

    /// The number of events, which is at least 1 because of the `start` event.
    pub fn event_count(&self) -> u64 {
        self.blocks.last().map_or(0, |block| block.header.end_seq())
    }

    /// Returns whether a block header has the bit of one of `event_types`. It reads no events.
    pub fn has_events(&self, event_types: EventTypeSet) -> bool {
        filter_blocks(&self.blocks, event_types).next().is_some()
    }

    pub fn summary(&self) -> RunSummary {
        let RunPlan { id, name, command, machine, parent, .. } = &self.plan;
        RunSummary {
            id: id.clone(),
            name: name.clone(),
            state: self.state,
            command: command.clone(),
            backend: machine.backend.clone(),
            accelerator: machine.accelerator.clone(),
            started: self.start_time,
            updated: self
                .blocks
                .last()
                .map_or(self.start_time, |block| Timestamp(block.header.latest_ns)),
            event_count: self.event_count(),
            ending: self.run_end.clone(),
            parent: parent.clone(),
        }
    }

    /// Returns whether the run has stopped, and has a request or statement with no recorded
    /// response.
    pub fn has_unanswered_requests(&self) -> bool {
        self.state != RunState::Live && !self.find_unanswered_seqs().is_empty()
    }

    fn find_unanswered_seqs(&self) -> &HashSet<u64> {
        self.unanswered_seqs.get_or_init(|| {
            let mut pending_requests = PendingRequests::default();
            for block in filter_blocks(&self.blocks, PendingRequests::EVENT_TYPES) {
                let add_event = |event| -> Result<()> {
                    pending_requests.add_event(&event);
                    Ok(())
                };
                // A corrupt block is reported to the caller that reads that block.
                if self.visit_stored_events(block, |_, _| DecodeAction::Decode, add_event).is_err()
                {
                    break;
                }
            }
            pending_requests.into_seqs()
        })
    }

    /// Verifies each block against the hash chain, without decoding its events.
    pub fn check_event_blocks(&self) -> Result<()> {
        for block in &self.blocks {
            self.open_block(block)?;
        }
        Ok(())
    }

    /// Reads, verifies and decompresses `block`.
    fn open_block(&self, block: &IndexedBlock) -> Result<BlockDecoder> {
        BlockDecoder::new(&block.header, &self.read_payload(block)?)
            .map_err(|reason| self.create_corruption_error(block.offset, reason))
    }

    fn read_payload(&self, block: &IndexedBlock) -> Result<Vec<u8>> {
        let mut payload = vec![0; block.header.compressed_size as usize];
        self.events_file.read_exact_at(&mut payload, block.offset + BlockHeader::SIZE as u64)?;
        Ok(payload)
    }

    /// Calls `visit` with each event of `block` that `select` accepts, redacted if that is enabled.
    fn visit_stored_events<E: From<Error>>(
        &self,
        block: &IndexedBlock,
        mut select: impl FnMut(u64, Timestamp) -> DecodeAction,
        mut visit: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<(), E> {
        let to_error = |reason| self.create_corruption_error(block.offset, reason);
        let mut decoder = self.open_block(block)?;
        while let Some(mut event) = decoder.decode_next(&mut select).map_err(to_error)? {
            self.redact_if_enabled(&mut event);
            visit(event)?;
        }
        Ok(())
    }

    fn redact_if_enabled(&self, event: &mut Event) {
        if self.redaction.is_some() {
            redact_event(&mut event.kind);
        }
    }

    /// Converts `event` if it is a write-ahead event that has no response.
    fn convert_if_unanswered(&self, mut event: Event) -> Event {
        if matches!(event.kind, EventKind::Request(_) | EventKind::Query(_))
            && self.state != RunState::Live
            && self.find_unanswered_seqs().contains(&event.seq)
        {
            event.kind = convert_unanswered_request(event.kind);
        }
        event
    }

    fn read_block_events(
        &self,
        block_index: usize,
        select: impl FnMut(u64, Timestamp) -> DecodeAction,
    ) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        self.visit_stored_events(&self.blocks[block_index], select, |event| -> Result<()> {
            events.push(self.convert_if_unanswered(event));
            Ok(())
        })?;
        Ok(events)
    }

    /// Returns the index of the block that contains `seq`, or the block count if there is none.
    fn find_block_index(&self, seq: u64) -> usize {
        self.blocks.partition_point(|block| block.header.end_seq() <= seq)
    }

    /// Returns all events of the block that contains `seq`, or none if `seq` is out of range.
    pub fn read_block_containing(&self, seq: u64) -> Result<Vec<Event>> {
        if seq >= self.event_count() {
            return Ok(Vec::new());
        }
        self.read_block_events(self.find_block_index(seq), |_, _| DecodeAction::Decode)
    }

    /// Returns the events with these `seqs`, which must be ascending. Out-of-range values are
    /// ignored.
    pub fn read_events(&self, seqs: impl IntoIterator<Item = u64>) -> Result<Vec<Event>> {
        let mut seqs = seqs.into_iter().peekable();
        let mut events = Vec::new();
        while let Some(&first_seq) = seqs.peek()
            && first_seq < self.event_count()
        {
            let select = |seq, _| match seqs.peek() {
                Some(&requested_seq) if requested_seq > seq => DecodeAction::Skip,
                Some(_) => {
                    seqs.next();
                    DecodeAction::Decode
                }
                None => DecodeAction::Stop,
            };
            events.extend(self.read_block_events(self.find_block_index(first_seq), select)?);
        }
        Ok(events)
    }

    /// Returns the `seq` that precedes the first event later than `time`, clamped to the run.
    pub fn find_seq_at(&self, time: Timestamp) -> Result<u64> {
        let block_index = self.blocks.partition_point(|block| block.header.latest_ns <= time.0);
        let mut first_later_seq = self.event_count();
        if block_index < self.blocks.len() {
            self.read_block_events(block_index, |seq, event_time| {
                first_later_seq = seq;
                if event_time > time { DecodeAction::Stop } else { DecodeAction::Skip }
            })?;
        }
        Ok(first_later_seq.saturating_sub(1))
    }

    /// Returns the number of events before the first corrupt block. It hashes every payload.
    pub fn count_valid_events(&self) -> u64 {
        let is_valid = |block: &&IndexedBlock| {
            self.read_payload(block).is_ok_and(|payload| block.header.matches_payload(&payload))
        };
        self.blocks.iter().take_while(is_valid).last().map_or(0, |block| block.header.end_seq())
    }

    /// Makes this reader treat the run as abandoned after `event_count` events, rounded down to a
    /// block boundary. The stored run is unchanged.
    pub fn truncate_events(&mut self, event_count: u64) {
        self.blocks.truncate(self.find_block_index(event_count).max(1));
        self.state = RunState::Abandoned;
        self.run_end = None;
        self.unanswered_seqs.take();
    }

    /// Calls `visit` with each event of `event_types` from `first_seq` on, in order. For a damaged
    /// run, it visits the events before the corruption and then returns [`Error::Corrupt`].
    pub fn scan_events<E: From<Error>>(
        &self,
        first_seq: u64,
        event_types: EventTypeSet,
        mut visit: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<(), E> {
        self.scan_with_borrowed_reads(first_seq, event_types, |scanned| match scanned {
            ScannedEvent::Read(read) => visit(read.to_event()),
            ScannedEvent::Other(event) => visit(event),
        })
    }

    /// Like [`scan_events`](Self::scan_events), but passes most reads without allocating them.
    pub fn scan_with_borrowed_reads<E: From<Error>>(
        &self,
        first_seq: u64,
        event_types: EventTypeSet,
        mut visit: impl FnMut(ScannedEvent<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let includes_files = event_types.contains_type(EventType::File);
        let borrows_reads = self.redaction.is_none() || !includes_files;
        let mut select =
            |seq, _| if seq < first_seq { DecodeAction::Skip } else { DecodeAction::Decode };
        let mut pack_end_offsets = [0; BlobPack::ALL.len()];
        let scan_block = |(offset, decoder): (u64, Result<BlockDecoder>)| -> Result<(), E> {
            let to_error = |reason| self.create_corruption_error(offset, reason);
            let mut decoder = decoder?;
            loop {
                while borrows_reads && let Some(read) = decoder.decode_file_read() {
                    if includes_files && read.seq >= first_seq {
                        visit(ScannedEvent::Read(read))?;
                    }
                }
                let Some(mut event) = decoder.decode_next(&mut select).map_err(to_error)? else {
                    return Ok(());
                };
                self.redact_if_enabled(&mut event);
                let event = self.convert_if_unanswered(event);
                // With overlapping blobs, a small run could make a reader load unbounded data.
                if let Some((pack, blob)) = BlobPack::find_blob(&event.kind) {
                    let end_offset = &mut pack_end_offsets[pack as usize];
                    if blob.offset < *end_offset {
                        return Err(to_error("two events refer to overlapping blobs").into());
                    }
                    *end_offset = blob.offset.saturating_add(blob.size.into());
                }
                if event_types.contains(&event.kind) {
                    visit(ScannedEvent::Other(event))?;
                }
            }
        };
        let blocks = &self.blocks[self.find_block_index(first_seq)..];
        let blocks = Vec::from_iter(filter_blocks(blocks, event_types.with_write_ahead_types()));
        let total_bytes: u64 =
            blocks.iter().map(|block| u64::from(block.header.uncompressed_size)).sum();
        let mut decoders = blocks.iter().map(|block| (block.offset, self.open_block(block)));
        if total_bytes >= MIN_READ_AHEAD_BYTES {
            consume_with_read_ahead(decoders, scan_block)?;
        } else {
            decoders.try_for_each(scan_block)?;
        }
        if self.state == RunState::Damaged {
            let reason = "the hash chain is broken";
            return Err(self.create_corruption_error(self.next_block_offset, reason).into());
        }
        Ok(())
    }

    /// Returns the hashes of the file versions and HTTP bodies in `selection`.
    pub(crate) fn list_content_hashes(&self, selection: BlobSelection) -> Result<BTreeSet<String>> {
        let mut event_types = Vec::new();
        if selection.content {
            event_types.extend([EventType::File, EventType::Change, EventType::Sync]);
        }
        if selection.bodies {
            event_types.extend([EventType::Http, EventType::Approval]);
        }
        let mut hashes = BTreeSet::new();
        self.scan_events(0, EventTypeSet::from_types(&event_types), |event| -> Result<()> {
            hashes.extend(event.kind.content_hashes().cloned());
            Ok(())
        })?;
        Ok(hashes)
    }

    /// Returns the path at which a run directory stores the file version with `hash`. It may not
    /// exist.
    pub fn content_path(&self, hash: &str) -> PathBuf {
        self.files.resolve_path(CONTENT_DIRECTORY).join(hash)
    }

    /// Reads and verifies the file version or HTTP body with `hash`. Returns `None` if it has been
    /// deleted.
    pub fn read_content(&self, hash: &str) -> Result<Option<Vec<u8>>> {
        let hash = blake3::Hash::from_hex(hash)
            .map_err(|_| self.create_corruption_error(0, "an event has a malformed hash"))?;
        let Some(file) = self.files.open_if_exists(&format!("{CONTENT_DIRECTORY}/{hash}"))? else {
            return read_chunked_body(&self.files, hash);
        };
        match file.read_with_limit(MAX_CONTENT_BYTES)? {
            Some(bytes) if blake3::hash(&bytes) == hash => Ok(Some(bytes)),
            _ => Err(Error::Corrupt {
                path: file.path().into(),
                offset: 0,
                reason: BLOB_HASH_MISMATCH,
            }),
        }
    }

    /// Like [`read_content`](Self::read_content), but in a redacted copy also finds the redacted
    /// version of a changed file.
    pub fn read_content_for_display(&self, hash: &str) -> Result<Option<Vec<u8>>> {
        match self.read_content(hash)? {
            None if self.plan.redaction.is_some() => self.read_content(&reverse_hash(hash)),
            content => Ok(content),
        }
    }

    /// Reads `range` of `pack` without verifying or redacting it. The caller must already have
    /// verified its blobs with [`read_blob`](Self::read_blob).
    pub fn read_pack_range(&self, pack: BlobPack, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; range.end.saturating_sub(range.start) as usize];
        self.files.open_file(pack.file_name())?.read_exact_at(&mut bytes, range.start)?;
        Ok(bytes)
    }

    /// Reads and verifies `blob`. Returns `None` if `pack` has been deleted.
    pub fn read_blob(&self, pack: BlobPack, blob: &BlobRef) -> Result<Option<Vec<u8>>> {
        self.open_pack(pack)?.map(|pack_reader| pack_reader.read_blob(blob)).transpose()
    }

    /// Opens `pack` to read many blobs. Returns `None` if it has been deleted.
    pub fn open_pack(&self, pack: BlobPack) -> Result<Option<PackReader<'_>>> {
        let file = self.files.open_if_exists(pack.file_name())?;
        Ok(file.map(|file| PackReader { pack, file, redaction: self.redaction.as_ref() }))
    }
}

/// An open pack of a run.
pub struct PackReader<'a> {
    pack: BlobPack,
    file: RunFile,
    redaction: Option<&'a PackEdits>,
}

impl PackReader<'_> {
    /// Reads and verifies `blob`.
    pub fn read_blob(&self, blob: &BlobRef) -> Result<Vec<u8>> {
        let file = &self.file;
        let mut bytes = vec![0; MAX_BLOB_BYTES.min(blob.size as usize)];
        if file.read_exact_at(&mut bytes, blob.offset).is_err() || blake3::hash(&bytes) != blob.hash
        {
            let path = file.path().into();
            return Err(Error::Corrupt { path, offset: blob.offset, reason: BLOB_HASH_MISMATCH });
        }
        if let Some(pack_edits) = self.redaction {
            pack_edits.apply_to_blob(self.pack, blob, &mut bytes);
        }
        Ok(bytes)
    }
}

/// Yields the `blocks` that may contain an event of `event_types`.
fn filter_blocks(
    blocks: &[IndexedBlock],
    event_types: EventTypeSet,
) -> impl Iterator<Item = &IndexedBlock> {
    let type_mask = event_types.to_block_mask();
    blocks.iter().filter(move |block| block.header.type_mask & type_mask != 0)
}
