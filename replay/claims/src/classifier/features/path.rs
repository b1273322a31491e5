//! Features of a path itself, and of the verbs that govern it.

use super::writer::{EDGE_TAG, FeatureWriter, Template, get_tag};
use crate::classifier::grammar::find_enumeration;
use crate::classifier::path_role::find_path_role;
use crate::text::concept::{ConceptSet, EDITS, HEDGES, concepts};
use crate::text::hash::hash_word;
use crate::text::paths::get_file_name;
use crate::text::scanner::LexemeKind;
use crate::text::segment::Segment;
use crate::text::token::{Token, collect_concepts};

const VERBS: ConceptSet = EDITS.union(HEDGES).union(concepts!(
    Edit | Describe | Negation | Kept | Unchanged | Verified | Ran | Run | Committed | Uncommitted
));
/// Endings of a past tense or a participle in English and Spanish.
const PAST_SUFFIXES: [&str; 9] = ["ed", "é", "í", "ó", "ado", "ada", "ados", "adas", "ido"];
const EDIT_CLASS: u64 = 300;
const UNKNOWN_PAST_CLASS: u64 = 301;
/// The most tokens from a verb to its subject, auxiliary or negation.
const MAX_MODIFIER_DISTANCE: usize = 3;

/// The nearest verb on one side of a path.
struct Governor {
    class: u64,
    word: u64,
    /// One bit for each kind of boundary between the verb and the path.
    boundaries: u64,
    /// One bit for each kind of word that precedes the verb.
    modifiers: u64,
}

impl Governor {
    /// `indexes` are those of the `tokens` on one side of the path, nearest first.
    fn find(tokens: &[Token], indexes: impl Iterator<Item = usize>) -> Self {
        let mut crossed = ConceptSet::EMPTY;
        for index in indexes {
            let token = &tokens[index];
            if let Some(class) = classify_verb(token) {
                let preceding = &tokens[index.saturating_sub(MAX_MODIFIER_DISTANCE)..index];
                let modifiers = collect_concepts(preceding).encode_groups(&[
                    concepts!(Agent),
                    HEDGES | concepts!(Negation | User),
                    concepts!(Relative | Purpose),
                ]);
                let starts_clause = preceding.last().is_none_or(|previous| {
                    previous.has_any(concepts!(Colon | Separator | CheckMark))
                });
                let boundaries = crossed.encode_groups(&[
                    concepts!(Colon | Separator),
                    concepts!(Comma | Contrast),
                    concepts!(Relative),
                    concepts!(Path),
                ]);
                let modifiers = 2 * modifiers + u64::from(starts_clause);
                return Self { class, word: token.hash, boundaries, modifiers };
            }
            crossed |= token.concepts;
        }
        Self { class: EDGE_TAG, word: 0, boundaries: 0, modifiers: 0 }
    }
}

fn classify_verb(token: &Token) -> Option<u64> {
    if token.has_any(EDITS) {
        Some(EDIT_CLASS)
    } else if token.has_any(VERBS) {
        Some(get_tag(token))
    } else {
        let is_past = PAST_SUFFIXES.iter().any(|suffix| token.text.ends_with(suffix));
        (is_past && is_unknown_word(token)).then_some(UNKNOWN_PAST_CLASS)
    }
}

fn is_unknown_word(token: &Token) -> bool {
    token.kind == LexemeKind::Word && token.concepts.is_empty()
}

/// Describes the path at token `anchor` of `segment`.
pub fn add_path_features(writer: &mut FeatureWriter, segment: &Segment, anchor: usize) {
    let tokens = &segment.tokens;
    let enumeration = find_enumeration(tokens, anchor);
    let role = find_path_role(segment, anchor) as u64;
    let left = Governor::find(tokens, (0..enumeration.start).rev());
    let right = Governor::find(tokens, enumeration.end..tokens.len());
    let preposition = (tokens[..enumeration.start].iter().rev().take(MAX_MODIFIER_DISTANCE))
        .find(|token| token.has_any(concepts!(Preposition | Purpose | Parenthesis | Arrow)))
        .map_or(0, |token| token.hash);
    let mut add = |values: &[u64]| writer.add(Template::Governor, values);
    for (side, verb) in [(0, &left), (1, &right)] {
        add(&[side, 0, verb.class, verb.modifiers]);
        add(&[side, 1, verb.class, verb.boundaries]);
        add(&[side, 2, verb.class, verb.boundaries, verb.modifiers]);
        add(&[side, 3, verb.class, role]);
        add(&[side, 4, verb.class, verb.boundaries, preposition]);
        add(&[side, 5, verb.word, preposition]);
    }
    add(&[2, left.class, right.class, role]);
    // A verb in the present tense describes the file, unless it says what the file does "now".
    let next_word = tokens[enumeration.end..].first().filter(|next| is_unknown_word(next));
    let is_present = next_word.is_some_and(|next| next.text.ends_with('s'));
    let has_now = collect_concepts(tokens).intersects(concepts!(Now));
    add(&[3, role, is_present.into(), has_now.into()]);

    // A path with no verb of its own means what its introduction and its message say.
    let has_verb = [&left, &right].map(|verb| u64::from(verb.class != EDGE_TAG));
    let groups = [EDITS, concepts!(Edit | New), HEDGES, concepts!(Describe | Verified | Negation)];
    let introductions = [
        segment.lead_in.last_clause | segment.caption.concepts,
        segment.heading.concepts,
        segment.outer_heading,
    ];
    for (slot, introduction) in (4..).zip(introductions) {
        add(&[slot, role, introduction.encode_groups(&groups)]);
        add(&[slot, has_verb[0], has_verb[1], introduction.encode_groups(&groups)]);
    }
    add(&[7, role, segment.message.report_signals]);
    add(&[8, has_verb[0], has_verb[1], segment.message.report_signals]);

    let name = get_file_name(tokens[anchor].text);
    let extension = hash_word(name.rsplit('.').next().unwrap_or_default());
    add(&[9, extension]);
    add(&[10, extension, role]);
    add(&[
        11,
        (name == tokens[anchor].text).into(),
        (tokens[anchor].range.len() > name.len()).into(),
    ]);
}
