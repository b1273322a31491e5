//! Describes the function of one JSON record in its conversation, for each format that can be cut.

use alibi_schemas::Timestamp;
use serde_json::Value;

use crate::json::{as_list, as_str, find_field, parse_timestamp};

/// The JSON pointers of the arrays whose elements can be calls or results.
const BLOCK_ARRAY_POINTERS: [&str; 5] =
    ["/message/content", "/message/parts", "/content", "/toolCalls", "/data/toolRequests"];
/// The JSON pointers of a response's text and reasoning outside those arrays.
const TEXT_POINTERS: [&str; 6] = [
    "/content",
    "/thoughts",
    "/data/content",
    "/data/encryptedContent",
    "/data/reasoningOpaque",
    "/data/reasoningText",
];
/// The keys of a record's id, and of the id of its parent record.
pub const ID_KEYS: [&str; 2] = ["uuid", "id"];
pub const PARENT_KEYS: [&str; 2] = ["parentUuid", "parentId"];

#[derive(Clone, Debug, Default, PartialEq)]
pub enum RecordRole {
    /// A part of a model's response: text, reasoning or calls.
    Response(ResponseKey),
    ToolResult,
    /// Any other input of the model, such as a prompt or a compaction.
    Input,
    #[default]
    Metadata,
}

/// Determines which records form one response.
#[derive(Clone, Debug, PartialEq)]
pub enum ResponseKey {
    Id(String),
    SingleRecord,
    /// The records that no result or input separates.
    Adjacent,
}

#[derive(Debug, Default)]
pub struct RecordSummary {
    pub role: RecordRole,
    /// Identifies a subagent whose records are in its parent's file. Empty for the main agent.
    pub agent_id: String,
    pub time: Option<Timestamp>,
    /// The time of the last result in the record.
    pub result_time: Option<Timestamp>,
    pub call_ids: Vec<String>,
    pub result_ids: Vec<String>,
    /// The call that a metadata record describes.
    pub referenced_call_id: Option<String>,
    /// The record that a metadata record describes.
    pub referenced_record_id: Option<String>,
    pub id: Option<String>,
    pub parent_id: Option<String>,
}

impl RecordSummary {
    pub fn from_record(record: &Value) -> Self {
        let to_string = |value: &Value| value.as_str().map(String::from);
        let time = parse_timestamp(find_field(record, &["timestamp", "time"]));
        let call_times = as_list(&record["toolCalls"]).iter().map(|call| &call["timestamp"]);
        let mut summary = Self {
            role: classify_record(record),
            agent_id: find_agent_id(record),
            time,
            result_time: call_times.filter_map(parse_timestamp).max().or(time),
            referenced_record_id: to_string(&record["leafUuid"]),
            id: to_string(find_field(record, &ID_KEYS)),
            parent_id: to_string(find_field(record, &PARENT_KEYS)),
            ..Self::default()
        };
        let record_call_id = find_record_call_id(record);
        match summary.role {
            RecordRole::Metadata => summary.referenced_call_id = record_call_id,
            RecordRole::Response(_) => summary.call_ids.extend(record_call_id),
            RecordRole::ToolResult | RecordRole::Input => summary.result_ids.extend(record_call_id),
        }
        if summary.role != RecordRole::Metadata {
            let arrays = BLOCK_ARRAY_POINTERS.iter().filter_map(|pointer| record.pointer(pointer));
            for block in arrays.flat_map(as_list) {
                summary.call_ids.extend(find_block_call_id(block));
                summary.result_ids.extend(find_block_result_id(block));
            }
        }
        if summary.role == RecordRole::Input && !summary.result_ids.is_empty() {
            summary.role = RecordRole::ToolResult;
        }
        summary
    }

    pub fn is_response(&self) -> bool {
        matches!(self.role, RecordRole::Response(_))
    }
}

/// A tool result that has the form of a user's message is classified as `Input`.
fn classify_record(record: &Value) -> RecordRole {
    use RecordRole::{Input, Metadata, Response, ToolResult};
    let message = &record["message"];
    let record_type = as_str(&record["type"]);
    match (record_type, as_str(&record["kind"])) {
        // Codex.
        ("response_item", _) => classify_codex_item(&record["payload"]),
        ("event_msg", _) => classify_codex_event(&record["payload"]),
        ("compacted", _) => Input,
        // Copilot CLI.
        ("user.message" | "session.compaction_complete", _) => Input,
        ("tool.execution_complete", _) => ToolResult,
        ("assistant.message" | "assistant.reasoning" | "assistant.turn_start", _) => {
            Response(ResponseKey::Adjacent)
        }
        // Gemini CLI.
        ("gemini", _) => Response(ResponseKey::Id(as_str(&record["id"]).into())),
        ("user", _) if message.is_null() => Input,
        _ if record["$rewindTo"].is_string() || record["$set"]["messages"].is_array() => Input,
        // alibi's native format.
        (_, "message") if record["role"] == "assistant" => Response(ResponseKey::Adjacent),
        (_, "tool_call") => Response(ResponseKey::Adjacent),
        (_, "tool_result") => ToolResult,
        (_, "message" | "compaction") => Input,
        // Claude Code, Cursor, Droid, Pi and Qwen Code.
        ("compaction" | "compaction_state", _) => Input,
        _ if matches!(as_str(&record["subtype"]), "compact_boundary" | "chat_compression") => Input,
        _ if record_type.starts_with("api-request") || record["isMeta"] == true => Metadata,
        _ if find_field(message, &["content", "parts"]).is_null() => Metadata,
        _ => match as_str(message.get("role").unwrap_or(&record["role"])) {
            "assistant" | "model" => Response(
                message["id"]
                    .as_str()
                    .map_or(ResponseKey::SingleRecord, |id| ResponseKey::Id(id.into())),
            ),
            _ => Input,
        },
    }
}

fn classify_codex_item(item: &Value) -> RecordRole {
    let item_type = as_str(&item["type"]);
    if item_type.ends_with("_output") {
        RecordRole::ToolResult
    } else if item_type.ends_with("_call")
        || item_type == "reasoning"
        || item["role"] == "assistant"
    {
        RecordRole::Response(ResponseKey::Adjacent)
    } else {
        RecordRole::Input
    }
}

/// Events duplicate the items for Codex's own interface.
fn classify_codex_event(event: &Value) -> RecordRole {
    match as_str(&event.get("item").unwrap_or(event)["type"]) {
        "AgentMessage"
        | "Reasoning"
        | "agent_message"
        | "agent_reasoning"
        | "agent_reasoning_raw_content" => RecordRole::Response(ResponseKey::Adjacent),
        "UserMessage" | "user_message" | "task_started" => RecordRole::Input,
        _ => RecordRole::Metadata,
    }
}

fn find_agent_id(record: &Value) -> String {
    let agent_id = record["agentId"].as_str().or(record["data"]["parentToolCallId"].as_str());
    let is_subagent = record["isSidechain"] == true || record["subagent"] == true;
    agent_id.unwrap_or(if is_subagent { "subagent" } else { "" }).into()
}

/// Returns the call id of a record that is, or describes, one call or one result.
fn find_record_call_id(record: &Value) -> Option<String> {
    if matches!(as_str(&record["kind"]), "tool_call" | "tool_result") {
        let id = &record["id"];
        return id.as_str().map(Into::into).or_else(|| Some(id.as_number()?.to_string()));
    }
    let pointers = ["/payload/call_id", "/data/toolCallId", "/message/toolCallId", "/toolUseId"];
    let id = pointers.iter().find_map(|pointer| record.pointer(pointer))?;
    normalize_call_id(id, &Value::Null)
}

/// Removes Gemini CLI's `TOOL__` prefix and Pi's `|ITEM_ID` suffix, as the parsers do.
fn normalize_call_id(id: &Value, tool_name: &Value) -> Option<String> {
    let id = id.as_str()?;
    let id = id.strip_prefix(&format!("{}__", as_str(tool_name))).unwrap_or(id);
    id.split('|').next().filter(|id| !id.is_empty()).map(Into::into)
}

fn find_block_call_id(block: &Value) -> Option<String> {
    let call = block.get("functionCall").unwrap_or(block);
    let id = call["name"].is_string().then(|| find_field(call, &["toolCallId", "id"]))?;
    normalize_call_id(id, &call["name"])
}

fn find_block_result_id(block: &Value) -> Option<String> {
    match block.get("functionResponse") {
        Some(response) => normalize_call_id(&response["id"], &response["name"]),
        // Gemini CLI also stores a result in its call.
        None if matches!(as_str(&block["status"]), "success" | "error" | "cancelled") => {
            find_block_call_id(block)
        }
        None => normalize_call_id(&block["tool_use_id"], &Value::Null),
    }
}

/// Removes everything from the response or result `record` but the calls that satisfy `is_retained`,
/// and their results.
pub fn retain_calls(record: &mut Value, is_retained: impl Fn(&str) -> bool) {
    let is_response = matches!(classify_record(record), RecordRole::Response(_));
    let has_record_call_id = find_record_call_id(record).is_some();
    for pointer in BLOCK_ARRAY_POINTERS.iter().filter(|_| !has_record_call_id) {
        if let Some(Value::Array(blocks)) = record.pointer_mut(pointer) {
            blocks.retain(|block| {
                let call_id = find_block_call_id(block).or_else(|| find_block_result_id(block));
                call_id.map_or(!is_response, |call_id| is_retained(&call_id))
            });
        }
    }
    if !is_response {
        return;
    }
    for pointer in TEXT_POINTERS {
        match record.pointer_mut(pointer) {
            Some(Value::String(text)) => text.clear(),
            Some(Value::Array(thoughts)) if pointer == "/thoughts" => thoughts.clear(),
            _ => {}
        }
    }
    // OpenAI's API rejects a call that has an item id but lacks its reasoning item.
    if let Some(Value::Object(item)) = record.get_mut("payload") {
        item.remove("id");
    }
}

/// Returns whether the transcript's `call_id` refers to the call that a file has as `stored_id`. The
/// parsers append `.N` for a later call of a script, and `#N` for a reused id.
pub fn is_same_call(call_id: &str, stored_id: &str) -> bool {
    call_id.strip_prefix(stored_id).is_some_and(|suffix| {
        suffix.is_empty() || !stored_id.is_empty() && suffix.starts_with(['.', '#'])
    })
}
