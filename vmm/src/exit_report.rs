//! The diagnostics of a VMM that has failed.

use std::fmt;

/// Console lines that contain one of these give the cause of a failure, in order of preference.
const FAILURE_MARKERS: [&str; 2] = ["supervisor: ", "Kernel panic"];
/// The lines of a kernel's oops that name the exception and the faulting function.
const OOPS_MARKERS: [&str; 2] = ["[#1]", "RIP: 0010:"];
const MAX_QUOTED_LINE_LENGTH: usize = 300;

/// A VMM's exit status and the tail of its console. It displays as a suffix for an error message.
#[derive(Debug)]
pub struct VmmExitReport {
    /// `None` if the VMM was still running.
    pub status: Option<String>,
    pub(crate) console_tail: String,
}

impl VmmExitReport {
    /// The last line is only a fallback, because a register dump follows a kernel panic's message.
    fn list_cause_lines(&self) -> Vec<&str> {
        let lines = self.console_tail.lines().map(str::trim).filter(|line| !line.is_empty());
        let find_line = |marker: &str| lines.clone().find(|line| line.contains(marker));
        let cause_line =
            FAILURE_MARKERS.into_iter().find_map(find_line).or_else(|| lines.clone().next_back());
        cause_line.into_iter().chain(OOPS_MARKERS.into_iter().filter_map(find_line)).collect()
    }
}

impl fmt::Display for VmmExitReport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(status) = &self.status {
            write!(formatter, " ({status})")?;
        }
        for (index, line) in self.list_cause_lines().into_iter().enumerate() {
            let line: String = line.chars().take(MAX_QUOTED_LINE_LENGTH).collect();
            let prefix = if index == 0 { "; console output:" } else { "," };
            write!(formatter, "{prefix} {line:?}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn report_quotes_the_failure_line_or_else_the_last_line() {
        for (status, console_tail, expected) in [
            (None, "", ""),
            (Some("exit 1"), "first\nlast\n\n", r#" (exit 1); console output: "last""#),
            (None, "Kernel panic: x\r\nRAX: 0\r\n", r#"; console output: "Kernel panic: x""#),
            (
                None,
                "Oops: int3: 0000 [#1]\nRIP: 0010:f+0x5\nRIP: 0010:g+0x1\nKernel panic: x\n",
                r#"; console output: "Kernel panic: x", "Oops: int3: 0000 [#1]", "RIP: 0010:f+0x5""#,
            ),
            (None, "Kernel panic: x\nsupervisor: y\n", r#"; console output: "supervisor: y""#),
        ] {
            let status = status.map(str::to_owned);
            let report = VmmExitReport { status, console_tail: console_tail.into() };
            assert_eq!(report.to_string(), expected);
        }
    }
}
