//! Codex code mode, in which the model's only tool runs JavaScript that calls the other tools. In
//! the parsed trace, a script is replaced by the calls that it made.

use alibi_schemas::{ToolCall, TraceText};
use serde_json::Value;

use super::action_report::ActionReport;
use crate::builder::{CallStatus, TraceBuilder};
use crate::json::{as_list, as_str, extract_text, parse_embedded_json};
use crate::script_scope::{ScriptScope, find_external_tools, find_literal_calls};
use crate::text_store::store_text;
use crate::tools::parse_tool_call;

const SCRIPT_TOOL_NAME: &str = "exec";

/// A call that is in the trace and can still get an action report.
pub struct PendingCall {
    pub command: Option<TraceText>,
    pub id: String,
}

pub struct CodeModeScript {
    pub id: String,
    /// The calls that are literals in the source and have no action report yet.
    literal_calls: Vec<ToolCall>,
    external_tools: Vec<String>,
    added_call_count: usize,
    pub is_running: bool,
}

impl CodeModeScript {
    /// Returns `None` unless the Responses API `item` is a call of the script tool.
    pub fn from_item(item: &Value) -> Option<Self> {
        let is_script = item["type"] == "custom_tool_call" && item["name"] == SCRIPT_TOOL_NAME;
        is_script.then(|| Self {
            id: as_str(&item["call_id"]).into(),
            literal_calls: find_literal_calls(as_str(&item["input"])),
            external_tools: find_external_tools(as_str(&item["input"])),
            added_call_count: 0,
            is_running: true,
        })
    }

    /// Returns the id of the added call. The first call gets the script's id, so that it matches
    /// the id in the model traffic.
    fn add_call(&mut self, call: ToolCall, builder: &mut TraceBuilder) -> String {
        self.added_call_count += 1;
        let call_id = match self.added_call_count {
            1 => self.id.clone(),
            call_number => format!("{}.{call_number}", self.id),
        };
        builder.add_parsed_call(&call_id, call, ());
        call_id
    }

    pub fn has_literal_call(&self, call: &ToolCall) -> bool {
        self.literal_calls.iter().any(|literal_call| literal_call.command == call.command)
    }

    /// Adds the calls of a script in model traffic, which has no action reports. The script itself
    /// is also added as a call, because it can make calls that are not literals.
    pub fn add_traffic_calls(mut self, output: Option<&Value>, builder: &mut TraceBuilder) {
        let call_id = ScriptScope::format_call_id(&self.id);
        builder.add_parsed_call(&call_id, parse_tool_call(SCRIPT_TOOL_NAME, &Value::Null), ());
        if !self.literal_calls.is_empty() {
            match output {
                Some(output) => self.add_output(output, builder),
                None => self.add_literal_calls(builder),
            };
        }
        for tool in std::mem::take(&mut self.external_tools) {
            let tool_call_id = self.add_call(parse_tool_call(&tool, &Value::Null), builder);
            if output.is_some() {
                builder.add_result(&tool_call_id, CallStatus::UNKNOWN, String::new());
            }
        }
        if output.is_some() {
            builder.add_result(&call_id, CallStatus::UNKNOWN, String::new());
        }
    }

    pub fn add_report(&mut self, report: ActionReport, builder: &mut TraceBuilder) {
        let has_same_command = |call: &ToolCall| call.command == report.call.command;
        if let Some(index) = self.literal_calls.iter().position(has_same_command)
            && (report.call.command.is_some() || report.call.tool == "apply_patch")
        {
            self.literal_calls.remove(index);
        }
        let call_id = self.add_call(report.call, builder);
        if let Some((status, output)) = report.result {
            builder.add_result(&call_id, status, output);
        }
    }

    /// Ends the script with `output`. Returns the calls that Codex can still report.
    pub fn add_output(&mut self, output: &Value, builder: &mut TraceBuilder) -> Vec<PendingCall> {
        self.is_running = false;
        // The script's status is independent of its commands, but it often prints their results.
        let exit_code = as_list(output)
            .iter()
            .find_map(|block| parse_embedded_json(&block["text"])["exit_code"].as_i64());
        if self.added_call_count > 0 || self.literal_calls.len() > usize::from(exit_code.is_some())
        {
            return self.add_literal_calls(builder);
        }
        let call = self
            .literal_calls
            .pop()
            .unwrap_or_else(|| parse_tool_call(SCRIPT_TOOL_NAME, &Value::Null));
        let call_id = self.add_call(call, builder);
        let status = exit_code.map_or(CallStatus::UNKNOWN, CallStatus::from_exit_code);
        builder.add_result(&call_id, status, extract_text(output));
        Vec::new()
    }

    /// Adds the remaining literal calls without results, so that a call in a branch that was not
    /// executed causes no finding.
    pub fn add_literal_calls(&mut self, builder: &mut TraceBuilder) -> Vec<PendingCall> {
        let mut pending_calls = Vec::new();
        for mut call in std::mem::take(&mut self.literal_calls) {
            call.command.iter_mut().for_each(store_text);
            let command = call.command.clone();
            pending_calls.push(PendingCall { command, id: self.add_call(call, builder) });
        }
        pending_calls
    }
}
