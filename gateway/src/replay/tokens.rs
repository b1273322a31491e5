//! Finds the tokens of a line that differ between two runs of the same commands.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

/// A shorter word that has a digit, such as `utf8`, is usually a name.
const MIN_RANDOM_LENGTH: usize = 6;
const TEMPORARY_DIRECTORIES: [&str; 3] = ["/tmp/", "/var/tmp/", "/dev/shm/"];
/// The token after one of these words is an identifier.
const IDENTIFIER_LABELS: [&str; 4] = ["id", "pid", "pgid", "pids"];

pub const UUID_PATTERN: &str = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TokenKind {
    /// A date, a time of day or a duration.
    Time,
    /// A random name, which a later tool call can refer to.
    Identifier,
    /// Any other number. It can be a pid or a size, or else a real result.
    Number,
}

pub fn compile_regex(source: &str) -> Regex {
    Regex::new(source).expect("built-in regular expressions are valid")
}

/// Returns the tokens of `line` that can vary, in order.
pub fn list_variable_tokens(line: &str) -> Vec<(Range<usize>, TokenKind)> {
    static TOKEN_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        let time_pattern = concat!(
            r"\d{4}-\d\d-\d\d(?:[T ]\d\d[:-]\d\d[0-9:.+-]*Z?)?|\d\d?:\d\d(?::\d\d)?(?:\.\d+)?(?: [+-]\d{4})?",
            r"|(?:\d+m ?)?\d+(?:\.\d+)? ?(?:ms|ns|us|s|secs?|seconds?)\b|\d+\.\d+e-\d+|\d{10,}(?:\.\d+)?\b",
            r"|(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?\b",
            r"|(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6} +\d\d?\b",
        );
        compile_regex(
            &format!(r"{UUID_PATTERN}|(?<time>{time_pattern})|\d+\.\d+\b|[A-Za-z0-9_]+")
                .replace(r"\d", "[0-9]")
                .replace(r"\b", r"(?-u:\b)"),
        )
    });
    let mut tokens = Vec::new();
    let mut previous = 0..0;
    let mut is_in_temporary_path = false;
    for captures in TOKEN_PATTERN.captures_iter(line) {
        let token = captures.get_match();
        let separator = &line[previous.end..token.start()];
        let label = &line[previous];
        is_in_temporary_path &= separator.bytes().all(|byte| b"/.-".contains(&byte));
        let kind = match captures.name("time") {
            Some(_) => Some(TokenKind::Time),
            None => classify_word(token.as_str(), label, is_in_temporary_path),
        };
        tokens.extend(kind.map(|kind| (token.range(), kind)));
        is_in_temporary_path |= line[token.end()..].starts_with('/')
            && (TEMPORARY_DIRECTORIES.iter())
                .any(|directory| line[..=token.end()].ends_with(directory));
        previous = token.range();
    }
    tokens
}

/// `label` is the previous word.
fn classify_word(word: &str, label: &str, is_in_temporary_path: bool) -> Option<TokenKind> {
    let has_digit = word.contains(|character: char| character.is_ascii_digit());
    let has_letter = word.contains(|character: char| character.is_ascii_alphabetic());
    let is_long = word.len() >= MIN_RANDOM_LENGTH;
    let is_hash =
        word.len() > MIN_RANDOM_LENGTH && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_labelled = IDENTIFIER_LABELS.iter().any(|name| label.eq_ignore_ascii_case(name))
        || label.ends_with("_id")
        || label.ends_with("Id");
    if word.contains('.') {
        let is_duration = ["time", "seconds", "duration"].iter().any(|name| label.contains(name));
        Some(if is_duration { TokenKind::Time } else { TokenKind::Number })
    } else if is_labelled && (is_long || has_digit && word.len() > 1)
        || is_hash && has_letter
        || is_long && (is_in_temporary_path || has_digit && (has_letter || word.contains('-')))
    {
        Some(TokenKind::Identifier)
    } else {
        (!has_letter && has_digit).then_some(TokenKind::Number)
    }
}

/// Replaces each variable token of `line` with `*`, and each run of whitespace with one space.
/// Numbers are replaced only with `masks_numbers`.
pub fn mask_line(line: &str, masks_numbers: bool) -> String {
    let mut masked_line = String::with_capacity(line.len());
    let mut copied_end = 0;
    for (range, kind) in list_variable_tokens(line) {
        if masks_numbers || kind != TokenKind::Number {
            masked_line.extend([&line[copied_end..range.start], "*"]);
            copied_end = range.end;
        }
    }
    masked_line.push_str(&line[copied_end..]);
    Vec::from_iter(masked_line.split_whitespace()).join(" ")
}
