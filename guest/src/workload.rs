//! The workload's cgroups: one with the limits, its child `jobs`, and under that one for each job.

use std::fs::File;
use std::{env, io, mem};

use alibi_schemas::{LimitKind, ResourceUsage};
use anyhow::{Context, Result};
use fs_err as fs;
use nix::fcntl::OFlag;

use crate::cgroup::{Cgroup, parse_keyed_value};

/// Excluded from the workload's memory limit, so that the supervisor can always queue records.
const RESERVED_MEMORY_BYTES: u64 = 24 << 20;
/// The kernel's default CPU bandwidth period.
const CPU_PERIOD_MICROS: u32 = 100_000;

pub struct WorkloadCgroups {
    /// Has the limits. Backpressure and checkpoints freeze this cgroup.
    pub unified_cgroup: Cgroup,
    /// The probes report the processes in its children. A user's pause freezes this cgroup.
    pub jobs: Cgroup,
    /// Each of these three is set if the host has that controller in a cgroup v1 hierarchy.
    memory_v1: Option<Cgroup>,
    pids_v1: Option<Cgroup>,
    cpu_v1: Option<Cgroup>,
    /// The counters as of the previous `take_limit_hits`.
    oom_kill_count: u64,
    denied_fork_count: u64,
    job_cgroup_count: u32,
    /// Job cgroups that can be reused once they are empty.
    free_cgroups: Vec<Cgroup>,
}

impl WorkloadCgroups {
    fn new(unified_cgroup: Cgroup) -> Result<Self> {
        Ok(Self {
            jobs: unified_cgroup.create_child("jobs")?,
            unified_cgroup,
            memory_v1: None,
            pids_v1: None,
            cpu_v1: None,
            oom_kill_count: 0,
            denied_fork_count: 0,
            job_cgroup_count: 0,
            free_cgroups: Vec::new(),
        })
    }

    pub fn create_in_vm() -> Result<Self> {
        let root = Cgroup::open("/sys/fs/cgroup")?;
        root.write_value("cgroup.subtree_control", "+memory +pids")?;
        let mut workload = Self::new(root.create_child("workload")?)?;
        let available_kib =
            parse_keyed_value(&fs::read_to_string("/proc/meminfo")?, "MemAvailable:");
        let max_bytes = (available_kib << 10).saturating_sub(RESERVED_MEMORY_BYTES);
        workload.unified_cgroup.write_value("memory.max", max_bytes)?;
        // Creating the first job's cgroup and filling the dentry cache here shortens a warm start.
        let first_cgroup = workload.acquire_job_cgroup()?;
        workload.release_job_cgroup(first_cgroup);
        for directory in ["", "jobs", "jobs/1"] {
            for file in fs::read_dir(format!("/sys/fs/cgroup/workload/{directory}"))?.flatten() {
                let _ = file.metadata();
            }
        }
        Ok(workload)
    }

    /// Opens the cgroups whose paths the run process has put in `CGROUP_*` variables.
    pub fn open_on_host(cpus: u32, memory_bytes: u64) -> Result<Self> {
        let open_cgroup = |controller| {
            env::var(format!("CGROUP_{controller}"))
                .ok()
                .map(|path| Cgroup::open(&path))
                .transpose()
        };
        let unified_cgroup = open_cgroup("unified")?.context("CGROUP_unified is not set")?;
        let mut workload = Self::new(unified_cgroup)?;
        workload.memory_v1 = open_cgroup("memory")?;
        workload.pids_v1 = open_cgroup("pids")?;
        workload.cpu_v1 = open_cgroup("cpu")?;
        workload.set_memory_limit(memory_bytes)?;
        match &workload.cpu_v1 {
            Some(cgroup) => cgroup.write_value("cpu.cfs_quota_us", cpus * CPU_PERIOD_MICROS)?,
            None => workload.unified_cgroup.write_value("cpu.max", cpus * CPU_PERIOD_MICROS)?,
        }
        Ok(workload)
    }

    /// Sets the memory limit to `max_bytes`, and disables swap.
    fn set_memory_limit(&self, max_bytes: u64) -> Result<()> {
        let (cgroup, limit_file, swap_file, swap_limit) = match &self.memory_v1 {
            Some(cgroup) => {
                (cgroup, "memory.limit_in_bytes", "memory.memsw.limit_in_bytes", max_bytes)
            }
            None => (&self.unified_cgroup, "memory.max", "memory.swap.max", 0),
        };
        cgroup.write_value(limit_file, max_bytes)?;
        // The file does not exist on a kernel without swap support.
        if cgroup.open_file(swap_file, OFlag::O_RDONLY).is_ok() {
            cgroup.write_value(swap_file, swap_limit)?;
        }
        Ok(())
    }

    /// Returns an empty cgroup. It reuses one if possible, because creating a cgroup is a large part
    /// of a short command's latency.
    pub fn acquire_job_cgroup(&mut self) -> Result<Cgroup> {
        let is_reusable = |cgroup: &Cgroup| cgroup.is_empty().unwrap_or(false);
        if let Some(index) = self.free_cgroups.iter().rposition(is_reusable) {
            return Ok(self.free_cgroups.remove(index));
        }
        self.job_cgroup_count += 1;
        self.jobs.create_child(&self.job_cgroup_count.to_string())
    }

    pub fn release_job_cgroup(&mut self, cgroup: Cgroup) {
        self.free_cgroups.push(cgroup);
    }

    /// Opens the `tasks` file of each v1 cgroup. A thread joins the cgroup by writing `0` to it.
    pub fn open_v1_task_files(&self) -> Result<Vec<File>> {
        let cgroups = [&self.memory_v1, &self.pids_v1, &self.cpu_v1].into_iter().flatten();
        let files: io::Result<_> =
            cgroups.map(|cgroup| cgroup.open_file("tasks", OFlag::O_WRONLY)).collect();
        files.context("cannot open the cgroup file tasks")
    }

    fn pids_cgroup(&self) -> &Cgroup {
        self.pids_v1.as_ref().unwrap_or(&self.unified_cgroup)
    }

    pub fn set_process_limit(&self, max_process_count: u32) -> Result<()> {
        self.pids_cgroup().write_value("pids.max", max_process_count)
    }

    pub fn read_usage(&self) -> Result<ResourceUsage> {
        let (cgroup, file_names) = match &self.memory_v1 {
            Some(cgroup) => (cgroup, ["memory.usage_in_bytes", "memory.max_usage_in_bytes"]),
            None => (&self.unified_cgroup, ["memory.current", "memory.peak"]),
        };
        // `memory.peak` does not exist before Linux 5.19.
        let [memory, peak_memory] = file_names.map(|name| {
            cgroup.read_file(name).ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0)
        });
        let cpu_micros = self.unified_cgroup.read_counter("cpu.stat", "usage_usec")?;
        Ok(ResourceUsage { cpu_micros, memory, peak_memory: peak_memory.max(memory) })
    }

    /// Returns the limits that were hit since the previous call. After a denied fork, the process
    /// limit is reported for as long as the process count stays at that limit.
    pub fn take_limit_hits(&mut self) -> Result<Vec<LimitKind>> {
        let oom_kill_count = match &self.memory_v1 {
            Some(cgroup) => cgroup.read_counter("memory.oom_control", "oom_kill")?,
            None => self.unified_cgroup.read_counter("memory.events", "oom_kill")?,
        };
        let denied_fork_count = self.pids_cgroup().read_counter("pids.events", "max")?;
        let mut limits = Vec::new();
        if oom_kill_count > mem::replace(&mut self.oom_kill_count, oom_kill_count) {
            limits.push(LimitKind::Memory);
        }
        if denied_fork_count > mem::replace(&mut self.denied_fork_count, denied_fork_count)
            || denied_fork_count > 0 && self.is_at_process_limit()?
        {
            limits.push(LimitKind::Processes);
        }
        Ok(limits)
    }

    fn is_at_process_limit(&self) -> Result<bool> {
        let cgroup = self.pids_cgroup();
        Ok(cgroup.read_file("pids.current")? == cgroup.read_file("pids.max")?)
    }
}
