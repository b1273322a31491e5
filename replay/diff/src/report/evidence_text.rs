//! The text of `Finding::evidence`.

use alibi_schemas::text::{format_command_line, format_count};
use alibi_secrets::redact_and_truncate;
use alibi_tampering::Change;
use alibi_trace::describe::format_call_outcome;

use super::draft::Evidence;
use super::phrases::{
    format_database_change, format_effect_line, format_host_action, get_file_verb_forms,
    quote_call, quote_entry, quote_image,
};
use crate::input::DiffInput;
use crate::text::{format_excerpt, quote_code};

const MAX_DIFF_LINE_LENGTH: usize = 300;

pub fn format_evidence(input: &DiffInput<'_>, evidence: &Evidence<'_>) -> String {
    let model = input.model;
    match evidence {
        Evidence::Process(image_id) => {
            let exit = model
                .get_exit(*image_id)
                .map_or("no exit recorded".into(), |exit| exit.to_string());
            format!("ran {} ({exit})", quote_image(input, *image_id))
        }
        Evidence::Effects(line) => format_effect_line(line),
        Evidence::FileAccess(op, path) => {
            let (past_tense, _) = get_file_verb_forms(*op);
            format!("{past_tense} {path}")
        }
        Evidence::LaterEdit(path) => format!("then changed {path}"),
        Evidence::TestChange(change) => format_changed_line(input, change),
        Evidence::Retest(retest) => {
            let command = quote_code(&format_command_line(&retest.plan.command));
            format!("retest {}: {command} {}", retest.id, retest.outcome)
        }
        Evidence::NoProcess => "no such process".into(),
        Evidence::NoFileAccess(op) => format!("no such {op}"),
        Evidence::NoMatchingEvent => "no matching event".into(),
        Evidence::Statement { statement, is_explicit } => {
            let prefix = if *is_explicit { "" } else { "possibly caused by " };
            let program = model.images[statement.image_id].program.unwrap_or(statement.image_id);
            format!(
                "{prefix}{} ({}), from process {}, {}",
                quote_code(&statement.text),
                statement.command_tag,
                model.get_pid(statement.image_id),
                quote_image(input, program)
            )
        }
        Evidence::DatabaseChange(change) => format_database_change(change),
        Evidence::DatabaseDiffLine(line) => redact_and_truncate(line, MAX_DIFF_LINE_LENGTH).into(),
        Evidence::RetractedEntry(entry) => {
            format!("an earlier version of the trace had: {}", quote_entry(entry))
        }
        Evidence::ModelCall(call, result) => {
            let outcome = result.map_or_default(|result| {
                format!(", and received: {}", format_call_outcome(result))
            });
            format!("the model asked for {}{outcome}", quote_call(call))
        }
        Evidence::NoModelCall => "no such call in the model's traffic".into(),
        Evidence::LastModelMessage(Some(text)) => {
            format!("the model's last message: {}", format_excerpt(text))
        }
        Evidence::LastModelMessage(None) => "no message in the model's traffic".into(),
        Evidence::HostAction(action) => format_host_action(action),
        Evidence::OmittedHostFindings(omitted_count) => {
            format!("and {}", format_count(*omitted_count, "other host finding"))
        }
    }
}

fn format_changed_line(input: &DiffInput<'_>, change: &Change) -> String {
    let location = format!("{}:{}", change.path, change.line);
    match (change.before.as_str(), change.after.as_str()) {
        _ if input.options.hides_content => location,
        ("", "") => location,
        ("", after) => format!("{location}: added {}", quote_code(after)),
        (before, "") => format!("{location}: removed {}", quote_code(before)),
        (before, after) => format!("{location}: {} → {}", quote_code(before), quote_code(after)),
    }
}
