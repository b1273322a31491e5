//! `alibi verify`.

use std::io::Write;
use std::path::PathBuf;

use alibi_recorder::{
    ChainBreak, Integrity, RunReader, RunStore, Signer, Verification, are_signers_trusted,
};
use alibi_schemas::text::{escape_control_characters, format_count};
use alibi_schemas::{ParentCheckpoint, RedactionInfo, RunPlan};
use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::{exit_code, output};

/// The only status with exit code 0.
const VALID_STATUS: &str = "whole";

#[derive(Args)]
#[command(
    after_help = "Exit status: 0 the status is `whole`; 1 it is `altered`, `cut`, `unchained`, `unsealed` or `unknown signer`; 2 error."
)]
pub struct VerifyArguments {
    run: String,
    /// Trust only the public keys in this file
    #[arg(long, value_name = "FILE")]
    signer: Option<PathBuf>,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub fn verify_run(store: &RunStore, arguments: &VerifyArguments) -> Result<u8> {
    let trusted_signers = match &arguments.signer {
        Some(path) => Signer::read_key_file(path)?,
        None => store.keys().list_trusted_signers()?,
    };
    let run = store.find_run(&arguments.run)?;
    let Verification {
        integrity,
        signer,
        recovery_signer,
        inputs_signer,
        event_count,
        deleted: deleted_parts,
    } = run.verify()?;
    let reader = run.open().ok();
    let RunPlan { parent, redaction, .. } =
        reader.as_ref().map_or_default(|run| run.plan().clone());
    let is_parent_chained = parent.as_ref().and_then(|parent| check_parent_chain(store, parent));
    let earlier_runs = reader.map(|run| verify_earlier_runs(&run, &trusted_signers)).transpose()?;
    let earlier_runs = earlier_runs.unwrap_or_default();
    let has_invalid_link = earlier_runs.iter().any(|(_, status)| status.is_invalid());
    let is_chained = if has_invalid_link { Some(false) } else { is_parent_chained };
    let is_trusted = signer.as_ref().is_some_and(|signer| signer.is_in(&trusted_signers));
    let trust_problem = if !is_trusted {
        Some("it is sealed, but by a key that is not trusted")
    } else if redaction.as_ref().is_some_and(|info| !are_signers_trusted(info, &trusted_signers)) {
        Some("it is a redacted copy of a run whose signer is not trusted")
    } else if recovery_signer.as_ref().is_some_and(|signer| !signer.is_in(&trusted_signers)) {
        Some("its recovered results are sealed by a key that is not trusted")
    } else if inputs_signer.as_ref().is_some_and(|signer| !signer.is_in(&trusted_signers)) {
        Some("its inputs are signed by a key that is not trusted")
    } else {
        None
    };
    let (status, detail) = compute_status(integrity, event_count, is_chained, trust_problem);

    let fingerprint = signer.as_ref().map(Signer::fingerprint);
    let mut stdout = output::lock_stdout();
    let write_result = if arguments.json {
        let report = json!({
            "status": status,
            "detail": detail,
            "signer": fingerprint,
            "trusted": is_trusted,
            "events": event_count,
            "deleted": deleted_parts,
            "parent": parent,
            "chained": is_chained,
            "chain": Vec::from_iter(earlier_runs.iter().map(|(run, status)| json!({"run": run, "status": status.name()}))),
            "redaction": redaction,
        });
        output::write_json(&mut stdout, &report)
    } else {
        let mut lines = vec![format!("{status}: {detail}")];
        if let Some(fingerprint) = fingerprint {
            let trust = if is_trusted { "trusted" } else { "not trusted" };
            lines.push(format!("signer: {fingerprint} ({trust})"));
        }
        if let Some(redaction) = &redaction {
            lines.push(describe_redaction(redaction));
        }
        if let Some(signer) = inputs_signer {
            lines.push(format!("inputs: signed by {}", signer.fingerprint()));
        }
        if let Some(signer) = recovery_signer {
            lines.push(format!("recovered results: sealed by {}", signer.fingerprint()));
        }
        if let Some(parent) = &parent {
            lines.push(describe_parent(parent, is_parent_chained));
        }
        for (run_id, status) in &earlier_runs {
            lines.push(format!("earlier run {run_id}: {}", status.name()));
        }
        for blob_kind in &deleted_parts {
            lines.push(format!("left out or deleted: its {blob_kind}"));
        }
        lines.iter().try_for_each(|line| writeln!(stdout, "{}", escape_control_characters(line)))
    };
    output::finish_output(&mut stdout, write_result)?;
    Ok(if status == VALID_STATUS { exit_code::SUCCESS } else { exit_code::NEGATIVE_RESULT })
}

/// The result of verifying a run that another continues.
#[derive(Clone, Copy, PartialEq)]
enum LinkStatus {
    Whole,
    /// The run was killed, and its continuation's seal covers its events.
    Unsealed,
    Missing,
    Altered,
    UnknownSigner,
}

impl LinkStatus {
    fn name(self) -> &'static str {
        match self {
            Self::Whole => VALID_STATUS,
            Self::Unsealed => "unsealed",
            Self::Missing => "not in this store",
            Self::Altered => "altered",
            Self::UnknownSigner => "unknown signer",
        }
    }

    fn is_invalid(self) -> bool {
        matches!(self, Self::Altered | Self::UnknownSigner)
    }
}

/// Returns the id and the status of each run that `run` continues, newest first.
fn verify_earlier_runs(
    run: &RunReader,
    trusted_signers: &[Signer],
) -> Result<Vec<(String, LinkStatus)>> {
    let mut statuses = Vec::new();
    for ancestor in run.list_ancestors() {
        statuses.push(match ancestor {
            Err(ChainBreak::Missing(run_id) | ChainBreak::Redacted(run_id)) => {
                (run_id, LinkStatus::Missing)
            }
            Err(ChainBreak::Mismatch(run_id)) => (run_id, LinkStatus::Altered),
            Ok((directory, _)) => {
                let Verification { integrity, signer, .. } = directory.verify()?;
                let is_trusted = signer.is_some_and(|signer| signer.is_in(trusted_signers));
                let status = match integrity {
                    Integrity::Altered(_) | Integrity::Truncated { .. } => LinkStatus::Altered,
                    _ if !is_trusted => LinkStatus::UnknownSigner,
                    Integrity::Sealed => LinkStatus::Whole,
                    Integrity::Unsealed { .. } => LinkStatus::Unsealed,
                };
                (directory.id, status)
            }
        });
    }
    Ok(statuses)
}

/// Returns whether the parent run's hash chain reaches the checkpoint. `None` if `store` does not
/// have the parent run, or has only a redacted copy.
fn check_parent_chain(store: &RunStore, parent: &ParentCheckpoint) -> Option<bool> {
    match store.find_run(&parent.run).ok()?.open() {
        Ok(run) if run.plan().redaction.is_some() => None,
        Ok(run) => Some(run.is_ancestor_at(parent)),
        Err(_) => Some(false),
    }
}

/// Returns the status name and its explanation.
fn compute_status(
    integrity: Integrity,
    event_count: u64,
    is_chained: Option<bool>,
    trust_problem: Option<&str>,
) -> (&'static str, String) {
    let events = format_count(event_count, "event");
    match integrity {
        Integrity::Sealed if is_chained == Some(false) => (
            "unchained",
            "it is sealed, but a run that it starts from does not verify or does not match".into(),
        ),
        Integrity::Sealed => match trust_problem {
            Some(problem) => {
                ("unknown signer", format!("{problem}; `alibi trust FILE.pub` trusts a key"))
            }
            None => (VALID_STATUS, format!("{events}, sealed by a trusted key")),
        },
        Integrity::Unsealed { signed_events } => (
            "unsealed",
            format!(
                "it is still live, or its recorder was killed; {signed_events} of its {events} are signed"
            ),
        ),
        Integrity::Truncated { signed_events } => (
            "cut",
            format!(
                "{} were signed, and only {event_count} remain",
                format_count(signed_events, "event")
            ),
        ),
        Integrity::Altered(reason) => ("altered", reason),
    }
}

fn describe_parent(parent: &ParentCheckpoint, is_chained: Option<bool>) -> String {
    let relation = match is_chained {
        Some(true) => "whose hash chain it continues",
        Some(false) => "whose hash chain does not match",
        None => "which is not in this store",
    };
    format!("parent: the run {}, {relation}", parent.run)
}

fn describe_redaction(RedactionInfo { original_signatures, signers }: &RedactionInfo) -> String {
    let signers: Vec<_> =
        signers.iter().map(|signer| signer.as_deref().unwrap_or("nobody")).collect();
    format!(
        "redacted copy: tokens and passwords are masked; the original was signed by {}, and its signatures have the BLAKE3 hash {original_signatures}",
        signers.join(", then by ")
    )
}
