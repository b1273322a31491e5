//! Gemini CLI: session files (one JSON document or JSON Lines) and `stream-json` output.

use alibi_schemas::{MessageRole, ReasoningForm, ToolCall, TraceItem, TraceMessage};
use serde_json::{Value, json};

use super::FormatParser;
use crate::builder::{CallDeduplication, CallStatus, TraceBuilder};
use crate::json::{as_list, as_str, extract_text, parse_timestamp};
use crate::model_api::gemini::{parse_function_response, parse_message_text};
use crate::model_api::parse_role;
use crate::tools::parse_tool_call;

const MESSAGE_TYPES: [&str; 5] = ["user", "gemini", "info", "warning", "error"];

#[derive(Default)]
pub struct GeminiSessionParser {
    is_subagent: bool,
    /// The number of items in the trace when the latest session header was parsed.
    item_count_at_header: usize,
}

impl FormatParser for GeminiSessionParser {
    fn parse_record(&mut self, record: &Value, builder: &mut TraceBuilder) -> bool {
        if record["projectHash"].is_string() {
            self.parse_header(record, builder);
        } else if let Some(update) = record.get("$set") {
            for message in as_list(&update["messages"]) {
                self.parse_message(message, builder);
            }
        } else if MESSAGE_TYPES.contains(&as_str(&record["type"]))
            && record["id"].is_string()
            && record.get("content").or(record.get("toolCalls")).is_some()
        {
            self.parse_message(record, builder);
        } else {
            // The turns that a rewind discards were executed, so they remain in the trace.
            return record["$rewindTo"].is_string();
        }
        true
    }
}

impl GeminiSessionParser {
    fn parse_header(&mut self, header: &Value, builder: &mut TraceBuilder) {
        self.is_subagent = header["kind"] == "subagent";
        // In a JSON document, the `kind` field can follow the messages that it applies to.
        if self.is_subagent && header["messages"].is_array() {
            for located_item in &mut builder.trace.items[self.item_count_at_header..] {
                if let TraceItem::Message(TraceMessage { subagent, .. })
                | TraceItem::ToolCall(ToolCall { subagent, .. }) = &mut located_item.item
                {
                    *subagent = true;
                }
            }
        }
        self.item_count_at_header = builder.trace.items.len();
    }

    /// Gemini CLI writes `message` again each time that it adds a call or a result to it.
    fn parse_message(&self, message: &Value, builder: &mut TraceBuilder) {
        let message_time = parse_timestamp(&message["timestamp"]);
        builder.context.time = message_time;
        builder.context.is_subagent = self.is_subagent;
        let role = parse_role(&message["type"]);
        if role == MessageRole::Assistant {
            builder.turns.select_turn(&message["id"]);
            builder.turns.add_usage(&message["tokens"]);
        }
        for thought in as_list(&message["thoughts"]) {
            let text = match (as_str(&thought["subject"]), as_str(&thought["description"])) {
                ("", description) => description.into(),
                (subject, description) => format!("**{subject}**\n{description}"),
            };
            builder.turns.add_reasoning(ReasoningForm::Summary, &text);
        }
        parse_message_text(&message["id"], role, &message["content"], builder);
        for call in as_list(&message["toolCalls"]) {
            let tool = as_str(&call["name"]);
            let stored_id = builder.resolve_call_id(&call["id"]);
            // Gemini CLI prefixes the model's call id with the tool name.
            let call_id = stored_id.strip_prefix(&format!("{tool}__")).unwrap_or(&stored_id);
            builder.context.time = message_time;
            // Gemini CLI can add an option to a scheduled call. With the same command and files,
            // it is the same call.
            let parsed_call = json!(parse_tool_call(tool, &call["args"]));
            let is_new_input = builder.mark_seen((&message["id"], call_id, &call["args"]));
            let is_new_call = builder.mark_seen(("call", &message["id"], call_id, parsed_call));
            builder.context.deduplication = if is_new_input && !is_new_call {
                CallDeduplication::ById
            } else {
                CallDeduplication::ByIdAndInput
            };
            builder.add_call(call_id, tool, &call["args"]);

            builder.context.time = parse_timestamp(&call["timestamp"]);
            let is_error = matches!(as_str(&call["status"]), "error" | "cancelled");
            let function_response =
                as_list(&call["result"]).iter().find_map(|part| part.get("functionResponse"));
            if function_response.is_some() || is_error || call["status"] == "success" {
                let response = &function_response.unwrap_or(&Value::Null)["response"];
                parse_function_response(call_id, response, is_error, builder);
            }
        }
    }
}

#[derive(Default)]
pub struct GeminiStreamParser {
    has_recognised_record: bool,
    /// The number of items in the trace after the latest message delta.
    item_count_after_delta: Option<usize>,
}

impl FormatParser for GeminiStreamParser {
    fn parse_record(&mut self, record: &Value, builder: &mut TraceBuilder) -> bool {
        builder.context.time = parse_timestamp(&record["timestamp"]);
        match (as_str(&record["type"]), record["tool_id"].as_str()) {
            ("init", _) if record["session_id"].is_string() => {}
            ("tool_use", Some(call_id)) => {
                builder.add_call(call_id, as_str(&record["tool_name"]), &record["parameters"]);
            }
            ("tool_result", Some(call_id)) => {
                let status = match as_str(&record["status"]) {
                    // The stream reports `success` for any exit code, and omits the code.
                    "success" if builder.is_command_call(call_id) => CallStatus::UNKNOWN,
                    status_name => CallStatus::from_success(status_name == "success"),
                };
                let output = record.get("output").unwrap_or(&record["error"]["message"]);
                builder.add_result(call_id, status, extract_text(output));
            }
            ("message", _) if record["content"].is_string() && record["timestamp"].is_string() => {
                self.parse_message(record, builder);
            }
            ("error", _) if self.has_recognised_record => {
                builder.add_message(MessageRole::System, as_str(&record["message"]));
            }
            ("result", _) if self.has_recognised_record => {
                self.item_count_after_delta = None;
                // These counts are the total of all responses to one prompt.
                builder.turns.add_usage(&record["stats"]);
            }
            _ => return false,
        }
        self.has_recognised_record = true;
        true
    }
}

impl GeminiStreamParser {
    fn parse_message(&mut self, record: &Value, builder: &mut TraceBuilder) {
        let text = as_str(&record["content"]);
        let is_delta = record["delta"] == true;
        let previous_item_count = builder.trace.items.len();
        if is_delta
            && self.item_count_after_delta == Some(previous_item_count)
            && let Some(last_item) = builder.trace.items.last_mut()
            && let TraceItem::Message(message) = &mut last_item.item
        {
            message.text.push_str(text);
            return;
        }
        builder.add_message(parse_role(&record["role"]), text);
        let item_count = builder.trace.items.len();
        self.item_count_after_delta =
            (is_delta && item_count > previous_item_count).then_some(item_count);
    }
}
