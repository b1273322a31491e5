//! `--call` and `--at`, which select a point in a run.

use alibi_diff::RunAnalysis;
use alibi_recorder::RunDirectory;
use alibi_schemas::RewindPoint;
use alibi_view::{AnalyzedRun, find_call_point};
use anyhow::{Result, ensure};
use clap::Args;

#[derive(Args)]
#[group(id = "point", multiple = false)]
pub struct PointArguments {
    /// The point just before this tool call; `alibi trace RUN` lists the ids
    #[arg(long, value_name = "ID")]
    call: Option<String>,
    /// The point just after the event with this sequence number
    #[arg(long, value_name = "SEQ")]
    at: Option<u64>,
}

impl PointArguments {
    /// Returns `None` if neither option is given.
    pub fn find_point(&self, run: &RunDirectory) -> Result<Option<RewindPoint>> {
        if let Some(call_id) = &self.call {
            let analyzed_run = AnalyzedRun::from_analysis(RunAnalysis::from_run(run.open()?)?);
            return Ok(Some(find_call_point(&analyzed_run, call_id)?));
        }
        let Some(seq) = self.at else { return Ok(None) };
        let event_count = run.open()?.event_count();
        ensure!(
            seq < event_count,
            "the run has no event {seq}; pass a number from 0 to {}",
            event_count.saturating_sub(1)
        );
        Ok(Some(RewindPoint { event_count: seq + 1, call: None }))
    }
}
