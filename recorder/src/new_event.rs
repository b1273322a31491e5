//! The input of [`RunWriter::append`](crate::RunWriter::append).

use std::time::SystemTime;

use alibi_schemas::{EventKind, EventSource, ProcessKey, Timestamp};

/// An [`Event`](alibi_schemas::Event) that has not been assigned a `seq` yet.
#[derive(Clone, Debug)]
pub struct NewEvent {
    pub time: Timestamp,
    pub guest_ns: Option<u64>,
    pub source: EventSource,
    pub process: Option<ProcessKey>,
    pub kind: EventKind,
}

impl NewEvent {
    /// Creates an event with the current host time and no process.
    pub fn now(source: EventSource, kind: EventKind) -> Self {
        Self { time: SystemTime::now().into(), guest_ns: None, source, process: None, kind }
    }
}
