//! Makes text from a sandbox safe to display, and renders the notes about what the page omits.

use alibi_schemas::text::{format_count, is_control_character, truncate_text};
use maud::{Markup, html};

const MAX_TEXT_LENGTH: usize = 2000;

/// Applies [`sanitize_long_text`] with the default limit.
pub fn sanitize_text(text: &str) -> String {
    sanitize_long_text(text, MAX_TEXT_LENGTH)
}

/// Truncates `text` to `max_length` characters, and escapes its control and invisible characters,
/// which maud does not do. A bidirectional override would otherwise reorder the surrounding text.
pub fn sanitize_long_text(text: &str, max_length: usize) -> String {
    let mut sanitized_text = String::new();
    for (index, line) in truncate_text(text, max_length).lines().enumerate() {
        sanitized_text.extend((index > 0).then_some('\n'));
        for character in line.chars() {
            match character {
                '\t' => sanitized_text += "    ",
                _ if is_control_character(character) || is_invisible(character) => {
                    sanitized_text.extend(character.escape_default());
                }
                _ => sanitized_text.push(character),
            }
        }
    }
    sanitized_text
}

/// A browser shows nothing for these, and tag characters can spell a complete instruction.
fn is_invisible(character: char) -> bool {
    matches!(character, '\u{ad}' | '\u{180e}' | '\u{206a}'..='\u{206f}' | '\u{e0000}'..='\u{e007f}')
}

pub fn render_omission_note(omitted_count: usize, noun: &str, command: &str) -> Markup {
    html! {
        @if omitted_count > 0 {
            p.note {
                "Omitted from this page: " (format_count(omitted_count, noun)) ". "
                code { (command) } " shows everything."
            }
        }
    }
}

/// Says that the page lacks `subject`, which `--with kind` adds.
pub fn render_option_note(subject: &str, kind: &str) -> Markup {
    html! { p.note { "This report omits " (subject) ". Export it with " code { "--with " (kind) } " to include them." } }
}
