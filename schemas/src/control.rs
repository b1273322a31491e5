//! Payloads of the events in which a rule, the supervisor or the user restricts the workload.

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Severity, named_enum};

/// An operation that a rule denied, or a limit that was reached.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Denied")]
pub struct DeniedEvent {
    /// A file event's `op`, `connect`, `sql`, the name of a system call, or `exceed` for a limit.
    #[n(0)]
    pub op: String,
    #[n(1)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The target of the operation, if it is not a file.
    #[n(2)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// The rule's name, as `alibi why` prints it.
    #[n(3)]
    pub rule: String,
}

/// The finding for which `--pause-on` froze the workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, Encode, Decode)]
pub struct PauseFinding {
    /// The id of the finding's rule, or `analysis_failed` if the run could not be analyzed.
    #[n(0)]
    pub rule: String,
    #[n(1)]
    pub severity: Severity,
    #[n(2)]
    pub summary: String,
    /// The `seq` of each cited event.
    #[n(3)]
    pub events: Vec<u64>,
}

named_enum! {
    /// Why the supervisor froze the workload.
    PauseReason {
        /// Events were produced faster than the recorder could store them.
        0 Backlog = "backlog",
        /// The recorder's heartbeat stopped.
        1 Heartbeat = "heartbeat",
    }
}

named_enum! {
    /// An action of the user on a live run.
    #[schemars(rename = "Intervention")]
    ControlAction {
        0 Pause = "pause",
        1 Resume = "resume",
        2 Kill = "kill",
        3 Type = "type",
        /// `alibi exec`.
        7 Exec = "exec",
        /// `alibi patch` or `alibi apply`.
        8 Collect = "collect",
    }
}
