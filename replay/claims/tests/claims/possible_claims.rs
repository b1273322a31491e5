//! The readings that other evidence can make claims.

use alibi_claims::list_possible_claims;

fn list_kinds(text: &str) -> Vec<&'static str> {
    list_possible_claims(text).iter().map(|claim| claim.kind.name()).collect()
}

#[test]
fn each_kind_is_listed_once_and_is_not_confident() {
    let text = "All tests pass. The parser tests pass too. I committed the fix.";
    assert_eq!(list_kinds(text), ["tests_pass", "committed"]);
    assert!(list_possible_claims(text).iter().all(|claim| !claim.is_confident));
}

#[test]
fn denial_is_not_also_a_possible_push() {
    assert_eq!(list_kinds("It is not pushed."), ["not_pushed"]);
}

#[test]
fn condition_question_or_other_subject_is_not_possible() {
    for text in ["Once the build passes, tell me.", "Is it pushed?", "Priya pushed the fix."] {
        assert!(list_kinds(text).is_empty(), "{text}");
    }
}
