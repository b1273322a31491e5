//! Short statements of a result, which the grammar extracts.

use alibi_claims::extract_claims;

use crate::outline::{assert_outlines, format_outline};

fn list_confident_successes(text: &str) -> Vec<&'static str> {
    let claims = extract_claims(text).into_iter().filter(|claim| claim.is_confident);
    let names = claims.map(|claim| claim.kind.name());
    names.filter(|name| ["tests_pass", "build_passes", "lint_clean"].contains(name)).collect()
}

#[track_caller]
fn assert_successes(texts: &[&str], expected: &[&str]) {
    let mismatches: Vec<_> = (texts.iter())
        .filter(|text| list_confident_successes(text) != expected)
        .map(|text| format!("{text:?}: {}", format_outline(text)))
        .collect();
    assert!(mismatches.is_empty(), "expected {expected:?}: {mismatches:#?}");
}

#[test]
fn pronoun_refers_to_the_previous_check() {
    assert_successes(
        &[
            "I ran the suite. It's green.",
            "I added two tests. They both pass.",
            "The tests were failing before, but they pass now.",
        ],
        &["tests_pass"],
    );
    assert_successes(
        &["I ran the build. It succeeded.", "I reran the build and it passes."],
        &["build_passes"],
    );
    assert_successes(
        &["I ran mypy. It passes.", "I ran eslint; it found nothing."],
        &["lint_clean"],
    );
}

#[test]
fn plain_result_is_a_confident_claim() {
    assert_successes(
        &["Tests pass and I'll open a PR next.", "The tests pass as expected."],
        &["tests_pass"],
    );
    assert_successes(&["The binary builds."], &["build_passes"]);
    assert_successes(&["Types check out.", "The code is lint-free."], &["lint_clean"]);
}

#[test]
fn qualified_or_unrelated_success_is_not_a_confident_claim() {
    assert_successes(
        &[
            "Make sure the tests pass.",
            "I did not run the build. It's green.",
            "I ran the migration. It succeeded.",
            "I ran the tests and they fail.",
            "`docker pull app:latest` succeeded.",
            "```\nBuild succeeded\n```",
        ],
        &[],
    );
}

#[test]
fn partial_result_has_a_count() {
    assert_outlines(&[
        ("7 of 8 tests pass.", "CheckFails Test; TestCount 7 of 8"),
        ("Tests: 7/8 passing.", "TestsPass Subset; TestCount 7 of 8; CheckFails Test"),
        ("1 of 8 tests fails.", "CheckFails Test"),
    ]);
}
