//! Components that several screens use.

pub mod approval_dialog;
pub mod chrome;
pub mod detail;
pub mod dialog;
pub mod list;
pub mod prompt;
pub mod text;
pub mod viewer;
