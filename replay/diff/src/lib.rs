//! Compares an agent's transcript with the events of its run. It needs no VM, root or terminal.
//!
//! [`compute_diff`] is a pipeline. Each stage reads only the results of earlier stages:
//!
//! | Module | Input | Output |
//! | --- | --- | --- |
//! | `model` | Events | The process tree, and each file's history |
//! | `attribution` | Tool calls, model | The owner of each process and event |
//! | `facts` | Model, attribution | Check runs, edits, test changes, commits, notable effects |
//! | `claims` | Messages, commit messages | What the agent told the user |
//! | `checks` | All of the above, read-only | Findings as structured values |
//! | `report` | Those findings | Their text |
//!
//! A new kind of claim needs a `ClaimKind` in `alibi_claims`, any evidence that it depends on in
//! `Facts`, a function in `checks::claims`, a `ClaimOutcome` with its text, and a `RuleId`.

mod analysis;
mod attribution;
mod call_spans;
mod checks;
mod claims;
mod compare;
mod content;
pub mod describe;
mod diff;
mod effect;
mod facts;
mod input;
mod model;
mod paths;
mod pattern;
mod profile;
mod relocation;
mod report;
mod rerun;
mod shell;
mod skipped;
mod text;
mod tool_call;

pub use analysis::{RunAnalysis, has_transcript};
pub use compare::compare_runs;
pub use diff::{TranscriptDiff, compute_diff};
pub use input::{DiffOptions, IncompleteReason};
pub use model::{ProcessModel, ProcessTreeRow, RunTotals};
pub use paths::is_generated_path;
pub use rerun::{
    Divergence, DivergenceKind, DivergenceSide, PatchComparison, RequestDivergence,
    RerunComparison, RerunDenial, RerunEvidence, compare_rerun,
};
