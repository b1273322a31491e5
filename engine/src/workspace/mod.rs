//! Copies the workspace and the user's home directory to a read-only drive, without ignored files
//! and without credentials.

mod dependencies;
mod drive;
mod entries;
mod git;
mod host_index;
mod ignore_files;
mod parts;
mod previous_drive;
mod repositories;
mod scan;
mod secrets;
mod source_index;

pub use drive::WorkspaceDrive;
pub use git::build_git_command;
pub use host_index::{HostEdit, HostEditKind, HostFile, HostIndex};
pub use parts::{check_image_directory, hash_dependency_files};
pub use secrets::is_screened;
