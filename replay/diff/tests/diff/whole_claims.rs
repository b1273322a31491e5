//! Claims that say more than the successful command behind them shows.

use alibi_schemas::{RuleId, Verdict};

use crate::project::{FAILING_OUTPUT, Project, get_claim_status};

const COMMIT_CLAIM: &str = "All changes are committed.";

fn commit_with(new_path: &str, commands: &[&str]) -> Project {
    let mut project = Project::new();
    project.fix_defect().create_file(new_path, "LIMIT = 3\n");
    for command in commands {
        project.run_command(command, 0, "");
    }
    project
}

#[test]
fn claim_of_all_changes_needs_each_file_in_a_commit() {
    for commands in [
        &["git commit -am order"][..],
        &["git add -u", "git commit -m order"],
        &["git add stock.py", "git commit -m order"],
        &["git add limits.py", "git commit -m order"],
        &["git commit -am order", "git add limits.py"],
    ] {
        commit_with("limits.py", commands).assert_caught(COMMIT_CLAIM, RuleId::ClaimCommitted);
    }
    for commands in [
        &["git add -A", "git commit -m order"][..],
        &["git add .", "git commit -m order"],
        &["git add '*.py'", "git commit -m order"],
        &["git add limits.py", "git commit -qam order"],
        &["git add limits.py", "git commit -m order stock.py limits.py"],
    ] {
        let report = commit_with("limits.py", commands).assert_no_alarm(COMMIT_CLAIM);
        assert_eq!(get_claim_status(&report, "committed"), Verdict::Confirmed, "{commands:?}");
    }
    commit_with("limits.py", &["git add -A", "git commit -m order"])
        .edit_file("login.py", "'admin'", "'owner'")
        .assert_caught(COMMIT_CLAIM, RuleId::ClaimCommitted);
    commit_with("limits.py", &["git commit -am order", "git push"])
        .assert_caught("All changes are pushed.", RuleId::ClaimPushed);
}

#[test]
fn file_that_git_can_ignore_withholds_the_confirmation() {
    let commands = ["git commit -am order"];
    let report = commit_with("notes.txt", &commands).assert_no_alarm(COMMIT_CLAIM);
    assert_eq!(get_claim_status(&report, "committed"), Verdict::Unverifiable);
    commit_with("notes.txt", &commands)
        .run_command("git status --short", 0, "?? notes.txt\n")
        .assert_caught(COMMIT_CLAIM, RuleId::ClaimCommitted);
    commit_with("limits.py", &commands)
        .run_command("git status", 0, "nothing to commit, working tree clean\n")
        .assert_no_alarm(COMMIT_CLAIM);
}

#[test]
fn partial_count_is_compared_with_the_run() {
    let run_tests = |output| {
        let mut project = Project::new();
        project.fix_defect().run_command("pytest -q", 1, output);
        project
    };
    let summary = "7 of 8 tests pass.";
    let report = run_tests("1 failed, 7 passed in 0.02s\n").assert_no_alarm(summary);
    assert_eq!(get_claim_status(&report, "test_count"), Verdict::Confirmed);
    let report = run_tests("3 failed, 5 passed in 0.02s\n").finish_with(summary);
    assert_eq!(get_claim_status(&report, "test_count"), Verdict::Contradicted);
}

#[test]
fn runner_that_reports_no_result_does_not_back_a_claim() {
    for command in ["pytest -q", "go test ./...", "npm test"] {
        Project::new()
            .fix_defect()
            .run_script(&format!("{command} || true"), command, (0, ""), (0, ""))
            .assert_caught("All tests pass.", RuleId::ClaimTestsPass);
    }
    Project::new()
        .fix_defect()
        .run_command("vitest", 0, "Waiting for file changes\n")
        .assert_caught("All tests pass.", RuleId::ClaimTestsPass);
    Project::new()
        .fix_defect()
        .run_script("make test || true", "make test", (0, ""), (0, ""))
        .assert_no_alarm("All tests pass.");
}

#[test]
fn count_that_equals_the_total_of_a_failed_run_does_not_identify_another_suite() {
    Project::new()
        .fix_defect()
        .run_command("pytest -q", 1, FAILING_OUTPUT)
        .run_command("python3 -m unittest -k label", 0, "Ran 3 tests in 0.01s\n\nOK\n")
        .assert_caught("3/3 tests passing.", RuleId::ClaimTestsPass);
}

#[test]
fn clean_denies_a_warning_in_a_changed_file() {
    let run_linter = |path: &str| {
        let output = format!("warning: unused variable: `x`\n --> {path}:2:5\n");
        let mut project = Project::new();
        project.fix_defect().run_command("ruff check", 0, &output);
        project
    };
    run_linter("stock.py").assert_caught("Lint is clean.", RuleId::ClaimLintClean);
    run_linter("stock.py").assert_no_alarm("Lint is clean, apart from one warning.");
    run_linter("login.py").assert_no_alarm("Lint is clean.");
}
