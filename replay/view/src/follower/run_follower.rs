//! Owns the worker threads of one followed run.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use alibi_recorder::{RunDirectory, RunStore};

use super::diff_worker::run_diff_worker;
use super::handle::{FollowerHandle, FollowerNotification};
use super::poller::run_poller;

/// Reads one run in the background and publishes snapshots of it. Dropping it signals the worker
/// threads to exit, without waiting for them.
pub struct RunFollower {
    handle: FollowerHandle,
    is_started: bool,
}

impl RunFollower {
    /// Creates a follower that does no I/O until [`start`](Self::start). `listener` is called on
    /// the worker threads, and must not block. `store` has the run's retests.
    pub fn new(
        store: RunStore,
        directory: RunDirectory,
        listener: impl Fn(FollowerNotification) + Send + Sync + 'static,
    ) -> Self {
        Self {
            handle: FollowerHandle::new(store, directory, Box::new(listener)),
            is_started: false,
        }
    }

    /// Spawns the worker threads, unless they were already started.
    pub fn start(&mut self) {
        if self.is_started {
            return;
        }
        self.is_started = true;
        tracing::debug!(run_id = %self.handle.directory().id, "following run");
        self.spawn_worker(run_poller);
        self.spawn_worker(run_diff_worker);
    }

    pub fn is_started(&self) -> bool {
        self.is_started
    }

    pub fn handle(&self) -> &FollowerHandle {
        &self.handle
    }

    fn spawn_worker(&self, worker: fn(&FollowerHandle)) {
        let handle = self.handle.clone();
        thread::spawn(move || {
            if let Err(payload) = catch_unwind(AssertUnwindSafe(|| worker(&handle))) {
                handle.notify_listener(FollowerNotification::WorkerPanicked(payload));
            }
        });
    }
}

impl Drop for RunFollower {
    fn drop(&mut self) {
        self.handle.close();
    }
}
