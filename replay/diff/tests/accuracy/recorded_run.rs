//! A recording, loaded for repeated diffs.

use alibi_diff::{DiffOptions, ProcessModel, RunAnalysis, TranscriptDiff, compute_diff};
use alibi_recorder::EventTypeSet;
use alibi_schemas::{DiffReport, Event};
use alibi_test_support::recordings::Recording;
use alibi_trace::{ModelTraffic, Transcript};

pub struct RecordedRun {
    pub recording: Recording,
    pub analysis: RunAnalysis,
    pub events: Vec<Event>,
    /// The transcript without model traffic, which alone would reveal most falsifications.
    pub transcript: Transcript,
    pub original_diff: TranscriptDiff,
}

impl RecordedRun {
    pub fn from_recording(recording: Recording) -> Self {
        let analysis = RunAnalysis::from_run(recording.open_run()).unwrap();
        let mut events = Vec::new();
        let scan_result = analysis.run.scan_events(0, EventTypeSet::ALL, |event| {
            events.push(event);
            alibi_recorder::Result::<()>::Ok(())
        });
        scan_result.unwrap();
        let transcript =
            Transcript { model_traffic: ModelTraffic::default(), ..analysis.build_transcript() };
        let original_diff = analysis.compute_diff(&transcript);
        Self { recording, analysis, events, transcript, original_diff }
    }

    /// Compares `transcript` with `events`, renumbered from 0, or with the run's own if that is `None`.
    pub fn compute_report(
        &self,
        transcript: &Transcript,
        events: Option<Vec<Event>>,
    ) -> DiffReport {
        let Some(events) = events else { return self.analysis.compute_diff(transcript).report };
        let mut model = ProcessModel::default();
        for (seq, event) in (0..).zip(events) {
            model.add_event(Event { seq, ..event });
        }
        let read_content = &|hash: &str| self.analysis.run.read_content(hash).unwrap();
        compute_diff(transcript, &model, DiffOptions { read_content, ..DiffOptions::default() })
            .report
    }
}
