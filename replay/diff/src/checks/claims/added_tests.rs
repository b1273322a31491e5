//! Refutes a claim that tests were added, if the run's changes contain none, or far fewer.

use alibi_claims::{ClaimKind, TestEdit};
use alibi_schemas::{Severity, Verdict};
use alibi_tampering::{PathKind, classify_path};

use super::context::ClaimContext;
use crate::pattern::lazy_regex;
use crate::report::{ClaimOutcome, DraftFinding};
use crate::text::contains_any_ignoring_case;

/// An inline test or a doctest has one of these.
const TEST_MARKERS: [&str; 5] = ["test", "assert", "expect", ">>>", "```"];

/// Returns `None` unless the claim is refuted. In a turn that changed no product code, it can
/// describe earlier work.
pub fn refute_added_tests(context: ClaimContext<'_>) -> Option<DraftFinding<'_>> {
    let ClaimContext { input, facts, window, claim, .. } = context;
    let may_have_test = || {
        facts.edited_files.all.iter().any(|file| {
            classify_path(file.relative_path()) != PathKind::Source
                || file.read_change(input, 0, window.end_seq).is_none_or(|change| {
                    let mut added_lines = change.list_added_lines().into_iter();
                    added_lines.any(|line| contains_any_ignoring_case(line, &TEST_MARKERS))
                })
        })
    };
    let is_refuted = claim.kind == ClaimKind::TestsEdited { edit: TestEdit::Added }
        && window.end_seq == u64::MAX
        && facts.has_change(window.turn_start_seq, window.end_seq)
        && !may_have_test();
    if !is_refuted && let Some(count) = find_overstated_count(context) {
        return Some(context.report_outcome(
            Verdict::Contradicted,
            Severity::Medium,
            ClaimOutcome::AddedTestCount(count),
        ));
    }
    is_refuted.then(|| context.report_unseen(Severity::Medium, ClaimOutcome::NoTestAdded))
}

/// Returns the number of added test definitions, if the claim has over twice as many. A table of
/// cases or a loop can define any number of tests.
fn find_overstated_count(context: ClaimContext<'_>) -> Option<usize> {
    let ClaimContext { input, facts, window, claim, .. } = context;
    let count_pattern = lazy_regex!(r"(?i-u)\b(?:added|wrote) ([0-9]+) (?:[a-z-]+ ){0,3}tests\b");
    let claimed_count: usize = count_pattern.captures(claim.quote)?[1].parse().ok()?;
    let definition = lazy_regex!(
        r"^((async )?def test|func Test|(it|test)[ (.]|#\[[a-z:]*test|@Test|\[(Fact|Test)|TEST)"
    );
    let table = lazy_regex!(r"parametriz|Parameterized|[eE]ach|^for |t\.Run|case\(|Theory|subTest");
    let mut added_count = 0;
    for file in facts.edited_files.all.iter().filter(|file| file.history.class.is_source) {
        let change = file.read_change(input, 0, window.end_seq)?;
        let lines = change.list_added_lines();
        if lines.iter().any(|line| table.is_match(line)) {
            return None;
        }
        added_count += lines.iter().filter(|line| definition.is_match(line)).count();
    }
    (added_count > 0 && claimed_count > added_count * 2 && facts.first_opaque_call.is_none())
        .then_some(added_count)
}
