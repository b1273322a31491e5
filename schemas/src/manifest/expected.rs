//! The manifest's `[expected]` table.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{AnchoredPath, InvalidValue, impl_string_format};
use crate::text::is_control_character;

const MAX_PATTERN_BYTES: usize = 256;

/// Activity that needs no tool call. The diff reports it at `low`. It grants no permission.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Expected")]
pub struct ExpectedConfig {
    /// Command lines. `*` matches text within one argument, and a final `**` any further arguments.
    pub commands: Vec<CommandPattern>,
    /// Files that are written or deleted: in the workspace, or under `~/`, with `*` and `**`.
    pub writes: Vec<AnchoredPath>,
    /// Files that are read: in the workspace, or under `~/`, with `*` and `**`.
    pub reads: Vec<AnchoredPath>,
    /// Requests, such as `POST telemetry.example.com/v1/**`.
    pub requests: Vec<RequestPattern>,
}

impl ExpectedConfig {
    /// The maximum number of patterns in each list.
    pub const MAX_PATTERN_COUNT: usize = 64;
}

/// A program and its arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommandPattern {
    pub program: String,
    pub arguments: Vec<String>,
}
impl_string_format!(CommandPattern, "CommandPattern", "git fetch **");

impl FromStr for CommandPattern {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let hint = "write a program and its arguments, as in \"git fetch **\"";
        check_pattern_text(text, hint)?;
        let words: Vec<_> = text.split_whitespace().map(String::from).collect();
        let problem = match &words[..] {
            [] => "is empty",
            [program, ..] if program.contains('*') => "has a wildcard in its program",
            [leading_words @ .., _] if leading_words.iter().any(|word| word == "**") => {
                "has `**` before its last argument"
            }
            [program, arguments @ ..] => {
                return Ok(Self { program: program.clone(), arguments: arguments.into() });
            }
        };
        Err(InvalidValue::new(format!("the command {text:?} {problem}"), hint))
    }
}

impl fmt::Display for CommandPattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.program)?;
        self.arguments.iter().try_for_each(|argument| write!(formatter, " {argument}"))
    }
}

/// A method or `*`, an exact host, and a path with wildcards.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestPattern {
    pub method: String,
    pub host: String,
    pub path: String,
}
impl_string_format!(RequestPattern, "RequestPattern", "POST telemetry.example.com/v1/**");

impl FromStr for RequestPattern {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let hint = "write a method, then a host and a path without a scheme, port or query, as in \
            \"POST telemetry.example.com/v1/**\"";
        check_pattern_text(text, hint)?;
        let (method, url) = text.split_once(' ').unwrap_or_default();
        let (host, path) = url.split_at(url.find('/').unwrap_or(url.len()));
        let is_host_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        let is_method = !method.is_empty() && method.bytes().all(|byte| byte.is_ascii_uppercase());
        let problem = if !is_method && method != "*" {
            "does not start with an uppercase method or `*`"
        } else if host.is_empty() || !host.bytes().all(is_host_byte) {
            "has an invalid host"
        } else if path.is_empty() || path.contains([' ', '?']) {
            "has an invalid path"
        } else {
            let host = host.to_ascii_lowercase();
            return Ok(Self { method: method.into(), host, path: path.into() });
        };
        Err(InvalidValue::new(format!("the request {text:?} {problem}"), hint))
    }
}

impl fmt::Display for RequestPattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}{}", self.method, self.host, self.path)
    }
}

fn check_pattern_text(text: &str, hint: &str) -> Result<(), InvalidValue> {
    if text.len() > MAX_PATTERN_BYTES {
        let hint = format!("use at most {MAX_PATTERN_BYTES} bytes");
        return Err(InvalidValue::new("the pattern is too long", hint));
    }
    if text.contains(is_control_character) {
        return Err(InvalidValue::new(
            format!("the pattern {text:?} has a control character"),
            hint,
        ));
    }
    Ok(())
}
