//! The parameters of a VM's start.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use alibi_assets::Cache;

use crate::drive_paths::DrivePaths;
use crate::initramfs::Initramfs;
use crate::kernel::Kernel;

/// The part of the guest kernel's command line that all backends share.
pub(crate) const KERNEL_ARGUMENTS: &str = concat!(
    // The VMM exits immediately if the supervisor exits or the kernel panics.
    "console=ttyS0 quiet loglevel=2 panic=-1 reboot=t ",
    // The kernel skips an fentry program while another task is preempted inside it. Linux 7.0 and
    // later ignore this argument, and get kprobes, which cannot be preempted.
    "preempt=none ",
    // These skip self-tests, and probing for absent hardware.
    "i8042.noaux i8042.nokbd 8250.nr_uarts=1 no_timer_check cryptomgr.notests ",
    "tsc=reliable audit=0 nowatchdog ",
    // These disable unused features that add overhead to system calls and context switches.
    "lsm=landlock,yama,bpf psi=0 noautogroup sysctl.vm.compaction_proactiveness=0",
);

/// The files that a cold boot loads.
pub struct BootFiles {
    pub kernel: Kernel,
    pub initramfs: Initramfs,
}

/// The virtual hardware, which is the same for a boot and for a restore.
#[derive(Clone, Copy, Debug)]
pub struct VmHardware {
    pub cpus: u32,
    pub memory_mib: u64,
    /// The virtio-serial port name and the vsock port number of the supervisor's stream. The relay's
    /// stream uses that name with the suffix `.flows`, and the next port number. The published ports'
    /// stream uses the suffix `.ports`, and the port number after that.
    pub guest_port: (&'static str, u32),
}

/// Whether a VM boots or resumes from a snapshot.
#[derive(Clone, Copy)]
pub enum StartMode<'a> {
    Boot(&'a BootFiles),
    /// Boots in order to be saved in this directory as a [`Template`](crate::Template).
    BootToSave(&'a BootFiles, &'a Path),
    /// Resumes the snapshot in this directory, and maps its memory file copy-on-write.
    Restore(&'a Path),
}

impl<'a> StartMode<'a> {
    pub(crate) fn boot_files(self) -> Option<&'a BootFiles> {
        match self {
            Self::Boot(files) | Self::BootToSave(files, _) => Some(files),
            Self::Restore(_) => None,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Boot(_) => "boot",
            Self::BootToSave(..) => "boot_to_save",
            Self::Restore(_) => "restore",
        }
    }
}

/// The argument of [`Backend::start`](crate::Backend::start).
#[derive(Clone, Copy)]
pub struct VmStartConfig<'a> {
    /// Holds the machine's work directories and its copy of the scratch drive.
    pub cache: &'a Cache,
    pub hardware: VmHardware,
    pub drives: DrivePaths<'a>,
    /// Whether the machine writes to `drives.scratch` itself instead of a copy. The file must be on
    /// the filesystem of `cache`.
    pub writes_scratch_in_place: bool,
    pub origin: StartMode<'a>,
    /// The cgroup to start the VMM in. `None` means the caller's cgroup.
    pub cgroup: Option<&'a File>,
    /// The timeout of each step, not of the entire start.
    pub timeout: Duration,
}
