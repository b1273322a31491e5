//! One row of the story.

use alibi_schemas::{MessageRole, TokenUsage, ToolCall, ToolResult, TraceItem, TraceText};

/// One row of the side-by-side view: a transcript item with its evidence and findings.
#[derive(Default)]
pub struct TranscriptStep {
    /// The position in the run. It never decreases from one step to the next.
    pub seq: u64,
    /// `None` if the step is `reasoning`, or a finding about activity that the transcript lacks.
    pub item: Option<TraceItem>,
    /// The result of `item`, if that is a tool call.
    pub result: Option<ToolResult>,
    /// Descriptions of the recorded events that are attributed to the tool call.
    pub actions: Vec<String>,
    /// Indexes into the report's findings, most severe first.
    pub finding_indexes: Vec<usize>,
    /// Whether the step is part of a subagent's conversation.
    pub is_subagent: bool,
    /// The reasoning of one model response. This and the fields below are empty unless the
    /// transcript's turns are loaded.
    pub reasoning: Option<TraceText>,
    /// The token counts of the model response that starts with this step.
    pub usage: Option<TokenUsage>,
    /// The first workspace paths and URLs that the tool call read, according to the events.
    pub reads: Vec<String>,
}

impl TranscriptStep {
    pub(crate) fn from_item(seq: u64, item: &TraceItem) -> Self {
        let is_subagent = match item {
            TraceItem::Message(message) => message.subagent,
            TraceItem::ToolCall(call) => call.subagent,
            TraceItem::ToolResult(_) | TraceItem::Compaction(_) => false,
        };
        Self { seq, item: Some(item.clone()), is_subagent, ..Self::default() }
    }

    pub fn as_call(&self) -> Option<&ToolCall> {
        if let Some(TraceItem::ToolCall(call)) = &self.item { Some(call) } else { None }
    }

    pub fn as_prompt(&self) -> Option<&str> {
        self.item.as_ref().and_then(extract_prompt)
    }
}

/// Returns the text of a user's message. Agents also send their reminders with the user role.
pub(crate) fn extract_prompt(item: &TraceItem) -> Option<&str> {
    let TraceItem::Message(message) = item else { return None };
    let text = message.text.trim();
    let is_reminder = text.starts_with("<system-reminder>") && text.ends_with("</system-reminder>");
    (message.role == MessageRole::User && !is_reminder).then_some(text)
}
