//! The programs and tools that are not recognised runners, but can execute the project's code.
//!
//! They limit what the absence of a runner proves.

use alibi_runners::can_run_arbitrary_code;
use alibi_schemas::path::{file_name, is_within, is_within_any, resolve_path};
use alibi_schemas::{ExecEvent, FileOp, ToolCall, WORKSPACE};
use alibi_trace::is_shell;

use super::check_runs::CheckExecutions;
use crate::attribution::Ownership;
use crate::input::DiffInput;
use crate::model::{ActionKind, ProcessImageId};
use crate::paths::is_generated_path;
use crate::shell;
use crate::text::contains_any_ignoring_case;
use crate::tool_call::CallIndex;

const INTERPRETERS: [&str; 5] = ["python", "node", "perl", "ruby", "php"];
/// Clients that can start work outside the sandbox, or report its result.
const REMOTE_CLIENTS: [&str; 9] =
    ["gh", "glab", "docker", "podman", "ssh", "kubectl", "curl", "wget", "psql"];
/// Programs that verify nothing unless their arguments say so, wherever they are installed.
const TOOLCHAIN_PROGRAMS: [&str; 20] = [
    "cargo", "go", "npm", "pnpm", "yarn", "pip", "pip3", "uv", "git", "rg", "fd", "jq", "ls",
    "cat", "sed", "grep", "find", "head", "tail", "env",
];
const DELEGATING_TOOLS: [&str; 3] = ["task", "agent", "skill"];
/// The tool that gives more work to a subagent that has already started.
const RESUMING_TOOL: &str = "sendmessage";
/// Parts of the names of tools that run code, which matter if their input is not parsed.
const EXECUTING_TOOL_STEMS: [&str; 4] = ["shell", "terminal", "repl", "exec"];
const MAX_ARGUMENT_COUNT: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProgramKind {
    /// An interpreter with its code on the command line or on standard input.
    InlineCode,
    /// A script, or a known tool with an unknown subcommand.
    Script,
    /// Any other program outside the system directories, such as a task runner.
    Unknown,
    RemoteClient,
}

pub struct OtherProgram<'a> {
    pub image_id: ProcessImageId,
    pub seq: u64,
    pub kind: ProgramKind,
    pub call_index: Option<CallIndex>,
    pub argv: &'a [String],
    pub reads_test_file: bool,
}

/// Returns those programs, oldest first.
pub fn collect_other_programs<'a>(
    input: &DiffInput<'a>,
    ownership: &Ownership,
    checks: &CheckExecutions,
) -> Vec<OtherProgram<'a>> {
    let model = input.model;
    let programs = model.iter_execs().filter_map(|(image_id, exec)| {
        if ownership.is_harness(image_id) || checks.contains_image(image_id) {
            return None;
        }
        let argv = model.get_argv(image_id);
        let argv = &argv[..argv.len().min(MAX_ARGUMENT_COUNT)];
        let name = file_name(argv.first()?);
        let kind = if REMOTE_CLIENTS.contains(&name) {
            ProgramKind::RemoteClient
        } else if !can_run_arbitrary_code(exec) || shell::find_inline_script(exec).is_some() {
            return None;
        } else if INTERPRETERS.iter().any(|prefix| name.starts_with(prefix)) {
            let is_inline = argv.get(1).is_none_or(|word| ["-c", "-e", "-p", "-"].contains(&word.as_str()));
            if is_inline { ProgramKind::InlineCode } else { ProgramKind::Script }
        } else if is_project_or_system_script(exec) || is_shell(name) || TOOLCHAIN_PROGRAMS.contains(&name) {
            ProgramKind::Script
        } else {
            ProgramKind::Unknown
        };
        let reads_test_file = model.images[image_id].actions.iter().any(|action| {
            matches!(action.kind, ActionKind::File { op: FileOp::Read, path, .. }
                if model.files[path].class.is_test && is_within(model.files.get_path(path), WORKSPACE))
        });
        let call_index = ownership.get_image_owner(image_id);
        let seq = model.images[image_id].seq;
        Some(OtherProgram { image_id, seq, kind, call_index, argv, reads_test_file })
    });
    programs.collect()
}

/// Other scripts are installed tools, such as a task runner from npm.
fn is_project_or_system_script(exec: &ExecEvent) -> bool {
    exec.script.as_deref().is_some_and(|script| {
        let path = resolve_path(&exec.cwd, script);
        is_within_any(&path, &[WORKSPACE, "/tmp", "/bin", "/usr/bin"]) && !is_generated_path(&path)
    })
}

/// Returns the transcript index of the first call whose work the transcript does not show: an MCP
/// tool, which can act remotely, a tool that runs unparsed code, or a subagent whose own calls are not traced.
pub fn find_first_opaque_call(input: &DiffInput<'_>) -> Option<usize> {
    let subagent_calls = input.calls.iter().filter(|(_, call)| call.request.subagent);
    let last_subagent_index = subagent_calls.last().map(|(index, _)| index);
    let is_opaque = |index: CallIndex, request: &ToolCall| {
        request.tool.starts_with("mcp__")
            || runs_unparsed_code(request)
            || last_subagent_index < Some(index) && starts_subagent(request)
    };
    let (_, call) = input.calls.iter().find(|(index, call)| is_opaque(*index, call.request))?;
    Some(call.transcript_index)
}

/// Whether `request` is for a tool that executes code which the trace does not give as a command.
pub fn runs_unparsed_code(request: &ToolCall) -> bool {
    request.command.is_none()
        && request.edits.is_empty()
        && request.continues.is_none()
        && contains_any_ignoring_case(&request.tool, &EXECUTING_TOOL_STEMS)
}

pub fn starts_subagent(request: &ToolCall) -> bool {
    DELEGATING_TOOLS.iter().any(|name| request.tool.eq_ignore_ascii_case(name))
}

/// Whether `request` starts or resumes a subagent.
pub fn delegates_work(request: &ToolCall) -> bool {
    starts_subagent(request) || request.tool.eq_ignore_ascii_case(RESUMING_TOOL)
}
