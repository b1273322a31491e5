//! The supervisor: PID 1 of a sandbox. It attaches the probes, mounts the workspace, runs commands
//! as an unprivileged user, and streams all records to the host. It holds no secret.
//!
//! It is single-threaded, and never blocks on the workload or the host. With the arguments
//! `witness CGROUP`, the same binary is instead the helper that attaches probes on the host. Under
//! the name `sudo`, it is the program of that capability, and with `sftp-server` it serves SFTP.

mod boot;
mod capture;
mod cgroup;
mod channel;
mod confinement;
mod disk_space;
mod exec;
mod fetch_server;
mod file_edits;
mod file_metadata;
mod files;
mod host_probes;
mod job;
mod mount_table;
mod network;
mod port_forwarder;
mod process_listing;
mod program_hasher;
mod record_forwarder;
mod seccomp;
mod setup;
mod sftp;
mod spawn;
mod sudo;
mod supervisor;
mod syncer;
mod sys;
mod trace_discovery;
mod trace_follower;
mod transfer;
mod user_mapping;
mod workload;
mod workspace;

use std::path::Path;
use std::process::ExitCode;

use alibi_schemas::wire::ToHost;
use anyhow::{Result, anyhow};
use nix::sys::reboot::{RebootMode, reboot};

use crate::channel::HostChannel;

#[expect(clippy::print_stderr, reason = "the host logs the console, and quotes it in errors")]
fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    if std::env::args_os().next().is_some_and(|program| Path::new(&program).ends_with("sudo")) {
        return sudo::run_program(arguments);
    }
    let is_init = std::process::id() == 1;
    let result = match &arguments[..] {
        [mode, cgroup_path] if mode == "witness" => {
            run_with_channel(HostChannel::from_stdin(), |channel| {
                host_probes::serve_host_probes(channel, cgroup_path.as_ref())
            })
        }
        [mode] if mode == "sftp-server" => {
            match sftp::serve_sftp(std::io::stdin().lock(), std::io::stdout().lock()) {
                Ok(()) => return ExitCode::SUCCESS,
                Err(error) => Err(error.into()),
            }
        }
        [mode] if mode == "namespaces" && is_init => {
            run_with_channel(HostChannel::from_stdin(), |channel| {
                supervisor::run_event_loop(channel, boot::boot_in_namespaces()?)
            })
        }
        _ if is_init => boot::boot_in_vm().and_then(|sandbox| {
            run_with_channel(HostChannel::connect_in_vm(), |channel| {
                supervisor::run_event_loop(channel, sandbox)
            })
        }),
        _ => Err(anyhow!("this binary is internal to alibi; use `alibi run`")),
    };
    if let Err(error) = result {
        eprintln!("supervisor: {error:#}");
    }
    if is_init {
        // A reboot makes the VMM exit, or terminates the pid namespace. Both kill the workload.
        let _ = reboot(RebootMode::RB_AUTOBOOT);
    }
    ExitCode::FAILURE
}

/// Runs `serve`, and sends its error to the host as a `Fatal` message.
fn run_with_channel(
    channel: Result<HostChannel>,
    serve: impl FnOnce(&mut HostChannel) -> Result<()>,
) -> Result<()> {
    let mut channel = channel?;
    let result = serve(&mut channel);
    if let Err(error) = &result
        && channel.queue_message(&ToHost::Fatal(format!("{error:#}"))).is_ok()
    {
        let _ = channel.flush_before_exit();
    }
    result
}
