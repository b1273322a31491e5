//! Tells whether a text has words of one meaning, in any language of the lexicon.

use crate::text::concept::{ConceptSet, EDITS, HEDGES, concepts};
use crate::text::segment::{SegmentKind, split_segments};
use crate::text::size_limit::truncate_text;
use crate::text::token::{collect_concepts, tokenize};

/// The most tokens in a label such as "Files changed (3):".
const MAX_LABEL_TOKEN_COUNT: usize = 6;
/// Stems for an intermittent failure that the lexicon has no concept for.
const RERUN_STEMS: [&str; 4] = ["flak", "fail", "isolat", "timeout"];
const PRESENT_COPULAS: [&str; 5] = ["is", "are", "it's", "that's", "they're"];

/// Whether `text` has a verb for an edit in the past tense. A participle between a present copula and
/// a preposition describes a state: "They are set in `a.css`".
pub fn has_past_edit(text: &str) -> bool {
    let text = truncate_text(text);
    let tokens = tokenize(text, 0..text.len());
    let is_state = |index: usize| {
        let previous = index.checked_sub(1).map(|previous_index| &tokens[previous_index]);
        previous.is_some_and(|token| PRESENT_COPULAS.contains(&token.text.to_lowercase().as_str()))
            && tokens.get(index + 1).is_some_and(|next| next.has_any(concepts!(Preposition)))
    };
    tokens.iter().enumerate().any(|(index, token)| token.has_any(EDITS) && !is_state(index))
}

/// Whether `text` has a verb for a commit in the past tense, or a commit hash.
pub fn has_past_commit(text: &str) -> bool {
    collect_text_concepts(text).intersects(concepts!(Committed | Hash))
}

/// Whether `text` has a word for a failure, a timeout or a run in isolation.
pub fn mentions_failure_or_rerun(text: &str) -> bool {
    let lowercase_text = text.to_lowercase();
    RERUN_STEMS.iter().any(|stem| lowercase_text.contains(stem))
        || collect_text_concepts(text).intersects(concepts!(Fail))
}

/// Whether the message `text` has a heading or a label such as "Files changed:".
pub fn has_changed_files_label(text: &str) -> bool {
    split_segments(truncate_text(text)).iter().any(|segment| {
        let present = collect_concepts(&segment.tokens);
        let is_label = segment.kind == SegmentKind::Heading
            || present.intersects(concepts!(Colon))
            || text[segment.range.clone()].ends_with("**");
        is_label
            && present.intersects(concepts!(File | Edit | Relative))
            && announces_changes(present, segment.tokens.len())
    })
}

/// Whether a label of `token_count` tokens with the `present` concepts reports changes, and does not
/// plan or deny them.
pub(crate) fn announces_changes(present: ConceptSet, token_count: usize) -> bool {
    token_count <= MAX_LABEL_TOKEN_COUNT
        && present.intersects(concepts!(Changed | Created))
        && !present.intersects(HEDGES | concepts!(Negation | Purpose))
}

fn collect_text_concepts(text: &str) -> ConceptSet {
    let text = truncate_text(text);
    collect_concepts(&tokenize(text, 0..text.len()))
}
