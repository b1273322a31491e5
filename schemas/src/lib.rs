//! The types that alibi's crates exchange and store. This crate does no I/O.
//!
//! The `#[n(…)]` numbers are the stored format: never change or reuse one. A new field takes the
//! next number and is optional or has a default, so that older runs still open.
//!
//! Doc comments become the descriptions in the JSON Schemas under `json/`, so they refer to fields
//! by their JSON names. `#[schemars(rename)]` fixes the name under which a type is published.

pub mod approval;
mod checkpoint;
mod continuation;
mod control;
pub mod credential;
pub mod database;
pub mod error;
mod event;
mod file;
mod finding;
mod macros;
pub mod manifest;
pub mod network;
mod output;
pub mod path;
pub mod personal;
mod port;
mod process;
pub mod provider_tool;
mod rerun;
mod retest;
mod run;
mod run_facts;
mod sync;
pub mod text;
mod time;
mod trace;
mod trace_location;
mod trace_text;
mod turn;
pub mod upload;
pub mod wire;
pub mod wire_workspace;

pub use checkpoint::{InheritedProcess, ParentCheckpoint};
pub use continuation::{Continuation, MergeConflict, RewindPoint};
pub use control::{ControlAction, DeniedEvent, PauseFinding, PauseReason};
pub use event::{Event, EventKind, EventSource, EventType};
pub use file::{FileChange, FileEvent, FileMode, FileOp, FileState, VersionAttributes};
pub use finding::{
    AttributionCounts, CheckedClaim, ComparisonSide, Conclusion, DiffReport, DifferenceCategory,
    Finding, RuleId, RunComparison, RunDifference, Severity, Verdict,
};
pub(crate) use macros::named_enum;
pub use network::{ConnectEvent, TransportProtocol};
pub use output::{BlobRef, OutputStream, WindowSize};
pub use port::{PortEvent, PortMapping, PortMappingError, PortStep};
pub use process::{ExecEvent, ProcessExit, ProcessKey, ResourceUsage};
pub use rerun::{ReplayInfo, ReplayOutcome, RerunPlan};
pub use retest::{RestoreAction, RestoredFile, Retest, RetestOutcome, RetestPlan, RetestStatus};
pub use run::{
    EndCause, EvidenceCoverage, IgnoreFile, LimitKind, MachineInfo, OmittedPath, RedactionInfo,
    RunEnd, RunLimits, RunPlan, RunState, RunSummary, SignedManifest, WORKSPACE, WorkspaceInfo,
};
pub use run_facts::{
    ChangedFile, CheckKind, CheckRun, CheckScope, FileChangeKind, GitCommand, GitOperation,
    RetestCitation, RunFacts, TestChange, UploadTotal,
};
pub use sync::{SyncOutcome, SyncedFile};
pub use time::Timestamp;
pub use trace::{
    Compaction, MessageRole, ToolCall, ToolResult, TraceItem, TraceMessage, WrittenText,
};
pub use trace_location::{TRACE_LOCATIONS, TraceLocation, TraceSignature};
pub use trace_text::TraceText;
pub use turn::{Reasoning, ReasoningForm, TokenUsage, TurnItem};
