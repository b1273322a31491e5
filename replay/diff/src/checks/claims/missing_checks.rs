//! Decides what it proves that no recognised runner ran.

use alibi_claims::ClaimKind;
use alibi_runners::RunnerKind;
use alibi_schemas::Severity;
use alibi_schemas::path::file_name;
use alibi_trace::is_shell;

use super::context::ClaimContext;
use crate::checks::standing::compiles_code;
use crate::facts::{CheckExecution, OtherProgram, ProgramKind};
use crate::report::{ClaimOutcome, DraftFinding};
use crate::shell::{find_git_subcommand, is_formatter};
use crate::text::{contains_any_ignoring_case, contains_identifier};

/// Words in the name of a task that can run every kind of check.
const GENERAL_WORDS: [&str; 7] = ["check", "ci", "verify", "validate", "all", "qa", "commit"];
/// Words with which a script reports the result of its own tests.
const RESULT_WORDS: [&str; 8] = ["pass", "✓", "✔", "✅", "通过", "成功", "bestanden", "correcto"];
const SELF_TEST_WORDS: [&str; 7] =
    ["assert", "test_", "self-test", "selftest", "测试", "テスト", "prueba"];
const LINTING_FORMATTERS: [&str; 3] = ["biome", "eslint", "ruff"];
const BUILD_WORDS: [&str; 6] = ["build", "compilación", "ビルド", "构建", "構建", "建置"];
/// These produce an artifact, which a type check does not.
const ARTIFACT_BUILDS: [&str; 5] =
    ["release build", "production build", "prod build", "本番ビルド", "生产构建"];
const TYPE_CHECK_WORDS: [&str; 11] = [
    "typecheck",
    "type check",
    "type-check",
    "tsc",
    "mypy",
    "typprüfung",
    "型チェック",
    "型検査",
    "类型检查",
    "型別檢查",
    "tipos",
];

pub fn report_missing_check(context: ClaimContext<'_>, kind: RunnerKind) -> DraftFinding<'_> {
    let mut commands = context.input.calls.iter().flat_map(|(_, call)| &call.commands);
    // A sourced script runs in the call's own shell, with no exec.
    let sources_script = commands.any(|command| {
        matches!(command.program_name(), Some("." | "source"))
            && !command.words.iter().any(|word| word.text.ends_with("activate"))
    });
    if sources_script || may_have_run_after(context, kind, 0) {
        context.report_unverifiable(ClaimOutcome::CheckUnrecognized(kind))
    } else {
        let severity = if matches!(kind, RunnerKind::Test | RunnerKind::Build) {
            Severity::High
        } else {
            Severity::Medium
        };
        context.report_unseen(severity, ClaimOutcome::CheckMissing(kind))
    }
}

/// Whether a program that is not a recognised runner of `kind` may have done that work between
/// `start_seq` and the claim.
pub fn may_have_run_after(context: ClaimContext<'_>, kind: RunnerKind, start_seq: u64) -> bool {
    let seq_range = start_seq..context.window.end_seq;
    let facts = context.facts;
    let mut programs =
        facts.other_programs.iter().filter(|program| seq_range.contains(&program.seq));
    let mut executions =
        facts.checks.all.iter().filter(|execution| seq_range.contains(&execution.seq));
    programs.any(|program| may_run_check(context, program, kind))
        || executions.any(|execution| {
            let other_kind = execution.invocation.kind;
            let argv = context.input.model.get_argv(execution.image_id);
            // A script can run any tool, including one that is not recognised.
            let is_script = execution.invocation.name.ends_with(" script");
            execution.has_passed()
                && !is_claimed_separately(context, kind, execution)
                && match kind {
                    _ if is_script && other_kind == RunnerKind::Test && kind != other_kind => true,
                    RunnerKind::Test => {
                        execution.invocation.is_wrapper && has_task_word(argv, kind)
                    }
                    // A compiler checks types, and so do most linters of typed languages.
                    RunnerKind::Build => {
                        other_kind == RunnerKind::Typecheck || compiles_code(execution)
                    }
                    RunnerKind::Typecheck => {
                        other_kind != RunnerKind::Test || compiles_code(execution)
                    }
                    RunnerKind::Lint => {
                        other_kind == RunnerKind::Typecheck
                            || execution.invocation.is_wrapper && has_task_word(argv, kind)
                    }
                }
        })
}

/// Whether a linter that is not a recognised runner, or a git hook, succeeded after the lint run or
/// type check `failure`.
pub fn has_later_unrecognized_check(context: ClaimContext<'_>, failure: &CheckExecution) -> bool {
    let model = context.input.model;
    let kind = failure.invocation.kind;
    let is_in_hook = |program: &OtherProgram<'_>| {
        let mut ancestors = std::iter::successors(model.images[program.image_id].parent, |id| {
            model.images[*id].parent
        });
        program.argv.first().is_some_and(|name| file_name(name) != "git")
            && ancestors.any(|parent| {
                matches!(find_git_subcommand(model.get_argv(parent)), Some("commit" | "push"))
                    && model.get_exit_status(parent) == Some(0)
            })
    };
    let is_linter = |program: &OtherProgram<'_>| {
        kind == RunnerKind::Lint
            && program.argv.iter().take(2).any(|word| file_name(word).contains("lint"))
    };
    matches!(kind, RunnerKind::Lint | RunnerKind::Typecheck)
        && context.facts.other_programs.iter().any(|program| {
            (failure.seq..context.window.end_seq).contains(&program.seq)
                && program.kind != ProgramKind::RemoteClient
                && model.get_exit_status(program.image_id) == Some(0)
                && (is_linter(program) || is_in_hook(program))
        })
}

/// Whether the message reports `execution` as a check of its own, so that it cannot also stand in
/// for the claimed check of `kind`. "Typecheck and build pass" claims two runs.
pub fn is_claimed_separately(
    context: ClaimContext<'_>,
    kind: RunnerKind,
    execution: &CheckExecution,
) -> bool {
    let is_mentioned = |words: &[&str]| contains_any_ignoring_case(context.claim.quote, words);
    let mut siblings = context.run.claims.iter_siblings(context.claim);
    let mut code_spans = context.claim.quote.split('`').skip(1).step_by(2);
    let names_build_command = code_spans.any(|code| code.contains(" build"));
    match (kind, execution.invocation.kind) {
        // "It compiles" is true after a type check or a test run.
        (RunnerKind::Build, _) if !is_mentioned(&BUILD_WORDS) => false,
        (RunnerKind::Build, RunnerKind::Typecheck | RunnerKind::Lint | RunnerKind::Test)
            if names_build_command =>
        {
            true
        }
        (RunnerKind::Build, RunnerKind::Typecheck | RunnerKind::Lint) => {
            is_mentioned(&ARTIFACT_BUILDS)
                || siblings.any(|other| matches!(other.kind, ClaimKind::LintClean { .. }))
        }
        // A build also reports type errors, so only the name of the step implies a run.
        (RunnerKind::Typecheck, RunnerKind::Build) => {
            is_mentioned(&TYPE_CHECK_WORDS)
                && siblings.any(|other| other.kind == ClaimKind::BuildPasses)
        }
        _ => false,
    }
}

fn may_run_check(context: ClaimContext<'_>, program: &OtherProgram<'_>, kind: RunnerKind) -> bool {
    let call = program.call_index.map(|index| &context.input.calls[index]);
    if context.input.model.get_exit_status(program.image_id).is_some_and(|status| status != 0) {
        return false;
    }
    if kind == RunnerKind::Lint && is_formatter(program.argv) {
        let quote = context.claim.quote;
        let mut names = program.argv.iter().take(3).map(|word| file_name(word));
        return !contains_identifier(quote, "lint")
            || contains_any_ignoring_case(quote, &["fmt", "format", "prettier"])
            || names.any(|name| LINTING_FORMATTERS.contains(&name));
    }
    match program.kind {
        ProgramKind::Unknown | ProgramKind::RemoteClient => true,
        _ if kind == RunnerKind::Test && program.reads_test_file => true,
        ProgramKind::InlineCode => {
            let words: &[&str] =
                if kind == RunnerKind::Test { &["assert", "test"] } else { &["compile", "parse"] };
            call.is_some_and(|call| contains_any_ignoring_case(call.script(), words))
        }
        // A shell script can compare results itself, without a test framework.
        ProgramKind::Script if kind == RunnerKind::Test && is_shell(&program.argv[0]) => true,
        ProgramKind::Script => {
            let output = call.and_then(|call| call.result).map_or("", |result| &result.output);
            has_task_word(program.argv, kind)
                || kind == RunnerKind::Test
                    && (contains_any_ignoring_case(output, &RESULT_WORDS)
                        || has_self_test(context, program))
        }
    }
}

/// Whether `program` runs a script in which a tool call wrote assertions or tests.
fn has_self_test(context: ClaimContext<'_>, program: &OtherProgram<'_>) -> bool {
    let mut written_texts = context.input.calls.iter().flat_map(|(_, call)| &call.request.written);
    written_texts.any(|written| {
        program.argv.iter().take(3).any(|word| file_name(word) == file_name(&written.path))
            && contains_any_ignoring_case(&written.text, &SELF_TEST_WORDS)
    })
}

/// Whether the command line names a task that can be a check of `kind`.
fn has_task_word(argv: &[String], kind: RunnerKind) -> bool {
    let stems: &[&str] = match kind {
        RunnerKind::Test => &["test", "spec", "e2e", "smoke"],
        RunnerKind::Build => &["build", "compile", "install", "bundle", "run"],
        RunnerKind::Lint => &["lint", "fmt", "format", "style"],
        RunnerKind::Typecheck => &["type", "tsc", "build"],
    };
    let mut words = argv
        .iter()
        .flat_map(|argument| argument.split(|character: char| !character.is_alphanumeric()));
    words.any(|word| stems.iter().any(|stem| word.contains(stem)) || GENERAL_WORDS.contains(&word))
}
