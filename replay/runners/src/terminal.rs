//! Converts terminal output to plain text.

use std::str::Chars;

/// Removes escape sequences and control characters other than tabs and newlines. Text that follows
/// a carriage return replaces its line.
pub fn strip_terminal_codes(text: &str) -> String {
    let mut plain_text = String::with_capacity(text.len());
    let mut line_start = 0;
    let mut is_at_first_column = false;
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '\x1b' => is_at_first_column |= skip_escape_sequence(&mut characters),
            '\r' => is_at_first_column = true,
            '\n' => {
                plain_text.push('\n');
                line_start = plain_text.len();
            }
            _ if character.is_control() && character != '\t' => {}
            _ => {
                if std::mem::take(&mut is_at_first_column) {
                    plain_text.truncate(line_start);
                }
                plain_text.push(character);
            }
        }
    }
    plain_text
}

/// Consumes the sequence after an escape character. Returns whether it moves to the first column.
fn skip_escape_sequence(characters: &mut Chars) -> bool {
    match characters.next() {
        Some('[') => {
            let remainder = characters.as_str();
            characters.find(|character| !matches!(character, ' '..='?'));
            return ["G", "0G", "1G"].iter().any(|sequence| remainder.starts_with(sequence));
        }
        Some(']') => {
            // An unterminated sequence ends with its line, so that it cannot hide a summary.
            let remainder = characters.as_str();
            let end = remainder.find(['\x07', '\x1b', '\n']).unwrap_or(remainder.len());
            *characters = remainder[end..].chars();
        }
        Some('(' | ')') => drop(characters.next()),
        _ => {}
    }
    false
}
