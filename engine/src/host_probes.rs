//! The eBPF probes on the VMM and the gateway. A helper process loads them, so that alibi itself
//! needs no privilege.

use std::env;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use alibi_schemas::error::{IoContext, format_error_chain};
use alibi_vmm::RunCgroups;
use nix::unistd::geteuid;
use rustix::fs::{XattrFlags, fsetxattr};
use tracing::{debug, warn};

use crate::channel::{ChannelError, Handshake, RESPONSE_TIMEOUT, perform_handshake};
use crate::error::Result;
use crate::supervisor::{SUPERVISOR_BINARY, SupervisorMemfd};

const GATEWAY_CGROUP_NAME: &str = "gateway";

/// Returns the installation path of the host probe helper, which `ALIBI_HELPER` overrides.
pub fn get_helper_path() -> PathBuf {
    let configured_path = env::var_os("ALIBI_HELPER").filter(|path| !path.is_empty());
    configured_path.map_or_else(|| "/usr/local/libexec/alibi-helper".into(), PathBuf::from)
}

/// Installs the helper at `path` with `CAP_BPF` and `CAP_PERFMON`. Only root and `group_id` can
/// execute it.
pub fn install_helper(path: &Path, group_id: u32) -> Result<()> {
    const VERSION_2_EFFECTIVE: u32 = 0x0200_0001;
    const PERFMON_AND_BPF: u32 = 1 << (38 - 32) | 1 << (39 - 32);
    let capabilities = [VERSION_2_EFFECTIVE, 0, 0, PERFMON_AND_BPF, 0].map(u32::to_le_bytes);
    let directory = path.parent().unwrap_or(path);
    let write_helper = || -> io::Result<()> {
        fs_err::create_dir_all(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(SUPERVISOR_BINARY)?;
        fchown(&file, Some(0), Some(group_id))?;
        file.as_file().set_permissions(Permissions::from_mode(0o750))?;
        fsetxattr(&file, "security.capability", capabilities.as_flattened(), XattrFlags::empty())?;
        file.persist(path)?;
        Ok(())
    };
    Ok(write_helper().with_path("install", path)?)
}

/// The helper process and the cgroups that it traces. Dropping it kills the helper and removes the
/// cgroups, so the VMM and the gateway must be dropped first.
pub struct HostProbes {
    helper: Child,
    pub stream: UnixStream,
    /// The cgroup in which the VMM must start.
    pub vmm_cgroup: File,
    cgroups: RunCgroups,
}

impl HostProbes {
    /// Starts the helper, which loads the probes in the background. The error is the reason why
    /// the probes are unavailable.
    pub fn spawn() -> Result<Self, String> {
        let memfd;
        let program = match find_installed_helper() {
            // Root needs no installed helper, but each run then has its own copy in memory.
            Err(_) if geteuid().is_root() => {
                memfd = SupervisorMemfd::new().map_err(|error| error.to_string())?;
                memfd.path()
            }
            installed_path => installed_path?,
        };
        Self::spawn_program(&program).map_err(|error| format_error_chain(&error))
    }

    fn spawn_program(program: &Path) -> Result<Self> {
        let cgroups = RunCgroups::create(&[])?;
        let vmm_cgroup = cgroups.create_child("vmm")?;
        cgroups.create_child(GATEWAY_CGROUP_NAME)?;
        let (stream, helper_stream) = UnixStream::pair().context("create a socket pair")?;
        let mut helper = Command::new(program)
            .arg0("alibi-helper")
            .arg("witness")
            .arg(cgroups.unified_path())
            .env_clear()
            .stdin(OwnedFd::from(helper_stream))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            // A separate process group isolates the helper from Ctrl-C. It exits when `stream` is
            // closed.
            .process_group(0)
            .spawn()
            .with_path("start the host probe helper", program)?;
        debug!(program = %program.display(), pid = helper.id(), "started the host probe helper");
        if let Some(stderr) = helper.stderr.take() {
            alibi_logging::spawn_stderr_logger("alibi-helper", stderr);
        }
        Ok(Self { helper, stream, vmm_cgroup, cgroups })
    }

    pub fn gateway_cgroup_path(&self) -> PathBuf {
        self.cgroups.unified_path().join(GATEWAY_CGROUP_NAME)
    }

    /// Starts event delivery. Earlier activity, such as the start-up of the VMM and the gateway, is
    /// not recorded.
    pub fn start_recording(&self) -> Result<Handshake, String> {
        perform_handshake(&self.stream, RESPONSE_TIMEOUT).map_err(|error| {
            warn!(%error, "the handshake with the host probe helper failed");
            match error {
                // The eBPF verifier's log may follow the first line.
                ChannelError::Supervisor(reason) => {
                    reason.lines().next().unwrap_or_default().into()
                }
                _ => "the host probe helper did not respond".into(),
            }
        })
    }
}

impl Drop for HostProbes {
    fn drop(&mut self) {
        let _ = self.helper.kill();
        let _ = self.helper.wait();
    }
}

fn find_installed_helper() -> Result<PathBuf, String> {
    let path = get_helper_path();
    match fs_err::read(&path) {
        Ok(bytes) if bytes == SUPERVISOR_BINARY => Ok(path),
        Ok(_) => Err(format!("{} is from another version of alibi", path.display())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err("the host probe helper is not installed".into())
        }
        Err(error) => Err(format_error_chain(&error)),
    }
}
