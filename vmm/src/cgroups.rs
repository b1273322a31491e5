//! A run's cgroups on the host. If the run process is killed, the next run removes them.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use alibi_assets::try_lock_directory;
use alibi_schemas::error::IoContext;
use fs_err as fs;
use procfs::process::Process;
use tracing::debug;

use crate::error::{Error, Result};

const NAME_PREFIX: &str = "alibi-";
const UNIFIED_HIERARCHY: &str = "unified";

/// A cgroup in the unified hierarchy, followed by one for each controller that uses cgroup v1.
pub struct RunCgroups(Vec<OwnedCgroup>);

/// A cgroup that is locked while it is in use, and removed on drop.
struct OwnedCgroup {
    controller: &'static str,
    path: PathBuf,
    _lock: File,
}

impl RunCgroups {
    /// Creates the cgroups under the caller's cgroup, or its nearest ancestor that enables
    /// `controllers` for its children, so that the limits of that cgroup also apply.
    pub fn create(controllers: &[&'static str]) -> Result<Self> {
        let mut cgroups = Vec::new();
        let mut unified_controllers = Vec::new();
        for controller in controllers {
            match find_current_cgroup(Some(controller))? {
                Some(parent) => cgroups.push(OwnedCgroup::create(controller, &parent)?),
                None => unified_controllers.push(*controller),
            }
        }
        let current_cgroup = find_current_cgroup(None)?
            .ok_or_else(|| Error::CgroupUnavailable("cgroup2 is not mounted".into()))?;
        let mut ancestors = current_cgroup.ancestors();
        let parent = ancestors.find(|path| enables_controllers(path, &unified_controllers));
        let parent = parent.ok_or_else(|| {
            let names = unified_controllers.join(", ");
            Error::CgroupUnavailable(format!(
                "no ancestor cgroup enables {names} in cgroup.subtree_control"
            ))
        })?;
        cgroups.insert(0, OwnedCgroup::create(UNIFIED_HIERARCHY, parent)?);
        Ok(Self(cgroups))
    }

    pub fn unified_path(&self) -> &Path {
        &self.0[0].path
    }

    /// Creates a child of the unified cgroup, and opens it for `CLONE_INTO_CGROUP`.
    pub fn create_child(&self, name: &str) -> Result<File> {
        let path = self.unified_path().join(name);
        fs::create_dir(&path)?;
        Ok(fs::File::open(path)?.into_file())
    }

    pub(crate) fn paths_by_controller(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.0.iter().map(|cgroup| (cgroup.controller, &*cgroup.path))
    }
}

fn enables_controllers(cgroup_path: &Path, controllers: &[&str]) -> bool {
    let Ok(enabled_controllers) = fs::read_to_string(cgroup_path.join("cgroup.subtree_control"))
    else {
        return false;
    };
    controllers
        .iter()
        .all(|controller| enabled_controllers.split_whitespace().any(|name| name == *controller))
}

/// Returns the directory of this process's cgroup in the v1 hierarchy of `controller` or, for
/// `None`, in the unified hierarchy.
fn find_current_cgroup(controller: Option<&str>) -> io::Result<Option<PathBuf>> {
    let read_proc_files = || -> procfs::ProcResult<_> {
        let process = Process::myself()?;
        let cgroup = process.cgroups()?.into_iter().find(|cgroup| match controller {
            Some(controller) => cgroup.controllers.iter().any(|name| name == controller),
            None => cgroup.hierarchy == 0,
        });
        let Some(cgroup) = cgroup else { return Ok(None) };
        let mut mounts = process.mountinfo()?.into_iter().filter(|mount| match controller {
            Some(name) => mount.fs_type == "cgroup" && mount.super_options.contains_key(name),
            None => mount.fs_type == "cgroup2",
        });
        Ok(mounts.find_map(|mount| {
            let relative_path = Path::new(&cgroup.pathname).strip_prefix(&mount.root).ok()?;
            Some(mount.mount_point.join(relative_path))
        }))
    };
    read_proc_files().map_err(io::Error::other).with_path("read", "/proc/self")
}

impl OwnedCgroup {
    fn create(controller: &'static str, parent: &Path) -> Result<Self> {
        static NEXT_INDEX: AtomicU32 = AtomicU32::new(0);
        remove_stale_cgroups(parent)?;
        loop {
            let index = NEXT_INDEX.fetch_add(1, Ordering::Relaxed);
            let path = parent.join(format!("{NAME_PREFIX}{}.{index}", std::process::id()));
            match std::fs::create_dir(&path) {
                Ok(()) => {}
                // A process in another pid namespace has the same pid.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
                Err(error) => {
                    return Err(Error::CgroupUnavailable(format!("{}: {error}", path.display())));
                }
            }
            // Until the cgroup is locked, another run process may remove it as stale.
            if let Some(lock) = try_lock_directory(&path)?
                && path.exists()
            {
                debug!(controller, ?path, "created cgroup");
                return Ok(Self { controller, path, _lock: lock });
            }
        }
    }
}

impl Drop for OwnedCgroup {
    fn drop(&mut self) {
        remove_cgroup_tree(&self.path);
    }
}

fn remove_stale_cgroups(parent: &Path) -> io::Result<()> {
    for child in fs::read_dir(parent)?.flatten() {
        if child.file_name().to_str().is_some_and(is_run_cgroup_name)
            && let Ok(Some(_lock)) = try_lock_directory(&child.path())
        {
            remove_cgroup_tree(&child.path());
        }
    }
    Ok(())
}

fn is_run_cgroup_name(name: &str) -> bool {
    let numbers = name.strip_prefix(NAME_PREFIX).and_then(|suffix| suffix.split_once('.'));
    numbers.is_some_and(|(pid, index)| pid.parse::<u32>().is_ok() && index.parse::<u32>().is_ok())
}

/// Removes the cgroup tree at `path`. A cgroup that still has a process is left for a later run.
fn remove_cgroup_tree(path: &Path) {
    for child in fs::read_dir(path).into_iter().flatten().flatten() {
        if child.file_type().is_ok_and(|file_type| file_type.is_dir()) {
            remove_cgroup_tree(&child.path());
        }
    }
    if let Err(error) = fs::remove_dir(path) {
        debug!(%error, "cannot remove cgroup");
    }
}
