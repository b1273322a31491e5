//! The results of a test run.

use std::collections::HashSet;

const MAX_NAME_COUNT: usize = 10_000;
const MAX_NAME_LENGTH: usize = 300;

/// The results that a test runner printed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TestSummary {
    pub passed: u64,
    /// Includes errors, timeouts, and test files that could not be loaded.
    pub failed: u64,
    /// Includes pending tests and expected failures.
    pub skipped: u64,
    /// Tests that a filter excluded, if the runner counts them separately.
    pub deselected: u64,
    pub failed_tests: Vec<String>,
    /// Empty unless the runner prints each test's name.
    pub passed_tests: Vec<String>,
    /// Whether the counts are lower bounds: the summary is missing, or counts packages or suites.
    pub is_partial: bool,
}

impl TestSummary {
    /// Adds the results of `other`, which is another part of the same run.
    pub(crate) fn merge(mut self, other: Self) -> Self {
        self.passed = self.passed.saturating_add(other.passed);
        self.failed = self.failed.saturating_add(other.failed);
        self.skipped = self.skipped.saturating_add(other.skipped);
        self.deselected = self.deselected.saturating_add(other.deselected);
        self.is_partial |= other.is_partial;
        self.failed_tests.extend(other.failed_tests);
        self.failed_tests.truncate(MAX_NAME_COUNT);
        self.passed_tests.extend(other.passed_tests);
        self.passed_tests.truncate(MAX_NAME_COUNT);
        self
    }
}

/// Returns the distinct `names` in their original order, bounded in count and length.
pub fn collect_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut seen_names = HashSet::new();
    (names.into_iter().map(str::trim))
        .filter(|name| !name.is_empty() && seen_names.insert(*name))
        .take(MAX_NAME_COUNT)
        .map(|name| name.chars().take(MAX_NAME_LENGTH).collect())
        .collect()
}
