//! Applies the settings of one run to a booted sandbox.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use alibi_ebpf::ProbeScope;
use alibi_schemas::wire::{GuestFile, GuestFileContent, GuestSetup, ReseedData};
use anyhow::{Context, Result, ensure};
use fs_err as fs;
use nix::fcntl::{AtFlags, OFlag, openat};
use nix::mount::{MsFlags, mount};
use nix::sys::stat::Mode;
use nix::time::ClockId;
use nix::unistd::{UnlinkatFlags, fchownat, sethostname, symlinkat, unlinkat};

use crate::files::create_directories;
use crate::sys;
use crate::user_mapping::UserMapping;

const BOOT_ID_PATH: &str = "/proc/sys/kernel/random/boot_id";
const BOOT_ID_OVERRIDE_PATH: &str = "/dev/.boot_id";

/// Reseeds the random number generator and sets the clock, which are stale after a snapshot.
pub fn apply_reseed_data(ReseedData { now_ns, entropy }: &ReseedData) -> Result<()> {
    sys::reseed_rng(*entropy).context("cannot reseed the random number generator")?;
    let now = Duration::from_nanos((*now_ns).try_into()?);
    ClockId::CLOCK_REALTIME.set_time(now.into()).context("cannot set the clock")
}

/// Applies the settings that are unique to each run, including a checkpoint's clone.
pub fn apply_run_identity(
    setup: &GuestSetup,
    scope: ProbeScope,
    root: &File,
    users: &UserMapping,
) -> Result<()> {
    // On the `host` backend, the clock and the random number generator belong to the host.
    if scope == ProbeScope::Guest {
        apply_reseed_data(&setup.reseed)?;
    }
    sethostname(&setup.hostname).context("cannot set the host name")?;
    for file in &setup.files {
        match replace_file(root, file, users) {
            // The image, or the workload before a checkpoint, has another file type in that path.
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::ELOOP | libc::ENOTDIR | libc::EEXIST)
                ) => {}
            result => result.with_context(|| format!("cannot write {}", file.path))?,
        }
    }
    Ok(())
}

/// Bind-mounts a new UUID over `boot_id`. The kernel generates its value on the first read, which
/// may have happened before the checkpoint.
pub fn override_boot_id() -> Result<()> {
    let is_mounted = Path::new(BOOT_ID_OVERRIDE_PATH).exists();
    fs::write(BOOT_ID_OVERRIDE_PATH, fs::read("/proc/sys/kernel/random/uuid")?)?;
    if !is_mounted {
        let source = Some(BOOT_ID_OVERRIDE_PATH);
        mount(source, BOOT_ID_PATH, None::<&str>, MsFlags::MS_BIND, None::<&str>)?;
    }
    Ok(())
}

pub fn chown_writable_directories(setup: &GuestSetup, users: &UserMapping) -> Result<()> {
    for (path, id) in &setup.owned_directories {
        chown_directories(path.into(), *id, users)
            .with_context(|| format!("cannot make {path} writable"))?;
    }
    Ok(())
}

/// Creates `root_path` if needed, and sets its uid and gid, and those of its subdirectories, to `id`.
fn chown_directories(root_path: PathBuf, id: u32, users: &UserMapping) -> Result<()> {
    ensure!(!root_path.ancestors().any(Path::is_symlink), "the image has a symlink in that path");
    fs::create_dir_all(&root_path)?;
    let mut pending_directories = vec![root_path];
    while let Some(directory) = pending_directories.pop() {
        users
            .set_owner(fs::File::open(&directory)?, id, id)
            .with_context(|| format!("cannot chown {}", directory.display()))?;
        for entry in fs::read_dir(directory)?.flatten() {
            if entry.file_type().is_ok_and(|file_type| file_type.is_dir()) {
                pending_directories.push(entry.path());
            }
        }
    }
    Ok(())
}

/// Follows no symlink. `root` is writable everywhere, so a symlink that the workload has left could
/// otherwise redirect the write into a read-only entry.
pub fn replace_file(root: &File, file: &GuestFile, users: &UserMapping) -> io::Result<()> {
    let path = Path::new(&file.path);
    let (parent_path, name) =
        path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidFilename)?;
    let set_owner = |directory: &File| users.set_owner(directory, file.owner, file.owner);
    let parent = create_directories(root, parent_path, &set_owner)?;
    let _ = unlinkat(&parent, name, UnlinkatFlags::NoRemoveDir);
    match &file.content {
        GuestFileContent::Bytes(bytes) => {
            let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
            let mode = Mode::from_bits_truncate(0o644);
            File::from(openat(&parent, name, flags, mode)?).write_all(bytes)?;
        }
        GuestFileContent::Symlink(target) => symlinkat(target.as_str(), &parent, name)?,
    }
    let id = users.to_host_id(file.owner);
    Ok(fchownat(&parent, name, Some(id.into()), Some(id.into()), AtFlags::AT_SYMLINK_NOFOLLOW)?)
}
