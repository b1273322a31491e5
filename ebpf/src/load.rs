//! Loads and attaches the probes, and reads their maps.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use aya::maps::{Array, HashMap, MapData, MapError, RingBuf};
use aya::programs::{ProbeKind, Program, ProgramError};
use aya::{Btf, BtfError, Ebpf, EbpfError, EbpfLoader, VerifierLogLevel};

use crate::kprobes::Tracefs;
use crate::layout::{
    COUNTER_LOST_RECORDS, COUNTER_RECEIVED_BYTES, COUNTER_SENT_BYTES, SYSCALL_TABLE_LENGTH,
};
use crate::output::list_data_utility_keys;
use crate::probe_set::{ProbeSet, parse_program_name};
use crate::scope::ProbeScope;
use crate::skips::SkipCounter;
use crate::syscall_table::build_syscall_table;

/// The tracepoints of `resolved.h`, which older kernels lack.
const OPTIONAL_TRACEPOINTS: [&str; 2] = ["fsnotify", "inode_set_ctime_to_ts"];

/// A failure to load, attach or read the probes.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot read the kernel's type information (BTF)")]
    Btf(#[from] BtfError),
    #[error("cannot create the probes' BPF maps")]
    Object(#[from] EbpfError),
    #[error("cannot load or attach the probe {hook}")]
    Hook { hook: String, source: ProgramError },
    #[error("cannot access a BPF map of the probes")]
    Map(#[from] MapError),
    #[error("cannot access a /proc or /sys file for the probes")]
    Io(#[from] std::io::Error),
    #[error("the probes were built without `{0}`")]
    MissingItem(String),
}

/// Attached probes. Dropping this detaches them.
pub struct AttachedProbes {
    scope: ProbeScope,
    ring: RingBuf<MapData>,
    counters: Array<MapData, u64>,
    reported_lost_count: u64,
    skip_count: u64,
    skip_counter: SkipCounter,
    syscall_table: Array<MapData, [u64; SYSCALL_TABLE_LENGTH]>,
    hooks: Vec<String>,
    _programs: Ebpf,
    _kprobe_events: Vec<OwnedFd>,
}

/// Returns the perf event of a kprobe. `program` owns the link of every other type.
fn attach_program(
    program: &mut Program,
    target: &str,
    btf: &Btf,
    tracefs: Option<&Tracefs>,
) -> Result<Option<OwnedFd>, ProgramError> {
    match (program, tracefs) {
        (Program::FEntry(program), _) => {
            program.load(target, btf)?;
            program.attach()?;
        }
        (Program::FExit(program), _) => {
            program.load(target, btf)?;
            program.attach()?;
        }
        (Program::BtfTracePoint(program), _) => {
            program.load(target, btf)?;
            program.attach()?;
        }
        (Program::TracePoint(program), _) => {
            let category = if target == "sys_exit" { "raw_syscalls" } else { "sched" };
            program.load()?;
            program.attach(category, target)?;
        }
        (Program::KProbe(program), Some(tracefs)) => {
            let is_return = matches!(program.kind(), ProbeKind::Return);
            program.load()?;
            return Ok(Some(tracefs.attach_kprobe(program.fd()?.as_fd(), target, is_return)?));
        }
        _ => return Err(ProgramError::UnexpectedProgramType),
    }
    Ok(None)
}

impl AttachedProbes {
    /// Reports the processes in the children of the cgroup whose directory has the inode number
    /// `cgroup_id`.
    pub fn attach(scope: ProbeScope, cgroup_id: u64) -> Result<Self, LoadError> {
        let btf = Btf::from_sys_fs()?;
        let attach_set = |set| Self::attach_probe_set(set, &btf, scope, cgroup_id);
        let has_trampoline_targets = || ProbeSet::Trampolines.matches_kernel(&btf);
        match scope {
            ProbeScope::Guest if has_trampoline_targets() => attach_set(ProbeSet::Trampolines),
            ProbeScope::Guest => attach_set(ProbeSet::Kprobes),
            ProbeScope::Host { .. } if has_trampoline_targets() => {
                attach_set(ProbeSet::Trampolines).or_else(|_| attach_set(ProbeSet::Tracepoints))
            }
            ProbeScope::Host { .. } | ProbeScope::Vmm => attach_set(ProbeSet::Tracepoints),
        }
    }

    fn attach_probe_set(
        set: ProbeSet,
        btf: &Btf,
        scope: ProbeScope,
        cgroup_id: u64,
    ) -> Result<Self, LoadError> {
        let is_vmm = u8::from(scope == ProbeScope::Vmm);
        let mut programs = EbpfLoader::new()
            .btf(btf)
            .verifier_log_level(VerifierLogLevel::DEBUG)
            .map_max_entries("ring", scope.ring_bytes())
            .override_global("ring_shared_bytes", &u64::from(scope.ring_bytes() / 4 * 3), true)
            .override_global("workload_cgroup", &cgroup_id, true)
            .override_global("uses_namespace_pids", &u8::from(scope != ProbeScope::Guest), true)
            .override_global("requires_no_new_privs", &is_vmm, true)
            .override_global("counts_traffic", &is_vmm, false)
            .load(set.object_bytes())?;

        if let Some(map) = programs.map_mut("data_utilities") {
            let mut data_utilities = HashMap::try_from(map)?;
            for key in list_data_utility_keys() {
                data_utilities.insert(&key, &0_u8, 0)?;
            }
        }

        let tracefs = (set == ProbeSet::Kprobes).then(Tracefs::mount).transpose()?;
        let mut hooks = Vec::new();
        let mut kprobe_events = Vec::new();
        let mut skip_counter = SkipCounter::default();
        for (name, program) in programs.programs_mut() {
            let make_missing_error = || LoadError::MissingItem(format!("a hook for {name}"));
            let (attach_type, target) = parse_program_name(name).ok_or_else(make_missing_error)?;
            let is_optional = OPTIONAL_TRACEPOINTS.contains(&target);
            if is_optional && scope == ProbeScope::Vmm {
                continue;
            }
            let hook = format!("{attach_type}/{target}");
            match attach_program(program, target, btf, tracefs.as_ref()) {
                Ok(event) => kprobe_events.extend(event),
                Err(ProgramError::Btf(_)) if is_optional => continue,
                Err(source) => return Err(LoadError::Hook { hook, source }),
            }
            skip_counter.add_program(program.fd().map_err(|_| make_missing_error())?.as_fd())?;
            hooks.push(hook);
        }
        skip_counter.kprobe_profile = tracefs.as_ref().map(Tracefs::open_profile).transpose()?;
        hooks.sort();

        let mut take_map =
            |name: &str| programs.take_map(name).ok_or(LoadError::MissingItem(name.into()));
        let mut probes = Self {
            scope,
            ring: take_map("ring")?.try_into()?,
            counters: take_map("counters")?.try_into()?,
            syscall_table: take_map("syscall_table")?.try_into()?,
            reported_lost_count: 0,
            skip_count: 0,
            skip_counter,
            hooks,
            _programs: programs,
            _kprobe_events: kprobe_events,
        };
        probes.load_syscall_table(false)?;
        Ok(probes)
    }

    /// Selects whether to record every system call, or only those that `syscall_events` classifies.
    pub fn load_syscall_table(&mut self, records_all_syscalls: bool) -> Result<(), MapError> {
        self.syscall_table.set(
            0,
            &build_syscall_table(self.scope, records_all_syscalls).map(bytemuck::cast),
            0,
        )
    }

    /// The sorted names of the attached probes, as `TYPE/TARGET`.
    pub fn hooks(&self) -> &[String] {
        &self.hooks
    }

    /// Appends complete records to `output` until it has at least `target_bytes` bytes, and passes
    /// each to `visit_record`. Returns true if the ring buffer became empty.
    pub fn read_records(
        &mut self,
        output: &mut Vec<u8>,
        target_bytes: usize,
        mut visit_record: impl FnMut(&[u8]),
    ) -> bool {
        while output.len() < target_bytes {
            match self.ring.next() {
                Some(record) => {
                    visit_record(&record);
                    output.extend_from_slice(&record);
                }
                None => return true,
            }
        }
        false
    }

    /// Returns the number of records lost since the previous call. It includes the skipped probes as
    /// of the last [`update_skip_count`](Self::update_skip_count).
    pub fn take_lost_count(&mut self) -> Result<u64, LoadError> {
        let total = self.counters.get(&COUNTER_LOST_RECORDS, 0)? + self.skip_count;
        Ok(total - std::mem::replace(&mut self.reported_lost_count, total))
    }

    /// While a probe is preempted, the kernel skips that probe on that CPU. Each skip counts as a lost
    /// record, although it may have been for a process outside the workload.
    pub fn update_skip_count(&mut self) -> Result<(), LoadError> {
        self.skip_count = self.skip_counter.read_total()?;
        Ok(())
    }

    /// Returns the numbers of bytes that a VMM has sent and received through sockets.
    pub fn read_traffic_bytes(&self) -> Result<(u64, u64), MapError> {
        Ok((
            self.counters.get(&COUNTER_SENT_BYTES, 0)?,
            self.counters.get(&COUNTER_RECEIVED_BYTES, 0)?,
        ))
    }
}

/// The descriptor is readable when the ring buffer has a record.
impl AsFd for AttachedProbes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}
