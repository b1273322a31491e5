//! A VMM binary: its version, and the files that it needs in its jail.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use alibi_assets::cache::{CacheEntryKind, CacheKey};
use alibi_assets::{AssetError, Cache, HostTool, capture_stdout, capture_stdout_with_timeout};
use fs_err as fs;
use serde::{Deserialize, Serialize};
use tracing::debug;

use crate::error::{Error, Result};

const LOADER_CACHE_PATH: &str = "/etc/ld.so.cache";
const QUERY_TIMEOUT: Duration = Duration::from_secs(20);

/// A file's inode number and ctime (seconds, nanoseconds).
type FileIdentity = (u64, i64, i64);

/// An installed VMM. Its JSON form is stored in the cache, and is part of each template's key.
#[derive(Clone, Serialize, Deserialize)]
pub struct VmmProgram {
    pub path: PathBuf,
    pub version: String,
    /// Changes whenever the binary or the system's libraries change.
    identity: Vec<FileIdentity>,
    /// The paths that must be readable in the jail.
    #[serde(rename = "files")]
    pub(crate) required_paths: Vec<PathBuf>,
    /// Whether this is a script that starts the VMM. A script may run system programs, and fork.
    pub(crate) is_wrapper: bool,
}

impl VmmProgram {
    /// `min_version` is the lowest supported major and minor version.
    pub(crate) fn find(cache: &Cache, tool: HostTool, min_version: (u32, u32)) -> Result<Self> {
        let path = fs::canonicalize(tool.find_path()?)?;
        let identity: Vec<FileIdentity> = [&path, Path::new(LOADER_CACHE_PATH)]
            .into_iter()
            .flat_map(fs::metadata)
            .map(|metadata| (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()))
            .collect();
        let cache_key = CacheKey::new(CacheEntryKind::Program, &path).with_version(&identity);
        let entry =
            cache.get_or_create(&cache_key, |_| Self::inspect_binary(tool, path, identity))?;
        let program = entry.metadata;
        debug!(path = ?program.path, version = program.version, "found VMM");

        if !program.has_min_version(min_version) {
            let (major, minor) = min_version;
            let reason = format!("version {} is older than {major}.{minor}", program.version);
            return Err(Error::UnusableProgram { tool, reason });
        }
        Ok(program)
    }

    pub(crate) fn has_min_version(&self, min_version: (u32, u32)) -> bool {
        let mut numbers = self.version.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
        (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) >= min_version
    }

    fn inspect_binary(tool: HostTool, path: PathBuf, identity: Vec<FileIdentity>) -> Result<Self> {
        let version_output = query_binary(&path, &["--version"])
            .map_err(|error| Error::UnusableProgram { tool, reason: error.to_string() })?;
        let version = version_output
            .split_whitespace()
            .map(|token| token.trim_start_matches('v'))
            .find(|token| token.starts_with(char::is_numeric))
            .unwrap_or("unknown")
            .to_owned();

        let is_wrapper = fs::read(&path)?.starts_with(b"#!");
        let mut required_paths = vec![path.clone(), LOADER_CACHE_PATH.into()];
        if is_wrapper {
            required_paths.extend(["/bin", "/lib", "/lib64", "/usr"].map(Into::into));
        } else {
            required_paths.extend(list_shared_libraries(&path)?);
        }
        if tool == HostTool::QEMU {
            required_paths.extend(list_qemu_data_directories(&path)?);
        }
        required_paths.retain(|required_path| required_path.exists());
        Ok(Self { path, version, identity, required_paths, is_wrapper })
    }
}

fn query_binary(path: &Path, arguments: &[&str]) -> Result<String, AssetError> {
    capture_stdout_with_timeout(Command::new(path).args(arguments), QUERY_TIMEOUT)
}

fn list_shared_libraries(path: &Path) -> Result<Vec<PathBuf>> {
    // ldd fails on a static binary, which needs no libraries.
    let output = capture_stdout(HostTool::LDD.build_command()?.arg(path)).unwrap_or_default();
    Ok(output.split_whitespace().filter(|token| token.starts_with('/')).map(Into::into).collect())
}

/// Returns the directories of QEMU's firmware and of its loadable modules, which include TCG.
fn list_qemu_data_directories(path: &Path) -> Result<Vec<PathBuf>> {
    let module_directories = ["../lib/qemu", "../lib64/qemu", "../lib/x86_64-linux-gnu/qemu"]
        .map(|directory| path.with_file_name(directory));
    let firmware_output = query_binary(path, &["-L", "help"])?;
    let directories = module_directories.into_iter().chain(firmware_output.lines().map(Into::into));
    Ok(directories.flat_map(fs::canonicalize).collect())
}
