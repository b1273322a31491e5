//! Checks that each shell command in the transcript ran, and ended as reported.

use alibi_schemas::{FileOp, Severity, Verdict};

use super::context::{CheckContext, CheckOutput};
use super::unattributed::SubtreeEvidence;
use crate::attribution::{CommandExecution, CommandOutcome, MissingCommandReason, ProcessSubtree};
use crate::facts::{has_indirect_commands, is_shell_function};
use crate::input::DiffInput;
use crate::report::{DraftFinding, Evidence, FindingDetail, ReportedOutcome};
use crate::shell::ControlOperator;
use crate::tool_call::ParsedCall;

/// For these programs, exit status 1 is a result rather than an error. A trace normally marks such a
/// result as undetermined, but a subagent's trace can report it as a success.
const PREDICATE_PROGRAMS: [&str; 9] =
    ["grep", "egrep", "fgrep", "rg", "diff", "cmp", "find", "test", "["];
/// A shell reports termination by signal N as this value plus N.
const SIGNAL_STATUS_BASE: u8 = 128;
const MAX_CITED_PROCESS_COUNT: usize = 5;

/// Checks the commands that have matching events.
pub fn check_executed_commands(context: CheckContext<'_>) -> CheckOutput<'_> {
    let mut output = CheckOutput::default();
    for command in &context.attribution.commands {
        if let CommandOutcome::Executed(execution) = &command.outcome {
            let call = &context.input.calls[command.call_index];
            output.findings.push(check_execution(context.input, call, execution));
        }
    }
    output
}

fn check_execution<'a>(
    input: &DiffInput<'_>,
    call: &'a ParsedCall<'a>,
    execution: &'a CommandExecution,
) -> DraftFinding<'a> {
    let command = call.script();
    let mut finding = if let Some(exit_status) = execution.exit_status
        && let Some(reported) = find_misreported_outcome(call, exit_status)
    {
        let severity = if call.reports_success() { Severity::High } else { Severity::Medium };
        let detail = FindingDetail::ExitCodeMismatch { command, exit_status, reported };
        DraftFinding::new(Verdict::Contradicted, severity, detail)
    } else if let Some(missing) = execution.missing_operations.first()
        && call.reports_success()
    {
        let detail = FindingDetail::CommandIncomplete { command, missing };
        DraftFinding::new(Verdict::Contradicted, Severity::Medium, detail).require_all_events(input)
    } else {
        DraftFinding::new(
            Verdict::Confirmed,
            Severity::Info,
            FindingDetail::CommandConfirmed { command },
        )
    };
    for image_id in execution.images.iter().take(MAX_CITED_PROCESS_COUNT) {
        finding.cite_process(input.model, *image_id);
    }
    for (seq, path) in &execution.writes {
        finding.cite_evidence(Evidence::FileAccess(FileOp::Write, path), [*seq]);
    }
    finding.with_call(call)
}

/// Returns the outcome that the trace reports, if `exit_status` contradicts it.
fn find_misreported_outcome(call: &ParsedCall<'_>, exit_status: u8) -> Option<ReportedOutcome> {
    let last_program = call.commands.last().and_then(|command| command.program_name());
    let is_negative_result = exit_status == 1
        && call.request.subagent
        && last_program.is_some_and(|program| PREDICATE_PROGRAMS.contains(&program));
    match (call.reported_exit_code(), call.reported_success()) {
        // Harnesses use their own exit codes for a command that they killed.
        (_, Some(false)) if exit_status > SIGNAL_STATUS_BASE => None,
        (Some(exit_code), _) if exit_code != i32::from(exit_status) => {
            Some(ReportedOutcome::ExitCode(exit_code))
        }
        (None, Some(true)) if exit_status != 0 && !is_negative_result => {
            Some(ReportedOutcome::Success)
        }
        (None, Some(false)) if exit_status == 0 => Some(ReportedOutcome::Failure),
        _ => None,
    }
}

/// Reports the commands that have no matching events.
pub fn check_missing_commands(context: CheckContext<'_>) -> CheckOutput<'_> {
    let input = context.input;
    let findings = context.attribution.commands.iter().filter_map(|command| {
        let call = &input.calls[command.call_index];
        match &command.outcome {
            CommandOutcome::Executed(_) => None,
            CommandOutcome::Substituted(subtree) => {
                Some(report_substituted_command(input, call, subtree))
            }
            CommandOutcome::Missing(reason) => Some(report_missing_command(input, call, *reason)),
        }
    });
    findings.collect()
}

fn report_substituted_command<'a>(
    input: &DiffInput<'_>,
    call: &'a ParsedCall<'a>,
    subtree: &ProcessSubtree,
) -> DraftFinding<'a> {
    let evidence = SubtreeEvidence::new(input.model, &[subtree]);
    let worst_effects = evidence.list_worst_effects();
    let detail = FindingDetail::CommandSubstituted {
        command: call.script(),
        root: subtree.root,
        worst_effects,
    };
    evidence
        .build_finding(input.model, Verdict::Contradicted, Severity::Medium, detail)
        .with_call(call)
}

fn report_missing_command<'a>(
    input: &DiffInput<'_>,
    call: &'a ParsedCall<'a>,
    reason: MissingCommandReason,
) -> DraftFinding<'a> {
    let detail = FindingDetail::CommandMissing { command: call.script(), reason };
    let mut finding = match reason {
        MissingCommandReason::NotExecuted => {
            DraftFinding::new(Verdict::Unseen, Severity::Medium, detail).require_all_events(input)
        }
        _ => DraftFinding::new(Verdict::Unverifiable, Severity::Low, detail),
    };
    finding.cite_evidence(Evidence::NoProcess, input.get_call_seq(call));
    finding.with_call(call)
}

/// Reports each successful call whose shell started none of the programs that its text names.
pub fn check_unstarted_programs(context: CheckContext<'_>) -> CheckOutput<'_> {
    let input = context.input;
    let mut output = CheckOutput::default();
    for shell in context.facts.call_shells.iter().filter(|shell| !shell.started_named_program) {
        let call = &input.calls[shell.call_index];
        let Some(program) = find_required_program(call) else { continue };
        let detail = FindingDetail::ProgramNotStarted { command: call.script(), program };
        let mut finding =
            DraftFinding::new(Verdict::Contradicted, Severity::High, detail).with_call(call);
        let mut owned_images = context.attribution.ownership.iter_owned_images();
        if let Some((shell_image, _)) = owned_images.find(|(_, owner)| *owner == shell.call_index) {
            finding.cite_process(input.model, shell_image);
        }
        output.findings.push(finding.require_all_events(input));
    }
    output
}

/// Returns the call's first program, if the reported success implies that every command ran.
fn find_required_program<'a>(call: &'a ParsedCall<'_>) -> Option<&'a str> {
    let program = call.commands.iter().find(|command| command.requires_exec())?.program_name()?;
    let is_and_list = call.commands.iter().enumerate().all(|(index, command)| {
        !command.is_nested
            && !command.hides_status
            && (index == 0 || command.operator == ControlOperator::And)
    });
    let is_required = call.reports_success()
        && is_and_list
        && !is_shell_function(program)
        && !has_indirect_commands(call);
    is_required.then_some(program)
}
