//! Finds host tools, and runs them with their output captured.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use alibi_logging::log_child_line;
use alibi_schemas::error::IoContext;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tracing::{debug, warn};

use crate::error::{AssetError, Result};
use crate::host_tool::HostTool;

impl HostTool {
    /// Resolves `path_variable` if it is set, and otherwise searches `PATH`.
    pub fn find_path(self) -> Result<PathBuf> {
        let path = match self.path_variable.and_then(env::var_os) {
            Some(override_path) => which::which(override_path),
            // Debian omits the sbin directories from an unprivileged user's PATH.
            None => which::which(self.program)
                .or_else(|_| which::which_in(self.program, Some("/usr/sbin:/sbin"), "/")),
        };
        path.map_err(|_| AssetError::ToolNotFound(self))
    }

    pub fn build_command(self) -> Result<Command> {
        Ok(Command::new(self.find_path()?))
    }
}

/// Runs `command` to completion and returns its standard output. Its standard error is logged.
pub fn capture_stdout(command: &mut Command) -> Result<String> {
    capture_stdout_with_timeout(command, Duration::MAX)
}

/// Like [`capture_stdout`], but kills the command's process group after `timeout`.
pub fn capture_stdout_with_timeout(command: &mut Command, timeout: Duration) -> Result<String> {
    let program = PathBuf::from(command.get_program());
    let make_error =
        |reason| AssetError::ToolFailed { program: program.display().to_string(), reason };
    debug!(?program, arguments = ?Vec::from_iter(command.get_args()), "running host tool");

    command.env("LC_ALL", "C").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    if timeout < Duration::MAX {
        command.process_group(0);
    }
    let child = command.spawn().with_path("run", &program)?;
    let process_group = Pid::from_raw(child.id() as i32);
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(child.wait_with_output()));
    let Ok(output) = receiver.recv_timeout(timeout) else {
        warn!(?program, ?timeout, "host tool timed out");
        let _ = killpg(process_group, Signal::SIGKILL);
        return Err(make_error(format!("timed out after {} s", timeout.as_secs())));
    };
    let output = output.with_path("run", &program)?;
    let program_name = program.file_name().unwrap_or_default().to_string_lossy();
    for line in String::from_utf8_lossy(&output.stderr).lines() {
        log_child_line(&program_name, line);
    }
    if output.status.success() {
        return Ok(String::from_utf8_lossy_owned(output.stdout));
    }
    debug!(?program, status = %output.status, "host tool failed");
    Err(make_error(extract_failure_reason(&output)))
}

fn extract_failure_reason(output: &Output) -> String {
    let stderr = String::from_utf8_lossy(&output.stderr);
    // apt and mmdebstrap prefix errors with `E: `, and the first error causes the later ones.
    let first_error = stderr.lines().find(|line| line.starts_with("E: "));
    let line = first_error.or_else(|| stderr.lines().rfind(|line| !line.trim().is_empty()));
    line.map_or_else(|| output.status.to_string(), str::to_owned)
}
