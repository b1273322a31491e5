//! Finds the credentials in a run's output and traces, including those that span several blobs.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};

use alibi_schemas::error::IoContext;
use alibi_schemas::{BlobRef, EventKind, EventType};
use alibi_secrets::{ByteEdit, clip_edits, find_redactions_in_stream};

use super::edits::PackEdits;
use super::trace_files::find_trace_redactions;
use crate::{BlobPack, EventTypeSet, Result, RunReader};

impl RunReader {
    /// Redacts each string in all later reads of events, the plan and the summary. With
    /// `includes_output`, it also redacts the blobs of `output` and `process_output` events.
    ///
    /// This is for exports. Verdicts must be computed from an unredacted reader.
    pub fn enable_redaction(&mut self, includes_output: bool) -> Result<()> {
        let packs: &[BlobPack] =
            if includes_output { &[BlobPack::Output, BlobPack::ProcessOutput] } else { &[] };
        self.set_redaction(find_pack_edits(self, packs)?)
    }
}

/// Returns the edits that mask the credentials in `packs`.
pub fn find_pack_edits(run: &RunReader, packs: &[BlobPack]) -> Result<PackEdits> {
    let mut pack_edits = PackEdits::default();
    for &pack in packs {
        let mut edits = Vec::new();
        for blobs in list_streams(run, pack)? {
            let stream = StreamReader { run, pack, blobs: &blobs, current_blob: Cursor::default() };
            let stream_edits = match pack {
                BlobPack::Output | BlobPack::ProcessOutput => find_redactions_in_stream(stream),
                BlobPack::Traces => find_trace_redactions(stream),
            };
            let stream_edits =
                stream_edits.with_path("read", run.files().resolve_path(pack.file_name()))?;
            edits.extend(split_at_blobs(&stream_edits, &blobs));
        }
        pack_edits.set_edits(pack, edits);
    }
    Ok(pack_edits)
}

/// Returns the blobs of each standard stream, process or version of each trace file.
fn list_streams(run: &RunReader, pack: BlobPack) -> Result<Vec<Vec<BlobRef>>> {
    let mut open_streams = BTreeMap::<String, Vec<BlobRef>>::new();
    let mut streams = Vec::new();
    let event_type = match pack {
        BlobPack::Output => EventType::Output,
        BlobPack::ProcessOutput => EventType::ProcessOutput,
        BlobPack::Traces => EventType::Trace,
    };
    run.scan_events(0, EventTypeSet::from_types(&[event_type]), |event| -> Result<()> {
        match event.kind {
            EventKind::Output { stream, blob, .. } => {
                open_streams.entry(stream.to_string()).or_default().push(blob)
            }
            EventKind::ProcessOutput { blob, .. } => streams.push(vec![blob]),
            EventKind::Trace { path, offset: 0, blob } => {
                if let Some(previous_version) = open_streams.insert(path, vec![blob]) {
                    streams.push(previous_version);
                }
            }
            EventKind::Trace { path, blob, .. } => open_streams.entry(path).or_default().push(blob),
            _ => {}
        }
        Ok(())
    })?;
    streams.extend(open_streams.into_values());
    Ok(streams)
}

/// Converts `edits` of the concatenation of `blobs` to edits of their pack.
fn split_at_blobs(edits: &[ByteEdit], blobs: &[BlobRef]) -> Vec<ByteEdit> {
    let mut pack_edits = Vec::new();
    let mut blob_start = 0;
    for blob in blobs {
        let blob_end = blob_start + u64::from(blob.size);
        for (offset, bytes) in clip_edits(edits, blob_start..blob_end) {
            pack_edits
                .push(ByteEdit { offset: blob.offset.saturating_add(offset), bytes: bytes.into() });
        }
        blob_start = blob_end;
    }
    pack_edits
}

/// Reads the concatenation of `blobs`. It is empty if `pack` has been deleted.
struct StreamReader<'a> {
    run: &'a RunReader,
    pack: BlobPack,
    blobs: &'a [BlobRef],
    current_blob: Cursor<Vec<u8>>,
}

impl Read for StreamReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current_blob.position() == self.current_blob.get_ref().len() as u64
            && let Some(blob) = self.blobs.split_off_first()
        {
            let bytes = self.run.read_blob(self.pack, blob).map_err(io::Error::other)?;
            self.current_blob = Cursor::new(bytes.unwrap_or_default());
        }
        self.current_blob.read(buffer)
    }
}
