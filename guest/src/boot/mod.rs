//! The initialization of a sandbox that does not depend on any run.

mod booted_sandbox;
mod kept_drive;
mod mounts;
mod namespaces;
mod vm;

pub use booted_sandbox::{BootedSandbox, PendingRoot, SandboxRoot};
pub use namespaces::boot_in_namespaces;
pub use vm::boot_in_vm;
