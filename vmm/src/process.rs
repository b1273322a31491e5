//! A VMM's process, which never outlives the run process.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use alibi_logging::log_child_line;
use alibi_schemas::error::IoContext;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::Pid;
use tracing::{Span, info, warn};

use crate::error::Result;
use crate::exit_report::VmmExitReport;

/// The guest's console output is unbounded, so only this many trailing bytes are kept in memory.
const CONSOLE_TAIL_BYTES: usize = 16 << 10;
/// Stops a guest from filling the log with console output.
const MAX_LOGGED_LINE_COUNT: usize = 1000;
/// A process's streams close shortly before its exit status is available.
const EXIT_STATUS_TIMEOUT: Duration = Duration::from_millis(300);

/// The pipe that receives a VMM's standard output and error, and the guest's serial console.
pub struct ConsolePipe {
    pub reader: PipeReader,
    pub writer: PipeWriter,
}

impl ConsolePipe {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe().context("create the console pipe")?;
        Ok(Self { reader, writer })
    }
}

/// The process is reaped only on drop, so its pid cannot be reused while this exists.
pub struct VmmProcess {
    pid: Pid,
    /// The names of the mechanisms that confine the process.
    pub jail_layers: Vec<&'static str>,
    /// Returns the tail of the console at end of file.
    console_thread: Option<JoinHandle<VecDeque<u8>>>,
}

impl VmmProcess {
    /// `spawn_child` starts a process group leader that writes to `console`, and returns its pid and
    /// jail layers. The child's parent-death signal is sent when the spawning *thread* exits, so
    /// `spawn_child` runs on the thread that then reads `console` until end of file.
    pub fn spawn(
        program_name: String,
        console: PipeReader,
        spawn_child: impl FnOnce() -> Result<(Pid, Vec<&'static str>)> + Send + 'static,
    ) -> Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let launch_span = Span::current();
        let child_span = alibi_logging::create_child_span();
        let console_thread = thread::spawn(move || {
            let _ = sender.send(launch_span.in_scope(spawn_child));
            drop(launch_span);
            child_span.in_scope(|| read_console(&program_name, console))
        });
        let (pid, jail_layers) =
            receiver.recv().expect("the console thread sends a result before it exits")?;
        info!(%pid, ?jail_layers, "process started");
        Ok(Self { pid, jail_layers, console_thread: Some(console_thread) })
    }

    /// Returns the exit code or the signal as text, or `None` if the process is running.
    pub fn poll_exit_status(&self) -> Option<String> {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        match waitid(Id::Pid(self.pid), flags) {
            Ok(WaitStatus::StillAlive) => None,
            Ok(WaitStatus::Exited(_, code)) => Some(format!("exit {code}")),
            Ok(WaitStatus::Signaled(_, signal, _)) => Some(signal.to_string()),
            _ => Some("unknown exit status".into()),
        }
    }

    pub fn kill(&self) {
        let _ = killpg(self.pid, Signal::SIGKILL);
    }

    /// Kills the process, and collects its exit status and console output.
    pub fn kill_and_report(&mut self) -> VmmExitReport {
        let deadline = Instant::now() + EXIT_STATUS_TIMEOUT;
        while self.poll_exit_status().is_none() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
        }
        let status = self.poll_exit_status();
        self.kill();
        let tail = self.console_thread.take().and_then(|thread| thread.join().ok());
        let console_tail = String::from_utf8_lossy_owned(tail.unwrap_or_default().into());
        let report = VmmExitReport { status, console_tail };
        match report.status {
            Some(_) => warn!(pid = %self.pid, "process exited unexpectedly{report}"),
            None => warn!(pid = %self.pid, "killed the process after a failure{report}"),
        }
        report
    }
}

impl Drop for VmmProcess {
    fn drop(&mut self) {
        self.kill();
        let _ = waitpid(self.pid, None);
    }
}

/// Logs the lines of `console` until end of file, and returns its last `CONSOLE_TAIL_BYTES` bytes.
fn read_console(program_name: &str, console: impl Read) -> VecDeque<u8> {
    let mut reader = BufReader::new(console);
    let mut tail = VecDeque::new();
    let mut line = Vec::new();
    let mut line_count = 0;
    while let Ok(1..) = reader.by_ref().take(CONSOLE_TAIL_BYTES as u64).read_until(b'\n', &mut line)
    {
        if line_count < MAX_LOGGED_LINE_COUNT {
            log_child_line(program_name, String::from_utf8_lossy(&line).trim_end());
        } else if line_count == MAX_LOGGED_LINE_COUNT {
            warn!(line_count, "console line limit reached; further output is not logged");
        }
        line_count += 1;
        tail.extend(line.drain(..));
        tail.drain(..tail.len().saturating_sub(CONSOLE_TAIL_BYTES));
    }
    tail
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn console_tail_is_bounded_and_includes_an_unterminated_line() {
        let output = "line\n".repeat(10_000) + &"x".repeat(3 * CONSOLE_TAIL_BYTES) + "\nlast";
        let tail = Vec::from(read_console("vmm", output.as_bytes()));
        assert_eq!(tail, output.as_bytes()[output.len() - CONSOLE_TAIL_BYTES..]);
    }
}
