//! The diff's results, in a form that a viewer can read without locking the `AnalyzedRun`.

use std::collections::{BTreeMap, BTreeSet};

use alibi_diff::{ProcessTreeRow, RunAnalysis};
use alibi_recorder::RunDirectory;
use alibi_schemas::text::truncate_text;
use alibi_schemas::{DiffReport, Finding, Severity, Timestamp, TokenUsage};

use crate::Result;
use crate::describe;
use crate::{AnalyzedRun, TranscriptStep};

/// Bounds the events that are read to find the timestamps in `finding_times`.
const MAX_TIMED_FINDING_COUNT: usize = 300;
const MAX_ITEM_TEXT_LENGTH: usize = 500;

/// The results of one analysis pass over a run.
#[derive(Default)]
pub struct AnalysisSummary {
    /// The number of events analyzed. Zero until the first pass has finished.
    pub event_count: u64,
    pub report: DiffReport,
    /// Whether the run had a transcript whose blobs were deleted or omitted from a bundle.
    pub is_transcript_missing: bool,
    pub steps: Vec<TranscriptStep>,
    /// The total of all model responses.
    pub usage: Option<TokenUsage>,
    /// One line for each transcript item, keyed by the `seq` of the event that recorded it.
    pub item_lines: BTreeMap<u64, Vec<String>>,
    pub process_tree: Vec<ProcessTreeRow>,
    /// The highest severity of the serious findings that cite an event, keyed by its `seq`.
    pub event_severities: BTreeMap<u64, Severity>,
    /// The time and severity of the first event of each of the most severe findings.
    pub finding_times: Vec<(Timestamp, Severity)>,
}

impl AnalysisSummary {
    pub(super) fn from_run(run: &AnalyzedRun) -> Self {
        let reader = &run.analysis.run;
        let report = run.diff.report.clone();

        // Findings are sorted by descending severity, so in reverse the highest is inserted last.
        let mut event_severities = BTreeMap::new();
        for finding in list_serious_findings(&report).rev() {
            for seq in &finding.events {
                event_severities.insert(*seq, finding.severity);
            }
        }

        let first_seqs: BTreeSet<u64> = list_serious_findings(&report)
            .take(MAX_TIMED_FINDING_COUNT)
            .filter_map(|finding| finding.events.first().copied())
            .collect();
        let first_events = reader.read_events(first_seqs).unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot read the events that findings cite");
            Vec::new()
        });
        let finding_times =
            first_events.iter().map(|event| (event.time, event_severities[&event.seq])).collect();

        Self {
            event_count: reader.event_count(),
            report,
            is_transcript_missing: run.analysis.is_transcript_missing(&run.transcript),
            steps: run.list_steps(),
            usage: run.transcript.sum_usage(),
            item_lines: collect_item_lines(run),
            process_tree: run.analysis.model.build_process_tree(),
            event_severities,
            finding_times,
        }
    }
}

fn collect_item_lines(run: &AnalyzedRun) -> BTreeMap<u64, Vec<String>> {
    let mut item_lines = BTreeMap::<u64, Vec<String>>::new();
    for entry in &run.transcript.entries {
        let Some(seq) = entry.seq else { continue };
        let (author, text) = describe::format_item(&entry.item);
        let line = format!("{author}: {}", truncate_text(&text, MAX_ITEM_TEXT_LENGTH));
        item_lines.entry(seq).or_default().push(line);
    }
    item_lines
}

/// Returns the findings of medium or high severity, most severe first.
pub fn list_serious_findings(report: &DiffReport) -> impl DoubleEndedIterator<Item = &Finding> {
    report.findings.iter().filter(|finding| finding.severity >= Severity::Medium)
}

/// Analyzes the run in `directory`. A corrupt run is analyzed up to its first corrupt block.
pub fn analyze_valid_events(directory: &RunDirectory) -> Result<RunAnalysis> {
    match RunAnalysis::from_run(directory.open()?) {
        Ok(analysis) => Ok(analysis),
        Err(error) => {
            tracing::warn!(run_id = %directory.id, %error, "analyzing only the run's valid events");
            let mut reader = directory.open()?;
            reader.truncate_events(reader.count_valid_events());
            Ok(RunAnalysis::from_run(reader)?)
        }
    }
}
