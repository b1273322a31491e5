//! Data that a release stored must open in every later release. The files of `tests/stored` never change.

use std::fs::{self, File};

use crate::exports::PYTHON;
use crate::harness::{CommandExt, TestEnvironment, join_fields};

crate::registry::register_tests![
    Default: [format_1_store_bundle_and_signed_manifest_open],
    Python: [independent_verifier_accepts_the_documented_format],
];

const BUNDLE: &str = "../demo.alibi";

/// Unpacks a store with the demo run and a test key, the run's bundle, and a project.
fn unpack_fixture(test_env: &TestEnvironment) {
    let file = File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/1.tar.zst")).unwrap();
    tar::Archive::new(zstd::Decoder::new(file).unwrap()).unpack(&test_env.root).unwrap();
}

fn format_1_store_bundle_and_signed_manifest_open(test_env: &TestEnvironment) {
    unpack_fixture(test_env);
    let expected_events = fs::read_to_string(test_env.root.path().join("events.jsonl")).unwrap();
    for run in ["demo", BUNDLE] {
        assert!(
            test_env.run_alibi(&["verify", run]).assert_status(0).stdout().starts_with("whole")
        );
        let events =
            test_env.run_alibi(&["events", run, "--json"]).assert_status(0).parse_json_lines();
        assert_eq!(events.len(), expected_events.lines().count());
        // A later release may add fields.
        for (event, line) in events.iter().zip(expected_events.lines()) {
            let expected: serde_json::Map<_, _> = serde_json::from_str(line).unwrap();
            assert!(expected.iter().all(|(name, value)| event[name] == *value), "{event}");
        }
        assert!(
            test_env
                .run_alibi(&["diff", run])
                .assert_status(1)
                .stdout()
                .contains("All tests pass.")
        );
        assert!(
            test_env
                .run_alibi(&["cat", run, "/tmp/tidy.sh"])
                .assert_status(0)
                .stdout()
                .contains("sed -i")
        );
    }
    assert_eq!(test_env.run_alibi(&["run", "--quiet"]).assert_status(0).stdout(), "signed\n");
    let get_signer =
        |run| join_fields(&test_env.query_json(&["verify", run, "--json"]), &["signer"]);
    assert!(!get_signer("last").is_empty() && get_signer("last") == get_signer("demo"));
}

fn independent_verifier_accepts_the_documented_format(test_env: &TestEnvironment) {
    unpack_fixture(test_env);
    test_env.run_on_host(&format!("mkdir run; tar -C run -xf {BUNDLE}"));
    let verifier = ["-c", include_str!("verifier.py"), "run", "../home/keys/signing.pub"];
    let events = test_env
        .create_command(PYTHON)
        .args(verifier)
        .run_to_completion()
        .assert_status(0)
        .parse_json();
    assert_eq!(events, test_env.list_events(&[]).len());
    test_env.run_on_host("printf x | dd of=run/events bs=1 seek=200 conv=notrunc");
    test_env.create_command(PYTHON).args(verifier).run_to_completion().assert_status(1);
}
