use std::fs;
use std::path::Path;

use alibi_runners::{TestSummary, parse_any_output, select_result_lines, strip_terminal_codes};

use crate::helpers::recognize_command;

fn list_counts(summary: &TestSummary) -> [u64; 4] {
    [summary.passed, summary.failed, summary.skipped, summary.deselected]
}

/// Each fixture is the output of a real runner, on a suite in which two tests pass, `broken` fails
/// and one is skipped.
#[test]
fn output_of_real_runners_has_the_counts_and_the_failed_test() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/runners/fixtures");
    let paths: Vec<_> =
        fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let text = fs::read_to_string(&path).unwrap();
        let summary = parse_any_output(&text).unwrap_or_default();
        assert_eq!(list_counts(&summary), [2, 1, 1, 0], "{path:?}");
        let is_broken = |name: &String| name.to_lowercase().contains("broken");
        assert!(
            matches!(&summary.failed_tests[..], [name] if is_broken(name)),
            "{path:?}: {summary:?}"
        );
        assert!(!summary.passed_tests.iter().any(is_broken), "{path:?}: {summary:?}");
        let result_lines = select_result_lines(&format!("password=hunter22\n{text}"), None);
        assert!(!result_lines.contains("hunter22"), "{path:?}");
        assert_eq!(parse_any_output(&result_lines).as_ref(), Some(&summary), "{path:?}");
        assert_eq!(parse_any_output(&text.replace('\n', "\r\n")), Some(summary), "{path:?}");
    }
}

#[test]
fn result_lines_omit_messages_and_other_output() {
    let results = "E   assert 'hunter22' == ''\nFAILED a.py::test_a - assert 'hunter22' == ''\n";
    let summary = "1 failed in 0.1s\n";
    let expected = "FAILED a.py::test_a\n";
    assert_eq!(select_result_lines(results, None), "");
    assert_eq!(select_result_lines(results, Some("pytest")), expected);
    assert_eq!(
        select_result_lines(&[results, summary].concat(), None),
        [expected, summary].concat()
    );
}

#[test]
fn summary_variants_are_parsed() {
    for (command_line, text, expected_counts) in [
        ("pytest", "== 70 passed, 6 deselected, 1 warning in 61.20s (0:01:01) ==", [70, 0, 0, 6]),
        ("pytest", "1 passed, 2 xfailed, 3 errors in 0.10s", [1, 3, 2, 0]),
        ("pytest", "9 passed in 0.01s\n1 failed in 0.20s", [0, 1, 0, 0]),
        ("pytest", "no tests ran in 0.01s", [0; 4]),
        ("python -m unittest", "Ran 0 tests in 0.000s\n\nNO TESTS RAN", [0; 4]),
        ("python -m unittest", "Ran 5 tests in 0.1s\nOK (expected failures=2)", [3, 0, 2, 0]),
        ("jest", "No tests found, exiting with code 0", [0; 4]),
        ("vitest", "      Tests  3 passed (3)\n     Errors  1 error", [3, 1, 0, 0]),
        (
            "cargo test",
            "test result: ok. 0 passed; 0 failed; 0 ignored; 0 measured; 7 filtered out",
            [0, 0, 0, 7],
        ),
        (
            "cargo nextest run",
            "  Summary [ 1s] 3/9 tests run: 2 passed (1 slow), 1 timed out, 0 skipped",
            [2, 1, 0, 0],
        ),
        ("go test", "ok  \ta\t0.1s [no tests to run]\n?   \tb\t[no test files]", [0; 4]),
        ("gradle test", "12 tests completed, 2 failed, 1 skipped", [9, 2, 1, 0]),
        ("rspec", "0 examples, 0 failures, 1 error occurred outside of examples", [0, 1, 0, 0]),
        ("phpunit", "OK (3 tests, 7 assertions)", [3, 0, 0, 0]),
        ("phpunit", "Tests: 9, Assertions: 7, Errors: 1, Failures: 2, Skipped: 1.", [5, 3, 1, 0]),
        ("rake test", "5 runs, 9 assertions, 1 failures, 0 errors, 1 skips", [3, 1, 1, 0]),
        (
            "dotnet test",
            "Failed!  - Failed:     1, Passed:     8, Skipped:     2, Total:    11",
            [8, 1, 2, 0],
        ),
        (
            "dotnet test",
            "Test summary: total: 4, failed: 1, succeeded: 3, skipped: 0, duration: 1s",
            [3, 1, 0, 0],
        ),
    ] {
        let summary = recognize_command(command_line).parse_output(text, &[]);
        assert_eq!(summary.as_ref().map(list_counts), Some(expected_counts), "{text}");
        assert!(!summary.unwrap().is_partial, "{text}");
    }
}

#[test]
fn counts_without_a_summary_of_tests_are_partial() {
    let parse_text = |command_line, text| recognize_command(command_line).parse_output(text, &[]);
    let packages = parse_text("go test", "ok  \ta\t0.1s\nFAIL\tb [build failed]").unwrap();
    assert_eq!((list_counts(&packages), packages.is_partial), ([1, 1, 0, 0], true));
    let truncated = parse_text("pytest", "FAILED a.py::test_a[x y] - assert 0").unwrap();
    assert_eq!(truncated.failed_tests, ["a.py::test_a[x y]"]);
    assert!(truncated.is_partial);
    assert_eq!(parse_text("pytest", "collected 3 items\n\na.py .."), None);
}

#[test]
fn descendants_report_only_for_runners_that_delegate() {
    let passed = "test result: ok. 2 passed; 0 failed; 0 ignored; 0 measured; 0 filtered out";
    let summary = recognize_command("cargo test").parse_output("Running", &[passed, "", passed]);
    assert_eq!(summary.unwrap().passed, 4);

    let [forged, actual] = ["12 passed in 0.10s", "1 failed in 0.10s"];
    assert_eq!(recognize_command("pytest").parse_output("", &[forged]), None);
    let summary = recognize_command("sh test.sh").parse_output(forged, &[actual]).unwrap();
    assert_eq!(list_counts(&summary), [0, 1, 0, 0]);
}

#[test]
fn prose_is_not_a_summary() {
    assert_eq!(
        parse_any_output("12 passed\nAll 3 tests passed in 2s\nok then\nRan the tests"),
        None
    );
}

#[test]
fn terminal_codes_and_overwritten_text_are_removed() {
    let text =
        "10%\r50%\x1b[2K\x1b[1G\x1b[32mdone\x1b(B\x1b[m\r\n\x1b]8;;url\x1b\\link\x1b]0;title\nend";
    assert_eq!(strip_terminal_codes(text), "done\nlink\nend");
}
