//! Signals and kills: the VM always exits, and the record stays readable.

use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::{SIGCONT, SIGINT, SIGKILL, SIGSTOP, kill};

use crate::harness::{RunningProcess, TestEnvironment, join_fields, wait_until, wait_until_exited};

crate::registry::register_tests![
    EachStartMode: [ctrl_c_during_boot_leaves_no_process],
    EachConfig: [
        ctrl_c_reaches_the_command,
        a_command_that_ignores_ctrl_c_is_stopped,
        a_killed_alibi_leaves_no_vm_and_a_readable_run,
        a_killed_vmm_gives_a_clear_error_and_a_readable_run,
        the_workload_waits_while_the_recorder_is_stopped,
    ],
];

fn ctrl_c_reaches_the_command(test_env: &TestEnvironment) {
    let mut run_process = test_env
        .start_script("trap 'echo caught; exit 7' INT; echo armed; while :; do sleep 1; done");
    assert_eq!(run_process.read_line(), "armed");
    let vm_pids = run_process.list_descendants();
    run_process.send_signal(SIGINT);
    assert_eq!(run_process.wait_for_exit().assert_status(7).stdout(), "caught\n");
    wait_until_exited(&vm_pids);
}

fn a_command_that_ignores_ctrl_c_is_stopped(test_env: &TestEnvironment) {
    let mut run_process = test_env.start_script("trap '' INT; echo armed; sleep 9999");
    assert_eq!(run_process.read_line(), "armed");
    run_process.send_signal(SIGINT);
    run_process.wait_for_exit().assert_status(137);
    assert_eq!(
        join_fields(
            &test_env.query_json(&["show", "last", "--json"])["ending"],
            &["cause", "signal"]
        ),
        "stopped 9"
    );
}

fn ctrl_c_during_boot_leaves_no_process(test_env: &TestEnvironment) {
    test_env.run_script("true");
    let mut run_process =
        RunningProcess(test_env.create_script_command("sleep 9999").spawn().unwrap());
    let vm_pids = wait_until("the VM", || {
        Some(run_process.list_descendants()).filter(|pids| !pids.is_empty())
    });
    run_process.send_signal(SIGINT);
    assert!(!run_process.wait_for_exit().0.status.success());
    wait_until_exited(&vm_pids);
}

fn a_killed_alibi_leaves_no_vm_and_a_readable_run(test_env: &TestEnvironment) {
    let run_process = test_env.start_script("touch /tmp/marker; sleep 9999");
    wait_until("the marker", || test_env.list_events(&["--path", "marker"]).pop());
    let vm_pids = run_process.list_descendants();
    run_process.send_signal(SIGKILL);
    wait_until_exited(&vm_pids);
    wait_until("the run lock to be released", || {
        (test_env.query_json(&["ls", "--json"])[0]["state"] == "abandoned").then_some(())
    });
    assert!(!test_env.list_events(&["--path", "marker"]).is_empty());
    test_env.run_alibi(&["diff", "last"]).assert_status(3);
}

fn a_killed_vmm_gives_a_clear_error_and_a_readable_run(test_env: &TestEnvironment) {
    let test_env = test_env.with_own_cache();
    let mut run_process = test_env.start_script("sleep 9999");
    let vm_pids = run_process.list_descendants();
    kill(run_process.find_vmm_pid(), SIGKILL).unwrap();
    run_process.wait_for_exit().assert_error(125, "the VM ended unexpectedly", "alibi doctor");
    wait_until_exited(&vm_pids);
    assert_eq!(test_env.query_json(&["cache", "--json"]).to_string().matches("cell-").count(), 0);
    assert!(
        std::fs::read_dir(test_env.cache_directory())
            .unwrap()
            .all(|entry| entry.unwrap().path().is_dir())
    );
    assert_eq!(
        join_fields(&test_env.list_events(&[]).pop().unwrap(), &["kind", "cause"]),
        "end failed"
    );
}

fn the_workload_waits_while_the_recorder_is_stopped(test_env: &TestEnvironment) {
    let mut run_process = test_env.start_script("read reply");
    run_process.send_signal(SIGSTOP);
    sleep(Duration::from_secs(8));
    run_process.send_signal(SIGCONT);
    wait_until("the pause", || {
        test_env
            .list_events(&["--kind", "pause"])
            .pop()
            .filter(|pause| pause["reason"] == "heartbeat")
    });
    run_process.write_line("");
    run_process.wait_for_exit().assert_status(0);
}
