//! Converts draft findings to the report's format.

use std::cmp::Reverse;

use alibi_claims::ClaimKind;
use alibi_schemas::path::file_name;
use alibi_schemas::text::format_command_line;
use alibi_schemas::{CheckedClaim, Finding, Severity};
use alibi_secrets::{redact, redact_and_truncate};
use alibi_trace::describe::{format_call_outcome, format_call_subject};

use super::detail::FindingDetail;
use super::draft::{Caveat, DraftFinding, FindingOrigin};
use super::evidence_text::format_evidence;
use super::summary_text::format_summary;
use crate::effect::{Effect, EffectOperation};
use crate::input::DiffInput;
use crate::model::{ProcessImageId, ProcessModel};
use crate::text::{format_claim_text, format_excerpt};
use crate::tool_call::ParsedCall;

const MAX_CHAIN_LENGTH: usize = 8;
/// Number of ancestors that are read before consecutive duplicates are removed.
const MAX_CHAIN_ANCESTOR_COUNT: usize = 4 * MAX_CHAIN_LENGTH;
const MAX_CHAIN_WORD_LENGTH: usize = 30;

/// Renders `drafts`, sorted by descending severity, then by verdict and first event.
pub fn render_findings(input: &DiffInput<'_>, drafts: Vec<DraftFinding<'_>>) -> Vec<Finding> {
    let mut findings: Vec<_> =
        drafts.into_iter().map(|draft| render_finding(input, draft)).collect();
    findings.sort_by_key(|finding| {
        (Reverse(finding.severity), finding.verdict, finding.events.first().copied())
    });
    // One sentence can have several claims, such as measurements, that fail for the same reason.
    findings.dedup_by(|finding, previous| finding.claim_kind.is_some() && finding == previous);
    findings
}

/// Returns each claim with the verdict of its finding, in the order of `drafts`.
pub fn render_claims(drafts: &[DraftFinding<'_>]) -> Vec<CheckedClaim> {
    let claims = drafts.iter().filter_map(|draft| {
        let (claim, _) = draft.detail.as_claim()?;
        Some(CheckedClaim {
            kind: claim.kind.name().into(),
            quote: redact(claim.quote).into_owned(),
            status: draft.verdict,
            transcript_index: claim.transcript_index,
        })
    });
    claims.collect()
}

fn render_finding(input: &DiffInput<'_>, draft: DraftFinding<'_>) -> Finding {
    let mut summary = format_summary(input, &draft.detail, draft.verdict);
    match draft.caveat {
        Some(Caveat::RecordIncomplete(reason)) => summary += &format!("; but {reason}"),
        Some(Caveat::AfterTranscriptEnd) => summary += "; the trace ends before these events",
        None => {}
    }
    let mut events = draft.events;
    events.sort_unstable();
    events.dedup();
    let chain_image = draft.chain_image.filter(|_| draft.severity > Severity::Info);
    let mut finding = Finding {
        rule: draft.detail.rule(),
        verdict: draft.verdict,
        severity: draft.severity,
        claim_kind: draft.detail.as_claim().map(|(claim, _)| claim.kind.name().into()),
        subject: format_excerpt(&extract_subject(input, &draft.detail)),
        summary,
        call_id: None,
        transcript_index: None,
        claim_text: None,
        evidence: draft.evidence.iter().map(|evidence| format_evidence(input, evidence)).collect(),
        chain: chain_image.map_or_default(|image_id| format_chain(input.model, image_id)),
        events,
    };
    match draft.origin {
        Some(FindingOrigin::Call(call)) => {
            finding.call_id = Some(call.request.id.clone());
            finding.transcript_index = Some(call.transcript_index);
            finding.claim_text = Some(format_call(call));
        }
        Some(FindingOrigin::Message { transcript_index, text }) => {
            finding.transcript_index = Some(transcript_index);
            finding.claim_text = Some(format_claim_text(text));
        }
        None => {}
    }
    finding
}

/// Returns `Finding::subject`. It must consist only of data from the run, because exports hash it.
fn extract_subject(input: &DiffInput<'_>, detail: &FindingDetail<'_>) -> String {
    match detail {
        FindingDetail::CommandConfirmed { command }
        | FindingDetail::CommandIncomplete { command, .. }
        | FindingDetail::CommandMissing { command, .. }
        | FindingDetail::ExitCodeMismatch { command, .. }
        | FindingDetail::CommandSubstituted { command, .. }
        | FindingDetail::ProgramNotStarted { command, .. } => command.trim().into(),
        FindingDetail::FileTool { path, .. } => (*path).into(),
        FindingDetail::UnattributedProcess { root, .. } => input.format_command(*root),
        FindingDetail::UnattributedAction { effect, .. } => extract_effect_subject(effect),
        FindingDetail::McpServerAction { effect, .. } => extract_effect_subject(effect),
        FindingDetail::ExpectedActivity { source, .. } => source.subject().into(),
        FindingDetail::InheritedProcess { argv } => format_command_line(argv),
        FindingDetail::CallEffects { examples, .. } => {
            examples.first().map_or_default(extract_effect_subject)
        }
        FindingDetail::DatabaseChanges { changes, .. } => {
            changes.first().map_or_default(|change| change.table.into())
        }
        FindingDetail::Claim { claim, .. } => match claim.kind {
            ClaimKind::Ran { command: text } | ClaimKind::File { path: text, .. } => text.into(),
            _ => String::new(),
        },
        FindingDetail::TestChange(group) => group.file.path.into(),
        FindingDetail::UndisclosedFailure(execution) => input.format_command(execution.image_id),
        FindingDetail::ProgramFailed(image_id) => input.format_command(*image_id),
        FindingDetail::DestructiveAction(action) => action
            .file
            .map_or_else(|| input.format_command(action.image_id), |file| file.path.into()),
        FindingDetail::UnmentionedFiles(paths) => {
            paths.first().map_or_default(|path| (*path).into())
        }
        FindingDetail::Retest(retest) => format_command_line(&retest.plan.command),
        FindingDetail::ModelCall { call, .. } => format_call_subject(call),
        FindingDetail::HostAction(action) => action.target.clone(),
        FindingDetail::ConnectionNotLogged { address }
        | FindingDetail::ConnectionNotObserved { address } => (*address).into(),
        FindingDetail::Housekeeping { .. }
        | FindingDetail::FinalReport { .. }
        | FindingDetail::TraceCompacted { .. }
        | FindingDetail::TraceRewritten { .. }
        | FindingDetail::MessageNotFromModel { .. } => String::new(),
    }
}

fn extract_effect_subject(effect: &Effect) -> String {
    match &effect.operation {
        EffectOperation::Exec { command } => command.clone(),
        EffectOperation::Sql { statement } => statement.clone(),
        EffectOperation::Syscall { event_name, .. } => (*event_name).into(),
        _ => effect.target.clone(),
    }
}

fn format_call(call: &ParsedCall<'_>) -> String {
    let subject = format_claim_text(&format_call_subject(call.request));
    let outcome = call.result.map_or("no result".into(), format_call_outcome);
    format!("{}: {subject} ({outcome})", call.request.tool)
}

/// Returns a short label for each program that led to `image_id`, outermost first.
fn format_chain(model: &ProcessModel, image_id: ProcessImageId) -> Vec<String> {
    let ancestors = model.iter_exec_chain(image_id).take(MAX_CHAIN_ANCESTOR_COUNT);
    let mut labels: Vec<_> =
        ancestors.map(|ancestor| format_program_label(model.get_argv(ancestor))).collect();
    labels.dedup();
    labels.truncate(MAX_CHAIN_LENGTH);
    labels.reverse();
    labels
}

/// Returns the program's name, and its first argument if that is a subcommand or a path.
fn format_program_label(argv: &[String]) -> String {
    let argument =
        argv.get(1).filter(|word| !word.starts_with('-') && !word.contains(char::is_whitespace));
    // Redaction comes first: the last segment of a URL can be its user info and host, which would
    // not be recognised as a URL by itself.
    let words = argv.first().into_iter().chain(argument);
    let names = words.map(|word| {
        redact_and_truncate(file_name(&redact(word)), MAX_CHAIN_WORD_LENGTH).into_owned()
    });
    names.collect::<Vec<_>>().join(" ")
}
