//! Maps the sandbox's user and group ids to the kernel's.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::fchown;

use alibi_ebpf::{FIRST_HOST_ID, MAPPED_ID_COUNT};
use anyhow::{Context, Result, ensure};
use fs_err as fs;
use nix::sched::{CloneFlags, setns};
use nix::sys::signal::{Signal, kill, raise};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Gid, Uid, setgid, setuid};

use crate::sys;

const NOBODY_ID: u32 = 65_534;

/// The default is the identity mapping, without a user namespace.
#[derive(Default)]
pub struct UserMapping {
    /// Keeps the sandbox's users, including its root, distinct from the kernel's root and from the
    /// host's users. It owns no other namespace, so its capabilities apply only to its own files
    /// and processes.
    namespace: Option<File>,
}

impl UserMapping {
    pub fn create_namespace() -> Result<Self> {
        let Some(child_pid) = sys::fork_into_user_namespace()? else {
            // With its own mount namespace, a process could bind-mount any file at a misleading path.
            if fs::write("/proc/sys/user/max_user_namespaces", "0").is_ok() {
                let _ = raise(Signal::SIGSTOP);
            }
            sys::exit_child(1);
        };
        let status = waitpid(child_pid, Some(WaitPidFlag::WUNTRACED))?;
        ensure!(
            matches!(status, WaitStatus::Stopped(..)),
            "cannot set user.max_user_namespaces to 0 in the new namespace"
        );
        for map_name in ["uid_map", "gid_map"] {
            let mapping = format!("0 {FIRST_HOST_ID} {MAPPED_ID_COUNT}");
            fs::write(format!("/proc/{child_pid}/{map_name}"), mapping)?;
        }
        let namespace = fs::File::open(format!("/proc/{child_pid}/ns/user"))?.into_file();
        kill(child_pid, Signal::SIGKILL)?;
        waitpid(child_pid, None)?;
        Ok(Self { namespace: Some(namespace) })
    }

    pub fn has_namespace(&self) -> bool {
        self.namespace.is_some()
    }

    /// Converts a uid or gid of the sandbox to the supervisor's user namespace.
    pub fn to_host_id(&self, id: u32) -> u32 {
        if self.has_namespace() { FIRST_HOST_ID + id } else { id }
    }

    /// Returns an unprivileged id that no process of the workload can assume.
    pub fn service_id(&self) -> u32 {
        if self.has_namespace() { FIRST_HOST_ID + MAPPED_ID_COUNT } else { NOBODY_ID }
    }

    /// `uid` and `gid` are ids of the sandbox.
    pub fn set_owner(&self, file: impl AsFd, uid: u32, gid: u32) -> io::Result<()> {
        fchown(file, Some(self.to_host_id(uid)), Some(self.to_host_id(gid)))
    }

    /// Makes the file owners under `mount_point` ids of the sandbox, with an idmapped mount.
    pub fn apply_to_mount(&self, mount_point: &str) -> Result<()> {
        let Some(namespace) = &self.namespace else { return Ok(()) };
        sys::create_idmapped_mount(mount_point, namespace.as_fd())
            .with_context(|| format!("cannot create an idmapped mount of the {mount_point} drive"))
    }

    /// Makes this process root in the namespace. A later `setuid` drops its capabilities.
    pub fn enter_namespace(&self) -> nix::Result<()> {
        let Some(namespace) = &self.namespace else { return Ok(()) };
        setns(namespace, CloneFlags::CLONE_NEWUSER)?;
        setgid(Gid::from_raw(0))?;
        setuid(Uid::from_raw(0))
    }
}
