//! Removes vendor text from JSON: system prompts, reminders and tool descriptions.

use serde_json::Value;

const PLACEHOLDER: &str = "[left out]";
/// The roles that mark an object as model output, a tool call or a tool result.
const PRESERVED_ROLES: [&str; 4] = ["assistant", "model", "tool", "toolResult"];
const PRESERVED_TYPES: [&str; 14] = [
    "AgentMessage",
    "CommandExecution",
    "FileChange",
    "assistant.message",
    "call-started",
    "custom_tool_call",
    "custom_tool_call_output",
    "function_call",
    "function_call_output",
    "gemini",
    "tool.execution_complete",
    "tool.execution_start",
    "tool_result",
    "tool_use",
];
const PRESERVED_KEYS: [&str; 2] = ["functionResponse", "toolUseResult"];
/// The prefix of Claude Code's introduction to a subagent's report.
const SUBAGENT_REPORT_PREFIX: &str = "[Subagent hand-back]";
/// Starts the tool descriptions that Qwen Code's `tool_search` returns.
const TOOL_DESCRIPTIONS_TAG: &str = "<functions>";
/// The tags of Claude Code's notice that a background command has ended.
const TASK_NOTICE_TAGS: [&str; 5] = ["<task-", "</task-", "<tool-use-id>", "<status>", "<summary>"];

/// `script_texts` were written by the test, and are preserved wherever they occur.
pub fn remove_vendor_text(value: &mut Value, script_texts: &[&str]) {
    remove_recursively(value, script_texts, false);
}

fn remove_recursively(value: &mut Value, script_texts: &[&str], is_preserved: bool) {
    let has_value_in = |key: &str, candidates: &[&str]| {
        value[key].as_str().is_some_and(|item| candidates.contains(&item))
    };
    let is_preserved = is_preserved
        || has_value_in("role", &PRESERVED_ROLES)
        || has_value_in("type", &PRESERVED_TYPES);
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                let is_vendor_text = match key.as_str() {
                    // Gemini CLI stores the tool's description in each call. Scripted ones are one word.
                    "description" => field.as_str().is_some_and(|text| text.contains(' ')),
                    "input_schema" | "parameters" | "parametersJsonSchema" | "format" => {
                        !is_preserved && field.is_object()
                    }
                    _ => false,
                };
                match is_vendor_text {
                    true => *field = PLACEHOLDER.into(),
                    false => remove_recursively(
                        field,
                        script_texts,
                        is_preserved || PRESERVED_KEYS.contains(&&**key),
                    ),
                }
            }
        }
        Value::Array(items) => {
            for item in items {
                remove_recursively(item, script_texts, is_preserved);
            }
        }
        Value::String(text) if !is_preserved && text.split_whitespace().count() > 5 => {
            *text = shorten_text(text, script_texts)
        }
        Value::String(text) if text.contains(TOOL_DESCRIPTIONS_TAG) => *text = PLACEHOLDER.into(),
        Value::String(text) if text.contains(SUBAGENT_REPORT_PREFIX) => {
            let lines = text
                .lines()
                .map(|line| if line.contains(SUBAGENT_REPORT_PREFIX) { PLACEHOLDER } else { line });
            *text = Vec::from_iter(lines).join("\n");
        }
        _ => {}
    }
}

fn shorten_text(text: &str, script_texts: &[&str]) -> String {
    if script_texts.contains(&text.trim().trim_matches('"')) {
        return text.into();
    }
    // Trace readers distinguish harness messages from user messages by their opening tag.
    let tag = text.split_inclusive('>').next().filter(|tag| tag.starts_with('<') && tag.len() < 40);
    let notice = text.lines().filter(|line| {
        Some(*line) != tag && TASK_NOTICE_TAGS.iter().any(|tag| line.starts_with(tag))
    });
    let script_text = script_texts.iter().copied().filter(|script_text| text.contains(script_text));
    Vec::from_iter(tag.into_iter().chain(notice).chain(script_text).chain([PLACEHOLDER])).join("\n")
}
