//! `alibi run --continue`.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use alibi_test_support::toolchain::TOOLCHAIN_IMAGE;
use nix::sys::signal::Signal::SIGKILL;
use serde_json::json;

use crate::harness::{CommandExt, CommandOutput, RunningProcess, TestEnvironment, join_fields};

crate::registry::register_tests![
    EachWarmVm: [continuation_has_the_state_and_the_host_edits],
    Default: [invalid_parents_are_rejected, only_unapplied_work_outlives_the_limits, live_applies_and_syncs_are_merge_bases, late_applies_are_merge_bases, omitted_files_and_traces_are_continued],
    FullMatrix: [
        conflicts_are_named_and_keep_both_versions,
        git_head_follows_the_host_unless_the_histories_diverge,
        large_drive_is_taken_over_and_survives_a_kill,
        state_survives_an_empty_cache_and_a_cold_boot,
    ],
];

/// Runs `script` as the run `name`, with `options`, and asserts success.
#[track_caller]
fn run_named(
    test_env: &TestEnvironment,
    name: &str,
    options: &[&str],
    script: &str,
) -> CommandOutput {
    let arguments = [&["run", "--name", name], options, &["--", "sh", "-ec", script]].concat();
    test_env.run_alibi(&arguments).assert_status(0)
}

#[track_caller]
fn continue_run(
    test_env: &TestEnvironment,
    parent: &str,
    name: &str,
    script: &str,
) -> CommandOutput {
    run_named(test_env, name, &["--continue", parent], script)
}

/// Returns the status letter and path of each file in the patch.
fn list_patched_files(test_env: &TestEnvironment, arguments: &[&str]) -> String {
    let output = test_env.run_alibi(&[&["patch", "--stat"], arguments].concat()).assert_status(0);
    let stdout = output.stdout();
    Vec::from_iter(stdout.lines().filter_map(|line| line.split("  ").next())).join(", ")
}

fn get_state_path(test_env: &TestEnvironment, name: &str) -> PathBuf {
    let run_id = join_fields(&test_env.query_json(&["show", name, "--json"]), &["id"]);
    test_env.cache_directory().join("states").join(run_id)
}

fn continuation_has_the_state_and_the_host_edits(test_env: &TestEnvironment) {
    test_env
        .run_on_host("echo deps >.gitignore; seq 9 >both; echo old | tee host touched gone >own");
    let script = "sed -i s/1/one/ both; echo day1 >own; touch touched gone; echo x | tee new >brief
        mkdir deps; echo library >deps/a; echo note >~/note
        mkdir -p ~/.claude/projects/p; echo '{\"day\":1}' >~/.claude/projects/p/s.jsonl";
    run_named(test_env, "day1", &[], script);
    test_env.run_on_host("sed -i s/9/nine/ both; echo edited | tee host touched >added; rm gone");

    let script = "cat both host touched added own new deps/a ~/note; test ! -e gone
        echo day2 >own; rm brief; echo '{\"day\":2}' >>~/.claude/projects/p/s.jsonl";
    let output = continue_run(test_env, "last", "day2", script);
    let expected_lines = "one 2 3 4 5 6 7 8 nine edited edited edited day1 x library note ";
    assert_eq!(output.stdout().replace('\n', " "), expected_lines);
    assert!(
        output.stderr().contains("continuing day1, with 5 files changed"),
        "{}",
        output.stderr()
    );
    let trace_event = &test_env.list_events(&["--kind", "trace"])[0];
    assert_eq!(trace_event["blob"]["size"], "{\"day\":2}\n".len());
    let original = test_env.run_alibi(&["cat", "day2", "/workspace/own", "--before"]);
    assert_eq!(original.assert_status(0).stdout(), "day1\n");

    assert_eq!(list_patched_files(test_env, &["day2"]), "M both, A new, M own");
    test_env.run_on_host("cp -a . ../copy");
    test_env.run_alibi(&["apply", "day2", "--to", "../copy"]).assert_status(0);
    test_env.run_alibi(&["apply", "day1"]).assert_status(0);
    assert_eq!(list_patched_files(test_env, &["day2"]), "D brief, M own");
    test_env.run_alibi(&["apply", "day2"]).assert_status(0);
    assert_eq!(test_env.run_on_host("diff -r . ../copy && cat own"), "day2\n");
    assert_eq!(list_patched_files(test_env, &["day2", "--chain"]), "M both, A new, M own");

    // The host's edit of an applied line is not a conflict.
    test_env.run_on_host("echo user >own");
    let output = continue_run(test_env, "day2", "day3", "cat own");
    assert_eq!(output.stdout(), "user\n");
    assert_eq!(list_patched_files(test_env, &["day3"]), "");
    let report = test_env.run_alibi(&["diff", "day3", "--chain", "--json"]).parse_json();
    let names = report["runs"].as_array().unwrap().iter().map(|run| join_fields(run, &["name"]));
    assert_eq!(Vec::from_iter(names), ["day1", "day2", "day3"]);

    let report = test_env.query_json(&["verify", "day3", "--json"]);
    assert_eq!(join_fields(&report["chain"][1], &["status"]), "whole");
    test_env.run_on_host("echo altered | tee \"$ALIBI_HOME\"/runs/*-day1/content/*");
    let report = test_env.run_alibi(&["verify", "day3", "--json"]).assert_status(1).parse_json();
    assert_eq!(report["status"], "unchained");
}

fn conflicts_are_named_and_keep_both_versions(test_env: &TestEnvironment) {
    test_env.run_on_host(
        "echo old | tee text removed >edited; printf 'old\\0' >binary; mkdir src; echo a >src/a",
    );
    let script =
        "echo sandbox | tee text edited >kind; printf 'sandbox\\0' >binary; rm removed; mv src lib";
    run_named(test_env, "day1", &[], script);
    test_env.run_on_host(
        "echo host | tee text >removed; printf 'host\\0' >binary; rm -r edited src; mkdir kind; echo host >kind/a",
    );
    let script = "cat text removed edited binary binary.sandbox-* kind/a kind.sandbox-files lib/a";
    let output = continue_run(test_env, "day1", "day2", script);
    assert_eq!(
        output.stdout(),
        "<<<<<<< sandbox\nsandbox\n=======\nhost\n>>>>>>> host\nhost\nsandbox\nhost\0sandbox\0host\nsandbox\na\n"
    );
    let stderr = output.stderr();
    let paths = stderr
        .lines()
        .filter_map(|line| line.strip_prefix("alibi: conflict in ")?.split(':').next());
    assert_eq!(Vec::from_iter(paths), ["binary", "edited", "kind", "removed", "text"]);
    test_env.run_alibi(&["apply", "day2"]).assert_status(0);
    assert_eq!(test_env.run_on_host(script), output.stdout());
}

fn git_head_follows_the_host_unless_the_histories_diverge(test_env: &TestEnvironment) {
    test_env.run_on_host(
        "git init -q -b main; git config user.name T; git config user.email t@example.test
        echo 0 | tee a >b; git add .; git commit -qm start",
    );
    let print_history = "git log --format=%s; git status --short";
    run_named(test_env, "day1", &["--image", TOOLCHAIN_IMAGE], "echo 1 >a; git commit -qam day1");
    test_env.run_on_host("echo host >b; git commit -qam host");
    let script = format!(
        "{print_history}; git log -1 --format=%s host/latest; echo 2 >a; git commit -qm day2 a"
    );
    let output = continue_run(test_env, "day1", "day2", &script);
    assert_eq!(output.stdout(), "day1\nstart\n M b\nhost\n");
    assert!(output.stderr().contains("conflict in .git:"), "{}", output.stderr());

    test_env.run_alibi(&["apply", "day2", "--commits-only"]).assert_status(0);
    test_env.run_on_host("git merge -q -m merge alibi/day2/main; git gc -q");
    let output = continue_run(test_env, "day2", "day3", &format!("{print_history}; git fsck"));
    assert_eq!(output.stdout(), test_env.run_on_host(print_history));
    assert!(!output.stderr().contains("conflict"), "{}", output.stderr());
}

fn large_drive_is_taken_over_and_survives_a_kill(test_env: &TestEnvironment) {
    run_named(test_env, "day1", &[], "dd if=/dev/zero of=$HOME/large bs=1M count=140");
    // A continuation that changes no file leaves its parent continuable.
    continue_run(test_env, "day1", "reader", "test -s ~/large");

    let script = "echo 2 | tee work >~/note; sleep 2; echo started; sleep 999";
    let arguments = ["run", "-q", "--name", "day2", "--continue", "day1", "--", "sh", "-c", script];
    let mut running = RunningProcess(test_env.create_alibi_command(&arguments).spawn().unwrap());
    assert_eq!(running.read_line(), "started");
    for parent in ["day1", "reader"] {
        let output = test_env.run_alibi(&["run", "--continue", parent, "--", "true"]);
        output.assert_error(125, "has already continued it", "alibi run --continue");
    }
    running.send_signal(SIGKILL);
    running.wait_for_exit();
    let output = continue_run(test_env, "day2", "day3", "cat work ~/note; wc -c <~/large");
    assert_eq!(output.stdout(), format!("2\n2\n{}\n", 140 << 20));
    test_env.run_alibi(&["verify", "day3"]).assert_status(0);
    test_env.run_alibi(&["rm", "day1", "reader", "day2", "day3"]).assert_status(0);
}

fn state_survives_an_empty_cache_and_a_cold_boot(test_env: &TestEnvironment) {
    let test_env = &test_env.with_own_cache();
    run_named(test_env, "day1", &[], "echo 1 | tee work >~/note");
    test_env.run_on_host("cd \"$ALIBI_CACHE\"; rm -r image-* template-* workspace-* initramfs-*");
    let output = run_named(test_env, "day2", &["--continue", "day1", "--cold"], "cat work ~/note");
    assert_eq!(output.stdout(), "1\n1\n");
}

fn invalid_parents_are_rejected(test_env: &TestEnvironment) {
    let arguments = ["run", "-q", "--continue", "day1", "--", "true"];
    let mut command = test_env.create_alibi_command(&[
        "run",
        "-q",
        "--name",
        "day1",
        "sh",
        "-c",
        "echo started; sleep 999",
    ]);
    let mut running = RunningProcess(command.spawn().unwrap());
    assert_eq!(running.read_line(), "started");
    test_env.run_alibi(&arguments).assert_error(125, "still live", "alibi kill");
    test_env.run_alibi(&["kill", "day1"]).assert_status(0);
    running.wait_for_exit();

    let other_project = test_env.write_file("../other/file", "").with_file_name("");
    let output =
        test_env.create_alibi_command(&arguments).current_dir(other_project).run_to_completion();
    output.assert_error(125, "belongs to another project", "run the command in");

    let scratch = fs::File::options()
        .write(true)
        .open(get_state_path(test_env, "day1").join("scratch"))
        .unwrap();
    let length = scratch.metadata().unwrap().len();
    scratch.set_len(0).unwrap();
    test_env.run_alibi(&arguments).assert_error(125, "drives are damaged", "alibi apply");
    scratch.set_len(length).unwrap();
    test_env.run_alibi(&arguments).assert_error(125, "drives are damaged", "alibi apply");

    test_env.run_on_host("echo altered | tee \"$ALIBI_HOME\"/runs/*-day1/signatures");
    test_env.run_alibi(&arguments).assert_error(125, "record is damaged", "alibi verify");
}

fn only_unapplied_work_outlives_the_limits(test_env: &TestEnvironment) {
    run_named(test_env, "day1", &[], "echo 1 >work");
    let state_path = get_state_path(test_env, "day1");
    let metadata_file = fs::File::open(state_path.join("state.json")).unwrap();
    metadata_file.set_modified(SystemTime::now() - Duration::from_hours(8 * 24)).unwrap();
    test_env.run_alibi(&["cache"]).assert_status(0);
    assert!(state_path.exists());
    test_env.run_alibi(&["apply", "day1"]).assert_status(0);
    test_env.run_alibi(&["cache"]).assert_status(0);
    assert!(!state_path.exists());
    let output = test_env.run_alibi(&["run", "--continue", "day1", "--", "true"]);
    output.assert_error(125, "has no kept state", "start a new task");
}

fn live_applies_and_syncs_are_merge_bases(test_env: &TestEnvironment) {
    let mut running = test_env.start_script(
        "echo 1 | tee edited deleted >rejected; echo written; read line; test ! -e rejected && echo 2 >edited && rm deleted",
    );
    assert_eq!(running.read_line(), "written");
    test_env.run_alibi(&["apply", "last"]).assert_status(0);
    test_env.run_on_host("rm rejected; echo 1 >discarded");
    test_env.run_alibi(&["sync", "last"]).assert_status(0);
    running.write_line("");
    running.wait_for_exit().assert_status(0);

    test_env.run_on_host("rm discarded");
    assert_eq!(continue_run(test_env, "last", "day2", "ls; cat edited").stdout(), "edited\n2\n");
    test_env.run_alibi(&["apply", "day2"]).assert_status(0);
    assert_eq!(test_env.run_on_host("ls; cat edited"), "edited\n2\n");
}

fn late_applies_are_merge_bases(test_env: &TestEnvironment) {
    run_named(test_env, "day1", &[], "echo 1 | tee draft >edited");
    let script = "rm draft; echo 2 | tee edited >brief; echo written; read line; ls; cat edited";
    let arguments = ["run", "-q", "--name", "day2", "--continue", "day1", "sh", "-c", script];
    let mut command = test_env.create_alibi_command(&arguments);
    let mut running = RunningProcess(command.stdin(Stdio::piped()).spawn().unwrap());
    assert_eq!(running.read_line(), "written");
    test_env.run_alibi(&["apply", "day1"]).assert_status(0);
    test_env.run_alibi(&["sync", "day2"]).assert_status(0);
    running.write_line("");
    assert_eq!(running.wait_for_exit().assert_status(0).stdout(), "brief\nedited\n2\n");
    assert_eq!(continue_run(test_env, "day2", "day3", "ls").stdout(), "brief\nedited\n");
}

fn omitted_files_and_traces_are_continued(test_env: &TestEnvironment) {
    let append_call = |day: &str| {
        let input = json!({"command": format!("make {day}")});
        let content = json!([{"type": "tool_use", "id": day, "name": "Bash", "input": input}]);
        let message = format!(r#""message":{{"role":"assistant","content":{content}}}"#);
        let timestamp = r#""timestamp":"'$(date -u +%FT%TZ)'""#;
        format!(r#"echo '{{"type":"assistant",{timestamp},{message}}}' >>/tmp/trace"#)
    };
    let script = format!("echo 1 | tee generated >reverted; {}; sleep 1", append_call("day1"));
    run_named(test_env, "day1", &["--trace", "/tmp/trace"], &script);
    test_env.run_alibi(&["apply", "day1"]).assert_status(0);
    test_env.run_on_host("echo generated >.gitignore; rm reverted");

    // The agent rewrites its trace, with the earlier entry and a new first line.
    let script = format!("ls; sed -i '1i{{}}' /tmp/trace; {}", append_call("day2"));
    assert_eq!(continue_run(test_env, "day1", "day2", &script).stdout(), "generated\n");
    let report = test_env.run_alibi(&["diff", "day2", "--json"]).stdout();
    assert!(report.contains("make day2") && !report.contains("make day1"), "{report}");
}
