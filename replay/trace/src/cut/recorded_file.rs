//! The recorded versions of a run's trace files.

use std::collections::BTreeMap;
use std::io;

use alibi_recorder::{BlobPack, EventTypeSet, RunReader};
use alibi_schemas::{BlobRef, EventKind, EventType};

use super::error::CutError;
use crate::limits::{MAX_TRACE_BYTES, TraceLimit};

/// The number of leading bytes by which a recorded version is found in the final file.
const SEARCHED_PREFIX_BYTES: usize = 4096;

/// Returns the content that the file at an escaped sandbox path had at the end of the run, or `None`
/// if it did not exist.
pub type ReadFinalFile<'a> = &'a mut dyn FnMut(&str) -> io::Result<Option<Vec<u8>>>;

pub fn read_final_content(
    read_final_file: ReadFinalFile<'_>,
    path: &str,
) -> Result<Option<Vec<u8>>, CutError> {
    read_final_file(path).map_err(|source| CutError::ReadFile { path: path.into(), source })
}

pub struct RecordedFile {
    pub path: String,
    /// The `seq` of the file's last `trace` event.
    pub last_seq: u64,
    /// Not empty. The first one lacks the content that the file had before the run.
    versions: Vec<RecordedVersion>,
}

struct RecordedVersion {
    /// The `seq` and the content of each `trace` event. Not empty.
    chunks: Vec<(u64, BlobRef)>,
}

/// Returns the trace files of `record`, sorted by path.
pub fn list_recorded_files(record: &RunReader) -> Result<Vec<RecordedFile>, CutError> {
    let mut files = BTreeMap::new();
    record.scan_events(0, EventTypeSet::from_types(&[EventType::Trace]), |event| {
        if let EventKind::Trace { path, offset, blob } = event.kind {
            let new_file = RecordedFile { path: path.clone(), last_seq: 0, versions: Vec::new() };
            let file = files.entry(path).or_insert(new_file);
            file.last_seq = event.seq;
            match file.versions.last_mut() {
                Some(version) if offset > 0 => version.chunks.push((event.seq, blob)),
                _ => file.versions.push(RecordedVersion { chunks: vec![(event.seq, blob)] }),
            }
        }
        Ok::<_, CutError>(())
    })?;
    Ok(files.into_values().collect())
}

impl RecordedFile {
    /// Returns the indexes of the versions that can have the conversation before `event_count`, in
    /// order of preference. A document is rewritten at each step, so its newest version is first. Any
    /// other file is only appended to, and a rewrite after the point may have altered earlier turns.
    pub fn list_candidate_versions(&self, event_count: u64) -> Vec<usize> {
        let started_count =
            self.versions.partition_point(|version| version.chunks[0].0 < event_count);
        let indexes = started_count.saturating_sub(1)..self.versions.len();
        if self.is_document() { indexes.rev().collect() } else { indexes.collect() }
    }

    pub fn is_document(&self) -> bool {
        self.path.ends_with(".json")
    }

    pub fn read_version(&self, record: &RunReader, index: usize) -> Result<Vec<u8>, CutError> {
        let mut content = Vec::new();
        for (_, blob) in &self.versions[index].chunks {
            content
                .extend(record.read_blob(BlobPack::Traces, blob)?.ok_or(CutError::TracesDeleted)?);
            if content.len() as u64 > MAX_TRACE_BYTES {
                return Err(CutError::from_file_error(&self.path, TraceLimit::Size));
            }
        }
        Ok(content)
    }

    /// Returns the size that version `index` had after `event_count` events.
    pub fn count_bytes_before(&self, index: usize, event_count: u64) -> u64 {
        let chunks = self.versions[index].chunks.iter().filter(|(seq, _)| *seq < event_count);
        chunks.map(|(_, blob)| u64::from(blob.size)).sum()
    }

    pub fn read_last_version(&self, record: &RunReader) -> Result<Vec<u8>, CutError> {
        self.read_version(record, self.versions.len() - 1)
    }

    /// Returns the content that precedes `first_version` in the final file, which earlier runs wrote.
    /// Returns `None` if the final file does not contain the start of `first_version`.
    pub fn read_inherited_prefix(
        &self,
        first_version: &[u8],
        read_final_file: ReadFinalFile<'_>,
    ) -> Result<Option<Vec<u8>>, CutError> {
        let mut content = read_final_content(read_final_file, &self.path)?.unwrap_or_default();
        let needle = &first_version[..first_version.len().min(SEARCHED_PREFIX_BYTES)];
        let prefix_length = (content.strip_suffix(first_version).map(<[u8]>::len))
            .or_else(|| memchr::memmem::rfind(&content, needle));
        Ok(prefix_length.map(|length| {
            content.truncate(length);
            content
        }))
    }
}
