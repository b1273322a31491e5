//! Lists the weak readings of a message as claims about checks and git, for a caller that has other
//! evidence.

use crate::arguments::build_claim_kinds;
use crate::claim::Claim;
use crate::classifier::candidate::find_anchors;
use crate::classifier::confidence::AcceptedAnchor;
use crate::classifier::features::{FeatureGroups, compute_features};
use crate::classifier::grammar::find_clause;
use crate::classifier::label::Label;
use crate::classifier::model::Model;
use crate::language::is_unsupported_language;
use crate::rules::is_excluded;
use crate::text::concept::concepts;
use crate::text::segment::{Segment, split_segments};
use crate::text::size_limit::truncate_text;
use crate::text::token::collect_concepts;

/// The log-odds above which evidence from the run can make an anchor a claim.
const MIN_POSSIBLE_SCORE: f32 = -2.5;
/// Bounds the time for a message that consists of anchors.
const MAX_CANDIDATE_COUNT: usize = 1_000;

/// Returns the most likely claim of each of [`Label::SUMMARY_LABELS`] in the Markdown message `text`,
/// including those that [`extract_claims`](crate::extract_claims) rejects. None is confident.
pub fn list_possible_claims(text: &str) -> Vec<Claim<'_>> {
    if is_unsupported_language(text) {
        return Vec::new();
    }
    let segments = split_segments(truncate_text(text));
    let candidates = segments.iter().enumerate().flat_map(|(segment_index, segment)| {
        let anchors = find_anchors(segment).into_iter();
        (anchors.filter(|(_, label)| Label::SUMMARY_LABELS.contains(label)))
            .map(move |(index, label)| (segment_index, index, label))
    });
    let mut anchors = Vec::new();
    for (segment_index, index, label) in candidates.take(MAX_CANDIDATE_COUNT) {
        let features = compute_features(&segments, segment_index, index, label, FeatureGroups::ALL);
        let score = Model::BUILT_IN.compute_score(&features);
        if score > MIN_POSSIBLE_SCORE {
            anchors.push((segment_index, AcceptedAnchor { index, label, score }));
        }
    }
    // One token cannot state both a push and its denial, so it keeps its best label.
    anchors.sort_by(|(first_index, first), (second_index, second)| {
        let position_order = (first_index, first.index).cmp(&(second_index, second.index));
        position_order.then(second.score.total_cmp(&first.score))
    });
    anchors.dedup_by_key(|(segment_index, anchor)| (*segment_index, anchor.index));
    anchors.retain(|(segment_index, anchor)| is_statement(&segments[*segment_index], anchor));
    let find_best_claim = |label| {
        let (segment_index, anchor) = (anchors.iter())
            .filter(|(_, anchor)| anchor.label == label)
            .max_by(|(_, first), (_, second)| first.score.total_cmp(&second.score))?;
        let segment = &segments[*segment_index];
        let (kind, _) = build_claim_kinds(segment, &[*anchor]).into_iter().next()?;
        let range = segment.range.clone();
        Some(Claim { kind, quote: &text[range.clone()], range, is_confident: false })
    };
    Label::SUMMARY_LABELS.into_iter().filter_map(find_best_claim).collect()
}

/// Whether no rule excludes `anchor`, and it is not part of a condition or a question.
fn is_statement(segment: &Segment, anchor: &AcceptedAnchor) -> bool {
    let tokens = &segment.tokens;
    let governing = collect_concepts(&tokens[..find_clause(tokens, anchor.index).end]);
    !is_excluded(tokens, anchor) && !governing.intersects(concepts!(Condition | Question))
}
