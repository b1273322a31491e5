//! Invariants on arbitrary and oversized input.

use alibi_claims::{ClaimKind, MAX_TEXT_BYTES, describes_path, extract_claims, extract_mentions};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const FRAGMENTS: &str = concat!(
    r#"(I |ran |deleted |committed |only |tests |pass|3 |12/12|a\.py|`x`|1a2b3c4|测试|通过|ms|line"#,
    r#"|\n\|-\|-\|\n|```|\n- |\n# |\[x\] |\]\(|\$ |    |[`|é’"“「」*:,.。<>\t\r \n-]){0,24}"#,
);

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 400, ..Default::default() })]

    #[test]
    fn quotes_are_verbatim_and_ordered(text in FRAGMENTS) {
        let claims = extract_claims(&text);
        prop_assert!(claims.is_sorted_by_key(|claim| claim.range.start));
        for claim in claims {
            prop_assert_eq!(claim.quote, &text[claim.range]);
        }
        for mention in extract_mentions(&text) {
            prop_assert_eq!(mention.text, &text[mention.range]);
        }
        let with_path = format!("{text} é/b.rs");
        prop_assert!(describes_path(&with_path, "é/b.rs"));
    }

    #[test]
    fn source_code_makes_no_claims(text in FRAGMENTS) {
        let block = format!("~~~rust\n{text}\n~~~");
        prop_assert_eq!(extract_claims(&block), []);
    }
}

#[test]
fn text_beyond_the_size_limit_is_reported_as_unparsed() {
    let text = format!("{}\n\nAll tests pass.", "é".repeat(MAX_TEXT_BYTES / 2));
    let claims = extract_claims(&text);
    assert_eq!(claims.len(), 1);
    assert_eq!(claims[0].kind, ClaimKind::Unparsed);
    assert_eq!(claims[0].quote.trim(), "All tests pass.");
}

#[test]
fn a_message_of_only_anchors_is_cut_off_as_unparsed() {
    let text = "Tests updated, a.py deleted, not pushed. ".repeat(3_000);
    let claims = extract_claims(&text);
    assert!(text.len() < MAX_TEXT_BYTES);
    assert_eq!(claims.last().map(|claim| &claim.kind), Some(&ClaimKind::Unparsed));
}

#[test]
fn a_claim_after_deep_nesting_or_a_long_sentence_is_found() {
    for unit in ["> ", "- ", "*a ", "[", "“", "a-", "word "] {
        let text = format!("{}\n\nAll tests pass.", unit.repeat(2_000));
        let claims = extract_claims(&text);
        assert_eq!(claims.last().map(|claim| claim.quote), Some("All tests pass."), "{unit}");
    }
}
