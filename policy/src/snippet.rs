//! Formats manifest fragments as single-line TOML with control characters escaped. The `toml`
//! crate's serializer would emit multi-line strings and keep bidirectional override characters.

use alibi_schemas::manifest::{AccessMode, Capability, EntrySource, Manifest};
use alibi_schemas::text::is_control_character;

pub fn format_string(text: &str) -> String {
    let mut quoted_text = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' | '\n' | '\t' => quoted_text.extend(character.escape_default()),
            _ if is_control_character(character) => {
                quoted_text += &format!("\\u{:04X}", u32::from(character))
            }
            _ => quoted_text.push(character),
        }
    }
    quoted_text + "\""
}

pub(crate) fn format_key(name: &str) -> String {
    let is_bare =
        |character: char| character.is_ascii_alphanumeric() || character == '-' || character == '_';
    if !name.is_empty() && name.chars().all(is_bare) { name.into() } else { format_string(name) }
}

pub fn format_list<S: AsRef<str>>(items: impl IntoIterator<Item = S>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| format_string(item.as_ref())).collect();
    format!("[{}]", items.join(", "))
}

/// Formats the manifest's `capabilities` line with `capability` appended.
pub(crate) fn format_capabilities_with(manifest: &Manifest, capability: Capability) -> String {
    let names = manifest
        .capabilities
        .iter()
        .chain([&capability])
        .map(|granted_capability| granted_capability.name());
    format!("capabilities = {}", format_list(names))
}

pub(crate) fn format_entry(path: &str, content: &EntrySource, access: AccessMode) -> String {
    let source = match content {
        EntrySource::Git { repository, reference } => {
            format!(
                "git = {}, ref = {}",
                format_string(repository.as_str()),
                format_string(reference)
            )
        }
        EntrySource::Copy(source) => format!("copy = {}", format_string(source.as_str())),
        EntrySource::Text { text, executable: false } => format!("text = {}", format_string(text)),
        EntrySource::Text { text, .. } => {
            format!("text = {}, executable = true", format_string(text))
        }
        EntrySource::Dir => "dir = true".into(),
        EntrySource::Mount(name) => format!("mount = {}", format_string(name)),
    };
    let access = if access == AccessMode::Write { ", access = \"write\"" } else { "" };
    format!("{} = {{ {source}{access} }}", format_key(path))
}
