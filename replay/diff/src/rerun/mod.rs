//! Compares a rerun with its original run, and orders their differences on one timeline.

mod comparison;
mod divergence;
mod recorded_run;

pub use comparison::{
    PatchComparison, RequestDivergence, RerunComparison, RerunDenial, RerunEvidence, compare_rerun,
};
pub use divergence::{Divergence, DivergenceKind, DivergenceSide};
