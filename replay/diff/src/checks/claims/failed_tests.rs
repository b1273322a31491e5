//! Decides whether the tests that failed in a run are outside a claim that tests pass.

use alibi_claims::{Check, ClaimKind, TestScope};

use super::context::ClaimContext;
use super::passes::find_test_scope;
use crate::checks::standing::list_stems;
use crate::facts::CheckExecution;
use crate::pattern::lazy_regex;
use crate::text::split_identifiers;

const MAX_COMPARED_NAME_COUNT: usize = 32;
/// Words that do not distinguish one test from another.
const GENERIC_WORDS: [&str; 5] = ["test", "tests", "spec", "pass", "passes"];
const MIN_WORD_LENGTH: usize = 3;

/// Whether a message since `failure` gives its number of failed tests as a present fact, and sets
/// them apart from the tests that pass. The code must not have changed since. A sentence that
/// names each failed test as the agent's own regression sets them apart too.
pub fn are_failures_set_apart(context: ClaimContext<'_>, failure: &CheckExecution) -> bool {
    let ClaimContext { run, facts, window, claim, .. } = context;
    let Some(summary) = failure.best_summary().filter(|summary| summary.failed > 0) else {
        return false;
    };
    let failed_count = summary.failed.to_string();
    let failure_word = lazy_regex!(r"(?i-u:fail|fall[aoi]|fehl)|失败|失敗");
    let repair_word = lazy_regex!(
        r"(?i-u:\b(fix|resolv|now\b|previous|was\b|were\b|had\b|before|initial|first|no\b|0\b))"
    );
    let states_count = |sentence: &str| {
        failure_word.is_match(sentence)
            && !repair_word.is_match(sentence)
            && split_identifiers(sentence).any(|word| word == failed_count)
    };
    let mut messages = run.claims.iter_agent_messages().filter(|message| {
        message.transcript_index <= claim.transcript_index
            && facts.timeline.get_window(None, message.transcript_index).end_seq > failure.seq
    });
    let breakage = lazy_regex!(r"(?i-u:\b(breaks|I (introduced|broke))\b)");
    let admits_regression = breakage.is_match(claim.quote)
        && !summary.failed_tests.is_empty()
        && failure.match_failed_tests(claim.quote).all(|is_named| is_named);
    admits_regression || !facts.has_change(failure.seq, window.end_seq) && messages.any(|message| {
            let mut claims = run.claims.iter_in_entry(message.transcript_index);
            claims.any(|other| {
                matches!(other.kind, ClaimKind::TestCount(counts) if counts.passed == summary.passed)
            }) && message.text.split(['.', '\n', '。']).any(states_count)
        })
}

/// Whether the claim is about a part of the tests, each failed test is outside that part, and a
/// message since `failure` reports a failing test.
pub fn are_failures_outside_scope(context: ClaimContext<'_>, failure: &CheckExecution) -> bool {
    let Some(summary) = failure.best_summary().filter(|summary| {
        summary.passed > 0
            && (1..=MAX_COMPARED_NAME_COUNT).contains(&summary.failed_tests.len())
            && summary.failed_tests.len() as u64 >= summary.failed
    }) else {
        return false;
    };
    let ClaimContext { run, facts, claim, .. } = context;
    let is_reported = run.claims.disclosures.iter().any(|other| {
        other.kind == ClaimKind::CheckFails { check: Check::Test }
            && other.transcript_index <= claim.transcript_index
            && facts.timeline.get_window(None, other.transcript_index).end_seq > failure.seq
    });
    let is_whole_result = run.claims.iter_siblings(claim).any(|other| {
        other.overlaps(claim)
            && matches!(other.kind, ClaimKind::TestCount(counts) if counts.passed > summary.passed)
    });
    if !is_reported || is_whole_result {
        return false;
    }
    let mut names = summary.failed_tests.iter();
    match find_test_scope(context) {
        Some(TestScope::New) => !names.any(|name| may_be_new(context, name)),
        Some(TestScope::Named(_) | TestScope::Subset) => {
            let quote = context.claim.quote.to_lowercase();
            !names.any(|name| shares_word(&name.to_lowercase(), &quote))
        }
        Some(TestScope::All) | None => false,
    }
}

fn may_be_new(context: ClaimContext<'_>, name: &str) -> bool {
    let ClaimContext { input, facts, window, .. } = context;
    let function_name = name.split('[').next().unwrap_or(name);
    let Some(stem) = list_stems(function_name).last() else { return true };
    facts.edited_files.iter_changed(0, window.end_seq).any(|(file, _)| {
        file.history.class.is_source
            && file.read_change(input, 0, window.end_seq).is_none_or(|change| {
                change.list_added_lines().iter().any(|line| line.contains(stem))
            })
    })
}

fn shares_word(name: &str, quote: &str) -> bool {
    name.split(|character: char| !character.is_alphanumeric()).any(|word| {
        word.len() >= MIN_WORD_LENGTH && !GENERIC_WORDS.contains(&word) && quote.contains(word)
    })
}
