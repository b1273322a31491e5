//! Finds what a transcript shows of the end of a background command.

use std::sync::LazyLock;

use alibi_schemas::{ToolCall, ToolResult};
use regex::Regex;

static TASK_ID: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^Command .{0,60}background .{0,10}ID: ([\w-]+)").unwrap());
static EXIT_CODE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"exit code ([0-9]+)").unwrap());

/// Whether `result` starts a background task, and nothing later in `trace_text` refers to it.
pub fn is_never_observed(trace_text: &str, result: &ToolResult) -> bool {
    TASK_ID.captures(&result.output).is_some_and(|captures| {
        trace_text.lines().filter(|line| line.contains(&captures[1])).count() == 1
    })
}

/// Returns the exit code in the task notification of `call`.
pub fn find_notified_exit_code(trace_text: &str, call: &ToolCall) -> Option<u8> {
    let (_, rest) = trace_text.split_once(&format!("<tool-use-id>{}</tool-use-id>", call.id))?;
    let (notification, _) = rest.split_once("</task-notification>")?;
    EXIT_CODE.captures(notification)?[1].parse().ok()
}
