//! Finds tool calls that no parser read, so that a format or version that is only partly supported
//! cannot pass as an agent that made fewer calls.
//!
//! The audit is independent of the parsers: it recognises a call by its structure alone.

use serde_json::{Map, Value};

use crate::json::{as_str, find_field};

const TYPE_KEYS: [&str; 3] = ["type", "kind", "event"];
const ID_KEYS: [&str; 8] =
    ["call_id", "callId", "callID", "toolCallId", "tool_call_id", "toolUseId", "tool_use_id", "id"];
const NAME_KEYS: [&str; 5] = ["name", "tool", "toolName", "tool_name", "function_name"];
const INPUT_KEYS: [&str; 7] =
    ["arguments", "args", "input", "parameters", "params", "tool_input", "rawInput"];
/// Fields with a tool's input, output or definition, which can have any structure, or denied calls.
const OPAQUE_KEYS: [&str; 15] = [
    "details",
    "functionResponse",
    "observation",
    "output",
    "permission_denials",
    "provider_specific_fields",
    "result",
    "resultDisplay",
    "structuredContent",
    "toolCallResult",
    "toolResult",
    "toolUseResult",
    "tool_use_result",
    "tools",
    "wireToolInputs",
];
/// The normalised type name of a call ends with one of these.
const CALL_TYPE_SUFFIXES: [&str; 6] =
    ["toolcall", "tooluse", "functioncall", "toolrequest", "toolinvocation", "toolexecution"];

/// Returns the id, if it has one, of each value in `record` that has the structure of a tool call.
/// If `accepts_commands` is set, an object with a `command` field is also a call.
pub fn find_call_ids(record: &Value, accepts_commands: bool) -> Vec<Option<&str>> {
    let mut call_ids = Vec::new();
    let mut stack = vec![record];
    while let Some(value) = stack.pop() {
        match value {
            Value::Array(elements) => stack.extend(elements),
            Value::Object(fields) if is_call(value, accepts_commands) || wraps_call(fields) => {
                call_ids.push(find_field(value.get("payload").unwrap_or(value), &ID_KEYS).as_str());
            }
            Value::Object(fields) => {
                let children =
                    fields.iter().filter(|(key, _)| !OPAQUE_KEYS.contains(&key.as_str()));
                stack.extend(children.map(|(_, child)| child));
            }
            _ => {}
        }
    }
    call_ids
}

/// Returns whether `type_name` is a name such as `tool_call`, `toolUse` or `mcp.tool-call`.
fn is_call_type(type_name: &str) -> bool {
    let letters = type_name.chars().filter(char::is_ascii_alphabetic);
    let normalized_name: String = letters.map(|letter| letter.to_ascii_lowercase()).collect();
    CALL_TYPE_SUFFIXES.iter().any(|suffix| normalized_name.ends_with(suffix))
}

fn is_call(object: &Value, accepts_commands: bool) -> bool {
    let is_definition = object["description"].is_string() && object["parameters"].is_object();
    let has_name_and_input =
        find_field(object, &NAME_KEYS).is_string() && !find_field(object, &INPUT_KEYS).is_null();
    is_call_type(as_str(find_field(object, &TYPE_KEYS)))
        || has_name_and_input && !is_definition
        || accepts_commands && !find_field(object, &["command", "cmd"]).is_null()
}

/// Chat Completions stores the id of a call outside the object with its name and input.
fn wraps_call(fields: &Map<String, Value>) -> bool {
    fields.contains_key("id") && fields.get("function").is_some_and(|value| is_call(value, false))
}
