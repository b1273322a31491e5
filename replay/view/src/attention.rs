//! What a live run needs from its user: decisions on held requests, and a resume after a pause.

use alibi_recorder::{EventTypeSet, RunReader};
use alibi_schemas::approval::{ApprovalStep, HeldRequest};
use alibi_schemas::{ControlAction, Event, EventKind, EventType, PauseFinding};
use indexmap::IndexMap;

use crate::error::Result;

const EVENT_TYPES: EventTypeSet =
    EventTypeSet::from_types(&[EventType::Approval, EventType::Control]);

/// The state after the events that have been added. It applies only while the run is live.
#[derive(Clone, Default)]
pub struct RunAttention {
    /// The `held` event of each request that has no final step, by id, oldest first.
    held_events: IndexMap<String, Event>,
    pub is_paused: bool,
    /// The finding that caused the current pause, and the `seq` of that pause.
    pub pause_finding: Option<(u64, PauseFinding)>,
    next_seq: u64,
}

impl RunAttention {
    /// Adds the events of `run` that follow those of the previous call.
    pub fn read_new_events(&mut self, run: &RunReader) -> Result<()> {
        run.scan_events(self.next_seq, EVENT_TYPES, |event| -> Result<()> {
            self.add_event(&event);
            Ok(())
        })?;
        self.next_seq = run.event_count();
        Ok(())
    }

    pub(crate) fn add_event(&mut self, event: &Event) {
        match &event.kind {
            EventKind::Approval(approval) if approval.step == ApprovalStep::Held => {
                self.held_events.insert(approval.request.id.clone(), event.clone());
            }
            EventKind::Approval(approval) => {
                self.held_events.shift_remove(&approval.request.id);
            }
            EventKind::Control { action: ControlAction::Pause, finding, .. } => {
                self.is_paused = true;
                self.pause_finding = finding.clone().map(|finding| (event.seq, *finding));
            }
            EventKind::Control { action: ControlAction::Resume, .. } => {
                self.is_paused = false;
                self.pause_finding = None;
            }
            _ => {}
        }
    }

    /// Iterates over the held requests with their events, oldest first.
    pub fn iter_held_requests(&self) -> impl Iterator<Item = (&Event, &HeldRequest)> {
        self.held_events.values().filter_map(|event| match &event.kind {
            EventKind::Approval(approval) => Some((event, &approval.request)),
            _ => None,
        })
    }

    pub fn held_request_count(&self) -> usize {
        self.held_events.len()
    }

    /// The `seq` of the latest event that needs the user. A pause by the user is not one.
    pub fn latest_alert_seq(&self) -> Option<u64> {
        let held_seq = self.held_events.last().map(|(_, event)| event.seq);
        held_seq.max(self.pause_finding.as_ref().map(|(seq, _)| *seq))
    }
}
