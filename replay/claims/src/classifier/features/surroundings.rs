//! Features of the text beyond an anchor's clause. A path often has no verb of its own, and is a
//! claim only because of its heading, its neighbours or the list below it.

use super::writer::{FeatureWriter, Template, bucket_distance};
use crate::text::concept::{CLAUSE_BOUNDARIES, ConceptSet, EDITS, HEDGES, SUCCESS, concepts};
use crate::text::segment::Segment;
use crate::text::token::{Token, collect_concepts};

/// Concepts that tell a report of work from a description, a plan or an instruction.
const REGISTER: ConceptSet = EDITS.union(HEDGES).union(concepts!(
    Edit | New | Now | Describe | User | Agent | Negation | Unchanged | Error | Complete | Perfect
));
/// The number of segments on each side whose verbs are counted.
const NEIGHBOR_COUNT: usize = 3;
/// In a shorter message, the opening words are those of the claim itself.
const MIN_OPENING_SEGMENT_COUNT: usize = 4;

/// Describes the context of the path at token `anchor` of `segments[index]`.
pub fn add_surroundings(
    writer: &mut FeatureWriter,
    segments: &[Segment],
    index: usize,
    anchor: usize,
) {
    let segment = &segments[index];
    let role = classify_path_role(&segment.tokens, anchor);
    let mut add = |values: [u64; 2]| {
        writer.add(Template::Surroundings, &[role, values[0], values[1]]);
    };
    let get_opening = |other: Option<&Segment>| {
        other.map_or_default(|other| collect_concepts(&other.tokens[..other.tokens.len().min(6)]))
    };
    let contexts = [
        collect_concepts(&segment.tokens),
        segment.heading.concepts,
        segment.outer_heading,
        segment.lead_in.concepts | segment.caption.concepts,
        get_opening(segments.get(index + 1)),
        get_opening(segments[..index].last()),
        segment.message.opening,
    ];
    for (slot, context) in (0..).zip(contexts) {
        (context & REGISTER).indexes().for_each(|concept| add([slot, concept]));
        add([10 + slot, context.intersects(EDITS).into()]);
    }
    let end = segments.len().min(index + NEIGHBOR_COUNT + 1);
    let neighbors = &segments[index.saturating_sub(NEIGHBOR_COUNT)..end];
    for (slot, concepts) in (20..).zip([EDITS, HEDGES, concepts!(Path), concepts!(User)]) {
        let is_match = |other: &&Segment| collect_concepts(&other.tokens).intersects(concepts);
        add([slot, bucket_distance(neighbors.iter().filter(is_match).count())]);
    }
    add([30, segment.message.edit_density]);
    add([31, segment.kind as u64]);
    // A line number marks a citation more often than an edit, and a directory is rarely edited.
    let token = &segment.tokens[anchor];
    add([32, (token.range.len() > token.text.len() + "``".len()).into()]);
    add([33, token.text.ends_with('/').into()]);
    if segments.len() >= MIN_OPENING_SEGMENT_COUNT {
        for word in segment.message.opening_words {
            writer.add_shared(Template::Surroundings, &[word]);
        }
    }
}

/// 0 for the subject of a line or a label, 1 for a path in parentheses, 2 for one that ends its
/// clause, and 3 for any other.
fn classify_path_role(tokens: &[Token], anchor: usize) -> u64 {
    let is_marker =
        |token: &Token| token.has_any(concepts!(CheckMark | Number | Period | Path | Comma | And));
    if tokens[..anchor].iter().all(is_marker) {
        0
    } else if tokens[anchor - 1].has_any(concepts!(Parenthesis)) {
        1
    } else if tokens
        .get(anchor + 1)
        .is_none_or(|next| next.has_any(CLAUSE_BOUNDARIES | concepts!(Period)))
    {
        2
    } else {
        3
    }
}

/// Describes which results and moods the whole segment has, in combination. That covers a result
/// which is far from its subject, as in a long list of checks.
pub fn add_predicates(writer: &mut FeatureWriter, segment: &Segment, anchor: usize) {
    let groups = [SUCCESS, concepts!(Fail | Error), concepts!(Negation | Zero), HEDGES];
    let (before, after) = segment.tokens.split_at(anchor);
    let sides = [before, after].map(|tokens| collect_concepts(tokens).encode_groups(&groups));
    writer.add(Template::Predicates, &[0, sides[0], sides[1]]);
    let governing = segment.heading.concepts | segment.lead_in.concepts | segment.caption.concepts;
    let is_report = (governing | collect_concepts(before)).intersects(concepts!(Verified | Gate));
    writer.add(Template::Predicates, &[1, sides[0] | sides[1], is_report.into()]);
    for concept in (segment.outer_heading & HEDGES).indexes() {
        writer.add_shared(Template::Predicates, &[2, concept]);
    }
}
