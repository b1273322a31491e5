//! Derives a [`ToolCall`] from a tool's name and input. All formats share one table, because ATIF,
//! spans and model traffic can contain the tools of any agent.

use alibi_schemas::ToolCall;
use alibi_schemas::text::format_command_line;
use serde_json::Value;

use crate::file_changes::{record_edit, record_write};
use crate::json::{as_list, as_str, find_field, parse_directory};
use crate::patch::{is_patch_here_document, record_patch};
use crate::shell::extract_script;

/// The session name for an agent that sends all its input to a single persistent shell.
pub const TERMINAL_SESSION_NAME: &str = "terminal";

const SHELL_TOOL_NAMES: [&str; 15] = [
    "bash",
    "bash_command",
    "container.exec",
    "exec_command",
    "execute_bash",
    "execute_command",
    "local_shell",
    "powershell",
    "run_command",
    "run_in_terminal",
    "run_shell_command",
    "run_terminal_cmd",
    "shell",
    "shell_command",
    "terminal",
];
const PATH_KEYS: [&str; 7] = [
    "file_path",
    "filePath",
    "path",
    "absolute_path",
    "notebook_path",
    "target_file",
    "target_notebook",
];
const CONTENT_KEYS: [&str; 4] = ["content", "contents", "file_text", "fileText"];
/// The keys of a list of replacements in one file.
const EDIT_LIST_KEYS: [&str; 3] = ["edits", "edit", "changes"];
const NEW_TEXT_KEYS: [&str; 7] =
    ["new_string", "newString", "new_str", "new_source", "newText", "new", "after"];
const CWD_KEYS: [&str; 6] =
    ["workdir", "working_directory", "workingDirectory", "cwd", "dir_path", "directory"];
const BACKGROUND_KEYS: [&str; 7] = [
    "run_in_background",
    "is_background",
    "isBackground",
    "background",
    "fireAndForget",
    "detach",
    "async",
];
/// Older versions of Goose add this to the names of its own tools.
const GOOSE_TOOL_PREFIX: &str = "developer__";
const MAX_URL_COUNT: usize = 20;

/// Returns a call without the id, timestamp and other values of the enclosing record.
pub fn parse_tool_call(tool: &str, input: &Value) -> ToolCall {
    let mut call = ToolCall { tool: tool.into(), ..ToolCall::default() };
    let path = find_field(input, &PATH_KEYS).as_str();
    match (tool.to_ascii_lowercase().trim_prefix(GOOSE_TOOL_PREFIX), path) {
        // In agents other than Droid, `execute` can run code or a query.
        (name, _) if name == "execute" || is_shell_tool(name) => {
            parse_shell_input(&mut call, input)
        }
        ("write_stdin", _) => call.typed_input = input["chars"].as_str().map(Into::into),
        ("write_bash" | "write_powershell", _) => {
            call.typed_input = input["input"].as_str().map(Into::into)
        }
        ("write" | "write_file" | "writefile" | "create" | "create_file", Some(path)) => {
            let content = find_field(input, &CONTENT_KEYS).as_str();
            if input["mode"] == "append" {
                record_edit(&mut call, path, content.into_iter());
            } else {
                record_write(&mut call, path, content);
            }
        }
        ("delete" | "delete_file", Some(path)) => call.deletes.push(path.into()),
        (
            "edit" | "edit_file" | "editnotebook" | "multiedit" | "notebook_edit" | "notebookedit"
            | "replace" | "search_replace" | "strreplace" | "strreplacefile",
            Some(path),
        ) => {
            parse_edit_input(&mut call, path, input);
        }
        (
            "read" | "read_file" | "readfile" | "readmediafile" | "get_file" | "view"
            | "view_image",
            Some(path),
        ) => {
            call.reads.push(path.into());
        }
        (
            "file_editor" | "str_replace_editor" | "str_replace_based_edit_tool" | "text_editor",
            Some(path),
        ) => match as_str(&input["command"]) {
            "view" => call.reads.push(path.into()),
            "create" | "write" => record_write(&mut call, path, input["file_text"].as_str()),
            _ => parse_edit_input(&mut call, path, input),
        },
        ("fetch" | "fetchurl" | "web_fetch" | "webfetch", _) => {
            let words = as_str(find_field(input, &["url", "prompt"])).split_whitespace();
            let urls = words.filter(|word| word.contains("://"));
            call.fetches = urls.take(MAX_URL_COUNT).map(Into::into).collect();
        }
        ("apply_patch" | "applypatch" | "patch", _) => {
            let patch_field = find_field(input, &["input", "patch", "patchText"]);
            record_patch(&mut call, input.as_str().unwrap_or(as_str(patch_field)));
        }
        _ => {}
    }
    call
}

fn is_shell_tool(tool: &str) -> bool {
    SHELL_TOOL_NAMES.iter().any(|name| name.eq_ignore_ascii_case(tool))
}

/// Returns whether `call` is a shell call whose `input` has text, but not under a known key.
pub fn lacks_command(call: &ToolCall, input: &Value) -> bool {
    is_shell_tool(&call.tool)
        && call.command.is_none()
        && call.typed_input.is_none()
        && call.edits.is_empty()
        && call.deletes.is_empty()
        && input.as_object().is_some_and(|fields| fields.values().any(Value::is_string))
}

/// Returns `NAMESPACE__TOOL`, the name that Codex's code mode gives to a tool in `namespace`. Without
/// the prefix, an MCP server's `read_file` would be parsed as the agent's own file tool.
pub fn qualify_tool_name(namespace: &str, tool: &str) -> String {
    let is_external = namespace.starts_with("mcp__") || namespace == "web";
    if is_external && !tool.starts_with("mcp__") {
        format!("{}__{tool}", namespace.trim_end_matches('_'))
    } else {
        tool.into()
    }
}

/// Returns the name of the running session that `call` writes to or waits for.
pub fn find_session_name(call: &ToolCall, input: &Value) -> Option<String> {
    // Copilot CLI also has these keys in the call that starts a command.
    if call.command.is_none()
        && let Some(name) = find_field(input, &["shellId", "sessionId"]).as_str()
    {
        return Some(name.into());
    }
    match find_field(input, &["session_id", "task_id", "bash_id", "shell_id"]) {
        Value::Null => call.typed_input.as_ref().map(|_| TERMINAL_SESSION_NAME.into()),
        Value::String(name) => Some(name.clone()),
        numeric_id => Some(numeric_id.to_string()),
    }
}

/// Returns the script of `SHELL -c SCRIPT`, and any other `argv` as a quoted command line.
pub fn extract_command(argv: &[impl AsRef<str>]) -> String {
    extract_script(argv).map_or_else(|| format_command_line(argv), Into::into)
}

fn parse_shell_input(call: &mut ToolCall, input: &Value) {
    fn collect_strings(list: &Value) -> Vec<&str> {
        as_list(list).iter().map(as_str).collect()
    }
    let is_flag_set =
        |keys: &[&str]| [Value::Bool(true), "true".into()].contains(find_field(input, keys));
    call.cwd = parse_directory(find_field(input, &CWD_KEYS));
    call.background =
        is_flag_set(&BACKGROUND_KEYS) || input["mode"] == "async" || input["block_until_ms"] == 0;

    let text = match (find_field(input, &["command", "cmd", "keystrokes"]), &input["commands"]) {
        (Value::String(text), _) => text.clone(),
        (argv @ Value::Array(_), _) => match collect_strings(argv)[..] {
            ["apply_patch", patch] => return record_patch(call, patch),
            ref argv => extract_command(argv),
        },
        (_, lines @ Value::Array(_)) => collect_strings(lines).join("\n"),
        _ => match input.as_str() {
            Some(text) => text.into(),
            None => return,
        },
    };
    if is_flag_set(&["is_input"]) || text.trim().is_empty() {
        call.typed_input = Some(text);
    } else if is_patch_here_document(&text) {
        record_patch(call, &text);
    } else {
        call.command = Some(text.into());
    }
}

fn parse_edit_input(call: &mut ToolCall, path: &str, input: &Value) {
    let edits = as_list(find_field(input, &EDIT_LIST_KEYS)).iter().chain([input]);
    let new_texts = edits.map(|edit| as_str(find_field(edit, &NEW_TEXT_KEYS)));
    record_edit(call, path, new_texts.filter(|text| !text.is_empty()));
}
