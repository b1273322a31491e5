//! The event, which is the unit of a run's record.

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::Serialize;
use strum::EnumDiscriminants;

use crate::approval::ApprovalEvent;
use crate::database::{DatabaseEvent, SqlEvent};
use crate::macros::impl_name_accessors;
use crate::network::{DnsEvent, FlowEvent, HttpEvent};
use crate::port::PortEvent;
use crate::sync::SyncedFile;
use crate::upload::UploadEvent;
use crate::{
    BlobRef, ConnectEvent, ControlAction, DeniedEvent, ExecEvent, FileChange, FileEvent,
    InheritedProcess, OutputStream, PauseFinding, PauseReason, ProcessExit, ProcessKey,
    ResourceUsage, RunEnd, RunPlan, SignedManifest, Timestamp, TransportProtocol, WindowSize,
    named_enum,
};

/// One entry of a run's timeline. In each string, a byte that is not UTF-8 is escaped as U+FFFD
/// and two hex digits.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Event {
    /// The sequence number, in order of arrival at the recorder, from 0.
    pub seq: u64,
    pub time: Timestamp,
    pub source: EventSource,
    #[serde(flatten)]
    pub process: Option<ProcessKey>,
    #[serde(flatten)]
    pub kind: EventKind,
    /// The guest's monotonic clock in nanoseconds, from which `time` was derived.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guest_ns: Option<u64>,
}

named_enum! {
    /// The component that reported an event.
    #[schemars(rename = "Source")]
EventSource {
        /// The sandbox's own kernel and supervisor.
        0 Guest = "guest",
        /// Probes in the host's kernel.
        1 Host = "host",
        2 Gateway = "gateway",
        /// The agent's own claims.
        3 Agent = "agent",
        4 Recorder = "recorder",
        /// A process that the user started with `alibi exec`, or a file that the user synced.
        8 User = "user",
    }
}

// `EventType` takes its discriminants from the variant order, which must match the `#[n(…)]`
// numbers.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema, Encode, Decode, EnumDiscriminants)]
#[strum_discriminants(
    name(EventType),
    doc = "An [`EventKind`] without its fields. The discriminant is the stored number.",
    derive(Hash, PartialOrd, Ord, strum::Display, strum::EnumString, strum::IntoStaticStr),
    derive(strum::VariantArray, strum::VariantNames),
    strum(serialize_all = "snake_case")
)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[cbor(flat)]
#[schemars(rename = "Kind")]
pub enum EventKind {
    /// The first event of every run, with its command and configuration.
    #[n(0)]
    Start(#[n(0)] Box<RunPlan>),
    /// The last event of a run, unless its recorder crashed.
    #[n(1)]
    End(#[n(0)] RunEnd),
    /// A new process. Threads are not reported; their events are attributed to their process.
    #[n(2)]
    Fork {
        #[n(0)]
        ppid: u32,
        #[n(1)]
        ppid_start: u64,
    },
    #[n(3)]
    Exec(#[n(0)] ExecEvent),
    #[n(4)]
    Exit(#[n(0)] ProcessExit),
    #[n(5)]
    File(#[n(0)] FileEvent),
    #[n(6)]
    Connect(#[n(0)] ConnectEvent),
    /// `lost` events were dropped here, so the absence of an event is not evidence.
    #[n(7)]
    Gap {
        #[n(0)]
        #[serde(rename = "lost")]
        lost_count: u64,
    },
    /// The workload was frozen for `millis` milliseconds, and resumes here.
    #[n(8)]
    Pause {
        #[n(0)]
        reason: PauseReason,
        #[n(1)]
        millis: u64,
    },
    /// Bytes that the workload wrote to a standard stream or its terminal.
    #[n(9)]
    Output {
        #[n(0)]
        stream: OutputStream,
        #[n(1)]
        blob: BlobRef,
        /// The blob's content. It is not stored; a reader loads it.
        #[cbor(skip)]
        #[serde(skip_serializing_if = "Option::is_none")]
        text: Option<String>,
    },
    /// The workload's terminal was resized.
    #[n(10)]
    Resize(#[n(0)] WindowSize),
    /// Bytes that were written to one of the agent's trace files.
    #[n(11)]
    Trace {
        #[n(0)]
        path: String,
        /// The byte offset in the file. A return to 0 means that the file was rewritten.
        #[n(1)]
        #[serde(rename = "at")]
        offset: u64,
        #[n(2)]
        blob: BlobRef,
    },
    /// A successful or failed attempt to send a signal.
    #[n(12)]
    Signal {
        /// The `pid` argument of `kill`; a value below 1 is a process group. Absent for a pidfd.
        #[n(0)]
        #[serde(skip_serializing_if = "Option::is_none")]
        target: Option<i32>,
        #[n(1)]
        signal: i32,
        #[n(2)]
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    /// A process attached to another, or accessed its memory or file descriptors.
    #[n(13)]
    Ptrace {
        #[n(0)]
        call: String,
        #[n(1)]
        #[serde(skip_serializing_if = "Option::is_none")]
        target: Option<i32>,
        #[n(2)]
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    /// An attempt to gain privileges, mount, create a namespace, or use another blocked operation.
    #[n(14)]
    Privilege {
        #[n(0)]
        call: String,
        #[n(1)]
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    /// A TCP socket began to listen.
    #[n(15)]
    Listen {
        #[n(0)]
        host: String,
        #[n(1)]
        port: u16,
        #[n(2)]
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    /// A Unix socket was connected or bound.
    #[n(16)]
    Unix {
        /// `connect` or `bind`.
        #[n(0)]
        op: String,
        /// The address that the process passed. An abstract name starts with `@`.
        #[n(1)]
        address: String,
        #[n(2)]
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    /// Any system call that returned, in a run with `--syscalls`.
    #[n(17)]
    Syscall {
        #[n(0)]
        call: String,
        /// All six argument registers, including unused ones.
        #[n(1)]
        args: [u64; 6],
        #[n(2)]
        result: i64,
        #[n(3)]
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    /// The byte counts that the VMM and the gateway have sent and received on their sockets.
    #[n(18)]
    Traffic {
        #[n(0)]
        sent: u64,
        #[n(1)]
        received: u64,
    },
    /// The operation of the previous event was denied, or a limit was reached.
    #[n(19)]
    Denied(#[n(0)] DeniedEvent),
    /// A workspace file that differs from its initial state at the end of the run.
    #[n(20)]
    Change(#[n(0)] Box<FileChange>),
    #[n(21)]
    Dns(#[n(0)] Box<DnsEvent>),
    #[n(22)]
    Http(#[n(0)] Box<HttpEvent>),
    /// A step of a connection after the gateway's policy decision.
    #[n(23)]
    Flow(#[n(0)] Box<FlowEvent>),
    /// The guest's side of a connection or DNS query that was forwarded to the gateway.
    #[n(24)]
    Relayed {
        #[n(0)]
        host: String,
        #[n(1)]
        port: u16,
        #[n(2)]
        protocol: TransportProtocol,
    },
    /// A policy update for a live run.
    #[n(25)]
    Policy {
        #[n(0)]
        manifest: Box<SignedManifest>,
        /// Why the update was rejected. The previous policy then remains in effect.
        #[n(1)]
        #[serde(skip_serializing_if = "Option::is_none")]
        #[serde(rename = "refused")]
        rejection_reason: Option<String>,
    },
    /// The user paused, resumed, killed or typed into the run, started a command in it or collected
    /// its results, or `--pause-on` paused it.
    #[n(26)]
    Control {
        #[n(0)]
        action: ControlAction,
        /// The number of bytes typed. The input is not stored, because it may be a password.
        #[n(1)]
        #[serde(skip_serializing_if = "Option::is_none")]
        bytes: Option<u64>,
        /// The finding that caused a pause, if the user did not request it.
        #[n(12)]
        #[serde(skip_serializing_if = "Option::is_none")]
        finding: Option<Box<PauseFinding>>,
    },
    /// A sample, recorded each second in which the CPU time or the memory usage changed.
    #[n(27)]
    Usage(#[n(0)] ResourceUsage),
    /// The VM was saved, in its state after all preceding events.
    #[n(28)]
    Checkpoint {
        #[n(0)]
        id: String,
        /// The hash of the saved state. A clone's `start` event has the same value.
        #[n(1)]
        #[serde(skip_serializing_if = "Option::is_none")]
        digest: Option<String>,
        /// Why the checkpoint was discarded.
        #[n(2)]
        #[serde(skip_serializing_if = "Option::is_none")]
        #[serde(rename = "refused")]
        rejection_reason: Option<String>,
    },
    /// A process that a clone inherited from its checkpoint.
    #[n(29)]
    Inherited(#[n(0)] Box<InheritedProcess>),
    #[n(30)]
    Sql(#[n(0)] Box<SqlEvent>),
    #[n(31)]
    Database(#[n(0)] Box<DatabaseEvent>),
    /// An HTTP request, stored before it is sent upstream. An `http` with its `id` follows.
    #[n(32)]
    Request(#[n(0)] Box<HttpEvent>),
    /// An SQL statement, stored before it is sent to the server. An `sql` with its `id` follows,
    /// unless the server skips the statement.
    #[n(33)]
    Query(#[n(0)] Box<SqlEvent>),
    /// The summaries and test results that a test runner or its descendant wrote to its standard
    /// output and error. It precedes the `exec` or `exit` that ends the process's program.
    #[n(34)]
    ProcessOutput {
        #[n(0)]
        blob: BlobRef,
        /// The number of written bytes that were not captured, and so not searched for results.
        #[n(1)]
        omitted_bytes: u64,
        /// The blob's content. It is not stored; a reader loads it.
        #[cbor(skip)]
        #[serde(skip_serializing_if = "Option::is_none")]
        text: Option<String>,
    },
    #[n(38)]
    Sync(#[n(0)] Box<SyncedFile>),
    #[n(42)]
    Port(#[n(0)] Box<PortEvent>),
    /// The gateway held a request for the user's decision, or that request was resolved.
    #[n(45)]
    Approval(#[n(0)] Box<ApprovalEvent>),
    /// The workspace files whose content an earlier request carried.
    #[n(46)]
    Upload(#[n(0)] Box<UploadEvent>),
}

impl_name_accessors!(EventType);

impl EventKind {
    pub fn event_type(&self) -> EventType {
        self.into()
    }

    /// The value of the `kind` field in JSON.
    pub fn name(&self) -> &'static str {
        self.event_type().name()
    }

    /// The paths of the files and programs that the event refers to.
    pub fn paths(&self) -> impl Iterator<Item = &String> {
        let paths = match self {
            Self::File(file) => [Some(&file.path), file.to.as_ref().or(file.via.as_ref())],
            Self::Exec(exec) => [Some(&exec.exe), exec.script.as_ref()],
            Self::Trace { path, .. } => [Some(path), None],
            Self::Sync(synced_file) => [Some(&synced_file.path), None],
            _ => [None, None],
        };
        let sent_files = if let Self::Upload(upload) = self { &upload.files[..] } else { &[] };
        paths.into_iter().flatten().chain(sent_files.iter().map(|file| &file.path))
    }

    /// The host name or address that the event refers to, and its port if there is one.
    pub fn host(&self) -> Option<(&String, Option<u16>)> {
        match self {
            Self::Dns(dns) => Some((&dns.name, None)),
            Self::Connect(connect) => Some((&connect.host, Some(connect.port))),
            Self::Http(http) | Self::Request(http) => Some((&http.host, Some(http.port))),
            Self::Approval(event) => Some((&event.request.host, Some(event.request.port))),
            Self::Upload(upload) => Some((&upload.host, None)),
            Self::Flow(flow) => Some((&flow.host, Some(flow.port))),
            Self::Relayed { host, port, .. } | Self::Listen { host, port, .. } => {
                Some((host, Some(*port)))
            }
            _ => None,
        }
    }

    /// The policy decision, or `None` if no rule applies to this type of event.
    pub fn is_allowed(&self) -> Option<bool> {
        match self {
            Self::Denied(_) => Some(false),
            Self::Dns(dns) => Some(dns.allowed),
            Self::Connect(connect) => Some(connect.allowed),
            Self::Http(http) => Some(http.allowed),
            Self::Flow(flow) => Some(flow.allowed),
            Self::Sql(sql) => Some(sql.allowed),
            _ => None,
        }
    }

    /// The errno name or error message, if the operation failed.
    pub fn error(&self) -> Option<&String> {
        match self {
            Self::File(FileEvent { error, .. })
            | Self::Connect(ConnectEvent { error, .. })
            | Self::Signal { error, .. }
            | Self::Ptrace { error, .. }
            | Self::Privilege { error, .. }
            | Self::Listen { error, .. }
            | Self::Unix { error, .. }
            | Self::Syscall { error, .. } => error.as_ref(),
            Self::Http(http) => http.error.as_ref(),
            Self::Flow(flow) => flow.error.as_ref(),
            Self::Port(port) => port.error.as_ref(),
            Self::Sql(sql) => sql.error.as_ref(),
            Self::Database(database) => database.error.as_ref(),
            _ => None,
        }
    }

    /// The hashes of the file versions and HTTP bodies that are stored for this event.
    pub fn content_hashes(&self) -> impl Iterator<Item = &String> {
        let hashes = match self {
            Self::File(file) => [file.hash.as_ref(), None],
            Self::Approval(event) => [event.request.preview_hash.as_ref(), None],
            Self::Change(change) => {
                [&change.before, &change.after].map(|state| state.as_ref()?.hash.as_ref())
            }
            Self::Sync(synced_file) => {
                [synced_file.host.as_ref().and_then(|state| state.hash.as_ref()), None]
            }
            Self::Http(http) => {
                [http.request.stored_hash.as_ref(), http.response.stored_hash.as_ref()]
            }
            _ => [None, None],
        };
        hashes.into_iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Block headers store a bit for each of these numbers, so they can never change.
    #[test]
    fn event_types_keep_their_stored_numbers() {
        let expected = "start end fork exec exit file connect gap pause output resize trace signal \
            ptrace privilege listen unix syscall traffic denied change dns http flow relayed policy \
            control usage checkpoint inherited sql database request query process_output";
        for (number, name) in expected.split(' ').enumerate() {
            assert_eq!(EventType::from_name(name).unwrap() as usize, number, "{name}");
        }
    }

    #[test]
    fn event_type_matches_the_json_name_and_the_cbor_index() {
        for kind in [EventKind::Gap { lost_count: 1 }, EventKind::Query(Box::default())] {
            assert_eq!(serde_json::to_value(&kind).unwrap()["kind"], kind.name());
            let encoded_bytes = minicbor::to_vec(&kind).unwrap();
            let mut decoder = minicbor::Decoder::new(&encoded_bytes);
            decoder.array().unwrap();
            assert_eq!(decoder.u32().unwrap(), kind.event_type() as u32);
        }
    }

    #[test]
    fn misspelled_event_type_is_rejected() {
        assert_eq!(EventType::from_name("files"), None);
    }
}
