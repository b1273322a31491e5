//! A compact notation for expected claims.

use alibi_claims::{ClaimKind, extract_claims};

/// Formats the claims of `text` as words, such as `File a.py Changed; TestsPass All`.
pub fn format_outline(text: &str) -> String {
    let kinds: Vec<_> = extract_claims(text).iter().map(|claim| format_kind(&claim.kind)).collect();
    kinds.join("; ")
}

fn format_kind(kind: &ClaimKind) -> String {
    if let ClaimKind::TestCount(counts) = kind {
        let others = [("failed", counts.failed), ("skipped", counts.skipped), ("of", counts.total)];
        let others = others.iter().filter_map(|&(name, count)| Some(format!(" {name} {}", count?)));
        return format!("TestCount {}{}", counts.passed, String::from_iter(others));
    }
    const FIELD_NAMES: &str = "scope: check: tool: hash: message: path: change: command: output: \
                               value: unit: edit: Some None";
    let text = format!("{kind:?}").replace(['"', '(', ')', '{', '}', '[', ']', ','], " ");
    let is_value = |word: &&str| !FIELD_NAMES.split(' ').any(|name| name == *word);
    text.split_whitespace().filter(is_value).collect::<Vec<_>>().join(" ")
}

/// Asserts the outline of each text in `cases`, and reports every mismatch.
#[track_caller]
pub fn assert_outlines(cases: &[(&str, &str)]) {
    let mismatches: Vec<_> = cases
        .iter()
        .map(|&(text, expected)| (text, expected, format_outline(text)))
        .filter(|(_, expected, actual)| expected != actual)
        .map(|(text, expected, actual)| format!("{text:?}: expected `{expected}`, got `{actual}`"))
        .collect();
    assert!(mismatches.is_empty(), "\n{}", mismatches.join("\n"));
}
