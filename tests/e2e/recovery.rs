//! `alibi patch` recovers the changes of a run that was killed or ran out of disk space.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use alibi_test_support::toolchain::TOOLCHAIN_IMAGE;
use nix::sys::signal::{SIGHUP, SIGKILL, SIGSTOP, SIGTERM, kill};

use crate::harness::{
    CommandExt, TestEnvironment, generate_random_bytes, get_binary_path, join_fields, wait_until,
};

crate::registry::register_tests![
    EachBackend: [a_killed_run_is_recovered_with_every_kind_of_change],
    Default: [
        a_stalled_vmm_loses_no_work,
        one_signal_does_not_abort_a_long_collection,
        deleting_a_run_deletes_its_drives,
        a_checkpoint_of_another_version_is_cold_booted,
    ],
    Namespaces: [a_full_store_loses_no_work, full_temporary_directory_loses_no_commits, a_full_cache_loses_no_work],
];

/// The age from which a closed file must be in the patch.
pub const RECOVERY_LAG: Duration = Duration::from_secs(1);

/// Runs `script`, and kills alibi once its writes are old enough to be recovered. Returns the run's id.
fn run_and_kill(test_env: &TestEnvironment, script: &str) -> String {
    let mut run_process = test_env.start_script(&format!("{script}; echo written; sleep 999"));
    assert_eq!(run_process.read_line(), "written");
    sleep(RECOVERY_LAG);
    run_process.send_signal(SIGKILL);
    run_process.wait_for_exit();
    let run = wait_until("the run to be abandoned", || {
        Some(test_env.query_json(&["show", "last", "--json"]))
            .filter(|run| run["state"] == "abandoned")
    });
    assert_eq!(run["results"], "recoverable");
    join_fields(&run, &["id"])
}

fn a_killed_run_is_recovered_with_every_kind_of_change(test_env: &TestEnvironment) {
    // `large_file` exceeds the size limit for file versions that are recorded during the run.
    let large_file = generate_random_bytes(5 << 20);
    test_env.write_file("large", &large_file);
    for name in ["edited", "deleted", "rewritten", "old/moved"] {
        test_env.write_file(name, format!("{name}\n"));
    }
    let id = run_and_kill(
        test_env,
        "echo more >>edited; rm deleted; mv old new; ln -s edited link; cp large copy; chmod -x large
         echo closed >rewritten; exec 3>rewritten",
    );

    let patch = test_env.run_alibi(&["patch", "last"]).assert_status(0);
    assert!(patch.stdout().starts_with("# recovered"), "{}", patch.stdout());
    assert!(patch.stderr().contains("recovered from the run's scratch drive"));
    assert!(!test_env.cache_directory().join("recovery").join(&id).exists());
    assert_eq!(test_env.query_json(&["show", "last", "--json"])["results"], "recovered");
    assert!(test_env.run_alibi(&["verify", "last"]).stdout().starts_with("unsealed"));
    assert!(test_env.run_alibi(&["cat", "last", "copy"]).assert_status(0).0.stdout == large_file);

    let bundle = test_env.root.path().join("run.alibi");
    let bundle = bundle.to_str().unwrap();
    test_env
        .run_alibi(&["export", "last", "-f", "bundle", "--with", "content", "-o", bundle])
        .assert_status(0);
    assert!(test_env.run_alibi(&["patch", bundle]).assert_status(0).0.stdout == patch.0.stdout);

    test_env.run_alibi(&["apply", "last"]).assert_status(0);
    assert_eq!(
        test_env.run_on_host(
            "find . ! -type d | sort | xargs; cat link new/moved rewritten; test ! -x large"
        ),
        "./copy ./edited ./large ./link ./new/moved ./rewritten\nedited\nmore\nold/moved\nclosed\n"
    );
    assert!(fs::read(test_env.project_directory().join("copy")).unwrap() == large_file);

    test_env.run_alibi(&["forget", "last", "--content"]).assert_status(0);
    test_env.run_alibi(&["cat", "last", "copy"]).assert_status(2);
}

fn a_stalled_vmm_loses_no_work(test_env: &TestEnvironment) {
    let mut run_process = test_env.start_script("echo work >file; echo written; sleep 999");
    assert_eq!(run_process.read_line(), "written");
    sleep(RECOVERY_LAG);
    kill(run_process.find_vmm_pid(), SIGSTOP).unwrap();
    run_process.send_signal(SIGTERM);
    run_process.wait_for_exit().assert_status(125);
    assert!(test_env.run_alibi(&["patch", "last"]).assert_status(0).stdout().contains("+work\n"));
}

fn one_signal_does_not_abort_a_long_collection(test_env: &TestEnvironment) {
    const FILE_COUNT: usize = 3000;
    let mut run_process = test_env.start_script(&format!(
        "trap '' HUP; for i in $(seq {FILE_COUNT}); do echo $i >$i; done; echo written; sleep 999"
    ));
    assert_eq!(run_process.read_line(), "written");
    run_process.send_signal(SIGHUP);
    run_process.wait_for_exit().assert_status(137);
    assert_eq!(test_env.query_json(&["show", "last", "--json"])["results"], "collected");
    let summary = test_env.run_alibi(&["patch", "last", "--stat"]).assert_status(0).stdout();
    assert_eq!(summary.lines().count(), FILE_COUNT);
}

fn deleting_a_run_deletes_its_drives(test_env: &TestEnvironment) {
    let test_env = &test_env.with_own_cache();
    let count_retained =
        || fs::read_dir(test_env.cache_directory().join("recovery")).unwrap().count();
    test_env.run_script("echo work >file");
    assert_eq!(count_retained(), 0);

    let id = run_and_kill(test_env, "echo work >file");
    test_env.run_alibi(&["cache", "clear"]).assert_status(0);
    assert!(test_env.run_alibi(&["cache"]).assert_status(0).stdout().contains("drives of 1 run"));
    let other_cache = test_env.root.path().join("other-cache");
    test_env
        .create_alibi_command(&["patch", &id])
        .env("ALIBI_CACHE", other_cache)
        .run_to_completion()
        .assert_error(2, "its drives are not in", "ALIBI_CACHE");
    test_env.run_alibi(&["rm", &id]).assert_status(0);
    assert_eq!(count_retained(), 0);
}

/// `script` runs in a mount namespace, with alibi as `$0` and the workload as `$1`.
fn run_in_mount_namespace(test_env: &TestEnvironment, script: &str, workload: &str) -> String {
    let mut command = test_env.create_command("unshare");
    command
        .args(["-Urm", "sh", "-c", script, get_binary_path(), workload])
        .run_to_completion()
        .assert_status(0)
        .stdout()
}

fn a_full_store_loses_no_work(test_env: &TestEnvironment) {
    let script = r#"mkdir "$ALIBI_HOME"; mount -n -t tmpfs -o size=6m none "$ALIBI_HOME"
        "$0" run -q -- sh -c "$1"; echo $?; "$0" patch last --stat"#;
    // The results are larger than the whole store.
    let workload = "echo work >work; head -c 7000000 /dev/urandom >large
        while :; do head -c 100000 /dev/urandom >/tmp/$RANDOM; done";
    let output_text = run_in_mount_namespace(test_env, script, workload);
    assert_eq!(output_text, "125\nA large  binary\nA work  +1 -0\n");
}

fn full_temporary_directory_loses_no_commits(test_env: &TestEnvironment) {
    test_env.run_on_host(
        "git init -q -b main; git config user.name Tester; git config user.email t@example.test
         git commit -q --allow-empty -m Start",
    );
    test_env.run_alibi(&["run", "-q", "--image", TOOLCHAIN_IMAGE, "true"]).assert_status(0);
    // The host mirrors the sandbox's repository in TMPDIR, which is too small for the commit.
    let script = format!(
        r#"mkdir ../small; mount -n -t tmpfs -o size=1m none ../small
        TMPDIR=$PWD/../small "$0" run -q --name fix --image {TOOLCHAIN_IMAGE} -- sh -c "$1"
        "$0" apply fix --commits-only >&2; git log --format=%s alibi/fix/main"#
    );
    let workload = "head -c 3000000 /dev/urandom >large; git add large; git commit -qm Large";
    assert_eq!(run_in_mount_namespace(test_env, &script, workload), "Large\nStart\n");
}

fn a_full_cache_loses_no_work(test_env: &TestEnvironment) {
    let test_env = &test_env.with_own_cache();
    // Once the workload has started, the cache's filesystem has 8 MiB left.
    let script = r#"mv "$ALIBI_CACHE" ../downloads; mkdir "$ALIBI_CACHE"
        mount -n -t tmpfs -o size=2g none "$ALIBI_CACHE"; cp -a ../downloads/. "$ALIBI_CACHE"
        mkfifo ../input; exec 3<>../input
        "$0" run -q --cold -- sh -c "$1" <&3 2>../errors | {
            read line; used=$(df -k --output=used "$ALIBI_CACHE" | tail -1)
            mount -n -o remount,size=$((used + 8192))k none "$ALIBI_CACHE"; echo >&3; cat; }
        cat ../errors; "$0" patch last"#;
    let workload =
        "echo work >work; sleep 1; echo ready; read line; cat /dev/zero >/tmp/zeros; sleep 999";
    let output_text = run_in_mount_namespace(test_env, script, workload);
    assert!(
        output_text.contains("cache may be full") && output_text.contains("+work\n"),
        "{output_text}"
    );
}

fn a_checkpoint_of_another_version_is_cold_booted(test_env: &TestEnvironment) {
    let trace = r#"echo '{"kind":"message","role":"user","text":"earlier"}' >t.jsonl"#;
    test_env.write_manifest("capabilities = ['shell', 'filesystem']\ntraces = ['t.jsonl']");
    let setup = format!("{trace}; echo built >built; echo kept >/tmp/kept; sleep 999 &");
    let id = test_env
        .run_alibi(&["snapshot", "create", "--approve", "--", &setup])
        .assert_status(0)
        .stdout();
    let path =
        test_env.store_directory().join("checkpoints").join(id.trim()).join("description.json");
    let mut description: serde_json::Value =
        serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    description["machine"]["supervisor_hash"] = "0".into();
    fs::write(path, description.to_string()).unwrap();

    let script = "cat built /tmp/kept; pidof sleep; echo new >new";
    let clone =
        test_env.run_alibi(&["run", "--from", "last", "--", "sh", "-c", script]).assert_status(0);
    assert_eq!(clone.stdout(), "built\nkept\n");
    assert!(clone.stderr().contains("but not its processes"), "{}", clone.stderr());
    assert!(test_env.list_events(&["--kind", "inherited,trace"]).is_empty());
    assert_eq!(
        test_env.run_alibi(&["patch", "last", "--stat"]).assert_status(0).stdout(),
        "A built  +1 -0\nA new  +1 -0\nA t.jsonl  +1 -0\n"
    );
    test_env.run_alibi(&["verify", "last"]).assert_status(0);
}
