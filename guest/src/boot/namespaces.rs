//! Boots a sandbox on the host's kernel, without changing any of that kernel's settings. The
//! supervisor starts as root, and as PID 1 of a new pid namespace.

use std::env;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use alibi_ebpf::ProbeScope;
use anyhow::{Context, Result};
use fs_err::os::unix::fs::symlink;
use fs_err::{self as fs, File};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::sys::stat::{Mode, umask};
use nix::unistd::pivot_root;

use super::booted_sandbox::{BootedSandbox, PendingRoot, SandboxRoot};
use super::mounts::{
    NODEV_NOEXEC, change_directory, enter_root_overlay, mount_filesystem, mount_lower_layers,
    mount_root_overlay, mount_scratch_drive, populate_dev_directory,
};
use crate::sys;
use crate::user_mapping::UserMapping;
use crate::workload::WorkloadCgroups;

const DEVICE_NAMES: [&str; 6] = ["full", "null", "random", "tty", "urandom", "zero"];
const NO_VALUE: Option<&str> = None;

pub fn boot_in_namespaces() -> Result<BootedSandbox> {
    // If the run process has already exited, its stream is closed, which also stops the supervisor.
    set_pdeathsig(Signal::SIGKILL).context("cannot set the parent-death signal")?;
    sys::reset_inherited_state().context("cannot set FD_CLOEXEC on inherited descriptors")?;
    umask(Mode::from_bits_truncate(0o022));
    let namespace_flags = CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWUTS;
    unshare(namespace_flags).context("cannot create namespaces")?;
    mount(NO_VALUE, "/", NO_VALUE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NO_VALUE)
        .context("cannot make the mounts private")?;
    sys::bring_up_loopback().context("cannot bring up the loopback interface")?;

    let cpus = read_variable("CPUS")?.parse()?;
    let workload = WorkloadCgroups::open_on_host(cpus, read_variable("MEMORY")?.parse()?)?;
    let loop_devices = [
        attach_drive("IMAGE", false)?,
        attach_drive("INPUTS", false)?,
        attach_drive("SCRATCH", true)?,
    ];
    mount_filesystem("proc", "/proc", "proc", NODEV_NOEXEC, "")?;
    let users = UserMapping::create_namespace().context("cannot create a user namespace")?;

    // The staging mount needs an existing directory, and the host's /sys is no longer used.
    mount_filesystem("staging", "/sys", "tmpfs", MsFlags::empty(), "")?;
    change_directory("/sys")?;
    let [image_device, inputs_device, scratch_device] =
        loop_devices.each_ref().map(|(path, _)| path.as_str());
    mount_scratch_drive(scratch_device)?;
    mount_lower_layers([image_device, inputs_device], &users)?;
    let layers = mount_root_overlay(&users)?;
    change_directory("root")?;
    mount_filesystem("proc", "proc", "proc", NODEV_NOEXEC, "")?;
    mount_filesystem("sysfs", "sys", "sysfs", NODEV_NOEXEC | MsFlags::MS_RDONLY, "")?;
    create_devices()?;
    change_directory("/sys")?;
    // This stacks the old root on top of the staging mount, so that it can be detached.
    pivot_root(".", ".").context("cannot pivot to the sandbox's root")?;
    umount2(".", MntFlags::MNT_DETACH).context("cannot unmount the host's root")?;
    enter_root_overlay()?;
    let scope = ProbeScope::Host { cpus };
    let root = SandboxRoot { layers, preloaded_paths: Vec::new(), pending_nonce: None };
    Ok(BootedSandbox { scope, root: PendingRoot::Mounted(root), workload, users })
}

fn read_variable(name: &str) -> Result<String> {
    env::var(name).with_context(|| format!("the environment variable {name} is not set"))
}

/// Attaches the file whose path is in `path_variable` to a loop device, and returns that device.
fn attach_drive(path_variable: &str, is_writable: bool) -> Result<(String, std::fs::File)> {
    let path = read_variable(path_variable)?;
    let file = File::options().read(true).write(is_writable).open(&path)?;
    // The loop device holds this lock until the filesystem is unmounted. A recovery waits for that.
    file.lock_shared()?;
    sys::attach_loop_device(file.file())
        .with_context(|| format!("cannot attach a loop device to {path}"))
}

/// `/dev` stays on the root filesystem, so that fanotify also reports writes to `/dev/shm`.
fn create_devices() -> Result<()> {
    fs::remove_dir_all("dev")?;
    fs::create_dir_all("dev/shm")?;
    fs::set_permissions("dev/shm", Permissions::from_mode(0o1777))?;
    mount_filesystem("dev", "dev", "none", MsFlags::MS_BIND, "")?;
    for name in DEVICE_NAMES {
        let host_path = format!("/dev/{name}");
        let mount_point = format!("dev/{name}");
        File::create(&mount_point)?;
        mount(Some(&*host_path), &*mount_point, NO_VALUE, MsFlags::MS_BIND, NO_VALUE)
            .with_context(|| format!("cannot bind-mount {host_path}"))?;
    }
    symlink("pts/ptmx", "dev/ptmx")?;
    populate_dev_directory("dev")?;
    let flags = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY | NODEV_NOEXEC;
    mount_filesystem("dev", "dev", "none", flags, "")
}
