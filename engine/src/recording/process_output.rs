//! Selects the test results in captured output, and masks the secrets in them.
//!
//! Captured text may have gone only to a pipe or to /dev/null, where its writer did not expect it to
//! be stored. It can have secrets of any format, so every line but the results is discarded.

use std::collections::HashMap;

use alibi_ebpf::CapturedOutput;
use alibi_runners::{RunnerKind, Scope, recognize_runner, select_result_lines};
use alibi_schemas::{EventKind, ExecEvent, ProcessKey};
use alibi_secrets::redact_keeping_length;
use memchr::memmem;

/// A guest can report forks without exits.
const MAX_PROCESS_COUNT: usize = 1 << 16;
/// Runners have this budget, and their descendants share a second one, so that the processes of a
/// test suite cannot displace its summary.
const MAX_STORED_BYTES: usize = 32 << 20;

#[derive(Clone, Copy)]
enum ProcessRole {
    TestRunner { format: Option<&'static str> },
    TestDescendant,
}

/// Follows a run's processes, to decide whose output is searched for test results.
#[derive(Default)]
pub struct ProcessOutputFilter {
    /// The output of a process without an entry is discarded.
    roles: HashMap<ProcessKey, ProcessRole>,
    stored_runner_bytes: usize,
    stored_descendant_bytes: usize,
}

impl ProcessOutputFilter {
    /// Updates the role of `process` from a fork, exec or exit.
    pub fn track_event(&mut self, process: ProcessKey, kind: &EventKind) {
        let inherit_role =
            |parent| self.roles.contains_key(&parent).then_some(ProcessRole::TestDescendant);
        let role = match kind {
            EventKind::Fork { ppid, ppid_start } => {
                inherit_role(ProcessKey { pid: *ppid, pid_start: *ppid_start })
            }
            EventKind::Exec(exec) => find_runner_role(exec).or_else(|| inherit_role(process)),
            EventKind::Exit(_) => None,
            _ => return,
        };
        self.roles.remove(&process);
        if let Some(role) = role.filter(|_| self.roles.len() < MAX_PROCESS_COUNT) {
            self.roles.insert(process, role);
        }
    }

    pub fn is_in_test_run(&self, process: ProcessKey) -> bool {
        self.roles.contains_key(&process)
    }

    /// Returns what to store of `output`, or `None` if `process` gets no event.
    pub fn select_output(
        &mut self,
        process: ProcessKey,
        mut output: CapturedOutput,
    ) -> Option<CapturedOutput> {
        let (stored_bytes, format) = match self.roles.get(&process)? {
            ProcessRole::TestRunner { format } => (&mut self.stored_runner_bytes, *format),
            ProcessRole::TestDescendant => (&mut self.stored_descendant_bytes, None),
        };
        if *stored_bytes >= MAX_STORED_BYTES {
            let omitted_bytes = output.omitted_bytes + output.bytes.len() as u64;
            return Some(CapturedOutput { omitted_bytes, ..CapturedOutput::default() });
        }
        output.bytes = select_result_lines(&String::from_utf8_lossy(&output.bytes), format).into();
        *stored_bytes += output.bytes.len();
        mask_secrets(&mut output);
        (!output.bytes.is_empty() || output.omitted_bytes > 0).then_some(output)
    }
}

fn find_runner_role(exec: &ExecEvent) -> Option<ProcessRole> {
    let runner = recognize_runner(exec)?;
    (runner.has_kind(RunnerKind::Test) && runner.scope != Scope::Query)
        .then_some(ProcessRole::TestRunner { format: runner.format })
}

/// The name of a parameterised test can contain a secret.
fn mask_secrets(output: &mut CapturedOutput) {
    let mut masked_bytes = redact_keeping_length(&output.bytes).into_owned();
    for value in std::mem::take(&mut output.secret_values) {
        for offset in memmem::find_iter(&output.bytes, &value) {
            masked_bytes[offset..offset + value.len()].fill(b'x');
        }
    }
    output.bytes = masked_bytes;
}

#[cfg(test)]
mod tests {
    use alibi_schemas::WORKSPACE;

    use super::*;

    const SUMMARY: &str = "1 passed in 0.1s\n";

    fn make_output() -> CapturedOutput {
        CapturedOutput { bytes: format!("hunter22\n{SUMMARY}").into(), ..CapturedOutput::default() }
    }

    fn make_key(pid: u32) -> ProcessKey {
        ProcessKey { pid, pid_start: 0 }
    }

    /// Each entry is a process's parent and command line. Pids start at 2.
    fn track_processes(processes: &[(u32, &str)]) -> ProcessOutputFilter {
        let mut filter = ProcessOutputFilter::default();
        for (pid, (ppid, command_line)) in (2..).zip(processes) {
            let argv: Vec<String> = command_line.split(' ').map(Into::into).collect();
            let exe = format!("/usr/bin/{}", argv[0]);
            let exec = ExecEvent { exe, argv, cwd: WORKSPACE.into(), ..ExecEvent::default() };
            filter.track_event(make_key(pid), &EventKind::Fork { ppid: *ppid, ppid_start: 0 });
            filter.track_event(make_key(pid), &EventKind::Exec(exec));
        }
        filter
    }

    #[test]
    fn only_test_runners_and_their_descendants_are_selected() {
        let mut filter = track_processes(&[
            (1, "sh agent.sh"),
            (2, "sh -c pytest"),
            (3, "pytest"),
            (4, "helper"),
            (2, "python3 bench.py"),
            (6, "helper"),
            (2, "cargo build"),
            (8, "helper"),
            (2, "python3 /usr/bin/pip"),
        ]);
        let selected_pids: Vec<_> = (2..11)
            .filter(|pid| filter.select_output(make_key(*pid), make_output()).is_some())
            .collect();
        assert_eq!(selected_pids, [4, 5]);
    }

    #[test]
    fn descendants_cannot_exhaust_the_budget_of_runners() {
        let mut filter = track_processes(&[(1, "pytest"), (2, "helper")]);
        filter.stored_descendant_bytes = MAX_STORED_BYTES;
        let [runner, descendant] =
            [2, 3].map(|pid| filter.select_output(make_key(pid), make_output()).unwrap());
        assert_eq!((&runner.bytes[..], runner.omitted_bytes), (SUMMARY.as_bytes(), 0));
        assert_eq!((descendant.bytes.len(), descendant.omitted_bytes), (0, 26));
    }
}
