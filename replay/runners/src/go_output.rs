//! Parses the output of `go test`, which has a line for each package but no counts.

use std::borrow::Cow;

use serde::Deserialize;

use crate::summary::{TestSummary, collect_names};

const TEST_PREFIXES: [&str; 3] = ["--- PASS: ", "--- FAIL: ", "--- SKIP: "];
const PACKAGE_PREFIXES: [&str; 3] = ["ok  \t", "FAIL\t", "?   \t"];

/// A line of `go test -json`.
#[derive(Deserialize)]
struct JsonEvent {
    #[serde(rename = "Output")]
    output: String,
}

/// Counts top-level tests with `-v` or `-json`. Otherwise each passed package counts as one test.
pub fn parse_go_output(lines: &[&str]) -> Option<TestSummary> {
    let lines: Vec<Cow<str>> = lines.iter().map(|line| unwrap_json_line(line)).collect();
    let list_tests = |prefix: &str| -> Vec<&str> {
        let results = lines.iter().filter_map(|line| line.strip_prefix(prefix));
        let names = results.filter_map(|result| result.split(' ').next());
        // A subtest has a `/`. Its line is indented, except with `-json`.
        names.filter(|name| !name.contains('/')).collect()
    };
    let [passed_tests, failed_tests, skipped_tests] = TEST_PREFIXES.map(list_tests);
    let list_packages = |status: &str| -> Vec<&str> {
        lines.iter().filter_map(|line| line.strip_prefix(status)).collect()
    };
    let [passed_packages, failed_packages, empty_packages] = PACKAGE_PREFIXES.map(list_packages);
    if passed_packages.is_empty() && failed_packages.is_empty() && empty_packages.is_empty() {
        return None;
    }
    let tested_package_count =
        passed_packages.iter().filter(|line| !line.ends_with("[no tests to run]")).count();
    let is_verbose = !passed_tests.is_empty() || !skipped_tests.is_empty();
    Some(TestSummary {
        passed: if is_verbose { passed_tests.len() } else { tested_package_count } as u64,
        failed: failed_tests.len().max(failed_packages.len()) as u64,
        skipped: skipped_tests.len() as u64,
        deselected: 0,
        is_partial: !is_verbose && tested_package_count + failed_packages.len() > 0,
        failed_tests: collect_names(failed_tests),
        passed_tests: collect_names(passed_tests),
    })
}

/// Returns `line` as plain text if it is the result of a test, a subtest or a package.
pub fn select_go_result(line: &str) -> Option<Cow<'_, str>> {
    let line = unwrap_json_line(line);
    let mut prefixes = TEST_PREFIXES.iter().chain(&PACKAGE_PREFIXES);
    prefixes.any(|prefix| line.trim_start().starts_with(prefix)).then_some(line)
}

fn unwrap_json_line(line: &str) -> Cow<'_, str> {
    match line.starts_with('{').then(|| serde_json::from_str::<JsonEvent>(line)) {
        Some(Ok(event)) => event.output.trim_end().to_owned().into(),
        _ => line.into(),
    }
}
