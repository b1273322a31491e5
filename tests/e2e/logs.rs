//! `ALIBI_LOG`, and the log that each run keeps.

use alibi_test_support::origin::OriginServer;

use crate::harness::{CommandExt, CommandOutput, TestEnvironment};
use crate::jail::run_without_syscalls;

crate::registry::register_tests![
    EachBackend: [log_has_start_phases_and_no_secret],
    Default: [
        failed_qemu_start_is_explained_by_its_log,
        failed_firecracker_start_is_explained_by_its_log,
        invalid_log_filter_is_an_error,
    ],
    Host: [failed_host_start_is_explained_by_its_log],
];

/// Asserts that the log which the error of a failed start names has each of `expected_texts`.
#[track_caller]
fn assert_log_contains(
    test_env: &TestEnvironment,
    failure: CommandOutput,
    expected_texts: &[&str],
) {
    let stderr = failure.assert_status(125).stderr();
    let run_id = stderr.split("`alibi logs ").nth(1).and_then(|text| text.split('`').next());
    let log = test_env.run_alibi(&["logs", run_id.expect(&stderr)]).assert_status(0).stdout();
    for expected in expected_texts {
        assert!(log.contains(expected), "{expected:?} is not in the log:\n{log}");
    }
}

fn log_has_start_phases_and_no_secret(test_env: &TestEnvironment) {
    const SECRET: &str = "dummy-7f3a9c51e2b84d60-secret";
    let origin = OriginServer::with_ok_response();
    test_env.write_manifest(&format!(
        "capabilities = ['shell']\nenv.PRIVATE.host = 'PRIVATE'\n[[network]]\nhost = 'api.test'\nport = 80\n\
         upstream = '{}'\nallow = ['GET /*']\ncredential = 'token'\n[credentials.token]\nenv = 'TOKEN'",
        origin.address
    ));
    let script = r#"wget -qO- --header "Authorization: $TOKEN" "http://api.test/a?key=$PRIVATE""#;
    let output = test_env
        .create_alibi_command(&["run", "--approve", "--", "sh", "-c", script])
        .envs([("ALIBI_LOG", "trace"), ("TOKEN", SECRET), ("PRIVATE", "private-value")])
        .run_to_completion()
        .assert_status(0);
    assert_eq!(output.stdout(), "ok");

    let stored_log = test_env.run_alibi(&["logs", "last"]).assert_status(0).stdout();
    for log in [output.stderr(), stored_log] {
        for expected in ["prepare_run", "launch_run", "ended after", "gateway: "] {
            assert!(log.contains(expected), "{expected:?} is not in the log:\n{log}");
        }
        assert!(!log.contains(SECRET) && !log.contains("private-value"), "{log}");
    }
    test_env.run_alibi(&["rm", "last"]).assert_status(0);
    assert_eq!(test_env.run_on_host("ls $ALIBI_HOME/logs"), "");
}

fn failed_qemu_start_is_explained_by_its_log(test_env: &TestEnvironment) {
    let script = "#!/bin/sh\n[ $1 != -nodefaults ] || set -- \"$@\" -device absent-device\nexec qemu-system-x86_64 \"$@\"\n";
    let failure = test_env
        .create_alibi_command(&["run", "--backend", "qemu", "--cold", "true"])
        .env("ALIBI_QEMU", test_env.write_file("../qemu", script))
        .run_to_completion();
    let expected_texts = ["-nodefaults", "'absent-device' is not a valid device model name"];
    assert_log_contains(test_env, failure, &expected_texts);
}

fn failed_firecracker_start_is_explained_by_its_log(test_env: &TestEnvironment) {
    let script = "#!/bin/sh\n[ $1 = --version ] && exec echo Firecracker v1.16.0\necho simulated KVM error >&2\nexit 1\n";
    let failure = test_env
        .create_alibi_command(&["run", "--backend", "firecracker", "--cold", "true"])
        .env("ALIBI_FIRECRACKER", test_env.write_file("../firecracker", script))
        .run_to_completion();
    // Without KVM, the start fails before Firecracker runs.
    assert_log_contains(test_env, failure, &["Firecracker", "KVM"]);
}

fn failed_host_start_is_explained_by_its_log(test_env: &TestEnvironment) {
    run_without_syscalls(&[libc::SYS_pivot_root], || {
        let failure = test_env.run_alibi(&["run", "true"]);
        assert_log_contains(test_env, failure, &["cannot pivot", "ENOSYS"]);
    });
}

fn invalid_log_filter_is_an_error(test_env: &TestEnvironment) {
    let mut command = test_env.create_alibi_command(&["ls"]);
    let stderr =
        command.env("ALIBI_LOG", "alibi=loud").run_to_completion().assert_status(2).stderr();
    assert!(stderr.contains("ALIBI_LOG") && stderr.contains("`debug`"), "{stderr}");
}
