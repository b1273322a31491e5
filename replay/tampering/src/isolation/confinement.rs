//! Reduces a forked child to computing in its own memory and writing to one pipe.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::os::fd::RawFd;

use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, getppid};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, TargetArch,
};

/// When glibc shrinks a heap, it calls `madvise` and opens `/proc/sys/vm/overcommit_memory`. It tolerates an error
/// from both, so they fail instead of killing the process.
const FAILING_SYSCALLS: [libc::c_long; 2] = [libc::SYS_openat, libc::SYS_madvise];

#[derive(Clone, Copy)]
pub(super) struct ResourceLimits {
    pub cpu_seconds: u64,
    /// Address space in addition to what the child inherits.
    pub memory_bytes: u64,
}

/// Irreversibly confines the calling process, which must be a single-threaded child of `parent_pid`.
///
/// # Safety
///
/// Afterwards the caller must not use or drop a shared memory mapping, or any descriptor but `output_fd`.
#[expect(unsafe_code)]
pub(super) unsafe fn confine_process(
    parent_pid: Pid,
    output_fd: RawFd,
    limits: ResourceLimits,
) -> io::Result<()> {
    // The parent's signal handlers must not run here. A fault still kills the process when its signal is blocked.
    SigSet::all().thread_block()?;
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    if getppid() != parent_pid {
        return Err(io::Error::other("parent process exited before PR_SET_PDEATHSIG"));
    }
    let kept_fd = output_fd.cast_unsigned();
    for fds in [0..kept_fd, kept_fd + 1..u32::MAX].into_iter().filter(|fds| !fds.is_empty()) {
        // SAFETY: the caller does not use these descriptors again.
        if unsafe { libc::syscall(libc::SYS_close_range, fds.start, fds.end - 1, 0) } != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    let mut inherited_bytes = 0;
    for line in String::from_utf8_lossy(&std::fs::read("/proc/self/maps")?).lines() {
        let (addresses, is_shared) = parse_mapping(line).ok_or(io::ErrorKind::InvalidData)?;
        if !is_shared {
            inherited_bytes += addresses.len() as u64;
            continue;
        }
        // A write to a shared mapping would reach the parent or a file without a system call.
        // SAFETY: the caller does not use shared mappings again.
        if unsafe { libc::munmap(addresses.start as *mut libc::c_void, addresses.len()) } != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    // Unlike RLIMIT_CORE, this also applies when `core_pattern` is a pipe.
    prctl::set_dumpable(false)?;
    lower_limit(Resource::RLIMIT_AS, inherited_bytes + limits.memory_bytes)?;
    lower_limit(Resource::RLIMIT_CPU, limits.cpu_seconds)?;
    for filter in build_filters(output_fd).map_err(io::Error::other)? {
        seccompiler::apply_filter(&filter).map_err(io::Error::other)?;
    }
    Ok(())
}

/// Returns the address range of a `line` of `/proc/self/maps`, and whether the mapping is shared.
fn parse_mapping(line: &str) -> Option<(Range<usize>, bool)> {
    let mut fields = line.split(' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let addresses = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
    Some((addresses, fields.next()?.ends_with('s')))
}

fn lower_limit(resource: Resource, limit: u64) -> nix::Result<()> {
    let limit = limit.min(getrlimit(resource)?.1);
    setrlimit(resource, limit, limit)
}

/// Returns the filters in installation order. The kernel applies the strictest of their actions.
fn build_filters(output_fd: RawFd) -> Result<[BpfProgram; 2], BackendError> {
    let architecture = TargetArch::try_from(std::env::consts::ARCH)?;
    let match_argument = |index, operator, value| {
        let condition = SeccompCondition::new(index, SeccompCmpArgLen::Dword, operator, value)?;
        SeccompRule::new(vec![condition]).map(|rule| vec![rule])
    };
    let not_executable = match_argument(2, SeccompCmpOp::MaskedEq(libc::PROT_EXEC as u64), 0)?;
    let failing_rules = BTreeMap::from(FAILING_SYSCALLS.map(|number| (number, Vec::new())));
    let mut allowed_rules = failing_rules.clone();
    allowed_rules.extend([
        (libc::SYS_brk, Vec::new()),
        (libc::SYS_mmap, not_executable.clone()),
        (libc::SYS_mprotect, not_executable),
        (libc::SYS_mremap, Vec::new()),
        (libc::SYS_munmap, Vec::new()),
        (libc::SYS_write, match_argument(0, SeccompCmpOp::Eq, output_fd as u64)?),
        (libc::SYS_exit_group, Vec::new()),
    ]);
    let access_denied = SeccompAction::Errno(libc::EACCES as u32);
    Ok([
        SeccompFilter::new(failing_rules, SeccompAction::Allow, access_denied, architecture)?
            .try_into()?,
        SeccompFilter::new(
            allowed_rules,
            SeccompAction::KillProcess,
            SeccompAction::Allow,
            architecture,
        )?
        .try_into()?,
    ])
}
