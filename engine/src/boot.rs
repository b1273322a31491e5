//! Starts a machine, up to the handshake with its supervisor.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use alibi_assets::cache::CacheEntryKind;
use alibi_assets::{Cache, Image, ProgressCallback, ProgressStep};
use alibi_schemas::error::{IoContext, format_error_chain};
use alibi_schemas::wire::{SERIAL_PORT_NAME, VSOCK_PORT};
use alibi_schemas::{MachineInfo, RunLimits};
use alibi_vmm::{
    Backend, BootFiles, DrivePaths, Error as VmmError, HostBackend, HostStartConfig, Initramfs,
    Kernel, Machine, SavedMachine, ScratchDrive, StartMode, Template, TemplateInputs, VmHardware,
    VmStartConfig,
};
use nix::sys::utsname::uname;
use tracing::{info, warn};

use crate::backends::BackendCandidates;
use crate::channel::{Handshake, perform_handshake};
use crate::error::Result;
use crate::supervisor::{SUPERVISOR_BINARY, SUPERVISOR_HASH, SupervisorMemfd};

/// A machine whose probes are attached, and which has not been set up for a run.
pub struct BootedMachine {
    pub machine: Machine,
    pub handshake: Handshake,
    pub info: MachineInfo,
}

/// The parameters that every way of starting a machine has.
pub struct BootOptions<'a> {
    pub cache: &'a Cache,
    /// Receives the machine's copy of the scratch drive.
    pub work_cache: &'a Cache,
    pub limits: RunLimits,
    /// A guest kernel other than the default.
    pub kernel: Option<&'a Path>,
    /// The cgroup in which a VMM starts.
    pub vmm_cgroup: Option<&'a File>,
    pub timeout: Duration,
    pub progress: ProgressCallback<'a>,
}

impl BootOptions<'_> {
    /// Starts a machine on `image` and `inputs_drive`, on the first of `candidates` that works. A VM
    /// is restored from a template unless `is_cold_boot`.
    pub fn boot_from_image(
        &self,
        candidates: BackendCandidates,
        image: Arc<Image>,
        inputs_drive: &Path,
        is_cold_boot: bool,
    ) -> Result<BootedMachine> {
        let backends = match candidates {
            BackendCandidates::Vmms(backends) => backends,
            BackendCandidates::Host(host) => {
                let scratch = ScratchDrive::get(self.cache, self.limits.disk)?;
                let drives = DrivePaths {
                    image: &image.path(),
                    inputs: inputs_drive,
                    scratch: &scratch.path(),
                };
                return self.start_in_namespaces(host, drives, &describe_image(&image));
            }
        };
        let inputs = &TemplateInputs {
            boot: self.prepare_boot_files()?,
            image,
            scratch: ScratchDrive::get(self.cache, self.limits.disk)?,
        };
        let drives = DrivePaths {
            image: &inputs.image.path(),
            inputs: inputs_drive,
            scratch: &inputs.scratch.path(),
        };
        let start_on_backend = |backend: &dyn Backend, timeout| {
            let config = VmStartConfig {
                timeout,
                ..self.build_vm_config(drives, StartMode::Boot(&inputs.boot))
            };
            let image_info = describe_image(&inputs.image);
            if is_cold_boot {
                return self.start_vm(backend, &inputs.boot, &image_info, &config, None);
            }
            self.restore_template(backend, &inputs.boot, &image_info, &config, &|| {
                Template::get(backend, inputs, &config, self.progress, |machine| {
                    wait_for_handshake(machine, config.timeout).map(drop)
                })
            })
        };
        Ok(self.start_with_fallback(&backends, inputs, start_on_backend)?)
    }

    /// Boots existing `drives` without a template, on the first of `candidates` that works.
    /// `image_info` names the image on them.
    pub fn boot_from_drives(
        &self,
        candidates: BackendCandidates,
        drives: DrivePaths<'_>,
        image_info: &MachineInfo,
    ) -> Result<BootedMachine> {
        let backends = match candidates {
            BackendCandidates::Vmms(backends) => backends,
            BackendCandidates::Host(host) => {
                return self.start_in_namespaces(host, drives, image_info);
            }
        };
        let boot_files = &self.prepare_boot_files()?;
        let config = self.build_vm_config(drives, StartMode::Boot(boot_files));
        Ok(start_on_first_working(&backends, |backend| {
            self.start_vm(backend, boot_files, image_info, &config, None)
        })?)
    }

    /// Restores a template, in which the guest then mounts the existing scratch drive of `drives`.
    /// `saved_info` describes the machine that wrote it, whose backend is tried first.
    pub fn restore_with_drives(
        &self,
        backends: &[Box<dyn Backend>],
        drives: DrivePaths<'_>,
        saved_info: &MachineInfo,
        writes_scratch_in_place: bool,
    ) -> Result<BootedMachine> {
        let boot_files = &self.prepare_boot_files()?;
        let config = self.build_vm_config(drives, StartMode::Boot(boot_files));
        let config = VmStartConfig { writes_scratch_in_place, ..config };
        let restore = |backend: &dyn Backend| {
            self.restore_template(backend, boot_files, saved_info, &config, &|| {
                let image_hash = &saved_info.image_hash;
                Template::get_without_scratch_drive(
                    backend,
                    boot_files,
                    image_hash,
                    &config,
                    self.progress,
                    |machine| wait_for_handshake(machine, config.timeout).map(drop),
                )
            })
        };
        let saved_index = backends.iter().position(|backend| {
            (backend.name(), backend.accelerator().name())
                == (&*saved_info.backend, &*saved_info.accelerator)
        });
        Ok(start_on_first_working(&backends[saved_index.unwrap_or(0)..], restore)?)
    }

    /// Restores the memory of a checkpoint, whose machine `saved_info` describes. The clone stays
    /// suspended until it is set up.
    #[tracing::instrument(skip_all, fields(backend = %format_backend(backend)))]
    pub fn restore_checkpoint(
        &self,
        backend: &dyn Backend,
        saved_machine: &SavedMachine,
        saved_info: &MachineInfo,
    ) -> Result<BootedMachine> {
        let config = self.build_vm_config(saved_machine.drives(), saved_machine.start_mode());
        let mut machine = backend.start(&config)?;
        let handshake = wait_for_handshake(&mut machine, self.timeout)?;
        let info =
            MachineInfo { jail: list_jail_layers(&machine), warm: true, ..saved_info.clone() };
        Ok(BootedMachine { machine, handshake, info })
    }

    fn build_hardware(&self) -> VmHardware {
        VmHardware {
            cpus: self.limits.cpus,
            memory_mib: self.limits.memory >> 20,
            guest_port: (SERIAL_PORT_NAME, VSOCK_PORT),
        }
    }

    fn build_vm_config<'b>(
        &'b self,
        drives: DrivePaths<'b>,
        mode: StartMode<'b>,
    ) -> VmStartConfig<'b> {
        VmStartConfig {
            cache: self.work_cache,
            hardware: self.build_hardware(),
            drives,
            writes_scratch_in_place: false,
            origin: mode,
            cgroup: self.vmm_cgroup,
            timeout: self.timeout,
        }
    }

    fn prepare_boot_files(&self) -> Result<BootFiles> {
        info!(requested_kernel = ?self.kernel, "getting the kernel");
        let symbol_sets = alibi_ebpf::list_guest_symbol_sets();
        let kernel = Kernel::get(self.cache, self.kernel, &symbol_sets, self.progress)?;
        info!(release = %kernel.metadata().release, hash = %kernel.metadata().hash, "selected the kernel");
        let initramfs = Initramfs::get(self.cache, &kernel, SUPERVISOR_BINARY, SUPERVISOR_HASH)?;
        Ok(BootFiles { kernel, initramfs })
    }

    #[tracing::instrument(skip_all)]
    fn start_in_namespaces(
        &self,
        host: HostBackend,
        drives: DrivePaths<'_>,
        image_info: &MachineInfo,
    ) -> Result<BootedMachine> {
        (self.progress)(ProgressStep::EveryRun("starting a sandbox in namespaces"));
        let system = uname().context("get the kernel's release")?;
        let kernel = system.release().to_string_lossy().into_owned();
        info!(%kernel, "starting the supervisor on the host's kernel");
        let supervisor = SupervisorMemfd::new()?;
        let mut machine = host.start(&HostStartConfig {
            cache: self.work_cache,
            supervisor: &supervisor.path(),
            drives,
            cpus: self.limits.cpus,
            memory_bytes: self.limits.memory,
            timeout: self.timeout,
        })?;
        let handshake = wait_for_handshake(&mut machine, self.timeout)?;
        let info = MachineInfo {
            backend: "host".into(),
            accelerator: "native".into(),
            kernel,
            ..describe_machine(&machine, image_info)
        };
        Ok(BootedMachine { machine, handshake, info })
    }

    /// Calls `start_on_backend` for each of `backends` until one works. A backend's failure is
    /// cached only if a later backend then works, so that later runs skip it.
    fn start_with_fallback(
        &self,
        backends: &[Box<dyn Backend>],
        inputs: &TemplateInputs,
        start_on_backend: impl Fn(&dyn Backend, Duration) -> Result<BootedMachine, VmmError>,
    ) -> Result<BootedMachine, VmmError> {
        let (last_backend, preferred_backends) = backends.split_last().expect("it is never empty");
        let mut failures = Vec::new();
        let booted_machine = 'attempts: {
            for backend in preferred_backends.iter().map(AsRef::as_ref) {
                let name = format_backend(backend);
                let hardware = self.build_hardware();
                let key = Template::compute_key(CacheEntryKind::Failure, backend, inputs, hardware);
                if let Some(entry) = self.cache.get::<String>(&key) {
                    info!(backend = %name, reason = %entry.metadata, "skipping a backend that failed before");
                    continue;
                }
                match start_on_backend(backend, shorten_for_retry(self.timeout)) {
                    Err(error) if is_machine_failure(&error) => {
                        warn!(backend = %name, %error, "falling back to the next backend");
                        (self.progress)(ProgressStep::CacheFill(&format!(
                            "skipping {name}: {error}"
                        )));
                        failures.push((key, error.to_string()));
                    }
                    result => break 'attempts result?,
                }
            }
            start_on_backend(last_backend.as_ref(), self.timeout)?
        };
        for (key, reason) in failures {
            self.cache.get_or_create(&key, |_| io::Result::Ok(reason))?;
        }
        Ok(booted_machine)
    }

    /// Creates the template if it is not cached, and recreates it once if it cannot be restored.
    fn restore_template(
        &self,
        backend: &dyn Backend,
        boot_files: &BootFiles,
        image_info: &MachineInfo,
        config: &VmStartConfig<'_>,
        get_template: &dyn Fn() -> Result<Template, VmmError>,
    ) -> Result<BootedMachine, VmmError> {
        let restore_or_discard = |template: Template, timeout| {
            let config = VmStartConfig { timeout, ..*config };
            let result = self.start_vm(backend, boot_files, image_info, &config, Some(&template));
            if let Err(error) = &result
                && is_machine_failure(error)
            {
                warn!(%error, "discarding a template that cannot be restored");
                template.discard();
            }
            result
        };
        // An emulated kernel with several vCPUs occasionally panics during its boot.
        let template = match get_template() {
            Err(error @ VmmError::VmExited(_)) => {
                warn!(%error, "booting the template again");
                get_template()?
            }
            result => result?,
        };
        match restore_or_discard(template, shorten_for_retry(config.timeout)) {
            Err(error) if is_machine_failure(&error) => {
                restore_or_discard(get_template()?, config.timeout)
            }
            result => result,
        }
    }

    #[tracing::instrument(skip_all, fields(backend = %format_backend(backend), is_warm = template.is_some()))]
    fn start_vm(
        &self,
        backend: &dyn Backend,
        boot_files: &BootFiles,
        image_info: &MachineInfo,
        config: &VmStartConfig<'_>,
        template: Option<&Template>,
    ) -> Result<BootedMachine, VmmError> {
        let step = format!("starting a microVM on {}", format_backend(backend));
        (self.progress)(ProgressStep::EveryRun(&step));
        let mut machine = match template {
            Some(template) => template.restore(backend, config)?,
            None => backend.start(config)?,
        };
        let handshake = wait_for_handshake(&mut machine, config.timeout)?;
        let kernel = boot_files.kernel.metadata();
        let info = MachineInfo {
            backend: backend.name().into(),
            accelerator: backend.accelerator().name().into(),
            kernel: kernel.release.clone(),
            kernel_hash: kernel.hash.clone(),
            vmm_version: backend.program().version.clone(),
            warm: template.is_some(),
            ..describe_machine(&machine, image_info)
        };
        Ok(BootedMachine { machine, handshake, info })
    }
}

fn start_on_first_working(
    backends: &[Box<dyn Backend>],
    start_on_backend: impl Fn(&dyn Backend) -> Result<BootedMachine, VmmError>,
) -> Result<BootedMachine, VmmError> {
    let (last_backend, preferred_backends) = backends.split_last().expect("it is never empty");
    for backend in preferred_backends {
        match start_on_backend(backend.as_ref()) {
            Err(error) if is_machine_failure(&error) => {
                warn!(error = %format_error_chain(&error), "falling back to the next backend");
            }
            result => return result,
        }
    }
    start_on_backend(last_backend.as_ref())
}

#[tracing::instrument(name = "handshake", skip_all, fields(?timeout))]
fn wait_for_handshake(machine: &mut Machine, timeout: Duration) -> Result<Handshake, VmmError> {
    perform_handshake(&machine.stream, timeout).map_err(|error| error.into_vmm_error(machine))
}

fn describe_image(image: &Image) -> MachineInfo {
    MachineInfo {
        image: image.provenance().source.clone(),
        image_hash: image.hash().into(),
        ..MachineInfo::default()
    }
}

/// Copies only the image's name and hash from `image_info`.
fn describe_machine(machine: &Machine, image_info: &MachineInfo) -> MachineInfo {
    MachineInfo {
        image: image_info.image.clone(),
        image_hash: image_info.image_hash.clone(),
        supervisor_hash: SUPERVISOR_HASH.into(),
        jail: list_jail_layers(machine),
        ..MachineInfo::default()
    }
}

fn list_jail_layers(machine: &Machine) -> Vec<String> {
    machine.jail_layers().iter().map(ToString::to_string).collect()
}

/// Returns the timeout of an attempt that has a fallback.
fn shorten_for_retry(timeout: Duration) -> Duration {
    timeout / 2
}

/// Returns whether `error` may be specific to this machine configuration.
fn is_machine_failure(error: &VmmError) -> bool {
    matches!(
        error,
        VmmError::VmExited(_)
            | VmmError::GuestTimeout { .. }
            | VmmError::RequestFailed { .. }
            | VmmError::Protocol(_)
    )
}

fn format_backend(backend: &dyn Backend) -> String {
    format!("{} ({})", backend.name(), backend.accelerator().name())
}
