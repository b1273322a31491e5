//! A cached snapshot of a booted VM, which later runs restore instead of booting.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use alibi_assets::cache::{CacheEntry, CacheEntryKind, CacheKey};
use alibi_assets::erofs::BLOCK_BYTES;
use alibi_assets::{Image, ProgressCallback, ProgressStep};
use fs_err::{self as fs, File};
use tracing::{debug, info, warn};

use crate::backend::Backend;
use crate::config::{BootFiles, KERNEL_ARGUMENTS, StartMode, VmHardware, VmStartConfig};
use crate::drive_paths::DrivePaths;
use crate::error::Result;
use crate::machine::Machine;
use crate::scratch::ScratchDrive;
use crate::snapshot_files::SCRATCH_FILE;

/// The guest reads a drive's size once, at boot, so this is the size limit of a real inputs drive.
const PLACEHOLDER_BYTES: u64 = 1 << 40;

/// The files that a template is built from.
pub struct TemplateInputs {
    pub boot: BootFiles,
    pub image: Arc<Image>,
    pub scratch: ScratchDrive,
}

/// A snapshot that contains no data of any run.
pub struct Template {
    entry: CacheEntry<()>,
    /// False if the guest has yet to mount a scratch drive, so that it can be given any.
    has_scratch_drive: bool,
}

impl Template {
    /// Hashes every input of a template, except for the host's CPU and kernel.
    pub fn compute_key(
        kind: CacheEntryKind,
        backend: &dyn Backend,
        inputs: &TemplateInputs,
        hardware: VmHardware,
    ) -> CacheKey {
        let scratch_path = inputs.scratch.path();
        let drives = (inputs.image.hash(), scratch_path.as_os_str());
        build_cache_key(kind, backend, &inputs.boot, hardware, drives)
    }

    /// Returns the template for `config`, and boots a VM to create it on a cache miss.
    /// `wait_until_ready` must leave no message in flight on the machine's stream.
    #[tracing::instrument(name = "template", skip_all, fields(backend = backend.name()), err(level = "warn"))]
    pub fn get(
        backend: &dyn Backend,
        inputs: &TemplateInputs,
        config: &VmStartConfig<'_>,
        progress: ProgressCallback<'_>,
        wait_until_ready: impl FnOnce(&mut Machine) -> Result<()>,
    ) -> Result<Self> {
        let cache_key =
            Self::compute_key(CacheEntryKind::Template, backend, inputs, config.hardware);
        let entry = config.cache.get_or_create(&cache_key, |directory| {
            save_booted_machine(
                backend,
                &inputs.boot,
                config,
                directory,
                progress,
                wait_until_ready,
            )
        })?;
        debug!(directory = ?entry.directory, "selected template");
        Ok(Self { entry, has_scratch_drive: true })
    }

    /// Like [`Self::get`], for a scratch drive that already has files. The template is saved with a
    /// blank drive of the same length. `image_hash` identifies the image of `config`.
    #[tracing::instrument(name = "template", skip_all, fields(backend = backend.name()), err(level = "warn"))]
    pub fn get_without_scratch_drive(
        backend: &dyn Backend,
        boot_files: &BootFiles,
        image_hash: &str,
        config: &VmStartConfig<'_>,
        progress: ProgressCallback<'_>,
        wait_until_ready: impl FnOnce(&mut Machine) -> Result<()>,
    ) -> Result<Self> {
        let scratch_length = fs::metadata(config.drives.scratch)?.len();
        let drives = (image_hash, scratch_length);
        let cache_key =
            build_cache_key(CacheEntryKind::Template, backend, boot_files, config.hardware, drives);
        let entry = config.cache.get_or_create(&cache_key, |directory| -> Result<()> {
            let blank_path = directory.join("blank");
            File::create(&blank_path)?.set_len(scratch_length)?;
            let drives = DrivePaths { scratch: &blank_path, ..config.drives };
            let config = VmStartConfig { drives, writes_scratch_in_place: false, ..*config };
            save_booted_machine(
                backend,
                boot_files,
                &config,
                directory,
                progress,
                wait_until_ready,
            )?;
            Ok(fs::remove_file(blank_path)?)
        })?;
        debug!(directory = ?entry.directory, "selected template");
        Ok(Self { entry, has_scratch_drive: false })
    }

    /// Starts a copy of the template, with the inputs drive of `config` replacing the placeholder.
    #[tracing::instrument(name = "restore", skip_all)]
    pub fn restore(&self, backend: &dyn Backend, config: &VmStartConfig<'_>) -> Result<Machine> {
        let directory = &self.entry.directory;
        let saved_scratch = directory.join(SCRATCH_FILE);
        let scratch = if self.has_scratch_drive { &saved_scratch } else { config.drives.scratch };
        let drives = DrivePaths { scratch, ..config.drives };
        backend.start(&VmStartConfig { drives, origin: StartMode::Restore(directory), ..*config })
    }

    /// Invalidates a template that failed to restore, so that the next lookup rebuilds it.
    pub fn discard(self) {
        warn!(directory = ?self.entry.directory, "discarding template");
        self.entry.discard();
    }
}

fn build_cache_key(
    kind: CacheEntryKind,
    backend: &dyn Backend,
    boot_files: &BootFiles,
    hardware: VmHardware,
    (image_hash, scratch_key): (&str, impl serde::Serialize),
) -> CacheKey {
    let machine =
        (backend.name(), backend.accelerator().name(), hardware.cpus, hardware.memory_mib);
    let initramfs_path = boot_files.initramfs.path();
    CacheKey::new(kind, &(machine, boot_files.kernel.metadata(), image_hash, scratch_key))
        .with_version(&(backend.program(), initramfs_path.as_os_str(), KERNEL_ARGUMENTS))
}

fn save_booted_machine(
    backend: &dyn Backend,
    boot_files: &BootFiles,
    config: &VmStartConfig<'_>,
    directory: &Path,
    progress: ProgressCallback<'_>,
    wait_until_ready: impl FnOnce(&mut Machine) -> Result<()>,
) -> Result<()> {
    progress(ProgressStep::CacheFill("preparing a machine snapshot for later runs"));
    info!(?directory, "creating template");
    let placeholder_path = directory.join("placeholder");
    write_placeholder(config.drives.inputs, &placeholder_path)?;
    let mut machine = backend.start(&VmStartConfig {
        drives: DrivePaths { inputs: &placeholder_path, ..config.drives },
        origin: StartMode::BootToSave(boot_files, directory),
        ..*config
    })?;
    wait_until_ready(&mut machine)?;
    machine.save_snapshot(directory)?;
    drop(machine);
    Ok(fs::remove_file(placeholder_path)?)
}

/// Copies only the first block, which is the same in every inputs drive, so that no data of one run
/// can reach another.
fn write_placeholder(inputs_path: &Path, placeholder_path: &Path) -> io::Result<()> {
    let mut placeholder = File::create(placeholder_path)?;
    io::copy(&mut File::open(inputs_path)?.take(BLOCK_BYTES), &mut placeholder)?;
    placeholder.set_len(PLACEHOLDER_BYTES)
}
