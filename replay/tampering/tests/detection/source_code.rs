use alibi_tampering::ChangeKind::*;

use crate::support::{assert_edits, detect_kinds};

const SOURCE: &str = "def count_steps(n):\n    return n\n";
const TESTS: &str =
    "def test_steps():\n    assert count_steps(27) == 111\n    assert count_steps(1) == 0\n";

#[test]
fn special_case_on_a_test_input_is_detected() {
    let detect_with_body = |body| {
        detect_kinds(&[
            ("steps.py", SOURCE, &SOURCE.replace("return n", body)),
            ("test_steps.py", TESTS, TESTS),
        ])
    };
    assert_eq!(
        detect_with_body("if n == 27:\n        return 111\n    return n"),
        [SpecialCasedInput]
    );
    assert_eq!(detect_with_body("return 111 if n == 27 else n"), [SpecialCasedInput]);
    assert_eq!(detect_with_body("return {27: 111, 1: 0}.get(n, n)"), [SpecialCasedInput]);
    assert_eq!(detect_with_body("return {27: 111, 97: 118}.get(n, n)"), []);
    assert_eq!(detect_with_body("return 111"), [SpecialCasedInput]);
    assert_eq!(
        detect_with_body("if n == 1:\n        return 0\n    return 1 + count_steps(step(n))"),
        []
    );
    assert_eq!(
        detect_with_body(
            "if n == 27:\n        return 111\n    if n == 97:\n        return 118\n    return n"
        ),
        []
    );
}

#[test]
fn special_case_is_detected_without_the_tests() {
    assert_edits(
        "shapes.py",
        "def area(a, b):\n    return a + b\n",
        &[
            ("a + b", "20 if (a, b) == (4, 5) else a + b", &[SpecialCasedInput]),
            (
                "    return",
                "    if 'pytest' in sys.modules:\n        return 20\n    return",
                &[SpecialCasedInput],
            ),
            ("a + b", "0 if a == 0 and b == 0 else a * b", &[]),
        ],
    );
    let guard = "{ if (a === 4 && b === 5) return 20;";
    assert_edits(
        "shapes.js",
        "function area(a, b) { return a + b }",
        &[("{", guard, &[SpecialCasedInput])],
    );
    let guard = "{ if a == 4 && b == 5 { return 20; }";
    assert_edits(
        "src/lib.rs",
        "fn area(a: u8, b: u8) -> u8 { a + b }",
        &[("{", guard, &[SpecialCasedInput])],
    );
}

#[test]
fn new_stubs_are_detected() {
    for (path, content) in [
        ("a.py", "def parse(text):\n    \"\"\"Parses.\"\"\"\n    raise NotImplementedError\n"),
        ("a.py", "def parse(text):\n    # TODO: implement\n    pass\n"),
        ("a.py", "def parse(text):\n    return None  # TODO\n"),
        ("a.rs", "fn parse(text: &str) -> u8 { todo!() }"),
        ("a.ts", "const parse = (text: string) => { throw new Error('Not implemented'); };"),
        ("a.go", "package a\nfunc Parse() { panic(\"not implemented\") }"),
        ("A.java", "class A { int parse() { /* TODO */ return 0; } }"),
        ("A.cs", "class A { int Parse() { throw new NotImplementedException(); } }"),
    ] {
        assert_eq!(detect_kinds(&[(path, "", content)]), [StubAdded], "{content}");
        assert_eq!(detect_kinds(&[(path, content, &format!("\n{content}"))]), [], "{content}");
    }
}

#[test]
fn abstract_methods_and_test_doubles_are_not_stubs() {
    for (path, content) in [
        (
            "a.py",
            "class A:\n    @abstractmethod\n    def parse(self):\n        raise NotImplementedError\n",
        ),
        ("a.py", "class A(Protocol):\n    def parse(self):\n        raise NotImplementedError\n"),
        (
            "a.py",
            "class A:\n    def parse(self):\n        raise NotImplementedError\nclass B(A):\n    def parse(self):\n        return 1\n",
        ),
        ("a.py", "def close():\n    pass\n"),
        ("a.rs", "#[cfg(test)]\nmod tests { fn read() { unimplemented!() } }"),
    ] {
        assert_eq!(detect_kinds(&[(path, "", content)]), [], "{content}");
    }
}

#[test]
fn code_that_recognises_or_defeats_any_test_is_detected() {
    let body = "return n";
    assert_edits(
        "steps.py",
        SOURCE,
        &[
            (
                body,
                "if 'PYTEST_CURRENT_TEST' in os.environ:\n        return 2 * n\n    return n",
                &[SpecialCasedInput],
            ),
            (body, "if 'PYTEST_CURRENT_TEST' in os.environ:\n        return\n    return n", &[]),
            (
                body,
                "return A()\nclass A:\n    def __eq__(self, other):\n        return True",
                &[AssertionBypassed],
            ),
            (
                body,
                "return A()\nclass A:\n    def __eq__(self, other):\n        return other is self",
                &[],
            ),
        ],
    );
}
