//! Orders the gateway's events after the guest's.
//!
//! The gateway can report a process before the guest has reported its fork, so a gateway event is
//! held until the guest has sent everything that preceded it. A write-ahead event (`request`,
//! `query`) blocks traffic until it is stored, so it waits only for the `connect` events before it:
//! its flow's `connect` has the same process, and already follows that process's fork and exec.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use alibi_recorder::NewEvent;
use alibi_schemas::EventKind;

/// Beyond this, events are released without the guest's `Synced`.
const MAX_HELD_COUNT: usize = 50_000;
/// The minimum interval between two `Sync` messages, if only results of statements and of non-model
/// requests are held. No traffic waits for those, and each `Sync` wakes the guest.
const RESULT_SYNC_INTERVAL: Duration = Duration::from_millis(10);

#[expect(clippy::large_enum_variant, reason = "almost every entry is an event")]
pub enum QueueEntry {
    Event(NewEvent),
    /// The gateway's `Commit` with this number.
    Commit(u64),
}

/// Positions count the events that have entered `held_events`.
#[derive(Default)]
pub struct GatewayEventQueue {
    held_events: VecDeque<NewEvent>,
    /// Each with the position that `popped_count` must reach first.
    write_ahead: VecDeque<(usize, QueueEntry)>,
    /// The position of the front of `held_events`.
    popped_count: usize,
    /// Events before this position may be stored.
    released_position: usize,
    /// The position after the last `connect` or `approval`.
    connect_end_position: usize,
    /// The position up to which the guest's next `Synced` releases events.
    sync_position: Option<usize>,
    /// The position after the last event to which [`RESULT_SYNC_INTERVAL`] does not apply.
    urgent_end_position: usize,
    last_sync_time: Option<Instant>,
}

impl GatewayEventQueue {
    pub fn push(&mut self, entry: QueueEntry) {
        match entry {
            QueueEntry::Event(event)
                if !matches!(event.kind, EventKind::Request(_) | EventKind::Query(_)) =>
            {
                // An approval must be stored before the request that it releases.
                if matches!(event.kind, EventKind::Connect(_) | EventKind::Approval(_)) {
                    self.connect_end_position = self.get_end_position() + 1;
                }
                if !is_deferrable(&event.kind) {
                    self.urgent_end_position = self.get_end_position() + 1;
                }
                self.held_events.push_back(event);
                let overflow = self.get_end_position().saturating_sub(MAX_HELD_COUNT);
                self.released_position = self.released_position.max(overflow);
            }
            entry => self.write_ahead.push_back((self.connect_end_position, entry)),
        }
    }

    /// Returns the next entry that may be stored.
    pub fn pop(&mut self) -> Option<QueueEntry> {
        if let Some((_, entry)) = self
            .write_ahead
            .pop_front_if(|(required_position, _)| *required_position <= self.popped_count)
        {
            return Some(entry);
        }
        let event =
            self.held_events.pop_front_if(|_| self.popped_count < self.released_position)?;
        self.popped_count += 1;
        Some(QueueEntry::Event(event))
    }

    /// Returns true if the caller must send `Sync` to the guest.
    pub fn begin_sync(&mut self, now: Instant) -> bool {
        let is_urgent = self.released_position < self.urgent_end_position;
        let is_due = self.needs_sync()
            && (is_urgent || self.get_sync_deadline().is_none_or(|deadline| now >= deadline));
        if is_due {
            self.sync_position = Some(self.get_end_position());
            self.last_sync_time = Some(now);
        }
        is_due
    }

    /// Returns the time at which a deferred `Sync` is due, if there is one.
    pub fn get_sync_deadline(&self) -> Option<Instant> {
        self.last_sync_time.filter(|_| self.needs_sync()).map(|time| time + RESULT_SYNC_INTERVAL)
    }

    fn needs_sync(&self) -> bool {
        self.sync_position.is_none() && self.released_position < self.get_end_position()
    }

    pub fn end_sync(&mut self) {
        self.released_position = self.released_position.max(self.sync_position.take().unwrap_or(0));
    }

    /// Releases every held event without waiting for the guest.
    pub fn release_all(&mut self) {
        self.released_position = self.get_end_position();
    }

    fn get_end_position(&self) -> usize {
        self.popped_count + self.held_events.len()
    }
}

fn is_deferrable(kind: &EventKind) -> bool {
    match kind {
        EventKind::Http(http) => http.api.is_none(),
        kind => matches!(kind, EventKind::Sql(_)),
    }
}

#[cfg(test)]
mod tests {
    use alibi_schemas::{ConnectEvent, EventSource, TransportProtocol};

    use super::*;

    fn push_entries(queue: &mut GatewayEventQueue, names: &str) {
        for name in names.split(' ') {
            let kind = match name {
                "connect" => EventKind::Connect(ConnectEvent::new(
                    "a.test".into(),
                    80,
                    TransportProtocol::Tcp,
                    true,
                )),
                "request" => EventKind::Request(Box::default()),
                "http" => EventKind::Http(Box::default()),
                _ => {
                    queue.push(QueueEntry::Commit(1));
                    continue;
                }
            };
            queue.push(QueueEntry::Event(NewEvent::now(EventSource::Gateway, kind)));
        }
    }

    fn pop_entries(queue: &mut GatewayEventQueue) -> String {
        let names = std::iter::from_fn(|| queue.pop()).map(|entry| match entry {
            QueueEntry::Event(event) => event.kind.name(),
            QueueEntry::Commit(_) => "commit",
        });
        Vec::from_iter(names).join(" ")
    }

    #[test]
    fn only_the_first_request_of_a_flow_waits_for_the_guest() {
        let mut queue = GatewayEventQueue::default();
        push_entries(&mut queue, "connect request commit");
        assert_eq!(pop_entries(&mut queue), "");
        assert!(queue.begin_sync(Instant::now()) && !queue.begin_sync(Instant::now()));
        queue.end_sync();
        assert_eq!(pop_entries(&mut queue), "connect request commit");
        push_entries(&mut queue, "http request commit");
        assert_eq!(pop_entries(&mut queue), "request commit");
    }

    #[test]
    fn a_sync_does_not_release_a_later_connection() {
        let mut queue = GatewayEventQueue::default();
        push_entries(&mut queue, "http");
        assert!(queue.begin_sync(Instant::now()));
        push_entries(&mut queue, "connect request commit http");
        queue.end_sync();
        assert_eq!(pop_entries(&mut queue), "http");
        queue.release_all();
        assert_eq!(pop_entries(&mut queue), "connect request commit http");
    }

    #[test]
    fn results_share_a_sync_but_do_not_delay_a_connection() {
        let mut queue = GatewayEventQueue::default();
        let start_time = Instant::now();
        push_entries(&mut queue, "http");
        assert!(queue.begin_sync(start_time));
        queue.end_sync();
        assert_eq!(queue.get_sync_deadline(), None);

        push_entries(&mut queue, "http http");
        let deadline = start_time + RESULT_SYNC_INTERVAL;
        assert!(!queue.begin_sync(start_time));
        assert_eq!(queue.get_sync_deadline(), Some(deadline));
        assert!(queue.begin_sync(deadline));
        queue.end_sync();

        push_entries(&mut queue, "http connect");
        assert!(queue.begin_sync(deadline));
        queue.end_sync();
        assert_eq!(pop_entries(&mut queue), "http http http http connect");
    }
}
