//! The value that a `RunFollower` publishes.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use alibi_schemas::RunState;

use super::analysis::AnalysisSummary;
use crate::RunStatistics;
use crate::TerminalHistory;

/// The follower's state for a run at one instant.
#[derive(Clone)]
pub struct RunSnapshot {
    /// The number of recorded events. Zero until the poller's first publication.
    pub event_count: u64,
    pub state: RunState,
    /// Set if the poller could not read past some event.
    pub corruption: Option<RunCorruption>,
    /// Whether the poller has exited, so that the index is final.
    pub is_index_complete: bool,
    /// The latest analysis. It can lag behind `event_count`.
    pub analysis: Arc<AnalysisSummary>,
    /// Set if the diff worker failed.
    pub analysis_error: Option<String>,
    /// Whether the diff worker has exited, so that `analysis` is final.
    pub is_analysis_complete: bool,
    index: Arc<Mutex<RunIndex>>,
}

/// The position and cause of a run's corruption.
#[derive(Clone, Debug)]
pub struct RunCorruption {
    pub valid_event_count: u64,
    pub reason: String,
}

/// The data that the poller accumulates from each event.
#[derive(Default)]
pub struct RunIndex {
    pub statistics: RunStatistics,
    pub terminal_history: TerminalHistory,
}

impl RunSnapshot {
    pub(super) fn new() -> Self {
        Self {
            event_count: 0,
            state: RunState::Live,
            corruption: None,
            is_index_complete: false,
            analysis: Arc::default(),
            analysis_error: None,
            is_analysis_complete: false,
            index: Arc::default(),
        }
    }

    /// Locks the run's index, which may be ahead of this snapshot. The lock is not reentrant.
    ///
    /// All snapshots of a run share one index, because it can take tens of megabytes and copying
    /// it would delay the echo of each typed key. The poller holds the lock for one block at a time.
    pub fn lock_index(&self) -> MutexGuard<'_, RunIndex> {
        // The listener is notified of a worker's panic, so poisoning needs no handling here.
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
