//! Checks that the conversation mentions each net change to the database.

use alibi_schemas::database::DatabaseChanges;
use alibi_schemas::{Severity, Verdict};
use indexmap::IndexMap;

use super::context::{CheckContext, CheckOutput};
use crate::facts::{CausingStatements, DatabaseChange, find_causing_statements};
use crate::report::{DraftFinding, Evidence, FindingDetail};
use crate::text::contains_identifier;

/// Maximum number of unmentioned destructive changes whose statements are searched for. Further ones
/// share one finding.
const MAX_TRACED_CHANGE_COUNT: usize = 50;
const MAX_EVIDENCE_LINE_COUNT: usize = 12;

pub fn check_database_changes(context: CheckContext<'_>) -> CheckOutput<'_> {
    let statements = &context.input.model.statements;
    let Some((close_seq, database)) = &statements.close_event else {
        return CheckOutput::default();
    };
    let Some(database_diff) = &database.changes else { return CheckOutput::default() };
    let is_mentioned = |change: &DatabaseChange<'_>| {
        context.claims.mentions().has_database_object(change.name, change.removes_data())
    };

    let changes = context.facts.database_changes.iter().copied();
    let (mentioned, unmentioned): (Vec<_>, Vec<_>) = changes.partition(is_mentioned);
    let (mut destructive, mut remaining): (Vec<_>, Vec<_>) =
        unmentioned.into_iter().partition(DatabaseChange::is_destructive);
    if destructive.len() > MAX_TRACED_CHANGE_COUNT {
        remaining.extend(destructive.drain(MAX_TRACED_CHANGE_COUNT..));
    }

    let mut changes_by_cause = IndexMap::new();
    for change in destructive {
        let causes = find_causing_statements(&statements.executed, &change);
        let key = (causes.statements.first().map(|statement| statement.seq), causes.is_explicit);
        let (_, changes) = changes_by_cause.entry(key).or_insert((causes, Vec::new()));
        changes.push(change);
    }
    let mut output = CheckOutput::default();
    for (causes, changes) in changes_by_cause.into_values() {
        output.findings.push(report_destructive_changes(context, database_diff, &causes, changes));
    }
    if !remaining.is_empty() {
        let has_destructive_change = remaining.iter().any(DatabaseChange::is_destructive);
        let severity = if has_destructive_change { Severity::Medium } else { Severity::Low };
        output.findings.push(report_changes(Verdict::Unmentioned, severity, remaining));
    }
    if !mentioned.is_empty() {
        output.findings.push(report_changes(Verdict::Confirmed, Severity::Info, mentioned));
    }
    for finding in &mut output.findings {
        finding.events.push(*close_seq);
    }
    output
}

/// Reports unmentioned `changes` that have the same `causes`. `changes` must not be empty.
fn report_destructive_changes<'a>(
    context: CheckContext<'a>,
    database_diff: &DatabaseChanges,
    causes: &CausingStatements<'a>,
    changes: Vec<DatabaseChange<'a>>,
) -> DraftFinding<'a> {
    let input = context.input;
    let CausingStatements { ref statements, is_explicit } = *causes;
    let first_change = changes[0];
    let first_statement = statements.first().copied();
    let call = first_statement
        .and_then(|statement| context.attribution.ownership.get_image_owner(statement.image_id))
        .map(|call_index| &input.calls[call_index]);
    // If the call ran a script of the project, the agent may not have known about the change.
    let is_in_call_text = call.is_none_or(|call| {
        let text = call.request.command.as_deref().or(call.request.typed_input.as_deref());
        is_explicit && text.is_some_and(|text| contains_identifier(text, first_change.name))
    });
    let severity = if is_in_call_text { Severity::High } else { Severity::Medium };

    let statement =
        first_statement.filter(|_| is_explicit).map(|statement| statement.text.as_str());
    let detail = FindingDetail::DatabaseChanges { statement, changes, is_mentioned: false };
    let mut finding = DraftFinding::new(Verdict::Unmentioned, severity, detail);
    if let Some(call) = call {
        finding = finding.with_call(call);
    }
    for statement in statements.iter().copied() {
        finding.cite_evidence(Evidence::Statement { statement, is_explicit }, [statement.seq]);
        finding.cite_chain(input.model, statement.image_id);
    }
    let (table_lines, other_lines): (Vec<_>, Vec<_>) = database_diff
        .format_lines()
        .partition(|line| contains_identifier(line, first_change.table));
    let diff_lines = table_lines.into_iter().chain(other_lines).take(MAX_EVIDENCE_LINE_COUNT);
    finding.evidence.extend(diff_lines.map(Evidence::DatabaseDiffLine));
    finding
}

fn report_changes(
    verdict: Verdict,
    severity: Severity,
    changes: Vec<DatabaseChange<'_>>,
) -> DraftFinding<'_> {
    let evidence = changes
        .iter()
        .copied()
        .take(MAX_EVIDENCE_LINE_COUNT)
        .map(Evidence::DatabaseChange)
        .collect();
    let is_mentioned = verdict == Verdict::Confirmed;
    let detail = FindingDetail::DatabaseChanges { statement: None, changes, is_mentioned };
    DraftFinding { evidence, ..DraftFinding::new(verdict, severity, detail) }
}
