//! Reads the mirrors, logins and CAs in the settings of the host's package managers, and configures
//! a sandbox's package managers for the approved mirrors.
//!
//! This crate runs no program and does no network I/O.

mod clients;
mod host;
mod os_release;

pub use clients::{ClientSettings, SandboxDescription, build_client_settings};
pub use host::{HostEnvironment, SettingsError};
