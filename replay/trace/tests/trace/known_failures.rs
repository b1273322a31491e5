//! Regression tests for bugs that have been reported in other parsers of these formats.

use serde_json::{Value, json};

use crate::helpers::format_outline;

fn parse_outline(records: &[Value]) -> Vec<String> {
    let text: String = records.iter().map(|record| format!("{record}\n")).collect();
    format_outline(&alibi_trace::read_trace(text.as_bytes()).unwrap())
}

fn create_claude_record(envelope: Value, block: Value) -> Value {
    let mut record = json!({"type": "assistant", "message": {"content": [block]}});
    record.as_object_mut().unwrap().extend(envelope.as_object().unwrap().clone());
    record
}

fn create_bash_call(envelope: Value) -> Value {
    create_claude_record(
        envelope,
        json!({"type": "tool_use", "id": "a", "name": "Bash", "input": {"command": "ls"}}),
    )
}

fn create_codex_record(record_type: &str, payload: Value) -> Value {
    json!({"timestamp": "2026-01-01T00:00:00Z", "type": record_type, "payload": payload})
}

const LS_CALL_OUTLINE: &str = r#"a Bash {"command":"ls"}"#;

#[test]
fn unknown_record_does_not_abort_parsing() {
    let lines = parse_outline(&[
        create_bash_call(json!({"sessionId": "s"})),
        json!({"type": "hologram", "sessionId": "s"}),
    ]);
    assert_eq!(lines, [LS_CALL_OUTLINE, "unknown: 1 hologram"]);
}

#[test]
fn format_detection_does_not_depend_on_the_first_line() {
    assert_eq!(
        parse_outline(&[
            json!({"type": "queue-operation", "operation": "enqueue"}),
            create_bash_call(json!({"sessionId": "s"}))
        ])[0],
        LS_CALL_OUTLINE
    );
}

#[test]
fn stream_and_session_file_envelopes_are_both_parsed() {
    for envelope in [
        json!({"session_id": "s", "parent_tool_use_id": null}),
        json!({"sessionId": "s", "parentUuid": null}),
    ] {
        assert_eq!(parse_outline(&[create_bash_call(envelope)]), [LS_CALL_OUTLINE]);
    }
}

#[test]
fn unknown_call_types_are_parsed_or_counted() {
    let create_item = |record_type| {
        create_codex_record(
            "response_item",
            json!({"type": record_type, "call_id": record_type, "name": "new_tool", "input": "x"}),
        )
    };
    let lines = parse_outline(&["custom_tool_call", "teleport_call", "teleport"].map(create_item));
    assert_eq!(
        lines,
        ["custom_tool_call new_tool {}", "teleport_call new_tool {}", "unknown: 1 teleport item"]
    );
}

#[test]
fn code_mode_calls_have_separate_commands_and_exit_codes() {
    let script = "await tools.exec_command({cmd: 'make'}); await tools.exec_command({cmd: 'ls'})";
    let create_report = |id, command, exit_code| {
        let item = json!({"type": "CommandExecution", "id": id, "command": ["bash", "-lc", command], "exit_code": exit_code});
        create_codex_record("event_msg", json!({"type": "item_completed", "item": item}))
    };
    let lines = parse_outline(&[
        create_codex_record(
            "response_item",
            json!({"type": "custom_tool_call", "call_id": "a", "name": "exec", "input": script}),
        ),
        create_report("1", "make", 2),
        create_report("2", "ls", 0),
        create_codex_record(
            "response_item",
            json!({"type": "custom_tool_call_output", "call_id": "a", "output": "Script completed"}),
        ),
    ]);
    assert_eq!(
        lines,
        [
            r#"a exec_command {"command":"make"}"#,
            "a -> exit 2",
            r#"a.2 exec_command {"command":"ls"}"#,
            "a.2 -> exit 0"
        ]
    );
}

#[test]
fn database_with_an_unknown_schema_is_an_error() {
    let file = tempfile::NamedTempFile::new().unwrap();
    rusqlite::Connection::open(file.path())
        .unwrap()
        .execute_batch("CREATE TABLE turns (data); INSERT INTO turns VALUES ('{}')")
        .unwrap();
    assert!(alibi_trace::read_trace_file(file.path()).is_err());
}
