//! Determines the grammatical role of a path in a sentence about a change.

use super::grammar::find_enumeration;
use crate::text::concept::{CLAUSE_BOUNDARIES, ConceptSet, EDITS, concepts};
use crate::text::segment::Segment;
use crate::text::token::{Token, collect_concepts};

/// The most tokens between a verb and its object or its passive subject.
const MAX_VERB_DISTANCE: usize = 4;
/// Tokens that can precede the head of a list item: "1. ✅ New file:".
const ITEM_PREFIXES: ConceptSet =
    EDITS.union(concepts!(Number | Period | CheckMark | Separator | Colon | New | File));
/// Tokens that start a noun phrase, so that "to" before them is a preposition.
const NOUN_PHRASE_STARTS: ConceptSet =
    concepts!(Article | Path | Name | User | Agent | Number | All | Some | Quote | Command | New);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathRole {
    /// Starts a list item, a table row or a sentence: "`a.py`: added a guard".
    Head,
    /// The direct object or the passive subject of a change verb: "Updated `a.py`".
    Object,
    /// Part of the description of another change: "`a.py`: skips the entries in `b.toml`".
    Description,
    /// Any other position: "Added a guard to `a.py`".
    Location,
}

/// Returns the role of the path at token `anchor` of `segment`.
pub fn find_path_role(segment: &Segment, anchor: usize) -> PathRole {
    let tokens = &segment.tokens;
    let enumeration = find_enumeration(tokens, anchor);
    let (before, after) = (&tokens[..enumeration.start], &tokens[enumeration.end..]);
    if follows_head_path(before) {
        PathRole::Description
    } else if has_adjacent_verb(before.iter().rev(), concepts!(Colon))
        || has_adjacent_verb(after.iter(), ConceptSet::EMPTY)
    {
        PathRole::Object
    } else if before.iter().all(|token| token.has_any(ITEM_PREFIXES)) {
        PathRole::Head
    } else if ends_in_subordinate_clause(before)
        || after.first().is_some_and(|next| matches!(next.text, "stays" | "remains"))
    {
        PathRole::Description
    } else {
        PathRole::Location
    }
}

/// Whether `tokens` start with a path that a dash, a colon or a cell boundary then describes.
fn follows_head_path(tokens: &[Token]) -> bool {
    let Some(head) = tokens.iter().position(|token| !token.has_any(ITEM_PREFIXES)) else {
        return false;
    };
    tokens[head].has_any(concepts!(Path))
        && collect_concepts(&tokens[head..]).intersects(concepts!(Separator | Colon))
}

/// Whether `tokens` reach a change verb before a preposition or a clause boundary that is not one of
/// `allowed_boundaries`.
fn has_adjacent_verb<'a>(
    tokens: impl Iterator<Item = &'a Token<'a>>,
    allowed_boundaries: ConceptSet,
) -> bool {
    let boundaries =
        CLAUSE_BOUNDARIES.without(allowed_boundaries) | concepts!(Preposition | Purpose | Relative);
    (tokens.take(MAX_VERB_DISTANCE))
        .take_while(|token| !token.has_any(boundaries))
        .any(|token| token.has_any(EDITS))
}

/// Whether a relative clause, an infinitive, a consequence or a descriptive verb follows the last
/// change verb.
fn ends_in_subordinate_clause(tokens: &[Token]) -> bool {
    let Some(verb) = tokens.iter().rposition(|token| token.has_any(EDITS)) else { return false };
    let complement = &tokens[verb + 1..];
    collect_concepts(complement).intersects(concepts!(Relative | Describe | Modal | Condition))
        || complement.array_windows().any(|[first, second]| {
            first.has_any(concepts!(Purpose)) && !second.has_any(NOUN_PHRASE_STARTS)
        })
        || complement.iter().any(|token| matches!(token.text, "so" | "so that"))
}
