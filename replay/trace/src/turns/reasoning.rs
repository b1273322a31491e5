//! Finds the reasoning in the content blocks and message fields of every supported API and agent.

use alibi_schemas::ReasoningForm::{self, Encrypted, Full, Redacted, Summary};
use serde_json::Value;

use crate::json::{as_list, as_str, find_field};
use crate::static_regex::compile_static_regex;

/// A block of reasoning, or a delta of one. The text of a hidden block is empty.
pub type ReasoningPart<'a> = (ReasoningForm, &'a str);

const TEXT_FIELD_KEYS: [&str; 4] =
    ["reasoning_content", "reasoning", "reasoning_text", "reasoningText"];
/// Fields that repeat the text field as content blocks.
const BLOCK_FIELD_KEYS: [&str; 3] =
    ["thinking_blocks", "reasoning_details", "responses_reasoning_item"];
const CIPHERTEXT_KEYS: [&str; 6] = [
    "encrypted_content",
    "encryptedContent",
    "encrypted",
    "reasoning_opaque",
    "reasoningOpaque",
    "thoughtSignature",
];

/// Returns no part unless `block` is a reasoning block or has a reasoning signature.
pub fn parse_reasoning_block(block: &Value) -> Vec<ReasoningPart<'_>> {
    let converse_content = &block["reasoningContent"];
    match as_str(&block["type"]) {
        "redacted_thinking" | "redactedThinking" => vec![(Redacted, "")],
        "thinking" if block["redacted"] == true => vec![(Redacted, "")],
        "agent_reasoning" => vec![(Summary, as_str(&block["text"]))],
        "agent_reasoning_raw_content"
        | "reasoning"
        | "reasoning.encrypted"
        | "reasoning.summary"
        | "reasoning.text"
        | "Reasoning"
        | "think"
        | "thinking" => parse_text_fields(block),
        _ if block["thought"] == true => vec![(Summary, as_str(&block["text"]))],
        _ if block["thoughtSignature"].is_string() => vec![(Encrypted, "")],
        _ if !converse_content["redactedContent"].is_null() => vec![(Redacted, "")],
        _ if converse_content.is_object() => {
            parse_text_fields(converse_content.get("reasoningText").unwrap_or(converse_content))
        }
        _ => Vec::new(),
    }
}

/// A reasoning block with no text stands for reasoning that the provider did not return.
fn parse_text_fields(block: &Value) -> Vec<ReasoningPart<'_>> {
    let list_parts = |form, keys| {
        let values = as_list(find_field(block, keys)).iter();
        let texts = values.map(|value| as_str(value.get("text").unwrap_or(value)));
        texts.filter(|text| !text.is_empty()).map(move |text| (form, text))
    };
    let mut parts: Vec<_> =
        list_parts(Full, &["thinking", "think", "text", "content", "raw_content"][..]).collect();
    parts.extend(list_parts(Summary, &["summary", "summary_text"][..]));
    if parts.is_empty() { vec![(Encrypted, "")] } else { parts }
}

/// Returns the reasoning that a chat `message`, or a delta of one, has outside its content.
pub fn parse_reasoning_fields(message: &Value) -> Vec<ReasoningPart<'_>> {
    let mut parts = Vec::new();
    for key in BLOCK_FIELD_KEYS {
        for block in as_list(&message[key]) {
            let has_type = block["type"].is_string();
            parts.extend(if has_type {
                parse_reasoning_block(block)
            } else {
                parse_text_fields(block)
            });
        }
    }
    if parts.iter().all(|(_, text)| text.is_empty()) {
        let mut texts = TEXT_FIELD_KEYS.iter().map(|key| as_str(&message[key]));
        parts.extend(texts.find(|text| !text.is_empty()).map(|text| (Full, text)));
    }
    if !as_str(find_field(message, &CIPHERTEXT_KEYS)).is_empty() {
        parts.push((Encrypted, ""));
    }
    parts
}

/// Splits a model's `text` into the content of a leading `<think>` element and the remainder.
/// A server with no reasoning parser returns reasoning in that form, and Aider stores it so.
pub fn split_inline_reasoning(text: &str) -> Option<(&str, &str)> {
    let element = text.trim_start().strip_prefix('<')?;
    let tag_pattern = compile_static_regex!(r"^(think|thinking|thinking-content-[0-9a-f]+)>");
    let start_tag = tag_pattern.find(element)?.as_str();
    let (reasoning, remainder) =
        element[start_tag.len()..].split_once(&format!("</{start_tag}"))?;
    Some((reasoning, remainder.trim_start()))
}
