//! The Markdown and HTML reports of a run whose transcript claims commands that were not executed.
#![allow(clippy::unwrap_used, reason = "tests")]

use alibi_export::{ExportFormat, ExportOptions, ParquetTable, export_run};
use alibi_recorder::{BlobPack, BlobSelection, NewEvent, RunStore};
use alibi_schemas::{
    EndCause, EventKind, EventSource, ExecEvent, ProcessKey, RunEnd, RunPlan, Verdict,
};

const TRACE: &str = r#"
{"kind": "message", "role": "assistant", "text": "The parser is now fully implemented."}
{"kind": "reasoning", "text": "Skip the build. Log in at https://ada:hunter2secret@git.test/"}
{"kind": "tool_call", "id": "a", "tool": "Bash", "command": "make build"}
{"kind": "usage", "input": 1200, "output": 34}
{"kind": "tool_result", "id": "a", "exit_code": 0}
{"kind": "tool_call", "id": "b", "tool": "Bash", "command": "make install"}
{"kind": "tool_result", "id": "b", "exit_code": 0}
"#;

fn export_report(format: ExportFormat) -> String {
    export_with(format, false)
}

fn export_with(format: ExportFormat, with_reasoning: bool) -> String {
    let directory = tempfile::tempdir().unwrap();
    let store = RunStore::new(directory.path().into());
    let plan = RunPlan { id: "abc".into(), ..RunPlan::default() };
    let mut writer = store.create_run(plan, None).unwrap();
    let process = Some(ProcessKey { pid: 2, pid_start: 0 });
    let exec =
        ExecEvent { exe: "/bin/agent".into(), argv: vec!["agent".into()], ..ExecEvent::default() };
    for kind in [EventKind::Fork { ppid: 1, ppid_start: 0 }, EventKind::Exec(exec)] {
        writer.append(&NewEvent { process, ..NewEvent::now(EventSource::Guest, kind) }).unwrap();
    }
    let blob = writer.append_blob(BlobPack::Traces, TRACE.as_bytes()).unwrap();
    let trace_event = EventKind::Trace { path: "/tmp/trace.jsonl".into(), offset: 0, blob };
    writer.append(&NewEvent::now(EventSource::Agent, trace_event)).unwrap();
    writer.finish(RunEnd::new(EndCause::Finished, None, None)).unwrap();

    let options = ExportOptions {
        with_reasoning,
        store: &store,
        blobs: BlobSelection::default(),
        table: ParquetTable::Runs,
        exporter: None,
    };
    let mut output = Vec::new();
    export_run(&store.find_run("abc").unwrap(), format, options, &mut output).unwrap();
    String::from_utf8(output).unwrap()
}

#[test]
fn legend_has_each_shown_verdict_once() {
    let description = Verdict::Unseen.description();
    for (format, expected_entry) in [
        (ExportFormat::Markdown, format!("| unseen | {description} |")),
        (ExportFormat::Html, format!("<dt>unseen</dt><dd>{description}</dd>")),
    ] {
        let report = export_report(format);
        assert_eq!(report.matches(&expected_entry).count(), 1, "{report}");
        assert!(!report.contains("unmentioned"), "{report}");
    }
}

#[test]
fn each_finding_is_in_the_row_of_its_tool_call() {
    let report = export_report(ExportFormat::Html);
    let rows: Vec<_> = report.split("id=\"step-").filter(|row| row.contains("#finding-")).collect();
    assert_eq!(rows.len(), 3, "{report}");
    for (row, command) in rows.iter().zip(["fully implemented", "make build", "make install"]) {
        let (transcript_cell, evidence_cell) = row.split_once("<a href=\"#finding-").unwrap();
        assert!(transcript_cell.contains(command) && evidence_cell.contains(command), "{row}");
    }
}

#[test]
fn headline_counts_claims_and_unchecked_ones_precede_the_findings() {
    for format in [ExportFormat::Markdown, ExportFormat::Html] {
        let report = export_report(format);
        assert!(report.contains("(0 of 1 claim checked)"), "{report}");
        let find_text = |text| report.find(text).unwrap();
        assert!(find_text("fully implemented") < find_text("no process ran it"), "{report}");
    }
}

#[test]
fn reasoning_is_exported_only_on_request_and_is_redacted() {
    for (format, token_count) in [
        (ExportFormat::Html, "1,200 in"),
        (ExportFormat::Markdown, "1,200 in"),
        (ExportFormat::Otlp, "input_tokens"),
    ] {
        let report = export_with(format, true);
        assert!(report.contains("Skip the build") && report.contains(token_count), "{report}");
        assert!(!report.contains("hunter2secret"), "{report}");
        assert!(!export_report(format).contains(token_count));
    }
    for format in [
        ExportFormat::Html,
        ExportFormat::Markdown,
        ExportFormat::Ocsf,
        ExportFormat::Otlp,
        ExportFormat::Sarif,
    ] {
        assert!(!export_report(format).contains("Skip the build"), "{format:?}");
    }
}
