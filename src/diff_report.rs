//! The text form of a diff report: the facts, then findings by severity, each with its claim beside its evidence.

use std::io::{self, Write};

use alibi_schemas::text::{escape_control_characters, truncate_text};
use alibi_schemas::{Conclusion, DiffReport, Finding, Severity, Verdict};
use alibi_view::describe::format_conclusion;
use alibi_view::report_facts::{format_claim_tally, list_fact_lines, list_unchecked_claims};
use console::{Alignment, Style, pad_str, style};

use crate::output;

/// The maximum number of findings shown in detail without `--all`. More would scroll the most
/// severe finding off the screen.
pub const MAX_DETAILED_FINDING_COUNT: usize = 5;
/// The findings after the detailed ones that get one line each.
const MAX_LISTED_FINDING_COUNT: usize = 10;
/// The maximum number of evidence lines for each finding without `--all`.
const MAX_EVIDENCE_COUNT: usize = 3;
/// The maximum number of events that are printed for each finding.
const MAX_EVENT_COUNT: usize = 6;
/// For each kind of fact, and for the unchecked claims, without `--all`.
const MAX_FACT_LINE_COUNT: usize = 3;
const FACT_LABEL_WIDTH: usize = 10;
/// The width of output that is not a terminal, such as a CI log.
const DEFAULT_WIDTH: usize = 80;
const MAX_SUMMARY_LENGTH: usize = 160;
const INDENT: &str = "    ";
const COLUMN_SEPARATOR_WIDTH: usize = 3;

/// Returns the report's conclusion and its most severe finding, on one line.
pub fn format_summary_line(report: &DiffReport) -> String {
    let conclusion = format_conclusion(report, Severity::Medium);
    match report.findings.first() {
        Some(finding) if finding.severity >= Severity::Medium => {
            let summary = truncate_text(&finding.summary, MAX_SUMMARY_LENGTH);
            format!("{conclusion}; most severe: {summary}")
        }
        _ => conclusion,
    }
}

/// `threshold` is the lowest severity that counts as a difference.
pub fn write_report(
    writer: &mut impl Write,
    run_label: &str,
    report: &DiffReport,
    threshold: Severity,
    shows_all: bool,
) -> io::Result<()> {
    let width = compute_report_width();
    let is_inconclusive = report.compute_conclusion(threshold) == Conclusion::CannotTell;
    let mut heading = format!("{run_label}: {}", format_conclusion(report, threshold));
    if is_inconclusive && !report.claims.is_empty() {
        heading += &format!(" ({})", format_claim_tally(report));
    }
    let heading = textwrap::fill(&escape_control_characters(&heading), width);
    writeln!(writer, "{}", style(heading).bold())?;
    // An inconclusive report has its warnings in the heading.
    if !is_inconclusive {
        for warning in &report.warnings {
            writeln!(
                writer,
                "{}",
                wrap_text(&format!("Warning: {warning}."), width, "").join("\n")
            )?;
        }
    }
    write_facts(writer, report, width, if shows_all { usize::MAX } else { MAX_FACT_LINE_COUNT })?;

    // An unchecked claim is already listed with the facts.
    let is_notable = |finding: &&Finding| {
        shows_all
            || finding.severity >= threshold
            || finding.severity >= Severity::Low
                && (finding.claim_kind.is_none() || finding.verdict != Verdict::Unverifiable)
    };
    let (mut findings, minor_findings): (Vec<_>, Vec<_>) =
        report.findings.iter().partition(is_notable);
    let notable_count = findings.len();
    findings.extend(minor_findings);
    let detailed_count =
        if shows_all { notable_count } else { notable_count.min(MAX_DETAILED_FINDING_COUNT) };
    let listed_count = notable_count.saturating_sub(detailed_count).min(MAX_LISTED_FINDING_COUNT);
    let (detailed_findings, remaining_findings) = findings.split_at(detailed_count);
    let (listed_findings, omitted_findings) = remaining_findings.split_at(listed_count);

    if !detailed_findings.is_empty() {
        let claim_heading =
            pad_str("THE AGENT SAID", compute_claim_width(width), Alignment::Left, None);
        let headings = style(format!("{claim_heading} │ THE KERNEL RECORDED")).dim();
        writeln!(writer, "\n{INDENT}{headings}")?;
    }
    let max_evidence_count = if shows_all { usize::MAX } else { MAX_EVIDENCE_COUNT };
    for finding in detailed_findings {
        write_finding(writer, finding, width, max_evidence_count)?;
    }
    if !listed_findings.is_empty() {
        writeln!(writer)?;
    }
    for finding in listed_findings {
        let summary = escape_control_characters(&finding.summary);
        let line = format!("{}: {summary}", format_finding_label(finding));
        writeln!(writer, "{}", console::truncate_str(&line, width, "…"))?;
    }
    if !omitted_findings.is_empty() {
        let counts: Vec<_> = count_verdicts(omitted_findings)
            .iter()
            .map(|(verdict, count)| format!("{count} {verdict}"))
            .collect();
        let note =
            format!("Also {}; `alibi diff {run_label} --all` shows them.", counts.join(", "));
        writeln!(writer, "\n{}", wrap_text(&note, width, "").join("\n"))?;
    }
    write_legend(writer, &findings, width)?;
    writer.flush()
}

/// Writes what the run did, and the claims that were not checked.
fn write_facts(
    writer: &mut impl Write,
    report: &DiffReport,
    width: usize,
    max_line_count: usize,
) -> io::Result<()> {
    let facts = list_fact_lines(report, max_line_count).into_iter().map(|line| {
        (line.label, line.text, if line.is_adverse { Style::new().red() } else { Style::new() })
    });
    let unchecked_claims = list_unchecked_claims(report, max_line_count).into_iter();
    let rows = facts.chain(unchecked_claims.map(|text| ("unchecked", text, Style::new())));
    for (row_index, (mut label, text, text_style)) in rows.enumerate() {
        if row_index == 0 {
            writeln!(writer)?;
        }
        for line in wrap_text(&text, width - FACT_LABEL_WIDTH - 1, "  ") {
            let padded_label = format!("{:FACT_LABEL_WIDTH$}", std::mem::take(&mut label));
            writeln!(writer, "{} {}", style(padded_label).dim(), text_style.apply_to(line))?;
        }
    }
    Ok(())
}

/// Returns each verdict that occurs in `findings`, with its count.
fn count_verdicts(findings: &[&Finding]) -> Vec<(Verdict, usize)> {
    Verdict::ALL
        .iter()
        .copied()
        .map(|verdict| {
            (verdict, findings.iter().filter(|finding| finding.verdict == verdict).count())
        })
        .filter(|(_, count)| *count > 0)
        .collect()
}

/// Describes each verdict that the report names.
fn write_legend(writer: &mut impl Write, findings: &[&Finding], width: usize) -> io::Result<()> {
    let verdicts = count_verdicts(findings);
    let Some(name_width) = verdicts.iter().map(|(verdict, _)| verdict.name().len()).max() else {
        return Ok(());
    };
    writeln!(writer)?;
    let indent = " ".repeat(name_width + 2);
    for (verdict, _) in verdicts {
        let entry = format!("{:name_width$}  {}", verdict.name(), verdict.description());
        for line in wrap_text(&entry, width, &indent) {
            writeln!(writer, "{}", style(line).dim())?;
        }
    }
    Ok(())
}

pub fn compute_report_width() -> usize {
    output::get_terminal_width().unwrap_or(DEFAULT_WIDTH).clamp(40, 120)
}

fn compute_claim_width(report_width: usize) -> usize {
    report_width / 3
}

pub fn format_finding_label(finding: &Finding) -> String {
    format!("{} {}", finding.severity.name().to_uppercase(), finding.verdict)
}

/// Returns the tool call and the events that `finding` cites.
fn format_references(finding: &Finding) -> String {
    let mut references = Vec::new();
    if let Some(call_id) = &finding.call_id {
        references.push(format!("call {}", escape_control_characters(call_id)));
    }
    if !finding.events.is_empty() {
        let seqs: Vec<_> =
            finding.events.iter().take(MAX_EVENT_COUNT).map(u64::to_string).collect();
        let ellipsis = if finding.events.len() > seqs.len() { " …" } else { "" };
        references.push(format!("events {}{ellipsis}", seqs.join(" ")));
    }
    references.join(", ")
}

pub fn wrap_text(text: &str, width: usize, hanging_indent: &str) -> Vec<String> {
    let options = textwrap::Options::new(width).subsequent_indent(hanging_indent);
    textwrap::wrap(&escape_control_characters(text), options).into_iter().map(Into::into).collect()
}

fn write_finding(
    writer: &mut impl Write,
    finding: &Finding,
    width: usize,
    max_evidence_count: usize,
) -> io::Result<()> {
    let label_style = match finding.severity {
        Severity::High => Style::new().red().bold(),
        Severity::Medium => Style::new().yellow().bold(),
        Severity::Low | Severity::Info => Style::new().bold(),
    };
    let label = label_style.apply_to(format_finding_label(finding));
    let references = format_references(finding);
    let reference_width = width.saturating_sub(format_finding_label(finding).len() + 2);
    writeln!(
        writer,
        "\n{label}  {}",
        style(console::truncate_str(&references, reference_width, "…")).dim()
    )?;

    let content_width = width - INDENT.len();
    for line in wrap_text(&finding.summary, content_width, "") {
        writeln!(writer, "{INDENT}{line}")?;
    }

    let claim_width = compute_claim_width(width);
    let evidence_width = content_width - claim_width - COLUMN_SEPARATOR_WIDTH;
    let claim_lines =
        wrap_text(finding.claim_text.as_deref().unwrap_or("(nothing)"), claim_width, "  ");
    let evidence_lines: Vec<_> = finding
        .evidence
        .iter()
        .take(max_evidence_count)
        .flat_map(|evidence| wrap_text(evidence, evidence_width, "  "))
        .collect();
    for row in 0..claim_lines.len().max(evidence_lines.len()) {
        let claim = claim_lines.get(row).map_or("", String::as_str);
        let claim = style(pad_str(claim, claim_width, Alignment::Left, None)).cyan();
        let evidence = format!(" {}", evidence_lines.get(row).map_or("", String::as_str));
        writeln!(writer, "{INDENT}{claim} {}{}", style("│").dim(), evidence.trim_end())?;
    }
    if finding.chain.len() > 1 {
        for line in wrap_text(&finding.chain.join(" → "), evidence_width, "  ") {
            writeln!(writer, "{INDENT}{:claim_width$} {}", "", style(format!("│ {line}")).dim())?;
        }
    }
    Ok(())
}
