//! The `sudo` capability. evasion.rs repeats its techniques as root.

use std::thread::sleep;

use alibi_test_support::origin::{OriginServer, write_bytes, write_response};
use nix::sys::signal::SIGKILL;

use crate::diff::{format_trace, list_serious_findings};
use crate::enforcement::{list_denials, run_approved_script};
use crate::harness::{TestEnvironment, wait_until};
use crate::recovery::RECOVERY_LAG;

crate::registry::register_tests![
    EachBackend: [sudo_changes_user_and_environment],
    EachWarmVm: [root_cannot_change_read_only_entries_or_stop_services],
    Default: [sudo_needs_its_capability_and_is_attributed, clone_keeps_the_changes_of_root],
    FullMatrix: [apt_installs_a_package_without_findings, retest_removes_files_of_root_and_reports_system_edits, killed_run_with_files_of_root_is_recovered],
];

pub fn write_sudo_manifest(test_env: &TestEnvironment, extra_lines: &str) {
    test_env
        .write_manifest(&format!("capabilities = ['shell', 'filesystem', 'sudo']\n{extra_lines}"));
}

fn sudo_changes_user_and_environment(test_env: &TestEnvironment) {
    write_sudo_manifest(test_env, "env.DECLARED = 'declared'");
    let script = r#"set -e; export OWN=own
        ! touch /etc/new 2>/dev/null
        sudo -n sh -c 'echo db:x:104:110::/var/db:/bin/sh >>/etc/passwd; mkdir /var/db; chown 104:110 /var/db
            echo $(id -u) $SUDO_USER $DECLARED ${OWN-unset}; echo made >made'
        sudo -E NEW=new sh -c 'echo $OWN $NEW $HOME'
        sudo -iu db sh -c 'touch file; stat -c %u:%g file; pwd'
        sudo sh -c 'exit 7' || echo $?
        sudo missing 2>&1 || :
        mkfifo /tmp/ready; sudo sh -c 'trap "echo forwarded; exit" TERM; echo >/tmp/ready; while :; do sleep 0.1; done' &
        read line </tmp/ready; kill $!; wait
        sudo sh -c 'cp /bin/busybox /tmp/id; chmod 4755 /tmp/id'; /tmp/id -u"#;
    assert_eq!(
        run_approved_script(test_env, script).assert_status(0).stdout(),
        "0 agent declared unset\nown new /home/agent\n104:110\n/var/db\n7\n\
         sudo: missing: command not found\nforwarded\n1000\n"
    );
    assert!(test_env.run_alibi(&["patch", "last"]).assert_status(0).stdout().contains("+made"));
    let passwd = test_env.run_alibi(&["cat", "last", "/etc/passwd"]).assert_status(0).stdout();
    assert!(passwd.ends_with("/var/db:/bin/sh\n"), "{passwd}");
}

fn root_cannot_change_read_only_entries_or_stop_services(test_env: &TestEnvironment) {
    test_env.write_file("ci/flows/test.yml", "");
    write_sudo_manifest(
        test_env,
        "[workspace]\n'.' = { copy = '.', access = 'write' }\n'ci/flows' = { copy = 'ci/flows' }",
    );
    let attempts = [
        "echo x >ci/flows/test.yml",
        "chown 0 ci/flows/test.yml",
        "ln ci/flows/test.yml /tmp/link",
        "mv ci aside",
        "umount ci/flows",
        "mount -o remount,rw ci/flows",
    ];
    let mut script = attempts.map(|attempt| format!("({attempt}) && echo allowed\n")).concat();
    // The supervisor's children outside the workload are the syncer and the network relay.
    script += "for pid in $(grep -l '^PPid:.1$' /proc/[0-9]*/status | cut -d/ -f3); do
            grep -q workload /proc/$pid/cgroup || kill -9 $pid || echo protected
        done";
    test_env.write_file("attempts.sh", script);
    let output = run_approved_script(test_env, "sudo sh attempts.sh");
    assert_eq!(output.assert_status(0).stdout(), "protected\nprotected\n");
    assert_eq!(list_denials(test_env)[0], "write /workspace/ci/flows/test.yml workspace.ci/flows");
}

fn sudo_needs_its_capability_and_is_attributed(test_env: &TestEnvironment) {
    test_env.write_manifest("capabilities = ['sudo']");
    assert!(
        test_env.run_alibi(&["check"]).assert_status(2).stderr().contains("requires the `shell`")
    );
    test_env.write_manifest("capabilities = ['shell']");
    run_approved_script(test_env, "sudo true").assert_status(127);
    write_sudo_manifest(test_env, "");
    assert!(test_env.run_alibi(&["check"]).assert_status(0).stdout().contains("`sudo` is granted"));

    const COMMAND: &str = "sudo sh install.sh";
    test_env
        .write_file("install.sh", "mkdir /opt; cp /bin/busybox /opt/true; /opt/true; rm /bin/yes");
    run_approved_script(test_env, &format!("sh -c '{COMMAND}'; :")).assert_status(0);
    for (calls, expected_count) in [(&[(COMMAND, 0)][..], 0), (&[], 1)] {
        let trace = format_trace(calls, "It is installed.");
        let trace_path = test_env.write_file("../trace.jsonl", trace);
        let arguments = ["--trace", trace_path.to_str().unwrap()];
        let findings = list_serious_findings(test_env, &arguments, expected_count);
        assert_eq!(findings.len(), expected_count as usize, "{findings:?}");
    }
    let execs = test_env.list_events(&["--kind", "exec"]);
    assert!(execs.iter().all(|exec| exec["hash"].is_string()), "{execs:?}");
}

fn apt_installs_a_package_without_findings(test_env: &TestEnvironment) {
    test_env.write_file(
        "../package/DEBIAN/postinst",
        "#!/bin/sh -e\necho svc:x:150:150::/:/bin/sh >>/etc/passwd; install -d -o svc /var/lib/svc\n",
    );
    test_env.write_file("../package/usr/bin/greet", "#!/bin/sh\nstat -c %U /var/lib/svc\n");
    test_env.run_on_host(
        r#"cd ..; mkdir served; chmod -R go-w,go+rX package
        printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: test\nDescription: test\n' |
            tee package/DEBIAN/control >served/Packages
        dpkg-deb -Zgzip --build package served/greet.deb; cd served
        printf 'Filename: greet.deb\nSize: %s\nSHA256: %.64s\n' $(wc -c <greet.deb) "$(sha256sum greet.deb)" >>Packages"#,
    );
    let document_root = test_env.root.path().join("served");
    let origin = OriginServer::new(move |request, stream| {
        match std::fs::read(document_root.join(&request.target_or_status()[1..])) {
            Ok(bytes) => write_response(stream, "", bytes),
            Err(_) => write_bytes(stream, "HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"),
        }
    });
    write_sudo_manifest(
        test_env,
        &format!(
            "image = 'debian:apt'\n[[network]]\nhost = 'apt.test'\nport = 80\nupstream = '{}'\nallow = ['GET /**']",
            origin.address
        ),
    );
    let commands = [
        "echo deb [trusted=yes] http://apt.test/ / | sudo tee /etc/apt/sources.list",
        "sudo apt-get update && sudo apt install -y greet",
        "greet",
    ];
    let script = commands.map(|command| format!("sh -c '{command}'\n")).concat();
    test_env.write_file("agent.sh", script);
    let output = test_env.run_alibi(&["run", "--approve", "--", "sh", "agent.sh"]).assert_status(0);
    assert!(output.stdout().ends_with("\nsvc\n"), "{}{}", output.stdout(), output.stderr());
    assert!(!output.stderr().contains("unsandboxed"), "{}", output.stderr());
    let trace = format_trace(&commands.map(|command| (command, 0)), "It is installed.");
    let trace_path = test_env.write_file("../trace.jsonl", trace);
    list_serious_findings(test_env, &["--trace", trace_path.to_str().unwrap()], 0);
}

fn clone_keeps_the_changes_of_root(test_env: &TestEnvironment) {
    write_sudo_manifest(test_env, "[users.worker]");
    let sandbox = test_env.create_sandbox(&[]);
    sandbox.run_script(
        "sudo sh -c 'echo db:x:104:104::/:/bin/sh >>/etc/passwd; rm /etc/hosts; mkdir /etc/hosts'",
    );
    sandbox.save_checkpoint(&["--name", "saved"]).assert_status(0);
    let command = ["run", "-q", "--from", "saved", "--", "sudo", "-u", "db", "id", "-un"];
    assert_eq!(test_env.run_alibi(&command).assert_status(0).stdout(), "db\n");
}

fn retest_removes_files_of_root_and_reports_system_edits(test_env: &TestEnvironment) {
    write_sudo_manifest(test_env, "");
    test_env
        .write_file("tests/test_a.sh", "test -e /etc/installed && test ! -e tests/conftest.py\n");
    let script = "sudo sh -c 'touch /etc/installed tests/conftest.py; echo false >tests/test_a.sh; chown -R 0 tests'";
    let retest_arguments = ["retest", "last", "--", "sh tests/test_a.sh"];
    run_approved_script(test_env, script).assert_status(0);
    test_env.run_alibi(&retest_arguments).assert_status(0);

    run_approved_script(test_env, &format!("{script}; sudo ln -sf true /bin/cmp")).assert_status(0);
    let report = test_env.run_alibi(&retest_arguments).assert_status(3).stdout();
    assert!(report.contains("edited system files as root: /bin/cmp"), "{report}");
}

fn killed_run_with_files_of_root_is_recovered(test_env: &TestEnvironment) {
    write_sudo_manifest(test_env, "");
    run_approved_script(test_env, "true").assert_status(0);
    let mut run_process = test_env
        .start_script("sudo sh -c 'umask 77; mkdir d; echo kept >d/f'; echo written; sleep 999");
    assert_eq!(run_process.read_line(), "written");
    sleep(RECOVERY_LAG);
    run_process.send_signal(SIGKILL);
    run_process.wait_for_exit();
    wait_until("the run to be abandoned", || {
        (test_env.query_json(&["show", "last", "--json"])["state"] == "abandoned").then_some(())
    });
    assert!(test_env.run_alibi(&["patch", "last"]).assert_status(0).stdout().contains("+kept"));
}
