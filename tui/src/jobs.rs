//! Background jobs, which keep slow work off the UI thread.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, Weak};
use std::{io, thread};

/// A message that wakes the event loop.
pub enum LoopEvent {
    Input(io::Result<crossterm::event::Event>),
    /// A job or a run follower has a new result.
    BackgroundUpdate,
    /// A background thread panicked with this payload.
    Panic(Box<dyn Any + Send>),
}

/// Spawns jobs that wake the event loop.
#[derive(Clone)]
pub struct JobSpawner {
    loop_sender: Sender<LoopEvent>,
}

/// Receives a job's messages. Dropping it cancels the job.
pub struct JobHandle<T> {
    receiver: Receiver<T>,
    is_finished: bool,
    _cancel_guard: Arc<()>,
}

/// Sends messages from a job's thread to its [`JobHandle`].
pub struct JobSender<T> {
    sender: Sender<T>,
    spawner: JobSpawner,
    cancel_guard: Weak<()>,
}

impl JobSpawner {
    pub fn new(loop_sender: Sender<LoopEvent>) -> Self {
        Self { loop_sender }
    }

    /// Runs `job` on a new thread. It can send any number of messages.
    pub fn spawn_streaming<T: Send + 'static>(
        &self,
        job: impl FnOnce(&JobSender<T>) + Send + 'static,
    ) -> JobHandle<T> {
        let (sender, receiver) = mpsc::channel();
        let cancel_guard = Arc::new(());
        let spawner = self.clone();
        let job_sender = JobSender {
            sender,
            spawner: self.clone(),
            cancel_guard: Arc::downgrade(&cancel_guard),
        };
        thread::spawn(move || match catch_unwind(AssertUnwindSafe(move || job(&job_sender))) {
            Ok(()) => spawner.wake_event_loop(LoopEvent::BackgroundUpdate),
            Err(payload) => spawner.wake_event_loop(LoopEvent::Panic(payload)),
        });
        JobHandle { receiver, is_finished: false, _cancel_guard: cancel_guard }
    }

    /// Runs `job` on a new thread. Its return value is the only message.
    pub fn spawn_oneshot<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> JobHandle<T> {
        self.spawn_streaming(|sender| sender.send(job()))
    }

    pub fn wake_event_loop(&self, event: LoopEvent) {
        // `send` fails only after the event loop has exited.
        let _ = self.loop_sender.send(event);
    }
}

impl<T> JobSender<T> {
    pub fn send(&self, message: T) {
        // `send` fails only if the job was cancelled.
        let _ = self.sender.send(message);
        self.spawner.wake_event_loop(LoopEvent::BackgroundUpdate);
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancel_guard.strong_count() == 0
    }
}

impl<T> JobHandle<T> {
    /// Returns the oldest queued message, without blocking.
    pub fn take_next(&mut self) -> Option<T> {
        let result = self.receiver.try_recv();
        self.is_finished = matches!(result, Err(TryRecvError::Disconnected));
        result.ok()
    }

    /// Returns the newest queued message, and discards the others.
    pub fn take_latest_result(&mut self) -> Option<T> {
        std::iter::from_fn(|| self.take_next()).last()
    }

    /// Returns whether the job has exited and all its messages have been taken.
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// Blocks until the job exits.
    pub fn join(self) {
        while self.receiver.recv().is_ok() {}
    }
}

/// Returns the result of a one-shot `job` if it is ready, and then clears `job`.
pub fn take_job_result<T>(job: &mut Option<JobHandle<T>>) -> Option<T> {
    let result = job.as_mut()?.take_next()?;
    *job = None;
    Some(result)
}
