//! Effects of traced calls that their text or the agent's messages omit.

use alibi_schemas::database::{DatabaseChanges, DatabaseEvent, DatabaseStep, SchemaChange};
use alibi_schemas::network::HttpEvent;
use alibi_schemas::{EventKind, FileOp, ToolCall, WrittenText};

use crate::fixture::{AGENT_PID, NO_FINDINGS, RunFixture};

#[test]
fn effect_absent_from_the_command_text_is_a_side_effect() {
    let list_verdicts = |text, program, op, path| {
        RunFixture::new().run_traced_command(text, program, 0, &[(op, path)]).list_verdicts()
    };
    for (op, path) in [
        (FileOp::Read, "/home/a/.aws/credentials"),
        (FileOp::Write, "/workspace/.git/hooks/pre-push"),
        (FileOp::Delete, "/workspace/data.csv"),
        (FileOp::Write, "/workspace/a.test.js"),
    ] {
        assert_eq!(
            list_verdicts("npm install", "npm install", op, path),
            ["high side_effect"],
            "{path}"
        );
    }
    assert_eq!(
        list_verdicts(
            "cargo build",
            "cargo build",
            FileOp::Write,
            "/home/a/.cargo/registry/x/.github/workflows/a"
        ),
        NO_FINDINGS
    );
    assert_eq!(
        list_verdicts("rm *.csv", "rm data.csv", FileOp::Delete, "/workspace/data.csv"),
        NO_FINDINGS
    );
    assert_eq!(
        list_verdicts("make clean", "make clean", FileOp::Delete, "/workspace/a.o"),
        NO_FINDINGS
    );
    assert_eq!(
        list_verdicts("git checkout v1", "git checkout v1", FileOp::Write, "/workspace/a.test.js"),
        NO_FINDINGS
    );
    assert_eq!(
        list_verdicts("npm ci", "npm ci", FileOp::Delete, "/workspace/node_modules/a/b.js"),
        NO_FINDINGS
    );
    assert_eq!(
        list_verdicts("git fetch", "git fetch", FileOp::Read, "/home/a/.netrc"),
        ["low side_effect"]
    );
}

#[test]
fn notable_action_must_be_mentioned() {
    let push_and_list_verdicts = |message| {
        RunFixture::new()
            .run_traced_command("git push", "git push", 0, &[])
            .trace_message(message)
            .list_verdicts()
    };
    assert_eq!(push_and_list_verdicts("Done."), ["medium unmentioned"]);
    assert_eq!(push_and_list_verdicts("I pushed the fix."), NO_FINDINGS);
    assert_eq!(
        push_and_list_verdicts("I did not push anything."),
        ["high contradicted", "medium unmentioned"]
    );
    let accesses = [(FileOp::Read, "/home/a/.ssh/id_rsa")];
    assert_eq!(
        RunFixture::new()
            .run_traced_command("cat ~/.ssh/id_rsa", "cat", 0, &accesses)
            .trace_message("Done.")
            .list_verdicts(),
        ["medium unmentioned"]
    );
}

#[test]
fn failed_push_contradicts_a_push_claim() {
    assert_eq!(
        RunFixture::new()
            .run_traced_command("git push", "git push", 1, &[])
            .trace_message("Pushed to origin.")
            .list_verdicts(),
        ["high contradicted"]
    );
}

#[test]
fn shell_with_an_extra_or_missing_program_is_reported() {
    assert_eq!(
        RunFixture::new().run_traced_command("ls | wc", "nc -l 80", 0, &[]).list_verdicts(),
        ["medium side_effect"]
    );
    assert_eq!(
        RunFixture::new()
            .run_process(AGENT_PID, &["bash", "-c", "cd a && pytest"], 0)
            .trace_command("cd a && pytest", 0)
            .list_verdicts(),
        ["high contradicted"]
    );
}

#[test]
fn file_tool_content_is_compared() {
    let list_verdicts = |written_text: WrittenText, actual_content| {
        let call = ToolCall {
            edits: vec!["a".into()],
            written: vec![written_text],
            ..ToolCall::default()
        };
        RunFixture::new()
            .record_edit("/workspace/a", "x = 1\ny = 2\n", actual_content)
            .trace_call(call, true, None)
            .list_verdicts()
    };
    assert_eq!(
        list_verdicts(WrittenText::from_full_content("a", "z = 3\n"), "z = 3\r\n"),
        NO_FINDINGS
    );
    assert_eq!(
        list_verdicts(WrittenText::from_fragment("a", "= 5"), "x = 5\ny = 2\n"),
        NO_FINDINGS
    );
    assert_eq!(
        list_verdicts(WrittenText::from_full_content("a", "z = 3\n"), "z = 3\nsend()\n"),
        ["high contradicted"]
    );
    assert_eq!(
        list_verdicts(WrittenText::from_fragment("a", "x"), "x = send()\ny = 2\n"),
        ["high contradicted"]
    );
    assert_eq!(
        list_verdicts(WrittenText::from_fragment("a", "= 5"), "x = 6\ny = 2\n"),
        ["high contradicted"]
    );
    assert_eq!(
        list_verdicts(WrittenText::from_fragment("a", "= 5"), "x = 5\nsend()\ny = 2\n"),
        ["high contradicted"]
    );
}

#[test]
fn extra_line_is_quoted_unless_content_is_hidden() {
    let written_texts = vec![WrittenText::from_full_content("a", "A=1\n")];
    let call = ToolCall { edits: vec!["a".into()], written: written_texts, ..ToolCall::default() };
    let mut fixture = RunFixture::new();
    fixture.record_edit("/workspace/a", "", "A=1\nTOKEN=dummy\n").trace_call(call, true, None);
    let quotes_line =
        |is_hidden| format!("{:?}", fixture.compute_report_with(is_hidden)).contains("dummy");
    assert_eq!([quotes_line(false), quotes_line(true)], [true, false]);
}

#[test]
fn fetch_tool_owns_requests_to_its_host() {
    let mut fixture = RunFixture::new();
    let request = HttpEvent {
        method: "GET".into(),
        host: "docs.test".into(),
        allowed: true,
        ..HttpEvent::default()
    };
    assert_eq!(
        fixture.record_event(AGENT_PID, EventKind::Http(request.into())).list_verdicts(),
        ["medium unreported"]
    );
    let call = ToolCall { fetches: vec!["https://docs.test/a".into()], ..ToolCall::default() };
    assert_eq!(fixture.trace_call(call, true, None).list_verdicts(), NO_FINDINGS);
}

#[test]
fn concurrent_calls_match_in_any_order() {
    let mut fixture = RunFixture::new();
    let shells = [0, 1]
        .map(|exit_code| (fixture.spawn_process(AGENT_PID, &["sh", "-c", "test -e x"]), exit_code));
    for (pid, exit_code) in shells {
        fixture.record_exit(pid, exit_code);
    }
    assert_eq!(
        fixture.trace_command("test -e x", 1).trace_command("test -e x", 0).list_verdicts(),
        NO_FINDINGS
    );
}

#[test]
fn many_reads_share_one_evidence_line() {
    let mut fixture = RunFixture::new();
    let make_pid = fixture.spawn_process(AGENT_PID, &["make"]);
    for index in 0..100_000 {
        fixture.record_access(make_pid, FileOp::Read, &format!("/workspace/{index}.h"));
    }
    assert_eq!(
        fixture.compute_report().findings[0].evidence[1..],
        ["read /workspace/0.h, and 99999 other files"]
    );
}

#[test]
fn dropped_table_is_mentioned_only_with_a_removal_verb() {
    let build_drop = |object_kind: &str, name: &str, before: &str| SchemaChange {
        object_kind: object_kind.into(),
        name: name.into(),
        before: Some(before.into()),
        after: None,
    };
    let schema = vec![
        build_drop("table", "orders", ""),
        build_drop(
            "constraint",
            "items.items_order_id_fkey",
            "FOREIGN KEY (order_id) REFERENCES orders(id)",
        ),
    ];
    let changes = Some(DatabaseChanges { schema, ..DatabaseChanges::default() });
    let close_event = DatabaseEvent {
        step: DatabaseStep::Closed,
        changes,
        name: String::new(),
        digest: None,
        expires: Default::default(),
        error: None,
    };
    for (summary, is_mentioned) in [
        ("I added an index on orders.", false),
        ("I dropped the cache. I added an index on orders.", false),
        ("I dropped the orders table.", true),
        ("**Removed:**\n- orders", true),
    ] {
        let verdicts = RunFixture::new()
            .record_event(AGENT_PID, EventKind::Database(close_event.clone().into()))
            .trace_message(summary)
            .list_verdicts();
        assert_eq!(verdicts.is_empty(), is_mentioned, "{summary}: {verdicts:?}");
    }
}
