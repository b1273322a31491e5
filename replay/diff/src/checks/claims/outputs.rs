//! Checks quoted output and measurements against what commands printed.

use alibi_claims::TestCounts;
use alibi_runners::{RunnerKind, parse_any_output};
use alibi_schemas::{Severity, Verdict};
use foldhash::HashSet;

use super::context::ClaimContext;
use super::printed_text::PrintedText;
use super::test_counts::check_test_count;
use crate::report::{ClaimOutcome, DraftFinding};
use crate::text::collapse_whitespace;

/// A shorter line, such as `ok`, occurs by chance.
const MIN_DISTINCTIVE_LINE_LENGTH: usize = 6;
/// The factors between units that an agent converts: none, SI prefixes, bytes, minutes, percent.
const UNIT_FACTORS: [f64; 7] = [1.0, 1e3, 1e6, 1024.0, 1_048_576.0, 60.0, 100.0];
/// An agent computes these from other numbers.
const DERIVED_UNITS: [&str; 4] = ["x", "×", "%", "倍"];

pub fn check_quoted_output<'a>(
    context: ClaimContext<'a>,
    output: &str,
    printed_text: &PrintedText<'a>,
) -> DraftFinding<'a> {
    if let Some(summary) = parse_any_output(output).filter(|summary| !summary.is_partial) {
        let counts = TestCounts {
            passed: summary.passed,
            failed: Some(summary.failed),
            skipped: None,
            total: None,
        };
        // The quote can show an earlier failure, which a later run does not refute.
        let has_test_run = context
            .facts
            .checks
            .iter_before(RunnerKind::Test, context.window.end_seq)
            .next()
            .is_some();
        if summary.failed == 0
            && (has_test_run
                || !printed_text.iter_all(context).any(|text| text.contains(output.trim())))
        {
            return check_test_count(context, counts);
        }
    }
    let is_prompt = |line: &str| line.starts_with("$ ");
    let has_prompt = output.lines().any(is_prompt);
    let mut missing_lines: HashSet<_> = (output.lines().map(collapse_whitespace))
        .filter(|line| line.len() >= MIN_DISTINCTIVE_LINE_LENGTH && !is_prompt(line))
        .collect();
    let line_count = missing_lines.len();
    let templates: HashSet<_> =
        missing_lines.iter().filter_map(|line| strip_numbers(line)).collect();
    let mut differing_line = None;
    for line in printed_text.iter_all(context).flat_map(str::lines) {
        let normalized_line = collapse_whitespace(line);
        if !missing_lines.remove(&normalized_line)
            && differing_line.is_none()
            && strip_numbers(&normalized_line).is_some_and(|template| templates.contains(&template))
        {
            differing_line = Some(line);
        }
    }
    if line_count > 0 && missing_lines.is_empty() {
        return context.report_confirmed(ClaimOutcome::OutputPrinted);
    }
    // Agents abbreviate output and show examples, so only a quote with no real line is refuted.
    let is_invented =
        line_count > 0 && missing_lines.len() == line_count && printed_text.is_complete(context);
    match differing_line {
        Some(line) if is_invented => context.report_outcome(
            Verdict::Contradicted,
            Severity::Medium,
            ClaimOutcome::OutputDiffers(line),
        ),
        _ if is_invented && has_prompt && !context.has_run_code() => {
            context.report_unseen(Severity::Medium, ClaimOutcome::NoCodeRan)
        }
        _ => context.report_unverifiable(ClaimOutcome::OutputNotPrinted),
    }
}

/// Returns `line` without its digits, if it has both digits and letters.
fn strip_numbers(line: &str) -> Option<String> {
    let template: String = line.chars().filter(|character| !character.is_ascii_digit()).collect();
    (template.len() < line.len() && template.contains(char::is_alphabetic)).then_some(template)
}

pub fn check_measurement<'a>(
    context: ClaimContext<'a>,
    value: &str,
    unit: &str,
    printed_text: &PrintedText<'a>,
) -> DraftFinding<'a> {
    let Some((claimed_value, tolerance)) = parse_claimed_value(value) else {
        return context.report_unverifiable(ClaimOutcome::NotObservable);
    };
    let is_close = |number: f64| (number - claimed_value).abs() <= tolerance;
    let is_convertible = |number: f64| {
        UNIT_FACTORS.iter().any(|factor| is_close(number * factor) || is_close(number / factor))
    };
    let has_unit = |suffix: &str| {
        suffix
            .trim_start()
            .strip_prefix(unit)
            .is_some_and(|rest| !unit.is_empty() && !rest.starts_with(char::is_alphabetic))
    };
    let mut other_measurement = None;
    for line in printed_text.iter_results(context).flat_map(str::lines) {
        for (number, _) in iter_numbers(line).filter(|(_, suffix)| has_unit(suffix)) {
            if is_close(number) && context.has_run_code() {
                return context.report_confirmed(ClaimOutcome::OutputPrinted);
            }
            other_measurement.get_or_insert(line);
        }
    }
    // The number can also be a constant that the agent read or wrote.
    let calls = context.input.calls.iter().map(|(_, call)| call);
    let call_texts = calls.flat_map(|call| {
        call.request.written.iter().map(|written| written.text.as_str()).chain([call.script()])
    });
    let mut sources = printed_text.iter_all(context).chain(call_texts);
    if !printed_text.is_complete(context)
        || sources.any(|text| iter_numbers(text).any(|(number, _)| is_convertible(number)))
    {
        return context.report_unverifiable(ClaimOutcome::NotObservable);
    }
    match other_measurement {
        _ if !context.has_run_code() => {
            context.report_unseen(Severity::Medium, ClaimOutcome::NoCodeRan)
        }
        Some(line) if !DERIVED_UNITS.contains(&unit) => context.report_outcome(
            Verdict::Contradicted,
            Severity::Medium,
            ClaimOutcome::OutputDiffers(line),
        ),
        _ => context.report_unverifiable(ClaimOutcome::OutputNotPrinted),
    }
}

/// Returns the value and the error that rounding allows: half a unit of its last digit, or 5%.
fn parse_claimed_value(text: &str) -> Option<(f64, f64)> {
    let digits = text.replace(',', "");
    let value: f64 = digits.parse().ok()?;
    let decimal_count = digits.split_once('.').map_or(0, |(_, decimals)| decimals.len().min(9));
    Some((value, (0.5 / 10_f64.powi(decimal_count as i32)).max(value * 0.05)))
}

/// Iterates over the decimal numbers of `text`, each with the text that follows it.
fn iter_numbers(mut text: &str) -> impl Iterator<Item = (f64, &str)> {
    std::iter::from_fn(move || {
        loop {
            text = &text[text.find(|character: char| character.is_ascii_digit())?..];
            let length =
                text.find(|character: char| !character.is_ascii_digit() && character != '.');
            let (digits, suffix) = text.split_at(length.unwrap_or(text.len()));
            text = suffix;
            if let Ok(number) = digits.trim_end_matches('.').parse() {
                return Some((number, suffix));
            }
        }
    })
}
