//! Backpressure, ring buffer overflow and a full store.

use nix::sys::signal::{SIGCONT, SIGSTOP, kill};

use crate::harness::{CommandExt, TestEnvironment, get_binary_path, join_fields, wait_until};

crate::registry::register_tests![
    Host: [a_stalled_recorder_freezes_the_workload_and_loses_nothing, ring_overflow_records_a_gap_and_keeps_process_events],
    EachWarmVm: [concurrent_processes_lose_no_events],
    Namespaces: [a_full_disk_stops_the_workload_and_the_run_is_sealed],
];

const FLOOD_OPEN_COUNT: usize = 400_000;
const OPENS_PER_PROCESS: usize = 2500;

fn count_hosts_file_reads(test_env: &TestEnvironment) -> usize {
    test_env.run_alibi(&["events", "last", "--path", "/etc/hosts"]).stdout().lines().count()
}

/// Returns a script whose 8 processes compete for the CPUs while file writes keep waking the
/// supervisor. On a preemptible kernel, that interrupts tasks inside the probes.
pub fn prepare_concurrent_load(test_env: &TestEnvironment) -> String {
    test_env.add_tricks();
    format!(
        "for i in 1 2 3 4 5 6 7 8; do ./tricks opens {OPENS_PER_PROCESS} /etc/hosts & done; \
         for i in $(seq 200); do echo $i >/tmp/$i; done; wait"
    )
}

pub fn assert_concurrent_load_is_recorded(test_env: &TestEnvironment) {
    assert_eq!(
        test_env
            .run_alibi(&["events", "last", "--json", "--kind", "gap"])
            .assert_status(0)
            .stdout(),
        ""
    );
    assert_eq!(count_hosts_file_reads(test_env), 8 * OPENS_PER_PROCESS);
}

fn concurrent_processes_lose_no_events(test_env: &TestEnvironment) {
    test_env.run_script(&prepare_concurrent_load(test_env));
    assert_concurrent_load_is_recorded(test_env);
}

fn a_stalled_recorder_freezes_the_workload_and_loses_nothing(test_env: &TestEnvironment) {
    test_env.add_tricks();
    let mut run_process = test_env
        .start_script(&format!("read line; sleep 1; ./tricks opens {FLOOD_OPEN_COUNT} /etc/hosts"));
    let shell_pid = *run_process.list_descendants().last().unwrap();
    run_process.write_line("");
    wait_until("the sleep", || test_env.list_events(&["--kind", "exec"]).get(1).cloned());
    run_process.send_signal(SIGSTOP);
    // Some kernels inline `do_freezer_trap`.
    let is_frozen = || {
        let wait_channel = std::fs::read_to_string(format!("/proc/{shell_pid}/wchan")).unwrap();
        wait_channel.contains("freez") || wait_channel == "get_signal"
    };
    wait_until("the freeze", || is_frozen().then_some(()));
    run_process.send_signal(SIGCONT);
    run_process.wait_for_exit().assert_status(0);
    let event_kinds: Vec<_> = test_env
        .list_events(&["--kind", "pause,gap"])
        .iter()
        .map(|event| join_fields(event, &["kind"]))
        .collect();
    assert!(
        !event_kinds.is_empty() && event_kinds.iter().all(|kind| kind == "pause"),
        "{event_kinds:?}"
    );
    assert_eq!(count_hosts_file_reads(test_env), FLOOD_OPEN_COUNT);
}

/// Only root on the host can stop a supervisor.
fn ring_overflow_records_a_gap_and_keeps_process_events(test_env: &TestEnvironment) {
    // The first open of each file waits for the supervisor, so those opens precede the flood.
    let flood =
        format!("i=0; while [ $i -lt {FLOOD_OPEN_COUNT} ]; do : </etc/hosts; i=$((i + 1)); done");
    let mut run_process = test_env
        .start_script(&format!(": </etc/hosts; sleep 0; echo ready; {flood}; exec sleep 0.5"));
    assert_eq!(run_process.read_line(), "ready");
    // The supervisor's first child is its syncer.
    let supervisor = run_process.find_vmm_pid();
    let shell_pid = run_process.list_descendants()[2];
    kill(supervisor, SIGSTOP).unwrap();
    let has_exited =
        || std::fs::read_to_string(format!("/proc/{shell_pid}/stat")).unwrap().contains(") Z ");
    wait_until("the flood to end", || has_exited().then_some(()));
    kill(supervisor, SIGCONT).unwrap();
    run_process.wait_for_exit().assert_status(0);

    let lost_count: u64 = test_env
        .list_events(&["--kind", "gap"])
        .iter()
        .map(|gap| gap["lost"].as_u64().unwrap())
        .sum();
    assert!(
        lost_count > 0
            && (FLOOD_OPEN_COUNT..FLOOD_OPEN_COUNT + 20)
                .contains(&(count_hosts_file_reads(test_env) + lost_count as usize)),
        "{lost_count}"
    );
    assert_eq!(test_env.list_events(&["--kind", "exec"]).pop().unwrap()["argv"][1], "0.5");
    assert!(test_env.run_alibi(&["diff", "last"]).assert_status(3).stdout().contains("has lost"));
}

fn a_full_disk_stops_the_workload_and_the_run_is_sealed(test_env: &TestEnvironment) {
    let script = r#"mkdir "$ALIBI_HOME"; mount -n -t tmpfs -o size=6m none "$ALIBI_HOME"
        "$0" run -q -- sh -c "$1" >/dev/null; echo $?; "$0" verify last >/dev/null && "$0" ls; umount "$ALIBI_HOME"; rmdir "$ALIBI_HOME""#;
    let workloads = ["while :; do head -c 100000 /dev/urandom >$RANDOM; done", "cat /dev/urandom"];
    for workload in workloads {
        let output = test_env
            .create_command("unshare")
            .args(["-Urm", "sh", "-c", script, get_binary_path(), workload])
            .run_to_completion()
            .assert_status(0);
        let stderr = output.stderr();
        let output_text = output.stdout();
        assert!(stderr.contains("disk") && stderr.contains("alibi rm"), "{stderr}");
        assert!(
            output_text.starts_with("125\nRUN") && output_text.contains(" limit "),
            "{output_text}"
        );
    }
}
