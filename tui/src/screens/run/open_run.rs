//! The data that the tabs display: the follower's latest snapshot, random access to events, and the
//! playhead.

use std::cell::{Ref, RefCell};
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use alibi_recorder::{EventTypeSet, RunDirectory, RunReader, RunStore};
use alibi_schemas::error::format_error_chain;
use alibi_schemas::{Event, EventType, RunState, RunSummary, Severity, Timestamp};
use alibi_view::{
    AnalysisSummary, EventTimeline, FollowerHandle, FollowerNotification, RunCorruption,
    RunFollower, RunIndex, RunSnapshot, load_output_text,
};

use super::playhead::{PLAYBACK_TICK, Playhead};
use crate::jobs::{JobSpawner, LoopEvent};

pub struct OpenRun {
    pub playhead: Playhead,
    pub spawner: JobSpawner,
    /// Why the run is truncated or cannot be analyzed.
    pub error_message: Option<String>,
    follower: RunFollower,
    snapshot: Arc<RunSnapshot>,
    /// Reads only the events on screen. It never polls: it is refreshed for each new snapshot.
    timeline: RefCell<EventTimeline>,
}

impl OpenRun {
    /// Opens the run with the playhead following its latest event.
    pub fn open(
        store: RunStore,
        directory: RunDirectory,
        spawner: JobSpawner,
    ) -> alibi_view::Result<Self> {
        let reader = directory.open()?;
        let listener_spawner = spawner.clone();
        let follower = RunFollower::new(store, directory, move |notification| {
            listener_spawner.wake_event_loop(match notification {
                FollowerNotification::SnapshotPublished => LoopEvent::BackgroundUpdate,
                FollowerNotification::WorkerPanicked(payload) => LoopEvent::Panic(payload),
            });
        });
        Ok(Self {
            playhead: Playhead::new(reader.event_count() - 1),
            spawner,
            error_message: None,
            snapshot: follower.handle().snapshot(),
            follower,
            timeline: RefCell::new(EventTimeline::new(reader)),
        })
    }

    pub fn directory(&self) -> &RunDirectory {
        self.follower.handle().directory()
    }

    pub fn follower(&self) -> &FollowerHandle {
        self.follower.handle()
    }

    pub fn analysis(&self) -> &AnalysisSummary {
        &self.snapshot.analysis
    }

    /// The lock is not reentrant, and blocks the follower while it is held.
    pub fn lock_index(&self) -> MutexGuard<'_, RunIndex> {
        self.snapshot.lock_index()
    }

    /// Drop the result before calling a method that reads through the event cache.
    pub fn reader(&self) -> Ref<'_, RunReader> {
        Ref::map(self.timeline.borrow(), |timeline| &timeline.run)
    }

    pub fn event_count(&self) -> u64 {
        self.reader().event_count()
    }

    pub fn state(&self) -> RunState {
        self.reader().state()
    }

    pub fn summary(&self) -> RunSummary {
        self.reader().summary()
    }

    pub fn has_events(&self, event_type: EventType) -> bool {
        self.reader().has_events(EventTypeSet::from_types(&[event_type]))
    }

    pub fn is_live(&self) -> bool {
        self.state() == RunState::Live
    }

    pub fn is_paused(&self) -> bool {
        self.lock_index().statistics.attention.is_paused
    }

    /// The number of requests that wait for the user's decision.
    pub fn held_request_count(&self) -> usize {
        if self.is_live() { self.lock_index().statistics.attention.held_request_count() } else { 0 }
    }

    pub fn start_time(&self) -> Timestamp {
        self.summary().started
    }

    pub fn duration(&self) -> Duration {
        let summary = self.summary();
        summary.updated.duration_since(summary.started)
    }

    /// Reads `seqs` through the event cache.
    pub fn read_events(&self, seqs: &[u64]) -> alibi_view::Result<Vec<Event>> {
        self.timeline.borrow_mut().read_events(seqs)
    }

    /// Reads `seq` through the event cache. Returns `None` if it is missing or corrupt.
    pub fn read_event(&self, seq: u64) -> Option<Event> {
        self.timeline.borrow_mut().read_event(seq)
    }

    /// Reads the ascending `seqs` with their output text, bypassing the event cache. Returns no
    /// events if any is corrupt.
    pub fn read_events_uncached(&self, seqs: impl IntoIterator<Item = u64>) -> Vec<Event> {
        let reader = self.reader();
        let mut events = reader.read_events(seqs).unwrap_or_default();
        for event in &mut events {
            // An event whose blob is corrupt is still listed, without its text.
            let _ = load_output_text(&reader, event);
        }
        events
    }

    /// Returns the highest severity of the serious findings that cite event `seq`.
    pub fn find_event_severity(&self, seq: u64) -> Option<Severity> {
        self.analysis().event_severities.get(&seq).copied()
    }

    pub fn compute_playhead_time(&self) -> Timestamp {
        self.playhead.compute_time(&mut self.timeline.borrow_mut())
    }

    pub fn seek_to_time(&mut self, time: Timestamp) {
        self.playhead.seek_to_time(time, &self.timeline.get_mut().run);
    }

    pub fn follow_latest_event(&mut self) {
        self.playhead.follow_latest_event(&self.timeline.get_mut().run);
    }

    /// Returns whether the tabs may still lack data that is already recorded.
    pub fn is_loading(&self) -> bool {
        let snapshot = &self.snapshot;
        let has_analysis = snapshot.analysis.event_count > 0 || snapshot.is_analysis_complete;
        let is_complete = snapshot.is_index_complete && snapshot.is_analysis_complete;
        !has_analysis || !self.is_live() && !is_complete
    }

    pub fn poll_timeout(&self) -> Option<Duration> {
        if !self.follower.is_started() {
            return Some(Duration::ZERO);
        }
        self.playhead.is_playing().then_some(PLAYBACK_TICK)
    }

    /// Starts the follower if necessary, loads its latest snapshot, and advances the playhead. If
    /// the analysis changed, returns the previous one.
    pub fn poll_follower(&mut self) -> Option<Arc<AnalysisSummary>> {
        self.follower.start();
        let previous = std::mem::replace(&mut self.snapshot, self.follower.handle().snapshot());
        if !Arc::ptr_eq(&previous, &self.snapshot) {
            self.apply_snapshot(&previous);
        }
        self.playhead.advance(self.timeline.get_mut());
        let has_new_analysis = !Arc::ptr_eq(&previous.analysis, &self.snapshot.analysis);
        has_new_analysis.then(|| previous.analysis.clone())
    }

    fn apply_snapshot(&mut self, previous: &RunSnapshot) {
        let reader = &mut self.timeline.get_mut().run;
        if let Err(error) = reader.refresh() {
            self.error_message = Some(format_error_chain(&error));
        }
        if let Some(RunCorruption { valid_event_count, reason }) = &self.snapshot.corruption
            && previous.corruption.is_none()
        {
            reader.truncate_events(*valid_event_count);
            self.error_message =
                Some(format!("only the first {valid_event_count} events are valid: {reason}"));
        }
        if self.error_message.is_none() {
            self.error_message.clone_from(&self.snapshot.analysis_error);
        }
    }
}
