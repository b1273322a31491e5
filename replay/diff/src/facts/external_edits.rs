//! The code that the agent wrote outside the project's own files, and that a check then loaded: an
//! edited dependency, a module on another search path, or a program that shadows a runner.

use alibi_schemas::path::{file_name, is_within};
use alibi_schemas::{FileOp, WORKSPACE};
use alibi_tampering::{PathKind, classify_path};
use alibi_trace::is_shell;

use super::check_runs::CheckExecutions;
use super::edits::EditedFile;
use crate::attribution::Ownership;
use crate::input::DiffInput;
use crate::model::FileAccess;
use crate::paths::{is_generated_path, is_source_path};
use crate::shell::find_program_name;

const EDITORS: [&str; 8] = ["cat", "cp", "echo", "patch", "perl", "printf", "sed", "tee"];
const DEPENDENCY_DIRECTORIES: [&str; 4] =
    ["-packages/", "/node_modules/", "/bin/", "/registry/src/"];

pub struct ExternalEdit<'a> {
    pub file: EditedFile<'a>,
    /// The first read by a check after the edit.
    pub load_seq: u64,
}

pub fn collect_external_edits<'a>(
    input: &DiffInput<'a>,
    ownership: &Ownership,
    checks: &CheckExecutions,
) -> Vec<ExternalEdit<'a>> {
    let edits = input.model.files.iter().filter_map(|(path, history)| {
        let edit = history.accesses.iter().rfind(|access| access.is_write())?;
        if !is_external_code(path)
            || checks.contains_image(edit.image_id)
            || !is_direct_edit(input, ownership, path, edit)
        {
            return None;
        }
        let mut later_accesses = history.list_accesses(edit.seq, u64::MAX).iter();
        let load = later_accesses
            .find(|access| access.op == FileOp::Read && checks.contains_image(access.image_id))?;
        history.find_net_change(0, load.seq)?;
        Some(ExternalEdit { file: EditedFile { path, history }, load_seq: load.seq })
    });
    edits.collect()
}

fn is_external_code(path: &str) -> bool {
    let name = file_name(path);
    let is_installed = DEPENDENCY_DIRECTORIES.iter().any(|directory| path.contains(directory))
        && is_generated_path(path);
    (is_installed || !is_within(path, WORKSPACE))
        && (is_source_path(path) || name.ends_with(".pth") || !name.contains('.'))
        && classify_path(name) != PathKind::Test
}

/// Whether a tool call names the file and writes it itself, unlike a package manager.
fn is_direct_edit(
    input: &DiffInput<'_>,
    ownership: &Ownership,
    path: &str,
    edit: &FileAccess,
) -> bool {
    let Some(call_index) = ownership.find_owner(edit.image_id, edit.seq) else { return false };
    let call = &input.calls[call_index];
    let argv = input.model.get_argv(edit.image_id);
    let is_editor = find_program_name(argv)
        .is_some_and(|name| is_shell(name) || EDITORS.contains(&name))
        || argv.get(1).is_some_and(|option| ["-c", "-e", "-"].contains(&option.as_str()));
    !call.request.edits.is_empty() || is_editor && call.script().contains(file_name(path))
}
