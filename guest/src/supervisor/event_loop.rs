//! Waits for descriptors and deadlines, and orders the work of each pass.

use std::mem;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use alibi_schemas::wire::{FIRST_USER_JOB, MAIN_JOB, NO_JOB, ToHost};
use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, ppoll};

use super::state::{Supervisor, SupervisorState};
use crate::boot::BootedSandbox;
use crate::channel::HostChannel;

/// The interval at which a cgroup is polled until it is empty or frozen.
const CGROUP_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// The time that transfers get after the main job is killed. The host waits 10 seconds for its end.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(3);
/// During a batch interval, a smaller backlog is not written. Each write is a VM exit.
const MIN_FLUSH_BYTES: usize = 64 << 10;

enum Wakeup {
    /// Only fanotify is ready, so all other work can wait for the end of the batch interval.
    FileEvent,
    /// A `truncate` call is blocked.
    Truncation,
    Other,
}

/// Returns only on failure. Otherwise the host kills the sandbox when the run ends.
pub fn run_event_loop(channel: &mut HostChannel, sandbox: BootedSandbox) -> Result<()> {
    let mut supervisor = Supervisor::new(channel, sandbox)?;
    loop {
        let had_jobs = !supervisor.jobs.is_empty();
        match supervisor.wait_for_events()? {
            Wakeup::FileEvent => {
                supervisor.forward_captured_files()?;
                continue;
            }
            Wakeup::Truncation => supervisor.capture.read_truncation(),
            Wakeup::Other => {}
        }
        supervisor.handle_events()?;
        // Each close, rename and deletion wakes this loop. So does the heartbeat, which covers
        // files that stay open.
        if had_jobs {
            supervisor.syncer.request_sync()?;
        }
    }
}

impl Supervisor<'_> {
    /// Blocks until a descriptor is ready or a deadline expires.
    fn wait_for_events(&self) -> Result<Wakeup> {
        // The deadline must be computed first. In the other order, a batch interval that ends
        // between the two calls would leave neither a timeout nor a poll of the ring buffer.
        let deadline = self.forwarder.compute_deadline().filter(|_| !self.jobs.is_empty());
        let defers_flush =
            deadline.is_some() && self.forwarder.is_batching() && !self.is_suspended();
        let min_flush_bytes = if defers_flush { MIN_FLUSH_BYTES } else { 1 };
        let has_pending_work = self.channel.backlog_bytes() >= min_flush_bytes
            || !self.is_suspended() && self.capture.has_pending_work();
        let mut channel_events = PollFlags::POLLIN;
        channel_events.set(PollFlags::POLLOUT, has_pending_work);
        let mut poll_fds = vec![PollFd::new(self.channel.as_fd(), channel_events)];
        if self.is_suspended() {
            ppoll(&mut poll_fds, None, None).context("ppoll failed")?;
            return Ok(Wakeup::Other);
        }
        poll_fds.push(PollFd::new(self.child_signals.as_fd(), PollFlags::POLLIN));
        for job in self.jobs.values().chain([&self.background_job]) {
            poll_fds.extend(job.list_poll_fds(self.channel));
        }
        if self.forwarder.should_poll_ring(self.channel) {
            poll_fds.push(PollFd::new(self.forwarder.probes.as_fd(), PollFlags::POLLIN));
        }
        let fanotify_index = poll_fds.len();
        if self.channel.has_capacity() && !self.capture.has_pending_operations() {
            let capture_fds =
                [self.capture.as_fd()].into_iter().chain(self.capture.truncation_fd());
            poll_fds.extend(capture_fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        }
        let has_exited_job = self.jobs.values().any(|job| job.exit.is_some());
        let timeout = if has_exited_job || self.state != SupervisorState::Running {
            Some(CGROUP_POLL_INTERVAL)
        } else {
            deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
        };
        let ready_count =
            ppoll(&mut poll_fds, timeout.map(Into::into), None).context("ppoll failed")?;
        let is_ready = |index: usize| poll_fds.get(index).is_some_and(|fd| fd.any() == Some(true));
        Ok(if is_ready(fanotify_index + 1) {
            Wakeup::Truncation
        } else if ready_count == 1 && is_ready(fanotify_index) && self.forwarder.is_batching() {
            Wakeup::FileEvent
        } else {
            Wakeup::Other
        })
    }

    fn handle_events(&mut self) -> Result<()> {
        while let Some(message) = self.channel.receive_message()? {
            self.handle_message(message)?;
        }
        if self.is_suspended() {
            return self.channel.flush();
        }
        if self.kill_time.is_some_and(|time| time.elapsed() > TRANSFER_TIMEOUT) {
            self.capture.stop_streaming();
        }
        self.reap_children()?;
        // Both are determined before the ring buffer is read, so that it already has every record of
        // the processes that have terminated or are frozen.
        let mut finished_jobs = self.list_terminated_jobs()?;
        let is_frozen =
            self.state != SupervisorState::Running && self.workload.unified_cgroup.is_frozen()?;
        // Records precede output, so that the timeline shows a command before what it printed.
        let is_ring_drained = self.forwarder.forward_records(self.channel)?;
        if is_ring_drained && mem::take(&mut self.is_sync_requested) {
            self.channel.queue_message(&ToHost::Synced)?;
        }
        let is_behind = self.forward_captured_files()? || !is_ring_drained;
        if is_behind {
            finished_jobs.clear();
        }
        for (id, job) in self.jobs.iter_mut().chain([(&NO_JOB, &mut self.background_job)]) {
            job.forward_input(self.channel)?;
            if !job.forward_output(self.channel, &mut self.output_buffer)? {
                // A user's stalled reader must not delay the end of the run.
                let delayed_id = if *id >= FIRST_USER_JOB { *id } else { MAIN_JOB };
                finished_jobs.retain(|finished_id| ![*id, delayed_id].contains(finished_id));
            }
        }
        if let SupervisorState::Suspending(start_time) = self.state {
            let is_quiescent = is_frozen && !is_behind && self.capture.is_quiescent();
            self.try_finish_suspend(start_time, is_quiescent)?;
            return self.channel.flush();
        }
        if !finished_jobs.contains(&MAIN_JOB) {
            self.forward_traces()?;
        } else if !self.flush_evidence()? {
            finished_jobs.clear();
        }
        for id in finished_jobs.into_iter().rev() {
            self.finish_job(id)?;
        }
        if !self.jobs.is_empty() {
            self.forwarder.apply_backpressure(self.channel, is_ring_drained)?;
        }
        self.channel.flush()
    }
}
