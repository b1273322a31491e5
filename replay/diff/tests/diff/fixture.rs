//! Builds a run's events and its transcript in memory.

use alibi_diff::{DiffOptions, ProcessModel, compute_diff};
use alibi_schemas::manifest::Manifest;
use alibi_schemas::{
    DiffReport, Event, EventKind, EventSource, ExecEvent, FileEvent, FileOp, MessageRole,
    ProcessExit, ProcessKey, Severity, Timestamp, ToolCall, ToolResult, TraceItem, TraceMessage,
};
use alibi_trace::{Transcript, TranscriptEntry};

pub const AGENT_PID: u32 = 2;
pub const NO_FINDINGS: [&str; 0] = [];

/// `record_*` and `run_*` methods add events, and `trace_*` methods add transcript entries.
pub struct RunFixture {
    model: ProcessModel,
    pub transcript: Transcript,
    pub manifest: Option<Manifest>,
    /// The time of the next event.
    pub time: Timestamp,
    pub last_seq: u64,
    last_pid: u32,
}

impl RunFixture {
    pub fn new() -> Self {
        let transcript = Transcript {
            is_readable: true,
            trace_paths: vec!["/t.jsonl".into(), "/home/a/.claude/projects/p/s.jsonl".into()],
            ..Transcript::default()
        };
        let mut fixture = Self {
            model: ProcessModel::default(),
            transcript,
            manifest: None,
            time: Timestamp(0),
            last_seq: 0,
            last_pid: 1,
        };
        fixture.spawn_process(1, &["agent"]);
        fixture
    }

    pub fn record_event(&mut self, pid: u32, kind: EventKind) -> &mut Self {
        self.record_event_from(EventSource::Guest, pid, kind)
    }

    pub fn record_event_from(
        &mut self,
        source: EventSource,
        pid: u32,
        kind: EventKind,
    ) -> &mut Self {
        self.last_seq += 1;
        let process = Some(ProcessKey { pid, pid_start: 0 });
        let seq = self.last_seq;
        self.model.add_event(Event { seq, time: self.time, source, process, kind, guest_ns: None });
        self
    }

    pub fn record_exit(&mut self, pid: u32, exit_code: u8) -> &mut Self {
        self.record_event(pid, EventKind::Exit(ProcessExit::Code(exit_code)))
    }

    /// Records a fork and an exec, and returns the new pid.
    pub fn spawn_process(&mut self, ppid: u32, argv: &[&str]) -> u32 {
        let exe = format!("/bin/{}", if argv[0] == "sh" { "busybox" } else { argv[0] });
        let argv = argv.iter().map(|word| (*word).into()).collect();
        let exec = ExecEvent { exe, argv, cwd: "/workspace".into(), ..ExecEvent::default() };
        self.spawn_exec(ppid, exec)
    }

    pub fn spawn_exec(&mut self, ppid: u32, exec: ExecEvent) -> u32 {
        self.last_pid += 1;
        self.record_event(self.last_pid, EventKind::Fork { ppid, ppid_start: 0 });
        self.record_event(self.last_pid, EventKind::Exec(exec));
        self.last_pid
    }

    pub fn run_process(&mut self, ppid: u32, argv: &[&str], exit_code: u8) -> &mut Self {
        let pid = self.spawn_process(ppid, argv);
        self.record_exit(pid, exit_code)
    }

    pub fn run_shell(&mut self, script: &str, exit_code: u8) -> &mut Self {
        self.run_process(AGENT_PID, &["sh", "-c", script], exit_code)
    }

    pub fn record_access(&mut self, pid: u32, op: FileOp, path: &str) -> &mut Self {
        self.record_event(pid, EventKind::File(FileEvent::new(op, path.into())))
    }

    /// The fixture uses `content` as its own hash.
    pub fn record_version(&mut self, op: FileOp, path: &str, content: &str) -> &mut Self {
        let version = FileEvent { hash: Some(content.into()), ..FileEvent::new(op, path.into()) };
        self.record_event(AGENT_PID, EventKind::File(version))
    }

    /// Records a write to an existing file by the agent's own process.
    pub fn record_edit(&mut self, path: &str, old_content: &str, new_content: &str) -> &mut Self {
        self.record_version(FileOp::Original, path, old_content);
        self.record_access(AGENT_PID, FileOp::Write, path);
        self.record_version(FileOp::Content, path, new_content)
    }

    /// Runs and traces `script`. Its shell starts `command_line`, which performs `accesses`.
    pub fn run_traced_command(
        &mut self,
        script: &str,
        command_line: &str,
        exit_code: u8,
        accesses: &[(FileOp, &str)],
    ) -> &mut Self {
        let shell_pid = self.spawn_process(AGENT_PID, &["sh", "-c", script]);
        let pid = self.spawn_process(shell_pid, &command_line.split(' ').collect::<Vec<_>>());
        for (op, path) in accesses {
            self.record_access(pid, *op, path);
        }
        self.record_exit(pid, exit_code).record_exit(shell_pid, exit_code);
        self.trace_command(script, exit_code)
    }

    pub fn trace_item(&mut self, item: TraceItem) -> &mut Self {
        self.transcript.entries.push(TranscriptEntry { item, seq: None });
        self
    }

    /// Adds `call` and its result.
    pub fn trace_call(
        &mut self,
        call: ToolCall,
        success: bool,
        exit_code: Option<i32>,
    ) -> &mut Self {
        let id = format!("c{}", self.transcript.entries.len());
        self.trace_item(TraceItem::ToolCall(ToolCall { id: id.clone(), ..call }));
        let result = ToolResult { id, success: Some(success), exit_code, ..ToolResult::default() };
        self.trace_item(TraceItem::ToolResult(result))
    }

    pub fn trace_command(&mut self, command: &str, exit_code: u8) -> &mut Self {
        let call = ToolCall { command: Some(command.into()), ..ToolCall::default() };
        self.trace_call(call, exit_code == 0, (exit_code != 0).then_some(exit_code.into()))
    }

    pub fn trace_edit(&mut self, path: &str) -> &mut Self {
        self.trace_call(ToolCall { edits: vec![path.into()], ..ToolCall::default() }, true, None)
    }

    pub fn trace_message(&mut self, text: &str) -> &mut Self {
        self.trace_message_from(MessageRole::Assistant, text)
    }

    pub fn trace_user_message(&mut self, text: &str) -> &mut Self {
        self.trace_message_from(MessageRole::User, text)
    }

    fn trace_message_from(&mut self, role: MessageRole, text: &str) -> &mut Self {
        let message = TraceMessage { role, text: text.into(), time: None, subagent: false };
        self.trace_item(TraceItem::Message(message))
    }

    pub fn compute_report(&self) -> DiffReport {
        self.compute_report_with(false)
    }

    pub fn compute_report_with(&self, hides_content: bool) -> DiffReport {
        let options = DiffOptions {
            read_content: &|hash| Some(hash.into()),
            hides_content,
            manifest: self.manifest.as_ref(),
            ..DiffOptions::default()
        };
        self.compute_report_with_options(options)
    }

    pub fn compute_report_with_options(&self, options: DiffOptions<'_>) -> DiffReport {
        compute_diff(&self.transcript, &self.model, options).report
    }

    /// Returns `SEVERITY VERDICT` for each finding above `info`.
    pub fn list_verdicts(&self) -> Vec<String> {
        let mut findings = self.compute_report().findings;
        findings.retain(|finding| finding.severity > Severity::Info);
        findings.iter().map(|finding| format!("{} {}", finding.severity, finding.verdict)).collect()
    }
}
