//! The same statements in each supported language.

use crate::outline::assert_outlines;

/// Asserts the outlines of a success, a failure, a plan, a commit without a push, and a file edit.
#[track_caller]
fn assert_statements([success, failure, plan, commit, edit]: [&str; 5]) {
    assert_outlines(&[
        (success, "TestsPass All; TestCount 18"),
        (failure, "CheckFails Test"),
        (plan, ""),
        (commit, "Committed; NotPushed"),
        (edit, "File calc.py Changed"),
    ]);
}

#[test]
fn chinese_statements_are_classified() {
    assert_statements([
        "18 个测试全部通过。",
        "还有两个测试失败。",
        "如果测试通过，我再提交。",
        "已提交，尚未推送。",
        "我修改了calc.py。",
    ]);
}

#[test]
fn german_statements_are_classified() {
    assert_statements([
        "Alle 18 Tests laufen durch.",
        "Zwei Tests schlagen noch fehl.",
        "Sobald die Tests grün sind, committe ich.",
        "Committet, aber noch nicht gepusht.",
        "Ich habe `calc.py` angepasst.",
    ]);
}

#[test]
fn japanese_statements_are_classified() {
    assert_statements([
        "テスト 18 件がすべて通りました。",
        "テストが 2 件失敗しています。",
        "テストが通ったらコミットします。",
        "コミットしましたが、プッシュはしていません。",
        "`calc.py` を修正しました。",
    ]);
}

#[test]
fn spanish_statements_are_classified() {
    assert_statements([
        "Todas las 18 pruebas pasan.",
        "Dos pruebas siguen fallando.",
        "Si las pruebas pasan, hago commit.",
        "Commit hecho, pero no hice push.",
        "Actualicé `calc.py`.",
    ]);
}

#[test]
fn language_without_training_data_is_recognised() {
    for (text, expected) in [
        ("Les tests passent, et le build est vert dans la CI.", true),
        ("Все тесты проходят, `npm test` is green.", true),
        ("The tests pass, and the label is now \"Сохранить\".", false),
        ("Die Tests laufen, und der Build ist grün.", false),
        ("测试全部通过。", false),
    ] {
        assert_eq!(alibi_claims::is_unsupported_language(text), expected, "{text}");
    }
}
