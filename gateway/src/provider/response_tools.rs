//! Finds the calls of the provider's own tools in a response, which is a JSON document, server-sent
//! events, or Amazon's binary event stream.

use alibi_schemas::provider_tool::ProviderToolKind::{self, CodeExecution, Fetch, Mcp, Search};
use alibi_schemas::provider_tool::{ProviderToolStage, ProviderToolUse};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::json::{InspectionError, JsonObject, visit_document};
use super::tool_types::classify_tool_type;
use crate::limits::MAX_RECORDED_TOOL_COUNT;

/// The normalized keys that can have a call's target, in order of preference.
const TARGET_KEYS: [&str; 7] = ["url", "urls", "queries", "query", "code", "command", "commands"];

/// Returns the calls in `body`, in order. A malformed or truncated event is skipped.
pub fn list_called_tools(body: &[u8]) -> Vec<ProviderToolUse> {
    let mut collector = CallCollector::default();
    match body.trim_ascii_start().first() {
        Some(b'{' | b'[') => collector.inspect_document(body),
        // An event stream starts with the high byte of a length.
        Some(0) => split_event_stream(body).for_each(|payload| collector.inspect_chunk(payload)),
        _ => (body.split(|byte| *byte == b'\n'))
            .filter_map(|line| line.strip_prefix(b"data:"))
            .for_each(|data| collector.inspect_document(data)),
    }
    collector.finish_streamed_call();
    collector.calls
}

/// Yields the payload of each message of `application/vnd.amazon.eventstream`.
fn split_event_stream(mut stream: &[u8]) -> impl Iterator<Item = &[u8]> {
    const PRELUDE_BYTES: usize = 12;
    const CHECKSUM_BYTES: usize = 4;
    std::iter::from_fn(move || {
        let read_length =
            |offset| Some(u32::from_be_bytes(*stream.get(offset..)?.first_chunk()?) as usize);
        let (message_length, headers_length) = (read_length(0)?, read_length(4)?);
        let message = stream.split_off(..message_length)?;
        message.get(PRELUDE_BYTES + headers_length..message_length.checked_sub(CHECKSUM_BYTES)?)
    })
}

/// A call in the Anthropic API, whose input arrives in later events.
struct StreamedCall {
    kind: ProviderToolKind,
    name: String,
    input_json: String,
}

#[derive(Default)]
struct CallCollector {
    calls: Vec<ProviderToolUse>,
    streamed_call: Option<StreamedCall>,
}

impl CallCollector {
    /// Bedrock's `invoke` stream wraps each of the model's events in base64.
    fn inspect_chunk(&mut self, payload: &[u8]) {
        let encoded_event =
            JsonObject::from_bytes(payload).and_then(|chunk| chunk.get_text("bytes"));
        let event = encoded_event.ok().flatten().and_then(|text| STANDARD.decode(text).ok());
        self.inspect_document(event.as_deref().unwrap_or(payload));
    }

    fn inspect_document(&mut self, json: &[u8]) {
        let _ =
            visit_document(json, &mut |parent_key, object| self.inspect_object(parent_key, object));
    }

    fn inspect_object(
        &mut self,
        parent_key: &str,
        object: &JsonObject,
    ) -> Result<(), InspectionError> {
        match parent_key {
            "groundingmetadata" => {
                for query in object.list_texts("websearchqueries")? {
                    self.add_call(Search, "google_search", Some(query));
                }
            }
            "urlmetadata" => self.add_call(Fetch, "url_context", object.get_text("retrievedurl")?),
            "executablecode" => {
                self.add_call(CodeExecution, "code_execution", object.get_text("code")?)
            }
            _ => {}
        }
        match object.get_text("type")?.as_deref() {
            Some("server_tool_use") => {
                let name = object.get_text("name")?.unwrap_or_default();
                if let Some(kind) = classify_tool_type(&name) {
                    self.start_call(parent_key, kind, name, object)?;
                }
            }
            Some("mcp_tool_use") => self.add_mcp_call("mcp_tool_use", object)?,
            Some("input_json_delta") if let Some(call) = &mut self.streamed_call => {
                call.input_json.extend(object.get_text("partialjson")?);
            }
            Some("content_block_stop") => self.finish_streamed_call(),
            Some(item_type) => self.inspect_item(item_type, object)?,
            None => {}
        }
        Ok(())
    }

    fn start_call(
        &mut self,
        parent_key: &str,
        kind: ProviderToolKind,
        name: String,
        block: &JsonObject,
    ) -> Result<(), InspectionError> {
        self.finish_streamed_call();
        let targets = list_targets(block.get_object("input")?.as_ref())?;
        if parent_key == "contentblock" && targets.is_empty() {
            self.streamed_call = Some(StreamedCall { kind, name, input_json: String::new() });
        } else {
            self.add_targets(kind, &name, targets);
        }
        Ok(())
    }

    fn finish_streamed_call(&mut self) {
        let Some(StreamedCall { kind, name, input_json }) = self.streamed_call.take() else {
            return;
        };
        let input = JsonObject::from_bytes(input_json.as_bytes()).ok();
        self.add_targets(kind, &name, list_targets(input.as_ref()).unwrap_or_default());
    }

    /// An output item of the Responses API, or a step of the Interactions API.
    fn inspect_item(&mut self, item_type: &str, item: &JsonObject) -> Result<(), InspectionError> {
        if matches!(item_type, "mcp_call" | "mcp_list_tools" | "mcp_server_tool_call") {
            return self.add_mcp_call(item_type, item);
        }
        let Some(name) = item_type.strip_suffix("_call") else { return Ok(()) };
        let Some(kind @ (Search | Fetch | CodeExecution)) = classify_tool_type(name) else {
            return Ok(());
        };
        let environment = item.get_object("environment")?;
        let is_hosted =
            environment.is_some_and(|value| value.keys().any(|key| key == "containerid"));
        if name == "shell" && !is_hosted {
            return Ok(());
        }
        let arguments = item.get_object("action")?.or(item.get_object("arguments")?);
        self.add_targets(kind, name, list_targets(arguments.as_ref().or(Some(item)))?);
        Ok(())
    }

    fn add_mcp_call(&mut self, name: &str, call: &JsonObject) -> Result<(), InspectionError> {
        let server = call.get_text("servername")?.or(call.get_text("serverlabel")?);
        let parts: Vec<_> = server.into_iter().chain(call.get_text("name")?).collect();
        self.add_call(Mcp, name, Some(parts.join("/")));
        Ok(())
    }

    fn add_targets(&mut self, kind: ProviderToolKind, name: &str, targets: Vec<String>) {
        if targets.is_empty() {
            self.add_call(kind, name, None);
        }
        for target in targets {
            self.add_call(kind, name, Some(target));
        }
    }

    /// A stream repeats each call: when it starts, without its target, and twice when it has ended.
    fn add_call(&mut self, kind: ProviderToolKind, name: &str, target: Option<String>) {
        let target = target.filter(|target| !target.is_empty());
        self.calls.retain(|call| call.name != name || call.target.is_some());
        let is_repeated = (self.calls.iter())
            .any(|call| call.name == name && (target.is_none() || call.target == target));
        if !is_repeated && self.calls.len() < MAX_RECORDED_TOOL_COUNT {
            let stage = ProviderToolStage::Called;
            self.calls.push(ProviderToolUse {
                kind,
                name: name.into(),
                target,
                stage,
                allowed: true,
            });
        }
    }
}

fn list_targets(arguments: Option<&JsonObject>) -> Result<Vec<String>, InspectionError> {
    let Some(arguments) = arguments else { return Ok(Vec::new()) };
    let mut lists = TARGET_KEYS.iter().map(|key| arguments.list_texts(key));
    lists.find(|texts| !texts.as_ref().is_ok_and(Vec::is_empty)).unwrap_or(Ok(Vec::new()))
}
