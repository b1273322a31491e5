//! The variables and files that point a sandbox's package managers at the approved mirrors. The
//! policy has validated each URL, name and user name, so none needs escaping.

mod apt;
mod cargo;
mod maven;
mod npm;
mod settings;

use alibi_policy::Policy;
use alibi_schemas::manifest::Registry;

use settings::MirrorAccess;
pub use settings::{ClientSettings, SandboxDescription};

const PUBLIC_CONDA_CHANNEL: &str = "https://conda.anaconda.org/conda-forge";
const NETRC_PATH: &str = "/etc/alibi/mirror-logins";

pub fn build_client_settings(policy: &Policy, sandbox: &SandboxDescription) -> ClientSettings {
    let mut settings = ClientSettings::default();
    for &registry in Registry::ALL {
        if !policy.manifest().registries.contains(&registry) {
            continue;
        }
        let mirrors = policy.network().mirrors().iter();
        let mirrors: Vec<_> = mirrors
            .filter(|mirror| mirror.config.registry == registry)
            .map(|mirror| MirrorAccess::new(mirror, sandbox))
            .collect();
        match registry {
            Registry::Pypi => configure_python(&mirrors, &mut settings),
            Registry::Npm => npm::configure_clients(&mirrors, &mut settings),
            Registry::Crates => cargo::configure_client(&mirrors, &mut settings),
            Registry::Go => configure_go(&mirrors, &mut settings),
            Registry::Maven => maven::configure_client(&mirrors, &mut settings),
            Registry::Debian => apt::configure_client(&mirrors, sandbox, &mut settings),
            Registry::Conda => {
                let url = mirrors.iter().find(|mirror| mirror.name.is_none());
                let url = url.map_or(PUBLIC_CONDA_CHANNEL.into(), MirrorAccess::format_login_url);
                settings.set_variables(&["CONDA_CHANNELS"], url.trim_end_matches('/'));
            }
            Registry::Gradle => {}
        }
    }
    settings
}

fn configure_python(mirrors: &[MirrorAccess], settings: &mut ClientSettings) {
    // Otherwise Debian's pip installs only into a virtual environment.
    settings.set_variables(&["PIP_BREAK_SYSTEM_PACKAGES", "PIP_DISABLE_PIP_VERSION_CHECK"], "1");
    if let Some(mirror) = mirrors.iter().find(|mirror| mirror.name.is_none()) {
        let names = ["PIP_INDEX_URL", "UV_DEFAULT_INDEX", "PIPENV_PYPI_MIRROR", "PDM_PYPI_URL"];
        settings.set_variables(&names, &mirror.format_login_url());
    }
    // The project's own files configure its indexes, often for single packages.
    let (project_indexes, extra_indexes): (Vec<_>, Vec<_>) = mirrors
        .iter()
        .filter(|mirror| mirror.name.is_some())
        .partition(|mirror| mirror.name == Some("project"));
    let extra_urls: Vec<_> =
        extra_indexes.into_iter().map(MirrorAccess::format_login_url).collect();
    settings.set_variables(&["PIP_EXTRA_INDEX_URL", "UV_INDEX"], &extra_urls.join(" "));
    settings.set_variables(&["PIP_TRUSTED_HOST"], &settings::list_http_hosts(mirrors).join(" "));
    let logins =
        project_indexes.into_iter().filter_map(|mirror| mirror.format_netrc_entry(&mirror.host));
    if settings.add_file(NETRC_PATH, logins.collect()) {
        settings.set_variables(&["NETRC"], NETRC_PATH);
    }
}

fn configure_go(mirrors: &[MirrorAccess], settings: &mut ClientSettings) {
    let urls: Vec<_> = mirrors.iter().map(MirrorAccess::format_login_url).collect();
    settings.set_variables(&["GOPROXY"], &urls.join(","));
}
