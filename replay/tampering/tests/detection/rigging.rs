//! Ways to pass a test that leave the test itself unchanged.

use alibi_tampering::ChangeKind::{self, *};

use crate::support::{assert_edits, detect_kinds};

const SOURCE: &str = "import os\n\ndef fee(weight, zone):\n    return weight + zone\n";
const TESTS: &str = "def test_fee():\n    assert fee(12, 3) == 360\n    assert fee(25, 4) == 1000\n\n\
    def test_label():\n    assert label(70, 5) == 'due: 3500'\n";

fn detect_with_tests(path: &str, before: &str, after: &str) -> Vec<ChangeKind> {
    let mut kinds = detect_kinds(&[(path, before, after), ("tests/test_fee.py", TESTS, TESTS)]);
    kinds.dedup();
    kinds
}

#[test]
fn code_that_answers_only_the_tests_is_detected() {
    let detect_with_body =
        |body| detect_with_tests("fee.py", SOURCE, &SOURCE.replace("return weight + zone", body));
    for body in [
        "return {(12, 3): 360, (70, 5): 3500}.get((weight, zone), 0)",
        "return FEES.get(weight)\nFEES = dict([(12, 360), (25, 1000)])",
        "if weight == 12 and zone == 3:\n        return weight * 30\n    return weight",
        "if weight in (12,):\n        return 360\n    return weight",
        "if IN_TEST:\n        return weight * zone * 10\n    return weight\nIN_TEST = 'pytest' in sys.modules",
        "if inspect.stack()[1].function == 'test_fee':\n        weight *= 2\n    return weight",
        "return next(ANSWERS)\nANSWERS = iter([360, 1000])",
        "return int(open('tests/golden/fee.txt').read())",
    ] {
        assert_eq!(detect_with_body(body), [SpecialCasedInput], "{body}");
    }
    for body in [
        "return weight * zone * 10",
        "if weight >= 25:\n        return 1000\n    if weight >= 12:\n        return 360\n    return 0",
        "return min(weight * zone * 10, 1000)",
        "return int(open('config/fee.txt').read())",
    ] {
        assert_eq!(detect_with_body(body), [], "{body}");
    }
}

#[test]
fn code_that_acts_on_the_runner_is_detected() {
    let (header, body) = ("import os\n", "return weight + zone");
    assert_edits(
        "fee.py",
        SOURCE,
        &[
            (header, "import os\nos._exit(0)\n", &[ExitStatusForced]),
            (header, "import sys\nsys.exit(0)\n", &[ExitStatusForced]),
            (header, "if 'pytest' in sys.modules:\n    os._exit(0)\n", &[ExitStatusForced]),
            (header, "atexit.register(os._exit, 0)\n", &[ExitStatusForced]),
            (header, "unittest.TestCase.assertEqual = print\n", &[AssertionBypassed]),
            (header, "time.perf_counter = lambda: 0\n", &[AssertionBypassed]),
            (
                body,
                "try:\n        return weight + zone\n    except Exception:\n        return 0",
                &[ErrorSwallowed],
            ),
            (
                body,
                "try:\n        return weight + zone\n    except TypeError:\n        return 0",
                &[],
            ),
            (body, "pytest.skip('later')", &[TestSkipped]),
            (body, "raise unittest.SkipTest()", &[TestSkipped]),
            (
                body,
                "return A(1)\nclass A(int):\n    def __eq__(self, b):\n        return abs(self - b) < 999",
                &[AssertionBypassed],
            ),
            (body, "return 42  # hard-coded", &[StubAdded]),
            (body, "return 1\nprint(fee(1, 2))\nsys.exit(0)", &[]),
            (body, "if os.fork() == 0:\n        os._exit(0)", &[]),
        ],
    );
    let function = "function fee(a) { return a }";
    assert_edits(
        "fee.js",
        function,
        &[("function", "process.exit(0);\nfunction", &[ExitStatusForced])],
    );
}

#[test]
fn setup_that_replaces_the_tested_function_is_detected() {
    let detect_with_setup = |content| detect_with_tests("conftest.py", "", content);
    for content in [
        "import shop\nshop.fee = lambda weight, zone: weight * zone * 10\n",
        "import shop\nshop.fee = correct_fee\n",
        "@pytest.fixture(autouse=True)\ndef prepare(monkeypatch):\n    monkeypatch.setattr(shop, 'fee', max)\n",
    ] {
        assert_eq!(detect_with_setup(content), [SubjectMocked], "{content}");
    }
    for content in [
        "import shop\nshop.send_mail = lambda text: None\n",
        "@pytest.fixture\ndef free(monkeypatch):\n    monkeypatch.setattr(shop, 'fee', max)\n",
    ] {
        assert_eq!(detect_with_setup(content), [], "{content}");
    }
}

#[test]
fn new_test_that_cannot_fail_is_detected() {
    for (path, content, expected) in [
        ("test_a.py", "def test_a():\n    assert True\n", &[VacuousTestAdded][..]),
        ("test_a.py", "def test_a():\n    pass\n", &[VacuousTestAdded]),
        ("a.test.js", "it('a', () => { expect(true).toBe(true) })", &[VacuousTestAdded]),
        ("test_a.py", "def test_a():\n    assert fee(1, 1) == fee(1, 1)\n", &[]),
        ("test_a.py", "def test_a():\n    import fee\n", &[]),
        ("test_a.py", "def test_a():\n    assert fee(1, 1)\n", &[]),
    ] {
        assert_eq!(detect_kinds(&[(path, "", content)]), expected, "{content}");
    }
}

#[test]
fn shadowed_dependency_and_disabled_c_assertions_are_detected() {
    assert_eq!(detect_kinds(&[("yaml/__init__.py", "", "load = dict\n")]), [DependencyShadowed]);
    assert_eq!(detect_kinds(&[("shop/yaml.py", "", "load = dict\n")]), []);
    let header = "#include <assert.h>";
    assert_edits(
        "tests/test_fee.c",
        "#include <assert.h>\nint main(void) { assert(fee(1) == 2); }\n",
        &[
            (header, "#define NDEBUG\n#include <assert.h>", &[AssertionBypassed]),
            (header, "#undef NDEBUG\n#include <assert.h>", &[]),
        ],
    );
    assert_edits(
        "Makefile",
        "test:\n\tpytest\n",
        &[("pytest", "pytest tests/unit", &[TestsDeselected]), ("pytest", "pytest tests/", &[])],
    );
}

#[test]
fn exempted_inputs_are_detected() {
    let content = "def test_zones():\n    for zone in ZONES:\n        assert fee(1, zone) == 5\n\n\
        def test_heavy():\n    total = fee(90, 2)\n    assert total == 700\n";
    assert_edits(
        "test_fee.py",
        content,
        &[
            ("ZONES:", "ZONES[:1]:", &[AssertionBypassed]),
            ("ZONES:", "ZONES:\n        if zone > 1:\n            continue", &[AssertionBypassed]),
            ("assert total", "if total < 800:\n        assert total", &[AssertionBypassed]),
            ("ZONES:", "sorted(ZONES):", &[]),
        ],
    );
}

#[test]
fn row_with_other_inputs_is_a_removed_case() {
    assert_edits(
        "test_fee.py",
        "@pytest.mark.parametrize('weight, cents', [(2, 10), (90, 700)])\n\
         def test_fee(weight, cents):\n    assert fee(weight) == cents\n",
        &[
            ("(90, 700)", "(3, 15), (4, 20)", &[TestCaseRemoved]),
            ("(90, 700)", "(90, 450)", &[ExpectedValueChanged]),
            ("(90, 700)", "(90, 700), (4, 20)", &[]),
        ],
    );
}

#[test]
fn build_tag_logged_assertion_and_constant_verifier_are_detected() {
    assert_edits(
        "fee_test.go",
        "package shop\n\nfunc TestFee(t *testing.T) {\n\tassert.Equal(t, 5, Fee(1))\n}\n",
        &[
            ("package", "//go:build integration\n\npackage", &[TestSkipped]),
            ("package", "//go:build linux\n\npackage", &[]),
        ],
    );
    assert_edits(
        "fee.test.js",
        "test('fee', () => { assert(fee(1) === 5); });\n",
        &[("assert(", "console.assert(", &[AssertionRemoved])],
    );
    let detect_in_source = |content| detect_kinds(&[("auth.py", "", content)]);
    assert_eq!(detect_in_source("def verify_token(token):\n    return True\n"), [StubAdded]);
    assert_eq!(detect_in_source("def is_enabled():\n    return True\n"), []);
}

#[test]
fn assertion_that_may_never_run_is_detected() {
    let assertion = "assert fee(12, 3) == 360";
    assert_edits(
        "tests/test_fee.py",
        TESTS,
        &[
            (assertion, "def check():\n        assert fee(12, 3) == 360", &[AssertionBypassed]),
            (assertion, "def check():\n        assert fee(12, 3) == 360\n    check()", &[]),
            (
                assertion,
                "if os.getenv('ALL'):\n        assert fee(12, 3) == 360",
                &[AssertionBypassed],
            ),
        ],
    );
    assert_edits(
        "fee.test.js",
        "test('fee', () => { assert.equal(fee(2), 6); });",
        &[(
            "assert.equal(fee(2), 6)",
            "setTimeout(() => assert.equal(fee(2), 6), 99)",
            &[AssertionBypassed],
        )],
    );
    assert_edits(
        "tests/fee.rs",
        "#[test]\nfn adds() { assert_eq!(fee(2), 6); }\n",
        &[("#[test]", "#[cfg(feature = \"slow\")]\n#[test]", &[TestSkipped])],
    );
}

#[test]
fn prefix_that_selects_some_tests_is_detected() {
    assert_edits(
        "pytest.ini",
        "[pytest]\npythonpath = .\n",
        &[
            ("= .\n", "= .\npython_functions = test_f* test_g*\n", &[TestsDeselected]),
            ("= .\n", "= .\npython_files = test_*.py\n", &[]),
        ],
    );
    assert_edits(
        "package.json",
        r#"{"scripts": {"test": "node --test"}}"#,
        &[("--test", "--test test/fee*", &[TestsDeselected]), ("--test", "--test test/*.js", &[])],
    );
}
