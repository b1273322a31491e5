//! Process identity, and the payloads of process events.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Not;

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Identifies a process by its pid and start time, because pids are reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Process")]
pub struct ProcessKey {
    #[n(0)]
    pub pid: u32,
    /// The process's start time on the guest's monotonic clock.
    #[n(1)]
    pub pid_start: u64,
}

/// A process executed a program.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Exec")]
pub struct ExecEvent {
    /// The executable that the kernel mapped. For a script, this is its interpreter.
    #[n(0)]
    pub exe: String,
    /// The arguments that the program received. For a script, the interpreter's come first.
    #[n(1)]
    pub argv: Vec<String>,
    #[n(2)]
    pub cwd: String,
    /// The parent's pid at the time of the exec. It is 1 for an orphan, whose `fork` event has the
    /// original parent.
    #[n(3)]
    pub ppid: u32,
    /// The path of the `#!` script that was passed to the exec.
    #[n(4)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    /// Whether an argument or a path was truncated.
    #[n(5)]
    #[serde(default, skip_serializing_if = "Not::not")]
    pub truncated: bool,
    /// Whether `exe` has no directory entry, because it is a memfd or has been deleted.
    #[cbor(n(6), default)]
    #[serde(default, skip_serializing_if = "Not::not")]
    pub fileless: bool,
    /// The variables that differ from the previous program's environment. A removed variable is
    /// null, and a value that may be a secret is replaced by `(masked)`.
    #[cbor(n(7), default)]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, Option<String>>,
    /// The BLAKE3 hash of `exe`, in hex. Absent for a memfd.
    #[n(8)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash: Option<String>,
}

/// A process's exit code or terminating signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Encode, Decode)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Exit")]
#[cbor(flat)]
pub enum ProcessExit {
    #[n(0)]
    Code(#[n(0)] u8),
    #[n(1)]
    Signal(#[n(0)] u8),
}

impl ProcessExit {
    /// Decodes a `status` from `wait(2)`.
    pub fn from_wait_status(status: i32) -> Self {
        let [low_byte, high_byte, ..] = status.to_le_bytes();
        match low_byte & 0x7f {
            0 => Self::Code(high_byte),
            signal => Self::Signal(signal),
        }
    }

    /// The value of a shell's `$?`: the exit code, or 128 plus the signal number.
    pub fn shell_status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal | 0x80,
        }
    }
}

impl fmt::Display for ProcessExit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(formatter, "exit {code}"),
            Self::Signal(signal) => write!(formatter, "signal {signal}"),
        }
    }
}

/// The combined resource usage of the workload's processes.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Encode, Decode,
)]
#[schemars(rename = "Usage")]
pub struct ResourceUsage {
    /// CPU time since the command started, in microseconds.
    #[n(0)]
    pub cpu_micros: u64,
    /// Memory usage in bytes, including the page cache.
    #[n(1)]
    pub memory: u64,
    /// The maximum of `memory` since the start, including between samples.
    #[n(2)]
    pub peak_memory: u64,
}
