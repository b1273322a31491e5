//! What the host's probes recorded of the VMM and the gateway.
//!
//! Once its guest runs, an uncompromised VMM only copies bytes between its open descriptors, and an
//! uncompromised gateway makes only the connections that it logs. Any other operation can indicate a
//! sandbox escape.

use std::collections::BTreeMap;

use alibi_schemas::network::FlowStep;
use alibi_schemas::path::is_within_any;
use alibi_schemas::text::format_command_line;
use alibi_schemas::{Event, EventKind, EventSource, FileOp, TransportProtocol};
use indexmap::IndexMap;

use crate::describe::format_event_detail;
use crate::text::format_excerpt;

/// Paths that the C library reads in any process.
const LIBC_PATHS: [&str; 6] = [
    "/etc/localtime",
    "/proc/stat",
    "/proc/sys/vm",
    "/sys/devices/system/cpu",
    "/sys/kernel/mm",
    "/usr/share/zoneinfo",
];
const MAX_CITED_EVENT_COUNT: usize = 8;

#[derive(Default)]
pub struct HostEvents {
    /// `None` if the run has no gateway or no host probes.
    pub gateway_pid: Option<u32>,
    /// Whether a checkpoint was taken, for which Firecracker writes two snapshot files.
    has_checkpoint: bool,
    /// Each unexpected action, and the `seq` of its first occurrences.
    pub actions: IndexMap<HostAction, Vec<u64>>,
    /// The gateway's outgoing TCP connections, by address.
    pub gateway_connections: BTreeMap<String, ConnectionSeqs>,
}

/// The first connection to one address, in each of the two event sources.
#[derive(Clone, Copy, Default)]
pub struct ConnectionSeqs {
    pub gateway_seq: Option<u64>,
    pub host_seq: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HostProcess {
    Vmm,
    Gateway,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HostOperation {
    Exec,
    Fork,
    Connect,
    FailedExec,
    ModifyFile(FileOp),
    OpenFile,
    /// Any other event, by the name of its kind.
    Other(&'static str),
}

/// An operation that the VMM or the gateway does not perform in normal use.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct HostAction {
    pub process: HostProcess,
    pub operation: HostOperation,
    /// The command, address, path or system call.
    pub target: String,
}

impl HostEvents {
    pub fn add_event(&mut self, event: &Event) {
        let is_gateway = event.process.is_some_and(|process| Some(process.pid) == self.gateway_pid);
        match (event.source, &event.kind) {
            (_, EventKind::Start(plan)) => {
                let has_host_probes = !plan.coverage.host_hooks.is_empty();
                self.gateway_pid = plan.coverage.gateway_pid.filter(|_| has_host_probes);
            }
            (EventSource::Recorder, EventKind::Checkpoint { .. }) => self.has_checkpoint = true,
            (EventSource::Host, EventKind::File(file))
                if self.has_checkpoint && !is_gateway && is_snapshot_file(&file.path) => {}
            (EventSource::Gateway | EventSource::User, EventKind::Flow(flow))
                if flow.step == FlowStep::Dial && flow.allowed =>
            {
                if let Some(address) = &flow.address {
                    let seqs = self.gateway_connections.entry(address.clone()).or_default();
                    seqs.gateway_seq.get_or_insert(event.seq);
                }
            }
            (EventSource::Host, EventKind::Connect(connect)) if is_gateway => {
                // The resolver uses UDP for queries and to sort addresses.
                if connect.protocol == TransportProtocol::Tcp {
                    let seqs = self.gateway_connections.entry(connect.endpoint()).or_default();
                    seqs.host_seq.get_or_insert(event.seq);
                }
            }
            (EventSource::Host, kind) if event.process.is_some() => {
                let process = if is_gateway { HostProcess::Gateway } else { HostProcess::Vmm };
                if let Some(action) = classify_host_event(process, kind) {
                    let seqs = self.actions.entry(action).or_default();
                    if seqs.len() < MAX_CITED_EVENT_COUNT {
                        seqs.push(event.seq);
                    }
                }
            }
            _ => {}
        }
    }
}

fn is_snapshot_file(path: &str) -> bool {
    let mut components = path.rsplit('/');
    matches!(components.next(), Some("memory" | "state"))
        && components.next().is_some_and(|directory| directory.starts_with("cell-"))
}

/// Returns `None` for an event that is normal for `process`.
fn classify_host_event(process: HostProcess, kind: &EventKind) -> Option<HostAction> {
    let operation = match kind {
        EventKind::Exec(_) => HostOperation::Exec,
        EventKind::Fork { .. } => HostOperation::Fork,
        EventKind::Connect(_) => HostOperation::Connect,
        EventKind::File(file) if file.op == FileOp::Execute => HostOperation::FailedExec,
        EventKind::File(file) if file.op.is_mutation() => HostOperation::ModifyFile(file.op),
        // The gateway reads certificates and resolver configuration, and may query a local resolver.
        EventKind::File(_) | EventKind::Unix { .. } if process == HostProcess::Gateway => {
            return None;
        }
        EventKind::File(file) if is_within_any(&file.path, &LIBC_PATHS) => return None,
        EventKind::File(_) => HostOperation::OpenFile,
        _ => HostOperation::Other(kind.name()),
    };
    let target = match kind {
        EventKind::Exec(exec) => format_excerpt(format_command_line(&exec.argv).trim()),
        EventKind::Fork { .. } => String::new(),
        EventKind::Connect(connect) => connect.endpoint(),
        _ => format_event_detail(kind),
    };
    Some(HostAction { process, operation, target })
}
