//! Codex rollout files: Responses API items, interleaved with events that partly duplicate them.

use std::collections::{HashMap, VecDeque};

use alibi_schemas::{MessageRole, TraceText};
use serde_json::Value;

use super::action_report::ActionReport;
use super::script::CodeModeScript;
use super::token_count::add_token_count;
use crate::builder::TraceBuilder;
use crate::formats::FormatParser;
use crate::json::{as_str, parse_directory, parse_timestamp};
use crate::model_api::responses;

/// Event types that produce no trace item.
const IGNORED_EVENT_TYPES: [&str; 31] = [
    "AgentMessage",
    "ContextCompaction",
    "Plan",
    "SubAgentActivity",
    "UserMessage",
    "collab_agent_interaction_end",
    "collab_agent_spawn_end",
    "collab_close_end",
    "collab_resume_end",
    "collab_waiting_end",
    "context_compacted",
    "dynamic_tool_call_request",
    "dynamic_tool_call_response",
    "entered_review_mode",
    "exited_review_mode",
    "guardian_assessment",
    "inter_agent_communication_metadata",
    "sub_agent_activity",
    "task_complete",
    "task_started",
    "thread_goal_updated",
    "thread_name_updated",
    "thread_rolled_back",
    "thread_settings_applied",
    "token_usage_record",
    "turn_aborted",
    "turn_complete",
    "turn_started",
    "undo_completed",
    "view_image_tool_call",
    "world_state",
];
/// Item types that the oldest rollout format stores without an envelope.
const UNWRAPPED_ITEM_TYPES: [&str; 7] = [
    "custom_tool_call",
    "custom_tool_call_output",
    "function_call",
    "function_call_output",
    "local_shell_call",
    "message",
    "reasoning",
];

#[derive(Clone, Copy, PartialEq)]
enum MessageOrigin {
    Item,
    Event,
}

#[derive(Default)]
pub struct CodexRolloutParser {
    cwd: Option<String>,
    is_subagent: Option<bool>,
    /// For each role, the latest message whose duplicate has not occurred yet.
    unpaired_messages: HashMap<MessageRole, (String, MessageOrigin)>,
    /// Retained after its output, because the reports of its calls can follow that.
    latest_script: Option<CodeModeScript>,
    /// By command, the ids of script calls that have no action report yet.
    pending_call_ids: HashMap<Option<TraceText>, VecDeque<String>>,
}

impl FormatParser for CodexRolloutParser {
    fn parse_record(&mut self, record: &Value, builder: &mut TraceBuilder) -> bool {
        let record_type = as_str(&record["type"]);
        let payload = &record["payload"];
        if matches!(record_type, "session_meta" | "turn_context") {
            self.cwd = parse_directory(&payload["cwd"]).or(self.cwd.take());
            // Only the first value applies: a forked session then repeats its parent's records.
            self.is_subagent.get_or_insert(!payload["source"]["subagent"].is_null());
        }
        builder.context.cwd.clone_from(&self.cwd);
        builder.context.time = parse_timestamp(&record["timestamp"]);
        builder.context.is_subagent = self.is_subagent == Some(true);
        match record_type {
            "session_meta" | "turn_context" => {}
            "response_item" => self.parse_item(payload, builder),
            "event_msg" if payload["type"] == "item_completed" => {
                self.parse_event(&payload["item"], builder);
            }
            "event_msg" => self.parse_event(payload, builder),
            "compacted" => {
                builder.context.has_only_copies = true;
                builder.add_compaction();
            }
            _ if payload.is_object() && IGNORED_EVENT_TYPES.contains(&record_type) => {}
            // A record with an `extra` field belongs to mini-swe-agent.
            _ if UNWRAPPED_ITEM_TYPES.contains(&record_type) && record["extra"].is_null() => {
                self.parse_item(record, builder);
            }
            _ => {
                let is_header =
                    record.get("instructions").is_some() && builder.context.time.is_some();
                return is_header || record["record_type"] == "state";
            }
        }
        true
    }

    fn flush_items(&mut self, builder: &mut TraceBuilder) {
        if let Some(script) = &mut self.latest_script {
            script.add_literal_calls(builder);
        }
    }
}

impl CodexRolloutParser {
    fn parse_item(&mut self, item: &Value, builder: &mut TraceBuilder) {
        if item["type"] == "message" {
            let (role, text) = responses::extract_message(item);
            self.add_message(role, text, MessageOrigin::Item, builder);
        } else if let Some(script) = CodeModeScript::from_item(item) {
            // A script that is interrupted by the next script has no output item.
            self.finish_script(&Value::Null, builder);
            self.latest_script = Some(script);
        } else if self.latest_script.as_ref().is_some_and(|script| item["call_id"] == *script.id) {
            self.finish_script(&item["output"], builder);
            builder.turns.close_turn();
        } else {
            responses::parse_item(item, builder);
        }
    }

    fn finish_script(&mut self, output: &Value, builder: &mut TraceBuilder) {
        let Some(script) = &mut self.latest_script else { return };
        for pending_call in script.add_output(output, builder) {
            let call_ids = self.pending_call_ids.entry(pending_call.command).or_default();
            call_ids.push_back(pending_call.id);
        }
    }

    fn parse_event(&mut self, event: &Value, builder: &mut TraceBuilder) {
        let text = as_str(&event["message"]);
        // A report can have another id than its call, so `add_report` checks it instead of the audit.
        builder.context.has_only_copies = true;
        match as_str(&event["type"]) {
            "user_message" => {
                self.add_message(MessageRole::User, text.into(), MessageOrigin::Event, builder);
            }
            "agent_message" => {
                let role = MessageRole::Assistant;
                self.add_message(role, text.into(), MessageOrigin::Event, builder);
            }
            "Reasoning" | "agent_reasoning" | "agent_reasoning_raw_content" => {
                builder.turns.add_blocks(event);
            }
            "token_count" => add_token_count(event, builder),
            "error" => builder.add_message(MessageRole::System, text),
            event_type if IGNORED_EVENT_TYPES.contains(&event_type) => {}
            event_type => match ActionReport::from_event(event) {
                // This event polls a running command, which has a separate report.
                Some(_) if event["source"] == "unified_exec_interaction" => {}
                Some(report) => self.add_report(report, event["source"] == "user_shell", builder),
                None => {
                    builder.context.has_only_copies = false;
                    builder.count_unknown_record(&format!("{event_type} event"));
                }
            },
        }
    }

    fn add_report(
        &mut self,
        report: ActionReport,
        is_user_command: bool,
        builder: &mut TraceBuilder,
    ) {
        let mut call_id = report.call_id.clone();
        if is_user_command {
            builder.add_parsed_call(&call_id, report.call, ());
        } else if builder.find_call(&call_id).is_none() {
            if !builder.mark_seen(("report", &call_id)) {
                return;
            }
            match (self.pop_pending_call_id(&report), &mut self.latest_script) {
                (Some(pending_id), _) => call_id = pending_id,
                (None, Some(script)) => return script.add_report(report, builder),
                // Server-side tools are reported before their items, or with different ids.
                _ if matches!(&*report.call.tool, "web_search" | "image_generation") => return,
                _ => {
                    builder.trace.unread_call_count += usize::from(report.call.command.is_some());
                    let record_type = format!("report of {} with no call", report.call.tool);
                    return builder.count_unknown_record(&record_type);
                }
            }
        }
        if let Some((status, output)) = report.result {
            builder.add_result(&call_id, status, output);
        }
    }

    /// Returns the call of a finished script that `report` belongs to. A command can outlive its
    /// script and exit while a later script is running.
    fn pop_pending_call_id(&mut self, report: &ActionReport) -> Option<String> {
        let is_from_running_script = self
            .latest_script
            .as_ref()
            .is_some_and(|script| script.is_running && script.has_literal_call(&report.call));
        if report.call.command.is_none() || is_from_running_script {
            return None;
        }
        self.pending_call_ids.get_mut(&report.call.command)?.pop_back()
    }

    /// Adds a message once. It can occur as an item, as an event, or as both in either order.
    fn add_message(
        &mut self,
        role: MessageRole,
        text: String,
        origin: MessageOrigin,
        builder: &mut TraceBuilder,
    ) {
        let is_duplicate =
            self.unpaired_messages.remove(&role).is_some_and(|(previous_text, previous_origin)| {
                previous_text == text && previous_origin != origin
            });
        if !is_duplicate {
            builder.add_message(role, &text);
            self.unpaired_messages.insert(role, (text, origin));
        }
    }
}
