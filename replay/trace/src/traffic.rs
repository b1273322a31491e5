//! Parses the HTTP bodies of model traffic: Anthropic Messages, OpenAI Chat Completions and
//! Responses, Gemini, and Bedrock. The API is detected from the content. A body must be complete and
//! decompressed. A client's WebSocket message is a request, and the server's are an event stream.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use alibi_schemas::MessageRole;
use serde_json::{Value, json};

use crate::builder::{CallDeduplication, TraceBuilder};
use crate::error::{MalformedLine, TraceError};
use crate::formats::CodeModeScript;
use crate::json::{as_list, as_str, check_value_count, extract_text, find_field, parse_json};
use crate::limits::{MAX_RECORD_BYTES, TraceLimit};
use crate::model_api::{bedrock, chat, gemini, responses};
use crate::parsed_trace::ParsedTrace;
use crate::read_options::ReadOptions;
use crate::script_scope::ScriptScope;
use crate::turns::ModelTurn;

/// Prefixes of the types of Responses API and Realtime API events that add no output item, or only
/// a part of one.
const PROGRESS_EVENT_PREFIXES: [&str; 7] = [
    "codex.",
    "conversation.",
    "input_audio_buffer.",
    "rate_limits.",
    "response.",
    "responsesapi.",
    "session.",
];
/// Keys of the Bedrock responses and events that have neither text nor a call.
const BEDROCK_METADATA_KEYS: [&str; 8] = [
    "amazon-bedrock-invocationMetrics",
    "contentBlockStop",
    "embedding",
    "embeddings",
    "inputTokens",
    "messageStart",
    "messageStop",
    "metadata",
];
const USAGE_KEYS: [&str; 3] = ["amazon-bedrock-invocationMetrics", "usage", "usageMetadata"];

/// Parses the conversation history in a request `body`, including earlier calls and their results.
pub fn read_request(body: &[u8]) -> Result<ParsedTrace, TraceError> {
    let body = parse_bounded_json(&decode_body(body)?)?;
    let mut builder = TraceBuilder::default();
    builder.context.deduplication = CallDeduplication::Disabled;
    // With a Google account login, the request is nested in a `request` field.
    let request = body.get("request").unwrap_or(&body);
    if let Some(messages) = request["messages"].as_array() {
        for message in messages {
            chat::parse_message(message, &Value::Null, &mut builder);
        }
    } else if let Some(contents) = request["contents"].as_array() {
        for content in contents {
            gemini::parse_content(content, &mut builder);
        }
    } else if let Some(items) = request["input"].as_array() {
        parse_input_items(items, &mut builder);
    } else if let Some(prompt) = find_field(request, &["input", "prompt", "inputText"]).as_str() {
        builder.add_message(MessageRole::User, prompt);
    } else if let Some(item) = request.get("item") {
        responses::parse_item(item, &mut builder);
    } else if !is_progress_event(as_str(&request["type"])) {
        return Err(TraceError::UnknownFormat);
    }
    Ok(builder.trace)
}

fn is_progress_event(event_type: &str) -> bool {
    PROGRESS_EVENT_PREFIXES.iter().any(|prefix| event_type.starts_with(prefix))
}

/// Parses the `input` array of a Responses API request.
fn parse_input_items(items: &[Value], builder: &mut TraceBuilder) {
    let mut pending_scripts = HashMap::new();
    for item in items {
        if let Some(script) = CodeModeScript::from_item(item) {
            pending_scripts.insert(script.id.clone(), script);
        } else if let Some(script) = pending_scripts.remove(as_str(&item["call_id"])) {
            script.add_traffic_calls(Some(&item["output"]), builder);
        } else {
            responses::parse_item(item, builder);
        }
    }
}

/// Parses the model's messages and tool calls from a `body` that is JSON, server-sent events, or
/// a Bedrock event stream.
pub fn read_response(body: &[u8]) -> Result<ParsedTrace, TraceError> {
    assemble_response(body, ResponseAssembler::default())
}

/// Parses the reasoning and token counts from a `body` that [`read_response`] accepts.
pub fn read_response_turn(body: &[u8]) -> Result<ModelTurn, TraceError> {
    let mut builder = TraceBuilder::new(ReadOptions::TURNS_ONLY);
    builder.turns.select_turn(&"response".into());
    let trace = assemble_response(body, ResponseAssembler { builder, ..Default::default() })?;
    Ok(trace.turns.into_iter().next().unwrap_or_default().turn)
}

fn assemble_response(
    body: &[u8],
    mut assembler: ResponseAssembler,
) -> Result<ParsedTrace, TraceError> {
    if bedrock::is_event_stream(body) {
        check_body_size(body)?;
        for event in bedrock::decode_event_stream(body) {
            match event {
                Some(event) => assembler.add_event(&event),
                None => assembler.mark_malformed("invalid event stream frame".into()),
            }
        }
        return assembler.finish();
    }
    let body = decode_body(body)?;
    if body.trim_start().starts_with(['{', '[']) {
        for event in as_list(&parse_bounded_json(&body)?) {
            assembler.add_event(event);
        }
    } else {
        assembler.add_event_stream(&body);
    }
    assembler.finish()
}

fn check_body_size(body: &[u8]) -> Result<(), TraceLimit> {
    if body.len() as u64 > MAX_RECORD_BYTES { Err(TraceLimit::RecordSize) } else { Ok(()) }
}

fn decode_body(body: &[u8]) -> Result<Cow<'_, str>, TraceError> {
    check_body_size(body)?;
    Ok(String::from_utf8_lossy(body.trim_prefix("\u{feff}".as_bytes())))
}

fn parse_bounded_json(text: &str) -> Result<Value, TraceError> {
    check_value_count(text)?;
    Ok(parse_json(text).map_err(|error| MalformedLine::from_json_error(&error, 1))?)
}

/// An Anthropic content block or an OpenAI tool call that is received in deltas.
#[derive(Default)]
struct PartialBlock {
    header: Value,
    /// The concatenated deltas: message text, reasoning, or the JSON text of a tool's input.
    content: String,
}

/// Reassembles a streamed response.
#[derive(Default)]
struct ResponseAssembler {
    builder: TraceBuilder,
    is_recognised: bool,
    /// The concatenated text deltas that belong to no block.
    message_text: String,
    blocks_by_index: BTreeMap<u64, PartialBlock>,
    /// Gemini parts other than text.
    gemini_parts: Vec<Value>,
    has_output_items: bool,
}

impl ResponseAssembler {
    fn add_event_stream(&mut self, body: &str) {
        let mut event_data = String::new();
        for line in body.lines() {
            if let Some(data_line) = line.strip_prefix("data:") {
                event_data.extend([data_line, "\n"]);
            } else if line.is_empty() {
                self.add_event_data(&std::mem::take(&mut event_data));
            }
        }
        // A truncated last event is not an error.
        if let Ok(event) = parse_bounded_json(&event_data) {
            self.add_event(&event);
        }
        // A stream that has only keep-alive comments is valid.
        self.is_recognised |= body.lines().all(|line| line.is_empty() || line.starts_with(':'));
    }

    fn add_event_data(&mut self, event_data: &str) {
        match parse_bounded_json(event_data) {
            Ok(event) => self.add_event(&event),
            Err(_) if matches!(event_data.trim(), "" | "[DONE]") => {}
            Err(error) => self.mark_malformed(error.to_string()),
        }
    }

    fn mark_malformed(&mut self, reason: String) {
        self.builder.trace.malformed_lines = vec![MalformedLine { line: 1, reason }];
    }

    /// Runs `parse_value`, and audits `value` for unread calls if any part of it is unknown.
    fn parse_with_audit(&mut self, value: &Value, parse_value: fn(&mut Self, &Value)) {
        let previous_counts = self.builder.counts;
        parse_value(self, value);
        if self.builder.counts.unknown_value_count > previous_counts.unknown_value_count {
            self.builder.audit_record(value, previous_counts);
        }
    }

    fn add_event(&mut self, event: &Value) {
        self.parse_with_audit(event, Self::parse_event);
    }

    fn parse_event(&mut self, event: &Value) {
        let block_index = event["index"].as_u64().unwrap_or_default();
        let response = event.get("response").unwrap_or(event);
        let usage_holder = find_field(event, &["message", "metadata"]);
        for holder in [response, usage_holder] {
            self.builder.turns.add_usage(find_field(holder, &USAGE_KEYS));
        }
        match as_str(&event["type"]) {
            "message" => chat::parse_message(event, &Value::Null, &mut self.builder),
            "content_block_start" => {
                let header = event["content_block"].clone();
                let content = as_str(find_field(&header, &["text", "thinking"])).into();
                self.blocks_by_index.insert(block_index, PartialBlock { header, content });
            }
            "content_block_delta" => {
                let delta =
                    as_str(find_field(&event["delta"], &["text", "partial_json", "thinking"]));
                self.blocks_by_index.entry(block_index).or_default().content.push_str(delta);
            }
            "content_block_stop" | "message_start" | "message_delta" | "message_stop" | "ping" => {}
            // Vertex AI adds this event to Anthropic's.
            "vertex_event" => {}
            // An error in a stream that began with HTTP status 200.
            "error" => {}
            "response.output_item.done" => {
                self.has_output_items = true;
                self.add_output_item(&event["item"]);
            }
            // The final event repeats every output item.
            _ if response["output"].is_array() && !self.has_output_items => {
                for item in as_list(&response["output"]) {
                    self.add_output_item(item);
                }
            }
            event_type if is_progress_event(event_type) => {}
            _ if event["choices"].is_array() => self.add_choice(&event["choices"][0]),
            _ if !find_field(response, &["candidates", "usageMetadata"]).is_null() => {
                for part in as_list(&response["candidates"][0]["content"]["parts"]) {
                    self.builder.turns.append_delta(part);
                    self.message_text += &extract_text(part);
                    if part["text"].is_null() {
                        self.gemini_parts.push(part.clone());
                    }
                }
            }
            // An error, or a token count, which Vertex AI serves under the same URL path.
            "" if !find_field(event, &["error", "input_tokens"]).is_null() => {}
            "" if self.add_bedrock_event(event) => {}
            "" => return self.builder.count_unknown_record("event with no type"),
            event_type => return self.builder.count_unknown_record(event_type),
        }
        self.is_recognised = true;
    }

    /// Adds a Converse response or event, or the output of a text completion model. Returns `false`
    /// if `event` is neither.
    fn add_bedrock_event(&mut self, event: &Value) -> bool {
        let block_event = find_field(event, &["contentBlockStart", "contentBlockDelta"]);
        let block_index = block_event["contentBlockIndex"].as_u64().unwrap_or_default();
        let completion = find_field(event, &["results", "outputs"]).get(0).unwrap_or(event);
        let completion_keys = ["generation", "outputText", "completion", "text"];
        if let Some(message) = event["output"].get("message") {
            chat::parse_message(message, &Value::Null, &mut self.builder);
        } else if let Some(call) = block_event["start"].get("toolUse") {
            let header = json!({"type": "tool_use", "id": call["toolUseId"], "name": call["name"]});
            self.blocks_by_index
                .insert(block_index, PartialBlock { header, content: String::new() });
        } else if let Some(input) = block_event["delta"]["toolUse"]["input"].as_str() {
            self.blocks_by_index.entry(block_index).or_default().content.push_str(input);
        } else if block_event.is_object() {
            self.builder.turns.append_delta(&block_event["delta"]);
            self.message_text += as_str(&block_event["delta"]["text"]);
        } else if let Some(text) = find_field(completion, &completion_keys).as_str() {
            self.message_text += text;
        } else {
            return BEDROCK_METADATA_KEYS.iter().any(|key| event.get(key).is_some());
        }
        true
    }

    fn add_output_item(&mut self, item: &Value) {
        match CodeModeScript::from_item(item) {
            Some(script) => {
                let scope = ScriptScope::from_source(as_str(&item["input"]));
                self.builder.trace.scripts.push((script.id.clone(), scope.into()));
                script.add_traffic_calls(None, &mut self.builder);
            }
            None => responses::parse_item(item, &mut self.builder),
        }
    }

    fn add_choice(&mut self, choice: &Value) {
        if let Some(message) = choice.get("message") {
            return chat::parse_message(message, &Value::Null, &mut self.builder);
        }
        self.builder.turns.append_delta(&choice["delta"]);
        self.message_text += as_str(&choice["delta"]["content"]);
        for delta in as_list(&choice["delta"]["tool_calls"]) {
            // Some providers send each call in a single delta with no index.
            let block_index = delta["index"].as_u64().unwrap_or(self.blocks_by_index.len() as u64);
            let function = &delta["function"];
            let block = self.blocks_by_index.entry(block_index).or_insert_with(|| PartialBlock {
                header: json!({"type": "tool_call", "id": delta["id"], "name": function["name"]}),
                content: String::new(),
            });
            block.content.push_str(as_str(&function["arguments"]));
        }
    }

    fn finish(mut self) -> Result<ParsedTrace, TraceError> {
        let mut blocks: Vec<Value> = Vec::new();
        for PartialBlock { mut header, content } in
            std::mem::take(&mut self.blocks_by_index).into_values()
        {
            let input_key = match as_str(&header["type"]) {
                // A message with citations is split into one text block for each citation.
                "text" => {
                    self.message_text += &content;
                    continue;
                }
                "thinking" => "thinking",
                "tool_call" => "arguments",
                _ => "input",
            };
            if !content.is_empty()
                && let Some(fields) = header.as_object_mut()
            {
                fields.insert(input_key.into(), content.into());
            }
            blocks.push(header);
        }
        self.builder.add_message(MessageRole::Assistant, &self.message_text);
        self.builder.context.deduplication = CallDeduplication::Disabled;
        let message = json!({"role": "assistant", "content": blocks});
        self.parse_with_audit(&message, |assembler, message| {
            chat::parse_message(message, &Value::Null, &mut assembler.builder);
        });
        let gemini_content = json!({"role": "model", "parts": self.gemini_parts});
        self.parse_with_audit(&gemini_content, |assembler, content| {
            gemini::parse_content(content, &mut assembler.builder);
        });
        if self.is_recognised { Ok(self.builder.finish()) } else { Err(TraceError::UnknownFormat) }
    }
}
