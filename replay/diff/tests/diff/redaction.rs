//! Redaction changes no verdict, and no finding contains a fragment of a credential.

use alibi_schemas::Verdict;
use alibi_secrets::redact_keeping_length;

use crate::fixture::{AGENT_PID, RunFixture};

#[test]
fn redacted_command_matches_redacted_arguments() {
    let token = format!("ghp_{}", "Zq7".repeat(12));
    let header = format!("Authorization: Bearer {token}");
    let url = "https://me:pa$s@example.test/r";
    let redact_text =
        |text: &str| String::from_utf8(redact_keeping_length(text.as_bytes()).into()).unwrap();
    for (command, argument) in [
        (format!("curl '{header}'"), &*header),
        ("curl \"Authorization: Bearer $TOKEN\"".into(), &header),
        (format!("curl '{url}'"), url),
        (r"curl https://me:pa\$s@example.test/r".into(), url),
        ("curl \"https://me:$PASSWORD@example.test/r\"".into(), url),
    ] {
        let argument = redact_text(argument);
        assert!(!argument.contains("Zq7") && !argument.contains("pa$s"));
        let mut fixture = RunFixture::new();
        let report = fixture
            .run_process(AGENT_PID, &["curl", &argument], 0)
            .trace_command(&redact_text(&command), 0)
            .compute_report();
        assert_eq!(report.findings[0].verdict, Verdict::Confirmed, "{command}");
    }
}

#[test]
fn exec_chain_redacts_url_user_info() {
    let mut fixture = RunFixture::new();
    let parent_pid =
        fixture.spawn_process(AGENT_PID, &["deploy", "https://me:hunter2@example.test"]);
    fixture
        .run_process(parent_pid, &["rm", "-r", "/workspace/src"], 0)
        .run_shell("ls", 0)
        .trace_command("ls", 0);
    let findings = format!("{:?}", fixture.compute_report().findings);
    assert!(findings.contains("\"deploy ***:***@example.test\""), "{findings}");
}
