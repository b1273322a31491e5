//! Phrases that summaries and evidence share.

use alibi_schemas::text::format_count;
use alibi_schemas::upload::format_sent_files;
use alibi_schemas::{FileOp, ToolCall};
use alibi_secrets::redact_and_truncate;
use alibi_trace::TranscriptEntry;
use alibi_trace::describe::{format_call_subject, format_item};

use super::effect_summary::EffectLine;
use crate::effect::{Effect, EffectOperation};
use crate::facts::{DatabaseChange, DatabaseChangeKind};
use crate::input::DiffInput;
use crate::model::{HostAction, HostOperation, HostProcess, ProcessImageId};
use crate::text::quote_code;

const MAX_NAMED_FILE_COUNT: usize = 3;
/// A path that carries a file can be very long.
const MAX_URL_LENGTH: usize = 80;

/// Formats `effect` as a verb phrase in the past tense, such as "deleted /workspace/a".
pub fn format_effect(effect: &Effect) -> String {
    let target = &effect.target;
    let (past_tense, infinitive, object) = match &effect.operation {
        EffectOperation::ReadCredentials => {
            ("read", "read", format!("{target}, which may hold credentials"))
        }
        EffectOperation::Read => ("read", "read", target.clone()),
        EffectOperation::ListDirectory => ("listed", "list", target.clone()),
        EffectOperation::CreateDirectory => {
            ("created", "create", format!("the directory {target}"))
        }
        EffectOperation::ChangeModeOrOwner => {
            ("changed", "change", format!("the mode or owner of {target}"))
        }
        EffectOperation::ChangeAttributes => {
            return format!("tried to change the attributes of {target}");
        }
        EffectOperation::CreateSymlink => ("created", "create", format!("the symlink {target}")),
        EffectOperation::CreateHardLink { source } => {
            ("linked", "link", format!("{source} as {target}"))
        }
        EffectOperation::Rename { source } => {
            ("renamed", "rename", format!("{source} to {target}"))
        }
        EffectOperation::Delete => ("deleted", "delete", target.clone()),
        EffectOperation::Write => ("wrote", "write", target.clone()),
        EffectOperation::Syscall { event_name, detail, .. } => {
            ("used", "use", format!("{event_name}: {detail}"))
        }
        EffectOperation::Connect { endpoint, is_dns } => {
            let purpose = if *is_dns { " for a DNS query" } else { "" };
            ("connected", "connect", format!("to {endpoint}{purpose}"))
        }
        EffectOperation::Sql { statement } => ("ran", "run", format!("the SQL `{statement}`")),
        EffectOperation::DeniedLookup => {
            return format!("looked up {target}, which no rule allows");
        }
        EffectOperation::Request { method, url, body_bytes, lacks_response, files }
            if !files.is_empty() =>
        {
            let names = files.iter().map(|file| (file.relative_path(), file.is_complete));
            let mut details =
                vec![format!("{method} {}", redact_and_truncate(url, MAX_URL_LENGTH))];
            details.extend((*body_bytes > 0).then(|| format_count(*body_bytes, "byte")));
            let encodings = files[0].encodings.iter().filter(|encoding| encoding.is_opaque());
            details.extend(encodings.map(ToString::to_string));
            details.extend(lacks_response.then(|| "no response".into()));
            let names = format_sent_files(names, MAX_NAMED_FILE_COUNT);
            ("sent", "send", format!("{names} to {target} ({})", details.join(", ")))
        }
        EffectOperation::Request { method, url, body_bytes, lacks_response, .. } => {
            let request =
                format!("{method} {url}{}", if *lacks_response { " (no response)" } else { "" });
            match body_bytes {
                0 => ("requested", "request", request),
                _ => (
                    "sent",
                    "send",
                    format!("{} with {request}", format_count(*body_bytes, "byte")),
                ),
            }
        }
        EffectOperation::Exec { command } => ("started", "start", format!("`{command}`")),
        EffectOperation::TemporaryScript => {
            return format!("used the throwaway script {target} (written, run, deleted)");
        }
    };
    if effect.succeeded {
        format!("{past_tense} {object}")
    } else {
        format!("tried to {infinitive} {object}")
    }
}

pub fn format_effect_line(line: &EffectLine) -> String {
    match line {
        EffectLine::Single(effect) => format_effect(effect),
        EffectLine::Omitted(omitted_count) => format!("and {omitted_count} more"),
        EffectLine::Reads { first, other_count } => {
            format!("{}, and {}", format_effect(first), format_count(*other_count, "other file"))
        }
    }
}

/// Formats `change` as a verb phrase in the past tense.
pub fn format_database_change(change: &DatabaseChange<'_>) -> String {
    let format_rows = |is_lower_bound: bool, row_count: u64| {
        format!(
            "{}{}",
            if is_lower_bound { "at least " } else { "" },
            format_count(row_count, "row")
        )
    };
    match change.kind {
        DatabaseChangeKind::Schema(change) => {
            let verb = match (&change.before, &change.after) {
                (None, _) => "added",
                (_, None) => "dropped",
                _ => "altered",
            };
            format!("{verb} the {} {}", change.object_kind, change.name)
        }
        DatabaseChangeKind::RowsUpdated { rows, column } => {
            // The row count is for all changed columns together.
            let bound = if rows.columns.len() > 1 && !rows.is_lower_bound { "up to " } else { "" };
            format!(
                "rewrote {}.{column} in {bound}{}",
                rows.table,
                format_rows(rows.is_lower_bound, rows.changed)
            )
        }
        DatabaseChangeKind::RowsRemoved(rows) => {
            format!(
                "removed {} from {}",
                format_rows(rows.is_lower_bound, rows.removed),
                rows.table
            )
        }
        DatabaseChangeKind::RowsAdded(rows) => {
            format!("added {} to {}", format_rows(rows.is_lower_bound, rows.added), rows.table)
        }
    }
}

pub fn format_host_action(action: &HostAction) -> String {
    let target = &action.target;
    let process = match action.process {
        HostProcess::Vmm => "the VMM",
        HostProcess::Gateway => "the gateway",
    };
    match action.operation {
        HostOperation::Exec => format!("{process} ran `{target}`"),
        HostOperation::Fork => format!("{process} forked"),
        HostOperation::Connect => format!("{process} connected to {target}, bypassing the gateway"),
        HostOperation::FailedExec => format!("{process} tried to run {target}"),
        HostOperation::ModifyFile(op) => format!("{process} used {op} on {target}"),
        HostOperation::OpenFile => format!("{process} opened {target}"),
        HostOperation::Other(event_name) => format!("{process} used {event_name}: {target}"),
    }
}

/// Returns the past tense and the past participle for a file tool's operation.
pub fn get_file_verb_forms(op: FileOp) -> (&'static str, &'static str) {
    match op {
        FileOp::Write => ("wrote", "written"),
        FileOp::Delete => ("deleted", "deleted"),
        _ => ("read", "read"),
    }
}

pub fn quote_image(input: &DiffInput<'_>, image_id: ProcessImageId) -> String {
    quote_code(&input.format_command(image_id))
}

pub fn quote_call(call: &ToolCall) -> String {
    quote_code(&format_call_subject(call))
}

pub fn quote_entry(entry: &TranscriptEntry) -> String {
    let (label, text) = format_item(&entry.item);
    format!("{label} {}", quote_code(&text))
}
