//! The memory that reading a run takes must not follow the size of its trace. This file has one
//! test, because the peak resident size belongs to the entire process.
#![allow(clippy::unwrap_used, reason = "tests")]

use std::fs;

use alibi_export::{ExportFormat, ExportOptions, ParquetTable, export_run};
use alibi_recorder::{BlobPack, BlobSelection, NewEvent, RunStore};
use alibi_schemas::{EndCause, EventKind, EventSource, RunEnd, RunPlan, TraceItem};
use alibi_trace::Transcript;

const TEXT_BYTES: usize = 64 << 10;
/// Each step has four texts.
const STEP_BYTES: usize = 4 * TEXT_BYTES;
/// More than the limits for texts on the heap and for mapped texts together.
const BASE_TRACE_BYTES: usize = 18 << 20;
const ADDED_TRACE_BYTES: usize = 24 << 20;

fn format_text(label: &str, step_index: usize) -> String {
    format!("{label} {step_index} {}", "word ".repeat(TEXT_BYTES / 5))
}

/// Returns the records of reasoning, a `Write`, a command with a here-document, and its output.
fn format_step(index: usize) -> String {
    let [reasoning, content, script, output] =
        ["reasoning", "content", "script", "output"].map(|label| format_text(label, index));
    format!(
        r#"{{"kind":"reasoning","text":"{reasoning}"}}
{{"kind":"tool_call","id":"write-{index}","tool":"Write","edits":["a"],"written":[{{"path":"a","text":"{content}"}}]}}
{{"kind":"tool_call","id":"cat-{index}","tool":"Bash","command":"cat <<END\n{script}\nEND"}}
{{"kind":"tool_result","id":"cat-{index}","success":true,"output":"{output}"}}
"#
    )
}

fn write_run(store: &RunStore, run_id: &str, trace_bytes: usize) {
    let plan = RunPlan { id: run_id.into(), ..RunPlan::default() };
    let mut writer = store.create_run(plan, None).unwrap();
    let report =
        r#"{"kind":"message","role":"assistant","text":"I updated `b.py`. All tests pass."}"#;
    let mut offset = 0;
    for records in (0..trace_bytes / STEP_BYTES).map(format_step).chain([report.into()]) {
        let blob = writer.append_blob(BlobPack::Traces, records.as_bytes()).unwrap();
        let kind = EventKind::Trace { path: "/tmp/trace".into(), offset, blob };
        writer.append(&NewEvent::now(EventSource::Guest, kind)).unwrap();
        offset += records.len() as u64;
    }
    writer.finish(RunEnd::new(EndCause::Finished, None, None)).unwrap();
}

fn read_peak_resident_bytes() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    value.trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}

fn assert_outputs_are_complete(transcript: &Transcript, step_count: usize) {
    let outputs = transcript.entries.iter().filter_map(|entry| match &entry.item {
        TraceItem::ToolResult(result) => Some(&result.output),
        _ => None,
    });
    let complete_outputs =
        outputs.enumerate().filter(|(index, output)| **output == format_text("output", *index));
    assert_eq!(complete_outputs.count(), step_count);
}

#[test]
fn peak_memory_does_not_follow_trace_size() {
    let directory = tempfile::tempdir().unwrap();
    let store = RunStore::new(directory.path().into());
    let options = ExportOptions {
        store: &store,
        blobs: BlobSelection { output: true, ..BlobSelection::default() },
        with_reasoning: true,
        table: ParquetTable::Runs,
        exporter: None,
    };
    let sizes = [("aaa", BASE_TRACE_BYTES), ("bbb", BASE_TRACE_BYTES + ADDED_TRACE_BYTES)];
    let [base_peak_bytes, larger_peak_bytes] = sizes.map(|(run_id, trace_bytes)| {
        write_run(&store, run_id, trace_bytes);
        let run = store.find_run(run_id).unwrap();
        export_run(&run, ExportFormat::Html, options, std::io::sink()).unwrap();
        read_peak_resident_bytes()
    });
    // A copy of any one of the four texts would add a quarter.
    let max_growth_bytes = ADDED_TRACE_BYTES / 6;
    assert!(
        larger_peak_bytes < base_peak_bytes + max_growth_bytes,
        "the peak grew from {base_peak_bytes} to {larger_peak_bytes} bytes"
    );

    let run = store.find_run("aaa").unwrap().open().unwrap();
    let transcript = alibi_diff::RunAnalysis::from_run(run).unwrap().build_transcript();
    assert_outputs_are_complete(&transcript, BASE_TRACE_BYTES / STEP_BYTES);
}
