//! Decides when the run's database is saved, and delays statements until that is done.
//!
//! A state is needed between the statements of two tool calls. It is saved in the background when the
//! agent sends a model request, or else before the first statement after a new process has started.
//! A statement reaches the server only after the gateway's `Commit` is acknowledged, so delaying that
//! acknowledgement keeps the statement out of the state.

use std::collections::HashSet;
use std::mem;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use alibi_database::HistoryWriter;
use alibi_recorder::NewEvent;
use alibi_schemas::EventKind;
use alibi_schemas::error::format_error_chain;
use tracing::{debug, warn};

const MAX_AGENT_PROCESS_COUNT: usize = 4096;

/// A state is saved only while the total delay of statements is below `base` plus `percent` of the
/// run's duration.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct DelayBudget {
    base: Duration,
    percent: u32,
}

/// At a model request, and at a process that the agent starts.
const TOOL_CALL_BUDGET: DelayBudget = DelayBudget { base: Duration::from_secs(60), percent: 25 };
/// At any process, if the run has made no model request.
const SCRIPT_BUDGET: DelayBudget = DelayBudget { base: Duration::from_secs(10), percent: 10 };
/// At any other process. It starts a tool call only if the agent has a persistent shell.
const NESTED_PROCESS_BUDGET: DelayBudget = DelayBudget { base: Duration::from_secs(1), percent: 1 };

/// Sends the gateway the acknowledgement of the `Commit` with this number.
type CommitAcknowledger = Box<dyn Fn(u64) + Send>;

struct SharedState {
    acknowledge_commit: CommitAcknowledger,
    is_saving: bool,
    /// The time since which a statement has waited for the current save.
    blocked_since: Option<Instant>,
    deferred_commit: Option<u64>,
    total_delay: Duration,
}

pub struct StateSaver {
    shared: Arc<Mutex<SharedState>>,
    /// Sends the event count of each state to the thread that saves it.
    request_sender: Sender<u64>,
    thread: JoinHandle<()>,
    start_time: Instant,
    /// The pids of the processes that have sent a model request.
    agent_pids: HashSet<u32>,
    /// Whether a statement has started or finished since the last save began.
    has_unsaved_statements: bool,
    /// The largest budget among the possible starts of a call since the last statement.
    boundary_budget: Option<DelayBudget>,
}

fn lock_state(state: &Mutex<SharedState>) -> MutexGuard<'_, SharedState> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl StateSaver {
    /// Starts to save the initial state, since a seed or a template can give other rows next time.
    pub fn start(mut writer: HistoryWriter, acknowledge_commit: CommitAcknowledger) -> Self {
        let shared = Arc::new(Mutex::new(SharedState {
            acknowledge_commit,
            is_saving: false,
            blocked_since: None,
            deferred_commit: None,
            total_delay: Duration::ZERO,
        }));
        let (request_sender, request_receiver) = mpsc::channel();
        let thread_state = shared.clone();
        let span = alibi_logging::create_child_span();
        let thread = thread::spawn(move || {
            let _entered = span.enter();
            for event_count in request_receiver {
                let start_time = Instant::now();
                if let Err(error) = writer.save_state(event_count) {
                    warn!(error = %format_error_chain(&error), "cannot save the database's state");
                }
                debug!(event_count, duration = ?start_time.elapsed(), "saved the database's state");
                lock_state(&thread_state).finish_save();
            }
        });
        let mut saver = Self {
            shared,
            request_sender,
            thread,
            start_time: Instant::now(),
            agent_pids: HashSet::new(),
            has_unsaved_statements: true,
            boundary_budget: None,
        };
        saver.request_save(0, TOOL_CALL_BUDGET);
        saver
    }

    /// Notes that a child of the process `ppid` has executed a program.
    pub fn handle_exec(&mut self, ppid: u32) {
        let budget = if self.agent_pids.is_empty() {
            SCRIPT_BUDGET
        } else if self.agent_pids.contains(&ppid) {
            TOOL_CALL_BUDGET
        } else {
            NESTED_PROCESS_BUDGET
        };
        self.boundary_budget = self.boundary_budget.max(Some(budget));
    }

    /// Must be called before the gateway's `event` is stored as event `seq`.
    pub fn handle_gateway_event(&mut self, event: &NewEvent, seq: u64) {
        match &event.kind {
            EventKind::Request(http) if http.api.is_some() => {
                if self.agent_pids.len() < MAX_AGENT_PROCESS_COUNT {
                    self.agent_pids.extend(event.process.map(|process| process.pid));
                }
                self.boundary_budget = Some(TOOL_CALL_BUDGET);
                self.request_save(seq, TOOL_CALL_BUDGET);
            }
            EventKind::Query(_) => {
                if let Some(budget) = self.boundary_budget.take() {
                    self.request_save(seq, budget);
                }
                self.has_unsaved_statements = true;
                let mut state = lock_state(&self.shared);
                if state.is_saving {
                    state.blocked_since.get_or_insert_with(Instant::now);
                }
            }
            EventKind::Sql(_) => self.has_unsaved_statements = true,
            _ => {}
        }
    }

    /// Acknowledges the commit at once, unless it covers a statement that must wait for a save.
    pub fn acknowledge_commit(&self, commit_number: u64) {
        let mut state = lock_state(&self.shared);
        match state.blocked_since {
            Some(_) => state.deferred_commit = Some(commit_number),
            None => (state.acknowledge_commit)(commit_number),
        }
    }

    fn request_save(&mut self, event_count: u64, budget: DelayBudget) {
        let mut state = lock_state(&self.shared);
        let max_delay = budget.base + self.start_time.elapsed() * budget.percent / 100;
        if !state.is_saving
            && state.total_delay < max_delay
            && mem::take(&mut self.has_unsaved_statements)
        {
            state.is_saving = self.request_sender.send(event_count).is_ok();
        }
    }

    /// Saves the state after the last statement, and waits for that. At most two saves remain, and
    /// the writer applies a timeout to each.
    pub fn finish(self, event_count: u64) {
        if self.has_unsaved_statements {
            // This fails only if the thread has panicked.
            let _ = self.request_sender.send(event_count);
        }
        drop(self.request_sender);
        if self.thread.join().is_err() {
            warn!("the thread that saves the database's state panicked");
        }
    }
}

impl SharedState {
    fn finish_save(&mut self) {
        self.is_saving = false;
        self.total_delay += self.blocked_since.take().map_or_default(|time| time.elapsed());
        if let Some(commit_number) = self.deferred_commit.take() {
            (self.acknowledge_commit)(commit_number);
        }
    }
}
