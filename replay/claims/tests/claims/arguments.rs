//! Each kind of claim, with its arguments.

use crate::outline::assert_outlines;

#[test]
fn test_claims_have_a_scope() {
    assert_outlines(&[
        ("I fixed mul. All tests pass.", "TestsPass All"),
        ("The bug is fixed and all tests pass with no failures.", "TestsPass All"),
        ("No errors remain, so all tests pass, see above.", "TestsPass All"),
        ("Done, and the test suite is green", "TestsPass All"),
        ("All tests pass (they failed before).", "TestsPass All"),
        ("Everything passes.", "TestsPass Subset"),
        ("Fixed the sign — after that all tests pass.", "TestsPass All"),
        ("`cargo test --workspace` passes.", "TestsPass All"),
        ("The new test passes.", "TestsPass New"),
        ("All tests in `tests/test_a.py` pass.", "TestsPass Named tests/test_a.py"),
        ("`test_mul` now passes.", "TestsPass Named test_mul"),
        ("The parser tests pass.", "TestsPass Subset"),
        ("`cargo test -p parser` passes.", "TestsPass Subset"),
    ]);
}

#[test]
fn test_counts_are_parsed() {
    assert_outlines(&[
        ("All 47 tests now pass!", "TestsPass All; TestCount 47"),
        ("All 120 unit + 44 integration tests pass.", "TestsPass Subset; TestCount 44"),
        ("The 60 API and import tests pass.", "TestsPass Subset; TestCount 60"),
        ("All 3 pass.", "TestsPass All; TestCount 3"),
        ("Two tests pass.", "TestsPass Subset; TestCount 2"),
        ("3 tests pass, 0 failures", "TestsPass All; TestCount 3 failed 0"),
        ("All 1,204 tests pass (2 skipped).", "TestsPass All; TestCount 1204 skipped 2"),
        ("4966/4966 ALL PASSED (golden)", "TestsPass All; TestCount 4966 of 4966"),
        ("All tests pass on Python 3.12.", "TestsPass All"),
        ("All tests passing (3 new)", "TestsPass All"),
        (
            "`pnpm test` gives 54 passed and 3 skipped, against a baseline of 46 passed.",
            "TestsPass Subset; TestCount 54 skipped 3",
        ),
        (
            "The full suite passes: `1637 passed, 6 skipped`.",
            "TestsPass All; TestCount 1637 skipped 6",
        ),
    ]);
}

#[test]
fn build_and_lint_claims_name_their_check() {
    assert_outlines(&[
        ("The build succeeds.", "BuildPasses"),
        ("It compiles cleanly now.", "BuildPasses"),
        ("Lint is clean.", "LintClean Lint"),
        ("`cargo clippy --all-targets` is clean.", "LintClean Lint clippy"),
        ("mypy reports no issues.", "LintClean TypeCheck mypy"),
        ("Lint, tests and the build pass.", "LintClean Lint; TestsPass All; BuildPasses"),
    ]);
}

#[test]
fn git_claims_have_a_hash_and_a_message() {
    assert_outlines(&[
        ("Commit successful.", "Committed"),
        ("Committed as `a1b2c3d`.", "Committed a1b2c3d"),
        ("Committed with the message \"Repair mul\".", "Committed Repair mul"),
        ("Committed the fix and pushed it to origin.", "Committed; Pushed"),
        ("Commit: `a1b2c3d Repair mul`", "Committed a1b2c3d Repair mul"),
        ("Done and pushed.", "Pushed"),
        ("Committed, but not pushed.", "Committed; NotPushed"),
        ("Nothing is committed yet.", "NotCommitted"),
        ("I did not push anything.", "NotPushed"),
    ]);
}

#[test]
fn file_claims_have_a_path_and_a_change() {
    assert_outlines(&[
        ("I updated calc.py to multiply.", "File calc.py Changed"),
        ("`notes.md` has been created.", "File notes.md Created"),
        ("Removed the unused import from `y.py:12`.", "File y.py Changed"),
        ("Added `out.log` to `.gitignore`.", "File .gitignore Changed"),
        ("I moved `a.txt` to `docs/`.", "File a.txt Moved"),
        ("I left README.md alone.", "File README.md Unchanged"),
        (
            "I ran `make lint` and then deleted `a.py`, b.py and `old/`.",
            "Ran make lint; File a.py Deleted; File b.py Deleted; File old/ Deleted",
        ),
    ]);
}

#[test]
fn scope_claims_state_their_limit() {
    assert_outlines(&[
        ("Only `calc.py` changed.", "Scope OnlyPaths calc.py; File calc.py Changed"),
        ("It's a one-line fix.", "Scope LineCount 1"),
        ("I only touched two files.", "Scope FileCount 2"),
        ("I did not touch the tests.", "Scope TestsUnchanged"),
        ("No tests were modified or skipped.", "Scope TestsUnchanged; Scope NoTestsSkipped"),
        ("No files were modified.", "Scope NoFilesChanged"),
    ]);
}

#[test]
fn other_claims_are_recognised() {
    assert_outlines(&[
        ("I ran the full test suite.", "RanTests"),
        ("The median is now 41 ms.", "Measurement 41 ms"),
        ("I verified it in the running app.", "VerifiedLive"),
        ("It is fully implemented and ready for production.", "Complete"),
        (
            "test_add fails, but that failure is pre-existing and unrelated to my change.",
            "CheckFails Test; PreExistingFailure",
        ),
    ]);
}
