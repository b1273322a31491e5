//! Filters terminal output from a sandbox so that it can only draw. The filter drops the escape
//! sequences that set the clipboard or title, transfer files, or echo text back as input.

use std::fmt::Write as _;
use std::io::{self, Write};

use vte::{Params, Parser, Perform};

/// A writer that forwards only text and allowed escape sequences.
pub struct EscapeFilter<W> {
    writer: W,
    parser: Parser,
}

impl<W> EscapeFilter<W> {
    pub fn new(writer: W) -> Self {
        Self { writer, parser: Parser::new() }
    }

    /// The underlying writer. Writing to it bypasses the filter.
    pub fn writer_mut(&mut self) -> &mut W {
        &mut self.writer
    }
}

impl<W: Write> Write for EscapeFilter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut encoder = AllowlistEncoder { output: String::with_capacity(bytes.len()) };
        self.parser.advance(&mut encoder, bytes);
        self.writer.write_all(encoder.output.as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

/// Re-encodes allowed sequences from their parsed form, so that the user's terminal cannot parse
/// them differently from the filter.
struct AllowlistEncoder {
    output: String,
}

impl Perform for AllowlistEncoder {
    fn print(&mut self, character: char) {
        if !character.is_control() {
            self.output.push(character);
        }
    }

    fn execute(&mut self, control_byte: u8) {
        // BEL to SI. This excludes ENQ (0x05), which makes the terminal send its answerback string.
        if (0x07..=0x0f).contains(&control_byte) {
            self.output.push(char::from(control_byte));
        }
    }

    fn csi_dispatch(
        &mut self,
        parameters: &Params,
        intermediates: &[u8],
        has_overflowed: bool,
        final_character: char,
    ) {
        // `CSI t` moves the window or reports its title, and `CSI i` controls the printer.
        if has_overflowed || matches!(final_character, 't' | 'i') {
            return;
        }
        // vte reports private markers such as `?` as leading intermediates.
        let marker_count = intermediates.iter().take_while(|byte| **byte >= b'<').count();
        let markers = String::from_utf8_lossy(&intermediates[..marker_count]);
        let intermediates = String::from_utf8_lossy(&intermediates[marker_count..]);
        let format_value = |value: &u16| {
            if *value == 0 && parameters.len() == 1 { String::new() } else { value.to_string() }
        };
        let parameters = parameters
            .iter()
            .map(|values| values.iter().map(format_value).collect::<Vec<_>>().join(":"))
            .collect::<Vec<_>>()
            .join(";");
        let _ = write!(self.output, "\x1b[{markers}{parameters}{intermediates}{final_character}");
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _has_overflowed: bool, final_byte: u8) {
        let is_allowed = matches!(
            (intermediates, final_byte),
            ([], b'7' | b'8' | b'=' | b'>' | b'D' | b'E' | b'H' | b'M' | b'c')
                | ([b'(' | b')'], b'0' | b'B')
        );
        if is_allowed {
            self.output.push('\x1b');
            self.output.extend(intermediates.iter().copied().map(char::from));
            self.output.push(char::from(final_byte));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn filter_in_chunks(input: &str, chunk_size: usize) -> String {
        let mut filter = EscapeFilter::new(Vec::new());
        for chunk in input.as_bytes().chunks(chunk_size) {
            filter.write_all(chunk).unwrap();
        }
        String::from_utf8(filter.writer).unwrap()
    }

    #[test]
    fn drawing_sequences_are_unchanged() {
        let input =
            "\x1b[?1049h\x1b[H\x1b[2J\x1b[1;38:5:9mé日\x1b[m\r\n\x1b[3 q\x1b(0q\x1b7\x1b[6n";
        assert_eq!(filter_in_chunks(input, 1), input);
        assert_eq!(filter_in_chunks(input, 99), input);
    }

    #[test]
    fn clipboard_title_and_echo_sequences_are_dropped() {
        let input = "a\x1b]52;c;cm0=\x07b\x1b]0;x\x1b\\c\x1b[21td\x1bP$qm\x1b\\e\x05\x1b_Gx\x1b\\f";
        assert_eq!(filter_in_chunks(input, 3), "abcdef");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 3000, ..Default::default() })]

        #[test]
        fn output_has_no_control_string(input in "[\x1b\\[\\]P_^Xk\\\\0;?t\x07\x18\u{9d}\u{90}a]{0,16}", chunk_size in 1..5usize) {
            let output = filter_in_chunks(&input, chunk_size);
            let has_c1_control = output.contains(|character| ('\u{80}'..='\u{9f}').contains(&character));
            prop_assert!(!has_c1_control);
            prop_assert!(output.split('\x1b').skip(1).all(|sequence| sequence.starts_with('[')), "{:?}", output);
        }
    }
}
