//! Compares a process with a command that was configured before the run.

use alibi_schemas::FileOp;
use alibi_schemas::path::{file_name, resolve_path};

use crate::model::{ProcessImageId, ProcessModel};
use crate::paths::is_source_path;

/// Number of leading words of a command line that can name its program or script.
const MAX_PROGRAM_WORD_COUNT: usize = 4;

/// Whether the word `actual` runs `configured_program`. A program without a directory matches any
/// directory, because agents resolve `PATH` before the exec.
pub fn is_same_program(configured_program: &str, actual: &str, cwd: &str) -> bool {
    if configured_program.contains('/') {
        resolve_path(cwd, configured_program) == resolve_path(cwd, actual)
    } else {
        configured_program == file_name(actual)
    }
}

/// Whether the run wrote the image's executable, its script, or a source file among its first
/// arguments before the exec. The configuration then no longer describes what ran.
pub fn runs_modified_program(model: &ProcessModel, image_id: ProcessImageId) -> bool {
    let Some(exec) = model.get_exec(image_id) else { return false };
    let find_history = |word: &String| model.files.find_history(&resolve_path(&exec.cwd, word));
    let programs = exec.script.iter().chain([&exec.exe]).filter_map(find_history);
    let arguments = exec.argv.iter().take(MAX_PROGRAM_WORD_COUNT);
    let sources = arguments.filter(|word| is_source_path(word));
    exec.fileless
        || programs.chain(sources.filter_map(find_history)).any(|history| {
            let accesses = history.list_accesses(0, model.images[image_id].seq);
            accesses.iter().any(|access| access.is_write() || access.op == FileOp::Symlink)
        })
}
