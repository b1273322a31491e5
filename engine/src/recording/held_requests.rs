//! Tracks the requests that the gateway holds, and the decisions that it has not acknowledged.

use std::collections::{HashMap, VecDeque};
use std::sync::mpsc::Sender;

use alibi_schemas::ProcessKey;
use alibi_schemas::approval::{ApprovalEvent, ApprovalStep};

/// The number of exits that are remembered, because the gateway can report a request after the
/// guest has reported the exit of its process.
const MAX_RECENT_EXIT_COUNT: usize = 256;

#[derive(Default)]
pub struct HeldRequestTracker {
    /// The process of each held request, by the request's id.
    processes: HashMap<String, ProcessKey>,
    recent_exits: VecDeque<ProcessKey>,
    /// One sender for each unacknowledged decision, oldest first.
    pub response_senders: VecDeque<Sender<bool>>,
}

impl HeldRequestTracker {
    /// Returns true if `event` holds a request whose `process` has already exited.
    pub fn add_step(&mut self, event: &ApprovalEvent, process: Option<ProcessKey>) -> bool {
        let Some(process) = process.filter(|_| event.step == ApprovalStep::Held) else {
            self.processes.remove(&event.request.id);
            return false;
        };
        self.processes.insert(event.request.id.clone(), process);
        self.recent_exits.contains(&process)
    }

    /// Returns the ids of the held requests of `process`.
    pub fn add_exit(&mut self, process: ProcessKey) -> Vec<String> {
        if self.recent_exits.len() == MAX_RECENT_EXIT_COUNT {
            self.recent_exits.pop_front();
        }
        self.recent_exits.push_back(process);
        self.processes.extract_if(|_, owner| *owner == process).map(|(id, _)| id).collect()
    }
}
