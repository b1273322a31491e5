//! Resolves each entry of a manifest's workspace and home directory to its source on the host.

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use alibi_gateway::resolve_login_path;
use alibi_policy::resolve_source;
use alibi_schemas::WORKSPACE;
use alibi_schemas::manifest::{AnchoredPath, CredentialSource, EntrySource};
use alibi_secrets::{ScreeningResult, is_configuration, screen_file};

use super::dependencies::filter_dependency_paths;
use super::git::GitRevision;
use super::repositories::{GitCheckout, take_checkouts};
use super::scan::{CREDENTIAL_REASON, DirectoryScan, ScanFilter, compute_file_fingerprint};
use super::secrets::add_allowed_files;
use crate::error::{Error, Result};
use crate::home::Home;
use crate::request::Request;

/// One entry of the manifest, with its source.
pub struct WorkspacePart {
    pub sandbox_path: PathBuf,
    pub source: PartSource,
    /// The repositories in a [`PartSource::Directory`].
    pub checkouts: Vec<GitCheckout>,
}

pub enum PartSource {
    Directory(PathBuf, DirectoryScan),
    File(PathBuf, Metadata),
    Revision(GitRevision),
    Inline { content: Vec<u8>, is_executable: bool },
    EmptyDirectory,
}

impl WorkspacePart {
    fn contains_host_file(&self, host_path: &Path) -> bool {
        match &self.source {
            PartSource::Directory(directory, scan) => host_path
                .strip_prefix(directory)
                .is_ok_and(|path| scan.entries.iter().any(|entry| entry.path == path)),
            PartSource::File(path, _) => path == host_path,
            _ => false,
        }
    }

    /// Two parts have equal fingerprints only if they have equal content.
    pub fn compute_fingerprint(&self) -> String {
        let source = match &self.source {
            PartSource::Directory(path, scan) => {
                format!("{path:?} {:?}", scan.compute_fingerprint())
            }
            PartSource::File(path, metadata) => {
                format!("{path:?} {:?}", compute_file_fingerprint(path, metadata))
            }
            PartSource::Revision(revision) => revision.format_fingerprint(),
            PartSource::Inline { content, is_executable } => {
                format!("{} {is_executable}", blake3::hash(content))
            }
            PartSource::EmptyDirectory => String::new(),
        };
        let checkouts: Vec<_> = self.checkouts.iter().map(GitCheckout::fingerprint).collect();
        format!("{:?} {source} {checkouts:?}", self.sandbox_path)
    }
}

struct SourceResolver<'a> {
    request: &'a Request,
    /// The store and the cache, which are never copied.
    alibi_directories: Vec<PathBuf>,
}

impl SourceResolver<'_> {
    fn resolve_entry(&self, source: &EntrySource) -> Result<PartSource> {
        let base_directory = &self.request.workspace;
        match source {
            EntrySource::Copy(path) => {
                self.scan_host_path(resolve_source(base_directory, path)?, ScanFilter::Project)
            }
            EntrySource::Git { repository, reference } => {
                let repository = resolve_source(base_directory, repository)?;
                GitRevision::resolve(repository, reference).map(PartSource::Revision)
            }
            EntrySource::Text { text, executable } => {
                Ok(PartSource::Inline { content: text.clone().into(), is_executable: *executable })
            }
            EntrySource::Dir => Ok(PartSource::EmptyDirectory),
            EntrySource::Mount(_) if self.request.omits_mounts => Ok(PartSource::EmptyDirectory),
            EntrySource::Mount(name) => {
                let host_path = self
                    .request
                    .mounts
                    .get(name)
                    .ok_or_else(|| Error::MountNotBound(name.clone()))?;
                self.scan_host_path(fs_err::canonicalize(host_path)?, ScanFilter::Credentials)
            }
        }
    }

    fn scan_host_path(&self, path: PathBuf, filter: ScanFilter) -> Result<PartSource> {
        let metadata = fs_err::metadata(&path)?;
        if metadata.is_dir() {
            let scan =
                DirectoryScan::from_directory(&path, filter, self.alibi_directories.clone())?;
            Ok(PartSource::Directory(path, scan))
        } else if metadata.is_file() {
            Ok(PartSource::File(path, metadata))
        } else {
            Err(Error::NotCopied { path, reason: "is not a file or a directory" })
        }
    }
}

/// Returns the parts of `request`. Each directory precedes its descendants.
pub fn resolve_parts(home: &Home, request: &Request) -> Result<Vec<WorkspacePart>> {
    let manifest = request.policy.manifest();
    let user_home = &request.policy.user().home;
    for name in request.mounts.keys() {
        let source = EntrySource::Mount(name.clone());
        if !manifest.workspace.values().any(|entry| entry.content == source) {
            return Err(Error::MountNotDeclared(name.clone()));
        }
    }
    let alibi_directories =
        [home.store.root(), home.cache.root()].into_iter().flat_map(fs_err::canonicalize).collect();
    let resolver = SourceResolver { request, alibi_directories };

    let mut parts = Vec::new();
    let mut add_part = |sandbox_path: &Path, source| {
        let sandbox_path = sandbox_path.components().collect();
        parts.push(WorkspacePart { sandbox_path, source, checkouts: Vec::new() });
    };
    for (key, entry) in &manifest.workspace {
        add_part(&Path::new(WORKSPACE).join(key), resolver.resolve_entry(&entry.content)?);
    }
    for (key, entry) in &manifest.home {
        add_part(&Path::new(user_home).join(key), resolver.resolve_entry(&entry.content)?);
    }
    if let Some(skills) = &manifest.skills {
        let source = resolver.resolve_entry(&EntrySource::Copy(skills.copy.clone()))?;
        add_part(skills.path.resolve_in(user_home, WORKSPACE).as_ref(), source);
    }
    if let Some(paths) = request.resolve_memory_paths(&home.store) {
        let source = if paths.host_path.exists() {
            resolver.scan_host_path(paths.host_path, ScanFilter::Nothing)?
        } else {
            PartSource::EmptyDirectory
        };
        add_part(paths.sandbox_path.as_ref(), source);
    }
    // The sort below is stable, so each of these replaces the manifest's part at its path.
    for (path, file) in request.personal().into_iter().flat_map(|setup| &setup.home_files) {
        let source =
            PartSource::Inline { content: file.content.clone(), is_executable: file.is_executable };
        add_part(&Path::new(user_home).join(path), source);
    }

    let allowed_paths = request.policy.list_allowed_secrets();
    for part in &mut parts {
        if let PartSource::Directory(directory, scan) = &mut part.source {
            filter_dependency_paths(&request.policy, &part.sandbox_path, scan);
            add_allowed_files(scan, directory, &part.sandbox_path, &allowed_paths)?;
            part.checkouts = take_checkouts(scan, directory, &part.sandbox_path);
        }
    }
    for path in list_credential_files(request) {
        if parts.iter().any(|part| part.contains_host_file(&path)) {
            return Err(Error::CredentialSourceInWorkspace(path));
        }
    }
    parts.sort_by(|left, right| left.sandbox_path.cmp(&right.sandbox_path));
    Ok(parts)
}

/// Returns a hash of the names and the content of the files that the stage `request` can read.
pub fn hash_dependency_files(home: &Home, request: &Request) -> Result<blake3::Hash> {
    let mut hasher = blake3::Hasher::new();
    for part in resolve_parts(home, request)? {
        let PartSource::Directory(directory, mut scan) = part.source else { continue };
        scan.entries.sort_by(|left, right| left.path.cmp(&right.path));
        for entry in scan.entries.iter().filter(|entry| !entry.metadata.is_dir()) {
            let path = directory.join(&entry.path);
            let content = if entry.metadata.is_symlink() {
                format!("{:?}", fs_err::read_link(path)?)
            } else {
                blake3::Hasher::new()
                    .update_reader(fs_err::File::open(path)?)?
                    .finalize()
                    .to_string()
            };
            hasher.update(format!("{:?} {content}\n", entry.path).as_bytes());
        }
    }
    Ok(hasher.finalize())
}

/// Yields the canonical path of each existing file that is the source of a credential.
pub fn list_credential_files(request: &Request) -> impl Iterator<Item = PathBuf> {
    let credentials = request.policy.manifest().credentials.values();
    let paths = credentials.filter_map(|credential| match &credential.source {
        CredentialSource::File(AnchoredPath::Home(path)) => {
            Some(std::env::home_dir()?.join(path.as_str()))
        }
        CredentialSource::File(AnchoredPath::Relative(path)) => {
            Some(request.workspace.join(path.as_str()))
        }
        CredentialSource::Login { agent, file } => resolve_login_path(*agent, file.as_ref()),
        _ => None,
    });
    paths.flat_map(|path| path.canonicalize())
}

/// Returns an error if `directory` contains a credential. A directory that a manifest uses as its
/// image is copied without filtering.
pub fn check_image_directory(request: &Request, directory: &Path) -> Result<()> {
    let scan = DirectoryScan::from_directory(directory, ScanFilter::Credentials, Vec::new())?;
    if let Some(entry) = scan.omitted_paths.iter().find(|entry| entry.reason == CREDENTIAL_REASON) {
        return Err(Error::ImageContainsSecret(directory.join(&entry.path)));
    }
    for entry in &scan.entries {
        if entry.metadata.is_file()
            && is_configuration(&entry.path)
            && let path = directory.join(&entry.path)
            && screen_file(&path, &alibi_input::read_file(&path, alibi_input::MAX_CONFIG_BYTES)?)
                != ScreeningResult::Copied
        {
            return Err(Error::ImageContainsSecret(path));
        }
    }
    match list_credential_files(request).find(|path| path.starts_with(directory)) {
        Some(path) => Err(Error::ImageContainsSecret(path)),
        None => Ok(()),
    }
}
