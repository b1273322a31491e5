//! A validated kernel in the cache.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use alibi_assets::cache::{CacheEntry, CacheEntryKind, CacheKey};
use alibi_assets::debian::DEFAULT_SUITE;
use alibi_assets::{Cache, ProgressCallback, ProgressStep};
use alibi_schemas::error::IoContext;
use fs_err as fs;
use serde::{Deserialize, Serialize};
use tracing::{debug, info};

use super::decompress::{MAX_KERNEL_BYTES, extract_elf};
use super::download::download_kernel;
use super::inspect::inspect_kernel;
use super::modules::{
    REQUIRED_DRIVERS, build_module_archive, collect_modules, find_module_directory,
};
use crate::error::{Error, Result};

const SUITE_PREFIX: &str = "debian:";

const ELF_FILE: &str = "vmlinux";
const MODULES_FILE: &str = "modules.cpio";

/// An uncompressed kernel that supports the probes, and the modules that a guest needs.
pub struct Kernel(CacheEntry<KernelMetadata>);

/// Identifies a kernel. Its JSON form is stored in the cache, and is part of other cache keys.
#[derive(Serialize, Deserialize)]
pub struct KernelMetadata {
    /// The version, as `uname -r` prints it.
    pub release: String,
    /// The BLAKE3 hash of the ELF file, in hex.
    pub hash: String,
    modules_hash: String,
}

/// The parsed value of `--kernel`.
#[derive(Clone, Copy, Debug)]
enum KernelSource<'a> {
    Suite(&'a str),
    File(&'a Path),
}

impl<'a> KernelSource<'a> {
    fn parse(argument: Option<&'a Path>) -> Result<Self> {
        let Some(path) = argument else { return Ok(Self::Suite(DEFAULT_SUITE)) };
        let Some(suite) = path.to_str().and_then(|name| name.strip_prefix(SUITE_PREFIX)) else {
            return Ok(Self::File(path));
        };
        let is_valid = |byte: u8| byte.is_ascii_lowercase() || byte == b'-';
        if suite.is_empty() || !suite.bytes().all(is_valid) {
            let reason = "a suite name may contain only lowercase letters and hyphens";
            return Err(make_kernel_error(path, reason));
        }
        Ok(Self::Suite(suite))
    }

    fn make_key(self, symbol_sets: &[Vec<String>]) -> Result<CacheKey> {
        let requirements = (symbol_sets, REQUIRED_DRIVERS);
        match self {
            Self::Suite(suite) => Ok(CacheKey::new(CacheEntryKind::Kernel, &(suite, requirements))),
            Self::File(path) => {
                let metadata =
                    std::fs::metadata(path).map_err(|error| make_kernel_error(path, error))?;
                let identity =
                    (metadata.dev(), metadata.ino(), metadata.ctime(), metadata.ctime_nsec());
                Ok(CacheKey::new(CacheEntryKind::Kernel, &(identity, requirements)))
            }
        }
    }
}

impl Kernel {
    /// `argument` is a path or `debian:SUITE`, and defaults to Debian stable's kernel. The kernel's
    /// BTF must contain every symbol of at least one of `symbol_sets`.
    #[tracing::instrument(name = "kernel", skip_all, err(level = "warn"))]
    pub fn get(
        cache: &Cache,
        argument: Option<&Path>,
        symbol_sets: &[Vec<String>],
        progress: ProgressCallback<'_>,
    ) -> Result<Self> {
        let source = KernelSource::parse(argument)?;
        let cache_key = source.make_key(symbol_sets)?;
        let entry = cache.get_or_create(&cache_key, |directory| match source {
            KernelSource::File(path) => install_kernel(path, directory, symbol_sets, progress),
            KernelSource::Suite(suite) => {
                let work_directory = tempfile::tempdir_in(directory)
                    .with_path("create a directory in", directory)?;
                let path = download_kernel(suite, work_directory.path(), progress)?;
                install_kernel(&path, directory, symbol_sets, progress)
            }
        })?;
        let release = &entry.metadata.release;
        info!(?source, release, directory = ?entry.directory, "selected kernel");
        Ok(Self(entry))
    }

    /// Like [`Kernel::get`], but returns `None` instead of downloading.
    pub fn get_offline(
        cache: &Cache,
        argument: Option<&Path>,
        symbol_sets: &[Vec<String>],
    ) -> Result<Option<Self>> {
        match KernelSource::parse(argument)? {
            KernelSource::File(_) => Self::get(cache, argument, symbol_sets, &|_| ()).map(Some),
            suite => Ok(cache.get(&suite.make_key(symbol_sets)?).map(Self)),
        }
    }

    pub fn metadata(&self) -> &KernelMetadata {
        &self.0.metadata
    }

    pub fn elf_path(&self) -> PathBuf {
        self.0.directory.join(ELF_FILE)
    }

    /// The path of the cpio archive with the modules.
    pub(crate) fn modules_path(&self) -> PathBuf {
        self.0.directory.join(MODULES_FILE)
    }
}

fn make_kernel_error(path: &Path, reason: impl ToString) -> Error {
    Error::UnusableKernel { path: path.into(), reason: reason.to_string() }
}

/// Validates the kernel at `image_path`, and writes its ELF file and modules to `directory`.
fn install_kernel(
    image_path: &Path,
    directory: &Path,
    symbol_sets: &[Vec<String>],
    progress: ProgressCallback<'_>,
) -> Result<KernelMetadata> {
    progress(ProgressStep::CacheFill("checking the guest kernel"));
    let mut image = Vec::new();
    let elf = File::open(image_path)
        .and_then(|file| file.take(MAX_KERNEL_BYTES).read_to_end(&mut image))
        .and_then(|_| extract_elf(image))
        .map_err(|error| make_kernel_error(image_path, error))?;
    let kernel = inspect_kernel(&elf).map_err(|reason| make_kernel_error(image_path, reason))?;
    kernel
        .check_probe_support(symbol_sets)
        .map_err(|reason| make_kernel_error(image_path, reason))?;

    let module_directory = find_module_directory(image_path, kernel.release);
    debug!(?image_path, ?module_directory, "collecting kernel modules");
    let modules = collect_modules(&module_directory, |symbol| kernel.has_symbol(symbol))
        .map_err(|reason| make_kernel_error(image_path, reason))?;
    let archive = build_module_archive(&modules).with_path("archive the modules of", image_path)?;

    let metadata = KernelMetadata {
        release: kernel.release.to_owned(),
        hash: blake3::hash(&elf).to_string(),
        modules_hash: blake3::hash(&archive).to_string(),
    };
    fs::write(directory.join(ELF_FILE), &elf)?;
    fs::write(directory.join(MODULES_FILE), archive)?;
    Ok(metadata)
}
