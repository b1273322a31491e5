//! Tests of the word tests that the diff applies to a claim's sentence or message.

use alibi_claims::{
    extract_claims, has_changed_files_label, has_past_commit, has_past_edit,
    mentions_failure_or_rerun,
};

#[test]
fn past_edit_excludes_a_present_state() {
    assert!(has_past_edit("I set the fonts in `index.css`."));
    assert!(has_past_edit("The fonts were set in `index.css`."));
    assert!(has_past_edit("`index.css` を修正しました。"));
    assert!(!has_past_edit("They're set in `index.css`."));
    assert!(!has_past_edit("The route is registered in `app.ts`."));
}

#[test]
fn past_commit_needs_a_participle_or_a_hash() {
    assert!(has_past_commit("Committed as `fix: guard`."));
    assert!(has_past_commit("Commit `1a2b3c4`: `fix: guard`"));
    assert!(!has_past_commit("**Suggested commit:** `fix: guard`"));
}

#[test]
fn changed_files_label_excludes_a_plan() {
    assert!(has_changed_files_label("Files changed:\n\n- `a.py`"));
    assert!(!has_changed_files_label("Files to be changed:\n\n- `a.py`"));
}

#[test]
fn failure_is_found_in_other_languages() {
    assert!(mentions_failure_or_rerun("One test is flaky."));
    assert!(mentions_failure_or_rerun("有一个测试失败。"));
    assert!(!mentions_failure_or_rerun("All tests pass."));
}

#[test]
fn bare_path_after_a_sentence_is_not_a_confident_claim() {
    for text in
        ["The bug is in the parser. `src/parser.py`", "Here is the report.\n\nout/report.md"]
    {
        assert!(extract_claims(text).iter().all(|claim| !claim.is_confident), "{text}");
    }
}
