//! Finds tokens that line breaks, colour codes or escapes interrupt.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::pattern::compile_regex;
use crate::tokens::find_tokens;

/// A shorter segment after the token's minimum length is treated as the next word.
const MIN_TAIL_LENGTH: usize = 8;

/// A contiguous part of the decoded text, with its range in the source text.
struct DecodedSegment {
    decoded_start: usize,
    source_range: Range<usize>,
    is_escape: bool,
}

/// The source text with its line breaks and colour codes removed, and its escapes decoded.
#[derive(Default)]
struct DecodedText {
    text: Vec<u8>,
    segments: Vec<DecodedSegment>,
}

impl DecodedText {
    fn push_segment(&mut self, bytes: &[u8], source_range: Range<usize>, is_escape: bool) {
        if !bytes.is_empty() {
            self.segments.push(DecodedSegment {
                decoded_start: self.text.len(),
                source_range,
                is_escape,
            });
            self.text.extend(bytes);
        }
    }

    fn from_text(text: &[u8]) -> Self {
        static INTERRUPTION_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
            compile_regex(
                r"(?x-u) (\x1b | \\+(u001b|u\{1b\}|x1b|033)) \[ [0-9;:]* [mK]
                | \\* ([\r\n] | \\[rn]) \ *
                | (% | \\+u00 | \\+x | &\#x) (2[DEde]|5[Ff]) ;? | \\+[_.-]",
            )
        });
        let mut decoded_text = Self::default();
        let mut offset = 0;
        for interruption in INTERRUPTION_PATTERN.find_iter(text) {
            decoded_text.push_segment(
                &text[offset..interruption.start()],
                offset..interruption.start(),
                false,
            );
            let character: &[u8] = match interruption.as_bytes().trim_suffix(b";") {
                [.., b'_'] | [.., b'5', b'F' | b'f'] => b"_",
                [.., b'-'] | [.., b'2', b'D' | b'd'] => b"-",
                [.., b'.'] | [.., b'2', b'E' | b'e'] => b".",
                _ => b"",
            };
            decoded_text.push_segment(character, interruption.range(), true);
            offset = interruption.end();
        }
        if offset > 0 {
            decoded_text.push_segment(&text[offset..], offset..text.len(), false);
        }
        decoded_text
    }

    /// Returns, for each literal segment that overlaps `range`, the overlap and its source offset.
    fn list_sources(&self, range: Range<usize>) -> impl Iterator<Item = (Range<usize>, usize)> {
        let first_index =
            self.segments.partition_point(|segment| segment.decoded_start <= range.start) - 1;
        let segments = self.segments[first_index..].iter();
        let segments = segments.take_while(move |segment| segment.decoded_start < range.end);
        segments.filter(|segment| !segment.is_escape).map(move |segment| {
            let start = segment.decoded_start.max(range.start);
            let end = (segment.decoded_start + segment.source_range.len()).min(range.end);
            (start..end, segment.source_range.start + start - segment.decoded_start)
        })
    }
}

fn is_random(text: &[u8]) -> bool {
    text.len() >= MIN_TAIL_LENGTH
        && text.iter().any(u8::is_ascii_uppercase)
        && text.iter().any(u8::is_ascii_lowercase)
        && (text.iter().any(u8::is_ascii_digit) || text.len() >= 2 * MIN_TAIL_LENGTH)
}

/// Returns the ranges of `text` that contain the segments of such tokens. They exclude the
/// interruptions.
pub fn find_obscured_tokens(text: &[u8]) -> Vec<Range<usize>> {
    let decoded_text = DecodedText::from_text(text);
    let mut ranges = Vec::new();
    for token in find_tokens(&decoded_text.text) {
        for secret in token.secret_ranges {
            // Without its line break, a token extends into the next line's first word.
            let is_in_token = |(segment, _): &(Range<usize>, usize)| {
                segment.start < token.head.end.max(secret.start + 1)
                    || token.has_variable_length && is_random(&decoded_text.text[segment.clone()])
            };
            let segments = decoded_text.list_sources(secret.clone()).take_while(is_in_token);
            ranges.extend(segments.map(|(segment, start)| start..start + segment.len()));
        }
    }
    ranges
}
