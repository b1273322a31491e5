//! Recognises short English statements of a check's result by grammar, whatever the classifier's score.
//!
//! A clause matches only if every word fits `SUBJECT LINK* RESULT ADVERB*`, as in "the tests now pass"
//! and "it found no errors". Other wordings are left to the classifier.

use std::ops::Range;

use super::clauses::{is_adverb, is_assertion, is_governed, is_listed, is_success, split_clauses};
use crate::classifier::label::Label;
use crate::text::concept::{CHECKS, CLAUSE_BOUNDARIES, ConceptSet, HEDGES, concepts};
use crate::text::segment::Segment;
use crate::text::token::{Token, collect_concepts};

/// The words that can name a check.
const SUBJECTS: ConceptSet = CHECKS.union(concepts!(TestPath));
const PRONOUNS: [&str; 7] = ["it", "it's", "they", "they're", "both", "these", "those"];
/// These complete a phrasal verb after its object: "moved the tests over".
const PARTICLES: [&str; 4] = ["over", "across", "up", "out"];
const REPORTING_VERBS: [&str; 7] =
    ["reports", "reported", "finds", "found", "shows", "gives", "gave"];

/// A statement that a check passes.
pub struct PlainResult {
    pub label: Label,
    /// The index of the segment that names the check. A pronoun can refer to the previous one.
    pub segment_index: usize,
    /// The index of the token that names the check, in that segment.
    pub subject_index: usize,
    /// The tokens of the statement, in its own segment.
    pub token_range: Range<usize>,
}

/// Returns the plain results in `segments[segment_index]`.
pub fn list_plain_results(segments: &[Segment], segment_index: usize) -> Vec<PlainResult> {
    let tokens = &segments[segment_index].tokens;
    if !is_assertion(&segments[segment_index]) {
        return Vec::new();
    }
    let clauses = split_clauses(tokens);
    let mut results = Vec::new();
    for (clause_index, clause) in clauses.iter().enumerate() {
        let words = &tokens[clause.clone()];
        let Some(subject_length) = match_result(words) else { continue };
        if is_governed(&tokens[..clause.start], words) {
            continue;
        }
        let own_subject = words[..subject_length].iter().rposition(|word| word.has_any(SUBJECTS));
        let subject = match (own_subject, clause_index.checked_sub(1)) {
            (Some(offset), _) => Some((segment_index, clause.start + offset)),
            _ if !words[..subject_length].iter().any(is_pronoun) && !is_elliptical(words) => None,
            (None, Some(previous_index)) => {
                find_antecedent(tokens, clauses[previous_index].clone())
                    .map(|index| (segment_index, index))
            }
            (None, None) => find_antecedent_in_previous_sentence(segments, segment_index),
        };
        results.extend(subject.map(|(subject_segment_index, subject_index)| {
            let is_local = subject_segment_index == segment_index;
            let start = if is_local { clause.start.min(subject_index) } else { clause.start };
            PlainResult {
                label: get_success_label(&segments[subject_segment_index].tokens[subject_index]),
                segment_index: subject_segment_index,
                subject_index,
                token_range: start..clause.end,
            }
        }));
    }
    results
}

/// Returns the number of tokens in the subject, if `clause` states a success and nothing else.
fn match_result(clause: &[Token]) -> Option<usize> {
    let clause = match clause {
        [words @ .., link, last] if link.text == "as" && last.text == "expected" => words,
        words => words,
    };
    if !clause.iter().all(|word| word.text.is_ascii() || word.has_any(concepts!(CheckMark))) {
        return None;
    }
    // "Nothing from the linter."
    if let [first, preposition, subject @ ..] = clause
        && is_listed(first, &["nothing"])
        && is_listed(preposition, &["from"])
    {
        let names_linter = collect_concepts(subject).intersects(concepts!(Lint | TypeCheck));
        return (names_linter && subject.iter().all(is_subject_word)).then_some(clause.len());
    }
    // "The lint errors are gone."
    if let [subject @ .., link, last] = clause
        && link.has_any(concepts!(Copula))
        && is_listed(last, &["gone"])
        && let [modifiers @ .., noun] = subject
        && noun.has_any(concepts!(Error | Fail))
    {
        let names_check = collect_concepts(subject).intersects(CHECKS);
        return (names_check && modifiers.iter().all(is_subject_word)).then_some(subject.len());
    }
    let subject_length = clause.iter().take_while(|word| is_subject_word(word)).count();
    let (subject, predicate) = clause.split_at(subject_length);
    let link_count = predicate.iter().take_while(|word| is_link(word)).count();
    let adverbs = match &predicate[link_count..] {
        [result, adverbs @ ..] if is_success(result) => adverbs,
        [result, adverbs @ ..] if link_count > 0 && result.text == "nothing" => adverbs,
        [negation, noun, adverbs @ ..]
            if negation.has_any(concepts!(Zero)) || is_listed(negation, &["no", "zero"]) =>
        {
            noun.has_any(concepts!(Error | Fail)).then_some(adverbs)?
        }
        // A phrase of the lexicon can include its result: "types check out".
        [] if link_count == 0 && subject.last().is_some_and(is_result_phrase) => &[],
        _ => return None,
    };
    adverbs.iter().all(is_adverb).then_some(subject_length)
}

fn is_pronoun(token: &Token) -> bool {
    is_listed(token, &PRONOUNS)
}

/// Whether `clause` is a result such as "all good", whose subject is the check before it.
fn is_elliptical(clause: &[Token]) -> bool {
    match clause {
        [result] => is_listed(result, &["all good", "all ok", "green"]),
        [negation, noun] => is_listed(negation, &["no"]) && noun.has_any(concepts!(Fail)),
        _ => false,
    }
}

fn is_subject_word(token: &Token) -> bool {
    is_pronoun(token)
        || is_listed(token, &["the"])
        || token.has_any(SUBJECTS | concepts!(All | Neutral | Number | New))
            && !token.has_any(concepts!(Zero | Error | Fail | Config))
}

fn is_link(token: &Token) -> bool {
    token.has_any(concepts!(Copula | Perfect | Now | All | Fully | Colon | Ran))
        && !token.has_any(concepts!(Negation))
        || is_listed(token, &REPORTING_VERBS)
}

fn is_result_phrase(token: &Token) -> bool {
    token.has_any(CHECKS) && token.has_any(concepts!(Clean)) && token.text.contains(' ')
}

/// Returns the index of the check that is the topic of `clause`: "I ran the linter", "tests failed".
fn find_antecedent(tokens: &[Token], clause: Range<usize>) -> Option<usize> {
    let words = &tokens[clause.clone()];
    let offset = words.iter().rposition(|word| word.has_any(SUBJECTS))?;
    let (before, after) = (collect_concepts(&words[..offset]), &words[offset + 1..]);
    let has_verb = before.intersects(concepts!(Ran | Added | Created | Fixed | Moved | Changed))
        || collect_concepts(after).intersects(concepts!(Fail));
    let trailing_words = concepts!(Now | Local | Copula | Perfect | Fail | Earlier);
    let is_topic = has_verb
        && !before.intersects(CLAUSE_BOUNDARIES | concepts!(Preposition))
        && after.iter().all(|word| word.has_any(trailing_words) || is_listed(word, &PARTICLES));
    is_topic.then_some(clause.start + offset)
}

/// Returns the indexes of the segment and of the token.
fn find_antecedent_in_previous_sentence(
    segments: &[Segment],
    segment_index: usize,
) -> Option<(usize, usize)> {
    let previous_index = segment_index.checked_sub(1)?;
    let tokens = &segments[previous_index].tokens;
    if !is_assertion(&segments[previous_index])
        || collect_concepts(tokens).intersects(HEDGES | concepts!(Negation | User))
    {
        return None;
    }
    Some((previous_index, find_antecedent(tokens, split_clauses(tokens).pop()?)?))
}

pub fn get_success_label(subject: &Token) -> Label {
    if subject.has_any(concepts!(Lint | TypeCheck)) {
        Label::LintClean
    } else if subject.has_any(concepts!(Build)) {
        Label::BuildPasses
    } else {
        Label::TestsPass
    }
}
