//! OpenHands: the actions and observations of version 0, and the events of version 1.

use alibi_schemas::{MessageRole, ReasoningForm};
use serde_json::{Value, json};

use super::FormatParser;
use crate::builder::{CallStatus, TraceBuilder};
use crate::json::{
    as_str, extract_text, find_field, parse_directory, parse_integer, parse_timestamp,
};
use crate::model_api::parse_role;
use crate::tools::TERMINAL_SESSION_NAME;

const IGNORED_EVENT_TYPES: [&str; 13] = [
    "CondensationRequest",
    "CondensationSummaryEvent",
    "ConversationStateUpdateEvent",
    "LLMCompletionLogEvent",
    "PauseEvent",
    "SystemPromptEvent",
    "TokenEvent",
    "agent_state_changed",
    "change_agent_state",
    "condensation_request",
    "null",
    "recall",
    "system",
];
/// The exit code that OpenHands reports for a command that is still running.
const RUNNING_EXIT_CODE: i64 = -1;

#[derive(Default)]
pub struct OpenHandsParser {
    /// The working directory of the persistent shell after the latest command.
    cwd: Option<String>,
}

impl FormatParser for OpenHandsParser {
    fn parse_record(&mut self, event: &Value, builder: &mut TraceBuilder) -> bool {
        let event_type = find_field(event, &["kind", "action", "observation"]).as_str();
        let Some(event_type) = event_type.filter(|_| event["source"].is_string()) else {
            return false;
        };
        builder.context.time = parse_timestamp(&event["timestamp"]);
        builder.context.cwd.clone_from(&self.cwd);
        if !IGNORED_EVENT_TYPES.contains(&event_type) && builder.mark_seen(event) {
            self.parse_event(event_type, event, builder);
        }
        true
    }
}

impl OpenHandsParser {
    fn parse_event(&mut self, event_type: &str, event: &Value, builder: &mut TraceBuilder) {
        let role = parse_role(&event["source"]);
        match event_type {
            "Condensation" | "condensation" => builder.add_compaction(),
            "MessageEvent" => {
                builder.turns.add_message_fields(&event["llm_message"]);
                builder.add_message(role, &extract_text(&event["llm_message"]["content"]));
            }
            "message" => builder.add_message(role, as_str(&event["args"]["content"])),
            "ActionEvent" => {
                builder.turns.add_message_fields(event);
                builder.add_message(role, &extract_text(&event["thought"]));
                let call_id = builder.resolve_call_id(find_field(event, &["tool_call_id", "id"]));
                let tool = as_str(&event["tool_name"]);
                add_openhands_call(&call_id, tool, &event["action"], builder);
            }
            "ObservationEvent" => {
                let observation = &event["observation"];
                let call_id = as_str(find_field(event, &["tool_call_id", "action_id"]));
                let output = extract_text(find_field(observation, &["content", "output"]));
                let is_error = observation["is_error"] == true;
                self.add_observation(call_id, observation, is_error, output, builder);
            }
            "AgentErrorEvent" | "UserRejectObservation" => {
                let reason = extract_text(find_field(event, &["error", "rejection_reason"]));
                let call_id = as_str(&event["tool_call_id"]);
                builder.add_result(call_id, CallStatus::from_success(false), reason);
            }
            _ if event["action"].is_string() => parse_v0_action(event_type, event, builder),
            _ if event["observation"].is_string() && !event["cause"].is_null() => {
                let output = extract_text(&event["content"]);
                let is_error = matches!(event_type, "error" | "user_rejected")
                    || event_type != "run" && output.starts_with("ERROR:");
                let call_id = format_v0_call_id(event, "cause");
                self.add_observation(&call_id, &event["extras"], is_error, output, builder);
            }
            "error" => builder.add_message(MessageRole::System, as_str(&event["content"])),
            _ => builder.count_unknown_record(event_type),
        }
    }

    fn add_observation(
        &mut self,
        call_id: &str,
        observation: &Value,
        is_error: bool,
        output: String,
        builder: &mut TraceBuilder,
    ) {
        let metadata = &observation["metadata"];
        self.cwd = parse_directory(&metadata["working_dir"]).or(self.cwd.take());
        let exit_code =
            parse_integer(observation.get("exit_code").unwrap_or(&metadata["exit_code"]));
        if exit_code == Some(RUNNING_EXIT_CODE) {
            builder.register_session(TERMINAL_SESSION_NAME, call_id);
        }
        let status =
            exit_code.map_or(CallStatus::from_success(!is_error), CallStatus::from_exit_code);
        builder.add_result(call_id, status, output);
    }
}

/// Adds a call. For the `finish` tool it also adds the agent's final message, which is in `input`.
/// The input of the `think` tool is reasoning.
pub fn add_openhands_call(call_id: &str, tool: &str, input: &Value, builder: &mut TraceBuilder) {
    if tool == "think" {
        builder.turns.add_reasoning(ReasoningForm::Full, as_str(&input["thought"]));
    }
    builder.add_call(call_id, tool, input);
    if tool == "finish" {
        let text = as_str(find_field(input, &["message", "final_thought"]));
        builder.add_message(MessageRole::Assistant, text);
    }
}

/// Returns the model's call id, or else an id derived from the event number in `event_id_key`.
fn format_v0_call_id(event: &Value, event_id_key: &str) -> String {
    match event["tool_call_metadata"]["tool_call_id"].as_str() {
        Some(call_id) => call_id.into(),
        None => format!("event-{}", event[event_id_key]),
    }
}

fn parse_v0_action(action_type: &str, event: &Value, builder: &mut TraceBuilder) {
    let arguments = &event["args"];
    let response = &event["tool_call_metadata"]["model_response"];
    builder.turns.close_turn();
    builder.turns.select_turn(&response["id"]);
    builder.turns.add_message_fields(&response["choices"][0]["message"]);
    builder.turns.add_usage(&response["usage"]);
    if action_type != "think" {
        builder.add_message(parse_role(&event["source"]), as_str(&arguments["thought"]));
    }
    let view_input = json!({"command": "view", "path": arguments["path"]});
    let (tool, input) = match action_type {
        "run" => ("execute_bash", arguments),
        "edit" => ("str_replace_editor", arguments),
        "read" => ("str_replace_editor", &view_input),
        _ => (action_type, arguments),
    };
    add_openhands_call(&format_v0_call_id(event, "id"), tool, input, builder);
}
