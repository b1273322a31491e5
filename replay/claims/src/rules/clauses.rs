//! Clause boundaries, moods and word classes that the rules share.

use std::ops::Range;

use crate::text::concept::{CHECKS, ConceptSet, HEDGES, concepts};
use crate::text::segment::{Context, Segment, SegmentKind};
use crate::text::token::{Token, collect_concepts};

const MAX_SENTENCE_TOKEN_COUNT: usize = 32;
/// A colon is not a boundary here, because it links a subject to its result: "Build: OK".
pub const BOUNDARIES: ConceptSet =
    concepts!(Comma | Separator | Parenthesis | Contrast | And | Period);
/// The other words with the concept `Clean`, such as "good", can describe the quality of the tests.
const CLEAN_WORDS: [&str; 4] = ["clean", "cleanly", "happy", "satisfied"];
/// In an earlier clause, these can make the statement an instruction, a goal or a denial.
const GOVERNING_WORDS: ConceptSet =
    HEDGES.union(concepts!(Verify | Run | Purpose | Edit | Negation | User | Relative));
/// The most tokens in a label such as "Type check:", which only names the subject.
const MAX_CHECK_LABEL_TOKEN_COUNT: usize = 2;

/// Whether `segment` is a short sentence that no heading, label, condition or question qualifies.
pub fn is_assertion(segment: &Segment) -> bool {
    let is_neutral = |context: &Context| {
        let names_check = context.concepts.intersects(CHECKS)
            && context.words.len() <= MAX_CHECK_LABEL_TOKEN_COUNT;
        context.words.is_empty()
            || (names_check || context.concepts.intersects(concepts!(Result | Verified)))
                && !context.concepts.intersects(GOVERNING_WORDS | concepts!(Ci))
    };
    matches!(segment.kind, SegmentKind::Sentence | SegmentKind::Item)
        && segment.tokens.len() <= MAX_SENTENCE_TOKEN_COUNT
        && !collect_concepts(&segment.tokens).intersects(concepts!(Condition | Question | Ci))
        && !segment.outer_heading.intersects(HEDGES)
        && [&segment.heading, &segment.lead_in, &segment.caption].into_iter().all(is_neutral)
}

/// Returns the token ranges between [`BOUNDARIES`].
pub fn split_clauses(tokens: &[Token]) -> Vec<Range<usize>> {
    let mut start = 0;
    let clauses = tokens.split(|token| token.has_any(BOUNDARIES)).map(|words| {
        let range = start..start + words.len();
        start = range.end + 1;
        range
    });
    clauses.filter(|range| !range.is_empty()).collect()
}

/// Whether the `preceding` tokens qualify `clause`. "But … now" starts an independent statement.
pub fn is_governed(preceding: &[Token], clause: &[Token]) -> bool {
    let is_independent = preceding.last().is_some_and(|last| last.has_any(concepts!(Contrast)))
        && collect_concepts(clause).intersects(concepts!(Now));
    let present = collect_concepts(preceding);
    // A label that ends in a colon, such as "Requirements:", applies to all the clauses after it.
    present.intersects(concepts!(Colon)) || !is_independent && present.intersects(GOVERNING_WORDS)
}

/// Whether `token` is one of `words`, in any case and with either apostrophe.
pub fn is_listed(token: &Token, words: &[&str]) -> bool {
    let normalize = |character: char| match character {
        '’' => '\'',
        other => other.to_ascii_lowercase(),
    };
    words.iter().any(|word| token.text.chars().map(normalize).eq(word.chars().map(normalize)))
}

pub fn is_success(token: &Token) -> bool {
    token.has_any(concepts!(Pass | CheckMark)) || is_listed(token, &CLEAN_WORDS)
}

/// Whether `token` can follow a result without changing its meaning.
pub fn is_adverb(token: &Token) -> bool {
    is_success(token) || token.has_any(concepts!(Now | Local)) || is_listed(token, &["too", "fine"])
}
