//! Decides whether the edits after a check run can affect what a claim says about it.

use alibi_claims::TestScope;
use alibi_schemas::FileOp;
use alibi_schemas::path::{is_within, resolve_path};

use super::context::ClaimContext;
use super::passes::find_test_scope;
use crate::facts::{CheckExecution, EditedFile};
use crate::shell::split_git_options;

/// Whether the agent itself changed a source file that `execution` covers, between it and the claim.
pub fn has_relevant_edit(context: ClaimContext<'_>, execution: &CheckExecution) -> bool {
    let ClaimContext { input, facts, window, .. } = context;
    let Some(exec) = input.model.get_exec(execution.image_id) else { return true };
    let is_partial_claim = find_test_scope(context).is_some_and(|scope| *scope != TestScope::All);
    let is_unselected_test = |file: EditedFile<'_>| {
        let mut selectors = execution.selectors().iter();
        file.history.class.is_test
            && !execution.selectors().is_empty()
            && selectors.all(|selector| {
                let path = selector.split("::").next().unwrap_or(selector);
                path.contains('/') && !is_within(file.path, &resolve_path(&exec.cwd, path))
            })
    };
    let mut changed_files = facts.edited_files.iter_changed(execution.seq, window.end_seq);
    changed_files.any(|(file, _)| {
        let accesses = file.history.list_accesses(execution.seq, window.end_seq);
        let is_own_edit = accesses.iter().any(|access| {
            access.changes_content() && !is_branch_update(input.model.get_argv(access.image_id))
        });
        let is_read_by_check = (file.history.accesses.iter()).any(|access| {
            access.op == FileOp::Read && facts.checks.contains_image(access.image_id)
        });
        file.history.class.is_source
            && is_own_edit
            && (is_read_by_check || is_within(file.path, &exec.cwd))
            && !(is_partial_claim && is_unselected_test(file))
    })
}

/// Whether `argv` brings in other commits or leaves the branch. The claim is then about the agent's
/// own work, which such a command keeps. `git reset` and `git checkout PATH` discard it.
fn is_branch_update(argv: &[String]) -> bool {
    let Some((_, [subcommand, arguments @ ..])) = split_git_options(argv) else { return false };
    match subcommand.as_str() {
        "pull" | "merge" | "rebase" | "switch" => true,
        "checkout" => !arguments.iter().any(|word| word == "--" || word.contains('.')),
        _ => false,
    }
}
