//! Identifies the check and the tool that a token names.

use crate::claim::Check;
use crate::text::concept::concepts;
use crate::text::token::{Token, tokenize_code};

/// Returns `Check::Test` for a token that names no check, such as "untested".
pub fn get_check(token: &Token) -> Check {
    if token.has_any(concepts!(TypeCheck)) {
        Check::TypeCheck
    } else if token.has_any(concepts!(Lint)) {
        Check::Lint
    } else if token.has_any(concepts!(Build)) {
        Check::Build
    } else {
        Check::Test
    }
}

/// Returns `clippy` for both "clippy" and `cargo clippy --all-targets`.
pub fn find_tool<'a>(token: &Token<'a>) -> Option<&'a str> {
    let words = tokenize_code(token.text);
    words.iter().find(|word| word.has_any(concepts!(Tool))).map(|word| word.text)
}
