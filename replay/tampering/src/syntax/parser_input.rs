//! Keeps input away from known defects in the grammars' C scanners, which would make the file unanalysable.

use std::collections::VecDeque;

/// The Python scanner writes past its state buffer at about 380 indentation levels.
const MAX_PYTHON_INDENTATION: usize = 320;

/// Returns the bytes to parse, in which every offset of `source` is unchanged, or `None` if it must not be parsed.
pub(super) fn prepare_parser_input(path: &str, source: &str) -> Option<Vec<u8>> {
    if path.ends_with(".py") && measure_widest_whitespace(source) > MAX_PYTHON_INDENTATION {
        return None;
    }
    let mut input = source.as_bytes().to_vec();
    if path.ends_with(".rb") {
        mask_ruby_heredocs(&mut input);
    }
    // The Kotlin scanner loops forever on an annotation that is not followed by a line break.
    input.push(b'\n');
    Some(input)
}

/// Measures as the Python scanner does: a tab is 8 columns, and a backslash continues the run on the next line.
fn measure_widest_whitespace(source: &str) -> usize {
    let (mut widest, mut width, mut is_continued) = (0, 0, false);
    for byte in source.bytes() {
        match byte {
            b' ' => width += 1,
            b'\t' => width += 8,
            b'\\' => is_continued = true,
            b'\r' if is_continued => {}
            b'\n' if is_continued => is_continued = false,
            _ => (width, is_continued) = (0, false),
        }
        widest = widest.max(width);
    }
    widest
}

/// Replaces each heredoc's opener with a string and its body with spaces. The Ruby scanner fails an assertion on a
/// long delimiter, and writes past its state buffer when many heredocs are open.
fn mask_ruby_heredocs(input: &mut [u8]) {
    let mut delimiters: VecDeque<Vec<u8>> = VecDeque::new();
    for line in input.split_mut(|&byte| byte == b'\n') {
        if !delimiters.is_empty() {
            delimiters.pop_front_if(|delimiter| delimiter == line.trim_ascii());
            line.fill(b' ');
        }
        for start in 0..line.len() {
            let [b'<', b'<', next, ..] = line[start..] else { continue };
            if next.is_ascii_whitespace() || next == b'=' {
                continue;
            }
            let word_start = start + 2 + usize::from(matches!(next, b'~' | b'-'));
            let quote_length =
                usize::from(matches!(line.get(word_start), Some(b'\'' | b'"' | b'`')));
            let rest = &line[word_start + quote_length..];
            let word_length = rest
                .iter()
                .take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_')
                .count();
            if word_length > 0 && (next == b'~' || rest[0].is_ascii_uppercase()) {
                delimiters.push_back(rest[..word_length].to_vec());
                let end = (word_start + word_length + 2 * quote_length).min(line.len());
                line[start..end].fill(b' ');
                (line[start], line[end - 1]) = (b'\'', b'\'');
            } else {
                // Probably the append operator. Any other binary operator gives the same tree shape.
                line[start..start + 2].copy_from_slice(b">>");
            }
        }
    }
}
