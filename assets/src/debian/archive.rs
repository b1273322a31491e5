//! Downloads packages from a Debian mirror and unpacks them, without apt, dpkg or root.
//!
//! The mirror and the network are untrusted. A built-in archive key signs `InRelease`, which has
//! the hash of the package index, which has the hash of each package.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, io};

use alibi_schemas::error::IoContext;
use liblzma::read::XzDecoder;
use pgp::composed::SignedPublicKey;
use tracing::{debug, info, warn};

use super::error::ArchiveError;
use super::index::{Package, PackageIndex};
use super::mirror::Mirror;
use super::release::{self, Release};
use super::version::compare_versions;
use crate::command::capture_stdout;
use crate::error::Result;
use crate::host_tool::HostTool;
use crate::progress::{ProgressCallback, ProgressStep};

/// The suite of the base image and the default kernel. A codename, so that a new Debian release
/// does not change what a released alibi boots.
pub const DEFAULT_SUITE: &str = "trixie";
/// Plain HTTP, as in apt: signatures authenticate the content, and caching proxies keep working.
const MAX_KEYRING_BYTES: u64 = 64 << 20;
const DEFAULT_MIRROR: &str = "http://deb.debian.org/debian";
/// The archive and security archive keys of Debian 12 and 13: https://ftp-master.debian.org/keys.html
pub(super) const ARCHIVE_KEYS: &[u8] = include_bytes!("archive-keys.asc");
pub(super) const INDEX_PATH: &str = "main/binary-amd64/Packages.xz";
const MAX_RELEASE_BYTES: u64 = 4 << 20;

/// The mirrors to download from, and the trusted signing keys.
pub struct DebianArchive {
    pub(super) mirror: Mirror,
    pub(super) security_mirror: Option<Mirror>,
    pub(super) keys: Vec<SignedPublicKey>,
    pub(super) allows_expired: fn() -> bool,
}

impl DebianArchive {
    /// Reads the `ALIBI_DEBIAN_*` environment variables.
    pub fn from_environment() -> Result<Self> {
        const MIRROR_VARIABLE: &str = "ALIBI_DEBIAN_MIRROR";
        const SECURITY_MIRROR_VARIABLE: &str = "ALIBI_DEBIAN_SECURITY_MIRROR";
        const KEYRING_VARIABLE: &str = "ALIBI_DEBIAN_KEYRING";

        let url = env::var(MIRROR_VARIABLE).ok().filter(|url| !url.is_empty());
        let url = url.as_deref().unwrap_or(DEFAULT_MIRROR).trim_end_matches('/');
        let mirror = Mirror::new(MIRROR_VARIABLE, url)?;
        let security_url =
            env::var(SECURITY_MIRROR_VARIABLE).unwrap_or_else(|_| format!("{url}-security"));
        let security_mirror = match security_url.as_str() {
            "none" => None,
            url => Some(Mirror::new(SECURITY_MIRROR_VARIABLE, url)?),
        };
        let mut keys = release::parse_keys(ARCHIVE_KEYS).expect("the built-in keys are valid");
        if let Some(path) = env::var_os(KEYRING_VARIABLE) {
            let keyring = alibi_input::read_file(&path, MAX_KEYRING_BYTES)?;
            let make_error =
                |reason| ArchiveError::InvalidSetting { variable: KEYRING_VARIABLE, reason };
            keys.extend(release::parse_keys(&keyring).map_err(make_error)?);
        }
        Ok(Self { mirror, security_mirror, keys, allows_expired: host_allows_expired })
    }

    /// Downloads the index of `name`, and that of its security updates if it is a stable release.
    pub fn open_suite(
        &self,
        name: &str,
        progress: ProgressCallback<'_>,
    ) -> Result<DebianSuite<'_>> {
        progress(ProgressStep::CacheFill(&format!("fetching the package index of Debian {name}")));
        let release = self.fetch_release(&self.mirror, name)?;
        let mut indexes = vec![fetch_index(&self.mirror, name, &release)?];
        // A failure is fatal: otherwise a mirror could suppress the updates by returning 404.
        if let (Some(mirror), Some(updates)) = (&self.security_mirror, release.security_suite()) {
            indexes.push(fetch_index(mirror, &updates, &self.fetch_release(mirror, &updates)?)?);
        }
        Ok(DebianSuite { name: name.into(), indexes })
    }

    fn fetch_release(&self, mirror: &Mirror, suite: &str) -> Result<Release, ArchiveError> {
        let path = format!("dists/{suite}/InRelease");
        let signed_release = mirror.download(&path, MAX_RELEASE_BYTES)?;
        let release =
            Release::verify(&signed_release, &self.keys, suite, mirror.display_url(&path))?;
        match release.check_expiry(SystemTime::now()) {
            Err(ArchiveError::Expired { .. }) if (self.allows_expired)() => {
                warn!(suite, "accepting an expired InRelease file");
                Ok(release)
            }
            result => result.map(|()| release),
        }
    }
}

/// A host whose mirror is a snapshot has apt's `Check-Valid-Until` disabled, so that setting applies.
fn host_allows_expired() -> bool {
    if let Some(value) = env::var_os("ALIBI_DEBIAN_ALLOW_EXPIRED") {
        return value == "1";
    }
    let query = ["shell", "CHECK", "Acquire::Check-Valid-Until/b"];
    let setting =
        HostTool::APT_CONFIG.build_command().and_then(|mut apt| capture_stdout(apt.args(query)));
    setting.is_ok_and(|setting| setting.trim() == "CHECK='false'")
}

fn fetch_index<'a>(
    mirror: &'a Mirror,
    suite: &str,
    release: &Release,
) -> Result<(&'a Mirror, PackageIndex), ArchiveError> {
    let checksum = release.find_checksum(INDEX_PATH)?;
    let path = format!("dists/{suite}/{INDEX_PATH}");
    // The by-hash path stays valid while the mirror is being updated, but not every mirror has it.
    let by_hash_path = path.replace("Packages.xz", &format!("by-hash/SHA256/{}", checksum.sha256));
    let compressed_bytes =
        mirror.download_verified_file(&by_hash_path, &checksum).or_else(|error| {
            debug!(%error, "by-hash download failed; using the plain path");
            mirror.download_verified_file(&path, &checksum)
        })?;
    let text = io::read_to_string(XzDecoder::new(&compressed_bytes[..])).map_err(|error| {
        ArchiveError::InvalidIndex { url: mirror.display_url(&path), reason: error.to_string() }
    })?;
    Ok((mirror, PackageIndex::new(text)))
}

/// The verified package indexes of one suite.
pub struct DebianSuite<'a> {
    name: String,
    indexes: Vec<(&'a Mirror, PackageIndex)>,
}

impl DebianSuite<'_> {
    /// Returns the direct dependencies of the newest version of `package`.
    pub fn list_dependencies(&self, package: &str) -> Result<Vec<String>> {
        Ok(self.find_newest_package(package)?.1.list_dependencies().map(str::to_owned).collect())
    }

    /// Unpacks the newest version of each package under `directory`, and returns their root.
    pub fn unpack_packages(
        &self,
        packages: &[String],
        directory: &Path,
        progress: ProgressCallback<'_>,
    ) -> Result<PathBuf> {
        let root = directory.join("root");
        for name in packages {
            let (mirror, package) = self.find_newest_package(name)?;
            progress(ProgressStep::CacheFill(&format!("downloading {name}")));
            info!(package = name, version = package.version, "downloading Debian package");
            let deb = mirror.download_verified_file(package.path, &package.checksum)?;
            unpack_deb(&deb, &root).with_path("unpack a package into", &root)?;
        }
        Ok(root)
    }

    fn find_newest_package(&self, name: &str) -> Result<(&Mirror, Package<'_>), ArchiveError> {
        let candidates = self.indexes.iter().flat_map(|(mirror, index)| {
            index.list_versions(name).into_iter().map(|package| (*mirror, package))
        });
        candidates
            .max_by(|(_, left), (_, right)| compare_versions(left.version, right.version))
            .ok_or_else(|| ArchiveError::MissingPackage {
                suite: self.name.clone(),
                package: name.into(),
            })
    }
}

/// Unpacks `deb` into `root`, as specified in deb(5). Maintainer scripts are not run.
fn unpack_deb(deb: &[u8], root: &Path) -> io::Result<()> {
    let mut members = ar::Archive::new(deb);
    while let Some(member) = members.next_entry() {
        let member = member?;
        match member.header().identifier() {
            b"data.tar.xz" => return tar::Archive::new(XzDecoder::new(member)).unpack(root),
            b"data.tar.zst" => return tar::Archive::new(zstd::Decoder::new(member)?).unpack(root),
            b"data.tar" => return tar::Archive::new(member).unpack(root),
            _ => {}
        }
    }
    Err(io::Error::other("the package has no data.tar, data.tar.xz or data.tar.zst member"))
}
