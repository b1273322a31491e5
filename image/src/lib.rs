//! Builds a cached drive from a registry image, an archive, a directory or a list of packages.
//! It does not need root, and never extracts an archive entry to the host's filesystem.
//!
//! All functions block, so they must not be called from an async task.

mod archive;
mod build;
mod digest;
mod directory;
mod error;
mod layer;
mod layer_entry;
mod limits;
mod manifest;
mod names;
mod oci;
mod registry;
mod save;
mod source;
mod spool;
mod tree;

pub use alibi_assets::EnvironmentVariables;
pub use build::{get_image, get_or_build_setup_image, refresh_image};
pub use error::{AssetError, Error, ImageBuildError, Result};
pub use names::ImageNames;
pub use save::{build_layer_path, write_image_manifest};
pub use source::ImageSource;
