//! The only loop that reads a session's event channel, and the operations that run it.

use std::io::Read;
use std::time::{Duration, Instant};

use alibi_gateway::ToGateway;
use alibi_schemas::wire::{
    FetchRequest, FetchResponse, FileTransfer, GuestSetup, MAIN_JOB, SpawnRequest, ToGuest,
};
use alibi_schemas::{EndCause, RunEnd};

use super::checkpointing::SUSPEND_TIMEOUT;
use super::dispatcher::RequestDispatcher;
use super::state::{
    DrainSource, HEARTBEAT_INTERVAL, Notification, STOP_TIMEOUT, Session, SessionResult,
    SessionState,
};
use crate::channel::{ChannelError, RESPONSE_TIMEOUT, send_message};
use crate::checkpoint::CheckpointContext;
use crate::error::{Error, SessionError};
use crate::event::{PendingOperation, SessionEvent};
use crate::streams::{OutputWriter, spawn_input_reader};

/// Within this delay, an event is visible to readers and survives a crash of this process.
const FLUSH_DELAY: Duration = Duration::from_millis(100);
/// The delay just after a key press, because a viewer sees the echo only through the record.
const ECHO_FLUSH_DELAY: Duration = Duration::from_millis(5);

/// The command that a session runs, and the host's ends of its streams.
pub struct Workload<'a> {
    pub setup: GuestSetup,
    pub spawn: SpawnRequest,
    pub checkpoint_context: &'a CheckpointContext,
    pub stdin: Box<dyn Read + Send>,
    /// Standard output, then standard error.
    pub output_writers: &'a [OutputWriter; 2],
}

pub enum FetchOutcome {
    /// `None` if the guest could not serve the request.
    Response(Option<FetchResponse>),
    /// The user sent `Stop`.
    Cancelled,
}

impl<'a> Session<'a> {
    /// Starts the command, and returns when all of its processes have exited. The session is then
    /// draining, even after an error. `handle_operation` performs each operation on the live workspace.
    pub fn run_workload(
        &mut self,
        workload: Workload<'a>,
        handle_operation: impl FnMut(&mut Self, PendingOperation) -> SessionResult,
    ) -> SessionResult<RunEnd> {
        let result =
            self.start_workload(workload).and_then(|()| self.wait_for_workload(handle_operation));
        self.begin_draining(DrainSource::Guest);
        // Resetting these fields disconnects the waiting clients and the input
        // reader.
        self.dispatcher = RequestDispatcher::default();
        self.deferred_events.clear();
        self.user_jobs.clear();
        self.workspace.pending.clear();
        self.input_credit_sender = None;
        result
    }

    fn wait_for_workload(
        &mut self,
        mut handle_operation: impl FnMut(&mut Self, PendingOperation) -> SessionResult,
    ) -> SessionResult<RunEnd> {
        loop {
            let end = self.run_until(|notification| match notification {
                Notification::WorkloadEnded(end) => Some(Some(end)),
                Notification::OperationReady => Some(None),
                _ => None,
            })?;
            if end.is_none()
                && let Some(operation) = self.workspace.pending.pop_front()
            {
                let initial_bytes = self.recorder.count_limited_bytes();
                self.workspace.is_active = true;
                handle_operation(self, operation)?;
                self.workspace.is_active = false;
                self.workspace.stored_bytes += self.recorder.count_limited_bytes() - initial_bytes;
            }
            if let Some(end) = end.or(self.workspace.workload_end.take()) {
                return Ok(end);
            }
        }
    }

    fn start_workload(&mut self, workload: Workload<'a>) -> SessionResult {
        let Workload { setup, mut spawn, checkpoint_context, stdin, output_writers } = workload;
        self.state = SessionState::Running;
        self.checkpoint_context = Some(checkpoint_context);
        self.output_writers = Some(output_writers);
        self.input_credit_sender = Some(spawn_input_reader(stdin, self.events.sender.clone()));
        self.spawn_template = Some(spawn.clone());
        if self.plan.accepts_requests {
            // A sandbox's main job has no process, and lasts until it is killed.
            spawn.argv.clear();
        }
        self.send_to_guest(&ToGuest::Setup(setup))?;
        Ok(self.send_to_guest(&ToGuest::Spawn(MAIN_JOB, spawn))?)
    }

    /// Sends `request` without waiting. The guest responds in the order of the requests.
    pub fn send_fetch_request(&mut self, request: FetchRequest) -> SessionResult {
        send_message(self.machine.stream(), &ToGuest::Fetch(request))?;
        self.workspace.outstanding_count += 1;
        Ok(())
    }

    /// Waits for the response to the oldest outstanding fetch request.
    pub fn receive_fetch_response(&mut self, is_cancellable: bool) -> SessionResult<FetchOutcome> {
        self.wait_for_guest(|notification| match notification {
            Notification::Fetched(response) => Some(FetchOutcome::Response(response)),
            Notification::StopRequested if is_cancellable => Some(FetchOutcome::Cancelled),
            _ => None,
        })
    }

    /// Runs the event loop until `select_result` returns a value, within the response timeout.
    pub(super) fn wait_for_guest<T>(
        &mut self,
        select_result: impl Fn(Notification) -> Option<T>,
    ) -> SessionResult<T> {
        if matches!(self.state, SessionState::Draining { .. }) {
            self.begin_draining(DrainSource::Guest);
        }
        self.workspace.response_deadline = Some(Instant::now() + RESPONSE_TIMEOUT);
        let result = self.run_until(select_result);
        self.workspace.response_deadline = None;
        result
    }

    /// Sends the heartbeat and flushes the record if they are due, during long work on the host.
    pub fn handle_due_timers(&mut self) -> SessionResult {
        match self.state {
            SessionState::Running => self.run_periodic_tasks(Instant::now()),
            _ => Ok(()),
        }
    }

    /// Writes a chunk of a file in a guest that has no workload, and ignores the guest's errno.
    pub fn transfer_file(&mut self, transfer: FileTransfer) -> SessionResult {
        send_message(self.machine.stream(), &ToGuest::Transfer(transfer))?;
        self.begin_draining(DrainSource::Guest);
        self.run_until(|notification| {
            matches!(notification, Notification::Transferred).then_some(())
        })
    }

    /// Makes a guest whose workload has ended write all its changes to the scratch drive. The guest
    /// is then suspended, and can only be killed.
    pub fn flush_scratch_drive(&mut self) -> SessionResult {
        // The supervisor syncs when it suspends, which it does only while there is a main job.
        let idle_job = SpawnRequest {
            argv: Vec::new(),
            input: None,
            env: Vec::new(),
            cwd: String::new(),
            uid: 0,
            groups: Vec::new(),
            may_exec: false,
            terminal: None,
        };
        send_message(self.machine.stream(), &ToGuest::Spawn(MAIN_JOB, idle_job))?;
        send_message(self.machine.stream(), &ToGuest::Suspend)?;
        self.begin_draining(DrainSource::Guest);
        self.run_until(|notification| matches!(notification, Notification::Flushed).then_some(()))
    }

    /// Records the gateway's remaining events and kills it. Queued events are stored even after an
    /// error.
    pub fn drain_gateway(&mut self) -> SessionResult {
        let Some(gateway) = &self.recorder.gateway else { return Ok(()) };
        let send_result = gateway.process.send_message(&ToGateway::Finish);
        let result = send_result.map_err(SessionError::Host).and_then(|()| {
            self.begin_draining(DrainSource::Gateway);
            self.run_until(|notification| {
                matches!(notification, Notification::GatewayFinished).then_some(())
            })
        });
        if let Some(mut gateway) = self.recorder.gateway.take() {
            gateway.store_all_events(&mut self.recorder.writer)?;
            gateway.uploads.finish(&mut self.recorder.writer)?;
            if let Some(saver) = gateway.database_saver {
                saver.finish(self.recorder.writer.event_count());
            }
        }
        result
    }

    /// Records the host probes' remaining events. The caller has sent the helper its final `Ping`.
    pub fn drain_host_probes(&mut self) -> SessionResult {
        self.begin_draining(DrainSource::HostProbes);
        self.run_until(|notification| {
            matches!(notification, Notification::HostProbesFinished).then_some(())
        })
    }

    /// Handles events and timers until `select_result` returns a value for a notification.
    fn run_until<T>(
        &mut self,
        select_result: impl Fn(Notification) -> Option<T>,
    ) -> SessionResult<T> {
        loop {
            if matches!(self.state, SessionState::Running)
                && !self.workspace.pending.is_empty()
                && let Some(result) = select_result(Notification::OperationReady)
            {
                return Ok(result);
            }
            let timeout = self.compute_next_deadline().saturating_duration_since(Instant::now());
            if let Some(event) = self.events.receive_event(timeout)
                && let Some(notification) = self.handle_event(event)?
            {
                match notification {
                    // The active operation completes first.
                    Notification::WorkloadEnded(end) if self.workspace.is_active => {
                        self.workspace.workload_end = Some(end);
                        self.begin_draining(DrainSource::Guest);
                    }
                    notification => {
                        if let Some(result) = select_result(notification) {
                            return Ok(result);
                        }
                    }
                }
            }
            while !matches!(self.state, SessionState::Checkpointing(_))
                && let Some(event) = self.deferred_events.pop_front()
            {
                self.handle_client_event(event)?;
            }
            self.handle_timers()?;
        }
    }

    fn handle_event(&mut self, event: SessionEvent) -> SessionResult<Option<Notification>> {
        let drain_source = match self.state {
            SessionState::Draining { source, .. } => Some(source),
            _ => None,
        };
        let (source, notification) = match event {
            SessionEvent::Client(event) => return self.handle_client_event(event),
            // The guest's evidence is complete, and its machine may have been killed.
            SessionEvent::Guest(_)
                if drain_source.is_some_and(|source| source != DrainSource::Guest) =>
            {
                return Ok(None);
            }
            SessionEvent::Guest(message) => return self.handle_guest_message(message?),
            SessionEvent::Gateway(message) => {
                let Some(gateway) = &mut self.recorder.gateway else { return Ok(None) };
                let is_last = gateway.record_message(message, &mut self.recorder.writer)?;
                (DrainSource::Gateway, is_last.then_some(Notification::GatewayFinished))
            }
            SessionEvent::HostProbes(message) => {
                let is_last = self.recorder.record_host_probe_message(message)?;
                (DrainSource::HostProbes, is_last.then_some(Notification::HostProbesFinished))
            }
        };
        // These two sources are trusted, so their timeout applies to each message. The guest's
        // applies to the complete response.
        if drain_source == Some(source) {
            self.begin_draining(source);
        }
        Ok(notification)
    }

    fn compute_next_deadline(&self) -> Instant {
        let state_deadline = match &self.state {
            SessionState::Checkpointing(checkpoint) => return checkpoint.deadline,
            SessionState::Draining { deadline, .. } => return *deadline,
            SessionState::Running => self.limits.deadline(),
            SessionState::Stopping { deadline } => Some(*deadline),
        };
        let sync_deadline =
            self.recorder.gateway.as_ref().and_then(|gateway| gateway.get_sync_deadline());
        let deadlines =
            [state_deadline, self.flush_deadline, sync_deadline, self.dispatcher.next_deadline()];
        deadlines.into_iter().flatten().fold(self.next_ping_at, Ord::min)
    }

    fn handle_timers(&mut self) -> SessionResult {
        let now = Instant::now();
        match &self.state {
            SessionState::Running
                if self.workspace.response_deadline.is_some_and(|deadline| now >= deadline) =>
            {
                Err(ChannelError::Timeout(RESPONSE_TIMEOUT).into())
            }
            SessionState::Running => self.run_periodic_tasks(now),
            SessionState::Stopping { deadline } if now >= *deadline => {
                Err(ChannelError::Timeout(STOP_TIMEOUT).into())
            }
            SessionState::Stopping { .. } => self.run_periodic_tasks(now),
            SessionState::Checkpointing(checkpoint) if now >= checkpoint.deadline => {
                Err(ChannelError::Timeout(SUSPEND_TIMEOUT).into())
            }
            SessionState::Draining { source, deadline } if now >= *deadline => {
                Err(build_drain_timeout_error(*source))
            }
            SessionState::Checkpointing(_) | SessionState::Draining { .. } => Ok(()),
        }
    }

    fn run_periodic_tasks(&mut self, now: Instant) -> SessionResult {
        if let Some(gateway) = &mut self.recorder.gateway {
            gateway.request_guest_sync(self.machine.stream(), now);
            gateway.uploads.record_results(&mut self.recorder.writer)?;
        }
        self.dispatcher.kill_expired_jobs(self.machine.stream())?;
        self.handle_port_messages()?;
        if self.flush_deadline.take_if(|deadline| now >= *deadline).is_some() {
            self.recorder.writer.flush()?;
        } else if self.recorder.writer.has_unflushed() {
            let is_typing = self.last_key_at.is_some_and(|time| now < time + HEARTBEAT_INTERVAL);
            let delay = if is_typing { ECHO_FLUSH_DELAY } else { FLUSH_DELAY };
            self.flush_deadline.get_or_insert(now + delay);
        }
        if now >= self.next_ping_at {
            self.next_ping_at = now + HEARTBEAT_INTERVAL;
            self.recorder.writer.sign_chain_head()?;
            self.send_ping()?;
        }
        let evidence_bytes = self.recorder.count_limited_bytes() - self.workspace.stored_bytes;
        let evidence_bytes = if self.workspace.is_active { 0 } else { evidence_bytes };
        if let Some(limit) = self.limits.find_exceeded_limit(evidence_bytes) {
            self.stop_at_limit(limit)?;
        }
        if self.recorder.writer.is_storage_full() {
            let detail = "the disk that holds the record is full".into();
            self.begin_stopping(Some(RunEnd::new(EndCause::Limit, None, Some(detail))))?;
        }
        Ok(())
    }
}

fn build_drain_timeout_error(source: DrainSource) -> SessionError {
    match source {
        DrainSource::Guest => ChannelError::Timeout(RESPONSE_TIMEOUT).into(),
        DrainSource::Gateway => {
            Error::Gateway(format!("it did not finish within {RESPONSE_TIMEOUT:?}")).into()
        }
        DrainSource::HostProbes => Error::HostProbesExited.into(),
    }
}
