//! Records the gateway's events, ordered after the guest's.

use std::collections::{HashSet, VecDeque};
use std::mem;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Sender};
use std::time::Instant;

use alibi_gateway::{FromGateway, GatewayEvent, GatewayEventKind, ToGateway};
use alibi_recorder::{NewEvent, RunWriter};
use alibi_schemas::approval::ApprovalStep;
use alibi_schemas::network::FlowStep;
use alibi_schemas::personal::PersonalRecord;
use alibi_schemas::text::unescape_bytes;
use alibi_schemas::wire::ToGuest;
use alibi_schemas::{ConnectEvent, EventKind, EventSource, ProcessKey, TransportProtocol};
use indexmap::IndexSet;
use tracing::{info, warn};

use super::gateway_queue::{GatewayEventQueue, QueueEntry};
use super::held_requests::HeldRequestTracker;
use super::uploads::UploadLinker;
use crate::channel::{ChannelError, send_message};
use crate::database::StateSaver;
use crate::error::{Error, Result};
use crate::event::PolicyUpdate;
use crate::gateway::{GatewayProcess, build_disconnect_error};

/// The maximum number of maximum-length names that fit in one frame.
const MAX_RESOLVED_NAME_COUNT: usize = 16_384;

pub struct GatewayRecorder {
    pub process: GatewayProcess,
    /// The processes whose traffic is the user's.
    pub user_processes: HashSet<ProcessKey>,
    pub uploads: UploadLinker,
    /// Present if the run has a database, and keeps its state.
    pub database_saver: Option<StateSaver>,
    queue: GatewayEventQueue,
    /// Whether a model request has arrived since the guest was last asked for samples.
    is_sample_due: bool,
    /// The `BodyPart` messages since the last `Body`.
    partial_body: Vec<u8>,
    /// The updates that the gateway has not responded to, oldest first.
    pending_updates: VecDeque<PolicyUpdate>,
    held_requests: HeldRequestTracker,
    /// The personal file's rules remain in every update.
    personal: Option<Box<PersonalRecord>>,
    /// The DNS names that were queried, in order, for a clone's gateway.
    pub resolved_names: IndexSet<String>,
}

impl GatewayRecorder {
    pub fn new(
        process: GatewayProcess,
        uploads: UploadLinker,
        resolved_names: Vec<String>,
        personal: Option<Box<PersonalRecord>>,
    ) -> Self {
        Self {
            process,
            uploads,
            personal,
            database_saver: None,
            queue: GatewayEventQueue::default(),
            is_sample_due: false,
            user_processes: HashSet::new(),
            partial_body: Vec::new(),
            pending_updates: VecDeque::new(),
            held_requests: HeldRequestTracker::default(),
            resolved_names: resolved_names.into_iter().collect(),
        }
    }

    pub fn request_policy_update(&mut self, mut update: PolicyUpdate) -> Result<()> {
        update.manifest.personal = self.personal.clone();
        let personal_rules = update.manifest.personal.as_ref().map_or("", |record| &record.rules);
        let text =
            alibi_personal::append_rules(&unescape_bytes(&update.manifest.text), personal_rules);
        self.process.send_message(&ToGateway::SetPolicy(text))?;
        self.pending_updates.push_back(update);
        Ok(())
    }

    /// Gives the held request `id` its final step. Once that is stored, `response_sender` receives
    /// whether the request was held.
    pub fn resolve_held_request(
        &mut self,
        id: String,
        outcome: ApprovalStep,
        response_sender: Sender<bool>,
    ) -> Result<()> {
        self.process.send_message(&ToGateway::ResolveRequest { id, outcome })?;
        self.held_requests.response_senders.push_back(response_sender);
        Ok(())
    }

    /// Cancels the held requests of `process`. The gateway cannot detect that a client has exited,
    /// because some clients shut down their half of the connection while they wait.
    pub fn handle_process_exit(&mut self, process: ProcessKey) -> Result<()> {
        self.held_requests.add_exit(process).into_iter().try_for_each(|id| self.cancel_request(id))
    }

    fn cancel_request(&mut self, id: String) -> Result<()> {
        self.resolve_held_request(id, ApprovalStep::Cancelled, mpsc::channel().0)
    }

    /// Returns true for the gateway's last message.
    pub fn record_message(
        &mut self,
        message: Result<FromGateway, ChannelError>,
        writer: &mut RunWriter,
    ) -> Result<bool> {
        let message = message.map_err(|error| {
            warn!(%error, "cannot receive from the gateway");
            build_disconnect_error()
        })?;
        match message {
            FromGateway::Event(event) => self.queue_event(*event, writer)?,
            FromGateway::Commit(commit_number) => {
                self.queue.push(QueueEntry::Commit(commit_number));
                self.store_released_events(writer)?;
            }
            FromGateway::BodyPart(bytes) => self.partial_body.extend_from_slice(&bytes),
            FromGateway::Body(bytes) => {
                self.partial_body.extend_from_slice(&bytes);
                writer.store_body(&mem::take(&mut self.partial_body))?;
            }
            FromGateway::Upload { last_part, is_truncated } => {
                self.partial_body.extend_from_slice(&last_part);
                self.uploads.set_next_body(mem::take(&mut self.partial_body), is_truncated);
            }
            FromGateway::ResponseBody(bytes) => {
                self.partial_body.extend_from_slice(&bytes);
                writer.store_content(&mem::take(&mut self.partial_body))?;
            }
            FromGateway::TokenRequest { credential_name, is_rejected } => {
                self.process.handle_token_request(credential_name, is_rejected);
            }
            FromGateway::RequestResolved(was_held) => {
                self.store_all_events(writer)?;
                writer.flush()?;
                if let Some(response_sender) = self.held_requests.response_senders.pop_front() {
                    // The client may have disconnected.
                    let _ = response_sender.send(was_held);
                }
            }
            FromGateway::PolicySet => self.complete_policy_update(None, writer)?,
            FromGateway::PolicyRejected(reason) => {
                self.complete_policy_update(Some(reason), writer)?;
            }
            FromGateway::Finished => {
                self.store_all_events(writer)?;
                return Ok(true);
            }
            FromGateway::Failed(reason) => return Err(Error::Gateway(reason)),
            FromGateway::Ready { .. } => {
                return Err(Error::Gateway("unexpected second `Ready` message".into()));
            }
        }
        Ok(false)
    }

    fn queue_event(&mut self, event: GatewayEvent, writer: &mut RunWriter) -> Result<()> {
        let GatewayEvent { time, process, kind } = event;
        if let GatewayEventKind::Dns(dns) = &kind
            && self.resolved_names.len() < MAX_RESOLVED_NAME_COUNT
        {
            self.resolved_names.insert(dns.name.clone());
        }
        if let GatewayEventKind::Approval(approval) = &kind
            && self.held_requests.add_step(approval, process)
        {
            // This fails only if the gateway has finished, which also cancels the request.
            let _ = self.cancel_request(approval.request.id.clone());
        }
        if matches!(kind, GatewayEventKind::Http(_)) {
            self.uploads.queue_request();
        }
        self.is_sample_due |=
            matches!(&kind, GatewayEventKind::Request(http) if http.api.is_some());
        let kind = to_event_kind(kind);
        let event = NewEvent { time, guest_ns: None, source: EventSource::Gateway, process, kind };
        self.queue.push(QueueEntry::Event(event));
        self.store_released_events(writer)
    }

    fn complete_policy_update(
        &mut self,
        rejection_reason: Option<String>,
        writer: &mut RunWriter,
    ) -> Result<()> {
        let Some(update) = self.pending_updates.pop_front() else {
            return Err(Error::Gateway("unexpected response to a policy update".into()));
        };
        info!(is_applied = rejection_reason.is_none(), "the gateway handled a policy update");
        self.store_all_events(writer)?;
        let kind = EventKind::Policy {
            manifest: update.manifest.into(),
            rejection_reason: rejection_reason.clone(),
        };
        writer.append(&NewEvent::now(EventSource::Gateway, kind))?;
        writer.flush()?;
        // The client may have disconnected.
        let _ = update.response_sender.send(rejection_reason);
        Ok(())
    }

    /// Sends `Sync` to the guest if events are waiting for one and none is outstanding.
    /// After a model request, also sends `SampleFiles`.
    pub fn request_guest_sync(&mut self, guest_stream: &UnixStream, now: Instant) {
        if mem::take(&mut self.is_sample_due) {
            let _ = send_message(guest_stream, &ToGuest::SampleFiles);
        }
        if self.queue.begin_sync(now) {
            // The reader thread reports a closed stream.
            let _ = send_message(guest_stream, &ToGuest::Sync);
        }
    }

    /// Returns the time at which [`Self::request_guest_sync`] must be called for the waiting events.
    pub fn get_sync_deadline(&self) -> Option<Instant> {
        self.queue.get_sync_deadline()
    }

    /// Stores the events that were waiting for the guest's `Synced`.
    pub fn complete_guest_sync(&mut self, writer: &mut RunWriter) -> Result<()> {
        self.queue.end_sync();
        self.store_released_events(writer)
    }

    /// Stores every queued event without waiting for the guest.
    pub fn store_all_events(&mut self, writer: &mut RunWriter) -> Result<()> {
        self.queue.release_all();
        self.store_released_events(writer)
    }

    /// Stores the released events with `writer`. All released commits share one flush and one
    /// acknowledgement.
    fn store_released_events(&mut self, writer: &mut RunWriter) -> Result<()> {
        let mut last_commit_number = None;
        while let Some(entry) = self.queue.pop() {
            match entry {
                QueueEntry::Event(mut event) => {
                    if event.process.is_some_and(|process| self.user_processes.contains(&process)) {
                        event.source = EventSource::User;
                    }
                    if let EventKind::Http(http) = &event.kind {
                        self.uploads.start_search(writer.event_count(), &event, http);
                    }
                    if let Some(saver) = &mut self.database_saver {
                        saver.handle_gateway_event(&event, writer.event_count());
                    }
                    writer.append(&event)?;
                }
                QueueEntry::Commit(commit_number) => last_commit_number = Some(commit_number),
            }
        }
        if let Some(commit_number) = last_commit_number {
            writer.flush()?;
            match &self.database_saver {
                Some(saver) => saver.acknowledge_commit(commit_number),
                // The session reports a closed stream, after the messages that are buffered in it.
                None => _ = self.process.send_message(&ToGateway::Committed(commit_number)),
            }
        }
        Ok(())
    }
}

fn to_event_kind(kind: GatewayEventKind) -> EventKind {
    match kind {
        GatewayEventKind::Dns(dns) => EventKind::Dns(dns.into()),
        GatewayEventKind::Http(http) => EventKind::Http(http),
        GatewayEventKind::Sql(sql) => EventKind::Sql(sql),
        GatewayEventKind::Request(http) => EventKind::Request(http),
        GatewayEventKind::Query(sql) => EventKind::Query(sql),
        GatewayEventKind::Approval(approval) => EventKind::Approval(approval),
        GatewayEventKind::Denied(denied) => EventKind::Denied(denied),
        GatewayEventKind::Connection(flow) if flow.step == FlowStep::Open => {
            EventKind::Connect(ConnectEvent {
                flow: Some(flow.flow),
                rule: Some(flow.rule),
                application_protocol: flow.protocol,
                program: flow.program,
                ..ConnectEvent::new(flow.host, flow.port, TransportProtocol::Tcp, flow.allowed)
            })
        }
        GatewayEventKind::Connection(flow) => EventKind::Flow(flow.into()),
    }
}
