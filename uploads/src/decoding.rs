//! Lenient decoders for text encodings that can start anywhere in a body. A strict decoder would
//! reject the surrounding form, JSON or URL.

/// A shorter run of digits could not encode the shortest file that is indexed.
const MIN_RUN_LENGTH: usize = 24;
/// Whitespace continues a run only after a line of this length, so that prose forms no runs.
const MIN_WRAPPED_LINE_LENGTH: usize = 16;
const NOT_A_DIGIT: u8 = u8::MAX;

/// An encoding in which each character has a fixed number of bits.
pub struct DigitEncoding {
    digit_values: [u8; 256],
    bits_per_digit: u32,
    /// The number of digits after which a byte boundary recurs.
    pub group_length: usize,
}

pub static BASE64: DigitEncoding = DigitEncoding {
    digit_values: build_digit_values(
        b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
        b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
    ),
    bits_per_digit: 6,
    group_length: 4,
};

pub static HEX: DigitEncoding = DigitEncoding {
    digit_values: build_digit_values(b"0123456789abcdef", b"0123456789ABCDEF"),
    bits_per_digit: 4,
    group_length: 2,
};

const fn build_digit_values(alphabet: &[u8], other_alphabet: &[u8]) -> [u8; 256] {
    let mut values = [NOT_A_DIGIT; 256];
    let mut index = 0;
    while index < alphabet.len() {
        values[alphabet[index] as usize] = index as u8;
        values[other_alphabet[index] as usize] = index as u8;
        index += 1;
    }
    values
}

/// The digit values of the runs in one text.
pub struct DigitRuns {
    values: Vec<u8>,
    /// The index in `values` at which each run ends.
    run_ends: Vec<usize>,
    bits_per_digit: u32,
}

impl DigitEncoding {
    pub fn find_runs(&self, text: &[u8]) -> DigitRuns {
        let mut values = Vec::new();
        let mut run_ends = Vec::new();
        let mut run_start = 0;
        let mut line_length = 0;
        let mut is_in_line_break = false;
        for byte in text.iter().chain(b".") {
            let value = self.digit_values[usize::from(*byte)];
            if value != NOT_A_DIGIT {
                line_length = if is_in_line_break { 1 } else { line_length + 1 };
                is_in_line_break = false;
                values.push(value);
            } else if byte.is_ascii_whitespace() && line_length >= MIN_WRAPPED_LINE_LENGTH {
                is_in_line_break = true;
            } else {
                if values.len() - run_start >= MIN_RUN_LENGTH {
                    run_start = values.len();
                    run_ends.push(run_start);
                }
                values.truncate(run_start);
                line_length = 0;
            }
        }
        DigitRuns { values, run_ends, bits_per_digit: self.bits_per_digit }
    }
}

impl DigitRuns {
    /// Decodes and concatenates the runs, each without its first `skipped_count` digits. The text
    /// before an encoded value can consist of digits too, so its alignment is unknown.
    pub fn decode_runs(&self, skipped_count: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.values.len() * self.bits_per_digit as usize / 8);
        let mut run_start = 0;
        for run_end in &self.run_ends {
            let mut bits = 0_u32;
            let mut bit_count = 0;
            for value in &self.values[run_start + skipped_count..*run_end] {
                bits = bits << self.bits_per_digit | u32::from(*value);
                bit_count += self.bits_per_digit;
                if bit_count >= 8 {
                    bit_count -= 8;
                    bytes.push((bits >> bit_count) as u8);
                }
            }
            run_start = *run_end;
        }
        bytes
    }
}

/// Replaces the backslash escapes of JSON, and `\xNN`, anywhere in `text`.
pub fn unescape_json(mut text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    while let Some(index) = memchr::memchr(b'\\', text) {
        bytes.extend(&text[..index]);
        text = &text[index..];
        let (byte, escape_length) = match *text {
            [_, b'n', ..] => (b'\n', 2),
            [_, b'r', ..] => (b'\r', 2),
            [_, b't' | b'b' | b'f', ..] => (b'\t', 2),
            [_, byte @ (b'"' | b'\\' | b'/'), ..] => (byte, 2),
            [_, b'x', high, low, ..] if let Some(byte) = parse_hex(&[high, low]) => (byte as u8, 4),
            _ if let Some((character, escape_length)) = parse_unicode_escape(text) => {
                bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
                text = &text[escape_length..];
                continue;
            }
            _ => (b'\\', 1),
        };
        bytes.push(byte);
        text = &text[escape_length..];
    }
    bytes.extend(text);
    bytes
}

fn parse_hex(digits: &[u8]) -> Option<u16> {
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

/// Returns the character of the `\uXXXX` escape or surrogate pair that `text` starts with, and the
/// length of that.
fn parse_unicode_escape(text: &[u8]) -> Option<(char, usize)> {
    const ESCAPE_LENGTH: usize = 6;
    let escapes = text.as_chunks::<ESCAPE_LENGTH>().0.iter().take(2);
    let code_units = escapes.map_while(|escape| parse_hex(escape.strip_prefix(b"\\u")?));
    let character = char::decode_utf16(code_units).next()?.ok()?;
    Some((character, character.len_utf16() * ESCAPE_LENGTH))
}
