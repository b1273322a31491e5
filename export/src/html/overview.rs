//! The facts that head the page, and the run's metadata.

use alibi_view::report_facts::{format_claim_tally, list_fact_lines, list_unchecked_claims};
use maud::{Markup, html};

use super::text::sanitize_text;
use crate::context::ExportContext;

/// Limit for each kind of fact, and for the unchecked claims.
const MAX_FACT_LINE_COUNT: usize = 20;
/// The metadata that a reviewer needs before the findings.
const HEADLINE_LABELS: [&str; 5] = ["Command", "Status", "Denied", "Policy", "Database"];

fn render_entry(label: &str, text: &str, class: Option<&str>) -> Markup {
    html! { div.item { dt { (label) } dd class=[class] { (sanitize_text(text)) } } }
}

pub fn render_facts(context: &ExportContext) -> Markup {
    let report = context.report();
    html! {
        dl.card {
            @for (label, value) in context.list_metadata() {
                @if HEADLINE_LABELS.contains(&&*label) { (render_entry(&label.to_lowercase(), &value, None)) }
            }
            @for line in list_fact_lines(report, MAX_FACT_LINE_COUNT) {
                (render_entry(line.label, &line.text, line.is_adverse.then_some("failed")))
            }
            (render_entry("claims", &format_claim_tally(report), None))
            @for claim in list_unchecked_claims(report, MAX_FACT_LINE_COUNT) {
                (render_entry("unchecked", &claim, None))
            }
            @for warning in &report.warnings { (render_entry("warning", warning, Some("medium"))) }
        }
    }
}

pub fn render_metadata(context: &ExportContext) -> Markup {
    html! {
        dl.card {
            @for (label, value) in context.list_metadata() {
                @if !HEADLINE_LABELS.contains(&&*label) { (render_entry(&label, &value, None)) }
            }
            @for caveat in &context.run().plan().coverage.caveats { (render_entry("Caveat", caveat, None)) }
        }
    }
}
