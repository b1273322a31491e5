//! Maps the timestamps in a trace to positions in the event sequence.

use std::time::Duration;

use alibi_schemas::Timestamp;

const SAMPLE_INTERVAL_NANOS: i64 = 10_000_000;

/// The time and `seq` of at most one event per [`SAMPLE_INTERVAL_NANOS`]. Both increase.
#[derive(Default)]
pub struct EventClock {
    samples: Vec<(i64, u64)>,
}

impl EventClock {
    pub fn add_event(&mut self, seq: u64, Timestamp(nanos): Timestamp) {
        let is_due = |(last_nanos, _): &(i64, u64)| {
            nanos.saturating_sub(*last_nanos) >= SAMPLE_INTERVAL_NANOS
        };
        if self.samples.last().is_none_or(is_due) {
            self.samples.push((nanos, seq));
        }
    }

    /// Returns the `seq` of the first sample at or after `nanos`, or `None` if there is none.
    pub fn find_seq(&self, nanos: i64) -> Option<u64> {
        let index = self.samples.partition_point(|(sample_nanos, _)| *sample_nanos < nanos);
        self.samples.get(index).map(|(_, seq)| *seq)
    }

    /// Returns the time of event `seq`, to within the sample interval.
    pub fn find_time(&self, seq: u64) -> Timestamp {
        let count = self.samples.partition_point(|(_, sample_seq)| *sample_seq <= seq);
        Timestamp(self.samples[..count].last().map_or(0, |(nanos, _)| *nanos))
    }

    /// Returns the time from event `start_seq` to event `end_seq`, or zero if that is earlier.
    pub fn measure_interval(&self, start_seq: u64, end_seq: u64) -> Duration {
        self.find_time(end_seq).duration_since(self.find_time(start_seq))
    }

    /// Whether the run's first event is at or before `nanos`.
    pub fn has_started_at(&self, nanos: i64) -> bool {
        self.samples.first().is_some_and(|(first_nanos, _)| *first_nanos <= nanos)
    }
}
