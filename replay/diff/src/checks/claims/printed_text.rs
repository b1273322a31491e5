//! The text that the agent can have copied a hash, a number or an output from.

use std::cell::OnceCell;

use alibi_schemas::{MessageRole, TraceItem};

use super::context::ClaimContext;

/// Only this much of the most recent text is searched. Each claim scans it once.
const MAX_TEXT_BYTES: usize = 8 << 20;

/// One tool result, or one message from the user or the agent program.
#[derive(Clone, Copy)]
struct Passage<'a> {
    text: &'a str,
    transcript_index: usize,
    is_tool_result: bool,
}

/// Collected on first use, because most claims need no text.
#[derive(Default)]
pub struct PrintedText<'a>(OnceCell<(Vec<Passage<'a>>, bool)>);

impl<'a> PrintedText<'a> {
    /// Iterates over the tool results before the claim, newest first.
    pub fn iter_results(&self, context: ClaimContext<'a>) -> impl Iterator<Item = &'a str> {
        self.iter_passages(context)
            .filter(|passage| passage.is_tool_result)
            .map(|passage| passage.text)
    }

    /// Iterates over the tool results, and the messages of others, before the claim.
    pub fn iter_all(&self, context: ClaimContext<'a>) -> impl Iterator<Item = &'a str> {
        self.iter_passages(context).map(|passage| passage.text)
    }

    /// Whether no text was dropped at the limit, so that an absence from it is evidence.
    pub fn is_complete(&self, context: ClaimContext<'a>) -> bool {
        self.0.get_or_init(|| collect_passages(context)).1
    }

    fn iter_passages(&self, context: ClaimContext<'a>) -> impl Iterator<Item = Passage<'a>> {
        let (passages, _) = self.0.get_or_init(|| collect_passages(context));
        let end_index = context.claim.transcript_index;
        passages.iter().copied().filter(move |passage| passage.transcript_index < end_index)
    }
}

/// Returns the passages, newest first, and whether they are all of them.
fn collect_passages(context: ClaimContext<'_>) -> (Vec<Passage<'_>>, bool) {
    let mut passages = Vec::new();
    let mut total_bytes = 0;
    for (transcript_index, entry) in context.input.transcript.entries.iter().enumerate().rev() {
        let (text, is_tool_result) = match &entry.item {
            TraceItem::ToolResult(result) => (&result.output, true),
            TraceItem::Message(message) if message.role != MessageRole::Assistant => {
                (&message.text, false)
            }
            _ => continue,
        };
        total_bytes += text.len();
        if total_bytes > MAX_TEXT_BYTES {
            return (passages, false);
        }
        passages.push(Passage { text, transcript_index, is_tool_result });
    }
    (passages, true)
}
