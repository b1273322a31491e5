//! The system calls that are events in themselves: those that act on other processes or need a
//! privilege, and those that fail before they reach any hooked kernel function.

use alibi_schemas::EventKind;
use nix::libc;
use syscalls::Sysno;

use crate::errno::format_errno;
use crate::layout::{RECORD_ALWAYS, RECORD_FAILURES};

/// The event that a system call produces. Each index is that of an argument.
#[derive(Clone, Copy)]
enum SyscallClass {
    Signal {
        target_index: Option<usize>,
        signal_index: usize,
    },
    Ptrace {
        target_index: Option<usize>,
    },
    Privilege,
    /// Ordinary programs make these calls routinely, so only a denial is an event.
    PrivilegeIfDenied,
}

fn classify_syscall(syscall: Sysno) -> Option<SyscallClass> {
    use SyscallClass::{Privilege, PrivilegeIfDenied, Ptrace, Signal};
    use Sysno::*;
    Some(match syscall {
        kill | tkill | rt_sigqueueinfo => Signal { target_index: Some(0), signal_index: 1 },
        tgkill | rt_tgsigqueueinfo => Signal { target_index: Some(0), signal_index: 2 },
        pidfd_send_signal => Signal { target_index: None, signal_index: 1 },
        ptrace => Ptrace { target_index: Some(1) },
        process_vm_readv | process_vm_writev => Ptrace { target_index: Some(0) },
        pidfd_getfd => Ptrace { target_index: None },
        mount | umount2 | fsopen | fspick | open_tree | move_mount | mount_setattr | pivot_root
        | chroot | setns | bpf | perf_event_open | init_module | finit_module | delete_module
        | kexec_load | kexec_file_load | reboot | swapon | sethostname | settimeofday
        | clock_settime | open_by_handle_at | fanotify_init | userfaultfd | iopl | ioperm
        | io_uring_setup => Privilege,
        setuid | setgid | setreuid | setregid | setresuid | setresgid | setgroups | capset
        | unshare | clone | clone3 | socket | mknod | mknodat => PrivilegeIfDenied,
        _ => return None,
    })
}

/// Returns the `record_mode` of `syscall` in the probes' table.
pub fn get_record_mode(syscall: Sysno) -> u8 {
    match classify_syscall(syscall) {
        None => 0,
        Some(SyscallClass::PrivilegeIfDenied) => RECORD_FAILURES,
        Some(_) => RECORD_ALWAYS,
    }
}

pub struct SyscallRecord {
    pub pid: u32,
    pub number: i64,
    pub arguments: [u64; 6],
    pub result: i64,
}

impl SyscallRecord {
    fn to_sysno(&self) -> Option<Sysno> {
        Sysno::new(self.number.try_into().ok()?)
    }

    fn format_name(&self) -> String {
        self.to_sysno().map_or_else(|| self.number.to_string(), |syscall| syscall.name().into())
    }

    /// Returns the event that `--syscalls` records.
    pub fn to_raw_event(&self) -> EventKind {
        EventKind::Syscall {
            call: self.format_name(),
            args: self.arguments,
            result: self.result,
            error: format_errno(self.result),
        }
    }

    /// Returns a signal, ptrace or privilege event, or `None` if the call is routine.
    pub fn to_classified_event(&self) -> Option<EventKind> {
        let syscall = self.to_sysno()?;
        let error = format_errno(self.result);
        let get_argument = |index: usize| self.arguments[index] as i32;
        match classify_syscall(syscall)? {
            SyscallClass::Signal { target_index, signal_index } => {
                let signal = get_argument(signal_index);
                // Signal 0 only tests that a process exists, and runtimes signal their own threads.
                let is_own_thread =
                    syscall == Sysno::tgkill && get_argument(0).cast_unsigned() == self.pid;
                if signal == 0 || is_own_thread {
                    return None;
                }
                Some(EventKind::Signal { target: target_index.map(get_argument), signal, error })
            }
            SyscallClass::Ptrace { target_index } => {
                // Only attaching is an event: a debugger then makes thousands of other requests.
                let attach_requests =
                    [libc::PTRACE_TRACEME, libc::PTRACE_ATTACH, libc::PTRACE_SEIZE];
                if syscall == Sysno::ptrace
                    && !attach_requests.contains(&get_argument(0).cast_unsigned())
                {
                    return None;
                }
                let target = target_index.map(get_argument).filter(|pid| *pid > 0);
                Some(EventKind::Ptrace { call: self.format_name(), target, error })
            }
            SyscallClass::PrivilegeIfDenied if !is_denial(syscall, error.as_deref()) => None,
            SyscallClass::Privilege | SyscallClass::PrivilegeIfDenied => {
                Some(EventKind::Privilege { call: self.format_name(), error })
            }
        }
    }
}

fn is_denial(syscall: Sysno, errno_name: Option<&str>) -> bool {
    match errno_name {
        // The kernel denies a user namespace with ENOSPC.
        Some("EPERM" | "ENOSPC") => true,
        // A VMM's seccomp filter denies with ENOSYS.
        Some("ENOSYS") => syscall == Sysno::socket,
        _ => false,
    }
}
