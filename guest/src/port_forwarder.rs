//! Starts and stops the process that connects the published ports to the sandbox's servers.

use std::os::fd::{AsFd, OwnedFd};

use alibi_relay::serve_port_forwarder;
use alibi_schemas::wire::ToHost;
use anyhow::{Context, Result};
use nix::sys::prctl::set_name;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use crate::channel::HostChannel;
use crate::network::switch_to_service_user;
use crate::sys;
use crate::user_mapping::UserMapping;

/// The forwarder is started for the first connection. Its failure does not end the run: the host
/// starts another one for the next connection.
#[derive(Default)]
pub struct PortForwarder {
    /// The pid and the nonce of the running process.
    process: Option<(Pid, u64)>,
}

impl PortForwarder {
    /// Replaces the running process, if there is one.
    pub fn start(
        &mut self,
        nonce: u64,
        channel: &mut HostChannel,
        users: &UserMapping,
    ) -> Result<()> {
        self.stop()?;
        match channel.open_port_stream().and_then(|stream| spawn_process(stream, nonce, users)) {
            Ok(pid) => self.process = Some((pid, nonce)),
            Err(_) => channel.queue_message(&ToHost::PortForwarderExited { nonce })?,
        }
        Ok(())
    }

    /// Resets all forwarded connections. It waits, because a serial port can be open only once.
    pub fn stop(&mut self) -> Result<()> {
        if let Some((pid, _)) = self.process.take() {
            kill(pid, Signal::SIGKILL).context("cannot kill the port forwarder")?;
            waitpid(pid, None).context("cannot wait for the port forwarder")?;
        }
        Ok(())
    }

    pub fn handle_child_exit(&mut self, child_pid: Pid, channel: &mut HostChannel) -> Result<()> {
        match self.process.take_if(|(pid, _)| *pid == child_pid) {
            Some((_, nonce)) => channel.queue_message(&ToHost::PortForwarderExited { nonce }),
            None => Ok(()),
        }
    }
}

fn spawn_process(stream: OwnedFd, nonce: u64, users: &UserMapping) -> Result<Pid> {
    if let Some(pid) = sys::fork_process().context("cannot fork the port forwarder")? {
        return Ok(pid);
    }
    let result = run_forwarder(stream, nonce, users.service_id());
    sys::exit_child(result.is_err().into())
}

fn run_forwarder(stream: OwnedFd, nonce: u64, id: u32) -> Result<()> {
    sys::close_all_except(&[stream.as_fd()])?;
    set_name(c"alibi-ports")?;
    // If its buffers exhaust the VM's memory, the kernel must kill this process and not the workload.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    switch_to_service_user(id)?;
    Ok(serve_port_forwarder(stream, nonce)?)
}
