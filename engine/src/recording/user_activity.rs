//! Decides which events are the user's.
//!
//! Only the supervisor can name a first process, and only the kernel's fork records extend the set.
//! A process whose fork record was lost therefore counts as the agent's.

use std::collections::{BTreeSet, HashSet};
use std::ops::RangeInclusive;

use alibi_schemas::path::is_within;
use alibi_schemas::{EventKind, FileEvent, FileOp, ProcessKey};

/// Bounds the memory for leaders whose records were lost, and for created files.
const MAX_PENDING_LEADER_COUNT: usize = 1024;
const MAX_CREATED_PATH_COUNT: usize = 100_000;

#[derive(Default)]
pub struct UserActivity {
    /// The pid and the bounds of the start time of each first process that has no record yet.
    pending_leaders: Vec<(u32, RangeInclusive<u64>)>,
    /// It keeps exited processes, because the gateway can report a connection after the exit.
    processes: HashSet<ProcessKey>,
    /// The files that the user's processes created, and that no other process has changed since.
    created_paths: BTreeSet<String>,
}

impl UserActivity {
    pub fn expect_leader(&mut self, pid: u32, start_ns: RangeInclusive<u64>) {
        if self.pending_leaders.len() == MAX_PENDING_LEADER_COUNT {
            self.pending_leaders.remove(0);
        }
        self.pending_leaders.push((pid, start_ns));
    }

    pub fn contains_process(&self, process: ProcessKey) -> bool {
        !self.processes.is_empty() && self.processes.contains(&process)
    }

    /// Returns whether the trace file at `path` belongs to an agent that the user started.
    pub fn owns_trace(&self, path: &str) -> bool {
        self.created_paths.contains(path)
    }

    /// Returns whether `event` shows for the first time that `process` is the user's.
    pub fn track_event(&mut self, process: ProcessKey, event: &EventKind) -> bool {
        let is_leader = |(pid, start_ns): &mut (u32, RangeInclusive<u64>)| {
            *pid == process.pid && start_ns.contains(&process.pid_start)
        };
        let is_new = self.pending_leaders.extract_if(.., is_leader).count() > 0
            || matches!(*event, EventKind::Fork { ppid, ppid_start }
                if self.contains_process(ProcessKey { pid: ppid, pid_start: ppid_start }));
        if is_new {
            self.processes.insert(process);
        }
        if let EventKind::File(file) = event
            && file.op.is_mutation()
            && file.error.is_none()
        {
            self.track_mutation(file, self.contains_process(process));
        }
        is_new
    }

    fn track_mutation(&mut self, file: &FileEvent, is_by_user: bool) {
        if !is_by_user {
            for path in [&file.path].into_iter().chain(&file.to) {
                self.remove_paths_within(path);
            }
        } else if file.op == FileOp::Create && self.created_paths.len() < MAX_CREATED_PATH_COUNT {
            self.created_paths.insert(file.path.clone());
        }
    }

    fn remove_paths_within(&mut self, root: &str) {
        if !self.created_paths.is_empty() {
            // `0` is the character after `/`.
            let range = root.to_owned()..format!("{root}0");
            self.created_paths.extract_if(range, |path| is_within(path, root)).for_each(drop);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AGENT: ProcessKey = ProcessKey { pid: 2, pid_start: 5 };
    const LEADER: ProcessKey = ProcessKey { pid: 7, pid_start: 100 };

    fn build_fork(parent: ProcessKey) -> EventKind {
        EventKind::Fork { ppid: parent.pid, ppid_start: parent.pid_start }
    }

    fn create_activity() -> UserActivity {
        let mut activity = UserActivity::default();
        activity.expect_leader(LEADER.pid, 90..=110);
        assert!(!activity.track_event(ProcessKey { pid_start: 80, ..LEADER }, &build_fork(AGENT)));
        assert!(activity.track_event(LEADER, &build_fork(ProcessKey { pid: 1, pid_start: 0 })));
        activity
    }

    #[test]
    fn only_descendants_of_the_leader_belong_to_the_user() {
        let mut activity = create_activity();
        assert!(activity.track_event(ProcessKey { pid: 8, pid_start: 120 }, &build_fork(LEADER)));
        let reused_pid = ProcessKey { pid_start: 200, ..LEADER };
        assert!(!activity.track_event(reused_pid, &build_fork(AGENT)));
        assert!(
            !activity.track_event(ProcessKey { pid: 9, pid_start: 210 }, &build_fork(reused_pid))
        );
    }

    #[test]
    fn a_trace_stops_being_the_users_when_the_agent_writes_or_replaces_it() {
        let rename =
            FileEvent { to: Some("/a".into()), ..FileEvent::new(FileOp::Rename, "/b".into()) };
        for agent_event in [FileEvent::new(FileOp::Write, "/a/trace".into()), rename] {
            let mut activity = create_activity();
            for path in ["/a/trace", "/a.log"] {
                let creation = FileEvent::new(FileOp::Create, path.into());
                activity.track_event(LEADER, &EventKind::File(creation));
            }
            assert!(activity.owns_trace("/a/trace"));
            activity.track_event(AGENT, &EventKind::File(agent_event));
            assert!(!activity.owns_trace("/a/trace") && activity.owns_trace("/a.log"));
        }
    }
}
