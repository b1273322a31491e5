//! Handles each message from the guest's supervisor. All of them are untrusted.

use alibi_schemas::text::{escape_bytes, escape_control_characters};
use alibi_schemas::wire::{
    FIRST_USER_JOB, JobCommand, JobId, MAIN_JOB, STREAM_WINDOW_BYTES, ToHost,
};
use alibi_schemas::{
    EndCause, EventKind, EventSource, LimitKind, OutputStream, ProcessExit, RunEnd,
};
use nix::errno::Errno;
use tracing::{info, warn};

use super::state::{Notification, Session, SessionResult, SessionState};
use crate::channel::ChannelError;
use crate::clock::read_host_time;
use crate::error::SessionError;

fn build_protocol_error(reason: &str) -> SessionError {
    ChannelError::Protocol(reason.into()).into()
}

fn build_unexpected_message_error(message_name: &str) -> SessionError {
    build_protocol_error(&format!(
        "unexpected `{message_name}` message while the command was running"
    ))
}

impl Session<'_> {
    #[deny(clippy::wildcard_enum_match_arm)]
    pub(super) fn handle_guest_message(
        &mut self,
        message: ToHost,
    ) -> SessionResult<Option<Notification>> {
        let is_draining = matches!(self.state, SessionState::Draining { .. });
        match message {
            // Evidence is recorded in every state.
            ToHost::Records(records) => self.recorder.record_guest_records(&records)?,
            ToHost::Program { device, inode, guest_ns, content } => {
                self.recorder.register_program(device, inode, guest_ns, &content)?;
            }
            ToHost::Lost(lost_count) => self.recorder.record_gap(lost_count)?,
            ToHost::Paused { reason, millis } => {
                self.recorder
                    .append_event(EventSource::Guest, EventKind::Pause { reason, millis })?;
            }
            ToHost::Trace { path, offset, bytes } => {
                self.recorder.record_trace(escape_bytes(&path), offset, &bytes)?;
            }
            ToHost::Content { path, guest_ns, attributes, bytes } => {
                let content = bytes.as_ref().map(|bytes| &bytes[..]);
                self.recorder.record_file_content(&path, guest_ns, attributes, content)?;
            }
            ToHost::Version { is_background, step } => {
                self.recorder.record_version_step(is_background, step)?;
            }
            ToHost::Usage(usage) => {
                self.recorder.append_event(EventSource::Guest, EventKind::Usage(usage))?;
            }
            ToHost::Synced => {
                if let Some(gateway) = &mut self.recorder.gateway {
                    gateway.complete_guest_sync(&mut self.recorder.writer)?;
                }
            }
            ToHost::PortForwarderExited { nonce } => self.handle_port_forwarder_exit(nonce),
            ToHost::Fatal(reason) => return Err(ChannelError::Supervisor(reason).into()),

            ToHost::Spawned { pid, start_ns } => {
                self.recorder.user_activity.expect_leader(pid, start_ns)
            }
            ToHost::Output { job: job @ FIRST_USER_JOB.., stream, bytes, .. } => {
                self.forward_user_output(job, stream, bytes.into_vec())?;
            }
            ToHost::InputConsumed(job @ FIRST_USER_JOB.., byte_count) => {
                self.credit_user_input(job, byte_count)
            }
            ToHost::NotStarted { job: job @ FIRST_USER_JOB.., errno } => {
                self.complete_user_job(job, Err(errno))
            }
            ToHost::Finished { job: job @ FIRST_USER_JOB.., exit, limits_hit } => {
                self.record_limit_hits(&limits_hit)?;
                self.complete_user_job(job, Ok(exit));
            }

            ToHost::Fetched(response) if self.workspace.outstanding_count > 0 => {
                self.workspace.outstanding_count -= 1;
                return Ok(Some(Notification::Fetched(response)));
            }
            ToHost::Workspace(response) if self.workspace.outstanding_count > 0 => {
                self.workspace.outstanding_count -= 1;
                return Ok(Some(Notification::WorkspaceResponse(response)));
            }
            ToHost::Workspace(_) => return Err(build_unexpected_message_error("Workspace")),

            // After the workload has ended, late messages about it must not fail the collection.
            ToHost::Fetched(_) if is_draining => {}
            ToHost::Transferred(_) if is_draining => return Ok(Some(Notification::Transferred)),
            ToHost::Suspended(Some(_)) if is_draining => return Ok(Some(Notification::Flushed)),
            ToHost::Output { stream, guest_ns, bytes, .. } if is_draining => {
                self.recorder.record_output(stream, guest_ns, &bytes)?;
            }
            ToHost::InputConsumed(..)
            | ToHost::Pong { .. }
            | ToHost::NotStarted { .. }
            | ToHost::Finished { .. }
            | ToHost::Suspended(_)
            | ToHost::Ready { .. }
            | ToHost::Traffic { .. }
                if is_draining => {}

            ToHost::Output { job, stream, guest_ns, bytes } => {
                self.handle_output(job, stream, guest_ns, bytes.into_vec())?;
            }
            ToHost::InputConsumed(job, byte_count) => {
                if let Some(sender) = self.input_credit_sender.as_ref().filter(|_| job == MAIN_JOB)
                {
                    // The input reader exits at end of file.
                    let _ = sender.send(byte_count);
                }
            }
            ToHost::Pong { guest_ns, limits_hit } => self.handle_pong(guest_ns, &limits_hit)?,
            ToHost::NotStarted { job: MAIN_JOB, errno } => self.handle_spawn_failure(errno),
            ToHost::NotStarted { job, errno } => self.dispatcher.set_spawn_error(job, errno),
            ToHost::Finished { job: MAIN_JOB, exit, limits_hit } => {
                self.record_limit_hits(&limits_hit)?;
                return Ok(Some(Notification::WorkloadEnded(self.build_run_end(exit))));
            }
            ToHost::Finished { job, exit, limits_hit } => {
                self.record_limit_hits(&limits_hit)?;
                let (dispatcher, mut context) = self.borrow_dispatcher();
                dispatcher.complete_job(job, exit, &mut context)?;
            }
            ToHost::Transferred(result) => {
                let result = result.as_ref().map(|bytes| &bytes[..]).map_err(|errno| *errno);
                let (dispatcher, mut context) = self.borrow_dispatcher();
                dispatcher.handle_transfer_result(result, &mut context)?;
            }
            ToHost::Suspended(processes) => match self.take_pending_checkpoint() {
                Some(checkpoint) => self.complete_checkpoint(*checkpoint, processes)?,
                None => return Err(build_unexpected_message_error("Suspended")),
            },
            ToHost::Fetched(_) => return Err(build_unexpected_message_error("Fetched")),
            ToHost::Ready { .. } => return Err(build_unexpected_message_error("Ready")),
            ToHost::Traffic { .. } => return Err(build_unexpected_message_error("Traffic")),
        }
        Ok(None)
    }

    /// Truncates `bytes` at the output limit, then records and forwards them.
    fn handle_output(
        &mut self,
        job: JobId,
        stream: OutputStream,
        guest_ns: u64,
        mut bytes: Vec<u8>,
    ) -> SessionResult {
        let admitted_bytes = self.limits.admit_output(bytes.len());
        let excess_bytes = bytes.len() - admitted_bytes;
        if excess_bytes > 0 {
            bytes.truncate(admitted_bytes);
            self.send_to_main_job(JobCommand::OutputConsumed(stream, excess_bytes))?;
        }
        if admitted_bytes > 0 || excess_bytes == 0 {
            self.recorder.record_output(stream, guest_ns, &bytes)?;
            if job == MAIN_JOB {
                self.forward_main_output(stream, bytes)?;
            } else {
                self.dispatcher.capture_output(job, stream, &bytes);
            }
        }
        if excess_bytes > 0 {
            self.stop_at_limit(LimitKind::Output)?;
        }
        Ok(())
    }

    fn forward_main_output(&mut self, stream: OutputStream, bytes: Vec<u8>) -> SessionResult {
        let Some(writers) = self.output_writers.filter(|_| !self.is_stopping()) else {
            return Ok(self.send_to_main_job(JobCommand::OutputConsumed(stream, bytes.len()))?);
        };
        let queued_bytes = self.queued_output_bytes.entry(stream).or_default();
        *queued_bytes += bytes.len();
        if *queued_bytes > STREAM_WINDOW_BYTES || bytes.is_empty() {
            return Err(build_protocol_error(
                "an `Output` message is empty or exceeds the flow control window",
            ));
        }
        writers[usize::from(stream == OutputStream::Stderr)].queue_chunk(stream, bytes);
        Ok(())
    }

    fn handle_pong(&mut self, guest_ns: u64, limits_hit: &[LimitKind]) -> SessionResult {
        self.record_limit_hits(limits_hit)?;
        let Some(sent_at) = self.outstanding_pings.pop_front() else {
            return Err(build_protocol_error(
                "unexpected `Pong` message with no outstanding `Ping`",
            ));
        };
        self.recorder.guest_probes.clock.add_sample(sent_at, guest_ns, read_host_time());
        Ok(())
    }

    fn handle_spawn_failure(&mut self, errno: i32) {
        let errno = Errno::from_raw(errno);
        warn!(%errno, "the guest cannot execute the command");
        let reason = match errno {
            Errno::ENOENT => "the sandbox has no such command, or its interpreter is missing",
            errno => errno.desc(),
        };
        let program = self.plan.command.first().map_or("", String::as_str);
        let detail = format!("cannot run `{}`: {reason}", escape_control_characters(program));
        self.forced_end = Some(RunEnd::new(EndCause::NotStarted, None, Some(detail)));
    }

    fn build_run_end(&mut self, main_job_exit: ProcessExit) -> RunEnd {
        // A sandbox's status is that of its last command.
        let exit = self.dispatcher.last_exit.unwrap_or(main_job_exit);
        info!(?exit, "the workload has ended");
        let end = self.forced_end.take().unwrap_or_else(|| {
            let limit = self.limits.first_hit;
            let detail = limit.map(|limit| self.limits.describe_hit(limit));
            RunEnd { limit, ..RunEnd::new(EndCause::Finished, None, detail) }
        });
        RunEnd { exit: Some(exit), ..end }
    }
}
