//! A run without a main command, which accepts requests until it is destroyed or times out.

use std::thread::{self, JoinHandle};
use std::{io, panic};

use alibi_assets::ProgressCallback;
use alibi_recorder::{MAX_CONTENT_BYTES, RunDirectory, RunStore};
use alibi_schemas::{OutputStream, RunEnd};

use crate::checkpoint::Checkpoint;
use crate::control::{send_sandbox_request, wait_for_end};
use crate::error::{Error, Result};
use crate::event::{ClientEvent, ClientHandle, PendingRequest};
use crate::event_channel::EventSender;
use crate::home::Home;
use crate::protocol::{Exec, ExecResult, SandboxError, SandboxRequest, SandboxResponse, Saving};
use crate::request::Request;
use crate::run::LaunchedRun;
use crate::streams::StandardStreams;

const MAX_PATH_BYTES: usize = 4095;

type OutputCallback<'a> = &'a mut dyn FnMut(OutputStream, &[u8]) -> io::Result<()>;

/// A machine that runs commands, receives files and returns artifacts, as its manifest allows. Any
/// number of threads and processes can use it concurrently. Each request is recorded as a tool call.
///
/// Paths are absolute, under `~/`, or relative to the workspace.
pub struct Sandbox {
    store: RunStore,
    run_directory: RunDirectory,
    /// `None` if another process is the run process.
    local_session: Option<LocalSession>,
}

struct LocalSession {
    thread: JoinHandle<Result<RunEnd>>,
    event_sender: EventSender,
}

impl Sandbox {
    /// Starts a sandbox in this process. It is destroyed when this value is dropped, or after
    /// `request.limits.time_ms`. If this process is killed, so is the machine, and the run stays
    /// unsealed; `alibi sandbox create` starts a sandbox in a separate process.
    pub fn start(home: &Home, request: &Request, progress: ProgressCallback<'_>) -> Result<Self> {
        let request = Request { accepts_requests: true, ..request.clone() };
        Self::from_launched_run(home, LaunchedRun::start(home, &request, progress)?)
    }

    /// `run` must accept requests.
    pub(crate) fn from_launched_run(home: &Home, run: LaunchedRun) -> Result<Self> {
        let run_directory = home.store.find_run(&run.plan().id)?;
        let event_sender = run.event_sender();
        let thread = thread::spawn(|| run.run_to_completion(StandardStreams::detached()));
        let local_session = Some(LocalSession { thread, event_sender });
        Ok(Self { store: home.store.clone(), run_directory, local_session })
    }

    /// Connects to another process's live run, by its name or id. Dropping the result does not end
    /// the run. A run with a main command accepts only [`checkpoint`](Self::checkpoint).
    pub fn attach(store: &RunStore, name_or_id: &str) -> Result<Self> {
        let run_directory = store.find_run(name_or_id)?;
        Ok(Self { store: store.clone(), run_directory, local_session: None })
    }

    /// The directory of the sandbox's record.
    pub fn run_directory(&self) -> &RunDirectory {
        &self.run_directory
    }

    fn send_request(&self, request: &SandboxRequest, body: &[u8]) -> Result<SandboxResponse> {
        send_sandbox_request(&self.run_directory, request, body, |_| true)
    }

    /// Runs a command, and waits until its first process exits. Background processes keep running.
    pub fn exec(&self, exec: Exec) -> Result<ExecResult> {
        self.exec_while(exec, None, || true)
    }

    /// Like [`exec`](Self::exec), but kills the command when `should_continue` returns false.
    /// `on_output` gets up to [`Exec::MAX_STREAMED_BYTES`] of output as it is written, and an error
    /// from it also kills the command.
    pub fn exec_while(
        &self,
        exec: Exec,
        mut on_output: Option<OutputCallback<'_>>,
        should_continue: impl Fn() -> bool,
    ) -> Result<ExecResult> {
        let command_bytes = exec.command.as_ref().map_or(0, String::len);
        SandboxError::check_size("the command", command_bytes, Exec::MAX_COMMAND_BYTES)?;
        let cwd_bytes = exec.cwd.as_ref().map_or(0, String::len);
        SandboxError::check_size("the working directory's path", cwd_bytes, MAX_PATH_BYTES)?;
        SandboxError::check_size("the input", exec.input.len(), Exec::MAX_INPUT_BYTES)?;
        let request = SandboxRequest::Exec { exec, is_streamed: on_output.is_some() };
        let on_progress = |response| match (response, &mut on_output) {
            (Some(SandboxResponse::Output(stream, bytes)), Some(on_output)) => {
                on_output(stream, &bytes).is_ok() && should_continue()
            }
            _ => should_continue(),
        };
        match send_sandbox_request(&self.run_directory, &request, &[], on_progress)? {
            SandboxResponse::Executed(result) => Ok(result),
            _ => Err(SandboxError::Ended.into()),
        }
    }

    /// Writes a file of up to 256 MiB, and creates its parent directories. The manifest must make
    /// `path` writable.
    pub fn put(&self, path: &str, content: &[u8], is_executable: bool) -> Result<()> {
        SandboxError::check_size("the path", path.len(), MAX_PATH_BYTES)?;
        SandboxError::check_size(path, content.len(), MAX_CONTENT_BYTES as usize)?;
        self.send_request(&SandboxRequest::Put { path: path.into(), is_executable }, content)?;
        Ok(())
    }

    /// Reads a file under the manifest's `artifacts`. It fails above `max_bytes` or 256 MiB.
    pub fn get(&self, path: &str, max_bytes: u64) -> Result<Vec<u8>> {
        SandboxError::check_size("the path", path.len(), MAX_PATH_BYTES)?;
        let request = SandboxRequest::Get { path: path.into(), max_bytes };
        let mut content = Vec::new();
        send_sandbox_request(&self.run_directory, &request, &[], |response| {
            if let Some(SandboxResponse::FileChunk(chunk)) = response {
                content.extend(&chunk);
            }
            true
        })?;
        Ok(content)
    }

    /// Saves the sandbox's memory and disk. The sandbox is suspended meanwhile, and then resumes.
    pub fn checkpoint(&self, options: Saving) -> Result<Checkpoint> {
        if let Some(name) = &options.name {
            Checkpoint::check_name(&self.store, name)?;
        }
        match self.send_request(&SandboxRequest::Checkpoint(options), &[])? {
            SandboxResponse::CheckpointSaved { checkpoint_id } => {
                Checkpoint::find(&self.store, &checkpoint_id)
            }
            _ => Err(SandboxError::Ended.into()),
        }
    }

    /// Kills all processes, collects the results, and waits until the run is sealed. `summary` is
    /// recorded as the client's message to its user, which the diff checks.
    pub fn destroy(mut self, summary: Option<String>) -> Result<RunEnd> {
        self.stop_and_wait(summary)
    }

    fn stop_and_wait(&mut self, summary: Option<String>) -> Result<RunEnd> {
        let summary_bytes = summary.as_ref().map_or(0, String::len);
        SandboxError::check_size("the summary", summary_bytes, Exec::MAX_OUTPUT_BYTES)?;
        let request = SandboxRequest::Destroy { summary };
        let Some(LocalSession { thread, event_sender }) = self.local_session.take() else {
            return match self.send_request(&request, &[]) {
                Ok(_) | Err(Error::Sandbox(SandboxError::Ended)) => {
                    wait_for_end(&self.run_directory)?.ok_or(Error::NotLive)
                }
                Err(error) => Err(error),
            };
        };
        // The request bypasses the control socket, so that it succeeds when the process is out of
        // file descriptors.
        let (client, _) = ClientHandle::new();
        let pending_request = PendingRequest { request, body: Vec::new(), client };
        // The session may have ended already.
        let _ = event_sender.send(ClientEvent::Request(pending_request.into()).into());
        drop(event_sender);
        thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if self.local_session.is_some() {
            // The result is ignored, because any error is written to the run's log.
            let _ = self.stop_and_wait(None);
        }
    }
}
