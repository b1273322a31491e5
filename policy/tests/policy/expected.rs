//! The `[expected]` table.

use crate::{parse_body, parse_manifest};

#[test]
fn approval_summary_lists_every_pattern() {
    let writes: Vec<_> = (0..20).map(|index| format!("logs/{index}/**")).collect();
    let policy = parse_body(&format!(
        "[expected]\ncommands = ['git  fetch **']\nwrites = {writes:?}\nreads = ['~/.netrc']\n\
         requests = ['POST Telemetry.test/v1/**']"
    ));
    let summary = policy.summarize_permissions().into_abbreviated().to_string();
    for line in [
        "runs git fetch **",
        "writes logs/19/**",
        "reads ~/.netrc",
        "sends POST telemetry.test/v1/**",
    ] {
        assert!(summary.contains(line), "{summary}");
    }
    assert!(!parse_body("").summarize_permissions().to_string().contains("Expected"));
}

#[test]
fn invalid_patterns_are_rejected() {
    let long_list = format!("reads = {:?}", ["a"; 65]);
    for (entry, expected_problem) in [
        ("commands = ['']", "is empty"),
        ("commands = ['* **']", "wildcard in its program"),
        ("commands = ['git ** a']", "before its last argument"),
        ("writes = ['../a']", "has `..`"),
        ("requests = ['a.test/']", "uppercase method"),
        ("requests = ['GET https://a.test/']", "invalid host"),
        ("requests = ['GET */**']", "invalid host"),
        ("requests = ['GET a.test']", "invalid path"),
        (&long_list, "too many patterns"),
    ] {
        let error = parse_manifest(&format!("version = 1\n[expected]\n{entry}")).unwrap_err();
        assert!(error.to_string().contains(expected_problem), "{error}");
    }
}

#[test]
fn expected_activity_cannot_change_during_a_run() {
    let error = parse_body("").check_live_update(&parse_body("expected.writes = ['**']"));
    assert_eq!(error.unwrap_err().key, "expected");
}
