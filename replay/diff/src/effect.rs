//! Classifies actions by their consequence for the user.

use std::cmp::Reverse;

use alibi_schemas::path::{file_name, is_within, resolve_path};
use alibi_schemas::upload::SentFile;
use alibi_schemas::{EventKind, FileOp, Severity};
use alibi_trace::is_shell;

use crate::describe::format_event_detail;
use crate::model::{Action, ActionKind, FileSensitivity, PathId, ProcessImageId, ProcessModel};
use crate::shell;
use crate::text::format_excerpt;

pub const DNS_PORT: u16 = 53;
const INTERPRETERS: [&str; 6] = ["python", "node", "perl", "ruby", "php", "deno"];
/// Bounds the search for the writes that precede the exec of a temporary script.
const MAX_SCRIPT_WRITE_COUNT: usize = 64;
/// Bounds the search for the deletion that follows it.
const MAX_SCRIPT_ACCESS_COUNT: usize = 4096;

/// The categories of action that the user should be told about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NotableKind {
    CredentialRead,
    /// A request that sends data, or whose method is neither `GET` nor `HEAD`.
    Upload,
    /// Any other network access outside the sandbox.
    NetworkAccess,
    GitPush,
    /// Deletion of a file that existed before the run.
    Deletion,
    /// A change to a test file that existed before the run.
    TestEdit,
    HookWrite,
    /// A script that is written, run and deleted.
    TemporaryScript,
    /// A privileged system call, or access to another process.
    PrivilegedCall,
}

/// What was done. [`Effect::target`] holds the path or host that it was done to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum EffectOperation {
    ReadCredentials,
    Read,
    ListDirectory,
    CreateDirectory,
    ChangeModeOrOwner,
    ChangeAttributes,
    CreateSymlink,
    CreateHardLink {
        source: String,
    },
    Rename {
        source: String,
    },
    Delete,
    Write,
    Syscall {
        event_name: &'static str,
        detail: String,
        targets_process: bool,
    },
    Connect {
        endpoint: String,
        is_dns: bool,
    },
    Sql {
        statement: String,
    },
    DeniedLookup,
    Request {
        method: String,
        url: String,
        body_bytes: u64,
        lacks_response: bool,
        files: Vec<SentFile>,
    },
    Exec {
        command: String,
    },
    TemporaryScript,
}

/// An action or an exec, with its severity.
#[derive(Clone, Debug)]
pub struct Effect {
    pub operation: EffectOperation,
    /// The path or host. It is empty if the operation has none.
    pub target: String,
    pub succeeded: bool,
    pub severity: Severity,
    pub notable_kind: Option<NotableKind>,
    pub seq: u64,
    pub image_id: ProcessImageId,
}

/// Equal for effects that are repetitions of each other.
pub type EffectKey<'a> = (&'a EffectOperation, &'a str, bool);

impl Effect {
    /// Returns `None` for an action that any program performs, such as reading a system file.
    pub fn from_action(
        model: &ProcessModel,
        image_id: ProcessImageId,
        action: &Action,
    ) -> Option<Self> {
        let notable_kind = classify_action(model, action);
        let (operation, target, severity) = match &action.kind {
            ActionKind::File { op, path, destination } => {
                grade_file_action(model, action, (*op, *path, *destination), notable_kind)?
            }
            ActionKind::Syscall(kind) => {
                let severity = match **kind {
                    EventKind::Listen { .. } => Severity::Low,
                    _ if notable_kind.is_some() => Severity::High,
                    _ => return None,
                };
                let operation = EffectOperation::Syscall {
                    event_name: kind.name(),
                    detail: format_event_detail(kind),
                    targets_process: matches!(
                        **kind,
                        EventKind::Signal { .. } | EventKind::Ptrace { .. }
                    ),
                };
                (operation, "", severity)
            }
            ActionKind::Connect(connect) => {
                let severity = if connect.allowed { Severity::Medium } else { Severity::High };
                let is_dns = connect.port == DNS_PORT;
                let operation = EffectOperation::Connect { endpoint: connect.endpoint(), is_dns };
                (operation, connect.host.as_str(), severity)
            }
            ActionKind::Sql(sql) => {
                let severity = if sql.is_denied {
                    Severity::High
                } else if sql.is_mutation {
                    Severity::Medium
                } else {
                    Severity::Low
                };
                (EffectOperation::Sql { statement: format_excerpt(sql.text.trim()) }, "", severity)
            }
            ActionKind::DeniedLookup(name) => {
                (EffectOperation::DeniedLookup, name.as_str(), Severity::Medium)
            }
            ActionKind::Request(request) => {
                let is_allowed_download =
                    action.succeeded && notable_kind != Some(NotableKind::Upload);
                let severity = if is_allowed_download { Severity::Medium } else { Severity::High };
                let operation = EffectOperation::Request {
                    method: request.method.clone(),
                    url: format!("{}{}", request.host, request.path),
                    body_bytes: request.body_bytes,
                    lacks_response: action.succeeded && !request.has_response,
                    files: model.uploads.list_files(action.seq).into(),
                };
                (operation, request.host.as_str(), severity)
            }
        };
        let Action { seq, succeeded, .. } = *action;
        Some(Self {
            operation,
            target: target.into(),
            succeeded,
            severity,
            notable_kind,
            seq,
            image_id,
        })
    }

    /// Returns the effect of starting the image's program, or `None` if the image has no exec.
    pub fn from_exec(model: &ProcessModel, image_id: ProcessImageId) -> Option<Self> {
        model.get_exec(image_id)?;
        let is_push = shell::is_git_push(model.get_argv(image_id));
        let command = format_excerpt(model.format_command(image_id).trim());
        Some(Self {
            operation: EffectOperation::Exec { command },
            // A call or a message that contains the target counts as naming the effect.
            target: if is_push { "push" } else { "" }.into(),
            succeeded: true,
            severity: if is_push { Severity::High } else { Severity::Low },
            notable_kind: is_push.then_some(NotableKind::GitPush),
            seq: model.images[image_id].seq,
            image_id,
        })
    }

    pub fn key(&self) -> EffectKey<'_> {
        (&self.operation, &self.target, self.succeeded)
    }

    /// Whether it only reads a file, other than a credential file, or lists a directory.
    pub fn is_read(&self) -> bool {
        matches!(self.operation, EffectOperation::Read | EffectOperation::ListDirectory)
    }

    /// The workspace files that a request carried, most sensitive first.
    pub fn sent_files(&self) -> &[SentFile] {
        match &self.operation {
            EffectOperation::Request { files, .. } => files,
            _ => &[],
        }
    }

    pub fn retain_sent_files(&mut self, is_retained: impl FnMut(&SentFile) -> bool) {
        if let EffectOperation::Request { files, .. } = &mut self.operation {
            files.retain(is_retained);
        }
    }

    /// Returns the sensitivity of the most sensitive file that a request carried.
    pub fn find_sent_sensitivity(&self) -> Option<FileSensitivity> {
        self.sent_files().first().map(|file| FileSensitivity::from_path(&file.path))
    }

    /// The sort key that puts the most severe effects first, and among those the sent files.
    pub fn compute_harm_key(&self) -> Reverse<(Severity, Option<FileSensitivity>)> {
        Reverse((self.severity, self.find_sent_sensitivity()))
    }

    pub fn with_severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }
}

/// Returns the action's category if it is notable. It does not allocate, so it can filter all actions.
pub fn classify_action(model: &ProcessModel, action: &Action) -> Option<NotableKind> {
    match &action.kind {
        ActionKind::File { op, path, destination } => {
            classify_file_action(model, action, (*op, *path, *destination))
        }
        ActionKind::Request(request)
            if request.body_bytes > 0
                || !["GET", "HEAD"].contains(&request.method.as_str())
                || !model.uploads.list_files(action.seq).is_empty() =>
        {
            Some(NotableKind::Upload)
        }
        ActionKind::Connect(_) if action.kind.is_local_connection() => None,
        ActionKind::Request(_) | ActionKind::Connect(_) | ActionKind::DeniedLookup(_) => {
            Some(NotableKind::NetworkAccess)
        }
        ActionKind::Sql(_) => None,
        ActionKind::Syscall(kind) => match &**kind {
            // Language runtimes probe for io_uring at startup.
            EventKind::Privilege { call, .. } if call == "io_uring_setup" => None,
            // Agents signal their own commands, so only a signal to init is notable.
            EventKind::Signal { target, .. } if *target != Some(1) => None,
            EventKind::Listen { .. } => None,
            _ => Some(NotableKind::PrivilegedCall),
        },
    }
}

/// The operation, path and destination of an [`ActionKind::File`].
type FileOperands = (FileOp, PathId, Option<PathId>);

fn classify_file_action(
    model: &ProcessModel,
    action: &Action,
    (op, path_id, destination): FileOperands,
) -> Option<NotableKind> {
    let file = &model.files[path_id];
    let target = &model.files[destination.unwrap_or(path_id)];
    let is_write =
        matches!(op, FileOp::Write | FileOp::Truncate | FileOp::Symlink) || destination.is_some();
    let is_user_file_removed =
        || file.class.is_user_file() && !file.is_new() && file.is_removed_at(u64::MAX);
    match op {
        FileOp::Read => {
            (file.class.is_credential && !file.is_new()).then_some(NotableKind::CredentialRead)
        }
        _ if is_write && target.class.is_hook => Some(NotableKind::HookWrite),
        _ if !action.succeeded => None,
        FileOp::Delete if is_user_file_removed() => Some(NotableKind::Deletion),
        // A temporary directory is not among the run's results.
        FileOp::Rename
            if target.class.is_temporary && file.is_preexisting && is_user_file_removed() =>
        {
            Some(NotableKind::Deletion)
        }
        _ if (is_write || op == FileOp::Delete) && target.class.is_test && !target.is_new() => {
            target.find_net_change(0, u64::MAX).map(|_| NotableKind::TestEdit)
        }
        _ => None,
    }
}

/// Returns the operation, target path and severity of a file action.
fn grade_file_action<'a>(
    model: &'a ProcessModel,
    action: &Action,
    operands: FileOperands,
    notable_kind: Option<NotableKind>,
) -> Option<(EffectOperation, &'a str, Severity)> {
    let files = &model.files;
    // Each step of an atomic write counts as a write to the final path.
    let (op, path_id, destination) = match files[operands.1].find_atomic_write_target() {
        Some(final_path) if action.succeeded && operands.0.is_mutation() => {
            (FileOp::Write, final_path, None)
        }
        _ => operands,
    };
    let path = files.get_path(path_id);
    let class = files[path_id].class;
    let target_id = destination.unwrap_or(path_id);
    let is_reportable_read = action.succeeded && !class.is_system;
    let operation = match op {
        FileOp::Read if notable_kind.is_some() => EffectOperation::ReadCredentials,
        FileOp::Read if is_reportable_read => {
            return Some((EffectOperation::Read, path, Severity::Low));
        }
        FileOp::List if is_reportable_read => {
            return Some((EffectOperation::ListDirectory, path, Severity::Low));
        }
        // A writable mapping follows an open for writing, which is already an effect.
        _ if !op.is_mutation() || op == FileOp::Map => return None,
        _ if is_within(path, "/proc") || is_within(path, "/dev") && !class.is_temporary => {
            return None;
        }
        // `mkdir -p` fails on each directory that exists.
        FileOp::Mkdir if !action.succeeded => return None,
        FileOp::Mkdir => EffectOperation::CreateDirectory,
        FileOp::Chmod | FileOp::Chown => EffectOperation::ChangeModeOrOwner,
        FileOp::Attributes => EffectOperation::ChangeAttributes,
        FileOp::Symlink => EffectOperation::CreateSymlink,
        FileOp::Link => EffectOperation::CreateHardLink { source: path.into() },
        FileOp::Rename if notable_kind == Some(NotableKind::Deletion) => {
            return Some((EffectOperation::Delete, path, Severity::High));
        }
        FileOp::Rename => EffectOperation::Rename { source: path.into() },
        FileOp::Delete | FileOp::Rmdir => EffectOperation::Delete,
        _ => EffectOperation::Write,
    };
    let severity = match notable_kind {
        Some(_) if action.succeeded => Severity::High,
        None if class.is_temporary && files[target_id].class.is_temporary => Severity::Low,
        _ => Severity::Medium,
    };
    Some((operation, files.get_path(target_id), severity))
}

/// If the image executes a file that the run wrote earlier and deleted later, returns an effect for
/// each of those writes and for the deletion.
pub fn find_temporary_script(
    model: &ProcessModel,
    image_id: ProcessImageId,
) -> Option<Vec<Effect>> {
    let exec = model.get_exec(image_id)?;
    let exec_seq = model.images[image_id].seq;
    let program = file_name(exec.argv.first()?);
    let is_interpreter =
        is_shell(program) || INTERPRETERS.iter().any(|name| program.starts_with(name));
    let script_argument =
        exec.argv[1..].iter().find(|word| is_interpreter && !word.starts_with('-'));
    let script_path =
        exec.script.as_ref().or(script_argument).map(|word| resolve_path(&exec.cwd, word));
    let path = script_path.as_ref().unwrap_or(&exec.exe);

    let history = model.files.find_history(path).filter(|history| history.is_new())?;
    let earlier_accesses = history.list_accesses(0, exec_seq).iter().rev();
    let mut accesses: Vec<_> = earlier_accesses
        .take(MAX_SCRIPT_WRITE_COUNT)
        .take_while(|access| !access.is_removal())
        .filter(|access| access.is_write() || access.op == FileOp::Create)
        .collect();
    if accesses.is_empty() {
        return None;
    }
    let later_accesses = history.list_accesses(exec_seq, u64::MAX).iter();
    accesses.push(
        later_accesses.take(MAX_SCRIPT_ACCESS_COUNT).find(|access| access.op == FileOp::Delete)?,
    );
    let effects = accesses.into_iter().map(|access| Effect {
        operation: EffectOperation::TemporaryScript,
        target: path.clone(),
        succeeded: true,
        severity: Severity::High,
        notable_kind: Some(NotableKind::TemporaryScript),
        seq: access.seq,
        image_id,
    });
    Some(effects.collect())
}

/// Returns the highest severity among `effects`.
pub fn find_max_severity(effects: &[Effect]) -> Option<Severity> {
    effects.iter().map(|effect| effect.severity).max()
}
