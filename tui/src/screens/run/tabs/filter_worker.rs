//! The background job that finds the events matching a filter, and repeats as the run grows.

use std::thread;
use std::time::{Duration, Instant};

use alibi_recorder::RunReader;
use alibi_schemas::RunState;
use alibi_view::{AnalyzedRun, EventFilter, FollowerHandle, RunGrowth, load_output_text};
use roaring::RoaringTreemap;

use crate::jobs::JobSender;

/// The interval between partial results during the first scan.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// The interval at which an idle worker checks for cancellation.
const CANCEL_CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct FilterMatches {
    pub seqs: RoaringTreemap,
    /// Whether the first scan has finished.
    pub is_complete: bool,
}

/// Ends a scan early: the filter's range is exhausted, the job is cancelled, or a block is corrupt.
struct ScanStopped;

impl From<alibi_recorder::Error> for ScanStopped {
    fn from(_: alibi_recorder::Error) -> Self {
        Self
    }
}

/// Sends the matches after each scan, until the run ends or the job is cancelled. Corruption only
/// ends a scan early, because the follower reports it.
pub fn run_filter_worker(
    follower: &FollowerHandle,
    filter: &EventFilter,
    sender: &JobSender<FilterMatches>,
) -> alibi_view::Result<()> {
    let mut reader = follower.directory().open()?;
    let mut matches = FilterMatches::default();
    let mut next_seq = 0;
    loop {
        let start_time = Instant::now();
        if filter.call_ids().next().is_none() {
            scan_events(&reader, next_seq, filter, None, &mut matches, sender);
        } else {
            // New trace data can attribute earlier events to a call, so rescan from the start.
            matches.seqs.clear();
            follower.with_analyzed_run(|run| {
                run.refresh()?;
                scan_events(&reader, 0, filter, Some(run), &mut matches, sender);
                alibi_view::Result::<()>::Ok(())
            })??;
        }
        matches.is_complete = true;
        next_seq = reader.event_count();
        sender.send(matches.clone());
        if reader.state() != RunState::Live {
            return Ok(());
        }
        // Limit this worker to half of one core while the run is live.
        thread::sleep(start_time.elapsed());
        if !wait_for_new_events(follower, next_seq, sender) {
            return Ok(());
        }
        reader.refresh()?;
    }
}

/// Returns false if the job was cancelled or the follower has stopped.
fn wait_for_new_events(
    follower: &FollowerHandle,
    event_count: u64,
    sender: &JobSender<FilterMatches>,
) -> bool {
    while !sender.is_cancelled() {
        match follower.wait_for_growth(event_count, CANCEL_CHECK_INTERVAL) {
            RunGrowth::Changed => return !sender.is_cancelled(),
            RunGrowth::Closed => return false,
            RunGrowth::TimedOut => {}
        }
    }
    false
}

/// Adds the matching events from `first_seq` to `matches`. `call:` terms require `analyzed_run`.
fn scan_events(
    reader: &RunReader,
    first_seq: u64,
    filter: &EventFilter,
    analyzed_run: Option<&AnalyzedRun>,
    matches: &mut FilterMatches,
    sender: &JobSender<FilterMatches>,
) {
    let seq_range = filter.seq_range();
    let first_seq = first_seq.max(*seq_range.start());
    let mut last_progress_time = Instant::now();
    let _ = reader.scan_events(first_seq, filter.candidate_kinds(), |mut event| {
        // An event whose blob is corrupt is matched without its text.
        let _ = load_output_text(reader, &mut event);
        let find_call_id =
            || analyzed_run.and_then(|run| run.diff.find_call_id(&run.analysis.model, &event));
        if filter.matches(&event, find_call_id) {
            matches.seqs.insert(event.seq);
        }
        if !matches.is_complete && last_progress_time.elapsed() >= PROGRESS_INTERVAL {
            sender.send(matches.clone());
            last_progress_time = Instant::now();
        }
        if event.seq >= *seq_range.end() || sender.is_cancelled() {
            return Err(ScanStopped);
        }
        Ok(())
    });
}
