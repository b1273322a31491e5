//! A tool prints a random identifier, such as a temporary path or a commit's hash, and the model
//! uses it in a later call. The recorded call works in a rerun only with the rerun's identifier.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::tokens::{TokenKind, UUID_PATTERN, compile_regex, list_variable_tokens, mask_line};

const MAX_IDENTIFIER_COUNT: usize = 100_000;
const MIN_HASH_LENGTH: usize = 7;
const MAX_IDENTIFIER_LENGTH: usize = 160;
/// Bounds the size of the response's event.
const MAX_APPLIED_COUNT: usize = 64;

/// Maps the original run's identifiers to the rerun's.
#[derive(Default)]
pub struct SubstitutionTable(HashMap<String, String>);

impl SubstitutionTable {
    /// Adds the identifiers in which two otherwise equal lines of the texts differ.
    pub fn add_identifiers(&mut self, original_text: &str, rerun_text: &str) {
        // An identifier that both texts have is not random, but can be in another line of a listing.
        let [original_identifiers, rerun_identifiers] = [original_text, rerun_text]
            .map(|text| text.lines().flat_map(list_identifiers).collect::<HashSet<_>>());
        let mut original_lines = HashMap::<_, VecDeque<_>>::new();
        for line in original_text.lines() {
            original_lines.entry(mask_line(line, true)).or_default().push_back(line);
        }
        for line in rerun_text.lines() {
            let matching_lines = original_lines.get_mut(&mask_line(line, true));
            let Some(original_line) = matching_lines.and_then(VecDeque::pop_front) else {
                continue;
            };
            let tokens = list_variable_tokens(original_line).into_iter();
            for ((old_range, old_kind), (new_range, new_kind)) in
                tokens.zip(list_variable_tokens(line))
            {
                let (old, new) = (&original_line[old_range], &line[new_range]);
                // An abbreviated hash can consist of digits.
                let is_numeric_hash = new_kind == TokenKind::Identifier
                    && old.len() == new.len()
                    && old.len() >= MIN_HASH_LENGTH;
                if (old_kind == TokenKind::Identifier || is_numeric_hash)
                    && !rerun_identifiers.contains(old)
                    && !original_identifiers.contains(new)
                    && old.len().max(new.len()) <= MAX_IDENTIFIER_LENGTH
                    && self.0.len() < MAX_IDENTIFIER_COUNT
                {
                    self.0.insert(old.into(), new.into());
                }
            }
        }
    }

    /// Replaces the identifiers in the strings of a JSON or server-sent event `body`, and returns
    /// those that it replaced. A binary body has checksums, and is left unchanged.
    pub fn apply_to_body(&self, body: &mut Vec<u8>) -> BTreeMap<String, String> {
        // An escape sequence separates words.
        static WORD_PATTERN: LazyLock<Regex> =
            LazyLock::new(|| compile_regex(&format!(r"\\+[nrt]|{UUID_PATTERN}|[A-Za-z0-9_]+")));
        let mut applied = BTreeMap::new();
        let Ok(text) = str::from_utf8(body) else { return applied };
        if self.0.is_empty() || text.contains('\0') {
            return applied;
        }
        let mut edits = Vec::new();
        for fragments in group_string_fragments(text) {
            let joined_text: String = fragments.iter().map(|range| &text[range.clone()]).collect();
            let mut remaining_fragments = &fragments[..];
            // The offset in `joined_text` of the first of `remaining_fragments`.
            let mut offset = 0;
            for word in WORD_PATTERN.find_iter(&joined_text) {
                let Some((old, new)) = self.0.get_key_value(word.as_str()) else { continue };
                if applied.len() < MAX_APPLIED_COUNT {
                    applied.insert(old.clone(), new.clone());
                }
                // The fragment in which the word starts gets all of the replacement.
                let mut replacement = new.as_str();
                let mut position = word.start();
                while let [fragment, later_fragments @ ..] = remaining_fragments
                    && position < word.end()
                {
                    let end = word.end().min(offset + fragment.len());
                    if position < end {
                        let range =
                            fragment.start + position - offset..fragment.start + end - offset;
                        edits.push((range, std::mem::take(&mut replacement)));
                        position = end;
                    } else {
                        offset += fragment.len();
                        remaining_fragments = later_fragments;
                    }
                }
            }
        }
        edits.sort_unstable_by_key(|(range, _)| range.start);
        let mut edited_text = String::with_capacity(text.len());
        let mut copied_end = 0;
        for (range, replacement) in edits {
            edited_text.extend([&text[copied_end..range.start], replacement]);
            copied_end = range.end;
        }
        edited_text.push_str(&text[copied_end..]);
        *body = edited_text.into();
        applied
    }
}

fn list_identifiers(line: &str) -> impl Iterator<Item = &str> {
    let tokens = list_variable_tokens(line).into_iter();
    tokens.filter(|(_, kind)| *kind == TokenKind::Identifier).map(|(range, _)| &line[range])
}

/// Returns the ranges of the JSON strings in `body`. The values of one field in consecutive events
/// are fragments of one text, and form a group.
fn group_string_fragments(body: &str) -> Vec<Vec<Range<usize>>> {
    static STRING_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(
            r#"(?:"(?<field>text|thinking|partial_json|delta|content|arguments)": ?)?"(?<value>(?:[^"\\]|\\.)*)""#,
        )
    });
    let mut groups: Vec<Vec<Range<usize>>> = Vec::new();
    let mut open_group = None;
    let mut line_start = 0;
    for line in body.split_inclusive('\n') {
        let is_delta_line = line.starts_with("data:");
        let mut line_group = None;
        for captures in STRING_PATTERN.captures_iter(line) {
            let Some(value) = captures.name("value") else { continue };
            let range = line_start + value.start()..line_start + value.end();
            let field = captures.name("field").filter(|_| is_delta_line && !value.is_empty());
            match (field.map(|field| field.as_str()), open_group) {
                (Some(field), Some((open_field, index)))
                    if field == open_field && line_group.is_none() =>
                {
                    Vec::push(&mut groups[index], range);
                    line_group = open_group;
                }
                (field, _) => {
                    line_group = line_group.or(field.map(|field| (field, groups.len())));
                    groups.push(vec![range]);
                }
            }
        }
        if is_delta_line && !line.contains(r#""ping""#) {
            open_group = line_group;
        }
        line_start += line.len();
    }
    groups
}
