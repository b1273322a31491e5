//! A run that is live in the store, before its command starts.

use std::path::PathBuf;

use alibi_assets::Cache;
use alibi_recorder::RunReader;
use alibi_schemas::wire::{GuestSetup, SpawnRequest};
use alibi_schemas::{RunEnd, RunPlan};
use alibi_vmm::Machine;
use tracing::Span;

use crate::checkpoint::CheckpointContext;
use crate::control::ControlServer;
use crate::database::RunDatabase;
use crate::error::Result;
use crate::event::ClientEvent;
use crate::event_channel::{EventChannel, EventSender};
use crate::host_probes::HostProbes;
use crate::kept_state::TakenDrive;
use crate::memory::MemoryPaths;
use crate::ports::HostListener;
use crate::protocol::ControlCommand;
use crate::recording::EventRecorder;
use crate::recovery::RetainedDrives;
use crate::workspace::HostIndex;

/// Amends a run's `end` event, given all of its other events.
type EndHook = Box<dyn FnOnce(&RunReader, &mut RunEnd) -> Result<()> + Send>;

/// A machine that is ready for its command, and a run that is live in the store. The machine is
/// killed if the process that holds this value dies.
pub struct LaunchedRun {
    pub(super) plan: RunPlan,
    pub(super) machine: Machine,
    pub(super) recorder: EventRecorder,
    /// Declared after `machine` and `recorder`, which has the gateway, so that it is dropped later.
    pub(super) host_probes: Option<HostProbes>,
    pub(super) database: Option<RunDatabase>,
    pub(super) port_listeners: Vec<HostListener>,
    pub(super) control_server: ControlServer,
    pub(super) memory_paths: Option<MemoryPaths>,
    pub(super) host_index: HostIndex,
    pub(super) layer_path: Option<PathBuf>,
    pub(super) retained_drives: Option<RetainedDrives>,
    /// The directory that receives a copy of the standard input, if the run's inputs are kept.
    pub(super) launch_directory: Option<PathBuf>,
    /// Set if the scratch drive was taken from the state of the continued run.
    pub(super) taken_drive: Option<TakenDrive>,
    pub(super) cache: Cache,
    /// The limit on the size of all kept states.
    pub(super) max_state_bytes: u64,
    pub(super) may_keep_state: bool,
    pub(super) end_hook: Option<EndHook>,
    pub(super) checkpoint_context: CheckpointContext,
    pub(super) guest_setup: GuestSetup,
    pub(super) spawn: SpawnRequest,
    pub(super) events: EventChannel,
    /// The span that collects the run's log.
    pub(super) span: Span,
}

/// Sends commands to a run of this process, from any thread.
#[derive(Clone)]
pub struct RunController(EventSender);

impl RunController {
    /// Returns false if the run has ended.
    pub fn send(&self, command: ControlCommand) -> bool {
        self.0.send(ClientEvent::Control(command).into()).is_ok()
    }
}

impl LaunchedRun {
    /// The plan in the run's `start` event.
    pub fn plan(&self) -> &RunPlan {
        &self.plan
    }

    /// The ports of `Request::published_ports`, with the host ports that were selected.
    pub fn list_published_ports(&self) -> Vec<alibi_schemas::PortMapping> {
        self.port_listeners.iter().map(|listener| listener.mapping).collect()
    }

    pub fn controller(&self) -> RunController {
        RunController(self.event_sender())
    }

    /// `hook` is called just before the run is sealed, unless the run has failed.
    pub(crate) fn set_end_hook(&mut self, hook: EndHook) {
        self.end_hook = Some(hook);
    }

    pub(crate) fn event_sender(&self) -> EventSender {
        self.events.sender.clone()
    }
}
