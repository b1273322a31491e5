//! The supervisor's state, and its construction from a booted sandbox.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::time::Instant;

use alibi_ebpf::{ProbeScope, SocketRedirect};
use alibi_schemas::ResourceUsage;
use alibi_schemas::wire::{JobId, MAX_CHUNK_BYTES, NO_JOB, ToHost};
use anyhow::{Context, Result};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use crate::boot::{BootedSandbox, PendingRoot, SandboxRoot};
use crate::capture::{FileCapture, TruncationListener};
use crate::channel::HostChannel;
use crate::confinement::Confinement;
use crate::fetch_server::FetchServer;
use crate::file_edits::EditLayers;
use crate::job::Job;
use crate::port_forwarder::PortForwarder;
use crate::program_hasher::ProgramHasher;
use crate::record_forwarder::RecordForwarder;
use crate::syncer::Syncer;
use crate::trace_follower::TraceFollower;
use crate::user_mapping::UserMapping;
use crate::workload::WorkloadCgroups;
use crate::{seccomp, sys};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SupervisorState {
    Running,
    /// The workload has been freezing for a checkpoint since this time.
    Suspending(Instant),
    /// The host may take a snapshot at any time, so the supervisor only sends responses.
    Suspended,
    /// Still suspended, after the host has sent `Hello` on a new connection.
    Reconnected,
}

pub(super) struct Supervisor<'a> {
    pub state: SupervisorState,
    pub has_gateway: bool,
    pub channel: &'a mut HostChannel,
    pub scope: ProbeScope,
    pub workload: WorkloadCgroups,
    pub users: UserMapping,
    pub root: File,
    pub hidden_root: File,
    pub edit_layers: EditLayers,
    pub fetch_server: FetchServer,
    /// `None` until the first `Setup`.
    pub confinement: Option<Confinement>,
    pub forwarder: RecordForwarder,
    pub redirect: Option<SocketRedirect>,
    pub relay_pid: Option<Pid>,
    pub port_forwarder: PortForwarder,
    pub syncer: Syncer,
    /// Whether the host awaits `Synced`, which is sent once the ring buffer is empty.
    pub is_sync_requested: bool,
    pub reported_usage: ResourceUsage,
    pub child_signals: SignalFd,
    pub jobs: BTreeMap<JobId, Job>,
    /// Owns the outputs of the processes that finished jobs have left running.
    pub background_job: Job,
    pub capture: FileCapture,
    pub traces: TraceFollower,
    /// The traces with unsent bytes, and the time at which those were found.
    pub grown_traces: Option<(Vec<PathBuf>, Instant)>,
    /// When the host killed the main job.
    pub kill_time: Option<Instant>,
    pub output_buffer: Vec<u8>,
}

pub(super) fn attach_redirect(
    scope: ProbeScope,
    workload: &WorkloadCgroups,
) -> Result<SocketRedirect> {
    SocketRedirect::attach(scope, workload.jobs.read_id()?)
        .context("cannot attach the socket redirection programs")
}

fn open_child_signals() -> nix::Result<SignalFd> {
    let signals = SigSet::from(Signal::SIGCHLD);
    signals.thread_block()?;
    SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)
}

impl<'a> Supervisor<'a> {
    pub(super) fn new(channel: &'a mut HostChannel, sandbox: BootedSandbox) -> Result<Self> {
        let BootedSandbox { scope, root, workload, users } = sandbox;
        // The syncer is forked first, while the supervisor has little memory to copy.
        let syncer = Syncer::spawn(match &root {
            PendingRoot::Mounted(root) => Some(&root.layers.upper),
            PendingRoot::Deferred(_) => None,
        })?;
        let forwarder =
            RecordForwarder::attach_probes(scope, &workload).context("cannot attach the probes")?;
        // In a VM the template amortizes this cost. On a host it is deferred until a run needs it.
        let redirect = match scope {
            ProbeScope::Guest => Some(attach_redirect(scope, &workload)?),
            ProbeScope::Host { .. } | ProbeScope::Vmm => None,
        };
        let child_signals = open_child_signals().context("cannot create a signalfd")?;
        seccomp::deny_io_uring_and_vsock().context("cannot apply the seccomp filter")?;
        let truncations = TruncationListener::install().context("cannot intercept `truncate`")?;
        sys::raise_priority(scope).context("cannot raise the supervisor's priority")?;

        // Each background process can keep two pipes open in the supervisor.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, 1 << 19, 1 << 19);

        let SandboxRoot { layers, preloaded_paths, pending_nonce } = match root {
            PendingRoot::Mounted(root) => root,
            PendingRoot::Deferred(mount_root) => mount_root(channel, &users)?,
        };
        if let Some(nonce) = pending_nonce {
            let hooks = forwarder.probes.hooks().to_vec();
            let guest_ns = sys::read_monotonic_ns();
            channel.queue_message(&ToHost::Ready { nonce, hooks, guest_ns })?;
            channel.flush()?;
        }
        let edit_layers = EditLayers {
            inputs: layers.lower[0].try_clone().context("cannot duplicate a descriptor")?,
            upper: layers.upper.try_clone().context("cannot duplicate a descriptor")?,
        };
        let capture_directories = [
            sys::clone_mount(&layers.merged_directory).context("cannot clone the root's mount")?,
            layers.upper.try_clone().context("cannot duplicate a descriptor")?,
        ];
        let hasher = ProgramHasher::new(layers.lower, layers.upper);
        let root_uid = users.to_host_id(0);
        let capture =
            FileCapture::new(&preloaded_paths, hasher, capture_directories, root_uid, truncations)
                .context("cannot watch for written files")?;
        Ok(Self {
            state: SupervisorState::Running,
            has_gateway: false,
            background_job: Job::without_process(NO_JOB, workload.unified_cgroup.clone()),
            channel,
            scope,
            workload,
            users,
            root: layers
                .merged_directory
                .try_clone()
                .context("cannot duplicate the root's descriptor")?,
            hidden_root: layers.hidden_directory,
            edit_layers,
            fetch_server: FetchServer::default(),
            confinement: None,
            forwarder,
            redirect,
            relay_pid: None,
            port_forwarder: PortForwarder::default(),
            syncer,
            is_sync_requested: false,
            reported_usage: ResourceUsage::default(),
            child_signals,
            jobs: BTreeMap::new(),
            capture,
            traces: TraceFollower::new(layers.merged_directory),
            grown_traces: None,
            kill_time: None,
            output_buffer: vec![0; MAX_CHUNK_BYTES],
        })
    }

    pub(super) fn is_suspended(&self) -> bool {
        matches!(self.state, SupervisorState::Suspended | SupervisorState::Reconnected)
    }
}
