//! Gives each checkout in a copied directory a `.git` that works in the sandbox and has no secrets.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use alibi_assets::Cache;
use alibi_assets::cache::{CacheEntry, CacheEntryKind, CacheKey};
use alibi_assets::erofs::{DriveContent, DriveEntry};
use alibi_git::{
    CopyOptions, CopyPlan, EntryContent, GitDirectory, HistoryCache, Repository, WorktreeFiles,
};
use alibi_schemas::credential::is_credential_path;
use alibi_schemas::error::format_error_chain;
use alibi_schemas::text::{escape_control_characters, unescape_bytes};
use alibi_schemas::{OmittedPath, WORKSPACE};

use super::scan::{
    CREDENTIAL_REASON, DirectoryScan, ScanFilter, build_omitted_path, compute_file_fingerprint,
    is_in_git,
};
use crate::error::Result;
use crate::request::Request;

/// Part of the cache key. Increment it when the set of secret objects or the entry format changes.
const RULES_VERSION: u32 = 1;
/// The entries of a bare repository that may contain secrets, besides those that its copy replaces.
const BARE_CONTENT_NAMES: [&str; 5] = ["lfs", "logs", "objects", "reftable", "rr-cache"];

/// A working tree or a bare repository in a copied directory.
pub struct GitCheckout {
    /// Relative to the copied directory.
    path: PathBuf,
    is_bare: bool,
    plan: CopyPlan,
    fingerprint: String,
}

impl GitCheckout {
    fn new(path: &Path, is_bare: bool, plan: CopyPlan) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.update(plan.compute_fingerprint().as_bytes());
        let fingerprint_file =
            |(path, metadata): (PathBuf, Metadata)| compute_file_fingerprint(&path, &metadata);
        let mut file_fingerprints: Vec<_> =
            plan.list_mutable_files().into_iter().map(fingerprint_file).collect();
        file_fingerprints.sort();
        hasher.update(format!("{path:?} {file_fingerprints:?}").as_bytes());
        Self { path: path.into(), is_bare, plan, fingerprint: hasher.finalize().to_string() }
    }

    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }
}

fn describe_failure(checkout_path: &Path, is_bare: bool, error: &alibi_git::Error) -> OmittedPath {
    let path = checkout_path.join(if is_bare { "objects" } else { ".git" });
    build_omitted_path(&path, &escape_control_characters(&error.to_string()))
}

/// Removes every `.git` from `scan` of the host's `directory`, and returns the checkouts that get
/// a new one. Only the workspace itself can be a subdirectory of a repository.
pub fn take_checkouts(
    scan: &mut DirectoryScan,
    directory: &Path,
    sandbox_path: &Path,
) -> Vec<GitCheckout> {
    if scan.filter == ScanFilter::Nothing {
        return Vec::new();
    }
    // Maps each repository's path to whether the repository is bare.
    let mut repositories = BTreeMap::new();
    for entry in scan.entries.extract_if(.., |entry| is_in_git(&entry.path)) {
        if let Some(path) = entry.path.parent().filter(|parent| !is_in_git(parent)) {
            repositories.insert((path.to_owned(), false), Repository::open(&directory.join(path)));
        }
    }
    for entry in scan.entries.iter().filter(|entry| entry.path.ends_with("objects")) {
        let path = entry.path.parent().unwrap_or(&entry.path);
        let bare_directory = directory.join(path);
        if bare_directory.join("HEAD").is_file() && bare_directory.join("refs").is_dir() {
            repositories.insert((path.to_owned(), true), Repository::open_bare(&bare_directory));
        }
    }
    if scan.filter == ScanFilter::Project
        && sandbox_path == WORKSPACE
        && !repositories.keys().any(|(path, _)| path.is_empty())
    {
        match Repository::discover(directory) {
            Err(alibi_git::Error::NotRepository(_)) => {}
            repository => {
                repositories.insert((PathBuf::new(), false), repository);
            }
        }
    }
    let mut checkouts = Vec::new();
    for ((path, is_bare), repository) in repositories {
        match repository.and_then(CopyPlan::new) {
            Ok(Some(plan)) => checkouts.push(GitCheckout::new(&path, is_bare, plan)),
            Ok(None) => {}
            Err(error) => {
                let objects_path = path.join("objects");
                scan.entries.retain(|entry| !(is_bare && entry.path.starts_with(&objects_path)));
                scan.omitted_paths.push(describe_failure(&path, is_bare, &error));
            }
        }
    }
    checkouts
}

/// A directory that has been copied without its `.git` directories.
pub struct CopiedDirectory<'a> {
    pub host_path: &'a Path,
    pub sandbox_path: &'a Path,
    pub owner: u32,
    /// Each file or directory that was not copied.
    pub absent_paths: Vec<OmittedPath>,
    /// The absolute paths in the sandbox of the files that the manifest copies as they are.
    pub allowed_paths: &'a [PathBuf],
    /// If true, none of the repository's data may remain in the cache.
    pub is_private: bool,
}

/// Builds `.git` directories. It must outlive the writing of the drive, which reads its cache entries.
pub struct RepositoryCopier<'a> {
    cache: &'a Cache,
    private_cache: Cache,
    entries: RefCell<Vec<CacheEntry<()>>>,
    /// False if the manifest gives the user a git configuration, which then takes precedence.
    has_identity: bool,
    /// The host's files from which the manifest's credentials are read.
    credential_files: Vec<PathBuf>,
}

struct PinningCache<'a> {
    cache: &'a Cache,
    entries: &'a RefCell<Vec<CacheEntry<()>>>,
}

impl HistoryCache for PinningCache<'_> {
    fn get_or_create(
        &self,
        name: &str,
        version: &str,
        create: &mut dyn FnMut(&Path) -> alibi_git::Result<()>,
    ) -> alibi_git::Result<PathBuf> {
        enum CreateError {
            Cache(io::Error),
            Git(alibi_git::Error),
        }
        impl From<io::Error> for CreateError {
            fn from(error: io::Error) -> Self {
                Self::Cache(error)
            }
        }
        let cache_key = CacheKey::new(CacheEntryKind::History, &name).with_version(&(
            version,
            RULES_VERSION,
            env!("CARGO_PKG_VERSION"),
        ));
        match self.cache.get_or_create(&cache_key, |path| create(path).map_err(CreateError::Git)) {
            Ok(entry) => Ok(self.entries.borrow_mut().push_mut(entry).directory.clone()),
            Err(CreateError::Git(error)) => Err(error),
            // The kind is erased, so that a permission error in the cache is not attributed to the repository.
            Err(CreateError::Cache(error)) => {
                Err(io::Error::other(format_error_chain(&error)).into())
            }
        }
    }
}

impl<'a> RepositoryCopier<'a> {
    /// `temporary_directory` must exist until the drive is written.
    pub fn new(
        cache: &'a Cache,
        request: &Request,
        credential_files: Vec<PathBuf>,
        temporary_directory: &Path,
    ) -> Self {
        let is_git_config = |key: &String| {
            [".gitconfig", ".config/git", ".config/git/config"].contains(&key.as_str())
        };
        let personal_paths =
            request.personal().into_iter().flat_map(|setup| setup.home_files.keys());
        Self {
            cache,
            private_cache: Cache::new(temporary_directory.join("history"), u64::MAX),
            entries: RefCell::default(),
            has_identity: !request
                .policy
                .manifest()
                .home
                .keys()
                .chain(personal_paths)
                .any(is_git_config),
            credential_files,
        }
    }

    /// Adds each checkout's git directory to `drive_entries`. The paths that they omit are added
    /// to `omitted_paths`, relative to `directory`.
    pub fn copy_repositories(
        &self,
        checkouts: &[GitCheckout],
        mut directory: CopiedDirectory<'_>,
        drive_entries: &mut Vec<DriveEntry>,
        omitted_paths: &mut Vec<OmittedPath>,
    ) -> Result<()> {
        // Bare repositories come first, since an outer checkout may track their files.
        let (bare_repositories, other_checkouts): (Vec<_>, Vec<_>) =
            checkouts.iter().partition(|checkout| checkout.is_bare);
        for checkout in bare_repositories.into_iter().chain(other_checkouts) {
            self.copy_repository(checkout, &mut directory, drive_entries, omitted_paths)?;
        }
        Ok(())
    }

    /// Copies one repository. A bare repository, which may be a test fixture, is modified only if
    /// it contains a secret.
    fn copy_repository(
        &self,
        checkout: &GitCheckout,
        directory: &mut CopiedDirectory<'_>,
        drive_entries: &mut Vec<DriveEntry>,
        omitted_paths: &mut Vec<OmittedPath>,
    ) -> Result<()> {
        let git_directory = match self.build_git_directory(checkout, directory) {
            Ok(git_directory) if checkout.is_bare && !git_directory.may_have_secrets => {
                return Ok(());
            }
            Ok(git_directory) => git_directory,
            // The error may be transient, and a drive without the repository would remain in the
            // cache.
            Err(error)
                if error
                    .io_error_kind()
                    .is_some_and(|kind| kind != io::ErrorKind::PermissionDenied) =>
            {
                return Err(error.into_io_error().into());
            }
            Err(error) => {
                omitted_paths.push(describe_failure(&checkout.path, checkout.is_bare, &error));
                GitDirectory::default()
            }
        };
        let relative_root = checkout.path.join(if checkout.is_bare { "" } else { ".git" });
        for path in &git_directory.scrubbed_paths {
            omitted_paths
                .push(build_omitted_path(&relative_root.join(path), OmittedPath::SCRUBBED));
        }
        let root = directory.sandbox_path.trim_prefix("/").join(relative_root);
        let mut entries = git_directory.entries;
        if checkout.is_bare {
            entries.remove(Path::new(""));
            // Otherwise `git commit -a` in an outer checkout would delete the replaced files.
            directory.absent_paths.push(build_omitted_path(&checkout.path, OmittedPath::SCRUBBED));
            drive_entries.retain(|entry| {
                let name = entry.path.strip_prefix(&root).ok().and_then(|path| path.iter().next());
                !name.is_some_and(|name| {
                    entries.contains_key(Path::new(name))
                        || BARE_CONTENT_NAMES.iter().any(|content_name| name == *content_name)
                })
            });
        }
        let modified_time = (git_directory.modified_seconds, 0);
        for (path, content) in entries {
            let (content, permissions) = match content {
                EntryContent::Directory => (DriveContent::Directory, 0o755),
                EntryContent::Bytes { bytes, is_executable } => {
                    (DriveContent::Bytes(bytes), if is_executable { 0o755 } else { 0o644 })
                }
                EntryContent::HostFile { path, size } => {
                    (DriveContent::HostFile(path, size), 0o444)
                }
            };
            let path: PathBuf = root.join(path).components().collect();
            let owner = directory.owner;
            drive_entries.push(DriveEntry {
                owner,
                modified_time,
                ..DriveEntry::new(path, content, permissions)
            });
        }
        Ok(())
    }

    fn build_git_directory(
        &self,
        checkout: &GitCheckout,
        directory: &CopiedDirectory<'_>,
    ) -> alibi_git::Result<GitDirectory> {
        let sandbox_directory = directory.sandbox_path.join(&checkout.path);
        let is_exempt =
            |path: &Path| directory.allowed_paths.contains(&sandbox_directory.join(path));
        let mut files =
            WorktreeFiles { omitted_paths: [].into(), secrets: [].into(), is_exempt: &is_exempt };
        for entry in &directory.absent_paths {
            let path = PathBuf::from(OsString::from_vec(unescape_bytes(&entry.path)));
            if let Ok(path) = path.strip_prefix(&checkout.path) {
                files.omitted_paths.insert(path.into());
                if entry.reason == CREDENTIAL_REASON || is_credential_path(&path.to_string_lossy())
                {
                    files.secrets.insert(path.into());
                }
            }
        }
        let host_directory = directory.host_path.join(&checkout.path);
        let declared_files =
            self.credential_files.iter().flat_map(|file| file.strip_prefix(&host_directory));
        files.secrets.extend(declared_files.map(PathBuf::from));

        let cache = if directory.is_private { &self.private_cache } else { self.cache };
        let options = CopyOptions {
            sandbox_directory: &sandbox_directory,
            has_identity: self.has_identity,
            files,
            cache: &PinningCache { cache, entries: &self.entries },
        };
        checkout.plan.build(&options)
    }
}
