//! Invalid input produces one error message and one hint, in bounded time.

use serde_json::json;

use crate::harness::{CommandExt, TestEnvironment, generate_random_bytes};

crate::registry::register_tests![
    Default: [
        missing_qemu_is_an_error,
        unusable_kernel_is_an_error,
        unresponsive_guest_times_out,
        missing_command_is_an_error,
        unreadable_trace_content_is_reported,
        invalid_arguments_are_errors,
        endless_files_are_errors,
        check_and_run_reject_the_same_manifests,
    ],
];

fn missing_qemu_is_an_error(test_env: &TestEnvironment) {
    let run_without_qemu = |arguments: &[&str]| {
        test_env
            .create_alibi_command(arguments)
            .env("ALIBI_QEMU", "/nowhere/qemu")
            .run_to_completion()
    };
    run_without_qemu(&["run", "--backend", "qemu", "true"]).assert_error(
        125,
        "qemu-system-x86_64 was not found",
        "apt-get install qemu-system-x86",
    );
    assert!(run_without_qemu(&["doctor"]).stdout().contains("apt-get install qemu-system-x86"));
}

fn unusable_kernel_is_an_error(test_env: &TestEnvironment) {
    let invalid_kernel = test_env.write_file("../vmlinuz", generate_random_bytes(100_000));
    for (kernel, cause) in [
        (invalid_kernel.to_str().unwrap(), "not an ELF file"),
        ("/bin/sh", "not a Linux kernel"),
        ("/nowhere", "No such file"),
        ("/", "directory"),
        ("debian:../sid", "only lowercase letters"),
    ] {
        test_env.run_alibi(&["run", "--kernel", kernel, "true"]).assert_error(
            125,
            cause,
            "omit --kernel",
        );
    }
    assert_eq!(test_env.query_json(&["ls", "--json"]), json!([]));
}

/// Uses the real QEMU, whose `-S` option stops the vCPU before its first instruction.
fn unresponsive_guest_times_out(test_env: &TestEnvironment) {
    let wrapper_path = test_env
        .write_file("../qemu", "#!/bin/sh\nexec /usr/bin/env qemu-system-x86_64 \"$@\" -S\n");
    let mut command =
        test_env.create_alibi_command(&["run", "--backend", "qemu", "--boot-timeout", "2", "true"]);
    command.env("ALIBI_QEMU", wrapper_path).run_to_completion().assert_error(
        125,
        "the guest did not respond within 2 s",
        "--boot-timeout",
    );
}

fn missing_command_is_an_error(test_env: &TestEnvironment) {
    test_env.run_alibi(&["run", "--", "pythn", "x.py"]).assert_error(
        127,
        "cannot run `pythn`",
        "busybox",
    );
    assert_eq!(test_env.query_json(&["ls", "--json"])[0]["ending"]["cause"], "not_started");
    test_env.run_alibi(&["run", "--", "/etc/passwd"]).assert_error(
        126,
        "Permission denied",
        "execute permission",
    );
}

fn unreadable_trace_content_is_reported(test_env: &TestEnvironment) {
    let valid_line = r#"{"type":"user","message":{"content":"hello"}}"#;
    let read_trace = |content: &[u8]| {
        test_env
            .create_alibi_command(&["trace", "--json"])
            .arg(test_env.write_file("t.jsonl", content))
            .run_to_completion()
    };
    let malformed_output =
        read_trace(format!("{valid_line}\n{{\"type\": oops}}\n{valid_line}\n").as_bytes());
    assert_eq!(malformed_output.parse_json_lines().len(), 2);
    assert!(malformed_output.assert_status(0).stderr().contains("line 2 is not a JSON record"));
    let unknown_call = format!("{valid_line}\n{{\"type\": \"toolInvocation\"}}\n");
    let message = read_trace(unknown_call.as_bytes()).assert_status(2).stderr();
    assert!(message.contains("1 tool call in an unsupported format\n  fix: update"), "{message}");
    read_trace(&generate_random_bytes(100_000)).assert_error(
        2,
        "line 1 is not a JSON record",
        "one JSON object on each line",
    );
    read_trace(b"{\"rows\": 3}\n").assert_error(
        2,
        "no record has a supported trace format",
        "pass a complete agent trace",
    );
    read_trace(b"").assert_error(2, "the file is empty", "pass a complete agent trace");
    test_env.run_alibi(&["trace", "none.jsonl"]).assert_error(
        2,
        "`none.jsonl`: No such file",
        "pass a readable file",
    );
}

fn invalid_arguments_are_errors(test_env: &TestEnvironment) {
    test_env.run_alibi(&["show", "last"]).assert_error(2, "no run has been recorded", "alibi demo");
    test_env.run_alibi(&["diff", "\x1b[2Jx"]).assert_error(2, r"`\u{1b}[2Jx`", "alibi ls");
    test_env.run_alibi(&["run", "--name", "../x", "true"]).assert_error(
        125,
        "is not a valid run name",
        "letters",
    );
    test_env.run_alibi(&["run", "--memory", "512", "true"]).assert_error(
        125,
        "`memory` must be from 256MiB",
        "unit",
    );
    assert!(
        test_env
            .run_alibi(&["run", "--no-such-flag"])
            .assert_status(125)
            .stderr()
            .contains("--no-such-flag")
    );
    assert!(test_env.run_alibi(&[]).assert_status(2).stderr().contains("needs a terminal"));
}

fn endless_files_are_errors(test_env: &TestEnvironment) {
    test_env.write_manifest("");
    for (arguments, expected) in [
        (&["trust"][..], "larger than the limit"),
        (&["init", "--from"], "larger than the limit"),
        (&["verify", "last", "--signer"], "larger than the limit"),
        (&["sign", "--key"], "not a regular file"),
    ] {
        let stderr =
            test_env.run_alibi(&[arguments, &["/dev/zero"]].concat()).assert_status(2).stderr();
        assert!(stderr.contains("/dev/zero") && stderr.contains(expected), "{stderr}");
    }
}

fn check_and_run_reject_the_same_manifests(test_env: &TestEnvironment) {
    test_env.write_file("../outside/a", "");
    test_env.write_file(".env", "A=b");
    test_env.run_on_host("ln -s ../outside link");
    for (lines, expected) in [
        ("workspace.a.copy = 'link'", "outside the manifest's directory"),
        ("workspace.a.git = 'link'", "outside the manifest's directory"),
        ("image = 'dir:link'", "outside the manifest's directory"),
        ("database.seed = 'link/a'", "outside the manifest's directory"),
        (
            "credentials.a = { env = 'A', file = 'link/a' }\nworkspace = {}",
            "outside the manifest's directory",
        ),
        ("home.a.copy = 'missing'", "cannot find the source"),
        ("home.a.copy = '.env'", "is not copied"),
        ("image = 'unnamed'", "no image is named"),
    ] {
        test_env.write_manifest(lines);
        for (arguments, status) in [(&["check"][..], 2), (&["run", "--approve", "true"], 125)] {
            let stderr = test_env.run_alibi(arguments).assert_status(status).stderr();
            assert!(stderr.contains(expected), "{lines}: {stderr}");
        }
    }
}
