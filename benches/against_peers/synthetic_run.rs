//! Writes a synthetic Claude Code run whose trace agrees with its events.

use alibi_recorder::{BlobPack, NewEvent, RunStore, RunWriter};
use alibi_schemas::{
    EndCause, EventKind, EventSource, ExecEvent, FileEvent, FileOp, ProcessExit, ProcessKey,
    RunEnd, RunPlan,
};
use serde_json::{Value, json};

use crate::harness::BenchEnvironment;

const AGENT_PID: u32 = 2;
const TRACE_PATH: &str = "/home/agent/.claude/projects/-workspace/session.jsonl";

struct RunBuilder {
    writer: RunWriter,
    last_pid: u32,
    event_count: u32,
    events_per_call: u32,
    trace_offset: u64,
}

impl RunBuilder {
    fn append_event(&mut self, pid: u32, kind: EventKind) {
        let process = Some(ProcessKey { pid, pid_start: 0 });
        self.writer
            .append(&NewEvent { process, ..NewEvent::now(EventSource::Guest, kind) })
            .unwrap();
        self.event_count += 1;
    }

    fn append_process(&mut self, ppid: u32, argv: &[&str]) -> u32 {
        self.last_pid += 1;
        let exe = format!("/usr/bin/{}", argv[0]);
        let argv = argv.iter().map(|argument| argument.to_string()).collect();
        self.append_event(self.last_pid, EventKind::Fork { ppid, ppid_start: 0 });
        self.append_event(
            self.last_pid,
            EventKind::Exec(ExecEvent {
                exe,
                argv,
                cwd: "/workspace".into(),
                ppid,
                ..ExecEvent::default()
            }),
        );
        self.last_pid
    }

    fn append_file_event(&mut self, pid: u32, op: FileOp, path: String) {
        self.append_event(pid, EventKind::File(FileEvent::new(op, path)));
    }

    fn append_trace_record(&mut self, role: &str, blocks: Value) {
        let line = format!(
            "{}\n",
            json!({"type": role, "sessionId": "s", "cwd": "/workspace", "message": {"content": blocks}})
        );
        let blob = self.writer.append_blob(BlobPack::Traces, line.as_bytes()).unwrap();
        self.append_event(
            AGENT_PID,
            EventKind::Trace { path: TRACE_PATH.into(), offset: self.trace_offset, blob },
        );
        self.trace_offset += line.len() as u64;
    }

    fn append_tool_call(&mut self, call_index: u32) {
        let id = format!("call-{call_index}");
        let source_path = format!("/workspace/src/part{}.py", call_index / 5);
        let command = match call_index % 5 {
            0 => format!("grep -rn name{call_index} src"),
            1 => format!("cat {source_path}"),
            2 => "git status".into(),
            3 => String::new(),
            _ => "pytest -q".into(),
        };
        let text = format!("print({call_index})\n");
        let (tool, input) = if command.is_empty() {
            ("Write", json!({"file_path": source_path, "content": text}))
        } else {
            ("Bash", json!({"command": command}))
        };
        let message = if call_index % 50 == 49 {
            format!("I updated `{source_path}`, and will now run the tests.")
        } else if call_index.is_multiple_of(50) && call_index > 0 {
            "All tests pass.".into()
        } else {
            "Let me look at the next part.".into()
        };
        self.append_trace_record("assistant", json!([{"type": "text", "text": message}, {"type": "tool_use", "id": id, "name": tool, "input": input}]));

        let mut pids = Vec::new();
        if command.is_empty() {
            self.append_file_event(AGENT_PID, FileOp::Write, source_path.clone());
            let hash = self.writer.store_content(text.as_bytes()).ok();
            self.append_event(
                AGENT_PID,
                EventKind::File(FileEvent { hash, ..FileEvent::new(FileOp::Content, source_path) }),
            );
        } else {
            let wrapper = format!(
                "source /home/agent/.claude/shell-snapshots/s.sh && eval '{command}' < /dev/null && pwd -P >| /tmp/claude-1-cwd"
            );
            pids.push(self.append_process(AGENT_PID, &["bash", "-c", &wrapper]));
            pids.push(self.append_process(pids[0], &command.split(' ').collect::<Vec<_>>()));
        }
        while let Some(&pid) = pids.last()
            && self.event_count + 3 < (call_index + 1) * self.events_per_call
        {
            let file_index = self.event_count.wrapping_mul(2_654_435_761) >> 8;
            let path = match file_index % 4 {
                0 => format!("/workspace/src/part{}.py", file_index / 4 % (call_index / 5 + 1)),
                _ => format!(
                    "/usr/lib/python3/dist-packages/library{}/module{}.py",
                    file_index % 97,
                    file_index % 31
                ),
            };
            self.append_file_event(pid, FileOp::Read, path);
        }
        for pid in pids.into_iter().rev() {
            self.append_event(pid, EventKind::Exit(ProcessExit::Code(0)));
        }
        self.append_trace_record("user", json!([{"type": "tool_result", "tool_use_id": id, "content": "some output\n".repeat(20)}]));
    }
}

pub fn write_run(store: &RunStore, name: &str, call_count: u32, events_per_call: u32) {
    let plan = RunPlan {
        id: RunStore::generate_id().unwrap(),
        name: Some(name.into()),
        ..RunPlan::default()
    };
    let mut builder = RunBuilder {
        writer: store.create_run(plan, None).unwrap(),
        last_pid: 1,
        event_count: 0,
        events_per_call,
        trace_offset: 0,
    };
    builder.append_process(1, &["claude"]);
    for call_index in 0..call_count {
        builder.append_tool_call(call_index);
    }
    builder.writer.finish(RunEnd::new(EndCause::Finished, None, None)).unwrap();
}

/// Writes the events of `run` to `events.json`, as input for jq.
pub fn write_events_json(bench: &BenchEnvironment, run: &str) {
    let file = std::fs::File::create(bench.ensure_directory("work").join("events.json")).unwrap();
    let mut command = bench.build_command("work", &format!("alibi events {run} --json"));
    assert!(command.stdout(file).status().unwrap().success());
}
