//! Reads each registry's settings on the host.

mod apt;
mod cargo;
mod conda;
mod environment;
mod go;
mod maven;
mod npm;
mod python;
mod settings;

use std::path::PathBuf;

use alibi_schemas::manifest::{MirrorConfig, Registry};

pub use environment::{HostEnvironment, SettingsError};
use settings::{HostMirror, RegistrySettings};

/// The URLs that clients use by default, without a trailing slash.
const PUBLIC_URLS: [&str; 13] = [
    "https://pypi.org/simple",
    "https://pypi.python.org/simple",
    "https://registry.npmjs.org",
    "https://index.crates.io",
    "https://proxy.golang.org",
    "https://repo.maven.apache.org/maven2",
    "https://repo1.maven.org/maven2",
    "http://deb.debian.org/debian",
    "http://deb.debian.org/debian-security",
    "http://archive.ubuntu.com/ubuntu",
    "http://security.ubuntu.com/ubuntu",
    "https://conda.anaconda.org/conda-forge",
    "https://registry.yarnpkg.com",
];

impl HostEnvironment {
    fn read_settings(&self, registry: Registry) -> Result<RegistrySettings, SettingsError> {
        let mut settings = RegistrySettings::new(registry);
        match registry {
            Registry::Pypi => python::read_settings(self, &mut settings)?,
            Registry::Npm => npm::read_settings(self, &mut settings)?,
            Registry::Crates => cargo::read_settings(self, &mut settings)?,
            Registry::Go => go::read_settings(self, &mut settings)?,
            Registry::Maven => maven::read_settings(self, &mut settings)?,
            Registry::Debian => apt::read_settings(self, &mut settings)?,
            Registry::Conda => conda::read_settings(self, &mut settings)?,
            Registry::Gradle => {}
        }
        Ok(settings)
    }

    /// Returns the mirrors of `registry`. A login for the public registry is not included, because
    /// it is usually meant for publishing.
    pub fn list_mirrors(&self, registry: Registry) -> Result<Vec<MirrorConfig>, SettingsError> {
        let settings = self.read_settings(registry)?;
        let remove_public_login = |HostMirror { config, url, .. }| {
            let host_prefix = format!("//{}/", url.host_str().unwrap_or_default());
            // conda.anaconda.org also serves private channels.
            let is_public = registry != Registry::Conda
                && PUBLIC_URLS
                    .iter()
                    .any(|public_url| format!("{public_url}/").contains(&host_prefix));
            if is_public { MirrorConfig { login: None, username: None, ..config } } else { config }
        };
        let mut mirrors: Vec<_> = settings.mirrors.into_iter().map(remove_public_login).collect();
        let is_default = |mirror: &MirrorConfig| {
            PUBLIC_URLS.contains(&mirror.url.trim_end_matches('/'))
                && (mirror.name.is_none() || registry == Registry::Debian)
        };
        // In a list of Go proxies or apt archives, the public server has a position.
        let is_ordered = matches!(registry, Registry::Go | Registry::Debian);
        if !is_ordered || mirrors.iter().all(is_default) {
            mirrors.retain(|mirror| !is_default(mirror));
        }
        Ok(mirrors)
    }

    /// Returns the secret that the host's settings have for the mirror at exactly `url`.
    pub fn read_mirror_secret(
        &self,
        registry: Registry,
        url: &str,
    ) -> Result<String, SettingsError> {
        let mirrors = self.read_settings(registry)?.mirrors.into_iter();
        mirrors
            .filter(|mirror| mirror.config.url.trim_end_matches('/') == url.trim_end_matches('/'))
            .find_map(|mirror| mirror.secret)
            .ok_or_else(|| SettingsError::NoLogin { registry, url: url.into() })
    }

    /// Returns the existing PEM files that the host's clients of `registry` trust.
    pub fn list_ca_files(&self, registry: Registry) -> Result<Vec<PathBuf>, SettingsError> {
        let paths = self.read_settings(registry)?.ca_files.into_iter();
        Ok(paths.filter(|path| path.is_absolute() && path.is_file()).collect())
    }
}
