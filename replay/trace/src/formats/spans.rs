//! OpenTelemetry spans with GenAI attributes, and OpenAI Agents SDK spans.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::FormatParser;
use crate::builder::{CallDeduplication, CallStatus, TraceBuilder};
use crate::json::{
    as_list, as_str, extract_text, find_field, parse_embedded_json, parse_timestamp,
};
use crate::model_api::{chat, parse_role};

const IGNORED_SDK_SPAN_TYPES: [&str; 11] = [
    "agent",
    "custom",
    "guardrail",
    "handoff",
    "mcp_tools",
    "response",
    "speech",
    "speech_group",
    "task",
    "transcription",
    "turn",
];
const SCOPE_KEYS: [&str; 2] = ["scopeSpans", "instrumentationLibrarySpans"];
const TOOL_INPUT_KEYS: [&str; 3] =
    ["gen_ai.tool.call.arguments", "gcp.vertex.agent.tool_call_args", "tool_arguments"];
const TOOL_OUTPUT_KEYS: [&str; 3] =
    ["gen_ai.tool.call.result", "gcp.vertex.agent.tool_response", "tool_response"];

pub struct SpanParser;

/// One execution of a tool.
struct ToolSpan<'a> {
    span_id: &'a Value,
    /// The id of the call in the model's response.
    call_id: Option<&'a str>,
    tool: &'a str,
    input: &'a Value,
    output: &'a Value,
    is_error: bool,
    end_time: &'a Value,
}

impl FormatParser for SpanParser {
    fn parse_record(&mut self, record: &Value, builder: &mut TraceBuilder) -> bool {
        // The model's span and the tool's span can describe one call with different inputs.
        builder.context.deduplication = CallDeduplication::ById;
        if is_sdk_span(record) {
            parse_sdk_span(record, builder);
        } else if let Some(batch) = record["data"].as_array()
            && batch.iter().any(is_sdk_span)
        {
            for span in batch.iter().filter(|element| is_sdk_span(element)) {
                parse_sdk_span(span, builder);
            }
        } else if let Some(scopes) = find_field(record, &SCOPE_KEYS).as_array() {
            let mut spans: Vec<_> =
                scopes.iter().flat_map(|scope| as_list(&scope["spans"])).collect();
            spans.sort_by_cached_key(|span| parse_timestamp(&span["startTimeUnixNano"]));
            for span in spans {
                parse_otel_span(span, builder);
            }
        } else {
            return record["object"] == "trace"
                || find_field(record, &["resourceSpans", "batches"]).is_array();
        }
        true
    }
}

fn is_sdk_span(record: &Value) -> bool {
    record["object"] == "trace.span"
}

fn parse_sdk_span(span: &Value, builder: &mut TraceBuilder) {
    let span_data = &span["span_data"];
    builder.context.time = parse_timestamp(&span["started_at"]);
    match as_str(&span_data["type"]) {
        "function" => {
            // The call can have the id of the model's call instead of the span's.
            builder.context.has_only_copies = true;
            let tool_span = ToolSpan {
                span_id: &span["id"],
                call_id: None,
                tool: as_str(&span_data["name"]),
                input: &span_data["input"],
                output: &span_data["output"],
                is_error: !span["error"].is_null(),
                end_time: &span["ended_at"],
            };
            add_tool_span(&tool_span, builder);
        }
        "generation" => {
            parse_generation(&span["id"], &span_data["input"], &span_data["output"], builder);
            builder.turns.add_usage(&span_data["usage"]);
        }
        span_type if IGNORED_SDK_SPAN_TYPES.contains(&span_type) => {}
        span_type => builder.count_unknown_record(&format!("{span_type} span")),
    }
}

fn parse_otel_span(span: &Value, builder: &mut TraceBuilder) {
    let attributes = decode_attributes(&span["attributes"]);
    builder.context.time = parse_timestamp(&span["startTimeUnixNano"]);
    let tool = attributes["gen_ai.tool.name"].as_str();
    let is_genai_attribute = |attribute: &Value| as_str(&attribute["key"]).starts_with("gen_ai.");
    // Some emitters set the tool name but not the operation name.
    if tool.is_some() || attributes["gen_ai.operation.name"] == "execute_tool" {
        let status_code = &span["status"]["code"];
        let tool_span = ToolSpan {
            span_id: &span["spanId"],
            call_id: attributes["gen_ai.tool.call.id"].as_str(),
            tool: tool.unwrap_or(as_str(&span["name"]).trim_start_matches("execute_tool ")),
            input: find_field(&attributes, &TOOL_INPUT_KEYS),
            output: find_field(&attributes, &TOOL_OUTPUT_KEYS),
            is_error: status_code == 2 || status_code == "STATUS_CODE_ERROR",
            end_time: &span["endTimeUnixNano"],
        };
        add_tool_span(&tool_span, builder);
    } else if as_list(&span["attributes"]).iter().any(is_genai_attribute) {
        let input = extract_messages(&attributes, "gen_ai.input.messages", "gen_ai.prompt.");
        let output = extract_messages(&attributes, "gen_ai.output.messages", "gen_ai.completion.");
        parse_generation(&span["spanId"], &input, &output, builder);
        // An agent's span has the total of its model spans.
        if attributes["gen_ai.operation.name"] != "invoke_agent" {
            builder.turns.add_usage(&attributes);
        }
    } else {
        builder.count_unknown_record("span with no GenAI attributes");
    }
}

/// Returns the messages in the attribute `key`, or else in the attributes under `indexed_prefix`.
fn extract_messages(attributes: &Value, key: &str, indexed_prefix: &str) -> Value {
    if let Some(messages) = attributes.get(key) {
        return parse_embedded_json(messages).into_owned();
    }
    let mut messages = collect_indexed_fields(attributes, indexed_prefix);
    for message in &mut messages {
        message["tool_calls"] = collect_indexed_fields(message, "tool_calls.").into();
    }
    messages.into()
}

/// `input` repeats the conversation history, so only its user messages are added.
fn parse_generation(span_id: &Value, input: &Value, output: &Value, builder: &mut TraceBuilder) {
    // A constant record id deduplicates the prompts across all spans.
    let shared_record_id = Value::Bool(true);
    for message in as_list(input).iter().filter(|message| message["role"] == "user") {
        let parts = as_list(find_field(message, &["content", "parts"]));
        let texts = parts.iter().map(|part| extract_text(part.get("content").unwrap_or(part)));
        let text = texts.collect::<Vec<_>>().join("\n");
        builder.add_unique_message(&shared_record_id, parse_role(&message["role"]), &text);
    }
    builder.turns.select_turn(span_id);
    for message in as_list(output) {
        chat::parse_message(message, span_id, builder);
    }
}

fn add_tool_span(span: &ToolSpan<'_>, builder: &mut TraceBuilder) {
    if !span.span_id.is_null() && !builder.mark_seen(span.span_id) {
        return;
    }
    let known_id = span.call_id.map(Into::into).or_else(|| builder.pop_pending_call_id(span.tool));
    let call_id = known_id.unwrap_or_else(|| builder.resolve_call_id(span.span_id));
    builder.add_call(&call_id, span.tool, span.input);
    // A span has an error only if its tool throws, which is independent of a command's exit code.
    let status = if !span.is_error && builder.is_command_call(&call_id) {
        CallStatus::UNKNOWN
    } else {
        CallStatus::from_success(!span.is_error)
    };
    let output = match span.output {
        Value::String(_) | Value::Null => as_str(span.output).into(),
        structured_output => structured_output.to_string(),
    };
    builder.context.time = parse_timestamp(span.end_time);
    builder.add_result(&call_id, status, output);
}

/// Converts an OTLP `KeyValue` array to a JSON object.
fn decode_attributes(pairs: &Value) -> Value {
    as_list(pairs)
        .iter()
        .map(|pair| (as_str(&pair["key"]), decode_any_value(&pair["value"])))
        .collect()
}

/// Converts an OTLP `AnyValue` to plain JSON.
fn decode_any_value(any_value: &Value) -> Value {
    match any_value.as_object().and_then(|fields| fields.iter().next()) {
        Some((type_name, array)) if type_name == "arrayValue" => {
            as_list(&array["values"]).iter().map(decode_any_value).collect()
        }
        Some((type_name, map)) if type_name == "kvlistValue" => decode_attributes(&map["values"]),
        Some((_, scalar)) => scalar.clone(),
        None => Value::Null,
    }
}

/// Rebuilds an array that older emitters flatten into keys such as `gen_ai.completion.0.role`.
fn collect_indexed_fields(fields: &Value, prefix: &str) -> Vec<Value> {
    let mut elements = BTreeMap::<u64, Map<String, Value>>::new();
    for (key, value) in fields.as_object().into_iter().flatten() {
        if let Some(suffix) = key.strip_prefix(prefix)
            && let Some((index, field_name)) = suffix.split_once('.')
            && let Ok(index) = index.parse()
        {
            elements.entry(index).or_default().insert(field_name.into(), value.clone());
        }
    }
    elements.into_values().map(Value::Object).collect()
}
