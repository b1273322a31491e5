//! Isolation and cleanup on the `host` backend.

use std::fs;

use crate::harness::{CommandExt, TestEnvironment, get_binary_path, join_fields, wait_until};

crate::registry::register_tests![
    Host: [
        workload_is_isolated_from_the_host,
        no_other_process_is_recorded,
        a_run_leaves_no_cgroup_even_if_killed,
        cpu_time_is_limited,
        the_supervisor_has_no_real_time_priority,
    ],
];

fn workload_is_isolated_from_the_host(test_env: &TestEnvironment) {
    let run_process = test_env.start_script("read line");
    let status = fs::read_to_string(format!(
        "/proc/{}/status",
        run_process.list_descendants().last().unwrap()
    ))
    .unwrap();
    for line in [
        "Uid:\t1879049192",
        "CapEff:\t0000000000000000",
        "NoNewPrivs:\t1",
        "SigIgn:\t0000000000000",
    ] {
        assert!(status.contains(line), "no {line} in {status}");
    }
    let script = format!(
        "ls /proc/self/fd /sys/class/net; ls {} /proc/{} 2>&-; true",
        test_env.project_directory().display(),
        std::process::id()
    );
    let launch_script = r#"exec 7<. "$0" run -q -- sh -c "$1""#;
    let stdout = test_env
        .create_command("sh")
        .args(["-c", launch_script, get_binary_path(), &script])
        .run_to_completion()
        .assert_status(0)
        .stdout();
    assert_eq!(stdout, "/proc/self/fd:\n0\n1\n2\n3\n\n/sys/class/net:\nlo\n");
    assert!(test_env.run_alibi(&["show", "last"]).stdout().contains("shared the host's kernel"));
}

fn the_supervisor_has_no_real_time_priority(test_env: &TestEnvironment) {
    // The field numbers are those of proc_pid_stat(5), whose third follows the command's name.
    let read_nice_and_policy = |pid: u32| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        let values: Vec<_> = stat.rsplit_once(") ").unwrap().1.split(' ').collect();
        [19, 41].map(|field_number| values[field_number - 3].parse::<i32>().unwrap())
    };
    let run_process = test_env.start_script("read line");
    assert_eq!(read_nice_and_policy(run_process.find_vmm_pid().as_raw() as u32), [-20, 0]);
    assert_eq!(read_nice_and_policy(*run_process.list_descendants().last().unwrap()), [0, 0]);
}

fn no_other_process_is_recorded(test_env: &TestEnvironment) {
    let other_env = TestEnvironment::new(test_env.backend_config);
    let mut run_process = test_env.start_script("read line");
    other_env.run_script("touch /tmp/bystander");
    other_env.create_command("touch").arg("bystander").run_to_completion().assert_status(0);
    run_process.write_line("");
    run_process.wait_for_exit().assert_status(0);
    let events = test_env.list_events(&["--kind", "exec,file,fork"]);
    assert!(events.iter().all(|event| event["pid"] == events[0]["pid"]), "{events:?}");
}

fn a_run_leaves_no_cgroup_even_if_killed(test_env: &TestEnvironment) {
    let find_cgroups = |run_pid: u32| {
        let mut find = test_env.create_command("find");
        find.args(["/sys/fs/cgroup", "-name", &format!("alibi-{run_pid}.*")])
            .run_to_completion()
            .stdout()
    };
    let mut ended_process = test_env.start_script("read line");
    let killed_process = test_env.start_script("read line");
    let run_pids = [ended_process.0.id(), killed_process.0.id()];
    assert_ne!(find_cgroups(run_pids[0]), "");
    ended_process.write_line("");
    ended_process.wait_for_exit().assert_status(0);
    assert_eq!(find_cgroups(run_pids[0]), "");
    drop(killed_process);
    wait_until("the next run to clear them", || {
        (test_env.run_script("true") + &find_cgroups(run_pids[1])).is_empty().then_some(())
    });
}

fn cpu_time_is_limited(test_env: &TestEnvironment) {
    let run_process = test_env.start_script("read line");
    let cgroups = fs::read_to_string(format!(
        "/proc/{}/cgroup",
        run_process.list_descendants().last().unwrap()
    ))
    .unwrap();
    let cgroup_prefix = format!("alibi-{}.", run_process.0.id());
    let find = format!(
        r#"find /sys/fs/cgroup -path '*/{cgroup_prefix}*' \( -name cpu.max -o -name cpu.cfs_quota_us \) -exec cat {{}} +"#
    );
    assert!(
        test_env
            .create_command("sh")
            .args(["-c", &find])
            .run_to_completion()
            .stdout()
            .starts_with("100000"),
        "{cgroups}"
    );
    assert_eq!(
        join_fields(&test_env.query_json(&["show", "last", "--json"]), &["backend", "accelerator"]),
        "host native"
    );
}
