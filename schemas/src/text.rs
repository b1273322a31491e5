//! Converts bytes from a sandbox to text: losslessly for storage, and safely for terminals.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fmt::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

const ESCAPE_MARKER: char = char::REPLACEMENT_CHARACTER;

/// Each byte that is not UTF-8 becomes U+FFFD and two hex digits. So does each byte of a real
/// U+FFFD, which makes the escape reversible while leaving all ordinary text as it is.
pub fn escape_bytes(bytes: &[u8]) -> String {
    match std::str::from_utf8(bytes) {
        Ok(text) if text.is_ascii() || !text.contains(ESCAPE_MARKER) => return text.to_owned(),
        _ => {}
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(&chunk.valid().replace(ESCAPE_MARKER, "\u{fffd}ef\u{fffd}bf\u{fffd}bd"));
        for byte in chunk.invalid() {
            let _ = write!(text, "{ESCAPE_MARKER}{byte:02x}");
        }
    }
    text
}

/// Reverses [`escape_bytes`].
pub fn unescape_bytes(text: &str) -> Vec<u8> {
    let mut segments = text.split(ESCAPE_MARKER);
    let mut bytes = Vec::from(segments.next().unwrap_or_default());
    for segment in segments {
        match segment.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => bytes.extend([byte].iter().chain(&segment.as_bytes()[2..])),
            None => bytes.extend(format!("{ESCAPE_MARKER}{segment}").bytes()),
        }
    }
    bytes
}

/// Applies [`escape_bytes`] to `path`.
pub fn escape_path(path: &Path) -> String {
    escape_bytes(path.as_os_str().as_bytes())
}

/// Reverses [`escape_path`].
pub fn unescape_path(text: &str) -> PathBuf {
    OsString::from_vec(unescape_bytes(text)).into()
}

/// Returns whether a terminal would interpret `character`, or reorder or hide the text around it.
pub fn is_control_character(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
}

/// Replaces each control character with a Rust escape, so the result is one line that is safe to
/// print.
pub fn escape_control_characters(text: &str) -> Cow<'_, str> {
    if !text.contains(is_control_character) {
        return Cow::Borrowed(text);
    }
    let mut line = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if is_control_character(character) {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    Cow::Owned(line)
}

/// Joins `argv` with shell quoting, so that argument boundaries are visible.
pub fn format_command_line<S: AsRef<str>>(argv: &[S]) -> String {
    let is_shell_safe =
        |character: char| character.is_alphanumeric() || "-_./:=@%+,".contains(character);
    let quoted_arguments = argv.iter().map(AsRef::as_ref).map(|argument| {
        if argument == "[" || !argument.is_empty() && argument.chars().all(is_shell_safe) {
            Cow::Borrowed(argument)
        } else {
            Cow::Owned(format!("'{}'", argument.replace('\'', r"'\''")))
        }
    });
    quoted_arguments.collect::<Vec<_>>().join(" ")
}

/// Returns the first `max_length` characters of `text`, with an ellipsis if it is longer.
pub fn truncate_text(text: &str, max_length: usize) -> Cow<'_, str> {
    match text.char_indices().nth(max_length) {
        Some((end, _)) => Cow::Owned(format!("{}…", &text[..end])),
        None => Cow::Borrowed(text),
    }
}

/// Formats `count` with the singular or plural of `noun`, as in `1 file` and `2 files`.
pub fn format_count(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count if noun.ends_with('s') => format!("{count} {noun}es"),
        count => format!("{count} {noun}s"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn escape_bytes_leaves_valid_utf8_unchanged() {
        assert_eq!(escape_bytes(r"C:\x41 naïve 日本".as_bytes()), r"C:\x41 naïve 日本");
        assert_eq!(escape_bytes(b"caf\xe9"), "caf\u{fffd}e9");
    }

    #[test]
    fn control_and_bidi_characters_are_escaped() {
        assert_eq!(
            escape_control_characters("a\x1b[2J\n\u{9b}\u{202e}b"),
            r"a\u{1b}[2J\n\u{9b}\u{202e}b"
        );
    }

    #[test]
    fn command_line_quotes_special_arguments() {
        assert_eq!(format_command_line(&["echo", "a b", "", "it's"]), r"echo 'a b' '' 'it'\''s'");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn escape_bytes_round_trips(
            segments in prop::collection::vec(prop_oneof![
                any::<u8>().prop_map(|byte| vec![byte]),
                Just("\u{fffd}".into()),
                "[0-9a-f日]".prop_map(String::into_bytes),
            ], 0..24)
        ) {
            let bytes = segments.concat();
            prop_assert_eq!(unescape_bytes(&escape_bytes(&bytes)), bytes);
        }

        #[test]
        fn escaped_text_has_no_control_characters(text in prop::collection::vec(any::<char>(), 0..40)) {
            prop_assert!(!escape_control_characters(&String::from_iter(text)).contains(is_control_character));
        }
    }
}
