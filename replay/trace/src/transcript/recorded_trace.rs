//! All recorded versions of one trace file in the sandbox.
//!
//! Some agents rewrite the entire file at each step. A rewrite that retains every item is
//! equivalent to an append, so only the items of earlier versions are kept in memory.

use std::collections::{HashMap, HashSet};
use std::io::{self, Cursor, Read};
use std::ops::Range;

use alibi_schemas::{ToolCall, ToolResult, TraceItem, TraceMessage};
use indexmap::IndexMap;

use super::entry::TranscriptEntry;
use crate::error::TraceError;
use crate::parsed_trace::{LocatedItem, ParsedTrace};
use crate::read_options::ReadOptions;
use crate::reader::{read_trace, read_trace_with_wal};

/// Reads a byte range of the run's trace pack.
pub type ReadPackRange<'a> = &'a dyn Fn(Range<u64>) -> io::Result<Vec<u8>>;

/// Chunks that are adjacent in the pack are merged into one read of up to this size.
const MAX_MERGED_RANGE_BYTES: u64 = 1 << 20;

/// One trace file, accumulated from a run's `trace` events.
#[derive(Default)]
pub struct RecordedTrace {
    /// The location of the latest version in the pack. The content can be gigabytes, so it is read
    /// on demand.
    pack_ranges: Vec<Range<u64>>,
    /// The chunks of the latest version, in file order.
    chunks: Vec<TraceChunk>,
    /// The first occurrence of each entry in the earlier versions.
    earlier_entries: IndexMap<EntryKey, TranscriptEntry>,
    /// The most recent earlier version that is not truncated.
    last_complete_version: Option<ParsedTrace>,
}

struct TraceChunk {
    seq: u64,
    /// The file offset at which the chunk ends.
    end_offset: u64,
}

/// Identifies an entry across the versions of a file.
#[derive(Clone, PartialEq, Eq, Hash)]
struct EntryKey {
    /// The hash of the item as JSON, without the fields that a rewrite can update.
    content_hash: blake3::Hash,
    /// The number of preceding entries with equal `content_hash`.
    occurrence_index: usize,
}

/// The latest version of a file, compared with its earlier versions.
pub(super) struct ReconciledTrace {
    /// The parse result, with its items moved to `entries`.
    pub diagnostics: ParsedTrace,
    pub entries: Vec<TranscriptEntry>,
    pub retracted_entries: Vec<TranscriptEntry>,
}

impl RecordedTrace {
    /// Adds the chunk of event `seq`, which is stored at `pack_range`. A `file_offset` of 0 starts
    /// a new version of the file.
    pub fn add_chunk(
        &mut self,
        seq: u64,
        file_offset: u64,
        pack_range: Range<u64>,
        read_range: ReadPackRange<'_>,
    ) {
        if file_offset == 0 && self.file_size() > 0 {
            self.archive_version(read_range);
        }
        let end_offset = self.file_size() + pack_range.end - pack_range.start;
        self.chunks.push(TraceChunk { seq, end_offset });
        match self.pack_ranges.last_mut() {
            Some(last_range)
                if last_range.end == pack_range.start
                    && pack_range.end - last_range.start <= MAX_MERGED_RANGE_BYTES =>
            {
                last_range.end = pack_range.end;
            }
            _ => self.pack_ranges.push(pack_range),
        }
    }

    fn file_size(&self) -> u64 {
        self.chunks.last().map_or(0, |chunk| chunk.end_offset)
    }

    fn open_reader(&self, read_range: ReadPackRange<'_>) -> impl Read {
        ConcatenatingReader {
            current_buffer: Cursor::default(),
            remaining_buffers: self.pack_ranges.iter().cloned().map(read_range),
        }
    }

    /// Moves the items of the latest version to `earlier_entries`, and empties the file.
    fn archive_version(&mut self, read_range: ReadPackRange<'_>) {
        if let Ok(trace) = read_trace(self.open_reader(read_range)) {
            let entries = trace.items.iter().map(|item| self.create_entry(item.clone())).collect();
            for (key, entry) in assign_keys(entries) {
                self.earlier_entries.entry(key).or_insert(entry);
            }
            if !trace.is_truncated {
                self.last_complete_version = Some(trace);
            }
        }
        self.pack_ranges.clear();
        self.chunks.clear();
    }

    /// Assigns `located_item` to the event whose chunk completes its record.
    fn create_entry(&self, located_item: LocatedItem) -> TranscriptEntry {
        let chunk_index =
            self.chunks.partition_point(|chunk| chunk.end_offset < located_item.end_offset);
        let chunk = self.chunks.get(chunk_index).or(self.chunks.last());
        TranscriptEntry { item: located_item.item, seq: chunk.map(|chunk| chunk.seq) }
    }

    pub(super) fn parse_latest_version(
        &self,
        wal: Option<&Self>,
        read_range: ReadPackRange<'_>,
        options: ReadOptions,
    ) -> Result<ParsedTrace, TraceError> {
        let result = read_trace_with_wal(self.open_reader(read_range), io::empty(), options);
        let Some(wal) = wal else { return result };
        let result_with_wal =
            read_trace_with_wal(self.open_reader(read_range), wal.open_reader(read_range), options);
        // The log can be stale, because its deletion after an SQLite checkpoint is not recorded.
        match (result, result_with_wal) {
            (Ok(trace), Ok(trace_with_wal)) if trace_with_wal.items.len() > trace.items.len() => {
                Ok(trace_with_wal)
            }
            (Ok(trace), _) => Ok(trace),
            (Err(_), result_with_wal) => result_with_wal,
        }
    }

    /// Parses the latest version and finds the earlier entries that it retracts. If the file is an
    /// SQLite database, `wal` is its write-ahead log.
    pub(super) fn reconcile_versions(
        &self,
        wal: Option<&Self>,
        read_range: ReadPackRange<'_>,
    ) -> Result<ReconciledTrace, TraceError> {
        let parse_result = self.parse_latest_version(wal, read_range, ReadOptions::default());
        let is_truncated = match &parse_result {
            Ok(trace) => trace.is_truncated,
            Err(error) => matches!(error, TraceError::Truncated),
        };
        let mut trace = match &self.last_complete_version {
            Some(version) if is_truncated => ParsedTrace { is_truncated, ..version.clone() },
            _ => parse_result?,
        };
        let items = std::mem::take(&mut trace.items).into_iter();
        let entries: Vec<_> = items.map(|item| self.create_entry(item)).collect();
        let mut retracted_entries = Vec::new();
        if self.earlier_entries.is_empty() {
            return Ok(ReconciledTrace { diagnostics: trace, entries, retracted_entries });
        }

        let mut current_entries: IndexMap<_, _> = assign_keys(entries).collect();
        let result_ids: HashSet<_> = current_entries
            .values()
            .filter_map(|entry| Some(entry.as_result()?.id.clone()))
            .collect();
        for (key, earlier_entry) in &self.earlier_entries {
            match (current_entries.get_mut(key), earlier_entry.as_result()) {
                (Some(entry), _) => entry.seq = earlier_entry.seq,
                (None, Some(result)) if trace.elided_call_ids.contains(&result.id) => {
                    current_entries.insert(key.clone(), earlier_entry.clone());
                }
                // A result with an unknown status has been replaced by the final result.
                (None, Some(ToolResult { id, exit_code: None, success: None, .. }))
                    if result_ids.contains(id) => {}
                // The entry can be in the part of the file that has not been written yet.
                _ if trace.is_truncated => {
                    current_entries.insert(key.clone(), earlier_entry.clone());
                }
                _ => retracted_entries.push(earlier_entry.clone()),
            }
        }
        let entries = current_entries.into_values().collect();
        Ok(ReconciledTrace { diagnostics: trace, entries, retracted_entries })
    }

    pub(super) fn list_earlier_entries(&self) -> impl Iterator<Item = TranscriptEntry> {
        self.earlier_entries.values().cloned()
    }
}

/// Reads a sequence of lazily loaded buffers as one stream.
struct ConcatenatingReader<I> {
    current_buffer: Cursor<Vec<u8>>,
    remaining_buffers: I,
}

impl<I: Iterator<Item = io::Result<Vec<u8>>>> Read for ConcatenatingReader<I> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        while self.current_buffer.position() == self.current_buffer.get_ref().len() as u64
            && let Some(next_buffer) = self.remaining_buffers.next()
        {
            self.current_buffer = Cursor::new(next_buffer?);
        }
        self.current_buffer.read(output)
    }
}

fn assign_keys(entries: Vec<TranscriptEntry>) -> impl Iterator<Item = (EntryKey, TranscriptEntry)> {
    let mut occurrence_counts = HashMap::<blake3::Hash, usize>::new();
    entries.into_iter().map(move |entry| {
        let content = serde_json::to_vec(&clear_volatile_fields(entry.item.clone()));
        let content_hash = blake3::hash(&content.unwrap_or_default());
        let occurrence_count = occurrence_counts.entry(content_hash).or_default();
        let key = EntryKey { content_hash, occurrence_index: *occurrence_count };
        *occurrence_count += 1;
        (key, entry)
    })
}

/// Agents change `time` when they update a record, and a truncated document can lack the header
/// field that determines `subagent`.
fn clear_volatile_fields(item: TraceItem) -> TraceItem {
    match item {
        TraceItem::Message(message) => {
            TraceItem::Message(TraceMessage { time: None, subagent: false, ..message })
        }
        TraceItem::ToolCall(call) => {
            TraceItem::ToolCall(ToolCall { time: None, subagent: false, ..call })
        }
        TraceItem::ToolResult(result) => TraceItem::ToolResult(ToolResult { time: None, ..result }),
        TraceItem::Compaction(_) => item,
    }
}
