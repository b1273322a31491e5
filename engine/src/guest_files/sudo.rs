//! Puts the supervisor's `sudo` on the search path, and configures the environment that it passes on.

use std::io;

use alibi_schemas::wire::{GuestFile, SUDO_ENVIRONMENT_PATH, SUDO_PATH};

use super::adapter::ImageAdapter;

/// Both get a link. A package can replace the second one, but the first precedes it on `PATH`.
const LINK_DIRECTORIES: [&str; 2] = ["/usr/local/bin", "/usr/bin"];
/// dpkg fails unless these are on `PATH`.
const ADMINISTRATION_DIRECTORIES: [&str; 3] = ["/usr/local/sbin", "/usr/sbin", "/sbin"];

fn append_missing_directories(search_path: &mut String, directories: &[&str]) {
    for directory in directories {
        if !search_path.split(':').any(|entry| entry == *directory) {
            search_path.push(':');
            search_path.push_str(directory);
        }
    }
}

/// Must be called last, so that `sudo` passes on every variable of the run.
pub fn add_sudo(adapter: &mut ImageAdapter<'_>) -> io::Result<()> {
    for directory in LINK_DIRECTORIES {
        adapter.add_file(GuestFile::new_symlink(format!("{directory}/sudo"), SUDO_PATH))?;
    }
    let search_path = adapter.variables.entry("PATH".into()).or_default();
    append_missing_directories(search_path, &LINK_DIRECTORIES[..1]);
    let mut root_search_path = search_path.clone();
    append_missing_directories(&mut root_search_path, &ADMINISTRATION_DIRECTORIES);
    // The other values are not written to the drive, because they can come from the host.
    let names = Vec::from_iter(adapter.variables.keys().map(String::as_str)).join("\0");
    let configuration = format!("{names}\0PATH={root_search_path}");
    adapter.add_file(GuestFile::new(SUDO_ENVIRONMENT_PATH, configuration)).map(drop)
}
