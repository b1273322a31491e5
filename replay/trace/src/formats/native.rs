//! alibi's native format for custom agents: the JSON Lines that `alibi trace --json` prints.

use alibi_schemas::{Reasoning, TraceItem};
use serde::Deserialize;
use serde_json::Value;

use super::FormatParser;
use crate::builder::{CallStatus, TraceBuilder};
use crate::json::{as_str, find_field, parse_integer, parse_timestamp};

const ITEM_KINDS: [&str; 4] = ["message", "tool_call", "tool_result", "compaction"];

pub struct NativeParser;

impl FormatParser for NativeParser {
    fn parse_record(&mut self, record: &Value, builder: &mut TraceBuilder) -> bool {
        let item_kind = as_str(&record["kind"]);
        if !ITEM_KINDS.contains(&item_kind) {
            return parse_turn_item(item_kind, record, builder).is_some();
        }
        builder.context.time = parse_timestamp(&record["time"]);
        builder.context.is_subagent = record["subagent"] == true;
        let record = normalize_record(record);
        match TraceItem::deserialize(&record) {
            Ok(TraceItem::Message(message)) => builder.add_message(message.role, &message.text),
            Ok(TraceItem::ToolCall(call)) => {
                builder.add_parsed_call(as_str(&record["id"]), call, &record);
            }
            Ok(TraceItem::ToolResult(result)) => {
                let status = CallStatus { exit_code: result.exit_code, success: result.success };
                builder.add_result(&result.id, status, result.output.into());
            }
            Ok(TraceItem::Compaction(_)) => builder.add_compaction(),
            Err(error) => builder.count_unknown_record(&format!("{item_kind} ({error})")),
        }
        true
    }
}

/// Returns `None` if `record` is not a [`TurnItem`](alibi_schemas::TurnItem).
fn parse_turn_item(item_kind: &str, record: &Value, builder: &mut TraceBuilder) -> Option<()> {
    match item_kind {
        "reasoning" if find_field(record, &["text", "form"]).is_string() => {
            let reasoning = Reasoning::deserialize(record).ok()?;
            builder.turns.add_reasoning(reasoning.form, &reasoning.text);
        }
        "usage" if find_field(record, &["input", "output"]).is_u64() => {
            builder.turns.add_usage(record);
        }
        _ => return None,
    }
    Some(())
}

/// The format accepts more encodings of `time`, `exit_code` and `id` than `TraceItem` deserialises.
fn normalize_record(record: &Value) -> Value {
    let mut normalized_record = record.clone();
    normalized_record["time"] = Value::Null;
    if let Some(exit_code) = parse_integer(&record["exit_code"]) {
        normalized_record["exit_code"] = exit_code.into();
    }
    if record["id"].is_number() {
        normalized_record["id"] = record["id"].to_string().into();
    }
    normalized_record
}
