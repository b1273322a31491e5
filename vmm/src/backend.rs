//! The interface that QEMU and Firecracker implement.

use std::fs::{self, File};

use crate::config::VmStartConfig;
use crate::error::Result;
use crate::machine::Machine;
use crate::program::VmmProgram;

/// A VMM that can start machines.
pub trait Backend: Send + Sync {
    fn name(&self) -> &'static str;

    fn accelerator(&self) -> Accelerator;

    fn program(&self) -> &VmmProgram;

    /// Starts a VM in a jail. The guest is ready only once it responds on the machine's stream.
    fn start(&self, config: &VmStartConfig<'_>) -> Result<Machine>;
}

/// The mechanism by which a VMM executes guest code.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Accelerator {
    Kvm,
    /// QEMU's software emulation.
    Tcg,
}

impl Accelerator {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Returns the reason that this host cannot run a stock kernel under KVM, or `None` if it can.
pub fn find_kvm_problem() -> Option<String> {
    // A paravirtual /dev/kvm opens successfully, but a stock kernel stalls in early boot on it.
    let cpu_info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    if !cpu_info.split_whitespace().any(|flag| flag == "vmx" || flag == "svm") {
        return Some("the CPU does not support hardware virtualisation (vmx or svm)".into());
    }
    let device = File::options().read(true).write(true).open("/dev/kvm");
    device.err().map(|error| format!("cannot open /dev/kvm: {error}"))
}
