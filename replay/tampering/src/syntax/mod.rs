//! A language-independent view of source code.

pub(crate) mod language;
mod parser_input;
pub(crate) mod role;
pub(crate) mod token;
pub(crate) mod tree;
