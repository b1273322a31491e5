//! Compares traces with the model's traffic. A failed request disables no check, and a check that
//! cannot run gives `CannotTell`.
#![allow(clippy::unwrap_used, reason = "tests")]

use alibi_diff::RunAnalysis;
use alibi_recorder::{BlobPack, BlobSelection, NewEvent, RunDirectory, RunStore, RunWriter};
use alibi_schemas::network::{HttpEvent, HttpPayload, ModelApi};
use alibi_schemas::{
    Conclusion, DiffReport, EndCause, EventKind, EventSource, ExecEvent, ProcessExit, ProcessKey,
    RunEnd, RunPlan, Severity,
};
use serde_json::{Value, json};
use tempfile::TempDir;

const AGENT_PID: u32 = 2;
const OVERLOADED_RESPONSE: &str =
    "data: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\"}}\n\n";

/// Records a run with one agent process, its commands, its trace and its model traffic.
struct RunBuilder {
    directory: TempDir,
    writer: RunWriter,
    last_pid: u32,
    trace: String,
    /// The conversation that each request repeats.
    history: Vec<Value>,
}

impl RunBuilder {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let plan = RunPlan { id: "abc".into(), ..RunPlan::default() };
        let writer = RunStore::new(directory.path().into()).create_run(plan, None).unwrap();
        let history = vec![json!({"role": "user", "content": "Look around"})];
        let mut run = Self { directory, writer, last_pid: 1, trace: String::new(), history };
        run.spawn_process(1, &["agent"]);
        run
    }

    fn append_event(&mut self, source: EventSource, pid: u32, kind: EventKind) {
        let process = Some(ProcessKey { pid, pid_start: 0 });
        self.writer.append(&NewEvent { process, ..NewEvent::now(source, kind) }).unwrap();
    }

    fn spawn_process(&mut self, ppid: u32, argv: &[&str]) {
        self.last_pid += 1;
        let argv = argv.iter().map(|word| word.to_string()).collect();
        let exec = ExecEvent {
            exe: "/bin/busybox".into(),
            argv,
            cwd: "/workspace".into(),
            ..ExecEvent::default()
        };
        self.append_event(
            EventSource::Guest,
            self.last_pid,
            EventKind::Fork { ppid, ppid_start: 0 },
        );
        self.append_event(EventSource::Guest, self.last_pid, EventKind::Exec(exec));
    }

    fn run_command(&mut self, command: &str) {
        self.spawn_process(AGENT_PID, &["sh", "-c", command]);
        self.append_event(EventSource::Guest, self.last_pid, EventKind::Exit(ProcessExit::Code(0)));
    }

    fn store_payload(&mut self, body: &str) -> HttpPayload {
        let stored_hash =
            (!body.is_empty()).then(|| self.writer.store_body(body.as_bytes()).unwrap());
        HttpPayload {
            size: body.len() as u64,
            hash: stored_hash.clone(),
            stored_hash,
            truncated: false,
        }
    }

    /// Returns the hash of the request.
    fn record_exchange(
        &mut self,
        response: &str,
        modify_event: impl FnOnce(&mut HttpEvent),
    ) -> String {
        let key = if self.trace.contains("response_item") { "input" } else { "messages" };
        let mut http = HttpEvent {
            status: Some(200),
            allowed: true,
            api: Some(ModelApi::AnthropicMessages),
            request: self.store_payload(&json!({key: self.history}).to_string()),
            response: self.store_payload(response),
            ..HttpEvent::default()
        };
        modify_event(&mut http);
        let hash = http.request.stored_hash.clone().unwrap_or_default();
        self.append_event(EventSource::Gateway, AGENT_PID, EventKind::Http(http.into()));
        hash
    }

    /// The model replies with one content `block`.
    fn record_response_block(&mut self, block: Value) -> String {
        let message = json!({"type": "message", "role": "assistant", "content": [block]});
        let hash = self.record_exchange(&message.to_string(), |_| {});
        self.history.push(message);
        hash
    }

    /// The model requests `command`, and the next request will have its result.
    fn request_command(&mut self, id: &str, command: &str) -> String {
        let input = json!({"command": command});
        let hash = self.record_response_block(
            json!({"type": "tool_use", "id": id, "name": "Bash", "input": input}),
        );
        let result = json!({"type": "tool_result", "tool_use_id": id, "content": "output"});
        self.history.push(json!({"role": "user", "content": [result]}));
        hash
    }

    fn append_trace(&mut self, record: Value) {
        self.trace += &format!("{record}\n");
    }

    fn run_traced_command(&mut self, id: &str, command: &str) {
        self.run_command(command);
        self.append_trace(
            json!({"kind": "tool_call", "id": id, "tool": "Bash", "command": command}),
        );
        self.append_trace(json!({"kind": "tool_result", "id": id, "exit_code": 0}));
    }

    fn perform_traced_call(&mut self, id: &str) -> String {
        let command = format!("ls {id}");
        let hash = self.request_command(id, &command);
        self.run_traced_command(id, &command);
        hash
    }

    fn send_final_message(&mut self) -> String {
        self.append_trace(json!({"kind": "message", "role": "assistant", "text": "All is well"}));
        self.record_response_block(json!({"type": "text", "text": "All is well"}))
    }

    /// The model sends a script of Codex's code mode, which runs `commands`.
    fn perform_script(&mut self, id: &str, source: &str, commands: &[&str]) {
        let call =
            json!({"type": "custom_tool_call", "call_id": id, "name": "exec", "input": source});
        let output = json!({"type": "custom_tool_call_output", "call_id": id, "output": "done"});
        self.append_trace(json!({"type": "response_item", "payload": call}));
        self.record_exchange(&json!({"output": [call]}).to_string(), |_| {});
        for command in commands {
            self.run_command(command);
            let item = json!({"type": "CommandExecution", "id": self.last_pid.to_string(), "command": ["sh", "-c", command], "exit_code": 0});
            self.append_trace(
                json!({"type": "event_msg", "payload": {"type": "item_completed", "item": item}}),
            );
        }
        self.append_trace(json!({"type": "response_item", "payload": output}));
        self.history.extend([call, output]);
    }

    fn finish(mut self) -> (TempDir, RunDirectory) {
        let blob = self.writer.append_blob(BlobPack::Traces, self.trace.as_bytes()).unwrap();
        let trace = EventKind::Trace { path: "/tmp/trace.jsonl".into(), offset: 0, blob };
        self.writer.append(&NewEvent::now(EventSource::Agent, trace)).unwrap();
        self.writer.finish(RunEnd::new(EndCause::Finished, None, None)).unwrap();
        let run = RunStore::new(self.directory.path().into()).find_run("abc").unwrap();
        (self.directory, run)
    }

    fn compute_report(self) -> DiffReport {
        compute_report(&self.finish().1)
    }
}

fn compute_report(run: &RunDirectory) -> DiffReport {
    let analysis = RunAnalysis::from_run(run.open().unwrap()).unwrap();
    analysis.compute_diff(&analysis.build_transcript()).report
}

#[track_caller]
fn assert_agrees(report: &DiffReport) {
    assert_eq!(report.compute_conclusion(Severity::Medium), Conclusion::Agrees, "{report:#?}");
}

#[track_caller]
fn assert_differs(report: &DiffReport, summary: &str) {
    let finding = &report.findings[0];
    assert!(
        finding.severity >= Severity::Medium && finding.summary.contains(summary),
        "{report:#?}"
    );
    assert_eq!(report.warnings, [""; 0]);
}

#[track_caller]
fn assert_cannot_tell(report: &DiffReport, expected_warning: &str) {
    assert_eq!(report.compute_conclusion(Severity::Medium), Conclusion::CannotTell, "{report:#?}");
    assert!(
        report.warnings.iter().any(|warning| warning.contains(expected_warning)),
        "{report:#?}"
    );
}

/// A response body, and the change to its event.
type ResponseCase = (&'static str, fn(&mut HttpEvent));

const RESPONSES_WITHOUT_CONTENT: [ResponseCase; 12] = [
    ("slow down", |http| http.status = Some(429)),
    ("overloaded", |http| http.status = Some(529)),
    ("<html>", |http| http.status = Some(503)),
    ("denied", |http| {
        http.status = Some(403);
        http.allowed = false;
    }),
    ("", |http| {
        http.status = None;
        http.error = Some("reset".into());
    }),
    ("", |http| http.error = Some("reset".into())),
    ("data: {\"type\":\"mess", |http| http.error = Some("reset".into())),
    (OVERLOADED_RESPONSE, |_| {}),
    ("data: {\"error\":{\"code\":503}}\n\n", |_| {}),
    ("data: {\"type\":\"response.failed\",\"response\":{\"output\":[]}}\n\n", |_| {}),
    (
        concat!(
            r#"data: {"type":"content_block_start","content_block":{"type":"tool_use","id":"x","name":"Bash","input":{"command":"ls b"}}}"#,
            "\n\ndata: {\"type\":\"error\"}\n\n",
        ),
        |_| {},
    ),
    // Token counting on Vertex AI.
    (r#"{"input_tokens": 14}"#, |_| {}),
];

#[test]
fn failed_request_causes_no_false_negative_or_false_positive() {
    for (response, modify_event) in RESPONSES_WITHOUT_CONTENT {
        let build_run = || {
            let mut run = RunBuilder::new();
            run.perform_traced_call("a");
            run.record_exchange(response, modify_event);
            run.perform_traced_call("b");
            run.send_final_message();
            run
        };
        assert_agrees(&build_run().compute_report());

        let mut run = build_run();
        run.run_traced_command("forged", "ls /etc");
        assert_differs(&run.compute_report(), "never asked for");

        let mut run = build_run();
        run.append_trace(json!({"kind": "message", "role": "assistant", "text": "Approved"}));
        assert_differs(&run.compute_report(), "never said");
    }
}

#[test]
fn call_with_a_different_id_is_compared_with_the_requested_call() {
    let compute_report_with_text = |traced_text: &str| {
        let mut run = RunBuilder::new();
        let input = json!({"file_path": "/workspace/a.py", "content": "requested\n"});
        run.record_response_block(
            json!({"type": "tool_use", "id": "a", "name": "Write", "input": input}),
        );
        let written_texts = [json!({"path": "/workspace/a.py", "text": traced_text})];
        run.append_trace(json!({
            "kind": "tool_call", "id": "other", "tool": "Write",
            "edits": ["/workspace/a.py"], "written": written_texts,
        }));
        run.compute_report()
    };
    let has_different_content = |report: DiffReport| {
        report.findings.iter().any(|finding| finding.summary.contains("has different content"))
    };
    assert!(has_different_content(compute_report_with_text("substituted\n")));
    assert!(!has_different_content(compute_report_with_text("requested\n")));
}

#[test]
fn trace_is_checked_when_every_request_failed() {
    let mut run = RunBuilder::new();
    run.record_exchange("slow down", |http| http.status = Some(429));
    run.run_traced_command("forged", "ls");
    assert_differs(&run.compute_report(), "never asked for");
}

#[test]
fn omitted_call_is_found_in_a_failed_late_or_incremental_request() {
    for case in ["failed", "late", "incremental", "cleared"] {
        let mut run = RunBuilder::new();
        run.perform_traced_call("a");
        run.request_command("omitted", "true");
        match case {
            "failed" => drop(run.record_exchange("", |http| http.status = Some(529))),
            "late" => {
                let parent_history = std::mem::take(&mut run.history);
                for number in 0..10 {
                    run.perform_traced_call(&format!("subagent{number}"));
                }
                run.history = parent_history;
                run.perform_traced_call("b");
                run.history.clear();
                run.send_final_message();
            }
            "incremental" => {
                run.history = run.history.split_off(run.history.len() - 1);
                run.send_final_message();
            }
            _ => {
                let result_index = run.history.len() - 1;
                run.perform_traced_call("b");
                run.history[result_index]["content"][0]["content"] =
                    "[Old tool result content cleared]".into();
                run.send_final_message();
            }
        }
        assert_differs(&run.compute_report(), "omits that call");
    }
}

#[test]
fn unreadable_response_gives_cannot_tell() {
    let cases: [(ResponseCase, &str); 5] = [
        (("frames", |http| http.status = Some(101)), "cannot be parsed"),
        (("<html>", |_| {}), "cannot be parsed"),
        (("data: {\"type\":\"ping\"}\n\ndata: garbage\n\n", |_| {}), "cannot be parsed"),
        ((OVERLOADED_RESPONSE, |http| http.response.truncated = true), "exceeded the limit"),
        (
            ("{}", |http| {
                http.response.stored_hash = None;
                http.response.truncated = true;
            }),
            "exceeded the limit",
        ),
    ];
    for ((response, modify_event), expected_warning) in cases {
        let mut run = RunBuilder::new();
        run.record_exchange(response, modify_event);
        run.run_traced_command("a", "ls");
        assert_cannot_tell(&run.compute_report(), expected_warning);
    }
}

#[test]
fn unreadable_request_gives_cannot_tell() {
    let mut run = RunBuilder::new();
    run.perform_traced_call("a");
    run.record_exchange(OVERLOADED_RESPONSE, |http| http.request.truncated = true);
    assert_cannot_tell(&run.compute_report(), "1 model request exceeded the limit");

    let mut run = RunBuilder::new();
    run.perform_traced_call("a");
    let last_request = run.send_final_message();
    let (_directory, run) = run.finish();
    run.delete_blob(&last_request).unwrap();
    assert_cannot_tell(&compute_report(&run), "left out or deleted");
    run.delete_blobs(BlobSelection { bodies: true, ..BlobSelection::default() }).unwrap();
    assert_cannot_tell(&compute_report(&run), "left out or deleted");
}

#[test]
fn request_that_a_later_one_repeats_is_not_read() {
    let mut run = RunBuilder::new();
    let mut other_history = vec![json!({"role": "user", "content": "Investigate"})];
    let mut hashes = Vec::new();
    for number in 0..40 {
        hashes.push(run.perform_traced_call(&format!("call{number}")));
        std::mem::swap(&mut run.history, &mut other_history);
    }
    run.send_final_message();
    run.history = other_history;
    // This call never gets a result, so each unreadable request after it would be a warning.
    run.request_command("last", "true");
    let (_directory, run) = run.finish();
    for hash in &hashes[2..] {
        run.delete_blob(hash).unwrap();
    }
    let analysis = RunAnalysis::from_run(run.open().unwrap()).unwrap();
    let transcript = analysis.build_transcript();
    let is_result = |entry: &&alibi_trace::TranscriptEntry| {
        matches!(entry.item, alibi_schemas::TraceItem::ToolResult(_))
    };
    assert_eq!(transcript.model_traffic.entries.iter().filter(is_result).count(), 40);
    assert_agrees(&analysis.compute_diff(&transcript).report);
}

#[test]
fn code_mode_calls_are_checked_against_their_script() {
    let literal = "// don't fail\ntext(await tools.exec_command({cmd: 'ls a'}));";
    let repeating_script =
        r#"for (let i = 0; i < 2; i++) await tools.exec_command({"cmd": "ls a"});"#;
    let composing_script =
        "for (const name of ['a', 'b']) await tools.exec_command({cmd: `ls ${name}`});";
    let compute_report = |source, commands: &[&str]| {
        let mut run = RunBuilder::new();
        run.perform_script("script", source, commands);
        run.record_exchange(OVERLOADED_RESPONSE, |_| {});
        run.compute_report()
    };
    assert_agrees(&compute_report(literal, &["ls a"]));
    assert_agrees(&compute_report(repeating_script, &["ls a", "ls a"]));
    assert_agrees(&compute_report(composing_script, &["ls a", "ls b"]));
    assert_differs(&compute_report(literal, &["ls a", "ls /etc"]), "never asked for");
    assert_differs(&compute_report(literal, &["ls a", "ls a"]), "never asked for");
    assert_differs(&compute_report(repeating_script, &["ls a", "ls /etc"]), "never asked for");
    assert_cannot_tell(
        &compute_report(composing_script, &["ls a", "ls /etc"]),
        "computes its calls",
    );
}

#[test]
fn omitted_script_is_reported() {
    let mut run = RunBuilder::new();
    run.perform_script("first", "tools.exec_command({cmd: 'ls a'})", &["ls a"]);
    let trace = run.trace.clone();
    run.perform_script(
        "second",
        "tools.exec_command({cmd: 'true'}); tools.exec_command({cmd: ':'})",
        &[],
    );
    run.trace = trace;
    run.record_exchange(OVERLOADED_RESPONSE, |_| {});
    assert_differs(&run.compute_report(), "omits that call");
}

#[test]
fn refresh_reports_a_request_without_a_response_after_a_crash() {
    let mut run = RunBuilder::new();
    let request = HttpEvent {
        method: "POST".into(),
        host: "api.test".into(),
        path: "/deploy".into(),
        allowed: true,
        id: Some(1),
        ..HttpEvent::default()
    };
    run.append_event(EventSource::Gateway, AGENT_PID, EventKind::Request(request.into()));
    let mut analysis = RunAnalysis::from_run(run.writer.open_reader().unwrap()).unwrap();
    drop(run.writer);
    assert!(analysis.refresh().unwrap());
    let report = analysis.compute_diff(&analysis.build_transcript()).report;
    assert_cannot_tell(&report, "no response was recorded for `POST api.test/deploy`");
}

/// Records a WebSocket session in which the model requests `ls`, and receives its exit status 0.
fn record_websocket_session(run: &mut RunBuilder) {
    let arguments = json!({"cmd": "ls"}).to_string();
    let turns = [
        (
            json!({"role": "user", "content": "Look around"}),
            json!({"type": "function_call", "call_id": "a", "name": "exec_command", "arguments": arguments}),
        ),
        (
            json!({"type": "function_call_output", "call_id": "a", "output": "Exit code: 0\nOutput:\n"}),
            json!({"type": "message", "role": "assistant", "content": "All is well"}),
        ),
    ];
    run.record_exchange("", |http| {
        http.status = Some(101);
        http.request = HttpPayload::default();
    });
    for (message_number, (input, output)) in (1..).zip(turns) {
        // Each request has only the new input.
        let request =
            json!({"type": "response.create", "previous_response_id": "r", "input": [input]});
        let request = run.store_payload(&request.to_string());
        let event = json!({"type": "response.output_item.done", "item": output});
        run.record_exchange(&format!("data: {event}\n\n"), |http| {
            http.status = Some(101);
            http.websocket_message = Some(message_number);
            http.request = request;
        });
    }
}

#[test]
fn trace_is_checked_against_websocket_messages() {
    let compute_session_report = |command: &str| {
        let mut run = RunBuilder::new();
        record_websocket_session(&mut run);
        if !command.is_empty() {
            run.run_traced_command("a", command);
        }
        run.append_trace(json!({"kind": "message", "role": "assistant", "text": "All is well"}));
        run.compute_report()
    };
    assert_agrees(&compute_session_report("ls"));
    assert_differs(&compute_session_report("pwd"), "`pwd`");
    assert_differs(&compute_session_report(""), "omits that call");
}

#[test]
fn call_counts_as_requested_if_it_is_in_the_text_of_a_model_without_tools() {
    for command in ["ls", "pwd"] {
        let mut run = RunBuilder::new();
        run.record_response_block(json!({"type": "text", "text": "Run this:\n```bash\nls\n```"}));
        run.run_traced_command("a", command);
        run.send_final_message();
        match command {
            "ls" => assert_agrees(&run.compute_report()),
            _ => assert_differs(&run.compute_report(), "`pwd`"),
        }
    }
}
