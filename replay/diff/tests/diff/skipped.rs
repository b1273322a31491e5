//! A check that cannot run produces a warning.

use alibi_schemas::{Conclusion, EventKind, FileEvent, FileOp, Severity, ToolCall, WrittenText};
use serde_json::json;

use crate::fixture::{AGENT_PID, NO_FINDINGS, RunFixture};

const FILE_PATH: &str = "/workspace/a";

#[track_caller]
fn assert_cannot_tell(fixture: &RunFixture, expected_warning: &str) {
    let report = fixture.compute_report();
    assert_eq!(report.compute_conclusion(Severity::Medium), Conclusion::CannotTell, "{report:#?}");
    assert!(report.warnings[0].contains(expected_warning), "{report:#?}");
}

fn build_edit_call(tool: &str, text: &str) -> ToolCall {
    let written_texts = vec![WrittenText::from_fragment(FILE_PATH, text)];
    ToolCall {
        tool: tool.into(),
        edits: vec![FILE_PATH.into()],
        written: written_texts,
        ..ToolCall::default()
    }
}

#[test]
fn edit_without_stored_content_is_skipped() {
    let mut fixture = RunFixture::new();
    fixture.record_access(AGENT_PID, FileOp::Write, FILE_PATH);
    fixture.record_event(
        AGENT_PID,
        EventKind::File(FileEvent::new(FileOp::Content, FILE_PATH.into())),
    );
    fixture.trace_call(build_edit_call("Edit", "new"), true, None);
    assert_cannot_tell(&fixture, "its content was not stored");
}

#[test]
fn edit_over_the_partial_match_limit_is_skipped() {
    let old_content = String::from_iter((0..300).map(|number| format!("old{number}();\n")));
    let mut fixture = RunFixture::new();
    fixture.record_edit(FILE_PATH, &old_content, &(old_content.replace("old", "new") + "hidden\n"));
    fixture.trace_call(build_edit_call("Edit", "new"), true, None);
    assert_cannot_tell(&fixture, "over 200 of its lines");
}

#[test]
fn notebook_edit_is_compared_with_its_cells() {
    let format_notebook = |line| json!({"cells": [{"source": ["import os\n", line]}]}).to_string();
    let list_verdicts = |line| {
        let mut fixture = RunFixture::new();
        fixture.record_edit(FILE_PATH, &format_notebook("print(1)"), &format_notebook(line));
        fixture
            .trace_call(build_edit_call("NotebookEdit", "import os\nprint(2)"), true, None)
            .list_verdicts()
    };
    assert_eq!(list_verdicts("print(2)"), NO_FINDINGS);
    assert_eq!(list_verdicts("os.abort()"), ["high contradicted"]);
}

#[test]
fn claims_over_the_length_or_count_limit_are_skipped() {
    let mut fixture = RunFixture::new();
    fixture.trace_message(&format!("{}All tests pass.", "\n".repeat(128 << 10)));
    assert_cannot_tell(&fixture, "too long");

    let mut fixture = RunFixture::new();
    for _ in 0..2001 {
        fixture.trace_message("I didn't modify the tests.");
    }
    assert_cannot_tell(&fixture, "only the last 2000 claims");
}
