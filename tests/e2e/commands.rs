//! `ls`, `show`, `events` and `rm`, and a first run with an empty cache.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt as _;

use serde_json::json;

use crate::harness::{CommandExt, RunningProcess, TestEnvironment, get_binary_path, join_fields};

crate::registry::register_tests![
    EachConfig: [
        runs_are_listed_shown_and_removed,
        events_are_followed_until_the_run_ends,
    ],
    Default: [
        unprivileged_user_starts_from_an_empty_cache,
        control_characters_from_the_sandbox_are_escaped,
    ],
];

fn runs_are_listed_shown_and_removed(test_env: &TestEnvironment) {
    test_env
        .run_alibi(&["run", "--name", "first", "--", "sh", "-c", "echo >a; exit 3"])
        .assert_status(3);
    test_env.run_script("true");
    test_env.run_alibi(&["run", "--name", "first", "true"]).assert_error(
        125,
        "already exists",
        "alibi rm",
    );

    let runs = test_env.query_json(&["ls", "--json"]);
    assert_eq!(
        join_fields(&runs[1], &["name", "state", "ending"]),
        r#"first ended {"cause":"finished","code":3,"has_results":true}"#
    );
    let run_details =
        test_env.query_json(&["show", &runs[1]["id"].as_str().unwrap()[..6], "--json"]);
    assert_eq!(
        join_fields(&run_details["totals"], &["processes", "files_changed", "lost"]),
        "1 1 0"
    );
    assert_eq!(
        fs::metadata(run_details["folder"].as_str().unwrap()).unwrap().permissions().mode() & 0o77,
        0
    );
    assert!(
        test_env.run_alibi(&["ls"]).stdout().contains("exit 3")
            && test_env.run_alibi(&["show", "first"]).stdout().contains("exit 3")
    );
    assert_eq!(test_env.query_json(&["doctor", "--json"])["ready"], true);

    test_env.run_alibi(&["rm", "first", "missing"]).assert_status(2);
    test_env.run_alibi(&["rm", "first", "last"]).assert_status(0);
    assert_eq!(test_env.query_json(&["ls", "--json"]), json!([]));
}

fn events_are_followed_until_the_run_ends(test_env: &TestEnvironment) {
    let mut run_process = test_env.start_script("read reply; echo $reply");
    let mut follower = RunningProcess(
        test_env
            .create_alibi_command(&["events", "last", "--follow", "--kind", "output,end"])
            .spawn()
            .unwrap(),
    );
    assert!(follower.read_line().ends_with("stdout   started"));
    test_env.run_alibi(&["rm", "last"]).assert_error(2, "still running", "alibi kill");
    run_process.write_line("later");
    assert!(follower.read_line().ends_with("stdout   later"));
    assert!(follower.wait_for_exit().assert_status(0).stdout().ends_with("end      exit 0\n"));
}

fn control_characters_from_the_sandbox_are_escaped(test_env: &TestEnvironment) {
    let control_characters = "\x1b[2J\u{9b}\u{202e}\r";
    let trace_record = json!({"type": "assistant", "message": {"content": [{"type": "tool_use", "id": control_characters, "name": "Bash", "input": {"command": control_characters}}]}});
    let trace = test_env.write_file("t.jsonl", trace_record.to_string());
    test_env
        .run_alibi(&[
            "run",
            "--trace",
            "t.jsonl",
            "--",
            "sh",
            "-c",
            r#"echo "$0"; touch "$0"; true"#,
            control_characters,
        ])
        .assert_status(0);
    for command in [
        &["ls"][..],
        &["show", "last"],
        &["events", "last"],
        &["diff", "last", "--all"],
        &["trace", trace.to_str().unwrap()],
    ] {
        for format in [&[][..], &["--json"]] {
            let output_text =
                test_env.run_alibi(&[command, format].concat()).stdout().replace('\n', "");
            assert!(
                output_text.contains("[2J")
                    && !output_text.contains(alibi_schemas::text::is_control_character),
                "{command:?}: {output_text:?}"
            );
        }
    }
}

fn unprivileged_user_starts_from_an_empty_cache(test_env: &TestEnvironment) {
    let binary = test_env.root.path().join("alibi");
    test_env
        .create_command("cp")
        .arg(get_binary_path())
        .arg(&binary)
        .run_to_completion()
        .assert_status(0);
    let mut command = test_env.create_command(binary);
    command
        .args(["run", "--", "echo", "hello"])
        .env("ALIBI_CACHE", test_env.root.path().join("cache"));
    if nix::unistd::getuid().is_root() {
        const NOBODY: u32 = 65_534;
        chown(test_env.root.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        command
            .uid(NOBODY)
            .gid(NOBODY)
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", test_env.root.path());
    }
    let output = command.run_to_completion().assert_status(0);
    assert_eq!(output.stdout(), "hello\n");
    assert!(output.stderr().contains("downloading"), "{}", output.stderr());
}
