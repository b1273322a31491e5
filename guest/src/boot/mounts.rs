//! The mounts that are the same in a VM and in namespaces.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use fs_err as fs;
use fs_err::os::unix::fs::symlink;
use nix::mount::{MsFlags, mount};
use nix::unistd::chroot;

use crate::user_mapping::UserMapping;

pub const NODEV_NOEXEC: MsFlags = MsFlags::MS_NODEV.union(MsFlags::MS_NOEXEC);

/// The layers of the root overlay, opened through private mounts that fanotify does not watch.
pub struct OverlayLayers {
    pub merged_directory: File,
    /// The inputs drive, then the image.
    pub lower: [File; 2],
    pub upper: File,
    /// Another mount of the overlay, outside the sandbox's root, for [`crate::mount_table`].
    pub hidden_directory: File,
}

/// Creates the directory `target`, and mounts `source` on it with `nosuid`.
pub fn mount_filesystem(
    source: &str,
    target: &str,
    filesystem_type: &str,
    flags: MsFlags,
    options: &str,
) -> Result<()> {
    fs::create_dir_all(target)?;
    mount(Some(source), target, Some(filesystem_type), flags | MsFlags::MS_NOSUID, Some(options))
        .with_context(|| format!("cannot mount {source} ({filesystem_type}) on {target}"))
}

/// In a template the inputs drive is a placeholder, so nothing may read the workspace before a run
/// starts.
pub fn mount_lower_layers(
    [image_device, inputs_device]: [&str; 2],
    users: &UserMapping,
) -> Result<()> {
    for (device, mount_point) in [(image_device, "image"), (inputs_device, "inputs")] {
        mount_filesystem(device, mount_point, "erofs", MsFlags::MS_RDONLY, "")?;
        users.apply_to_mount(mount_point)?;
    }
    Ok(())
}

/// Mounts the overlay on `./root`. Its lower layers are the inputs over the image, and its upper
/// layer is on the scratch drive. All three must be mounted.
pub fn mount_root_overlay(users: &UserMapping) -> Result<OverlayLayers> {
    fs::create_dir_all("scratch/upper")?;
    users
        .set_owner(open_directory("scratch/upper")?, 0, 0)
        .context("cannot chown scratch/upper")?;
    // Without redirect_dir, renaming a workspace directory would fail with EXDEV.
    let options = "lowerdir=inputs:image,upperdir=scratch/upper,workdir=scratch/work,\
         redirect_dir=on,xino=on,volatile";
    mount_filesystem("overlay", "unwatched", "overlay", MsFlags::MS_NODEV, options)?;
    for mount_point in ["root", "hidden"] {
        mount_filesystem("unwatched", mount_point, "none", MsFlags::MS_BIND, "")?;
    }
    // The image may have another file type at these paths, such as a symlink that escapes the root.
    for path in ["root/dev", "root/proc", "root/sys"] {
        if !fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir()) {
            let _ = fs::remove_file(path);
            fs::create_dir(path)?;
        }
    }
    Ok(OverlayLayers {
        merged_directory: open_directory("unwatched")?,
        lower: [open_directory("inputs")?, open_directory("image")?],
        upper: open_directory("scratch/upper")?,
        hidden_directory: open_directory("hidden")?,
    })
}

pub fn move_mount(source: &str, target: &str) -> Result<()> {
    mount(Some(source), target, None::<&str>, MsFlags::MS_MOVE, None::<&str>)
        .with_context(|| format!("cannot move the mount {source} to {target}"))
}

/// Makes `/root` the root directory. The other mounts stay in the namespace, but no path leads to
/// them.
pub fn enter_root_overlay() -> Result<()> {
    change_directory("/root")?;
    move_mount(".", "/")?;
    chroot(".").context("cannot chroot into the root overlay")?;
    change_directory("/")
}

fn open_directory(path: &str) -> io::Result<File> {
    fs::File::open(path).map(fs::File::into_file)
}

/// Mounts `device`, which is either empty or the scratch drive of a checkpoint or a killed run.
pub fn mount_scratch_drive(device: &str) -> Result<()> {
    // Without delayed allocation each journal commit includes the data written before it, so a
    // killed VM leaves a point-in-time state. `data_err=abort` preserves that when the host's disk
    // is full. ext4 rejects that option for a drive of format 1, which has no journal.
    let journal_options = if has_journal(device)? { ",nodelalloc,data_err=abort" } else { "" };
    let options = format!("nobarrier,noinit_itable{journal_options}");
    mount_filesystem(device, "scratch", "ext4", MsFlags::MS_NOATIME, &options)?;
    // overlayfs rejects a work directory that a `volatile` mount has used.
    if fs::exists("scratch/work")? {
        fs::remove_dir_all("scratch/work").context("cannot clear the overlay's work directory")?;
    }
    Ok(fs::create_dir("scratch/work")?)
}

fn has_journal(device: &str) -> Result<bool> {
    const FEATURE_COMPAT_OFFSET: u64 = 0x5c;
    const COMPAT_HAS_JOURNAL: u16 = 0x4;
    Ok(read_superblock_field(device, FEATURE_COMPAT_OFFSET)? & COMPAT_HAS_JOURNAL != 0)
}

pub fn has_filesystem(device: &str) -> Result<bool> {
    const MAGIC_OFFSET: u64 = 0x38;
    const EXT4_MAGIC: u16 = 0xef53;
    Ok(read_superblock_field(device, MAGIC_OFFSET)? == EXT4_MAGIC)
}

fn read_superblock_field(device: &str, field_offset: u64) -> Result<u16> {
    const SUPERBLOCK_OFFSET: u64 = 1024;
    let mut bytes = [0; 2];
    File::open(device)
        .and_then(|drive| drive.read_exact_at(&mut bytes, SUPERBLOCK_OFFSET + field_offset))
        .with_context(|| format!("cannot read the superblock of {device}"))?;
    Ok(u16::from_le_bytes(bytes))
}

/// Mounts devpts in `dev_directory`, and creates the symlinks `fd`, `stdin`, `stdout` and `stderr`.
pub fn populate_dev_directory(dev_directory: &str) -> Result<()> {
    let pts_directory = format!("{dev_directory}/pts");
    let options = "mode=0600,ptmxmode=0666";
    mount_filesystem("devpts", &pts_directory, "devpts", MsFlags::MS_NOEXEC, options)?;
    symlink("/proc/self/fd", format!("{dev_directory}/fd"))?;
    for (fd, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("/proc/self/fd/{fd}"), format!("{dev_directory}/{name}"))?;
    }
    Ok(())
}

pub fn change_directory(path: &str) -> Result<()> {
    std::env::set_current_dir(path).with_context(|| format!("cannot change directory to {path}"))
}
