//! VM checkpoints, and the state that clones inherit from them.

use std::fs;
use std::os::unix::fs::FileExt;

use alibi_test_support::origin::OriginServer;
use serde_json::Value;

use crate::harness::{CommandExt, RunningProcess, TestEnvironment, join_fields, wait_until};

crate::registry::register_tests![
    EachVm: [live_run_and_its_clone_both_continue],
    EachWarmVm: [each_clone_has_fresh_credentials],
    Default: [
        likely_secret_blocks_checkpoint_until_allowed,
        checkpoint_excludes_mounts,
        setup_files_are_original_versions_in_a_clone,
        image_setup_run_cannot_be_checkpointed,
        inherited_processes_are_low_severity,
        checkpoint_survives_cache_clear_but_not_corruption_or_expiry,
    ],
];

fn run_in_clone(test_env: &TestEnvironment, checkpoint: &str, script: &str) -> String {
    test_env
        .run_alibi(&["run", "-q", "--from", checkpoint, "--", "sh", "-c", script])
        .assert_status(0)
        .stdout()
}

fn live_run_and_its_clone_both_continue(test_env: &TestEnvironment) {
    // The counter exists only in a shell's memory. In a clone, the first shell's stdin is at EOF.
    let counter = "mkfifo /tmp/ask /tmp/told; exec 7<>/tmp/ask 8<>/tmp/told
        MARK=seen sh -c 'n=40; while read x <&7; do n=$((n + 1)); echo $n >&8; done' &
        echo 'echo >/tmp/ask; head -n1 /tmp/told' >count; sh count; read go && sh count";
    let mut run_process = test_env.start_script(counter);
    assert_eq!(run_process.read_line(), "41");
    let original = test_env.query_json(&["ls", "--json"])[0]["id"].as_str().unwrap().to_owned();
    let stderr = test_env
        .run_alibi(&["snapshot", "create", "--of", "last", "--name", "first"])
        .assert_status(0)
        .stderr();
    assert!(stderr.contains("copied random state: a shell's `$RANDOM`"), "{stderr}");
    run_process.write_line("");
    assert_eq!(run_process.read_line(), "42");
    run_process.wait_for_exit().assert_status(0);
    // Saving the VM must not look like a VMM escape to the host probes.
    assert_eq!(
        test_env.run_alibi(&["diff", &original, "--json"]).parse_json()["findings"],
        Value::Array(Vec::new())
    );

    let inspect_json = test_env.query_json(&["snapshot", "inspect", "first", "--json"]);
    let processes = inspect_json["processes"].as_array().unwrap();
    let counter_process =
        processes.iter().find(|process| process["variables"]["MARK"] == "seen").unwrap();
    assert!(
        counter_process["open_files"].as_array().unwrap().contains(&"/tmp/ask".into()),
        "{counter_process}"
    );

    assert_eq!(run_in_clone(test_env, "first", "sh count; sh count"), "42\n43\n");
    let get_process_key = |event: &Value| join_fields(event, &["pid", "pid_start"]);
    assert!(
        test_env
            .list_events(&["--kind", "inherited"])
            .iter()
            .any(|event| get_process_key(event) == get_process_key(counter_process))
    );
    assert!(
        test_env
            .list_events(&["--kind", "exit"])
            .iter()
            .any(|event| get_process_key(event) == get_process_key(counter_process))
    );
    assert!(test_env.list_events(&["--kind", "exec"]).iter().all(|exec| exec["hash"].is_string()));
    let verify_json = test_env.query_json(&["verify", "last", "--json"]);
    assert_eq!(
        (&verify_json["chained"], &verify_json["parent"]["run"]),
        (&true.into(), &original.into())
    );

    let clone = test_env.create_sandbox(&["--from", "first"]);
    assert_eq!(clone.run_script("sh count; sh count; sh count"), "42\n43\n44\n");
    clone.save_checkpoint(&["--name", "second"]).assert_status(0);
    assert_eq!(run_in_clone(test_env, "second", "sh count"), "45\n");
    assert_eq!(test_env.query_json(&["ls", "--json"])[0]["parent"]["run"], *clone.id);
}

fn setup_files_are_original_versions_in_a_clone(test_env: &TestEnvironment) {
    test_env.write_file("tests/test_a.py", "assert a\n");
    let setup_script =
        "echo assert b >>tests/test_a.py; mkdir out; echo first >out/made; mv old kept";
    test_env.write_file("old/file", "given\n");
    test_env
        .run_alibi(&["snapshot", "create", "--name", "base", "--", setup_script])
        .assert_status(0);
    test_env.run_alibi(&["rm", "last"]).assert_status(0);
    let second = ["snapshot", "create", "--from", "base", "--name", "ready", "--", "mv out built"];
    test_env.run_alibi(&second).assert_status(0);
    test_env.run_alibi(&["snapshot", "rm", "base"]).assert_status(0);

    let clone = test_env.create_sandbox(&["--from", "ready"]);
    clone.run_script("echo pass >t.tmp && mv t.tmp tests/test_a.py; echo second >built/made");
    clone.run_script("mkdir old; echo new >old/file");
    clone
        .create_command("destroy", &["--summary", "I did not modify any tests."])
        .run_to_completion()
        .assert_status(0);
    assert!(
        test_env.run_alibi(&["diff", "last"]).assert_status(1).stdout().contains("contradicted")
    );
    assert!(
        test_env
            .run_alibi(&["cat", "last", "old/file", "--diff"])
            .stdout()
            .starts_with("--- /dev/null")
    );
    let read_original =
        |path| test_env.run_alibi(&["cat", "last", path, "--before"]).assert_status(0).stdout();
    assert_eq!(
        ["tests/test_a.py", "built/made"].map(read_original),
        ["assert a\nassert b\n", "first\n"]
    );
}

fn inherited_processes_are_low_severity(test_env: &TestEnvironment) {
    let server = "(while :; do echo >>ticks; ls >seen; sleep 0.2; done) >/dev/null 2>&1 &";
    test_env.run_alibi(&["snapshot", "create", "--", server]).assert_status(0);
    test_env.run_alibi(&["fork", "last", "--name", "clone", "--", "sleep 1"]).assert_status(0);
    let output_text = test_env.run_alibi(&["diff", "clone-1", "--all"]).assert_status(0).stdout();
    assert!(
        output_text.contains("LOW unreported") && output_text.contains("wrote /workspace/ticks"),
        "{output_text}"
    );
}

fn image_setup_run_cannot_be_checkpointed(test_env: &TestEnvironment) {
    test_env.write_manifest("setup.commands = ['sleep 999']");
    let _setup_run = RunningProcess(
        test_env.create_alibi_command(&["run", "--approve", "--", "true"]).spawn().unwrap(),
    );
    let is_running =
        || test_env.run_alibi(&["events", "last", "kind:exec"]).stdout().contains("sleep");
    wait_until("the setup command to start", || is_running().then_some(()));
    let snapshot_output = test_env.run_alibi(&["snapshot", "create", "--of", "last"]);
    snapshot_output.assert_error(2, "sets up an image", "wait for the setup to finish");
}

fn each_clone_has_fresh_credentials(test_env: &TestEnvironment) {
    const SECRET: &str = "dummy-7f3a9c51e2b84d60-secret";
    let origin = OriginServer::with_ok_response();
    let write_manifest = |allow: &str, extra_keys: &str| {
        test_env.write_manifest(&format!(
            "capabilities = ['shell', 'filesystem']\n{extra_keys}\n[[network]]\nhost = 'api.test'\nport = 80\nupstream = '{}'\n\
             allow = ['{allow}']\ncredential = 'token'\n[credentials.token]\nenv = 'TOKEN'",
            origin.address
        ))
    };
    let run_with_token = |arguments: &[&str]| {
        test_env.create_alibi_command(arguments).env("TOKEN", SECRET).run_to_completion()
    };
    let send = "send() { wget -qO- --header \"Authorization: $1\" http://api.test/$2; }";
    write_manifest("GET /*", "");
    let sandbox = test_env.attach_sandbox(run_with_token(&["sandbox", "create", "--approve"]));
    let lookup_command = "nslookup -type=a api.test | grep 28.18.1";
    sandbox.run_script(&format!("{send}; nslookup -type=a other.test; send $TOKEN before; echo $TOKEN >old; cp $SSL_CERT_FILE old.pem; {lookup_command} >address"));
    sandbox.save_checkpoint(&["--name", "base"]).assert_status(0);
    sandbox.run_script(&format!("{send}; send $TOKEN original"));
    drop(sandbox);
    assert_eq!(
        test_env.query_json(&["snapshot", "inspect", "base", "--json"])["variables"]["TOKEN"],
        "(a placeholder)"
    );

    let script = format!(
        "{send}; {lookup_command} | cmp address && ! cmp -s old.pem $SSL_CERT_FILE && {{ send $(cat old) old; send $TOKEN new; }} >&2; echo $TOKEN"
    );
    let clones = run_with_token(&["fork", "base", "-n", "2", "-j", "1", "--json", "--", &script])
        .assert_status(0)
        .parse_json();
    assert_ne!(clones[0]["stdout"], clones[1]["stdout"]);
    let requests = origin.received_requests();
    let authorized_requests: Vec<_> = requests
        .iter()
        .filter(|request| request.find_header("authorization") == Some(SECRET))
        .collect();
    assert_eq!(
        Vec::from_iter(authorized_requests.iter().map(|request| request.target_or_status())),
        ["/before", "/original", "/new", "/new"]
    );
    test_env
        .create_command("grep")
        .args(["-rl", SECRET])
        .arg(test_env.store_directory())
        .run_to_completion()
        .assert_status(1);

    write_manifest("GET /other", "");
    run_with_token(&["fork", "base", "--", "true"]).assert_error(2, "no trusted key", "--approve");
    run_with_token(&["fork", "base", "--approve", "--", &format!("{send}; send $TOKEN new")])
        .assert_status(1);
    write_manifest("GET /*", "artifacts = ['old']");
    run_with_token(&["fork", "base", "--approve", "--", "true"]).assert_error(
        2,
        "`artifacts` has changed",
        "create it again",
    );
}

fn likely_secret_blocks_checkpoint_until_allowed(test_env: &TestEnvironment) {
    let sandbox = test_env.create_sandbox(&[]);
    // The secrets are generated in the sandbox, so that they appear in no command line.
    sandbox.run_script(
        "t=ghp_$(echo 1 | md5sum | cut -c-32)abcd; echo $t >notes; echo A=b >.env
        p=/$(echo hunter)2; DB_PASSWORD=$p sh -c 'sleep 999; :' $p &
        (kept=npm_$(echo 2 | md5sum | cut -c-32)abcd; sleep 999; echo $kept) &
        until [ $(pidof sleep | wc -w) = 2 ]; do :; done",
    );
    let stderr = sandbox.save_checkpoint(&[]).assert_status(2).stderr();
    for expected_text in [
        "4 likely secrets",
        "DB_PASSWORD (",
        "/workspace/notes (",
        "/workspace/.env (",
        "starts with npm_",
        "--allow-secret",
    ] {
        assert!(stderr.contains(expected_text), "{expected_text} is not in {stderr}");
    }
    assert_eq!(fs::read_dir(test_env.store_directory().join("checkpoints")).unwrap().count(), 0);

    let token_id = &stderr[stderr.find("token:").unwrap()..][..14];
    let save_with_allowed = |names: &[&str]| {
        sandbox.save_checkpoint(&Vec::from_iter(
            names.iter().flat_map(|name| ["--allow-secret", name]),
        ))
    };
    save_with_allowed(&["/workspace/*", token_id]).assert_error(
        2,
        "1 likely secret: DB_PASSWORD",
        "--allow-secret",
    );
    save_with_allowed(&["/workspace/*", token_id, "DB_PASSWORD"]).assert_status(0);
    let inspection = test_env.run_alibi(&["snapshot", "inspect", "last"]).assert_status(0).stdout();
    assert!(
        inspection.contains("DB_PASSWORD=(masked)")
            && inspection.contains(token_id)
            && !inspection.contains("hunter2"),
        "{inspection}"
    );
    let denial_flags = test_env
        .list_events(&["--kind", "checkpoint"])
        .into_iter()
        .map(|event| event["refused"].is_string());
    assert_eq!(Vec::from_iter(denial_flags), [true, true, false]);
}

fn checkpoint_excludes_mounts(test_env: &TestEnvironment) {
    test_env.write_file("../room/deal.txt", "confidential");
    test_env.write_manifest("capabilities = ['shell']\n[workspace]\nroom = { mount = 'deal' }");
    let stderr = test_env.run_alibi(&["snapshot", "create", "--approve"]).assert_status(0).stderr();
    assert!(stderr.contains("the mount at /workspace/room is left out"), "{stderr}");
    assert_eq!(run_in_clone(test_env, "last", "find ."), ".\n./room\n");
    let mount_output =
        test_env.run_alibi(&["run", "--from", "last", "--mount", "deal=../room", "true"]);
    mount_output.assert_error(125, "mounts cannot differ", "omit that option");
}

fn checkpoint_survives_cache_clear_but_not_corruption_or_expiry(test_env: &TestEnvironment) {
    let test_env = test_env.with_own_cache();
    test_env.write_file("given", "then\n");
    let create_checkpoint =
        |name, setup| test_env.run_alibi(&["snapshot", "create", "--name", name, "--", setup]);
    assert!(
        create_checkpoint("one", "exit 7")
            .assert_status(2)
            .stderr()
            .contains("failed with status 7")
    );
    create_checkpoint("one", "echo made >made").assert_status(0);
    create_checkpoint("one", "true").assert_error(2, "exists already", "snapshot rm");
    test_env.write_file("given", "now\n");
    test_env.run_alibi(&["cache", "clear"]).assert_status(0);
    assert_eq!(run_in_clone(&test_env, "one", "cat given made"), "then\nmade\n");
    assert!(test_env.run_alibi(&["patch", "last"]).assert_status(0).stdout().contains("+made"));

    let clone = test_env.create_sandbox(&["--from", "one"]);
    clone.save_checkpoint(&["--name", "two"]).assert_status(0);
    let get_directory = |name| {
        std::path::PathBuf::from(
            test_env.query_json(&["snapshot", "inspect", name, "--json"])["folder"]
                .as_str()
                .unwrap(),
        )
    };
    let directories = ["one", "two"].map(get_directory);
    test_env.run_alibi(&["snapshot", "rm", "one"]).assert_status(0);
    assert_eq!(clone.run_script("cat made"), "made\n");
    drop(clone);

    let memory = fs::File::options().write(true).open(directories[1].join("memory")).unwrap();
    memory.write_all_at(b"damage", 400 << 20).unwrap();
    test_env.run_alibi(&["fork", "two", "--", "true"]).assert_error(
        2,
        "not as they were saved",
        "create it again",
    );
    test_env.run_alibi(&["snapshot", "expire", "two", "1s"]).assert_status(0);
    wait_until("the checkpoint to expire", || {
        (test_env.query_json(&["snapshot", "ls", "--json"]) == Value::Array(Vec::new()))
            .then_some(())
    });
    wait_until("the checkpoint to be deleted", || {
        (test_env.run_alibi(&["snapshot", "ls"]).0.status.success() && !directories[1].exists())
            .then_some(())
    });
    assert!(!directories[0].exists());
    test_env.run_alibi(&["fork", "two", "--", "true"]).assert_error(
        2,
        "not the name or id",
        "snapshot ls",
    );
}
