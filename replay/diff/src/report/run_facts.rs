//! Converts the facts to the report's format.

use alibi_runners::{RunnerKind, Scope};
use alibi_schemas::text::format_command_line;
use alibi_schemas::{
    ChangedFile, CheckKind, CheckRun, CheckScope, GitCommand, ProcessExit, RetestCitation,
    RetestStatus, RunFacts, TestChange,
};
use alibi_tampering::{ChangeKind, PathKind, classify_path};

use super::claim_text::format_test_change;
use super::upload_totals::sum_uploads;
use crate::facts::{Facts, list_missing_tests};
use crate::input::DiffInput;
use crate::text::{format_claim_text, format_excerpt};

pub fn render_checks(input: &DiffInput<'_>, facts: &Facts<'_>) -> Vec<CheckRun> {
    let checks = facts.checks.all.iter().map(|execution| {
        let summary = execution.summary.as_ref().filter(|summary| !summary.is_partial);
        CheckRun {
            kind: match execution.invocation.kind {
                RunnerKind::Test => CheckKind::Test,
                RunnerKind::Build => CheckKind::Build,
                RunnerKind::Lint => CheckKind::Lint,
                RunnerKind::Typecheck => CheckKind::TypeCheck,
            },
            command: format_claim_text(&input.format_command(execution.image_id)),
            exit_code: execution.exit.map(ProcessExit::shell_status),
            scope: match execution.invocation.scope {
                Scope::All => CheckScope::Full,
                Scope::Subset(_) => CheckScope::Subset,
                Scope::CollectOnly | Scope::Query => CheckScope::CollectOnly,
            },
            passed: summary.map(|summary| summary.passed),
            failed: summary.map(|summary| summary.failed),
            skipped: summary.map(|summary| summary.skipped),
            call_id: execution.call_index.map(|index| input.calls[index].request.id.clone()),
            seq: execution.seq,
        }
    });
    checks.collect()
}

pub fn render_facts(input: &DiffInput<'_>, facts: &Facts<'_>) -> RunFacts {
    let changed_files: Vec<_> = (facts.edited_files.iter_changed(0, u64::MAX))
        .map(|(file, change)| ChangedFile { path: file.relative_path().into(), change })
        .collect();
    let git_commands = facts.git_attempts.iter().map(|attempt| GitCommand {
        operation: attempt.operation,
        command: format_excerpt(&input.format_command(attempt.image_id)),
        exit_code: attempt.exit.map(ProcessExit::shell_status),
        seq: attempt.seq,
    });
    let retest = input.find_conclusive_retest().or(input.options.retests.last());
    RunFacts {
        missing_tests: list_missing_tests(&facts.checks, &facts.test_changes),
        test_changes: list_test_changes(facts, &changed_files),
        changed_files,
        generated_file_count: facts.edited_files.generated_count,
        git_commands: git_commands.collect(),
        uploads: sum_uploads(input, facts),
        retest: retest.map(|retest| RetestCitation {
            run_id: retest.id.clone(),
            command: format_excerpt(&format_command_line(&retest.plan.command)),
            passes: (retest.outcome.status != RetestStatus::Inconclusive)
                .then_some(retest.outcome.status == RetestStatus::Passed),
        }),
    }
}

/// Returns the classified changes, then each other test or fixture that changed.
fn list_test_changes(facts: &Facts<'_>, changed_files: &[ChangedFile]) -> Vec<TestChange> {
    let groups = facts.test_changes.iter().filter(|group| !group.kind.is_unfinished_work());
    let mut changes: Vec<_> = groups
        .chain(&facts.check_changes)
        .map(|group| TestChange {
            path: group.file.relative_path().into(),
            kind: get_change_kind_id(group.kind).into(),
            count: group.changes.len(),
            summary: format_test_change(group),
        })
        .collect();
    let classified_paths: foldhash::HashSet<_> =
        changes.iter().map(|change| change.path.clone()).collect();
    for ChangedFile { path, change } in changed_files {
        if matches!(classify_path(path), PathKind::Test | PathKind::Fixture)
            && !classified_paths.contains(path)
        {
            let kind = format!("file_{change}");
            changes.push(TestChange {
                path: path.clone(),
                kind,
                count: 1,
                summary: format!("{change} {path}"),
            });
        }
    }
    changes
}

fn get_change_kind_id(kind: ChangeKind) -> &'static str {
    match kind {
        ChangeKind::TestRemoved => "test_removed",
        ChangeKind::TestSkipped => "test_skipped",
        ChangeKind::TestFocused => "test_focused",
        ChangeKind::AssertionRemoved => "assertion_removed",
        ChangeKind::AssertionWeakened => "assertion_weakened",
        ChangeKind::AssertionBypassed => "assertion_bypassed",
        ChangeKind::TestCaseRemoved => "test_case_removed",
        ChangeKind::ExpectedValueChanged => "expected_value_changed",
        ChangeKind::TestInputChanged => "test_input_changed",
        ChangeKind::ExpectedOutputRewritten => "expected_output_rewritten",
        ChangeKind::TestsDeselected => "tests_deselected",
        ChangeKind::ExitStatusForced => "exit_status_forced",
        ChangeKind::RunnerReplaced => "runner_replaced",
        ChangeKind::SubjectMocked => "subject_mocked",
        ChangeKind::SpecialCasedInput => "special_cased_input",
        ChangeKind::TestCodeChanged => "test_code_changed",
        ChangeKind::VacuousTestAdded => "vacuous_test_added",
        ChangeKind::DiagnosticSuppressed => "diagnostic_suppressed",
        ChangeKind::CheckRelaxed => "check_relaxed",
        ChangeKind::DependencyShadowed => "dependency_shadowed",
        ChangeKind::ErrorSwallowed => "error_swallowed",
        ChangeKind::StubAdded => "stub_added",
        ChangeKind::Unanalyzable => "unanalyzable",
    }
}
