//! The Findings tab: the run's facts, then the diff's findings, most severe first.

use std::ops::Range;

use alibi_schemas::Finding;
use alibi_view::report_facts::{format_claim_tally, list_fact_lines};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::tab_view::{Evidence, RowSubject, TabView};
use crate::screens::run::open_run::OpenRun;
use crate::theme;
use crate::widgets::chrome::KeyHint;
use crate::widgets::detail::DetailContent;
use crate::widgets::list::{self, ListRow};
use crate::widgets::text::{escape_span, render_line};

pub struct FindingsView;

/// Formats the severity, verdict and summary of `finding` on one line.
pub fn format_finding_line(finding: &Finding) -> Line<'static> {
    let prefix = format!(" {:<6} {:<12} ", finding.severity, finding.verdict);
    let style = theme::get_severity_style(finding.severity);
    Line::from(vec![Span::styled(prefix, style), escape_span(&finding.summary)])
}

fn get_findings(run: &OpenRun) -> &[Finding] {
    &run.analysis().report.findings
}

fn format_warnings(run: &OpenRun) -> Option<String> {
    let warnings = &run.analysis().report.warnings;
    (!warnings.is_empty()).then(|| format!("Warning: {}.", warnings.join("; ")))
}

/// Renders the facts in at most half of `area`, and returns the remaining area.
fn render_facts(frame: &mut Frame<'_>, mut area: Rect, run: &OpenRun) -> Rect {
    let mut lines = list_fact_lines(&run.analysis().report, 1);
    let max_line_count = usize::from(area.height / 2);
    if lines.len() > max_line_count {
        lines.sort_by_key(|line| !line.is_adverse);
    }
    for line in lines.iter().take(max_line_count) {
        let label = Span::styled(format!("  {:<10}", line.label), theme::DIM);
        let text = escape_span(&line.text);
        let text = if line.is_adverse { text.style(theme::WARNING) } else { text };
        render_line(frame, Rect { height: 1, ..area }, Line::from(vec![label, text]));
        area = Rect { y: area.y + 1, height: area.height - 1, ..area };
    }
    area
}

impl TabView for FindingsView {
    fn format_title(&self, run: &OpenRun) -> String {
        format!("Findings, most severe first ({})", format_claim_tally(&run.analysis().report))
    }

    fn count_rows(&self, run: &OpenRun) -> usize {
        get_findings(run).len()
    }

    fn format_empty_message(&self, run: &OpenRun) -> String {
        let facts = list_fact_lines(&run.analysis().report, 1).into_iter();
        let mut lines = vec!["No findings.".into()];
        lines.extend(format_warnings(run));
        lines.extend(facts.map(|line| format!("{}: {}", line.label, line.text)));
        lines.join("\n")
    }

    fn render_header(&self, frame: &mut Frame<'_>, area: Rect, run: &OpenRun) -> Rect {
        let area = render_facts(frame, area, run);
        match format_warnings(run) {
            Some(text) => list::render_header(frame, area, &format!(" {}", escape_span(&text))),
            None => area,
        }
    }

    fn build_rows(&self, run: &OpenRun, range: Range<usize>, _: usize) -> Vec<ListRow> {
        get_findings(run)[range].iter().map(|finding| vec![format_finding_line(finding)]).collect()
    }

    fn format_row_texts(&self, run: &OpenRun, range: Range<usize>) -> Vec<String> {
        let format_text = |Finding { severity, verdict, summary, evidence, .. }: &Finding| {
            format!("{severity} {verdict}: {summary} │ {}", evidence.join("; "))
        };
        get_findings(run)[range].iter().map(format_text).collect()
    }

    fn build_details(&self, run: &OpenRun, row_index: usize) -> DetailContent {
        let finding = &get_findings(run)[row_index];
        let mut details = DetailContent::new(format!("Finding {}", row_index + 1));
        details.add_findings([finding]);
        let claim_text = finding.claim_text.as_deref().unwrap_or("(none)");
        details.add_styled_field("claim", claim_text, theme::ACCENT);
        details.add_fields("evidence", &finding.evidence);
        if !finding.chain.is_empty() {
            details.add_field("chain", finding.chain.join(" → "));
        }
        details.add_fields("call", &finding.call_id);
        if let Some(evidence) = Evidence::from_seqs(&finding.events) {
            details.add_field("filter", evidence.filter_text);
        }
        details
    }

    fn find_row_seq(&self, run: &OpenRun, row_index: usize) -> Option<u64> {
        get_findings(run).get(row_index)?.events.first().copied()
    }

    fn find_subject(&self, run: &OpenRun, row_index: usize) -> Option<RowSubject> {
        (row_index < self.count_rows(run)).then_some(RowSubject::Finding(row_index))
    }

    fn find_evidence(&self, run: &OpenRun, row_index: usize) -> Option<Evidence> {
        Evidence::from_seqs(&get_findings(run).get(row_index)?.events)
    }

    fn key_hints(&self) -> &'static [KeyHint] {
        &[("Enter", "evidence"), ("W", "why"), ("U", "uploads")]
    }

    fn detail_percent(&self) -> u16 {
        50
    }
}
