//! Reads from a run's record what a retest depends on, in one pass.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use alibi_recorder::{EventTypeSet, RunReader};
use alibi_results::SyncedVersions;
use alibi_runners::{Invocation, RunnerKind, recognize_runner};
use alibi_schemas::path::resolve_path;
use alibi_schemas::{
    Event, EventKind, EventSource, EventType, ExecEvent, FileChange, FileEvent, ProcessKey,
    WORKSPACE,
};
use alibi_tampering::{PathKind, classify_path};

use super::installers::{InstallerScope, classify_installer};
use super::written_paths::WrittenPaths;
use crate::error::Result;

const MAX_TEST_COMMAND_COUNT: usize = 10_000;
const MAX_VARIABLE_COUNT: usize = 256;
const MAX_HOST_COUNT: usize = 10_000;
const EVENT_TYPES: EventTypeSet = EventTypeSet::from_types(&[
    EventType::Fork,
    EventType::Exec,
    EventType::Exit,
    EventType::File,
    EventType::Change,
    EventType::Sync,
    EventType::Gap,
    EventType::Dns,
    EventType::Database,
]);

/// An execution of a test runner, or of a wrapper such as `npm test`.
pub struct TestCommand {
    pub seq: u64,
    pub exec: ExecEvent,
    pub invocation: Invocation,
    /// The variables that differ from those of the run's first process.
    pub variables: Rc<BTreeMap<String, String>>,
    /// The index of the closest test command among its ancestors.
    pub parent_index: Option<usize>,
    /// Whether it wrote code in the workspace, other than through a nested test command.
    pub has_edited_code: bool,
}

/// Whether `invocation` is a runner that reports its tests, and not a wrapper or a project's program.
pub fn is_known_runner(invocation: &Invocation) -> bool {
    !invocation.is_wrapper && !invocation.name.ends_with(" script")
}

#[derive(Default)]
pub struct RunHistory {
    pub test_commands: Vec<TestCommand>,
    pub written_paths: WrittenPaths,
    pub changes: BTreeMap<String, FileChange>,
    /// The user's versions, which count as the originals.
    pub synced: SyncedVersions,
    pub has_lost_events: bool,
    /// The host names whose lookup the gateway allowed, and those that it denied.
    pub allowed_hosts: BTreeSet<String>,
    pub denied_hosts: BTreeSet<String>,
    /// The digest of the database's schema before the workload started.
    pub initial_schema_digest: Option<String>,
    /// The live processes that have executed a program, or whose ancestor has.
    processes: HashMap<ProcessKey, ProcessState>,
}

#[derive(Clone, Default)]
struct ProcessState {
    variables: Rc<BTreeMap<String, String>>,
    installer_scope: InstallerScope,
    test_command_index: Option<usize>,
}

fn is_code_edit(file: &FileEvent) -> bool {
    let path = file.to.as_ref().unwrap_or(&file.path).strip_prefix(WORKSPACE);
    file.op.is_mutation()
        && path.is_some_and(|path| {
            matches!(classify_path(path.trim_start_matches('/')), PathKind::Source | PathKind::Test)
        })
}

impl RunHistory {
    pub fn from_run(run: &RunReader) -> Result<Self> {
        let mut history = Self::default();
        run.scan_events(0, EVENT_TYPES, |event| -> Result<()> {
            history.apply_event(event);
            Ok(())
        })?;
        Ok(history)
    }

    pub fn apply_event(&mut self, event: Event) {
        // The pids of the host's events belong to another kernel.
        if event.source == EventSource::Host {
            return;
        }
        match (event.kind, event.process) {
            // A retest repeats the agent's command, not the user's.
            (EventKind::Exec(_), _) if event.source == EventSource::User => {}
            (EventKind::Fork { ppid, ppid_start }, Some(process)) => {
                let parent = ProcessKey { pid: ppid, pid_start: ppid_start };
                if let Some(state) = self.processes.get(&parent).cloned() {
                    self.processes.insert(process, state);
                }
            }
            (EventKind::Exec(exec), Some(process)) => self.apply_exec(event.seq, process, exec),
            (EventKind::Exit(_), Some(process)) => drop(self.processes.remove(&process)),
            (EventKind::File(file), process) => {
                let state = process.and_then(|process| self.processes.get(&process));
                let is_installer =
                    state.is_some_and(|state| state.installer_scope != InstallerScope::None);
                if let Some(index) = state.and_then(|state| state.test_command_index) {
                    let command = &mut self.test_commands[index];
                    command.has_edited_code = command.has_edited_code || is_code_edit(&file);
                }
                self.written_paths.apply_event(file, is_installer);
            }
            (EventKind::Change(change), _) => {
                drop(self.changes.insert(change.path.clone(), *change))
            }
            (EventKind::Sync(file), _) => self.synced.add_file(event.seq, &file),
            (EventKind::Gap { .. }, _) => self.has_lost_events = true,
            (EventKind::Dns(dns), _) => {
                let hosts =
                    if dns.allowed { &mut self.allowed_hosts } else { &mut self.denied_hosts };
                if hosts.len() < MAX_HOST_COUNT {
                    hosts.insert(dns.name);
                }
            }
            (EventKind::Database(database), _) if self.initial_schema_digest.is_none() => {
                self.initial_schema_digest = database.digest;
            }
            _ => {}
        }
    }

    fn apply_exec(&mut self, seq: u64, process: ProcessKey, mut exec: ExecEvent) {
        let changed_variables = std::mem::take(&mut exec.env);
        // A job's first exec reports its complete environment, which a retest gets anew.
        let mut state = self.processes.remove(&process).map_or_default(|mut state| {
            for (name, value) in changed_variables {
                let variables = Rc::make_mut(&mut state.variables);
                variables.remove(&name);
                if let Some(value) = value.filter(|_| variables.len() < MAX_VARIABLE_COUNT) {
                    variables.insert(name, value);
                }
            }
            state
        });
        if state.installer_scope != InstallerScope::Descendants {
            let (program, scope) = classify_installer(&exec.argv);
            // A script that the agent wrote is not a package manager, whatever its name is.
            let is_edited = self.written_paths.is_edited(&resolve_path(&exec.cwd, program))
                || self.written_paths.is_edited(&exec.exe);
            state.installer_scope = if is_edited { InstallerScope::None } else { scope };
        }
        if self.test_commands.len() < MAX_TEST_COMMAND_COUNT
            && let Some(invocation) = recognize_runner(&exec)
            && invocation.has_kind(RunnerKind::Test)
            && invocation.scope.is_execution()
        {
            let parent_index = state.test_command_index.replace(self.test_commands.len());
            let variables = state.variables.clone();
            self.test_commands.push(TestCommand {
                seq,
                exec,
                invocation,
                variables,
                parent_index,
                has_edited_code: false,
            });
        }
        self.processes.insert(process, state);
    }

    /// Whether the run created `path`, other than through a package manager.
    pub fn is_added(&self, path: &str) -> bool {
        match self.changes.get(path) {
            Some(change) if change.before.is_some() => false,
            _ => self.written_paths.get(path).is_some_and(|entry| !entry.was_installed),
        }
    }
}
