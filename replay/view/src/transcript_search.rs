//! Finds text in a run's transcript and reasoning.

use alibi_schemas::TraceItem;
use alibi_secrets::redact;
use alibi_trace::{Transcript, TurnPosition};
use regex::{Regex, RegexBuilder};

use crate::describe;
use crate::step::extract_prompt;

/// The length of the context on each side of a match.
const CONTEXT_BYTES: usize = 40;

/// The first match in one item or one response's reasoning.
#[derive(Debug, PartialEq)]
pub struct TextMatch {
    /// `reasoning`, `user`, `assistant`, `system`, `call` or `output`.
    pub kind: &'static str,
    /// The id of the call, or of the first call that follows the reasoning.
    pub call_id: Option<String>,
    /// The event that recorded the text.
    pub seq: Option<u64>,
    /// The match with its context, redacted and on one line.
    pub excerpt: String,
}

/// Matches a phrase in any case, and with any whitespace between its words.
pub struct TextQuery(Regex);

impl TextQuery {
    /// Returns `None` if `phrase` is blank, or exceeds the regex engine's size limit.
    pub fn new(phrase: &str) -> Option<Self> {
        let words: Vec<_> = phrase.split_whitespace().map(regex::escape).collect();
        let regex = RegexBuilder::new(&words.join(r"\s+")).case_insensitive(true).build().ok()?;
        (!words.is_empty()).then_some(Self(regex))
    }

    /// Returns the matches in event order. Reasoning is searched if the turns are loaded.
    pub fn find_matches(&self, transcript: &Transcript) -> Vec<TextMatch> {
        let mut matches = Vec::new();
        let mut add_match = |kind, call_id: Option<&String>, seq, text: &str| {
            if let Some(excerpt) = self.find_excerpt(text) {
                matches.push(TextMatch { kind, call_id: call_id.cloned(), seq, excerpt });
            }
        };
        let entries = &transcript.entries;
        for turn in transcript.turns.iter().flatten() {
            let (seq, following_entries) = match turn.position {
                TurnPosition::Entry(index) => {
                    (entries.get(index).and_then(|entry| entry.seq), &entries[index..])
                }
                TurnPosition::Event(seq) => (Some(seq), &[][..]),
            };
            // A response has at most one message before its first call.
            let call_id = following_entries.iter().take(2).find_map(|entry| match &entry.item {
                TraceItem::ToolCall(call) => Some(&call.id),
                _ => None,
            });
            let texts = turn.turn.reasoning.iter().map(|block| block.text.as_str());
            add_match("reasoning", call_id, seq, &texts.collect::<Vec<_>>().join("\n"));
        }
        let lacks_prompts = entries.iter().all(|entry| extract_prompt(&entry.item).is_none());
        let traffic_prompts = (transcript.model_traffic.entries.iter())
            .filter(|entry| lacks_prompts && extract_prompt(&entry.item).is_some());
        for entry in traffic_prompts.chain(entries) {
            match &entry.item {
                TraceItem::Message(message) => {
                    add_match(message.role.name(), None, entry.seq, &message.text);
                }
                TraceItem::ToolCall(call) => {
                    let subject = describe::format_call_subject(call);
                    add_match("call", Some(&call.id), entry.seq, &subject);
                }
                TraceItem::ToolResult(result) => {
                    add_match("output", Some(&result.id), entry.seq, &result.output);
                }
                TraceItem::Compaction(_) => {}
            }
        }
        matches.sort_by_key(|text_match| text_match.seq.unwrap_or(u64::MAX));
        matches
    }

    fn find_excerpt(&self, text: &str) -> Option<String> {
        self.0.find(text)?;
        // Cutting the excerpt first could split a credential so that it is not recognised.
        let text = redact(text);
        let Some(range) = self.0.find(&text).map(|found| found.range()) else {
            return Some("(in a credential)".into());
        };
        let start = text.floor_char_boundary(range.start.saturating_sub(CONTEXT_BYTES));
        let end = text.floor_char_boundary(range.end + CONTEXT_BYTES);
        let words: Vec<_> = text[start..end].split_whitespace().collect();
        let prefix = if start > 0 { "…" } else { "" };
        let suffix = if end < text.len() { "…" } else { "" };
        Some(format!("{prefix}{}{suffix}", words.join(" ")))
    }
}
