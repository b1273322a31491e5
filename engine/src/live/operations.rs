//! Performs one client's operation on the live workspace, and reports its result.

use alibi_schemas::error::format_error_chain;
use alibi_schemas::wire::MAX_READ_BYTES;
use alibi_schemas::{ControlAction, EventKind, EventSource};
use tracing::warn;

use super::sync::sync_host_edits;
use crate::error::{Error, SessionError};
use crate::event::PendingOperation;
use crate::memory::MemoryPaths;
use crate::protocol::{WorkspaceOperation, WorkspaceProgress};
use crate::results::{CollectionError, collect_live_changes};
use crate::session::Session;
use crate::workspace::HostIndex;

/// A failure on the host is reported to the client, and the run continues.
#[tracing::instrument(skip_all)]
pub fn handle_workspace_operation(
    session: &mut Session<'_>,
    host_index: &mut HostIndex,
    memory_paths: Option<&MemoryPaths>,
    PendingOperation { operation, progress_sender }: PendingOperation,
) -> Result<(), SessionError> {
    // The client may have disconnected.
    let send_progress = |progress| drop(progress_sender.send(progress));
    let is_own_workspace = session.plan.retest.is_none()
        && session.plan.rerun.is_none()
        && !session.recorder.policy.is_setup();
    let result = match operation {
        _ if !is_own_workspace => {
            Err(Error::LiveWorkspace("it is an image's set-up, a retest or a rerun".into()).into())
        }
        WorkspaceOperation::Collect => {
            collect_encoded_results(session, memory_paths).map(|bytes| {
                for chunk in bytes.chunks(MAX_READ_BYTES) {
                    send_progress(WorkspaceProgress::ResultsChunk(chunk.to_vec().into()));
                }
            })
        }
        WorkspaceOperation::Sync(options) => {
            let on_entry = |entry| send_progress(WorkspaceProgress::Synced(entry));
            sync_host_edits(session, host_index, options, &on_entry)
        }
    };
    // After a crash, recovery must know each base version that was reported to the client.
    session.recorder.writer.flush()?;
    send_progress(match result {
        Ok(()) => WorkspaceProgress::Completed,
        Err(SessionError::Host(Error::LiveWorkspace(reason))) => WorkspaceProgress::Failed(reason),
        Err(SessionError::Host(error)) => {
            let reason = format_error_chain(&error);
            warn!(%reason, "a workspace operation failed");
            WorkspaceProgress::Failed(reason)
        }
        Err(error) => return Err(error),
    });
    Ok(())
}

fn collect_encoded_results(
    session: &mut Session<'_>,
    memory_paths: Option<&MemoryPaths>,
) -> Result<Vec<u8>, SessionError> {
    let event = EventKind::Control { action: ControlAction::Collect, bytes: None, finding: None };
    session.recorder.append_event(EventSource::User, event)?;
    let results = session.run_frozen(|session| {
        collect_live_changes(session, memory_paths).map_err(|error| match error {
            CollectionError::Incomplete(reason) => Error::LiveWorkspace(reason).into(),
            CollectionError::Session(error) => error,
        })
    })?;
    Ok(results.encode())
}
