//! Selects the backend and the accelerator of a run.

use alibi_assets::{Cache, HostTool};
use alibi_schemas::MachineInfo;
use alibi_schemas::error::format_error_chain;
use alibi_vmm::{
    Accelerator, Backend, Error, Firecracker, HostBackend, Qemu, Result, find_kvm_problem,
};
use serde::{Deserialize, Serialize};
use tracing::{debug, info};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum BackendName {
    Firecracker,
    Qemu,
    /// The host backend shares the host's kernel, so it is never selected by default.
    Host,
}

pub enum BackendCandidates {
    /// The candidate VMM backends, in order of preference. Never empty.
    Vmms(Vec<Box<dyn Backend>>),
    Host(HostBackend),
}

const VMM_PREFERENCE_ORDER: [(BackendName, Accelerator); 3] = [
    (BackendName::Firecracker, Accelerator::Kvm),
    (BackendName::Qemu, Accelerator::Kvm),
    (BackendName::Qemu, Accelerator::Tcg),
];

/// Returns the usable backends that match the requested ones, where `None` matches any. It is fast,
/// so a missing program is reported before anything is downloaded.
pub fn find_backend_candidates(
    cache: &Cache,
    requested_backend: Option<BackendName>,
    requested_accelerator: Option<Accelerator>,
) -> Result<BackendCandidates> {
    debug!(?requested_backend, ?requested_accelerator, "selecting a backend");
    HostTool::MKE2FS.find_path()?;
    if requested_backend == Some(BackendName::Host) {
        return HostBackend::prepare().map(BackendCandidates::Host);
    }
    let kvm_problem = find_kvm_problem();
    let mut vmms = Vec::new();
    let mut last_error = Error::KvmUnavailable("Firecracker does not support emulation".into());
    for (backend, accelerator) in VMM_PREFERENCE_ORDER {
        if requested_backend.is_some_and(|requested_name| requested_name != backend)
            || requested_accelerator.is_some_and(|requested_name| requested_name != accelerator)
        {
            continue;
        }
        match find_vmm(cache, backend, accelerator, kvm_problem.as_deref()) {
            Ok(vmm) => {
                let program = vmm.program();
                let path = program.path.display();
                info!(?backend, ?accelerator, %path, version = %program.version, "backend is usable");
                vmms.push(vmm);
            }
            Err(error) => {
                info!(?backend, ?accelerator, reason = %format_error_chain(&error), "backend is unusable");
                last_error = error;
            }
        }
    }
    if vmms.is_empty() { Err(last_error) } else { Ok(BackendCandidates::Vmms(vmms)) }
}

fn find_vmm(
    cache: &Cache,
    backend: BackendName,
    accelerator: Accelerator,
    kvm_problem: Option<&str>,
) -> Result<Box<dyn Backend>> {
    if let Some(problem) = kvm_problem
        && accelerator == Accelerator::Kvm
    {
        return Err(Error::KvmUnavailable(problem.into()));
    }
    if backend == BackendName::Firecracker {
        return Ok(Box::new(Firecracker::find(cache)?));
    }
    Ok(Box::new(Qemu::find(cache, accelerator)?))
}

/// Returns the VMM and the accelerator that `machine` describes.
pub fn parse_vm_backend(machine: &MachineInfo) -> (BackendName, Option<Accelerator>) {
    match (&*machine.backend, &*machine.accelerator) {
        ("firecracker", _) => (BackendName::Firecracker, None),
        (_, "kvm") => (BackendName::Qemu, Some(Accelerator::Kvm)),
        _ => (BackendName::Qemu, Some(Accelerator::Tcg)),
    }
}
