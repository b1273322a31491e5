//! Reassembles what a program wrote to its standard streams. See `probes/output.h`.

use crate::layout::{OUTPUT_HEAD_BYTES, OUTPUT_TAIL_BYTES, PROGRAM_NAME_BYTES};

pub const MAX_CAPTURED_BYTES: usize = OUTPUT_HEAD_BYTES + OUTPUT_TAIL_BYTES;

/// Programs that only relay or transform data. The probes do not copy their writes, which can be
/// large, and would repeat another program's output.
const DATA_UTILITIES: &str = "base64 bzip2 cat cp curl cut dd egrep fgrep find git grep gunzip gzip \
    head hexdump jq less ls od openssl rg sed seq sort tac tail tar tee tr uniq unzip wget xxd xz \
    yes zcat zstd";

/// The first and last lines that one program wrote to its standard output and error.
#[derive(Debug, Default, PartialEq)]
pub struct CapturedOutput {
    pub bytes: Vec<u8>,
    /// The number of written bytes that `bytes` lacks.
    pub omitted_bytes: u64,
    /// The values that `exec` events mask in the program's environment. `bytes` can contain them.
    pub secret_values: Vec<Vec<u8>>,
}

impl CapturedOutput {
    /// `buffer` is the head and then the circular tail. If its length does not match
    /// `written_bytes`, a chunk was not sent, and everything counts as omitted.
    pub(crate) fn from_buffer(mut buffer: Vec<u8>, written_bytes: u64) -> Self {
        if buffer.len() as u64 != written_bytes.min(MAX_CAPTURED_BYTES as u64) {
            return Self { omitted_bytes: written_bytes, ..Self::default() };
        }
        if buffer.len() as u64 == written_bytes {
            return Self { bytes: buffer, ..Self::default() };
        }
        let (head, tail) = buffer.split_at_mut(OUTPUT_HEAD_BYTES);
        let oldest_index = (written_bytes - OUTPUT_HEAD_BYTES as u64) % OUTPUT_TAIL_BYTES as u64;
        tail.rotate_left(oldest_index as usize);
        // A partial line could turn "112 passed" into "12 passed", or hide a token from redaction.
        let is_newline = |byte: &u8| *byte == b'\n';
        let head_end = head.iter().rposition(is_newline).map_or(0, |index| index + 1);
        let tail_start = tail.iter().position(is_newline).map_or(tail.len(), |index| index + 1);
        buffer.drain(head_end..OUTPUT_HEAD_BYTES + tail_start);
        Self {
            omitted_bytes: written_bytes - buffer.len() as u64,
            bytes: buffer,
            secret_values: Vec::new(),
        }
    }
}

/// Yields the keys of the `data_utilities` map, which are NUL-padded like a task's `comm`.
pub fn list_data_utility_keys() -> impl Iterator<Item = [u8; PROGRAM_NAME_BYTES]> {
    DATA_UTILITIES.split_whitespace().map(|name| {
        std::array::from_fn(|index| name.as_bytes().get(index).copied().unwrap_or_default())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stores `text` as the probes do.
    fn fill_buffer(text: &[u8]) -> Vec<u8> {
        let mut buffer = text[..text.len().min(MAX_CAPTURED_BYTES)].to_vec();
        for (index, byte) in text.iter().skip(OUTPUT_HEAD_BYTES).enumerate() {
            buffer[OUTPUT_HEAD_BYTES + index % OUTPUT_TAIL_BYTES] = *byte;
        }
        buffer
    }

    #[test]
    fn output_keeps_complete_first_and_last_lines() {
        for line_count in [1, 4000, 7021, 7022, 50_000] {
            let text: String = (0..line_count).map(|index| format!("{index:06}\n")).collect();
            let text = text.as_bytes();
            let output = CapturedOutput::from_buffer(fill_buffer(text), text.len() as u64);
            let (head, tail) =
                output.bytes.split_at(output.bytes.len().min(OUTPUT_HEAD_BYTES / 7 * 7));
            assert!(text.starts_with(head) && text.ends_with(tail), "{line_count}");
            assert_eq!((head.len() % 7, tail.len() % 7), (0, 0));
            assert_eq!(output.omitted_bytes as usize + output.bytes.len(), text.len());
            assert!(output.bytes.len() >= text.len().min(MAX_CAPTURED_BYTES - 14));
        }
    }

    #[test]
    fn missing_chunk_omits_everything() {
        let output = CapturedOutput::from_buffer(b"a\n".to_vec(), 20_000);
        assert_eq!(output, CapturedOutput { omitted_bytes: 20_000, ..CapturedOutput::default() });
    }
}
