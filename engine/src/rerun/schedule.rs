//! Repeats what the user did to the original run, once the rerun has made the same progress.

use std::collections::{HashSet, VecDeque};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use alibi_gateway::is_model_request;
use alibi_recorder::{EventTypeSet, RunReader};
use alibi_schemas::error::format_error_chain;
use alibi_schemas::{Event, EventKind, EventSource, EventType, RunState, SignedManifest};

use crate::error::Result;
use crate::event::{ClientEvent, PolicyUpdate};
use crate::event_channel::EventSender;
use crate::protocol::ControlCommand;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Added to the original's remaining time, because the rerun's commands can be slower.
const STOP_MARGIN: Duration = Duration::from_secs(2);
const EVENT_TYPES: [EventType; 3] = [EventType::Http, EventType::Denied, EventType::Policy];

#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The number of allowed model requests.
    request_count: u64,
    /// Whether the gateway has denied something since the last policy update.
    has_denial: bool,
}

impl Progress {
    fn add_event(&mut self, event: &Event) {
        match &event.kind {
            _ if event.source != EventSource::Gateway => {}
            EventKind::Http(http) if http.allowed && is_model_request(http) => {
                self.request_count += 1
            }
            EventKind::Denied(_) => self.has_denial = true,
            EventKind::Policy { .. } => self.has_denial = false,
            _ => {}
        }
    }
}

#[derive(Default)]
pub struct RerunSchedule {
    /// Each policy update, with the progress that preceded it.
    pub updates: VecDeque<(Progress, SignedManifest)>,
    /// The `seq` of each model response that the rerun has not received yet.
    pending_seqs: HashSet<u64>,
    /// For an interrupted run, the time from its last model response to its end.
    pub final_duration: Option<Duration>,
}

impl RerunSchedule {
    pub fn from_run(run: &RunReader, is_interrupted: bool) -> Result<Self> {
        let summary = run.summary();
        let mut schedule = Self::default();
        let mut progress = Progress::default();
        let mut last_response_time = summary.started;
        run.scan_events(0, EventTypeSet::from_types(&EVENT_TYPES), |event| -> Result<()> {
            match &event.kind {
                EventKind::Policy { manifest, rejection_reason: None } => {
                    schedule.updates.push_back((progress, *manifest.clone()));
                }
                EventKind::Http(http)
                    if event.source == EventSource::Gateway
                        && http.allowed
                        && http.error.is_none()
                        && is_model_request(http) =>
                {
                    schedule.pending_seqs.insert(event.seq);
                    last_response_time = event.time;
                }
                _ => {}
            }
            progress.add_event(&event);
            Ok(())
        })?;
        schedule.final_duration =
            is_interrupted.then(|| summary.updated.duration_since(last_response_time));
        Ok(schedule)
    }

    /// Follows the record of `rerun` on a new thread, until that run ends.
    pub fn spawn_follower(self, rerun: RunReader, sender: EventSender) {
        if !self.updates.is_empty() || self.final_duration.is_some() {
            thread::spawn(move || {
                if let Err(error) = self.follow_run(rerun, &sender) {
                    tracing::warn!(error = %format_error_chain(&error), "cannot follow the rerun");
                }
            });
        }
    }

    fn follow_run(mut self, mut rerun: RunReader, sender: &EventSender) -> Result<()> {
        let mut progress = Progress::default();
        let mut next_seq = 0;
        let mut last_response_time = Instant::now();
        while rerun.state() == RunState::Live {
            rerun.scan_events(
                next_seq,
                EventTypeSet::from_types(&EVENT_TYPES),
                |event| -> Result<()> {
                    progress.add_event(&event);
                    if let EventKind::Http(http) = &event.kind
                        && let Some(seq) = http.replay.as_ref().and_then(|info| info.original_seq)
                        && self.pending_seqs.remove(&seq)
                    {
                        last_response_time = Instant::now();
                    }
                    Ok(())
                },
            )?;
            next_seq = rerun.event_count();
            let is_due = |(required, _): &mut (Progress, _)| {
                progress.request_count >= required.request_count
                    && (progress.has_denial || !required.has_denial)
            };
            // A send fails only if the run has ended.
            if let Some((_, manifest)) = self.updates.pop_front_if(is_due) {
                progress.has_denial = false;
                let update = PolicyUpdate { manifest, response_sender: mpsc::channel().0 };
                let _ = sender.send(ClientEvent::SetPolicy(update.into()).into());
            }
            if let Some(duration) = self.final_duration
                && self.pending_seqs.is_empty()
                && last_response_time.elapsed() > duration + duration / 2 + STOP_MARGIN
            {
                let _ = sender.send(ClientEvent::Control(ControlCommand::Stop).into());
                break;
            }
            thread::sleep(POLL_INTERVAL);
            rerun.refresh()?;
        }
        Ok(())
    }
}
