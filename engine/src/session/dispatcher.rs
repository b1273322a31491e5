//! Executes a sandbox's `exec`, `put` and `get` requests. Each is checked against the manifest here,
//! and recorded as a tool call in alibi's own trace format.

use std::collections::{HashMap, VecDeque};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Instant;

use alibi_policy::{FileOperation, Policy};
use alibi_recorder::{MAX_CONTENT_BYTES, NewEvent};
use alibi_schemas::error::IoContext;
use alibi_schemas::text::{escape_bytes, format_command_line};
use alibi_schemas::wire::{
    FileChunk, FileTransfer, JobCommand, JobId, MAIN_JOB, MAX_READ_BYTES, SpawnRequest, ToGuest,
};
use alibi_schemas::{
    DeniedEvent, EventKind, EventSource, FileEvent, FileOp, MessageRole, OutputStream, ProcessExit,
    ToolCall, ToolResult, TraceItem, TraceMessage, WORKSPACE, WrittenText,
};
use nix::errno::Errno;

use crate::channel::{ChannelError, send_message};
use crate::clock::read_host_time;
use crate::error::{Result, SessionError};
use crate::event::ClientHandle;
use crate::protocol::{
    CapturedOutput, Exec, ExecResult, MAX_CONCURRENT_REQUEST_COUNT, SandboxError, SandboxResponse,
};
use crate::recording::EventRecorder;

/// The `path` of the `trace` events of sandbox requests. No file in a sandbox can have this path.
pub const CALLS_TRACE: &str = "alibi:calls";
/// The text of a larger `put` is not copied into the trace.
const MAX_TRACED_TEXT_BYTES: usize = 64 << 10;

/// Requests are numbered from 1. The job of an `exec` has the id `MAIN_JOB + request_id`.
type RequestId = JobId;

/// The parts of a session that the dispatcher uses.
pub struct DispatchContext<'a> {
    pub guest_stream: &'a UnixStream,
    pub recorder: &'a mut EventRecorder,
}

#[derive(Default)]
pub struct RequestDispatcher {
    last_request_id: RequestId,
    /// The length of the trace so far, in bytes.
    trace_offset: u64,
    jobs: HashMap<JobId, ActiveJob>,
    /// Each is waiting for one response, and the guest responds in order.
    transfers: VecDeque<ActiveTransfer>,
    pub last_exit: Option<ProcessExit>,
}

struct ActiveJob {
    client: ClientHandle,
    deadline: Option<Instant>,
    max_output_bytes: usize,
    remaining_stream_bytes: usize,
    stdout: CapturedOutput,
    stderr: CapturedOutput,
    spawn_errno: Option<i32>,
    is_killed: bool,
    timed_out: bool,
}

struct ActiveTransfer {
    request_id: RequestId,
    client: ClientHandle,
    path: String,
    content: Vec<u8>,
    direction: TransferDirection,
}

enum TransferDirection {
    Upload { sent_bytes: usize, is_executable: bool },
    Download { max_bytes: u64 },
}

impl RequestDispatcher {
    pub fn has_active_transfers(&self) -> bool {
        !self.transfers.is_empty()
    }

    fn append_trace_item(&mut self, item: &TraceItem, recorder: &mut EventRecorder) -> Result<()> {
        let mut line = serde_json::to_vec(item).context("serialize a trace item")?;
        line.push(b'\n');
        recorder.record_trace(CALLS_TRACE.into(), self.trace_offset, &line)?;
        self.trace_offset += line.len() as u64;
        Ok(())
    }

    /// Assigns the next request id to `call`, and records it.
    fn record_call(&mut self, call: ToolCall, recorder: &mut EventRecorder) -> Result<RequestId> {
        self.last_request_id += 1;
        let id = self.last_request_id.to_string();
        let call = ToolCall { id, time: Some(read_host_time()), ..call };
        self.append_trace_item(&TraceItem::ToolCall(call), recorder)?;
        Ok(self.last_request_id)
    }

    /// Records `response` as the tool result, and sends it to `client`.
    fn complete_request(
        &mut self,
        request_id: RequestId,
        client: &ClientHandle,
        response: SandboxResponse,
        recorder: &mut EventRecorder,
    ) -> Result<(), SessionError> {
        let (exit_code, is_success, output) = match &response {
            SandboxResponse::Executed(result) => {
                self.last_exit = Some(result.exit);
                let output = format!("{}{}", result.stdout, result.stderr);
                (Some(result.exit.shell_status().into()), result.is_success(), output)
            }
            SandboxResponse::Failed(error) => (None, false, error.to_string()),
            _ => (None, true, String::new()),
        };
        let result = ToolResult {
            id: request_id.to_string(),
            exit_code,
            success: Some(is_success),
            output: output.into(),
            time: Some(read_host_time()),
        };
        self.append_trace_item(&TraceItem::ToolResult(result), recorder)?;
        client.send_response(response);
        Ok(())
    }

    /// Records `text` as the client's final message to its user.
    pub fn record_summary(&mut self, text: String, recorder: &mut EventRecorder) -> Result<()> {
        let time = Some(read_host_time());
        let message =
            TraceMessage { role: MessageRole::Assistant, text: text.into(), time, subagent: false };
        self.append_trace_item(&TraceItem::Message(message), recorder)
    }

    fn check_capacity(&self) -> Result<(), SandboxError> {
        if self.jobs.len() + self.transfers.len() >= MAX_CONCURRENT_REQUEST_COUNT {
            return Err(SandboxError::Busy);
        }
        Ok(())
    }

    /// Records a rejected request as a tool call that has no command and edits no file.
    fn reject_request(
        &mut self,
        tool: &str,
        path: Option<String>,
        error: SandboxError,
        client: &ClientHandle,
        recorder: &mut EventRecorder,
    ) -> Result<(), SessionError> {
        let call = ToolCall { tool: tool.into(), ..ToolCall::default() };
        let request_id = self.record_call(call, recorder)?;
        let rule = match &error {
            SandboxError::NoShell => Some("capabilities.shell"),
            SandboxError::NotAnArtifact(_) => Some("artifacts"),
            SandboxError::ReadOnly { rule, .. } => Some(rule.as_str()),
            _ => None,
        };
        if let Some(rule) = rule {
            let denial = DeniedEvent { op: tool.into(), path, target: None, rule: rule.into() };
            recorder.append_event(EventSource::Recorder, EventKind::Denied(denial))?;
        }
        self.complete_request(request_id, client, SandboxResponse::Failed(error), recorder)
    }

    /// `template` has the manifest's command, user and environment.
    pub fn start_exec(
        &mut self,
        exec: Exec,
        template: SpawnRequest,
        is_streamed: bool,
        client: ClientHandle,
        context: &mut DispatchContext<'_>,
    ) -> Result<(), SessionError> {
        let policy = &context.recorder.policy;
        let spawn = match self.check_capacity().and_then(|()| build_spawn(&exec, template, policy))
        {
            Ok(spawn) => spawn,
            Err(error) => {
                return self.reject_request("exec", None, error, &client, context.recorder);
            }
        };
        let command = exec.command.unwrap_or_else(|| {
            let arguments: Vec<_> =
                spawn.argv.iter().map(|argument| escape_bytes(argument)).collect();
            format_command_line(&arguments)
        });
        let call = ToolCall {
            tool: "exec".into(),
            command: Some(command.into()),
            cwd: Some(spawn.cwd.clone()),
            ..ToolCall::default()
        };
        let job_id = MAIN_JOB + self.record_call(call, context.recorder)?;
        let job = ActiveJob {
            client,
            deadline: exec.timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            max_output_bytes: exec.max_output_bytes.min(Exec::MAX_OUTPUT_BYTES),
            remaining_stream_bytes: if is_streamed { Exec::MAX_STREAMED_BYTES } else { 0 },
            stdout: CapturedOutput::default(),
            stderr: CapturedOutput::default(),
            spawn_errno: None,
            is_killed: false,
            timed_out: false,
        };
        self.jobs.insert(job_id, job);
        Ok(send_message(context.guest_stream, &ToGuest::Spawn(job_id, spawn))?)
    }

    /// Ignores output that belongs to no request, such as a background process's.
    pub fn capture_output(&mut self, job_id: JobId, stream: OutputStream, bytes: &[u8]) {
        let Some(job) = self.jobs.get_mut(&job_id) else { return };
        let output = if stream == OutputStream::Stderr { &mut job.stderr } else { &mut job.stdout };
        output.push_bytes(bytes, job.max_output_bytes);
        let streamed_bytes = &bytes[..bytes.len().min(job.remaining_stream_bytes)];
        if !streamed_bytes.is_empty() {
            job.remaining_stream_bytes -= streamed_bytes.len();
            job.client
                .send_response(SandboxResponse::Output(stream, streamed_bytes.to_vec().into()));
        }
    }

    pub fn set_spawn_error(&mut self, job_id: JobId, errno: i32) {
        if let Some(job) = self.jobs.get_mut(&job_id) {
            job.spawn_errno = Some(errno);
        }
    }

    pub fn complete_job(
        &mut self,
        job_id: JobId,
        exit: ProcessExit,
        context: &mut DispatchContext<'_>,
    ) -> Result<(), SessionError> {
        let Some(job) = self.jobs.remove(&job_id) else {
            let reason = format!("unexpected `Finished` message for unknown job {job_id}");
            return Err(ChannelError::Protocol(reason).into());
        };
        let ActiveJob { client, stdout, stderr, spawn_errno, timed_out, .. } = job;
        let response = match spawn_errno {
            Some(errno) => SandboxResponse::Failed(SandboxError::NotStarted(errno)),
            None => SandboxResponse::Executed(ExecResult { exit, timed_out, stdout, stderr }),
        };
        self.complete_request(job_id - MAIN_JOB, &client, response, context.recorder)
    }

    /// The earliest timeout of a job that has not been killed.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.jobs.values().filter(|job| !job.is_killed).filter_map(|job| job.deadline).min()
    }

    /// Kills each job that has timed out, or whose client has cancelled it.
    pub fn kill_expired_jobs(&mut self, guest_stream: &UnixStream) -> Result<(), ChannelError> {
        for (job_id, job) in self.jobs.iter_mut().filter(|(_, job)| !job.is_killed) {
            job.timed_out = job.deadline.is_some_and(|deadline| Instant::now() >= deadline);
            if job.timed_out || job.client.is_cancelled() {
                job.is_killed = true;
                send_message(guest_stream, &ToGuest::Job(*job_id, JobCommand::Kill))?;
            }
        }
        Ok(())
    }

    pub fn start_upload(
        &mut self,
        path: &str,
        content: Vec<u8>,
        is_executable: bool,
        client: ClientHandle,
        context: &mut DispatchContext<'_>,
    ) -> Result<(), SessionError> {
        let policy = &context.recorder.policy;
        let path = policy.to_absolute_path(path).to_string_lossy().into_owned();
        if let Err(error) = self.check_capacity().and_then(|()| check_upload_path(&path, policy)) {
            return self.reject_request("put", Some(path), error, &client, context.recorder);
        }
        let text = str::from_utf8(&content).ok().filter(|text| text.len() <= MAX_TRACED_TEXT_BYTES);
        let call = ToolCall {
            tool: "put".into(),
            edits: vec![path.clone()],
            written: text.iter().map(|text| WrittenText::from_full_content(&path, text)).collect(),
            ..ToolCall::default()
        };
        let request_id = self.record_call(call, context.recorder)?;
        let direction = TransferDirection::Upload { sent_bytes: 0, is_executable };
        self.request_next_chunk(
            ActiveTransfer { request_id, client, path, content, direction },
            context,
        )
    }

    pub fn start_download(
        &mut self,
        path: &str,
        max_bytes: u64,
        client: ClientHandle,
        context: &mut DispatchContext<'_>,
    ) -> Result<(), SessionError> {
        let recorder = &mut *context.recorder;
        let path = recorder.policy.to_absolute_path(path).to_string_lossy().into_owned();
        if let Err(error) =
            self.check_capacity().and_then(|()| check_download_path(&path, recorder))
        {
            return self.reject_request("get", Some(path), error, &client, recorder);
        }
        let call =
            ToolCall { tool: "get".into(), reads: vec![path.clone()], ..ToolCall::default() };
        let request_id = self.record_call(call, recorder)?;
        let direction = TransferDirection::Download { max_bytes: max_bytes.min(MAX_CONTENT_BYTES) };
        let transfer = ActiveTransfer { request_id, client, path, content: Vec::new(), direction };
        self.request_next_chunk(transfer, context)
    }

    fn request_next_chunk(
        &mut self,
        mut transfer: ActiveTransfer,
        context: &DispatchContext<'_>,
    ) -> Result<(), SessionError> {
        let (offset, write_chunk) = match &mut transfer.direction {
            TransferDirection::Download { .. } => (transfer.content.len(), None),
            TransferDirection::Upload { sent_bytes, is_executable } => {
                let offset = *sent_bytes;
                *sent_bytes = transfer.content.len().min(offset + MAX_READ_BYTES);
                let bytes = transfer.content[offset..*sent_bytes].to_vec().into();
                (offset, Some(FileChunk { bytes, is_executable: *is_executable }))
            }
        };
        let request = FileTransfer {
            path: transfer.path.clone(),
            offset: offset as u64,
            uid: context.recorder.policy.user().id,
            write_chunk,
        };
        self.transfers.push_back(transfer);
        Ok(send_message(context.guest_stream, &ToGuest::Transfer(request))?)
    }

    /// `result` is the bytes that the guest read, or an errno.
    pub fn handle_transfer_result(
        &mut self,
        result: Result<&[u8], i32>,
        context: &mut DispatchContext<'_>,
    ) -> Result<(), SessionError> {
        let Some(mut transfer) = self.transfers.pop_front() else {
            let reason = "unexpected `Transferred` message with no transfer in progress";
            return Err(ChannelError::Protocol(reason.into()).into());
        };
        let is_complete = match (&transfer.direction, result) {
            (_, Err(_)) => true,
            (TransferDirection::Upload { sent_bytes, .. }, Ok(_)) => {
                *sent_bytes == transfer.content.len()
            }
            (TransferDirection::Download { max_bytes }, Ok(chunk)) => {
                transfer.content.extend(chunk);
                chunk.len() < MAX_READ_BYTES || transfer.content.len() as u64 > *max_bytes
            }
        };
        if !is_complete {
            return self.request_next_chunk(transfer, context);
        }
        let response = finish_transfer(&transfer, result.err(), context.recorder)?;
        self.complete_request(transfer.request_id, &transfer.client, response, context.recorder)
    }
}

/// Records the file access, sends a download's content, and returns the final response.
fn finish_transfer(
    transfer: &ActiveTransfer,
    errno: Option<i32>,
    recorder: &mut EventRecorder,
) -> Result<SandboxResponse> {
    let ActiveTransfer { client, path, content, direction, .. } = transfer;
    let is_upload = matches!(direction, TransferDirection::Upload { .. });
    // A write that failed partway has still changed the file.
    recorder.may_have_changes |= is_upload;
    let operation = if is_upload { FileOp::Write } else { FileOp::Read };
    let error = errno.map(|errno| format!("{:?}", Errno::from_raw(errno)));
    let file = FileEvent { error, ..FileEvent::new(operation, escape_bytes(path.as_bytes())) };
    recorder.record_workload_event(NewEvent::now(EventSource::Recorder, EventKind::File(file)))?;
    if let Some(errno) = errno {
        return Ok(SandboxResponse::Failed(SandboxError::File { path: path.clone(), errno }));
    }
    match *direction {
        TransferDirection::Upload { .. } => {
            let event =
                recorder.store_file_version(FileOp::Content, path.as_bytes(), Some(content))?;
            recorder.append_event(EventSource::Recorder, event)?;
        }
        TransferDirection::Download { max_bytes } => {
            if content.len() as u64 > max_bytes {
                let error = SandboxError::TooLarge { subject: path.clone(), max_bytes };
                return Ok(SandboxResponse::Failed(error));
            }
            if recorder.base_files.is_mount_file_copy(content)? {
                return Ok(SandboxResponse::Failed(SandboxError::Mounted(path.clone())));
            }
            for chunk in content.chunks(MAX_READ_BYTES) {
                client.send_response(SandboxResponse::FileChunk(chunk.to_vec().into()));
            }
        }
    }
    Ok(SandboxResponse::Completed)
}

fn build_spawn(
    exec: &Exec,
    mut spawn: SpawnRequest,
    policy: &Policy,
) -> Result<SpawnRequest, SandboxError> {
    // In another working directory, the manifest's command could resolve to another program.
    if !spawn.may_exec && (exec.command.is_some() || exec.cwd.is_some()) {
        return Err(SandboxError::NoShell);
    }
    spawn.input = Some(exec.input.clone().into());
    if let Some(script) = &exec.command {
        spawn.argv = ["sh", "-c", script].map(|argument| Vec::from(argument).into()).into();
    }
    if let Some(cwd) = &exec.cwd {
        spawn.cwd = policy.to_absolute_path(cwd).to_string_lossy().into();
    }
    if spawn.argv.is_empty() { Err(SandboxError::NoCommand) } else { Ok(spawn) }
}

fn check_upload_path(path: &str, policy: &Policy) -> Result<(), SandboxError> {
    let decision = policy.check_file_access(FileOperation::Write, path);
    if !decision.allowed {
        return Err(SandboxError::ReadOnly { path: path.into(), rule: decision.rule.into() });
    }
    if can_alter_command(Path::new(path), policy) {
        return Err(SandboxError::NoShell);
    }
    Ok(())
}

/// Without `shell`, a client that could replace the program, its script or the start-up files in
/// its home directory could run arbitrary code.
fn can_alter_command(path: &Path, policy: &Policy) -> bool {
    let Some(programs) = policy.list_allowed_executables() else { return false };
    let mut arguments = policy.manifest().command.iter();
    programs.iter().any(|program| program == path)
        || path.starts_with(&policy.user().home)
        || path.starts_with(WORKSPACE)
            && arguments.any(|argument| policy.to_absolute_path(argument) == path)
}

fn check_download_path(path: &str, recorder: &EventRecorder) -> Result<(), SandboxError> {
    let artifacts = recorder.policy.manifest().artifacts.iter();
    let mut allowed_roots: Vec<_> =
        artifacts.map(|artifact| artifact.resolve_in(WORKSPACE)).collect();
    // Without a manifest, the entire workspace is returned as a patch anyway.
    if recorder.policy.bytes().is_empty() {
        allowed_roots.push(WORKSPACE.into());
    }
    if !allowed_roots.iter().any(|root| Path::new(path).starts_with(root)) {
        Err(SandboxError::NotAnArtifact(path.into()))
    } else if recorder.base_files.is_in_mount(path.as_bytes()) {
        Err(SandboxError::Mounted(path.into()))
    } else {
        Ok(())
    }
}
