//! The events in which Codex reports a tool execution. Codex versions use the same fields under
//! different type names: `exec_command_end`, `command_execution` and `CommandExecution`.

use alibi_schemas::ToolCall;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::builder::CallStatus;
use crate::file_changes::record_write;
use crate::json::{as_list, as_str, extract_text, find_field, parse_integer};
use crate::patch::record_update;
use crate::shell::extract_script;
use crate::tools::{extract_command, qualify_tool_name};

pub struct ActionReport {
    pub call_id: String,
    pub call: ToolCall,
    /// The status and output, or `None` while the tool is running.
    pub result: Option<(CallStatus, String)>,
}

impl ActionReport {
    /// Returns `None` if `event` does not report a tool execution.
    pub fn from_event(event: &Value) -> Option<Self> {
        let event_type =
            as_str(find_field(event, &["type", "item_type"])).replace('_', "").to_lowercase();
        let call = match event_type.trim_end_matches("begin").trim_end_matches("end") {
            "commandexecution" | "execcommand" => parse_command_call(event),
            "filechange" | "patchapply" => parse_patch_call(&event["changes"]),
            "mcptoolcall" | "collabtoolcall" | "collabagenttoolcall" | "dynamictoolcall" => {
                let invocation = event.get("invocation").unwrap_or(event);
                let namespace = invocation["server"].as_str().map(|name| format!("mcp__{name}"));
                let tool = as_str(&invocation["tool"]);
                create_call(&qualify_tool_name(&namespace.unwrap_or_default(), tool))
            }
            "websearch" => create_call("web_search"),
            "imagegeneration" => create_call("image_generation"),
            "extension" => create_call(as_str(&event["kind"])),
            _ => return None,
        };
        let is_complete = !event_type.ends_with("begin") && event["status"] != "in_progress";
        let call_id = as_str(find_field(event, &["call_id", "id"])).into();
        Some(Self { call_id, call, result: is_complete.then(|| parse_result(event)) })
    }
}

fn create_call(tool: &str) -> ToolCall {
    ToolCall { tool: tool.into(), ..ToolCall::default() }
}

fn parse_command_call(event: &Value) -> ToolCall {
    let command = match &event["command"] {
        // A string is the complete argv, with shell quoting.
        Value::String(command_line) => {
            let argv = shlex::split(command_line).unwrap_or_default();
            Some(extract_script(&argv).unwrap_or(command_line).into())
        }
        Value::Array(argv) => {
            Some(extract_command(&argv.iter().map(as_str).collect::<Vec<_>>()).into())
        }
        _ => None,
    };
    let cwd = event["cwd"].as_str().map(|cwd| match cwd.strip_prefix("file://") {
        Some(encoded_path) => {
            let path = percent_decode_str(encoded_path).decode_utf8_lossy();
            // The path of `file:///C:/project` is `C:/project`.
            let has_drive = path.starts_with('/') && path.get(2..3) == Some(":");
            path[usize::from(has_drive)..].into()
        }
        None => cwd.into(),
    });
    ToolCall { command, cwd, ..create_call("exec_command") }
}

/// `changes` is an object keyed by path in a rollout, and an array in the output of `codex exec`.
fn parse_patch_call(changes: &Value) -> ToolCall {
    let changes: Vec<_> = match changes {
        Value::Object(changes_by_path) => {
            changes_by_path.iter().map(|(path, change)| (path.as_str(), change)).collect()
        }
        _ => as_list(changes).iter().map(|change| (as_str(&change["path"]), change)).collect(),
    };
    let mut call = create_call("apply_patch");
    for (path, change) in changes {
        let objects = [find_field(change, &["add", "update", "delete"]), &change["kind"], change];
        let find_string =
            |keys: &[&str]| objects.iter().find_map(|object| find_field(object, keys).as_str());
        let change_type =
            find_string(&["type", "kind"]).or_else(|| Some(change.as_object()?.keys().next()?));
        match change_type {
            Some("add") => record_write(&mut call, path, find_string(&["content"])),
            Some("delete") => call.deletes.push(path.into()),
            _ => {
                let diff_lines = find_string(&["unified_diff", "diff"]).unwrap_or_default().lines();
                let hunk_lines = diff_lines.skip_while(|line| !line.starts_with("@@"));
                record_update(&mut call, path, find_string(&["move_path"]), hunk_lines);
            }
        }
    }
    call
}

fn parse_result(event: &Value) -> (CallStatus, String) {
    let result = event["result"].get("Ok").unwrap_or(&event["result"]);
    let is_error = matches!(as_str(&event["status"]), "failed" | "declined")
        || event["success"] == false
        || result["isError"] == true
        || !result["Err"].is_null();
    let status = match parse_integer(&event["exit_code"]) {
        Some(exit_code) if event["status"] != "declined" => CallStatus::from_exit_code(exit_code),
        None if !is_error && !event["command"].is_null() => CallStatus::UNKNOWN,
        _ => CallStatus::from_success(!is_error),
    };
    let output_fields = [
        find_field(event, &["aggregated_output", "stdout"]),
        find_field(result, &["content", "Err"]),
        &event["error"]["message"],
    ];
    (status, output_fields.map(extract_text).concat())
}
