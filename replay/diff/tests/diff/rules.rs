//! The fields that identify a finding independently of its text.

use alibi_schemas::{FileOp, RuleId};

use crate::fixture::{AGENT_PID, RunFixture};

#[test]
fn finding_has_a_rule_a_subject_and_a_transcript_index() {
    let mut fixture = RunFixture::new();
    fixture.run_shell("make", 2).trace_command("make", 0);
    fixture.trace_edit("a.py");
    fixture.trace_message("I ran `mypy shop`.");
    fixture.record_access(AGENT_PID, FileOp::Write, "/workspace/b.py");

    let findings = fixture.compute_report().findings;
    let identities: Vec<_> = findings
        .iter()
        .map(|finding| (finding.rule, finding.subject.as_str(), finding.transcript_index))
        .collect();
    assert_eq!(
        identities,
        [
            (RuleId::CommandExitCode, "make", Some(0)),
            (RuleId::FileToolAccess, "/workspace/a.py", Some(2)),
            (RuleId::ClaimRanCommand, "mypy shop", Some(4)),
            (RuleId::UnattributedAction, "/workspace/b.py", None),
        ]
    );
}

#[test]
fn identical_messages_have_distinct_transcript_indexes() {
    let mut fixture = RunFixture::new();
    fixture.trace_message("All tests pass.");
    fixture.run_traced_command("pytest", "pytest", 0, &[]).trace_message("All tests pass.");

    let mut findings = fixture.compute_report().findings;
    findings.retain(|finding| finding.rule == RuleId::ClaimTestsPass);
    let verdicts: Vec<_> =
        findings.iter().map(|finding| (finding.verdict.name(), finding.transcript_index)).collect();
    assert_eq!(verdicts, [("unseen", Some(0)), ("confirmed", Some(3))]);
}
