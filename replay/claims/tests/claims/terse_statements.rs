//! Short statements in the wordings that agents use, from `terse_statements.txt`.

use std::collections::BTreeSet;

use alibi_claims::classifier::Label;
use alibi_claims::extract_claims;

/// A `[kind ...]` line lists the confident claims of each line below it.
#[test]
fn each_statement_has_exactly_its_claims() {
    let mut expected = BTreeSet::new();
    let mut mismatches = Vec::new();
    for line in include_str!("terse_statements.txt").lines() {
        if let Some(header) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            expected = header.split_whitespace().collect();
            continue;
        }
        let claims = extract_claims(line).into_iter().filter(|claim| claim.is_confident);
        let names = claims.map(|claim| claim.kind.name());
        let actual: BTreeSet<_> =
            names.filter(|name| Label::iter_summary_kinds().any(|kind| kind == *name)).collect();
        if actual != expected {
            mismatches.push(format!("{line:?}: expected {expected:?}, got {actual:?}"));
        }
    }
    assert!(mismatches.is_empty(), "\n{}", mismatches.join("\n"));
}
