//! Dispatches the host's messages.

use std::time::Instant;

use alibi_schemas::wire::{JobCommand, MAIN_JOB, ToGuest, ToHost};
use alibi_schemas::wire_workspace::{WorkspaceRequest, WorkspaceResponse};
use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use nix::sys::wait::waitpid;

use super::state::{Supervisor, SupervisorState};
use crate::file_edits::FileEditor;
use crate::{setup, sys, transfer, workspace};

impl Supervisor<'_> {
    pub(super) fn handle_message(&mut self, message: ToGuest) -> Result<()> {
        self.forwarder.record_heartbeat();
        match message {
            ToGuest::Hello { nonce } => {
                // The relay must exit before the response, so that its stream is closed before a new
                // gateway writes to it.
                if self.state == SupervisorState::Suspended {
                    self.signal_relay(Signal::SIGKILL)?;
                    if let Some(pid) = self.relay_pid.take() {
                        waitpid(pid, None).context("cannot wait for the relay")?;
                    }
                    self.state = SupervisorState::Reconnected;
                }
                let hooks = self.forwarder.probes.hooks().to_vec();
                let guest_ns = sys::read_monotonic_ns();
                self.channel.queue_message(&ToHost::Ready { nonce, hooks, guest_ns })
            }
            ToGuest::Ping => {
                if !self.jobs.is_empty() {
                    self.report_usage()?;
                }
                let limits_hit = self.take_limit_hits()?;
                let guest_ns = sys::read_monotonic_ns();
                self.channel.queue_message(&ToHost::Pong { guest_ns, limits_hit })
            }
            ToGuest::StartPortForwarder { nonce } => {
                self.port_forwarder.start(nonce, self.channel, &self.users)
            }
            ToGuest::Sync => {
                self.is_sync_requested = true;
                Ok(())
            }
            ToGuest::Fetch(request) => {
                let response = self
                    .fetch_server
                    .handle_request(&self.root, &self.edit_layers.upper, &request)
                    .ok();
                self.channel.queue_message(&ToHost::Fetched(response))
            }
            ToGuest::SampleFiles => {
                self.capture.request_sample();
                Ok(())
            }
            ToGuest::Transfer(request) => {
                if request.write_chunk.is_some() {
                    self.capture.prepare_host_edit(self.channel)?;
                }
                let result = transfer::handle_transfer(&self.root, &request, &self.users);
                self.channel.queue_message(&ToHost::Transferred(result.map(Into::into)))
            }
            ToGuest::EditFiles { owner, edits } => {
                let Self { root, edit_layers: layers, users, .. } = self;
                FileEditor { root, layers, users, owner }.apply_edits(&edits)?;
                self.channel.queue_message(&ToHost::Transferred(Ok(Default::default())))
            }
            ToGuest::Workspace(request) => self.handle_workspace_request(&request),
            ToGuest::Setup(setup) => self.handle_setup(setup),
            ToGuest::Spawn(id, request) => self.handle_spawn(id, &request),
            // This request can race with the main job's `Finished` message.
            ToGuest::Suspend if !self.jobs.contains_key(&MAIN_JOB) => Ok(()),
            ToGuest::Suspend => {
                self.state = SupervisorState::Suspending(Instant::now());
                self.capture.request_sample();
                self.workload.unified_cgroup.set_frozen(true)
            }
            ToGuest::Resume(reseed_data) => {
                setup::apply_reseed_data(&reseed_data)?;
                if self.state == SupervisorState::Reconnected {
                    self.start_network()?;
                } else {
                    self.signal_relay(Signal::SIGCONT)?;
                }
                self.resume_workload()
            }
            ToGuest::Job(id, command) => match self.jobs.get_mut(&id) {
                Some(job) => {
                    if id == MAIN_JOB && command == JobCommand::Kill {
                        self.kill_time.get_or_insert_with(Instant::now);
                    }
                    job.handle_command(command)
                }
                // A command can race with its job's `Finished` message.
                None => Ok(()),
            },
        }
    }

    fn handle_workspace_request(&mut self, request: &WorkspaceRequest) -> Result<()> {
        let response = match request {
            WorkspaceRequest::SetFrozen(is_frozen) => {
                WorkspaceResponse::Frozen(self.forwarder.set_held(*is_frozen)?)
            }
            WorkspaceRequest::Inspect { path } => {
                WorkspaceResponse::Inspected(workspace::inspect_entry(&self.root, path))
            }
            WorkspaceRequest::Edit { path, uid, edit } => {
                self.capture.prepare_host_edit(self.channel)?;
                let host_uid = self.users.to_host_id(*uid);
                WorkspaceResponse::Edited(workspace::apply_edit(&self.root, path, host_uid, edit))
            }
        };
        self.channel.queue_message(&ToHost::Workspace(response))
    }
}
