use std::fs;
use std::path::PathBuf;

use alibi_schemas::{ToolCall, TraceItem};
use alibi_trace::{ParsedTrace, describe, read_trace};

/// Returns the path and content of each trace in `fixtures/`. The `.txt` file with the same stem
/// has its expected outline.
pub fn load_fixtures() -> Vec<(PathBuf, String)> {
    let entries = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/trace/fixtures"));
    let mut paths: Vec<_> = entries.unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().unwrap() != "txt");
    paths.sort();
    paths.into_iter().map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// Like [`load_fixtures`], without the Markdown files.
pub fn load_json_fixtures() -> Vec<(PathBuf, String)> {
    let mut fixtures = load_fixtures();
    fixtures.retain(|(path, _)| path.extension().unwrap() != "md");
    fixtures
}

/// Parses `content`, and asserts that it has no malformed line.
pub fn parse_items(content: &[u8]) -> Vec<TraceItem> {
    let trace = read_trace(content).unwrap();
    assert!(trace.malformed_lines.is_empty(), "{:?}", trace.malformed_lines);
    trace.items.into_iter().map(|located_item| located_item.item).collect()
}

/// Returns one line for each item of `trace`, and one for each unknown record type.
pub fn format_outline(trace: &ParsedTrace) -> Vec<String> {
    let item_lines = trace.items.iter().map(|located_item| format_outline_line(&located_item.item));
    let unknown_lines = trace
        .unknown_record_counts
        .iter()
        .map(|(record_type, record_count)| format!("unknown: {record_count} {record_type}"));
    item_lines.chain(unknown_lines).map(|line| line.replace('\n', " ")).collect()
}

fn format_outline_line(item: &TraceItem) -> String {
    match item {
        TraceItem::Message(message) => {
            let prefix = if message.subagent { "subagent's " } else { "" };
            format!("{prefix}{}: {}", message.role, message.text)
        }
        TraceItem::ToolCall(call) => {
            let mut fields = serde_json::to_value(ToolCall { time: None, ..call.clone() }).unwrap();
            fields.as_object_mut().unwrap().retain(|key, _| key != "id" && key != "tool");
            fields.sort_all_objects();
            format!("{} {} {fields}", call.id, call.tool)
        }
        TraceItem::ToolResult(result) => {
            format!("{} -> {}", result.id, describe::format_call_outcome(result))
        }
        TraceItem::Compaction(_) => "compaction".into(),
    }
}
