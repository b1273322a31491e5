//! Cuts of each resumable format. replay/diff/tests/conversation_cut.rs covers real recordings.

use alibi_recorder::{BlobPack, NewEvent, RunStore};
use alibi_schemas::{
    EventKind, EventSource, ExecEvent, FileEvent, FileOp, RewindPoint, RunPlan, Timestamp,
};
use alibi_trace::{ConversationCut, cut_conversation, read_trace};
use serde_json::{Value, json};

use crate::helpers::{format_outline, load_fixtures};

const PATH: &str = "/home/agent/session.jsonl";
/// A Unix time in seconds. The records and events of a test are some seconds later.
const BASE_SECONDS: i64 = 1_800_000_000;

#[derive(Default)]
struct TestRun {
    /// The versions of the recorded files, in order.
    versions: Vec<(&'static str, String)>,
    /// Events after those, with their seconds. The point is before the first.
    later_events: Vec<(i64, EventKind)>,
    /// What earlier runs wrote to each file.
    inherited_prefix: String,
}

impl TestRun {
    fn from_file(path: &'static str, content: String) -> Self {
        Self { versions: vec![(path, content)], ..Self::default() }
    }

    fn cut_at(&self, call_id: Option<&str>) -> ConversationCut {
        let directory = tempfile::tempdir().unwrap();
        let plan = RunPlan { id: "abc".into(), ..RunPlan::default() };
        let mut writer = RunStore::new(directory.path().into()).create_run(plan, None).unwrap();
        for (seconds, kind) in &self.later_events {
            let time = Timestamp((BASE_SECONDS + seconds) * 1_000_000_000);
            writer
                .append(&NewEvent { time, ..NewEvent::now(EventSource::Guest, kind.clone()) })
                .unwrap();
        }
        for (path, content) in &self.versions {
            let blob = writer.append_blob(BlobPack::Traces, content.as_bytes()).unwrap();
            let kind = EventKind::Trace { path: (*path).into(), offset: 0, blob };
            writer.append(&NewEvent::now(EventSource::Agent, kind)).unwrap();
        }
        let mut read_final_file = |path: &str| {
            let version = self.versions.iter().rfind(|(version_path, _)| *version_path == path);
            Ok(version
                .map(|(_, content)| format!("{}{content}", self.inherited_prefix).into_bytes()))
        };
        let point = RewindPoint { event_count: 1, call: call_id.map(Into::into) };
        cut_conversation(&writer.open_reader().unwrap(), &point, &mut read_final_file).unwrap()
    }
}

fn join_lines(records: &[Value]) -> String {
    records.iter().map(|record| format!("{record}\n")).collect()
}

fn get_text(cut: &ConversationCut, path: &str) -> Option<String> {
    let file = cut.files.iter().find(|file| file.path == path).unwrap();
    file.content.clone().map(|content| String::from_utf8(content).unwrap())
}

/// Returns the ids of the calls in `text`, and `ID->` for each result.
fn list_call_outline(text: &str) -> String {
    let outline = format_outline(&read_trace(text.as_bytes()).unwrap());
    let entries = outline.iter().map(|line| line.split(' ').collect::<Vec<_>>());
    let entries = entries.filter(|words| words.len() > 1 && !words[..2].concat().contains(':'));
    let entries =
        entries.map(|words| format!("{}{}", words[0], if words[1] == "->" { "->" } else { "" }));
    entries.collect::<Vec<_>>().join(" ")
}

fn build_claude_record(index: i64, role: &str, message_id: &str, block: Value) -> Value {
    json!({
        "type": role, "sessionId": "s", "uuid": format!("u{index}"),
        "parentUuid": format!("u{}", index - 1), "timestamp": BASE_SECONDS + index,
        "message": {"id": message_id, "role": role, "content": [block]},
    })
}

fn build_claude_call(index: i64, message_id: &str, id: &str) -> Value {
    let block = json!({"type": "tool_use", "id": id, "name": "Bash", "input": {"command": id}});
    build_claude_record(index, "assistant", message_id, block)
}

fn build_claude_result(index: i64, id: &str) -> Value {
    build_claude_record(index, "user", "", json!({"type": "tool_result", "tool_use_id": id}))
}

fn build_claude_session() -> String {
    let text = |text| json!({"type": "text", "text": text});
    join_lines(&[
        json!({"type": "summary", "summary": "LATER", "leafUuid": "u9"}),
        build_claude_record(1, "user", "", text("Go")),
        json!({"type": "call-started", "sessionId": "s", "toolUseId": "second", "input": "LATER"}),
        build_claude_record(2, "assistant", "m1", json!({"type": "thinking", "thinking": "LATER"})),
        build_claude_record(3, "assistant", "m1", text("LATER")),
        build_claude_call(4, "m1", "first"),
        build_claude_call(5, "m1", "second"),
        build_claude_result(6, "first"),
        build_claude_result(7, "second"),
        json!({"type": "system", "subtype": "compact_boundary", "uuid": "u8", "content": "LATER"}),
        build_claude_call(9, "m2", "third"),
        build_claude_result(10, "third"),
        json!({"type": "last-prompt", "lastPrompt": "LATER", "leafUuid": "u10"}),
    ])
}

#[test]
fn earlier_sibling_keeps_its_result_in_each_format() {
    let codex_item = |payload: Value| json!({"type": "response_item", "payload": payload});
    let codex_call = |id| {
        codex_item(
            json!({"type": "function_call", "id": "LATER", "call_id": id, "name": "shell", "arguments": "{}"}),
        )
    };
    let codex_result =
        |id| codex_item(json!({"type": "function_call_output", "call_id": id, "output": ""}));
    let codex = [
        codex_item(json!({"type": "message", "role": "user", "content": "Go"})),
        json!({"type": "event_msg", "payload": {"type": "agent_reasoning", "text": "LATER"}}),
        codex_item(json!({"type": "reasoning", "summary": "LATER"})),
        codex_call("first"),
        codex_call("second"),
        codex_result("first"),
        codex_result("second"),
    ];
    let gemini_call =
        |id| json!({"id": format!("t__{id}"), "name": "t", "args": {}, "status": "success"});
    let gemini_part = |id| json!({"functionResponse": {"id": format!("t__{id}"), "name": "t"}});
    let gemini = [
        json!({"type": "user", "id": "1", "content": "Go"}),
        json!({"type": "gemini", "id": "2", "content": "LATER", "thoughts": ["LATER"], "toolCalls": [gemini_call("first"), gemini_call("second")]}),
        json!({"type": "user", "id": "3", "content": [gemini_part("first"), gemini_part("second")]}),
    ];
    let gemini_document = json!({"projectHash": "h", "summary": "LATER", "messages": gemini});
    let pi_call =
        |id| json!({"type": "toolCall", "id": format!("{id}|fc"), "name": "t", "arguments": {}});
    let pi_record = |message: Value| json!({"type": "message", "message": message});
    let pi_result = |id| {
        pi_record(json!({"role": "toolResult", "toolCallId": format!("{id}|fc"), "content": []}))
    };
    let pi = [
        json!({"type": "session", "id": "s", "cwd": "/w"}),
        pi_record(json!({"role": "user", "content": "Go"})),
        pi_record(
            json!({"role": "assistant", "content": [{"type": "text", "text": "LATER"}, pi_call("first"), pi_call("second")]}),
        ),
        pi_result("first"),
        pi_result("second"),
    ];
    let qwen_record =
        |role, parts: Value| json!({"sessionId": "s", "message": {"role": role, "parts": parts}});
    let qwen_part = |key: &str, id| json!({key: {"id": id, "name": "t"}});
    let qwen = [
        qwen_record("user", json!([{"text": "Go"}])),
        qwen_record(
            "model",
            json!([{"text": "LATER"}, qwen_part("functionCall", "first"), qwen_part("functionCall", "second")]),
        ),
        qwen_record(
            "user",
            json!([
                qwen_part("functionResponse", "first"),
                qwen_part("functionResponse", "second")
            ]),
        ),
    ];
    let copilot_request = |id| json!({"toolCallId": id, "name": "t", "arguments": {}});
    let copilot_event =
        |name, id| json!({"type": format!("tool.execution_{name}"), "data": {"toolCallId": id}});
    let copilot = [
        json!({"type": "user.message", "data": {"content": "Go"}}),
        json!({"type": "assistant.message", "data": {"content": "LATER", "reasoningText": "LATER", "toolRequests": [copilot_request("first"), copilot_request("second")]}}),
        copilot_event("start", "first"),
        copilot_event("start", "second"),
        copilot_event("complete", "second"),
        copilot_event("complete", "first"),
    ];
    let native_item = |kind, id| json!({"kind": kind, "id": id, "tool": "t"});
    let native = [
        json!({"kind": "message", "role": "user", "text": "Go"}),
        json!({"kind": "message", "role": "assistant", "text": "LATER"}),
        native_item("tool_call", "first"),
        native_item("tool_call", "second"),
        native_item("tool_result", "first"),
        native_item("tool_result", "second"),
    ];
    let mut files =
        vec![(PATH, build_claude_session()), ("/s.json", format!("{gemini_document:#}"))];
    files.extend(
        [&codex[..], &gemini, &pi, &qwen, &copilot, &native].map(|lines| (PATH, join_lines(lines))),
    );
    for (path, content) in files {
        let run = TestRun::from_file(path, content);
        for (call_id, expected_outline) in [("first", ""), ("second", "first first->")] {
            let cut = run.cut_at(Some(call_id));
            let text = get_text(&cut, path).unwrap();
            assert_eq!(cut.warnings, [""; 0], "{text}");
            assert_eq!(list_call_outline(&text), expected_outline, "{text}");
            assert!(
                text.contains("Go") && !text.contains("LATER") && !text.contains("second"),
                "{text}"
            );
        }
    }
}

#[test]
fn remaining_records_form_one_parent_chain() {
    let cut = TestRun::from_file(PATH, build_claude_session()).cut_at(Some("second"));
    let text = get_text(&cut, PATH).unwrap();
    let records = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let links: Vec<_> =
        records.map(|record| format!("{}<{}", record["parentUuid"], record["uuid"])).collect();
    assert_eq!(links.join(" ").replace('"', ""), "u0<u1 u1<u4 u4<u6");
}

#[test]
fn earlier_compaction_and_inherited_turns_remain() {
    let inherited_prefix = join_lines(&[build_claude_call(-5, "m0", "third")]);
    let run = TestRun { inherited_prefix, ..TestRun::from_file(PATH, build_claude_session()) };
    let text = get_text(&run.cut_at(Some("third")), PATH).unwrap();
    assert!(text.starts_with(&run.inherited_prefix), "{text}");
    assert!(text.lines().last().unwrap().contains("compact_boundary"), "{text}");
}

#[test]
fn later_rewrite_does_not_alter_earlier_turns() {
    let session = build_claude_session();
    let versions = vec![(PATH, session.clone()), (PATH, session.replace("Go", "Forged"))];
    let cut = TestRun { versions, ..TestRun::default() }.cut_at(Some("third"));
    assert!(get_text(&cut, PATH).unwrap().contains("Go"));
}

#[test]
fn cut_in_a_subagent_removes_its_parents_call_and_later_files() {
    let parent = [
        build_claude_record(1, "user", "", json!({"type": "text", "text": "Go"})),
        build_claude_call(2, "m1", "agent"),
        build_claude_result(9, "agent"),
    ];
    let subagent = [
        build_claude_call(3, "m2", "first"),
        build_claude_result(4, "first"),
        build_claude_call(5, "m3", "second"),
    ];
    let versions = vec![
        (PATH, join_lines(&parent)),
        ("/subagent.jsonl", join_lines(&subagent)),
        ("/later.jsonl", join_lines(&[build_claude_call(12, "m4", "third")])),
    ];
    let cut = TestRun { versions, ..TestRun::default() }.cut_at(Some("second"));
    assert_eq!(get_text(&cut, PATH), Some(join_lines(&parent[..1])));
    assert_eq!(get_text(&cut, "/subagent.jsonl"), Some(join_lines(&subagent[..2])));
    assert_eq!(get_text(&cut, "/later.jsonl"), None);
    assert_eq!(
        cut.warnings,
        ["the call agent had not finished, so it is removed from the conversation"]
    );
}

#[test]
fn point_without_a_call_keeps_the_calls_that_have_no_later_effect() {
    let exec = EventKind::Exec(ExecEvent::default());
    let read = EventKind::File(FileEvent::new(FileOp::Read, "/etc/passwd".into()));
    for (later_events, expected_outline) in [
        (vec![(6, exec.clone())], ""),
        (vec![(6, read.clone()), (7, exec.clone())], "first first->"),
        (vec![(6, read), (8, exec.clone())], "first second first-> second->"),
        (vec![(11, exec)], "first second first-> second-> third third->"),
    ] {
        let run = TestRun { later_events, ..TestRun::from_file(PATH, build_claude_session()) };
        let text = get_text(&run.cut_at(None), PATH).unwrap();
        assert_eq!(list_call_outline(&text), expected_outline, "{text}");
    }
}

#[test]
fn codex_projection_is_deleted_with_its_write_ahead_log() {
    const ROLLOUT_PATH: &str = "/h/.codex/sessions/2027/01/02/rollout-1.jsonl";
    let call =
        json!({"type": "response_item", "payload": {"type": "function_call", "call_id": "a"}});
    let paths = [
        "/h/.codex/thread_history_1.sqlite-wal",
        "/h/.codex/goals_1.sqlite",
        "/workspace/logs_1.sqlite",
    ];
    let later_events =
        paths.map(|path| (0, EventKind::File(FileEvent::new(FileOp::Write, path.into()))));
    let run = TestRun {
        later_events: later_events.into(),
        ..TestRun::from_file(ROLLOUT_PATH, join_lines(&[call]))
    };
    let cut = run.cut_at(Some("a"));
    let suffixes = cut
        .files
        .iter()
        .filter(|file| file.content.is_none())
        .map(|file| file.path.rsplit('.').next().unwrap());
    assert_eq!(suffixes.collect::<Vec<_>>(), ["jsonl", "sqlite-wal", "sqlite-shm", "sqlite"]);
    let expected_paths =
        ["", "-shm", "-wal"].map(|suffix| format!("/h/.codex/goals_1.sqlite{suffix}"));
    assert_eq!(Vec::from_iter(cut.auxiliary_paths), expected_paths);
}

#[test]
fn each_call_of_each_fixture_is_removed_or_has_a_warning() {
    for (fixture_path, content) in load_fixtures() {
        let path = match fixture_path.extension().unwrap().to_str().unwrap() {
            "jsonl" => PATH,
            "md" => "/history.md",
            _ => "/session.json",
        };
        let list_call_ids = |text: &str| -> Vec<String> {
            let items = read_trace(text.as_bytes()).unwrap_or_default().items.into_iter();
            let ids = items.filter_map(|located_item| match located_item.item {
                alibi_schemas::TraceItem::ToolCall(call) => Some(call.id),
                _ => None,
            });
            ids.collect()
        };
        let call_ids = list_call_ids(&content);
        let run = TestRun::from_file(path, content);
        for (call_index, call_id) in call_ids.iter().enumerate() {
            let cut = run.cut_at(Some(call_id));
            if !cut.warnings.iter().any(|warning| warning.contains("cannot be cut")) {
                let remaining_ids = list_call_ids(&get_text(&cut, path).unwrap_or_default());
                let is_earlier = |id| call_ids[..call_index].contains(id);
                assert!(remaining_ids.iter().all(is_earlier), "{fixture_path:?} at {call_id}");
            }
        }
    }
}
