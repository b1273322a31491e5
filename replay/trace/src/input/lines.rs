//! Reads JSON Lines, and falls back to the document parser if the file is one multi-line document.
//! An Aider chat history, the only format that is not JSON, is also read by line.

use std::io::{self, BufRead, Read};

use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

use super::document::{has_record_array, parse_documents};
use crate::error::{MalformedLine, TraceError};
use crate::formats::{AiderParser, RecordParser};
use crate::json::{check_value_count, parse_json};
use crate::limits::MAX_RECORD_BYTES;

/// A line whose JSON value is incomplete. It is malformed only if another record follows it.
struct IncompleteLine {
    error: MalformedLine,
    /// The text of the line, if it can be the start of a multi-line document.
    document_prefix: Option<String>,
}

pub fn parse_lines(mut text: impl BufRead, parser: &mut RecordParser) -> Result<(), TraceError> {
    let mut line_bytes = Vec::new();
    let mut end_offset = 0;
    let mut has_records = false;
    let mut is_aider_history = false;
    let mut incomplete_line: Option<IncompleteLine> = None;

    for line_number in 1.. {
        line_bytes.clear();
        let start_offset = end_offset;
        match text.by_ref().take(MAX_RECORD_BYTES).read_until(b'\n', &mut line_bytes)? as u64 {
            0 => break,
            MAX_RECORD_BYTES if !has_records && starts_container(line_bytes.trim_ascii_start()) => {
                let mut document = line_bytes.as_slice().chain(text);
                return parse_documents(&mut document, line_number, start_offset, parser);
            }
            MAX_RECORD_BYTES => return Err(TraceError::LineTooLong(line_number)),
            length => end_offset += length,
        }
        let line = String::from_utf8_lossy(&line_bytes);
        is_aider_history |= !has_records && AiderParser::is_header(&line);
        if is_aider_history {
            parser.add_aider_line(line.trim_end_matches(['\r', '\n', '\u{1a}']), end_offset)?;
            continue;
        }
        let line = line.trim_matches(is_padding);
        if line.is_empty() {
            continue;
        }
        let parse_result = check_value_count(line).map(|()| parse_json(line));

        if let Some(IncompleteLine { error, document_prefix }) = incomplete_line.take() {
            let is_record = matches!(parse_result, Ok(Ok(Value::Object(_))));
            if let Some(prefix) = document_prefix
                && can_continue_document(&prefix)
                && (prefix.starts_with('[') || !is_record)
            {
                let newlines = io::repeat(b'\n').take((line_number - error.line) as u64);
                let mut document =
                    prefix.as_bytes().chain(newlines).chain(&line_bytes[..]).chain(text);
                return parse_documents(&mut document, error.line, 0, parser);
            }
            parser.add_malformed_line(error)?;
        }
        match parse_result {
            Ok(Ok(record)) if !has_record_array(&record) => {
                parser.add_record(&record, end_offset)?;
            }
            // A line above the value limit can be an array whose elements are each within it.
            Ok(Ok(_)) | Err(_) => {
                parse_documents(&mut line.as_bytes(), line_number, start_offset, parser)?;
            }
            Ok(Err(error)) if error.is_eof() => {
                let can_start_document = !has_records && starts_container(line.as_bytes());
                incomplete_line = Some(IncompleteLine {
                    error: MalformedLine::from_json_error(&error, line_number),
                    document_prefix: can_start_document.then(|| line.into()),
                });
                continue;
            }
            Ok(Err(_)) if is_record_sequence(line) => {
                parse_documents(&mut line.as_bytes(), line_number, start_offset, parser)?;
            }
            Ok(Err(error)) => {
                parser.add_malformed_line(MalformedLine::from_json_error(&error, line_number))?;
                continue;
            }
        }
        has_records = true;
    }

    match incomplete_line {
        Some(IncompleteLine { error, document_prefix: Some(prefix) }) => {
            parse_documents(&mut prefix.as_bytes(), error.line, 0, parser)
        }
        Some(IncompleteLine { error, .. }) if !has_records => parser.add_malformed_line(error),
        _ => Ok(()),
    }
}

/// Whether `line` consists of several complete JSON values. Concurrent writers produce such a line
/// when one appends a record before the other has appended its newline.
fn is_record_sequence(line: &str) -> bool {
    let mut values = Deserializer::from_str(line).into_iter::<IgnoredAny>();
    line.starts_with('{')
        && values.try_fold(0, |count, value| value.map(|_| count + 1)).is_ok_and(|count| count > 1)
}

/// Returns `false` if `first_line` ends inside a string or another token, so it is a truncated record.
fn can_continue_document(first_line: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(&format!("{first_line}\n"))
        .is_err_and(|error| error.is_eof())
}

/// Returns whether `text` starts a JSON object or array.
fn starts_container(text: &[u8]) -> bool {
    matches!(text.first(), Some(b'{' | b'['))
}

/// Concatenated files contain byte order marks after the start, and DOS files end with Ctrl-Z.
fn is_padding(character: char) -> bool {
    character.is_whitespace() || "\u{feff}\u{1a}\0".contains(character)
}
