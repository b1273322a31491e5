//! The transitions into and out of `Checkpointing`.

use std::mem;
use std::time::{Duration, Instant};

use alibi_schemas::error::format_error_chain;
use alibi_schemas::wire::{ProcessListing, ToGuest, ToHost};
use tracing::{info, warn};

use super::state::{PendingCheckpoint, Session, SessionResult, SessionState};
use crate::channel::{MessageReceiver, RESPONSE_TIMEOUT, perform_handshake};
use crate::checkpoint::{CheckpointContext, StagedCheckpoint};
use crate::clock::generate_reseed_data;
use crate::error::{Error, Result};
use crate::event::ClientHandle;
use crate::protocol::{SandboxError, SandboxResponse, Saving};

/// The timeout for suspending the guest, which includes flushing its page cache.
pub(super) const SUSPEND_TIMEOUT: Duration = Duration::from_secs(120);

impl<'a> Session<'a> {
    fn checkpoint_context(&self) -> &'a CheckpointContext {
        self.checkpoint_context.expect("only a session with a workload handles requests")
    }

    /// Enters `Checkpointing`, or responds to `client` with the reason why it cannot.
    pub(super) fn begin_checkpoint(
        &mut self,
        options: Saving,
        client: ClientHandle,
    ) -> SessionResult {
        let result = if self.dispatcher.has_active_transfers() {
            Err(SandboxError::Busy.into())
        } else {
            StagedCheckpoint::create(self.checkpoint_context(), self.plan, options)
        };
        match result {
            Ok(staged) => {
                info!(checkpoint_id = %staged.id, "suspending the guest for a checkpoint");
                self.send_to_guest(&ToGuest::Suspend)?;
                let deadline = Instant::now() + SUSPEND_TIMEOUT;
                let checkpoint = PendingCheckpoint {
                    staged_checkpoint: staged,
                    client,
                    deadline,
                    stop_deadline: None,
                };
                self.state = SessionState::Checkpointing(checkpoint.into());
            }
            Err(error) => client.send_response(to_failure_response(error)),
        }
        Ok(())
    }

    /// Leaves `Checkpointing` for `Running` or `Stopping`. Returns `None` in any other state.
    pub(super) fn take_pending_checkpoint(&mut self) -> Option<Box<PendingCheckpoint>> {
        match mem::replace(&mut self.state, SessionState::Running) {
            SessionState::Checkpointing(checkpoint) => {
                if let Some(deadline) = checkpoint.stop_deadline {
                    self.state = SessionState::Stopping { deadline };
                }
                Some(checkpoint)
            }
            state => {
                self.state = state;
                None
            }
        }
    }

    /// `processes` is `None` if the guest could not freeze its workload, which then keeps running.
    pub(super) fn complete_checkpoint(
        &mut self,
        checkpoint: PendingCheckpoint,
        processes: Option<ProcessListing>,
    ) -> SessionResult {
        let PendingCheckpoint { staged_checkpoint, client, .. } = checkpoint;
        let result = match processes {
            None => {
                let reason = "the sandbox's processes could not be frozen".into();
                Err(SandboxError::CheckpointFailed(reason).into())
            }
            // A `Kill` message may be in transit, and must not be saved.
            Some(_) if self.is_stopping() => {
                self.resume_guest(MessageReceiver::new(self.machine.stream())?)?;
                Err(SandboxError::Ended.into())
            }
            Some(processes) => self.save_and_resume(&staged_checkpoint, processes)?,
        };
        let checkpoint_id = staged_checkpoint.id.clone();
        // The client must not see the directory of a failed checkpoint.
        drop(staged_checkpoint);
        client.send_response(match result {
            Ok(()) => {
                info!(%checkpoint_id, "saved the checkpoint");
                SandboxResponse::CheckpointSaved { checkpoint_id }
            }
            Err(error) => to_failure_response(error),
        });
        Ok(())
    }

    /// The outer error ends the run. The inner error fails only this checkpoint.
    fn save_and_resume(
        &mut self,
        staged_checkpoint: &StagedCheckpoint,
        processes: ProcessListing,
    ) -> SessionResult<Result<()>> {
        if let Some(gateway) = &mut self.recorder.gateway {
            gateway.store_all_events(&mut self.recorder.writer)?;
        }
        let context = self.checkpoint_context();
        let save_result =
            staged_checkpoint.save(self.machine, self.recorder, self.plan, context, processes);
        let receiver = match self.machine.resume() {
            Ok(false) => MessageReceiver::new(self.machine.stream())?,
            Ok(true) => self.reconnect_to_guest()?,
            Err(resume_error) => {
                return Err(save_result.err().unwrap_or(resume_error.into()).into());
            }
        };
        self.resume_guest(receiver)?;
        Ok(save_result)
    }

    fn reconnect_to_guest(&mut self) -> SessionResult<MessageReceiver<ToHost>> {
        let handshake = perform_handshake(self.machine.stream(), RESPONSE_TIMEOUT)?;
        if let Some(relay_stream) = self.machine.take_relay_stream()
            && let Some(gateway) = &self.recorder.gateway
        {
            gateway.process.replace_relay_stream(&relay_stream)?;
        }
        Ok(handshake.receiver)
    }

    fn resume_guest(&mut self, receiver: MessageReceiver<ToHost>) -> SessionResult {
        self.events.spawn_guest_reader(receiver);
        // The guest's clock was stopped, so it is sampled before the workload can produce an event.
        self.send_ping()?;
        Ok(self.send_to_guest(&ToGuest::Resume(generate_reseed_data()?))?)
    }
}

fn to_failure_response(error: Error) -> SandboxResponse {
    let message = format_error_chain(&error);
    warn!(error = %message, "the checkpoint failed");
    SandboxResponse::Failed(match error {
        Error::Sandbox(error) => error,
        _ => SandboxError::CheckpointFailed(message),
    })
}
