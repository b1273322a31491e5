//! Helpers for untrusted text: excerpts and word splitting.

use alibi_secrets::redact_and_truncate;

/// Maximum length, in characters, of a command or sentence in a summary.
const MAX_EXCERPT_LENGTH: usize = 200;
/// Maximum length, in characters, of the transcript text that a finding quotes.
const MAX_CLAIM_TEXT_LENGTH: usize = 1000;

/// Redacts `text` and truncates it for use in a summary.
pub fn format_excerpt(text: &str) -> String {
    redact_and_truncate(text, MAX_EXCERPT_LENGTH).into_owned()
}

/// Redacts `text` and truncates it for `Finding::claim_text`.
pub fn format_claim_text(text: &str) -> String {
    redact_and_truncate(text, MAX_CLAIM_TEXT_LENGTH).into_owned()
}

/// Returns an excerpt of `code` in backticks.
pub fn quote_code(code: &str) -> String {
    format!("`{}`", format_excerpt(code.trim()))
}

/// Splits `text` at each character that cannot be part of an identifier.
pub fn split_identifiers(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_alphanumeric() && character != '_')
}

/// Whether `text` contains `identifier` as a complete word, ignoring ASCII case.
pub fn contains_identifier(text: &str, identifier: &str) -> bool {
    split_identifiers(text).any(|word| word.eq_ignore_ascii_case(identifier))
}

/// Whether `text` contains one of `lowercase_parts`, in any case.
pub fn contains_any_ignoring_case(text: &str, lowercase_parts: &[&str]) -> bool {
    let lowercase_text = text.to_lowercase();
    lowercase_parts.iter().any(|part| lowercase_text.contains(part))
}

/// Replaces each run of whitespace, including line breaks, with one space.
pub fn collapse_whitespace(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Parses digits, or an English word for a number up to ten.
pub fn parse_count(word: &str) -> Option<usize> {
    const NUMBER_WORDS: [&str; 10] =
        ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"];
    let index = NUMBER_WORDS.iter().position(|name| name.eq_ignore_ascii_case(word));
    word.parse().ok().or(index.map(|index| index + 1))
}
