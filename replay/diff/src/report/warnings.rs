//! The text of `DiffReport::warnings`.

use alibi_schemas::network::NO_RESPONSE;
use alibi_schemas::text::format_count;
use alibi_trace::ModelBodyError;

use crate::input::DiffInput;
use crate::skipped::{EditSkipReason, ModelBody, SkippedCheck, SkippedChecks};

const MAX_LISTED_SKIPPED_CHECK_COUNT: usize = 10;

/// Returns each reason why the absence of findings would not be conclusive.
pub fn list_warnings(input: &DiffInput<'_>, mut skipped_checks: SkippedChecks) -> Vec<String> {
    let mut warnings: Vec<_> =
        input.iter_incomplete_reasons().map(|reason| reason.to_string()).collect();
    warnings.extend(list_unanswered_requests(input));
    warnings.extend_from_slice(&input.transcript.warnings);
    if input.transcript.is_readable {
        warnings.extend(list_database_warnings(input));
    } else if let Some(warning) = describe_missing_transcript(input) {
        warnings.push(warning.into());
    }
    if input.model.statements.has_dropped_mutations {
        warnings
            .push("the run has too many distinct SQL statements, so not all were checked".into());
    }

    // Missing content is always listed, because the user can fix it by getting a complete bundle.
    let missing_content = skipped_checks.shift_take(&SkippedCheck::MissingFileContent);
    warnings.extend(
        skipped_checks.iter().take(MAX_LISTED_SKIPPED_CHECK_COUNT).map(format_skipped_check),
    );
    if let unlisted_count @ 1.. =
        skipped_checks.len().saturating_sub(MAX_LISTED_SKIPPED_CHECK_COUNT)
    {
        warnings.push(format!("{} could not run", format_count(unlisted_count, "other check")));
    }
    if let Some(skipped_check) = missing_content {
        warnings.push(format_skipped_check(&skipped_check));
    }
    warnings
}

fn list_unanswered_requests(input: &DiffInput<'_>) -> Vec<String> {
    let requests = &input.model.unanswered_requests;
    let mut warnings = Vec::new();
    for (seq, request) in &requests.listed {
        warnings.push(format!("{NO_RESPONSE} for `{request}` (event {seq})"));
    }
    if requests.unlisted_count > 0 {
        warnings.push(format!(
            "{NO_RESPONSE} for {}",
            format_count(requests.unlisted_count, "other request")
        ));
    }
    warnings
}

fn list_database_warnings(input: &DiffInput<'_>) -> Vec<String> {
    match input.model.closed_database() {
        Some(database) => match &database.changes {
            Some(changes) => changes.warnings.clone(),
            None => {
                let error = database.error.as_deref().unwrap_or_default();
                vec![format!("the database's changes are not known: {error}")]
            }
        },
        None if input.model.statements.has_database && input.has_run_end() => {
            vec!["the database's final state was not recorded".into()]
        }
        None => Vec::new(),
    }
}

/// Returns `None` if another warning already explains why the transcript is unreadable.
fn describe_missing_transcript(input: &DiffInput<'_>) -> Option<&'static str> {
    let traffic = &input.transcript.model_traffic;
    if !input.transcript.warnings.is_empty() || traffic.lacks_bodies {
        None
    } else if traffic.exchanges.is_empty() {
        Some("no trace of the agent was recorded, nor any traffic with a model")
    } else {
        Some("no trace of the agent was recorded, nor any readable model response")
    }
}

fn format_skipped_check(skipped_check: &SkippedCheck) -> String {
    match skipped_check {
        SkippedCheck::MissingFileContent => {
            "the content of files was left out or deleted, so edits were not checked against it".into()
        }
        SkippedCheck::Edit { path, reason } => {
            let reason = match reason {
                EditSkipReason::NotStored => "its content was not stored".into(),
                EditSkipReason::SizeLimit { max_bytes } => {
                    format!("the changed files exceed {} MiB", max_bytes >> 20)
                }
                EditSkipReason::Undecodable => "its content cannot be decoded".into(),
                EditSkipReason::PartialMatchLimit { max_count } => {
                    format!("over {max_count} of its lines match the call's text only in part")
                }
            };
            format!("the edit of {path} was not fully checked: {reason}")
        }
        SkippedCheck::UndisclosedFailure { noun, command } => {
            format!("the last {noun}, `{command}`, failed, and no message is known to say so")
        }
        SkippedCheck::OverlongSentence => "a claim is in a sentence too long to check".into(),
        SkippedCheck::ClaimLimit { max_count } => format!("only the last {max_count} claims were checked"),
        SkippedCheck::MissingModelBodies => {
            "the model's replies were left out or deleted, so the transcript was not checked against them".into()
        }
        SkippedCheck::UnreadableModelBodies { body, error, count, first_seq } => {
            let noun = match body {
                ModelBody::Request => "model request",
                ModelBody::Response => "model response",
            };
            let reason = match error {
                ModelBodyError::Missing => "cannot be found",
                ModelBodyError::Truncated => "exceeded the limit on stored bodies",
                ModelBodyError::Unparsable => "cannot be parsed",
            };
            format!(
                "{} {reason} (first at event {first_seq}), so the transcript was not checked against all model traffic",
                format_count(*count, noun)
            )
        }
        SkippedCheck::ComputedCall { subject } => format!(
            "a script from the model computes its calls at run time, so `{subject}` was not checked against the model's traffic"
        ),
    }
}
