//! Runs a session against a scripted guest on a socket pair.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::Receiver;
use std::thread;
use std::time::Duration;

use alibi_assets::erofs::write_drive;
use alibi_ebpf::ProbeDecoder;
use alibi_policy::Policy;
use alibi_recorder::{EventTypeSet, RunStore};
use alibi_schemas::wire::{
    FetchRequest, FetchResponse, GuestSetup, JobCommand, JobId, MAIN_JOB, ProcessListing,
    STREAM_WINDOW_BYTES, SpawnRequest, ToGuest, ToHost,
};
use alibi_schemas::{
    EndCause, EventKind, EventSource, EventType, LimitKind, OutputStream, ProcessExit, RunEnd,
    RunPlan, WORKSPACE,
};
use tempfile::TempDir;

use super::event_loop::{FetchOutcome, Workload};
use super::state::{Session, SessionResult};
use crate::channel::{ChannelError, MessageReceiver, send_message};
use crate::checkpoint::CheckpointContext;
use crate::clock::{GuestClock, generate_reseed_data, read_host_time};
use crate::error::SessionError;
use crate::event::{ClientEvent, ClientHandle, PendingRequest};
use crate::event_channel::{EventChannel, EventSender};
use crate::machine::GuestMachine;
use crate::protocol::{
    ControlCommand, Exec, SandboxError, SandboxRequest, SandboxResponse, Saving,
};
use crate::recording::{BaseFiles, EventRecorder, ProbeSource};
use crate::streams::OutputWriter;

const TEST_TIMEOUT: Duration = Duration::from_secs(20);

/// Each save fails, which still exercises the suspension and the resumption of the guest.
struct FakeMachine(UnixStream);

impl GuestMachine for FakeMachine {
    fn stream(&self) -> &UnixStream {
        &self.0
    }

    fn save_checkpoint(&mut self, _directory: &Path) -> alibi_vmm::Result<()> {
        Err(alibi_vmm::Error::Supervisor("simulated save failure".into()))
    }

    fn resume(&mut self) -> alibi_vmm::Result<bool> {
        Ok(false)
    }

    fn take_relay_stream(&mut self) -> Option<UnixStream> {
        None
    }

    fn open_port_stream(&self) -> io::Result<UnixStream> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// Acts as the supervisor and as the control clients.
struct FakeGuest {
    stream: UnixStream,
    receiver: MessageReceiver<ToGuest>,
    event_sender: EventSender,
}

impl FakeGuest {
    fn send(&self, message: ToHost) {
        send_message(&self.stream, &message).unwrap();
    }

    /// Skips the messages that depend on timing: pings and flow control.
    fn receive(&mut self) -> ToGuest {
        loop {
            match self.receiver.receive(Some(TEST_TIMEOUT)).unwrap() {
                ToGuest::Ping
                | ToGuest::Job(_, JobCommand::Input(_) | JobCommand::OutputConsumed(..)) => {}
                message => return message,
            }
        }
    }

    fn assert_job_command(&mut self, expected_command: JobCommand) {
        assert_eq!(self.receive(), ToGuest::Job(MAIN_JOB, expected_command));
    }

    fn send_output(&self, job: JobId, bytes: &[u8]) {
        let bytes = bytes.to_vec().into();
        self.send(ToHost::Output { job, stream: OutputStream::Stdout, guest_ns: 0, bytes });
    }

    fn finish_job(&self, job: JobId, exit_code: u8) {
        let exit = ProcessExit::Code(exit_code);
        self.send(ToHost::Finished { job, exit, limits_hit: Vec::new() });
    }

    fn send_control(&self, command: ControlCommand) {
        assert!(self.event_sender.send(ClientEvent::Control(command).into()).is_ok());
    }

    fn send_request(&self, request: SandboxRequest) -> Receiver<SandboxResponse> {
        let (client, responses) = ClientHandle::new();
        let pending_request = PendingRequest { request, body: Vec::new(), client };
        assert!(
            self.event_sender.send(ClientEvent::Request(pending_request.into()).into()).is_ok()
        );
        responses
    }

    fn send_exec(&self, exec: Exec) -> Receiver<SandboxResponse> {
        self.send_request(SandboxRequest::Exec { exec, is_streamed: false })
    }

    /// Returns when the session is in `Checkpointing`.
    fn begin_checkpoint(&mut self) -> Receiver<SandboxResponse> {
        let responses = self.send_request(SandboxRequest::Checkpoint(Saving::default()));
        assert_eq!(self.receive(), ToGuest::Suspend);
        responses
    }
}

fn receive_error(responses: &Receiver<SandboxResponse>) -> SandboxError {
    match responses.recv_timeout(TEST_TIMEOUT).unwrap() {
        SandboxResponse::Failed(error) => error,
        response => panic!("expected an error, got {response:?}"),
    }
}

struct SessionFixture {
    directory: TempDir,
    plan: RunPlan,
    machine: FakeMachine,
    events: EventChannel,
    recorder: EventRecorder,
    checkpoint_context: CheckpointContext,
    guest: Option<FakeGuest>,
}

impl SessionFixture {
    fn new(configure_plan: impl FnOnce(&mut RunPlan)) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let store = RunStore::new(directory.path().join("store"));
        let policy = Policy::without_manifest();
        let limits = policy.manifest().limits.into();
        let command = vec!["program".into()];
        let mut plan = RunPlan { id: "test".into(), command, limits, ..RunPlan::default() };
        configure_plan(&mut plan);
        let drive_path = directory.path().join("drive");
        write_drive(Vec::new(), &std::fs::File::create(&drive_path).unwrap()).unwrap();
        let recorder = EventRecorder {
            writer: store.create_run(plan.clone(), None).unwrap(),
            guest_probes: ProbeSource {
                source: EventSource::Guest,
                clock: GuestClock::new(0, read_host_time()),
                decoder: ProbeDecoder::default(),
            },
            host_probes: None,
            gateway: None,
            process_output_filter: None,
            reference_files: Default::default(),
            streamed_versions: Default::default(),
            user_activity: Default::default(),
            base_files: BaseFiles::open(&drive_path, &drive_path, Vec::new()).unwrap(),
            policy,
            has_written_files: false,
            may_have_changes: false,
        };
        let (host_stream, guest_stream) = UnixStream::pair().unwrap();
        let events = EventChannel::new();
        events.spawn_guest_reader(MessageReceiver::new(&host_stream).unwrap());
        let guest = FakeGuest {
            receiver: MessageReceiver::new(&guest_stream).unwrap(),
            stream: guest_stream,
            event_sender: events.sender.clone(),
        };
        let checkpoint_context = CheckpointContext {
            store,
            image_environment: Default::default(),
            command_environment: Vec::new(),
            has_database: false,
            is_setup_run: false,
            inherited_secrets: Vec::new(),
        };
        let machine = FakeMachine(host_stream);
        Self { directory, plan, machine, events, recorder, checkpoint_context, guest: Some(guest) }
    }

    /// Runs a workload while `guest_script` acts as the guest, from just after the main job's
    /// spawn. Also returns the standard output.
    fn run_workload(
        &mut self,
        guest_script: impl FnOnce(&mut FakeGuest) + Send,
    ) -> (SessionResult<RunEnd>, String) {
        let (mut stdout_reader, stdout_writer) = io::pipe().unwrap();
        let output_writers = [
            OutputWriter::spawn(Box::new(stdout_writer), self.events.sender.clone()),
            OutputWriter::spawn(Box::new(io::sink()), self.events.sender.clone()),
        ];
        let workload = Workload {
            setup: build_guest_setup(),
            spawn: build_spawn_request(),
            checkpoint_context: &self.checkpoint_context,
            stdin: Box::new(io::empty()),
            output_writers: &output_writers,
        };
        let mut guest = self.guest.take().unwrap();
        let accepts_requests = self.plan.accepts_requests;
        let result = thread::scope(|scope| {
            scope.spawn(move || {
                assert!(matches!(guest.receive(), ToGuest::Setup(_)));
                let ToGuest::Spawn(MAIN_JOB, spawn) = guest.receive() else { panic!("no `Spawn`") };
                assert_eq!(spawn.argv.is_empty(), accepts_requests);
                guest_script(&mut guest);
            });
            Session::new(&mut self.machine, &self.events, &mut self.recorder, &self.plan)
                .run_workload(workload, |_, _| Ok(()))
        });
        drop(output_writers);
        let mut stdout = String::new();
        stdout_reader.read_to_string(&mut stdout).unwrap();
        (result, stdout)
    }

    fn read_events(&mut self, event_type: EventType) -> Vec<EventKind> {
        let mut events = Vec::new();
        let reader = self.recorder.writer.open_reader().unwrap();
        let collect_event = |event: alibi_schemas::Event| -> crate::error::Result<()> {
            events.push(event.kind);
            Ok(())
        };
        reader.scan_events(0, EventTypeSet::from_types(&[event_type]), collect_event).unwrap();
        events
    }
}

fn build_guest_setup() -> GuestSetup {
    GuestSetup {
        hostname: "test".into(),
        reseed: generate_reseed_data().unwrap(),
        max_processes: 1,
        records_all_syscalls: false,
        traces: Vec::new(),
        files: Vec::new(),
        owned_directories: Vec::new(),
        mounts: Vec::new(),
        allows_sudo: false,
        has_gateway: false,
        discovers_traces: false,
        inherits_traces: false,
        streams_versions: false,
    }
}

fn build_spawn_request() -> SpawnRequest {
    SpawnRequest {
        argv: vec![Vec::from("program").into()],
        input: None,
        env: Vec::new(),
        cwd: WORKSPACE.into(),
        uid: 1000,
        groups: Vec::new(),
        may_exec: true,
        terminal: None,
    }
}

#[test]
fn output_is_recorded_and_forwarded_until_the_command_exits() {
    let mut fixture = SessionFixture::new(|_| ());
    let (result, stdout) = fixture.run_workload(|guest| {
        guest.send_output(MAIN_JOB, b"hello");
        guest.finish_job(MAIN_JOB, 3);
    });
    let end = result.unwrap();
    assert_eq!((end.cause, end.exit), (EndCause::Finished, Some(ProcessExit::Code(3))));
    assert_eq!(stdout, "hello");
    assert_eq!(fixture.read_events(EventType::Output).len(), 1);
}

#[test]
fn a_failed_spawn_names_the_program() {
    let (result, _) = SessionFixture::new(|_| ()).run_workload(|guest| {
        guest.send(ToHost::NotStarted { job: MAIN_JOB, errno: libc::ENOENT });
        guest.finish_job(MAIN_JOB, 127);
    });
    let end = result.unwrap();
    assert_eq!(end.cause, EndCause::NotStarted);
    assert!(end.detail.unwrap().starts_with("cannot run `program`"));
}

#[test]
fn a_stopping_session_forwards_only_signals() {
    let mut fixture = SessionFixture::new(|plan| plan.accepts_requests = true);
    let (result, stdout) = fixture.run_workload(|guest| {
        guest.send_control(ControlCommand::Stop);
        guest.assert_job_command(JobCommand::Kill);
        assert!(matches!(receive_error(&guest.send_exec(Exec::default())), SandboxError::Ended));
        guest.send_control(ControlCommand::Pause);
        guest.send_control(ControlCommand::Stop);
        guest.send_control(ControlCommand::Signal(libc::SIGTERM));
        guest.assert_job_command(JobCommand::Signal(libc::SIGTERM));
        guest.send_output(MAIN_JOB, b"late");
        guest.finish_job(MAIN_JOB, 0);
    });
    assert_eq!(result.unwrap().cause, EndCause::Stopped);
    assert_eq!(stdout, "");
    assert_eq!(fixture.read_events(EventType::Output).len(), 1);
    assert_eq!(fixture.read_events(EventType::Control).len(), 1);
}

#[test]
fn the_time_limit_stops_the_workload() {
    let mut fixture = SessionFixture::new(|plan| plan.limits.time_ms = Some(10));
    let (result, _) = fixture.run_workload(|guest| {
        guest.assert_job_command(JobCommand::Kill);
        guest.finish_job(MAIN_JOB, 0);
    });
    let end = result.unwrap();
    assert_eq!((end.cause, end.limit), (EndCause::Limit, Some(LimitKind::Time)));
    let denials = fixture.read_events(EventType::Denied);
    assert!(matches!(&denials[..], [EventKind::Denied(denial)] if denial.rule == "limits.time"));
}

#[test]
fn output_is_truncated_at_its_limit() {
    let mut fixture = SessionFixture::new(|plan| plan.limits.output = Some(3));
    let (result, stdout) = fixture.run_workload(|guest| {
        guest.send_output(MAIN_JOB, b"abcdef");
        guest.assert_job_command(JobCommand::Kill);
        guest.finish_job(MAIN_JOB, 0);
    });
    assert_eq!(result.unwrap().limit, Some(LimitKind::Output));
    assert_eq!(stdout, "abc");
}

#[test]
fn unexpected_messages_are_protocol_errors() {
    let oversized_output = vec![0; STREAM_WINDOW_BYTES + 1].into();
    let messages = [
        ToHost::Ready { nonce: 0, hooks: Vec::new(), guest_ns: 0 },
        ToHost::Traffic { sent: 0, received: 0 },
        ToHost::Fetched(None),
        ToHost::Suspended(None),
        ToHost::Transferred(Err(libc::EIO)),
        ToHost::Finished { job: 9, exit: ProcessExit::Code(0), limits_hit: Vec::new() },
        ToHost::Output {
            job: MAIN_JOB,
            stream: OutputStream::Stdout,
            guest_ns: 0,
            bytes: oversized_output,
        },
    ];
    for (index, message) in messages.into_iter().enumerate() {
        let (result, _) = SessionFixture::new(|_| ()).run_workload(|guest| guest.send(message));
        let is_protocol_error =
            matches!(result, Err(SessionError::Guest(ChannelError::Protocol(_))));
        assert!(is_protocol_error, "message {index}: {result:?}");
    }
}

#[test]
fn a_disconnected_guest_ends_the_session() {
    let (result, _) = SessionFixture::new(|_| ()).run_workload(|_| ());
    assert!(matches!(result, Err(SessionError::Guest(ChannelError::Closed))), "{result:?}");
}

#[test]
fn only_a_sandbox_accepts_exec_requests() {
    let (result, _) = SessionFixture::new(|_| ()).run_workload(|guest| {
        let error = receive_error(&guest.send_exec(Exec::shell("true")));
        assert!(matches!(error, SandboxError::NotASandbox));
        guest.finish_job(MAIN_JOB, 0);
    });
    result.unwrap();
}

#[test]
fn a_sandbox_exits_with_the_status_of_its_last_command() {
    let mut fixture = SessionFixture::new(|plan| plan.accepts_requests = true);
    let (result, _) = fixture.run_workload(|guest| {
        let responses = guest.send_exec(Exec { timeout: Some(Duration::ZERO), ..Exec::shell("true") });
        let ToGuest::Spawn(job, _) = guest.receive() else { panic!("no `Spawn`") };
        assert_eq!(guest.receive(), ToGuest::Job(job, JobCommand::Kill));
        guest.send_output(job, b"partial");
        guest.finish_job(job, 7);
        let response = responses.recv_timeout(TEST_TIMEOUT).unwrap();
        assert!(matches!(
            response,
            SandboxResponse::Executed(result) if result.timed_out && result.stdout.to_bytes() == b"partial"
        ));
        guest.send_request(SandboxRequest::Destroy { summary: Some("done".into()) });
        guest.assert_job_command(JobCommand::Kill);
        guest.finish_job(MAIN_JOB, 0);
    });
    let end = result.unwrap();
    assert_eq!((end.cause, end.exit), (EndCause::Finished, Some(ProcessExit::Code(7))));
    // The expected trace events are the tool call, its result and the summary.
    assert_eq!(fixture.read_events(EventType::Trace).len(), 3);
}

#[test]
fn client_events_are_deferred_until_a_checkpoint_ends() {
    let mut fixture = SessionFixture::new(|_| ());
    let (result, _) = fixture.run_workload(|guest| {
        let responses = guest.begin_checkpoint();
        guest.send_control(ControlCommand::Pause);
        let second_responses = guest.send_request(SandboxRequest::Checkpoint(Saving::default()));
        assert!(matches!(receive_error(&second_responses), SandboxError::Busy));
        guest.send(ToHost::Suspended(Some(ProcessListing::default())));
        assert!(matches!(guest.receive(), ToGuest::Resume(_)));
        guest.assert_job_command(JobCommand::Freeze(true));
        assert!(matches!(receive_error(&responses), SandboxError::CheckpointFailed(_)));
        guest.finish_job(MAIN_JOB, 0);
    });
    assert_eq!(result.unwrap().cause, EndCause::Finished);
    let checkpoints = fixture.read_events(EventType::Checkpoint);
    assert!(matches!(&checkpoints[..], [EventKind::Checkpoint { rejection_reason: Some(_), .. }]));
    let checkpoint_root = fixture.directory.path().join("store/checkpoints");
    assert_eq!(fs_err::read_dir(checkpoint_root).unwrap().count(), 0);
}

#[test]
fn a_limit_during_a_checkpoint_cancels_the_save() {
    let mut fixture = SessionFixture::new(|plan| plan.limits.output = Some(1));
    let (result, _) = fixture.run_workload(|guest| {
        let responses = guest.begin_checkpoint();
        guest.send_output(MAIN_JOB, b"excess");
        guest.assert_job_command(JobCommand::Kill);
        guest.send(ToHost::Suspended(Some(ProcessListing::default())));
        assert!(matches!(guest.receive(), ToGuest::Resume(_)));
        assert!(matches!(receive_error(&responses), SandboxError::Ended));
        guest.finish_job(MAIN_JOB, 0);
    });
    assert_eq!(result.unwrap().limit, Some(LimitKind::Output));
    assert!(fixture.read_events(EventType::Checkpoint).is_empty());
}

#[test]
fn an_exit_during_a_checkpoint_disconnects_its_client() {
    let mut responses = None;
    let (result, _) = SessionFixture::new(|_| ()).run_workload(|guest| {
        responses = Some(guest.begin_checkpoint());
        guest.finish_job(MAIN_JOB, 0);
    });
    assert_eq!(result.unwrap().cause, EndCause::Finished);
    assert!(responses.unwrap().recv().is_err());
}

#[test]
fn a_draining_session_records_evidence_and_stops_only_if_cancellable() {
    let mut fixture = SessionFixture::new(|_| ());
    let mut guest = fixture.guest.take().unwrap();
    let mut session =
        Session::new(&mut fixture.machine, &fixture.events, &mut fixture.recorder, &fixture.plan);
    let path = Vec::from("/file").into();
    session.send_fetch_request(FetchRequest::Read { path, offset: 0 }).unwrap();
    assert!(matches!(guest.receive(), ToGuest::Fetch(_)));
    guest.send_control(ControlCommand::Stop);
    guest.send(ToHost::Lost(2));
    guest.send(ToHost::Pong { guest_ns: 0, limits_hit: Vec::new() });
    guest.send(ToHost::Fetched(Some(FetchResponse::Bytes(Vec::from("content").into()))));
    assert!(matches!(session.receive_fetch_response(false), Ok(FetchOutcome::Response(Some(_)))));
    guest.send_control(ControlCommand::Stop);
    assert!(matches!(session.receive_fetch_response(true), Ok(FetchOutcome::Cancelled)));
    assert_eq!(fixture.read_events(EventType::Gap).len(), 1);
}
