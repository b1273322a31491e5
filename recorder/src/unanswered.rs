//! Finds the write-ahead events (`request`, `query`) whose response was never stored.
//!
//! After a run has stopped, [`RunReader`](crate::RunReader) yields each of them as the missing
//! `http` or `sql` event. Every consumer of those types then sees each request exactly once.

use std::collections::{HashMap, HashSet, VecDeque};

use alibi_schemas::database::SqlEvent;
use alibi_schemas::network::{FlowStep, HttpEvent, NO_RESPONSE};
use alibi_schemas::{Event, EventKind, EventType};

use crate::EventTypeSet;

/// Tracks the requests and statements that have no response. It must receive all of a run's events
/// of [`Self::EVENT_TYPES`], in order.
#[derive(Default)]
pub struct PendingRequests {
    /// The `seq` of each request, by its `id`.
    requests: HashMap<u64, u64>,
    /// The `id` and `seq` of each query, by its flow.
    queries: HashMap<u64, VecDeque<(u64, u64)>>,
}

impl PendingRequests {
    pub const EVENT_TYPES: EventTypeSet = EventTypeSet::from_types(&[
        EventType::Request,
        EventType::Http,
        EventType::Query,
        EventType::Sql,
        EventType::Flow,
    ]);

    pub fn add_event(&mut self, event: &Event) {
        match &event.kind {
            EventKind::Request(http) if let Some(id) = http.id => {
                self.requests.insert(id, event.seq);
            }
            EventKind::Http(http) if let Some(id) = http.id => {
                self.requests.remove(&id);
            }
            EventKind::Query(sql) if let Some(id) = sql.id => {
                self.queries.entry(sql.flow).or_default().push_back((id, event.seq));
            }
            // The server responds in order, and skips the statements that follow a failed one.
            EventKind::Sql(sql) if let Some(id) = sql.id => {
                let queries = self.queries.entry(sql.flow).or_default();
                queries.drain(..queries.partition_point(|(pending_id, _)| *pending_id <= id));
            }
            // Before a flow closes, the gateway records each statement that may have run.
            EventKind::Flow(flow) if flow.step == FlowStep::Close => {
                self.queries.remove(&flow.flow);
            }
            _ => {}
        }
    }

    pub fn into_seqs(self) -> HashSet<u64> {
        let queries = self.queries.into_values().flatten().map(|(_, seq)| seq);
        self.requests.into_values().chain(queries).collect()
    }
}

/// Converts a write-ahead event with no response to an `http` or `sql` event with an error.
pub fn convert_unanswered_request(kind: EventKind) -> EventKind {
    let error = Some(NO_RESPONSE.into());
    match kind {
        EventKind::Request(http) => EventKind::Http(HttpEvent { error, ..*http }.into()),
        EventKind::Query(sql) => EventKind::Sql(SqlEvent { error, ..*sql }.into()),
        kind => kind,
    }
}
