//! The time of a rewind, and the storage that it needs.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use alibi_recorder::RunStore;

use crate::harness::{
    BenchEnvironment, check_target, get_cache_directory, measure_medians, print_duration,
};

/// 2,000 dependency files and then 40 edits, each of which a `sync` process follows.
const TASK_SCRIPT: &str = "mkdir -p ~/deps src; for i in $(seq 2000); do echo $i >~/deps/$i; done
    for i in $(seq 40); do seq $i 2000 >src/$((i % 10)); sync; done";

/// Rewinds to before the last 20 edits. The peer is a new run of the same command.
pub fn measure_rewind(bench: &BenchEnvironment) {
    let command_line = "alibi run --quiet --backend qemu --name task sh -ec";
    assert!(bench.build_command("task", command_line).arg(TASK_SCRIPT).status().unwrap().success());
    let events = bench
        .build_command("task", "alibi events task --kind exec --json")
        .stdout(Stdio::piped())
        .output()
        .unwrap();
    let events = String::from_utf8(events.stdout).unwrap();
    let event = events.lines().filter(|line| line.contains("[\"sync\"]")).nth(19).unwrap();
    let seq = serde_json::from_str::<serde_json::Value>(event).unwrap()["seq"].to_string();

    let rewind_command = format!("alibi rewind task --at {seq} --quiet --backend qemu true");
    let [warm_time, rewind_time] = measure_medians(
        15,
        [&|| bench.run_command("fresh", "alibi run --quiet --backend qemu true"), &|| {
            bench.run_command("task", &rewind_command)
        }],
    );
    print_duration("a warm start", warm_time);
    print_duration("a rewind past 20 edits", rewind_time);
    check_target("rewind / warm start", rewind_time.div_duration_f64(warm_time), 2.0);
}

/// Returns the MiB that one run adds to the store and to the kept states. The workspace has `file_count`
/// files of 1 MiB. Each of `edit_count` edits overwrites one of two other files with `edit_kib` random KiB.
fn measure_stored_mib(file_count: usize, edit_count: usize, edit_kib: usize) -> f64 {
    let bench = BenchEnvironment::new();
    let mut content = vec![0; 1 << 20];
    for index in 0..file_count {
        fastrand::fill(&mut content);
        fs::write(bench.ensure_directory("task").join(index.to_string()), &content).unwrap();
    }
    let script = format!(
        "for i in $(seq {edit_count}); do head -c {edit_kib}k /dev/urandom >output-$((i % 2)); done"
    );
    let command_line = "alibi run --quiet --backend qemu --name task sh -ec";
    assert!(bench.build_command("task", command_line).arg(script).status().unwrap().success());

    let store_directory = bench.ensure_directory("home");
    let run_id = RunStore::new(store_directory.clone()).find_run("task").unwrap().id;
    let state_directory = get_cache_directory().join("states").join(run_id);
    let entries = [store_directory, state_directory].into_iter().flat_map(walkdir::WalkDir::new);
    let metadata = entries.map(|entry| fs::symlink_metadata(entry.unwrap().path()).unwrap());
    // The state's image and workspace are links to cache entries, which all runs share.
    let block_count: u64 =
        metadata.filter(|item| item.nlink() == 1).map(|item| item.blocks()).sum();
    bench.run_command("task", "alibi rm task");
    let mib = block_count as f64 / 2048.0;
    println!(
        "  {file_count} MiB of files, {edit_count} edits of {edit_kib} KiB: {mib:.1} MiB stored"
    );
    mib
}

pub fn measure_rewind_storage(_: &BenchEnvironment) {
    let idle_mib = measure_stored_mib(20, 0, 0);
    let base_mib = measure_stored_mib(20, 4, 1024);
    let large_workspace_mib = measure_stored_mib(200, 4, 1024);
    check_target("ten times the workspace / base", large_workspace_mib / base_mib, 1.1);
    // A written byte can be both in the record and on the kept drive.
    for (label, edit_count, edit_kib) in [("edits", 40, 1024), ("edit size", 4, 10240)] {
        let added_mib = measure_stored_mib(20, edit_count, edit_kib) - idle_mib;
        check_target(
            &format!("MiB stored for a MiB written, ten times the {label}"),
            added_mib / 40.0,
            2.0,
        );
    }
}
