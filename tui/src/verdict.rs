//! A run's overall diff result, as the run list and the run screen's title show it.

use alibi_recorder::RunStore;
use alibi_schemas::text::format_count;
use alibi_schemas::{Conclusion, DiffReport, Finding, RunPlan, RunState, RunSummary, Severity};
use alibi_view::lineage::describe_origin;
use alibi_view::{analyze_valid_events, list_serious_findings};
use ratatui::text::Span;

use crate::theme;

const MAX_LISTED_FINDING_COUNT: usize = 20;

/// A run's event count and state. It increases whenever the run changes.
pub type RunVersion = (u64, RunState);

#[derive(Clone)]
pub struct RunVerdict {
    /// The version of the run that was analyzed.
    pub version: RunVersion,
    pub label: Span<'static>,
    /// The most severe findings.
    pub top_findings: Vec<Finding>,
    /// How the run derives from its parent. A summary lacks this.
    pub origin: Option<String>,
}

impl RunVerdict {
    pub fn from_report(version: RunVersion, plan: &RunPlan, report: &DiffReport) -> Self {
        let (_, state) = version;
        let top_findings =
            list_serious_findings(report).take(MAX_LISTED_FINDING_COUNT).cloned().collect();
        let label = format_verdict_label(report, state == RunState::Live);
        Self { version, label, top_findings, origin: describe_origin(plan) }
    }
}

/// Analyzes every event of `run`, so it must be called from a background job.
pub fn compute_verdict(store: &RunStore, run: &RunSummary) -> RunVerdict {
    let version = (run.event_count, run.state);
    let analyze_run = || -> alibi_view::Result<_> {
        let mut analysis = analyze_valid_events(&store.find_run(&run.id)?)?;
        analysis.load_retests(store)?;
        Ok(analysis)
    };
    match analyze_run() {
        Ok(analysis) => {
            let diff = analysis.compute_diff(&analysis.build_transcript());
            RunVerdict::from_report(version, analysis.run.plan(), &diff.report)
        }
        Err(error) => {
            tracing::warn!(run_id = %run.id, %error, "cannot compute the run's verdict");
            RunVerdict {
                version,
                label: format_unreadable_label(),
                top_findings: Vec::new(),
                origin: None,
            }
        }
    }
}

pub fn format_verdict_label(report: &DiffReport, is_live: bool) -> Span<'static> {
    match (report.compute_conclusion(Severity::Medium), report.findings.first()) {
        (Conclusion::Differs(difference_count), Some(most_severe)) => Span::styled(
            format!("! {}", format_count(difference_count, "difference")),
            theme::get_severity_style(most_severe.severity),
        ),
        _ if is_live => Span::styled("no difference yet", theme::DIM),
        (Conclusion::Agrees, _) => Span::styled("✓ agrees", theme::SUCCESS),
        _ => Span::styled("? cannot tell", theme::DIM),
    }
}

pub fn format_unreadable_label() -> Span<'static> {
    Span::styled("? unreadable", theme::ERROR)
}
