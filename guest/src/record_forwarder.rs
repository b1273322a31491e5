//! Forwards the probes' records to the host, and freezes the workload while the host is behind.

use std::mem;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use alibi_ebpf::{AttachedProbes, FileHint, HintScanner, ProbeScope};
use alibi_schemas::PauseReason;
use alibi_schemas::wire::ToHost;
use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::cgroup::Cgroup;
use crate::channel::{HostChannel, LOW_WATERMARK_BYTES};
use crate::sys;
use crate::workload::WorkloadCgroups;

const BATCH_BYTES: usize = 128 << 10;
/// The ring buffer is not polled for this long after a read. A wakeup for each record would cost
/// more than the probes do.
const BATCH_INTERVAL: Duration = Duration::from_millis(10);
/// Counting skipped probes reads a file for each program, which takes milliseconds under emulation.
const SKIP_COUNT_INTERVAL: Duration = Duration::from_millis(500);
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct RecordForwarder {
    pub probes: AttachedProbes,
    workload_cgroup: Cgroup,
    hint_scanner: HintScanner,
    /// Whether `drain_ring` has read records since the last call of `forward_records`.
    has_drained_records: bool,
    batch_deadline: Instant,
    last_skip_count_time: Instant,
    /// Whether records were read after `last_skip_count_time`. An idle sandbox does not count skips.
    is_skip_count_stale: bool,
    last_heartbeat_time: Instant,
    /// The reason and start time of the current backpressure pause.
    pause: Option<(PauseReason, Instant)>,
    /// Whether the host has frozen the workload to read or edit its workspace.
    is_held: bool,
}

impl RecordForwarder {
    pub fn attach_probes(scope: ProbeScope, workload: &WorkloadCgroups) -> Result<Self> {
        let probes = AttachedProbes::attach(scope, workload.jobs.read_id()?)?;
        sys::exclude_ring_from_fork().context("cannot set MADV_DONTFORK on the ring buffer")?;
        let now = Instant::now();
        Ok(Self {
            probes,
            workload_cgroup: workload.unified_cgroup.clone(),
            hint_scanner: HintScanner::default(),
            has_drained_records: false,
            batch_deadline: now,
            last_skip_count_time: now,
            is_skip_count_stale: false,
            last_heartbeat_time: now,
            pause: None,
            is_held: false,
        })
    }

    pub fn record_heartbeat(&mut self) {
        self.last_heartbeat_time = Instant::now();
    }

    /// Returns whether a new record should wake the supervisor.
    pub fn should_poll_ring(&self, channel: &HostChannel) -> bool {
        channel.has_capacity() && !self.is_batching()
    }

    pub fn is_batching(&self) -> bool {
        Instant::now() < self.batch_deadline
    }

    /// Returns when the supervisor must wake up even if no descriptor is ready.
    pub fn compute_deadline(&self) -> Option<Instant> {
        let now = Instant::now();
        match self.pause {
            _ if self.batch_deadline > now => Some(self.batch_deadline),
            None => Some(self.last_heartbeat_time + HEARTBEAT_TIMEOUT),
            Some((PauseReason::Backlog, _)) => Some(now + BATCH_INTERVAL),
            Some(_) => None,
        }
    }

    /// Queues records until the channel is full. Returns true if the ring buffer is then empty.
    pub fn drain_ring(&mut self, channel: &mut HostChannel) -> Result<bool> {
        let mut is_drained = false;
        while !is_drained && channel.has_capacity() {
            let mut records = Vec::new();
            is_drained = self.probes.read_records(&mut records, BATCH_BYTES, |record| {
                self.hint_scanner.scan_record(record);
            });
            if !records.is_empty() {
                channel.queue_message(&ToHost::Records(records.into()))?;
                self.has_drained_records = true;
            }
        }
        Ok(is_drained)
    }

    /// Returns the hints of the records that were queued since the last call.
    pub fn take_hints(&mut self) -> Vec<FileHint> {
        mem::take(&mut self.hint_scanner.hints)
    }

    /// Like [`drain_ring`](Self::drain_ring), but also reports losses and starts a batch interval.
    pub fn forward_records(&mut self, channel: &mut HostChannel) -> Result<bool> {
        let is_drained = self.drain_ring(channel)?;
        let has_read = mem::take(&mut self.has_drained_records);
        if has_read {
            self.batch_deadline = Instant::now() + BATCH_INTERVAL;
        }
        // A task that was preempted while writing a record leaves the ring readable with nothing to
        // read. That task cannot migrate, so polling again at once could starve it indefinitely.
        if is_drained && !has_read && !self.is_batching() && self.is_ring_readable()? {
            self.batch_deadline = Instant::now() + BATCH_INTERVAL;
        }
        self.is_skip_count_stale |= has_read;
        if self.is_skip_count_stale && self.last_skip_count_time.elapsed() > SKIP_COUNT_INTERVAL {
            self.report_all_losses(channel)?;
        } else if has_read {
            self.report_counted_losses(channel)?;
        }
        Ok(is_drained)
    }

    fn is_ring_readable(&self) -> Result<bool> {
        let ring = PollFd::new(self.probes.as_fd(), PollFlags::POLLIN);
        Ok(poll(&mut [ring], PollTimeout::ZERO).context("cannot poll the ring buffer")? > 0)
    }

    /// Updates the count of skipped probes, and reports the records lost since the last report.
    pub fn report_all_losses(&mut self, channel: &mut HostChannel) -> Result<()> {
        self.probes.update_skip_count()?;
        self.last_skip_count_time = Instant::now();
        self.is_skip_count_stale = false;
        self.report_counted_losses(channel)
    }

    fn report_counted_losses(&mut self, channel: &mut HostChannel) -> Result<()> {
        match self.probes.take_lost_count()? {
            0 => Ok(()),
            lost_count => channel.queue_message(&ToHost::Lost(lost_count)),
        }
    }

    /// Freezes or thaws the workload for the host, and returns whether it is frozen now.
    pub fn set_held(&mut self, is_held: bool) -> Result<bool> {
        self.is_held = is_held;
        self.workload_cgroup.set_frozen(is_held || self.pause.is_some())?;
        self.workload_cgroup.is_frozen()
    }

    /// Thaws the workload after a checkpoint, unless it is also paused for backpressure.
    pub fn thaw_after_checkpoint(&self) -> Result<()> {
        self.workload_cgroup.set_frozen(self.pause.is_some())
    }

    /// Freezes the workload if records remain in the ring buffer or the heartbeat has timed out, and
    /// thaws it once the backlog is at most `LOW_WATERMARK_BYTES`.
    pub fn apply_backpressure(
        &mut self,
        channel: &mut HostChannel,
        is_ring_drained: bool,
    ) -> Result<()> {
        let is_behind = match self.pause {
            Some(_) => !is_ring_drained || channel.backlog_bytes() > LOW_WATERMARK_BYTES,
            None => !is_ring_drained,
        };
        let is_timed_out = self.last_heartbeat_time.elapsed() >= HEARTBEAT_TIMEOUT;
        match self.pause {
            None if is_behind || is_timed_out => {
                self.workload_cgroup.set_frozen(true)?;
                let reason =
                    if is_timed_out { PauseReason::Heartbeat } else { PauseReason::Backlog };
                self.pause = Some((reason, Instant::now()));
            }
            Some((reason, start_time)) if !is_behind && !is_timed_out => {
                self.pause = None;
                let millis = start_time.elapsed().as_millis() as u64;
                channel.queue_message(&ToHost::Paused { reason, millis })?;
                self.workload_cgroup.set_frozen(self.is_held)?;
            }
            _ => {}
        }
        Ok(())
    }
}
