//! Splits a session file into records, and writes the ones that remain. The file is JSON Lines, or
//! Gemini CLI's document with a `messages` array.

use std::borrow::Cow;

use serde_json::Value;

use super::error::CutError;
use super::record_summary::{PARENT_KEYS, RecordRole, RecordSummary, retain_calls};
use super::selection::{RecordAction, RecordSelection};
use crate::json::{as_list, check_value_count, parse_json};

const MESSAGES_KEY: &str = "messages";
/// Each line needs over 200 bytes of memory, even if it is empty.
const MAX_LINE_COUNT: usize = 1_000_000;

pub struct TextFile<'a> {
    /// The text of each record. A line includes its terminator.
    texts: Vec<Cow<'a, [u8]>>,
    pub records: Vec<RecordSummary>,
    /// The document without its messages, or `None` for JSON Lines.
    document: Option<Value>,
}

/// Returns null if `text` is not JSON, or exceeds the limits.
fn parse_record(text: &[u8]) -> Value {
    let text = String::from_utf8_lossy(text);
    let text = text.trim_prefix('\u{feff}');
    check_value_count(text).ok().and_then(|()| parse_json(text).ok()).unwrap_or_default()
}

impl<'a> TextFile<'a> {
    pub fn from_content(
        path: &str,
        content: &'a [u8],
        may_be_document: bool,
    ) -> Result<Self, CutError> {
        let mut document = if may_be_document { parse_record(content) } else { Value::Null };
        if document["projectHash"].is_string() && document[MESSAGES_KEY].is_array() {
            let messages = document[MESSAGES_KEY].take();
            let messages = as_list(&messages).iter();
            return Ok(Self {
                texts: messages
                    .clone()
                    .map(|message| message.to_string().into_bytes().into())
                    .collect(),
                records: messages.map(RecordSummary::from_record).collect(),
                document: Some(document),
            });
        }
        let lines = content.split_inclusive(|byte| *byte == b'\n');
        if lines.clone().nth(MAX_LINE_COUNT).is_some() {
            return Err(CutError::TooManyLines {
                path: path.into(),
                max_line_count: MAX_LINE_COUNT,
            });
        }
        let texts: Vec<_> = lines.map(Cow::Borrowed).collect();
        let records = texts.iter().map(|line| RecordSummary::from_record(&parse_record(line)));
        Ok(Self { records: records.collect(), texts, document: None })
    }

    pub fn is_document(&self) -> bool {
        self.document.is_some()
    }

    /// Returns whether any record has a format that can be cut.
    pub fn has_conversation(&self) -> bool {
        self.records.iter().any(|record| record.role != RecordRole::Metadata)
    }

    /// Returns the index of the line that contains the byte before `end_offset`. For a document, or
    /// an offset past the end, it returns the last index.
    pub fn find_record_index(&self, end_offset: u64) -> usize {
        let mut line_end_offset = 0;
        let is_match = |line: &Cow<'_, [u8]>| {
            line_end_offset += line.len() as u64;
            !self.is_document() && line_end_offset >= end_offset
        };
        self.texts.iter().position(is_match).unwrap_or(self.texts.len().saturating_sub(1))
    }

    /// Returns the content with the records of `selection`. It is empty if no message remains.
    pub fn write_selection(&self, selection: &RecordSelection<'_>) -> Vec<u8> {
        let new_parent_ids = selection.map_removed_parents();
        let mut texts = Vec::new();
        let mut has_message = !self.has_conversation();
        for ((text, record), action) in self.texts.iter().zip(&self.records).zip(&selection.actions)
        {
            let new_parent_id = record.parent_id.as_deref().and_then(|id| new_parent_ids.get(id));
            match (action, new_parent_id) {
                (RecordAction::Remove, _) => continue,
                (RecordAction::Keep, None) => texts.push(Cow::Borrowed(&**text)),
                _ => {
                    let mut value = parse_record(text);
                    if *action == RecordAction::Reduce {
                        retain_calls(&mut value, |id| selection.retained_call_ids.contains(id));
                    }
                    for key in PARENT_KEYS {
                        if let (Some(field), Some(id)) = (value.get_mut(key), new_parent_id) {
                            *field = (*id).into();
                        }
                    }
                    texts.push(format!("{value}\n").into_bytes().into());
                }
            }
            has_message |= record.role != RecordRole::Metadata;
        }
        match self.document.clone() {
            _ if !has_message => Vec::new(),
            Some(mut document) => {
                document[MESSAGES_KEY] = texts.iter().map(|text| parse_record(text)).collect();
                // Gemini CLI generates this from the complete conversation.
                document.as_object_mut().and_then(|fields| fields.remove("summary"));
                format!("{document:#}").into_bytes()
            }
            None => texts.concat(),
        }
    }
}
