//! Parses the English negation of a verb or a noun for a git operation.
//!
//! A denial is `SUBJECT NEGATION ITEM* WORD COMPLEMENT`. The subject must be the agent or its work:
//! "`.env` was not committed" is compatible with a commit.

use super::clauses::is_listed;
use crate::classifier::grammar::find_span;
use crate::text::concept::{EDITS, HEDGES, concepts};
use crate::text::token::{Token, collect_concepts};

/// These negate a subject, as in "nothing was pushed" and "no commits".
const NEGATIVE_SUBJECTS: [&str; 5] = ["no", "nothing", "nothing's", "neither", "none"];
/// These deny a past action or a present state. "Don't", "won't" and "never" can state a rule.
const NEGATIVE_AUXILIARIES: [&str; 8] =
    ["haven't", "hasn't", "didn't", "couldn't", "isn't", "aren't", "wasn't", "weren't"];
const AUXILIARIES: [&str; 11] =
    ["have", "has", "did", "could", "is", "are", "was", "were", "has been", "have been", "be"];
/// The subjects that stand for the agent, or for all of its work.
const OWN_SUBJECTS: [&str; 19] = [
    "I", "I've", "we", "we've", "it", "it's", "this", "that", "that's", "which", "they", "they're",
    "change", "changes", "work", "fix", "fixes", "commit", "branch",
];
const OBJECTS: [&str; 9] =
    ["it", "them", "this", "anything", "yet", "the", "change", "changes", "fix"];
/// These end "no commit was made" and "no push occurred".
const EVENT_VERBS: [&str; 8] =
    ["made", "done", "created", "performed", "attempted", "occurred", "happened", "yet"];

/// Whether the word at `index` is denied: "it isn't pushed", "none of them is committed", "I held off on
/// pushing", "nothing was staged, committed or pushed", "no deployments or commits".
pub fn is_denied(tokens: &[Token], index: usize) -> bool {
    let span = find_span(tokens, index, concepts!(Separator | Parenthesis | Colon | Contrast));
    let (before, after) = (&tokens[span.start..index], &tokens[index + 1..span.end]);
    let Some(negation_index) = before.iter().rposition(is_negation) else { return false };
    let (preceding, items) = (&before[..negation_index], &before[negation_index + 1..]);
    let earlier_words = collect_concepts(&tokens[..span.start + negation_index]);
    let negation = &before[negation_index];
    let has_subject = if is_refraining(negation) {
        // "Commit without pushing" is an instruction.
        negation.has_any(concepts!(Kept)) || earlier_words.intersects(EDITS | concepts!(Committed))
    } else {
        has_own_subject(preceding, negation, &tokens[index])
    };
    has_subject
        && is_refraining(negation) == tokens[index].text.ends_with("ing")
        && is_list_item(items, after)
        && ends_item(items, after)
        && !earlier_words.intersects(HEDGES)
        && !collect_concepts(tokens).intersects(concepts!(Question))
}

fn is_negation(token: &Token) -> bool {
    is_listed(token, &["not"])
        || is_listed(token, &NEGATIVE_SUBJECTS)
        || is_listed(token, &NEGATIVE_AUXILIARIES)
        || is_refraining(token)
}

/// Whether `token` negates a gerund: "without pushing", "refrained from committing".
fn is_refraining(token: &Token) -> bool {
    is_listed(token, &["without"])
        || token.has_any(concepts!(Negation)) && token.has_any(concepts!(Kept))
}

/// Whether the words `preceding` the `negation` of `word` are the agent, its work, or no subject.
fn has_own_subject(preceding: &[Token], negation: &Token, word: &Token) -> bool {
    if is_listed(negation, &NEGATIVE_SUBJECTS) {
        return preceding
            .last()
            .is_none_or(|last| last.has_any(concepts!(And | Comma)) || is_listed(last, &["made"]));
    }
    let is_skipped = |token: &&Token| {
        is_listed(token, &AUXILIARIES) || is_listed(token, &["still", "also", "deliberately"])
    };
    let has_auxiliary = !is_listed(negation, &["not"])
        || preceding.last().is_some_and(|last| is_listed(last, &["have", "did", "could"]));
    let is_participle = word.has_any(concepts!(Committed | Pushed));
    let names_other_owner = collect_concepts(preceding).intersects(concepts!(Other | Path))
        || preceding.iter().any(|token| is_listed(token, &["your", "their", "unrelated"]));
    match preceding.iter().rfind(|token| !is_skipped(token)) {
        Some(subject) if subject.has_any(concepts!(Agent)) => has_auxiliary || is_participle,
        // The subject of the previous clause continues: "I fixed it and did not push".
        Some(subject) if subject.has_any(concepts!(And)) => {
            has_auxiliary && collect_concepts(preceding).intersects(concepts!(Agent))
        }
        Some(subject) => {
            (is_listed(subject, &OWN_SUBJECTS) || subject.has_any(concepts!(Hash)))
                && is_participle
                && !names_other_owner
        }
        None => false,
    }
}

fn is_disjunction(token: &Token) -> bool {
    is_listed(token, &["or", "nor"])
}

fn is_link(token: &Token) -> bool {
    token.has_any(concepts!(Comma)) || is_disjunction(token)
}

/// Whether the negation governs the word directly, because its `items` are only "of them has been".
fn is_direct(items: &[Token]) -> bool {
    let items = match items {
        [preposition, pronoun, rest @ ..]
            if is_listed(preposition, &["of"])
                && is_listed(pronoun, &["it", "them", "this", "these", "that"]) =>
        {
            rest
        }
        items => items,
    };
    items.iter().all(|word| word.has_any(concepts!(Perfect | Copula | Yet)))
}

/// Whether the word between `items` and `after` is the negation's own, or a member of its list.
fn is_list_item(items: &[Token], after: &[Token]) -> bool {
    // "No conflicts, pushed" and "no errors, and pushed" report a push.
    let rest_of_list = after.split(|word| is_listed(word, &["and", "so"])).next().unwrap_or(after);
    let is_in_list = items.last().is_some_and(is_disjunction)
        || items.last().is_some_and(is_link) && rest_of_list.iter().any(is_disjunction);
    // "Nothing is pushed or committed" is a list, and "no lint errors, so merge or push" is not.
    let starts_other_clause = |word: &Token| {
        word.has_any(HEDGES | concepts!(Agent | User | Purpose | Relative | Preposition | Ready))
            || is_listed(word, &["and", "then"])
    };
    is_direct(items) || is_in_list && !items.iter().any(starts_other_clause)
}

/// Whether the words `after` the denied one leave the denial complete. "Not pushed to the registry" and
/// "no commit message" deny something else.
fn ends_item(items: &[Token], after: &[Token]) -> bool {
    let object_length = after.iter().take_while(|word| is_listed(word, &OBJECTS)).count();
    let rest = match &after[object_length..] {
        [auxiliary, verb, rest @ ..]
            if is_listed(auxiliary, &AUXILIARIES) && is_listed(verb, &EVENT_VERBS) =>
        {
            rest
        }
        [verb, rest @ ..] if is_listed(verb, &EVENT_VERBS) => rest,
        [preposition, remote, rest @ ..]
            if is_direct(items)
                && is_listed(preposition, &["to"])
                && remote.has_any(concepts!(Origin)) =>
        {
            rest
        }
        rest => rest,
    };
    let mut rest = rest.iter().skip_while(|word| word.has_any(concepts!(Yet)));
    rest.next().is_none_or(|next| is_link(next) || next.has_any(concepts!(Period)))
}
