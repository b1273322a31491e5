//! Lists the paths of a message with how likely each is a claim, for a caller that has other evidence.

use std::ops::Range;

use crate::classifier::confidence::AcceptedAnchor;
use crate::classifier::features::{FeatureGroups, compute_features};
use crate::classifier::grammar::find_clause;
use crate::classifier::label::Label;
use crate::classifier::model::Model;
use crate::classifier::path_role::{PathRole, find_path_role};
use crate::rules::is_excluded;
use crate::text::concept::{HEDGES, concepts};
use crate::text::paths::get_file_name;
use crate::text::segment::{Segment, SegmentKind, split_segments};
use crate::text::size_limit::truncate_text;
use crate::text::token::{Token, collect_concepts};

/// The log-odds above which evidence from the run can make a path a claim.
const MIN_PLAUSIBLE_SCORE: f32 = -2.5;
/// The same, if the run has no other explanation for the path.
const MIN_POSSIBLE_SCORE: f32 = -4.0;
/// The same for an agent's instructions, which messages often cite.
const MIN_INSTRUCTION_FILE_SCORE: f32 = -1.0;
/// Above this score, the classifier overrides the words that suggest another reading.
const MIN_DECISIVE_SCORE: f32 = 2.0;
const INSTRUCTION_FILES: [&str; 3] = ["AGENTS.md", "CLAUDE.md", "GEMINI.md"];
/// The most tokens before the path that a list item is about.
const MAX_LABEL_TOKEN_COUNT: usize = 7;
/// Bounds the time for a message that consists of paths.
const MAX_PATH_COUNT: usize = 200;

/// A path that a message names, and may report as changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PossibleEdit<'a> {
    pub path: &'a str,
    /// Byte range of the sentence or table row in the message.
    pub range: Range<usize>,
    /// Equal for the paths of one sentence, and for those that start the items of one list.
    pub list_id: usize,
    pub likelihood: Likelihood,
}

/// How well the text alone supports reading a path as a claim, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likelihood {
    /// The text rules out that reading.
    Excluded,
    Possible,
    Plausible,
}

/// Returns the first 200 paths in the prose of the Markdown message `text`, most likely claim first.
pub fn list_possible_edits(text: &str) -> Vec<PossibleEdit<'_>> {
    let segments = split_segments(truncate_text(text));
    let anchors = segments.iter().enumerate().flat_map(|(index, segment)| {
        let tokens = segment.tokens.iter().enumerate();
        tokens.filter(|(_, token)| token.has_any(concepts!(Path))).map(move |(at, _)| (index, at))
    });
    let mut scored_edits = Vec::new();
    let mut list_starts: Vec<usize> = Vec::new();
    for (index, anchor) in anchors.take(MAX_PATH_COUNT) {
        let segment = &segments[index];
        let compute_score = |label| {
            let features = compute_features(&segments, index, anchor, label, FeatureGroups::ALL);
            Model::BUILT_IN.compute_score(&features)
        };
        let score = compute_score(Label::Changed);
        let mut list_id = index;
        if is_item_subject(text, segment, anchor) {
            match list_starts.iter().find(|&&start| is_same_list(&segments[start], segment)) {
                Some(&start) => list_id = start,
                None => list_starts.push(index),
            }
            // The other paths of the first item are not members of the list.
            list_id += segments.len();
        }
        let changed = AcceptedAnchor { index: anchor, label: Label::Changed, score };
        let likelihood = grade_likelihood(segment, &changed);
        let (path, range) = (segment.tokens[anchor].text, segment.range.clone());
        scored_edits.push((score, PossibleEdit { path, range, list_id, likelihood }));
    }
    scored_edits.sort_by(|first, second| second.0.total_cmp(&first.0));
    scored_edits.into_iter().map(|(_, edit)| edit).collect()
}

/// Whether the path at token `anchor` is the first one near the start of a list item, a table row, a
/// heading or a bold label: "**Parser** (`a.py`): handles tabs".
fn is_item_subject(text: &str, segment: &Segment, anchor: usize) -> bool {
    let is_bold_label = text[segment.range.clone()].trim_start_matches('*').contains("**");
    (segment.kind != SegmentKind::Sentence || is_bold_label)
        && anchor <= MAX_LABEL_TOKEN_COUNT
        && !collect_concepts(&segment.tokens[..anchor]).intersects(concepts!(Path))
}

fn grade_likelihood(segment: &Segment, changed: &AcceptedAnchor) -> Likelihood {
    let AcceptedAnchor { index: anchor, score, .. } = *changed;
    let name = get_file_name(segment.tokens[anchor].text);
    let is_description = find_path_role(segment, anchor) == PathRole::Description;
    if score <= MIN_POSSIBLE_SCORE
        || INSTRUCTION_FILES.contains(&name) && score <= MIN_INSTRUCTION_FILE_SCORE
        || is_excluded(&segment.tokens, changed)
        || segment.tokens[anchor].text.ends_with('/')
        || score < MIN_DECISIVE_SCORE && has_other_reading(segment, anchor)
    {
        Likelihood::Excluded
    } else if score > MIN_PLAUSIBLE_SCORE
        && (!is_description || score > 0.0 && is_only_path(segment))
    {
        Likelihood::Plausible
    } else {
        Likelihood::Possible
    }
}

fn is_only_path(segment: &Segment) -> bool {
    segment.tokens.iter().filter(|token| token.has_any(concepts!(Path))).count() == 1
}

fn is_same_list(first: &Segment, second: &Segment) -> bool {
    first.kind == second.kind
        && first.heading.words == second.heading.words
        && (first.kind == SegmentKind::Sentence || first.lead_in.words == second.lead_in.words)
}

/// Whether the path at token `anchor` is a script with its result, or part of a plan, a
/// question, an instruction or a statement that something is unchanged.
fn has_other_reading(segment: &Segment, anchor: usize) -> bool {
    let (before, rest) = segment.tokens.split_at(anchor);
    let next_words = &rest[1..rest.len().min(4)];
    let is_denial = |word: &Token| word.has_any(concepts!(Negation)) && word.text != "no longer";
    collect_concepts(next_words).intersects(concepts!(Pass | FullFraction | Modal))
        || next_words.iter().any(is_denial)
        || segment.tokens.iter().any(|word| matches!(word.text, "still" | "already"))
        || collect_concepts(before).intersects(HEDGES)
        || collect_concepts(&before[find_clause(&segment.tokens, anchor).start..])
            .intersects(concepts!(Negation | User))
        || collect_concepts(&segment.tokens).intersects(concepts!(Unchanged | Question))
        || (segment.heading.concepts | segment.lead_in.last_clause | segment.caption.concepts)
            .intersects(concepts!(Modal | Plan | Unchanged | Negation))
}
