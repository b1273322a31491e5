//! The cache of files that a sandbox boots from, and the code that builds them: the EROFS writer,
//! the Debian mirror client and the runner for host tools. This crate never starts a VM.

mod base_image;
pub mod cache;
mod command;
pub mod debian;
mod directory_lock;
pub mod erofs;
mod error;
mod host_tool;
mod image;
mod progress;

pub use cache::Cache;
pub use command::{capture_stdout, capture_stdout_with_timeout};
pub use directory_lock::try_lock_directory;
pub use error::AssetError;
pub use host_tool::HostTool;
pub use image::{EnvironmentVariables, Image, Provenance};
pub use progress::{ProgressCallback, ProgressStep};
