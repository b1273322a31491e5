//! Checks this machine's support for each feature, and suggests a fix where it is missing.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use alibi_assets::{HostTool, Image};
use alibi_vmm::{
    Accelerator, Backend, Firecracker, HostBackend, Kernel, Qemu, VmmProgram, find_kvm_problem,
    probe_jail_layers,
};
use nix::unistd::{AccessFlags, access};
use serde::Serialize;

use crate::gateway::GatewayProcess;
use crate::home::Home;
use crate::host_probes::HostProbes;

/// The fix for a VMM or a gateway that cannot be jailed.
pub const JAIL_HINT: &str = "allow user namespaces (the sysctls user.max_user_namespaces and \
    kernel.apparmor_restrict_unprivileged_userns), or use a kernel with Landlock";
/// The fix for missing cgroup controllers.
pub const CGROUP_HINT: &str =
    "echo +cpu +memory +pids | sudo tee /sys/fs/cgroup/cgroup.subtree_control";
/// The fix for unavailable host probes.
pub const HOST_PROBES_HINT: &str = "run `sudo alibi install-helper`; where you own no cgroup, as \
    over ssh, start alibi under `systemd-run --user --scope`";

/// The result of one check.
#[derive(Debug, Serialize)]
pub struct DoctorCheck {
    pub name: &'static str,
    pub status: DoctorStatus,
    pub detail: String,
    /// The command or step that fixes a failed check.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DoctorStatus {
    Ok,
    /// Runs work, but are slower or lack a feature.
    Limited,
    /// A requirement is missing, so no run can start.
    Missing,
}

impl DoctorCheck {
    fn new_ok(name: &'static str, detail: impl ToString) -> Self {
        Self { name, status: DoctorStatus::Ok, detail: detail.to_string(), fix: None }
    }

    fn new_limited(name: &'static str, detail: impl ToString, fix: impl ToString) -> Self {
        Self {
            status: DoctorStatus::Limited,
            fix: Some(fix.to_string()),
            ..Self::new_ok(name, detail)
        }
    }

    fn new_missing(name: &'static str, detail: impl ToString, fix: impl ToString) -> Self {
        Self { status: DoctorStatus::Missing, ..Self::new_limited(name, detail, fix) }
    }
}

/// Returns the instruction for installing `tool`.
pub fn format_install_hint(tool: HostTool) -> String {
    match tool.path_variable {
        Some(variable_name) => format!("{}, or set {variable_name} to its path", tool.install_hint),
        None => tool.install_hint.to_string(),
    }
}

/// Runs every check, without downloading anything. `kernel` overrides the default guest kernel.
pub fn run_checks(home: &Home, kernel: Option<&Path>) -> Vec<DoctorCheck> {
    let base_image = Image::is_base_cached(&home.cache).then_some("busybox");
    let firecracker = Firecracker::find(&home.cache).map(|backend| backend.program().clone());
    let qemu = Qemu::find(&home.cache, Accelerator::Tcg).map(|backend| backend.program().clone());
    let is_qemu_optional = firecracker.is_ok() && find_kvm_problem().is_none();
    vec![
        check_vmm("firecracker", HostTool::FIRECRACKER, &firecracker, true),
        check_vmm("qemu", HostTool::QEMU, &qemu, is_qemu_optional),
        check_kvm(),
        check_vmm_jail(qemu.as_ref().or(firecracker.as_ref()).ok()),
        check_gateway_jail(),
        check_host_probes(),
        check_host_backend(),
        check_mke2fs(),
        check_postgresql(),
        check_guest_kernel(home, kernel),
        describe_download("base image", base_image),
        check_writable("store", home.store.root(), "ALIBI_HOME"),
        check_writable("cache", home.cache.root(), "ALIBI_CACHE"),
    ]
}

fn check_vmm(
    name: &'static str,
    tool: HostTool,
    program: &alibi_vmm::Result<VmmProgram>,
    is_optional: bool,
) -> DoctorCheck {
    match program {
        Ok(program) => {
            DoctorCheck::new_ok(name, format!("{} at {}", program.version, program.path.display()))
        }
        Err(error) if is_optional => {
            DoctorCheck::new_limited(name, error, format_install_hint(tool))
        }
        Err(error) => DoctorCheck::new_missing(name, error, format_install_hint(tool)),
    }
}

fn check_kvm() -> DoctorCheck {
    let Some(problem) = find_kvm_problem() else {
        return DoctorCheck::new_ok("kvm", "hardware virtualisation works");
    };
    let fix = match File::options().write(true).open("/dev/kvm") {
        _ if !problem.contains("/dev/kvm") => {
            "enable virtualisation in the firmware, or nested virtualisation for this VM"
        }
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            "sudo usermod -aG kvm \"$USER\", then log in again"
        }
        _ => "sudo modprobe kvm_intel || sudo modprobe kvm_amd",
    };
    let detail = format!("{problem}; QEMU emulates, which is slower, and Firecracker cannot run");
    DoctorCheck::new_limited("kvm", detail, fix)
}

fn check_vmm_jail(program: Option<&VmmProgram>) -> DoctorCheck {
    match program.map(probe_jail_layers) {
        Some(Ok(layers)) => DoctorCheck::new_ok("jail", layers.join(", ")),
        Some(Err(error)) => DoctorCheck::new_missing("jail", error, JAIL_HINT),
        None => {
            DoctorCheck::new_limited("jail", "no VMM is installed to test it with", "install one")
        }
    }
}

fn check_gateway_jail() -> DoctorCheck {
    match GatewayProcess::probe_jail() {
        Ok(layer) => DoctorCheck::new_ok("gateway jail", layer),
        Err(error) => DoctorCheck::new_missing("gateway jail", error, JAIL_HINT),
    }
}

fn check_host_probes() -> DoctorCheck {
    match HostProbes::spawn().and_then(|probes| probes.start_recording()) {
        Ok(handshake) => DoctorCheck::new_ok("host probes", handshake.hooks.join(", ")),
        Err(reason) => {
            let detail =
                format!("{reason}; runs will not record the VMM's or the gateway's activity");
            DoctorCheck::new_limited("host probes", detail, HOST_PROBES_HINT)
        }
    }
}

fn check_host_backend() -> DoctorCheck {
    match HostBackend::prepare() {
        Ok(_) => DoctorCheck::new_ok("host backend", "its limits can be enforced"),
        Err(error @ alibi_vmm::Error::NotRoot) => {
            DoctorCheck::new_limited("host backend", error, "run alibi with sudo to use it")
        }
        Err(error) => DoctorCheck::new_limited("host backend", error, CGROUP_HINT),
    }
}

fn check_mke2fs() -> DoctorCheck {
    match HostTool::MKE2FS.find_path() {
        Ok(path) => DoctorCheck::new_ok("mke2fs", path.display()),
        Err(error) => {
            DoctorCheck::new_missing("mke2fs", error, format_install_hint(HostTool::MKE2FS))
        }
    }
}

fn check_postgresql() -> DoctorCheck {
    match alibi_database::find_postgres_bin_directory() {
        Ok(directory) => DoctorCheck::new_ok("postgresql", directory.display()),
        Err(error) => DoctorCheck::new_limited(
            "postgresql",
            format!("{error}; only `[database]` needs it"),
            error.hint().unwrap_or_default(),
        ),
    }
}

fn check_guest_kernel(home: &Home, kernel_path: Option<&Path>) -> DoctorCheck {
    match Kernel::get_offline(&home.cache, kernel_path, &alibi_ebpf::list_guest_symbol_sets()) {
        Ok(Some(kernel)) if kernel_path.is_some() => {
            DoctorCheck::new_ok("kernel", &kernel.metadata().release)
        }
        Ok(kernel) => {
            describe_download("kernel", kernel.as_ref().map(|kernel| &*kernel.metadata().release))
        }
        Err(error) => DoctorCheck::new_missing("kernel", error, "unset ALIBI_KERNEL"),
    }
}

/// `cached_version` is `None` if the file has not been downloaded.
fn describe_download(name: &'static str, cached_version: Option<&str>) -> DoctorCheck {
    match cached_version {
        Some(version) => DoctorCheck::new_ok(name, format!("{version}, in the cache")),
        None => DoctorCheck::new_ok(name, "the first run downloads it from a Debian mirror"),
    }
}

fn check_writable(name: &'static str, directory: &Path, variable_name: &str) -> DoctorCheck {
    let existing_ancestor = directory.ancestors().find(|path| path.exists()).unwrap_or(directory);
    if existing_ancestor.is_dir() && access(existing_ancestor, AccessFlags::W_OK).is_ok() {
        return DoctorCheck::new_ok(name, directory.display());
    }
    let detail = format!("cannot write to {}", existing_ancestor.display());
    DoctorCheck::new_missing(name, detail, format!("set {variable_name} to a writable directory"))
}
