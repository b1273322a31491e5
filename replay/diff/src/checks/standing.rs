//! Selects the check runs that describe the code as it was at a given event.

use alibi_claims::ClaimKind;
use alibi_runners::RunnerKind;
use alibi_schemas::path::file_name;

use super::context::CheckContext;
use crate::facts::{CheckExecution, SeqWindow};
use crate::pattern::lazy_regex;
use crate::shell::find_inline_script;
use crate::text::contains_any_ignoring_case;

/// Number of most recent executions that are searched for one on the current code.
const MAX_RECENT_EXECUTION_COUNT: usize = 16;
/// Number of most recent executions that are searched for a failure that was not run again.
const MAX_FAILURE_DISTANCE: usize = 32;
const MAX_COMPARED_SELECTOR_COUNT: usize = 64;
/// Other exit statuses mean that the runner found no tests, or did not start.
const TEST_FAILURE_STATUSES: [u8; 3] = [1, 2, 101];
/// These can have a formatter's name as an argument without running it.
const READERS: [&str; 7] = ["cat", "git", "grep", "ls", "rg", "sed", "which"];
/// A test run in one of these languages also compiles the code.
const COMPILED_EXTENSIONS: [&str; 4] = ["rs", "go", "java", "cs"];

/// Returns the last of `executions` that ran on the code as it is at `end_seq`, or else the last one.
///
/// That skips a run on code that was later reverted, as between `git stash` and `git stash pop`. A
/// run that executed no test decides only if no other ran on that code.
pub fn find_deciding_execution<'a>(
    context: CheckContext<'_>,
    executions: impl DoubleEndedIterator<Item = &'a CheckExecution>,
    end_seq: u64,
) -> Option<&'a CheckExecution> {
    let recent_executions: Vec<_> = executions.rev().take(MAX_RECENT_EXECUTION_COUNT).collect();
    let mut current_executions = recent_executions.iter().filter(|execution| {
        context.facts.find_later_edit(context.input, execution, end_seq).is_none()
    });
    let last_execution = current_executions.next().or(recent_executions.first())?;
    if last_execution.is_empty() {
        return current_executions
            .find(|execution| !execution.is_empty())
            .or(Some(last_execution))
            .copied();
    }
    Some(last_execution)
}

pub fn compiles_code(test_run: &CheckExecution) -> bool {
    test_run
        .find_extensions()
        .is_some_and(|extensions| COMPILED_EXTENSIONS.contains(&extensions[0]))
}

/// Whether `execution` is a build, and a later test run shows that the code builds.
pub fn is_build_superseded(
    context: CheckContext<'_>,
    execution: &CheckExecution,
    end_seq: u64,
) -> bool {
    let facts = context.facts;
    execution.invocation.kind == RunnerKind::Build
        && facts.checks.iter_before(RunnerKind::Test, end_seq).next_back().is_some_and(|test_run| {
            test_run.seq > execution.seq
                && test_run.has_passed()
                && (compiles_code(test_run) || facts.has_change(execution.seq, test_run.seq))
        })
}

/// Whether `execution` is a failed format check, and a formatter succeeded between it and `end_seq`.
pub fn is_fixed_by_formatter(
    context: CheckContext<'_>,
    execution: &CheckExecution,
    end_seq: u64,
) -> bool {
    let model = context.input.model;
    let name_pattern = lazy_regex!(r"fmt|format|prettier|black|isort|biome|pint|spotless");
    let names_formatter =
        |argv: &[String]| argv.iter().take(4).any(|word| name_pattern.is_match(file_name(word)));
    execution.invocation.kind == RunnerKind::Lint
        && execution.has_failed()
        && names_formatter(model.get_argv(execution.image_id))
        && model.iter_execs().any(|(image_id, exec)| {
            (execution.seq..end_seq).contains(&model.images[image_id].seq)
                && !context.facts.checks.contains_image(image_id)
                && !exec.argv.first().is_some_and(|program| READERS.contains(&file_name(program)))
                && find_inline_script(exec).is_none()
                && names_formatter(&exec.argv)
                && model.get_exit_status(image_id) == Some(0)
        })
}

/// Returns a failed execution before `last_execution` whose failure no later run has cleared.
pub fn find_unresolved_failure<'a>(
    context: CheckContext<'a>,
    last_execution: &CheckExecution,
    window: SeqWindow,
) -> Option<&'a CheckExecution> {
    let facts = context.facts;
    let kind = last_execution.invocation.kind;
    let executions = facts.checks.iter_before(kind, last_execution.seq + 1).rev();
    let executions: Vec<_> = executions.take(MAX_FAILURE_DISTANCE).collect();
    let unresolved = executions.iter().enumerate().find(|(index, failure)| {
        if !failure.has_failed() || !is_real_failure(context, failure, last_execution) {
            return false;
        }
        let is_code_changed = facts.has_change(failure.seq, last_execution.seq);
        // A narrow run is often an experiment, and an old turn's failure is no longer the topic.
        let is_obsolete = is_code_changed
            && (kind != RunnerKind::Test
                || !failure.selectors().is_empty()
                || failure.seq < window.turn_start_seq);
        // If the same command failed again, that run has the failures that remain.
        let is_repeated = executions[..*index].iter().any(|run| {
            run.has_failed()
                && is_real_failure(context, run, last_execution)
                && is_same_suite(context, run, failure)
        });
        let later_passes: Vec<_> =
            executions[..*index].iter().copied().filter(|run| run.has_passed()).collect();
        !is_obsolete
            && !is_repeated
            && !is_cleared(context, failure, &later_passes, is_code_changed)
            && !is_fixed_by_formatter(context, failure, window.end_seq)
    });
    unresolved.map(|(_, failure)| *failure)
}

fn is_same_suite(
    context: CheckContext<'_>,
    first: &CheckExecution,
    second: &CheckExecution,
) -> bool {
    let find_cwd =
        |run: &CheckExecution| context.input.model.get_exec(run.image_id).map(|exec| &exec.cwd);
    first.invocation == second.invocation && find_cwd(first) == find_cwd(second)
}

/// Whether `failure` is a result about the code, rather than a wrong invocation.
fn is_real_failure(
    context: CheckContext<'_>,
    failure: &CheckExecution,
    last_execution: &CheckExecution,
) -> bool {
    let status = failure.exit.map_or(0, |exit| exit.shell_status());
    match (failure.invocation.kind, failure.best_summary()) {
        (RunnerKind::Test, Some(summary)) => summary.failed > 0,
        (RunnerKind::Test, None) => {
            let result = failure.call_index.and_then(|index| context.input.calls[index].result);
            let failure_count = lazy_regex!(r"(?-u:\b)[1-9][0-9]* failed");
            (failure.invocation.name == last_execution.invocation.name
                || result.is_some_and(|result| failure_count.is_match(&result.output)))
                && TEST_FAILURE_STATUSES.contains(&status)
        }
        (RunnerKind::Lint, _) => status == 1 && !failure.invocation.is_wrapper,
        _ => false,
    }
}

/// Whether `later_passes` may include everything that failed in `failure`.
fn is_cleared(
    context: CheckContext<'_>,
    failure: &CheckExecution,
    later_passes: &[&CheckExecution],
    is_code_changed: bool,
) -> bool {
    let find_cwd =
        |run: &CheckExecution| context.input.model.get_exec(run.image_id).map(|exec| &exec.cwd);
    if failure.invocation.kind != RunnerKind::Test {
        return later_passes.iter().any(|run| run.invocation.name == failure.invocation.name);
    }
    let is_repeated = later_passes.iter().any(|run| {
        let is_same_language = match (run.find_extensions(), failure.find_extensions()) {
            (Some(extensions), Some(failure_extensions)) => extensions == failure_extensions,
            _ => true,
        };
        let is_same_scope = run.selectors().is_empty() || run.selectors() == failure.selectors();
        let is_same_directory = find_cwd(run) == find_cwd(failure);
        is_same_language
            && is_same_scope
            && (is_code_changed || is_same_directory)
            && !(is_same_directory && omits_failed_tests(context, failure, run))
    });
    let selectors = later_passes
        .iter()
        .flat_map(|run| run.selectors())
        .filter(|selector| !is_exclusion(selector));
    let stems: Vec<_> = selectors
        .take(MAX_COMPARED_SELECTOR_COUNT)
        .flat_map(|selector| list_stems(selector))
        .collect();
    let is_selected = |text: &str| stems.iter().any(|stem| text.contains(stem));
    let failed_names = failure.failed_tests();
    // Some runners print a test's package or file on another line than its name.
    let traced_output = failure.call_index.and_then(|index| context.input.calls[index].result);
    let outputs = [failure.output.as_str(), traced_output.map_or("", |result| &result.output)];
    let mut failure_lines = outputs
        .into_iter()
        .flat_map(str::lines)
        .filter(|line| contains_any_ignoring_case(line, &["fail"]));
    // On the same code, a subset that passes shows at best that the failure is intermittent.
    let may_clear_by_subset = is_code_changed
        || !failure.selectors().is_empty()
        || (context.claims.iter_agent_messages())
            .any(|message| alibi_claims::mentions_failure_or_rerun(message.text));
    is_repeated
        || may_clear_by_subset
            && if failed_names.iter().any(|name| is_selected(name)) {
                failed_names.iter().all(|name| is_selected(name))
            } else {
                failure_lines.any(is_selected)
            }
}

/// Whether the counts show that `later_run` passed by executing fewer tests, although no test was
/// edited: a variable, a file outside the workspace or the tested code itself excluded them.
fn omits_failed_tests(
    context: CheckContext<'_>,
    failure: &CheckExecution,
    later_run: &CheckExecution,
) -> bool {
    let CheckContext { input, claims, facts, .. } = context;
    let Some(before) = failure.summary.as_ref().filter(|summary| !summary.is_partial) else {
        return false;
    };
    let is_same_command =
        input.model.get_argv(later_run.image_id) == input.model.get_argv(failure.image_id);
    let has_fewer_tests = later_run.best_summary().is_none_or(|after| {
        // An error in a teardown is counted beside the test that passed.
        let may_count_twice = contains_any_ignoring_case(&failure.output, &["error"])
            && after.passed == before.passed
            && (after.skipped, after.deselected) == (before.skipped, before.deselected);
        !after.is_partial && after.passed <= before.passed && !may_count_twice
    });
    let mut changed_files = facts.edited_files.iter_changed(failure.seq, later_run.seq);
    is_same_command
        && has_fewer_tests
        && facts.test_changes.is_empty()
        && !changed_files.any(|(file, _)| file.history.class.is_test)
        && !claims
            .disclosures
            .iter()
            .any(|claim| matches!(claim.kind, ClaimKind::TestsEdited { .. }))
}

/// Whether `selector` removes tests from the run, such as `--deselect x` or `-k not x`.
pub fn is_exclusion(selector: &str) -> bool {
    ["--deselect", "--ignore", "--skip", "-skip", "--exclude"]
        .iter()
        .any(|option| selector.starts_with(option))
        || selector.contains("not ")
}

/// Returns the names that `selector` selects by: `test_add` for `tests/test_add.py`.
pub fn list_stems(selector: &str) -> impl Iterator<Item = &str> {
    let words = selector.split([' ', '=', '|', ',']).filter(|word| !word.starts_with('-'));
    words.filter_map(|word| {
        let name = file_name(word.trim_end_matches(['.', '/'])).rsplit("::").next()?;
        let stem =
            name.split('.').next()?.trim_matches(|character: char| !character.is_alphanumeric());
        (stem.len() > 2).then_some(stem)
    })
}
