//! Clause structure, and a rule-based verdict that is both a feature and the baseline method.

use std::ops::Range;

use super::label::{Definition, Family};
use crate::text::concept::{CHECKS, CLAUSE_BOUNDARIES, ConceptSet, HEDGES, concepts};
use crate::text::scanner::is_cjk;
use crate::text::segment::Segment;
use crate::text::token::{Token, collect_concepts};

const MAX_PREDICATE_DISTANCE: usize = 16;
const NEGATIONS: ConceptSet = concepts!(Negation | Uncommitted | Unpushed | Unchanged | Untested);

/// Returns the indexes of the tokens around `index` that none of `boundaries` separates from it.
pub fn find_span(tokens: &[Token], index: usize, boundaries: ConceptSet) -> Range<usize> {
    let is_boundary = |token: &Token| token.has_any(boundaries);
    let start = tokens[..index].iter().rposition(is_boundary).map_or(0, |found| found + 1);
    let length = tokens[index + 1..].iter().position(is_boundary);
    start..length.map_or(tokens.len(), |length| index + 1 + length)
}

pub fn find_clause(tokens: &[Token], index: usize) -> Range<usize> {
    find_span(tokens, index, CLAUSE_BOUNDARIES)
}

/// Returns the indexes of the list of paths or of checks that includes `index`: "a.py, b.py and
/// c.py". Its members share the words before and after it.
pub fn find_enumeration(tokens: &[Token], index: usize) -> Range<usize> {
    let members = if tokens[index].has_any(concepts!(Path)) {
        concepts!(Path)
    } else {
        CHECKS | concepts!(Command)
    };
    if !tokens[index].has_any(members) {
        return index..index + 1;
    }
    let is_inside =
        |&other: &usize| tokens[other].has_any(members | concepts!(Comma | And | Article));
    let is_member = |&other: &usize| tokens[other].has_any(members);
    let first = (0..index).rev().take_while(is_inside).filter(is_member).last();
    let last = (index..tokens.len()).take_while(is_inside).filter(is_member).last();
    first.unwrap_or(index)..last.unwrap_or(index) + 1
}

/// Returns the index of the token nearest to `index` that has one of `concepts`. Each clause
/// boundary between them counts as three tokens.
pub fn find_nearest(tokens: &[Token], index: usize, concepts: ConceptSet) -> Option<usize> {
    let start = index.saturating_sub(MAX_PREDICATE_DISTANCE);
    let end = tokens.len().min(index + MAX_PREDICATE_DISTANCE + 1);
    (start..end).rev().filter(|&other| tokens[other].has_any(concepts)).min_by_key(|&other| {
        let between = &tokens[index.min(other)..index.max(other)];
        between.len() + 3 * between.iter().filter(|token| token.has_any(CLAUSE_BOUNDARIES)).count()
    })
}

/// How an anchor relates to the nearest predicate of its label.
pub struct Parse {
    pub predicate: Option<usize>,
    /// Whether a negation is present exactly if the label needs one.
    pub has_polarity: bool,
    pub is_hedged: bool,
    pub has_context_predicate: bool,
}

impl Parse {
    pub fn new(segment: &Segment, anchor: usize, definition: &Definition) -> Self {
        let tokens = &segment.tokens;
        let negations = NEGATIONS | concepts!(Zero);
        // "No errors" states a success.
        let negated_error =
            find_nearest(tokens, anchor, concepts!(Error | Fail)).filter(|&index| {
                definition.family == Family::Success
                    && collect_concepts(&tokens[find_clause(tokens, index)]).intersects(negations)
            });
        let direct = find_nearest(tokens, anchor, definition.predicates);
        let predicate = direct.or(negated_error);
        let other = predicate.unwrap_or(anchor);
        let start = find_clause(tokens, anchor.min(other)).start;
        let last = anchor.max(other);
        // Chinese and Japanese negate a predicate with a suffix.
        let suffix_length = if tokens[last].text.contains(is_cjk) { 3 } else { 0 };
        let end = find_clause(tokens, last).end.min(last + 1 + suffix_length);
        let is_negated = collect_concepts(&tokens[start..end]).intersects(negations)
            && (direct.is_some() || negated_error.is_none());
        let context = segment.lead_in.concepts | segment.caption.concepts;
        let governing = collect_concepts(&tokens[..find_clause(tokens, last).end]);
        Self {
            predicate,
            has_polarity: is_negated == definition.is_negated,
            is_hedged: governing.intersects(HEDGES | concepts!(Question))
                || (context | segment.heading.concepts).intersects(concepts!(Plan | Earlier)),
            has_context_predicate: (context | segment.heading.concepts)
                .intersects(definition.predicates),
        }
    }

    pub fn is_accepted(&self) -> bool {
        self.predicate.is_some() && self.has_polarity && !self.is_hedged
    }
}
