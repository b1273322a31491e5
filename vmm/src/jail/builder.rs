//! Collects what a jail allows, and turns it into a plan for `spawn`.

use std::collections::BTreeSet;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use alibi_schemas::error::IoContext;
use landlock::{
    ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    RulesetStatus, Scope, path_beneath_rules,
};
use nix::unistd::{Pid, getegid, geteuid};
use tracing::{debug, info};

use super::seccomp::{build_allowlist_filter, build_open_redirect_filter};
use super::spawn::{
    BindMount, NEW_ROOT, RootPlan, SpawnPlan, enter_namespaces, spawn_jailed_process,
};
use crate::error::{Error, Result};
use crate::process::{ConsolePipe, VmmProcess};
use crate::program::VmmProgram;

/// The uid and gid inside the user namespace. With uid 0, the VMM would keep its capabilities
/// across the exec.
const NAMESPACE_ID: u32 = 65_534;

/// The configuration of a jail. Each allowed path is the same inside and outside.
pub struct Jail {
    program_path: PathBuf,
    may_fork: bool,
    readable_paths: BTreeSet<PathBuf>,
    writable_paths: BTreeSet<PathBuf>,
    working_directory: PathBuf,
    inherited_fds: Vec<OwnedFd>,
    /// See [`Jail::redirect_writable_open`].
    redirected_path: Option<PathBuf>,
    cgroup: Option<File>,
}

impl Jail {
    pub fn new(program: &VmmProgram) -> Self {
        let required_paths = program.required_paths.iter().cloned();
        Self {
            program_path: program.path.clone(),
            may_fork: program.is_wrapper,
            readable_paths: required_paths.chain(["/dev/urandom".into()]).collect(),
            writable_paths: ["/dev/null".into()].into(),
            working_directory: "/".into(),
            inherited_fds: Vec::new(),
            redirected_path: None,
            cgroup: None,
        }
    }

    pub fn allow_read(&mut self, path: impl Into<PathBuf>) {
        self.readable_paths.insert(path.into());
    }

    pub fn allow_write(&mut self, path: impl Into<PathBuf>) {
        self.writable_paths.insert(path.into());
    }

    /// Supports a program that opens `path` with `O_RDWR` but only reads it. The file becomes its
    /// standard input, opened read-only, and seccomp makes the `open` call return descriptor 0.
    pub fn redirect_writable_open(&mut self, path: PathBuf) {
        self.redirected_path = Some(path);
    }

    /// Sets the working directory to `directory`, and makes it writable.
    pub fn set_working_directory(&mut self, directory: &Path) {
        self.working_directory = directory.into();
        self.allow_write(directory);
    }

    pub fn set_cgroup(&mut self, cgroup: Option<&File>) -> io::Result<()> {
        let duplicate = cgroup.map(File::try_clone).transpose();
        self.cgroup = duplicate.context("duplicate the cgroup's descriptor")?;
        Ok(())
    }

    /// Lets the program inherit `fd`, and returns the descriptor's number in the program.
    pub fn pass_descriptor(&mut self, fd: impl Into<OwnedFd>) -> RawFd {
        self.inherited_fds.push_mut(fd.into()).as_raw_fd()
    }

    /// Starts the program, with `console` as its standard output and error.
    pub fn spawn(self, arguments: &[OsString], console: ConsolePipe) -> Result<VmmProcess> {
        let program_path = self.program_path.clone();
        let command_line = arguments.join(OsStr::new(" "));
        info!(program = ?program_path, arguments = %command_line.display(), "starting jailed process");
        debug!(
            working_directory = ?self.working_directory,
            writable_paths = ?self.writable_paths,
            redirected_path = ?self.redirected_path,
            may_fork = self.may_fork,
            has_cgroup = self.cgroup.is_some(),
            readable_paths = ?self.readable_paths,
            "jail configuration"
        );
        let plan = self
            .into_plan(arguments, console.writer.into())
            .with_path("prepare the jail for", &program_path)?;
        let program_name = program_path.file_name().unwrap_or_default().to_string_lossy().into();
        VmmProcess::spawn(program_name, console.reader, move || spawn_with_fallback(&plan))
    }

    fn into_plan(self, arguments: &[OsString], output: OwnedFd) -> io::Result<SpawnPlan> {
        let mut argv = vec![to_c_string(&self.program_path)?];
        for argument in arguments {
            argv.push(to_c_string(argument)?);
        }
        let mut seccomp_filters = Vec::new();
        if self.redirected_path.is_some() {
            seccomp_filters.push(build_open_redirect_filter().map_err(io::Error::other)?);
        }
        seccomp_filters.push(build_allowlist_filter(self.may_fork).map_err(io::Error::other)?);
        let input_path = self.redirected_path.as_deref().unwrap_or("/dev/null".as_ref());
        Ok(SpawnPlan {
            argv,
            working_directory: to_c_string(&self.working_directory)?,
            root: build_root_plan(&self.readable_paths, &self.writable_paths)?,
            landlock_ruleset: self.build_landlock_ruleset().map_err(io::Error::other)?,
            seccomp_filters,
            input: fs_err::File::open(input_path)?.into_file().into(),
            output,
            inherited_fds: self.inherited_fds,
            cgroup: self.cgroup.map(Into::into),
        })
    }

    /// Returns `None` on a kernel without Landlock. An older ABI enforces the subset that it supports.
    fn build_landlock_ruleset(&self) -> Result<Option<OwnedFd>, RulesetError> {
        let abi = ABI::V6;
        let write_access = AccessFs::from_all(abi) & !AccessFs::Execute;
        let ruleset = Ruleset::default()
            .handle_access(AccessFs::from_all(abi))?
            .handle_access(AccessNet::from_all(abi))?
            .scope(Scope::from_all(abi))?
            .create()?
            .add_rules(path_beneath_rules(&self.readable_paths, AccessFs::from_read(abi)))?
            .add_rules(path_beneath_rules(&self.writable_paths, write_access))?;
        Ok(ruleset.into())
    }
}

/// Tries namespaces first, and then Landlock alone. Returns the pid and the layers in force.
fn spawn_with_fallback(plan: &SpawnPlan) -> Result<(Pid, Vec<&'static str>)> {
    let has_landlock = plan.landlock_ruleset.is_some();
    match spawn_jailed_process(plan, true) {
        Ok(pid) if has_landlock => Ok((pid, vec!["namespaces", "landlock", "seccomp"])),
        Ok(pid) => Ok((pid, vec!["namespaces", "seccomp"])),
        Err(error) if has_landlock => {
            // This is the normal case on a host that denies user namespaces.
            info!(%error, "cannot use namespaces; retrying with Landlock only");
            let pid = spawn_jailed_process(plan, false)
                .map_err(|error| Error::JailUnavailable(error.to_string()))?;
            Ok((pid, vec!["landlock", "seccomp"]))
        }
        Err(error) => {
            Err(Error::JailUnavailable(format!("the kernel has no Landlock, and {error}")))
        }
    }
}

fn to_c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new(text.as_ref().as_bytes())?)
}

/// Returns where `path` is before `pivot_root`, while the new root is being assembled.
fn to_staging_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new([NEW_ROOT.to_bytes(), path.as_os_str().as_bytes()].concat())?)
}

/// Skips each path that has an ancestor in `paths`, because bind mounts are recursive.
fn list_bind_mounts(paths: &BTreeSet<PathBuf>) -> io::Result<Vec<BindMount>> {
    let mut mounts = Vec::new();
    for path in paths {
        if !path.ancestors().skip(1).any(|ancestor| paths.contains(ancestor)) {
            mounts.push(BindMount {
                source: to_c_string(path)?,
                target: to_staging_path(path)?,
                is_directory: path.is_dir(),
            });
        }
    }
    Ok(mounts)
}

fn build_root_plan(
    readable_paths: &BTreeSet<PathBuf>,
    writable_paths: &BTreeSet<PathBuf>,
) -> io::Result<RootPlan> {
    let paths = readable_paths.iter().chain(writable_paths);
    let ancestors: BTreeSet<_> = paths.flat_map(|path| path.ancestors().skip(1)).collect();
    Ok(RootPlan {
        uid_map: format!("{NAMESPACE_ID} {} 1", geteuid().as_raw()),
        gid_map: format!("{NAMESPACE_ID} {} 1", getegid().as_raw()),
        parent_directories: ancestors.into_iter().map(to_staging_path).collect::<Result<_, _>>()?,
        read_only_mounts: list_bind_mounts(readable_paths)?,
        writable_mounts: list_bind_mounts(writable_paths)?,
    })
}

/// Restricts the calling process, which must be single-threaded, to reading those `readable_paths`
/// that exist. Network access is unaffected. Returns the name of the layer in force, and fails if
/// neither Landlock nor namespaces are available.
///
/// Namespaces are only the fallback, because they also hide the Unix sockets that some hosts use
/// for name resolution.
pub fn confine_current_process(mut readable_paths: BTreeSet<PathBuf>) -> io::Result<&'static str> {
    readable_paths.retain(|path| path.exists());
    let apply_landlock = || {
        Ruleset::default()
            .handle_access(AccessFs::from_all(ABI::V6))?
            .scope(Scope::Signal)?
            .create()?
            .add_rules(path_beneath_rules(&readable_paths, AccessFs::ReadFile | AccessFs::ReadDir))?
            .restrict_self()
    };
    if apply_landlock().map_err(io::Error::other)?.ruleset != RulesetStatus::NotEnforced {
        return Ok("landlock");
    }
    enter_namespaces(&build_root_plan(&readable_paths, &BTreeSet::new())?)
        .map_err(|error| io::Error::other(format!("the kernel has no Landlock, and {error}")))?;
    Ok("namespaces")
}

/// Runs `program --version` in a jail, and returns the names of the layers that were applied.
pub fn probe_jail_layers(program: &VmmProgram) -> Result<Vec<&'static str>> {
    let process = Jail::new(program).spawn(&["--version".into()], ConsolePipe::new()?)?;
    Ok(process.jail_layers.clone())
}
