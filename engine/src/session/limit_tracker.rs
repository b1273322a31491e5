//! Tracks a run's usage against its limits.

use std::time::{Duration, Instant};

use alibi_schemas::{LimitKind, RunLimits};
use bytesize::ByteSize;

/// A workload can recover from one killed process or one failed write. It is stopped only if it
/// hits the same limit in this many consecutive reports.
const MAX_CONSECUTIVE_HIT_COUNT: u32 = 5;
/// The limits that the guest enforces and reports.
const GUEST_LIMITS: [LimitKind; 3] = [LimitKind::Memory, LimitKind::Processes, LimitKind::Disk];

pub struct LimitTracker {
    limits: RunLimits,
    /// `command` or `sandbox`, for messages.
    workload_name: &'static str,
    deadline: Option<Instant>,
    remaining_output_bytes: u64,
    /// For each of [`GUEST_LIMITS`], the number of consecutive reports that included it.
    consecutive_hit_counts: [u32; GUEST_LIMITS.len()],
    pub first_hit: Option<LimitKind>,
}

impl LimitTracker {
    /// Creates a tracker for `limits`. The time limit starts at this call.
    pub fn new(limits: RunLimits, workload_name: &'static str) -> Self {
        Self {
            limits,
            workload_name,
            deadline: limits.time_ms.map(|time_ms| Instant::now() + Duration::from_millis(time_ms)),
            remaining_output_bytes: limits.output.unwrap_or(u64::MAX),
            consecutive_hit_counts: Default::default(),
            first_hit: None,
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Counts `byte_count` bytes of output, and returns how many of them are within the limit.
    pub fn admit_output(&mut self, byte_count: usize) -> usize {
        let admitted_bytes = self.remaining_output_bytes.min(byte_count as u64);
        self.remaining_output_bytes -= admitted_bytes;
        admitted_bytes as usize
    }

    /// Takes the guest's report of `limits_hit`, and returns those that its last report lacked.
    pub fn update_hits(&mut self, limits_hit: &[LimitKind]) -> Vec<LimitKind> {
        let mut new_hits = Vec::new();
        for (limit, hit_count) in GUEST_LIMITS.into_iter().zip(&mut self.consecutive_hit_counts) {
            *hit_count = if limits_hit.contains(&limit) { *hit_count + 1 } else { 0 };
            if *hit_count == 1 {
                self.first_hit.get_or_insert(limit);
                new_hits.push(limit);
            }
        }
        new_hits
    }

    /// Returns the limit at which the run must stop now. `record_bytes` is the size of its record.
    pub fn find_exceeded_limit(&self, record_bytes: u64) -> Option<LimitKind> {
        for (limit, hit_count) in GUEST_LIMITS.into_iter().zip(self.consecutive_hit_counts) {
            if hit_count >= MAX_CONSECUTIVE_HIT_COUNT {
                return Some(limit);
            }
        }
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Some(LimitKind::Time);
        }
        (record_bytes > self.limits.evidence).then_some(LimitKind::Evidence)
    }

    pub fn describe_hit(&self, limit: LimitKind) -> String {
        let RunLimits { memory, disk, processes, evidence, time_ms, output, .. } = self.limits;
        match limit {
            LimitKind::Memory => {
                format!("a process was killed at the memory limit of {}", ByteSize(memory))
            }
            LimitKind::Processes => format!("a fork failed at the limit of {processes} processes"),
            LimitKind::Disk => format!("the sandbox reached its disk limit of {}", ByteSize(disk)),
            LimitKind::Time => {
                let time_limit = Duration::from_millis(time_ms.unwrap_or_default());
                let time_limit = humantime::format_duration(time_limit);
                format!("the {} reached its time limit of {time_limit}", self.workload_name)
            }
            LimitKind::Output => {
                format!("the output reached its limit of {}", ByteSize(output.unwrap_or_default()))
            }
            LimitKind::Evidence => {
                format!("the record reached its limit of {}", ByteSize(evidence))
            }
        }
    }
}
