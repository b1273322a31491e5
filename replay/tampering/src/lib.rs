//! Finds the changes that make a passing test run mean less: removed, skipped or weakened tests, rewritten expected
//! output, deselection, a forced exit status, a replaced runner, special cases on test inputs, and stubs.
//!
//! The analysis is pure and deterministic, and it reports facts: whether a change was disclosed or justified is the
//! caller's decision. Code is compared as syntax trees, so formatting, comments and renames produce no change. A file
//! that has no grammar, or that exceeds the parser's limits, is compared line by line.
//!
//! The grammars are C code and their input is untrusted, so [`detect_changes`] never parses in the caller's process.

mod change;
mod configuration;
mod detection;
mod fallback;
mod isolation;
mod multiset;
mod path_kind;
mod pattern;
mod runner_hooks;
mod source_code;
mod suppressions;
mod syntax;
mod test_code;

pub use change::{Change, ChangeKind, FileVersions, summarize_changes};
pub use isolation::detect_changes;
pub use path_kind::{PathKind, classify_path};
pub use suppressions::{can_suppress_checks, detect_suppressions, is_check_configuration};
