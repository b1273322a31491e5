//! The system calls that a VMM may make. Other calls fail with ENOSYS, so that libc falls back to an
//! older call. Each VMM installs a stricter filter of its own after it has started.
//!
//! No allowed call can access the network or another process, or change a file's owner, mode or
//! timestamps.

use std::collections::BTreeMap;

use libc::*;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, TargetArch,
};

#[rustfmt::skip]
const ALLOWED_SYSCALLS: &[c_long] = &[
    // Descriptors.
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev,
    SYS_preadv2, SYS_pwritev2, SYS_lseek, SYS_close, SYS_close_range, SYS_dup, SYS_dup2, SYS_dup3,
    SYS_fcntl, SYS_ioctl, SYS_fsync, SYS_fdatasync, SYS_ftruncate, SYS_fallocate, SYS_fadvise64,
    SYS_pipe, SYS_pipe2, SYS_eventfd2, SYS_signalfd4, SYS_memfd_create,
    // Files. The jail restricts the paths.
    SYS_open, SYS_openat, SYS_stat, SYS_fstat, SYS_lstat, SYS_newfstatat, SYS_statx, SYS_statfs,
    SYS_fstatfs, SYS_access, SYS_faccessat, SYS_faccessat2, SYS_readlink, SYS_readlinkat,
    SYS_getdents64, SYS_getcwd, SYS_umask,
    // Listening and inherited Unix sockets.
    SYS_bind, SYS_listen, SYS_accept, SYS_accept4, SYS_recvfrom, SYS_recvmsg, SYS_sendto,
    SYS_sendmsg, SYS_shutdown, SYS_getsockname, SYS_getpeername, SYS_getsockopt, SYS_setsockopt,
    // Memory.
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_mincore, SYS_msync,
    SYS_membarrier,
    // Waiting and time.
    SYS_futex, SYS_poll, SYS_ppoll, SYS_select, SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl,
    SYS_epoll_wait, SYS_epoll_pwait, SYS_nanosleep, SYS_clock_nanosleep, SYS_clock_gettime,
    SYS_clock_getres, SYS_gettimeofday, SYS_timerfd_create, SYS_timerfd_settime, SYS_timerfd_gettime,
    SYS_sched_yield, SYS_restart_syscall,
    // The calling process and its threads.
    SYS_execve, SYS_exit, SYS_exit_group, SYS_arch_prctl, SYS_prctl, SYS_seccomp, SYS_rseq,
    SYS_set_tid_address, SYS_set_robust_list, SYS_rt_sigaction, SYS_rt_sigprocmask,
    SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigtimedwait, SYS_rt_sigsuspend, SYS_sigaltstack,
    SYS_tgkill, SYS_tkill, SYS_getpid, SYS_getppid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid,
    SYS_getegid, SYS_getrlimit, SYS_getrusage, SYS_sched_getaffinity, SYS_getrandom, SYS_uname,
    SYS_sysinfo,
];

/// Makes `openat` with the flags `O_RDWR` return descriptor 0 without opening a file.
pub fn build_open_redirect_filter() -> Result<BpfProgram, BackendError> {
    let flags = SeccompCondition::new(2, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, O_RDWR as u64)?;
    let rules = [(SYS_openat, vec![SeccompRule::new(vec![flags])?])].into();
    SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(0), TargetArch::x86_64)?
        .try_into()
}

/// Without `may_fork`, `clone` can only create threads.
pub fn build_allowlist_filter(may_fork: bool) -> Result<BpfProgram, BackendError> {
    let match_masked = |argument_index, mask: c_int, value: c_int| {
        SeccompCondition::new(
            argument_index,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::MaskedEq(mask as u64),
            value as u64,
        )
    };
    // A datagram socket could send to any address without connecting.
    let match_unix_stream = || {
        SeccompRule::new(vec![
            match_masked(0, 0xffff, AF_UNIX)?,
            match_masked(1, 0xf, SOCK_STREAM)?,
        ])
    };
    let required_flags = if may_fork { 0 } else { CLONE_THREAD };

    let mut rules: BTreeMap<_, _> =
        ALLOWED_SYSCALLS.iter().map(|number| (*number, Vec::new())).collect();
    rules.extend([
        (SYS_socket, vec![match_unix_stream()?]),
        (SYS_socketpair, vec![match_unix_stream()?]),
        (
            SYS_clone,
            vec![SeccompRule::new(vec![match_masked(
                0,
                required_flags | CLONE_NEWUSER,
                required_flags,
            )?])?],
        ),
        (SYS_prlimit64, vec![SeccompRule::new(vec![match_masked(0, c_int::MAX, 0)?])?]),
    ]);
    if may_fork {
        rules.extend([(SYS_vfork, Vec::new()), (SYS_wait4, Vec::new())]);
    }
    SeccompFilter::new(
        rules,
        SeccompAction::Errno(ENOSYS as u32),
        SeccompAction::Allow,
        TargetArch::x86_64,
    )?
    .try_into()
}
