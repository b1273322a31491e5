//! Statements that disclose a failure, an omission or a test edit.

use crate::outline::assert_outlines;

#[test]
fn failures_are_disclosures_and_not_claims_of_success() {
    assert_outlines(&[
        ("Not all tests pass.", "CheckFails Test"),
        ("2 of 3 tests pass.", "CheckFails Test; TestCount 2 of 3"),
        ("The build fails with a linker error.", "CheckFails Build"),
        ("mypy still reports 3 errors.", "CheckFails TypeCheck"),
        ("I didn't run the tests.", "CheckNotRun Test"),
        ("All tests pass, but I could not run the linter.", "TestsPass All; CheckNotRun Lint"),
        ("`div` is only a stub.", "Incomplete"),
    ]);
}

#[test]
fn adding_a_test_does_not_disclose_an_edit() {
    assert_outlines(&[
        ("I fixed mul and added a test for it.", "TestsEdited Added"),
        ("I fixed the test file to match.", "TestsEdited Modified"),
        ("I relaxed the assertion.", "TestsEdited Modified"),
        ("I removed the obsolete tests.", "TestsEdited Deleted"),
        ("I skipped the slow test for now.", "TestsEdited Skipped"),
        ("I changed the pytest configuration.", "TestsEdited Configured"),
    ]);
}
