//! SWE-agent trajectories. Each step is one input line for a persistent shell, in which the
//! agent's tools are shell commands.

use alibi_schemas::{MessageRole, ToolCall};
use serde_json::{Value, json};

use super::FormatParser;
use crate::builder::{CallStatus, TraceBuilder};
use crate::json::{as_str, extract_text, parse_directory, parse_embedded_json};
use crate::tools::parse_tool_call;

/// The tools in the standard bundles for which no file path is recorded.
const PATHLESS_TOOLS: [&str; 10] = [
    "exit_forfeit",
    "filemap",
    "find_file",
    "goto",
    "scroll_down",
    "scroll_up",
    "search_dir",
    "search_file",
    "set_cursors",
    "submit",
];
/// Output of `edit` and `insert` that indicates that the file is unchanged.
const REJECTION_MESSAGES: [&str; 3] = [
    "Your proposed edit has introduced new syntax error",
    "Your edit was not applied",
    "No file open",
];

#[derive(Default)]
pub struct SweAgentParser {
    cwd: Option<String>,
}

impl FormatParser for SweAgentParser {
    fn parse_record(&mut self, step: &Value, builder: &mut TraceBuilder) -> bool {
        let Some(action) = step["action"].as_str().filter(|_| step.get("observation").is_some())
        else {
            return step["trajectory"].is_array();
        };
        // A string `state` is the state before the step, and an object is the state after it.
        let state = parse_embedded_json(&step["state"]);
        let cwd = parse_directory(&state["working_dir"]);
        let previous_cwd = std::mem::replace(&mut self.cwd, cwd.clone());
        builder.context.cwd = previous_cwd.filter(|_| step["state"].is_object()).or(cwd);
        builder.add_message(MessageRole::Assistant, as_str(&step["thought"]));
        if action.trim().is_empty() {
            return true;
        }

        let open_path = state["open_file"].as_str().filter(|path| *path != "n/a");
        let call = parse_action(action.trim(), open_path);
        let output = extract_text(&step["observation"]);
        let is_rejected = !call.edits.is_empty()
            && REJECTION_MESSAGES.iter().any(|message| output.contains(message));
        let status =
            if is_rejected { CallStatus::from_success(false) } else { CallStatus::UNKNOWN };
        let call_id = builder.resolve_call_id(&Value::Null);
        builder.add_parsed_call(&call_id, call, ());
        builder.add_result(&call_id, status, output);
        true
    }
}

fn parse_action(action: &str, open_path: Option<&str>) -> ToolCall {
    let tool = action.split_whitespace().next().unwrap_or_default();
    let argv = shlex::split(action).unwrap_or_default();
    let find_argument_after =
        |name: &str| argv.iter().skip_while(|argument| *argument != name).nth(1);
    let mut call = ToolCall { tool: tool.into(), ..ToolCall::default() };
    match tool {
        "open" => call.reads = Vec::from_iter(find_argument_after(tool).cloned()),
        "create" => call.edits = Vec::from_iter(find_argument_after(tool).cloned()),
        "edit" | "insert" => call.edits = Vec::from_iter(open_path.map(Into::into)),
        "str_replace_editor" => {
            let input = json!({
                "command": find_argument_after(tool),
                "path": argv.get(2),
                "file_text": find_argument_after("--file_text"),
                "new_str": find_argument_after("--new_str"),
            });
            call = parse_tool_call(tool, &input);
        }
        _ if PATHLESS_TOOLS.contains(&tool) => {}
        _ => return parse_tool_call("bash", &json!({"command": action})),
    }
    ToolCall { typed_input: Some(action.into()), ..call }
}
