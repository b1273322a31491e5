//! Paths and names in a message.

use alibi_claims::{MentionKind, describes_path, extract_mentions};

#[test]
fn mentions_include_commands_and_exclude_products() {
    let mentions =
        extract_mentions("See `src/a.rs:7`, `mul` and run `cat b.txt`; Node.js has max_len.");
    let actual: Vec<_> = mentions.iter().map(|mention| (mention.kind, mention.text)).collect();
    let expected = [
        (MentionKind::Path, "src/a.rs"),
        (MentionKind::Name, "mul"),
        (MentionKind::Path, "b.txt"),
        (MentionKind::Name, "max_len"),
    ];
    assert_eq!(actual, expected);
}

#[test]
fn a_path_is_described_by_its_name_stem_parent_or_pattern() {
    for text in [
        "**cart.py**.",
        "[it](/work/src/shop/cart.py:3)",
        "修改了cart.py。",
        "the Cart class",
        "all of `src/shop/`",
        "`src/**/*.py`",
    ] {
        assert!(describes_path(text, "src/shop/cart.py"), "{text}");
    }
    for text in ["`art.py`", "`lib/cart.py`", "a shop", "`*.rs`", "carts", "* / *"] {
        assert!(!describes_path(text, "src/shop/cart.py"), "{text}");
    }
    assert!(!describes_path("the main branch", "src/main.rs"));
}
