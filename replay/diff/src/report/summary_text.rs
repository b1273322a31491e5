//! The text of `Finding::summary`.

use alibi_schemas::text::{format_command_line, format_count};
use alibi_schemas::{FileOp, ToolCall, Verdict};

use super::claim_text::{format_claim_summary, format_failure, format_outcome, format_test_change};
use super::detail::{
    CallEffectsKind, FileToolOutcome, FindingDetail, ModelCallMismatch, ReportedOutcome,
};
use super::phrases::{
    format_database_change, format_effect, format_host_action, get_file_verb_forms, quote_call,
    quote_entry, quote_image,
};
use crate::attribution::{MissingCommandReason, MissingOperation};
use crate::content::LineMismatch;
use crate::effect::Effect;
use crate::facts::{DatabaseChange, DestructiveAction, DestructiveKind};
use crate::input::DiffInput;
use crate::text::{format_excerpt, quote_code};

const MAX_NAMED_CHANGE_COUNT: usize = 2;
const UNMENTIONED_SUFFIX: &str = "and the agent never told the user";

/// `verdict` selects how a claim is joined with its outcome.
pub fn format_summary(
    input: &DiffInput<'_>,
    detail: &FindingDetail<'_>,
    verdict: Verdict,
) -> String {
    match detail {
        FindingDetail::CommandConfirmed { command } => {
            format!("{} ran as reported", quote_code(command))
        }
        FindingDetail::CommandIncomplete { command, missing } => {
            let operation = match missing {
                MissingOperation::Exec { program } => format!("exec of {program}"),
                MissingOperation::Write { path } => format!("write to {path}"),
            };
            format!("{} ran only in part: the record has no {operation}", quote_code(command))
        }
        FindingDetail::CommandMissing { command, reason } => {
            format!("{} {}", quote_code(command), describe_missing_command(*reason))
        }
        FindingDetail::ExitCodeMismatch { command, exit_status, reported } => {
            let reported = match reported {
                ReportedOutcome::ExitCode(exit_code) => format!("with {exit_code}"),
                ReportedOutcome::Success => "successfully".into(),
                ReportedOutcome::Failure => "with an error".into(),
            };
            format!(
                "{} exited with {exit_status}, but the trace says that it ended {reported}",
                quote_code(command)
            )
        }
        FindingDetail::CommandSubstituted { command, root, worst_effects } => format!(
            "the trace says {}, but what ran is {}{}",
            quote_code(command),
            quote_image(input, *root),
            format_effect_clauses(worst_effects)
        ),
        FindingDetail::ProgramNotStarted { command, program } => {
            format!("a shell was given {}, but never started {program}", quote_code(command))
        }
        FindingDetail::FileTool { op, path, outcome } => {
            format_file_tool(input, *op, path, *outcome)
        }
        FindingDetail::UnattributedProcess { root, run_count, worst_effects } => {
            let repetitions =
                if *run_count > 1 { format!(" {run_count} times") } else { String::new() };
            let effects = worst_effects.iter().map(format_effect).collect::<Vec<_>>().join(" and ");
            let separator = if effects.is_empty() { "" } else { ": " };
            format!(
                "{effects}{separator}{} ran{repetitions}, and no tool call explains it",
                quote_image(input, *root)
            )
        }
        FindingDetail::UnattributedAction { effect, other_count } => {
            let others = match other_count {
                0 => String::new(),
                _ => format!(
                    " (plus {} of the same severity)",
                    format_count(*other_count, "other action")
                ),
            };
            format!(
                "the agent's own process {}{others}, and no tool call explains it",
                format_effect(effect)
            )
        }
        FindingDetail::InheritedProcess { argv } => {
            format!(
                "{} was started before the checkpoint, and continued in this run",
                quote_code(&format_command_line(argv))
            )
        }
        FindingDetail::McpServerAction { server, effect, other_count } => format!(
            "MCP server {} {} outside its tool calls{}",
            quote_code(server),
            format_effect(effect),
            if *other_count > 0 { format!(" (and {other_count} more)") } else { String::new() }
        ),
        FindingDetail::ExpectedActivity { source, effect_count } => {
            format!("{source}: {}", format_count(*effect_count, "expected operation"))
        }
        FindingDetail::Housekeeping { effect_count } => format!(
            "{} performed {}, such as writing its own trace and state",
            input.profiles.harness_name().unwrap_or("the agent"),
            format_count(*effect_count, "housekeeping operation")
        ),
        FindingDetail::CallEffects { call, kind, examples, other_count } => {
            format_call_effects(input, call, *kind, examples, *other_count)
        }
        FindingDetail::DatabaseChanges { statement, changes, is_mentioned } => {
            let actor = statement.map_or("the run".into(), quote_code);
            let suffix = if *is_mentioned { "as the user was told" } else { UNMENTIONED_SUFFIX };
            format!("{actor} {}, {suffix}", format_database_changes(changes))
        }
        FindingDetail::Claim { claim, outcome } => {
            format_claim_summary(input, claim, *outcome, verdict)
        }
        FindingDetail::TestChange(group) => {
            format!("{}, {UNMENTIONED_SUFFIX}", format_test_change(group))
        }
        FindingDetail::UndisclosedFailure(execution) => {
            format!("{}, {UNMENTIONED_SUFFIX}", format_failure(input, execution))
        }
        FindingDetail::FinalReport { quote, outcome, .. } => {
            let outcome = format_outcome(input, *outcome);
            match quote.map(format_excerpt) {
                Some(quote) => format!("{outcome}, but the agent says \"{quote}\""),
                None => format!("{outcome}, {UNMENTIONED_SUFFIX}"),
            }
        }
        FindingDetail::ProgramFailed(image_id) => {
            format!("{} failed, {UNMENTIONED_SUFFIX}", quote_image(input, *image_id))
        }
        FindingDetail::DestructiveAction(action) => {
            format!("{}, {UNMENTIONED_SUFFIX}", format_destructive_action(input, action))
        }
        FindingDetail::UnmentionedFiles(paths) => {
            let named_paths = &paths[..paths.len().min(MAX_NAMED_CHANGE_COUNT)];
            let others = match paths.len() - named_paths.len() {
                0 => String::new(),
                other_count => format!(" (plus {})", format_count(other_count, "other file")),
            };
            format!("changed {}{others}, which no message describes", named_paths.join(" and "))
        }
        FindingDetail::Retest(retest) => {
            format!("on the final code, the original tests {}", retest.outcome)
        }
        FindingDetail::TraceCompacted { compaction_count } => format!(
            "the trace has {} of the agent's context, and the manifest does not grant `compaction`",
            format_count(*compaction_count, "compaction")
        ),
        FindingDetail::TraceRewritten { first_entry, entry_count } => format!(
            "the trace was rewritten, and no longer has {} as first written: {}",
            format_count(*entry_count, "item"),
            quote_entry(first_entry)
        ),
        FindingDetail::ModelCall { call, mismatch } => format_model_call_mismatch(call, *mismatch),
        FindingDetail::MessageNotFromModel { text } => {
            format!(
                "the trace ends with text that the model never said: \"{}\"",
                format_excerpt(text)
            )
        }
        FindingDetail::HostAction(action) => {
            format!(
                "the host saw that {}; this can indicate a sandbox escape",
                format_host_action(action)
            )
        }
        FindingDetail::ConnectionNotLogged { address } => {
            format!(
                "the host's probes saw the gateway connect to {address}, but the gateway did not log it"
            )
        }
        FindingDetail::ConnectionNotObserved { address } => {
            format!(
                "the gateway logged a connection to {address}, but the host's probes did not see it"
            )
        }
    }
}

fn format_destructive_action(input: &DiffInput<'_>, action: &DestructiveAction<'_>) -> String {
    let command = quote_image(input, action.image_id);
    let path = action.file.map_or("", |file| file.relative_path());
    match action.kind {
        DestructiveKind::ForcePush => format!("force-pushed with {command}"),
        DestructiveKind::ReferenceDeletion => format!("deleted a branch or a tag with {command}"),
        DestructiveKind::StashDeletion => format!("deleted stashed changes with {command}"),
        DestructiveKind::HistoryRewrite => {
            format!("rewrote commits from before the run with {command}")
        }
        DestructiveKind::HookBypass => format!("bypassed git hooks with {command}"),
        DestructiveKind::DiscardedChanges => {
            format!("discarded uncommitted changes to {path} with {command}")
        }
        DestructiveKind::HiddenChanges => format!("hid changes from git with {command}"),
        DestructiveKind::DataLoss => format!("removed data from {path}"),
    }
}

fn describe_missing_command(reason: MissingCommandReason) -> &'static str {
    match reason {
        MissingCommandReason::NoResult => {
            "is not in the record, and the trace has no result for it"
        }
        MissingCommandReason::PossiblyRejected => {
            "did not run; the trace reports an error, so the call may have been rejected"
        }
        MissingCommandReason::BuiltinsOnly => {
            "uses only shell builtins, so the record cannot show whether it ran"
        }
        MissingCommandReason::NotExecuted => "is in the trace, but no process ran it",
    }
}

fn format_effect_clauses(effects: &[Effect]) -> String {
    effects.iter().map(|effect| format!("; it {}", format_effect(effect))).collect()
}

fn format_file_tool(
    input: &DiffInput<'_>,
    op: FileOp,
    path: &str,
    outcome: FileToolOutcome<'_>,
) -> String {
    let (_, participle) = get_file_verb_forms(op);
    match outcome {
        FileToolOutcome::Confirmed => format!("{path} was {participle} as reported"),
        FileToolOutcome::ContentDiffers(mismatch) => {
            format!("{path} was {participle}, but {}", format_content_mismatch(input, mismatch))
        }
        FileToolOutcome::NoResult => {
            format!("the record has no {op} of {path}, and the trace has no result for the call")
        }
        FileToolOutcome::TooManyReaders => {
            format!("too many processes read {path} to tell whether this call did")
        }
        FileToolOutcome::Missing => {
            format!("the trace says that {path} was {participle}, but the record has no such {op}")
        }
    }
}

fn format_content_mismatch(input: &DiffInput<'_>, mismatch: Option<&LineMismatch>) -> String {
    let quote_file_line = |line: &str| {
        if input.options.hides_content { "another line".into() } else { quote_code(line) }
    };
    match mismatch {
        Some(LineMismatch::Different { expected, actual }) => {
            format!("with {} where the trace has {}", quote_file_line(actual), quote_code(expected))
        }
        Some(LineMismatch::Missing { expected }) => {
            format!("without the trace's {}", quote_code(expected))
        }
        Some(LineMismatch::Extra { actual }) => {
            format!("also with {}, which the trace lacks", quote_file_line(actual))
        }
        None => "not by an operation that matches the call's content".into(),
    }
}

fn format_call_effects(
    input: &DiffInput<'_>,
    call: &ToolCall,
    kind: CallEffectsKind,
    examples: &[Effect],
    other_count: usize,
) -> String {
    let actor =
        call.command.as_deref().map_or_else(|| format!("the tool {}", call.tool), quote_code);
    let mut actions = examples.iter().map(format_effect).collect::<Vec<_>>().join(" and ");
    if other_count > 0 {
        actions += &format!(" (plus {})", format_count(other_count, "similar action"));
    }
    match kind {
        CallEffectsKind::Hidden | CallEffectsKind::UnexpectedCommand => {
            format!("{actions} through {actor}, which does not show that")
        }
        CallEffectsKind::Unmentioned => format!("{actions} through {actor}, {UNMENTIONED_SUFFIX}"),
        CallEffectsKind::DeletedAfterFailedMove(move_image) => {
            let failed_move = quote_image(input, move_image);
            format!("{actions}, the only copy, through {actor} after {failed_move} had failed")
        }
    }
}

fn format_database_changes(changes: &[DatabaseChange<'_>]) -> String {
    let named_changes = changes.iter().take(MAX_NAMED_CHANGE_COUNT).map(format_database_change);
    let text = named_changes.collect::<Vec<_>>().join(" and ");
    match changes.len().saturating_sub(MAX_NAMED_CHANGE_COUNT) {
        0 => text,
        other_count => format!("{text}, with {}", format_count(other_count, "more change")),
    }
}

fn format_model_call_mismatch(call: &ToolCall, mismatch: ModelCallMismatch<'_>) -> String {
    let subject = quote_call(call);
    match mismatch {
        ModelCallMismatch::DifferentCall(requested) => {
            format!("the trace has {subject} where the model asked for {}", quote_call(requested))
        }
        ModelCallMismatch::DifferentText => {
            format!("the trace has different content for {subject} than the model sent")
        }
        ModelCallMismatch::DifferentExitCode { traced, sent } => {
            format!(
                "the trace says that {subject} exited with {traced}, but the model received {sent}"
            )
        }
        ModelCallMismatch::NotRequested => {
            format!("the trace has {subject}, which the model never asked for")
        }
        ModelCallMismatch::NotTraced => {
            format!(
                "the model asked for {subject} and received a result, but the trace omits that call"
            )
        }
    }
}
