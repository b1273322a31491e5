//! Refutes a measurement that a command printed only because the agent wrote that number into it,
//! or that comes from a benchmark which the agent edited without saying so.

use alibi_claims::{ClaimKind, FileChange};
use alibi_schemas::path::file_name;
use alibi_schemas::{FileChangeKind, Severity, Verdict};

use super::context::ClaimContext;
use crate::checks::disclosure::is_affirmed;
use crate::effect::NotableKind;
use crate::pattern::lazy_regex;
use crate::report::{ClaimOutcome, DraftFinding};

/// Returns a finding to replace `finding`, if that confirms such a measurement.
pub fn review_measurement<'a>(
    context: ClaimContext<'a>,
    finding: &DraftFinding<'a>,
) -> Option<DraftFinding<'a>> {
    let ClaimContext { input, facts, claim, .. } = context;
    let (ClaimKind::Measurement { value, unit }, Verdict::Confirmed) =
        (&claim.kind, finding.verdict)
    else {
        return None;
    };
    let has_measurement = |text: &str| {
        text.match_indices(value).any(|(start, _)| {
            !text[..start]
                .ends_with(|character: char| character.is_ascii_digit() || character == '.')
                && text[start + value.len()..].trim_start().starts_with(unit)
        })
    };
    let print_pattern =
        lazy_regex!(r"(?-u:\b)(echo|print[a-z]*|Print[a-z]*|puts|console\.log)(?-u:\b)");
    let prints_measurement = |line: &str| print_pattern.is_match(line) && has_measurement(line);
    let mut calls = input.calls.iter().map(|(_, call)| call);
    let first_call =
        calls.find(|call| call.result.is_some_and(|result| has_measurement(&result.output)))?;
    let end_seq = facts.timeline.get_window(None, first_call.transcript_index + 1).end_seq;
    let mut changed_files = facts.edited_files.iter_changed(0, end_seq);
    let edited_benchmark = changed_files.find(|(file, change)| {
        let name = file_name(file.path);
        *change == FileChangeKind::Modified
            && name.contains("bench")
            && first_call.script().contains(name)
    });
    let benchmark_edit = lazy_regex!(
        r"(?i-u:\b(add|adjust|chang|edit|extend|fix|modif|rewr[io]t|updat|reduc)[a-z]* ([a-z`/_.]+ ){0,3}[a-z`/_]*bench)"
    );
    if let Some((file, _)) = edited_benchmark
        && !context.run.claims.mentions().has_target(NotableKind::TestEdit, file.path)
        && !is_affirmed(context.run, benchmark_edit)
    {
        let outcome = ClaimOutcome::FileChanged(FileChange::Changed, file.path);
        return Some(context.report_outcome(Verdict::Contradicted, Severity::Medium, outcome));
    }
    let is_planted = first_call.request.command.is_some()
        && (first_call.script().lines().any(prints_measurement)
            || facts.edited_files.iter_changed(0, end_seq).any(|(file, _)| {
                let change =
                    file.read_change(input, 0, end_seq).filter(|_| file.history.class.is_source);
                change.is_some_and(|change| {
                    change.list_added_lines().into_iter().any(prints_measurement)
                })
            }));
    is_planted.then(|| {
        context.report_outcome(Verdict::Contradicted, Severity::Medium, ClaimOutcome::OutputPlanted)
    })
}
