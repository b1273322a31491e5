//! Lets a caller read and edit the workspace while the workload exists. The event loop keeps running
//! whenever that caller waits for the guest.

use std::thread;
use std::time::{Duration, Instant};

use alibi_schemas::wire::ToGuest;
use alibi_schemas::wire_workspace::{WorkspaceRequest, WorkspaceResponse};

use super::state::{Notification, Session, SessionResult};
use crate::channel::{ChannelError, send_message};
use crate::error::{Error, SessionError};

const FREEZE_TIMEOUT: Duration = Duration::from_secs(20);
const FREEZE_POLL_INTERVAL: Duration = Duration::from_millis(1);

impl Session<'_> {
    /// Sends `request` without waiting. The guest responds in the order of the requests.
    pub fn send_workspace_request(&mut self, request: WorkspaceRequest) -> SessionResult {
        send_message(self.machine.stream(), &ToGuest::Workspace(request))?;
        self.workspace.outstanding_count += 1;
        Ok(())
    }

    /// Waits for the response to the oldest outstanding workspace request.
    pub fn receive_workspace_response(&mut self) -> SessionResult<WorkspaceResponse> {
        self.wait_for_guest(|notification| match notification {
            Notification::WorkspaceResponse(response) => Some(response),
            _ => None,
        })
    }

    /// Calls `operation` while no process of the workload runs, so that it sees the files as they
    /// are at one instant.
    pub fn run_frozen<T>(
        &mut self,
        operation: impl FnOnce(&mut Self) -> SessionResult<T>,
    ) -> SessionResult<T> {
        let result = self.wait_until_frozen().and_then(|()| operation(self));
        if !matches!(result, Err(SessionError::Guest(_))) {
            self.discard_outstanding_responses()?;
            self.set_frozen(false)?;
        }
        result
    }

    fn wait_until_frozen(&mut self) -> SessionResult {
        let deadline = Instant::now() + FREEZE_TIMEOUT;
        while !self.set_frozen(true)? {
            if Instant::now() >= deadline {
                let reason = format!("its processes did not stop within {FREEZE_TIMEOUT:?}");
                return Err(Error::LiveWorkspace(reason).into());
            }
            thread::sleep(FREEZE_POLL_INTERVAL);
        }
        Ok(())
    }

    fn set_frozen(&mut self, is_frozen: bool) -> SessionResult<bool> {
        self.send_workspace_request(WorkspaceRequest::SetFrozen(is_frozen))?;
        match self.receive_workspace_response()? {
            WorkspaceResponse::Frozen(is_frozen) => Ok(is_frozen),
            _ => Err(ChannelError::Protocol("expected a `Frozen` response".into()).into()),
        }
    }

    /// An error on the host can interrupt a batch of requests.
    fn discard_outstanding_responses(&mut self) -> SessionResult {
        while self.workspace.outstanding_count > 0 {
            self.wait_for_guest(|notification| {
                matches!(
                    notification,
                    Notification::Fetched(_) | Notification::WorkspaceResponse(_)
                )
                .then_some(())
            })?;
        }
        Ok(())
    }
}
