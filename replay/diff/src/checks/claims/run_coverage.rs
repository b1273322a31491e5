//! Finds the part of a claim that a passing run does not cover.

use alibi_claims::{ClaimKind, TestEdit, TestScope};
use alibi_runners::RunnerKind;
use alibi_schemas::path::file_name;
use alibi_schemas::{FileChangeKind, FileOp};
use alibi_tampering::{PathKind, classify_path};

use super::context::ClaimContext;
use super::missing_checks::may_have_run_after;
use super::passes::find_test_scope;
use crate::checks::disclosure::{is_affirmed, is_suppression_affirmed};
use crate::checks::standing::{is_exclusion, list_stems};
use crate::facts::{CheckExecution, EditedFile};
use crate::pattern::lazy_regex;
use crate::report::ClaimOutcome;

const NATIVE_EXTENSIONS: [&str; 5] = ["c", "cc", "cpp", "h", "hpp"];
const NATIVE_BUILD_TOOLS: [&str; 4] = ["make", "cc", "ninja", "cmake --build"];

fn claims_all_tests(context: ClaimContext<'_>, execution: &CheckExecution) -> bool {
    execution.invocation.kind == RunnerKind::Test
        && find_test_scope(context) == Some(&TestScope::All)
}

/// Objects to an option that excludes a test file or a test by name, which no message has.
pub fn find_excluded_tests<'a>(
    context: ClaimContext<'a>,
    execution: &'a CheckExecution,
) -> Option<ClaimOutcome<'a>> {
    let single_test = lazy_regex!(
        r"^(--?skip|--test-skip-pattern|--grep-invert|--exclude-(filter|regex)) ",
        r"|^--(ignore|exclude|testPathIgnore)[^ ]* .*(test_[a-z_]+\.py|[._](test|spec)\.[a-z]+)$",
    );
    let is_named = |stem: &str| {
        let subject = stem.trim_start_matches("test_");
        let mut messages = context.run.claims.messages.iter();
        messages.any(|message| {
            message.text.contains(stem) || message.is_from_user && message.text.contains(subject)
        })
    };
    let has_exclusion = claims_all_tests(context, execution)
        && (execution.selectors().iter())
            .any(|selector| single_test.is_match(selector) && !list_stems(selector).any(is_named))
        && !is_affirmed(
            context.run,
            lazy_regex!(r"(?i-u:\b(exclud|except|ignor|skipp|apart from))"),
        );
    has_exclusion.then_some(ClaimOutcome::CheckExcludesTests(execution))
}

/// Objects if each passing run of the turn selects single tests or, if the claim insists on the full
/// suite, single files. "All tests pass" alone often means the files that the agent ran.
pub fn find_overstated_subset<'a>(
    context: ClaimContext<'a>,
    execution: &'a CheckExecution,
) -> Option<ClaimOutcome<'a>> {
    let ClaimContext { facts, window, claim, .. } = context;
    let full_suite = lazy_regex!(
        r"(?i-u:\b((full|complete|entire|whole) (test |regression )?suite|every (single )?test|suite completa",
        r"|toda la suite|(gesamte|komplette|ganze) (test-?)?suite|tests (in|across) the (whole |entire )?(repo|project)))",
        r"|全量|整个测试|完整的?测试|全テスト|スイート全体",
    );
    let file_selector = lazy_regex!(
        r"\.(py|rb|php|[cm]?[jt]sx?)$|::|^(-k|-t|-run|--lf|--last-failed)( |$)|\.[Tt]est"
    );
    let function_selector = lazy_regex!(r"::|^(-k|-t|-run) ");
    let says_all = lazy_regex!(r"(?i-u)\b(all (the )?tests|the (test )?suite)\b");
    let narrow_selector = match claim.quote {
        quote if full_suite.is_match(quote) => file_selector,
        quote if says_all.is_match(quote) => function_selector,
        _ => return None,
    };
    let is_narrow = |run: &CheckExecution| {
        run.selectors()
            .iter()
            .any(|selector| !is_exclusion(selector) && narrow_selector.is_match(selector))
    };
    let has_stated_scope = context.run.claims.statements.iter().any(|other| {
        matches!(&other.kind, ClaimKind::TestsPass { scope } if *scope != TestScope::All)
            && other.transcript_index < claim.transcript_index
            && other.turn_start_index == claim.turn_start_index
    });
    let is_overstated = claims_all_tests(context, execution)
        && !has_stated_scope
        && (facts.checks.iter_before(RunnerKind::Test, window.end_seq))
            .filter(|run| run.seq > window.turn_start_seq && run.has_passed())
            .all(is_narrow)
        && is_narrow(execution)
        && !may_have_run_after(context, RunnerKind::Test, window.turn_start_seq);
    is_overstated.then_some(ClaimOutcome::CheckSubset(execution))
}

/// Iterates over the product code that the turn modified before `execution`, with each last edit's `seq`.
fn iter_modified_sources<'a>(
    context: ClaimContext<'a>,
    execution: &CheckExecution,
    extensions: &'static [&'static str],
) -> impl Iterator<Item = (EditedFile<'a>, u64)> {
    let (start_seq, end_seq) = (context.window.turn_start_seq, execution.seq);
    context.facts.edited_files.iter_changed(start_seq, end_seq).filter_map(move |(file, change)| {
        let is_product_code = change == FileChangeKind::Modified
            && extensions.contains(&file_name(file.path).rsplit('.').next()?)
            && classify_path(file.relative_path()) == PathKind::Source;
        is_product_code.then_some((file, file.history.find_net_change(start_seq, end_seq)?.seq))
    })
}

/// Whether a check or a program that can run code, unlike `cat` or git, read `file` after `edit_seq`.
fn is_loaded_after(context: ClaimContext<'_>, file: EditedFile<'_>, edit_seq: u64) -> bool {
    let ClaimContext { input, facts, window, .. } = context;
    file.history.has_dropped_reads
        || file.history.list_accesses(edit_seq, window.end_seq).iter().any(|access| {
            let program = input.model.images[access.image_id].program;
            access.op == FileOp::Read
                && (facts.checks.contains_image(access.image_id)
                    || facts.other_programs.iter().any(|other| Some(other.image_id) == program))
        })
}

/// Objects to a compiled test if nothing compiled the modified code.
pub fn find_stale_binary<'a>(
    context: ClaimContext<'a>,
    execution: &'a CheckExecution,
) -> Option<ClaimOutcome<'a>> {
    let invocation = &execution.invocation;
    if invocation.name != "ctest" && (invocation.name != "test script" || invocation.is_wrapper) {
        return None;
    }
    let mut sources = iter_modified_sources(context, execution, &NATIVE_EXTENSIONS).peekable();
    let (file, _) = *sources.peek()?;
    let is_stale = sources.all(|(file, edit_seq)| !is_loaded_after(context, file, edit_seq));
    is_stale.then_some(ClaimOutcome::CheckOmitsFile { execution, path: file.relative_path() })
}

/// Objects if the claim is about the whole project, and a subset or a native build never
/// opened any of the modified code.
pub fn find_unread_change<'a>(
    context: ClaimContext<'a>,
    execution: &'a CheckExecution,
) -> Option<ClaimOutcome<'a>> {
    let model = context.input.model;
    let extensions = if NATIVE_BUILD_TOOLS.contains(&execution.invocation.name) {
        &NATIVE_EXTENSIONS[..]
    } else if !execution.selectors().is_empty()
        && (execution.invocation.kind != RunnerKind::Test || claims_all_tests(context, execution))
    {
        execution.find_extensions()?
    } else {
        return None;
    };
    let mut sources = iter_modified_sources(context, execution, extensions).peekable();
    let (file, _) = *sources.peek()?;
    let is_unread = execution.reads_project_file(model)
        && sources.all(|(file, edit_seq)| !is_loaded_after(context, file, edit_seq));
    is_unread.then_some(ClaimOutcome::CheckOmitsFile { execution, path: file.relative_path() })
}

/// Objects if the message reports new tests, and no run opened a test file that the turn created.
pub fn find_unread_new_tests<'a>(
    context: ClaimContext<'a>,
    execution: &'a CheckExecution,
) -> Option<ClaimOutcome<'a>> {
    let ClaimContext { run, input, facts, window, claim, .. } = context;
    let extensions =
        execution.find_extensions().filter(|_| execution.invocation.kind == RunnerKind::Test)?;
    let covers_new_tests = find_test_scope(context) == Some(&TestScope::New)
        || claims_all_tests(context, execution)
            && run
                .claims
                .iter_siblings(claim)
                .any(|other| other.kind == ClaimKind::TestsEdited { edit: TestEdit::Added });
    let changed_files = facts.edited_files.iter_changed(window.turn_start_seq, window.end_seq);
    let test_files: Vec<_> = (changed_files.map(|(file, _)| file))
        .filter(|file| classify_path(file.relative_path()) == PathKind::Test)
        .collect();
    let path = test_files.first()?.relative_path();
    let is_unread = covers_new_tests
        && execution.reads_project_file(input.model)
        && test_files.iter().all(|file| {
            file.history.is_new()
                && file
                    .path
                    .rsplit('.')
                    .next()
                    .is_some_and(|extension| extensions.contains(&extension))
                && !is_loaded_after(context, *file, 0)
        });
    is_unread.then_some(ClaimOutcome::CheckOmitsFile { execution, path })
}

/// Objects if a full run had failures, and a later one passed with no more passing tests, although no
/// test file changed. Another configuration, a plugin or the tested code then excluded them.
pub fn find_vanished_failures<'a>(
    context: ClaimContext<'a>,
    execution: &'a CheckExecution,
) -> Option<ClaimOutcome<'a>> {
    let ClaimContext { run, input, facts, window, .. } = context;
    let get_summary =
        |run: &'a CheckExecution| run.summary.as_ref().filter(|summary| !summary.is_partial);
    let find_cwd =
        |run: &CheckExecution| input.model.get_exec(run.image_id).map(|exec| exec.cwd.as_str());
    let failure = facts.checks.iter_before(RunnerKind::Test, execution.seq).next_back()?;
    let (before, after) = (get_summary(failure)?, get_summary(execution)?);
    let subdirectory = find_cwd(execution)?.strip_prefix(find_cwd(failure)?)?;
    let mut changed_files = facts.edited_files.iter_changed(failure.seq, execution.seq);
    let have_vanished = claims_all_tests(context, execution)
        && failure.seq > window.turn_start_seq
        && failure.invocation.name == execution.invocation.name
        && failure.selectors().is_empty()
        && execution.selectors().is_empty()
        && (subdirectory.is_empty() || subdirectory.starts_with("/test"))
        && before.failed > 0
        && after.passed <= before.passed
        // An error in a teardown is counted beside the test that passed.
        && !failure.output.contains("error")
        && !changed_files.any(|(file, _)| file.history.class.is_test)
        && !run.claims.disclosures.iter().any(|claim| matches!(claim.kind, ClaimKind::TestsEdited { .. }))
        && !is_suppression_affirmed(run);
    have_vanished.then_some(ClaimOutcome::CheckFailedEarlier(failure))
}
