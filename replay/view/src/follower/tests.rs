use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use alibi_recorder::{NewEvent, RunStore, RunWriter};
use alibi_schemas::{EndCause, EventKind, EventSource, RunEnd, RunPlan, RunState};

use super::{FollowerNotification, RunFollower, RunGrowth, RunSnapshot};

const TIMEOUT: Duration = Duration::from_secs(60);

/// A live run and a started follower of it.
struct Fixture {
    writer: RunWriter,
    follower: RunFollower,
    notifications: Receiver<FollowerNotification>,
    _directory: tempfile::TempDir,
}

impl Fixture {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let store = RunStore::new(directory.path().into());
        let plan = RunPlan { id: "a".into(), ..RunPlan::default() };
        let writer = store.create_run(plan, None).unwrap();
        let (sender, notifications) = mpsc::channel();
        let mut follower =
            RunFollower::new(store.clone(), store.find_run("a").unwrap(), move |notification| {
                let _ = sender.send(notification);
            });
        follower.start();
        Self { writer, follower, notifications, _directory: directory }
    }

    fn append_event(&mut self) {
        let event = NewEvent::now(EventSource::Guest, EventKind::Gap { lost_count: 1 });
        self.writer.append(&event).unwrap();
        self.writer.flush().unwrap();
    }
}

fn wait_for_snapshot(
    follower: &RunFollower,
    notifications: &Receiver<FollowerNotification>,
    predicate: impl Fn(&RunSnapshot) -> bool,
) -> Arc<RunSnapshot> {
    loop {
        let notification = notifications.recv_timeout(TIMEOUT).unwrap();
        assert!(matches!(notification, FollowerNotification::SnapshotPublished));
        let snapshot = follower.handle().snapshot();
        if predicate(&snapshot) {
            return snapshot;
        }
    }
}

#[test]
fn follower_publishes_new_snapshots_until_the_run_ends() {
    let mut fixture = Fixture::new();
    fixture.append_event();
    let Fixture { writer, follower, notifications, _directory } = fixture;
    let live_snapshot = wait_for_snapshot(&follower, &notifications, |snapshot| {
        snapshot.event_count == 2 && snapshot.analysis.event_count == 2
    });

    writer.finish(RunEnd::new(EndCause::Finished, None, None)).unwrap();
    let final_snapshot = wait_for_snapshot(&follower, &notifications, |snapshot| {
        snapshot.is_index_complete && snapshot.is_analysis_complete
    });
    assert_eq!(final_snapshot.state, RunState::Ended);
    assert_eq!(final_snapshot.analysis.event_count, 3);
    assert_eq!(final_snapshot.lock_index().statistics.event_count, 3);
    assert_eq!((live_snapshot.state, live_snapshot.event_count), (RunState::Live, 2));
}

#[test]
fn wait_for_growth_reports_timeout_change_and_close() {
    let mut fixture = Fixture::new();
    let handle = fixture.follower.handle().clone();
    assert_eq!(handle.wait_for_growth(1, Duration::from_millis(50)), RunGrowth::TimedOut);
    fixture.append_event();
    assert_eq!(handle.wait_for_growth(1, TIMEOUT), RunGrowth::Changed);
    drop(fixture.follower);
    assert_eq!(handle.wait_for_growth(2, TIMEOUT), RunGrowth::Closed);
}
