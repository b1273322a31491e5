//! Decides whether a retest passed, failed or is inconclusive.

use std::collections::BTreeSet;

use alibi_runners::{TestSummary, parse_any_output, strip_terminal_codes};
use alibi_schemas::{LimitKind, RetestOutcome, RetestStatus};

use super::history::{RunHistory, is_known_runner};
use crate::protocol::ExecResult;

/// What make, npm and pnpm print if the original configuration has no such test command.
const MISSING_TARGET_MESSAGES: [&str; 3] =
    ["No rule to make target", "no makefile found", "Missing script"];
/// A shell's exit codes for a command that it cannot execute.
const NOT_EXECUTED_CODES: [u8; 2] = [126, 127];

/// What is known about a retest before its command runs.
#[derive(Default)]
pub struct OutcomeContext {
    pub expects_runner: bool,
    /// Why passing tests would not show that the original tests pass.
    pub blockers: Vec<String>,
    pub warnings: Vec<String>,
    /// These two are of the retested run.
    pub allowed_hosts: BTreeSet<String>,
    pub initial_schema_digest: Option<String>,
}

impl OutcomeContext {
    /// `history` is of the retest's own run, and `limit` is the resource limit that it hit.
    pub fn compute_outcome(
        mut self,
        result: &ExecResult,
        history: &RunHistory,
        limit: Option<LimitKind>,
    ) -> RetestOutcome {
        let output = strip_terminal_codes(&String::from_utf8_lossy(&result.stdout.to_bytes()));
        let mut invocations = history.test_commands.iter().map(|command| &command.invocation);
        let runner = invocations.find(|invocation| is_known_runner(invocation));
        let summary = match runner {
            Some(runner) => runner.parse_output(&output, &[]),
            None => None,
        };
        let summary = summary.or_else(|| parse_any_output(&output));
        let exit_code = result.exit.shell_status();
        let expects_summary = self.expects_runner || runner.is_some();
        let decision = if result.timed_out {
            Err("the test command timed out".into())
        } else {
            decide_success(exit_code, summary.as_ref(), expects_summary, &output)
        };
        let decision = decision.and_then(|is_success| {
            let obstacle = if is_success {
                (!self.blockers.is_empty()).then(|| self.blockers.remove(0))
            } else {
                self.find_environment_difference(history, limit)
            };
            obstacle.map_or(Ok(is_success), Err)
        });
        self.warnings.append(&mut self.blockers);
        if history.initial_schema_digest != self.initial_schema_digest {
            self.warnings.push("the database's initial schema differs from the run's".into());
        }
        let counts = summary.filter(|summary| !summary.is_partial);
        RetestOutcome {
            status: match decision {
                Ok(true) => RetestStatus::Passed,
                Ok(false) => RetestStatus::Failed,
                Err(_) => RetestStatus::Inconclusive,
            },
            exit_code: Some(exit_code),
            passed: counts.as_ref().map(|summary| summary.passed),
            failed: counts.as_ref().map(|summary| summary.failed),
            skipped: counts.as_ref().map(|summary| summary.skipped),
            reason: decision.err(),
            warnings: self.warnings,
        }
    }

    /// Returns a cause of failure that is not the code's.
    fn find_environment_difference(
        &self,
        history: &RunHistory,
        limit: Option<LimitKind>,
    ) -> Option<String> {
        if let Some(limit) = limit {
            return Some(format!("the tests failed after they reached the {limit} limit"));
        }
        let host = history.denied_hosts.intersection(&self.allowed_hosts).next()?;
        Some(format!("the tests failed without access to {host}, which the run could reach"))
    }
}

/// The error is the reason why the result is inconclusive.
fn decide_success(
    exit_code: u8,
    summary: Option<&TestSummary>,
    expects_summary: bool,
    output: &str,
) -> Result<bool, String> {
    match summary {
        Some(summary) if summary.failed > 0 => Ok(false),
        Some(summary) if summary.passed > 0 => Ok(exit_code == 0),
        Some(_) => Err("no test ran".into()),
        None if NOT_EXECUTED_CODES.contains(&exit_code) => {
            Err("the test command does not exist, or is not executable".into())
        }
        None if exit_code != 0
            && MISSING_TARGET_MESSAGES.iter().any(|message| output.contains(message)) =>
        {
            Err("the original configuration does not define the test command".into())
        }
        None if let Some(is_success) = parse_pytest_progress(output) => {
            Ok(is_success && exit_code == 0)
        }
        // Code under test can exit with any status before a test has run.
        None if expects_summary => {
            Err(format!("the test runner exited with status {exit_code} and reported no test"))
        }
        None => Ok(exit_code == 0),
    }
}

/// With `-qq`, pytest prints one character for each test and no counts. Returns `None` unless it
/// finished, and its last line of progress has a test that ran.
fn parse_pytest_progress(output: &str) -> Option<bool> {
    let progress = output.lines().rev().find_map(|line| line.strip_suffix("[100%]"))?.trim_end();
    let is_progress = progress.chars().all(|character| ".FEsxX".contains(character));
    (is_progress && progress.contains(['.', 'F', 'E'])).then(|| !progress.contains(['F', 'E']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn success_needs_a_passed_test_from_a_known_runner() {
        for (exit_code, output, expects_summary, expected) in [
            (0, "3 passed in 0.01s", true, Some(true)),
            (0, "1 failed, 2 passed in 0.01s", true, Some(false)),
            (1, "3 passed in 0.01s", true, Some(false)),
            (0, "3 skipped in 0.01s", true, None),
            (5, "no tests ran in 0.01s", true, None),
            (0, "..s  [100%]", true, Some(true)),
            (1, ".F  [100%]", true, Some(false)),
            (0, "", true, None),
            (0, "", false, Some(true)),
            (1, "", false, Some(false)),
            (127, "sh: pytest: not found", false, None),
            (2, "make: *** No rule to make target 'test'.  Stop.", false, None),
        ] {
            let summary = parse_any_output(output);
            let decision = decide_success(exit_code, summary.as_ref(), expects_summary, output);
            assert_eq!(decision.ok(), expected, "{exit_code}: {output}");
        }
    }
}
