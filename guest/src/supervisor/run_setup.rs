//! Applies the host's `Setup` message to a new sandbox or to a clone.

use std::mem;

use alibi_schemas::wire::GuestSetup;
use anyhow::{Context, Result};

use super::state::{Supervisor, attach_redirect};
use crate::confinement::Confinement;
use crate::{network, setup, sudo};

impl Supervisor<'_> {
    /// A supervisor that is suspended when it receives `Setup` is the clone of a checkpoint.
    pub(super) fn handle_setup(&mut self, setup: GuestSetup) -> Result<()> {
        let is_clone = self.is_suspended();
        setup::apply_run_identity(&setup, self.scope, &self.root, &self.users)?;
        if is_clone {
            self.reset_for_clone()?;
        } else {
            self.confine_sandbox(&setup)?;
        }
        self.has_gateway = setup.has_gateway;
        self.start_network().context("cannot set up the network")?;
        for message in self.capture.preloaded_messages.drain(..) {
            self.channel.queue_message(&message)?;
        }
        if setup.records_all_syscalls && !is_clone {
            self.forwarder.probes.load_syscall_table(true)?;
        }
        self.capture.start_run(&setup, is_clone).context("cannot remove the fanotify marks")?;
        self.traces.set_patterns(setup.traces, setup.discovers_traces);
        if setup.inherits_traces {
            self.traces.inherit_existing_files().context("cannot read the checkpoint's traces")?;
        }
        self.workload.set_process_limit(setup.max_processes)?;
        self.channel.may_reconnect = false;
        if is_clone {
            self.resume_workload()?;
        }
        Ok(())
    }

    fn confine_sandbox(&mut self, setup: &GuestSetup) -> Result<()> {
        setup::chown_writable_directories(setup, &self.users)?;
        if setup.allows_sudo {
            sudo::prepare_sandbox(&self.root, &self.users).context("cannot set up sudo")?;
            self.capture.watch_image_programs().context("cannot remove the fanotify marks")?;
        }
        let confinement = Confinement::apply_mounts(setup, self.scope, &self.hidden_root)?;
        for mount in confinement.mounts() {
            let result = self.capture.watch_mount(mount);
            result.with_context(|| format!("cannot watch {} for written files", mount.path))?;
        }
        self.confinement = Some(confinement);
        Ok(())
    }

    fn reset_for_clone(&mut self) -> Result<()> {
        setup::override_boot_id().context("cannot set the boot id")?;
        self.port_forwarder.stop()?;
        self.traces.mark_as_inherited();
        // The user may have paused the run from which the checkpoint was taken.
        self.workload.jobs.set_frozen(false)?;
        for job in mem::take(&mut self.jobs).into_values() {
            self.background_job.adopt_job(job, &mut self.workload);
        }
        Ok(())
    }

    pub(super) fn start_network(&mut self) -> Result<()> {
        if !self.has_gateway {
            return self.channel.discard_relay_stream();
        }
        let redirect = match &mut self.redirect {
            Some(redirect) => redirect,
            unattached => unattached.insert(attach_redirect(self.scope, &self.workload)?),
        };
        let gateway_stream = self.channel.open_relay_stream()?;
        self.relay_pid = Some(network::start_relay(redirect, gateway_stream, &self.users)?);
        Ok(())
    }
}
