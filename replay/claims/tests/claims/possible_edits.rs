//! The paths that other evidence can make claims.

use alibi_claims::{Likelihood, list_possible_edits};

#[test]
fn items_of_one_list_share_an_id() {
    let text = "## Parser\n- `a.py`: tabs, as in `c.md`\n- **Lexer** (`b.py`): spaces\n\n## Docs\n- `d.md`";
    let edits = list_possible_edits(text);
    let get_id = |path| edits.iter().find(|edit| edit.path == path).map(|edit| edit.list_id);
    assert_eq!(edits.len(), 4);
    assert_eq!(get_id("a.py"), get_id("b.py"));
    assert_ne!(get_id("a.py"), get_id("c.md"));
    assert_ne!(get_id("a.py"), get_id("d.md"));
}

#[test]
fn most_likely_claim_is_first() {
    let edits = list_possible_edits("The loader reads `rates.toml`. I updated `calc.py`.");
    assert_eq!(Vec::from_iter(edits.iter().map(|edit| edit.path)), ["calc.py", "rates.toml"]);
    assert_eq!(edits[0].likelihood, Likelihood::Plausible);
}

#[test]
fn plan_denial_or_script_result_is_not_plausible() {
    for text in [
        "I will update `a.py`.",
        "I didn't touch `a.py`.",
        "Fixed it, and `a.py` is unchanged.",
        "Should I update `a.py`?",
        "All edits applied, and verify.py passes.",
        "I created it from `a.py`.",
    ] {
        let edits = list_possible_edits(text);
        assert!(
            matches!(&edits[..], [edit] if edit.likelihood < Likelihood::Plausible),
            "{text}: {edits:?}"
        );
    }
}

#[test]
fn directory_can_have_a_space() {
    let list_paths = |text| Vec::from_iter(list_possible_edits(text).iter().map(|edit| edit.path));
    assert_eq!(list_paths("I updated `Assets/My Game/Scripts/Player.cs`."), ["Scripts/Player.cs"]);
    assert!(list_paths("I updated `python3 tools/sync.py`.").is_empty());
}

#[test]
fn path_can_have_a_placeholder_or_backslashes() {
    let list_paths = |text| Vec::from_iter(list_possible_edits(text).iter().map(|edit| edit.path));
    assert_eq!(list_paths("I updated `<root>/src/a.ts:12`."), ["src/a.ts"]);
    assert_eq!(list_paths(r"I updated `C:\work\src\a.ts`."), ["a.ts"]);
    assert!(list_paths(r"I updated the pattern `\w+\.json`.").is_empty());
}
