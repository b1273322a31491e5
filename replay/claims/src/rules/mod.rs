//! Grammar rules that correct the classifier's result for one segment, whatever its scores.
//!
//! A linear model cannot guarantee that a plain sentence is read correctly in every context, so the
//! commonest English patterns are matched exactly.

mod check_verbs;
mod clauses;
mod denials;
mod exclusions;
mod git_statements;
mod plain_results;

pub use exclusions::is_excluded;
use plain_results::{PlainResult, list_plain_results};

use crate::arguments::build_pronoun_claim;
use crate::claim::ClaimKind;
use crate::classifier::confidence::AcceptedAnchor;
use crate::classifier::label::Label;
use crate::text::concept::CHECKS;
use crate::text::segment::Segment;

/// Corrects the `accepted` anchors of `segments[index]`, and sorts them by token. Returns the claims
/// whose subject is in the previous segment.
pub fn apply_rules<'a>(
    segments: &[Segment<'a>],
    index: usize,
    accepted: &mut Vec<AcceptedAnchor>,
) -> Vec<ClaimKind<'a>> {
    let segment = &segments[index];
    let mut results = list_plain_results(segments, index);
    results.extend(check_verbs::list_intransitive_results(segment, index));
    let mut pronoun_claims = Vec::new();
    for result in results {
        // The classifier assumes that a result with no check in its clause is about tests.
        accepted.retain(|anchor| {
            result.label == Label::TestsPass
                || anchor.label != Label::TestsPass
                || !result.token_range.contains(&anchor.index)
                || segment.tokens[anchor.index].has_any(CHECKS)
        });
        if promote_anchors(accepted, &result) {
            continue;
        }
        if result.segment_index == index {
            accepted.push(AcceptedAnchor::from_rule(result.subject_index, result.label));
        } else {
            let antecedent = &segments[result.segment_index].tokens[result.subject_index];
            pronoun_claims.push(build_pronoun_claim(antecedent));
        }
    }
    for statement in git_statements::list_git_statements(segment) {
        accepted.retain(|anchor| anchor.index != statement.index || !anchor.label.is_about_git());
        accepted.push(statement);
    }
    accepted.retain(|anchor| !is_excluded(&segment.tokens, anchor));
    for anchor in accepted.iter_mut().filter(|anchor| anchor.label == Label::Deleted) {
        if exclusions::deletes_other_object(&segment.tokens, anchor.index) {
            anchor.label = Label::Changed;
        }
    }
    accepted.sort_by_key(|anchor| anchor.index);
    pronoun_claims
}

/// Gives the highest score to the `accepted` anchors that state `result`. Returns whether there is one.
fn promote_anchors(accepted: &mut [AcceptedAnchor], result: &PlainResult) -> bool {
    let mut has_match = false;
    for anchor in accepted {
        if anchor.label == result.label && result.token_range.contains(&anchor.index) {
            anchor.score = f32::MAX;
            has_match = true;
        }
    }
    has_match
}
