//! The supervisor's part of the capability.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;

use alibi_schemas::wire::{GuestFile, SUDO_PATH};
use anyhow::{Result, ensure};
use fs_err as fs;

use crate::setup::replace_file;
use crate::user_mapping::UserMapping;

/// Must be called before the mounts are applied.
pub fn prepare_sandbox(root: &File, users: &UserMapping) -> Result<()> {
    ensure!(users.has_namespace(), "the sandbox's drive is from a release without `sudo`");
    replace_file(root, &GuestFile::new(SUDO_PATH, fs::read("/proc/self/exe")?), users)?;
    fs::set_permissions(SUDO_PATH, Permissions::from_mode(0o4755))?;
    // Servers expect that root can bind any port, but it has no capability over the network.
    Ok(fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")?)
}
