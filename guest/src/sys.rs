//! System calls that have no safe wrapper. This file has all of the supervisor's `unsafe` code.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use alibi_ebpf::ProbeScope;
use alibi_schemas::WindowSize;
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::fanotify::FanotifyEvent;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::time::ClockId;
use nix::unistd::Pid;
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

/// A random value that `execve` must have in its unused fourth argument. The exec erases it from
/// the process's memory, and the workload cannot read the seccomp filter that contains it.
#[derive(Clone, Copy, Default)]
pub struct ExecKey(pub u64);

/// Reads the clock that the probes use for their timestamps.
pub fn read_monotonic_ns() -> u64 {
    let now = ClockId::CLOCK_MONOTONIC.now().map(std::time::Duration::from);
    now.unwrap_or_default().as_nanos() as u64
}

/// Forks directly into `cgroup`, and returns `None` in the child. Moving the child afterwards would
/// hide its fork from the probes, and wait for an RCU grace period.
pub fn fork_into_cgroup(cgroup: BorrowedFd<'_>) -> nix::Result<Option<Pid>> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    clone_process(CLONE_INTO_CGROUP, cgroup.as_raw_fd() as u64)
}

pub fn fork_process() -> nix::Result<Option<Pid>> {
    clone_process(0, 0)
}

/// Only for a forked child that never returns to the code that owns the other descriptors.
pub fn close_all_except(kept_fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    let entries = std::fs::read_dir("/proc/self/fd")?.flatten();
    let open_fds: Vec<i32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open_fds {
        if !kept_fds.iter().any(|kept_fd| kept_fd.as_raw_fd() == fd) {
            // SAFETY: the caller never returns to the owner of `fd`, so it is not used or closed again.
            unsafe { libc::close(fd) };
        }
    }
    Ok(())
}

/// Duplicates a descriptor that the run process passed to the supervisor, which never closes it.
pub fn duplicate_inherited_fd(fd: u16) -> io::Result<OwnedFd> {
    // SAFETY: `fd` is not -1, and no value in this process owns it, so it stays open.
    unsafe { BorrowedFd::borrow_raw(fd.into()) }.try_clone_to_owned()
}

pub fn fork_into_user_namespace() -> nix::Result<Option<Pid>> {
    clone_process(libc::CLONE_NEWUSER as u64, 0)
}

fn clone_process(flags: u64, cgroup_fd: u64) -> nix::Result<Option<Pid>> {
    // SAFETY: every field is an integer, for which zero is valid.
    let mut arguments: libc::clone_args = unsafe { std::mem::zeroed() };
    arguments.flags = flags;
    arguments.exit_signal = libc::SIGCHLD as u64;
    arguments.cgroup = cgroup_fd;
    // SAFETY: without CLONE_VM this is a fork, and the supervisor has one thread, so the child
    // inherits no held lock.
    let pid =
        unsafe { libc::syscall(libc::SYS_clone3, &raw mut arguments, size_of_val(&arguments)) };
    Errno::result(pid).map(|pid| (pid != 0).then(|| Pid::from_raw(pid as i32)))
}

/// Calls `execve` with `key` as a fourth argument. It returns only on failure.
pub fn execute_program(
    program: &CStr,
    argv: &[CString],
    env: &[CString],
    key: ExecKey,
) -> io::Error {
    let to_pointer_array = |strings: &[CString]| -> Vec<_> {
        strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
    };
    let argv = to_pointer_array(argv);
    let env = to_pointer_array(env);
    // SAFETY: the default action runs no code of this process. Both arrays end in a null pointer,
    // and their strings outlive the call.
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        libc::syscall(libc::SYS_execve, program.as_ptr(), argv.as_ptr(), env.as_ptr(), key.0);
    }
    io::Error::last_os_error()
}

/// Calls `io_uring_setup` with invalid arguments. The errno is EPERM if seccomp denies the call.
pub fn probe_io_uring() -> Errno {
    // SAFETY: the kernel rejects the null pointer with EFAULT.
    unsafe { libc::syscall(libc::SYS_io_uring_setup, 0usize, 0usize) };
    Errno::last()
}

/// Unlike `seccompiler::apply_filter`, this does not set no_new_privs, which would disable `sudo`.
pub fn install_seccomp_filter(program: &[seccompiler::sock_filter]) -> nix::Result<()> {
    set_seccomp_filter(program, 0).map(drop)
}

/// Installs `program`, and returns the descriptor that receives its notifications.
pub fn install_seccomp_listener(program: &[seccompiler::sock_filter]) -> nix::Result<OwnedFd> {
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let raw_fd = set_seccomp_filter(program, flags)?;
    // SAFETY: the syscall succeeded, so `raw_fd` is open and has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(raw_fd as i32) })
}

fn set_seccomp_filter(
    program: &[seccompiler::sock_filter],
    flags: libc::c_ulong,
) -> nix::Result<libc::c_long> {
    let header =
        libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut().cast() };
    // SAFETY: both `sock_filter` types have the kernel's layout, and the kernel only copies `program`.
    let result = unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const header)
    };
    Errno::result(result)
}

/// Blocks unless `listener` is readable.
pub fn receive_seccomp_notification(listener: BorrowedFd<'_>) -> nix::Result<libc::seccomp_notif> {
    const SECCOMP_IOCTL_NOTIF_RECV: libc::Ioctl = 0xc050_2100;
    // SAFETY: every field is an integer, for which zero is valid.
    let mut notification: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: the request writes a `seccomp_notif`, and the pointer is valid for writes.
    unsafe {
        call_ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, (&raw mut notification).cast_const())
    }?;
    Ok(notification)
}

/// Lets the kernel execute the system call that notification `id` has blocked.
pub fn continue_notified_call(listener: BorrowedFd<'_>, id: u64) -> nix::Result<()> {
    const SECCOMP_IOCTL_NOTIF_SEND: libc::Ioctl = 0xc018_2101;
    let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
    let response = libc::seccomp_notif_resp { id, val: 0, error: 0, flags };
    // SAFETY: the request reads a `seccomp_notif_resp`.
    unsafe { call_ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &raw const response) }
}

/// Takes over the descriptor of `event`, which nix only lends. A response must name that descriptor.
pub fn take_event_file(event: FanotifyEvent) -> Option<File> {
    let raw_fd = event.fd()?.as_raw_fd();
    std::mem::forget(event);
    // SAFETY: `raw_fd` is open, and its only owner has been forgotten.
    Some(unsafe { File::from_raw_fd(raw_fd) })
}

/// Removes `capability` from the bounding set. Fails with EINVAL if the kernel does not define it.
pub fn drop_bounding_capability(capability: u32) -> nix::Result<()> {
    // SAFETY: every argument is an integer.
    Errno::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, libc::c_ulong::from(capability)) })
        .map(drop)
}

pub fn restore_default_action(signal: libc::c_int) {
    // SAFETY: the default action runs no code of this process.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// Terminates a forked child without running the parent's exit handlers.
pub fn exit_child(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Stops the workload from inheriting the descriptors and ignored signals that alibi inherited.
pub fn reset_inherited_state() -> nix::Result<()> {
    // libc's `sigaction` wrapper rejects the signals that libc reserves, so this is the raw call.
    for signal in (1..=64).filter(|signal| *signal != libc::SIGPIPE) {
        let action = [0u64; 4];
        // SAFETY: `action` is a zeroed kernel `sigaction`, which is SIG_DFL and installs no handler.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, action.as_ptr(), 0usize, 8usize) };
    }
    // SAFETY: the call only sets FD_CLOEXEC, and closes no descriptor before an exec.
    Errno::result(unsafe { libc::close_range(3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC as i32) })
        .map(drop)
}

/// Returns free heap memory to the kernel. Loading the probes leaves several megabytes of it.
pub fn release_memory() {
    // SAFETY: `malloc_trim` has no preconditions.
    unsafe { libc::malloc_trim(0) };
}

/// Returns the path and a descriptor of a loop device for `file`. The device is detached once it is
/// neither open nor mounted.
pub fn attach_loop_device(file: &File) -> io::Result<(String, File)> {
    const LOOP_CTL_GET_FREE: libc::Ioctl = 0x4c82;
    const LOOP_CONFIGURE: libc::Ioctl = 0x4c0a;
    const LO_FLAGS_AUTOCLEAR: u32 = 4;
    // A `loop_config`: the descriptor comes first, and the flags are at byte 60.
    let mut config = [0u32; 76];
    config[0] = file.as_raw_fd() as u32;
    config[15] = LO_FLAGS_AUTOCLEAR;
    let control = fs_err::File::open("/dev/loop-control")?;
    loop {
        // SAFETY: LOOP_CTL_GET_FREE takes no argument.
        let number = Errno::result(unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE) })?;
        let path = format!("/dev/loop{number}");
        let result = File::options().read(true).write(true).open(&path).and_then(|device| {
            // SAFETY: LOOP_CONFIGURE reads a `loop_config`.
            unsafe { call_ioctl(&device, LOOP_CONFIGURE, &raw const config) }?;
            Ok(device)
        });
        match result {
            // Another process has claimed the device, or its previous user is still detaching it.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EBUSY | libc::ENXIO)) => {}
            result => return Ok((path, result?)),
        }
    }
}

/// Mounts a clone of the mount at `mount_point` over it, with its ids mapped through `user_namespace`.
pub fn create_idmapped_mount(mount_point: &str, user_namespace: BorrowedFd<'_>) -> io::Result<()> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let cloned_mount = open_tree(CWD, mount_point, flags)?;
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_IDMAP,
        attr_clr: 0,
        propagation: 0,
        userns_fd: user_namespace.as_raw_fd() as u64,
    };
    // SAFETY: the path and `attributes` outlive the call, and the size is that of `attributes`.
    Errno::result(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            cloned_mount.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH,
            &raw const attributes,
            size_of_val(&attributes),
        )
    })?;
    Ok(move_mount(cloned_mount, "", CWD, mount_point, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

/// Returns a detached clone of the mount at `directory`. The kernel reports the paths of its files
/// relative to `directory`.
pub fn clone_mount(directory: &File) -> io::Result<File> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    Ok(open_tree(directory, ".", flags)?.into())
}

/// Reaps one terminated child, and returns its pid and wait status. nix's `waitpid` returns an error,
/// and discards the pid, if a real-time signal killed the child.
pub fn reap_child() -> Option<(Pid, i32)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let pid = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) };
    (pid > 0).then(|| (Pid::from_raw(pid), status))
}

/// Sets MADV_DONTFORK on the probes' ring buffer. Otherwise each fork would map its thousands of
/// pages, and each exec would unmap them.
pub fn exclude_ring_from_fork() -> io::Result<()> {
    let maps = fs_err::read_to_string("/proc/self/maps")?;
    for line in maps.lines().filter(|line| line.ends_with("bpf-map")) {
        let mut bounds = line.split(['-', ' ']).map(|address| usize::from_str_radix(address, 16));
        if let (Some(Ok(start)), Some(Ok(end))) = (bounds.next(), bounds.next()) {
            // SAFETY: the advice does not affect this process, and no child reads the ring buffer.
            Errno::result(unsafe {
                libc::madvise(start as *mut _, end - start, libc::MADV_DONTFORK)
            })?;
        }
    }
    Ok(())
}

/// Blocks writers from opening `file` until it is closed. Returns false if a writer has it open or is
/// waiting to open it.
pub fn acquire_read_lease(file: &File) -> bool {
    // SAFETY: the descriptor is open, and the argument is an integer.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) == 0 }
}

/// Returns whether a process has `file` open for writing, or is blocked in such an open.
pub fn has_writer(file: &File) -> bool {
    if !acquire_read_lease(file) {
        return Errno::last() == Errno::EAGAIN;
    }
    // SAFETY: the descriptor is open, and the argument is an integer.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_UNLCK) };
    false
}

/// Returns the number of CPUs that this process may run on.
pub fn count_cpus() -> usize {
    let Ok(cpus) = sched_getaffinity(Pid::from_raw(0)) else { return 1 };
    (0..CpuSet::count()).filter(|index| cpus.is_set(*index) == Ok(true)).count()
}

/// Prevents a busy workload from starving the supervisor. Children do not inherit the priority.
pub fn raise_priority(scope: ProbeScope) -> nix::Result<()> {
    if scope == ProbeScope::Guest {
        return set_scheduler(libc::SCHED_FIFO, 1);
    }
    // On a host, one busy real-time supervisor for each CPU would starve all other processes.
    set_scheduler(libc::SCHED_OTHER, 0)?;
    set_highest_nice_priority()
}

/// Runs `operation` at real-time priority, so that no task of the sandbox preempts it.
pub fn run_unpreempted<T>(operation: impl FnOnce() -> T) -> T {
    let _ = set_scheduler(libc::SCHED_FIFO, 1);
    let result = operation();
    let _ = set_scheduler(libc::SCHED_OTHER, 0);
    result
}

fn set_scheduler(policy: libc::c_int, priority: libc::c_int) -> nix::Result<()> {
    let policy = policy | libc::SCHED_RESET_ON_FORK;
    let parameters = libc::sched_param { sched_priority: priority };
    // SAFETY: `parameters` outlives the call.
    Errno::result(unsafe { libc::sched_setscheduler(0, policy, &raw const parameters) }).map(drop)
}

pub fn set_highest_nice_priority() -> nix::Result<()> {
    // SAFETY: every argument is an integer.
    Errno::result(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, -20) }).map(drop)
}

/// # Safety
/// `T` must be the type that `request` reads.
unsafe fn call_ioctl<T>(
    fd: impl AsFd,
    request: libc::Ioctl,
    argument: *const T,
) -> nix::Result<()> {
    // SAFETY: the descriptor is open, and the caller guarantees the type of `argument`.
    Errno::result(unsafe { libc::ioctl(fd.as_fd().as_raw_fd(), request, argument) }).map(drop)
}

pub fn set_window_size(terminal: impl AsFd, size: WindowSize) -> nix::Result<()> {
    let size =
        libc::winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: TIOCSWINSZ reads a `winsize`.
    unsafe { call_ioctl(terminal, libc::TIOCSWINSZ, &raw const size) }
}

pub fn set_controlling_terminal(terminal: impl AsFd) -> nix::Result<()> {
    // SAFETY: TIOCSCTTY takes an integer, not a pointer.
    unsafe { call_ioctl(terminal, libc::TIOCSCTTY, std::ptr::null::<()>()) }
}

pub fn bring_up_loopback() -> nix::Result<()> {
    let socket = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as i16 };
    // SAFETY: SIOCSIFFLAGS reads an `ifreq`.
    unsafe { call_ioctl(socket, libc::SIOCSIFFLAGS, &libc::ifreq { ifr_name, ifr_ifru }) }
}

/// Adds `entropy` to the kernel's pool, and reseeds its random number generator immediately.
pub fn reseed_rng(entropy: [u8; 32]) -> io::Result<()> {
    const RNDADDENTROPY: libc::Ioctl = 0x4008_5203;
    const RNDRESEEDCRNG: libc::Ioctl = 0x5207;
    #[repr(C)]
    struct RandPoolInfo {
        bits: i32,
        size: i32,
        bytes: [u8; 32],
    }
    let random = fs_err::File::open("/dev/urandom")?;
    // SAFETY: RNDADDENTROPY reads a `rand_pool_info` followed by `size` bytes.
    unsafe {
        call_ioctl(&random, RNDADDENTROPY, &RandPoolInfo { bits: 256, size: 32, bytes: entropy })
    }?;
    // SAFETY: RNDRESEEDCRNG takes no argument.
    Ok(unsafe { call_ioctl(&random, RNDRESEEDCRNG, std::ptr::null::<()>()) }?)
}
