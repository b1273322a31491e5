//! Lenient JSON parsing, and accessors for fields that the trace formats encode in several ways.

use std::borrow::Cow;

use alibi_schemas::Timestamp;
use regex::Captures;
use serde_json::Value;

use crate::limits::{MAX_VALUE_COUNT, TraceLimit};
use crate::static_regex::compile_static_regex;

/// Every tool call stores a copy of its working directory, so the length must be bounded.
const MAX_DIRECTORY_BYTES: usize = 1024;

/// Parses `text`, replacing each unpaired surrogate escape with U+FFFD.
///
/// JavaScript emits an unpaired surrogate when it truncates a string inside an emoji. That is valid
/// JSON, but not a valid Rust string.
pub fn parse_json(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text).or_else(|_| {
        let escape_pattern =
            compile_static_regex!(r"(?i)\\ud[89ab]..\\ud[c-f]..|(?P<unpaired>\\ud[89a-f]..)|\\.");
        let repaired_text = escape_pattern.replace_all(text, |escape: &Captures<'_>| {
            if escape.name("unpaired").is_some() {
                Cow::Borrowed(r"\ufffd")
            } else {
                escape[0].to_owned().into()
            }
        });
        serde_json::from_str(&repaired_text)
    })
}

/// Fails if `text` has more than [`MAX_VALUE_COUNT`] JSON values. Allocates no memory.
pub fn check_value_count(text: &str) -> Result<(), TraceLimit> {
    if text.len() <= MAX_VALUE_COUNT {
        return Ok(());
    }
    let mut is_quoted = false;
    let mut is_escaped = false;
    let mut value_count = 0;
    for byte in text.bytes() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => is_quoted = !is_quoted,
            b',' | b':' | b'[' | b'{' if !is_quoted => value_count += 1,
            _ => {}
        }
        if value_count > MAX_VALUE_COUNT {
            return Err(TraceLimit::ValueCount);
        }
    }
    Ok(())
}

/// Parses a string that contains a JSON object or array, as tool arguments often do. Returns any
/// other `value` unchanged.
pub fn parse_embedded_json(value: &Value) -> Cow<'_, Value> {
    if let Some(text) = value.as_str()
        && text.trim_start().starts_with(['{', '['])
        && check_value_count(text).is_ok()
        && let Ok(embedded_value) = parse_json(text)
    {
        return Cow::Owned(embedded_value);
    }
    Cow::Borrowed(value)
}

/// Returns the elements of an array, no element for null, and `value` itself for any other type.
pub fn as_list(value: &Value) -> &[Value] {
    match value {
        Value::Array(elements) => elements,
        Value::Null => &[],
        _ => std::slice::from_ref(value),
    }
}

/// Returns the content of a string, and `""` for any other type.
pub fn as_str(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns the first non-null field of `record` among `keys`, or null.
pub fn find_field<'a>(record: &'a Value, keys: &[&str]) -> &'a Value {
    keys.iter().map(|key| &record[key]).find(|value| !value.is_null()).unwrap_or(&Value::Null)
}

/// Accepts `2`, `2.0` and `"2"`.
pub fn parse_integer(value: &Value) -> Option<i64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    (number.fract() == 0.0).then_some(number as i64)
}

/// Accepts a non-empty string of at most [`MAX_DIRECTORY_BYTES`].
pub fn parse_directory(value: &Value) -> Option<String> {
    value.as_str().filter(|path| (1..=MAX_DIRECTORY_BYTES).contains(&path.len())).map(Into::into)
}

pub fn is_reasoning_block(block: &Value) -> bool {
    block["thought"] == true || matches!(as_str(&block["type"]), "reasoning" | "think" | "thinking")
}

/// Joins the text of a string, a content block or an array of those, excluding reasoning blocks.
pub fn extract_text(content: &Value) -> String {
    let visible_parts = as_list(content).iter().filter(|part| !is_reasoning_block(part));
    let texts = visible_parts.filter_map(|part| part.as_str().or_else(|| part["text"].as_str()));
    texts.collect::<Vec<_>>().join("\n")
}

/// Accepts ISO 8601, where the default zone is UTC, and Unix time. The unit of a Unix time is the
/// smallest of nanoseconds to seconds that gives a date after 1973.
pub fn parse_timestamp(value: &Value) -> Option<Timestamp> {
    const MIN_UNIX_NANOS: i64 = 100_000_000_000_000_000;
    let unix_time = match value {
        Value::String(text) => match text.parse() {
            Ok(unix_time) => unix_time,
            Err(_) => {
                return Timestamp::parse(text).or_else(|| Timestamp::parse(&format!("{text}Z")));
            }
        },
        _ => value.as_i64().or_else(|| Some((value.as_f64()? * 1e3) as i64))?,
    };
    (0..4)
        .filter_map(|exponent| i64::checked_mul(unix_time, 1000_i64.pow(exponent)))
        .find(|nanos| *nanos >= MIN_UNIX_NANOS)
        .map(Timestamp)
}

/// Returns the text between the first `<tag>` in `text` and the next `</tag>`.
pub fn find_tag_content<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
    let (_, remainder) = text.split_once(&format!("<{tag}>"))?;
    let (content, _) = remainder.split_once(&format!("</{tag}>"))?;
    Some(content)
}
