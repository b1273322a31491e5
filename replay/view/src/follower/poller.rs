//! The only thread that polls a followed run for new events. It also builds the `RunIndex`.

use std::thread;
use std::time::{Duration, Instant};

use alibi_recorder::{EventTypeSet, RunReader};
use alibi_schemas::error::format_error_chain;
use alibi_schemas::{Event, RunState};

use super::handle::FollowerHandle;
use super::snapshot::{RunCorruption, RunIndex, RunSnapshot};
use crate::Result;

/// The poll interval for `ACTIVE_PERIOD` after a change. It bounds the echo latency of typed keys.
const ACTIVE_POLL_INTERVAL: Duration = Duration::from_millis(10);
const ACTIVE_PERIOD: Duration = Duration::from_secs(1);
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The interval between snapshots while the poller indexes a backlog of events.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// Indexes the run until it ends, an event is unreadable, or the follower is dropped.
pub(super) fn run_poller(handle: &FollowerHandle) {
    let corruption = index_events(handle).err().map(|error| {
        let valid_event_count = handle.snapshot().lock_index().statistics.event_count;
        let reason = format_error_chain(&error);
        let run_id = &handle.directory().id;
        tracing::warn!(%run_id, valid_event_count, reason, "cannot read the rest of the run");
        RunCorruption { valid_event_count, reason }
    });
    handle.publish(|snapshot| {
        snapshot.corruption = corruption;
        snapshot.is_index_complete = true;
    });
}

fn index_events(handle: &FollowerHandle) -> Result<()> {
    let mut reader = handle.directory().open()?;
    let mut next_seq = 0;
    let mut last_published = Instant::now();
    let mut has_unpublished_changes = true;
    while !handle.is_closed() {
        let events = reader.read_block_containing(next_seq)?;
        let is_caught_up = events.is_empty();
        if !is_caught_up {
            next_seq = index_block(&handle.snapshot(), &reader, &events);
            has_unpublished_changes = true;
        }
        if has_unpublished_changes
            && (is_caught_up || last_published.elapsed() >= PROGRESS_INTERVAL)
        {
            handle.publish(|snapshot| {
                snapshot.event_count = reader.event_count();
                snapshot.state = reader.state();
            });
            last_published = Instant::now();
            has_unpublished_changes = false;
        }
        if is_caught_up {
            if reader.state() != RunState::Live {
                // No event is left to visit, but this fails if the hash chain breaks after them.
                return reader.scan_events(next_seq, EventTypeSet::ALL, |_| Ok(()));
            }
            let is_active = last_published.elapsed() < ACTIVE_PERIOD;
            thread::sleep(if is_active { ACTIVE_POLL_INTERVAL } else { IDLE_POLL_INTERVAL });
            has_unpublished_changes = reader.refresh()?;
        }
    }
    Ok(())
}

/// Adds `events` to the index, and returns the `seq` of the next event to read.
fn index_block(snapshot: &RunSnapshot, reader: &RunReader, events: &[Event]) -> u64 {
    let RunIndex { statistics, terminal_history } = &mut *snapshot.lock_index();
    for event in events {
        statistics.add_event(event);
        terminal_history.add_event(reader, event);
    }
    statistics.event_count
}
