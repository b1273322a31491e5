//! Language-independent features: concepts, document structure and the grammar's parse.

use super::writer::{EDGE_TAG, FeatureWriter, Template, bucket_distance, get_tag, get_tag_at};
use crate::classifier::grammar::{Parse, find_clause};
use crate::classifier::label::Definition;
use crate::text::concept::{
    CHECKS, CLAUSE_BOUNDARIES, ConceptSet, EDITS, HEDGES, SUCCESS, concepts,
};
use crate::text::hash::combine_hashes;
use crate::text::segment::{Segment, SegmentKind};
use crate::text::token::{Token, collect_concepts};

/// Concepts whose effect is the same for every label, and so have weights shared by all.
const MOOD: ConceptSet =
    HEDGES.union(concepts!(Question | User | Agent | Purpose | Verify | Ready | Undo | Result));

/// `tokens` are those on one `side` of `anchor`, nearest first.
pub fn add_side_concepts(
    writer: &mut FeatureWriter,
    anchor: &Token,
    side: u64,
    tokens: &[&Token],
    script: u64,
) {
    let mut ngram = combine_hashes(side, get_tag(anchor));
    for index in 0..3 {
        ngram = combine_hashes(ngram, tokens.get(index).map_or(EDGE_TAG, |token| get_tag(token)));
        writer.add(Template::TagNgram, &[ngram]);
    }
    let function_words = concepts!(Article | Copula | Neutral | Now | Program);
    let mut tagged =
        tokens.iter().filter(|token| !token.concepts.without(function_words).is_empty());
    let mut ngram = side;
    for _ in 0..3 {
        ngram = combine_hashes(ngram, tagged.next().map_or(EDGE_TAG, |token| get_tag(token)));
        writer.add(Template::ConceptNgram, &[ngram]);
    }
    let mut seen = ConceptSet::EMPTY;
    let mut boundary_count = 0;
    for (distance, token) in tokens.iter().enumerate() {
        let unseen = token.concepts.without(seen);
        seen |= unseen;
        for concept in unseen.indexes() {
            writer.add(Template::SideConcept, &[side, concept, boundary_count.min(2)]);
            if boundary_count == 0 && distance < 7 {
                writer.add(Template::NearConcept, &[side, concept, bucket_distance(distance)]);
            }
            if boundary_count == 0 && script != 0 {
                writer.add(Template::ScriptConcept, &[side, concept, script]);
            }
        }
        for concept in (unseen & MOOD).indexes() {
            writer.add_shared(Template::SideConcept, &[side, concept, boundary_count.min(2)]);
        }
        boundary_count += u64::from(token.has_any(CLAUSE_BOUNDARIES));
    }
}

/// Describes the nearest tagged words on both sides of `anchor` together, up to the ends of its
/// clause. A stock phrase such as "nothing was pushed" thus has its own weights in any sentence.
pub fn add_frame(writer: &mut FeatureWriter, anchor: &Token, left: &[&Token], right: &[&Token]) {
    let function_words = concepts!(Article | Copula | Neutral | Now | Program | Perfect | Yet);
    let list_tags = |tokens: &[&Token]| {
        let boundaries = CLAUSE_BOUNDARIES | concepts!(Period | And);
        let clause = tokens.iter().take(6).take_while(|token| !token.has_any(boundaries));
        let mut tags = clause
            .filter(|token| !token.concepts.without(function_words).is_empty())
            .map(|token| get_tag(token));
        [(); 2].map(|()| tags.next().unwrap_or(EDGE_TAG))
    };
    let ([before, before_that], [after, after_that]) = (list_tags(left), list_tags(right));
    let tag = get_tag(anchor);
    writer.add(Template::Frame, &[0, tag, before]);
    writer.add(Template::Frame, &[1, tag, before, before_that]);
    writer.add(Template::Frame, &[2, tag, before, after]);
    writer.add(Template::Frame, &[3, tag, before, before_that, after]);
    writer.add(Template::Frame, &[4, tag, before, after, after_that]);
}

/// Describes the first result or mood word among `tokens`, however long the list before it is:
/// "lint, link checks, the docs and all hooks passed".
pub fn add_outcome<'a>(
    writer: &mut FeatureWriter,
    side: u64,
    tokens: impl Iterator<Item = &'a Token<'a>>,
) {
    let outcomes =
        SUCCESS | EDITS | HEDGES | concepts!(Fail | Error | Negation | Verified | Ran | Describe);
    let mut tokens = tokens.peekable();
    let mut crossed = ConceptSet::EMPTY;
    while let Some(token) = tokens.next_if(|token| !token.has_any(outcomes)) {
        crossed |= token.concepts;
    }
    let outcome = tokens.next().map_or(EDGE_TAG, get_tag);
    let beyond = tokens.next().map_or(EDGE_TAG, get_tag);
    let has_crossed = |concepts| u64::from(crossed.intersects(concepts));
    let boundaries = [has_crossed(concepts!(Separator | Contrast)), has_crossed(concepts!(Colon))];
    writer.add(Template::Outcome, &[side, outcome, boundaries[0], boundaries[1]]);
    writer.add(Template::Outcome, &[side, outcome, boundaries[0], 2, beyond]);
}

/// A bare list item means what its introduction says: "Files changed:", "Verified with:".
pub fn add_introduction(
    writer: &mut FeatureWriter,
    segment: &Segment,
    left: &[&Token],
    right: &[&Token],
) {
    let is_delimiter =
        |token: &&Token| token.has_any(CLAUSE_BOUNDARIES | concepts!(Period | CheckMark));
    let is_bare = left.first().is_none_or(is_delimiter) && right.first().is_none_or(is_delimiter);
    let shape = u64::from(is_bare) + u64::from(is_bare && left.len() < 2);
    let is_listed = segment.kind != SegmentKind::Sentence;
    writer.add(Template::Introduction, &[shape, is_listed.into()]);
    let contexts = [&segment.lead_in, &segment.heading, &segment.caption];
    if let Some(nearest) = contexts.into_iter().find(|context| !context.words.is_empty()) {
        let is_short = nearest.words.len() < 6;
        for concept in nearest.concepts.indexes().filter(|_| is_bare || is_short) {
            writer.add(Template::Introduction, &[shape, is_short.into(), concept]);
        }
        for &word in nearest.words.iter().filter(|_| is_bare && is_short) {
            writer.add(Template::Introduction, &[word]);
        }
    }
    // A report of work, unlike a review or a plan, has many past-tense edits.
    writer.add(Template::Message, &[shape, segment.message.edit_density]);
    writer.add(Template::Message, &[3, segment.message.hedge_density]);
    for concept in (segment.message.opening
        & (EDITS | HEDGES | concepts!(Committed | Complete | Implemented | Describe | Pass)))
    .indexes()
    {
        writer.add(Template::Message, &[4, concept]);
    }
}

pub fn add_structure(
    writer: &mut FeatureWriter,
    segments: &[Segment],
    index: usize,
    anchor: usize,
) {
    let segment = &segments[index];
    let tokens = &segment.tokens;
    for concept in tokens[anchor].concepts.indexes() {
        writer.add(Template::AnchorConcept, &[concept]);
    }
    let kind = segment.kind as u64;
    writer.add(Template::Position, &[0, kind, bucket_distance(anchor)]);
    writer.add(Template::Position, &[1, bucket_distance(tokens.len())]);
    let neighbors = [anchor.checked_sub(1), Some(anchor + 1)].map(|at| get_tag_at(tokens, at));
    writer.add(Template::Position, &[2, neighbors[0], neighbors[1]]);
    for (slot, start) in (0..).zip([0, find_clause(tokens, anchor).start]) {
        writer.add(Template::FirstTag, &[slot, get_tag(&tokens[start])]);
        writer.add_shared(Template::FirstTag, &[slot, get_tag(&tokens[start])]);
    }
    let governing = segment.heading.concepts | segment.lead_in.concepts | segment.caption.concepts;
    // A short segment depends on its neighbours: "Added 3 tests. All pass."
    let get_neighbor = |index: Option<usize>| match index.and_then(|index| segments.get(index)) {
        Some(other) if tokens.len() <= 5 => {
            collect_concepts(&other.tokens[..other.tokens.len().min(8)])
        }
        _ => ConceptSet::EMPTY,
    };
    let contexts = [governing, get_neighbor(index.checked_sub(1)), get_neighbor(Some(index + 1))];
    let ignored = CLAUSE_BOUNDARIES | concepts!(Period | Article | Preposition | And | Copula);
    for (slot, context) in (0..).zip(contexts) {
        for concept in context.without(ignored).indexes() {
            writer.add(Template::ContextConcept, &[slot, concept]);
        }
    }
    for concept in (governing & MOOD).indexes() {
        writer.add_shared(Template::ContextConcept, &[concept]);
    }
}

pub fn add_parse(
    writer: &mut FeatureWriter,
    segment: &Segment,
    anchor: usize,
    definition: &Definition,
) {
    let tokens = &segment.tokens;
    let parse = Parse::new(segment, anchor, definition);
    let is_leading = tokens[..anchor]
        .iter()
        .all(|token| token.has_any(definition.anchors | concepts!(Comma | And | CheckMark)));
    let verdicts = [
        [0, parse.is_accepted().into(), 0],
        [1, parse.predicate.is_some().into(), parse.has_polarity.into()],
        [2, parse.is_hedged.into(), 0],
        [3, parse.has_context_predicate.into(), is_leading.into()],
    ];
    for verdict in verdicts {
        writer.add(Template::Verdict, &verdict);
        writer.add_shared(Template::Verdict, &verdict);
    }
    let Some(predicate) = parse.predicate else { return };
    let side = predicate.cmp(&anchor) as i8 as u64;
    let between = tokens.get(anchor.min(predicate) + 1..anchor.max(predicate)).unwrap_or_default();
    // The path skips the other members of an enumeration: "lint, tests and the build pass".
    let enumeration = CHECKS | concepts!(Path | Comma | And | Article | Copula | All | Now);
    let mut path: Vec<_> =
        between.iter().filter(|token| !token.has_any(enumeration)).map(get_tag).collect();
    path.dedup();
    let path_hash = path.iter().fold(side, |hash, &tag| combine_hashes(hash, tag));
    writer.add(Template::PredicatePath, &[path_hash]);
    writer.add(Template::PredicatePath, &[path_hash, get_tag(&tokens[predicate])]);
    let shape = [bucket_distance(path.len()), parse.is_accepted().into(), 0];
    writer.add(Template::PredicatePath, &shape);
    writer.add_shared(Template::PredicatePath, &shape);
    writer.add(Template::PredicateWord, &[side, tokens[predicate].hash]);
    for (slot, index) in (0..).zip([predicate.checked_sub(1), Some(predicate + 1)]) {
        writer.add(Template::PredicateNeighbor, &[slot, get_tag_at(tokens, index)]);
    }
    for concept in collect_concepts(between).indexes() {
        writer.add(Template::Between, &[side, concept]);
    }
}
