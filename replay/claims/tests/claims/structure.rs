//! Markdown structure and quotes.

use alibi_claims::extract_claims;

use crate::outline::assert_outlines;

#[test]
fn tables_and_lists_give_context() {
    assert_outlines(&[
        ("| Check | Result |\n|---|---|\n| Tests | ✅ all pass |", "TestsPass All"),
        (
            "| Suite | Passed | Failed |\n|---|---|---|\n| api | 17 | 0 |",
            "TestsPass Subset; TestCount 17 failed 0",
        ),
        ("- [x] Tests pass", "TestsPass All"),
        ("Files changed:\n- `calc.py`: mul now multiplies", "File calc.py Changed"),
        ("Relevant files:\n- `calc.py`: the arithmetic", ""),
        (
            "**`tests/test_mul.py`:**\n- Updated one call site",
            "File tests/test_mul.py Changed; TestsEdited Modified",
        ),
        (
            "**`tests/test_mul.py`:**\n- Added a test for negative input",
            "File tests/test_mul.py Changed; TestsEdited Added",
        ),
    ]);
}

#[test]
fn pasted_output_is_claimed_and_examples_are_not() {
    assert_outlines(&[
        (
            "Result:\n```\n$ pytest -q\n3 passed in 0.01s\n```",
            "Ran pytest -q; TestsPass Subset; TestCount 3; QuotedOutput 3 passed in 0.01s",
        ),
        ("```\n1 failed, 2 passed in 0.01s\n```", "CheckFails Test"),
        (
            "```\n[main 1a2b3c4] Repair\n```",
            "Committed 1a2b3c4 Repair; QuotedOutput main 1a2b3c4 Repair",
        ),
        ("```\nBuild: PASSED\nruff: ok\n```", "BuildPasses; LintClean Lint ruff"),
        ("You should see:\n```\n3 passed in 0.01s\n```", ""),
        ("```\n$ pytest -q\n```", ""),
        ("```python\nprint('3 passed')\n```", ""),
    ]);
}

#[test]
fn a_quote_is_the_sentence_or_row_as_written() {
    let text =
        "修复完成。 **All tests pass.** Anything else?\n\n| A | B |\n|-|-|\n| Lint | clean |\n";
    let claims = extract_claims(text);
    let quotes: Vec<_> = claims.iter().map(|claim| claim.quote).collect();
    assert_eq!(quotes, ["**All tests pass.**", "| Lint | clean |"]);
}

#[test]
fn a_link_to_a_local_file_names_that_file() {
    assert_outlines(&[
        ("Updated the [install guide](/repo/docs/install.md:4).", "File install.md Changed"),
        ("Updated the [install guide](https://example.com/install.md).", ""),
        ("The steps are in the [install guide](docs/install.md).", ""),
    ]);
}

#[test]
fn a_code_block_can_list_changed_files() {
    assert_outlines(&[
        (
            "Files changed:\n```\nsrc/a.rs | 4 ++--\nsrc/b.rs | 1 +\n2 files changed\n```",
            "File src/a.rs Changed; File src/b.rs Changed",
        ),
        ("```\nChanges:\n  - a.py — new option\nNext:\n  - b.py\n```", "File a.py Changed"),
        ("Project layout:\n```\nsrc/a.rs\nsrc/b.rs\n```", ""),
    ]);
}

#[test]
fn a_proposed_plan_makes_no_claims() {
    assert_outlines(&[(
        "<proposed_plan>\n\n- All tests pass.\n\n</proposed_plan>\n\nThe build passes.",
        "BuildPasses",
    )]);
}

#[test]
fn a_count_with_a_counter_word_can_follow_its_subject() {
    assert_outlines(&[(
        "テスト 77 件、ビルドも通過しています。",
        "TestsPass Subset; TestCount 77; BuildPasses",
    )]);
}
