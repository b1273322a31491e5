//! Sends requests to the control socket of a live run.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use alibi_recorder::{EventTypeSet, RunDirectory};
use alibi_schemas::approval::ApprovalDecision;
use alibi_schemas::wire::MAX_READ_BYTES;
use alibi_schemas::{EventType, RunEnd, RunState};

use crate::channel::{ChannelError, MessageReceiver, RESPONSE_TIMEOUT, send_message};
use crate::error::{Error, Result};
use crate::manifest::ManifestFile;
use crate::protocol::{
    ControlCommand, ControlRequest, SandboxError, SandboxRequest, SandboxResponse,
    build_socket_address, is_same_user,
};

const CANCELLATION_POLL_INTERVAL: Duration = Duration::from_millis(100);
const RUN_END_POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(super) fn connect_to_run(run: &RunDirectory) -> Result<UnixStream> {
    let stream = UnixStream::connect_addr(&build_socket_address(&run.id)?);
    stream.ok().filter(is_same_user).ok_or(Error::NotLive)
}

/// Returns the reason if the run process rejects `request`.
fn send_control_request(run: &RunDirectory, request: &ControlRequest) -> Result<Option<String>> {
    let stream = connect_to_run(run)?;
    let mut receiver = MessageReceiver::new(&stream)?;
    send_message(&stream, request).or(Err(Error::NotLive))?;
    receiver.receive(Some(RESPONSE_TIMEOUT)).or(Err(Error::NotLive))
}

/// Replaces the network rules of a live run with those of the signed `manifest`.
pub fn set_policy(run: &RunDirectory, manifest: &ManifestFile) -> Result<()> {
    if run.open()?.plan().manifest.is_none() {
        return Err(Error::NoGateway);
    }
    match send_control_request(run, &ControlRequest::SetPolicy(manifest.path().into()))? {
        Some(reason) => Err(Error::PolicyUpdateRejected(reason)),
        None => Ok(()),
    }
}

/// Applies `decision` to the held request `id`, and returns once the decision is in the record.
pub fn decide_request(run: &RunDirectory, id: &str, decision: ApprovalDecision) -> Result<()> {
    match send_control_request(run, &ControlRequest::Decide { id: id.into(), decision })? {
        Some(_) => Err(Error::RequestNotHeld(id.into())),
        None => Ok(()),
    }
}

/// Sends `command` to the run process of a live run, which records it.
pub fn send_control(run: &RunDirectory, command: ControlCommand) -> Result<()> {
    // Without a terminal, standard input is a pipe, and keys would corrupt its writer's data.
    if matches!(command, ControlCommand::SendKeys(_) | ControlCommand::Resize(_))
        && !run.open()?.has_events(EventTypeSet::from_types(&[EventType::Resize]))
    {
        return Err(Error::NoTerminal);
    }
    send_control_request(run, &ControlRequest::Command(command))?;
    Ok(())
}

/// Waits until `run` is no longer live. Returns `None` if its run process died.
pub fn wait_for_end(run: &RunDirectory) -> Result<Option<RunEnd>> {
    let mut reader = run.open()?;
    while reader.state() == RunState::Live {
        thread::sleep(RUN_END_POLL_INTERVAL);
        reader.refresh()?;
    }
    Ok(reader.summary().ending)
}

/// Sends `request` with `body`, and returns the final response.
///
/// `on_progress` gets each partial response, and gets `None` ten times a second while there is
/// none. When it returns false, the request is cancelled.
pub(crate) fn send_sandbox_request(
    run: &RunDirectory,
    request: &SandboxRequest,
    body: &[u8],
    mut on_progress: impl FnMut(Option<SandboxResponse>) -> bool,
) -> Result<SandboxResponse> {
    let stream = connect_to_run(run).or(Err(SandboxError::Ended))?;
    send_message(&stream, &ControlRequest::Sandbox).or(Err(SandboxError::Ended))?;
    let mut receiver = MessageReceiver::new(&stream)?;
    for chunk in body.chunks(MAX_READ_BYTES) {
        let message = SandboxRequest::FileChunk(chunk.to_vec().into());
        send_message(&stream, &message).or(Err(SandboxError::Ended))?;
    }
    send_message(&stream, request).or(Err(SandboxError::Ended))?;
    loop {
        let partial_response = match receiver.receive(Some(CANCELLATION_POLL_INTERVAL)) {
            Ok(response @ (SandboxResponse::Output(..) | SandboxResponse::FileChunk(_))) => {
                Some(response)
            }
            Ok(SandboxResponse::Failed(error)) => return Err(error.into()),
            Ok(response) => return Ok(response),
            Err(ChannelError::Timeout(_)) => None,
            Err(_) => return Err(SandboxError::Ended.into()),
        };
        if !on_progress(partial_response) {
            let _ = stream.shutdown(Shutdown::Write);
        }
    }
}
