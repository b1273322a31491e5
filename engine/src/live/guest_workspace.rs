//! Inspects, reads and edits files in the guest. Each inner error is an errno.

use alibi_recorder::MAX_CONTENT_BYTES;
use alibi_results::FileVersion;
use alibi_schemas::FileMode;
use alibi_schemas::wire::{FetchRequest, FetchResponse, MAX_READ_BYTES};
use alibi_schemas::wire_workspace::{
    InspectedEntry, InspectedFile, LiveEdit, WorkspaceRequest, WorkspaceResponse,
};

use crate::channel::ChannelError;
use crate::error::SessionError;
use crate::session::{FetchOutcome, Session};

pub type GuestResult<T> = Result<Result<T, i32>, SessionError>;

fn build_response_error(expected_name: &str) -> SessionError {
    ChannelError::Protocol(format!("expected an `{expected_name}` response")).into()
}

/// Sends all requests before it waits, so the guest must be able to queue that many responses.
pub fn inspect_paths<'a>(
    session: &mut Session<'_>,
    paths: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Vec<Result<InspectedEntry, i32>>, SessionError> {
    let mut request_count = 0;
    for path in paths {
        session.send_workspace_request(WorkspaceRequest::Inspect { path: path.to_vec().into() })?;
        request_count += 1;
    }
    let receive_entry = |_| match session.receive_workspace_response()? {
        WorkspaceResponse::Inspected(result) => Ok(result),
        _ => Err(build_response_error("Inspected")),
    };
    (0..request_count).map(receive_entry).collect()
}

/// Reads the file or link at `path`, which was inspected as `file`.
pub fn read_file(
    session: &mut Session<'_>,
    path: &[u8],
    file: InspectedFile,
) -> GuestResult<FileVersion> {
    if file.size > MAX_CONTENT_BYTES {
        return Ok(Err(libc::EFBIG));
    }
    let mut content = Vec::new();
    while (content.len() as u64) < file.size {
        let offset = content.len() as u64;
        session.send_fetch_request(FetchRequest::Read { path: path.to_vec().into(), offset })?;
        match session.receive_fetch_response(false)? {
            FetchOutcome::Response(Some(FetchResponse::Bytes(bytes)))
                if bytes.len() as u64 == (file.size - offset).min(MAX_READ_BYTES as u64) =>
            {
                content.extend_from_slice(&bytes);
            }
            _ => return Ok(Err(libc::EIO)),
        }
    }
    Ok(Ok(FileVersion { mode: file.mode, content }))
}

/// Applies `edit` as the user who owns the workspace.
pub fn edit_path(session: &mut Session<'_>, path: &[u8], edit: LiveEdit) -> GuestResult<()> {
    let uid = session.recorder.policy.users()[0].id;
    let path = path.to_vec().into();
    session.send_workspace_request(WorkspaceRequest::Edit { path, uid, edit })?;
    match session.receive_workspace_response()? {
        WorkspaceResponse::Edited(result) => Ok(result),
        _ => Err(build_response_error("Edited")),
    }
}

/// Gives `permissions` the executable bits that `mode` calls for.
pub fn adapt_permissions(permissions: u32, mode: FileMode) -> u32 {
    match (mode == FileMode::Executable, permissions & 0o100 != 0) {
        (true, false) => permissions | 0o100 | (permissions & 0o444) >> 2,
        (false, true) => permissions & !0o111,
        _ => permissions,
    }
}

/// Creates or replaces the file at `path`. If `version` is `None`, deletes it.
pub fn write_file(
    session: &mut Session<'_>,
    path: &[u8],
    version: Option<&FileVersion>,
    permissions: u32,
) -> GuestResult<()> {
    let Some(FileVersion { mode, content }) = version else {
        return edit_path(session, path, LiveEdit::Remove);
    };
    if *mode == FileMode::Link {
        return edit_path(
            session,
            path,
            LiveEdit::CreateSymlink { target: content.clone().into() },
        );
    }
    for offset in (0..content.len().max(1)).step_by(MAX_READ_BYTES) {
        let edit = LiveEdit::Write {
            offset: offset as u64,
            bytes: content[offset..content.len().min(offset + MAX_READ_BYTES)].to_vec().into(),
            size: content.len() as u64,
            permissions: adapt_permissions(permissions, *mode),
        };
        if let Err(errno) = edit_path(session, path, edit)? {
            return Ok(Err(errno));
        }
    }
    Ok(Ok(()))
}
