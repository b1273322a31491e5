//! The state that a follower shares with its workers.

use std::any::Any;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use alibi_recorder::{RunDirectory, RunStore};
use alibi_schemas::RunState;

use super::analysis::analyze_valid_events;
use super::snapshot::RunSnapshot;
use crate::AnalyzedRun;
use crate::Result;

/// The argument of a follower's listener, which is called on a worker thread.
pub enum FollowerNotification {
    SnapshotPublished,
    /// A worker thread panicked with this payload.
    WorkerPanicked(Box<dyn Any + Send>),
}

/// The result of [`FollowerHandle::wait_for_growth`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunGrowth {
    /// The run has more events or is no longer live, so the caller should refresh its reader.
    Changed,
    TimedOut,
    /// The follower was dropped or its poller failed, so no further change will be reported.
    Closed,
}

type Listener = dyn Fn(FollowerNotification) + Send + Sync;

/// Gives a background thread access to a followed run. It does not keep the follower running.
#[derive(Clone)]
pub struct FollowerHandle(Arc<SharedState>);

struct SharedState {
    store: RunStore,
    directory: RunDirectory,
    listener: Box<Listener>,
    publication: Mutex<Publication>,
    publication_changed: Condvar,
    analyzed_run: Mutex<Option<AnalyzedRun>>,
}

struct Publication {
    snapshot: Arc<RunSnapshot>,
    is_closed: bool,
}

impl FollowerHandle {
    pub(super) fn new(store: RunStore, directory: RunDirectory, listener: Box<Listener>) -> Self {
        let publication = Publication { snapshot: Arc::new(RunSnapshot::new()), is_closed: false };
        Self(Arc::new(SharedState {
            store,
            directory,
            listener,
            publication: Mutex::new(publication),
            publication_changed: Condvar::new(),
            analyzed_run: Mutex::new(None),
        }))
    }

    pub fn directory(&self) -> &RunDirectory {
        &self.0.directory
    }

    /// The most recently published snapshot.
    pub fn snapshot(&self) -> Arc<RunSnapshot> {
        self.lock_publication().snapshot.clone()
    }

    /// Calls `operation` on the run's shared analysis, which is built on first use. This can block
    /// for seconds, so do not call it on a thread that handles input.
    pub fn with_analyzed_run<T>(&self, operation: impl FnOnce(&mut AnalyzedRun) -> T) -> Result<T> {
        let mut cached_run = self.0.analyzed_run.lock().unwrap_or_else(PoisonError::into_inner);
        let run = match cached_run.take() {
            Some(run) => run,
            None => {
                let mut analysis = analyze_valid_events(self.directory())?;
                analysis.load_retests(&self.0.store)?;
                AnalyzedRun::from_analysis(analysis)
            }
        };
        Ok(operation(cached_run.insert(run)))
    }

    /// Blocks for up to `timeout` until the run has more than `event_count` events or is no longer
    /// live. It does no I/O.
    pub fn wait_for_growth(&self, event_count: u64, timeout: Duration) -> RunGrowth {
        let find_growth = |publication: &Publication| {
            let snapshot = &publication.snapshot;
            if publication.is_closed || snapshot.corruption.is_some() {
                Some(RunGrowth::Closed)
            } else if snapshot.event_count > event_count || snapshot.state != RunState::Live {
                Some(RunGrowth::Changed)
            } else {
                None
            }
        };
        let (publication, _) = (self.0.publication_changed)
            .wait_timeout_while(self.lock_publication(), timeout, |publication| {
                find_growth(publication).is_none()
            })
            .unwrap_or_else(PoisonError::into_inner);
        find_growth(&publication).unwrap_or(RunGrowth::TimedOut)
    }

    /// Publishes a copy of the current snapshot with `modify` applied to it.
    pub(super) fn publish(&self, modify: impl FnOnce(&mut RunSnapshot)) {
        let mut publication = self.lock_publication();
        let mut snapshot = RunSnapshot::clone(&publication.snapshot);
        modify(&mut snapshot);
        // Freeing a large analysis is slow, so the previous snapshot is dropped after unlocking.
        let _previous = std::mem::replace(&mut publication.snapshot, Arc::new(snapshot));
        drop(publication);
        self.0.publication_changed.notify_all();
        self.notify_listener(FollowerNotification::SnapshotPublished);
    }

    pub(super) fn notify_listener(&self, notification: FollowerNotification) {
        (self.0.listener)(notification);
    }

    pub(super) fn close(&self) {
        self.lock_publication().is_closed = true;
        self.0.publication_changed.notify_all();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.lock_publication().is_closed
    }

    fn lock_publication(&self) -> MutexGuard<'_, Publication> {
        self.0.publication.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
