//! Builds the image of a bundle on this machine. The bundle can name no file, image name, mirror or
//! credential of the host.

use std::io;
use std::path::Path;
use std::sync::Arc;

use alibi_assets::erofs::{DriveContent, DriveEntry, DriveReader};
use alibi_assets::{Image, ProgressCallback};
use alibi_image::ImageSource;
use alibi_policy::{Policy, format_mirror_tables};
use alibi_schemas::WORKSPACE;
use alibi_schemas::error::IoContext;
use alibi_schemas::manifest::MirrorConfig;
use toml::Table;

use crate::error::Result;
use crate::home::Home;
use crate::manifest::ManifestFile;
use crate::request::Request;
use crate::retest::format_entry;
use crate::run::build_image;

/// The keys that determine an image. Each stage has only its own hosts, and no credential.
const IMAGE_KEYS: [&str; 8] = [
    "version",
    "capabilities",
    "toolchain",
    "setup",
    "dependencies",
    "registries",
    "users",
    "limits",
];
const IMAGE_CAPABILITIES: [&str; 2] = ["shell", "filesystem"];
const MANIFEST_FILE: &str = ".alibi-rerun.toml";

/// Returns the source of the image that a plan calls `recorded_name`, if that is the base image.
/// Any other source needs `--image`: it is a path on the host, or its download can use the host's
/// registry or mirror logins and reach a loopback address.
pub fn find_portable_source(recorded_name: &str) -> Option<String> {
    let source = recorded_name.trim_end_matches(", set up").parse().ok()?;
    matches!(source, ImageSource::Base).then(|| source.to_string())
}

/// Returns the workspace's entries that the `[dependencies]` of `policy` read.
pub fn list_dependency_files(policy: &Policy, entries: &[DriveEntry]) -> Vec<std::path::PathBuf> {
    let files =
        entries.iter().filter(|entry| matches!(entry.content, DriveContent::FileRange { .. }));
    let paths = files.map(|entry| Path::new("/").join(&entry.path));
    // git would read the configuration of an extracted repository.
    let is_in_git = |path: &Path| path.iter().any(|name| name.eq_ignore_ascii_case(".git"));
    paths
        .filter(|path| path.starts_with(WORKSPACE) && !is_in_git(path))
        .filter(|path| policy.dependency_paths().is_input(path))
        .collect()
}

/// Applies the setup stages of `request`'s approved policy to `source`, on the same kind of machine.
/// `dependency_files` are read from `drive`.
pub fn build_bundle_image(
    home: &Home,
    request: &Request,
    source: String,
    (mut drive, dependency_files): (DriveReader, Vec<std::path::PathBuf>),
    progress: ProgressCallback<'_>,
) -> Result<Arc<Image>> {
    let directory = tempfile::tempdir().context("create a temporary directory")?;
    let path = directory.path().join(MANIFEST_FILE);
    let text = format_image_manifest(&request.policy);
    fs_err::write(&path, &text)?;
    // This adds the host's mirrors, before the directory has a file that could name others.
    let mirrors = ManifestFile::read(&path)?.policy.manifest().mirrors.clone();
    // Declared mirrors replace the host's, so no stage gets a login.
    fs_err::write(&path, text + &format_anonymous_mirrors(mirrors))?;
    let manifest = ManifestFile::read(&path)?;
    if !manifest.policy.stages().is_empty() {
        manifest.approve(&home.store, request.signing_key.as_deref())?;
    }
    for sandbox_path in dependency_files {
        let host_path = directory.path().join(sandbox_path.trim_prefix(WORKSPACE));
        let inode = drive.find_inode(sandbox_path.as_os_str().as_encoded_bytes())?;
        if let Some(inode) = inode.filter(|_| !host_path.exists()) {
            fs_err::create_dir_all(host_path.parent().unwrap_or(directory.path()))?;
            let mut file = fs_err::File::create_new(&host_path)?;
            io::copy(&mut drive.open_content(inode)?, &mut file)?;
            let permissions =
                std::os::unix::fs::PermissionsExt::from_mode(inode.mode & 0o755 | 0o600);
            file.set_permissions(permissions)?;
        }
    }
    let image_request = Request {
        image: Some(source),
        backend: request.backend,
        accelerator: request.accelerator,
        kernel: request.kernel.clone(),
        is_cold_boot: request.is_cold_boot,
        boot_timeout: request.boot_timeout,
        signing_key: request.signing_key.clone(),
        limits: request.limits,
        ..Request::under(manifest)
    };
    build_image(home, &image_request, progress)
}

fn format_anonymous_mirrors(mut mirrors: Vec<MirrorConfig>) -> String {
    for mirror in &mut mirrors {
        mirror.login = None;
        mirror.username = None;
    }
    format_mirror_tables(&mirrors)
}

fn format_image_manifest(policy: &Policy) -> String {
    let text = String::from_utf8_lossy(policy.bytes());
    let mut table: Table = text.trim_start_matches('\u{feff}').parse().unwrap_or_default();
    table.retain(|key, _| IMAGE_KEYS.contains(&key));
    table.insert("version".into(), i64::from(policy.manifest().version).into());
    table.insert("capabilities".into(), Vec::from(IMAGE_CAPABILITIES).into());
    table.iter().map(|(key, value)| format_entry(key, value) + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_cannot_name_an_image_on_the_host() {
        for name in ["dir:/home/user", "archive:image.tar, set up", "my-image", "/etc"] {
            assert_eq!(find_portable_source(name), None, "{name}");
        }
        assert_eq!(find_portable_source("base, set up").unwrap(), "base");
    }

    #[test]
    fn a_bundle_cannot_select_an_image_to_download() {
        for name in ["registry.test/private/image:1", "localhost:5000/image:1", "debian:git"] {
            assert_eq!(find_portable_source(name), None, "{name}");
        }
    }

    #[test]
    fn mirrors_are_added_without_logins() {
        let text = "version = 1\n\
            [[mirrors]]\nregistry = 'npm'\nurl = 'https://mirror.test/'\nlogin = 'token'\n";
        let policy = Policy::parse("alibi.toml", text.as_bytes()).unwrap();
        let tables = format_anonymous_mirrors(policy.manifest().mirrors.clone());
        let derived =
            Policy::parse("derived", format!("version = 1\n{tables}").as_bytes()).unwrap();
        assert!(derived.manifest().mirrors[0].login.is_none());
    }

    #[test]
    fn the_image_manifest_has_no_source_on_the_host() {
        let text = "version = 1\nimage = 'dir:root'\n[setup]\ncommands = ['true']\n\
            [env]\nA = { host = 'B' }\n[home]\nkeys = { copy = 'keys' }\n\
            [[mirrors]]\nregistry = 'npm'\nurl = 'https://mirror.test/'\nlogin = 'token'\n";
        let policy = Policy::parse("alibi.toml", text.as_bytes()).unwrap();
        let derived = Policy::parse("derived", format_image_manifest(&policy).as_bytes()).unwrap();
        let manifest = derived.manifest();
        assert_eq!((&*manifest.image, &manifest.setup), ("base", &policy.manifest().setup));
        assert!(manifest.env.is_empty() && manifest.home.is_empty());
        assert!(manifest.mirrors.is_empty() && manifest.credentials.is_empty());
    }
}
