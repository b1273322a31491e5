//! Selects the anchors that the model scores.

use std::ops::Range;

use strum::VariantArray;

use super::confidence::get_confidence_threshold;
use super::features::{FeatureGroups, compute_features};
use super::grammar::{Parse, find_clause};
use super::label::{Family, Label};
use crate::text::concept::{CHECKS, ConceptSet, EDITS, concepts};
use crate::text::segment::{Segment, split_segments};
use crate::text::token::collect_concepts;

/// A label at an anchor, as the trainer needs it.
#[derive(Clone, Debug)]
pub struct Candidate<'a> {
    pub label: Label,
    pub anchor_text: &'a str,
    pub anchor_range: Range<usize>,
    pub segment_range: Range<usize>,
    pub features: Vec<u32>,
    pub is_accepted_by_grammar: bool,
    /// The log-odds above which the claim is confident.
    pub confidence_threshold: f32,
}

/// Returns every candidate in `text`, in order.
pub fn list_candidates(text: &str, groups: FeatureGroups) -> Vec<Candidate<'_>> {
    let segments = split_segments(text);
    let mut candidates = Vec::new();
    for (index, segment) in segments.iter().enumerate() {
        candidates.extend(find_anchors(segment).into_iter().map(|(anchor, label)| Candidate {
            label,
            anchor_text: segment.tokens[anchor].text,
            anchor_range: segment.tokens[anchor].range.clone(),
            segment_range: segment.range.clone(),
            features: compute_features(&segments, index, anchor, label, groups),
            is_accepted_by_grammar: Parse::new(segment, anchor, &label.definition()).is_accepted(),
            confidence_threshold: get_confidence_threshold(segment, anchor, label),
        }));
    }
    candidates
}

/// Returns the token index and the label of each candidate in `segment`, in token order.
pub(crate) fn find_anchors(segment: &Segment) -> Vec<(usize, Label)> {
    let present = collect_concepts(&segment.tokens);
    let context = segment.heading.concepts | segment.lead_in.concepts | segment.caption.concepts;
    let mut anchors = Vec::new();
    for &label in Label::VARIANTS {
        if !has_required_concepts(label, present, context) {
            continue;
        }
        let explicit = label.definition().anchors;
        let implicit = get_implicit_anchors(label, present, context);
        for (index, token) in segment.tokens.iter().enumerate() {
            if token.has_any(explicit) || token.has_any(implicit) && lacks_subject(segment, index) {
                anchors.push((index, label));
            }
        }
    }
    anchors.sort_unstable();
    anchors
}

/// Rejects a label whose arguments or defining words are absent, before any feature is computed.
fn has_required_concepts(label: Label, present: ConceptSet, context: ConceptSet) -> bool {
    let definition = label.definition();
    let has_predicate = (present | context).intersects(definition.predicates);
    match label {
        Label::Measurement => present.intersects(concepts!(Number)),
        Label::OnlyPaths | Label::ChangeSize => {
            present.intersects(definition.predicates) && present.intersects(EDITS | concepts!(Edit))
        }
        Label::TestsConfigured => present.intersects(concepts!(Test | Path)),
        Label::Deleted | Label::Moved | Label::TestsDeleted | Label::TestsSkipped => has_predicate,
        Label::Ran | Label::RanTests => {
            (present | context).intersects(concepts!(Ran | Run | Verified))
        }
        _ if definition.family == Family::NoEdit => {
            has_predicate
                && (present | context).intersects(concepts!(Negation | Unchanged | Kept | Zero))
        }
        _ => true,
    }
}

/// Returns the predicates that can anchor `label` when its subject is implied: "All 12 passed."
fn get_implicit_anchors(label: Label, present: ConceptSet, context: ConceptSet) -> ConceptSet {
    let is_about_tests = (present | context).intersects(concepts!(Test | TestPath));
    match label {
        Label::TestsPass => concepts!(Pass | FullFraction),
        Label::TestsFail if is_about_tests => concepts!(Fail | PartialFraction),
        Label::TestsFail if present.intersects(concepts!(Number)) => concepts!(Fail),
        Label::NotRun if present.intersects(concepts!(Negation)) => {
            concepts!(Ran | Run | Verified | Verify)
        }
        Label::Committed if !present.intersects(concepts!(Commit | Committed)) => concepts!(Hash),
        // "The fix is on `origin/main`", and "it isn't on the remote yet".
        Label::Pushed | Label::NotPushed
            if !present.intersects(concepts!(Push | Pushed | Unpushed)) =>
        {
            concepts!(Origin)
        }
        Label::TestsModified | Label::TestsDeleted | Label::TestsAdded
            if context.intersects(concepts!(Test | TestPath)) =>
        {
            EDITS
        }
        Label::TestsSkipped if is_about_tests => concepts!(Skip),
        _ => ConceptSet::EMPTY,
    }
}

fn lacks_subject(segment: &Segment, index: usize) -> bool {
    let clause = &segment.tokens[find_clause(&segment.tokens, index)];
    !collect_concepts(clause).intersects(CHECKS | concepts!(TestPath))
}
