//! Runs tasks in parallel, each in its own clone of one checkpoint.

use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use alibi_schemas::EndCause;
use alibi_schemas::error::IoContext;

use crate::error::{Error, Result};
use crate::home::Home;
use crate::protocol::{Exec, ExecResult, SandboxError};
use crate::request::Request;
use crate::sandbox::Sandbox;

/// git supports renames, modes and binary files, and busybox's `patch` has no further options.
/// `GIT_DIR` is overridden because, in a subdirectory of a repository, git would skip every file of
/// the patch and exit with 0.
const APPLY_PATCH_SCRIPT: &str =
    "if command -v git >/dev/null; then GIT_DIR=/dev/null git apply; else patch -p1; fi";

/// The work of one clone.
#[derive(Clone, Debug, Default)]
pub struct Task {
    /// A unified diff. It is applied with `-p1` in the command's working directory, before `exec`.
    pub patch: Option<Vec<u8>>,
    pub exec: Exec,
}

/// The result of one [`Task`].
#[derive(Debug)]
pub struct TaskOutcome {
    /// The task's index in the list, counted from 1. It is the clone's `ALIBI_CLONE`.
    pub clone_number: usize,
    /// `None` if the clone failed to start.
    pub run_id: Option<String>,
    pub duration: Duration,
    pub result: Result<TaskResult>,
}

#[derive(Debug)]
pub enum TaskResult {
    /// The result of the task's command.
    Executed(ExecResult),
    /// The result of applying the patch. The task's command did not run.
    PatchFailed(ExecResult),
}

impl TaskOutcome {
    /// `passed`, `failed`, `timed out`, `not applied` or `error`.
    pub fn status(&self) -> &'static str {
        match &self.result {
            Ok(TaskResult::Executed(result)) if result.is_success() => "passed",
            Ok(TaskResult::Executed(result)) if result.timed_out => "timed out",
            Ok(TaskResult::Executed(_)) => "failed",
            Ok(TaskResult::PatchFailed(_)) => "not applied",
            Err(_) => "error",
        }
    }

    /// The result of the last command that ran in the clone.
    pub fn exec_result(&self) -> Option<&ExecResult> {
        match &self.result {
            Ok(TaskResult::Executed(result) | TaskResult::PatchFailed(result)) => Some(result),
            Err(_) => None,
        }
    }
}

/// Runs each task in its own sandbox, in this process.
pub struct Fork<'a> {
    pub home: &'a Home,
    /// The request from [`Request::clone_of`]. If it has a `name`, each clone's run is named
    /// `NAME-NUMBER`.
    pub request: &'a Request,
    /// The maximum number of concurrent clones.
    pub parallel: NonZeroUsize,
    /// When this callback returns false, running commands are killed, their runs are sealed, and no
    /// further task starts.
    pub goes_on: &'a (dyn Fn() -> bool + Sync),
    /// Called when each clone ends.
    pub done: &'a (dyn Fn(&TaskOutcome) + Sync),
}

impl Fork<'_> {
    /// Returns the outcomes in the order of `tasks`. A failed clone does not affect the others; the
    /// error is for a checkpoint that cannot be cloned at all.
    pub fn run(&self, tasks: &[Task]) -> Result<Vec<TaskOutcome>> {
        self.request.check_cloneable(&self.home.store)?;
        alibi_relay::raise_file_limit().context("raise the limit on open files")?;
        let next_index = AtomicUsize::new(0);
        let outcomes = Mutex::new(Vec::new());
        let run_worker = || {
            while (self.goes_on)()
                && let index = next_index.fetch_add(1, Ordering::Relaxed)
                && let Some(task) = tasks.get(index)
            {
                let outcome = self.run_task(index + 1, task);
                (self.done)(&outcome);
                outcomes.lock().expect("no thread panics with the lock held").push(outcome);
            }
        };
        thread::scope(|scope| {
            for _ in 0..tasks.len().min(self.parallel.get()) {
                scope.spawn(run_worker);
            }
        });
        let mut outcomes = outcomes.into_inner().expect("no thread panics with the lock held");
        outcomes.sort_by_key(|outcome| outcome.clone_number);
        Ok(outcomes)
    }

    fn run_task(&self, clone_number: usize, task: &Task) -> TaskOutcome {
        let start_time = Instant::now();
        let sandbox = self.start_clone(clone_number, task);
        let run_id = sandbox.as_ref().ok().map(|sandbox| sandbox.run_directory().id.clone());
        let result = sandbox.and_then(|sandbox| {
            let result = self.patch_and_exec(&sandbox, task);
            let end = sandbox.destroy(None)?;
            match result {
                Err(Error::Sandbox(SandboxError::Ended)) if end.cause != EndCause::Finished => {
                    Err(Error::SandboxEnded(end.detail.clone().unwrap_or(end.to_string())))
                }
                result => result,
            }
        });
        TaskOutcome { clone_number, run_id, duration: start_time.elapsed(), result }
    }

    fn start_clone(&self, clone_number: usize, task: &Task) -> Result<Sandbox> {
        let mut request = self.request.clone();
        request.name = request.name.map(|name| format!("{name}-{clone_number}"));
        request.clone_number = Some(clone_number);
        if let Some(script) = &task.exec.command {
            request.command = ["sh", "-c", script].map(Into::into).into();
        }
        Sandbox::start(self.home, &request, &|_| ())
    }

    fn patch_and_exec(&self, sandbox: &Sandbox, task: &Task) -> Result<TaskResult> {
        if let Some(patch) = &task.patch {
            let command = Some(APPLY_PATCH_SCRIPT.into());
            let exec = Exec { command, input: patch.clone(), ..task.exec.clone() };
            let result = sandbox.exec_while(exec, None, self.goes_on)?;
            if !result.is_success() {
                return Ok(TaskResult::PatchFailed(result));
            }
        }
        sandbox.exec_while(task.exec.clone(), None, self.goes_on).map(TaskResult::Executed)
    }
}
