//! Limits the share of time that a repeated task takes.

use std::time::Instant;

/// The interval after a task is this multiple of its duration.
const INTERVAL_FACTOR: u32 = 10;

#[derive(Default)]
pub struct Throttle {
    next_start_time: Option<Instant>,
}

impl Throttle {
    pub fn is_ready(&self) -> bool {
        self.next_start_time.is_none_or(|time| Instant::now() >= time)
    }

    /// Records that the task, which began at `start_time`, has just ended.
    pub fn record_completion(&mut self, start_time: Instant) {
        self.next_start_time = Some(Instant::now() + start_time.elapsed() * INTERVAL_FACTOR);
    }
}
