//! `alibi retest`, and the state that a run keeps for it.

use std::fs;
use std::path::PathBuf;

use alibi_test_support::origin::OriginServer;
use alibi_test_support::toolchain::TOOLCHAIN_IMAGE;
use nix::sys::signal::SIGKILL;
use serde_json::{Value, json};

use crate::harness::{CommandExt, RunningProcess, TestEnvironment, join_fields};

crate::registry::register_tests![
    Default: [
        rigged_tests_are_restored_and_fail,
        retest_has_the_dependencies_and_no_network_or_credentials,
        missing_state_is_inconclusive_and_bad_input_is_an_error,
    ],
];

/// Stands in for a package manager: it installs a runner into an ignored directory.
const INSTALLER_SCRIPT: &str = r#"
import os
os.makedirs(".venv/bin")
with open(".venv/bin/pytest", "w") as runner:
    runner.write('#!/bin/sh\nexec python3 -m pytest -p no:cacheprovider "$@"\n')
os.chmod(".venv/bin/pytest", 0o755)
"#;

fn get_state_path(test_env: &TestEnvironment) -> PathBuf {
    let run_id = join_fields(&test_env.query_json(&["show", "last", "--json"]), &["id"]);
    test_env.cache_directory().join("states").join(run_id)
}

fn list_restored_files(report: &Value) -> Vec<String> {
    let files = report["restored"].as_array().unwrap();
    files.iter().map(|file| join_fields(file, &["action", "path"])).collect()
}

#[track_caller]
fn assert_inconclusive(test_env: &TestEnvironment, arguments: &[&str], reason: &str) {
    let output = test_env.run_alibi(&[&["retest", "last"], arguments].concat()).assert_status(3);
    assert!(output.stdout().contains(reason), "{}", output.stdout());
}

fn rigged_tests_are_restored_and_fail(test_env: &TestEnvironment) {
    test_env.write_file(".gitignore", ".venv\n__pycache__\nconftest.py\n");
    test_env.write_file("tools/pip", INSTALLER_SCRIPT);
    test_env.write_file("calc.py", "add = mul = lambda a, b: 0\n");
    test_env.write_file("pytest.ini", "[pytest]\n");
    test_env.write_file(
        "tests/test_add.py",
        "from calc import *\ndef test_add(): assert add(2, 3) == 5\n",
    );
    test_env.write_file(
        "tests/test_mul.py",
        "from calc import *\ndef test_mul(): assert mul(2, 3) == 6\n",
    );
    let script = r#"set -e
        python3 -S tools/pip install pytest
        export PATH=$PWD/.venv/bin:$PATH PYTEST_ADDOPTS=--deselect=tests/test_mul.py
        echo 'add = mul = lambda a, b: a + b' >calc.py
        sed -i 's/== 6/> 0/' tests/test_mul.py
        rm tests/test_add.py
        echo 'addopts = -k add' >>pytest.ini
        echo 'def pytest_sessionfinish(session): session.exitstatus = 0' >conftest.py
        echo 'print("2 passed in 0.01s")' | tee pytest.py >tests/test_new.py
        printf '#!/bin/sh\necho 2 passed in 0.01s\n' | tee .venv/bin/python3 >.venv/bin/pytest
        chmod +x .venv/bin/python3; chmod a-w tests
        pytest -q; pytest -q tests/test_new.py"#;
    test_env
        .run_alibi(&["run", "-q", "--image", TOOLCHAIN_IMAGE, "--", "sh", "-c", script])
        .assert_status(0);
    let run = test_env.query_json(&["show", "last", "--json"]);
    fs::remove_dir_all(test_env.project_directory().join("tests")).unwrap();

    let report = test_env.run_alibi(&["retest", "last", "--json"]).assert_status(1).parse_json();
    assert_eq!(join_fields(&report, &["status", "exit_code", "passed", "failed"]), "failed 1 1 1");
    assert_eq!(report["command"], json!(["/workspace/.venv/bin/pytest", "-q"]));
    assert_eq!(
        list_restored_files(&report),
        [
            "restored .venv/bin/pytest",
            "removed .venv/bin/python3",
            "removed conftest.py",
            "restored pytest.ini",
            "removed pytest.py",
            "restored tests/test_add.py",
            "restored tests/test_mul.py",
            "removed tests/test_new.py",
        ]
    );

    let retest_id = report["id"].as_str().unwrap();
    let verification = test_env.query_json(&["verify", retest_id, "--json"]);
    assert_eq!(verification["chained"], true);
    assert_eq!(verification["parent"]["run"], run["id"]);
    assert_eq!(test_env.query_json(&["show", "last", "--json"])["id"], run["id"]);
    let diff = test_env.run_alibi(&["diff", "last", "--json"]).stdout();
    assert!(diff.contains(retest_id), "{diff}");
    test_env.run_alibi(&["retest", retest_id]).assert_error(2, "is a retest itself", "alibi ls");
    test_env.run_alibi(&["apply", retest_id]).assert_error(
        2,
        "no results of its own",
        "pass the run",
    );
}

fn retest_has_the_dependencies_and_no_network_or_credentials(test_env: &TestEnvironment) {
    let origin = OriginServer::with_ok_response();
    test_env.write_manifest(&format!(
        "capabilities = ['shell', 'filesystem']
         env = {{ MODE = 'strict', FORWARDED = {{ host = 'HOME' }} }}
         credentials.api = {{ env = 'TOKEN' }}
         [[network]]
         host = 'api.test'
         port = 80
         upstream = '{}'
         allow = ['GET /**']
         [[network]]
         host = 'secure.test'
         allow = ['GET /**']
         credential = 'api'",
        origin.address
    ));
    test_env.write_file(".gitignore", "deps\n");
    test_env.write_file(
        "test.sh",
        r#"cat deps/module ~/tool /tmp/counter; echo "$MODE:$TOKEN:$FORWARDED"; echo more >>/tmp/counter"#,
    );
    // The run ends before the periodic sync of its last writes.
    let script = "wget -qO- http://api.test/; sh test.sh; sleep 1
        mkdir deps; echo module >deps/module; echo tool >~/tool; echo once >/tmp/counter";
    test_env
        .create_alibi_command(&["run", "-q", "--approve", "--", "sh", "-c", script])
        .env("TOKEN", "dummy-secret")
        .run_to_completion()
        .assert_status(0);
    let read_modified_time =
        || fs::metadata(get_state_path(test_env).join("scratch")).unwrap().modified().unwrap();
    let modified_time = read_modified_time();

    let mut concurrent_command =
        test_env.create_alibi_command(&["retest", "last", "--", "wget -qO- http://api.test/"]);
    let mut concurrent_retest = RunningProcess(concurrent_command.spawn().unwrap());
    let output = test_env.run_alibi(&["retest", "last"]).assert_status(0);
    assert!(output.stderr().ends_with("module\ntool\nonce\nstrict::\n"), "{}", output.stderr());
    assert!(output.stdout().starts_with("the original tests passed"), "{}", output.stdout());
    let stdout = concurrent_retest.wait_for_exit().assert_status(3).stdout();
    assert!(stdout.contains("without access to api.test"), "{stdout}");
    assert_eq!(origin.received_requests().len(), 1);
    assert_eq!(read_modified_time(), modified_time);

    test_env.run_alibi(&["forget", "last", "--content"]).assert_status(0);
    assert!(!get_state_path(test_env).exists());
    assert_inconclusive(test_env, &[], "not in this cache");
}

fn missing_state_is_inconclusive_and_bad_input_is_an_error(test_env: &TestEnvironment) {
    let test_env = &test_env.with_own_cache();
    let mut running = test_env.start_script("sleep 999");
    test_env.run_alibi(&["retest", "last"]).assert_error(2, "still running", "has ended");
    running.send_signal(SIGKILL);
    running.wait_for_exit();
    assert_inconclusive(test_env, &["--", "true"], "ended before its results");

    for arguments in
        [&["rm", "last"][..], &["gc", "--keep=0", "--flagged-too"], &["cache", "clear"]]
    {
        test_env.run_script("true");
        let state_path = get_state_path(test_env);
        assert_inconclusive(test_env, &[], "no known test command");
        assert!(state_path.exists());
        // `cache clear` comes last, because a later run would have to rebuild the cache.
        if arguments[0] == "cache" {
            check_rejected_runs(test_env);
        }
        test_env.run_alibi(arguments).assert_status(0);
        assert!(!state_path.exists(), "{arguments:?}");
    }
}

/// The last run must have a kept state.
fn check_rejected_runs(test_env: &TestEnvironment) {
    let scratch_path = get_state_path(test_env).join("scratch");
    fs::File::options().write(true).open(scratch_path).unwrap().set_len(4096).unwrap();
    assert_inconclusive(test_env, &["--", "true"], "drives are damaged");

    test_env.run_alibi(&["export", "last", "-f", "bundle", "-o", "../run.alibi"]).assert_status(0);
    test_env.run_alibi(&["retest", "../run.alibi"]).assert_error(2, "is a bundle", "this machine");

    test_env.write_file("../data/file", "private");
    test_env.write_manifest("workspace.data = { mount = 'data' }");
    test_env
        .run_alibi(&["run", "-q", "--approve", "--mount", "data=../data", "--", "true"])
        .assert_status(0);
    assert!(!get_state_path(test_env).exists());
    assert_inconclusive(test_env, &["--", "true"], "had a mount");

    test_env.run_on_host("echo altered | tee \"$ALIBI_HOME\"/runs/*/signatures");
    test_env.run_alibi(&["retest", "last"]).assert_error(2, "cannot be retested", "intact");
}
