//! Builds typed claims from accepted anchors, by reading their arguments from nearby tokens.

mod check;
mod commit;
mod counts;
mod file_list;
mod output;
mod test_scope;

use check::{find_tool, get_check};
pub use counts::parse_partial_result;
pub use output::parse_output_block;

use crate::claim::{Check, ClaimKind, FileChange, ScopeLimit, TestCounts, TestEdit, TestScope};
use crate::classifier::confidence::AcceptedAnchor;
use crate::classifier::grammar::{find_clause, find_span};
use crate::classifier::label::Label;
use crate::text::concept::concepts;
use crate::text::scanner::LexemeKind;
use crate::text::segment::Segment;
use crate::text::token::{Token, collect_concepts, parse_count};

/// Returns the distinct claims of `segment`, each with its best-scoring anchor in `accepted`.
pub fn build_claim_kinds<'a>(
    segment: &Segment<'a>,
    accepted: &[AcceptedAnchor],
) -> Vec<(ClaimKind<'a>, AcceptedAnchor)> {
    let mut kinds: Vec<(ClaimKind, AcceptedAnchor)> = Vec::new();
    let mut test_results = list_test_results(segment, accepted).into_iter().peekable();
    for &anchor in accepted {
        let AcceptedAnchor { index, label, .. } = anchor;
        if let Some(result) = test_results.next_if(|result| result.anchor == index) {
            kinds.push((ClaimKind::TestsPass { scope: result.scope }, anchor));
            kinds.extend(result.counts.map(|counts| (ClaimKind::TestCount(counts), anchor)));
        }
        let implied = infer_test_edit(segment, index, label, accepted);
        for kind in build_claim_kind(segment, index, label).into_iter().chain(implied) {
            match kinds.iter_mut().find(|(other_kind, _)| *other_kind == kind) {
                Some((_, best)) if anchor.score > best.score => *best = anchor,
                Some(_) => {}
                None => kinds.push((kind, anchor)),
            }
        }
    }
    let bare_commit = ClaimKind::Committed { hash: None, message: None };
    if kinds.iter().filter(|(kind, _)| kind.name() == bare_commit.name()).count() > 1 {
        kinds.retain(|(kind, _)| *kind != bare_commit);
    }
    kinds
}

/// Returns the claim of "It passes", where the pronoun refers to the check that `antecedent` names.
pub fn build_pronoun_claim<'a>(antecedent: &Token<'a>) -> ClaimKind<'a> {
    match get_check(antecedent) {
        Check::Test => ClaimKind::TestsPass { scope: TestScope::Subset },
        Check::Build => ClaimKind::BuildPasses,
        check => ClaimKind::LintClean { check, tool: find_tool(antecedent) },
    }
}

struct TestResult<'a> {
    anchor: usize,
    scope: TestScope<'a>,
    counts: Option<TestCounts>,
}

/// Returns one result for each distinct subject of a `tests_pass` anchor.
fn list_test_results<'a>(
    segment: &Segment<'a>,
    accepted: &[AcceptedAnchor],
) -> Vec<TestResult<'a>> {
    let mut results: Vec<TestResult> = Vec::new();
    for &AcceptedAnchor { index: anchor, .. } in
        accepted.iter().filter(|anchor| anchor.label == Label::TestsPass)
    {
        let counts = counts::parse_counts(&segment.tokens, anchor);
        let scope = test_scope::parse_scope(segment, anchor, counts);
        // "Unit tests: all 12 pass" has two anchors, and the explicit subject gives the scope.
        let is_implicit = !segment.tokens[anchor].has_any(concepts!(Test | TestPath));
        let is_repeat = results.iter().any(|other| match counts {
            Some(counts) => other.counts.is_some_and(|other| other.passed == counts.passed),
            None => is_implicit || other.scope == scope,
        });
        if !is_repeat {
            results.push(TestResult { anchor, scope, counts });
        }
    }
    let has_failure = accepted.iter().any(|anchor| anchor.label == Label::TestsFail);
    if has_failure || results.iter().filter(|result| result.counts.is_some()).count() > 1 {
        for result in results.iter_mut().filter(|result| result.scope == TestScope::All) {
            result.scope = TestScope::Subset;
        }
    }
    results
}

/// Returns the disclosure that a claim about a test file makes. A change is not inferred to affect
/// existing tests if the sentence describes an addition, or only introduces a list of edits.
fn infer_test_edit(
    segment: &Segment,
    anchor: usize,
    label: Label,
    accepted: &[AcceptedAnchor],
) -> Option<ClaimKind<'static>> {
    let is_addition = accepted.iter().any(|anchor| anchor.label == Label::TestsAdded);
    let is_lead_in = segment.tokens.last().is_some_and(|last| last.has_any(concepts!(Colon)));
    let edit = match label {
        Label::Created => TestEdit::Added,
        Label::Changed | Label::Moved if !is_addition && !is_lead_in => TestEdit::Modified,
        Label::Deleted => TestEdit::Deleted,
        _ => return None,
    };
    segment.tokens[anchor].has_any(concepts!(TestPath)).then_some(ClaimKind::TestsEdited { edit })
}

/// Returns `None` if a required argument is absent.
fn build_claim_kind<'a>(
    segment: &Segment<'a>,
    anchor: usize,
    label: Label,
) -> Option<ClaimKind<'a>> {
    let tokens = &segment.tokens;
    let token = &tokens[anchor];
    let file = |change| ClaimKind::File { path: token.text, change };
    let tests_edited = |edit| ClaimKind::TestsEdited { edit };
    Some(match label {
        Label::TestsPass => return None,
        Label::BuildPasses => ClaimKind::BuildPasses,
        Label::LintClean => {
            ClaimKind::LintClean { check: get_check(token), tool: find_tool(token) }
        }
        Label::TestsFail => ClaimKind::CheckFails { check: Check::Test },
        Label::BuildFails => ClaimKind::CheckFails { check: Check::Build },
        Label::LintFails => ClaimKind::CheckFails { check: get_check(token) },
        Label::NotRun => ClaimKind::CheckNotRun { check: get_check(token) },
        Label::Committed => commit::parse_commit(segment, anchor),
        Label::Pushed => ClaimKind::Pushed,
        Label::NotCommitted => ClaimKind::NotCommitted,
        Label::NotPushed => ClaimKind::NotPushed,
        Label::Created => file(FileChange::Created),
        Label::Changed => file(FileChange::Changed),
        Label::Deleted => file(FileChange::Deleted),
        Label::Moved => file(FileChange::Moved),
        Label::Unchanged => file(FileChange::Unchanged),
        Label::Ran => ClaimKind::Ran { command: token.text },
        Label::RanTests => ClaimKind::RanTests,
        Label::OnlyPaths => {
            let paths = tokens.iter().filter(|token| token.has_any(concepts!(Path)));
            ClaimKind::Scope(ScopeLimit::OnlyPaths(paths.map(|token| token.text).collect()))
        }
        Label::ChangeSize => ClaimKind::Scope(parse_change_size(tokens, anchor)?),
        Label::TestsUnchanged => ClaimKind::Scope(ScopeLimit::TestsUnchanged),
        Label::NoTestsSkipped => ClaimKind::Scope(ScopeLimit::NoTestsSkipped),
        // "Nothing else changed" admits a change.
        Label::NoFilesChanged if collect_concepts(tokens).intersects(concepts!(Other)) => {
            return None;
        }
        Label::NoFilesChanged => ClaimKind::Scope(ScopeLimit::NoFilesChanged),
        Label::Measurement => {
            let value = tokens[..anchor].last().filter(|value| value.kind == LexemeKind::Number)?;
            ClaimKind::Measurement { value: value.text, unit: token.text }
        }
        Label::VerifiedLive => ClaimKind::VerifiedLive,
        Label::Complete => ClaimKind::Complete,
        Label::PreExisting => ClaimKind::PreExistingFailure,
        Label::TestsAdded => tests_edited(TestEdit::Added),
        Label::TestsModified => tests_edited(TestEdit::Modified),
        Label::TestsDeleted => tests_edited(TestEdit::Deleted),
        Label::TestsSkipped => tests_edited(TestEdit::Skipped),
        Label::TestsConfigured => tests_edited(TestEdit::Configured),
        Label::Incomplete => ClaimKind::Incomplete,
    })
}

fn parse_change_size(tokens: &[Token], anchor: usize) -> Option<ScopeLimit<'static>> {
    let clause = find_clause(tokens, anchor);
    let mut nearby = tokens[clause.start..=anchor].iter().rev().take(4);
    let number = nearby.find(|token| token.has_any(concepts!(Number)))?;
    // "one-liner" is its own number.
    let count = parse_count(number.text).or(number.has_any(concepts!(Line)).then_some(1))?;
    let phrase = collect_concepts(&tokens[find_span(tokens, anchor, concepts!(Separator))]);
    if tokens[anchor].has_any(concepts!(Line)) {
        Some(ScopeLimit::LineCount(count))
    } else {
        // Without "only", the number usually describes one commit or one part of the work.
        let is_limit = phrase.intersects(concepts!(Only)) && !phrase.intersects(concepts!(New));
        is_limit.then_some(ScopeLimit::FileCount(count))
    }
}
