//! Finds the edits that were made on the host since the workspace was copied or last synced.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use alibi_assets::erofs::DriveContent;
use alibi_recorder::MAX_CONTENT_BYTES;
use alibi_results::FileVersion;
use alibi_schemas::WORKSPACE;
use alibi_schemas::credential::is_credential_path;
use alibi_schemas::manifest::EntrySource;
use alibi_secrets::is_configuration;

use super::entries::read_content;
use super::parts::{WorkspacePart, resolve_parts};
use super::scan::{CREDENTIAL_REASON, ScanFilter, UNREADABLE_REASON, is_in_git};
use super::secrets::SecretScreener;
use super::source_index::{FileStamp, IndexEntry, SourceIndex};
use crate::error::Result;
use crate::home::Home;
use crate::recording::{BaseFiles, to_git_mode};
use crate::request::Request;

const TOO_LARGE_REASON: &str = "is over 256 MiB";

/// In the order in which edits are applied, so that a file can replace a directory and the reverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostEditKind {
    RemoveFile,
    RemoveDirectory,
    CreateDirectory,
    /// The file or link is new, or may have changed.
    WriteFile,
}

pub struct HostEdit {
    pub kind: HostEditKind,
    pub sandbox_path: PathBuf,
    /// Whether permission bits other than the executable ones have changed.
    pub has_new_permissions: bool,
    source_index: usize,
    entry_index: usize,
}

impl HostEdit {
    pub fn sandbox_path_bytes(&self) -> &[u8] {
        self.sandbox_path.as_os_str().as_encoded_bytes()
    }
}

/// A file or link on the host, as a sandbox may see it.
pub struct HostFile {
    pub version: FileVersion,
    pub permissions: u32,
    /// What was masked or removed, if `version` differs from the host's content.
    pub modification_reason: Option<&'static str>,
}

/// Covers the manifest's `copy` entries in the workspace.
pub struct HostIndex {
    home: Home,
    request: Request,
    /// `None` until the first sync, if the run did not start from a scan of the host.
    sources: Option<Vec<SourceIndex>>,
}

/// Avoids the trailing `/` that `Path::join` adds for an empty `path`.
fn join_relative(root: &Path, path: &Path) -> PathBuf {
    if path.is_empty() { root.into() } else { root.join(path) }
}

/// Indexes the copied entries among `parts`, which were scanned after `scan_time`.
pub(super) fn index_parts(
    request: &Request,
    parts: &[WorkspacePart],
    scan_time: SystemTime,
) -> Vec<SourceIndex> {
    let mut sources = Vec::new();
    for (key, entry) in &request.policy.manifest().workspace {
        let sandbox_path = Path::new(WORKSPACE).join(key);
        if matches!(entry.content, EntrySource::Copy(_))
            && let Some(index) = parts.iter().position(|part| part.sandbox_path == sandbox_path)
        {
            sources.extend(SourceIndex::from_part(parts, index, scan_time));
        }
    }
    sources
}

impl HostIndex {
    /// `sources` describes the files that the run's inputs drive was written from.
    pub fn new(home: &Home, request: &Request, sources: Option<Vec<SourceIndex>>) -> Self {
        let mut request =
            Request { omits_mounts: true, parent: None, kept_state: None, ..request.clone() };
        request.mounts.clear();
        Self { home: home.clone(), request, sources }
    }

    fn scan_sources(&self) -> Result<Vec<SourceIndex>> {
        let scan_time = SystemTime::now();
        Ok(index_parts(&self.request, &resolve_parts(&self.home, &self.request)?, scan_time))
    }

    /// Returns the edits that have not been confirmed, in the order in which to apply them.
    /// `applied_paths` are the sandbox paths of the files that a live apply has written to the host.
    #[tracing::instrument(skip_all)]
    pub fn list_edits(
        &mut self,
        base_files: &mut BaseFiles,
        applied_paths: &[PathBuf],
    ) -> Result<Vec<HostEdit>> {
        let mut is_current = self.sources.is_some();
        for source in self.sources.iter_mut().flatten() {
            source.entries.retain(|entry| entry.synced_stamp.or(entry.host_stamp).is_some());
            is_current &= source.refresh_stamps(&self.request.policy)?;
        }
        if !is_current {
            self.rescan_sources(base_files)?;
        }
        let mut edits = Vec::new();
        for (source_index, source) in self.sources.iter_mut().flatten().enumerate() {
            source.add_deleted_files(applied_paths);
            for (entry_index, entry) in source.entries.iter_mut().enumerate() {
                if entry.host_stamp == entry.synced_stamp {
                    continue;
                }
                let has_new_permissions = (entry.synced_stamp.zip(entry.host_stamp))
                    .is_some_and(|(old, new)| (old.mode ^ new.mode) & 0o666 != 0);
                let sandbox_path = join_relative(&source.sandbox_path, &entry.path);
                let kinds = list_edit_kinds(entry);
                if kinds.is_empty() {
                    entry.confirm();
                }
                for &kind in kinds {
                    let sandbox_path = sandbox_path.clone();
                    edits.push(HostEdit {
                        kind,
                        sandbox_path,
                        has_new_permissions,
                        source_index,
                        entry_index,
                    });
                }
            }
        }
        edits.sort_by_cached_key(|edit| {
            let depth = edit.sandbox_path.components().count() as isize;
            (edit.kind, if edit.kind == HostEditKind::RemoveDirectory { -depth } else { 0 })
        });
        Ok(edits)
    }

    fn rescan_sources(&mut self, base_files: &mut BaseFiles) -> Result<()> {
        tracing::debug!("scanning the host's directories");
        let scanned_sources = self.scan_sources()?;
        let mut sources = match self.sources.take() {
            Some(sources) => sources,
            None => self.index_base_files(base_files)?,
        };
        for (source, scanned_source) in sources.iter_mut().zip(scanned_sources) {
            source.merge_scan(scanned_source);
        }
        self.sources = Some(sources);
        Ok(())
    }

    /// Builds an index of the inputs drive, in which every file counts as possibly edited.
    fn index_base_files(&self, base_files: &mut BaseFiles) -> Result<Vec<SourceIndex>> {
        let mut sources = self.scan_sources()?;
        let drive = base_files.inputs_drive();
        for source in &mut sources {
            source.entries.clear();
            let mut pending_paths = vec![PathBuf::new()];
            while let Some(path) = pending_paths.pop() {
                let sandbox_path = join_relative(&source.sandbox_path, &path);
                if let Some(inode) =
                    drive.find_inode(sandbox_path.as_os_str().as_encoded_bytes())?
                    && !is_in_git(&path)
                    && !source.is_excluded(&path)
                {
                    if inode.is_directory() {
                        let to_child_path = |name: &Vec<u8>| path.join(to_os_str(name));
                        pending_paths.extend(drive.list_names(inode)?.map(to_child_path));
                    }
                    source
                        .entries
                        .push(IndexEntry::from_synced(path, FileStamp::from_mode(inode.mode)));
                }
            }
        }
        Ok(sources)
    }

    /// Records that the sandbox has `edit`, so that it is not listed again.
    pub fn confirm_edit(&mut self, edit: &HostEdit) {
        let Some(sources) = &mut self.sources else { return };
        let entry = &mut sources[edit.source_index].entries[edit.entry_index];
        match edit.kind {
            // The entry's new type, if it has one, is a later edit.
            HostEditKind::RemoveFile | HostEditKind::RemoveDirectory => entry.synced_stamp = None,
            HostEditKind::CreateDirectory | HostEditKind::WriteFile => {
                // A conflict has prevented the removal of the entry's old type.
                if list_edit_kinds(entry).len() < 2 {
                    entry.confirm();
                }
            }
        }
    }

    pub fn find_host_path(&self, edit: &HostEdit) -> Option<PathBuf> {
        let source = &self.sources.as_ref()?[edit.source_index];
        Some(join_relative(&source.host_path, &source.entries[edit.entry_index].path))
    }

    /// Reads and screens the file of `edit`. The error is the reason why it is excluded.
    pub fn read_file(&self, edit: &HostEdit) -> Result<HostFile, &'static str> {
        let source = &self.sources.as_ref().ok_or(UNREADABLE_REASON)?[edit.source_index];
        let path = &source.entries[edit.entry_index].path;
        let host_path = join_relative(&source.host_path, path);
        let metadata = fs::symlink_metadata(&host_path).or(Err(UNREADABLE_REASON))?;
        if !metadata.is_file() && !metadata.is_symlink() {
            return Err(UNREADABLE_REASON);
        } else if metadata.len() > MAX_CONTENT_BYTES {
            return Err(TOO_LARGE_REASON);
        }
        let allowed_paths = self.request.policy.list_allowed_secrets();
        let is_allowed = allowed_paths.contains(&edit.sandbox_path);
        if !is_allowed && is_credential_path(&host_path.to_string_lossy()) {
            return Err(CREDENTIAL_REASON);
        }
        let rule_path = match path.is_empty() {
            false => path,
            true if is_configuration(&edit.sandbox_path) => &edit.sandbox_path,
            true => &host_path,
        };
        let directory = tempfile::tempdir().or(Err(UNREADABLE_REASON))?;
        let screener = SecretScreener::new(allowed_paths, directory.path());
        // The copy is screened, so that a concurrent edit cannot add a secret after the screening.
        let mut screened_path = host_path.clone();
        if metadata.is_file() {
            screened_path = directory.path().join("content");
            let bytes = alibi_input::read_file(&host_path, MAX_CONTENT_BYTES);
            bytes.and_then(|bytes| fs::write(&screened_path, bytes)).or(Err(UNREADABLE_REASON))?;
        }
        let screened_metadata = fs::symlink_metadata(&screened_path).or(Err(UNREADABLE_REASON))?;
        let filter = if is_allowed { ScanFilter::Nothing } else { ScanFilter::Project };
        let (content, modification_reason) =
            read_content(&screener, &screened_path, rule_path, &screened_metadata, filter)?;
        let content = match content {
            DriveContent::Bytes(bytes) => bytes,
            DriveContent::HostFile(path, _) => fs::read(path).or(Err(UNREADABLE_REASON))?,
            DriveContent::Symlink(target) => target.into_os_string().into_encoded_bytes(),
            _ => return Err(UNREADABLE_REASON),
        };
        let version = FileVersion { mode: to_git_mode(metadata.mode()), content };
        Ok(HostFile { version, permissions: metadata.mode() & 0o777, modification_reason })
    }
}

fn to_os_str(bytes: &[u8]) -> &std::ffi::OsStr {
    std::os::unix::ffi::OsStrExt::from_bytes(bytes)
}

fn list_edit_kinds(entry: &IndexEntry) -> &'static [HostEditKind] {
    use HostEditKind::*;
    match [entry.synced_stamp, entry.host_stamp].map(|stamp| stamp.map(FileStamp::is_directory)) {
        [None, None] | [Some(true), Some(true)] => &[],
        [None | Some(false), Some(false)] => &[WriteFile],
        [None, Some(true)] => &[CreateDirectory],
        [Some(false), None] => &[RemoveFile],
        [Some(true), None] => &[RemoveDirectory],
        [Some(false), Some(true)] => &[RemoveFile, CreateDirectory],
        [Some(true), Some(false)] => &[RemoveDirectory, WriteFile],
    }
}
