//! Starting from a template, and the template cache.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;

use crate::harness::{CommandExt, RunningProcess, TestEnvironment, join_fields};
use crate::matrix::select_count;

crate::registry::register_tests![
    EachVm: [a_run_records_how_it_started],
    EachConfig: [runs_share_no_state],
    EachWarmVm: [
        each_run_has_its_own_randomness_name_and_clock,
        concurrent_first_runs_build_one_template,
        corrupt_template_is_rebuilt,
    ],
    Default: [auto_selects_firecracker_if_usable, cache_respects_its_size_limit_and_can_be_cleared],
];

fn a_run_records_how_it_started(test_env: &TestEnvironment) {
    let output_text = test_env
        .run_alibi(&[
            "run",
            "-q",
            "--memory",
            "300MiB",
            "--disk",
            "64MiB",
            "--",
            "sh",
            "-c",
            "free -m | grep Mem; df -m . | tail -1",
        ])
        .assert_status(0)
        .stdout();
    let sizes: Vec<u32> = output_text
        .lines()
        .map(|line| line.split_whitespace().nth(1).unwrap().parse().unwrap())
        .collect();
    assert!(matches!(sizes[..], [200..300, 50..=64]), "{output_text}");
    let machine = &test_env.query_json(&["show", "last", "--json"])["plan"]["machine"];
    assert_eq!(
        join_fields(machine, &["backend", "warm"]),
        format!("{} {}", test_env.backend_config.backend, !test_env.backend_config.is_cold)
    );
    assert!(
        machine["accelerator"] == "kvm"
            || machine["accelerator"] == "tcg" && machine["backend"] == "qemu"
    );
}

fn auto_selects_firecracker_if_usable(test_env: &TestEnvironment) {
    let doctor = test_env.query_json(&["doctor", "--json"]);
    let is_check_ok = |name: &str| {
        doctor["checks"]
            .as_array()
            .unwrap()
            .iter()
            .any(|check| check["name"] == name && check["status"] == "ok")
    };
    let get_selected_backend = |command: &mut Command| {
        command.run_to_completion().assert_status(0);
        join_fields(&test_env.query_json(&["ls", "--json"])[0], &["backend", "accelerator"])
    };
    let qemu = if is_check_ok("kvm") { "qemu kvm" } else { "qemu tcg" };
    assert_eq!(
        get_selected_backend(&mut test_env.create_script_command("true")),
        if is_check_ok("kvm") && is_check_ok("firecracker") { "firecracker kvm" } else { qemu }
    );

    // This script prints Firecracker's version, but starts no VM.
    let fake_firecracker =
        test_env.write_file("../firecracker", "#!/bin/sh\necho Firecracker v1.16.0\n");
    assert_eq!(
        get_selected_backend(
            test_env.create_script_command("true").env("ALIBI_FIRECRACKER", fake_firecracker)
        ),
        qemu
    );
}

fn runs_share_no_state(test_env: &TestEnvironment) {
    let listing_script = "ls -A /tmp /dev/shm ~ . | xargs; cat note; pidof sleep; true";
    test_env.write_file("note", "first\n");
    let initial_listing = test_env.run_script(&format!("{listing_script}; for d in /tmp /dev/shm ~ .; do echo x >$d/left; done; echo changed >note; sleep 999 &"));
    assert_eq!(test_env.run_script(listing_script), initial_listing);
    // The size is unchanged, so only the modification time differs.
    test_env.write_file("note", "later\n");
    assert_eq!(test_env.run_script(listing_script), initial_listing.replace("first", "later"));
}

fn each_run_has_its_own_randomness_name_and_clock(test_env: &TestEnvironment) {
    test_env.add_tricks();
    let script = "head -c 16 /dev/urandom | md5sum; ./tricks getrandom; cat /proc/sys/kernel/random/boot_id; hostname; read go; ./tricks clock";
    let get_unix_time = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    let mut unique_values = HashSet::new();
    let run_count = select_count(5, 20);
    for _ in 0..run_count {
        let mut run_process = test_env.start_script(script);
        unique_values.extend([(); 4].map(|()| run_process.read_line()));
        let before = get_unix_time();
        run_process.write_line("");
        let (clock, after): (f64, _) = (run_process.read_line().parse().unwrap(), get_unix_time());
        assert!(
            (before - 1.0..after + 1.0).contains(&clock),
            "{clock} is not from {before} to {after}"
        );
        run_process.wait_for_exit().assert_status(0);
    }
    assert_eq!(unique_values.len(), 4 * run_count);
}

fn list_templates(test_env: &TestEnvironment) -> Vec<PathBuf> {
    let entries = test_env.query_json(&["cache", "--json"]);
    let templates = entries.as_array().unwrap().iter().filter(|entry| entry["sort"] == "template");
    templates.map(|entry| entry["path"].as_str().unwrap().into()).collect()
}

fn concurrent_first_runs_build_one_template(test_env: &TestEnvironment) {
    let test_env = test_env.with_own_cache();
    let mut runs: Vec<_> = (0..4)
        .map(|_| {
            RunningProcess(test_env.create_alibi_command(&["run", "echo", "up"]).spawn().unwrap())
        })
        .collect();
    let stderr: String =
        runs.iter_mut().map(|run| run.wait_for_exit().assert_status(0).stderr()).collect();
    assert_eq!(
        (stderr.matches("preparing a machine").count(), list_templates(&test_env).len()),
        (1, 1),
        "{stderr}"
    );
}

fn corrupt_template_is_rebuilt(test_env: &TestEnvironment) {
    let test_env = test_env.with_own_cache();
    let is_rebuilt = || {
        test_env
            .run_alibi(&["run", "echo", "up"])
            .assert_status(0)
            .stderr()
            .contains("preparing a machine")
    };
    assert_eq!([is_rebuilt(), is_rebuilt()], [true, false]);
    let template = list_templates(&test_env).remove(0);
    fs::write(template.join("memory"), "").unwrap();
    assert!(is_rebuilt());

    // Simulates silent disk corruption: the receipt is updated to match the file's new ctime.
    let state = template.join("state");
    fs::write(&state, vec![0x5a; fs::read(&state).unwrap().len()]).unwrap();
    let metadata = fs::metadata(state).unwrap();
    let mut receipt: Value =
        serde_json::from_slice(&fs::read(template.join("receipt.json")).unwrap()).unwrap();
    let metadata_snapshot = receipt["state"]["files"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .find(|file| file[0] == "state")
        .unwrap();
    (metadata_snapshot[2], metadata_snapshot[3]) =
        (metadata.ctime().into(), metadata.ctime_nsec().into());
    fs::write(template.join("receipt.json"), receipt.to_string()).unwrap();
    assert_eq!([is_rebuilt(), is_rebuilt()], [true, false]);
}

fn cache_respects_its_size_limit_and_can_be_cleared(test_env: &TestEnvironment) {
    let test_env = test_env.with_own_cache();
    for memory in ["300MiB", "320MiB"] {
        test_env
            .create_alibi_command(&["run", "--memory", memory, "true"])
            .env("ALIBI_CACHE_SIZE", "250MiB")
            .run_to_completion()
            .assert_status(0);
    }
    assert_eq!(list_templates(&test_env).len(), 1);

    let mut run_process = test_env.start_script("read line; cat /etc/hosts");
    assert!(test_env.run_alibi(&["cache", "clear"]).assert_status(0).stdout().starts_with("Freed"));
    // A running Firecracker has a cache directory for its API socket.
    let remaining_entries = test_env.query_json(&["cache", "--json"]);
    assert!(
        remaining_entries.as_array().unwrap().iter().all(|entry| entry["sort"] == "cell"),
        "{remaining_entries}"
    );
    run_process.write_line("");
    assert!(run_process.wait_for_exit().assert_status(0).stdout().contains("localhost"));
}
