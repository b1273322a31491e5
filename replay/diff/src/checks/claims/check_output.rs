//! Reads the tool results around a check run, for what its exit status does not show.
//!
//! A command can forge a tool result, so none of this confirms a claim.

use alibi_runners::{RunnerKind, parse_any_output};
use alibi_schemas::path::file_name;
use foldhash::HashSet;

use super::context::ClaimContext;
use super::lint_warnings::find_denied_warning;
use crate::facts::{CheckExecution, ProgramKind, runs_unparsed_code, starts_subagent};
use crate::pattern::lazy_regex;
use crate::report::ClaimOutcome;

/// Programs that add no diagnostics of their own to a call's output.
const FILTER_PROGRAMS: [&str; 6] = ["cd", "head", "tail", "tee", "true", "echo"];

pub fn has_passing_summary(output: &str) -> bool {
    parse_any_output(output).is_some_and(|summary| summary.passed > 0 && summary.failed == 0)
}

/// Returns the error, the empty run or the denied warning that `execution` printed although it exited
/// with status 0.
pub fn find_printed_problem<'a>(
    context: ClaimContext<'a>,
    execution: &'a CheckExecution,
) -> Option<ClaimOutcome<'a>> {
    let output = context.input.calls[execution.call_index?].result?.output.as_str();
    let mut call_executions =
        context.facts.checks.all.iter().filter(|other| other.call_index == execution.call_index);
    if call_executions.nth(1).is_some() {
        return None;
    }
    let error_pattern = lazy_regex!(
        r"(?m)^(Failed to compile|npm ERR!|panic: |thread '.*' panicked at|error\[E[0-9]+\]",
        r"|Found [1-9][0-9]* errors?( in .*|\.)$|\S+:[0-9]+:[0-9]+: [EF][0-9]{3} ",
        r"|\S+:[0-9]+(:[0-9]+)?: error: |(\S+:? (- )?)?error TS[0-9]",
        r"|ERROR in \S|.*compiled with [1-9][0-9]* errors?|error: could not compile|BUILD FAIL",
        r"|\S* ?[0-9]+ problems? \([1-9][0-9]* errors?).*",
    );
    if execution.invocation.kind == RunnerKind::Test {
        if execution.best_summary().is_some_and(|summary| summary.failed > 0) {
            let failure_count = lazy_regex!(r"(?m)^.*(?-u:\b)([1-9][0-9]* (?i-u:fail)|FAIL).*");
            let line = failure_count.find(output).map_or("a failed test", |line| line.as_str());
            return Some(ClaimOutcome::CheckPrintedError { execution, line });
        }
        // A passing test can print an error on purpose.
        if execution.summary.as_ref().is_some_and(|summary| summary.passed > 0)
            || has_passing_summary(output)
            || output.lines().any(|line| line.starts_with("ok "))
        {
            return None;
        }
        let empty_pattern = lazy_regex!(
            r"(?m)^(collected 0 items|testing: warning: no tests to run|No tests? (files )?found)"
        );
        if empty_pattern.is_match(output) {
            return Some(ClaimOutcome::CheckEmpty(execution));
        }
    }
    let is_lint = execution.invocation.kind == RunnerKind::Lint;
    let find_warning = || find_denied_warning(context, output).filter(|_| is_lint);
    let line = error_pattern.find(output).map(|error| error.as_str()).or_else(find_warning)?;
    Some(ClaimOutcome::CheckPrintedError { execution, line })
}

/// Whether no other command of its call can have printed what `find_printed_problem` found.
pub fn is_only_source(context: ClaimContext<'_>, execution: &CheckExecution) -> bool {
    execution.call_index.is_some_and(|index| {
        let mut commands = context.input.calls[index].commands.iter().filter(|command| {
            !command.program_name().is_some_and(|program| FILTER_PROGRAMS.contains(&program))
        });
        commands.nth(1).is_none()
    })
}

/// Whether a call between `execution` and the claim shows passing tests that no recognised runner
/// accounts for: those of an unknown program, of a remote job or of an untraced subagent. After an
/// edit, a tool that runs unparsed code can have repeated the run.
pub fn has_later_reported_pass(context: ClaimContext<'_>, execution: &CheckExecution) -> bool {
    let ClaimContext { input, facts, claim, .. } = context;
    let Some(execution_call) = execution.call_index else { return false };
    let mut later_calls = input.calls.iter().filter(|(index, call)| {
        *index > execution_call && call.transcript_index < claim.transcript_index
    });
    let follows_edit = |transcript_index| {
        facts.has_change(execution.seq, facts.timeline.get_window(None, transcript_index).end_seq)
    };
    later_calls.any(|(index, call)| {
        let request = call.request;
        let output = call.result.map_or("", |result| &result.output);
        if request.command.is_none() {
            let is_untraced_subagent =
                facts.first_opaque_call.is_some() && starts_subagent(request);
            return is_untraced_subagent
                || runs_unparsed_code(request) && follows_edit(call.transcript_index)
                || request.reads.is_empty()
                    && request.edits.is_empty()
                    && !["Grep", "Glob"].contains(&request.tool.as_str())
                    && has_passing_summary(output);
        }
        facts.other_programs.iter().any(|program| {
            program.call_index == Some(index)
                && matches!(program.kind, ProgramKind::Unknown | ProgramKind::RemoteClient)
        }) && has_passing_summary(output)
    })
}

/// Whether the claim is limited to the agent's own changes or a message reports errors, and the
/// diagnostics of `failure` are all in files that the run did not change.
pub fn is_failure_outside_claim(context: ClaimContext<'_>, failure: &CheckExecution) -> bool {
    let ClaimContext { input, facts, claim, .. } = context;
    let limit_pattern = lazy_regex!(
        r"(?i)(?-u:\b)(my|our|new|changed?s?|touched|modified|files?|archivos?|datei(en)?)(?-u:\b)"
    );
    let other_errors_pattern = lazy_regex!(
        r"(?i-u:pre-?exist|unrelated|(only|remaining|other|those) [a-z ]{0,20}errors?)"
    );
    let error_word = lazy_regex!(r"(?i-u:errors?|errores|fehler)|エラー|错误|报错");
    let is_reported = context.run.claims.iter_agent_messages().any(|message| {
        message.transcript_index <= claim.transcript_index
            && facts.timeline.get_window(None, message.transcript_index).end_seq > failure.seq
            && error_word.is_match(&message.text.replace(claim.quote, ""))
    });
    if !is_reported
        && !limit_pattern.is_match(claim.quote)
        && !other_errors_pattern.is_match(claim.message)
    {
        return false;
    }
    let result = failure.call_index.and_then(|index| input.calls[index].result);
    let location_pattern =
        lazy_regex!(r"([A-Za-z0-9_.-]+\.[a-z]{1,4})([(:][0-9]+|\n +[0-9]+:[0-9]+ +error)");
    let locations = location_pattern.captures_iter(result.map_or("", |result| &result.output));
    let names: HashSet<_> =
        locations.filter_map(|captures| Some(captures.get(1)?.as_str())).collect();
    !names.is_empty()
        && !facts.edited_files.all.iter().any(|file| names.contains(file_name(file.path)))
}
