//! Virtual machines, their jail, and the kernels that they boot. This crate never interprets the
//! messages that a guest sends.

mod backend;
mod cgroups;
mod config;
mod control;
mod drive_paths;
mod error;
mod exit_report;
mod firecracker;
mod host;
mod initramfs;
mod jail;
mod kernel;
mod machine;
mod process;
mod program;
mod qemu;
mod saved_machine;
mod scratch;
mod snapshot_files;
mod sparse;
mod template;

pub use backend::{Accelerator, Backend, find_kvm_problem};
pub use cgroups::RunCgroups;
pub use config::{BootFiles, StartMode, VmHardware, VmStartConfig};
pub use drive_paths::DrivePaths;
pub use error::{Error, Result};
pub use exit_report::VmmExitReport;
pub use firecracker::Firecracker;
pub use host::{HostBackend, HostStartConfig};
pub use initramfs::Initramfs;
pub use jail::{confine_current_process, probe_jail_layers};
pub use kernel::{Kernel, KernelMetadata};
pub use machine::Machine;
pub use program::VmmProgram;
pub use qemu::Qemu;
pub use saved_machine::SavedMachine;
pub use scratch::{ScratchDrive, wait_for_scratch_release};
pub use template::{Template, TemplateInputs};
