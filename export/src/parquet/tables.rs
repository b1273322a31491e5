//! The columns of the three tables, as documented in docs/fleets.md. A release can add columns,
//! but must not rename or remove one.

use std::io::{self, Write};

use alibi_schemas::{EventKind, Finding, Severity};
use alibi_view::describe;

use super::table_writer::{CellValue, TableWriter};
use crate::context::ExportContext;
use crate::error::Result;
use crate::options::ParquetTable;

pub fn write_parquet(
    context: &ExportContext,
    table: ParquetTable,
    output: &mut (impl Write + Send),
) -> Result<()> {
    match table {
        ParquetTable::Events => write_events_table(context, output),
        ParquetTable::Findings => write_findings_table(context, output),
        ParquetTable::Runs => write_runs_table(context, output),
    }
}

fn write_events_table(context: &ExportContext, output: impl Write + Send) -> Result<()> {
    // The writer is created at the first event, whose row determines the schema.
    let mut output = Some(output);
    let mut writer = None;
    let mut event_json = Vec::new();
    context.visit_events(|event, call| {
        event_json.clear();
        serde_json::to_writer(&mut event_json, &event).map_err(io::Error::from)?;
        let kind = &event.kind;
        let detail = describe::format_event_detail(kind);
        let (operation, path, target_path) = match kind {
            EventKind::File(file) => (Some(file.op.name()), Some(&file.path), file.to.as_deref()),
            EventKind::Denied(denied) => (Some(&*denied.op), denied.path.as_ref(), None),
            EventKind::Change(change) => (None, Some(&change.path), None),
            EventKind::Http(http) => (Some(&*http.method), Some(&http.path), None),
            _ => (None, kind.paths().next(), None),
        };
        let pid_start = event.process.map(|process| process.pid_start.cast_signed());
        let row = [
            ("run", CellValue::from_text(&context.summary.id)),
            ("seq", CellValue::from_integer(event.seq)),
            ("time", CellValue::Timestamp(event.time)),
            ("source", CellValue::from_text(event.source.name())),
            ("kind", CellValue::from_text(kind.name())),
            ("op", CellValue::Text(operation)),
            ("pid", CellValue::Integer(event.process.map(|process| process.pid.into()))),
            ("pid_start", CellValue::Integer(pid_start)),
            ("call", CellValue::Text(call.map(|call| call.id))),
            ("path", CellValue::Text(path.map(String::as_str))),
            ("to_path", CellValue::Text(target_path)),
            ("host", CellValue::Text(kind.host().map(|(host, _)| &**host))),
            ("port", CellValue::Integer(kind.host().and_then(|(_, port)| Some(port?.into())))),
            ("allowed", CellValue::Boolean(kind.is_allowed())),
            ("error", CellValue::Text(kind.error().map(String::as_str))),
            ("detail", CellValue::from_text(&detail)),
            ("event", CellValue::Text(str::from_utf8(&event_json).ok())),
        ];
        if let Some(output) = output.take() {
            writer = Some(TableWriter::new(&row, output)?);
        }
        if let Some(writer) = &mut writer {
            writer.push_row(&row)?;
        }
        Ok(())
    })?;
    if let Some(writer) = writer {
        writer.finish()?;
    }
    Ok(())
}

/// With no `finding`, the row has only the column names and types.
fn build_finding_row<'a>(
    run_id: &'a str,
    rank: usize,
    finding: Option<&'a Finding>,
    finding_json: &'a str,
) -> [(&'static str, CellValue<'a>); 8] {
    [
        ("run", CellValue::from_text(run_id)),
        ("rank", CellValue::from_integer(rank)),
        ("verdict", CellValue::Text(finding.map(|finding| finding.verdict.name()))),
        ("severity", CellValue::Text(finding.map(|finding| finding.severity.name()))),
        ("summary", CellValue::Text(finding.map(|finding| &*finding.summary))),
        ("call", CellValue::Text(finding.and_then(|finding| finding.call_id.as_deref()))),
        ("said", CellValue::Text(finding.and_then(|finding| finding.claim_text.as_deref()))),
        ("finding", CellValue::from_text(finding_json)),
    ]
}

fn write_findings_table(context: &ExportContext, output: impl Write + Send) -> Result<()> {
    let run_id = &context.summary.id;
    let mut writer = TableWriter::new(&build_finding_row(run_id, 0, None, ""), output)?;
    for (rank, finding) in context.report().findings.iter().enumerate() {
        let finding_json = serde_json::to_string(finding).map_err(io::Error::from)?;
        writer.push_row(&build_finding_row(run_id, rank, Some(finding), &finding_json))?;
    }
    Ok(writer.finish()?)
}

fn write_runs_table(context: &ExportContext, output: impl Write + Send) -> Result<()> {
    let summary = &context.summary;
    let report = context.report();
    let plan = context.run().plan();
    let command = describe::format_run_command(summary);
    let status = summary.format_status();
    let exit = summary.ending.as_ref().and_then(|run_end| run_end.exit);
    let difference_count =
        report.findings.iter().filter(|finding| finding.severity >= Severity::Medium).count();
    let warnings = report.warnings.join("; ");
    let row = [
        ("run", CellValue::from_text(&summary.id)),
        ("name", CellValue::Text(summary.name.as_deref())),
        ("started", CellValue::Timestamp(summary.started)),
        ("ended", CellValue::Timestamp(summary.updated)),
        ("command", CellValue::from_text(&command)),
        ("status", CellValue::from_text(&status)),
        ("exit_status", CellValue::Integer(exit.map(|exit| exit.shell_status().into()))),
        ("backend", CellValue::from_text(&summary.backend)),
        ("image", CellValue::from_text(&plan.machine.image)),
        ("parent", CellValue::Text(plan.parent.as_ref().map(|parent| &*parent.run))),
        ("events", CellValue::from_integer(summary.event_count)),
        ("lost", CellValue::from_integer(context.count_lost_events())),
        ("conclusion", CellValue::from_text(context.conclusion_name())),
        ("differences", CellValue::from_integer(difference_count)),
        ("doubts", CellValue::Text((!warnings.is_empty()).then_some(&warnings))),
        ("sealed_by", CellValue::Text(context.signer_fingerprint.as_deref())),
    ];
    let mut writer = TableWriter::new(&row, output)?;
    writer.push_row(&row)?;
    Ok(writer.finish()?)
}
