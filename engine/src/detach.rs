//! Starts a run in a new process, in its own session, so that the run outlives the caller.
//!
//! The child's standard input is a socket. The parent writes a [`RunConfig`] to it, and the child
//! responds with progress reports and then the run's id or an error.

use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{env, thread};

use alibi_assets::ProgressStep;
use alibi_schemas::error::{IoContext, format_error_chain};
use alibi_schemas::text::{escape_control_characters, escape_path, unescape_path};
use nix::unistd::{dup2_stderr, dup2_stdin, setsid};
use serde::{Deserialize, Serialize};
use tracing::debug;

use crate::error::{DetachedError, Error, ErrorKind, Result};
use crate::protocol::ControlCommand;
use crate::run::LaunchedRun;
use crate::run_config::RunConfig;

/// A program that calls [`spawn_detached_run`] must call [`start_detached_run`] when this is its first argument.
pub const DETACHED_COMMAND: &str = "serve-run";
/// The child's `argv[0]`, which identifies it in a process list.
const PROCESS_NAME: &str = "alibi-owner";
/// Bounds the wait for the end of the child's stderr, which a descendant may have inherited.
const STDERR_DRAIN_TIMEOUT: Duration = Duration::from_millis(200);

/// The output of a detached run during its start.
pub enum DetachedOutput<'a> {
    Progress(ProgressStep<'a>),
    /// One line of the child's standard error, with control characters escaped.
    Stderr(&'a str),
}

/// One line of JSON from the child. `Started` and `Failed` are final.
#[derive(Serialize, Deserialize)]
enum StartReport {
    Progress { text: String, is_cache_fill: bool },
    Started { run_id: String },
    Failed { error: DetachedError, escaped_log_path: Option<String> },
}

enum ChildEvent {
    Report(StartReport),
    SocketClosed,
    StderrLine(String),
}

/// Starts the run of `config` in a new process, and returns the run's id once it is live.
///
/// The child inherits the environment and the working directory, and resolves the credentials
/// itself. If this process exits before the run is live, the child stops the run.
pub fn spawn_detached_run(
    config: &RunConfig,
    on_output: &mut dyn FnMut(DetachedOutput<'_>),
) -> Result<String> {
    let program = env::current_exe().context("find this program's path")?;
    let mut command = Command::new(program);
    command.arg0(PROCESS_NAME).arg(DETACHED_COMMAND);
    spawn_run_process(command, config, on_output)
}

fn spawn_run_process(
    mut command: Command,
    config: &RunConfig,
    on_output: &mut dyn FnMut(DetachedOutput<'_>),
) -> Result<String> {
    let config_json = serde_json::to_vec(config).context("serialize the run's configuration")?;
    let (mut socket, child_socket) = UnixStream::pair().context("create a socket pair")?;
    let mut child = command
        .stdin(OwnedFd::from(child_socket))
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .with_path("start the run process", command.get_program())?;
    // `command` owns a copy of `child_socket`, which would hide the child's exit.
    drop(command);
    debug!(pid = child.id(), "spawned the run process");
    let (event_sender, events) = mpsc::channel();
    spawn_stderr_reader(&mut child, event_sender.clone());
    // The write error is ignored: if the child has exited, its exit status gives the cause.
    let _ = socket.write_all(&config_json).and_then(|()| socket.shutdown(Shutdown::Write));
    spawn_report_reader(socket, event_sender);

    let Some(result) = wait_for_final_report(&events, on_output) else {
        let status = child.wait().context("wait for the run process")?;
        drain_stderr(&events, on_output);
        let message = format!("the run process exited before the run started ({status})");
        let error =
            DetachedError { kind: ErrorKind::Detached, message, hint: None, log_path: None };
        return Err(Error::Detached(error.into()));
    };
    thread::spawn(move || child.wait());
    drain_stderr(&events, on_output);
    result
}

fn spawn_stderr_reader(child: &mut Child, event_sender: Sender<ChildEvent>) {
    let stderr = child.stderr.take().expect("stderr is piped");
    thread::spawn(move || {
        for line in BufReader::new(stderr).split(b'\n').map_while(io::Result::ok) {
            let line = escape_control_characters(&String::from_utf8_lossy(&line)).into_owned();
            if event_sender.send(ChildEvent::StderrLine(line)).is_err() {
                break;
            }
        }
    });
}

fn spawn_report_reader(socket: UnixStream, event_sender: Sender<ChildEvent>) {
    thread::spawn(move || {
        let reports = serde_json::Deserializer::from_reader(BufReader::new(socket)).into_iter();
        for report in reports.map_while(serde_json::Result::ok) {
            let _ = event_sender.send(ChildEvent::Report(report));
        }
        let _ = event_sender.send(ChildEvent::SocketClosed);
    });
}

/// Returns `None` if the child closes its socket without a final report.
fn wait_for_final_report(
    events: &Receiver<ChildEvent>,
    on_output: &mut dyn FnMut(DetachedOutput<'_>),
) -> Option<Result<String>> {
    loop {
        match events.recv().ok()? {
            ChildEvent::StderrLine(line) => on_output(DetachedOutput::Stderr(&line)),
            ChildEvent::Report(StartReport::Progress { text, is_cache_fill: true }) => {
                on_output(DetachedOutput::Progress(ProgressStep::CacheFill(&text)));
            }
            ChildEvent::Report(StartReport::Progress { text, is_cache_fill: false }) => {
                on_output(DetachedOutput::Progress(ProgressStep::EveryRun(&text)));
            }
            ChildEvent::Report(StartReport::Started { run_id }) => return Some(Ok(run_id)),
            ChildEvent::Report(StartReport::Failed { mut error, escaped_log_path }) => {
                error.log_path = escaped_log_path.as_deref().map(unescape_path);
                return Some(Err(Error::Detached(error.into())));
            }
            ChildEvent::SocketClosed => return None,
        }
    }
}

fn drain_stderr(events: &Receiver<ChildEvent>, on_output: &mut dyn FnMut(DetachedOutput<'_>)) {
    let deadline = Instant::now() + STDERR_DRAIN_TIMEOUT;
    while let Some(timeout) = deadline.checked_duration_since(Instant::now())
        && let Ok(event) = events.recv_timeout(timeout)
    {
        if let ChildEvent::StderrLine(line) = event {
            on_output(DetachedOutput::Stderr(&line));
        }
    }
}

/// The child's side of [`spawn_detached_run`]. It starts a new session and the run, calls `on_start`,
/// and reports the outcome to the parent. Standard input and error are then `/dev/null`.
///
/// Returns `None` if the start failed. The parent then has the error, with the result of `get_hint`.
pub fn start_detached_run(
    get_hint: impl FnOnce(Error) -> Option<String>,
    on_start: impl FnOnce(&LaunchedRun) -> io::Result<()>,
) -> Result<Option<LaunchedRun>> {
    setsid().context("start a new session")?;
    let socket =
        UnixStream::from(io::stdin().as_fd().try_clone_to_owned().context("duplicate stdin")?);
    let null_device = fs_err::OpenOptions::new().read(true).write(true).open("/dev/null")?;
    // A credential command inherits standard input, and must not get the socket.
    dup2_stdin(null_device.file()).context("redirect stdin")?;
    let result = start_configured_run(&socket).and_then(|run| {
        on_start(&run)?;
        Ok(run)
    });
    dup2_stderr(null_device.file()).context("redirect stderr")?;
    match result {
        Ok(run) => {
            let report = StartReport::Started { run_id: run.plan().id.clone() };
            if send_report(&socket, &report).is_err() {
                // The parent has exited, which cancels the start. Sending can block until the
                // session's event loop runs.
                let controller = run.controller();
                thread::spawn(move || controller.send(ControlCommand::Stop));
            }
            Ok(Some(run))
        }
        Err(error) => {
            send_report(&socket, &build_failure_report(error, get_hint))?;
            Ok(None)
        }
    }
}

fn start_configured_run(socket: &UnixStream) -> Result<LaunchedRun> {
    let config: RunConfig =
        serde_json::from_reader(BufReader::new(socket)).context("read the run's configuration")?;
    let (home, request) = config.into_request()?;
    LaunchedRun::start(&home, &request, &|step| {
        let is_cache_fill = matches!(step, ProgressStep::CacheFill(_));
        let (ProgressStep::CacheFill(text) | ProgressStep::EveryRun(text)) = step;
        // If the parent has exited, the final report fails too.
        let _ = send_report(socket, &StartReport::Progress { text: text.into(), is_cache_fill });
    })
}

fn build_failure_report(
    error: Error,
    get_hint: impl FnOnce(Error) -> Option<String>,
) -> StartReport {
    let escaped_log_path = error.log_path().map(escape_path);
    let kind = error.kind();
    let message = format_error_chain(&error);
    let error = DetachedError { kind, message, hint: get_hint(error), log_path: None };
    StartReport::Failed { error, escaped_log_path }
}

fn send_report(mut socket: &UnixStream, report: &StartReport) -> io::Result<()> {
    let mut line = serde_json::to_vec(report)?;
    line.push(b'\n');
    socket.write_all(&line).context("send a report to the parent process")
}

#[cfg(test)]
mod tests {
    use alibi_assets::Cache;
    use alibi_recorder::RunStore;

    use super::*;
    use crate::error::StartFailure;
    use crate::home::Home;
    use crate::request::Request;

    /// Runs `script` as the run process, with `report` in `$1`. Also returns its stderr lines.
    fn spawn_fake_process(script: &str, report: &StartReport) -> (Result<String>, Vec<String>) {
        let home =
            Home { store: RunStore::new("store".into()), cache: Cache::new("cache".into(), 0) };
        let config = RunConfig::from_request(&home, &Request::in_folder(".".as_ref()).unwrap());
        let mut command = Command::new("sh");
        command.args(["-c", script, "sh", &serde_json::to_string(report).unwrap()]);
        let mut stderr_lines = Vec::new();
        let result = spawn_run_process(command, &config, &mut |output| {
            if let DetachedOutput::Stderr(line) = output {
                stderr_lines.push(line.to_owned());
            }
        });
        (result, stderr_lines)
    }

    const SEND_REPORT_SCRIPT: &str = r#"cat >/dev/null; printf '%s\n' "$1" >&0"#;

    #[test]
    fn a_started_run_returns_its_id() {
        let report = StartReport::Started { run_id: "abc".into() };
        assert_eq!(spawn_fake_process(SEND_REPORT_SCRIPT, &report).0.unwrap(), "abc");
    }

    #[test]
    fn a_failed_start_keeps_its_kind_hint_and_log_path() {
        let failure =
            StartFailure { error: Error::MountNotBound("data".into()), log_path: "/a.log".into() };
        let report =
            build_failure_report(Error::StartFailed(failure.into()), |_| Some("bind".into()));
        let error = spawn_fake_process(SEND_REPORT_SCRIPT, &report).0.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::MountNotBound);
        assert_eq!(error.to_string(), "the manifest's mount `data` is not bound");
        assert_eq!(error.log_path(), Some("/a.log".as_ref()));
        assert!(matches!(error, Error::Detached(error) if error.hint.as_deref() == Some("bind")));
    }

    #[test]
    fn a_crash_reports_the_exit_status_and_stderr() {
        let report = StartReport::Started { run_id: "unused".into() };
        let (result, stderr_lines) = spawn_fake_process("echo panicked >&2; exit 101", &report);
        assert!(result.unwrap_err().to_string().contains("101"));
        assert_eq!(stderr_lines, ["panicked"]);
    }
}
