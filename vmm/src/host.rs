//! The `host` backend: the supervisor runs in namespaces on the host kernel, with no VM.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use alibi_assets::Cache;
use alibi_schemas::error::IoContext;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{Pid, geteuid};
use tracing::info;

use crate::cgroups::RunCgroups;
use crate::control::{ControlError, VmmControl};
use crate::drive_paths::DrivePaths;
use crate::error::{Error, Result};
use crate::machine::Machine;
use crate::process::{ConsolePipe, VmmProcess};
use crate::scratch::WritableScratch;

const SUPERVISOR_NAME: &str = "alibi-supervisor";

/// The cgroups for one sandbox on the host kernel.
pub struct HostBackend(RunCgroups);

/// The argument of [`HostBackend::start`].
pub struct HostStartConfig<'a> {
    pub cache: &'a Cache,
    /// The path of the supervisor binary.
    pub supervisor: &'a Path,
    pub drives: DrivePaths<'a>,
    pub cpus: u32,
    pub memory_bytes: u64,
    pub timeout: Duration,
}

impl HostBackend {
    /// Fails without root, or if the memory, pids or cpu controller is unavailable.
    pub fn prepare() -> Result<Self> {
        if !geteuid().is_root() {
            return Err(Error::NotRoot);
        }
        RunCgroups::create(&["memory", "pids", "cpu"]).map(Self)
    }

    /// Starts the supervisor as PID 1 of a new pid namespace.
    #[tracing::instrument(name = "launch", skip_all, fields(backend = "host"), err(level = "warn"))]
    pub fn start(self, config: &HostStartConfig<'_>) -> Result<Machine> {
        let HostStartConfig { cache, supervisor, drives, cpus, memory_bytes, timeout } = *config;
        let scratch = WritableScratch::create(cache, drives, false)?;
        let (stream, child_stream) = create_socket_pair()?;
        let (flows, child_flows) = create_socket_pair()?;
        let (port_stream, child_port_stream) = create_socket_pair()?;
        let console = ConsolePipe::new()?;

        let cgroup_paths = Vec::from_iter(self.0.paths_by_controller());
        info!(?supervisor, ?drives, cpus, memory_bytes, ?cgroup_paths, "starting supervisor");
        let mut command = Command::new(supervisor);
        command
            .arg0(SUPERVISOR_NAME)
            .arg("namespaces")
            .env_clear()
            .env("IMAGE", drives.image)
            .env("INPUTS", drives.inputs)
            .env("SCRATCH", scratch.path())
            .env("CPUS", cpus.to_string())
            .env("MEMORY", memory_bytes.to_string())
            .envs(cgroup_paths.into_iter().map(|(name, path)| (format!("CGROUP_{name}"), path)))
            .stdin(OwnedFd::from(child_stream))
            .stdout(OwnedFd::from(child_flows))
            .stderr(console.writer)
            .process_group(0);
        pass_descriptor(&mut command, "PORT_STREAM_FD", child_port_stream.into());
        let process = VmmProcess::spawn(SUPERVISOR_NAME.into(), console.reader, move || {
            // The new pid namespace applies only to the children of this thread.
            unshare(CloneFlags::CLONE_NEWPID).context("create a pid namespace")?;
            let child = command.spawn().context("start the supervisor")?;
            Ok((Pid::from_raw(child.id() as i32), vec!["namespaces", "seccomp"]))
        })?;
        Ok(Machine {
            stream,
            flows: Some(flows),
            process,
            control: Box::new(HostControl { _cgroups: self.0, port_stream }),
            read_only_drives: drives.open_read_only_drives()?,
            scratch,
            timeout,
        })
    }
}

fn create_socket_pair() -> io::Result<(UnixStream, UnixStream)> {
    UnixStream::pair().context("create a socket pair for the supervisor")
}

/// Makes the child of `command` inherit `descriptor`, whose number it finds in `variable_name`.
#[expect(unsafe_code, reason = "std passes only the three standard streams to a child")]
fn pass_descriptor(command: &mut Command, variable_name: &str, descriptor: OwnedFd) {
    command.env(variable_name, descriptor.as_raw_fd().to_string());
    let clear_close_on_exec = move || {
        fcntl(&descriptor, FcntlArg::F_SETFD(FdFlag::empty()))?;
        Ok(())
    };
    // SAFETY: `fcntl` is async-signal-safe, and converting its errno does not allocate.
    unsafe { command.pre_exec(clear_close_on_exec) };
}

struct HostControl {
    /// Dropping it removes the cgroups.
    _cgroups: RunCgroups,
    port_stream: UnixStream,
}

impl VmmControl for HostControl {
    fn pause(&mut self) -> Result<(), ControlError> {
        Err(make_unsupported_error("pause"))
    }

    fn save_snapshot(&mut self, _: &Path, _: DrivePaths<'_>) -> Result<(), ControlError> {
        Err(make_unsupported_error("save snapshot"))
    }

    fn resume(&mut self, _: &VmmProcess) -> Result<Option<[UnixStream; 2]>, ControlError> {
        Err(make_unsupported_error("resume"))
    }

    fn open_port_stream(&self, _: &VmmProcess) -> io::Result<UnixStream> {
        self.port_stream.try_clone()
    }
}

fn make_unsupported_error(request: &str) -> ControlError {
    ControlError::Rejected { request: request.into(), reason: "the host backend has no VM".into() }
}
