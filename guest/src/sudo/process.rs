//! Waits for the command. The caller cannot signal a process of another user, so `sudo` keeps the
//! caller's real uid and forwards signals.

use std::process::ExitCode;

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal, kill, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use crate::sys;

const HANDLED_SIGNALS: [Signal; 8] = [
    Signal::SIGALRM,
    Signal::SIGCHLD,
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];

pub struct SignalForwarder(SignalFd);

impl SignalForwarder {
    /// Must be called before the fork, so that no signal is lost.
    pub fn new() -> Result<Self> {
        // If the caller ignores SIGCHLD, the kernel would discard the child's exit status.
        sys::restore_default_action(libc::SIGCHLD);
        let signals = SigSet::from_iter(HANDLED_SIGNALS);
        signals.thread_block().context("cannot block signals")?;
        let signal_fd = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC);
        Ok(Self(signal_fd.context("cannot create a signalfd")?))
    }

    pub fn unblock_signals(&self) -> Result<()> {
        SigSet::from_iter(HANDLED_SIGNALS).thread_unblock().context("cannot unblock signals")
    }

    /// Returns the exit status of `child_pid`, or terminates with the signal that killed it.
    pub fn wait_for_child(&self, child_pid: Pid) -> Result<ExitCode> {
        loop {
            while let Some((pid, wait_status)) = sys::reap_child() {
                if pid == child_pid {
                    return Ok(propagate_status(wait_status));
                }
            }
            let Some(info) = self.0.read_signal().context("cannot read the signalfd")? else {
                continue;
            };
            // A signal from the terminal has a positive code, and has also reached the child.
            let is_from_other_process =
                info.ssi_code <= 0 && info.ssi_pid.cast_signed() != child_pid.as_raw();
            if is_from_other_process {
                let _ = kill(child_pid, Signal::try_from(info.ssi_signo.cast_signed())?);
            }
        }
    }
}

fn propagate_status(wait_status: i32) -> ExitCode {
    if !libc::WIFSIGNALED(wait_status) {
        return ExitCode::from(libc::WEXITSTATUS(wait_status) as u8);
    }
    let number = libc::WTERMSIG(wait_status);
    if let Ok(signal) = Signal::try_from(number) {
        sys::restore_default_action(number);
        let _ = SigSet::from(signal).thread_unblock().and_then(|()| raise(signal));
    }
    ExitCode::from(128 + number as u8)
}
