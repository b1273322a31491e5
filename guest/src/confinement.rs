//! Enforces the manifest's filesystem and exec rules in the kernel.
//!
//! Read-only paths are enforced by mounts, because Landlock does not cover chmod and cannot exclude
//! a subdirectory of an allowed directory. Landlock and seccomp are additional layers.

use std::fs::File;
use std::io;

use alibi_ebpf::ProbeScope;
use alibi_schemas::wire::{GuestSetup, MountSpec};
use anyhow::{Context, Result, ensure};
use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    path_beneath_rules,
};
use nix::errno::Errno;
use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

use crate::mount_table::MountTable;
use crate::seccomp;
use crate::sys::{self, ExecKey};

/// The capabilities of the sandbox's root user: CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID,
/// SETUID, SETPCAP and SETFCAP. With SYS_ADMIN, SYS_CHROOT, SYS_RESOURCE or CHECKPOINT_RESTORE, a
/// process could falsify the paths that the probes report.
const ROOT_CAPABILITIES: [u32; 9] = [0, 1, 3, 4, 5, 6, 7, 8, 31];

/// The restrictions that apply to every command of a sandbox.
pub struct Confinement {
    mounts: Vec<MountSpec>,
    writable_paths: Vec<String>,
    allows_sudo: bool,
    uses_host_kernel: bool,
}

impl Confinement {
    pub fn apply_mounts(setup: &GuestSetup, scope: ProbeScope, hidden_root: &File) -> Result<Self> {
        let writable_mounts = setup.mounts.iter().filter(|mount| mount.writable);
        Ok(Self {
            mounts: MountTable::from_setup(setup)?.apply(hidden_root)?,
            writable_paths: writable_mounts.map(|mount| mount.path.clone()).collect(),
            allows_sudo: setup.allows_sudo,
            uses_host_kernel: scope != ProbeScope::Guest,
        })
    }

    /// The mounts through which the workload reaches files.
    pub fn mounts(&self) -> &[MountSpec] {
        &self.mounts
    }

    /// Confines a job's leader process, while it is still root in the user namespace. If `may_exec`
    /// is false, only an exec that passes the returned key is allowed.
    pub fn restrict_process(&self, may_exec: bool) -> Result<ExecKey> {
        if self.uses_host_kernel {
            seccomp::deny_host_kernel_interfaces().context("cannot apply the seccomp filter")?;
        }
        if self.allows_sudo {
            limit_root_capabilities().context("cannot reduce the capability bounding set")?;
        }
        self.apply_landlock().context(
            "cannot apply Landlock, which needs Linux 5.19 and `landlock` among the LSMs",
        )?;
        Ok(if may_exec { ExecKey::default() } else { seccomp::deny_exec_without_key()? })
    }

    fn apply_landlock(&self) -> Result<(), RulesetError> {
        // The mounts restrict truncation. Handling it in Landlock would add a check to every open.
        let handled_access = AccessFs::from_write(ABI::V2);
        let allowed_access = handled_access & !(AccessFs::MakeChar | AccessFs::MakeBlock);
        Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(handled_access)?
            .create()?
            .add_rules(path_beneath_rules(&self.writable_paths, allowed_access))?
            .add_rules(path_beneath_rules(["/dev", "/proc"], AccessFs::WriteFile))?
            .no_new_privs(!self.allows_sudo)
            .restrict_self()?;
        Ok(())
    }

    /// Checks the mount flags, and attempts one operation that each other layer must deny. The
    /// process must have changed to the workload's uid.
    pub fn verify_process(&self, may_exec: bool) -> Result<()> {
        ensure!(!geteuid().is_root(), "the command would run as root");
        for MountSpec { path, writable } in &self.mounts {
            let statistics = match statvfs(&**path) {
                // The user has no search permission for this path, and so cannot write to it.
                Err(Errno::EACCES) => continue,
                result => {
                    result.with_context(|| format!("cannot read the mount flags of {path}"))?
                }
            };
            let is_read_only = statistics.flags().contains(FsFlags::ST_RDONLY);
            ensure!(
                is_read_only != *writable,
                "the mount flags of {path} do not match the manifest"
            );
        }
        // Without Landlock, this call would fail later, with EPERM for the missing CAP_MKNOD.
        let mknod_result = mknod("/tmp/.alibi", SFlag::S_IFCHR, Mode::empty(), makedev(1, 3));
        ensure!(mknod_result == Err(Errno::EACCES), "Landlock is not enforced");
        ensure!(sys::probe_io_uring() == Errno::EPERM, "the seccomp filter is not enforced");
        let exec_error = sys::execute_program(c"", &[], &[], ExecKey::default());
        let is_exec_denied = exec_error.kind() == io::ErrorKind::PermissionDenied;
        ensure!(may_exec || is_exec_denied, "the seccomp filter for exec is not enforced");
        Ok(())
    }
}

fn limit_root_capabilities() -> nix::Result<()> {
    for capability in (0..u64::BITS).filter(|capability| !ROOT_CAPABILITIES.contains(capability)) {
        match sys::drop_bounding_capability(capability) {
            // The previous capability was the last one that this kernel defines.
            Err(Errno::EINVAL) => break,
            result => result?,
        }
    }
    Ok(())
}
