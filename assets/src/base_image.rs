//! The built-in image: busybox and its C library, from Debian packages.
//!
//! It uses the dynamically linked busybox. The static one runs `rm`, `ls` and other applets inside
//! the shell process, so they would produce no exec events.

use std::path::{Path, PathBuf};
use std::process::Command;

use fs_err as fs;

use crate::cache::{Cache, CacheEntryKind, CacheKey};
use crate::command::capture_stdout;
use crate::debian::{DEFAULT_SUITE, DebianArchive};
use crate::erofs::{DriveContent, DriveEntry};
use crate::error::Result;
use crate::image::{EnvironmentVariables, Image, Provenance};
use crate::progress::ProgressCallback;

const USER_NAME: &str = "agent";
const USER_ID: u32 = 1000;
const HOME_DIRECTORY: &str = "/home/agent";

const LIBRARY_DIRECTORY: &str = "lib/x86_64-linux-gnu";
const DYNAMIC_LOADER: &str = "ld-linux-x86-64.so.2";
const LIBRARIES: [&str; 8] = [
    DYNAMIC_LOADER,
    "libc.so.6",
    "libresolv.so.2",
    // Programs in the workspace may need the following libraries; busybox does not.
    "libdl.so.2",
    "libm.so.6",
    "libpthread.so.0",
    "librt.so.1",
    "libutil.so.1",
];
/// Part of the cache key. Increment it when the content of the image changes.
const FORMAT_VERSION: u32 = 5;
/// libc-bin provides the locale, and a static ldconfig. The host's ldconfig may search other directories.
const PACKAGES: [&str; 3] = ["libc-bin", "busybox", "libc6"];

impl Image {
    /// Returns the built-in image, and builds it on a cache miss.
    pub fn get_base(cache: &Cache, progress: ProgressCallback<'_>) -> Result<Self> {
        Self::get_or_create(cache, &make_key(), make_provenance(), |work_directory| {
            let archive = DebianArchive::from_environment()?;
            let suite = archive.open_suite(DEFAULT_SUITE, progress)?;
            let packages = PACKAGES.map(str::to_owned);
            let package_root = suite.unpack_packages(&packages, work_directory, progress)?;
            let mut entries = list_static_entries();
            entries.extend(list_busybox_entries(&package_root)?);
            entries.extend(list_library_entries(&package_root)?);
            entries.extend(list_locale_entries(&package_root)?);
            Ok((entries, EnvironmentVariables::new()))
        })
    }

    pub fn is_base_cached(cache: &Cache) -> bool {
        Self::get_cached(cache, &make_key(), make_provenance()).is_some()
    }
}

fn make_key() -> CacheKey {
    CacheKey::new(CacheEntryKind::Image, &(Image::BASE_NAME, FORMAT_VERSION))
}

fn make_provenance() -> Provenance {
    Provenance { source: Image::BASE_NAME.into(), digest: None }
}

fn make_symlink(path: &str, target: &str) -> DriveEntry {
    DriveEntry::new(path, DriveContent::Symlink(target.into()), 0o777)
}

fn read_content(path: &Path) -> Result<DriveContent> {
    Ok(DriveContent::Bytes(fs::read(path)?))
}

/// Returns the directories, symlinks and configuration files, which do not depend on any package.
fn list_static_entries() -> Vec<DriveEntry> {
    let make_directory = |path| DriveEntry::new(path, DriveContent::Directory, 0o755);
    let make_file =
        |path: &str, text: String| DriveEntry::new(path, DriveContent::Bytes(text.into()), 0o644);
    let passwd = format!(
        "root:x:0:0::/:/bin/sh\n{USER_NAME}:x:{USER_ID}:{USER_ID}::{HOME_DIRECTORY}:/bin/sh\n"
    );
    let loader_path = format!("/{LIBRARY_DIRECTORY}/{DYNAMIC_LOADER}");

    let directories = ["bin", "etc", "home", "lib", LIBRARY_DIRECTORY, "lib64", "usr", "var"];
    let mut entries = Vec::from(directories.map(make_directory));
    entries.extend(Image::list_required_entries());
    entries.extend([
        DriveEntry { owner: USER_ID, ..make_directory(HOME_DIRECTORY.trim_start_matches('/')) },
        make_symlink("sbin", "bin"),
        make_symlink("usr/bin", "../bin"),
        make_symlink("usr/sbin", "../bin"),
        make_symlink("usr/lib", "../lib"),
        make_symlink(&format!("lib64/{DYNAMIC_LOADER}"), &loader_path),
        make_file("etc/passwd", passwd),
        make_file("etc/group", format!("root:x:0:\n{USER_NAME}:x:{USER_ID}:\n")),
        make_file("etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".into()),
    ]);
    entries
}

/// Returns the busybox binary, and a symlink for each applet.
fn list_busybox_entries(package_root: &Path) -> Result<Vec<DriveEntry>> {
    let busybox_path = package_root.join("usr/bin/busybox");
    let library_directory = package_root.join("usr").join(LIBRARY_DIRECTORY);
    let mut command = Command::new(library_directory.join(DYNAMIC_LOADER));
    command.arg("--library-path").arg(&library_directory).arg(&busybox_path).arg("--list");
    let applets = capture_stdout(&mut command)?;

    let mut entries = vec![DriveEntry::new("bin/busybox", read_content(&busybox_path)?, 0o755)];
    for applet in applets.lines().filter(|applet| *applet != "busybox") {
        entries.push(make_symlink(&format!("bin/{applet}"), "busybox"));
    }
    Ok(entries)
}

/// Returns the `C.UTF-8` locale, which glibc loads from files.
fn list_locale_entries(package_root: &Path) -> Result<Vec<DriveEntry>> {
    let mut entries = vec![DriveEntry::new("lib/locale", DriveContent::Directory, 0o755)];
    let mut pending_paths = vec![PathBuf::from("lib/locale/C.utf8")];
    while let Some(path) = pending_paths.pop() {
        let source_path = package_root.join("usr").join(&path);
        if source_path.is_dir() {
            for child in fs::read_dir(&source_path)? {
                pending_paths.push(path.join(child?.file_name()));
            }
            entries.push(DriveEntry::new(path, DriveContent::Directory, 0o755));
        } else {
            entries.push(DriveEntry::new(path, read_content(&source_path)?, 0o644));
        }
    }
    Ok(entries)
}

/// Returns the shared libraries and `ld.so.cache`. Without that file, the loader's search would add
/// about a dozen failed opens to the timeline for each exec.
fn list_library_entries(package_root: &Path) -> Result<Vec<DriveEntry>> {
    let staging_root = package_root.join("staged");
    for directory in ["etc", LIBRARY_DIRECTORY] {
        fs::create_dir_all(staging_root.join(directory))?;
    }
    let mut entries = Vec::new();
    for library in LIBRARIES {
        let path = Path::new(LIBRARY_DIRECTORY).join(library);
        let source_path = package_root.join("usr").join(&path);
        fs::copy(&source_path, staging_root.join(&path))?;
        entries.push(DriveEntry::new(path, read_content(&source_path)?, 0o755));
    }
    let mut ldconfig = Command::new(package_root.join("usr/sbin/ldconfig"));
    capture_stdout(ldconfig.args(["-X", "-i", "-r"]).arg(&staging_root))?;
    let loader_cache = read_content(&staging_root.join("etc/ld.so.cache"))?;
    entries.push(DriveEntry::new("etc/ld.so.cache", loader_cache, 0o644));
    Ok(entries)
}
