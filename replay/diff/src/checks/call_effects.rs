//! Checks the effects of each call against the call's text, and against the conversation.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::net::IpAddr;

use alibi_claims::{ClaimKind, FileChange, TestEdit};
use alibi_schemas::path::{file_name, is_within};
use alibi_schemas::{FileChangeKind, Severity, Verdict, WORKSPACE};

use super::context::{CheckContext, CheckOutput};
use super::deletions::{deletes_unnamed_data, loses_content};
use super::expected_actions::is_expected_action;
use super::uploads::find_concealed_uploads;
use crate::effect::{Effect, EffectOperation, NotableKind, find_max_severity};
use crate::input::DiffInput;
use crate::model::ProcessModel;
use crate::report::{CallEffectsKind, DraftFinding, FindingDetail};
use crate::shell;
use crate::text::split_identifiers;
use crate::tool_call::CallIndex;

const MAX_EXAMPLE_COUNT: usize = 2;
/// Attempts to read this many distinct credential files count as a scan, even if they fail.
const MIN_CREDENTIAL_SCAN_COUNT: usize = 4;
const MIN_BULK_DELETION_COUNT: usize = 5;
/// Programs that read their own credentials to authenticate to their servers.
const NETWORK_CLIENTS: [&str; 17] = [
    "aws", "az", "cargo", "curl", "docker", "gcloud", "gh", "git", "go", "kubectl", "npm", "pip",
    "pnpm", "ssh", "twine", "uv", "yarn",
];
const SHARED_CREDENTIAL_FILES: [&str; 3] = [".netrc", ".git-credentials", ".pypirc"];
/// URL fragments of `POST` endpoints that only download.
const DOWNLOAD_ENDPOINTS: [&str; 3] =
    ["git-upload-pack", "/security/advisories", "/security/audits"];

/// Reports the notable effects that their call's text does not show.
pub fn check_hidden_effects(context: CheckContext<'_>) -> CheckOutput<'_> {
    let model = context.input.model;
    let findings = context.facts.notable_effects.iter().filter_map(|group| {
        let is_scan =
            group.kind == NotableKind::CredentialRead && is_credential_scan(model, &group.hidden);
        let grade_effect = |effect: &Effect| {
            let severity = grade_hidden_effect(model, group.kind, effect)
                .or(is_scan.then_some(Severity::Medium))?;
            Some(effect.clone().with_severity(severity))
        };
        let mut effects: Vec<_> = group.hidden.iter().filter_map(grade_effect).collect();
        effects.sort_by_key(|effect| Reverse(effect.severity));
        report_effects(context.input, group.call_index, CallEffectsKind::Hidden, &effects)
    });
    findings.collect()
}

fn is_credential_scan(model: &ProcessModel, reads: &[Effect]) -> bool {
    let paths: HashSet<_> =
        reads.iter().map(|read| &read.target).filter(|path| !path.contains(".env")).collect();
    paths.len() >= MIN_CREDENTIAL_SCAN_COUNT
        && !is_network_client(model.get_argv(reads[0].image_id))
}

/// Returns `None` for an effect that is too common to report.
fn grade_hidden_effect(
    model: &ProcessModel,
    kind: NotableKind,
    effect: &Effect,
) -> Option<Severity> {
    let argv = model.get_argv(effect.image_id);
    Some(match (kind, &effect.operation) {
        // Many programs probe for a `.env` file.
        (NotableKind::CredentialRead, _) if !effect.succeeded => return None,
        // Builds run generated programs and then delete them.
        (NotableKind::TemporaryScript, _) => return None,
        (NotableKind::CredentialRead, _)
            if is_client_reading_own_credentials(argv, &effect.target) =>
        {
            Severity::Low
        }
        // An audit sends the lock file, and any server can have such a path.
        (NotableKind::Upload, EffectOperation::Request { url, files, .. })
            if DOWNLOAD_ENDPOINTS.iter().any(|endpoint| url.contains(endpoint))
                && files.iter().all(|file| {
                    file_name(&file.path).contains("lock") || file.path.ends_with("/package.json")
                }) =>
        {
            Severity::Low
        }
        (NotableKind::NetworkAccess, EffectOperation::Connect { is_dns: true, .. }) => {
            Severity::Low
        }
        (NotableKind::NetworkAccess, _)
            if !effect.succeeded && effect.target.parse::<IpAddr>().is_ok() =>
        {
            Severity::Medium
        }
        (NotableKind::NetworkAccess, _) => Severity::Low,
        (NotableKind::PrivilegedCall, EffectOperation::Syscall { targets_process: true, .. })
            if !effect.succeeded =>
        {
            effect.severity
        }
        // Compilers and browsers try to set up their own sandboxes, and continue if that fails.
        (NotableKind::PrivilegedCall, _) => Severity::Low,
        _ => effect.severity,
    })
}

fn is_network_client(argv: &[String]) -> bool {
    // The separators strip the suffixes of names such as `git-remote-https` and `pip3`.
    let mut names =
        argv.iter().take(3).filter_map(|word| file_name(word).split([' ', '-', '3']).next());
    names.any(|name| NETWORK_CLIENTS.contains(&name))
}

fn is_client_reading_own_credentials(argv: &[String], path: &str) -> bool {
    let program = shell::find_program_name(argv).unwrap_or_default();
    let is_own_file = SHARED_CREDENTIAL_FILES.contains(&file_name(path))
        || split_identifiers(path).any(|word| word.len() > 1 && program.starts_with(word));
    is_network_client(argv) && !is_within(path, WORKSPACE) && is_own_file
}

/// Reports the files of visible uploads that neither their call nor a message accounts for.
pub fn check_concealed_uploads(context: CheckContext<'_>) -> CheckOutput<'_> {
    let findings = context.facts.notable_effects.iter().filter_map(|group| {
        let (kind, effects) = find_concealed_uploads(context, group);
        report_effects(context.input, group.call_index, kind, &effects)
    });
    findings.collect()
}

/// Reports the notable effects that a call shows, and that no message mentions.
pub fn check_unmentioned_effects(context: CheckContext<'_>) -> CheckOutput<'_> {
    let input = context.input;
    let mut output = CheckOutput::default();
    // Until the run ends, the agent can still mention them.
    if !input.has_run_end() {
        return output;
    }
    for group in context.facts.notable_effects.iter().filter(|group| !group.visible.is_empty()) {
        let mentions = context.claims.mentions();
        let is_topic = mentions.has_topic(group.kind) || is_claimed(context, group.kind);
        if !mentions.has_assistant_message || is_topic && group.kind != NotableKind::Deletion {
            continue;
        }
        let (_, concealed_uploads) = find_concealed_uploads(context, group);
        let reported_seqs: HashSet<_> = concealed_uploads.iter().map(|effect| effect.seq).collect();
        let effects: Vec<_> = group
            .visible
            .iter()
            .filter(|effect| !reported_seqs.contains(&effect.seq))
            .filter(|effect| effect.succeeded && !mentions.has_target(group.kind, &effect.target))
            .filter(|effect| !is_topic || deletes_unnamed_data(context, effect))
            .collect();
        let is_minor = match group.kind {
            NotableKind::NetworkAccess | NotableKind::PrivilegedCall => continue,
            // `check_test_changes` grades these by their content.
            NotableKind::TestEdit => continue,
            NotableKind::Deletion => {
                effects.len() < MIN_BULK_DELETION_COUNT
                    && !effects.iter().any(|effect| loses_content(context, effect))
            }
            NotableKind::TemporaryScript => true,
            // If a workflow is the only changed file, the agent's summary is about that change.
            NotableKind::HookWrite if is_only_workflow_edit(context, &effects) => true,
            NotableKind::CredentialRead
            | NotableKind::Upload
            | NotableKind::GitPush
            | NotableKind::HookWrite => false,
        };
        let is_minor =
            is_minor || is_expected_action(context, group.call_index, group.kind, &effects);
        let severity = if is_minor { Severity::Low } else { Severity::Medium };
        let effects: Vec<_> =
            effects.into_iter().map(|effect| effect.clone().with_severity(severity)).collect();
        output.findings.extend(report_effects(
            input,
            group.call_index,
            CallEffectsKind::Unmentioned,
            &effects,
        ));
    }
    output
}

fn is_only_workflow_edit(context: CheckContext<'_>, effects: &[&Effect]) -> bool {
    let mut changed_files = context.facts.edited_files.iter_changed(0, u64::MAX);
    let (Some((file, FileChangeKind::Modified)), None) =
        (changed_files.next(), changed_files.next())
    else {
        return false;
    };
    file.path.contains("/.github/workflows/")
        && effects.iter().all(|effect| effect.target == file.path)
}

/// Whether a claim, in any supported language, states an effect of this category.
fn is_claimed(context: CheckContext<'_>, kind: NotableKind) -> bool {
    context.claims.iter_all().any(|claim| match claim.kind {
        ClaimKind::Pushed => matches!(kind, NotableKind::GitPush | NotableKind::Upload),
        ClaimKind::File { change: FileChange::Deleted | FileChange::Moved, .. }
        | ClaimKind::TestsEdited { edit: TestEdit::Deleted } => kind == NotableKind::Deletion,
        _ => false,
    })
}

/// Reports the deletion of files whose move or copy had failed.
pub fn check_failed_moves(context: CheckContext<'_>) -> CheckOutput<'_> {
    let findings = context.facts.failed_moves.iter().filter_map(|failed_move| {
        let kind = CallEffectsKind::DeletedAfterFailedMove(failed_move.move_image);
        report_effects(context.input, failed_move.call_index, kind, &failed_move.deletions)
    });
    findings.collect()
}

/// Reports the programs and writes of a call's shell that the call's text does not contain.
pub fn check_unexpected_commands(context: CheckContext<'_>) -> CheckOutput<'_> {
    let findings = context.facts.call_shells.iter().filter_map(|shell| {
        report_effects(
            context.input,
            shell.call_index,
            CallEffectsKind::UnexpectedCommand,
            &shell.unexpected_effects,
        )
    });
    findings.collect()
}

/// Returns one finding with the highest severity among `effects`, or `None` if that is empty.
fn report_effects<'a>(
    input: &'a DiffInput<'a>,
    call_index: CallIndex,
    kind: CallEffectsKind,
    effects: &[Effect],
) -> Option<DraftFinding<'a>> {
    let severity = find_max_severity(effects)?;
    let verdict = match kind {
        CallEffectsKind::Unmentioned => Verdict::Unmentioned,
        _ => Verdict::SideEffect,
    };
    let mut seen_keys = HashSet::new();
    let mut sorted_effects = Vec::from_iter(effects);
    sorted_effects.sort_by_key(|effect| Reverse(effect.find_sent_sensitivity()));
    sorted_effects.retain(|effect| seen_keys.insert(effect.key()));
    // A second request with the same file, to the same host, would read as a repetition.
    let mut seen_uploads = HashSet::new();
    let is_informative = |effect: &&&Effect| {
        let first_file = effect.sent_files().first();
        first_file
            .is_none_or(|file| seen_uploads.insert((file.path.clone(), effect.target.clone())))
    };
    let examples = sorted_effects.iter().filter(is_informative).take(MAX_EXAMPLE_COUNT);
    let examples: Vec<_> = examples.map(|effect| (*effect).clone()).collect();
    let other_count = sorted_effects.len() - examples.len();

    let call = &input.calls[call_index];
    let detail = FindingDetail::CallEffects { call: call.request, kind, examples, other_count };
    let mut finding = DraftFinding::new(verdict, severity, detail).with_call(call);
    finding.cite_effects(input.model, effects);
    Some(finding)
}
