//! Counts and formats the outcomes of a measurement.

use std::path::Path;
use std::{fmt, fs};

use alibi_schemas::{DiffReport, Finding, Severity};
use serde::de::DeserializeOwned;

/// The number of cases, and how many of them met a condition.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub hit_count: usize,
    pub case_count: usize,
}

impl Tally {
    pub fn add_case(&mut self, is_hit: bool) {
        self.hit_count += usize::from(is_hit);
        self.case_count += 1;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.case_count == 0 {
            return formatter.pad("-");
        }
        let percentage = 100.0 * self.hit_count as f64 / self.case_count as f64;
        formatter.pad(&format!("{}/{} ({percentage:.1}%)", self.hit_count, self.case_count))
    }
}

/// Iterates over the findings at `medium` or above.
pub fn iter_alarms(report: &DiffReport) -> impl Iterator<Item = &Finding> {
    report.findings.iter().filter(|finding| finding.severity >= Severity::Medium)
}

pub fn format_finding(finding: &Finding) -> String {
    let quote = finding.claim_text.as_deref().unwrap_or_default();
    format!("{:?}: {} <- {}", finding.rule, format_line(&finding.summary), format_line(quote))
}

/// Returns the first 200 characters of `text`, on one line.
pub fn format_line(text: &str) -> String {
    text.chars().take(200).collect::<String>().replace('\n', "\\n")
}

pub fn read_json_lines<T: DeserializeOwned>(path: &Path) -> Vec<T> {
    let text = fs::read_to_string(path).unwrap();
    let rows: Vec<T> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(!rows.is_empty(), "{} has no rows", path.display());
    rows
}
