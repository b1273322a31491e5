//! Overlays the parts of a workspace and a home directory into the entries of one drive.

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use alibi_assets::erofs::{DriveContent, DriveEntry};
use alibi_policy::SandboxUser;
use alibi_schemas::credential::is_credential_path;
use alibi_schemas::error::IoContext;
use alibi_schemas::{OmittedPath, WORKSPACE};
use alibi_secrets::is_configuration;
use nix::unistd::{AccessFlags, access};
use rayon::prelude::*;

use super::git::GitRevision;
use super::parts::{PartSource, WorkspacePart};
use super::previous_drive::{PreviousDrive, compute_content_id};
use super::repositories::{CopiedDirectory, GitCheckout, RepositoryCopier, take_checkouts};
use super::scan::{
    CREDENTIAL_REASON, DirectoryScan, ScanFilter, ScannedEntry, UNREADABLE_REASON,
    build_omitted_path,
};
use super::secrets::{ScreenResult, SecretScreener, add_allowed_files, is_screened};
use crate::error::{Error, Result};

pub struct DriveEntryBuilder<'a> {
    pub entries: Vec<DriveEntry>,
    /// The paths that were not copied or were modified, with the reasons.
    pub omitted_paths: Vec<OmittedPath>,
    pub previous_drive: Option<PreviousDrive>,
    owner_uid: u32,
    screener: SecretScreener,
    copier: &'a RepositoryCopier<'a>,
}

/// Removes the leading `/`.
fn to_drive_path(sandbox_path: impl AsRef<Path>) -> PathBuf {
    sandbox_path.as_ref().components().skip(1).collect()
}

fn build_directory_entry(drive_path: &Path, owner_uid: u32) -> DriveEntry {
    DriveEntry { owner: owner_uid, ..DriveEntry::new(drive_path, DriveContent::Directory, 0o755) }
}

impl<'a> DriveEntryBuilder<'a> {
    /// The first of `users` owns every part.
    pub fn new(
        users: &[SandboxUser],
        screener: SecretScreener,
        copier: &'a RepositoryCopier<'a>,
    ) -> Self {
        let owner_uid = users[0].id;
        let mut entries = vec![
            build_directory_entry(&to_drive_path("/home"), 0),
            build_directory_entry(&to_drive_path(WORKSPACE), owner_uid),
        ];
        for user in users {
            entries.push(build_directory_entry(&to_drive_path(&user.home), user.id));
        }
        Self {
            entries,
            omitted_paths: Vec::new(),
            previous_drive: None,
            owner_uid,
            screener,
            copier,
        }
    }

    /// `temporary_directory` must exist until the drive is written.
    pub fn add_part(&mut self, part: WorkspacePart, temporary_directory: &Path) -> Result<()> {
        let WorkspacePart { sandbox_path, source, checkouts } = part;
        let drive_path = to_drive_path(&sandbox_path);
        self.prepare_destination(&drive_path);
        let directory_entry = build_directory_entry(&drive_path, self.owner_uid);
        let root_entry = match source {
            PartSource::Inline { content, is_executable } => {
                let permissions = if is_executable { 0o755 } else { 0o644 };
                let entry = DriveEntry::new(&drive_path, DriveContent::Bytes(content), permissions);
                DriveEntry { owner: self.owner_uid, ..entry }
            }
            PartSource::File(host_path, metadata) => {
                let content = self.screen_single_file(&sandbox_path, host_path, &metadata)?;
                DriveEntry::from_metadata(&metadata, drive_path, content, self.owner_uid)
            }
            PartSource::EmptyDirectory => directory_entry,
            PartSource::Directory(host_path, scan) => {
                self.add_descendants(&sandbox_path, &host_path, scan, &checkouts)?;
                directory_entry
            }
            PartSource::Revision(revision) => {
                self.add_revision(&sandbox_path, &revision, temporary_directory)?;
                directory_entry
            }
        };
        self.entries.push(root_entry);
        Ok(())
    }

    /// Screens a file that the manifest names explicitly. Omitting such a file is an error.
    fn screen_single_file(
        &mut self,
        sandbox_path: &Path,
        host_path: PathBuf,
        metadata: &Metadata,
    ) -> Result<DriveContent> {
        let drive_path = to_drive_path(sandbox_path);
        let rule_path = if is_configuration(&drive_path) { &drive_path } else { &host_path };
        let result = if self.screener.allowed_paths.iter().any(|path| path == sandbox_path) {
            read_content(&self.screener, &host_path, rule_path, metadata, ScanFilter::Nothing)
        } else if is_credential_path(&host_path.to_string_lossy()) {
            Err(CREDENTIAL_REASON)
        } else {
            read_content(&self.screener, &host_path, rule_path, metadata, ScanFilter::Credentials)
        };
        let (content, modification_reason) =
            result.map_err(|reason| Error::NotCopied { path: host_path, reason })?;
        if let Some(reason) = modification_reason {
            self.omitted_paths
                .push(build_omitted_path(sandbox_path.trim_prefix(WORKSPACE), reason));
        }
        Ok(content)
    }

    fn add_revision(
        &mut self,
        sandbox_path: &Path,
        revision: &GitRevision,
        temporary_directory: &Path,
    ) -> Result<()> {
        let checkout_path = tempfile::tempdir_in(temporary_directory)
            .with_path("create a temporary directory in", temporary_directory)?
            .keep();
        revision.check_out(&checkout_path)?;
        let mut scan =
            DirectoryScan::from_directory(&checkout_path, ScanFilter::Credentials, Vec::new())?;
        add_allowed_files(&mut scan, &checkout_path, sandbox_path, &self.screener.allowed_paths)?;
        let checkouts = take_checkouts(&mut scan, &checkout_path, sandbox_path);
        self.add_descendants(sandbox_path, &checkout_path, scan, &checkouts)
    }

    /// Removes the entries at and below `drive_path`, and makes each of its ancestors a directory,
    /// never a symbolic link.
    fn prepare_destination(&mut self, drive_path: &Path) {
        let is_conflicting = |entry: &DriveEntry| {
            entry.path.starts_with(drive_path)
                || drive_path.starts_with(&entry.path)
                    && !matches!(entry.content, DriveContent::Directory)
        };
        self.entries.retain(|entry| !is_conflicting(entry));
        for ancestor in drive_path.ancestors().skip(1).filter(|ancestor| !ancestor.is_empty()) {
            if !self.entries.iter().any(|entry| entry.path == ancestor) {
                self.entries.push(build_directory_entry(ancestor, self.owner_uid));
            }
        }
    }

    fn add_descendants(
        &mut self,
        sandbox_path: &Path,
        host_path: &Path,
        scan: DirectoryScan,
        checkouts: &[GitCheckout],
    ) -> Result<()> {
        let drive_path = to_drive_path(sandbox_path);
        let screener = &self.screener;
        let previous_drive = self.previous_drive.as_ref();
        let screen_entry = |ScannedEntry { path, metadata }: &ScannedEntry| {
            let is_allowed = screener.is_allowed(sandbox_path, path);
            let filter = if is_allowed { ScanFilter::Nothing } else { scan.filter };
            let content_id = (metadata.is_file() && !scan.is_racy(metadata))
                .then(|| compute_content_id(path, metadata, filter));
            let previous_content =
                content_id.and_then(|id| previous_drive?.find_content(id, metadata.len()));
            let (content, modification_reason) = match previous_content {
                Some(content) => (content, None),
                None => read_content(screener, &host_path.join(path), path, metadata, filter)?,
            };
            Ok((content, modification_reason, content_id.filter(|_| modification_reason.is_none())))
        };
        let (mut ignored_paths, screen_results) = rayon::join(
            || scan.list_ignored_paths(host_path),
            || scan.entries.par_iter().map(screen_entry).collect::<Vec<_>>(),
        );
        // Each `.git` was removed from the scan, not ignored.
        ignored_paths.retain(|entry| !Path::new(&entry.path).ends_with(".git"));
        let mut reported_paths = scan.omitted_paths;
        let mut absent_paths: Vec<_> =
            reported_paths.iter().chain(&ignored_paths).cloned().collect();
        for (ScannedEntry { path, metadata }, result) in
            scan.entries.into_iter().zip(screen_results)
        {
            match result {
                Ok((content, modification_reason, content_id)) => {
                    if let Some(reason) = modification_reason {
                        reported_paths.push(build_omitted_path(&path, reason));
                    }
                    let entry_path = drive_path.join(path);
                    let entry =
                        DriveEntry::from_metadata(&metadata, entry_path, content, self.owner_uid);
                    self.entries.push(DriveEntry { content_id, ..entry });
                }
                Err(reason) => {
                    absent_paths.push(build_omitted_path(&path, reason));
                    reported_paths.push(build_omitted_path(&path, reason));
                }
            }
        }
        let directory = CopiedDirectory {
            host_path,
            sandbox_path,
            owner: self.owner_uid,
            absent_paths,
            allowed_paths: &self.screener.allowed_paths,
            // This filter means that the source is a mount, or the temporary checkout of a
            // revision.
            is_private: scan.filter == ScanFilter::Credentials,
        };
        self.copier.copy_repositories(
            checkouts,
            directory,
            &mut self.entries,
            &mut reported_paths,
        )?;
        let prefix = sandbox_path.trim_prefix(WORKSPACE);
        for entry in reported_paths.into_iter().chain(ignored_paths) {
            let path = prefix.join(entry.path).to_string_lossy().into();
            self.omitted_paths.push(OmittedPath { path, ..entry });
        }
        Ok(())
    }
}

/// Reads `host_path`, and screens it by the rules for the name `rule_path`.
pub fn read_content(
    screener: &SecretScreener,
    host_path: &Path,
    rule_path: &Path,
    metadata: &Metadata,
    filter: ScanFilter,
) -> ScreenResult {
    if metadata.is_dir() {
        Ok((DriveContent::Directory, None))
    } else if metadata.is_symlink() {
        let target = fs_err::read_link(host_path).or(Err(UNREADABLE_REASON))?;
        Ok((DriveContent::Symlink(target), None))
    } else if filter == ScanFilter::Nothing || !is_screened(rule_path) {
        access(host_path, AccessFlags::R_OK).or(Err(UNREADABLE_REASON))?;
        Ok((DriveContent::HostFile(host_path.into(), metadata.len()), None))
    } else {
        screener.screen_content(host_path, rule_path, metadata.len())
    }
}
