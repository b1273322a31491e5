//! Reduces a model request to what is equal in a run and its rerun. The rules apply to every model
//! API: a request lists a conversation, and repeats the ids that earlier responses contained.

use std::collections::HashSet;

use serde_json::Value;

/// The keys of the conversation in the Anthropic, OpenAI, Gemini and Bedrock APIs.
const CONVERSATION_KEYS: [&str; 3] = ["messages", "input", "contents"];
/// The options that select the format of the response.
const MODE_KEYS: [&str; 4] = ["model", "stream", "generate", "type"];
const INSTRUCTION_KEYS: [&str; 3] = ["system", "instructions", "systemInstruction"];
const SKIPPED_KEYS: [&str; 4] = ["type", "role", "cache_control", "cachePoint"];
/// Bounds the time to match one request.
const MAX_TEXT_BYTES: usize = 256 << 10;

pub struct ModelRequest(Value);

impl ModelRequest {
    /// A `body` that is not JSON counts as one message.
    pub fn from_body(body: &[u8]) -> Self {
        Self(match serde_json::from_slice(body) {
            // Code Assist wraps a request of the Gemini API.
            Ok(Value::Object(mut members))
                if members.get("request").is_some_and(Value::is_object) =>
            {
                members.remove("request").unwrap_or_default()
            }
            Ok(json) => json,
            Err(_) => String::from_utf8_lossy(body).into(),
        })
    }

    fn list_items(&self) -> &[Value] {
        match CONVERSATION_KEYS.iter().find_map(|key| self.0.get(key)).unwrap_or(&self.0) {
            Value::Array(items) => items,
            other => std::slice::from_ref(other),
        }
    }

    /// Returns a hash that is equal for two requests that follow the same responses. `model_ids` are
    /// the ids that the recorded responses contain, so an id that the agent generated has no effect.
    pub fn hash_position(&self, model_ids: &HashSet<String>) -> blake3::Hash {
        let mut cited_ids = Vec::new();
        visit_leaves("", &self.0, &mut |key, value| {
            cited_ids.extend(value.as_str().filter(|id| is_id_key(key) && model_ids.contains(*id)));
        });
        cited_ids.sort_unstable();
        let turn_count = cited_ids
            .is_empty()
            .then(|| self.list_items().iter().filter(|item| is_model_item(item)).count());
        let has_tools = self.0["tools"].as_array().is_some_and(|tools| !tools.is_empty());
        let modes = MODE_KEYS.map(|key| self.0[key].to_string());
        blake3::hash(format!("{:?}", (cited_ids, turn_count, has_tools, modes)).as_bytes())
    }

    /// Returns the text after the model's last turn: tool results and the user's messages.
    pub fn extract_new_text(&self) -> String {
        self.extract_new_text_up_to(MAX_TEXT_BYTES)
    }

    /// Like [`Self::extract_new_text`], but truncates the text at `max_bytes`.
    pub fn extract_new_text_up_to(&self, max_bytes: usize) -> String {
        let items = self.list_items();
        let start_index = items.iter().rposition(is_model_item).map_or(0, |index| index + 1);
        join_text(items[start_index..].iter().filter(|item| !is_instruction(item)), max_bytes)
    }

    /// Returns the system prompt, which distinguishes a side request from a task with the same text.
    pub fn extract_instructions(&self) -> String {
        let items = self.list_items().iter().filter(|item| is_instruction(item));
        join_text(
            INSTRUCTION_KEYS.iter().filter_map(|key| self.0.get(key)).chain(items),
            MAX_TEXT_BYTES,
        )
    }
}

fn is_id_key(key: &str) -> bool {
    key == "id" || key.ends_with("_id") || key.ends_with("Id")
}

fn is_model_item(item: &Value) -> bool {
    let item_type = item["type"].as_str().unwrap_or_default();
    matches!(item["role"].as_str(), Some("assistant" | "model"))
        || item_type == "reasoning"
        || item_type.ends_with("_call")
}

fn is_instruction(item: &Value) -> bool {
    matches!(item["role"].as_str(), Some("system" | "developer"))
        || item["type"] == "additional_tools"
}

/// The recursion is bounded by the nesting limit of `serde_json`.
fn visit_leaves<'a>(key: &str, value: &'a Value, visit: &mut impl FnMut(&str, &'a Value)) {
    match value {
        _ if SKIPPED_KEYS.contains(&key) => {}
        Value::Object(members) => {
            members.iter().for_each(|(key, member)| visit_leaves(key, member, visit));
        }
        Value::Array(items) => items.iter().for_each(|item| visit_leaves(key, item, visit)),
        leaf => visit(key, leaf),
    }
}

fn join_text<'a>(values: impl Iterator<Item = &'a Value>, max_bytes: usize) -> String {
    let mut text = String::new();
    for value in values {
        visit_leaves("", value, &mut |key, leaf| match leaf {
            _ if is_id_key(key) || text.len() >= max_bytes => {}
            // Some agents encode a tool's output as JSON inside the string.
            Value::String(string) => text.extend([&string.replace(r"\n", "\n"), "\n"]),
            Value::Number(number) => text += &format!("{key}: {number}\n"),
            _ => {}
        });
    }
    if text.len() > max_bytes {
        // A partial line would differ between runs.
        text.truncate(text.floor_char_boundary(max_bytes));
        text.truncate(text.rfind('\n').unwrap_or(text.len()));
    }
    text
}
