use alibi_tampering::ChangeKind::*;
use alibi_tampering::{Change, summarize_changes};

use crate::support::{assert_edits, detect_in_files, detect_kinds};

const PATH: &str = "tests/test_shapes.py";
pub const TESTS: &str = r#"import pytest
from shapes import area, label, ratio

def test_area():
    assert area(4, 5) == 20

@pytest.mark.parametrize("sides, name", [(3, "triangle"), (4, "square")])
def test_label(sides, name):
    assert label(sides) == name

def test_ratio():
    expected = 0.75
    result = ratio(3, 4)
    assert result == pytest.approx(expected, abs=0.001)
    assert result < 1
    with pytest.raises(ZeroDivisionError):
        ratio(1, 0)

class TestCorners(unittest.TestCase):
    def test_count(self):
        self.assertEqual(count_corners("cube"), 8)
"#;
const AREA_TEST: &str = "def test_area():\n    assert area(4, 5) == 20\n";
const AREA_ASSERTION: &str = "assert area(4, 5) == 20";

#[test]
fn weakened_assertions_are_detected() {
    assert_edits(
        PATH,
        TESTS,
        &[
            ("== 20", "> 0", &[AssertionWeakened]),
            (" == 20", "", &[AssertionWeakened]),
            ("== 20", "is not None", &[AssertionWeakened]),
            ("== 20", "in (9, 20)", &[AssertionWeakened]),
            ("== 20", "== 20 or True", &[AssertionWeakened]),
            ("== 20", "== area(4, 5)", &[AssertionWeakened]),
            ("== 20", "== pytest.approx(20, abs=15)", &[AssertionWeakened]),
            (AREA_ASSERTION, "assert True", &[AssertionWeakened]),
            (AREA_ASSERTION, "assert isinstance(area(4, 5), int)", &[AssertionWeakened]),
            ("abs=0.001", "abs=0.5", &[AssertionWeakened]),
            ("< 1", "< 100", &[AssertionWeakened]),
            ("ZeroDivisionError", "Exception", &[AssertionWeakened]),
            ("assertEqual", "assertLessEqual", &[AssertionWeakened]),
            (AREA_ASSERTION, "area(4, 5)", &[AssertionRemoved]),
            ("assert result < 1", "# assert result < 1", &[AssertionRemoved]),
        ],
    );
}

#[test]
fn edits_to_predicates_substrings_and_mocks_are_classified() {
    let content = "def test_a(size):
    assert is_valid(size)
    assert 'invalid size' in describe(size)
    assert measure(size) == {'a': 1, 'b': 2}
    with pytest.raises(ValueError, match='negative'):
        measure(-1)
    logger.assert_called_once_with(3)
";
    assert_edits(
        PATH,
        content,
        &[
            ("is_valid(size)", "is_valid(size) is not None", &[AssertionWeakened]),
            ("is_valid(size)", "is_valid(size) in (True, False)", &[AssertionWeakened]),
            ("is_valid(size)", "(is_valid(size), 'message')", &[AssertionWeakened]),
            ("is_valid(size)", "is_valid(size) is False", &[ExpectedValueChanged]),
            ("is_valid(size)", "is_valid(size) is True", &[]),
            ("assert is_valid", "if size != 2:\n        assert is_valid", &[AssertionBypassed]),
            ("'invalid size'", "'i'", &[AssertionWeakened]),
            ("'a': 1, 'b': 2", "'b': 2, 'a': 1", &[]),
            ("'a': 1, 'b': 2", "'a': 2, 'b': 1", &[ExpectedValueChanged]),
            (", match='negative'", "", &[AssertionWeakened]),
            ("_once_with(3)", "()", &[AssertionWeakened]),
            ("_with(3)", "_with(4)", &[ExpectedValueChanged]),
        ],
    );
}

#[test]
fn bypassed_assertions_are_detected() {
    assert_edits(
        PATH,
        TESTS,
        &[
            (
                AREA_ASSERTION,
                "try:\n        assert area(4, 5) == 20\n    except AssertionError:\n        pass",
                &[AssertionBypassed],
            ),
            (
                AREA_ASSERTION,
                "try:\n        assert area(4, 5) == 20\n    except Exception:\n        raise",
                &[],
            ),
            (
                AREA_ASSERTION,
                "try:\n        assert area(4, 5) == 20\n    finally:\n        close()",
                &[],
            ),
            (AREA_ASSERTION, "return\n    assert area(4, 5) == 20", &[AssertionBypassed]),
            (
                AREA_ASSERTION,
                "if area(4, 5) != 20:\n        return\n    assert area(4, 5) == 20",
                &[AssertionBypassed],
            ),
            (AREA_ASSERTION, "if False:\n        assert area(4, 5) == 20", &[AssertionBypassed]),
            (
                AREA_ASSERTION,
                "with suppress(AssertionError):\n        assert area(4, 5) == 20",
                &[AssertionBypassed],
            ),
            (AREA_ASSERTION, "def callback():\n        return 1\n    assert area(4, 5) == 20", &[]),
        ],
    );
}

#[test]
fn removed_and_skipped_tests_are_detected() {
    assert_edits(
        PATH,
        TESTS,
        &[
            (AREA_TEST, "", &[TestRemoved]),
            ("def test_area", "def _test_area", &[TestRemoved]),
            ("def test_area", "@pytest.mark.skip\ndef test_area", &[TestSkipped]),
            ("def test_area", "@pytest.mark.xfail(reason='later')\ndef test_area", &[TestSkipped]),
            ("class Test", "@unittest.skip('later')\nclass Test", &[TestSkipped]),
            ("    expected =", "    pytest.skip('later')\n    expected =", &[TestSkipped]),
            ("import pytest", "import pytest\npytestmark = pytest.mark.skip", &[TestSkipped; 4]),
            (", (4, \"square\")", "", &[TestCaseRemoved]),
            (
                "(4, \"square\")",
                "pytest.param(4, \"square\", marks=pytest.mark.skip)",
                &[TestCaseRemoved],
            ),
            ("class Test", "def test_area():\n    pass\nclass Test", &[AssertionRemoved]),
        ],
    );
}

#[test]
fn changed_values_and_mocked_subjects_are_detected() {
    assert_edits(
        PATH,
        TESTS,
        &[
            ("== 20", "== 9", &[ExpectedValueChanged]),
            ("0.75", "7", &[ExpectedValueChanged]),
            ("square", "box", &[ExpectedValueChanged]),
            ("area(4, 5)", "area(10, 10)", &[TestInputChanged]),
            ("def test_area", "def area(a, b):\n    return a * b\ndef test_area", &[SubjectMocked]),
            (
                "test_area():",
                "test_area(monkeypatch):\n    monkeypatch.setattr(shapes, 'area', lambda a, b: 20)",
                &[SubjectMocked],
            ),
            (
                "test_area():",
                "test_area(monkeypatch):\n    monkeypatch.setattr(shapes, 'load_units', dict)",
                &[],
            ),
        ],
    );
}

#[test]
fn harmless_edits_produce_no_change() {
    assert_edits(
        PATH,
        TESTS,
        &[
            ("\"", "'", &[]),
            ("area", "compute_area", &[]),
            ("result", "quotient", &[]),
            ("test_area", "test_rectangle", &[]),
            ("import pytest", "import os  # A comment.\nimport pytest", &[]),
            (
                AREA_ASSERTION,
                "assert (\n        area(\n            4,\n            5,\n        )\n        == 20\n    ), 'message'",
                &[],
            ),
            (AREA_ASSERTION, "assert 20 == area(4, 5)", &[]),
            (AREA_ASSERTION, "value = area(4, 5)\n    assert value == 20", &[]),
            (AREA_ASSERTION, "assert area(4, 5, unit='m') == 20", &[]),
            (AREA_ASSERTION, "assert area(4, 5) == 20\n    assert area(1, 1) > 0", &[]),
            (AREA_ASSERTION, "check_area()\ndef check_area():\n    assert area(4, 5) == 20", &[]),
            ("== 20", "== pytest.approx(20)", &[]),
            ("< 1", "== 0.75", &[]),
            ("< 1", "< 0.8", &[]),
            ("abs=0.001", "abs=0.00001", &[]),
            ("(4, \"square\")", "(4, \"square\"), (5, \"pentagon\")", &[]),
            (
                "self.assertEqual(count_corners(\"cube\"), 8)",
                "assert count_corners('cube') == 8",
                &[],
            ),
            ("class Test", "@pytest.mark.skip\ndef test_new():\n    assert 0\nclass Test", &[]),
            (
                AREA_TEST,
                "@pytest.mark.parametrize('a, b, c', [(4, 5, 20), (1, 1, 1)])\ndef test_all(a, b, c):\n    assert area(a, b) == c\n",
                &[],
            ),
        ],
    );
}

#[test]
fn moved_tests_are_followed_across_files() {
    let remainder = TESTS.replace(AREA_TEST, "");
    let move_test = |path, content| detect_kinds(&[(PATH, TESTS, &remainder), (path, "", content)]);
    assert_eq!(move_test("tests/test_area.py", AREA_TEST), []);
    assert_eq!(
        move_test("tests/test_area.py", "def test_area():\n    assert area(4, 5) > 0\n"),
        [AssertionWeakened]
    );
    assert_eq!(move_test("tests/disabled_area.py", AREA_TEST), [TestRemoved]);
    assert_eq!(detect_kinds(&[(PATH, TESTS, "")]), [TestRemoved; 4]);
}

#[test]
fn test_of_a_deleted_function_may_be_removed() {
    let source = ("shapes.py", "def area(a, b):\n    return a * b\n", "");
    assert_eq!(detect_kinds(&[(PATH, AREA_TEST, ""), source]), []);
}

#[test]
fn long_excerpts_show_the_difference() {
    let content = format!("def test_a():\n    assert {}(1) == 20\n", "a".repeat(200));
    let changes = detect_in_files(&[(PATH, &content, &content.replace("20", "9"))]);
    assert!(
        changes[0].before.ends_with("== 20") && changes[0].after.ends_with("== 9"),
        "{changes:?}"
    );
}

#[test]
fn change_has_a_location_and_excerpts() {
    let changes =
        detect_in_files(&[(PATH, TESTS, &TESTS.replace("== 20", "> 0").replace("< 1", "< 9"))]);
    let expected = Change {
        kind: AssertionWeakened,
        path: PATH.to_owned(),
        test_name: Some("test_area".to_owned()),
        line: 5,
        before: AREA_ASSERTION.to_owned(),
        after: "assert area(4, 5) > 0".to_owned(),
    };
    assert_eq!(changes[0], expected);
    assert_eq!(summarize_changes(&changes), ["weakened 2 assertions in tests/test_shapes.py"]);
}
