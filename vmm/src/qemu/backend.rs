//! Starts, saves and resumes QEMU.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use alibi_assets::{Cache, HostTool};
use alibi_schemas::error::IoContext;
use fs_err::File;
use serde_json::json;

use super::arguments::{GuestMemory, QemuArguments};
use super::qmp::QmpClient;
use crate::backend::{Accelerator, Backend};
use crate::config::{StartMode, VmHardware, VmStartConfig};
use crate::control::{ControlError, VmmControl};
use crate::drive_paths::DrivePaths;
use crate::error::Result;
use crate::jail::Jail;
use crate::machine::Machine;
use crate::process::{ConsolePipe, VmmProcess};
use crate::program::VmmProgram;
use crate::scratch::WritableScratch;
use crate::snapshot_files::{MEMORY_FILE, STATE_FILE};

const MIN_VERSION: (u32, u32) = (6, 2);
/// The first version that can map a read-only file as copy-on-write guest memory.
const READ_ONLY_MEMORY_VERSION: (u32, u32) = (8, 2);

/// An installed QEMU, with the accelerator to use.
#[derive(Clone)]
pub struct Qemu {
    program: VmmProgram,
    accelerator: Accelerator,
}

/// A started QEMU, and the host's ends of its sockets.
struct QemuInstance {
    process: VmmProcess,
    qmp: QmpClient,
    stream: UnixStream,
    flows: UnixStream,
    port_stream: UnixStream,
    scratch: WritableScratch,
}

impl Qemu {
    /// Locates the binary and checks its version.
    pub fn find(cache: &Cache, accelerator: Accelerator) -> Result<Self> {
        Ok(Self { program: VmmProgram::find(cache, HostTool::QEMU, MIN_VERSION)?, accelerator })
    }

    /// With `snapshot_directory`, the guest's memory is a new file in that directory.
    fn select_memory(&self, mode: StartMode<'_>, snapshot_directory: Option<&Path>) -> GuestMemory {
        match (snapshot_directory, mode) {
            (Some(directory), _) => GuestMemory::SharedFile(directory.join(MEMORY_FILE)),
            (None, StartMode::Restore(directory)) => {
                if self.program.has_min_version(READ_ONLY_MEMORY_VERSION) {
                    GuestMemory::ReadOnlyFile(directory.join(MEMORY_FILE))
                } else {
                    GuestMemory::PrivateFile(directory.join(MEMORY_FILE))
                }
            }
            (None, _) => GuestMemory::Anonymous,
        }
    }

    fn build_jail(&self, config: &VmStartConfig<'_>, memory: &GuestMemory) -> Result<Jail> {
        let mut jail = Jail::new(&self.program);
        jail.set_cgroup(config.cgroup)?;
        // A VMM with write access to a template's memory file could compromise every later run.
        match memory {
            GuestMemory::Anonymous => {}
            GuestMemory::SharedFile(path) => {
                File::create(path)?;
                jail.allow_write(path);
            }
            GuestMemory::ReadOnlyFile(path) => jail.allow_read(path),
            GuestMemory::PrivateFile(path) => jail.redirect_writable_open(path.clone()),
        }
        if let Some(boot_files) = config.origin.boot_files() {
            jail.allow_read(boot_files.kernel.elf_path());
            jail.allow_read(boot_files.initramfs.path());
        }
        if self.accelerator == Accelerator::Kvm {
            jail.allow_write("/dev/kvm");
        }
        Ok(jail)
    }

    fn spawn_instance(
        &self,
        config: &VmStartConfig<'_>,
        snapshot_directory: Option<&Path>,
    ) -> Result<QemuInstance> {
        let VmStartConfig { cache, hardware, drives, origin, timeout, .. } = *config;
        let memory = self.select_memory(origin, snapshot_directory);
        let mut jail = self.build_jail(config, &memory)?;
        let mut arguments = QemuArguments::default();
        arguments.add_machine(hardware, self.accelerator);
        arguments.add_memory(&memory, hardware.memory_mib);
        match origin.boot_files() {
            Some(boot_files) => arguments.add_boot_files(boot_files, self.accelerator),
            None => arguments.push_arguments("-S -incoming defer"),
        }

        // Drives and streams are passed as descriptors, so QEMU leaves no file or socket to delete.
        let scratch = WritableScratch::create(cache, drives, config.writes_scratch_in_place)?;
        for (index, drive) in drives.open_read_only_drives()?.into_iter().enumerate() {
            arguments.add_drive(index, jail.pass_descriptor(drive.into_file()), true);
        }
        arguments.add_drive(2, jail.pass_descriptor(scratch.duplicate_descriptor()?), false);
        let console = ConsolePipe::new()?;
        let serial_writer = console.writer.try_clone().context("duplicate the console pipe")?;
        arguments.add_serial_console(jail.pass_descriptor(serial_writer));
        let mut add_socket = |id: &str| -> Result<UnixStream> {
            let (host_end, vmm_end) =
                UnixStream::pair().context("create a socket pair for QEMU")?;
            arguments.add_socket(id, jail.pass_descriptor(vmm_end));
            Ok(host_end)
        };
        let stream = add_socket("stream")?;
        let flows = add_socket("flows")?;
        let port_stream = add_socket("ports")?;
        let qmp_socket = add_socket("monitor")?;
        arguments.add_socket_devices(hardware.guest_port.0);
        arguments.push_arguments("-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny");

        let mut process = jail.spawn(arguments.as_slice(), console)?;
        let qmp = QmpClient::connect(qmp_socket, timeout)
            .map_err(|error| error.into_error(&mut process, timeout))?;
        Ok(QemuInstance { process, qmp, stream, flows, port_stream, scratch })
    }
}

impl Backend for Qemu {
    fn name(&self) -> &'static str {
        "qemu"
    }

    fn accelerator(&self) -> Accelerator {
        self.accelerator
    }

    fn program(&self) -> &VmmProgram {
        &self.program
    }

    #[tracing::instrument(
        name = "launch",
        skip_all,
        fields(backend = "qemu", accelerator = self.accelerator.name(), mode = config.origin.name()),
        err(level = "warn")
    )]
    fn start(&self, config: &VmStartConfig<'_>) -> Result<Machine> {
        let VmStartConfig { cache, hardware, drives, origin, timeout, .. } = *config;
        tracing::info!(version = self.program.version, ?drives, ?timeout, "starting QEMU");
        let snapshot_directory = match origin {
            StartMode::BootToSave(_, directory) => Some(directory),
            StartMode::Boot(_) | StartMode::Restore(_) => None,
        };
        let QemuInstance { mut process, mut qmp, stream, flows, port_stream, scratch } =
            self.spawn_instance(config, snapshot_directory)?;
        if let StartMode::Restore(directory) = origin {
            qmp.load_device_state(&directory.join(STATE_FILE))
                .map_err(|error| error.into_error(&mut process, timeout))?;
        }
        let control = QemuControl {
            qmp,
            port_stream,
            qemu: self.clone(),
            cache: cache.clone(),
            hardware,
            timeout,
            is_memory_in_snapshot: snapshot_directory.is_some(),
        };
        Ok(Machine {
            stream,
            flows: Some(flows),
            process,
            control: Box::new(control),
            read_only_drives: drives.open_read_only_drives()?,
            scratch,
            timeout,
        })
    }
}

struct QemuControl {
    qmp: QmpClient,
    port_stream: UnixStream,
    qemu: Qemu,
    cache: Cache,
    hardware: VmHardware,
    timeout: Duration,
    /// Whether the guest's memory is already a file in the snapshot directory.
    is_memory_in_snapshot: bool,
}

impl VmmControl for QemuControl {
    fn pause(&mut self) -> Result<(), ControlError> {
        self.qmp.execute_command("stop", json!({})).map(drop)
    }

    /// QEMU saves private memory only as a migration stream, which clones could not map. So the VM
    /// is migrated to a second QEMU, whose memory is a file and which never runs the guest.
    fn save_snapshot(
        &mut self,
        directory: &Path,
        drives: DrivePaths<'_>,
    ) -> Result<(), ControlError> {
        let state_path = directory.join(STATE_FILE);
        if self.is_memory_in_snapshot {
            return self.qmp.save_device_state(&state_path);
        }
        let config = VmStartConfig {
            cache: &self.cache,
            hardware: self.hardware,
            drives,
            writes_scratch_in_place: false,
            origin: StartMode::Restore(directory),
            cgroup: None,
            timeout: self.timeout,
        };
        let mut target =
            self.qemu.spawn_instance(&config, Some(directory)).map_err(ControlError::Other)?;
        let result = self.qmp.migrate_to(&mut target.qmp);
        result.and_then(|()| target.qmp.save_device_state(&state_path)).map_err(|error| {
            ControlError::Other(error.into_error(&mut target.process, self.timeout))
        })
    }

    fn resume(&mut self, _: &VmmProcess) -> Result<Option<[UnixStream; 2]>, ControlError> {
        self.qmp.execute_command("cont", json!({}))?;
        Ok(None)
    }

    fn open_port_stream(&self, _: &VmmProcess) -> io::Result<UnixStream> {
        self.port_stream.try_clone()
    }
}
