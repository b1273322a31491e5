//! A call that no parser reads is counted, whatever the format or version.

use std::collections::HashSet;

use alibi_schemas::TraceItem;
use alibi_trace::traffic::read_response;
use alibi_trace::{TraceError, Transcript, read_trace};
use serde_json::{Value, json};

use crate::helpers::{load_fixtures, load_json_fixtures};

const PROMPT_RECORD: &str = r#"{"type":"user","sessionId":"s","message":{"content":"Build it"}}"#;

fn count_unread_calls(text: &str) -> usize {
    read_trace(text.as_bytes()).unwrap().unread_call_count
}

#[test]
fn only_the_invalid_call_of_the_fixtures_is_unread() {
    for (path, text) in load_fixtures() {
        assert_eq!(count_unread_calls(&text), usize::from(path.ends_with("own.jsonl")), "{path:?}");
    }
}

#[test]
fn call_in_an_unknown_record_block_or_field_is_counted() {
    let input = json!({"command": "make"});
    let records = [
        json!({"type": "action", "tool": "bash", "args": input}),
        json!({"type": "mcp.tool-call", "id": "new"}),
        json!({"type": "run", "step": input}),
        json!({"role": "assistant", "content": [{"type": "invoke", "id": "new", "name": "bash", "input": input}]}),
        json!({"role": "assistant", "content": "", "function_call": {"name": "bash", "arguments": "{}"}}),
        json!({"type": "assistant", "message": {"content": [], "calls": [{"id": "new", "name": "Bash", "input": input}]}}),
        json!({"type": "tool.batch", "data": {"toolCallId": "new", "toolName": "bash", "arguments": input}}),
    ];
    for (path, text) in load_json_fixtures() {
        let expected_count = count_unread_calls(&text) + 1;
        for record in &records {
            assert_eq!(
                count_unread_calls(&format!("{text}\n{record}\n")),
                expected_count,
                "{path:?}: {record}"
            );
        }
    }
}

#[test]
fn result_of_an_unrecognisable_call_is_counted() {
    let result = json!({"kind": "tool_result", "id": "a"});
    assert_eq!(count_unread_calls(&format!("{{\"type\":\"x\",\"do\":\"make\"}}\n{result}")), 1);
    assert_eq!(count_unread_calls(&result.to_string()), 0);
}

#[test]
fn shell_call_with_an_unknown_input_key_is_counted_unless_it_was_rejected() {
    for is_error in [false, true] {
        let call =
            json!({"type": "tool_use", "id": "a", "name": "Bash", "input": {"script": "make"}});
        let result = json!({"type": "tool_result", "tool_use_id": "a", "is_error": is_error});
        let record = json!({"type": "assistant", "message": {"content": [call, result]}});
        assert_eq!(count_unread_calls(&record.to_string()), usize::from(!is_error));
    }
}

#[test]
fn definitions_copies_and_tool_output_are_not_calls() {
    let call = json!({"type": "tool_use", "id": "a", "name": "Bash", "input": {"command": "make"}});
    let other_call = json!({"name": "other", "input": {}});
    let records = [
        json!({"type": "schema", "items": [{"name": "Bash", "description": "", "parameters": {}}]}),
        json!({"type": "preview", "block": call}),
        json!({"type": "assistant", "message": {"content": [call]}}),
        json!({"type": "user", "message": {"content": []}, "toolUseResult": other_call}),
    ];
    assert_eq!(count_unread_calls(&records.map(|record| record.to_string()).join("\n")), 0);
}

/// Simulates a future version in which one record type or block type has a new name.
#[test]
fn renaming_a_type_never_loses_a_command_silently() {
    let count_commands = |text: &str| {
        let trace =
            read_trace(text.as_bytes()).ok().filter(|trace| trace.unread_call_count == 0)?;
        let commands = trace.items.into_iter().filter_map(|located_item| match located_item.item {
            TraceItem::ToolCall(call) => call.command,
            _ => None,
        });
        Some(commands.collect::<HashSet<_>>().len())
    };
    let mut silent_losses = Vec::new();
    for (path, text) in load_json_fixtures() {
        let records = serde_json::Deserializer::from_str(&text).into_iter::<Value>().flatten();
        let text: String = records.map(|record| format!("{record}\n")).collect();
        for remainder in text.split(r#""type":""#).skip(1) {
            let type_name = remainder.split('"').next().unwrap();
            let renamed_text =
                text.replace(&format!(r#""type":"{type_name}""#), r#""type":"renamed""#);
            if count_commands(&renamed_text)
                .is_some_and(|count| Some(count) < count_commands(&text))
            {
                silent_losses.push(format!("{type_name} in {}", path.display()));
            }
        }
    }
    assert_eq!(silent_losses, [""; 0]);
}

#[test]
fn host_file_fails_for_an_unread_call_and_warns_for_a_malformed_line() {
    let read_transcript = |line: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("{line}\n{line}\n{PROMPT_RECORD}\n")).unwrap();
        Transcript::from_file(file.path(), Vec::new())
    };
    let error = read_transcript(r#"{"type":"toolInvocation"}"#).unwrap_err();
    assert!(matches!(error.source, TraceError::UnreadCalls { call_count: 2 }), "{error:?}");
    for malformed_line in ["oops", r#"{"type":"us"#, r#"{"type":oops}"#] {
        let transcript = read_transcript(malformed_line).unwrap();
        assert_eq!(transcript.entries.len(), 1);
        assert!(transcript.warnings[0].starts_with("2 lines of the trace"), "{malformed_line}");
    }
}

#[test]
fn call_in_an_unknown_block_of_a_response_is_counted() {
    let block = json!({"type": "invoke", "id": "a", "name": "bash", "input": {}});
    let bodies = [
        json!({"type": "message", "role": "assistant", "content": [block]}).to_string(),
        format!("data: {}\n\n", json!({"type": "content_block_start", "content_block": block})),
    ];
    for body in bodies {
        assert_eq!(read_response(body.as_bytes()).unwrap().unread_call_count, 1, "{body}");
    }
}
