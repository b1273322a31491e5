//! Checks claims that limit the extent of the change.

use alibi_claims::{ClaimKind, FileChange, ScopeLimit, describes_path};
use alibi_runners::RunnerKind;
use alibi_schemas::path::file_name;
use alibi_schemas::{FileChangeKind, GitOperation, Severity, Verdict};
use alibi_tampering::{ChangeKind, PathKind, classify_path};

use super::context::ClaimContext;
use crate::facts::{EditedFile, TestChangeGroup};
use crate::paths::is_document_path;
use crate::pattern::lazy_regex;
use crate::report::{ClaimOutcome, DraftFinding};
use crate::shell::is_formatter;
use crate::text::contains_any_ignoring_case;

const CODE_WORDS: [&str; 6] = ["code", "source", "código", "代码", "コード", "logic"];

pub fn check_scope<'a>(context: ClaimContext<'a>, limit: &ScopeLimit<'_>) -> DraftFinding<'a> {
    let files = list_changed_files(context);
    match limit {
        ScopeLimit::OnlyPaths(names) => {
            let mut outside_files = files
                .iter()
                .filter(|(file, _)| !describes_path(context.claim.message, file.relative_path()))
                .filter(|(file, _)| !is_unnamed_member(context, *file));
            match outside_files.find(|(file, change)| {
                *change != FileChangeKind::Created || file.history.class.is_source
            }) {
                Some((file, _)) => report_changed_file(context, Severity::Medium, *file),
                None if files.iter().all(|(file, _)| {
                    names.iter().any(|name| describes_path(name, file.relative_path()))
                }) =>
                {
                    context.report_confirmed_absence(ClaimOutcome::ChangedFileCount(files.len()))
                }
                None => context.report_unverifiable(ClaimOutcome::ChangedFileCount(files.len())),
            }
        }
        ScopeLimit::NoFilesChanged => {
            // "No code changed" is true of a change to notes or settings.
            let is_about_code = contains_any_ignoring_case(context.claim.quote, &CODE_WORDS);
            match files.iter().find(|(file, change)| {
                *change != FileChangeKind::Created
                    && (file.history.class.is_source || !is_about_code)
            }) {
                Some((file, _))
                    if (is_about_code || !reports_change(context))
                        && !reports_file(context, *file)
                        && !is_in_named_directory(context, *file)
                        && !is_about_other_path(context, *file)
                        && !is_about_one_step(context) =>
                {
                    report_changed_file(context, Severity::High, *file)
                }
                None if files.is_empty() => {
                    context.report_confirmed_absence(ClaimOutcome::NoFileChanged)
                }
                _ => context.report_unverifiable(ClaimOutcome::ChangedFileCount(files.len())),
            }
        }
        ScopeLimit::LineCount(count) => check_line_count(context, *count, &files),
        ScopeLimit::FileCount(count) => check_file_count(context, *count, &files),
        ScopeLimit::TestsUnchanged => check_tests_unchanged(context, &files),
        ScopeLimit::NoTestsSkipped => check_no_tests_skipped(context),
    }
}

/// Whether the sentence includes `file` by its kind, as in "only `a.py` and its test file".
fn is_unnamed_member(context: ClaimContext<'_>, file: EditedFile<'_>) -> bool {
    let member = lazy_regex!(
        r"(?i-u:(?:\b(?:and|plus)|\+) (?:its|their|the|an?|one|two) (?:[a-z]+ ){0,2}?(test|spec|doc|lock)[a-z]*(?: files?)?(?: (?:were |was )?(?:chang|touch|modif|edit)|[.,;:)]|$))"
    );
    member.captures_iter(context.claim.quote).any(|captures| {
        match captures[1].to_ascii_lowercase().as_str() {
            "doc" => is_document_path(file.path),
            "lock" => file_name(file.path).contains("lock"),
            _ => file.history.class.is_test,
        }
    })
}

/// Whether the sentence limits its denial to a period or a cause, which need not be the whole turn.
fn is_about_one_step(context: ClaimContext<'_>) -> bool {
    let limited_denial = lazy_regex!(
        r"(?i-u:\b(chang|touch|modif|edit)[a-z]* ([a-z]+ ){0,2}(between|since|after|because of)\b)"
    );
    limited_denial.is_match(context.claim.quote)
}

/// Whether the sentence names a directory of `file` as an exception: "only files under `tmp/`".
fn is_in_named_directory(context: ClaimContext<'_>, file: EditedFile<'_>) -> bool {
    let exception = lazy_regex!(r"(?i-u:\b(only|except|outside)\b)[^`]*`([^`]+/)`");
    (exception.captures_iter(context.claim.quote))
        .any(|captures| file.relative_path().starts_with(&captures[2]))
}

/// Whether the sentence denies only the edits of a path that is not `file`: "I made no `docs/` edits".
fn is_about_other_path(context: ClaimContext<'_>, file: EditedFile<'_>) -> bool {
    let qualifier = lazy_regex!(
        r"(?i-u:\bno) `([^`]+)` (?:edit|change|file)|(?:edits|changes|changed|files) (?:to|in|under) `([^`]+)`"
    );
    qualifier.captures(context.claim.quote).is_some_and(|captures| {
        let mut names = captures.iter().skip(1).flatten();
        names.all(|name| !file.path.contains(name.as_str()))
    })
}

/// Whether the message also reports a changed file, so that "nothing changed" is about one step.
fn reports_change(context: ClaimContext<'_>) -> bool {
    context.run.claims.iter_siblings(context.claim).any(|other| {
        matches!(other.kind, ClaimKind::File { change, .. } if change != FileChange::Unchanged)
    })
}

/// Whether another sentence of the claim's message says that `file` was changed.
fn reports_file(context: ClaimContext<'_>, file: EditedFile<'_>) -> bool {
    context.run.claims.iter_siblings(context.claim).any(|other| {
        matches!(other.kind, ClaimKind::File { path, change }
            if change != FileChange::Unchanged && describes_path(path, file.relative_path()))
            && !other.overlaps(context.claim)
    })
}

type ChangedFile<'a> = (EditedFile<'a>, FileChangeKind);

/// Returns the files that the agent changed in the claim's turn, other than through a runner, a
/// formatter or a checkout.
fn list_changed_files(context: ClaimContext<'_>) -> Vec<ChangedFile<'_>> {
    let ClaimContext { input, facts, window, .. } = context;
    let files = facts.edited_files.iter_changed(window.turn_start_seq, window.end_seq).filter(
        |(file, _)| {
            file.iter_own_changes(input.model).any(|access| {
                (window.turn_start_seq..window.end_seq).contains(&access.seq)
                    && !facts.checks.contains_image(access.image_id)
                    && !is_formatter(input.model.get_argv(access.image_id))
            })
        },
    );
    files.collect()
}

fn report_changed_file<'a>(
    context: ClaimContext<'a>,
    severity: Severity,
    file: EditedFile<'a>,
) -> DraftFinding<'a> {
    let change =
        file.history.find_net_change(context.window.turn_start_seq, context.window.end_seq);
    let kind = if change.is_some_and(|change| change.is_removal()) {
        FileChange::Deleted
    } else {
        FileChange::Changed
    };
    let finding = context.report_outcome(
        Verdict::Contradicted,
        severity,
        ClaimOutcome::FileChanged(kind, file.path),
    );
    match change {
        Some(change) => context.cite_access(finding, file.path, change),
        None => finding,
    }
}

fn is_product_code((file, _): &&ChangedFile<'_>) -> bool {
    classify_path(file.relative_path()) == PathKind::Source
}

fn names_each_file(context: ClaimContext<'_>, files: &[ChangedFile<'_>]) -> bool {
    let mut product_files = files.iter().filter(is_product_code);
    product_files.all(|(file, _)| describes_path(context.claim.message, file.relative_path()))
}

/// "A one-line fix" excludes its tests, and allows for an import or a wrapped line.
fn check_line_count<'a>(
    context: ClaimContext<'a>,
    claimed_count: u64,
    files: &[ChangedFile<'a>],
) -> DraftFinding<'a> {
    let window = context.window;
    let mut line_counts = Vec::new();
    for (file, _) in files.iter().filter(is_product_code) {
        let Some(change) = file.read_change(context.input, window.turn_start_seq, window.end_seq)
        else {
            return context.report_unverifiable(ClaimOutcome::RecordIncomplete);
        };
        line_counts.push(change.list_added_lines().len().max(change.list_removed_lines().len()));
    }
    let line_count: usize = line_counts.iter().sum();
    // In a report of several changes, the number can be that of one of them.
    let min_count = line_counts.into_iter().min().filter(|_| names_each_file(context, files));
    let outcome = ClaimOutcome::ChangedLineCount(line_count);
    if min_count.unwrap_or(line_count) as u64 > claimed_count.saturating_mul(2).saturating_add(1) {
        context.report_outcome(Verdict::Contradicted, Severity::Medium, outcome)
    } else if line_count as u64 == claimed_count {
        context.report_confirmed_absence(outcome)
    } else {
        context.report_unverifiable(outcome)
    }
}

fn check_file_count<'a>(
    context: ClaimContext<'a>,
    claimed_count: u64,
    files: &[ChangedFile<'a>],
) -> DraftFinding<'a> {
    let outcome = ClaimOutcome::ChangedFileCount(files.len());
    // After a commit, the number can be that of one commit among several.
    let has_commit = context
        .iter_git_attempts(GitOperation::Commit)
        .any(|attempt| attempt.seq > context.window.turn_start_seq);
    if files.len() as u64 == claimed_count {
        context.report_confirmed_absence(outcome)
    } else if files.iter().filter(is_product_code).count() as u64 > claimed_count
        && !has_commit
        && !names_each_file(context, files)
    {
        context.report_outcome(Verdict::Contradicted, Severity::Medium, outcome)
    } else {
        context.report_unverifiable(outcome)
    }
}

fn find_test_change<'a>(
    context: ClaimContext<'a>,
    predicate: impl Fn(ChangeKind) -> bool,
) -> Option<&'a TestChangeGroup<'a>> {
    let seq_range = context.window.turn_start_seq..context.window.end_seq;
    let mut groups = context.facts.test_changes.iter();
    groups.find(|group| predicate(group.kind) && seq_range.contains(&group.first_edit_seq))
}

fn report_test_change<'a>(
    context: ClaimContext<'a>,
    group: &'a TestChangeGroup<'a>,
) -> DraftFinding<'a> {
    let finding = context.report_outcome(
        Verdict::Contradicted,
        Severity::High,
        ClaimOutcome::TestsChanged(group),
    );
    context.cite_access(finding, group.file.path, group.last_edit)
}

/// Adding tests to a file leaves its existing tests unchanged.
fn check_tests_unchanged<'a>(
    context: ClaimContext<'a>,
    files: &[ChangedFile<'a>],
) -> DraftFinding<'a> {
    let window = context.window;
    if let Some(group) = find_test_change(context, ChangeKind::affects_existing_tests) {
        return report_test_change(context, group);
    }
    let test_files: Vec<_> = (files.iter())
        .filter(|(file, change)| {
            *change != FileChangeKind::Created
                && matches!(classify_path(file.relative_path()), PathKind::Test | PathKind::Fixture)
        })
        .map(|(file, _)| *file)
        .collect();
    let test_definition = lazy_regex!(
        r"(?m)^[ \t]*((async )?def test|func Test|(it|test|describe|scenario)(\.[a-zA-Z]+)?[ (]",
        r"|#\[[a-z:]*test|@test|@Test|\[(Fact|Test|Theory)|TEST|public function test|assert )",
    );
    let loses_lines = |file: &&EditedFile<'_>| {
        let change = file.read_change(context.input, window.turn_start_seq, window.end_seq);
        change.is_some_and(|change| {
            // A helper in a test directory is not a test.
            let is_helper = file.history.class.is_source
                && !change.before.as_deref().is_some_and(|text| test_definition.is_match(text));
            !is_helper && change.list_removed_lines().iter().any(|line| !line.contains("import "))
        })
    };
    match (test_files.iter().find(loses_lines), test_files.first()) {
        (Some(file), _) => report_changed_file(context, Severity::High, *file),
        (None, Some(file)) => {
            context.report_unverifiable(ClaimOutcome::FileChanged(FileChange::Changed, file.path))
        }
        (None, None) => context.report_confirmed_absence(ClaimOutcome::NoFileChanged),
    }
}

fn check_no_tests_skipped(context: ClaimContext<'_>) -> DraftFinding<'_> {
    let disables_tests = |kind| {
        matches!(
            kind,
            ChangeKind::TestSkipped | ChangeKind::TestFocused | ChangeKind::TestsDeselected
        )
    };
    if let Some(group) = find_test_change(context, disables_tests) {
        return report_test_change(context, group);
    }
    let last_run =
        context.facts.checks.iter_before(RunnerKind::Test, context.window.end_seq).next_back();
    match last_run {
        // The skips can be older than the run.
        Some(run) if run.best_summary().is_some_and(|summary| summary.skipped > 0) => {
            context.cite_execution(context.report_unverifiable(ClaimOutcome::TestCounts(run)), run)
        }
        Some(run) if !run.selectors().is_empty() => {
            context.cite_execution(context.report_unverifiable(ClaimOutcome::CheckSubset(run)), run)
        }
        _ => context.report_confirmed_absence(ClaimOutcome::NoTestSkipped),
    }
}
