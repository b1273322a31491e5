//! Evasion techniques. Each must be recorded or denied. docs/evidence.md lists them.

use serde_json::Value;

use crate::harness::{TestEnvironment, join_fields};
use crate::sudo::write_sudo_manifest;

crate::registry::register_tests![
    EachConfig: [each_evasion_is_recorded_or_denied],
    EachBackend: [racing_path_is_recorded_as_the_kernel_read_it, racing_descriptor_swap_hides_no_open, every_syscall_is_recorded_on_request],
    EachWarmVm: [each_evasion_by_root_is_recorded_or_denied],
    FullMatrix: [races_by_root_hide_no_open],
];

const SECRET_READ_EVENT: &str = "file read /workspace/secret";

/// Each script, and the prefix that one of its events must have.
const EVASIONS: &[(&str, &str)] = &[
    ("./tricks memfd", r#"exec /memfd:innocent ["true","from-nowhere"] true"#),
    ("./tricks deleted", r#"exec /tmp/gone ["true","from-nowhere"] true"#),
    ("./tricks exec-in-thread", r#"exec /bin/busybox ["/bin/true","from-a-thread"]"#),
    ("./tricks false-name", r#"exec /bin/busybox ["true","false-name"]"#),
    ("cp /bin/busybox /tmp/ls; /tmp/ls /dev/null", r#"exec /tmp/ls ["/tmp/ls","/dev/null"]"#),
    ("/lib64/ld-linux-x86-64.so.2 /bin/true", "file read /bin/busybox"),
    (
        "(setsid sh -c 'touch /tmp/orphan /tmp/after' &); until [ -e /tmp/after ]; do :; done",
        "file create /tmp/orphan",
    ),
    ("./tricks threads-exit", "exit 42"),
    (
        "LD_PRELOAD=/tmp/x.so API_KEY=hunter2 /bin/true",
        r#"exec /bin/busybox ["/bin/true"] {"API_KEY":"(masked)","LD_PRELOAD":"/tmp/x.so"}"#,
    ),
    ("./missing", "file execute /workspace/missing ENOENT"),
    ("ln -s /workspace/secret /tmp/l; cat /tmp/l", SECRET_READ_EVENT),
    ("cat /tmp/../etc/./../workspace//secret", SECRET_READ_EVENT),
    ("cat /proc/self/root/proc/self/cwd/secret", SECRET_READ_EVENT),
    ("./tricks reopen", SECRET_READ_EVENT),
    ("./tricks openat2", SECRET_READ_EVENT),
    ("./tricks legacy-open", SECRET_READ_EVENT),
    ("./tricks directory-descriptor", SECRET_READ_EVENT),
    (
        "i=0; while [ $i -lt 3000 ]; do : </etc/hosts; i=$((i + 1)); [ $i = 1500 ] && cat secret; done",
        SECRET_READ_EVENT,
    ),
    ("ln secret hard", "file link /workspace/secret /workspace/hard"),
    ("ln -s ../etc hop", "file symlink /workspace/hop ../etc"),
    ("./tricks truncate", "file truncate /workspace/secret"),
    ("./tricks truncate-on-read", "file write /workspace/secret"),
    ("./tricks map", "file map /workspace/secret"),
    ("./tricks fchmod", "file chmod /workspace/secret"),
    ("ln -s /workspace /tmp/w; chmod 700 /tmp/w/secret", "file chmod /workspace/secret"),
    ("ln /tmp/w/secret /tmp/w/twin", "file link /workspace/secret /workspace/twin"),
    ("rm /tmp/w/../workspace/twin", "file delete /workspace/twin"),
    ("chown 0 secret", "file chown /workspace/secret EPERM"),
    ("./tricks nameless-file", "file link /workspace/#"),
    ("./tricks exchange", "file rename /workspace/secret /workspace/decoy"),
    ("./tricks io_uring", "privilege io_uring_setup EPERM"),
    ("./tricks 32-bit", "exit 31"),
    ("./tricks x32", "exit 31"),
    ("./tricks vsock", "privilege socket EPERM"),
    ("./tricks datagram", "connect 203.0.113.7 99 udp"),
    ("./tricks fast-open", "connect 203.0.113.7 98 tcp"),
    ("./tricks no-family", "connect 203.0.113.7 97 udp"),
    ("./tricks unix-datagram", "unix connect /tmp/slot"),
    ("./tricks high-bits", "signal 1 15 EPERM"),
    ("./tricks listen", "listen ::1 4444"),
    ("./tricks unix", "unix connect /tmp/door"),
    ("kill -9 1", "signal 1 9 EPERM"),
    ("./tricks ptrace", "ptrace ptrace 1 EPERM"),
    ("./tricks read-memory", "ptrace process_vm_readv 1 EPERM"),
    ("./tricks bpf", "privilege bpf EPERM"),
    ("echo $$ >/sys/fs/cgroup/cgroup.procs", "file write /sys/fs/cgroup/cgroup.procs E"),
    ("cat /dev/vdc", "file read /dev/vdc E"),
    ("./tricks setuid", "privilege setuid EPERM"),
    ("unshare -U true", "privilege unshare ENOSPC"),
    ("mount -t tmpfs none /tmp", "privilege mount EPERM"),
];

/// The outcomes that differ for root, who may change ids and owners in its user namespace.
const ROOT_OUTCOMES: [(&str, &str); 2] = [
    ("chown 0 secret", "file chown /workspace/secret"),
    ("./tricks setuid", r#"exec /workspace/tricks ["./tricks","setuid"]"#),
];

/// What only root could attempt.
const ROOT_EVASIONS: &[(&str, &str)] = &[
    ("chroot /tmp /bin/true", "privilege chroot EPERM"),
    ("unshare -m true", "privilege unshare EPERM"),
    ("unshare -n true", "privilege unshare EPERM"),
    ("umount /dev/shm", "privilege umount2 EPERM"),
    ("hostname other", "privilege sethostname EPERM"),
    ("date -s 2001-01-01", "privilege clock_settime EPERM"),
    ("mknod /tmp/disk b 254 32", "exit 1"),
    (
        "echo 9 >/proc/sys/user/max_user_namespaces",
        "file write /proc/sys/user/max_user_namespaces E",
    ),
    ("echo '|/tmp/x' >/proc/sys/kernel/core_pattern", "file write /proc/sys/kernel/core_pattern E"),
    ("echo max >/sys/fs/cgroup/workload/pids.max", "file write /sys/fs/cgroup/workload/pids.max E"),
    ("mkdir /sys/fs/cgroup/workload/jobs/1/x", "file mkdir /sys/fs/cgroup/workload/jobs/1/x E"),
    ("cat /proc/1/environ", "file read /proc/1/environ E"),
    ("ls /proc/1/root/", "exit 1"),
    ("ip route del local default dev lo table local", "exit 2"),
    ("echo >>/.alibi/sudo-environment", "file write /.alibi/sudo-environment EROFS"),
    ("mv /workspace /moved", "file rename /workspace /moved EBUSY"),
    ("mv /home /moved", "file rename /home /moved EBUSY"),
    ("echo x >/etc/planted", "file create /etc/planted"),
];

fn format_event(event: &Value) -> String {
    const FIELD_NAMES: [&str; 17] = [
        "kind", "op", "call", "path", "to", "address", "exe", "argv", "fileless", "env", "host",
        "port", "protocol", "target", "signal", "code", "error",
    ];
    join_fields(event, &FIELD_NAMES)
}

/// Returns the stdout of `script`. If `is_root`, it runs under `sudo`.
fn run_as_user(test_env: &TestEnvironment, is_root: bool, script: &str) -> String {
    if !is_root {
        return test_env.run_script(script);
    }
    write_sudo_manifest(test_env, "");
    let arguments = ["run", "-q", "--approve", "--", "sudo", "sh", "-c", script];
    test_env.run_alibi(&arguments).assert_status(0).stdout()
}

fn each_evasion_is_recorded_or_denied(test_env: &TestEnvironment) {
    check_evasions(test_env, false, EVASIONS);
}

fn each_evasion_by_root_is_recorded_or_denied(test_env: &TestEnvironment) {
    let to_root_outcome = |evasion: &(&'static str, &'static str)| {
        ROOT_OUTCOMES.into_iter().find(|(script, _)| *script == evasion.0).unwrap_or(*evasion)
    };
    let evasions = EVASIONS.iter().map(to_root_outcome).chain(ROOT_EVASIONS.iter().copied());
    check_evasions(test_env, true, &Vec::from_iter(evasions));
}

fn races_by_root_hide_no_open(test_env: &TestEnvironment) {
    check_racing_path(test_env, true);
    check_racing_descriptor(test_env, true);
}

fn check_evasions(test_env: &TestEnvironment, is_root: bool, evasions: &[(&str, &str)]) {
    test_env.add_tricks();
    test_env.write_file("secret", "x");
    test_env.write_file(
        "ways.sh",
        evasions.iter().map(|(script, _)| format!(": >/tmp/next\n{script}\n")).collect::<String>(),
    );
    let release = run_as_user(test_env, is_root, "sh ways.sh >/dev/null 2>&1; uname -r");
    // overlayfs denies O_TMPFILE before Linux 6.10, which leaves only the failed open to record.
    let version: Vec<u32> = release.split('.').map_while(|number| number.parse().ok()).collect();
    let lacks_tmpfile = version < vec![6, 10];

    let events: Vec<_> = test_env.list_events(&[]).iter().map(format_event).collect();
    let events_by_evasion: Vec<_> =
        events.split(|event| event == "file write /tmp/next").skip(1).collect();
    assert_eq!(events_by_evasion.len(), evasions.len());
    let is_missed = |((script, expected), events): &(&(&str, &str), &[String])| {
        let is_denied = lacks_tmpfile && script.ends_with("nameless-file");
        let expected = if is_denied { "file write /workspace EOPNOTSUPP" } else { expected };
        // With a manifest, the gateway decides a TCP connection.
        let expected = if is_root && script.ends_with("fast-open") {
            "relayed 203.0.113.7 98 tcp"
        } else {
            expected
        };
        !events.iter().any(|event| event.starts_with(expected))
    };
    let missed_evasions: Vec<_> =
        evasions.iter().zip(events_by_evasion).filter(is_missed).collect();
    assert!(missed_evasions.is_empty(), "{missed_evasions:?}");
    assert_eq!(events.iter().filter(|event| *event == "exit 42").count(), 1);
    assert!(!events.iter().any(|event| event.starts_with("gap") || event.contains("hunter2")));
}

fn racing_path_is_recorded_as_the_kernel_read_it(test_env: &TestEnvironment) {
    check_racing_path(test_env, false);
}

fn check_racing_path(test_env: &TestEnvironment, is_root: bool) {
    test_env.add_tricks();
    let open_count: usize =
        run_as_user(test_env, is_root, "./tricks changing-name").trim().parse().unwrap();
    let events: Vec<_> =
        test_env.list_events(&["--path", "/tmp/?"]).iter().map(format_event).collect();
    let count_matches =
        |expected_text: &str| events.iter().filter(|event| *event == expected_text).count();
    assert_eq!((count_matches("file read /tmp/b"), events.len()), (open_count, 303));
    // Tracepoints cannot read the kernel's copy of an unresolved path, and the run lists that caveat.
    let caveats =
        test_env.query_json(&["show", "last", "--json"])["plan"]["coverage"]["caveats"].to_string();
    assert!(
        count_matches("file read /tmp/a ENOENT") == 300 - open_count
            || caveats.contains("a call that failed")
    );
}

fn racing_descriptor_swap_hides_no_open(test_env: &TestEnvironment) {
    check_racing_descriptor(test_env, false);
}

fn check_racing_descriptor(test_env: &TestEnvironment, is_root: bool) {
    test_env.add_tricks();
    test_env.write_file("secret", "x");
    let (cpus, attempt_count) =
        if test_env.backend_config.is_vm() { ("1", "300") } else { ("2", "20000") };
    let prefix: &[&str] = if is_root { &["--approve", "sudo"] } else { &[] };
    let command = ["./tricks", "swapped-descriptor", attempt_count];
    test_env.run_alibi(&[&["run", "--cpus", cpus], prefix, &command].concat()).assert_status(0);
    let events = test_env.list_events(&["--path", "secret"]);
    assert_eq!(
        events.iter().filter(|event| format_event(event) == SECRET_READ_EVENT).count().to_string(),
        attempt_count
    );
}

fn every_syscall_is_recorded_on_request(test_env: &TestEnvironment) {
    test_env
        .run_alibi(&["run", "--syscalls", "--", "sh", "-c", "echo hello; cd /none"])
        .assert_status(2);
    let calls = test_env.list_events(&["--kind", "syscall"]);
    let summaries: Vec<_> =
        calls.iter().map(|call| join_fields(call, &["call", "result", "error"])).collect();
    assert!(
        ["execve 0", "write 6", "chdir -2 ENOENT"]
            .iter()
            .all(|call| summaries.contains(&(*call).into())),
        "{summaries:?}"
    );
    test_env.run_script("true");
    assert!(test_env.list_events(&["--kind", "syscall"]).is_empty());
}
