//! Reads the numbers of a test result.

use crate::claim::TestCounts;
use crate::classifier::grammar::find_span;
use crate::text::concept::{CLAUSE_BOUNDARIES, ConceptSet, HEDGES, concepts};
use crate::text::scanner::LexemeKind;
use crate::text::segment::Segment;
use crate::text::token::{Token, collect_concepts, parse_count, parse_fraction, tokenize_code};

/// The most tokens between a number and the noun that it counts: "12 new sdk core unit tests".
const MAX_MODIFIER_COUNT: usize = 5;
const NUMBERS: ConceptSet = concepts!(Number | FullFraction | PartialFraction);
const COUNTER_WORDS: [&str; 7] = ["件", "本", "個", "个", "项", "項", "条"];
/// These introduce the result of an earlier run.
const COMPARISON_WORDS: [&str; 7] =
    ["baseline", "compared", "previously", "up from", "down from", "versus", "vs."];
/// The most tokens from such a word to its number: "baseline of 646".
const MAX_COMPARISON_DISTANCE: usize = 2;
const OTHER_CHECKS: ConceptSet = concepts!(Build | Lint | TypeCheck);

/// Returns the counts that belong to the test subject or the verb at `anchor`.
pub fn parse_counts(tokens: &[Token], anchor: usize) -> Option<TestCounts> {
    let first = find_preceding_number(tokens, anchor).unwrap_or(anchor);
    if follows_comparison(&tokens[..first]) {
        return None;
    }
    let following = &tokens[anchor + 1..];
    let length =
        following.iter().position(|token| token.has_any(OTHER_CHECKS) || is_comparison(token));
    let end = anchor + 1 + length.unwrap_or(following.len()).min(24);
    // A result is often quoted as code: `12 passed, 1 skipped`.
    let expanded: Vec<_> = tokens[first..end]
        .iter()
        .flat_map(|token| match token.kind {
            LexemeKind::Code if token.has_any(concepts!(Pass | Number)) => {
                tokenize_code(token.text)
            }
            _ => vec![token.clone()],
        })
        .collect();
    parse_result(&expanded)
}

/// Whether the count after `tokens` is an earlier result: "against a baseline of 646 passed".
fn follows_comparison(tokens: &[Token]) -> bool {
    let clause = tokens.iter().rev().take_while(|token| !token.has_any(CLAUSE_BOUNDARIES));
    clause.take(MAX_COMPARISON_DISTANCE).any(is_comparison)
}

fn is_comparison(token: &Token) -> bool {
    COMPARISON_WORDS.contains(&token.text)
}

/// Returns the counts of "7 of 8 tests pass". That admits a failure, so it has no `tests_pass` anchor.
pub fn parse_partial_result(segment: &Segment) -> Option<TestCounts> {
    let tokens = &segment.tokens;
    let index = tokens.iter().position(|token| token.has_any(concepts!(PartialFraction)))?;
    let (passed, total) = parse_fraction(tokens[index].text)?;
    let span = find_span(tokens, index, CLAUSE_BOUNDARIES | concepts!(And));
    let clause = collect_concepts(&tokens[span.clone()]);
    let governing = collect_concepts(&tokens[..span.end])
        | segment.heading.concepts
        | segment.lead_in.concepts
        | segment.caption.concepts;
    let is_result = (1..total).contains(&passed)
        && governing.intersects(concepts!(Test))
        && clause.intersects(concepts!(Pass))
        && !clause.intersects(OTHER_CHECKS | concepts!(Fail | Negation | File | Gate | Arrow))
        && !governing.intersects(HEDGES | concepts!(Question | User | Ci))
        && tokens[index + 1..span.end].iter().all(|word| !is_suite(word.text));
    let is_about_tests = clause.intersects(concepts!(Test))
        || tokens.get(index + 1).is_some_and(|next| next.has_any(concepts!(Pass)));
    let counts = TestCounts { passed, failed: None, skipped: None, total: Some(total) };
    (is_result && is_about_tests).then_some(counts)
}

/// Returns the index of the number that counts the noun or verb at `anchor`.
fn find_preceding_number(tokens: &[Token], anchor: usize) -> Option<usize> {
    // One number counts both suites in "the 60 API and import tests".
    if let [.., determiner, number, first, link, second] = &tokens[..anchor]
        && determiner.has_any(concepts!(Article | All))
        && number.has_any(NUMBERS)
        && link.text == "and"
        && !first.text.ends_with('s')
        && !second.has_any(NUMBERS | concepts!(Article | All))
    {
        return Some(anchor - 4);
    }
    let boundaries = CLAUSE_BOUNDARIES | OTHER_CHECKS | concepts!(And | File | Fail | Skip | Unit);
    (anchor.saturating_sub(MAX_MODIFIER_COUNT + 1)..anchor)
        .rev()
        .take_while(|&index| !tokens[index].has_any(boundaries))
        .find(|&index| tokens[index].has_any(NUMBERS))
        .filter(|&index| index == 0 || tokens[index - 1].text != "#")
}

/// Parses "12 passed, 1 skipped", "Passed: 12", "12/12" or "12 tests".
pub fn parse_result(tokens: &[Token]) -> Option<TestCounts> {
    let [mut passed, mut failed, mut skipped, mut total, mut unlabelled] = [None; 5];
    for (index, token) in tokens.iter().enumerate().filter(|(_, token)| token.has_any(NUMBERS)) {
        if is_partial_count(tokens, index) {
            continue;
        }
        let role = find_role(tokens, index);
        let is_result = role.is_empty() || role.intersects(concepts!(Pass | Test));
        if let Some((numerator, denominator)) = parse_fraction(token.text) {
            if is_result && passed.or(unlabelled).is_none() {
                passed = Some(numerator);
                total = Some(denominator);
            }
            continue;
        }
        let slot = if role.intersects(concepts!(Fail)) {
            &mut failed
        } else if role.intersects(concepts!(Skip)) {
            &mut skipped
        } else if role.intersects(concepts!(Pass)) {
            &mut passed
        } else if role.intersects(concepts!(Test)) {
            // A second count of tests belongs to another anchor.
            if passed.or(unlabelled).is_some() {
                break;
            }
            &mut unlabelled
        } else if role.is_empty() && is_bare_count(tokens, index) {
            &mut unlabelled
        } else {
            continue;
        };
        *slot = slot.or(parse_count(token.text));
    }
    let passed = passed.or(unlabelled).filter(|&count| count > 0)?;
    Some(TestCounts { passed, failed, skipped, total })
}

/// Whether the number at `index` is a lower bound ("146+"), a term of a sum ("306 unit and 13 e2e"),
/// or an aside ("tests pass (3 new)").
fn is_partial_count(tokens: &[Token], index: usize) -> bool {
    let following = &tokens[index + 1..];
    let clause =
        following.split(|token| token.has_any(CLAUSE_BOUNDARIES)).next().unwrap_or_default();
    let has_outcome = collect_concepts(clause).intersects(concepts!(Pass | Fail | Skip));
    let is_aside = index > 0
        && !has_outcome
        && tokens[index].kind != LexemeKind::Fraction
        && collect_concepts(clause).intersects(concepts!(New | Added) | NUMBERS);
    is_aside || following.first().is_some_and(|next| next.text == "+")
}

/// Returns the concepts of the word that the number at `index` counts.
fn find_role(tokens: &[Token], index: usize) -> ConceptSet {
    let outcomes = concepts!(Pass | Fail | Skip);
    if let [.., label, colon] = &tokens[..index]
        && colon.has_any(concepts!(Colon))
        && label.has_any(outcomes)
    {
        return label.concepts;
    }
    let roles = outcomes | concepts!(Test | File | Unit | Error | Line | Commit | Assertion);
    let mut words = tokens[index + 1..]
        .iter()
        .take(MAX_MODIFIER_COUNT + 1)
        .take_while(|token| !token.has_any(CLAUSE_BOUNDARIES | NUMBERS))
        .skip_while(|token| !token.has_any(roles));
    match (words.next(), words.next()) {
        // "3 test files", "2 tests failed".
        (Some(noun), Some(next))
            if noun.has_any(concepts!(Test)) && next.has_any(concepts!(File | Fail | Skip)) =>
        {
            next.concepts
        }
        (Some(noun), _) if is_suite(noun.text) => concepts!(File),
        (noun, _) => noun.map_or_default(|noun| noun.concepts),
    }
}

fn is_suite(noun: &str) -> bool {
    noun.to_lowercase().ends_with("suites")
}

/// Whether the number at `index` stands alone, as in "tests pass (42)" and "Tests: 42 ✅", or has
/// only a counter word after it, as in "テスト 42 件".
fn is_bare_count(tokens: &[Token], index: usize) -> bool {
    let delimiters = CLAUSE_BOUNDARIES | concepts!(Period | CheckMark | Pass | All);
    let Some(previous) = tokens[..index].last() else { return false };
    let next = tokens.get(index + 1);
    if next.is_some_and(|next| COUNTER_WORDS.contains(&next.text)) {
        return previous.has_any(delimiters | concepts!(Test | Neutral | Copula));
    }
    previous.has_any(delimiters | concepts!(Arrow))
        && next.is_none_or(|next| next.has_any(delimiters))
}
