//! Builds the process model from events, and answers ancestry queries.

use std::collections::BTreeMap;

use alibi_recorder::FileRead;
use alibi_schemas::database::{DATABASE_RULE, DatabaseEvent};
use alibi_schemas::manifest::ApplicationProtocol;
use alibi_schemas::text::format_command_line;
use alibi_schemas::{
    BlobRef, Event, EventKind, EventSource, ExecEvent, FileEvent, FileOp, ProcessExit, ProcessKey,
    Timestamp,
};
use foldhash::HashMap;

use super::action::{Action, ActionKind, RequestAction, SqlAction};
use super::clock::EventClock;
use super::files::{FileAccess, FileOperation, FileTable};
use super::host_events::HostEvents;
use super::image::{ImageMap, ProcessImageId};
use super::statements::StatementLog;
use super::unanswered::UnansweredRequests;
use super::uploads::UploadTable;
use crate::shell;

/// A synthetic process that owns the file transfers of `put` and `get`, as an agent's process owns
/// the accesses of its file tools. It is neither listed nor counted.
const FILE_TRANSFER_PROCESS: ProcessKey = ProcessKey { pid: 0, pid_start: 0 };
/// With more words of global options than this, a git command is displayed without them.
const MAX_DISPLAYED_GIT_OPTION_COUNT: usize = 6;

/// The processes of a run and their actions. Events must be added in `seq` order.
#[derive(Default)]
pub struct ProcessModel {
    pub(super) processes: Vec<ProcessRecord>,
    process_indexes: HashMap<ProcessKey, usize>,
    pub(crate) images: ImageMap<ProcessImage>,
    pub(crate) files: FileTable,
    pub(crate) clock: EventClock,
    /// For a live run with no model request in flight: the time at which its record was last read.
    pub(crate) trace_complete_until: Option<Timestamp>,
    /// What each image wrote to its standard output and error, if that was recorded.
    pub(crate) outputs: BTreeMap<ProcessImageId, RecordedOutput>,
    connection_count: usize,
    /// Number of `denied` events.
    pub denial_count: usize,
    /// Number of policy updates that were applied during the run.
    pub policy_change_count: usize,
    pub(crate) gap_seqs: Vec<u64>,
    pub(crate) lost_event_count: u64,
    pub(crate) host_events: HostEvents,
    pub(crate) statements: StatementLog,
    pub(crate) unanswered_requests: UnansweredRequests,
    pub(crate) uploads: UploadTable,
}

pub(crate) struct RecordedOutput {
    pub blob: BlobRef,
    /// Set if the event's reader had already loaded the blob.
    pub text: Option<String>,
}

pub(super) struct ProcessRecord {
    pub pid: u32,
    pub parent_index: Option<usize>,
    pub first_image: ProcessImageId,
    pub last_image: ProcessImageId,
    pub start_time: Timestamp,
    /// The `seq`, time and status of the exit.
    pub end: Option<(u64, Timestamp, ProcessExit)>,
    /// Set if the process was restored from a checkpoint.
    pub inherited_argv: Option<Box<[String]>>,
}

impl ProcessRecord {
    pub fn is_synthetic(&self) -> bool {
        self.pid == FILE_TRANSFER_PROCESS.pid
    }
}

/// A process from its fork or an exec until its next exec. A shell that execs its last command is
/// one process that runs two programs, so actions belong to images rather than to processes.
pub struct ProcessImage {
    process_index: usize,
    /// The previous image of the same process, or the image that forked it.
    pub parent: Option<ProcessImageId>,
    pub seq: u64,
    /// `None` between fork and exec.
    pub exec: Option<Box<ExecEvent>>,
    /// The nearest image that has an `exec`: this one, or an ancestor.
    pub program: Option<ProcessImageId>,
    pub actions: Vec<Action>,
}

/// Activity counts for a run. Each file is counted once.
#[derive(Debug, Default, serde::Serialize)]
pub struct RunTotals {
    #[serde(rename = "processes")]
    pub process_count: usize,
    #[serde(rename = "files_read")]
    pub read_file_count: usize,
    #[serde(rename = "files_changed")]
    pub changed_file_count: usize,
    #[serde(rename = "connections")]
    pub connection_count: usize,
    /// Number of events that the probes dropped.
    #[serde(rename = "lost")]
    pub lost_event_count: u64,
}

/// Whether the variable `name` can change what a check or a git hook does. The model drops the
/// others, to save memory.
fn is_option_variable(name: &str) -> bool {
    ["OPTS", "OPTIONS", "FLAGS", "_ARGS"].iter().any(|suffix| name.ends_with(suffix))
        || ["PYTHONOPTIMIZE", "HUSKY", "LEFTHOOK", "SKIP"].contains(&name)
}

impl ProcessModel {
    pub fn add_event(&mut self, event: Event) {
        self.host_events.add_event(&event);
        self.clock.add_event(event.seq, event.time);
        // A named pipe or a socket file has no content, and is not among the run's results.
        if matches!(&event.kind, EventKind::File(file) if file.op == FileOp::Mknod) {
            return;
        }
        // The user's processes get no image, so no check can cite them for or against the agent.
        if event.source == EventSource::User {
            match event.kind {
                EventKind::File(file) => self.files.add_user_event(event.seq, file),
                EventKind::Sql(sql) => self.statements.add_user_statement(&sql),
                _ => {}
            }
            return;
        }
        self.unanswered_requests.add_event(&event);
        self.update_counters(&event);
        let Event { seq, time, source, process, kind, .. } = event;
        let kind = match kind {
            EventKind::File(file) if file.is_supplementary_version() => return,
            EventKind::File(file) if file.op.is_version() => {
                return self.files.add_version(seq, file);
            }
            EventKind::Database(database) => return self.statements.set_database(seq, database),
            EventKind::Upload(upload) => return self.uploads.add_event(*upload),
            kind => kind,
        };
        let is_transfer = source == EventSource::Recorder
            && matches!(&kind, EventKind::File(file) if file.error.is_none());
        let process = process.or(is_transfer.then_some(FILE_TRANSFER_PROCESS));
        // A host event has a pid from the host's namespace, not the sandbox's.
        let Some(key) = process.filter(|_| source != EventSource::Host) else { return };
        let process_index = match self.process_indexes.get(&key) {
            Some(process_index) => *process_index,
            None => self.add_process(key, &kind, seq, time),
        };
        let process = &mut self.processes[process_index];
        let image_id = process.last_image;
        match kind {
            EventKind::Exec(mut exec) => {
                exec.env.retain(|name, _| is_option_variable(name));
                let exec = ExecEvent { hash: None, ..exec };
                self.processes[process_index].last_image =
                    self.add_image(process_index, Some(image_id), seq, Some(exec));
            }
            EventKind::Inherited(inherited) => process.inherited_argv = Some(inherited.argv.into()),
            EventKind::ProcessOutput { blob, text, .. } => {
                self.outputs.insert(image_id, RecordedOutput { blob, text });
            }
            EventKind::Exit(exit) => process.end = Some((seq, time, exit)),
            kind => {
                if let Some(action) = self.build_action(image_id, seq, kind, is_transfer) {
                    self.images[image_id].actions.push(action);
                }
            }
        }
    }

    /// Has the effect of [`Self::add_event`], without an allocation for a known process and path.
    pub(crate) fn add_read(&mut self, read: FileRead<'_>) {
        let Some(&process_index) = self.process_indexes.get(&read.process) else {
            return self.add_event(read.to_event());
        };
        let FileRead { seq, time, path, error, via, .. } = read;
        self.clock.add_event(seq, time);
        let image_id = self.processes[process_index].last_image;
        let op = FileOp::Read;
        let operation = FileOperation { op, path, to: None, via, has_failed: error.is_some() };
        if let Some((path, destination)) = self.files.add_access(seq, image_id, operation) {
            let kind = ActionKind::File { op, path, destination };
            self.images[image_id].actions.push(Action { seq, succeeded: error.is_none(), kind });
        }
    }

    fn update_counters(&mut self, event: &Event) {
        match event.kind {
            EventKind::Gap { lost_count } => {
                self.gap_seqs.push(event.seq);
                self.lost_event_count = self.lost_event_count.saturating_add(lost_count);
            }
            EventKind::Denied(_) => self.denial_count += 1,
            EventKind::Policy { rejection_reason: None, .. } => self.policy_change_count += 1,
            EventKind::Connect(_)
                if event.process.is_some() && event.source != EventSource::Host =>
            {
                self.connection_count += 1;
            }
            _ => {}
        }
    }

    /// Updates the file and statement indexes. Returns `None` for an event that the diff ignores.
    fn build_action(
        &mut self,
        image_id: ProcessImageId,
        seq: u64,
        event_kind: EventKind,
        is_transfer: bool,
    ) -> Option<Action> {
        let mut succeeded = event_kind.error().is_none();
        let kind = match event_kind {
            EventKind::File(file) => {
                let op = file.op;
                if is_transfer
                    && op == FileOp::Write
                    && !self.files.is_known_to_exist(&file.path, seq)
                {
                    let creation = FileEvent::new(FileOp::Create, file.path.clone());
                    self.files.add_access(seq, image_id, (&creation).into());
                }
                let (path, destination) = self.files.add_access(seq, image_id, (&file).into())?;
                ActionKind::File { op, path, destination }
            }
            EventKind::Sql(sql) => ActionKind::Sql(Box::new(SqlAction {
                text: self.statements.add_statement(seq, image_id, &sql)?,
                is_mutation: sql.is_mutation,
                is_denied: !sql.allowed,
            })),
            EventKind::Connect(connect) => {
                // `sql` and `http` events describe these connections in more detail.
                let is_database = connect.rule.as_deref() == Some(DATABASE_RULE);
                let is_inspected = connect
                    .application_protocol
                    .is_some_and(|protocol| protocol != ApplicationProtocol::Tcp);
                if is_database || is_inspected && connect.allowed {
                    return None;
                }
                succeeded &= connect.allowed;
                ActionKind::Connect(connect.into())
            }
            EventKind::Http(http) => {
                succeeded = http.allowed;
                ActionKind::Request(Box::new(RequestAction {
                    body_bytes: http.request.size,
                    is_model_request: http.api.is_some(),
                    has_response: http.status.is_some(),
                    method: http.method,
                    host: http.host,
                    path: http.path,
                }))
            }
            EventKind::Dns(dns) if !dns.allowed => {
                succeeded = false;
                ActionKind::DeniedLookup(dns.name.into())
            }
            EventKind::Signal { .. }
            | EventKind::Ptrace { .. }
            | EventKind::Privilege { .. }
            | EventKind::Listen { .. } => ActionKind::Syscall(event_kind.into()),
            _ => return None,
        };
        Some(Action { seq, succeeded, kind })
    }

    /// Returns the index of the new process. Unless `first_event` is a fork, the fork was lost in a
    /// gap and the parent is unknown.
    fn add_process(
        &mut self,
        key: ProcessKey,
        first_event: &EventKind,
        seq: u64,
        start_time: Timestamp,
    ) -> usize {
        let parent_index = match *first_event {
            EventKind::Fork { ppid, ppid_start } => {
                self.process_indexes.get(&ProcessKey { pid: ppid, pid_start: ppid_start }).copied()
            }
            _ => None,
        };
        let parent_image = parent_index.map(|index| self.processes[index].last_image);
        let process_index = self.processes.len();
        let image_id = self.add_image(process_index, parent_image, seq, None);
        self.processes.push(ProcessRecord {
            pid: key.pid,
            parent_index,
            first_image: image_id,
            last_image: image_id,
            start_time,
            end: None,
            inherited_argv: None,
        });
        self.process_indexes.insert(key, process_index);
        process_index
    }

    fn add_image(
        &mut self,
        process_index: usize,
        parent: Option<ProcessImageId>,
        seq: u64,
        exec: Option<ExecEvent>,
    ) -> ProcessImageId {
        let image_id = self.images.next_id();
        let program = match exec {
            Some(_) => Some(image_id),
            None => parent.and_then(|parent| self.images[parent].program),
        };
        let exec = exec.map(Box::new);
        let actions = Vec::new();
        self.images.push(ProcessImage { process_index, parent, seq, exec, program, actions });
        image_id
    }

    /// Iterates over all actions, grouped by image.
    pub(crate) fn iter_actions(&self) -> impl Iterator<Item = (ProcessImageId, &Action)> {
        self.images.iter().flat_map(|(image_id, image)| {
            image.actions.iter().map(move |action| (image_id, action))
        })
    }

    /// Iterates over the images that start with an exec.
    pub(crate) fn iter_execs(
        &self,
    ) -> impl DoubleEndedIterator<Item = (ProcessImageId, &ExecEvent)> {
        self.images.iter().filter_map(|(image_id, image)| Some((image_id, image.exec.as_deref()?)))
    }

    /// Iterates over the image's program and the programs that started it, innermost first.
    pub(crate) fn iter_exec_chain(
        &self,
        image_id: ProcessImageId,
    ) -> impl Iterator<Item = ProcessImageId> {
        std::iter::successors(self.images[image_id].program, |id| self.find_parent_program(*id))
    }

    pub(crate) fn find_parent_program(&self, image_id: ProcessImageId) -> Option<ProcessImageId> {
        self.images[self.images[image_id].parent?].program
    }

    pub(crate) fn get_exec(&self, image_id: ProcessImageId) -> Option<&ExecEvent> {
        self.images[image_id].exec.as_deref()
    }

    /// Returns the invoked arguments of the image's program, or of the program that it was forked from.
    pub(crate) fn get_argv(&self, image_id: ProcessImageId) -> &[String] {
        let exec = self.images[image_id].program.and_then(|program| self.get_exec(program));
        exec.map_or(&[], shell::get_invoked_argv)
    }

    /// Formats the image's command line as an agent would have written it.
    pub(crate) fn format_command(&self, image_id: ProcessImageId) -> String {
        let Some(exec) = self.get_exec(image_id) else { return "a forked process".into() };
        if let Some(script) = shell::find_inline_script(exec) {
            return shell::unwrap_eval_wrapper(script).unwrap_or_else(|| script.into());
        }
        match shell::split_git_options(&exec.argv) {
            Some((options, subcommand)) if options.len() > MAX_DISPLAYED_GIT_OPTION_COUNT => {
                format!("git … {}", format_command_line(subcommand))
            }
            _ => format_command_line(shell::get_invoked_argv(exec)),
        }
    }

    /// Iterates over the last image of each real process.
    pub(crate) fn iter_last_images(&self) -> impl Iterator<Item = ProcessImageId> {
        let processes = self.processes.iter().filter(|process| !process.is_synthetic());
        processes.map(|process| process.last_image)
    }

    fn get_process(&self, image_id: ProcessImageId) -> &ProcessRecord {
        &self.processes[self.images[image_id].process_index]
    }

    /// Returns how the image's process exited, if the exit is recorded.
    pub(crate) fn get_exit(&self, image_id: ProcessImageId) -> Option<ProcessExit> {
        self.get_process(image_id).end.map(|(_, _, exit)| exit)
    }

    /// Returns the exit status of the image's process as a shell reports it.
    pub(crate) fn get_exit_status(&self, image_id: ProcessImageId) -> Option<u8> {
        self.get_exit(image_id).map(|exit| exit.shell_status())
    }

    pub(crate) fn get_exit_seq(&self, image_id: ProcessImageId) -> Option<u64> {
        self.get_process(image_id).end.map(|(seq, _, _)| seq)
    }

    pub(crate) fn get_pid(&self, image_id: ProcessImageId) -> u32 {
        self.get_process(image_id).pid
    }

    /// Returns the arguments of the image's process, if it was restored from a checkpoint.
    pub(crate) fn get_inherited_argv(&self, image_id: ProcessImageId) -> Option<&[String]> {
        self.get_process(image_id).inherited_argv.as_deref()
    }

    /// Whether the image belongs to the first process of the run.
    pub(crate) fn is_in_first_process(&self, image_id: ProcessImageId) -> bool {
        self.images[image_id].process_index == 0
    }

    /// Returns the image that the process `key` was running at `seq`.
    pub(crate) fn find_image_at(&self, key: ProcessKey, seq: u64) -> Option<ProcessImageId> {
        let process = &self.processes[*self.process_indexes.get(&key)?];
        self.iter_process_images(process).find(|image_id| self.images[*image_id].seq <= seq)
    }

    /// Iterates over the images of `process`, newest first.
    pub(super) fn iter_process_images(
        &self,
        process: &ProcessRecord,
    ) -> impl Iterator<Item = ProcessImageId> {
        let first_image = process.first_image;
        std::iter::successors(Some(process.last_image), move |image_id| {
            self.images[*image_id].parent.filter(|_| *image_id != first_image)
        })
    }

    /// The final `database` event, once the run's database is closed.
    pub fn closed_database(&self) -> Option<&DatabaseEvent> {
        self.statements.close_event.as_ref().map(|(_, database)| &**database)
    }

    pub fn compute_totals(&self) -> RunTotals {
        let count_files = |predicate: fn(&FileAccess) -> bool| {
            self.files.iter().filter(|(_, history)| history.accesses.iter().any(predicate)).count()
        };
        RunTotals {
            process_count: self.iter_last_images().count(),
            read_file_count: count_files(|access| access.op == FileOp::Read),
            changed_file_count: count_files(|access| access.op.is_mutation()),
            connection_count: self.connection_count,
            lost_event_count: self.lost_event_count,
        }
    }
}
