//! The output of `codex exec --json`.

use alibi_schemas::{MessageRole, ReasoningForm};
use serde_json::Value;

use super::action_report::ActionReport;
use super::token_count::add_token_count;
use crate::builder::{CallDeduplication, TraceBuilder};
use crate::formats::FormatParser;
use crate::json::{as_str, extract_text, find_field};

const IGNORED_ITEM_TYPES: [&str; 7] = [
    "agent_reasoning_section_break",
    "exec_command_output_delta",
    "plan_update",
    "task_complete",
    "task_started",
    "todo_list",
    "turn_diff",
];

#[derive(Default)]
pub struct CodexExecParser {
    /// A file can contain several threads, and item ids restart at 0 in each.
    thread_count: usize,
}

impl FormatParser for CodexExecParser {
    fn parse_record(&mut self, record: &Value, builder: &mut TraceBuilder) -> bool {
        match as_str(&record["type"]) {
            "thread.started" | "session.created" => self.thread_count += 1,
            "turn.started" => builder.turns.close_turn(),
            // These counts are the total of all responses to one prompt.
            "turn.completed" => builder.turns.add_usage(&record["usage"]),
            "turn.failed" => {
                builder.add_message(MessageRole::System, as_str(&record["error"]["message"]));
            }
            "error" if self.thread_count > 0 => {
                builder.add_message(MessageRole::System, as_str(&record["message"]));
            }
            "item.started" | "item.updated" => self.parse_item(&record["item"], false, builder),
            "item.completed" => self.parse_item(&record["item"], true, builder),
            // The format of Codex releases before October 2025.
            "" if record["msg"]["type"].is_string() => {
                self.parse_item(&record["msg"], true, builder);
            }
            _ => return false,
        }
        true
    }
}

impl CodexExecParser {
    fn parse_item(&self, item: &Value, is_complete: bool, builder: &mut TraceBuilder) {
        if let Some(ActionReport { mut call_id, call, result }) = ActionReport::from_event(item) {
            if self.thread_count > 1 {
                call_id = format!("{call_id}#{}", self.thread_count);
            }
            // The event for the end of a command does not repeat it.
            if item["type"] == "exec_command_end" && call.command.is_none() {
                builder.trace.unread_call_count +=
                    usize::from(builder.find_call(&call_id).is_none());
            }
            builder.trace.has_local_ids = true;
            builder.context.deduplication = CallDeduplication::ById;
            builder.add_parsed_call(&call_id, call, ());
            if is_complete && let Some((status, output)) = result {
                builder.add_result(&call_id, status, output);
            }
            return;
        }
        if !is_complete {
            return;
        }
        let text = extract_text(find_field(item, &["text", "message"]));
        match as_str(find_field(item, &["type", "item_type"])) {
            "agent_message" | "assistant_message" => {
                if item["id"].is_null() || builder.mark_seen((self.thread_count, item)) {
                    builder.add_message(MessageRole::Assistant, &text);
                }
            }
            "agent_reasoning" | "reasoning" => {
                builder.turns.add_reasoning(ReasoningForm::Summary, &text);
            }
            "token_count" => add_token_count(item, builder),
            "error" => builder.add_message(MessageRole::System, &text),
            "context_compacted" | "context_compaction" => builder.add_compaction(),
            item_type if IGNORED_ITEM_TYPES.contains(&item_type) => {}
            item_type => builder.count_unknown_record(&format!("{item_type} item")),
        }
    }
}
