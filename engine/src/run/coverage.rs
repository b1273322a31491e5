//! Describes the event sources of a run and their limitations.

use alibi_schemas::EvidenceCoverage;

use crate::gateway::GatewayProcess;

/// The error of `host_hooks` is the reason why the run has no host probes.
pub fn describe_coverage(
    is_vm: bool,
    has_mounts: bool,
    guest_hooks: &[String],
    host_hooks: Result<&[String], &String>,
    gateway: Option<&GatewayProcess>,
) -> EvidenceCoverage {
    EvidenceCoverage {
        gateway_pid: gateway.map(GatewayProcess::pid),
        gateway_jail: gateway.map(|gateway| gateway.jail.clone()),
        host_absent_reason: host_hooks.err().cloned(),
        host_hooks: host_hooks.unwrap_or_default().into(),
        caveats: list_caveats(is_vm, has_mounts, guest_hooks).into_iter().map(Into::into).collect(),
    }
}

fn list_caveats(is_vm: bool, has_mounts: bool, guest_hooks: &[String]) -> Vec<&'static str> {
    let has_hook = |suffix: &str| guest_hooks.iter().any(|hook| hook.ends_with(suffix));
    let mut caveats = Vec::new();
    if !is_vm {
        caveats.push(
            "the sandbox shared the host's kernel, so a kernel vulnerability could also affect the record",
        );
    }
    if has_mounts {
        caveats.push(
            "test results and traces outside their default paths were not captured, because they could quote a mount",
        );
    }
    if !guest_hooks.iter().all(|hook| hook.starts_with("tp_btf/")) {
        return caveats;
    }
    caveats.push(
        "socket addresses, symbolic link targets, and the paths in a call that failed were read \
         from the caller's memory, where another thread could have changed them",
    );
    caveats.push("the tracepoint probes do not capture the output of test runners");
    if !has_hook("/fsnotify") {
        caveats.push(
            "the paths of deleted, renamed, linked and created files were read from the caller's \
             memory and are not resolved, and another thread could have replaced the descriptor \
             that an open returned",
        );
    }
    if !has_hook("/inode_set_ctime_to_ts") {
        caveats.push(
            "the paths passed to truncate, chmod and chown were read from the caller's memory",
        );
    }
    caveats.push(
        "a system call that the workload's own seccomp filter skipped is recorded with the filter's return value",
    );
    caveats
}
