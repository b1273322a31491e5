//! Translates the manifest's access rules into bind mounts of the root overlay.
//!
//! A rename or a hard link cannot cross mounts. `/tmp`, the home directory and the workspace
//! therefore stay on the root mount, which is writable, and each read-only path gets its own mount.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use alibi_schemas::wire::{GuestSetup, MountSpec, SUDO_PATH};
use anyhow::{Context, Result};
use fs_err as fs;
use nix::mount::{MsFlags, mount};
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

/// The read-only directories that stay on the root mount, because they contain the writable ones.
/// Root owns them in every image, so Unix permissions and Landlock protect them.
const SHARED_DIRECTORIES: [&str; 2] = ["/", "/home"];
/// These are separate mounts from boot on.
const KERNEL_DIRECTORIES: [&str; 3] = ["/dev", "/proc", "/sys"];

pub struct MountTable {
    is_writable_by_path: BTreeMap<PathBuf, bool>,
    /// The directories that must not be renamed or removed, although they are not mounts. A
    /// replacement of such a directory would also replace the mounts below it.
    pinned_directories: BTreeSet<PathBuf>,
}

fn is_in_kernel_directory(path: &Path) -> bool {
    KERNEL_DIRECTORIES.iter().any(|directory| path.starts_with(directory))
}

impl MountTable {
    pub fn from_setup(setup: &GuestSetup) -> Result<Self> {
        let image_paths = if setup.allows_sudo { Vec::new() } else { list_shared_entries()? };
        Ok(Self::new(&setup.mounts, image_paths, setup.allows_sudo))
    }

    /// `image_paths` are read-only, except for those that `rules` make writable.
    fn new(rules: &[MountSpec], image_paths: Vec<PathBuf>, allows_sudo: bool) -> Self {
        let rules = Vec::from_iter(rules.iter().filter(|rule| rule.path != "/"));
        let mut is_writable_by_path = BTreeMap::from([(PathBuf::from("/"), true)]);
        for path in image_paths {
            if !rules.iter().any(|rule| path == Path::new(&rule.path)) {
                is_writable_by_path.insert(path, false);
            }
        }
        if allows_sudo && let Some(directory) = Path::new(SUDO_PATH).parent() {
            is_writable_by_path.insert(directory.into(), false);
        }
        for rule in &rules {
            let path = Path::new(&rule.path);
            let is_parent_writable =
                path.ancestors().find_map(|ancestor| is_writable_by_path.get(ancestor));
            if is_parent_writable != Some(&rule.writable) || is_in_kernel_directory(path) {
                is_writable_by_path.insert(path.into(), rule.writable);
            }
        }
        // Root could also move a writable directory, which would hide its changes from the results.
        let protected_rules = rules.iter().filter(|rule| !rule.writable || allows_sudo);
        let pinned_directories = protected_rules
            .flat_map(|rule| Path::new(&rule.path).ancestors())
            .filter(|path| {
                !is_writable_by_path.contains_key(*path) && !is_in_kernel_directory(path)
            })
            .map(PathBuf::from)
            .collect();
        Self { is_writable_by_path, pinned_directories }
    }

    /// Creates the mounts, and returns them.
    pub fn apply(self, hidden_root: &File) -> Result<Vec<MountSpec>> {
        for path in &self.pinned_directories {
            pin_directory(hidden_root, path)
                .with_context(|| format!("cannot protect {} from renames", path.display()))?;
        }
        let mut mounts = Vec::new();
        for (path, writable) in self.is_writable_by_path {
            bind_path(&path, writable)
                .with_context(|| format!("cannot mount {}", path.display()))?;
            let path = path.into_os_string().into_string().ok();
            let path = path.context("a name in the image's root directory is not UTF-8")?;
            mounts.push(MountSpec { path, writable });
        }
        Ok(mounts)
    }
}

/// Lists the entries of `SHARED_DIRECTORIES`. A symlink needs no mount, because only a change to
/// its directory can replace it.
fn list_shared_entries() -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for directory in SHARED_DIRECTORIES {
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let path = entry.path();
            let is_shared = SHARED_DIRECTORIES.iter().any(|directory| path == Path::new(directory));
            if !is_shared && !is_in_kernel_directory(&path) && !entry.file_type()?.is_symlink() {
                paths.push(path);
            }
        }
    }
    Ok(paths)
}

fn bind_path(path: &Path, is_writable: bool) -> nix::Result<()> {
    const NO_VALUE: Option<&str> = None;
    if path != "/" {
        mount(Some(path), path, NO_VALUE, MsFlags::MS_BIND, NO_VALUE)?;
    }
    let mut flags = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_NODEV;
    flags.set(MsFlags::MS_RDONLY, !is_writable);
    // `sudo` is the only set-user-id program, so each gain of privileges is an exec of that file.
    flags.set(MsFlags::MS_NOSUID, Path::new(SUDO_PATH).parent() != Some(path));
    mount(NO_VALUE, path, NO_VALUE, flags, NO_VALUE)
}

/// The kernel does not rename or remove a directory that is a mount point anywhere in the namespace.
/// A mount under `hidden_root` has that effect, and adds no boundary for the workload's renames.
fn pin_directory(hidden_root: &File, path: &Path) -> io::Result<()> {
    let relative_path = path.strip_prefix("/").unwrap_or(path);
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let cloned_mount = open_tree(hidden_root, relative_path, flags)?;
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
    Ok(move_mount(cloned_mount, "", hidden_root, relative_path, flags)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A path in `rules` that starts with `!` is read-only. Returns the mounts in the same notation,
    /// and the pinned directories.
    fn format_table(rules: &str, image_paths: &str, allows_sudo: bool) -> [String; 2] {
        let rules = Vec::from_iter(rules.split(' ').map(|rule| MountSpec {
            path: rule.trim_start_matches('!').into(),
            writable: !rule.starts_with('!'),
        }));
        let image_paths = image_paths.split_whitespace().map(PathBuf::from).collect();
        let table = MountTable::new(&rules, image_paths, allows_sudo);
        let mounts = table.is_writable_by_path.iter().map(|(path, is_writable)| {
            format!("{}{}", if *is_writable { "" } else { "!" }, path.display())
        });
        let pinned_paths = table.pinned_directories.iter().map(|path| path.display().to_string());
        [Vec::from_iter(mounts).join(" "), Vec::from_iter(pinned_paths).join(" ")]
    }

    #[test]
    fn writable_directories_share_the_root_mount() {
        let rules = "!/ /dev/shm /home/a /tmp /var/tmp /workspace !/workspace/ci/flows";
        assert_eq!(
            format_table(rules, "/home/a /home/b /tmp /usr /var /workspace", false),
            [
                "/ /dev/shm !/home/b !/usr !/var /var/tmp !/workspace/ci/flows",
                "/workspace /workspace/ci"
            ]
        );
    }

    #[test]
    fn sudo_pins_every_directory_of_the_manifest() {
        assert_eq!(
            format_table("/ /dev/shm /home/a /tmp !/workspace /workspace/out", "", true),
            ["/ !/.alibi /dev/shm !/workspace /workspace/out", "/home /home/a /tmp"]
        );
    }
}
