//! Replaces the agent's session files with those of the point.

use std::collections::HashSet;
use std::io;

use alibi_recorder::RunReader;
use alibi_results::FileVersion;
use alibi_schemas::path::is_within;
use alibi_schemas::text::unescape_bytes;
use alibi_schemas::wire::{FileAttributes, FileEditAction};
use alibi_schemas::{FileMode, RewindPoint, WORKSPACE};
use alibi_trace::{ConversationCut, CutTrace, cut_conversation};

use super::restore::RestoreReport;
use crate::continuation::{EditResult, GuestEditor};
use crate::error::Error;

const MAX_SESSION_FILE_BYTES: usize = 1 << 30;
/// Agents keep their session files private.
const SESSION_FILE_MODE: u32 = 0o600;

/// Reads the final session files through `editor`, which must not have edited them yet.
#[tracing::instrument(skip_all)]
pub(super) fn compute_conversation_cut(
    record: &RunReader,
    point: &RewindPoint,
    editor: &mut GuestEditor<'_>,
) -> EditResult<ConversationCut> {
    let mut session_error = None;
    let result = cut_conversation(record, point, &mut |path| match editor
        .read_file(&unescape_bytes(path), MAX_SESSION_FILE_BYTES)
    {
        Ok(Some(content)) if content.len() >= MAX_SESSION_FILE_BYTES => {
            Err(io::Error::other("the file exceeds the size limit of 1 GiB"))
        }
        Ok(content) => Ok(content),
        Err(error) => Err(io::Error::other(session_error.insert(error).to_string())),
    });
    result.map_err(|error| session_error.unwrap_or_else(|| Error::ConversationCut(error).into()))
}

/// Queues `files`, and removes their paths from `report`, which describes the versions that they replace.
pub(super) fn queue_session_files(
    files: Vec<CutTrace>,
    editor: &mut GuestEditor<'_>,
    report: &mut RestoreReport,
) -> EditResult {
    let paths: HashSet<_> = files.iter().map(|file| &file.path).collect();
    report.missing_paths.retain(|path| !paths.contains(path));
    report.open_paths.retain(|path| !paths.contains(path));
    for CutTrace { path, content } in files {
        let path_bytes = unescape_bytes(&path);
        let Some(content) = content else {
            editor.queue_edit(&path_bytes, FileEditAction::Remove)?;
            continue;
        };
        editor.queue_write(&path_bytes, &FileVersion { mode: FileMode::File, content })?;
        if !is_within(&path, WORKSPACE) {
            let attributes =
                FileAttributes { mode: Some(SESSION_FILE_MODE), owner: None, modified_ns: None };
            editor.queue_unrecorded_edit(&path_bytes, FileEditAction::SetAttributes(attributes))?;
        }
    }
    Ok(())
}
