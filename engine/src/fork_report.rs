//! The JSON form of a fork's results, and its default parallelism, for the CLI and the MCP server.

use std::num::NonZeroUsize;

use alibi_schemas::error::format_error_chain;
use serde::Serialize;

use crate::fork::TaskOutcome;
use crate::request::Request;

/// A [`TaskOutcome`] with its output and its error as text.
#[derive(Debug, Serialize)]
pub struct TaskReport {
    #[serde(rename = "clone")]
    pub clone_number: usize,
    /// The caller's name for the task.
    #[serde(rename = "task", skip_serializing_if = "String::is_empty")]
    pub label: String,
    /// The value of [`TaskOutcome::status`].
    pub status: &'static str,
    pub exit_code: Option<u8>,
    #[serde(rename = "seconds")]
    pub duration_seconds: f32,
    #[serde(rename = "run")]
    pub run_id: Option<String>,
    pub stdout: String,
    pub stderr: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl TaskReport {
    pub fn from_outcome(outcome: &TaskOutcome, label: String) -> Self {
        let exec_result = outcome.exec_result();
        Self {
            clone_number: outcome.clone_number,
            label,
            status: outcome.status(),
            exit_code: exec_result.map(|result| result.exit.shell_status()),
            duration_seconds: outcome.duration.as_secs_f32(),
            run_id: outcome.run_id.clone(),
            stdout: exec_result.map_or_default(|result| result.stdout.to_string()),
            stderr: exec_result.map_or_default(|result| result.stderr.to_string()),
            error: outcome.result.as_ref().err().map(|error| format_error_chain(error)),
        }
    }
}

/// Returns the number of clones of `request` that fit on the host's CPUs, and at least 1.
pub fn compute_default_parallelism(request: &Request) -> NonZeroUsize {
    let host_cpu_count = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    NonZeroUsize::new(host_cpu_count / request.limits.cpus as usize).unwrap_or(NonZeroUsize::MIN)
}
