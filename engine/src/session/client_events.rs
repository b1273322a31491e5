//! Handles control commands, sandbox requests and the standard streams.

use std::time::Instant;

use alibi_gateway::ToGateway;
use alibi_schemas::wire::JobCommand;
use alibi_schemas::{ControlAction, EndCause, EventKind, EventSource, RunEnd};
use tracing::info;

use super::state::{Notification, Session, SessionResult, SessionState};
use crate::event::{ClientEvent, PendingRequest};
use crate::protocol::{ControlCommand, SandboxError, SandboxRequest, SandboxResponse};

impl Session<'_> {
    pub(super) fn handle_client_event(
        &mut self,
        event: ClientEvent,
    ) -> SessionResult<Option<Notification>> {
        match self.state {
            SessionState::Running | SessionState::Stopping { .. } => {
                self.apply_client_event(event)?
            }
            SessionState::Checkpointing(_) => self.defer_client_event(event),
            // Dropping a request disconnects its client, which then reports that the run has ended.
            SessionState::Draining { .. } => {
                let is_stop = matches!(event, ClientEvent::Control(ControlCommand::Stop));
                return Ok(is_stop.then_some(Notification::StopRequested));
            }
        }
        Ok(None)
    }

    fn defer_client_event(&mut self, event: ClientEvent) {
        match event {
            // A queue of checkpoints would postpone the run's time limit indefinitely.
            ClientEvent::Request(pending)
                if matches!(pending.request, SandboxRequest::Checkpoint(_)) =>
            {
                pending.client.send_response(SandboxResponse::Failed(SandboxError::Busy));
            }
            event => self.deferred_events.push_back(event),
        }
    }

    fn apply_client_event(&mut self, event: ClientEvent) -> SessionResult {
        match event {
            ClientEvent::Control(command) => self.handle_control(command)?,
            ClientEvent::SetPolicy(update) => {
                if let Some(gateway) = &mut self.recorder.gateway {
                    gateway.request_policy_update(*update)?;
                }
            }
            ClientEvent::Decide { id, decision, response_sender } => {
                match &mut self.recorder.gateway {
                    Some(gateway) => {
                        gateway.resolve_held_request(id, decision.into(), response_sender)?
                    }
                    None => drop(response_sender.send(false)),
                }
            }
            ClientEvent::Request(pending) => self.handle_request(*pending)?,
            ClientEvent::Port(request, response_sender) => {
                // The client may have disconnected.
                let _ = response_sender.send(self.handle_port_request(request)?);
            }
            ClientEvent::ConnectToPort(socket, port) => self.forward_port_client(socket, port),
            ClientEvent::PortMessagesQueued | ClientEvent::UploadSearched => {}
            ClientEvent::UserJob(id, event) => self.handle_user_job_event(id, event)?,
            ClientEvent::Workspace(operation) => self.workspace.pending.push_back(operation),
            ClientEvent::Stdin(bytes) => self.send_to_main_job(JobCommand::Input(bytes.into()))?,
            ClientEvent::OutputWritten { stream, byte_count } => {
                *self.queued_output_bytes.entry(stream).or_default() -= byte_count;
                self.send_to_main_job(JobCommand::OutputConsumed(stream, byte_count))?;
            }
            ClientEvent::OutputClosed(stream) => {
                self.send_to_main_job(JobCommand::OutputClosed(stream))?;
            }
        }
        Ok(())
    }

    fn handle_control(&mut self, command: ControlCommand) -> SessionResult {
        let event = match command {
            ControlCommand::Signal(signal_number) => {
                info!(signal_number, "forwarding a signal to the command");
                return Ok(self.send_to_main_job(JobCommand::Signal(signal_number))?);
            }
            _ if self.is_stopping() => return Ok(()),
            ControlCommand::Stop => {
                let end = RunEnd::new(EndCause::Stopped, None, Some("stopped by the user".into()));
                self.begin_stopping(Some(end))?;
                EventKind::Control { action: ControlAction::Kill, bytes: None, finding: None }
            }
            ControlCommand::Resize(size) => {
                self.send_to_main_job(JobCommand::Resize(size))?;
                EventKind::Resize(size)
            }
            ControlCommand::RenewAttachment => {
                if let Some(gateway) = &self.recorder.gateway {
                    gateway.process.send_message(&ToGateway::RenewAttachment)?;
                }
                return Ok(());
            }
            ControlCommand::PauseOnFinding(finding) => {
                if !std::mem::replace(&mut self.is_paused, true) {
                    self.send_to_main_job(JobCommand::Freeze(true))?;
                }
                let finding = Some(finding);
                EventKind::Control { action: ControlAction::Pause, bytes: None, finding }
            }
            ControlCommand::Pause if self.is_paused => return Ok(()),
            ControlCommand::Resume if !self.is_paused => return Ok(()),
            ControlCommand::Pause | ControlCommand::Resume => {
                self.is_paused = !self.is_paused;
                self.send_to_main_job(JobCommand::Freeze(self.is_paused))?;
                let action =
                    if self.is_paused { ControlAction::Pause } else { ControlAction::Resume };
                EventKind::Control { action, bytes: None, finding: None }
            }
            // An empty `Input` would mean end of file.
            ControlCommand::SendKeys(keys) if keys.is_empty() => return Ok(()),
            ControlCommand::SendKeys(keys) => {
                let byte_count = keys.len() as u64;
                self.last_key_at = Some(Instant::now());
                self.send_to_main_job(JobCommand::Input(keys.into()))?;
                EventKind::Control {
                    action: ControlAction::Type,
                    bytes: Some(byte_count),
                    finding: None,
                }
            }
        };
        Ok(self.recorder.append_event(EventSource::Recorder, event)?)
    }

    /// Returns the error for a request that the session's state does not allow.
    fn check_request(&self, request: &SandboxRequest) -> Result<(), SandboxError> {
        match request {
            _ if self.is_stopping() => Err(SandboxError::Ended),
            SandboxRequest::Checkpoint(_) if self.workspace.is_active => Err(SandboxError::Busy),
            SandboxRequest::Checkpoint(_) => Ok(()),
            _ if !self.plan.accepts_requests => Err(SandboxError::NotASandbox),
            SandboxRequest::Exec { .. } if self.is_paused => Err(SandboxError::Paused),
            _ => Ok(()),
        }
    }

    fn handle_request(&mut self, pending_request: PendingRequest) -> SessionResult {
        let PendingRequest { request, body, client } = pending_request;
        if let Err(error) = self.check_request(&request) {
            client.send_response(SandboxResponse::Failed(error));
            return Ok(());
        }
        match request {
            SandboxRequest::Checkpoint(options) => self.begin_checkpoint(options, client),
            SandboxRequest::Exec { exec, is_streamed } => {
                let template = self.spawn_template.clone().expect("the run accepts requests");
                let (dispatcher, mut context) = self.borrow_dispatcher();
                dispatcher.start_exec(exec, template, is_streamed, client, &mut context)
            }
            SandboxRequest::Put { path, is_executable } => {
                let (dispatcher, mut context) = self.borrow_dispatcher();
                dispatcher.start_upload(&path, body, is_executable, client, &mut context)
            }
            SandboxRequest::Get { path, max_bytes } => {
                let (dispatcher, mut context) = self.borrow_dispatcher();
                dispatcher.start_download(&path, max_bytes, client, &mut context)
            }
            SandboxRequest::Destroy { summary } => {
                if let Some(summary) = summary {
                    self.dispatcher.record_summary(summary, self.recorder)?;
                }
                self.begin_stopping(None)?;
                client.send_response(SandboxResponse::Completed);
                Ok(())
            }
            // The control server joins the chunks into `body`.
            SandboxRequest::FileChunk(_) => Ok(()),
        }
    }
}
