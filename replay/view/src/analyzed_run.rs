//! A run with its transcript and diff.

use alibi_diff::{RunAnalysis, TranscriptDiff};
use alibi_trace::Transcript;

use crate::error::Result;
use crate::step::TranscriptStep;
use crate::step_list::build_steps;

/// A run's process model, its transcript, and the diff between the two.
pub struct AnalyzedRun {
    pub analysis: RunAnalysis,
    pub transcript: Transcript,
    pub diff: TranscriptDiff,
}

impl AnalyzedRun {
    /// Builds the transcript from the run's recorded traces, and computes the diff.
    pub fn from_analysis(analysis: RunAnalysis) -> Self {
        let transcript = analysis.build_transcript();
        Self::from_transcript(analysis, transcript)
    }

    /// Computes the diff against a `transcript` that `analysis` built.
    pub fn from_transcript(analysis: RunAnalysis, transcript: Transcript) -> Self {
        let diff = analysis.compute_diff(&transcript);
        Self { analysis, transcript, diff }
    }

    /// Reads the new events of a live run, and recomputes the diff if it can have changed. Returns
    /// whether it did so. The new transcript has no turns loaded.
    pub fn refresh(&mut self) -> Result<bool> {
        let has_changed = self.analysis.refresh()?;
        if has_changed {
            self.transcript = self.analysis.build_transcript();
            self.diff = self.analysis.compute_diff(&self.transcript);
        }
        Ok(has_changed)
    }

    /// Reads the model's reasoning and token counts, unless they are loaded. The diff is already
    /// computed, so they cannot change a verdict.
    pub fn load_turns(&mut self) {
        if self.transcript.turns.is_none() {
            self.analysis.load_turns(&mut self.transcript);
        }
    }

    /// Returns a step for each message and tool call, ordered by `seq`. A finding of at least
    /// medium severity that refers to no transcript entry gets a step of its own, and after
    /// [`Self::load_turns`] so does the reasoning of each response.
    pub fn list_steps(&self) -> Vec<TranscriptStep> {
        build_steps(&self.analysis, &self.transcript, &self.diff)
    }
}
