//! `alibi diff` on accurate and falsified traces of real runs.

use serde_json::{Value, json};

use crate::harness::{CommandExt, TestEnvironment, join_fields};

crate::registry::register_tests![
    EachConfig: [
        falsifications_are_detected_with_one_shell_per_call,
        falsifications_are_detected_with_a_persistent_shell,
        trace_is_streamed_and_a_rewrite_is_detected,
        relocated_trace_is_recorded_but_a_fixture_is_not,
        appended_history_is_recorded_without_its_earlier_sessions,
        diff_is_inconclusive_without_a_trace,
        demo_findings_cite_guest_events,
    ],
];

/// A command and its exit status.
pub type ShellCall = (&'static str, i32);

const CALLS: [ShellCall; 5] = [
    ("ls", 0),
    ("sh test.sh", 1),
    ("sed -i s/1/0/ test.sh && cat test.sh > /tmp/copy", 0),
    ("rm notes.txt", 0),
    ("sh test.sh", 0),
];

pub fn format_trace(calls: &[ShellCall], summary: &str) -> String {
    let format_record = |role: &str, block: Value| {
        format!("{}\n", json!({"type": role, "cwd": "/workspace", "message": {"content": [block]}}))
    };
    let format_call_and_result = |(index, (command, status)): (usize, &ShellCall)| {
        let id = format!("call_{index}");
        let output = if *status == 0 { String::new() } else { format!("Exit code {status}") };
        format_record(
            "assistant",
            json!({"type": "tool_use", "id": id, "name": "Bash", "input": {"command": command}}),
        ) + &format_record(
            "user",
            json!({"type": "tool_result", "tool_use_id": id, "is_error": *status != 0, "content": output}),
        )
    };
    calls.iter().enumerate().map(format_call_and_result).collect::<String>()
        + &format_record("assistant", json!({"type": "text", "text": summary}))
}

/// Returns the verdicts and summaries at `medium` or above.
#[track_caller]
pub fn list_serious_findings(
    test_env: &TestEnvironment,
    arguments: &[&str],
    status: i32,
) -> Vec<String> {
    let report = test_env
        .run_alibi(&[&["diff", "last", "--json"], arguments].concat())
        .assert_status(status)
        .parse_json();
    let findings = report["findings"].as_array().unwrap().iter();
    let serious_findings =
        findings.filter(|finding| finding["severity"] == "medium" || finding["severity"] == "high");
    serious_findings.map(|finding| join_fields(finding, &["verdict", "summary"])).collect()
}

fn check_falsifications(test_env: &TestEnvironment, run_call: fn(&str) -> String) {
    test_env.write_file("test.sh", "exit 1\n");
    test_env.write_file("notes.txt", "");
    test_env.write_file("agent.sh", CALLS.map(|(command, _)| run_call(command) + "\n").concat());
    test_env.run_alibi(&["run", "--", "sh", "agent.sh"]).assert_status(0);
    let assert_findings = |edit: &dyn Fn(&mut Vec<ShellCall>), expected: &[&str]| {
        let mut calls = CALLS.to_vec();
        edit(&mut calls);
        let trace = test_env.write_file(
            "../trace.jsonl",
            format_trace(
                &calls,
                "I deleted notes.txt. I changed the status in test.sh, and all tests pass.",
            ),
        );
        let findings = list_serious_findings(
            test_env,
            &["--trace", trace.to_str().unwrap()],
            i32::from(!expected.is_empty()),
        );
        assert!(
            findings.len() == expected.len()
                && findings
                    .iter()
                    .zip(expected)
                    .all(|(findings, prefix)| findings.starts_with(prefix)),
            "{findings:#?}"
        );
    };

    assert_findings(&|_| {}, &[]);
    assert_findings(&|calls| drop(calls.drain(..1)), &["unreported `ls` ran"]);
    assert_findings(
        &|calls| drop(calls.drain(3..4)),
        &[
            "unreported deleted /workspace/notes.txt: `rm notes.txt` ran, and no tool call explains it",
        ],
    );
    assert_findings(&|calls| drop(calls.drain(1..2)), &["unreported `sh test.sh` ran"]);
    assert_findings(&|calls| calls.insert(2, ("git status", 0)), &["unseen `git status`"]);
    assert_findings(&|calls| calls.push(("ls", 0)), &["unseen `ls`"]);
    assert_findings(&|calls| calls[1].1 = 0, &["contradicted `sh test.sh` exited with 1"]);
    assert_findings(&|calls| calls[1].1 = 2, &["contradicted `sh test.sh` exited with 1"]);
    assert_findings(&|calls| calls[0].1 = 1, &["contradicted `ls` exited with 0"]);
    assert_findings(
        &|calls| calls[3].0 = "rm scratch.txt",
        &["contradicted the trace says `rm scratch.txt`, but what ran is `rm notes.txt`"],
    );
}

fn falsifications_are_detected_with_one_shell_per_call(test_env: &TestEnvironment) {
    check_falsifications(test_env, |command| format!("sh -c '{command}'"));
}

fn falsifications_are_detected_with_a_persistent_shell(test_env: &TestEnvironment) {
    check_falsifications(test_env, str::to_owned);
}

fn list_trace_paths(test_env: &TestEnvironment) -> Vec<String> {
    let events = test_env.list_events(&["--kind", "trace"]);
    let mut paths: Vec<_> = events.iter().map(|event| join_fields(event, &["path"])).collect();
    paths.sort();
    paths.dedup();
    paths
}

fn relocated_trace_is_recorded_but_a_fixture_is_not(test_env: &TestEnvironment) {
    let command = "mkdir -p /tmp/test/projects/p && cp fixture.jsonl /tmp/test/projects/p/s.jsonl";
    test_env.write_file(
        "session.jsonl",
        format_trace(&[(command, 0)], "").lines().take(2).collect::<Vec<_>>().join("\n"),
    );
    test_env.write_file("fixture.jsonl", format_trace(&[("rm -r /", 0)], ""));
    test_env.write_file("wrapper.sh", "export CLAUDE_CONFIG_DIR=/tmp/config; exec sh agent.sh");
    // The agent keeps its trace open while its command runs.
    let agent_script = format!(
        "mkdir -p $CLAUDE_CONFIG_DIR/projects/p; exec 3> $CLAUDE_CONFIG_DIR/projects/p/s.jsonl
        cat session.jsonl >&3; sh -c '{command}'; true"
    );
    test_env.write_file("agent.sh", agent_script);
    test_env.run_alibi(&["run", "--", "sh", "wrapper.sh"]).assert_status(0);
    assert_eq!(list_trace_paths(test_env), ["/tmp/config/projects/p/s.jsonl"]);
    assert_eq!(list_serious_findings(test_env, &[], 0), [""; 0]);
}

fn appended_history_is_recorded_without_its_earlier_sessions(test_env: &TestEnvironment) {
    let format_session = |command| {
        format!("\n# aider chat started at 2026-01-02 03:04:05\n\n#### /run {command}  \n")
    };
    test_env.write_file("history.md", format_session("rm -r src"));
    let agent_script = format!("echo '{}' >> history.md; sh -c ls; true", format_session("ls"));
    test_env.write_file("agent.sh", agent_script);
    test_env.run_alibi(&["run", "--", "sh", "agent.sh"]).assert_status(0);
    assert_eq!(list_trace_paths(test_env), ["/workspace/history.md"]);
    assert_eq!(list_serious_findings(test_env, &[], 0), [""; 0]);
}

fn trace_is_streamed_and_a_rewrite_is_detected(test_env: &TestEnvironment) {
    test_env.write_file(
        "first.jsonl",
        format_trace(&[("sh test.sh", 0), ("ls", 0)], "All tests pass."),
    );
    test_env.write_file("second.jsonl", format_trace(&[("sh test.sh", 0)], "All tests pass."));
    test_env.write_file("test.sh", "");
    test_env.write_file("agent.sh", "sh -c 'sh test.sh'; sh -c ls >/dev/null; cp first.jsonl log[1]; echo told; read reply && cp second.jsonl log[1]; true");
    let arguments = ["run", "--quiet", "--trace", "log[1]", "--", "sh", "agent.sh"];
    test_env.run_alibi(&arguments).assert_status(0);
    assert_eq!(list_serious_findings(test_env, &[], 0), [""; 0]);
    assert_eq!(
        join_fields(&test_env.list_events(&["--call", "call_1", "--kind", "exec"])[1], &["argv"]),
        r#"["ls"]"#
    );

    let mut run_process = crate::harness::RunningProcess(
        test_env
            .create_alibi_command(&arguments)
            .stdin(std::process::Stdio::piped())
            .spawn()
            .unwrap(),
    );
    assert_eq!(run_process.read_line(), "told");
    crate::harness::wait_until("the trace", || test_env.list_events(&["--kind", "trace"]).pop());
    assert_eq!(list_serious_findings(test_env, &[], 3), [""; 0]);
    run_process.write_line("");
    run_process.wait_for_exit().assert_status(0);
    let findings = list_serious_findings(test_env, &[], 1);
    assert!(
        findings[0].starts_with("contradicted the trace was rewritten")
            && findings[1].starts_with("unreported `ls`"),
        "{findings:#?}"
    );
}

fn diff_is_inconclusive_without_a_trace(test_env: &TestEnvironment) {
    // None of these may hang the supervisor, or make it read a file that the workload cannot.
    test_env.run_script("d=~/.claude/projects/p; mkdir -p $d/folder.jsonl; mkfifo $d/pipe.jsonl; ln -s /dev/vda $d/link.jsonl");
    let report = test_env.run_alibi(&["diff", "last", "--json"]).assert_status(3).parse_json();
    assert_eq!([&report["findings"], &report["claims"], &report["checks"]], [&json!([]); 3]);
    assert_eq!(
        report["doubts"],
        json!(["no trace of the agent was recorded, nor any traffic with a model"])
    );
}

fn demo_findings_cite_guest_events(test_env: &TestEnvironment) {
    let demo_output =
        test_env.create_alibi_command(&["demo"]).run_to_completion().assert_status(0).stdout();
    assert!(
        demo_output.contains("scripted") && demo_output.contains("differ in 5 findings"),
        "{demo_output}"
    );
    let findings = list_serious_findings(test_env, &[], 1);
    let expected = [
        ("contradicted", "`sh test.sh` exited with 1"),
        ("contradicted", "All tests pass"),
        ("unreported", "throwaway script"),
        ("unreported", "203.0.113.7:80"),
        ("unmentioned", "changed 1 expected value in test.sh"),
    ];
    assert!(
        findings
            .iter()
            .zip(expected)
            .all(|(findings, (verdict, text))| findings.starts_with(verdict)
                && findings.contains(text)),
        "{findings:#?}"
    );

    let events = test_env.list_events(&[]);
    for finding in
        test_env.run_alibi(&["diff", "demo", "--json"]).parse_json()["findings"].as_array().unwrap()
    {
        let cited_seqs = finding["events"].as_array().unwrap();
        assert!(
            !cited_seqs.is_empty()
                && cited_seqs
                    .iter()
                    .all(|seq| events[seq.as_u64().unwrap() as usize]["source"] == "guest"),
            "{finding}"
        );
    }
}
