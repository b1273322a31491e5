//! A session's data, its states, and the transition to `Stopping`.

use std::collections::{HashMap, VecDeque};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use alibi_schemas::wire::{
    FetchResponse, JobCommand, JobId, MAIN_JOB, STREAM_WINDOW_BYTES, SpawnRequest, ToGuest,
};
use alibi_schemas::wire_workspace::WorkspaceResponse;
use alibi_schemas::{
    DeniedEvent, EndCause, EventKind, EventSource, LimitKind, OutputStream, RunEnd, RunPlan,
    Timestamp,
};
use tracing::info;

use super::dispatcher::{DispatchContext, RequestDispatcher};
use super::limit_tracker::LimitTracker;
use crate::channel::{ChannelError, RESPONSE_TIMEOUT, send_message};
use crate::checkpoint::{CheckpointContext, StagedCheckpoint};
use crate::clock::read_host_time;
use crate::error::SessionError;
use crate::event::{ClientEvent, ClientHandle, PendingOperation};
use crate::event_channel::EventChannel;
use crate::machine::GuestMachine;
use crate::ports::PortPublisher;
use crate::protocol::UserJobOutput;
use crate::recording::EventRecorder;
use crate::streams::OutputWriter;

pub(super) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// The timeout for the guest to kill its workload, after which the machine is destroyed.
pub(super) const STOP_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) type SessionResult<T = ()> = Result<T, SessionError>;

pub(super) enum SessionState {
    /// The workload is running, or is paused by the user.
    Running,
    /// The guest has been sent `Suspend`. Until it resumes, the timers are off and client events
    /// are deferred, because a partly delivered message would be saved in the checkpoint.
    Checkpointing(Box<PendingCheckpoint>),
    /// The guest has been sent `Kill`, and must report the main job's end by `deadline`.
    Stopping { deadline: Instant },
    /// The workload has ended or there is none. The session is waiting for a message from `source`.
    Draining { source: DrainSource, deadline: Instant },
}

pub(super) struct PendingCheckpoint {
    pub staged_checkpoint: StagedCheckpoint,
    pub client: ClientHandle,
    /// The deadline for the `Suspended` message.
    pub deadline: Instant,
    /// Set if a limit stopped the run during that wait.
    pub stop_deadline: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum DrainSource {
    Guest,
    Gateway,
    HostProbes,
}

/// The outcome of an event that a caller of the event loop may be waiting for.
pub(super) enum Notification {
    WorkloadEnded(RunEnd),
    Fetched(Option<FetchResponse>),
    WorkspaceResponse(WorkspaceResponse),
    /// An operation on the live workspace is pending, and can start.
    OperationReady,
    Transferred,
    /// The guest has written its page cache to the scratch drive.
    Flushed,
    /// The user sent `Stop` while the session was draining.
    StopRequested,
    GatewayFinished,
    HostProbesFinished,
}

/// A command of `alibi exec` that has not exited.
pub(super) struct UserJob {
    pub output_sender: Sender<UserJobOutput>,
    /// The bytes that the guest has not consumed, and those that the client has not.
    pub queued_input_bytes: usize,
    pub queued_output_bytes: usize,
}

impl UserJob {
    pub fn new(output_sender: Sender<UserJobOutput>) -> Self {
        Self { output_sender, queued_input_bytes: 0, queued_output_bytes: 0 }
    }
}

/// The state of the operations on a live workspace, which run one at a time.
#[derive(Default)]
pub(super) struct WorkspaceOperations {
    pub pending: VecDeque<PendingOperation>,
    pub is_active: bool,
    /// The number of fetch and workspace requests that have no response yet.
    pub outstanding_count: usize,
    /// Set while an operation waits for the guest.
    pub response_deadline: Option<Instant>,
    /// Set if the workload ended during the active operation.
    pub workload_end: Option<RunEnd>,
    /// The bytes that operations have added to the record. The evidence limit excludes them.
    pub stored_bytes: u64,
}

pub struct Session<'a> {
    pub recorder: &'a mut EventRecorder,
    pub plan: &'a RunPlan,
    pub(super) machine: &'a mut dyn GuestMachine,
    pub(super) events: &'a EventChannel,
    pub(super) state: SessionState,
    /// The client events that arrived during a checkpoint, oldest first.
    pub(super) deferred_events: VecDeque<ClientEvent>,

    /// The defaults of an `exec` request. `None` until the workload starts.
    pub(super) spawn_template: Option<SpawnRequest>,
    pub(super) checkpoint_context: Option<&'a CheckpointContext>,
    pub(super) dispatcher: RequestDispatcher,
    pub(super) user_jobs: HashMap<JobId, UserJob>,
    pub(super) workspace: WorkspaceOperations,
    pub(super) limits: LimitTracker,
    /// `None` until the first port is published or forwarded.
    pub(super) ports: Option<PortPublisher>,
    /// The run's end, if something other than the command's exit caused it.
    pub(super) forced_end: Option<RunEnd>,
    pub(super) is_paused: bool,

    pub(super) input_credit_sender: Option<Sender<usize>>,
    /// Standard output, then standard error.
    pub(super) output_writers: Option<&'a [OutputWriter; 2]>,
    /// The number of bytes of each stream that are queued in `output_writers`.
    pub(super) queued_output_bytes: HashMap<OutputStream, usize>,

    /// The send time of each ping that has no response yet.
    pub(super) outstanding_pings: VecDeque<Timestamp>,
    pub(super) next_ping_at: Instant,
    pub(super) flush_deadline: Option<Instant>,
    pub(super) last_key_at: Option<Instant>,
}

impl<'a> Session<'a> {
    /// Creates a session with no workload, which can already fetch files from the guest.
    pub fn new(
        machine: &'a mut dyn GuestMachine,
        events: &'a EventChannel,
        recorder: &'a mut EventRecorder,
        plan: &'a RunPlan,
    ) -> Self {
        let now = Instant::now();
        let workload_name = if plan.accepts_requests { "sandbox" } else { "command" };
        Self {
            recorder,
            plan,
            machine,
            events,
            state: SessionState::Draining { source: DrainSource::Guest, deadline: now },
            deferred_events: VecDeque::new(),
            spawn_template: None,
            checkpoint_context: None,
            dispatcher: RequestDispatcher::default(),
            user_jobs: HashMap::new(),
            workspace: WorkspaceOperations::default(),
            limits: LimitTracker::new(plan.limits, workload_name),
            ports: None,
            forced_end: None,
            is_paused: false,
            input_credit_sender: None,
            output_writers: None,
            queued_output_bytes: HashMap::new(),
            outstanding_pings: VecDeque::new(),
            next_ping_at: now + HEARTBEAT_INTERVAL,
            flush_deadline: None,
            last_key_at: None,
        }
    }

    /// Returns whether the guest has been sent `Kill`, and has not yet reported the main job's end.
    pub(super) fn is_stopping(&self) -> bool {
        match &self.state {
            SessionState::Running | SessionState::Draining { .. } => false,
            SessionState::Checkpointing(checkpoint) => checkpoint.stop_deadline.is_some(),
            SessionState::Stopping { .. } => true,
        }
    }

    /// Enters `Draining`, or restarts its timeout.
    pub(super) fn begin_draining(&mut self, source: DrainSource) {
        self.state = SessionState::Draining { source, deadline: Instant::now() + RESPONSE_TIMEOUT };
    }

    /// Returns the dispatcher, with the other fields that it needs.
    pub(super) fn borrow_dispatcher(&mut self) -> (&mut RequestDispatcher, DispatchContext<'_>) {
        let context =
            DispatchContext { guest_stream: self.machine.stream(), recorder: self.recorder };
        (&mut self.dispatcher, context)
    }

    /// Ignores a closed stream: the reader thread reports it, after the messages buffered in it.
    pub(super) fn send_to_guest(&self, message: &ToGuest) -> Result<(), ChannelError> {
        match send_message(self.machine.stream(), message) {
            Err(ChannelError::Closed) => Ok(()),
            result => result,
        }
    }

    pub(super) fn send_to_main_job(&self, command: JobCommand) -> Result<(), ChannelError> {
        self.send_to_guest(&ToGuest::Job(MAIN_JOB, command))
    }

    /// Sends a ping. The timeout counts pings, not elapsed time, so suspending the host does not
    /// trigger it.
    pub(super) fn send_ping(&mut self) -> Result<(), ChannelError> {
        if HEARTBEAT_INTERVAL * self.outstanding_pings.len() as u32 >= RESPONSE_TIMEOUT {
            return Err(ChannelError::Timeout(RESPONSE_TIMEOUT));
        }
        self.outstanding_pings.push_back(read_host_time());
        self.send_to_guest(&ToGuest::Ping)
    }

    /// Kills the workload, unless it is being killed or has ended. `forced_end` replaces the end
    /// that the command's exit would give the run.
    pub(super) fn begin_stopping(
        &mut self,
        forced_end: Option<RunEnd>,
    ) -> Result<(), ChannelError> {
        let deadline = Instant::now() + STOP_TIMEOUT;
        match &mut self.state {
            SessionState::Running => self.state = SessionState::Stopping { deadline },
            SessionState::Checkpointing(checkpoint) if checkpoint.stop_deadline.is_none() => {
                checkpoint.stop_deadline = Some(deadline);
            }
            SessionState::Checkpointing(_)
            | SessionState::Stopping { .. }
            | SessionState::Draining { .. } => return Ok(()),
        }
        let reason = forced_end.as_ref().and_then(|end| end.detail.as_deref());
        info!(reason, "stopping the workload");
        self.forced_end = forced_end;
        self.send_to_main_job(JobCommand::Kill)?;
        // The remaining output is only recorded, so it must not wait for a reader.
        for stream in self.queued_output_bytes.keys() {
            self.send_to_main_job(JobCommand::OutputConsumed(*stream, STREAM_WINDOW_BYTES))?;
        }
        Ok(())
    }

    pub(super) fn stop_at_limit(&mut self, limit: LimitKind) -> SessionResult {
        if self.is_stopping() {
            return Ok(());
        }
        let end = RunEnd::new(EndCause::Limit, None, Some(self.limits.describe_hit(limit)));
        self.begin_stopping(Some(RunEnd { limit: Some(limit), ..end }))?;
        self.record_limit_hit(limit)
    }

    /// Records those of the guest's `limits_hit` that it did not also report the last time.
    pub(super) fn record_limit_hits(&mut self, limits_hit: &[LimitKind]) -> SessionResult {
        for limit in self.limits.update_hits(limits_hit) {
            self.record_limit_hit(limit)?;
        }
        Ok(())
    }

    fn record_limit_hit(&mut self, limit: LimitKind) -> SessionResult {
        let rule = format!("limits.{limit}");
        let denial = DeniedEvent { op: "exceed".into(), path: None, target: None, rule };
        Ok(self.recorder.append_event(EventSource::Recorder, EventKind::Denied(denial))?)
    }
}
