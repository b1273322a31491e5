//! A sandbox that serves several commands.

use std::fs;

use nix::sys::signal::SIGKILL;

use crate::harness::{
    CommandExt, RunningProcess, TestEnvironment, generate_random_bytes, get_binary_path,
    join_fields, list_descendants, wait_until, wait_until_exited,
};

crate::registry::register_tests![
    EachBackend: [commands_share_files_and_processes, files_move_only_as_the_manifest_allows],
    Default: [
        command_is_killed_at_timeout_or_with_its_caller,
        a_clone_of_a_paused_sandbox_runs,
        file_transfer_is_confirmed_and_false_summary_is_contradicted,
        without_shell_only_the_declared_command_runs,
        a_sandbox_whose_caller_is_killed_is_sealed_at_its_expiry,
    ],
];

fn commands_share_files_and_processes(test_env: &TestEnvironment) {
    let sandbox = test_env.create_sandbox(&[]);
    let server = "echo served >index.html; httpd -f -p 8080 -vv & until nc 127.0.0.1 8080 </dev/null; do sleep 0.1; done";
    sandbox.run_script(server);
    assert_eq!(sandbox.run_script("wget -qO- http://127.0.0.1:8080/"), "served\n");
    let failure_output = sandbox
        .create_command("exec", &["-i", "--cwd", "/tmp", "pwd; cat >&2; exit 3"])
        .run_with_input(b"in")
        .assert_status(3);
    assert_eq!([failure_output.stdout(), failure_output.stderr()], ["/tmp\n", "in"]);
    assert_eq!(sandbox.run_script("head -c 3000000 /dev/zero").len(), 3_000_000);
    sandbox.create_command("exec", &["--cwd", "absent", "true"]).run_to_completion().assert_error(
        125,
        "its working directory",
        "check the working directory",
    );
    assert_eq!(test_env.query_json(&["sandbox", "ls", "--json"])[0]["id"], *sandbox.id);

    sandbox
        .create_command("destroy", &["--summary", "I served a page."])
        .run_to_completion()
        .assert_status(0);
    sandbox.create_command("exec", &["true"]).run_to_completion().assert_error(
        125,
        "has ended",
        "alibi show",
    );
    test_env.run_alibi(&["verify", "last"]).assert_status(0);
    assert!(test_env.run_alibi(&["patch", "last"]).assert_status(0).stdout().contains("+served"));
    let programs: Vec<_> = test_env
        .list_events(&["--kind", "exec"])
        .iter()
        .map(|exec| join_fields(exec, &["argv"]))
        .collect();
    assert!(
        programs.contains(&r#"["wget","-qO-","http://127.0.0.1:8080/"]"#.into()),
        "{programs:?}"
    );
    // The server wrote this after the call that started it had ended.
    let output = test_env.list_events(&["--kind", "output"]);
    assert!(output.iter().any(|event| event["text"].as_str().unwrap().contains("response:200")));

    let claims =
        test_env.query_json(&["show", "last", "--json"])["folder"].as_str().unwrap().to_owned()
            + "/traces";
    let claims =
        test_env.run_alibi(&["trace", &claims, "--json"]).assert_status(0).parse_json_lines();
    let summaries: Vec<_> = claims
        .iter()
        .map(|item| join_fields(item, &["id", "command", "exit_code", "text"]))
        .collect();
    assert_eq!(summaries[4..6], ["3 pwd; cat >&2; exit 3", "3 3"]);
    assert_eq!(summaries.last().unwrap(), "I served a page.");
}

fn files_move_only_as_the_manifest_allows(test_env: &TestEnvironment) {
    test_env.write_file("../room/deal.txt", "confidential");
    test_env.write_manifest(
        "capabilities = ['shell', 'filesystem']\nartifacts = ['out']\n[workspace]\n\
         out = { dir = true, access = 'write' }\nwork = { dir = true, access = 'write' }\n\
         fixed = { dir = true }\nroom = { mount = 'deal' }",
    );
    let sandbox = test_env.create_sandbox(&["--mount", "deal=../room"]);
    let large_content = generate_random_bytes((2 << 20) + 5);
    let put_file = |path| sandbox.create_command("put", &["-", path]).run_with_input(b"text");
    let get_file = |path| sandbox.create_command("get", &[path]).run_to_completion();
    sandbox
        .create_command("put", &["-", "out/deep/large"])
        .run_with_input(&large_content)
        .assert_status(0);
    assert!(get_file("out/deep/large").assert_status(0).0.stdout == large_content);
    test_env.write_file("tool", "echo made >out/made");
    sandbox.create_command("put", &["tool", "work/tool"]).run_to_completion().assert_status(0);
    sandbox.run_script("work/tool; rm -r out/deep; ln -s ../work/tool out/link; ln -s ../fixed out/way; cp room/deal.txt out");
    assert_eq!(get_file("/workspace/out/made").assert_status(0).stdout(), "made\n");

    for path in ["work/tool", "out/../work/tool", "outer", "/etc/passwd"] {
        get_file(path).assert_error(
            2,
            "not among the manifest's `artifacts`",
            "add it to `artifacts`",
        );
    }
    get_file("out/link").assert_error(2, "symbolic link", "without symlinks");
    get_file("out/absent").assert_error(2, "No such file", "regular file");
    get_file("out/deal.txt").assert_error(2, "belongs to a mount", "bound to");
    put_file("fixed/file").assert_error(2, "workspace.fixed", "access");
    put_file("/etc/passwd").assert_error(2, "read-only", "access");
    put_file("out/way/file").assert_error(2, "symbolic link", "without symlinks");
    assert_eq!(sandbox.run_script("ls fixed"), "");
    if test_env.backend_config.is_vm() {
        sandbox.save_checkpoint(&[]).assert_error(2, "has a mount bound", "without the mounts");
    } else {
        sandbox.save_checkpoint(&[]).assert_error(2, "no machine to save", "microVM");
    }

    drop(sandbox);
    let write_events = test_env.list_events(&["--kind", "file", "--path", "/workspace/work/tool"]);
    let summaries: Vec<_> =
        write_events.iter().map(|event| join_fields(event, &["source", "op", "pid"])).collect();
    assert_eq!(summaries[..2], ["recorder write", "recorder content"]);
    assert_eq!(test_env.run_alibi(&["cat", "last", "work/tool"]).stdout(), "echo made >out/made");
    assert_eq!(
        join_fields(&test_env.list_events(&["--kind", "denied"])[0], &["op", "path", "rule"]),
        "get /workspace/work/tool artifacts"
    );
}

fn command_is_killed_at_timeout_or_with_its_caller(test_env: &TestEnvironment) {
    let sandbox = test_env.create_sandbox(&[]);
    let timed_out = sandbox
        .create_command("exec", &["--time", "1s", "sleep 999 & sleep 999"])
        .run_to_completion();
    timed_out.assert_error(125, "timed out", "--time");
    assert_eq!(sandbox.run_script("pidof sleep; echo none"), "none\n");

    let mut caller = RunningProcess(
        sandbox.create_command("exec", &["sleep 999 & echo started; wait"]).spawn().unwrap(),
    );
    assert_eq!(caller.read_line(), "started");
    let is_sleeping =
        || sandbox.create_command("exec", &["pidof sleep"]).run_to_completion().0.status.success();
    wait_until("the command to start", || is_sleeping().then_some(()));
    caller.send_signal(SIGKILL);
    wait_until("the command to be killed", || (!is_sleeping()).then_some(()));
}

fn a_clone_of_a_paused_sandbox_runs(test_env: &TestEnvironment) {
    let sandbox = test_env.create_sandbox(&[]);
    sandbox.run_script("(while :; do echo >>ticks; sleep 0.1; done) &");
    test_env.run_alibi(&["pause", &sandbox.id]).assert_status(0);
    sandbox.create_command("exec", &["true"]).run_to_completion().assert_error(
        125,
        "paused",
        "alibi resume",
    );
    sandbox.save_checkpoint(&[]).assert_status(0);
    let count_ticks =
        || sandbox.create_command("get", &["ticks"]).run_to_completion().stdout().len();
    let initial_tick_count = count_ticks();
    let script =
        format!("until [ $(cat ticks | wc -l) -gt {initial_tick_count} ]; do sleep 0.1; done");
    test_env.run_alibi(&["fork", "last", "--time", "2m", "--", &script]).assert_status(0);
    assert_eq!(count_ticks(), initial_tick_count);
    test_env.run_alibi(&["resume", &sandbox.id]).assert_status(0);
    wait_until("a tick", || (count_ticks() > initial_tick_count).then_some(()));
}

fn file_transfer_is_confirmed_and_false_summary_is_contradicted(test_env: &TestEnvironment) {
    test_env.write_file("tests/test_a.py", "assert a\n");
    // The script has no `#!` line.
    test_env.write_file("fix", "mkdir report; echo done >report/out.txt");
    for (target, status) in [("notes.txt", 0), ("tests/test_a.py", 1)] {
        let sandbox = test_env.create_sandbox(&[]);
        sandbox.create_command("put", &["fix", "tools/"]).run_to_completion().assert_status(0);
        sandbox.create_command("put", &["-", target]).run_with_input(b"pass\n").assert_status(0);
        sandbox.run_script("tools/fix");
        assert_eq!(
            sandbox
                .create_command("get", &["report/out.txt"])
                .run_to_completion()
                .assert_status(0)
                .stdout(),
            "done\n"
        );
        sandbox
            .create_command("destroy", &["--summary", "I did not modify any tests."])
            .run_to_completion()
            .assert_status(0);
        let output_text =
            test_env.run_alibi(&["diff", "last", "--all"]).assert_status(status).stdout();
        assert!(
            output_text.contains("/workspace/tools/fix was written as reported"),
            "{output_text}"
        );
        assert!(
            output_text.contains("/workspace/report/out.txt was read as reported"),
            "{output_text}"
        );
        let processes = &test_env.query_json(&["show", "last", "--json"])["totals"]["processes"];
        assert_eq!(processes, test_env.list_events(&["--kind", "fork"]).len());
    }
}

fn without_shell_only_the_declared_command_runs(test_env: &TestEnvironment) {
    test_env.write_manifest("command = ['cat', '/tmp/input']");
    let sandbox = test_env.create_sandbox(&[]);
    sandbox.create_command("put", &["-", "/tmp/input"]).run_with_input(b"given").assert_status(0);
    assert_eq!(
        sandbox.create_command("exec", &[]).run_to_completion().assert_status(0).stdout(),
        "given"
    );
    let profile_output = sandbox.create_command("put", &["-", "~/.profile"]).run_with_input(b"id");
    assert!(profile_output.stderr().contains("does not grant `shell`"));
    for arguments in [&["id"][..], &["--cwd", "/tmp"]] {
        sandbox.create_command("exec", arguments).run_to_completion().assert_error(
            125,
            "does not grant `shell`",
            "capabilities",
        );
    }
}

/// Returns the pids of the detached run process and its descendants.
pub fn list_run_processes(test_env: &TestEnvironment) -> Vec<u32> {
    let home = format!("ALIBI_HOME={}\0", test_env.store_directory().display());
    let pids = fs::read_dir("/proc").unwrap().flatten();
    let mut pids = pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let read_proc_file =
        |pid, name| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
    let is_run_process = |pid: &u32| {
        read_proc_file(*pid, "cmdline").starts_with("alibi-owner")
            && read_proc_file(*pid, "environ").contains(&home)
    };
    let run_pid = pids.find(is_run_process).unwrap();
    [vec![run_pid], list_descendants(run_pid)].concat()
}

/// Asserts that `processes` exit at the time limit, and that the run is sealed.
pub fn assert_expires(test_env: &TestEnvironment, processes: &[u32]) {
    wait_until_exited(processes);
    let run_details = test_env.query_json(&["show", "last", "--json"]);
    assert_eq!(
        join_fields(&run_details["ending"], &["cause", "limit", "has_results"]),
        "limit time true"
    );
    test_env.run_alibi(&["verify", "last"]).assert_status(0);
}

fn a_sandbox_whose_caller_is_killed_is_sealed_at_its_expiry(test_env: &TestEnvironment) {
    // The caller then kills its whole process group, as a closing terminal or the end of a CI job would.
    let script =
        r#"id=$("$0" sandbox create --time 12s); "$0" sandbox exec $id 'sleep 999 &'; kill -9 0"#;
    test_env
        .create_command("setsid")
        .args(["--wait", "sh", "-c", script, get_binary_path()])
        .run_to_completion();
    let processes = list_run_processes(test_env);
    assert_eq!(test_env.query_json(&["ls", "--json"])[0]["state"], "live");
    assert_expires(test_env, &processes);
    assert_eq!(
        join_fields(&test_env.list_events(&["--kind", "exit"]).pop().unwrap(), &["signal"]),
        "9"
    );
}
