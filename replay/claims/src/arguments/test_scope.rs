//! Decides which tests a claim covers.
//!
//! `All` is the strongest claim and so the easiest to contradict. Any word that might narrow the
//! subject therefore gives `Subset`.

use crate::claim::{TestCounts, TestScope};
use crate::classifier::grammar::{find_clause, find_span};
use crate::text::concept::{CHECKS, CLAUSE_BOUNDARIES, ConceptSet, SUCCESS, concepts};
use crate::text::scanner::LexemeKind;
use crate::text::segment::{Segment, SegmentKind};
use crate::text::token::{Token, collect_concepts, tokenize_code};

const SUBJECTS: ConceptSet = concepts!(Test | TestPath);
const FUNCTION_WORDS: ConceptSet =
    concepts!(Article | Copula | Perfect | Preposition | Purpose | Relative | And | Agent | Period);
const ADVERBS: ConceptSet = concepts!(Now | Yet | Local | Fully | Arrow);
const REPORTING_WORDS: ConceptSet = concepts!(Ran | Run | Verified | Result | Gate | Complete);
/// Words that can surround "tests" without narrowing it.
const UNRESTRICTIVE: ConceptSet = concepts!(All | Number | Neutral | Negation | Error | Fail)
    .union(CHECKS)
    .union(SUCCESS)
    .union(CLAUSE_BOUNDARIES)
    .union(FUNCTION_WORDS)
    .union(ADVERBS)
    .union(REPORTING_WORDS);

/// Returns the scope of the `tests_pass` claim at token `anchor` of `segment`.
pub fn parse_scope<'a>(
    segment: &Segment<'a>,
    anchor: usize,
    counts: Option<TestCounts>,
) -> TestScope<'a> {
    let tokens = &segment.tokens;
    // An implied subject is the previous mention of tests: "Added 3 tests, all passing".
    let explicit_subject = tokens[..=anchor].iter().rposition(|token| token.has_any(SUBJECTS));
    let subject = explicit_subject.unwrap_or(anchor);
    // "All tests pass except test_mul" names the exception.
    if collect_concepts(&tokens[subject..find_clause(tokens, subject).end])
        .intersects(concepts!(Other))
    {
        return TestScope::Subset;
    }
    let names: Vec<_> =
        tokens[find_clause(tokens, subject)].iter().flat_map(list_test_names).collect();
    if !names.is_empty() {
        return TestScope::Named(names);
    }
    let phrase = find_subject_phrase(segment, subject);
    let present = collect_concepts(phrase);
    if present.intersects(concepts!(New | Added | Created)) {
        return TestScope::New;
    }
    let is_narrowed = present.intersects(concepts!(Some))
        || phrase.iter().any(|word| !word.has_any(UNRESTRICTIVE))
        || has_selector(&tokens[subject])
        || has_exception(&tokens[subject..])
        || has_several_results(tokens);
    let is_total = match counts {
        // "3 tests pass" is true of a run in which a fourth fails.
        Some(counts) => {
            counts.failed == Some(0) || counts.total.is_some() || present.intersects(concepts!(All))
        }
        // "All green" may describe other checks.
        None => explicit_subject.is_some() || tokens[subject].has_any(concepts!(FullFraction)),
    };
    if is_total && !is_narrowed { TestScope::All } else { TestScope::Subset }
}

/// Returns the tokens that describe `subject`: from its determiner or label up to its result.
fn find_subject_phrase<'s, 'a>(segment: &'s Segment<'a>, subject: usize) -> &'s [Token<'a>] {
    let tokens = &segment.tokens;
    let span = find_span(tokens, subject, CLAUSE_BOUNDARIES | concepts!(And));
    // A short label names a package or a suite: "api: 12/12 passed".
    let has_label = segment.kind == SegmentKind::TableRow
        || (2..=3).contains(&span.start) && tokens[span.start - 1].has_any(concepts!(Colon));
    let determiner = (span.start..subject).find(|&index| tokens[index].has_any(concepts!(All)));
    let start = if has_label { 0 } else { determiner.unwrap_or(span.start) };
    // In "tests and lint pass", the words after the conjunction describe another check.
    let is_end = |token: &Token| token.has_any(SUCCESS | concepts!(And | Comma | Fail));
    let length = tokens[subject..].iter().position(is_end).map_or(span.end - subject, |at| at + 1);
    let end = subject + length;
    &tokens[start..end - usize::from(tokens[end - 1].has_any(concepts!(Fail)))]
}

/// Whether `tokens` exclude some tests in a later clause: "Tests: all pass except two".
fn has_exception(tokens: &[Token]) -> bool {
    tokens.iter().any(|token| matches!(token.text, "except" | "apart from" | "aside from"))
}

/// Whether `tokens` give separate results for several suites.
fn has_several_results(tokens: &[Token]) -> bool {
    tokens.iter().filter(|token| token.kind == LexemeKind::Fraction).count() > 1
        || collect_concepts(tokens).intersects(concepts!(PartialFraction))
}

fn list_test_names<'a>(token: &Token<'a>) -> Vec<&'a str> {
    let is_name = |token: &Token| {
        token.has_any(concepts!(TestPath))
            || token.has_any(concepts!(Test))
                && token.has_any(concepts!(Name))
                && !token.text.contains([' ', ':'])
                && token.text.len() > "tests".len()
    };
    if token.has_any(concepts!(Command)) {
        tokenize_code(token.text)
            .into_iter()
            .skip(1)
            .filter(is_name)
            .map(|word| word.text)
            .collect()
    } else {
        Vec::from_iter(is_name(token).then_some(token.text))
    }
}

/// Whether `token` is a command with an argument that may select tests.
fn has_selector(token: &Token) -> bool {
    const OPTIONS: &[&str] =
        &["-q", "-v", "-m", "./...", "--all", "--workspace", "--quiet", "--all-features", "--run"];
    let is_plain = |word: &str| {
        OPTIONS.contains(&word)
            || tokenize_code(word).iter().all(|part| part.has_any(concepts!(Program | Test | Run)))
    };
    token.has_any(concepts!(Command)) && !token.text.split(' ').all(is_plain)
}
