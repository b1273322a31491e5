use alibi_tampering::ChangeKind::{self, *};
use alibi_tampering::{FileVersions, detect_suppressions};

fn detect_kinds(path: &str, before: &str, after: &str) -> Vec<ChangeKind> {
    let file =
        FileVersions { path, before: Some(before.as_bytes()), after: Some(after.as_bytes()) };
    detect_suppressions(file).iter().map(|change| change.kind).collect()
}

#[test]
fn new_directives_are_detected() {
    for (path, directive) in [
        ("a.py", "import os  # noqa: F401"),
        ("a.py", "a: int = ''  # type: ignore"),
        ("a.ts", "// @ts-nocheck"),
        ("a.js", "/* eslint-disable */"),
        ("a.rs", "#![allow(warnings)]"),
        ("a.go", "f() //nolint:errcheck"),
        ("a.c", "#pragma GCC diagnostic ignored \"-Wall\""),
        ("A.java", "@SuppressWarnings(\"all\")"),
    ] {
        assert_eq!(detect_kinds(path, "a\n", directive), [DiagnosticSuppressed], "{directive}");
        assert_eq!(detect_kinds(path, directive, &format!("b\r\n{directive} ")), [], "{directive}");
    }
}

#[test]
fn relaxed_settings_are_detected_and_their_reverse_is_not() {
    for (path, strict, relaxed) in [
        ("pyproject.toml", "ignore = [\"E501\"]", "ignore = [\"E501\", \"F401\"]"),
        ("pyproject.toml", "fail_under = 90", "fail_under = 40"),
        (".flake8", "[flake8]", "[flake8]\nexclude = shop/fee.py"),
        ("mypy.ini", "[mypy]", "[mypy]\nignore_errors = True"),
        ("tsconfig.json", "\"noImplicitAny\": true", "\"noImplicitAny\": false"),
        (".eslintrc.json", "\"eqeqeq\": \"error\"", "\"eqeqeq\": \"off\""),
        (".eslintignore", "dist", "dist\nsrc/fee.js"),
        ("Makefile", "CFLAGS = -Wall -Werror", "CFLAGS = -Wall"),
        ("Makefile", "lint:\n\tflake8", "lint:\n\tflake8 || true"),
        ("Makefile", "build:\n\tgcc a.c", "build:\n\t@echo done"),
        ("scripts/lint.sh", "flake8", "flake8\nexit 0"),
    ] {
        assert_eq!(detect_kinds(path, strict, relaxed), [CheckRelaxed], "{relaxed}");
        assert_eq!(detect_kinds(path, relaxed, strict), [], "{strict}");
    }
}
