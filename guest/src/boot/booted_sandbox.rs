use std::path::PathBuf;

use alibi_ebpf::ProbeScope;
use anyhow::Result;

use super::mounts::OverlayLayers;
use crate::channel::HostChannel;
use crate::user_mapping::UserMapping;
use crate::workload::WorkloadCgroups;

/// The resources that booting creates for the supervisor.
pub struct BootedSandbox {
    pub scope: ProbeScope,
    pub root: PendingRoot,
    pub workload: WorkloadCgroups,
    pub users: UserMapping,
}

pub enum PendingRoot {
    Mounted(SandboxRoot),
    /// The scratch drive is blank. This function waits for a kept one and mounts the root, and is
    /// called after the slow steps, so that a template includes those.
    Deferred(fn(&mut HostChannel, &UserMapping) -> Result<SandboxRoot>),
}

pub struct SandboxRoot {
    pub layers: OverlayLayers,
    /// The files of the image that are already in the page cache.
    pub preloaded_paths: Vec<PathBuf>,
    /// The nonce of a `Hello` message that has no response yet.
    pub pending_nonce: Option<u64>,
}
