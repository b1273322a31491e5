//! Starts a process inside a jail. This file has all of the jail's `unsafe` code.
//!
//! The child is forked from a multi-threaded process, so it can inherit locks that are never
//! released. Between clone and exec it therefore only makes system calls: it must not allocate or
//! log, and the parent prepares all of its data.
#![allow(unsafe_code)]

use std::convert::Infallible;
use std::ffi::{CStr, CString, c_char, c_long};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::{fmt, ptr};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl, open};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::{set_no_new_privs, set_pdeathsig};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::stat::{Mode, SFlag, mknod};
use nix::sys::wait::waitpid;
use nix::unistd::{
    Pid, chdir, dup2_stderr, dup2_stdin, dup2_stdout, mkdir, pivot_root, setsid, write,
};

/// The mount point where the jail's root is assembled. It exists on every host, and no bind mount
/// has its source under it.
pub const NEW_ROOT: &CStr = c"/proc";

const NAMESPACE_FLAGS: CloneFlags = CloneFlags::CLONE_NEWUSER
    .union(CloneFlags::CLONE_NEWNS)
    .union(CloneFlags::CLONE_NEWPID)
    .union(CloneFlags::CLONE_NEWNET)
    .union(CloneFlags::CLONE_NEWIPC)
    .union(CloneFlags::CLONE_NEWUTS)
    .union(CloneFlags::CLONE_NEWCGROUP);

/// All the data that the child needs between clone and exec.
pub struct SpawnPlan {
    pub argv: Vec<CString>,
    pub working_directory: CString,
    pub root: RootPlan,
    pub landlock_ruleset: Option<OwnedFd>,
    pub seccomp_filters: Vec<seccompiler::BpfProgram>,
    pub input: OwnedFd,
    pub output: OwnedFd,
    pub inherited_fds: Vec<OwnedFd>,
    pub cgroup: Option<OwnedFd>,
}

/// The root filesystem and the id mappings inside the namespaces.
pub struct RootPlan {
    pub uid_map: String,
    pub gid_map: String,
    /// The ancestors of all mount targets, each before its children.
    pub parent_directories: Vec<CString>,
    pub read_only_mounts: Vec<BindMount>,
    pub writable_mounts: Vec<BindMount>,
}

pub struct BindMount {
    pub source: CString,
    pub target: CString,
    pub is_directory: bool,
}

/// The step of entering the jail that failed, and its errno.
pub struct JailError {
    step: String,
    errno: Errno,
}

impl fmt::Display for JailError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} failed ({})", self.step, self.errno.desc())
    }
}

/// The allocation-free form of [`JailError`], for the child.
type StepResult<T> = Result<T, (&'static str, Errno)>;

fn check_step<T>(step: &'static str, result: nix::Result<T>) -> StepResult<T> {
    result.map_err(|errno| (step, errno))
}

/// Returns once the child has executed the program.
pub fn spawn_jailed_process(plan: &SpawnPlan, uses_namespaces: bool) -> Result<Pid, JailError> {
    let make_error = |step: &str, errno| JailError { step: step.into(), errno };
    let argv: Vec<*const c_char> =
        plan.argv.iter().map(|argument| argument.as_ptr()).chain([ptr::null()]).collect();
    // A successful exec closes this pipe without writing to it.
    let (mut error_reader, error_writer) =
        io::pipe().map_err(|_| make_error("creating a pipe", Errno::last()))?;

    let flags = if uses_namespaces { NAMESPACE_FLAGS.bits() } else { 0 };
    let pid = clone_process(flags, plan.cgroup.as_ref());
    if Errno::result(pid).map_err(|errno| make_error("creating namespaces", errno))? == 0 {
        drop(error_reader);
        let Err((step, errno)) =
            confine_and_exec(plan, &argv, uses_namespaces, error_writer.as_fd());
        let _ = write(&error_writer, &[errno as u8])
            .and_then(|_| write(&error_writer, step.as_bytes()));
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(1) }
    }
    drop(error_writer);

    let pid = Pid::from_raw(pid as i32);
    let mut message = Vec::new();
    let _ = error_reader.read_to_end(&mut message);
    let Some((errno, step)) = message.split_first() else { return Ok(pid) };
    let _ = waitpid(pid, None);
    Err(make_error(&String::from_utf8_lossy(step), Errno::from_raw((*errno).into())))
}

/// Moves the calling process, which must be single-threaded, into `root`. Its network namespace
/// does not change.
pub fn enter_namespaces(root: &RootPlan) -> Result<(), JailError> {
    let run_steps = || {
        // A privileged process mounts first: in a user namespace it cannot search other users'
        // directories.
        let is_privileged = unshare(CloneFlags::CLONE_NEWNS).is_ok();
        let flags = CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS;
        if !is_privileged {
            check_step("creating namespaces", unshare(flags))?;
            check_step("writing the user namespace's id maps", write_id_maps(root))?;
        }
        check_step("mounting the root filesystem", enter_root(root))?;
        if is_privileged {
            check_step("creating namespaces", unshare(flags))?;
        }
        check_step("dropping privileges", drop_privileges())
    };
    run_steps().map_err(|(step, errno)| JailError { step: step.into(), errno })
}

/// Returns like `fork`. The child must only make system calls.
fn clone_process(flags: i32, cgroup: Option<&OwnedFd>) -> c_long {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    // Only a cgroup requires clone3. Containers often deny that call, and then provide no cgroup.
    let Some(cgroup) = cgroup else {
        let flags = c_long::from(flags | libc::SIGCHLD);
        // SAFETY: with no stack and without CLONE_VM this is a fork.
        return unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) };
    };
    // SAFETY: every field is an integer, for which zero is valid.
    let mut arguments: libc::clone_args = unsafe { std::mem::zeroed() };
    arguments.flags = u64::from(flags.cast_unsigned()) | CLONE_INTO_CGROUP;
    arguments.exit_signal = libc::SIGCHLD as u64;
    arguments.cgroup = cgroup.as_raw_fd() as u64;
    // SAFETY: with no stack and without CLONE_VM this is a fork, and the size is that of `arguments`.
    unsafe { libc::syscall(libc::SYS_clone3, &raw mut arguments, size_of_val(&arguments)) }
}

fn confine_and_exec(
    plan: &SpawnPlan,
    argv: &[*const c_char],
    uses_namespaces: bool,
    error_writer: BorrowedFd<'_>,
) -> StepResult<Infallible> {
    check_step("setting the parent-death signal", start_session(error_writer))?;
    check_step("passing file descriptors", set_up_descriptors(plan))?;
    if uses_namespaces {
        check_step("writing the user namespace's id maps", write_id_maps(&plan.root))?;
        check_step("mounting the root filesystem", enter_root(&plan.root))?;
    }
    check_step("changing the working directory", chdir(&*plan.working_directory))?;
    check_step("dropping privileges", drop_privileges())?;
    if let Some(ruleset) = &plan.landlock_ruleset {
        // SAFETY: the arguments are an open descriptor and integer flags.
        let result =
            unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) };
        check_step("applying Landlock", Errno::result(result))?;
    }
    for filter in &plan.seccomp_filters {
        let result = seccompiler::apply_filter(filter).map_err(|_| Errno::last());
        check_step("applying seccomp", result)?;
    }
    // SAFETY: both arrays end in a null pointer, and `plan` owns the strings of `argv`.
    unsafe { libc::execve(argv[0], argv.as_ptr(), [ptr::null()].as_ptr()) };
    Err(("executing the program", Errno::last()))
}

/// Starts a session whose leader is killed when its parent exits.
fn start_session(error_writer: BorrowedFd<'_>) -> nix::Result<()> {
    // A new session has no controlling terminal, and so receives no SIGINT from Ctrl-C.
    setsid()?;
    SigSet::empty().thread_set_mask()?;
    set_pdeathsig(Signal::SIGKILL)?;
    // If the parent exited before that call, the read end of the pipe is closed.
    match poll(&mut [PollFd::new(error_writer, PollFlags::empty())], PollTimeout::ZERO)? {
        0 => Ok(()),
        _ => Err(Errno::EPIPE),
    }
}

fn set_up_descriptors(plan: &SpawnPlan) -> nix::Result<()> {
    dup2_stdin(&plan.input)?;
    dup2_stdout(&plan.output)?;
    dup2_stderr(&plan.output)?;
    // Descriptors that alibi inherited may lack FD_CLOEXEC.
    // SAFETY: the call only sets FD_CLOEXEC, and closes no descriptor before the exec.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC)
    })?;
    for fd in &plan.inherited_fds {
        fcntl(fd, FcntlArg::F_SETFD(FdFlag::empty()))?;
    }
    Ok(())
}

fn write_id_maps(root: &RootPlan) -> nix::Result<()> {
    for (path, content) in [
        (c"/proc/self/setgroups", "deny"),
        (c"/proc/self/uid_map", &root.uid_map),
        (c"/proc/self/gid_map", &root.gid_map),
    ] {
        write(open(path, OFlag::O_WRONLY | OFlag::O_CLOEXEC, Mode::empty())?, content.as_bytes())?;
    }
    Ok(())
}

const NO_VALUE: Option<&CStr> = None;

fn enter_root(root: &RootPlan) -> nix::Result<()> {
    mount(NO_VALUE, c"/", NO_VALUE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NO_VALUE)?;
    mount(Some(c"jail"), NEW_ROOT, Some(c"tmpfs"), MsFlags::MS_NOSUID, NO_VALUE)?;
    for directory in &root.parent_directories {
        create_mount_point(directory, true)?;
    }
    for bind_mount in root.read_only_mounts.iter().chain(&root.writable_mounts) {
        create_mount_point(&bind_mount.target, bind_mount.is_directory)?;
    }
    apply_bind_mounts(&root.read_only_mounts)?;
    set_tree_read_only(NEW_ROOT)?;
    apply_bind_mounts(&root.writable_mounts)?;

    // This stacks the old root on top of the new one, so that it can be detached.
    chdir(NEW_ROOT)?;
    pivot_root(c".", c".")?;
    umount2(c".", MntFlags::MNT_DETACH)
}

fn create_mount_point(path: &CStr, is_directory: bool) -> nix::Result<()> {
    let result = if is_directory {
        mkdir(path, Mode::S_IRWXU)
    } else {
        mknod(path, SFlag::S_IFREG, Mode::empty(), 0)
    };
    match result {
        Err(Errno::EEXIST) => Ok(()),
        result => result,
    }
}

fn apply_bind_mounts(bind_mounts: &[BindMount]) -> nix::Result<()> {
    for BindMount { source, target, .. } in bind_mounts {
        mount(Some(&**source), &**target, NO_VALUE, MsFlags::MS_BIND | MsFlags::MS_REC, NO_VALUE)?;
    }
    Ok(())
}

/// Sets `ro` and `nosuid` on every mount under `path`.
fn set_tree_read_only(path: &CStr) -> nix::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    // SAFETY: `path` and `attributes` outlive the call, and the size is that of `attributes`.
    Errno::result(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            path.as_ptr(),
            libc::AT_RECURSIVE,
            &raw const attributes,
            size_of_val(&attributes),
        )
    })?;
    Ok(())
}

/// With empty capability sets and no_new_privs, an exec grants no capabilities, even to uid 0.
fn drop_privileges() -> nix::Result<()> {
    const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
    let header = [CAPABILITY_VERSION_3, 0];
    let empty_sets = [0u32; 6];
    // SAFETY: version 3 reads a header of two u32 values, and two data structs of three each.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_capset, header.as_ptr(), empty_sets.as_ptr())
    })?;
    set_no_new_privs()
}
