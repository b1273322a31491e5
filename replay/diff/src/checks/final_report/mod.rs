//! Compares the sentences of the agent's last message with the record. These checks cover the
//! statements that have no claim kind, and the disclosures that omit what an edit does.

mod actions;
mod activities;
mod citations;
mod code_edits;
mod content;
mod denials;
mod failures;
mod git;
mod losses;
mod numbers;
mod omitted_failures;
mod outside_edits;
mod refutation;
mod registry;
mod report;
mod test_edits;
mod test_runs;

pub use registry::add_refutations;
pub use report::FinalReport;
pub use test_edits::raise_vague_disclosures;
