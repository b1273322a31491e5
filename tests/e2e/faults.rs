//! Fault injection: after any kill, the run ends, leaves no process, and is not reported as complete.

use std::process::Stdio;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs};

use alibi_schemas::Timestamp;
use alibi_test_support::postgres::PostgresServer;
use nix::sys::signal::{SIGCONT, SIGKILL, SIGSTOP, kill};
use nix::unistd::Pid;

use crate::databases::LIST_ALIBI_OBJECTS_SQL;
use crate::harness::{
    CommandExt, RunningProcess, TestEnvironment, generate_random_bytes, join_fields,
    list_descendants, wait_until, wait_until_exited,
};
use crate::matrix::select_count;
use crate::recovery::RECOVERY_LAG;
use crate::statements;

crate::registry::register_tests![
    EachBackend: [killing_any_run_process_loses_no_work, the_workload_cannot_step_the_clock],
    EachWarmVm: [timestamps_stay_accurate_after_a_guest_clock_jump],
    Default: [
        concurrent_runs_have_separate_evidence,
        killed_database_makes_the_diff_inconclusive,
        run_under_load_loses_no_events_and_leaks_nothing,
    ],
];

/// Each step closes a new file, rewrites another, and prints its number.
const WRITER_SCRIPT: &str =
    "i=0; until [ -e stop ]; do i=$((i + 1)); echo $i >step-$i; echo $i >counter
    echo $i; [ $((i % 8)) != 0 ] || sleep 0.05; done";

fn killing_any_run_process_loses_no_work(test_env: &TestEnvironment) {
    let round_count =
        env::var("ALIBI_FAULTS").map_or(5, |round_count| round_count.parse().unwrap());
    test_env.write_manifest("capabilities = ['shell', 'filesystem']");
    test_env.run_alibi(&["run", "--quiet", "--approve", "--", "true"]).assert_status(0);
    for (round, seed) in generate_random_bytes(round_count).into_iter().enumerate() {
        let mut run_process = test_env
            .start_script(&format!("exec 3<&0; (read line <&3; touch stop) & {WRITER_SCRIPT}"));
        let mut viewer = test_env.create_alibi_command(&["events", "last", "--follow"]);
        let mut viewer = RunningProcess(viewer.stdout(Stdio::null()).spawn().unwrap());
        // Matches the run process, the viewer, and the descendants that are not part of the
        // workload.
        let is_long_lived = |pid: &u32| {
            let command_line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            !command_line.is_empty()
                && ["sleep", "sh\0"].iter().all(|name| !command_line.starts_with(name.as_bytes()))
        };
        let mut target_pids = vec![run_process.0.id(), viewer.0.id()];
        target_pids.extend(run_process.list_descendants().into_iter().filter(is_long_lived));

        // A step is printed after its files are closed, so those are at least as old as the line.
        let kill_time = Instant::now() + Duration::from_millis(500 + u64::from(seed) * 8);
        let mut required_step = 0;
        while Instant::now() < kill_time {
            let step = run_process.read_line().parse().unwrap();
            if Instant::now() + RECOVERY_LAG <= kill_time {
                required_step = step;
            }
        }
        let _ = kill(Pid::from_raw(target_pids[round % target_pids.len()] as i32), SIGKILL);
        // Closing stdin ends a run that survived the kill.
        run_process.0.stdin.take();

        let output = run_process.wait_for_exit();
        viewer.send_signal(SIGKILL);
        viewer.wait_for_exit();
        wait_until_exited(&target_pids);
        let run = wait_until("the run lock to be released", || {
            Some(test_env.query_json(&["show", "last", "--json"]))
                .filter(|run| run["state"] != "live")
        });
        let verify_output = test_env.run_alibi(&["verify", "last"]).stdout();
        let expected = if run["state"] == "abandoned" { "unsealed" } else { "whole" };
        assert!(verify_output.starts_with(expected), "round {round}: {verify_output}");
        if run["ending"]["cause"] != "finished" {
            assert!(!output.0.status.success(), "round {round}: {run}");
            test_env.run_alibi(&["diff", "last"]).assert_status(3);
        }
        assert_patch_has_steps(test_env, round, required_step);
    }
}

fn assert_patch_has_steps(test_env: &TestEnvironment, round: usize, required_step: u32) {
    let directory = test_env.root.path().join(format!("round-{round}"));
    fs::create_dir(&directory).unwrap();
    let patch = test_env.run_alibi(&["patch", "last"]).assert_status(0).0.stdout;
    let mut git = test_env.create_command("git");
    git.current_dir(&directory)
        .args(["apply", "--allow-empty"])
        .run_with_input(&patch)
        .assert_status(0);
    let read_number = |name: &str| {
        fs::read_to_string(directory.join(name)).ok().and_then(|text| text.trim().parse().ok())
    };
    for step in 1..=required_step {
        assert_eq!(read_number(&format!("step-{step}")), Some(step), "round {round}");
    }
    assert!(read_number("counter").unwrap_or(0) >= required_step, "round {round}");
}

fn the_workload_cannot_step_the_clock(test_env: &TestEnvironment) {
    // Sets the current time, because the `host` backend shares the clock of the host.
    let output_text = test_env.run_script("date -s @$(date +%s) 2>&1; :");
    assert!(output_text.contains("not permitted"), "{output_text}");
}

/// While the VMM is stopped, the guest clock jumps between two instructions.
fn timestamps_stay_accurate_after_a_guest_clock_jump(test_env: &TestEnvironment) {
    let mut run_process =
        test_env.start_script("for turn in 1 2 3; do read name; : >$name; echo; done");
    let mut windows = Vec::new();
    for seconds in [0, 3, 1] {
        kill(run_process.find_vmm_pid(), SIGSTOP).unwrap();
        sleep(Duration::from_secs(seconds));
        kill(run_process.find_vmm_pid(), SIGCONT).unwrap();
        let request_time = Timestamp::from(SystemTime::now());
        run_process.write_line(&format!("after-{seconds}"));
        run_process.read_line();
        windows.push((seconds, request_time, Timestamp::from(SystemTime::now())));
    }
    run_process.wait_for_exit().assert_status(0);
    test_env.run_alibi(&["verify", "last"]).assert_status(0);
    assert!(test_env.list_events(&["--kind", "gap"]).is_empty());
    for (seconds, request_time, response_time) in windows {
        let events = test_env.list_events(&["--path", &format!("/workspace/after-{seconds}")]);
        let time = Timestamp::parse(events[0]["time"].as_str().unwrap()).unwrap();
        let error = request_time.duration_since(time).max(time.duration_since(response_time));
        assert!(error < Duration::from_millis(900), "{error:?} off after {seconds} s");
    }
}

fn concurrent_runs_have_separate_evidence(test_env: &TestEnvironment) {
    let run_count = select_count(10, 30);
    scope(|scope| {
        for number in 0..run_count {
            scope.spawn(move || {
                let name = format!("run-{number}");
                let marker_path = format!("/tmp/mark-{number}");
                test_env
                    .create_alibi_command(&[
                        "run",
                        "--quiet",
                        "--name",
                        &name,
                        "--",
                        "touch",
                        &marker_path,
                    ])
                    .run_to_completion()
                    .assert_status(0);
                test_env.run_alibi(&["verify", &name]).assert_status(0);
                let marker_events = test_env
                    .run_alibi(&["events", &name, "--json", "--path", "/tmp/mark-*"])
                    .parse_json_lines();
                assert!(
                    !marker_events.is_empty()
                        && marker_events
                            .iter()
                            .all(|event| join_fields(event, &["path"]) == marker_path)
                );
            });
        }
    });
    assert_eq!(test_env.query_json(&["ls", "--json"]).as_array().unwrap().len(), run_count);
}

fn killed_database_makes_the_diff_inconclusive(test_env: &TestEnvironment) {
    let round_count = env::var("ALIBI_FAULTS")
        .map_or(1, |round_count| round_count.parse::<usize>().unwrap() / 10);
    let server = PostgresServer::start();
    statements::prepare_database_project(test_env, "server = 'ADMIN'");
    let script = "psql -Atc 'DELETE FROM users WHERE id = 1'; yes 'SELECT pg_sleep(0.01);' | psql >/dev/null";
    for delay_seed in generate_random_bytes(round_count) {
        let mut run = statements::create_run_command(test_env, script);
        let mut run_process =
            RunningProcess(run.env("ADMIN", server.format_admin_url("postgres")).spawn().unwrap());
        assert_eq!(run_process.read_line(), "DELETE 1");
        sleep(Duration::from_millis(u64::from(delay_seed) * 8));
        let target_pids = [vec![server.pid()], list_descendants(server.pid())].concat();
        for pid in &target_pids {
            let _ = kill(Pid::from_raw(*pid as i32), SIGKILL);
        }
        assert!(!run_process.wait_for_exit().0.status.success());
        assert!(test_env.run_alibi(&["verify", "last"]).stdout().starts_with("whole"));
        assert_eq!(test_env.list_events(&["--kind", "sql"])[0]["result"], "DELETE 1");
        test_env.run_alibi(&["db", "diff", "--run", "last"]).assert_status(3);
        test_env.run_alibi(&["diff", "last"]).assert_status(3);

        // PostgreSQL does not start while the previous postmaster pid exists, even as a zombie.
        wait_until("the postmaster to be reaped", || {
            kill(Pid::from_raw(target_pids[0] as i32), None).err()
        });
        wait_until_exited(&target_pids);
        server.start_postmaster();
        wait_until("the next command to drop the database", || {
            test_env
                .create_alibi_command(&["ls"])
                .env("ADMIN", server.format_admin_url("postgres"))
                .run_to_completion()
                .assert_status(0);
            server.run_statements("postgres", &[LIST_ALIBI_OBJECTS_SQL]).is_empty().then_some(())
        });
    }
}

fn run_under_load_loses_no_events_and_leaks_nothing(test_env: &TestEnvironment) {
    const OPENS_PER_ROUND: usize = 25_000;
    const FILES_PER_ROUND: usize = 20;
    const WARM_UP_ROUND_COUNT: usize = 2;
    const MIN_MEASURED_ROUND_COUNT: usize = 6;
    /// Half of the smallest heap allocation, so that leaking one for each event fails the test.
    const MAX_GROWTH_BYTES_PER_EVENT: usize = 16;

    let min_duration = env::var("ALIBI_LOAD_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    test_env.add_tricks();
    let mut run_process = test_env.start_script(&format!(
        "while read round; do
            for n in $(seq {FILES_PER_ROUND}); do echo $round $n >file-$n; grep -q x file-$n; rm file-$n; done
            ./tricks opens {OPENS_PER_ROUND} /etc/hosts
        done"
    ));
    let run_pid = run_process.0.id();
    let mut run_round = |round: usize| {
        run_process.write_line(&round.to_string());
        // Output shares the event stream, so this line follows all events of the round.
        assert_ne!(run_process.read_line(), "");
    };

    let mut round_count = 0;
    while round_count < WARM_UP_ROUND_COUNT {
        run_round(round_count);
        round_count += 1;
    }
    let (initial_bytes, initial_fd_count) = measure_resources(run_pid);
    let deadline = Instant::now() + Duration::from_secs(min_duration);
    while round_count < WARM_UP_ROUND_COUNT + MIN_MEASURED_ROUND_COUNT || Instant::now() < deadline
    {
        run_round(round_count);
        round_count += 1;
    }
    let (final_bytes, final_fd_count) = measure_resources(run_pid);
    let event_count = (round_count - WARM_UP_ROUND_COUNT) * OPENS_PER_ROUND;
    assert!(
        final_bytes < initial_bytes + event_count * MAX_GROWTH_BYTES_PER_EVENT,
        "RssAnon grew from {initial_bytes} to {final_bytes} bytes over {event_count} events"
    );
    assert!(final_fd_count < initial_fd_count + 4, "{initial_fd_count}, then {final_fd_count}");

    drop(run_process.0.stdin.take());
    run_process.wait_for_exit().assert_status(0);
    test_env.run_alibi(&["verify", "last"]).assert_status(0);
    let count_events = |filter| {
        test_env.run_alibi(&["events", "last", filter]).assert_status(0).stdout().lines().count()
    };
    assert_eq!(count_events("kind:delete"), round_count * FILES_PER_ROUND);
    assert_eq!(count_events("kind:gap"), 0);
}

/// Returns the resident anonymous memory of `pid` in bytes, and its number of open descriptors.
fn measure_resources(pid: u32) -> (usize, usize) {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kib = status.split_whitespace().skip_while(|word| *word != "RssAnon:").nth(1).unwrap();
    (kib.parse::<usize>().unwrap() << 10, fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count())
}
