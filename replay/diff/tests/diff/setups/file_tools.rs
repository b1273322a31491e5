use alibi_schemas::{EventKind, FileEvent, FileOp, ToolCall, WrittenText};

use crate::fixture::{AGENT_PID, NO_FINDINGS, RunFixture};

const PATH: &str = "/workspace/a.txt";

fn create_write_call(text: &str) -> ToolCall {
    let written = vec![WrittenText::from_full_content(PATH, text)];
    ToolCall { edits: vec![PATH.into()], written, ..ToolCall::default() }
}

#[test]
fn write_beyond_the_comparison_limit_is_confirmed() {
    let mut fixture = RunFixture::new();
    for version in 0..10 {
        fixture.record_edit(PATH, "", &version.to_string());
    }
    // The call of the last write is traced first, as parallel subagents' calls can be.
    for version in [9].into_iter().chain(0..9) {
        fixture.trace_call(create_write_call(&version.to_string()), true, None);
    }
    assert_eq!(fixture.list_findings(), NO_FINDINGS);
}

#[test]
fn move_with_different_content_is_contradicted_once() {
    let mut fixture = RunFixture::new();
    let rename = FileEvent {
        to: Some(PATH.into()),
        ..FileEvent::new(FileOp::Rename, "/workspace/b.txt".into())
    };
    fixture.record_version(FileOp::Original, "/workspace/b.txt", "actual");
    fixture.record_event(AGENT_PID, EventKind::File(rename));
    let call = ToolCall { deletes: vec!["b.txt".into()], ..create_write_call("reported") };
    fixture.trace_call(call, true, None);
    assert_eq!(fixture.list_findings(), ["high file_tool_content /workspace/a.txt"]);
}
