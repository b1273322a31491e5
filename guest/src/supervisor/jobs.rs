//! Spawns and reaps jobs, and reports their resource usage.

use std::mem;

use alibi_schemas::wire::{FIRST_USER_JOB, JobId, MAIN_JOB, SpawnRequest, ToHost};
use alibi_schemas::{LimitKind, ProcessExit};
use anyhow::{Context, Result, ensure};
use nix::errno::Errno;

use super::state::Supervisor;
use crate::job::Job;
use crate::spawn::ConfinementConfig;
use crate::sys;

impl Supervisor<'_> {
    pub(super) fn handle_spawn(&mut self, id: JobId, request: &SpawnRequest) -> Result<()> {
        let confinement = ConfinementConfig {
            cgroup_task_files: self.workload.open_v1_task_files()?,
            users: &self.users,
            rules: self.confinement.as_ref().context("received Spawn before Setup")?,
            has_private_terminal: id >= FIRST_USER_JOB && request.terminal.is_some(),
        };
        let earliest_start_ns = sys::read_monotonic_ns();
        match Job::spawn(id, request, &mut self.workload, &confinement) {
            Ok(job) => {
                if let Some(pid) = job.leader_pid().filter(|_| id >= FIRST_USER_JOB) {
                    let start_ns = earliest_start_ns..=sys::read_monotonic_ns();
                    self.channel.queue_message(&ToHost::Spawned { pid, start_ns })?;
                }
                self.jobs.insert(id, job);
            }
            // A sandbox that is at its process or memory limit can still serve other requests.
            Err(error) if id != MAIN_JOB => {
                let errno = error.downcast_ref().map_or(libc::EAGAIN, |errno: &Errno| *errno as _);
                self.channel.queue_message(&ToHost::NotStarted { job: id, errno })?;
                let limits_hit = self.take_limit_hits()?;
                let exit = ProcessExit::Code(126);
                self.channel.queue_message(&ToHost::Finished { job: id, exit, limits_hit })?;
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub(super) fn reap_children(&mut self) -> Result<()> {
        if self.child_signals.read_signal().context("cannot read the signalfd")?.is_none() {
            return Ok(());
        }
        while let Some((pid, wait_status)) = sys::reap_child() {
            if self.relay_pid == Some(pid) {
                self.relay_pid = None;
                ensure!(
                    wait_status == 0,
                    "the network relay exited with wait status {wait_status}"
                );
            }
            self.port_forwarder.handle_child_exit(pid, self.channel)?;
            ensure!(
                pid != self.syncer.pid,
                "cannot write to the scratch drive; the disk that holds alibi's cache may be full"
            );
            for job in self.jobs.values_mut() {
                job.handle_child_exit(pid, wait_status, self.channel)?;
            }
        }
        Ok(())
    }

    pub(super) fn list_terminated_jobs(&self) -> Result<Vec<JobId>> {
        let mut ids = Vec::new();
        for (id, job) in &self.jobs {
            if job.has_terminated()? {
                ids.push(*id);
            }
        }
        Ok(ids)
    }

    pub(super) fn finish_job(&mut self, id: JobId) -> Result<()> {
        let job = self.jobs.remove(&id).with_context(|| format!("job {id} does not exist"))?;
        let exit = job.exit.with_context(|| format!("job {id} has not exited"))?;
        self.background_job.adopt_job(job, &mut self.workload);
        self.forwarder.report_all_losses(self.channel)?;
        // The usage of any other job is reported with the next heartbeat.
        if id == MAIN_JOB {
            self.report_usage()?;
        } else if id < FIRST_USER_JOB {
            self.capture.request_sample();
        }
        let limits_hit = self.take_limit_hits()?;
        self.channel.queue_message(&ToHost::Finished { job: id, exit, limits_hit })
    }

    /// Sends the usage only if it has changed, so that the record of an idle sandbox does not grow.
    pub(super) fn report_usage(&mut self) -> Result<()> {
        let usage = self.workload.read_usage()?;
        if mem::replace(&mut self.reported_usage, usage) != usage {
            self.channel.queue_message(&ToHost::Usage(usage))?;
        }
        Ok(())
    }

    /// Returns the limits that were hit since the previous call.
    pub(super) fn take_limit_hits(&mut self) -> Result<Vec<LimitKind>> {
        let is_full = self.capture.disk.take_limit_hit(&self.root);
        let mut limits = self.workload.take_limit_hits()?;
        if is_full {
            limits.push(LimitKind::Disk);
        }
        Ok(limits)
    }
}
