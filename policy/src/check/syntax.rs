//! Syntax checks that several manifest tables share.

use crate::document::{Error, ManifestDocument};

const MAX_NAME_LENGTH: usize = 32;

pub(super) fn check_command(
    arguments: &[String],
    key: &[&str],
    document: &ManifestDocument,
) -> Result<(), Error> {
    let has_program = arguments.first().is_some_and(|program| !program.is_empty());
    document.require(has_program, key, "the command has no program", "put the program first")?;
    let has_nul = arguments.iter().any(|argument| argument.contains('\0'));
    document.require(!has_nul, key, "the command contains a NUL character", "remove it")
}

/// Validates the name of a user, group, mount, memory or credential, which may be used as a file
/// name.
pub(super) fn check_name(
    name: &str,
    key: &[&str],
    document: &ManifestDocument,
) -> Result<(), Error> {
    document.require(
        is_identifier(name, "-._") && name.len() <= MAX_NAME_LENGTH,
        key,
        &format!("{name:?} is not a valid name"),
        &format!("use up to {MAX_NAME_LENGTH} letters and digits, with `-`, `.` or `_` inside"),
    )
}

/// Returns whether `text` contains only ASCII alphanumerics and `punctuation`. The first character
/// must be alphanumeric, so that no program parses it as an option.
pub(super) fn is_identifier(text: &str, punctuation: &str) -> bool {
    text.starts_with(|character: char| character.is_ascii_alphanumeric())
        && text
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || punctuation.contains(character))
}
