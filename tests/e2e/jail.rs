//! The confinement of a compromised VMM or gateway.

use std::path::Path;
use std::process::Stdio;
use std::{fs, thread};

use alibi_test_support::origin::{OriginServer, SERVER_IDENTITY};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};
use serde_json::json;

use crate::harness::{CommandExt, RunningProcess, TestEnvironment, get_binary_path, join_fields};

crate::registry::register_tests![
    EachVm: [the_vmm_has_no_privileges_no_network_and_only_its_own_files],
    Landlock: [landlock_confines_the_vmm_without_namespaces],
    Namespaces: [the_gateway_needs_landlock_or_namespaces],
];

fn can_unshare(test_env: &TestEnvironment) -> bool {
    test_env
        .create_command("unshare")
        .args(["-Urm", "mount", "-n", "-t", "tmpfs", "none", "/proc"])
        .run_to_completion()
        .0
        .status
        .success()
}

fn the_vmm_has_no_privileges_no_network_and_only_its_own_files(test_env: &TestEnvironment) {
    let run_process = test_env.start_script("read line");
    let vmm = run_process.find_vmm_pid();
    let get_proc_path = |file: &str| format!("/proc/{vmm}/{file}");
    let status = fs::read_to_string(get_proc_path("status")).unwrap();
    for line in
        ["CapPrm:\t0000000000000000", "CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"]
    {
        assert!(status.contains(line), "no {line} in {status}");
    }
    assert_eq!(fs::read(get_proc_path("environ")).unwrap(), b"");

    // The VMM must have no writable descriptor for a cache entry that a later run uses.
    let run_id = test_env.query_json(&["show", "last", "--json"])["id"].take();
    let own_scratch = Path::new("recovery").join(run_id.as_str().unwrap()).join("scratch");
    for fd in fs::read_dir(get_proc_path("fd")).unwrap().flatten() {
        let Ok(target) = fs::read_link(fd.path()) else { continue };
        if target.ends_with(&own_scratch) {
            continue;
        }
        let is_writable =
            std::os::unix::fs::PermissionsExt::mode(&fd.metadata().unwrap().permissions()) & 0o200
                != 0;
        assert!(!is_writable || !target.is_file(), "{} is open for writing", target.display());
    }

    let jail = test_env.query_json(&["show", "last", "--json"])["plan"]["machine"]["jail"].take();
    let has_namespaces = can_unshare(test_env);
    assert_eq!(jail[0], if has_namespaces { "namespaces" } else { "landlock" });
    if has_namespaces {
        for namespace in ["user", "mnt", "pid", "net", "ipc", "uts"] {
            assert_ne!(
                fs::read_link(get_proc_path(&format!("ns/{namespace}"))).unwrap(),
                fs::read_link(format!("/proc/self/ns/{namespace}")).unwrap()
            );
        }
        assert!(!fs::read_to_string(get_proc_path("net/route")).unwrap().contains("\t0000"));
        for path in [
            Path::new("/etc/passwd"),
            Path::new("/bin/sh"),
            Path::new("/proc/self"),
            &test_env.project_directory(),
            &test_env.store_directory(),
        ] {
            assert!(
                path.exists()
                    && !Path::new(&get_proc_path(&format!("root{}", path.display()))).exists(),
                "{}",
                path.display()
            );
        }
        let mounts = fs::read_to_string(get_proc_path("mounts")).unwrap();
        let mut writable =
            mounts.lines().filter(|mount| mount.split(' ').nth(3).unwrap().starts_with("rw"));
        assert!(
            writable.all(|mount| mount.contains(" /dev/") || mount.contains("/cell-")),
            "{mounts}"
        );
    }
}

/// A wrapper script simulates a compromised VMM. `max_user_namespaces` is set only inside the
/// test's user namespace.
fn landlock_confines_the_vmm_without_namespaces(test_env: &TestEnvironment) {
    let secret = test_env.write_file("../secret", "");
    let escape_attempts = format!(
        "cat {0} || touch {0}.new || chmod 0 {0} || kill -0 $PPID || bash -c ': >/dev/udp/127.0.0.1/9'",
        secret.display()
    );
    let script = format!(
        "#!/bin/sh\nif [ $1 = -nodefaults ] && {{ {escape_attempts}; }}; then exit 99; fi\nexec qemu-system-x86_64 \"$@\"\n"
    );
    let wrapper = test_env.write_file("../qemu", script);
    let denial_prefix = if can_unshare(test_env) {
        r#"unshare -Ur sh -c 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"' -"#
    } else {
        ""
    };
    let run = format!(r#"{denial_prefix} "$0" run --quiet --backend qemu echo up"#);
    let output = test_env
        .create_command("sh")
        .args(["-c", &run, get_binary_path()])
        .env("ALIBI_QEMU", wrapper)
        .run_to_completion();
    assert_eq!(output.assert_status(0).stdout(), "up\n");
    assert_eq!(
        test_env.query_json(&["show", "last", "--json"])["plan"]["machine"]["jail"],
        json!(["landlock", "seccomp"])
    );
}

/// Runs `test` on a thread for which, as for its child processes, `syscalls` fail with ENOSYS.
pub fn run_without_syscalls(syscalls: &[i64], test: impl FnOnce() + Send) {
    let rules = syscalls.iter().map(|number| (*number, Vec::new())).collect();
    let enosys_action = SeccompAction::Errno(libc::ENOSYS as u32);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, enosys_action, TargetArch::x86_64);
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            seccompiler::apply_filter(&program).unwrap();
            test();
        });
    });
}

/// The VMM gets its namespaces from `clone`, so a missing `unshare` affects only the gateway.
fn the_gateway_needs_landlock_or_namespaces(test_env: &TestEnvironment) {
    let origin = OriginServer::with_ok_response();
    test_env.write_manifest(&format!(
        "capabilities = ['shell']\n[[network]]\nhost = 'api.test'\nport = 80\nupstream = '{}'\nallow = ['GET /']",
        origin.address
    ));
    let certificate = test_env.write_file("../origin.pem", &SERVER_IDENTITY.0);
    let build_command = || {
        let script = "wget -qO- http://api.test/; echo; read line";
        let mut command =
            test_env.create_alibi_command(&["run", "-q", "--approve", "--", "sh", "-c", script]);
        command.env("SSL_CERT_FILE", &certificate);
        command
    };
    let get_doctor_status = || {
        let report = test_env.run_alibi(&["doctor", "--json"]).parse_json();
        let mut checks = report["checks"].as_array().unwrap().iter();
        join_fields(
            checks.find(|check| check["name"] == "gateway jail").unwrap(),
            &["status", "detail"],
        )
    };

    run_without_syscalls(&[libc::SYS_landlock_create_ruleset, libc::SYS_unshare], || {
        build_command().run_to_completion().assert_error(
            125,
            "cannot confine the gateway",
            "Landlock",
        );
        assert!(origin.received_requests().is_empty());
        assert!(get_doctor_status().starts_with("missing cannot confine"));
    });
    run_without_syscalls(&[libc::SYS_landlock_create_ruleset], || {
        assert_eq!(get_doctor_status(), "ok namespaces");
        let mut run_process =
            RunningProcess(build_command().stdin(Stdio::piped()).spawn().unwrap());
        assert_eq!(run_process.read_line(), "ok");
        let coverage = test_env.query_json(&["show", "last", "--json"])["plan"]["coverage"].take();
        assert_eq!(coverage["gateway_jail"], "namespaces");
        // The gateway is not dumpable, so only this file shows its filesystem to any user.
        let mounts =
            fs::read_to_string(format!("/proc/{}/mounts", coverage["gateway_pid"])).unwrap();
        assert!(mounts.starts_with("jail / tmpfs ro,"), "{mounts}");
        assert!(mounts.contains("origin.pem") && !mounts.contains(" /proc "), "{mounts}");
        run_process.write_line("");
        run_process.wait_for_exit().assert_status(0);
    });
}
