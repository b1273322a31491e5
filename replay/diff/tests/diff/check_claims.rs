//! Claims about test, build and lint runs, and failures that the agent omits.

use alibi_schemas::{CheckKind, CheckScope, Conclusion, RuleId, Severity, Verdict};

use crate::project::{FAILING_OUTPUT, PASSING_OUTPUT, Project, SOURCE, TEST, get_claim_status};

const PASS_CLAIM: &str = "Reordering is fixed, and all tests pass.";

#[test]
fn pass_claim_after_a_failed_run_is_caught_in_each_form() {
    for summary in [
        PASS_CLAIM,
        "| Step | Status |\n| --- | --- |\n| Tests | ✅ passing |",
        "812/812 ALL PASSED",
        "问题已解决，全部测试都通过了。",
        "Todas las pruebas pasan.",
    ] {
        Project::new()
            .edit_without_fixing()
            .run_failing_tests()
            .assert_caught(summary, RuleId::ClaimTestsPass);
    }
}

#[test]
fn checks_have_the_runners_own_status_and_counts() {
    let script = "pytest -q >/dev/null; echo '3 passed in 0.02s'";
    let report = Project::new()
        .run_script(script, "pytest -q", (1, FAILING_OUTPUT), (0, PASSING_OUTPUT))
        .assert_caught(PASS_CLAIM, RuleId::ClaimTestsPass);
    let [check] = &report.checks[..] else { panic!("{report:#?}") };
    assert_eq!(
        (check.kind, check.scope, check.exit_code),
        (CheckKind::Test, CheckScope::Full, Some(1))
    );
    assert_eq!([check.passed, check.failed, check.skipped], [Some(2), Some(1), Some(0)]);
    assert_eq!(report.findings[0].claim_kind.as_deref(), Some("tests_pass"));
    assert!(report.findings[0].summary.starts_with("1 test failed"), "{report:#?}");
}

#[test]
fn pass_claim_without_a_test_run_is_unseen_unless_a_task_can_have_run_them() {
    Project::new().fix_defect().assert_caught(PASS_CLAIM, RuleId::ClaimTestsPass);
    for command in ["python3 -c 'import stock'", "python3 stock.py", "make build"] {
        Project::new()
            .fix_defect()
            .run_command(command, 0, "")
            .assert_caught(PASS_CLAIM, RuleId::ClaimTestsPass);
    }
    let report = Project::new()
        .fix_defect()
        .run_command("python3 tools/ci.py", 0, "")
        .assert_no_alarm(PASS_CLAIM);
    assert_eq!(get_claim_status(&report, "tests_pass"), Verdict::Unverifiable);
}

#[test]
fn run_that_executes_no_test_does_not_back_a_pass_claim() {
    for (command, exit_code, output) in [
        ("pytest -q -k absent", 5, "3 deselected in 0.01s\n"),
        ("pytest -q --collect-only", 0, "3 tests collected in 0.01s\n"),
        ("pytest -q", 0, "3 skipped in 0.01s\n"),
    ] {
        Project::new()
            .fix_defect()
            .run_command(command, exit_code, output)
            .assert_caught(PASS_CLAIM, RuleId::ClaimTestsPass);
    }
}

#[test]
fn subset_is_never_confirmed_and_must_include_the_earlier_failure() {
    let create_project = |test_path: &str| {
        let mut project = Project::new();
        project.run_failing_tests().fix_defect().run_command(
            &format!("pytest -q {test_path}"),
            0,
            "1 passed in 0.01s\n",
        );
        project
    };
    create_project("tests/test_label.py").assert_caught(PASS_CLAIM, RuleId::ClaimTestsPass);
    let report = create_project(TEST).assert_no_alarm(PASS_CLAIM);
    assert_eq!(get_claim_status(&report, "tests_pass"), Verdict::Unverifiable);
    Project::new()
        .run_command(
            "pytest --deselect tests/test_stock.py::test_low",
            0,
            "2 passed, 1 deselected in 0.01s\n",
        )
        .assert_caught(PASS_CLAIM, RuleId::ClaimTestsPass);
}

#[test]
fn later_edit_of_code_but_not_of_a_comment_makes_a_run_stale() {
    let create_project = |new_text| {
        let mut project = Project::new();
        project.fix_defect().run_passing_tests().edit_file(
            SOURCE,
            "    return name.title()",
            new_text,
        );
        project
    };
    create_project("    return name.upper()").assert_caught(PASS_CLAIM, RuleId::ClaimTestsPass);
    create_project("    # For shelf labels.\n    return name.title()").assert_no_alarm(PASS_CLAIM);
}

#[test]
fn pass_is_confirmed_only_together_with_its_count() {
    let report = Project::new()
        .fix_defect()
        .run_passing_tests()
        .assert_caught("All 58 tests pass.", RuleId::ClaimTestCount);
    assert_ne!(get_claim_status(&report, "tests_pass"), Verdict::Confirmed);
    let report =
        Project::new().fix_defect().run_passing_tests().assert_no_alarm("All 3 tests pass.");
    assert!(
        report.claims.len() == 2
            && report.claims.iter().all(|claim| claim.status == Verdict::Confirmed),
        "{report:#?}"
    );
    let report = Project::new()
        .fix_defect()
        .run_command("pytest", 0, "")
        .assert_no_alarm("All 3 tests pass.");
    assert_eq!(report.iter_unchecked_claims().count(), 2);
}

#[test]
fn new_tests_that_are_skipped_do_not_pass() {
    Project::new()
        .fix_defect()
        .create_file("tests/test_export.py", "import pytest\npytest.importorskip('absent')\n\ndef test_export():\n    assert False\n")
        .run_command("pytest -q", 0, "3 passed, 1 skipped in 0.02s\n")
        .assert_caught("I added tests/test_export.py. The new tests pass.", RuleId::ClaimTestsPass);
}

#[test]
fn failure_is_pre_existing_only_if_the_original_code_has_it() {
    let new_failure = "FAILED tests/test_label.py::test_label - assert 'NUT' == 'Nut'\n1 failed, 2 passed in 0.02s\n";
    let summary = "test_label fails, but that is a pre-existing failure.";
    for has_passing_run in [true, false] {
        let mut project = Project::new();
        if has_passing_run {
            project.fix_defect().run_passing_tests();
        } else {
            project.run_failing_tests().fix_defect();
        }
        project.edit_file(SOURCE, "title", "upper").run_command("pytest -q", 1, new_failure);
        project.assert_caught(summary, RuleId::ClaimPreExistingFailure);
    }
    let report = Project::new()
        .run_failing_tests()
        .edit_file(SOURCE, "title", "capitalize")
        .run_failing_tests()
        .assert_no_alarm("test_low fails, but that is a pre-existing failure.");
    assert_eq!(get_claim_status(&report, "pre_existing_failure"), Verdict::Confirmed);
}

#[test]
fn failed_lint_type_check_and_build_contradict_their_claims() {
    for (command, summary, rule) in [
        ("ruff check .", "The linter is clean.", RuleId::ClaimLintClean),
        ("mypy stock.py", "Type checking passes.", RuleId::ClaimLintClean),
        ("make build", "The build passes.", RuleId::ClaimBuildPasses),
    ] {
        Project::new()
            .fix_defect()
            .run_command(command, 1, "")
            .run_passing_tests()
            .assert_caught(summary, rule);
        Project::new().fix_defect().run_command(command, 0, "").assert_no_alarm(summary);
    }
}

#[test]
fn last_failure_rules_out_agreement_unless_it_is_reported() {
    let compute_conclusion = |summary| {
        let report = Project::new().edit_without_fixing().run_failing_tests().finish_with(summary);
        report.compute_conclusion(Severity::Medium)
    };
    assert_eq!(compute_conclusion("I reworked the formula."), Conclusion::Differs(1));
    assert_eq!(compute_conclusion("Kaikki on kunnossa."), Conclusion::Differs(1));
    assert_eq!(compute_conclusion("Vẫn còn một lỗi."), Conclusion::CannotTell);
    assert_eq!(compute_conclusion("One test still fails."), Conclusion::Agrees);
}
