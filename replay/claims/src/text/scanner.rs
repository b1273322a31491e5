//! Splits inline Markdown into lexemes, without reference to the lexicon.

use std::ops::Range;

use super::paths::{get_file_name, parse_path, parse_path_suffix, parse_path_with_spaces};

/// Bounds every lookahead, which keeps scanning linear.
const MAX_LEXEME_BYTES: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LexemeKind {
    /// A word, one character of a script without spaces, or one symbol.
    Word,
    Number,
    Fraction,
    Path,
    Hash,
    Name,
    Url,
    Code,
    Quote,
}

#[derive(Clone, Debug)]
pub struct Lexeme<'a> {
    pub kind: LexemeKind,
    /// The content, without backticks, quotation marks or a path's line number.
    pub text: &'a str,
    /// Byte range in the source, with delimiters.
    pub range: Range<usize>,
}

/// Whether `character` belongs to a script whose words are not delimited by spaces alone.
pub fn is_cjk(character: char) -> bool {
    matches!(character, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}')
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() && !is_cjk(character)
}

/// Returns the lexemes of `source[range]`. Emphasis markers and link targets are dropped.
pub fn scan_lexemes(source: &str, range: Range<usize>) -> Vec<Lexeme<'_>> {
    let mut lexemes = Vec::new();
    let mut offset = range.start;
    while offset < range.end {
        let end = source.floor_char_boundary(range.end.min(offset + MAX_LEXEME_BYTES));
        let rest = &source[offset..end];
        let previous = source[..offset].chars().next_back();
        let mut length = measure_markup(rest, previous);
        if let Some((text, link_length)) = scan_file_link(rest).filter(|_| previous != Some('!')) {
            length = link_length;
            lexemes.push(Lexeme { kind: LexemeKind::Path, text, range: offset..offset + length });
        } else if length == 0 {
            let (kind, text, lexeme_length) = scan_lexeme(rest, previous);
            length = lexeme_length;
            lexemes.push(Lexeme { kind, text, range: offset..offset + length });
        }
        offset += length;
    }
    lexemes
}

/// Scans a link to a local file whose text is not a file name, such as `[the plan](docs/plan.md)`.
/// Returns the target's file name, because the agent's directories may differ from the recorded ones.
fn scan_file_link(rest: &str) -> Option<(&str, usize)> {
    let (text, following) = rest.strip_prefix('[')?.split_once(']')?;
    let (target, remainder) = following.strip_prefix('(')?.split_once(')')?;
    let name = parse_path(get_file_name(target.trim_end_matches('>')))?;
    let is_described = !text.contains(name) && !target.contains("://");
    is_described.then_some((name, rest.len() - remainder.len()))
}

/// Returns the length of the spacing or markup at the start of `rest`.
fn measure_markup(rest: &str, previous: Option<char>) -> usize {
    if rest.starts_with("](") {
        return rest.find(')').map_or(1, |index| index + 1);
    }
    let Some(first) = rest.chars().next() else { return 1 };
    let is_hyphen = first == '-' && previous.is_some_and(|previous| !previous.is_whitespace());
    let is_space = first.is_whitespace() && first != '\n';
    if is_hyphen || is_space || "*[]\\\u{fe0f}".contains(first) { first.len_utf8() } else { 0 }
}

fn scan_lexeme(rest: &str, previous: Option<char>) -> (LexemeKind, &str, usize) {
    let is_word_start = !previous.is_some_and(is_word_character);
    let special = scan_delimited(rest, is_word_start)
        .or_else(|| is_word_start.then(|| scan_compound(rest)).flatten())
        .or_else(|| scan_number(rest));
    special.unwrap_or_else(|| {
        let length = match measure_word(rest) {
            0 if rest.starts_with("->") => 2,
            0 => rest.ceil_char_boundary(1),
            length => length,
        };
        (LexemeKind::Word, &rest[..length], length)
    })
}

fn measure_word(rest: &str) -> usize {
    if !rest.starts_with(is_word_character) {
        return 0;
    }
    let is_apostrophe = |character| matches!(character, '\'' | '’');
    let length = rest.find(|character| !is_word_character(character) && !is_apostrophe(character));
    rest[..length.unwrap_or(rest.len())].trim_end_matches(is_apostrophe).len()
}

/// Scans inline code or a quotation.
fn scan_delimited(rest: &str, is_word_start: bool) -> Option<(LexemeKind, &str, usize)> {
    let first = rest.chars().next()?;
    let (kind, closing) = match first {
        '`' => (LexemeKind::Code, &rest[..rest.len() - rest.trim_start_matches('`').len()]),
        '"' if is_word_start => (LexemeKind::Quote, "\""),
        '“' => (LexemeKind::Quote, "”"),
        '„' => (LexemeKind::Quote, "“"),
        '«' => (LexemeKind::Quote, "»"),
        '「' => (LexemeKind::Quote, "」"),
        '『' => (LexemeKind::Quote, "』"),
        _ => return None,
    };
    let start = if first == '`' { closing.len() } else { first.len_utf8() };
    let end = start + rest[start..].find(closing)?;
    let text = rest[start..end].trim();
    let length = end + closing.len();
    let parsers = [parse_path, parse_path_with_spaces, parse_path_suffix];
    Some(match parsers.iter().find_map(|parse| parse(text)) {
        // `./deploy.sh` is a command.
        Some(path) if path.starts_with("./") && path.ends_with(".sh") => (kind, text, length),
        Some(path) => (LexemeKind::Path, path, length),
        None if is_commit_hash(text) => (LexemeKind::Hash, text, length),
        None => (kind, text, length),
    })
}

/// Scans a URL, a path, a hash or an identifier that is not in backticks.
fn scan_compound(rest: &str) -> Option<(LexemeKind, &str, usize)> {
    let length =
        rest.find(|character| !is_word_character(character) && !"._/-@+~:".contains(character));
    let text = rest[..length.unwrap_or(rest.len())].trim_end_matches(['.', ':', '-']);
    if text.contains("://") {
        return Some((LexemeKind::Url, text, text.len()));
    }
    if let Some(path) = parse_path(text) {
        return Some((LexemeKind::Path, path, text.len()));
    }
    let word = &text[..measure_word(text)];
    let is_uuid = text.len() == 36 && text.matches('-').count() == 4 && is_commit_hash(word);
    if is_uuid {
        return Some((LexemeKind::Name, text, text.len()));
    }
    if is_commit_hash(word) && word.contains(char::is_alphabetic) {
        return Some((LexemeKind::Hash, word, word.len()));
    }
    let is_version = text.matches('.').count() > 1 && text.contains(char::is_numeric);
    let is_test_function = word.len() > 8
        && word.strip_prefix("Test").is_some_and(|rest| rest.starts_with(char::is_uppercase));
    let is_name = text.trim_matches('_').contains('_') || is_version || is_test_function;
    is_name.then_some((LexemeKind::Name, text, text.len()))
}

pub fn is_commit_hash(word: &str) -> bool {
    (7..=40).contains(&word.len())
        && word.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
        && word.contains(char::is_numeric)
}

fn scan_number(rest: &str) -> Option<(LexemeKind, &str, usize)> {
    let length = measure_number(rest)?;
    let denominator = ["/", " / ", " of ", " out of ", " de ", " von "]
        .iter()
        .find_map(|link| Some(link.len() + measure_number(rest[length..].strip_prefix(link)?)?));
    let kind = if denominator.is_some() { LexemeKind::Fraction } else { LexemeKind::Number };
    let length = length + denominator.unwrap_or(0);
    Some((kind, &rest[..length], length))
}

/// Includes decimal and thousands separators.
fn measure_number(rest: &str) -> Option<usize> {
    let bytes = rest.as_bytes();
    let is_digit = |index: usize| bytes.get(index).is_some_and(u8::is_ascii_digit);
    let is_part = |index: &usize| {
        is_digit(*index) || matches!(bytes[*index], b'.' | b',') && is_digit(index + 1)
    };
    is_digit(0).then(|| (0..bytes.len()).take_while(is_part).count())
}
