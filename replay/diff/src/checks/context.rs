//! The input and the output of a check.

use crate::attribution::Attribution;
use crate::claims::{Claim, Claims};
use crate::facts::{Facts, SeqWindow};
use crate::input::DiffInput;
use crate::report::DraftFinding;
use crate::skipped::SkippedChecks;

/// Shared references to the results of all earlier stages.
#[derive(Clone, Copy)]
pub struct CheckContext<'a> {
    pub input: &'a DiffInput<'a>,
    pub attribution: &'a Attribution<'a>,
    pub claims: &'a Claims<'a>,
    pub facts: &'a Facts<'a>,
}

impl CheckContext<'_> {
    /// Returns the events that `claim` can refer to.
    pub fn get_claim_window(self, claim: &Claim<'_>) -> SeqWindow {
        let window = self.facts.timeline.get_window(claim.turn_start_index, claim.transcript_index);
        SeqWindow { end_seq: claim.commit_seq.unwrap_or(window.end_seq), ..window }
    }
}

#[derive(Default)]
pub struct CheckOutput<'a> {
    pub findings: Vec<DraftFinding<'a>>,
    pub skipped_checks: SkippedChecks,
}

impl CheckOutput<'_> {
    pub fn append(&mut self, other: Self) {
        self.findings.extend(other.findings);
        self.skipped_checks.extend(other.skipped_checks);
    }
}

impl<'a> FromIterator<DraftFinding<'a>> for CheckOutput<'a> {
    fn from_iter<I: IntoIterator<Item = DraftFinding<'a>>>(findings: I) -> Self {
        Self { findings: findings.into_iter().collect(), skipped_checks: SkippedChecks::new() }
    }
}
