//! Converts a point of a run to the timestamps at which session files are cut.

use std::time::Duration;

use alibi_recorder::{Result, RunReader};
use alibi_schemas::path::is_within;
use alibi_schemas::{Event, EventKind, EventSource, RewindPoint, Timestamp, WORKSPACE};

const END_OF_TIME: Timestamp = Timestamp(i64::MAX);
/// The resolution of the timestamps in session files.
const TIMESTAMP_RESOLUTION: Duration = Duration::from_millis(1);

/// Exclusive upper bounds for the timestamps of the retained records.
#[derive(Clone, Copy, Debug)]
pub struct Cutoff {
    pub message_time: Timestamp,
    /// An agent writes a result some time after its call's last effect, so this can be later.
    pub result_time: Timestamp,
}

impl Cutoff {
    /// Returns the cutoff before a call at `call_time`. A sibling of that call runs after the response
    /// is complete, so `sibling_result_time` can be later.
    pub fn from_call(call_time: Timestamp, sibling_result_time: Option<Timestamp>) -> Self {
        let sibling_end = sibling_result_time.map(|time| time.saturating_add(TIMESTAMP_RESOLUTION));
        let time = sibling_end.map_or(call_time, |end_time| end_time.max(call_time));
        Self { message_time: time, result_time: time }
    }

    /// Without a call in `point`, a result is retained if nothing was executed, written or requested
    /// between the point and that result.
    pub fn from_point(record: &RunReader, point: &RewindPoint) -> Result<Self> {
        let message_time = find_event_time(record, point.event_count, |_| true)?;
        let result_time = match point.call {
            Some(_) => message_time,
            None => find_event_time(record, point.event_count, is_action)?,
        };
        Ok(Self { message_time, result_time })
    }
}

/// Returns the time of the first event from `first_seq` on that satisfies `predicate`.
fn find_event_time(
    record: &RunReader,
    first_seq: u64,
    predicate: fn(&Event) -> bool,
) -> Result<Timestamp> {
    let mut next_seq = first_seq;
    loop {
        let events = record.read_block_containing(next_seq)?;
        let Some(last_event) = events.last() else { return Ok(END_OF_TIME) };
        if let Some(event) = events.iter().find(|event| event.seq >= first_seq && predicate(event))
        {
            return Ok(event.time);
        }
        next_seq = last_event.seq + 1;
    }
}

fn is_action(event: &Event) -> bool {
    match &event.kind {
        _ if event.source == EventSource::Host => false,
        EventKind::Exec(_) | EventKind::Request(_) | EventKind::Query(_) => true,
        EventKind::File(file) => file.op.is_mutation() && is_within(&file.path, WORKSPACE),
        _ => false,
    }
}
