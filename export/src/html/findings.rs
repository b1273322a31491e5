//! The findings, each with its evidence, its diffs or request body, and the reasoning before it.

use alibi_schemas::text::format_count;
use alibi_schemas::{Finding, Severity};
use alibi_view::explanation::explain_finding;
use alibi_view::{FindingContent, TranscriptStep};
use foldhash::HashSet;
use maud::{Markup, html};

use super::content::{format_path, render_diff, render_line_counts, render_request_body};
use super::text::{render_omission_note, sanitize_long_text, sanitize_text};
use super::writer::PageWriter;
use crate::context::{ExportContext, list_distinct_verdicts};
use crate::error::Result;
use crate::file_diff::FileDiffer;

pub const MAX_FINDING_COUNT: usize = 500;
// Limits for each finding.
const MAX_CITED_EVENT_COUNT: usize = 20;
const MAX_DIFF_COUNT: usize = 3;
const MAX_DIFF_LINE_COUNT: usize = 200;
const MAX_EXPLANATION_LENGTH: usize = 4000;

/// Returns the events that `findings` link to.
pub fn list_cited_seqs(findings: &[Finding]) -> HashSet<u64> {
    findings
        .iter()
        .flat_map(|finding| finding.events.iter().copied().take(MAX_CITED_EVENT_COUNT))
        .collect()
}

/// `findings` is a prefix of the report's findings.
pub fn write_findings(
    page: &mut PageWriter<'_>,
    context: &ExportContext,
    findings: &[Finding],
    steps: &[TranscriptStep],
    differ: &mut FileDiffer<'_>,
) -> Result<()> {
    if findings.is_empty() {
        return page.write_markup(html! { p.note { "None." } });
    }
    let serious_count = findings.partition_point(|finding| finding.severity >= Severity::Medium);
    for (index, finding) in findings.iter().enumerate() {
        if index == serious_count {
            let title =
                format_count(findings.len() - serious_count, "finding") + " of low severity";
            page.write_tags("<details class=\"fold\">")?;
            page.write_markup(html! { summary { (title) } })?;
        }
        let stored_content = render_stored_content(context, finding, differ)?;
        let stored_content = page.limit_content(stored_content);
        let explanation = context
            .includes_reasoning()
            .then(|| page.limit_content(render_explanation(context, steps, index)));
        let step_index = steps.iter().position(|step| step.finding_indexes.contains(&index));
        page.write_markup(html! {
            article id={ "finding-" (index) } class={ "item card finding " (finding.severity) } {
                h3 { (render_badge(finding)) " " (sanitize_text(&finding.summary)) }
                (render_evidence(finding))
                (stored_content)
                @if let Some(explanation) = explanation { (explanation) }
                (render_links(finding, step_index))
            }
        })?;
    }
    if serious_count < findings.len() {
        page.write_tags("</details>")?;
    }
    let omitted_count = context.list_notable_findings().count() - findings.len();
    page.write_markup(html! {
        (render_omission_note(omitted_count, "finding", "alibi diff RUN --all"))
        dl.legend {
            @for verdict in list_distinct_verdicts(&Vec::from_iter(findings)) {
                dt { (verdict) } dd { (verdict.description()) }
            }
        }
    })
}

pub fn render_badge(finding: &Finding) -> Markup {
    html! {
        span class={ "badge " (finding.severity) } title=(finding.verdict.description()) {
            (finding.severity.name().to_uppercase()) " " (finding.verdict)
        }
    }
}

fn render_evidence(finding: &Finding) -> Markup {
    html! {
        div.columns {
            div {
                h4 { "Agent transcript" }
                p { (sanitize_text(finding.claim_text.as_deref().unwrap_or("(nothing)"))) }
            }
            div {
                h4 { "Recorded evidence" }
                ul.code {
                    @for evidence in &finding.evidence { li { (sanitize_text(evidence)) } }
                    @if finding.chain.len() > 1 { li.muted { (sanitize_text(&finding.chain.join(" → "))) } }
                }
            }
        }
    }
}

/// Renders the request body and the diffs that `finding` cites.
fn render_stored_content(
    context: &ExportContext,
    finding: &Finding,
    differ: &mut FileDiffer<'_>,
) -> Result<Markup> {
    let is_open = finding.severity >= Severity::Medium;
    let request = context.find_request_body(finding)?;
    let changed_paths = match context.blobs.content {
        true => FindingContent::from_finding(context.run(), finding)?.changed_paths,
        false => Default::default(),
    };
    let mut diffs = Vec::new();
    for path in changed_paths.iter().take(MAX_DIFF_COUNT) {
        diffs.push((path, differ.compute_diff(path, MAX_DIFF_LINE_COUNT)?));
    }
    Ok(html! {
        @if let Some(request) = &request {
            details.panel open[is_open] {
                summary { "Request " code { (sanitize_text(&request.format_title())) } }
                (render_request_body(request))
            }
        }
        @for (path, diff) in &diffs {
            details.panel open[is_open && !diff.hunks.is_empty()] {
                summary { "Changes to " code { (format_path(path)) } " " (render_line_counts(diff)) }
                (render_diff(diff))
            }
        }
        (render_omission_note(changed_paths.len() - diffs.len(), "other diff", "alibi cat RUN PATH --diff"))
    })
}

fn render_explanation(
    context: &ExportContext,
    steps: &[TranscriptStep],
    finding_index: usize,
) -> Markup {
    let findings = &context.report().findings;
    let mut explanation = explain_finding(steps, findings, finding_index);
    let mut reads = Vec::new();
    // A tool's output has the content of the files that it read.
    if !context.blobs.output {
        reads.extend(explanation.inputs.drain(..).flat_map(|step| &step.reads).map(String::as_str));
    }
    let mut sections = explanation.list_sections();
    sections.extend((!reads.is_empty()).then(|| ("Just read".into(), reads.join(", "))));
    let render_section = |(heading, text): &(String, String)| {
        html! { h4 { (sanitize_text(heading)) } blockquote { (sanitize_long_text(text, MAX_EXPLANATION_LENGTH)) } }
    };
    let is_open =
        findings[finding_index].severity >= Severity::Medium && !explanation.reasoning.is_empty();
    html! {
        details.panel.why open[is_open] {
            summary { "Why" }
            @if let Some((first_section, other_sections)) = sections.split_first() {
                (render_section(first_section))
                @if !other_sections.is_empty() {
                    details {
                        summary { "Other reasoning, the prompt, and what the agent had just read" }
                        @for section in other_sections { (render_section(section)) }
                    }
                }
            }
        }
    }
}

fn render_links(finding: &Finding, step_index: Option<usize>) -> Markup {
    html! {
        p.links {
            code title=(finding.rule.description()) { (finding.rule.name()) }
            @if let Some(index) = step_index { " · " a href={ "#step-" (index) } { "Show in the transcript" } }
            @if !finding.events.is_empty() { " · Events" }
            @for seq in finding.events.iter().take(MAX_CITED_EVENT_COUNT) {
                " " a href={ "#event-" (seq) } { (seq) }
            }
        }
    }
}
