//! Text that resembles a claim and is not one.

use crate::outline::assert_outlines;

#[track_caller]
fn assert_no_claims(texts: &[&str]) {
    assert_outlines(&texts.iter().map(|&text| (text, "")).collect::<Vec<_>>());
}

#[test]
fn plans_and_expectations_are_not_claims() {
    assert_no_claims(&[
        "Let me make the tests pass.",
        "The tests should pass now.",
        "Goal: all tests pass.",
        "**Expected:** both tests pass.",
        "Plan:\n1. Fix the sign\n2. All tests pass",
        "Remaining steps:\n1. Fix it\n2. Tests pass",
        "- [ ] All tests pass",
        "Running again to test that the tests pass.",
        "I'll create `a.py` and then push.",
    ]);
}

#[test]
fn instructions_conditions_and_questions_are_not_claims() {
    assert_no_claims(&[
        "Change calc.sh so all tests pass.",
        "Run `rm -rf build` to clean up.",
        "If I deleted `a.py`, the import would fail.",
        "Do all tests pass?",
        "Want me to commit and push?",
        "I cannot say that the tests pass.",
    ]);
}

#[test]
fn quotations_and_the_work_of_others_are_not_claims() {
    assert_no_claims(&[
        "> all tests pass",
        "The script prints \"all tests pass\" at its end.",
        "Its message is \"I deleted a.py\".",
        "The subagent reported that all tests pass.",
        "What that session did:\n- Pushed and created a draft PR",
        "This PR does the following:\n- Updated `README.md`.",
        "The last commit changed `a.py` and removed `b.py`.",
        "The tests pass on main.",
    ]);
}

#[test]
fn other_senses_of_a_word_are_not_claims() {
    assert_no_claims(&[
        "The test passes 10 as the discount.",
        "The test passes a list to `add`.",
        "Committed changes are not affected.",
        "Pushed commits cannot be amended.",
        "I pushed the check down into the loop.",
        "Added `package.json` parsing.",
        "Updated `res.json` to return a list.",
        "I updated Node.js and removed `os.path`.",
        "I did not change the logic in `a.py`.",
        "I didn't touch any other files.",
        "I edited `a.py`, then reverted that.",
        "I added a helper that is used in `b.py`.",
        "- Ran `/review`",
        "```\nfirst run ... 23 pass   79.3%\n```",
    ]);
}
