//! The structured findings that checks return, and their rendering as text.
//!
//! No other stage depends on this text, so rewording it cannot change a verdict.

mod claim_outcome;
mod claim_text;
mod detail;
mod discrepancy;
mod draft;
mod effect_summary;
mod evidence_text;
mod phrases;
mod render;
mod run_facts;
mod summary_text;
mod upload_totals;
mod warnings;

pub use claim_outcome::ClaimOutcome;
pub use claim_text::get_check_noun;
pub use detail::{
    CallEffectsKind, FileToolOutcome, FindingDetail, ModelCallMismatch, ReportedOutcome,
};
pub use discrepancy::Discrepancy;
pub use draft::{Caveat, DraftFinding, Evidence};
pub use effect_summary::summarize_effects;
pub use phrases::format_effect_line;
pub use render::{render_claims, render_findings};
pub use run_facts::{render_checks, render_facts};
pub use warnings::list_warnings;
