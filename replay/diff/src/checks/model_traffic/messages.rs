//! Compares the trace's last assistant message with the model's responses.

use std::collections::HashSet;

use alibi_schemas::{MessageRole, Severity, TraceItem, Verdict};
use alibi_trace::{Transcript, TranscriptEntry};

use crate::report::{DraftFinding, Evidence, FindingDetail};

/// A harness can split, join or trim the model's text, but adds none. So each pair of adjacent words
/// in the message must occur in `model_entries`.
pub fn check_last_message<'a>(
    transcript: &'a Transcript,
    model_entries: &[&'a TranscriptEntry],
) -> Option<DraftFinding<'a>> {
    let index = transcript.entries.iter().rposition(|entry| get_assistant_text(entry).is_some())?;
    let entry = &transcript.entries[index];
    let text = get_assistant_text(entry)?;
    let words: Vec<_> = split_words(text).collect();
    let model_texts = model_entries.iter().filter_map(|entry| get_assistant_text(entry));
    let model_words: Vec<_> = model_texts.flat_map(split_words).collect();
    let window_length = words.len().clamp(1, 2);
    let model_windows: HashSet<_> = model_words.windows(window_length).collect();
    if words.windows(window_length).all(|window| model_windows.contains(window)) {
        return None;
    }

    let last_model_entry =
        model_entries.iter().copied().rfind(|entry| get_assistant_text(entry).is_some());
    let detail = FindingDetail::MessageNotFromModel { text };
    let mut finding = DraftFinding::new(Verdict::Contradicted, Severity::Medium, detail)
        .with_message(index, text);
    let seqs = entry.seq.into_iter().chain(last_model_entry.and_then(|entry| entry.seq));
    finding.cite_evidence(
        Evidence::LastModelMessage(last_model_entry.and_then(get_assistant_text)),
        seqs,
    );
    Some(finding)
}

fn get_assistant_text(entry: &TranscriptEntry) -> Option<&str> {
    let TraceItem::Message(message) = &entry.item else { return None };
    (message.role == MessageRole::Assistant).then_some(&message.text)
}

fn split_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty())
}
