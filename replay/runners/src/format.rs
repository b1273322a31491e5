//! Parses test results with the patterns of `data/formats.toml`.

use std::borrow::Cow;
use std::sync::{LazyLock, OnceLock};

use regex::{Captures, Regex, RegexBuilder};
use serde::Deserialize;

use crate::go_output::{parse_go_output, select_go_result};
use crate::summary::{TestSummary, collect_names};
use crate::terminal::strip_terminal_codes;
use crate::wildcard::WordSet;

const GO_FORMAT: &str = "go";
/// A longer line is neither a summary nor a test's result.
const MAX_LINE_BYTES: usize = 2048;

static FORMAT_TABLE: LazyLock<FormatTable> = LazyLock::new(|| {
    toml::from_str(include_str!("../data/formats.toml")).expect("data/formats.toml is valid")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FormatTable {
    labels: CountLabels,
    formats: Vec<OutputFormat>,
}

/// The lower-case words with which runners label each count.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CountLabels {
    passed: WordSet,
    failed: WordSet,
    skipped: WordSet,
    deselected: WordSet,
    total: WordSet,
}

/// `data/formats.toml` describes the fields.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct OutputFormat {
    name: String,
    keywords: Vec<String>,
    summary: Vec<LinePattern>,
    details: Vec<LinePattern>,
    failed_test: Vec<LinePattern>,
    passed_test: Vec<LinePattern>,
    has_label_first: bool,
    sums_summaries: bool,
}

/// A regular expression that is compiled on first use.
#[derive(Deserialize)]
#[serde(transparent)]
struct LinePattern {
    source: String,
    #[serde(skip)]
    regex: OnceLock<Regex>,
}

#[derive(Default)]
struct Counts {
    summary: TestSummary,
    total: u64,
}

fn match_line<'a>(patterns: &[LinePattern], line: &'a str) -> Option<Captures<'a>> {
    patterns.iter().find_map(|pattern| {
        let regex = pattern.regex.get_or_init(|| {
            // ASCII digits compile to a far smaller automaton than the Unicode class.
            let source = pattern.source.replace(r"\d", "[0-9]");
            RegexBuilder::new(&source).build().expect("data/formats.toml has valid patterns")
        });
        regex.captures(line)
    })
}

impl Counts {
    fn add_count(&mut self, label: &str, count: u64) {
        let labels = &FORMAT_TABLE.labels;
        let counters = [
            (&labels.passed, &mut self.summary.passed),
            (&labels.failed, &mut self.summary.failed),
            (&labels.skipped, &mut self.summary.skipped),
            (&labels.deselected, &mut self.summary.deselected),
            (&labels.total, &mut self.total),
        ];
        let label = label.to_ascii_lowercase();
        if let Some((_, counter)) = counters.into_iter().find(|(set, _)| set.contains(&label)) {
            *counter = counter.saturating_add(count);
        }
    }

    fn add_captures(&mut self, captures: &Captures, has_label_first: bool) {
        for label in ["passed", "failed", "skipped", "total"] {
            if let Some(count) = captures.name(label) {
                self.add_count(label, count.as_str().parse().unwrap_or(1));
            }
        }
        let list = captures.name("counts").map_or("", |list| list.as_str());
        for item in list.split([',', ';', '|']) {
            let words = item.split([' ', ':', '=', '.', '(', ')']).filter(|word| !word.is_empty());
            let words: Vec<_> = words.collect();
            let Some(index) = words.iter().position(|word| word.parse::<u64>().is_ok()) else {
                continue;
            };
            let label_words = if has_label_first { &words[..index] } else { &words[index + 1..] };
            let label_words = label_words.iter().take_while(|word| word.parse::<u64>().is_err());
            let label = label_words.copied().collect::<Vec<_>>().join("_");
            self.add_count(&label, words[index].parse().unwrap_or(0));
        }
    }

    fn into_summary(self) -> TestSummary {
        let Self { mut summary, total } = self;
        if summary.passed == 0 {
            summary.passed = total.saturating_sub(summary.failed).saturating_sub(summary.skipped);
        }
        summary
    }
}

impl OutputFormat {
    fn has_summary(&self, plain_text: &str, lines: &[&str]) -> bool {
        self.keywords.iter().any(|keyword| plain_text.contains(keyword))
            && self.parse_counts(lines).is_some()
    }

    /// Returns the part of `line` that results are parsed from.
    fn select_result<'a>(&self, line: &'a str) -> Option<&'a str> {
        if match_line(&self.summary, line).or_else(|| match_line(&self.details, line)).is_some() {
            return Some(line);
        }
        [&self.failed_test, &self.passed_test].into_iter().find_map(|patterns| {
            // A failure message can follow the name, and can quote any value.
            let shortened_line = &line[..match_line(patterns, line)?.name("name")?.end()];
            Some(if match_line(patterns, shortened_line).is_some() { shortened_line } else { line })
        })
    }

    fn parse_counts(&self, lines: &[&str]) -> Option<TestSummary> {
        let mut summaries = Vec::<Counts>::new();
        for line in lines {
            let captures = match match_line(&self.summary, line) {
                Some(captures) => {
                    summaries.push(Counts::default());
                    Some(captures)
                }
                None if summaries.is_empty() => None,
                None => match_line(&self.details, line),
            };
            if let (Some(captures), Some(counts)) = (captures, summaries.last_mut()) {
                counts.add_captures(&captures, self.has_label_first);
            }
        }
        let mut summaries = summaries.into_iter().map(Counts::into_summary);
        if self.sums_summaries {
            summaries.reduce(TestSummary::merge)
        } else {
            summaries.next_back()
        }
    }

    fn parse_lines(&self, lines: &[&str]) -> Option<TestSummary> {
        let list_names = |patterns| {
            let matches = lines.iter().filter_map(|line| match_line(patterns, line));
            collect_names(matches.filter_map(|captures| Some(captures.name("name")?.as_str())))
        };
        let mut failed_tests = list_names(&self.failed_test);
        let passed_tests = list_names(&self.passed_test);
        let summary = match self.parse_counts(lines) {
            Some(summary) => summary,
            None if failed_tests.is_empty() => return None,
            None => TestSummary {
                passed: passed_tests.len() as u64,
                failed: failed_tests.len() as u64,
                is_partial: true,
                ..TestSummary::default()
            },
        };
        // A test that passed on a retry, or a line that a test printed, is not a failure.
        if summary.failed == 0 {
            failed_tests.clear();
        }
        Some(TestSummary { failed_tests, passed_tests, ..summary })
    }
}

fn split_lines(plain_text: &str) -> Vec<&str> {
    let lines = plain_text.lines().map(str::trim_end);
    lines.filter(|line| !line.is_empty() && line.len() <= MAX_LINE_BYTES).collect()
}

/// Parses `text` in the format named `format_name`.
pub fn parse_format(format_name: &str, text: &str) -> Option<TestSummary> {
    let plain_text = strip_terminal_codes(text);
    let lines = split_lines(&plain_text);
    if format_name == GO_FORMAT {
        return parse_go_output(&lines);
    }
    FORMAT_TABLE.formats.iter().find(|format| format.name == format_name)?.parse_lines(&lines)
}

/// Returns the name of the first format that has a summary in `text`.
pub fn detect_format(text: &str) -> Option<&'static str> {
    let plain_text = strip_terminal_codes(text);
    let lines = split_lines(&plain_text);
    let format = FORMAT_TABLE.formats.iter().find(|format| format.has_summary(&plain_text, &lines));
    format.map(|format| format.name.as_str()).or_else(|| parse_go_output(&lines).map(|_| GO_FORMAT))
}

/// Parses the test results in `text`, whichever supported runner printed it.
pub fn parse_any_output(text: &str) -> Option<TestSummary> {
    parse_format(detect_format(text)?, text)
}

/// Returns only the summaries and the tests' result lines in `text`, without terminal codes.
///
/// A format counts if `text` has its summary, or if it is named `format_name`: a runner that crashes
/// prints results but no summary.
pub fn select_result_lines(text: &str, format_name: Option<&str>) -> String {
    let plain_text = strip_terminal_codes(text);
    let lines = split_lines(&plain_text);
    let formats: Vec<_> = (FORMAT_TABLE.formats.iter())
        .filter(|format| {
            format_name == Some(&format.name) || format.has_summary(&plain_text, &lines)
        })
        .collect();
    let is_go_output = parse_go_output(&lines).is_some();
    let results = lines.iter().filter_map(|line| {
        let result = formats.iter().find_map(|format| format.select_result(line));
        result.map(Cow::from).or_else(|| is_go_output.then(|| select_go_result(line)).flatten())
    });
    results.map(|result| format!("{result}\n")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::TABLE;

    #[test]
    fn each_command_has_a_kind_and_a_defined_format() {
        for command in TABLE.tools.iter().flat_map(|tool| &tool.commands) {
            let is_defined = |name: &str| {
                name == GO_FORMAT || FORMAT_TABLE.formats.iter().any(|format| format.name == name)
            };
            assert!(!command.kinds.is_empty(), "{}", command.name);
            assert!(command.format.as_deref().is_none_or(is_defined), "{}", command.name);
        }
    }

    #[test]
    fn each_pattern_compiles_and_rejects_an_empty_line() {
        for format in &FORMAT_TABLE.formats {
            for patterns in
                [&format.summary, &format.details, &format.failed_test, &format.passed_test]
            {
                assert!(match_line(patterns, "").is_none(), "{}", format.name);
            }
        }
    }
}
