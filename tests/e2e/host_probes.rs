//! The host probes on the VMM.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt as _;

use alibi_vmm::RunCgroups;
use serde_json::Value;

use crate::harness::{
    CommandExt, RunningProcess, TestEnvironment, get_binary_path, join_fields, wait_until,
};

crate::registry::register_tests![
    EachProbedVm: [uncompromised_vmm_produces_only_traffic_events],
    HostProbes: [compromised_vmm_is_a_high_finding_and_other_processes_are_not_recorded],
    Root: [helper_probes_only_the_calling_users_cgroup],
];

fn list_host_events(test_env: &TestEnvironment) -> Vec<Value> {
    test_env.list_events(&[]).into_iter().filter(|event| event["source"] == "host").collect()
}

fn uncompromised_vmm_produces_only_traffic_events(test_env: &TestEnvironment) {
    test_env.run_script("head -c 3000000 /dev/urandom; nc 203.0.113.7 80; true");
    let traffic = list_host_events(test_env).pop().unwrap();
    assert!((3_000_000..4_000_000).contains(&traffic["sent"].as_u64().unwrap()), "{traffic}");
    assert_eq!(
        test_env.run_alibi(&["diff", "last", "--json"]).assert_status(3).parse_json()["findings"],
        Value::Array(Vec::new())
    );
    assert!(test_env.run_alibi(&["show", "last"]).stdout().contains("4 hooks on the host"));
}

/// A wrapper script simulates a compromised VMM. SIGUSR1 triggers it after the workload has started.
fn compromised_vmm_is_a_high_finding_and_other_processes_are_not_recorded(
    test_env: &TestEnvironment,
) {
    let script = r#"#!/bin/bash
        if [ $1 = -nodefaults ]; then
            trap '(exec 3</etc/shadow); (: >/dev/tcp/127.0.0.1/9); /bin/true escaped' USR1
            qemu-system-x86_64 "$@" <&0 &
            while kill -0 $! || [ -z "$woken" ]; do wait; [ $? -gt 128 ] || woken=1; done
        fi
        exec qemu-system-x86_64 "$@""#;
    let test_env = test_env.with_own_cache();
    let mut command = test_env.create_script_command("echo started; read line");
    command
        .env("ALIBI_QEMU", test_env.write_file("../qemu", script))
        .env("ALIBI_BACKEND", "qemu")
        .env("ALIBI_COLD", "1");
    let mut run_process =
        RunningProcess(command.stdin(std::process::Stdio::piped()).spawn().unwrap());
    assert_eq!(run_process.read_line(), "started");
    test_env.create_command("cat").arg("/etc/hostname").run_to_completion();
    nix::sys::signal::kill(run_process.find_vmm_pid(), nix::sys::signal::SIGUSR1).unwrap();
    wait_until("the exec", || {
        list_host_events(&test_env).into_iter().find(|event| event["kind"] == "exec")
    });
    run_process.write_line("");
    run_process.wait_for_exit().assert_status(0);

    let findings =
        test_env.run_alibi(&["diff", "last", "--json"]).assert_status(1).parse_json()["findings"]
            .take();
    let findings: Vec<_> = findings
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| join_fields(finding, &["severity", "summary"]))
        .collect();
    for expected in [
        "high the host saw that the VMM ran `/bin/true escaped`",
        "high the host saw that the VMM used privilege: socket",
        "medium the host saw that the VMM opened /etc/shadow",
    ] {
        assert!(findings.iter().any(|finding| finding.starts_with(expected)), "{findings:#?}");
    }
    assert!(!list_host_events(&test_env).iter().any(|event| event["path"] == "/etc/hostname"));
}

fn helper_probes_only_the_calling_users_cgroup(test_env: &TestEnvironment) {
    const NOBODY: u32 = 65_534;
    let test_env = test_env.with_own_cache();
    let alibi = test_env.write_file("../alibi", std::fs::read(get_binary_path()).unwrap());
    let helper = test_env.root.path().join("helper");
    test_env
        .create_command("chown")
        .args(["-R", "65534"])
        .arg(test_env.root.path())
        .run_to_completion()
        .assert_status(0);
    // Delegates the cgroup to the user, as systemd does.
    let delegated_cgroups = RunCgroups::create(&[]).unwrap();
    for name in ["", "cgroup.procs"] {
        chown(delegated_cgroups.unified_path().join(name), Some(NOBODY), None).unwrap();
    }
    let run_and_get_coverage = || {
        let run = r#"echo $$ >"$1/cgroup.procs"; exec setpriv --reuid 65534 --regid 65534 --clear-groups "$0" run true"#;
        let mut command = test_env.create_command("sh");
        command
            .args(["-c", run])
            .arg(&alibi)
            .arg(delegated_cgroups.unified_path())
            .env("ALIBI_HELPER", &helper)
            .run_to_completion()
            .assert_status(0);
        test_env.query_json(&["show", "last", "--json"])["plan"]["coverage"].take()
    };
    assert!(join_fields(&run_and_get_coverage(), &["host_absent"]).contains("not installed"));
    test_env
        .create_alibi_command(&["install-helper", "--group", "65534"])
        .env("ALIBI_HELPER", &helper)
        .run_to_completion()
        .assert_status(0);
    assert_eq!(run_and_get_coverage()["host_absent"], Value::Null);
    assert_eq!(list_host_events(&test_env).pop().unwrap()["kind"], "traffic");

    let foreign_cgroups = RunCgroups::create(&[]).unwrap();
    let mut helper_command = test_env.create_command(&helper);
    let helper_output = helper_command
        .arg("witness")
        .arg(foreign_cgroups.unified_path())
        .uid(NOBODY)
        .gid(NOBODY)
        .run_to_completion()
        .assert_status(1);
    assert!(
        helper_output.stderr().contains("not a cgroup owned by the calling user"),
        "{}",
        helper_output.stderr()
    );
}
