//! Each limit is enforced and reported, and the run is still sealed.

use crate::harness::{TestEnvironment, join_fields};

crate::registry::register_tests![
    EachWarmVm: [fork_bomb_hits_process_limit, allocation_hits_memory_limit, endless_write_hits_disk_limit, endless_loop_hits_time_limit],
    EachBackend: [output_flood_hits_output_limit, large_record_hits_evidence_limit, single_limit_hit_is_reported_and_command_continues],
    Default: [full_shared_memory_is_not_the_disk_limit],
];

/// Asserts that `limit` ends the run of `script`, and returns its stdout.
fn run_until_limit(test_env: &TestEnvironment, limit: &str, value: &str, script: &str) -> Vec<u8> {
    let fallback_timeout = if limit == "time" { "" } else { "limits.time = '3m'" };
    test_env.write_manifest(&format!(
        "capabilities = ['shell', 'filesystem']\nlimits.{limit} = {value}\n{fallback_timeout}"
    ));
    let output = test_env.run_alibi(&[
        "run",
        "-q",
        "--approve",
        "--",
        "sh",
        "-c",
        &format!("exec 2>&-; {script}"),
    ]);
    let stdout = output.0.stdout.clone();
    output.assert_error(125, "limit of", "--help");
    assert_eq!(
        join_fields(
            &test_env.query_json(&["show", "last", "--json"])["ending"],
            &["cause", "limit"]
        ),
        format!("limit {limit}")
    );
    assert_eq!(
        join_fields(&test_env.list_events(&["--kind", "denied"]).pop().unwrap(), &["rule"]),
        format!("limits.{limit}")
    );
    test_env.run_alibi(&["verify", "last"]).assert_status(0);
    stdout
}

fn fork_bomb_hits_process_limit(test_env: &TestEnvironment) {
    test_env.add_tricks();
    run_until_limit(test_env, "processes", "64", "exec ./tricks fork-bomb");
}

fn allocation_hits_memory_limit(test_env: &TestEnvironment) {
    // On a slow machine, a single process takes more than a second to reach the limit again.
    let allocation_script =
        "for hog in $(seq 16); do while :; do tail /dev/zero; done & done; wait";
    run_until_limit(test_env, "memory", "'256MiB'", allocation_script);
}

fn endless_write_hits_disk_limit(test_env: &TestEnvironment) {
    run_until_limit(test_env, "disk", "'16MiB'", "while :; do cat /dev/zero >>/tmp/big; done");
}

fn endless_loop_hits_time_limit(test_env: &TestEnvironment) {
    run_until_limit(test_env, "time", "'5s'", "echo kept >work; trap '' TERM; while :; do :; done");
    assert!(test_env.run_alibi(&["patch", "last"]).assert_status(0).stdout().contains("+kept"));
}

fn output_flood_hits_output_limit(test_env: &TestEnvironment) {
    let script =
        if test_env.backend_config.is_vm() { "yes" } else { "yes | head -c 4000000; sleep 60" };
    assert!(
        run_until_limit(test_env, "output", "'1MB'", script) == "y\n".repeat(500_000).as_bytes()
    );
}

fn large_record_hits_evidence_limit(test_env: &TestEnvironment) {
    run_until_limit(
        test_env,
        "evidence",
        "'1MiB'",
        "echo kept >work; yes | head -c 4000000; sleep 60",
    );
    assert!(test_env.run_alibi(&["patch", "last"]).assert_status(0).stdout().contains("+kept"));
}

fn full_shared_memory_is_not_the_disk_limit(test_env: &TestEnvironment) {
    let script = "! dd if=/dev/zero of=/dev/shm/file bs=1M count=200";
    test_env
        .run_alibi(&["run", "-q", "--memory", "256MiB", "--", "sh", "-c", script])
        .assert_status(0);
    assert_eq!(test_env.query_json(&["show", "last", "--json"])["ending"].get("limit"), None);
}

/// Each script exits just past its limit, so it is also safe on the `host` backend.
fn single_limit_hit_is_reported_and_command_continues(test_env: &TestEnvironment) {
    // In a VM, the guest kernel uses part of the memory limit.
    let allocation_command = format!(
        "dd if=/dev/zero of=/dev/null bs={}M count=1",
        if test_env.backend_config.is_vm() { 190 } else { 300 }
    );
    for (limit, value, script) in [
        ("memory", "256MiB", &*allocation_command),
        ("processes", "4", "(for i in 1 2 3 4 5; do sleep 9 & done)"),
        ("disk", "16MiB", "dd if=/dev/zero of=big bs=1M count=17"),
    ] {
        let script = format!("exec 2>&-; {script} || exit 7");
        test_env
            .run_alibi(&["run", "-q", &format!("--{limit}"), value, "--", "sh", "-c", &script])
            .assert_error(7, "limit of", "--help");
        assert_eq!(
            join_fields(
                &test_env.query_json(&["show", "last", "--json"])["ending"],
                &["cause", "limit"]
            ),
            format!("finished {limit}")
        );
    }
    test_env.run_alibi(&["run", "--time", "300ms", "sleep", "5"]).assert_error(
        125,
        "time limit of 300ms",
        "--help",
    );
}
