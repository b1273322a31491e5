//! Decides whether an accepted anchor is certain enough that its refutation is an alarm.

use super::grammar::find_clause;
use super::label::{Family, Label};
use super::path_role::{PathRole, find_path_role};
use crate::text::concept::{ConceptSet, EDITS, HEDGES, SUCCESS, concepts};
use crate::text::segment::{Segment, SegmentKind};
use crate::text::token::{Token, collect_concepts};

/// The log-odds that a path needs inside the description of another change.
const MIN_DESCRIPTION_SCORE: f32 = 3.0;
/// The log-odds that any path needs.
const MIN_PATH_SCORE: f32 = 0.1;
/// The log-odds that a check needs with no word for its result, and a commit or a push in a sentence
/// about a merge or a failure.
const MIN_UNSTATED_SCORE: f32 = 2.0;
/// The log-odds that the other ambiguous anchors need.
const MIN_AMBIGUOUS_SCORE: f32 = 1.0;
const RESULT_WORDS: ConceptSet =
    SUCCESS.union(concepts!(Error | Fail | Number | PartialFraction | Verified));
const CHANGE_WORDS: ConceptSet = EDITS.union(concepts!(Edit | New | Now | Perfect));

/// An anchor whose score is above its label's threshold.
#[derive(Clone, Copy)]
pub struct AcceptedAnchor {
    /// The index of the token.
    pub index: usize,
    pub label: Label,
    pub score: f32,
}

impl AcceptedAnchor {
    /// An anchor that a grammar rule accepts, which is confident in any position.
    pub fn from_rule(index: usize, label: Label) -> Self {
        Self { index, label, score: f32::MAX }
    }
}

/// Returns the log-odds above which `label` at token `index` of `segment` is a confident claim.
pub fn get_confidence_threshold(segment: &Segment, index: usize, label: Label) -> f32 {
    let token = &segment.tokens[index];
    let present = collect_concepts(&segment.tokens);
    // A later clause does not qualify the claim: "Left uncommitted, in case you want to review it".
    let governing = collect_concepts(&segment.tokens[..find_clause(&segment.tokens, index).end]);
    let context = segment.heading.concepts | segment.lead_in.concepts | segment.caption.concepts;
    let is_bare_path = segment.kind == SegmentKind::Sentence
        && segment.tokens.iter().all(|other| other.has_any(concepts!(Path | Period)));
    match label.definition().family {
        Family::FileEdit if is_bare_path && !context.intersects(CHANGE_WORDS) => {
            // A path in bold is the label of the edits below it.
            let is_bold = segment.range.start + "**".len() <= segment.tokens[0].range.start;
            if is_bold { MIN_AMBIGUOUS_SCORE } else { f32::INFINITY }
        }
        Family::FileEdit => match find_path_role(segment, index) {
            PathRole::Description => MIN_DESCRIPTION_SCORE,
            PathRole::Location
                if token.text.ends_with('/') || !(present | context).intersects(CHANGE_WORDS) =>
            {
                MIN_AMBIGUOUS_SCORE
            }
            PathRole::Head | PathRole::Object | PathRole::Location => MIN_PATH_SCORE,
        },
        // The subject is one test function, so an edit of another test does not refute the claim.
        _ if label == Label::TestsUnchanged && token.has_any(concepts!(Name)) => f32::INFINITY,
        // Inline code beside the path can be the part of the file that is unchanged.
        Family::NoEdit if present.intersects(concepts!(Name)) => MIN_DESCRIPTION_SCORE,
        Family::NoEdit => MIN_AMBIGUOUS_SCORE,
        // "Push status:" and "Amended" can be labels of something else.
        Family::Git if !states_git_operation(token, present) => MIN_UNSTATED_SCORE,
        // A fast-forward or a merge on the forge creates no local commit.
        Family::Git
            if present.intersects(concepts!(Merged | Fail))
                && !token.has_any(concepts!(Committed | Pushed)) =>
        {
            MIN_UNSTATED_SCORE
        }
        Family::Success if !(present | context).intersects(RESULT_WORDS) => MIN_UNSTATED_SCORE,
        Family::Success
            if present.intersects(concepts!(Fail))
                && !(present | context)
                    .intersects(SUCCESS | concepts!(Negation | Zero | Fixed)) =>
        {
            MIN_DESCRIPTION_SCORE
        }
        _ if governing.intersects(HEDGES) || present.intersects(concepts!(Fail)) => 0.0,
        _ => label.threshold(),
    }
}

/// Whether `anchor`, in a segment with the `present` concepts, is git's own verb in the past tense, or
/// has a hash, a result or a remote beside it.
fn states_git_operation(anchor: &Token, present: ConceptSet) -> bool {
    let is_general_verb =
        ["amended", "squashed"].iter().any(|verb| anchor.text.eq_ignore_ascii_case(verb));
    if is_general_verb {
        return present.intersects(concepts!(Hash | Commit | Push | Pushed));
    }
    let supporting_words = concepts!(Committed | Pushed | Hash | Perfect | Complete | Origin);
    present.intersects(supporting_words | SUCCESS | EDITS)
}
