use proptest::prelude::*;
use serde_json::json;

use super::comparison::{compare_body_leaves, compare_request_bodies};
use super::substitution::SubstitutionTable;

fn compare_outputs(original: &str, rerun: &str) -> Option<bool> {
    let [original, rerun] = [original, rerun].map(|output| {
        let messages =
            json!([{"role": "assistant", "content": "x"}, {"role": "tool", "content": output}]);
        json!({"messages": messages}).to_string()
    });
    compare_request_bodies(original.as_bytes(), rerun.as_bytes()).map(|it| it.is_numeric)
}

#[test]
fn every_leaf_of_a_non_model_body_is_compared() {
    for (original, rerun, expected) in [
        (r#"{"role":"viewer"}"#, r#"{"role":"admin"}"#, Some(r#".role="admin""#)),
        (r#"[{"dry_run":true}]"#, r#"[{"dry_run":false}]"#, Some("[0].dry_run=false")),
        ("role=viewer", "role=admin", Some(r#"[0]="role=admin""#)),
        (r#"{"a":1,"b":"2026-01-01"}"#, r#"{"b":"2026-01-02","a":1}"#, None),
    ] {
        let leaves = compare_body_leaves(original.as_bytes(), rerun.as_bytes());
        assert_eq!(leaves.as_ref().map(|[_, leaf]| leaf.as_str()), expected);
    }
}

#[test]
fn text_after_the_matching_limit_is_compared() {
    let prefix = format!("{}\n", " ".repeat(300 << 10));
    assert_eq!(compare_outputs(&format!("{prefix}pass"), &format!("{prefix}fail")), Some(false));
}

#[test]
fn times_identifiers_and_line_order_are_no_difference() {
    for (original, rerun) in [
        ("Ran 3 tests in 0.002s", "Ran 3 tests in 1.310s"),
        ("real 0m1.20s, 15 ms", "real 1m0.01s, 230 ms"),
        ("[main 1a2b3c4] Fix", "[main f00d123] Fix"),
        ("-rw-r--r-- 1 agent 12 Jan  9 03:15 a", "-rw-r--r-- 1 agent 12 Feb 10 14:00 a"),
        ("Today's date is 2027-01-09.", "Today's date is 2027-03-01."),
        ("wrote /tmp/tmp.aBcDeFgH/out.txt", "wrote /tmp/tmp.QrStUvWx/out.txt"),
        ("running with ID: bqwertyui", "running with ID: b7x2k9aa1"),
        (
            r#"{"session_id":4711,"wall_time_seconds":0.5}"#,
            r#"{"session_id":93,"wall_time_seconds":1.25}"#,
        ),
        ("create_time: 1799467034.0993862", "create_time: 1799467040.13"),
        ("[main deadbee] Fix", "[main f00d123] Fix"),
        ("a.py\nb.py", "b.py\na.py"),
    ] {
        assert_eq!(compare_outputs(original, rerun), None, "{original}");
    }
}

#[test]
fn other_words_and_numbers_are_differences() {
    assert_eq!(compare_outputs("3 passed", "3 failed"), Some(false));
    assert_eq!(compare_outputs("ok", "ok\nok"), Some(false));
    assert_eq!(compare_outputs("3 passed", "2 passed"), Some(true));
    assert_eq!(compare_outputs("total 1.5", "total 2.5"), Some(true));
}

#[test]
fn an_identifier_that_only_moved_is_not_substituted() {
    let mut table = SubstitutionTable::default();
    table.add_identifiers("test001.py\ntest002.py", "test002.py\ntest001.py");
    assert!(table.apply_to_body(&mut br#"{"text":"cat test001.py"}"#.to_vec()).is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: prop::test_runner::RngSeed::Fixed(22),
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_identifier_is_substituted_across_any_deltas(delta_length in 1..40_usize, new in "[a-f][0-9][a-f0-9]{5,20}") {
        let mut table = SubstitutionTable::default();
        table.add_identifiers("commit 9z8y7x6 done", &format!("commit {new} done"));
        let command = "git show 9z8y7x6 && echo 9z8y7x6a 9z8y7x6";
        let deltas = command.as_bytes().chunks(delta_length).map(String::from_utf8_lossy);
        let events = deltas.map(|delta| format!("data: {}\n\n", json!({"index": 0, "delta": delta})));
        let mut body = events.collect::<String>().into_bytes();
        table.apply_to_body(&mut body);
        let body = String::from_utf8(body).unwrap();
        let events = body.lines().filter_map(|line| line.strip_prefix("data: "));
        let events = events.map(|event| serde_json::from_str::<serde_json::Value>(event).unwrap());
        let text: String = events.map(|event| event["delta"].as_str().unwrap().to_owned()).collect();
        prop_assert_eq!(text, format!("git show {new} && echo 9z8y7x6a {new}"));
    }

    #[test]
    fn a_request_equals_itself(body in "\\PC{0,200}") {
        prop_assert_eq!(compare_request_bodies(body.as_bytes(), body.as_bytes()), None);
    }
}
