//! Boots a sandbox that is a VM with its own kernel.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use alibi_ebpf::ProbeScope;
use anyhow::{Context, Result, ensure};
use fs_err::{self as fs, File};
use nix::kmod::{ModuleInitFlags, finit_module};
use nix::mount::MsFlags;
use nix::unistd::{chroot, fchdir};

use super::booted_sandbox::{BootedSandbox, PendingRoot, SandboxRoot};
use super::kept_drive::wait_for_kept_drive;
use super::mounts::{
    NODEV_NOEXEC, OverlayLayers, change_directory, enter_root_overlay, has_filesystem,
    mount_filesystem, mount_lower_layers, mount_root_overlay, mount_scratch_drive, move_mount,
    populate_dev_directory,
};
use crate::channel::HostChannel;
use crate::sys;
use crate::user_mapping::UserMapping;
use crate::workload::WorkloadCgroups;

const SCRATCH_DEVICE: &str = "/dev/vdc";

/// Files that almost every command reads. In a template's page cache, all of its runs share them.
const PRELOAD_PATTERNS: [&str; 5] =
    ["/bin/sh", "/etc/ld.so.cache", "/lib64/ld-*", "/lib/*/libc.so*", "/lib/*/libresolv.so*"];

const SYSCTL_SETTINGS: [(&str, &str); 4] = [
    // With its own mount namespace, a process could bind-mount any file at a misleading path.
    ("user/max_user_namespaces", "0"),
    ("kernel/unprivileged_bpf_disabled", "1"),
    ("kernel/dmesg_restrict", "1"),
    ("kernel/modules_disabled", "1"),
];

pub fn boot_in_vm() -> Result<BootedSandbox> {
    mount_filesystem("proc", "/proc", "proc", NODEV_NOEXEC, "")?;
    mount_filesystem("sysfs", "/sys", "sysfs", NODEV_NOEXEC, "")?;
    mount_filesystem("cgroup2", "/sys/fs/cgroup", "cgroup2", NODEV_NOEXEC, "")?;
    mount_filesystem("devtmpfs", "/dev", "devtmpfs", MsFlags::MS_NOEXEC, "")?;
    mount_filesystem("tmpfs", "/dev/shm", "tmpfs", MsFlags::MS_NODEV, "mode=1777")?;
    populate_dev_directory("/dev")?;
    load_modules()?;
    let has_scratch_filesystem = has_filesystem(SCRATCH_DEVICE)?;
    if has_scratch_filesystem {
        mount_scratch_drive(SCRATCH_DEVICE)?;
    }
    let users = create_user_mapping()?;
    for (name, value) in SYSCTL_SETTINGS {
        fs::write(format!("/proc/sys/{name}"), value)?;
    }
    sys::bring_up_loopback().context("cannot bring up the loopback interface")?;
    // The memory of an initramfs file is freed only when the file is deleted.
    fs::remove_file("/init")?;
    mount_lower_layers(["/dev/vda", "/dev/vdb"], &users)?;
    let root = if has_scratch_filesystem {
        let layers = mount_and_enter_root(&users)?;
        let preloaded_paths = preload_files()?;
        PendingRoot::Mounted(SandboxRoot { layers, preloaded_paths, pending_nonce: None })
    } else {
        preload_image_files()?;
        PendingRoot::Deferred(mount_kept_root)
    };
    let workload = WorkloadCgroups::create_in_vm()?;
    Ok(BootedSandbox { scope: ProbeScope::Guest, root, workload, users })
}

fn mount_kept_root(channel: &mut HostChannel, users: &UserMapping) -> Result<SandboxRoot> {
    let pending_nonce = Some(wait_for_kept_drive(channel, SCRATCH_DEVICE)?);
    mount_scratch_drive(SCRATCH_DEVICE)?;
    ensure!(!has_unmapped_ids(), "the scratch drive is from a release without user namespaces");
    let layers = mount_and_enter_root(users)?;
    Ok(SandboxRoot { layers, preloaded_paths: Vec::new(), pending_nonce })
}

fn mount_and_enter_root(users: &UserMapping) -> Result<OverlayLayers> {
    let layers = mount_root_overlay(users)?;
    for path in ["/dev", "/proc", "/sys"] {
        move_mount(path, &format!("/root{path}"))?;
    }
    enter_root_overlay()?;
    Ok(layers)
}

/// Calls `preload_files` with the image as the root directory, which its symlinks refer to.
fn preload_image_files() -> Result<()> {
    let initial_root = File::open("/")?;
    chroot("/image").context("cannot chroot into the image")?;
    change_directory("/")?;
    preload_files()?;
    fchdir(&initial_root).and_then(|()| chroot(".")).context("cannot leave the image")
}

fn has_unmapped_ids() -> bool {
    fs::metadata("scratch/upper").is_ok_and(|metadata| metadata.uid() == 0)
}

/// A scratch drive from an earlier release stores the sandbox's ids unmapped, so it gets no user
/// namespace. The manifest of such a drive cannot have `sudo`.
fn create_user_mapping() -> Result<UserMapping> {
    if has_unmapped_ids() {
        return Ok(UserMapping::default());
    }
    UserMapping::create_namespace().context("cannot create a user namespace")
}

/// Loads the kernel modules in name order. The host numbers the files in dependency order.
fn load_modules() -> Result<()> {
    for path in glob::glob("/modules/*")? {
        let path = path?;
        finit_module(File::open(&path)?, c"", ModuleInitFlags::empty())
            .with_context(|| format!("cannot load the kernel module {}", path.display()))?;
        fs::remove_file(path)?;
    }
    Ok(())
}

/// Reads the files that match `PRELOAD_PATTERNS` into the page cache, and returns their paths.
fn preload_files() -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for pattern in PRELOAD_PATTERNS {
        for path in glob::glob(pattern)?.flatten() {
            if path.is_file() && std::fs::read(&path).is_ok() {
                paths.push(path);
            }
        }
    }
    Ok(paths)
}
