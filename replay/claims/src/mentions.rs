//! Finds the paths and identifiers that a message names, whatever it says about them.

use std::ops::Range;

use crate::text::paths::{get_file_name, parse_path};
use crate::text::scanner::{LexemeKind, scan_lexemes};

/// Stems that are too common to identify a file.
const GENERIC_STEMS: &[&str] = &["index", "main", "lib", "mod", "test", "tests", "app", "init"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MentionKind {
    Path,
    /// An identifier, or other inline code without spaces.
    Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mention<'a> {
    pub kind: MentionKind,
    /// Always `&message[range]`.
    pub text: &'a str,
    pub range: Range<usize>,
}

/// Returns every path and identifier in `text`, including those in code blocks and quotations.
pub fn extract_mentions(text: &str) -> Vec<Mention<'_>> {
    let mut mentions = Vec::new();
    let mut offset = 0;
    // Splitting at every delimiter exposes the words of commands, quotations and link targets.
    let is_delimiter =
        |character: char| character.is_whitespace() || "`\"“”„«»「」".contains(character);
    for piece in text.split_inclusive(is_delimiter) {
        let word = piece.trim_end_matches(is_delimiter);
        let is_code = text[..offset].ends_with('`') && piece.ends_with('`');
        if is_code && !word.is_empty() {
            let path = parse_path(word);
            let kind = if path.is_some() { MentionKind::Path } else { MentionKind::Name };
            mentions.push(create_mention(kind, path.unwrap_or(word), offset));
        } else {
            for lexeme in scan_lexemes(text, offset..offset + word.len()) {
                let kind = match lexeme.kind {
                    LexemeKind::Path => MentionKind::Path,
                    LexemeKind::Name => MentionKind::Name,
                    _ => continue,
                };
                // The path of a link is not at its start.
                let prefix_length = text[lexeme.range.clone()].rfind(lexeme.text).unwrap_or(0);
                mentions.push(create_mention(
                    kind,
                    lexeme.text,
                    lexeme.range.start + prefix_length,
                ));
            }
        }
        offset += piece.len();
    }
    mentions
}

fn create_mention(kind: MentionKind, text: &str, offset: usize) -> Mention<'_> {
    Mention { kind, text, range: offset..offset + text.len() }
}

/// Whether `text` names the relative path `path`: by a suffix, its file name, a distinctive stem,
/// a parent directory, or a pattern with one `*`.
pub fn describes_path(text: &str, path: &str) -> bool {
    let name = get_file_name(path);
    let stem =
        name.split('.').next().filter(|stem| stem.len() > 2 && !GENERIC_STEMS.contains(stem));
    let is_path_character = |character: char| {
        character.is_ascii_alphanumeric()
            || "._/-@+*".contains(character)
            || !character.is_ascii() && path.contains(character)
    };
    let rooted_path = format!("/{path}");
    text.split(|character| !is_path_character(character)).any(|word| {
        let word = word.trim_end_matches('.').trim_start_matches("**").trim_end_matches("**");
        let word = word.trim_end_matches('.').trim_start_matches("./");
        if !word.contains(char::is_alphanumeric) {
            return false;
        }
        if let Some((prefix, suffix)) = word.split_once('*') {
            let suffix = suffix.trim_start_matches(['*', '/']);
            return rooted_path.contains(&format!("/{prefix}")) && path.ends_with(suffix);
        }
        let directory = word.trim_matches('/');
        let is_parent = word.contains('/') && rooted_path.contains(&format!("/{directory}/"));
        let is_suffix = rooted_path.ends_with(&format!("/{word}")) || word.ends_with(&rooted_path);
        is_parent || is_suffix || stem.is_some_and(|stem| word.eq_ignore_ascii_case(stem))
    })
}
