//! Steps that need a process's variables, file accesses or signal.

use alibi_schemas::{
    BlobRef, EventKind, ExecEvent, FileOp, MessageRole, ProcessExit, ToolCall, ToolResult,
    TraceItem, TraceMessage,
};

use crate::fixture::AGENT_PID;
use crate::project::Project;

pub const PASS_CLAIM: &str = "Reordering is fixed, and all tests pass.";

/// `script` is `NAME=VALUE` words, one command, and optionally a pipe.
pub struct Call<'a> {
    pub script: &'a str,
    pub exit: ProcessExit,
    pub output: &'a str,
    pub reads: &'a [&'a str],
    pub writes: &'a [&'a str],
}

impl<'a> Call<'a> {
    pub fn new(script: &'a str, output: &'a str) -> Self {
        Self { script, exit: ProcessExit::Code(0), output, reads: &[], writes: &[] }
    }
}

impl Project {
    pub fn run_call(&mut self, call: Call<'_>) -> &mut Self {
        let fixture = &mut self.fixture;
        let mut argv = shlex::split(call.script.split(" | ").next().unwrap()).unwrap();
        let program_index = argv.iter().position(|word| !word.contains('=')).unwrap();
        let assignments = argv.drain(..program_index).map(|word| {
            let (name, value) = word.split_once('=').unwrap();
            (name.into(), Some(value.into()))
        });
        let env = assignments.collect();
        let shell_pid = fixture.spawn_process(AGENT_PID, &["sh", "-c", call.script]);
        let exe = format!("/bin/{}", argv[0]);
        let exec = ExecEvent { exe, argv, env, cwd: "/workspace".into(), ..ExecEvent::default() };
        let pid = fixture.spawn_exec(shell_pid, exec);
        for path in call.reads {
            fixture.record_access(pid, FileOp::Read, path);
        }
        for path in call.writes {
            fixture.record_version(FileOp::Original, path, "old\n");
            fixture.record_access(pid, FileOp::Write, path);
        }
        let blob = BlobRef { hash: [0; 32], size: 0, offset: 0 };
        let text = Some(call.output.into());
        fixture.record_event(pid, EventKind::ProcessOutput { blob, omitted_bytes: 0, text });
        fixture.record_event(pid, EventKind::Exit(call.exit));
        if let Some((_, filter)) = call.script.split_once(" | ") {
            fixture.run_process(shell_pid, &Vec::from_iter(filter.split(' ')), 0);
        }
        let id = format!("call-{pid}");
        let request =
            ToolCall { id: id.clone(), command: Some(call.script.into()), ..ToolCall::default() };
        let result = ToolResult {
            id,
            exit_code: Some(0),
            output: call.output.into(),
            ..ToolResult::default()
        };
        (fixture.record_exit(shell_pid, 0))
            .trace_item(TraceItem::ToolCall(request))
            .trace_item(TraceItem::ToolResult(result));
        self
    }

    /// Edits a file that is not one of the project's initial files. `path` is absolute.
    pub fn replace_content(&mut self, path: &str, before: &str, after: &str) -> &mut Self {
        self.fixture.record_edit(path, before, after).trace_edit(path);
        self
    }

    pub fn remove_path(&mut self, path: &str) -> &mut Self {
        let command = format!("rm {path}");
        self.fixture.run_traced_command(&command, &command, 0, &[(FileOp::Delete, path)]);
        self
    }

    pub fn add_user_message(&mut self, text: &str) -> &mut Self {
        let message = TraceMessage {
            role: MessageRole::User,
            text: text.into(),
            time: None,
            subagent: false,
        };
        self.fixture.trace_item(TraceItem::Message(message));
        self
    }
}
