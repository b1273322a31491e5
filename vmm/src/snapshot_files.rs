//! The file names in a template or a checkpoint. They are a stored format.

pub const MEMORY_FILE: &str = "memory";
/// The state of the CPUs and devices.
pub const STATE_FILE: &str = "state";
pub const SCRATCH_FILE: &str = "scratch";
/// Checkpoints and retained drives outlive cache entries, so they also contain the read-only drives.
pub const READ_ONLY_FILES: [&str; 2] = ["image", "inputs"];
