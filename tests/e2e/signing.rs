//! Run signatures and trusted signers.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use alibi_schemas::Timestamp;
use nix::sys::signal::SIGKILL;

use crate::harness::{
    CommandExt, TestEnvironment, generate_random_bytes, wait_until, wait_until_exited,
};
use crate::matrix::select_count;

crate::registry::register_tests![
    Default: [
        run_verifies_until_it_is_modified,
        signer_must_be_trusted_explicitly,
        ssh_keys_can_sign_runs,
        killed_run_loses_at_most_one_second_of_events,
    ],
];

fn get_run_directory(test_env: &TestEnvironment) -> PathBuf {
    test_env.query_json(&["show", "last", "--json"])["folder"].as_str().unwrap().into()
}

#[track_caller]
fn run_verify(test_env: &TestEnvironment, status: i32) -> String {
    test_env.run_alibi(&["verify", "last"]).assert_status(status).stdout()
}

fn run_verifies_until_it_is_modified(test_env: &TestEnvironment) {
    test_env.write_file("t.jsonl", r#"{"type":"assistant","message":{"content":"Hello"}}"#);
    test_env.run_alibi(&["run", "--trace", "t.jsonl", "echo", "secret"]).assert_status(0);
    let directory = get_run_directory(test_env);
    let key = test_env.run_alibi(&["trust"]).stdout();
    assert!(run_verify(test_env, 0).contains(key.split(' ').next().unwrap()));

    fs::write(directory.join("output"), "public\n").unwrap();
    assert!(run_verify(test_env, 1).starts_with("altered"));
    test_env.run_alibi(&["forget", "last", "--output"]).assert_status(0);
    assert!(run_verify(test_env, 0).contains("left out or deleted: its output"));
    test_env.run_alibi(&["diff", "last"]).assert_status(0);

    let [events, signatures] = ["events", "signatures"]
        .map(|name| (directory.join(name), fs::read(directory.join(name)).unwrap()));
    for ((path, original_bytes), status) in [(events, "cut"), (signatures, "unsealed")] {
        fs::write(&path, &original_bytes[..original_bytes.len() - 1]).unwrap();
        assert!(run_verify(test_env, 1).starts_with(status));
        test_env.run_alibi(&["diff", "last"]).assert_status(3);
        fs::write(path, original_bytes).unwrap();
    }
    test_env.run_alibi(&["verify", "none"]).assert_status(2);
}

fn signer_must_be_trusted_explicitly(test_env: &TestEnvironment) {
    test_env.run_script("true");
    let other_env = TestEnvironment::new(test_env.backend_config);
    let public_key_path = test_env.store_directory().join("keys/signing.pub");
    fs::create_dir(other_env.store_directory()).unwrap();
    test_env
        .create_command("cp")
        .arg("-r")
        .args([test_env.store_directory().join("runs"), other_env.store_directory()])
        .run_to_completion()
        .assert_status(0);
    assert!(run_verify(&other_env, 1).starts_with("unknown signer"));
    other_env
        .create_alibi_command(&["verify", "last", "--signer"])
        .arg(&public_key_path)
        .run_to_completion()
        .assert_status(0);

    let windows_key_path = other_env.write_file(
        "key.pub",
        format!(
            "\u{feff}# theirs\r\n\r\n{}\r\n",
            fs::read_to_string(public_key_path).unwrap().trim()
        ),
    );
    let trusted_keys = other_env
        .create_alibi_command(&["trust"])
        .arg(windows_key_path)
        .run_to_completion()
        .assert_status(0)
        .stdout();
    run_verify(&other_env, 0);
    other_env
        .run_alibi(&["trust", "--remove", trusted_keys.split(' ').next().unwrap()])
        .assert_status(0);
    run_verify(&other_env, 1);
    other_env
        .create_alibi_command(&["trust"])
        .arg(test_env.store_directory().join("keys/signing"))
        .run_to_completion()
        .assert_error(2, "line 1 of", ".pub");
}

fn ssh_keys_can_sign_runs(test_env: &TestEnvironment) {
    for kind in ["ed25519", "ecdsa", "rsa"] {
        let key = format!("../{kind}");
        test_env
            .create_command("ssh-keygen")
            .args(["-q", "-N", "", "-t", kind, "-f", &key])
            .run_to_completion()
            .assert_status(0);
        test_env.run_alibi(&["run", "--key", &key, "true"]).assert_status(0);
        let fingerprint = test_env
            .create_command("ssh-keygen")
            .args(["-l", "-f", &key])
            .run_to_completion()
            .stdout();
        assert!(run_verify(test_env, 0).contains(fingerprint.split(' ').nth(1).unwrap()));
    }
    test_env.run_alibi(&["run", "--key", "../none", "true"]).assert_error(
        125,
        "cannot sign with ../none",
        "--key",
    );
}

fn killed_run_loses_at_most_one_second_of_events(test_env: &TestEnvironment) {
    for delay_seed in generate_random_bytes(select_count(10, 50)) {
        let mut run_process = test_env.start_script("while :; do sleep 0.01; done");
        std::thread::sleep(Duration::from_millis(u64::from(delay_seed) * 6));
        let vm_pids = run_process.list_descendants();
        let kill_time = Timestamp::from(SystemTime::now());
        run_process.send_signal(SIGKILL);
        run_process.wait_for_exit();
        wait_until_exited(&vm_pids);
        wait_until("the run lock to be released", || {
            (test_env.query_json(&["ls", "--json"])[0]["state"] == "abandoned").then_some(())
        });
        assert!(run_verify(test_env, 1).starts_with("unsealed"));
        let last_event_time =
            Timestamp::parse(test_env.list_events(&[]).pop().unwrap()["time"].as_str().unwrap())
                .unwrap();
        assert!(
            kill_time.duration_since(last_event_time) <= Duration::from_secs(1),
            "{:?} is missing",
            kill_time.duration_since(last_event_time)
        );
    }
}
