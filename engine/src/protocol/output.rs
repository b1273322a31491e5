//! Captures an output stream of any length in a bounded buffer.

use std::collections::VecDeque;
use std::fmt;

use alibi_schemas::text::{format_count, is_control_character};
use serde::{Deserialize, Serialize};

/// The first and last bytes that a command wrote to one stream, where error messages usually are.
/// `Display` escapes control characters.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CapturedOutput {
    #[serde(with = "serde_bytes")]
    head: Vec<u8>,
    tail: VecDeque<u8>,
    /// The number of bytes that were dropped between the head and the tail.
    pub omitted_bytes: u64,
}

impl CapturedOutput {
    /// Appends `bytes`, and keeps at most `max_bytes` in total.
    pub(crate) fn push_bytes(&mut self, bytes: &[u8], max_bytes: usize) {
        let max_head_bytes = max_bytes / 2;
        let max_tail_bytes = max_bytes - max_head_bytes;
        let (head, tail) = bytes.split_at(bytes.len().min(max_head_bytes - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess_bytes = self.tail.len().saturating_sub(max_tail_bytes);
        self.tail.drain(..excess_bytes);
        self.omitted_bytes += excess_bytes as u64;
    }

    /// The head followed by the tail, which is the complete stream if `omitted_bytes` is 0.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.head.iter().chain(&self.tail).copied().collect()
    }

    /// The number of bytes that the command wrote.
    pub fn total_bytes(&self) -> u64 {
        (self.head.len() + self.tail.len()) as u64 + self.omitted_bytes
    }
}

impl fmt::Display for CapturedOutput {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = self.to_bytes();
        if self.omitted_bytes > 0 {
            let marker = format!("\n[{} omitted]\n", format_count(self.omitted_bytes, "byte"));
            bytes.splice(self.head.len()..self.head.len(), marker.into_bytes());
        }
        for character in String::from_utf8_lossy(&bytes).chars() {
            if is_control_character(character) && !matches!(character, '\n' | '\t') {
                character.escape_default().fmt(formatter)?;
            } else {
                character.fmt(formatter)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capture_and_format(chunks: &[&str], max_bytes: usize) -> String {
        let mut output = CapturedOutput::default();
        for chunk in chunks {
            output.push_bytes(chunk.as_bytes(), max_bytes);
        }
        assert_eq!(output.total_bytes(), chunks.concat().len() as u64);
        output.to_string()
    }

    #[test]
    fn head_and_tail_do_not_depend_on_chunk_boundaries() {
        for chunks in [&["0123456789"][..], &["0", "12345", "", "678", "9"]] {
            assert_eq!(capture_and_format(chunks, 10), "0123456789");
            assert_eq!(capture_and_format(chunks, 5), "01\n[5 bytes omitted]\n789");
            assert_eq!(capture_and_format(chunks, 0), "\n[10 bytes omitted]\n");
        }
    }

    #[test]
    fn display_escapes_control_characters() {
        assert_eq!(capture_and_format(&["é\t\x1b[2J\n"], 9), "é\t\\u{1b}[2J\n");
    }
}
