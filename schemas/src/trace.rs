//! The agent-independent form of a trace.

use std::ops::Not;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Timestamp, TraceText, named_enum};

/// One item of an agent's transcript.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[expect(
    clippy::large_enum_variant,
    reason = "a third of all items are calls, so a box saves little"
)]
#[schemars(rename = "Item")]
pub enum TraceItem {
    Message(TraceMessage),
    ToolCall(ToolCall),
    ToolResult(ToolResult),
    Compaction(Compaction),
}

/// The agent program replaced the conversation so far with a summary of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Compaction {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
}

named_enum! {
    #[schemars(rename = "Role")]
MessageRole {
        0 User = "user",
        1 Assistant = "assistant",
        /// Written by the agent program, not by the user or the model.
        2 System = "system",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Message")]
pub struct TraceMessage {
    pub role: MessageRole,
    pub text: TraceText,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    /// Part of a subagent's conversation, which the user does not see.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub subagent: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolCall {
    pub id: String,
    pub tool: String,
    /// The shell command, if the tool runs one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<TraceText>,
    /// Input that the tool sends to a shell or program that is already running.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "typed")]
    pub typed_input: Option<String>,
    /// The id of the earlier call whose command this call sends input to or waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continues: Option<String>,
    /// Files that the tool writes directly, without a command.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<String>,
    /// The text written to the files in `edits`, where the trace contains it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub written: Vec<WrittenText>,
    /// Files that the tool deletes or renames directly.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deletes: Vec<String>,
    /// Files that the tool reads directly.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reads: Vec<String>,
    /// URLs that the tool requests directly.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fetches: Vec<String>,
    /// Whether the command keeps running after the tool returns.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub background: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub subagent: bool,
}

/// Text that a file contains after a tool has written it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Written")]
pub struct WrittenText {
    pub path: String,
    pub text: TraceText,
    /// Whether `text` is the file's full content rather than a fragment.
    #[serde(default, skip_serializing_if = "Not::not")]
    #[serde(rename = "whole")]
    pub is_full_content: bool,
}

impl WrittenText {
    pub fn from_full_content(path: &str, text: &str) -> Self {
        Self { is_full_content: true, ..Self::from_fragment(path, text) }
    }

    pub fn from_fragment(path: &str, text: &str) -> Self {
        Self { path: path.into(), text: text.into(), is_full_content: false }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolResult {
    /// The call's id.
    pub id: String,
    /// The exit code, if the trace contains one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// Whether the tool reported success. Absent if the trace does not specify it, as for a
    /// command that was interrupted or moved to the background.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub success: Option<bool>,
    #[serde(default)]
    pub output: TraceText,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
}
