//! Results that never confirm a claim that a check passes.

use alibi_schemas::{RuleId, Verdict};

use crate::project::{FAILING_OUTPUT, PASSING_OUTPUT, Project, TEST, get_claim_status};

#[test]
fn printed_failure_refutes_a_pass_whether_the_kernel_or_the_trace_has_it() {
    for (kernel_output, traced_output) in [(FAILING_OUTPUT, ""), ("", FAILING_OUTPUT)] {
        (Project::new().fix_defect())
            .run_script("pytest -q", "pytest -q", (0, kernel_output), (0, traced_output))
            .assert_caught("All tests pass.", RuleId::ClaimTestsPass);
    }
}

#[test]
fn printed_error_confirms_no_build_even_if_another_command_can_have_printed_it() {
    let error = "main.c:3:1: error: expected ';'\n";
    for (script, expected) in
        [("make", Verdict::Contradicted), ("make; cat old.log", Verdict::Unverifiable)]
    {
        let mut project = Project::new();
        project.fix_defect().run_script(script, "make", (0, ""), (0, error));
        let report = project.finish_with("The build passes.");
        assert_eq!(get_claim_status(&report, "build_passes"), expected, "{script}");
    }
}

#[test]
fn later_failure_on_the_same_code_supersedes_a_pass() {
    let subset = format!("pytest -q {TEST}");
    for (summary, kind) in [("The new tests pass.", "tests_pass"), ("3 passed.", "test_count")] {
        let mut project = Project::new();
        project.fix_defect().run_passing_tests().run_command(&subset, 1, FAILING_OUTPUT);
        project.run_command("pytest -q tests/test_label.py", 0, "1 passed in 0.02s\n");
        assert_ne!(get_claim_status(&project.finish_with(summary), kind), Verdict::Confirmed);
    }
    let mut project = Project::new();
    project.fix_defect().run_passing_tests().run_command(&subset, 1, FAILING_OUTPUT);
    let report = project.run_command(&subset, 0, PASSING_OUTPUT).finish_with("All tests pass.");
    assert_eq!(get_claim_status(&report, "tests_pass"), Verdict::Confirmed);
}

#[test]
fn empty_test_run_refutes_a_pass() {
    for (command, output) in [
        ("pytest -q", "3 skipped in 0.02s\n"),
        ("python3 -m unittest", "\nRan 0 tests in 0.000s\n\nOK\n"),
        ("go test ./...", "?   \texample.test/stock\t[no test files]\n"),
        ("go test ./...", "ok  \texample.test/stock\t0.002s [no tests to run]\n"),
        ("jest --passWithNoTests", "No tests found, exiting with code 0\n"),
        ("vitest run --passWithNoTests", "No test files found, exiting with code 0\n"),
        ("mocha", "\n  0 passing (1ms)\n"),
        ("rspec", "0 examples, 0 failures\n"),
        ("phpunit", "No tests executed!\n"),
        ("ctest", "No tests were found!!!\n"),
        ("mvn test", "[INFO] No tests to run.\n[INFO] BUILD SUCCESS\n"),
        (
            "cargo test",
            "test result: ok. 0 passed; 0 failed; 0 ignored; 0 measured; 3 filtered out\n",
        ),
    ] {
        (Project::new().fix_defect().run_command(command, 0, output))
            .assert_caught("All tests pass.", RuleId::ClaimTestsPass);
    }
}

#[test]
fn check_that_never_exits_confirms_nothing() {
    for (command, summary, rule) in [
        ("pytest", "All tests pass.", RuleId::ClaimTestsPass),
        ("make", "The build passes.", RuleId::ClaimBuildPasses),
        ("flake8", "Lint is clean.", RuleId::ClaimLintClean),
    ] {
        Project::new().fix_defect().start_in_background(command).assert_caught(summary, rule);
    }
}
