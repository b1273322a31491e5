//! Parses the patches of the `apply_patch` tool, and the unified diffs that Codex reports for them.

use alibi_schemas::ToolCall;

use crate::file_changes::{record_edit, record_write};

/// Returns whether `command` is `apply_patch <<EOF`, which Codex applies itself without starting a
/// shell.
pub fn is_patch_here_document(command: &str) -> bool {
    let last_body_line = command.trim_end().lines().nth_back(1);
    command.starts_with("apply_patch <<") && last_body_line == Some("*** End Patch")
}

/// Records on `call` the files that `patch` adds, updates and deletes.
pub fn record_patch(call: &mut ToolCall, patch: &str) {
    let mut lines = patch.lines().peekable();
    while let Some(header) = lines.next() {
        let Some((operation, path)) = header.trim().split_once(" File: ") else { continue };
        let move_line = lines.next_if(|line| line.starts_with("*** Move to: "));
        let new_path = move_line.and_then(|line| Some(line.split_once(": ")?.1.trim()));
        let body = std::iter::from_fn(|| lines.next_if(|line| !line.starts_with("*** ")));
        match operation {
            "*** Add" => record_write(call, path, Some(&collect_added_blocks(body).concat())),
            "*** Update" => record_update(call, path, new_path, body),
            "*** Delete" => call.deletes.push(path.into()),
            _ => {}
        }
    }
}

/// Records that `call` applies `hunk_lines` to `path`, and renames it to `new_path` if that is set.
pub fn record_update<'a>(
    call: &mut ToolCall,
    path: &str,
    new_path: Option<&str>,
    hunk_lines: impl Iterator<Item = &'a str>,
) {
    let target_path = new_path.unwrap_or(path);
    if target_path != path {
        call.deletes.push(path.into());
    }
    record_edit(call, target_path, collect_added_blocks(hunk_lines).iter());
}

/// Returns each block of consecutive added lines. Context lines are excluded, because the tool
/// matches them only approximately.
fn collect_added_blocks<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<String> {
    let added_lines: Vec<_> = lines.map(|line| line.strip_prefix('+')).collect();
    added_lines
        .split(Option::is_none)
        .filter(|block| !block.is_empty())
        .map(|block| block.iter().flatten().flat_map(|line| [*line, "\n"]).collect())
        .collect()
}
