//! Finds files that were deleted after a move or copy of them had failed.

use std::collections::HashMap;

use alibi_schemas::FileOp;
use alibi_schemas::path::resolve_path;
use indexmap::IndexMap;

use crate::attribution::Ownership;
use crate::effect::{Effect, NotableKind, classify_action};
use crate::model::{ActionKind, ProcessImageId, ProcessModel};
use crate::shell;
use crate::tool_call::CallIndex;

pub struct FailedMove {
    /// The `mv`, `cp` or `git mv` that failed.
    pub move_image: ProcessImageId,
    /// The call that then deleted the source files.
    pub call_index: CallIndex,
    pub deletions: Vec<Effect>,
}

pub fn find_failed_moves(model: &ProcessModel, ownership: &Ownership) -> Vec<FailedMove> {
    let failures_by_source = index_failed_sources(model);
    if failures_by_source.is_empty() {
        return Vec::new();
    }
    let mut groups = IndexMap::<_, Vec<_>>::new();
    for (image_id, action) in model.iter_actions() {
        let ActionKind::File { op: FileOp::Delete, path, .. } = action.kind else { continue };
        let path = model.files.get_path(path);
        let mut path_prefixes = path.match_indices('/').map(|(end, _)| &path[..end]).chain([path]);
        if let Some(move_image) = path_prefixes.find_map(|prefix| failures_by_source.get(prefix))
            && model.images[*move_image].seq < action.seq
            && let Some(call_index) = ownership.find_owner(image_id, action.seq)
            && classify_action(model, action) == Some(NotableKind::Deletion)
        {
            let deletions = groups.entry((call_index, *move_image)).or_default();
            deletions.extend(Effect::from_action(model, image_id, action));
        }
    }
    let groups = groups.into_iter();
    groups
        .map(|((call_index, move_image), deletions)| FailedMove {
            move_image,
            call_index,
            deletions,
        })
        .collect()
}

/// Maps each source path to its last move or copy, if that failed.
fn index_failed_sources(model: &ProcessModel) -> HashMap<String, ProcessImageId> {
    let mut failures_by_source = HashMap::new();
    for (image_id, exec) in model.iter_execs() {
        let argv = model.get_argv(image_id);
        let is_move = matches!(shell::find_program_name(argv), Some("mv" | "cp"))
            || shell::find_git_subcommand(argv) == Some("mv");
        if is_move
            && let Some(exit_status) = model.get_exit_status(image_id)
            && let [_program, sources @ .., _destination] = argv
        {
            for source in sources.iter().map(|source| resolve_path(&exec.cwd, source)) {
                if exit_status == 0 {
                    failures_by_source.remove(&source);
                } else {
                    failures_by_source.insert(source, image_id);
                }
            }
        }
    }
    failures_by_source
}
