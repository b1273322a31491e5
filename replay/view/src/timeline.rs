//! Random access to a run's events, with a small cache.

use std::collections::{BTreeMap, BTreeSet};

use alibi_recorder::{BlobPack, RunReader};
use alibi_schemas::text::escape_bytes;
use alibi_schemas::{Event, EventKind};

use crate::error::Result;

const MAX_CACHED_EVENT_COUNT: usize = 1024;
/// The number of events that are prefetched before and after the requested events.
const PREFETCH_EVENT_COUNT: u64 = 64;

/// Reads events by `seq` without scanning the run.
pub struct EventTimeline {
    pub run: RunReader,
    cached_events: BTreeMap<u64, Event>,
}

impl EventTimeline {
    pub fn new(run: RunReader) -> Self {
        Self { run, cached_events: BTreeMap::new() }
    }

    /// Returns the events of `seqs` that exist. An `output` event has its text if that is readable.
    pub fn read_events(&mut self, seqs: &[u64]) -> Result<Vec<Event>> {
        self.fill_cache(seqs)?;
        let mut events: Vec<_> =
            seqs.iter().filter_map(|seq| self.cached_events.get(seq)).cloned().collect();
        for event in &mut events {
            // The event is still shown without its text. This runs for each frame, so it does not
            // log.
            let _ = load_output_text(&self.run, event);
        }
        Ok(events)
    }

    /// Returns `None` if the event `seq` does not exist or cannot be read.
    pub fn read_event(&mut self, seq: u64) -> Option<Event> {
        self.read_events(&[seq]).ok()?.pop()
    }

    fn fill_cache(&mut self, seqs: &[u64]) -> Result<()> {
        if self.cached_events.len() > MAX_CACHED_EVENT_COUNT {
            self.cached_events.retain(|seq, _| seqs.contains(seq));
        }
        let missing_seqs: BTreeSet<_> = seqs
            .iter()
            .copied()
            .filter(|seq| *seq < self.run.event_count() && !self.cached_events.contains_key(seq))
            .collect();
        let (Some(&first_seq), Some(&last_seq)) = (missing_seqs.first(), missing_seqs.last())
        else {
            return Ok(());
        };
        let prefetch_seqs = (first_seq.saturating_sub(PREFETCH_EVENT_COUNT)..first_seq)
            .chain(missing_seqs.iter().copied())
            .chain(last_seq + 1..last_seq + PREFETCH_EVENT_COUNT);
        // Retry without the prefetch, because an adjacent event can be in a corrupt block.
        let events =
            self.run.read_events(prefetch_seqs).or_else(|_| self.run.read_events(missing_seqs))?;
        self.cached_events.extend(events.into_iter().map(|event| (event.seq, event)));
        Ok(())
    }
}

/// Sets the `text` of an `output` or `process_output` event from its blob, or to `None` if the blob
/// has been deleted.
pub fn load_output_text(run: &RunReader, event: &mut Event) -> Result<()> {
    let (pack, blob, text) = match &mut event.kind {
        EventKind::Output { blob, text, .. } => (BlobPack::Output, blob, text),
        EventKind::ProcessOutput { blob, text, .. } => (BlobPack::ProcessOutput, blob, text),
        _ => return Ok(()),
    };
    *text = run.read_blob(pack, blob)?.map(|bytes| escape_bytes(&bytes));
    Ok(())
}
