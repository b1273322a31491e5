use std::io::{self, Read};

use alibi_trace::{TraceError, TraceLimit};
use serde_json::{Value, json};

use crate::helpers::{load_fixtures, load_json_fixtures, parse_items};

const CLAUDE_SESSION: &str = r#"{"type":"file-history-snapshot","messageId":"m"}
{"type":"user","uuid":"1","timestamp":"2026-01-02T03:04:05.678Z","message":{"content":"Fix the café"}}
{"type":"something-new"}
{"type":"assistant","cwd":"/workspace","message":{"content":[{"type":"thinking"},{"type":"tool_use","id":"a","name":"Bash","input":{"command":"make"}}]}}
{"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"a","is_error":true,"content":[{"type":"text","text":"Exit code 2\nno rule"}]}]}}
{"type":"progress","data":{"type":"agent_progress","message":{"type":"assistant","message":{"content":[{"type":"tool_use","id":"b","name":"Edit","input":{"file_path":"/workspace/a"}}]}}}}
{"type":"assistant","isSidechain":true,"message":{"content":[{"type":"tool_use","id":"b","name":"Edit","input":{"file_path":"/workspace/a"}}]}}
{"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"b","content":"Exit code 9"}]}}
"#;

#[test]
fn session_items_are_deduplicated() {
    assert_eq!(
        json!(parse_items(CLAUDE_SESSION.as_bytes())),
        json!([
            {"kind": "message", "role": "user", "text": "Fix the café", "time": "2026-01-02T03:04:05.678000000Z"},
            {"kind": "tool_call", "id": "a", "tool": "Bash", "command": "make", "cwd": "/workspace"},
            {"kind": "tool_result", "id": "a", "exit_code": 2, "success": false, "output": "Exit code 2\nno rule"},
            {"kind": "tool_call", "id": "b", "tool": "Edit", "edits": ["/workspace/a"], "subagent": true},
            {"kind": "tool_result", "id": "b", "success": true, "output": "Exit code 9"},
        ])
    );
    assert_eq!(
        json!(alibi_trace::read_trace(CLAUDE_SESSION.as_bytes()).unwrap().unknown_record_counts),
        json!({"something-new": 1})
    );
}

#[test]
fn encoding_whitespace_and_compression_do_not_affect_items() {
    for (path, text) in load_json_fixtures() {
        let parse_records =
            || serde_json::Deserializer::from_str(&text).into_iter::<Value>().flatten();
        let lines: String = parse_records().map(|record| format!("{record}\n")).collect();
        let variants = [
            format!("\u{feff}{text}").into_bytes(),
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            text.replace('\n', "\r\n").into(),
            format!("\n{}", text.replace('\n', " \n\n\t")).into(),
            text.trim_end().into(),
            format!("{text}{{\"type\":\"user\",\"mess").into(),
            parse_records().map(|record| format!("{record:#}\n")).collect::<String>().into(),
            format!("{{\"type\":\"never heard of\"}}\n{lines}").into(),
            zstd::encode_all(text.as_bytes(), 1).unwrap(),
        ];
        for (index, variant) in variants.iter().enumerate() {
            assert_eq!(
                parse_items(variant),
                parse_items(text.as_bytes()),
                "variant {index} of {path:?}"
            );
        }
    }
}

#[test]
fn compaction_is_one_item_with_a_timestamp() {
    let line = r#"{"type":"system","subtype":"compact_boundary","uuid":"c","timestamp":"2026-01-02T03:04:05Z"}"#;
    assert_eq!(
        json!(parse_items(format!("{line}\n{line}").as_bytes())),
        json!([{"kind": "compaction", "time": "2026-01-02T03:04:05.000000000Z"}])
    );
}

#[test]
fn unpaired_surrogate_becomes_a_replacement_character() {
    let line = br#"{"type":"user","message":{"content":"\ud83d\ude00 \\ud83d cut \ud83d"}}"#;
    assert_eq!(json!(parse_items(line))[0]["text"], "😀 \\ud83d cut \u{fffd}");
}

#[test]
fn records_that_share_a_line_are_all_read() {
    let expected_items = parse_items(CLAUDE_SESSION.as_bytes());
    for joined_count in 1..CLAUDE_SESSION.lines().count() {
        let session = CLAUDE_SESSION.replacen('\n', "", joined_count);
        assert_eq!(parse_items(session.as_bytes()), expected_items);
    }
    let session = CLAUDE_SESSION.replacen('\n', "text\n", 1);
    assert_eq!(alibi_trace::read_trace(session.as_bytes()).unwrap().malformed_lines.len(), 1);
}

#[test]
fn truncated_line_is_malformed_if_records_follow() {
    let trace =
        alibi_trace::read_trace(format!("{{\"type\":\n{CLAUDE_SESSION}").as_bytes()).unwrap();
    assert_eq!((trace.malformed_lines[0].line, trace.items.len()), (1, 5));
}

#[test]
fn unbounded_nesting_and_line_length_are_rejected() {
    assert!(matches!(
        alibi_trace::read_trace("[".repeat(1_000_000).as_bytes()),
        Err(TraceError::Malformed(_))
    ));
    assert!(matches!(alibi_trace::read_trace(io::repeat(b'x')), Err(TraceError::LineTooLong(1))));
}

#[test]
fn input_above_the_memory_limits_is_rejected() {
    let get_exceeded_limit = |bytes: &[u8]| match alibi_trace::read_trace(bytes) {
        Err(TraceError::TooLarge(limit)) => limit,
        result => panic!("{result:?}"),
    };
    let compression_bomb = zstd::encode_all(io::repeat(b' ').take(100 << 20), 1).unwrap();
    assert_eq!(get_exceeded_limit(&compression_bomb), TraceLimit::CompressionRatio);
    assert_eq!(
        get_exceeded_limit(format!("{{\"a\":[{}0]}}", "0,".repeat(4 << 20)).as_bytes()),
        TraceLimit::ValueCount
    );
}

#[test]
fn document_syntax_error_has_a_line_number_and_keeps_earlier_items() {
    let document = "\n{\n\n\"messages\": [\n{\"role\": \"user\", \"content\": \"hi\"},\noops]}";
    let trace = alibi_trace::read_trace(document.as_bytes()).unwrap();
    assert_eq!((trace.malformed_lines[0].line, trace.items.len()), (6, 1));
    assert!(
        alibi_trace::read_trace(&document.as_bytes()[..document.len() - 6]).unwrap().is_truncated
    );
    assert!(matches!(
        alibi_trace::read_trace(&b"{\n\"rows\": 3\n}"[..]),
        Err(TraceError::UnknownFormat)
    ));
}

#[test]
fn encoding_does_not_affect_an_aider_history() {
    let (_, text) =
        load_fixtures().into_iter().find(|(path, _)| path.ends_with("aider.md")).unwrap();
    let variants = [
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        text.replace('\n', "\r\n").into_bytes(),
        text.trim().into(),
    ];
    for variant in variants {
        assert_eq!(parse_items(&variant), parse_items(text.as_bytes()));
    }
}
