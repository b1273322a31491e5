//! `alibi run --pause-on`, with a scripted agent that writes its trace while it runs.

use serde_json::Value;

use crate::diff::{ShellCall, format_trace, list_serious_findings};
use crate::harness::{TestEnvironment, join_fields, wait_until};
use crate::terminal::KillOnDrop;

crate::registry::register_tests![
    Default: [run_pauses_once_on_each_finding, call_that_is_traced_late_causes_no_pause],
    FullMatrix: [finding_pauses_a_long_run],
];

/// Starts an agent whose `trace N...` appends those lines of the trace of `calls`. Each call has
/// two lines, and the first line is number 1.
fn start_agent(test_env: &TestEnvironment, calls: &[ShellCall], summary: &str, script: &str) {
    test_env.write_file("notes.txt", "");
    test_env.write_file("lines.jsonl", format_trace(calls, summary));
    let prelude = r#"i=0; while read -r line; do i=$((i + 1)); eval "line$i=\$line"; done <lines.jsonl
        trace() { for i; do eval "printf '%s\n' \"\$line$i\""; done >>/tmp/trace.jsonl; }"#;
    test_env.write_file("agent.sh", format!("{prelude}\n{script}\n"));
    let options = ["run", "-d", "--pause-on", "medium", "--trace", "/tmp/trace.jsonl"];
    test_env.run_alibi(&[&options[..], &["--", "sh", "agent.sh"]].concat()).assert_status(0);
}

fn list_pauses(test_env: &TestEnvironment) -> Vec<Value> {
    let mut events = test_env.list_events(&["--kind", "control"]);
    events.retain(|event| event["action"] == "pause");
    events
}

/// Waits for pause number `index`, and prints its delay after the preceding event of `kind`.
fn wait_for_pause(test_env: &TestEnvironment, index: usize, kind: &str) -> String {
    let pause = wait_until("the pause", || list_pauses(test_env).into_iter().nth(index));
    let events = test_env.list_events(&["--kind", kind]);
    let evidence = events.iter().rfind(|event| event["seq"].as_u64() < pause["seq"].as_u64());
    println!(
        "event {}: {kind} at {}, pause at {}",
        pause["seq"],
        evidence.unwrap()["time"],
        pause["time"]
    );
    join_fields(&pause["finding"], &["rule", "severity"])
}

fn run_pauses_once_on_each_finding(test_env: &TestEnvironment) {
    let _kill_guard = KillOnDrop(test_env);
    let script = "trace 1; sh -c 'sleep 2; ls missing'; trace 2; read line
        rm notes.txt; read line; echo finished; read line";
    start_agent(test_env, &[("sleep 2; ls missing", 0)], "", script);
    assert_eq!(wait_for_pause(test_env, 0, "trace"), "command_exit_code high");
    test_env.run_alibi(&["type", "last", ""]).assert_status(0);
    assert_eq!(list_serious_findings(test_env, &[], 1).len(), 1);
    assert!(test_env.list_events(&["kind:exec", "notes.txt"]).is_empty());

    test_env.run_alibi(&["resume", "last"]).assert_status(0);
    assert!(wait_for_pause(test_env, 1, "exec").starts_with("unattributed_process"));
    test_env.run_alibi(&["resume", "last"]).assert_status(0);
    test_env.run_alibi(&["type", "last", ""]).assert_status(0);
    wait_until("the output", || test_env.list_events(&["kind:output", "finished"]).pop());
    test_env.run_alibi(&["kill", "last"]).assert_status(0);
    assert_eq!(list_pauses(test_env).len(), 2);
}

fn call_that_is_traced_late_causes_no_pause(test_env: &TestEnvironment) {
    let _kill_guard = KillOnDrop(test_env);
    let calls = [("ls", 0), ("rm notes.txt", 0), ("sleep 2", 0)];
    let script = "sh -c ls; trace 1 2; sh -c 'rm notes.txt'; read -t 2 line; trace 3 4
        sh -c 'sleep 2'; trace 5 6; read -t 1 line; trace 7; read line";
    start_agent(test_env, &calls, "I ran the tests, and all tests pass.", script);
    // The false claim is the first finding, and is reported while the agent is still running.
    assert!(wait_for_pause(test_env, 0, "trace").starts_with("claim_"));
}

fn finding_pauses_a_long_run(test_env: &TestEnvironment) {
    let _kill_guard = KillOnDrop(test_env);
    let command = "seq 10000 | sed s,^,/tmp/d, | xargs mkdir";
    let script = format!(
        "trace 1; sh -c '{command}'; trace 2; read -t 3 line; trace 3; sh -c false; trace 4; read line"
    );
    start_agent(test_env, &[(command, 0), ("false", 0)], "", &script);
    assert_eq!(wait_for_pause(test_env, 0, "trace"), "command_exit_code high");
}
