//! Suspends the workload for a checkpoint, and resumes it.

use std::time::{Duration, Instant};

use alibi_schemas::wire::ToHost;
use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::sync;

use super::state::{Supervisor, SupervisorState};
use crate::process_listing::list_workload_processes;

/// The timeout for freezing the workload for a checkpoint.
const SUSPEND_TIMEOUT: Duration = Duration::from_secs(20);

impl Supervisor<'_> {
    /// `is_quiescent` means that the workload is frozen, and all its records and files are queued.
    /// After `SUSPEND_TIMEOUT`, this resumes the workload and reports the failure.
    pub(super) fn try_finish_suspend(
        &mut self,
        start_time: Instant,
        is_quiescent: bool,
    ) -> Result<()> {
        if is_quiescent && self.traces.send_all_changes(self.channel)? {
            self.signal_relay(Signal::SIGSTOP)?;
            // Flush the dirty pages, so that each clone does not write them back again.
            sync();
            self.forwarder.report_all_losses(self.channel)?;
            self.state = SupervisorState::Suspended;
            self.channel.may_reconnect = true;
            self.channel.queue_message(&ToHost::Suspended(Some(list_workload_processes()?)))?;
        } else if start_time.elapsed() > SUSPEND_TIMEOUT {
            self.resume_workload()?;
            self.channel.queue_message(&ToHost::Suspended(None))?;
        }
        Ok(())
    }

    pub(super) fn resume_workload(&mut self) -> Result<()> {
        self.state = SupervisorState::Running;
        self.channel.may_reconnect = false;
        self.forwarder.thaw_after_checkpoint()
    }

    pub(super) fn signal_relay(&self, signal: Signal) -> Result<()> {
        if let Some(pid) = self.relay_pid {
            kill(pid, signal).with_context(|| format!("cannot send {signal} to the relay"))?;
        }
        Ok(())
    }
}
