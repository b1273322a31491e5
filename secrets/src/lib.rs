//! Finds, masks and restores tokens of known formats. This crate does no file I/O and uses no key.
//!
//! - [`mask_tokens`] is for file content: reversible with a [`TokenMap`], and of the same length.
//! - [`screen_file`] decides from its path and content whether a file is copied into the sandbox.
//! - [`redact`] is for reports: irreversible, and it also covers logins and header values.
//! - [`redact_keeping_length`] does the same for stored data, whose offsets must stay valid.

mod credentials;
mod edit;
mod encoding;
mod formats;
mod mask;
mod obscured;
mod pattern;
mod placeholder;
mod private_key;
mod redact;
mod screen;
mod search;
mod token_match;
mod tokens;

pub use edit::{ByteEdit, apply_edits, clip_edits};
pub use mask::{TokenMap, mask_tokens, visit_masks_in_stream};
pub use placeholder::contains_placeholder;
pub use redact::{
    find_redactions_in_stream, redact, redact_and_truncate, redact_bytes, redact_fields,
    redact_keeping_length,
};
pub use screen::{ScreeningResult, is_configuration, screen_file};
pub use token_match::TokenMatch;
pub use tokens::find_tokens;
