//! The thread that recomputes the diff each time a followed run grows.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use alibi_schemas::RunState;
use alibi_schemas::error::format_error_chain;

use super::analysis::AnalysisSummary;
use super::handle::{FollowerHandle, RunGrowth};
use crate::Result;

const MIN_PASS_INTERVAL: Duration = Duration::from_millis(100);
/// The worker sleeps up to this many times as long as its last pass took, which leaves most of a
/// core to the run itself.
const BACKOFF_FACTOR: u32 = 4;
/// The part of a finding's one-second latency that remains after its evidence has been recorded.
const LATENCY_BUDGET: Duration = Duration::from_millis(700);

/// Returns the delay before the next analysis pass. An event that just misses a pass waits for the
/// rest of that pass, this delay and the next pass. The analysis takes at most two thirds of a core.
pub fn compute_pass_delay(pass_duration: Duration) -> Duration {
    let affordable_delay = LATENCY_BUDGET.saturating_sub(pass_duration * 2);
    affordable_delay.clamp(pass_duration / 2, pass_duration * BACKOFF_FACTOR).max(MIN_PASS_INTERVAL)
}

/// Analyzes the run until it ends, the analysis fails, or the follower is dropped.
pub(super) fn run_diff_worker(handle: &FollowerHandle) {
    let analysis_error = publish_analyses(handle).err().map(|error| format_error_chain(&error));
    if let Some(error) = &analysis_error {
        tracing::warn!(run_id = %handle.directory().id, error, "cannot analyze the run");
    }
    handle.publish(|snapshot| {
        snapshot.analysis_error = analysis_error;
        snapshot.is_analysis_complete = true;
    });
}

fn publish_analyses(handle: &FollowerHandle) -> Result<()> {
    let mut published_version = None;
    while !handle.is_closed() {
        let start_time = Instant::now();
        let (event_count, state) = handle.with_analyzed_run(|run| -> Result<_> {
            let has_changed = run.refresh()?;
            let version = (run.analysis.run.event_count(), run.analysis.run.state());
            if has_changed || published_version != Some(version) {
                run.load_turns();
                let summary = Arc::new(AnalysisSummary::from_run(run));
                handle.publish(|snapshot| snapshot.analysis = summary);
            }
            Ok(version)
        })??;
        published_version = Some((event_count, state));
        if state != RunState::Live {
            break;
        }
        thread::sleep(compute_pass_delay(start_time.elapsed()));
        // A tool call can become overdue without a new event.
        if handle.wait_for_growth(event_count, MIN_PASS_INTERVAL) == RunGrowth::Closed {
            break;
        }
    }
    Ok(())
}
