//! Starts, saves and resumes Firecracker.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use alibi_assets::cache::WorkDirectory;
use alibi_assets::{Cache, HostTool};
use alibi_schemas::error::IoContext;
use firecracker_rs_sdk::models::{
    ActionType, BackendType, BootSource, Drive, EntropyDevice, InstanceActionInfo,
    MachineConfiguration, MemoryBackend, SnapshotCreateParams, SnapshotLoadParams, SnapshotType,
    VM_STATE_PAUSED, VM_STATE_RESUMED, Vsock,
};
use fs_err::os::unix::fs::symlink;
use fs_err::{self as fs, File};
use hyper::Method;
use tracing::info;

use super::api::ApiClient;
use super::sockets::{API_SOCKET, SocketConnector, VSOCK_SOCKET};
use crate::backend::{Accelerator, Backend};
use crate::config::{BootFiles, KERNEL_ARGUMENTS, StartMode, VmHardware, VmStartConfig};
use crate::control::{ControlError, VmmControl};
use crate::drive_paths::DrivePaths;
use crate::error::Result;
use crate::jail::Jail;
use crate::machine::Machine;
use crate::process::{ConsolePipe, VmmProcess};
use crate::program::VmmProgram;
use crate::scratch::WritableScratch;
use crate::snapshot_files::{MEMORY_FILE, STATE_FILE};
use crate::sparse::copy_nonzero_chunks;

const MIN_VERSION: (u32, u32) = (1, 16);

const IMAGE_DRIVE: &str = "image";
const INPUTS_DRIVE: &str = "inputs";
const SCRATCH_DRIVE: &str = "scratch";

/// Extends the timeout of a snapshot, to allow for writing the memory to a slow disk.
const SNAPSHOT_MILLIS_PER_MIB: u64 = 50;

/// An installed Firecracker.
pub struct Firecracker {
    program: VmmProgram,
}

impl Firecracker {
    /// Locates the binary and checks its version.
    pub fn find(cache: &Cache) -> Result<Self> {
        Ok(Self { program: VmmProgram::find(cache, HostTool::FIRECRACKER, MIN_VERSION)? })
    }

    /// Links the drives into `directory`, and builds a jail with it as the working directory.
    fn build_jail(
        &self,
        config: &VmStartConfig<'_>,
        directory: &Path,
        scratch: &WritableScratch,
    ) -> Result<Jail> {
        let mut jail = Jail::new(&self.program);
        jail.set_cgroup(config.cgroup)?;
        jail.set_working_directory(directory);
        jail.allow_write("/dev/kvm");
        let drives = config.drives;
        for (name, path) in [(IMAGE_DRIVE, drives.image), (INPUTS_DRIVE, drives.inputs)] {
            symlink(path, directory.join(name))?;
            jail.allow_read(path);
        }
        fs::hard_link(scratch.path(), directory.join(SCRATCH_DRIVE))?;
        // Firecracker opens the drive by path. This descriptor holds the drive's lock until it exits.
        jail.pass_descriptor(scratch.duplicate_descriptor()?);
        match config.origin {
            StartMode::Restore(snapshot_directory) => {
                jail.allow_read(snapshot_directory.join(MEMORY_FILE));
                jail.allow_read(snapshot_directory.join(STATE_FILE));
            }
            StartMode::Boot(boot_files) | StartMode::BootToSave(boot_files, _) => {
                jail.allow_read(boot_files.kernel.elf_path());
                jail.allow_read(boot_files.initramfs.path());
            }
        }
        Ok(jail)
    }
}

impl Backend for Firecracker {
    fn name(&self) -> &'static str {
        "firecracker"
    }

    fn accelerator(&self) -> Accelerator {
        Accelerator::Kvm
    }

    fn program(&self) -> &VmmProgram {
        &self.program
    }

    #[tracing::instrument(
        name = "launch",
        skip_all,
        fields(backend = "firecracker", mode = config.origin.name()),
        err(level = "warn")
    )]
    fn start(&self, config: &VmStartConfig<'_>) -> Result<Machine> {
        let VmStartConfig { cache, hardware, drives, timeout, .. } = *config;
        info!(version = self.program.version, ?hardware, ?drives, ?timeout, "starting Firecracker");
        let directory = cache.create_work_directory()?;
        let scratch = WritableScratch::create(cache, drives, config.writes_scratch_in_place)?;
        let jail = self.build_jail(config, &directory.path, &scratch)?;
        let arguments = ["--api-sock", API_SOCKET, "--level", "Warning"].map(Into::into);
        let mut process = jail.spawn(&arguments, ConsolePipe::new()?)?;

        let connector = SocketConnector { directory: &directory, process: &process, timeout };
        let (api, stream, flows) = start_guest(&connector, config)
            .map_err(|error| error.into_error(&mut process, timeout))?;
        for name in [API_SOCKET, IMAGE_DRIVE, INPUTS_DRIVE, SCRATCH_DRIVE] {
            fs::remove_file(directory.path.join(name))?;
        }
        Ok(Machine {
            stream,
            flows,
            process,
            control: Box::new(FirecrackerControl { api, directory, hardware, timeout }),
            read_only_drives: drives.open_read_only_drives()?,
            scratch,
            timeout,
        })
    }
}

/// Boots or restores the guest. Returns the API client, the supervisor's stream and the relay's.
fn start_guest(
    connector: &SocketConnector<'_>,
    config: &VmStartConfig<'_>,
) -> Result<(ApiClient, UnixStream, Option<UnixStream>), ControlError> {
    let mut api = ApiClient::new(connector.wait_for_api()?, config.timeout)
        .context("create the Firecracker API client")?;
    match config.origin {
        StartMode::Restore(directory) => load_snapshot(&mut api, directory)?,
        StartMode::Boot(boot_files) | StartMode::BootToSave(boot_files, _) => {
            boot_guest(&mut api, boot_files, config.hardware)?;
        }
    }
    let (_, port) = config.hardware.guest_port;
    let stream = connector.wait_for_vsock(port)?;
    let flows = match config.origin {
        // A connection that the guest has not accepted would be saved in the snapshot.
        StartMode::BootToSave(..) => None,
        StartMode::Boot(_) | StartMode::Restore(_) => {
            Some(connector.connect_vsock(port + 1).context("connect to the guest's relay port")?)
        }
    };
    Ok((api, stream, flows))
}

fn boot_guest(
    api: &mut ApiClient,
    boot_files: &BootFiles,
    hardware: VmHardware,
) -> Result<(), ControlError> {
    let machine_config = MachineConfiguration {
        vcpu_count: hardware.cpus as isize,
        mem_size_mib: hardware.memory_mib as isize,
        cpu_template: None,
        smt: None,
        track_dirty_pages: None,
        huge_pages: None,
    };
    api.send_put("/machine-config", &machine_config)?;
    let boot_source = BootSource {
        kernel_image_path: boot_files.kernel.elf_path(),
        initrd_path: Some(boot_files.initramfs.path()),
        // The kernel passes unrecognized arguments, such as `VSOCK=1`, to init as its environment.
        boot_args: Some(format!("{KERNEL_ARGUMENTS} i8042.nomux i8042.dumbkbd VSOCK=1")),
    };
    api.send_put("/boot-source", &boot_source)?;
    for name in [IMAGE_DRIVE, INPUTS_DRIVE, SCRATCH_DRIVE] {
        let drive = Drive {
            drive_id: name.into(),
            path_on_host: name.into(),
            is_read_only: name != SCRATCH_DRIVE,
            is_root_device: false,
            partuuid: None,
            cache_type: None,
            rate_limiter: None,
            io_engine: None,
            socket: None,
        };
        api.send_put(&format!("/drives/{name}"), &drive)?;
    }
    api.send_put("/vsock", &Vsock { guest_cid: 3, uds_path: VSOCK_SOCKET.into(), vsock_id: None })?;
    api.send_put("/entropy", &EntropyDevice { rate_limiter: None })?;
    api.send_put("/actions", &InstanceActionInfo { action_type: ActionType::InstanceStart })
}

fn load_snapshot(api: &mut ApiClient, directory: &Path) -> Result<(), ControlError> {
    let parameters = SnapshotLoadParams {
        snapshot_path: directory.join(STATE_FILE),
        mem_backend: Some(MemoryBackend {
            backend_type: BackendType::File,
            backend_path: directory.join(MEMORY_FILE),
        }),
        resume_vm: Some(true),
        mem_file_path: None,
        enable_diff_snapshots: None,
    };
    api.send_put("/snapshot/load", &parameters)
}

struct FirecrackerControl {
    api: ApiClient,
    directory: WorkDirectory,
    hardware: VmHardware,
    timeout: Duration,
}

impl FirecrackerControl {
    /// Copies instead of renaming: Firecracker could still write to the original, and it does not
    /// leave holes for unused pages.
    fn move_snapshot_file(&self, name: &str, output_directory: &Path) -> io::Result<()> {
        let source_path = self.directory.path.join(name);
        let source = File::open(&source_path)?;
        fs::remove_file(source_path)?;
        copy_nonzero_chunks(&source, &File::create(output_directory.join(name))?)
    }
}

impl VmmControl for FirecrackerControl {
    fn pause(&mut self) -> Result<(), ControlError> {
        self.api.send_request(Method::PATCH, "/vm", &VM_STATE_PAUSED)
    }

    fn save_snapshot(&mut self, directory: &Path, _: DrivePaths<'_>) -> Result<(), ControlError> {
        let parameters = SnapshotCreateParams {
            mem_file_path: MEMORY_FILE.into(),
            snapshot_path: STATE_FILE.into(),
            snapshot_type: Some(SnapshotType::Full),
            version: None,
        };
        let write_time = Duration::from_millis(SNAPSHOT_MILLIS_PER_MIB * self.hardware.memory_mib);
        self.api.timeout = self.timeout + write_time;
        let create_result = self.api.send_put("/snapshot/create", &parameters);
        self.api.timeout = self.timeout;
        // Both files are moved even after a failure, so that none stays in the working directory.
        let memory_result = self.move_snapshot_file(MEMORY_FILE, directory);
        let state_result = self.move_snapshot_file(STATE_FILE, directory);
        create_result?;
        memory_result.and(state_result).map_err(|error| ControlError::Other(error.into()))
    }

    /// A snapshot resets vsock connections, in the resumed VM as well as in its clones.
    fn resume(&mut self, process: &VmmProcess) -> Result<Option<[UnixStream; 2]>, ControlError> {
        self.api.send_request(Method::PATCH, "/vm", &VM_STATE_RESUMED)?;
        let connector =
            SocketConnector { directory: &self.directory, process, timeout: self.timeout };
        let (_, port) = self.hardware.guest_port;
        Ok(Some([connector.wait_for_vsock(port)?, connector.wait_for_vsock(port + 1)?]))
    }

    fn open_port_stream(&self, process: &VmmProcess) -> io::Result<UnixStream> {
        let connector =
            SocketConnector { directory: &self.directory, process, timeout: self.timeout };
        let (_, port) = self.hardware.guest_port;
        connector.connect_vsock(port + 2)
    }
}
