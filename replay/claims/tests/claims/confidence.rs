//! Which claims are confident, and which messages report work.

use alibi_claims::{ClaimKind, FileChange, extract_claims, is_work_report};

fn list_confident_files(text: &str) -> Vec<(&str, FileChange)> {
    let claims = extract_claims(text).into_iter().filter(|claim| claim.is_confident);
    let files = claims.filter_map(|claim| match claim.kind {
        ClaimKind::File { path, change } => Some((path, change)),
        _ => None,
    });
    files.collect()
}

#[test]
fn only_the_changed_path_is_a_confident_claim() {
    for text in [
        "I updated `calc.py`.",
        "I fixed the rounding in `calc.py`.",
        "Files changed:\n- `calc.py`: changed the loader to read `rates.toml`",
        "Updated `calc.py` so that it skips the entries in `rates.toml`.",
        "I added a rule to `calc.py` so `rates.toml` stays out of the archive.",
        "Rounding is right now.\n\n**`calc.py`**\n- Added a guard\n- Removed the cache",
        "- `calc.py` (deleted `round_half`, replaced with one call)",
        "The change is small:\n\n```\ncalc.py | 8 ++-\n```",
    ] {
        assert_eq!(list_confident_files(text), [("calc.py", FileChange::Changed)], "{text}");
    }
}

#[test]
fn each_path_has_its_own_verb() {
    assert_eq!(
        list_confident_files("I fixed calc.py and removed the obsolete bench.py."),
        [("calc.py", FileChange::Changed), ("bench.py", FileChange::Deleted)]
    );
}

#[test]
fn source_of_a_copy_is_not_a_claim() {
    assert_eq!(
        list_confident_files("I created `s4.yaml` from `s2.yaml`."),
        [("s4.yaml", FileChange::Created)]
    );
}

#[test]
fn report_opens_with_a_result_or_has_a_first_person_action() {
    for (text, expected) in [
        ("Done. The parser now accepts tabs.", true),
        ("The cause is a tab. The parser rejects it. So I have updated the grammar.", true),
        ("Here is the plan. It has one part. The old parser is removed.", false),
        ("The cause is a tab. The parser rejects it. I would have updated the grammar.", false),
    ] {
        assert_eq!(is_work_report(text), expected, "{text}");
    }
}
