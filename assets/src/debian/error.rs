/// A failure to download or verify a file from a Debian mirror.
#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("{variable} is invalid: {reason}")]
    InvalidSetting { variable: &'static str, reason: String },
    #[error("cannot download {url}: {reason}")]
    Download { url: String, reason: String },
    #[error("{url} has no valid signature from a trusted Debian archive key")]
    Signature { url: String },
    #[error("{url} expired on {valid_until}")]
    Expired { url: String, valid_until: String },
    #[error("{url} does not match its signed SHA-256 hash")]
    HashMismatch { url: String },
    #[error("{url} is invalid: {reason}")]
    InvalidIndex { url: String, reason: String },
    #[error("the Debian suite {suite} has no package {package}")]
    MissingPackage { suite: String, package: String },
}

impl ArchiveError {
    /// The suggested fix.
    pub fn hint(&self) -> &'static str {
        match self {
            Self::InvalidSetting { .. } => "correct or unset that variable",
            Self::Download { .. } => {
                "check the network, http_proxy and the suite's name, or set ALIBI_DEBIAN_MIRROR and ALIBI_DEBIAN_SECURITY_MIRROR"
            }
            Self::Signature { .. } => {
                "use another mirror or upgrade alibi; if your mirror has its own key, set ALIBI_DEBIAN_KEYRING to that key's file"
            }
            Self::Expired { .. } => {
                "check this machine's clock; for a snapshot mirror, set ALIBI_DEBIAN_ALLOW_EXPIRED=1"
            }
            Self::HashMismatch { .. } | Self::InvalidIndex { .. } => {
                "try again in case the mirror is being updated, or set ALIBI_DEBIAN_MIRROR to another mirror"
            }
            Self::MissingPackage { .. } => "use another suite, such as --kernel debian:trixie",
        }
    }
}
