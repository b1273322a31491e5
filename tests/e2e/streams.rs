//! The command's standard streams and status, with no terminal.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use alibi_schemas::text::unescape_bytes;

use crate::harness::{
    CommandExt, RunningProcess, TestEnvironment, generate_random_bytes, wait_until,
};

crate::registry::register_tests![
    EachStartMode: [binary_streams_and_the_status_pass_exactly],
    EachConfig: [
        command_runs_unprivileged_in_the_guest,
        arguments_pass_exactly,
        a_signal_becomes_the_status_that_a_shell_would_give,
        a_closed_reader_ends_the_writer,
        a_stalled_reader_does_not_stall_the_evidence,
        output_that_cannot_be_delivered_is_a_failure,
    ],
    Default: [a_signal_ends_the_wait_for_a_reader_that_never_reads],
];

fn binary_streams_and_the_status_pass_exactly(test_env: &TestEnvironment) {
    let input = generate_random_bytes(5 << 20);
    let output = test_env
        .create_script_command("tee /tmp/copy; head -c 70000 /tmp/copy >&2; exit 201")
        .run_with_input(&input)
        .assert_status(201);
    assert!(output.0.stdout == input && output.0.stderr == input[..70_000]);

    let outputs = test_env.list_events(&["--kind", "output"]);
    let stdout = outputs.iter().filter(|event| event["stream"] == "stdout");
    assert!(stdout.flat_map(|event| unescape_bytes(event["text"].as_str().unwrap())).eq(input));
}

fn command_runs_unprivileged_in_the_guest(test_env: &TestEnvironment) {
    let script = "uname -r; id; pwd; sed -n 's|^0::.*/||p' /proc/self/cgroup; ls /sys/class/net; \
        [ -t 0 ] || [ -t 1 ] || echo pipes >/dev/stdout; echo ${FROM_HOST-unset}; ls /proc/$$/fd | wc -l; \
        grep -E '^(SigBlk|SigIgn|CapEff)' /proc/self/status | cut -f2 | tr -d '0\\n'";
    let output_text = test_env
        .create_script_command(script)
        .env("FROM_HOST", "leak")
        .run_to_completion()
        .assert_status(0)
        .stdout();
    let (release, remaining_lines) = output_text.split_once('\n').unwrap();
    assert_eq!(
        test_env.query_json(&["show", "last", "--json"])["plan"]["machine"]["kernel"],
        release
    );
    let remaining_lines: Vec<_> = remaining_lines.lines().collect();
    assert_eq!(
        remaining_lines[..6],
        ["uid=1000(agent) gid=1000(agent)", "/workspace", "1", "lo", "pipes", "unset"]
    );
    // The pipe of `ls | wc` may be open in the shell at that moment.
    assert!(matches!(remaining_lines[6..], ["3" | "4" | "5"]), "{remaining_lines:?}");
}

fn arguments_pass_exactly(test_env: &TestEnvironment) {
    let non_utf8_argument = OsStr::from_bytes(b"caf\xe9 \n--help");
    let output = test_env
        .create_alibi_command(&["run", "-q", "printf", "[%s]", "", "-q"])
        .arg(non_utf8_argument)
        .run_to_completion()
        .assert_status(0);
    assert_eq!(output.0.stdout, b"[][-q][caf\xe9 \n--help]");
}

fn a_signal_becomes_the_status_that_a_shell_would_give(test_env: &TestEnvironment) {
    test_env.create_script_command("kill -40 $$").run_to_completion().assert_status(168);
    assert_eq!(test_env.query_json(&["show", "last", "--json"])["ending"]["signal"], 40);
}

fn a_closed_reader_ends_the_writer(test_env: &TestEnvironment) {
    let mut run_process = test_env.start_script("exec yes");
    run_process.0.stdout = None;
    run_process.wait_for_exit().assert_status(141);
}

fn a_stalled_reader_does_not_stall_the_evidence(test_env: &TestEnvironment) {
    let mut run_process = test_env.start_script("yes & sleep 1; touch /tmp/marker; wait");
    wait_until("the marker", || test_env.list_events(&["--path", "/tmp/marker"]).pop());
    run_process.send_signal(nix::sys::signal::SIGTERM);
    run_process.wait_for_exit().assert_status(143);
}

fn a_signal_ends_the_wait_for_a_reader_that_never_reads(test_env: &TestEnvironment) {
    let mut run_process =
        test_env.start_script("head -c 300000 /dev/zero; touch /tmp/marker; sleep 9999");
    wait_until("the marker", || test_env.list_events(&["--path", "/tmp/marker"]).pop());
    run_process.send_signal(nix::sys::signal::SIGTERM);
    run_process.wait_for_exit().assert_status(143);
    test_env.run_alibi(&["verify", "last"]).assert_status(0);
}

fn output_that_cannot_be_delivered_is_a_failure(test_env: &TestEnvironment) {
    let full_device = Stdio::from(File::options().write(true).open("/dev/full").unwrap());
    let mut run_process = RunningProcess(
        test_env.create_script_command("echo precious").stdout(full_device).spawn().unwrap(),
    );
    run_process.wait_for_exit().assert_error(
        125,
        "cannot write the command's output",
        "alibi events",
    );
}
