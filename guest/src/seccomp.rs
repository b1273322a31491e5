//! Denies the kernel interfaces that could bypass a probe or reach the host. Each denial returns
//! EPERM. Applying a filter needs `CAP_SYS_ADMIN` or no_new_privs.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

use libc::*;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, TargetArch, sock_filter,
};

use crate::sys::{self, ExecKey};

/// Denies io_uring and vsock to the supervisor, and so to all of its descendants. A 32-bit system
/// call kills its process, because a filter does that for every architecture except its own.
pub fn deny_io_uring_and_vsock() -> io::Result<()> {
    apply_denylist(&[SYS_io_uring_setup], [(SYS_socket, vec![match_equal(0, AF_VSOCK)])])
}

/// For the `host` backend. Denies what sysctls disable in a guest kernel, and the socket types that
/// would make the host kernel load a module.
pub fn deny_host_kernel_interfaces() -> io::Result<()> {
    const DENIED_SYSCALLS: [c_long; 7] = [
        SYS_bpf,
        SYS_perf_event_open,
        SYS_userfaultfd,
        SYS_syslog,
        SYS_add_key,
        SYS_request_key,
        SYS_keyctl,
    ];
    let mut socket_rules = vec![
        match_none_of(0, &[AF_UNIX, AF_INET, AF_INET6, AF_NETLINK]),
        vec![match_equal(0, AF_NETLINK), compare_argument(2, SeccompCmpOp::Ne, NETLINK_ROUTE)],
    ];
    for family in [AF_INET, AF_INET6] {
        let mut protocol_rule =
            match_none_of(2, &[0, IPPROTO_TCP, IPPROTO_UDP, IPPROTO_ICMP, IPPROTO_ICMPV6]);
        protocol_rule.push(match_equal(0, family));
        socket_rules.push(protocol_rule);
        // With protocol 0, these types select SCTP and DCCP.
        for socket_type in [SOCK_SEQPACKET, SOCK_DCCP] {
            let type_condition = compare_argument(1, SeccompCmpOp::MaskedEq(0xf), socket_type);
            socket_rules.push(vec![match_equal(0, family), type_condition]);
        }
    }
    let socketpair_rule = (SYS_socketpair, match_none_of(0, &[AF_UNIX]));
    let rules = socket_rules.into_iter().map(|rule| (SYS_socket, rule)).chain([socketpair_rule]);
    apply_denylist(&DENIED_SYSCALLS, rules)
}

/// Denies `execveat`, and every `execve` that does not pass the returned key.
pub fn deny_exec_without_key() -> io::Result<ExecKey> {
    let mut key_bytes = [0; 8];
    rustix::rand::getrandom(&mut key_bytes, rustix::rand::GetRandomFlags::empty())?;
    let exec_key = u64::from_ne_bytes(key_bytes);
    let key_mismatch =
        SeccompCondition::new(3, SeccompCmpArgLen::Qword, SeccompCmpOp::Ne, exec_key);
    apply_denylist(&[SYS_execveat], [(SYS_execve, vec![key_mismatch])])?;
    Ok(ExecKey(exec_key))
}

/// Blocks each `truncate` of this process and its descendants, until the returned listener responds.
/// The filter of [`deny_io_uring_and_vsock`] checks the architecture.
pub fn notify_on_truncate() -> nix::Result<OwnedFd> {
    sys::install_seccomp_listener(&[
        make_instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
        make_instruction(BPF_JMP | BPF_JEQ | BPF_K, 0, 1, SYS_truncate as u32),
        make_instruction(BPF_RET | BPF_K, 0, 0, SECCOMP_RET_USER_NOTIF),
        make_instruction(BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW),
    ])
}

type ConditionResult = Result<SeccompCondition, BackendError>;

fn compare_argument(argument_index: u8, operator: SeccompCmpOp, value: c_int) -> ConditionResult {
    SeccompCondition::new(argument_index, SeccompCmpArgLen::Dword, operator, value as u64)
}

fn match_equal(argument_index: u8, value: c_int) -> ConditionResult {
    compare_argument(argument_index, SeccompCmpOp::Eq, value)
}

fn match_none_of(argument_index: u8, values: &[c_int]) -> Vec<ConditionResult> {
    values.iter().map(|value| compare_argument(argument_index, SeccompCmpOp::Ne, *value)).collect()
}

/// Denies each of `syscalls`, and each call in `conditional_rules` if all of its conditions match.
fn apply_denylist(
    syscalls: &[c_long],
    conditional_rules: impl IntoIterator<Item = (c_long, Vec<ConditionResult>)>,
) -> io::Result<()> {
    let build_program = || -> Result<BpfProgram, BackendError> {
        let mut rules: BTreeMap<_, _> =
            syscalls.iter().map(|number| (*number, Vec::new())).collect();
        for (number, conditions) in conditional_rules {
            let rule = SeccompRule::new(conditions.into_iter().collect::<Result<_, _>>()?)?;
            rules.entry(number).or_default().push(rule);
        }
        let deny_action = SeccompAction::Errno(EPERM as u32);
        let filter =
            SeccompFilter::new(rules, SeccompAction::Allow, deny_action, TargetArch::x86_64)?;
        Ok([&X32_PROLOGUE[..], &BpfProgram::try_from(filter)?].concat())
    };
    Ok(sys::install_seccomp_filter(&build_program().map_err(io::Error::other)?)?)
}

/// Kills a process that uses the x32 ABI. Those calls report the x86-64 architecture but have
/// different numbers, so no rule would match them.
const X32_PROLOGUE: [sock_filter; 4] = {
    const X32_SYSCALL_BIT: u32 = 1 << 30;
    [
        make_instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
        // A tracer skips a system call by setting its number to -1.
        make_instruction(BPF_JMP | BPF_JEQ | BPF_K, 2, 0, u32::MAX),
        make_instruction(BPF_JMP | BPF_JGE | BPF_K, 0, 1, X32_SYSCALL_BIT),
        make_instruction(BPF_RET | BPF_K, 0, 0, SECCOMP_RET_KILL_PROCESS),
    ]
};

const fn make_instruction(opcode: u32, jump_true: u8, jump_false: u8, operand: u32) -> sock_filter {
    sock_filter { code: opcode as u16, jt: jump_true, jf: jump_false, k: operand }
}
