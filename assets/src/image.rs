//! A root filesystem on a read-only drive in the cache.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use alibi_schemas::error::IoContext;
use fs_err::File;
use serde::{Deserialize, Serialize};
use tracing::info;

use crate::cache::{Cache, CacheEntry, CacheKey};
use crate::erofs::{DriveContent, DriveEntry, write_drive};

const DRIVE_FILE: &str = "erofs";
const DEFAULT_PATH: &str = "/usr/local/bin:/bin:/usr/bin:/sbin:/usr/sbin";

/// Environment variable values by name.
pub type EnvironmentVariables = BTreeMap<String, String>;

/// A cached root filesystem. It cannot be evicted while this handle exists.
pub struct Image {
    path: PathBuf,
    metadata: ImageMetadata,
    /// `None` for a drive that is not a cache entry.
    _entry: Option<CacheEntry<ImageMetadata>>,
    /// The image's provenance. The cache entry omits it, because several sources can resolve to the
    /// same drive.
    provenance: Provenance,
}

impl std::fmt::Debug for Image {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Image").field("hash", &self.hash()).finish_non_exhaustive()
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct ImageMetadata {
    hash: String,
    environment: EnvironmentVariables,
}

/// The origin of an image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    /// The source string that reproduces the image. A registry reference is pinned to the digest of
    /// its manifest.
    pub source: String,
    /// The `sha256:…` digest of the image config (Docker's image id), or of mmdebstrap's archive.
    /// `None` for a directory and for the base image.
    pub digest: Option<String>,
}

impl Image {
    /// The name of the built-in image.
    pub const BASE_NAME: &str = "base";

    pub fn get_cached(cache: &Cache, key: &CacheKey, provenance: Provenance) -> Option<Self> {
        cache.get(key).map(|entry| Self::from_entry(entry, provenance))
    }

    fn from_entry(entry: CacheEntry<ImageMetadata>, provenance: Provenance) -> Self {
        let path = entry.directory.join(DRIVE_FILE);
        Self { path, metadata: entry.metadata.clone(), _entry: Some(entry), provenance }
    }

    /// Describes the drive at `path`, which an earlier run used. The caller keeps that file alive.
    pub fn from_drive(
        path: PathBuf,
        hash: String,
        environment: EnvironmentVariables,
        provenance: Provenance,
    ) -> Self {
        Self { path, metadata: ImageMetadata { hash, environment }, _entry: None, provenance }
    }

    /// On a cache miss, calls `collect_entries` with a temporary directory that exists until the
    /// drive is written.
    pub fn get_or_create<E: From<io::Error>>(
        cache: &Cache,
        key: &CacheKey,
        provenance: Provenance,
        collect_entries: impl FnOnce(&Path) -> Result<(Vec<DriveEntry>, EnvironmentVariables), E>,
    ) -> Result<Self, E> {
        let entry = cache.get_or_create::<_, E>(key, |directory| {
            let work_directory =
                tempfile::tempdir_in(directory).with_path("create a directory in", directory)?;
            let (entries, mut environment) = collect_entries(work_directory.path())?;
            let path = directory.join(DRIVE_FILE);
            info!(?path, entry_count = entries.len(), "writing image drive");
            write_drive(entries, File::create(&path)?.file()).with_path("write", &path)?;
            environment.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
            Ok(ImageMetadata { hash: hash_file(&path)?, environment })
        })?;
        Ok(Self::from_entry(entry, provenance))
    }

    /// Returns the entries that the guest requires in every image. Changing them requires a new
    /// format version in the cache key of every image.
    pub fn list_required_entries() -> [DriveEntry; 7] {
        let make_file =
            |path: &str, text: &str| DriveEntry::new(path, DriveContent::Bytes(text.into()), 0o644);
        [
            DriveEntry::new("dev", DriveContent::Directory, 0o755),
            DriveEntry::new("proc", DriveContent::Directory, 0o755),
            DriveEntry::new("sys", DriveContent::Directory, 0o755),
            DriveEntry::new("tmp", DriveContent::Directory, 0o1777),
            DriveEntry::new("var/tmp", DriveContent::Directory, 0o1777),
            make_file("etc/hosts", "127.0.0.1 localhost\n::1 localhost\n"),
            // The resolver is not on loopback, so that a DNS query is recorded as outbound traffic.
            make_file("etc/resolv.conf", "nameserver 198.18.0.1\noptions attempts:1\n"),
        ]
    }

    /// The path of the EROFS drive.
    pub fn path(&self) -> PathBuf {
        self.path.clone()
    }

    /// The BLAKE3 hash of the drive, in hex.
    pub fn hash(&self) -> &str {
        &self.metadata.hash
    }

    /// The variables from the image config. They always include `PATH`.
    pub fn environment(&self) -> &EnvironmentVariables {
        &self.metadata.environment
    }

    pub fn provenance(&self) -> &Provenance {
        &self.provenance
    }
}

/// Returns the BLAKE3 hash in hex.
fn hash_file(path: &Path) -> io::Result<String> {
    Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().to_string())
}
