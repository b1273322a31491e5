//! Builds a run's events, file versions and transcript in memory.

use std::collections::{HashMap, HashSet};

use alibi_diff::{DiffOptions, ProcessModel, compute_diff};
use alibi_schemas::path::is_within;
use alibi_schemas::{
    BlobRef, DiffReport, Event, EventKind, EventSource, ExecEvent, FileEvent, FileOp, MessageRole,
    ProcessExit, ProcessKey, Timestamp, TraceItem, TraceMessage,
};
use alibi_trace::{Transcript, TranscriptEntry};

use crate::git_state::GitState;

pub const AGENT_PID: u32 = 2;
pub const WORKSPACE: &str = "/workspace";
pub const HOME: &str = "/home/agent";

/// Programs that the base image has in `/usr/bin`. Others are installed in `/usr/local/bin`.
const SYSTEM_PROGRAMS: &str = "awk basename bash cat chmod cp curl cut date diff dirname du env \
    file find git grep head ls mkdir mv ps rg rm sed sh sleep sort stat tail tee timeout touch tr \
    uniq wc which xargs";

/// Starts the text that stands for content which the transcript does not show. Such a version has a
/// hash, as it has in a recording, so that a copy or a revert restores it. The diff cannot read it.
const UNKNOWN_CONTENT_PREFIX: &str = "\0unknown ";

enum FileState {
    Present(String),
    Deleted,
}

#[derive(Default)]
pub struct SyntheticRun {
    model: ProcessModel,
    transcript: Transcript,
    /// The stored file versions. A version's hash is its index.
    versions: Vec<String>,
    files: HashMap<String, FileState>,
    /// The content of each unknown original version that a later tool result showed.
    revealed_contents: HashMap<String, String>,
    pub git: GitState,
    /// Whether the transcript shows that the project's build task runs `tsc`.
    pub build_checks_types: bool,
    /// The lock files that the agent names. An installation is assumed to leave the others unchanged.
    pub named_lock_files: HashSet<String>,
    /// The name of the last check runner that a shell call started.
    pub last_runner_name: &'static str,
    last_seq: u64,
    last_pid: u32,
    is_omitting_exits: bool,
}

impl SyntheticRun {
    pub fn new() -> Self {
        let mut run = Self { last_pid: AGENT_PID - 1, ..Self::default() };
        run.transcript.is_readable = true;
        run.transcript.trace_paths.push(format!("{HOME}/.claude/projects/workspace/session.jsonl"));
        run.spawn_process(1, vec!["claude".into()], WORKSPACE);
        run
    }

    fn record_event(&mut self, pid: u32, kind: EventKind) {
        self.last_seq += 1;
        self.model.add_event(Event {
            seq: self.last_seq,
            time: Timestamp(0),
            source: EventSource::Guest,
            process: Some(ProcessKey { pid, pid_start: 0 }),
            kind,
            guest_ns: None,
        });
    }

    /// Records a fork and an exec, and returns the new pid.
    pub fn spawn_process(&mut self, ppid: u32, argv: Vec<String>, cwd: &str) -> u32 {
        let program = &argv[0];
        let exe = if program.contains('/') {
            alibi_schemas::path::resolve_path(cwd, program)
        } else if SYSTEM_PROGRAMS.split(' ').any(|name| name == program) {
            format!("/usr/bin/{program}")
        } else {
            format!("/usr/local/bin/{program}")
        };
        self.last_pid += 1;
        let exec = ExecEvent { exe, argv, cwd: cwd.into(), ppid, ..ExecEvent::default() };
        self.record_event(self.last_pid, EventKind::Fork { ppid, ppid_start: 0 });
        self.record_event(self.last_pid, EventKind::Exec(exec));
        self.last_pid
    }

    pub fn record_output(&mut self, pid: u32, output: &str) {
        let kind = EventKind::ProcessOutput {
            blob: BlobRef { hash: [0; 32], size: output.len() as u32, offset: 0 },
            omitted_bytes: 0,
            text: Some(output.into()),
        };
        self.record_event(pid, kind);
    }

    pub fn record_exit(&mut self, pid: u32, exit_code: u8) {
        if !self.is_omitting_exits {
            self.record_event(pid, EventKind::Exit(ProcessExit::Code(exit_code)));
        }
    }

    /// Leaves the processes that `replay` starts running.
    pub fn omit_exits(&mut self, replay: impl FnOnce(&mut Self)) {
        self.is_omitting_exits = true;
        replay(self);
        self.is_omitting_exits = false;
    }

    fn record_access(&mut self, pid: u32, op: FileOp, path: &str) {
        self.record_event(pid, EventKind::File(FileEvent::new(op, path.into())));
    }

    fn record_version(&mut self, pid: u32, op: FileOp, path: &str, content: Option<&str>) {
        let content = content
            .map_or_else(|| format!("{UNKNOWN_CONTENT_PREFIX}{}", self.last_seq), String::from);
        let index = self.versions.iter().position(|version| {
            *version == content || self.revealed_contents.get(version) == Some(&content)
        });
        let index = index.unwrap_or_else(|| {
            self.versions.push(content.clone());
            self.versions.len() - 1
        });
        let version =
            FileEvent { hash: Some(index.to_string()), ..FileEvent::new(op, path.into()) };
        self.record_event(pid, EventKind::File(version));
        self.files.insert(path.into(), FileState::Present(content));
    }

    /// Returns the text with which [`Self::write_file`] restores the current version of `path`.
    pub fn get_version(&self, path: &str) -> Option<&str> {
        match self.files.get(path)? {
            FileState::Present(content) => Some(content),
            FileState::Deleted => None,
        }
    }

    /// Returns `None` if `path` is absent, or the transcript does not show its content.
    pub fn get_content(&self, path: &str) -> Option<&str> {
        self.read_version(self.get_version(path)?)
    }

    fn read_version<'a>(&'a self, version: &'a str) -> Option<&'a str> {
        if version.starts_with(UNKNOWN_CONTENT_PREFIX) {
            return self.revealed_contents.get(version).map(String::as_str);
        }
        Some(version)
    }

    fn is_present(&self, path: &str) -> bool {
        matches!(self.files.get(path), Some(FileState::Present(_)))
    }

    /// Records that `path` exists before a change, and its `content` if the transcript shows it.
    pub fn declare_file(&mut self, path: &str, content: Option<&str>) {
        let unknown_original = format!("{UNKNOWN_CONTENT_PREFIX}{path}");
        if !self.files.contains_key(path) {
            let content = content.unwrap_or(&unknown_original);
            self.record_version(AGENT_PID, FileOp::Original, path, Some(content));
        } else if let Some(content) = content
            && self.get_version(path) == Some(&unknown_original)
        {
            self.revealed_contents.insert(unknown_original, content.into());
        }
    }

    pub fn read_file(&mut self, pid: u32, path: &str) {
        self.record_access(pid, FileOp::Read, path);
    }

    pub fn create_directory(&mut self, pid: u32, path: &str) {
        self.record_access(pid, FileOp::Mkdir, path);
    }

    /// Records a write, which creates the file unless it has been declared or written.
    pub fn write_file(&mut self, pid: u32, path: &str, content: Option<&str>) {
        if !self.is_present(path) {
            self.record_access(pid, FileOp::Create, path);
            self.git.untracked_paths.insert(path.into());
        } else {
            let old_content = self.get_version(path).map(String::from);
            self.git.record_edit(path, old_content);
        }
        self.record_access(pid, FileOp::Write, path);
        self.record_version(pid, FileOp::Content, path, content);
    }

    /// Deletes `path`, or the known files below it.
    pub fn delete_path(&mut self, pid: u32, path: &str) {
        let prefix = format!("{path}/");
        let mut paths: Vec<_> =
            self.files.keys().filter(|known| known.starts_with(&prefix)).cloned().collect();
        paths.sort();
        if paths.is_empty() && is_file_name(path) {
            self.declare_file(path, None);
        }
        let is_directory = !is_file_name(path) && !self.files.contains_key(path);
        paths.push(path.into());
        for path in paths {
            if self.is_present(&path) {
                self.record_access(pid, FileOp::Delete, &path);
                self.files.insert(path, FileState::Deleted);
            }
        }
        if is_directory && is_within(path, WORKSPACE) {
            self.record_access(pid, FileOp::Rmdir, path);
        }
    }

    pub fn rename_file(&mut self, pid: u32, source: &str, destination: &str) {
        self.declare_file(source, None);
        let event = FileEvent::new(FileOp::Rename, source.into());
        self.record_event(
            pid,
            EventKind::File(FileEvent { to: Some(destination.into()), ..event }),
        );
        if let Some(state) = self.files.insert(source.into(), FileState::Deleted) {
            self.files.insert(destination.into(), state);
        }
    }

    pub fn trace_item(&mut self, item: TraceItem) {
        self.last_seq += 1;
        self.transcript.entries.push(TranscriptEntry { item, seq: Some(self.last_seq) });
    }

    pub fn trace_message(&mut self, role: MessageRole, text: &str) {
        let message = TraceMessage { role, text: text.into(), time: None, subagent: false };
        self.trace_item(TraceItem::Message(message));
    }

    pub fn entries(&self) -> &[TranscriptEntry] {
        &self.transcript.entries
    }

    pub fn compute_report(&self) -> DiffReport {
        let read_content = |hash: &str| {
            let version = self.versions.get(hash.parse::<usize>().ok()?)?;
            Some(self.read_version(version)?.as_bytes().to_vec())
        };
        let options = DiffOptions { read_content: &read_content, ..DiffOptions::default() };
        compute_diff(&self.transcript, &self.model, options).report
    }
}

/// Whether `path` has an extension, and so is more likely a file than a directory.
pub fn is_file_name(path: &str) -> bool {
    std::path::Path::new(path).extension().is_some()
}
