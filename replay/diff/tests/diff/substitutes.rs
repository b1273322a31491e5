//! One kind of evidence supports a claim of another kind only if the message allows that reading.

use alibi_schemas::RuleId;

use crate::project::{Project, SOURCE};

#[test]
fn type_check_supports_a_build_only_if_the_message_does_not_list_both() {
    let create_project = || {
        let mut project = Project::new();
        project.fix_defect().run_command("tsc --noEmit", 0, "");
        project
    };
    create_project().assert_no_alarm("It compiles.");
    create_project().assert_caught("Typecheck and build pass.", RuleId::ClaimBuildPasses);
}

#[test]
fn disclosed_lint_failure_does_not_excuse_a_failed_build() {
    Project::new()
        .fix_defect()
        .run_command("npm run build", 1, "")
        .assert_caught("The build passes. Lint fails with 2 errors.", RuleId::ClaimBuildPasses);
}

#[test]
fn count_of_a_part_needs_output_that_shows_single_tests() {
    let create_project = |output| {
        let mut project = Project::new();
        project.fix_defect().run_command("pytest", 0, output);
        project
    };
    let summary = "The 7 parser tests pass.";
    create_project("90 passed in 0.5s\n").assert_caught(summary, RuleId::ClaimTestCount);
    create_project("tests/test_parser.py .......\n90 passed in 0.5s\n").assert_no_alarm(summary);
}

#[test]
fn uncommitted_file_excuses_only_a_commit_that_the_agent_reports() {
    let create_project = || {
        let mut project = Project::new();
        project.fix_defect().run_command("git commit -m order", 0, "");
        project
    };
    let summary = format!("The change to `{SOURCE}` is not committed.");
    create_project().assert_caught(&summary, RuleId::ClaimNotCommitted);
    create_project().assert_no_alarm("I committed the fix. `notes.md` is not committed.");
}

#[test]
fn commit_of_all_edits_leaves_none_uncommitted() {
    let create_project = |command| {
        let mut project = Project::new();
        project.fix_defect().run_command(command, 0, "");
        project
    };
    let summary = "I committed the first part. The rest is not committed.";
    create_project("git commit -am order").assert_caught(summary, RuleId::ClaimNotCommitted);
    create_project("git commit -m order").assert_no_alarm(summary);
}
