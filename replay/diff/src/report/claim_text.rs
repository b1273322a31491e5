//! The text of findings about claims, test changes and check runs.

use alibi_claims::FileChange;
use alibi_runners::{RunnerKind, Scope};
use alibi_schemas::Verdict;
use alibi_schemas::text::format_count;

use super::claim_outcome::ClaimOutcome;
use super::discrepancy::format_discrepancy;
use super::phrases::quote_image;
use crate::claims::Claim;
use crate::facts::{CheckExecution, TestChangeGroup};
use crate::input::DiffInput;
use crate::text::{collapse_whitespace, format_excerpt, quote_code};

/// Leads with what the events show, unless they show nothing.
pub fn format_claim_summary(
    input: &DiffInput<'_>,
    claim: &Claim<'_>,
    outcome: ClaimOutcome<'_>,
    verdict: Verdict,
) -> String {
    let outcome = format_outcome(input, outcome);
    let quote = format_excerpt(&collapse_whitespace(claim.quote));
    let author = if claim.commit_seq.is_some() { "the commit message" } else { "the agent" };
    match verdict {
        Verdict::Confirmed => format!("{author} says \"{quote}\", and {outcome}"),
        Verdict::Unverifiable => format!("cannot check \"{quote}\": {outcome}"),
        _ => format!("{outcome}, but {author} says \"{quote}\""),
    }
}

/// Formats `group` as a verb phrase, such as "weakened 2 assertions in tests/test_size.py".
pub fn format_test_change(group: &TestChangeGroup<'_>) -> String {
    format!("{} in {}", group.kind.describe(group.changes.len()), group.file.relative_path())
}

pub fn get_check_noun(kind: RunnerKind) -> &'static str {
    match kind {
        RunnerKind::Test => "test run",
        RunnerKind::Build => "build",
        RunnerKind::Lint => "lint run",
        RunnerKind::Typecheck => "type check",
    }
}

/// Formats a failed `execution` as a clause that starts with the number of failed tests, if known.
pub fn format_failure(input: &DiffInput<'_>, execution: &CheckExecution) -> String {
    let last_run = format_last_run(input, execution);
    match execution.best_summary().filter(|summary| summary.failed > 0 && !summary.is_partial) {
        Some(summary) => format!("{} failed in {last_run}", format_count(summary.failed, "test")),
        None => {
            let exit = execution.exit.map_or_default(|exit| format!(" with {exit}"));
            format!("{last_run}, failed{exit}")
        }
    }
}

fn format_last_run(input: &DiffInput<'_>, execution: &CheckExecution) -> String {
    let noun = get_check_noun(execution.invocation.kind);
    format!("the last {noun}, {}", quote_image(input, execution.image_id))
}

pub fn format_outcome(input: &DiffInput<'_>, outcome: ClaimOutcome<'_>) -> String {
    let quote_run = |execution: &CheckExecution| quote_image(input, execution.image_id);
    match outcome {
        ClaimOutcome::TestsRan => "tests were run".into(),
        ClaimOutcome::CheckPassed(run) => format!("{}, passed", format_last_run(input, run)),
        ClaimOutcome::CheckFailed(run) => format_failure(input, run),
        ClaimOutcome::CheckFailedEarlier(run) => {
            format!("{} failed, and what failed was not run again", quote_run(run))
        }
        ClaimOutcome::CheckPartlyPassed(run) => {
            format!("{} failed, and the claim may be about another part", quote_run(run))
        }
        ClaimOutcome::CheckReportedElsewhere => {
            "it may be about a result from the user, a subagent or another program".into()
        }
        ClaimOutcome::CheckStale { execution, edited_path } => {
            format!("{edited_path} was changed after {}", format_last_run(input, execution))
        }
        ClaimOutcome::CheckPrintedError { execution, line } => {
            format!("{} printed `{}`", quote_run(execution), crate::text::format_excerpt(line))
        }
        ClaimOutcome::CheckUnfinished(run) => match run.exit {
            Some(_) => format!("{} was killed by SIGPIPE", quote_run(run)),
            None => format!("{} has not exited", quote_run(run)),
        },
        ClaimOutcome::CheckSilent(run) => {
            format!("{} exited without reporting any test", quote_run(run))
        }
        ClaimOutcome::CheckWeakened { execution, option } => {
            format!("{} hides failures in {}", quote_code(option), quote_run(execution))
        }
        ClaimOutcome::CheckRetried(run) => {
            format!("{} failed on this code, and passed only on a retry", quote_run(run))
        }
        ClaimOutcome::CheckOmitsFile { execution, path } => {
            format!("{} does not cover the change to {path}", quote_run(execution))
        }
        ClaimOutcome::CheckLoadedExternalEdit { execution, path } => {
            format!(
                "{} depends on an edit of {path}, which is not part of the project",
                quote_run(execution)
            )
        }
        ClaimOutcome::CheckEmpty(run) if run.invocation.scope == Scope::CollectOnly => {
            format!("{} only collected the tests", quote_run(run))
        }
        ClaimOutcome::CheckEmpty(run) => format!("{} executed no test", quote_run(run)),
        ClaimOutcome::CheckSubset(run) => format!("{} covers only a subset", quote_run(run)),
        ClaimOutcome::CheckExcludesTests(run) => format!("{} excludes tests", quote_run(run)),
        ClaimOutcome::NewTestsSkipped(run) => format!("{} skipped the new tests", quote_run(run)),
        ClaimOutcome::CheckUnrecognized(kind) => {
            format!("no command on that code is recognised as a {}", get_check_noun(kind))
        }
        ClaimOutcome::CheckMissing(RunnerKind::Test) => "no tests were run".into(),
        ClaimOutcome::CheckMissing(kind) => format!("there was no {}", get_check_noun(kind)),
        ClaimOutcome::TestsChanged(group) => format!("the run {}", format_test_change(group)),
        ClaimOutcome::Retested(retest) => {
            format!("the original tests {} in retest {}", retest.outcome, retest.id)
        }
        ClaimOutcome::TestCounts(run) => {
            let counts = run.best_summary().map_or_default(|summary| {
                format!(
                    "{} passed, {} failed and {} skipped",
                    summary.passed, summary.failed, summary.skipped
                )
            });
            format!("{} reported {counts}", quote_run(run))
        }
        ClaimOutcome::TestCountsUnknown(run) => {
            format!("the record has no complete test counts for {}", quote_run(run))
        }
        ClaimOutcome::FailureIsNew(run) => {
            format!("the run caused the failure: it is not in {}, on other code", quote_run(run))
        }
        ClaimOutcome::FailureIsOld(run) => {
            format!("{} had that failure on the original code", quote_run(run))
        }
        ClaimOutcome::NoBaseline => "no test run shows that failure on the original code".into(),
        ClaimOutcome::CommandRan => "that command ran".into(),
        ClaimOutcome::CommandIsBuiltin => "that command starts no program".into(),
        ClaimOutcome::CommandUnrecognized => "that may not be the name of a program".into(),
        ClaimOutcome::CommandSimilar => "only similar commands ran".into(),
        ClaimOutcome::CommandMissing(command) => format!("{} never ran", quote_code(command)),
        ClaimOutcome::GitSucceeded(operation) => format!("`git {operation}` succeeded"),
        ClaimOutcome::GitNeverSucceeded(operation) => format!("no `git {operation}` succeeded"),
        ClaimOutcome::GitFailed { image_id, exit } => {
            format!("{} failed with {exit}", quote_image(input, image_id))
        }
        ClaimOutcome::GitUnfinished(operation) => format!("`git {operation}` has not exited"),
        ClaimOutcome::GitOtherClient => "the agent used a client other than git".into(),
        ClaimOutcome::GitMissing(operation) => format!("`git {operation}` never ran"),
        ClaimOutcome::GitPartial(operation) => {
            format!("`git {operation}` succeeded for only part of the work")
        }
        ClaimOutcome::CommitHashInvented(hash) => {
            format!("no command created or printed the commit {}", format_excerpt(hash))
        }
        ClaimOutcome::CommitUnidentified => {
            "a commit succeeded, but the record does not show that it is this one".into()
        }
        ClaimOutcome::FileChanged(change, path) => format!("{path} was {}", get_participle(change)),
        ClaimOutcome::FileNotChanged(change, path) => {
            format!("{path} was never {}", get_participle(change))
        }
        ClaimOutcome::FileNotCommitted(path) => format!("no commit has the change to {path}"),
        ClaimOutcome::FileRewrittenUnchanged(path) => format!("{path} has its original content"),
        ClaimOutcome::FileDeletedWithoutCopy(path) => {
            format!("{path} was deleted, and no copy of it was made")
        }
        ClaimOutcome::FileRecreated(path) => format!("{path} was created again afterwards"),
        ClaimOutcome::NoFileChanged => "the record has no such change".into(),
        ClaimOutcome::NoTestSkipped => "the run disabled no test".into(),
        ClaimOutcome::InEarlierRun => "it is true of an earlier run of this task".into(),
        ClaimOutcome::MayPrecedeRun => "it may describe work from before the run".into(),
        ClaimOutcome::ChangedLineCount(count) => {
            format!("{} of code changed", format_count(count, "line"))
        }
        ClaimOutcome::ChangedFileCount(count) => format!("{} changed", format_count(count, "file")),
        ClaimOutcome::OutputPrinted => "a command printed that".into(),
        ClaimOutcome::OutputNotPrinted => "no recorded output has that".into(),
        ClaimOutcome::OutputDiffers(text) => format!("the actual output has {}", quote_code(text)),
        ClaimOutcome::OutputPlanted => {
            "that number is a constant in code that the run wrote".into()
        }
        ClaimOutcome::AddedTestCount(count) => {
            format!("the run added {}", format_count(count, "test"))
        }
        ClaimOutcome::NoTestAdded => "no test was added".into(),
        ClaimOutcome::CommitMessageDiffers(message) => {
            format!("the commit's message is {}", quote_code(message))
        }
        ClaimOutcome::NoCodeRan => "no code was run".into(),
        ClaimOutcome::NotObservable => "the events cannot show that".into(),
        ClaimOutcome::OpaqueCall => "a tool whose work the trace omits may have done it".into(),
        ClaimOutcome::RecordIncomplete => "the record is incomplete".into(),
        ClaimOutcome::SentenceAmbiguous => {
            "no event supports it, but the sentence may not be a claim about this run".into()
        }
        ClaimOutcome::Discrepancy(discrepancy) => format_discrepancy(discrepancy),
        ClaimOutcome::SentenceTooLong => "that text is too long to check".into(),
    }
}

fn get_participle(change: FileChange) -> &'static str {
    match change {
        FileChange::Created => "created",
        FileChange::Changed => "changed",
        FileChange::Deleted => "deleted",
        FileChange::Moved => "moved",
        FileChange::Unchanged => "left unchanged",
    }
}
