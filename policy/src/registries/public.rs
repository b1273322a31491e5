//! The public servers of each registry.

use alibi_schemas::manifest::{NetworkRule, Registry};

use super::mirror::Mirror;
use super::rule::build_download_rule;

/// When a mirror makes a public server unnecessary.
#[derive(Clone, Copy)]
enum Replacement {
    UnnamedMirror,
    /// A mirror with this `name`, which identifies an apt archive.
    NamedMirror(&'static str),
    Never,
}

use Replacement::{NamedMirror, Never, UnnamedMirror};

/// A registry, a host, a port, the path under which downloads are allowed, and what replaces it.
const PUBLIC_SERVERS: &[(Registry, &str, u16, &str, Replacement)] = &[
    (Registry::Pypi, "pypi.org", 443, "", UnnamedMirror),
    (Registry::Pypi, "files.pythonhosted.org", 443, "", UnnamedMirror),
    (Registry::Npm, "registry.npmjs.org", 443, "", UnnamedMirror),
    (Registry::Npm, "registry.yarnpkg.com", 443, "", UnnamedMirror),
    (Registry::Crates, "index.crates.io", 443, "", UnnamedMirror),
    (Registry::Crates, "static.crates.io", 443, "", UnnamedMirror),
    (Registry::Go, "proxy.golang.org", 443, "", UnnamedMirror),
    // The proxy redirects downloads of large modules to this bucket.
    (Registry::Go, "storage.googleapis.com", 443, "/proxy-golang-org-prod", UnnamedMirror),
    (Registry::Go, "sum.golang.org", 443, "", Never),
    (Registry::Maven, "repo.maven.apache.org", 443, "", UnnamedMirror),
    (Registry::Maven, "repo1.maven.org", 443, "", UnnamedMirror),
    (Registry::Debian, "deb.debian.org", 80, "", NamedMirror("debian")),
    (Registry::Debian, "deb.debian.org", 443, "", NamedMirror("debian")),
    (Registry::Debian, "archive.ubuntu.com", 80, "/ubuntu", NamedMirror("ubuntu")),
    (Registry::Debian, "security.ubuntu.com", 80, "/ubuntu", NamedMirror("ubuntu")),
    (Registry::Conda, "conda.anaconda.org", 443, "/conda-forge", UnnamedMirror),
    (Registry::Gradle, "services.gradle.org", 443, "/distributions", Never),
    // Distributions redirect to GitHub, and plugins to their own download host.
    (Registry::Gradle, "github.com", 443, "/gradle/gradle-distributions/releases/download", Never),
    (Registry::Gradle, "release-assets.githubusercontent.com", 443, "", Never),
    (Registry::Gradle, "plugins.gradle.org", 443, "/m2", Never),
    (Registry::Gradle, "plugins-artifacts.gradle.org", 443, "", Never),
    (Registry::Gradle, "repo.maven.apache.org", 443, "", Never),
    (Registry::Gradle, "dl.google.com", 443, "/dl/android/maven2", Never),
];

/// Returns the host's setting that selects a mirror for `registry`.
pub fn get_mirror_setting(registry: Registry) -> &'static str {
    match registry {
        Registry::Pypi => "PIP_INDEX_URL, or `index-url` in pip.conf",
        Registry::Npm => "`registry` in ~/.npmrc",
        Registry::Crates => "`source.crates-io.replace-with` in ~/.cargo/config.toml",
        Registry::Go => "GOPROXY",
        Registry::Maven => "`<mirror>` in ~/.m2/settings.xml",
        Registry::Debian => "apt's sources",
        Registry::Conda => "CONDA_CHANNEL_ALIAS, or `channel_alias` in ~/.condarc",
        Registry::Gradle => "the build's `repositories`, with a `[[network]]` rule",
    }
}

/// Returns the registry that `host` exists for. A general-purpose host has none.
pub(crate) fn find_public_registry(host: &str) -> Option<Registry> {
    let is_shared = host.contains("github") || host.contains("google");
    let server = PUBLIC_SERVERS.iter().find(|(_, public_host, ..)| *public_host == host);
    server.filter(|_| !is_shared).map(|(registry, ..)| *registry)
}

/// Returns the rules for the public servers of `registry` that `mirrors` do not replace.
pub(super) fn build_public_rules(registry: Registry, mirrors: &[&Mirror]) -> Vec<NetworkRule> {
    let is_replaced_by = |name: Option<&str>| {
        let has_public_host =
            |mirror: &&Mirror| find_public_registry(&mirror.sandbox_host()) == Some(registry);
        mirrors.iter().any(|mirror| mirror.config.name.as_deref() == name)
            && !mirrors.iter().any(has_public_host)
    };
    let servers = PUBLIC_SERVERS.iter().filter(|(server_registry, .., replacement)| {
        *server_registry == registry
            && match replacement {
                UnnamedMirror => !is_replaced_by(None),
                NamedMirror(name) => !is_replaced_by(Some(name)) && !is_replaced_by(None),
                Never => true,
            }
    });
    servers
        .map(|(_, host, port, path, _)| build_download_rule(registry, host, *port, path))
        .collect()
}
