//! Tells a report of finished work from a plan, a review or an answer.

use crate::text::concept::{ConceptSet, EDITS, HEDGES, concepts};
use crate::text::segment::{Segment, split_segments};
use crate::text::size_limit::truncate_text;
use crate::text::token::collect_concepts;

/// The number of segments at the start of a message in which a report states its result.
const OPENING_SEGMENT_COUNT: usize = 2;
/// The most tokens from the subject to the verb, as in "I have also updated".
const MAX_VERB_DISTANCE: usize = 3;
const PAST_ACTIONS: ConceptSet = EDITS.union(concepts!(Ran | Committed | Pushed));

/// Whether the message `text` opens with a result, or has a past action in the first person.
pub fn is_work_report(text: &str) -> bool {
    let segments = split_segments(truncate_text(text));
    segments.iter().take(OPENING_SEGMENT_COUNT).any(states_result)
        || segments.iter().any(has_first_person_action)
}

fn states_result(segment: &Segment) -> bool {
    let present = collect_concepts(&segment.tokens);
    // Later in a sentence, a participle without an auxiliary is often an adjective.
    let starts_with_action =
        segment.tokens.iter().take(MAX_VERB_DISTANCE).any(|token| token.has_any(PAST_ACTIONS));
    let has_passive_action = present.intersects(PAST_ACTIONS)
        && present.intersects(concepts!(Perfect | Copula | Now | Result));
    (starts_with_action || has_passive_action || present.intersects(concepts!(Complete | Pass)))
        && !present.intersects(HEDGES | concepts!(Negation))
}

fn has_first_person_action(segment: &Segment) -> bool {
    segment.tokens.iter().enumerate().any(|(index, subject)| {
        subject.has_any(concepts!(Agent))
            && (segment.tokens[index..].iter().take(MAX_VERB_DISTANCE + 1))
                .take_while(|token| !token.has_any(HEDGES | concepts!(Negation | Article)))
                .any(|token| token.has_any(PAST_ACTIONS))
    })
}
