/// Which processes the probes record, and on which kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProbeScope {
    /// A workload, on its VM's kernel.
    Guest,
    /// A workload in namespaces on the host's kernel, with a quota of `cpus` CPUs.
    Host { cpus: u32 },
    /// A VMM and the gateway, on the host's kernel.
    Vmm,
}

impl ProbeScope {
    /// The ring buffer must hold the records that are written while the workload is freezing.
    pub(crate) fn ring_bytes(self) -> u32 {
        match self {
            Self::Guest => 16 << 20,
            Self::Host { cpus } => (cpus.clamp(2, 16) * (8 << 20)).next_power_of_two(),
            Self::Vmm => 1 << 20,
        }
    }
}
