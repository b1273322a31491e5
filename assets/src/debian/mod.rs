//! Debian packages: a verifying mirror client, and root filesystems from mmdebstrap.

mod apt;
mod archive;
mod bootstrap;
mod error;
mod index;
mod mirror;
mod release;
#[cfg(test)]
mod tests;
mod version;

pub use archive::{DEFAULT_SUITE, DebianArchive, DebianSuite};
pub use bootstrap::bootstrap_root_filesystem;
pub use error::ArchiveError;
