//! Installs packages of the host's distribution into a new root filesystem, with mmdebstrap.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use fs_err as fs;
use nix::unistd::geteuid;
use tracing::info;

use super::apt::AptClient;
use crate::command::capture_stdout;
use crate::error::{AssetError, Result};
use crate::host_tool::HostTool;
use crate::progress::{ProgressCallback, ProgressStep};

const OS_RELEASE_PATH: &str = "/etc/os-release";
/// The apt origins whose releases mmdebstrap can install.
const SUPPORTED_ORIGINS: [&str; 2] = ["Debian", "Ubuntu"];
const INDEX_TARGET_FORMAT: &str = "$(ORIGIN)\t$(CODENAME)\t$(REPO_URI)\t$(RELEASE)\t$(COMPONENT)";

/// Writes a tar archive of the essential packages and `packages` in `directory`, and returns its
/// path. The caller must validate `packages` as names: mmdebstrap also accepts paths and patterns.
pub fn bootstrap_root_filesystem(
    packages: &[String],
    directory: &Path,
    progress: ProgressCallback<'_>,
) -> Result<PathBuf> {
    let os_release = fs::read_to_string(OS_RELEASE_PATH)?;
    // Other distributions can have apt installed, but no sources for it.
    let suite = parse_codename(&os_release)
        .filter(|_| HostTool::APT_GET.find_path().is_ok())
        .ok_or(AssetError::AptUnavailable)?;
    let mut mmdebstrap = HostTool::MMDEBSTRAP.build_command()?;
    let sources = AptClient::query_with_update("a list of mirrors", directory, progress, |apt| {
        let index_targets = list_index_targets(apt).map_err(|error| error.to_string())?;
        let sources = format_sources_list(&index_targets, suite);
        if sources.is_empty() {
            return Err(format!("apt has no Debian or Ubuntu source for {suite}"));
        }
        Ok(sources)
    })?;

    progress(ProgressStep::CacheFill(&format!("installing {} from {suite}", packages.join(", "))));
    info!(?packages, suite, "installing packages with mmdebstrap");
    // A mirror URL can contain a password, and every user can read a command line.
    let sources_path = directory.join("sources.list");
    fs::write(&sources_path, sources)?;
    let archive_path = directory.join("root.tar");
    mmdebstrap
        .args(["--variant=essential", "--architectures=amd64", "--dpkgopt=force-unsafe-io"])
        .arg(format!("--include={}", packages.join(",")))
        // These files are specific to the host.
        .arg(r#"--customize-hook=rm -f "$1"/etc/hostname "$1"/etc/apt/sources.list.d/0000*"#)
        .args([suite.as_ref(), archive_path.as_os_str(), sources_path.as_os_str()]);
    // In root mode mmdebstrap mounts /dev and /proc in the host's mount namespace, and leaks those
    // mounts if it is killed.
    if geteuid().is_root()
        && capture_stdout(Command::new("unshare").args(["--mount", "true"])).is_ok()
    {
        mmdebstrap.arg("--mode=unshare");
    }
    capture_stdout(&mut mmdebstrap)?;
    Ok(archive_path)
}

fn list_index_targets(apt: &AptClient) -> Result<String> {
    let arguments = ["indextargets", "--format", INDEX_TARGET_FORMAT, "Created-By: Packages"];
    capture_stdout(apt.build_command()?.args(arguments))
}

/// A derivative distribution has its own codename in `VERSION_CODENAME`, so that key comes last.
fn parse_codename(os_release: &str) -> Option<&str> {
    ["UBUNTU_CODENAME=", "DEBIAN_CODENAME=", "VERSION_CODENAME="]
        .into_iter()
        .find_map(|prefix| os_release.lines().find_map(|line| line.strip_prefix(prefix)))
        .map(|codename| codename.trim_matches('"'))
        .filter(|codename| !codename.is_empty())
}

/// Returns a sources.list for `suite` and its updates, without third-party repositories.
fn format_sources_list(index_targets: &str, suite: &str) -> String {
    let mut components_by_source: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for line in index_targets.lines() {
        if let [origin, codename, url, release, component] = Vec::from_iter(line.split('\t'))[..]
            && SUPPORTED_ORIGINS.contains(&origin)
            && matches!(codename.strip_prefix(suite), Some("" | "-updates" | "-security"))
        {
            components_by_source.entry((origin, url, release)).or_default().insert(component);
        }
    }
    let lines = components_by_source.into_iter().map(|((origin, url, release), components)| {
        let keyring = format!("/usr/share/keyrings/{}-archive-keyring.gpg", origin.to_lowercase());
        let components = Vec::from_iter(components).join(" ");
        format!("deb [signed-by={keyring}] {url} {release} {components}\n")
    });
    lines.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fedora_and_arch_have_no_codename() {
        assert_eq!(parse_codename("ID=fedora\nVERSION_CODENAME=\"\"\n"), None);
        assert_eq!(parse_codename("ID=arch\nBUILD_ID=rolling\n"), None);
    }

    #[test]
    fn sources_list_excludes_other_origins_and_suites() {
        let index_targets = "Debian\tbookworm\thttp://m.test/\tstable\tmain\n\
                             Debian\tbookworm\thttp://m.test/\tstable\tcontrib\n\
                             Debian\tsid\thttp://m.test/\tsid\tmain\n\
                             Other\tbookworm\thttp://other.test/\tbookworm\tmain\n";
        let suite = parse_codename("ID=debian\nVERSION_CODENAME=bookworm\n").unwrap();
        assert_eq!(
            format_sources_list(index_targets, suite),
            "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://m.test/ stable contrib main\n"
        );
    }
}
