//! Configures the sandbox's package managers for the manifest's registries.

use std::io;

use alibi_assets::EnvironmentVariables;
use alibi_policy::Policy;
use alibi_registries::{SandboxDescription, build_client_settings};
use alibi_schemas::wire::GuestFile;

use crate::recording::BaseFiles;

/// Adds the package managers' variables to `variables`, unless the manifest sets them. Returns
/// their configuration files.
pub(crate) fn configure_package_managers(
    policy: &Policy,
    image_environment: &EnvironmentVariables,
    variables: &mut EnvironmentVariables,
    base_files: &mut BaseFiles,
) -> io::Result<Vec<GuestFile>> {
    let os_release = base_files.read_file(b"/usr/lib/os-release")?.unwrap_or_default();
    let sandbox =
        SandboxDescription { variables, os_release: &String::from_utf8_lossy(&os_release) };
    let mut settings = build_client_settings(policy, &sandbox);
    for (name, value) in settings.variables {
        variables.entry(name).or_insert(value);
    }
    // Debian's /etc/profile resets `PATH`, and some agents run their commands in a login shell.
    if !policy.stages().is_empty()
        && base_files.find_inode(b"/etc/profile.d")?.is_some_and(|inode| inode.is_directory())
        && let Some(path) = variables.get("PATH").or(image_environment.get("PATH"))
    {
        let script = format!("export PATH='{}'\n", path.replace('\'', r"'\''"));
        settings.files.insert("/etc/profile.d/alibi-path.sh".into(), script);
    }
    Ok(settings.files.into_iter().map(|(path, text)| GuestFile::new(&path, text)).collect())
}
