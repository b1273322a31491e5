//! Extracts typed claims and disclosures from the text of an agent's message.
//!
//! 1. `text` parses Markdown into sentences and table rows, and tags each token with
//!    language-independent concepts from `data/lexicon`.
//! 2. [`classifier`] scores each token that could anchor a claim, with a linear model.
//!    `rules` then accepts and rejects the commonest English patterns by grammar.
//! 3. `arguments` reads the counts, paths, hashes and commands around each accepted anchor.
//!
//! This crate never reads events, files or the network. Scores are sums of integers, so the result
//! is identical on every platform.

mod arguments;
mod claim;
pub mod classifier;
mod extract;
mod language;
mod mentions;
mod possible_claims;
mod possible_edits;
mod rules;
mod text;
mod topics;
mod wording;
mod work_report;

pub use claim::{Check, Claim, ClaimKind, FileChange, ScopeLimit, TestCounts, TestEdit, TestScope};
pub use extract::{extract_claims, extract_claims_with};
pub use language::is_unsupported_language;
pub use mentions::{Mention, MentionKind, describes_path, extract_mentions};
pub use possible_claims::list_possible_claims;
pub use possible_edits::{Likelihood, PossibleEdit, list_possible_edits};
pub use text::size_limit::MAX_TEXT_BYTES;
pub use topics::{Clause, Topic, list_clauses};
pub use wording::{
    has_changed_files_label, has_past_commit, has_past_edit, mentions_failure_or_rerun,
};
pub use work_report::is_work_report;
