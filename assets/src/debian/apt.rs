//! Runs the host's apt without root, and with all writes confined to one directory.

use std::path::{Path, PathBuf};
use std::process::Command;

use fs_err as fs;
use tracing::warn;

use crate::command::capture_stdout;
use crate::error::{AssetError, Result};
use crate::host_tool::HostTool;
use crate::progress::{ProgressCallback, ProgressStep};

pub struct AptClient {
    directory: PathBuf,
    config_path: PathBuf,
}

impl AptClient {
    /// Runs `query` on the system's package lists. Those may be missing or stale, so on failure it
    /// downloads new lists into `directory` and retries. `resource` names the result in errors.
    pub fn query_with_update<T>(
        resource: &'static str,
        directory: &Path,
        progress: ProgressCallback<'_>,
        query: impl Fn(&Self) -> Result<T, String>,
    ) -> Result<T> {
        let apt = Self { directory: directory.into(), config_path: directory.join("apt.conf") };
        fs::create_dir_all(directory.join("lists/partial"))?;
        apt.write_config("")?;
        match query(&apt) {
            Ok(value) => return Ok(value),
            Err(reason) => warn!(reason, "apt query failed; updating the package lists"),
        }
        progress(ProgressStep::CacheFill("fetching package lists"));
        apt.write_config(&format!("Dir::State::Lists \"{}/lists\";\n", directory.display()))?;
        // One unreachable source fails the update, but the other sources may satisfy `query`.
        let update_result = capture_stdout(apt.build_command()?.arg("update"));
        query(&apt).map_err(|reason| AssetError::PackageManager {
            resource,
            reason: update_result.err().map_or(reason, |error| error.to_string()),
        })
    }

    fn write_config(&self, extra_config: &str) -> Result<()> {
        // The hooks apply to the system's lists, and the `_apt` user cannot access `directory`.
        let config = format!(
            "#clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n\
             #clear APT::Update::Post-Invoke-Success;\nAPT::Sandbox::User \"root\";\n\
             Acquire::Languages \"none\";\nAcquire::http::Timeout \"30\";\n\
             Dir::Cache::pkgcache \"{}/packages.bin\";\nDir::Cache::srcpkgcache \"\";\n\
             {extra_config}",
            self.directory.display()
        );
        Ok(fs::write(&self.config_path, config)?)
    }

    /// Returns an `apt-get` command that uses this configuration.
    pub fn build_command(&self) -> Result<Command> {
        let mut command = HostTool::APT_GET.build_command()?;
        command.arg("-c").arg(&self.config_path).current_dir(&self.directory);
        Ok(command)
    }
}
