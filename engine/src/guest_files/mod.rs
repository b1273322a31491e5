//! The files and variables that adapt an arbitrary image to a run, so that its programs need no
//! configuration: trust in the run's CA, the locale, the time zone and `sudo`.

mod adapter;
mod image_paths;
mod java_keystore;
mod nss_database;
mod sudo;
mod time_zone;
mod trust;

use std::io;

use alibi_schemas::manifest::Capability;
use alibi_schemas::wire::{GuestFile, SpawnRequest};

use self::adapter::ImageAdapter;
use crate::recording::BaseFiles;
use crate::request::Request;

pub use trust::CA_BUNDLE_PATH;

/// Returns `files` and the additional files, and adds the variables that `spawn` does not have yet.
/// `ca_certificate` is the gateway's, in PEM.
pub fn adapt_image(
    request: &Request,
    ca_certificate: Option<&str>,
    base_files: &mut BaseFiles,
    files: Vec<GuestFile>,
    spawn: &mut SpawnRequest,
) -> io::Result<Vec<GuestFile>> {
    let mut adapter = ImageAdapter {
        policy: &request.policy,
        base_files,
        setup_directories: request.setup_directories(),
        files: Vec::new(),
        variables: std::mem::take(&mut spawn.env).into_iter().collect(),
    };
    for file in files {
        adapter.add_file(file)?;
    }
    // glibc, musl and every distribution provide this locale without a language pack.
    adapter.variables.entry("LANG".into()).or_insert_with(|| "C.UTF-8".into());
    time_zone::add_time_zone(&mut adapter, &time_zone::HostZones::from_environment())?;
    if let Some(ca_certificate) = ca_certificate {
        trust::add_trust_stores(&mut adapter, ca_certificate)?;
    }
    if request.policy.manifest().has_capability(Capability::Sudo) {
        sudo::add_sudo(&mut adapter)?;
    }
    spawn.env = adapter.variables.into_iter().collect();
    Ok(adapter.files)
}
