//! The directory names of cache entries. They are a stored format.

use serde::Serialize;

const DIGEST_LENGTH: usize = 16;

/// The kind of a cache entry. Its name is the prefix of the entry's directory name.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::EnumString, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CacheEntryKind {
    Kernel,
    Image,
    /// A compressed layer from a registry.
    Layer,
    Initramfs,
    Scratch,
    /// The version and dependencies of a VMM binary.
    Program,
    /// A snapshot of a booted VM.
    Template,
    Workspace,
    /// The error of a backend that failed to start.
    Failure,
    /// A directory that is private to one process, and is deleted once it is unlocked.
    #[serde(rename = "cell")]
    #[strum(serialize = "cell")]
    WorkDirectory,
    /// An index of a git repository's objects, or a pack built from them.
    History,
}

impl CacheEntryKind {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Entries of the other kinds are invalid after a reboot. They therefore need no fsync, and
    /// cannot outlive a change of CPU, microcode or host kernel.
    pub(super) fn is_persistent(self) -> bool {
        matches!(
            self,
            Self::Kernel
                | Self::Image
                | Self::Layer
                | Self::Initramfs
                | Self::Scratch
                | Self::History
        )
    }
}

/// Identifies an entry by a hash of its inputs.
#[derive(Clone, Debug)]
pub struct CacheKey {
    pub(super) kind: CacheEntryKind,
    /// The part of `name` that all versions of the entry share.
    pub(super) prefix: String,
    pub(super) name: String,
}

impl CacheKey {
    pub fn new(kind: CacheEntryKind, inputs: &impl Serialize) -> Self {
        let name = format!("{}-{}", kind.name(), hash_inputs(inputs));
        Self { kind, prefix: name.clone(), name }
    }

    /// Creating the entry for the returned key evicts the entries with other `version_inputs`.
    pub fn with_version(self, version_inputs: &impl Serialize) -> Self {
        Self { name: format!("{}{}", self.prefix, hash_inputs(version_inputs)), ..self }
    }
}

fn hash_inputs(inputs: &impl Serialize) -> String {
    let json = serde_json::to_vec(inputs).expect("cache key inputs serialize to JSON");
    blake3::hash(&json).to_hex()[..DIGEST_LENGTH].to_owned()
}

/// Returns `None` if `directory_name` is not the name of a cache entry.
pub fn parse_entry_kind(directory_name: &str) -> Option<CacheEntryKind> {
    let (kind, digest) = directory_name.split_once('-')?;
    kind.parse().ok().filter(|_| is_digest(digest))
}

pub fn is_digest(text: &str) -> bool {
    text.len() >= DIGEST_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
