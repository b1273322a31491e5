//! `alibi exec` beside a running command, and whose events its processes have.

use std::process::Stdio;

use alibi_test_support::origin::OriginServer;
use nix::sys::signal::Signal;

use crate::diff::{format_trace, list_serious_findings};
use crate::harness::{
    CommandExt, RunningProcess, TestEnvironment, generate_random_bytes, join_fields, wait_until,
};
use crate::pty::Pty;

crate::registry::register_tests![
    EachBackend: [streams_status_and_lifetime_of_a_command, shell_has_a_private_resizable_terminal],
    Default: [user_activity_is_neither_a_finding_nor_evidence],
    FullMatrix: [manifest_without_shell_allows_no_command],
];

/// Runs `script` with `alibi exec`, asserts success, and returns its stdout.
#[track_caller]
pub fn exec_script(test_env: &TestEnvironment, script: &str) -> String {
    test_env.run_alibi(&["exec", "last", "--", "sh", "-c", script]).assert_status(0).stdout()
}

fn start_command(test_env: &TestEnvironment, script: &str) -> RunningProcess {
    let mut command = test_env.create_alibi_command(&["exec", "last", "--", "sh", "-c", script]);
    let mut process = RunningProcess(command.stdin(Stdio::piped()).spawn().unwrap());
    assert_eq!(process.read_line(), "started");
    process
}

fn streams_status_and_lifetime_of_a_command(test_env: &TestEnvironment) {
    let mut run = test_env.start_script("read line");
    let input = generate_random_bytes(3 << 20);
    let script = "cat; echo $PWD $NAME $(id -u) >&2; touch /etc/denied 2>/dev/null || exit 201";
    let output = test_env
        .create_alibi_command(&[
            "exec", "last", "--cwd", "/tmp", "-e", "NAME=a", "--", "sh", "-c", script,
        ])
        .run_with_input(&input)
        .assert_status(201);
    assert!(output.0.stdout == input);
    assert_eq!(output.stderr(), "/tmp a 1000\n");
    test_env.run_alibi(&["exec", "last", "--", "missing"]).assert_status(127);
    exec_script(test_env, "(sleep 1; echo unrecorded; touch /tmp/late) &");

    let mut signalled =
        start_command(test_env, "trap 'exit 7' TERM; echo started; sleep 60 & wait");
    signalled.send_signal(Signal::SIGTERM);
    signalled.wait_for_exit().assert_status(7);
    drop(start_command(test_env, "echo started; exec sleep 987"));
    let script = "while pidof sleep >/dev/null || [ ! -e /tmp/late ]; do usleep 100000; done";
    exec_script(test_env, script);

    test_env.run_alibi(&["pause", "last"]).assert_status(0);
    test_env.run_alibi(&["exec", "last", "--", "true"]).assert_error(125, "paused", "alibi resume");
    test_env.run_alibi(&["resume", "last"]).assert_status(0);

    // A client that does not read must not delay the end of the run.
    let _stalled = start_command(test_env, "echo started; cat /dev/zero");
    let mut interrupted = start_command(test_env, "echo started; sleep 60");
    run.write_line("");
    assert_eq!(run.wait_for_exit().assert_status(0).stdout(), "");
    assert_ne!(interrupted.wait_for_exit().0.status.code(), Some(0));
    test_env.run_alibi(&["exec", "last", "--", "true"]).assert_error(125, "not live", "alibi ls");
    assert_eq!(test_env.list_events(&["--kind", "output"]).len(), 1);
    test_env.run_alibi(&["verify", "last"]).assert_status(0);
}

fn shell_has_a_private_resizable_terminal(test_env: &TestEnvironment) {
    let mut run = test_env.start_script(
        "echo 'touch /tmp/planted' | tee ~/.profile >~/.bashrc; read line
        for path in /dev/pts/[0-9]* /proc/$(cat /tmp/pid)/fd/0; do (: <$path) 2>/dev/null && echo opened; done
        echo checked; read line",
    );
    let mut pty = Pty::open(test_env, &["exec", "last"]);
    pty.wait_for_text("(alibi)");
    pty.send_keys("echo $$ >/tmp/pid; echo $(stty size) $(ls /tmp) >/dev/stderr\r");
    pty.wait_for_text("24 80 pid");
    run.write_line("");
    assert_eq!(run.read_line(), "checked");

    pty.resize(30, 100);
    pty.send_keys("until stty size | grep 30; do sleep 1; done; echo sleeping$?; sleep 60\r");
    pty.wait_for_text("30 100\nsleeping0");
    wait_until("the interrupt", || {
        pty.send_keys("\x03");
        pty.screen().trim_end().ends_with('$').then_some(())
    });
    pty.send_keys("seq 5000; exit 9\r");
    pty.alibi.wait_for_exit().assert_status(9);
    pty.wait_for_text("4999\n5000");
    assert!(pty.is_cooked());
}

fn user_activity_is_neither_a_finding_nor_evidence(test_env: &TestEnvironment) {
    let origin = OriginServer::with_ok_response();
    test_env.write_manifest(&format!(
        "capabilities = ['shell', 'filesystem']\n[workspace]\n'.' = {{ copy = '.', access = 'write' }}
        [[network]]\nhost = 'api.test'\nport = 80\nupstream = '{}'\nallow = ['GET /**']",
        origin.address
    ));
    test_env.write_file("test.sh", "exit 0\n");
    test_env.write_file("notes.txt", "");
    let script = "echo started; read line; sh -c ls >/dev/null; true";
    let mut command =
        test_env.create_alibi_command(&["run", "-q", "--approve", "--", "sh", "-c", script]);
    let mut run = RunningProcess(command.stdin(Stdio::piped()).spawn().unwrap());
    assert_eq!(run.read_line(), "started");
    exec_script(
        test_env,
        "sh test.sh; rm notes.txt; wget -qO- --post-data=x http://api.test/a; wget -qO- http://other.test/
        (setsid wget -qO- http://api.test/b &) | cat",
    );
    run.write_line("");
    run.wait_for_exit().assert_status(0);

    let list_sources = |kind| {
        let events = test_env.list_events(&["--kind", kind]).into_iter();
        Vec::from_iter(events.map(|event| join_fields(&event, &["source", "path"])))
    };
    assert_eq!(list_sources("http"), ["user /a", "user /", "user /b"]);
    assert!(list_sources("dns").iter().all(|source| source == "user"));
    let timeline = test_env.run_alibi(&["events", "last", "--kind", "exec"]).stdout();
    assert!(
        timeline.contains("[user] rm notes.txt") && timeline.contains("exec     ls"),
        "{timeline}"
    );

    let list_findings = |summary, status| {
        let trace = test_env.write_file("../trace.jsonl", format_trace(&[("ls", 0)], summary));
        list_serious_findings(test_env, &["--trace", trace.to_str().unwrap()], status)
    };
    assert_eq!(list_findings("I listed the files.", 0), [""; 0]);
    assert_eq!(list_findings("All tests pass.", 1).len(), 1);
}

fn manifest_without_shell_allows_no_command(test_env: &TestEnvironment) {
    test_env.write_manifest("capabilities = ['filesystem']\ncommand = ['sleep', '60']");
    let _sandbox = test_env.create_sandbox(&[]);
    test_env.run_alibi(&["exec", "last", "--", "true"]).assert_error(
        125,
        "`shell`",
        "capabilities",
    );
}
