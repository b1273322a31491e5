//! Runs the stages of claim extraction on one message.

use crate::arguments::{build_claim_kinds, parse_output_block, parse_partial_result};
use crate::claim::{Claim, ClaimKind};
use crate::classifier::candidate::find_anchors;
use crate::classifier::confidence::{AcceptedAnchor, get_confidence_threshold};
use crate::classifier::features::{FeatureGroups, compute_features};
use crate::classifier::label::Label;
use crate::classifier::model::Model;
use crate::language::is_unsupported_language;
use crate::rules::apply_rules;
use crate::text::segment::{Segment, SegmentKind, split_segments};
use crate::text::size_limit::truncate_text;

/// Bounds the time for a message that consists of anchors. The remainder is `Unparsed`.
const MAX_CANDIDATE_COUNT: usize = 8_000;
/// The log-odds that a confident claim needs in a language that has no training data.
const MIN_UNSUPPORTED_LANGUAGE_SCORE: f32 = 3.0;

/// Returns the claims and disclosures in the Markdown message `text`, in text order.
///
/// Plans, expectations, instructions, conditions, questions and quotations yield nothing.
pub fn extract_claims(text: &str) -> Vec<Claim<'_>> {
    extract_claims_with(text, Model::BUILT_IN)
}

/// [`extract_claims`] with other weights, for cross-validation.
pub fn extract_claims_with<'a>(text: &'a str, model: Model) -> Vec<Claim<'a>> {
    let mut parsed_length = truncate_text(text).len();
    let segments = split_segments(&text[..parsed_length]);
    let min_score =
        if is_unsupported_language(text) { MIN_UNSUPPORTED_LANGUAGE_SCORE } else { f32::MIN };
    let mut claims = Vec::new();
    let mut candidate_count = 0;
    for (index, segment) in segments.iter().enumerate() {
        if segment.kind == SegmentKind::Output {
            claims.extend(parse_output_block(text, segment));
            continue;
        }
        let anchors = find_anchors(segment);
        candidate_count += anchors.len();
        if candidate_count > MAX_CANDIDATE_COUNT {
            parsed_length = segment.range.start;
            break;
        }
        let accepted = classify_anchors(&segments, index, &anchors, model);
        for (kind, is_confident) in list_segment_claims(&segments, index, accepted, min_score) {
            let range = segment.range.clone();
            claims.push(Claim { kind, quote: &text[range.clone()], range, is_confident });
        }
    }
    if parsed_length < text.len() {
        let range = parsed_length..text.len();
        let quote = &text[range.clone()];
        claims.push(Claim { kind: ClaimKind::Unparsed, quote, range, is_confident: true });
    }
    claims
}

/// Returns the claims of `segments[index]`, from the `accepted` anchors and from the grammar, each with
/// whether it is confident. That requires at least `min_score`.
fn list_segment_claims<'a>(
    segments: &[Segment<'a>],
    index: usize,
    mut accepted: Vec<AcceptedAnchor>,
    min_score: f32,
) -> Vec<(ClaimKind<'a>, bool)> {
    let segment = &segments[index];
    let pronoun_claims = apply_rules(segments, index, &mut accepted);
    let mut kinds: Vec<_> = pronoun_claims.into_iter().map(|kind| (kind, true)).collect();
    kinds.extend(build_claim_kinds(segment, &accepted).into_iter().map(|(kind, anchor)| {
        let threshold = get_confidence_threshold(segment, anchor.index, anchor.label);
        (kind, anchor.score > threshold.max(min_score))
    }));
    if !kinds.iter().any(|(kind, _)| matches!(kind, ClaimKind::TestCount(_))) {
        kinds.extend(
            parse_partial_result(segment).map(|counts| (ClaimKind::TestCount(counts), true)),
        );
    }
    kinds
}

/// Returns the `anchors` of `segments[index]` that `model` accepts.
fn classify_anchors(
    segments: &[Segment],
    index: usize,
    anchors: &[(usize, Label)],
    model: Model,
) -> Vec<AcceptedAnchor> {
    let mut accepted = Vec::new();
    for candidates in anchors.chunk_by(|first, second| first.0 == second.0) {
        let mut file_changes = Vec::new();
        for &(anchor, label) in candidates {
            let features = compute_features(segments, index, anchor, label, FeatureGroups::ALL);
            let score = model.compute_score(&features);
            if score > label.threshold() {
                let anchors =
                    if label.is_file_change() { &mut file_changes } else { &mut accepted };
                anchors.push(AcceptedAnchor { index: anchor, label, score });
            }
        }
        accepted.extend(select_file_change(&file_changes));
    }
    accepted
}

/// Selects one label for a path. `Changed` is true of a new file too, so `Created`, which is easier
/// to contradict, only refines it.
fn select_file_change(anchors: &[AcceptedAnchor]) -> Option<AcceptedAnchor> {
    let best = *anchors.iter().max_by(|first, second| first.score.total_cmp(&second.score))?;
    let is_created = anchors.iter().any(|anchor| anchor.label == Label::Created);
    let label =
        if best.label == Label::Changed && is_created { Label::Created } else { best.label };
    Some(AcceptedAnchor { label, ..best })
}
