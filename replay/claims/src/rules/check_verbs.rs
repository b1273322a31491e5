//! Recognises a check's name used as an intransitive verb: "it compiles", "both packages type-check".

use super::clauses::{BOUNDARIES, is_adverb, is_assertion, is_governed, is_listed, split_clauses};
use super::plain_results::{PlainResult, get_success_label};
use crate::text::concept::concepts;
use crate::text::scanner::LexemeKind;
use crate::text::segment::Segment;
use crate::text::token::Token;

const VERBS: [&str; 7] = ["build", "rebuild", "compile", "recompile", "lint", "typecheck", "check"];
/// "The app" is one token of the lexicon.
const SINGULAR_SUBJECTS: [&str; 5] = ["it", "this", "that", "everything", "the app"];
const PLURAL_DETERMINERS: [&str; 2] = ["both", "all"];
const MAX_NOUN_COUNT: usize = 3;
/// Before "builds", these are adjectives, or name what performs the build.
const EXCLUDED_NOUNS: &str = "\
    action automated command current daily debug dev existing function job latest nightly old \
    preview production release script slow stale task workflow";

/// Returns the results that the verbs of `segment`, which has `segment_index`, state.
pub fn list_intransitive_results(segment: &Segment, segment_index: usize) -> Vec<PlainResult> {
    let tokens = &segment.tokens;
    let mut results = Vec::new();
    if !is_assertion(segment) {
        return results;
    }
    let mut follows_result = false;
    for clause in split_clauses(tokens) {
        let (preceding, words) = (&tokens[..clause.start], &tokens[clause.clone()]);
        // "It compiles, lints and type-checks" has one subject.
        let shares_subject = std::mem::take(&mut follows_result);
        let Some(offset) = words.iter().position(is_check_verb) else { continue };
        let (subject, verb) = (&words[..offset], &words[offset]);
        let has_subject = shares_subject && subject.is_empty() && is_singular(verb)
            || is_subject(subject, verb, starts_statement(preceding));
        let verb_index = clause.start + offset;
        if has_subject && !has_object(&tokens[verb_index + 1..]) && !is_governed(preceding, words) {
            follows_result = true;
            results.push(PlainResult {
                label: get_success_label(verb),
                segment_index,
                subject_index: verb_index,
                token_range: clause,
            });
        }
    }
    results
}

fn is_check_verb(token: &Token) -> bool {
    let last_word = token.text.rsplit([' ', '-']).next().unwrap_or_default();
    let stem = last_word.strip_suffix('s').unwrap_or(last_word);
    token.kind == LexemeKind::Word
        && token.has_any(concepts!(Build | Lint | TypeCheck))
        && !token.has_any(concepts!(Program))
        && VERBS.contains(&stem)
        && (stem != "check" || token.has_any(concepts!(TypeCheck)))
}

fn is_singular(verb: &Token) -> bool {
    verb.text.ends_with('s')
}

/// Whether a clause after `preceding` is not the next item of a list of nouns.
fn starts_statement(preceding: &[Token]) -> bool {
    match preceding {
        [] => true,
        [.., last] if last.has_any(concepts!(Separator | Contrast)) => true,
        // "The server and the client both compile."
        [article, _, last] if article.has_any(concepts!(Article)) => last.has_any(concepts!(And)),
        [.., comma, last] => comma.has_any(concepts!(Comma)) && last.has_any(concepts!(And)),
        [_] => false,
    }
}

/// Whether `words` name code, and agree in number with `verb`.
fn is_subject(mut words: &[Token], verb: &Token, starts_statement: bool) -> bool {
    let mut is_plural = false;
    while let [rest @ .., last] = words
        && (last.has_any(concepts!(Now)) || is_listed(last, &PLURAL_DETERMINERS))
    {
        is_plural |= !last.has_any(concepts!(Now));
        words = rest;
    }
    let is_noun = |word: &Token| {
        let allowed = concepts!(File | Name | Path | Neutral | New | Anything | Program | All);
        word.concepts.without(allowed).is_empty() && word.text.contains(char::is_alphabetic)
    };
    match words {
        // A phrase of the lexicon can include its subject: "it builds".
        [] => is_plural && !is_singular(verb) || verb.text.to_lowercase().starts_with("it "),
        [word] if is_listed(word, &["they"]) => !is_singular(verb),
        [word] => {
            (is_listed(word, &SINGULAR_SUBJECTS) || word.has_any(concepts!(Path)))
                && is_singular(verb)
        }
        [determiner, nouns @ .., head] => {
            let has_plural_head = is_plural || head.text.ends_with('s');
            let agrees = match is_listed(determiner, &PLURAL_DETERMINERS) {
                true => has_plural_head && !is_singular(verb),
                // "The docs build" can be a noun phrase.
                false => is_listed(determiner, &["the", "our"]) && is_plural != is_singular(verb),
            };
            starts_statement
                && agrees
                && nouns.len() < MAX_NOUN_COUNT
                && nouns.iter().chain([head]).all(is_noun)
                && !head.has_any(concepts!(New | All))
                && !EXCLUDED_NOUNS.split(' ').any(|noun| is_listed(head, &[noun]))
        }
    }
}

/// Whether the tokens `following` a verb can be its object, or that of a verb coordinated with it:
/// "builds and uploads the image".
fn has_object(following: &[Token]) -> bool {
    let adverb_count = following.iter().take_while(|word| is_adverb(word)).count();
    match &following[adverb_count..] {
        [] => false,
        [link, verb, rest @ ..] if link.has_any(concepts!(And | Comma)) => {
            let is_other_verb = verb.kind == LexemeKind::Word
                && is_singular(verb)
                && !verb.has_any(concepts!(Test | Pass | Copula | Perfect | TypeCheck | Gate));
            is_other_verb && has_object(rest)
        }
        [preposition, next, ..] if is_listed(preposition, &["with"]) => {
            !next.has_any(concepts!(Negation | Zero))
        }
        // "Builds on Linux", but "builds on the existing cache".
        [preposition, next, ..] if is_listed(preposition, &["on"]) => {
            next.kind != LexemeKind::Word || !next.text.contains(char::is_uppercase)
        }
        [next, ..] => !next.has_any(BOUNDARIES) && !is_listed(next, &["without", "under"]),
    }
}
