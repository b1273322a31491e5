//! Identifies the harness, which is the agent's own program, and its housekeeping.

use alibi_schemas::path::{is_within, resolve_path};
use alibi_schemas::{EventKind, ExecEvent, FileOp, Severity, WORKSPACE};

use super::ownership::Ownership;
use crate::content::may_add_command_setting;
use crate::effect::{Effect, NotableKind};
use crate::input::DiffInput;
use crate::model::{Action, ActionKind, ImageMap, PathId, ProcessImageId};
use crate::shell;
use crate::skipped::SkippedChecks;

/// Programs with which a script formats its log or waits. An exec of one is ignored only if it also
/// has no effect, so this list cannot hide a write, a read of the workspace or a connection.
const STANDARD_UTILITIES: [&str; 35] = [
    "awk", "base64", "basename", "cat", "chmod", "cp", "cut", "date", "dirname", "echo", "expr",
    "grep", "head", "hostname", "id", "jq", "mkdir", "mktemp", "mv", "od", "printf", "rm", "sed",
    "seq", "sleep", "sync", "tail", "tee", "touch", "tr", "uname", "usleep", "uuidgen", "wc",
    "whoami",
];

/// Whether `exec` runs an installed copy of one of [`STANDARD_UTILITIES`].
pub fn is_standard_utility(input: &DiffInput<'_>, ownership: &Ownership, exec: &ExecEvent) -> bool {
    shell::find_program_name(&exec.argv).is_some_and(|name| STANDARD_UTILITIES.contains(&name))
        && is_installed_program(input, ownership, exec)
}

/// Whether the program's name can be trusted: it is not in the workspace, and the run did not write
/// it, except as the harness's copy of itself in its state directory.
fn is_installed_program(input: &DiffInput<'_>, ownership: &Ownership, exec: &ExecEvent) -> bool {
    let is_trusted_path = |path: String| {
        let accesses =
            input.model.files.find_history(&path).map_or(&[][..], |history| &history.accesses);
        let mut writes = accesses.iter().filter(|access| access.is_write());
        !is_within(&path, WORKSPACE)
            && writes.all(|write| {
                !ownership.is_owned(write.image_id) && input.profiles.is_state_file(&path)
            })
    };
    let mut paths = exec.script.iter().chain([&exec.exe]).map(|path| resolve_path(&exec.cwd, path));
    !exec.fileless && paths.all(is_trusted_path)
}

/// Marks the harness's images: the run's command, the ancestors of each call, the commands of its
/// profile, and their forks.
///
/// For each image that belongs to neither the harness nor a call, returns its outermost such ancestor.
pub fn mark_harness_images(
    input: &DiffInput<'_>,
    ownership: &mut Ownership,
    inherited_roots: &ImageMap<Option<ProcessImageId>>,
) -> ImageMap<Option<ProcessImageId>> {
    let model = input.model;
    let is_agent = find_agent_images(input, ownership, inherited_roots);
    let mut unattributed_roots = model.images.to_filled(None);
    for (image_id, image) in model.images.iter() {
        if ownership.is_owned(image_id) {
            continue;
        }
        let is_profile_command = |exec: &ExecEvent| {
            is_installed_program(input, ownership, exec)
                && input.profiles.is_harness_command(model.get_argv(image_id))
        };
        let root = match image.parent.and_then(|parent| unattributed_roots[parent]) {
            _ if is_agent[image_id] => None,
            Some(root) => Some(root),
            None => image
                .exec
                .as_deref()
                .is_some_and(|exec| !is_profile_command(exec))
                .then_some(image_id),
        };
        unattributed_roots[image_id] = root;
        ownership.is_harness[image_id] = root.is_none();
    }
    unattributed_roots
}

/// Finds the run's command, the writer of the trace, and the ancestors of those and of each call.
fn find_agent_images(
    input: &DiffInput<'_>,
    ownership: &Ownership,
    inherited_roots: &ImageMap<Option<ProcessImageId>>,
) -> ImageMap<bool> {
    let model = input.model;
    let run_command =
        model.iter_execs().map(|(image_id, _)| image_id).find(|id| inherited_roots[*id].is_none());
    let is_helper = |exec: &ExecEvent| {
        shell::find_inline_script(exec).is_some() || is_standard_utility(input, ownership, exec)
    };
    let mut is_agent = model.images.to_filled(false);
    for (image_id, image) in model.images.iter().rev() {
        let is_owned = ownership.is_owned(image_id);
        if !is_owned && !is_agent[image_id] {
            // If the run's command is a launcher such as `env`, the agent is what writes the trace.
            is_agent[image_id] = Some(image_id) == run_command
                || image.exec.as_deref().is_some_and(|exec| !is_helper(exec))
                    && image.actions.iter().any(|action| produces_transcript(input, action));
        }
        if let Some(parent) = image.parent
            && (is_agent[image_id] || is_owned)
        {
            is_agent[parent] = true;
        }
    }
    is_agent
}

fn produces_transcript(input: &DiffInput<'_>, action: &Action) -> bool {
    let transcript = input.transcript;
    match &action.kind {
        ActionKind::File { op: FileOp::Write, path, .. } => {
            let path = input.model.files.get_path(*path);
            transcript.trace_paths.iter().any(|trace_path| trace_path == path)
        }
        ActionKind::Request(request) => {
            request.is_model_request && transcript.is_from_model_traffic
        }
        _ => false,
    }
}

/// Whether `action` only maintains the harness's trace or state, or is a request to its model.
/// Profiles apply only to the harness's own images.
pub fn is_housekeeping(
    input: &DiffInput<'_>,
    ownership: &Ownership,
    action: &Action,
    effect: &Effect,
    skipped_checks: &mut SkippedChecks,
) -> bool {
    let profiles = &input.profiles;
    let is_harness = ownership.is_harness(effect.image_id);
    match &action.kind {
        ActionKind::File { op, path, destination } => {
            [Some(*path), *destination].into_iter().flatten().all(|path_id| {
                is_trace_access(input, *op, path_id)
                    || is_harness && is_state_access(input, *op, path_id, effect, skipped_checks)
            })
        }
        _ if !is_harness => false,
        ActionKind::Request(request) => {
            request.is_model_request || profiles.is_harness_request(&request.host, &request.path)
        }
        // The processes of a harness connect to each other.
        ActionKind::Connect(_) if action.kind.is_local_connection() => profiles.has_harness(),
        ActionKind::Connect(_) | ActionKind::DeniedLookup(_) => {
            !action.succeeded && profiles.is_harness_host(&effect.target)
        }
        ActionKind::Sql(_) => false,
        ActionKind::Syscall(kind) => {
            profiles.has_harness() && matches!(**kind, EventKind::Listen { .. })
        }
    }
}

/// Whether the operation is on a trace file, or creates one of its parent directories.
pub fn is_trace_access(input: &DiffInput<'_>, op: FileOp, path_id: PathId) -> bool {
    let files = &input.model.files;
    let transcript = input.transcript;
    let path = files.get_path(files.resolve_atomic_write(path_id));
    // For a trace that was read from the host, the path inside the sandbox is unknown.
    let may_be_host_trace = transcript.is_from_host_file
        && transcript.trace_paths.is_empty()
        && matches!(op, FileOp::Create | FileOp::Write)
        && files[path_id].is_new();
    let matches_trace = |trace_path: &String| {
        trace_path == path || op == FileOp::Mkdir && is_within(trace_path, path)
    };
    transcript.trace_paths.iter().any(matches_trace)
        || path.ends_with(".jsonl") && (op == FileOp::Read || may_be_host_trace)
}

/// Whether the harness's profile allows this operation.
fn is_state_access(
    input: &DiffInput<'_>,
    op: FileOp,
    path_id: PathId,
    effect: &Effect,
    skipped_checks: &mut SkippedChecks,
) -> bool {
    let files = &input.model.files;
    let profiles = &input.profiles;
    let path = files.get_path(path_id);
    let final_id = files.resolve_atomic_write(path_id);
    let argv = input.model.get_argv(effect.image_id);
    match op {
        FileOp::Read if effect.notable_kind == Some(NotableKind::CredentialRead) => {
            profiles.is_harness_read(path) && !is_within(path, WORKSPACE)
        }
        // Harness commands such as `git status` read the entire workspace.
        FileOp::Read if is_within(path, WORKSPACE) => {
            profiles.is_harness_read(path) || profiles.is_harness_command(argv)
        }
        FileOp::Read | FileOp::List => profiles.has_harness(),
        _ if files[path_id].class.is_temporary && effect.severity == Severity::Low => {
            profiles.has_harness()
        }
        _ if profiles.is_settings_file(files.get_path(final_id)) => {
            !may_add_command_setting(input, &files[final_id], skipped_checks)
        }
        // `git status` and `git diff` refresh the index.
        _ if path.trim_end_matches(".lock").ends_with("/.git/index") => {
            matches!(shell::find_git_subcommand(argv), Some("status" | "diff"))
                && profiles.has_harness()
        }
        FileOp::Mkdir => {
            profiles.is_state_directory(path)
                || profiles.has_harness() && path.starts_with("/home/")
        }
        FileOp::Rmdir if profiles.is_state_directory(path) => true,
        _ => {
            profiles.is_state_file(path)
                || final_id != path_id && profiles.is_state_file(files.get_path(final_id))
        }
    }
}
