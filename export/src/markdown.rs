//! A summary for a pull request. All text from the run is in code spans, in which links, mentions
//! and markup are not interpreted.

use std::io::{self, Write};

use alibi_schemas::text::{escape_control_characters, format_count, truncate_text};
use alibi_schemas::{Conclusion, Finding, Severity, Verdict};
use alibi_view::explanation::explain_finding;
use alibi_view::report_facts::{format_claim_tally, list_fact_lines, list_unchecked_claims};

use crate::context::{ExportContext, list_distinct_verdicts};
use crate::error::Result;

/// Limit for all findings together. A GitHub comment can have 65,536 characters.
const MAX_FINDINGS_BYTES: usize = 40_000;
const MAX_CODE_SPAN_LENGTH: usize = 400;
/// Limit for each finding.
const MAX_EVIDENCE_COUNT: usize = 3;
/// Limit for each finding.
const MAX_CITED_EVENT_COUNT: usize = 6;
const MAX_WARNING_COUNT: usize = 5;
/// Limit for each kind of fact, and for the unchecked claims.
const MAX_FACT_LINE_COUNT: usize = 4;

pub fn write_markdown(context: &ExportContext, output: &mut impl Write) -> Result<()> {
    let report = context.report();
    // The full `cannot tell` sentence contains the warnings, which can quote text from the run.
    let headline = match context.compute_conclusion() {
        Conclusion::CannotTell => format!("cannot tell ({})", format_claim_tally(report)),
        _ => context.format_conclusion(),
    };
    writeln!(output, "### alibi: {headline}\n")?;
    for warning in report.warnings.iter().take(MAX_WARNING_COUNT) {
        writeln!(output, "- **warning:** {}", format_code_span(warning))?;
    }
    for line in list_fact_lines(report, MAX_FACT_LINE_COUNT) {
        writeln!(output, "- {}: {}", line.label, format_code_span(&line.text))?;
    }
    for claim in list_unchecked_claims(report, MAX_FACT_LINE_COUNT) {
        writeln!(output, "- unchecked: {}", format_code_span(&claim))?;
    }
    write_findings(context, output)?;

    let confirmed_count = report
        .findings
        .iter()
        .filter(|finding| {
            finding.verdict == Verdict::Confirmed && finding.severity == Severity::Info
        })
        .count();
    writeln!(output, "\nThe record confirms {}.\n", format_count(confirmed_count, "claim"))?;
    for (label, value) in context.list_metadata() {
        writeln!(output, "- {label}: {}", format_code_span(&value))?;
    }
    Ok(())
}

/// Writes the findings that fit in [`MAX_FINDINGS_BYTES`], and a legend for their verdicts.
fn write_findings(context: &ExportContext, output: &mut impl Write) -> io::Result<()> {
    // These are a prefix of the report's findings, which are sorted by severity.
    let findings = Vec::from_iter(context.list_notable_findings());
    let steps = context.includes_reasoning().then(|| context.list_steps());
    let mut remaining_bytes = MAX_FINDINGS_BYTES;
    let mut written_count = 0;
    if !findings.is_empty() {
        writeln!(output, "\n#### Findings\n")?;
    }
    for (finding_index, finding) in findings.iter().enumerate() {
        let mut list_item = format_finding(finding);
        if let Some(steps) = &steps {
            let explanation = explain_finding(steps, &context.report().findings, finding_index);
            let texts = [
                ("Prompt", explanation.prompt),
                ("Reasoning", explanation.reasoning.last().copied()),
                ("Related reasoning", explanation.related_reasoning.map(|(_, text)| text)),
            ];
            for (label, text) in texts {
                list_item
                    .extend(text.map(|text| format!("  - {label}: {}\n", format_code_span(text))));
            }
        }
        if list_item.len() > remaining_bytes {
            break;
        }
        remaining_bytes -= list_item.len();
        written_count += 1;
        output.write_all(list_item.as_bytes())?;
    }
    if written_count < findings.len() {
        let omitted_count = format_count(findings.len() - written_count, "more finding");
        writeln!(
            output,
            "- {omitted_count} of equal or lower severity; `alibi diff --all` shows them"
        )?;
    }
    if written_count > 0 {
        writeln!(output, "\n| Verdict | Meaning |\n| --- | --- |")?;
        for verdict in list_distinct_verdicts(&findings[..written_count]) {
            writeln!(output, "| {} | {} |", format_verdict(verdict), verdict.description())?;
        }
    }
    Ok(())
}

fn format_finding(finding: &Finding) -> String {
    let mut list_item = format!(
        "- **{}, {}:** {}\n",
        finding.severity,
        format_verdict(finding.verdict),
        format_code_span(&finding.summary)
    );
    if let Some(claim_text) = &finding.claim_text {
        list_item += &format!("  - Claim: {}\n", format_code_span(claim_text));
    }
    for evidence in finding.evidence.iter().take(MAX_EVIDENCE_COUNT) {
        list_item += &format!("  - Evidence: {}\n", format_code_span(evidence));
    }
    if !finding.events.is_empty() {
        let seqs: Vec<_> =
            finding.events.iter().take(MAX_CITED_EVENT_COUNT).map(u64::to_string).collect();
        list_item += &format!("  - Events: {}\n", seqs.join(", "));
    }
    list_item
}

fn format_verdict(verdict: Verdict) -> String {
    verdict.name().replace('_', " ")
}

/// The delimiter is longer than any run of backticks in `text`, so `text` cannot end the span.
fn format_code_span(text: &str) -> String {
    let text = escape_control_characters(text);
    let text = truncate_text(&text, MAX_CODE_SPAN_LENGTH);
    let max_backtick_count = text.split(|character| character != '`').map(str::len).max();
    let delimiter = "`".repeat(max_backtick_count.unwrap_or(0) + 1);
    format!("{delimiter} {text} {delimiter}")
}
