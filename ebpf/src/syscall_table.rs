//! The table that specifies how the probes handle the return of each system call.

use syscalls::Sysno;

use crate::layout::*;
use crate::scope::ProbeScope;
use crate::syscall_events::get_record_mode;

const CWD: u8 = ARGUMENT_CWD;
const NONE: u8 = ARGUMENT_ZERO;

/// Returns the table, indexed by system call number.
pub fn build_syscall_table(
    scope: ProbeScope,
    records_all_syscalls: bool,
) -> [SyscallSpec; SYSCALL_TABLE_LENGTH] {
    let is_vmm = scope == ProbeScope::Vmm;
    std::array::from_fn(|number| {
        let syscall = Sysno::new(number);
        let spec =
            syscall.map(describe_arguments).filter(|spec| is_vmm || spec.action < ACTION_WRITE);
        let record_mode = match syscall {
            _ if records_all_syscalls => RECORD_ALWAYS,
            // A VMM signals its own threads frequently, and its jail denies signals to other processes.
            Some(Sysno::tgkill | Sysno::tkill) if is_vmm => 0,
            syscall => syscall.map_or(0, get_record_mode),
        };
        SyscallSpec { record_mode, ..spec.unwrap_or_default() }
    })
}

/// The argument indexes come from each system call's manual page.
fn describe_arguments(syscall: Sysno) -> SyscallSpec {
    use Sysno::*;
    let make_spec = |action, directory, name, flags| SyscallSpec {
        action,
        directory,
        name,
        flags,
        second_directory: NONE,
        second_name: NONE,
        ..SyscallSpec::default()
    };
    let make_change_spec = |change: i64, directory, name| SyscallSpec {
        change: change as u8,
        ..make_spec(ACTION_CHANGE, directory, name, NONE)
    };
    let make_two_path_spec = |change, [directory, name, second_directory, second_name]: [u8; 4]| {
        SyscallSpec { second_directory, second_name, ..make_change_spec(change, directory, name) }
    };
    // For a socket syscall, `second_name` is the index of the address length.
    let make_address_spec = |action, name, flags| SyscallSpec {
        second_name: name + 1,
        ..make_spec(action, 0, name, flags)
    };
    match syscall {
        open => make_spec(ACTION_OPEN, CWD, 0, 1),
        openat => make_spec(ACTION_OPEN, 0, 1, 2),
        openat2 => make_spec(ACTION_OPEN_HOW, 0, 1, 2),
        creat => make_spec(ACTION_CREATE, CWD, 0, NONE),
        execve => make_spec(ACTION_EXECUTE, CWD, 0, NONE),
        execveat => make_spec(ACTION_EXECUTE, 0, 1, NONE),
        unlink => make_change_spec(CHANGE_DELETE, CWD, 0),
        unlinkat => SyscallSpec { flags: 2, ..make_change_spec(CHANGE_DELETE, 0, 1) },
        mkdir => make_change_spec(CHANGE_MKDIR, CWD, 0),
        mkdirat => make_change_spec(CHANGE_MKDIR, 0, 1),
        rmdir => make_change_spec(CHANGE_RMDIR, CWD, 0),
        rename => make_two_path_spec(CHANGE_RENAME, [CWD, 0, CWD, 1]),
        renameat => make_two_path_spec(CHANGE_RENAME, [0, 1, 2, 3]),
        renameat2 => SyscallSpec { flags: 4, ..make_two_path_spec(CHANGE_RENAME, [0, 1, 2, 3]) },
        link => make_two_path_spec(CHANGE_LINK, [CWD, 0, CWD, 1]),
        linkat => make_two_path_spec(CHANGE_LINK, [0, 1, 2, 3]),
        symlink => make_two_path_spec(CHANGE_SYMLINK, [CWD, 1, NONE, 0]),
        symlinkat => make_two_path_spec(CHANGE_SYMLINK, [1, 2, NONE, 0]),
        truncate => make_change_spec(CHANGE_TRUNCATE, CWD, 0),
        chmod => make_change_spec(CHANGE_CHMOD, CWD, 0),
        fchmod => make_change_spec(CHANGE_CHMOD, 0, NONE),
        fchmodat | fchmodat2 => make_change_spec(CHANGE_CHMOD, 0, 1),
        chown | lchown => make_change_spec(CHANGE_CHOWN, CWD, 0),
        fchown => make_change_spec(CHANGE_CHOWN, 0, NONE),
        fchownat => make_change_spec(CHANGE_CHOWN, 0, 1),
        utime | utimes | setxattr | lsetxattr | removexattr | lremovexattr => {
            make_change_spec(CHANGE_ATTRIBUTES, CWD, 0)
        }
        utimensat | futimesat => make_change_spec(CHANGE_ATTRIBUTES, 0, 1),
        fsetxattr | fremovexattr => make_change_spec(CHANGE_ATTRIBUTES, 0, NONE),
        mknod => make_change_spec(CHANGE_MKNOD, CWD, 0),
        mknodat => make_change_spec(CHANGE_MKNOD, 0, 1),
        mmap => make_spec(ACTION_MAP, 4, NONE, 3),
        connect => make_address_spec(ACTION_CONNECT, 1, NONE),
        bind => make_address_spec(ACTION_BIND, 1, NONE),
        listen => make_spec(ACTION_LISTEN, 0, NONE, NONE),
        sendto => make_address_spec(ACTION_SEND_TO, 4, 3),
        sendmsg => make_spec(ACTION_SEND_MESSAGE, 0, 1, 2),
        sendmmsg => make_spec(ACTION_SEND_MESSAGES, 0, 1, 3),
        write | writev => make_spec(ACTION_WRITE, 0, NONE, NONE),
        read | readv | recvfrom | recvmsg => make_spec(ACTION_READ, 0, NONE, NONE),
        _ => SyscallSpec::default(),
    }
}
