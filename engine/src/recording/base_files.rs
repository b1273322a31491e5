//! The files that a sandbox started with. The host wrote those drives, so it can read them safely.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, Read};
use std::path::Path;

use alibi_assets::erofs::{DriveInode, DriveReader};
use alibi_recorder::MAX_CONTENT_BYTES;
use alibi_results::SyncedVersions;
use alibi_schemas::error::IoContext;
use alibi_schemas::text::{escape_bytes, unescape_bytes};
use alibi_schemas::{FileEvent, FileOp, VersionAttributes};
use serde::{Deserialize, Serialize};

use super::hard_links::HardLinks;
use super::inherited_versions::InheritedVersions;
use super::moved_files::MovedFiles;
use super::written_files::WrittenFiles;

/// Limits on the original content that is stored: for one file, and for one run.
pub(super) const MAX_ORIGINAL_BYTES: u64 = 4 << 20;
const MAX_TOTAL_ORIGINAL_BYTES: u64 = 256 << 20;

/// Reads the inputs drive layered over the image drive.
pub struct BaseFiles {
    /// The inputs, then the image.
    drives: [DriveReader; 2],
    pub history: BaseFileHistory,
    /// The versions that replace those of the drives as the base of the run's changes.
    pub synced: SyncedVersions,
    pub(super) moved_files: MovedFiles,
    total_original_bytes: u64,
    /// The paths of the manifest's mounts, whose content is never stored.
    mount_paths: Vec<Vec<u8>>,
    /// The mounts' files that have not been hashed, by size. It is built on first use.
    mount_files_by_size: Option<HashMap<u64, Vec<Vec<u8>>>>,
    mount_file_hashes: HashSet<blake3::Hash>,
}

/// The changes to the base files so far. A clone continues from its checkpoint's history.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct BaseFileHistory {
    /// The paths whose original content has been recorded.
    #[serde(rename = "changed")]
    changed_paths: HashSet<String>,
    /// Maps the current path of each renamed base directory to its path on the drive.
    #[serde(rename = "moved")]
    renamed_directories: HashMap<String, String>,
    /// The paths on the drive of the directories that were renamed before the checkpoint.
    #[serde(rename = "vacated")]
    inherited_rename_sources: HashSet<String>,
    #[serde(rename = "written")]
    pub written_files: WrittenFiles,
    #[serde(default)]
    pub(super) hard_links: HardLinks,
    /// The paths at which a continuation started with an unapplied change.
    #[serde(skip)]
    pub inherited_paths: BTreeSet<String>,
}

impl BaseFileHistory {
    /// Returns the history that the clones of a checkpoint start with.
    pub fn to_clone_history(&self, written_files: WrittenFiles) -> Self {
        let mut inherited_rename_sources = self.inherited_rename_sources.clone();
        inherited_rename_sources.extend(self.renamed_directories.values().cloned());
        Self {
            changed_paths: self.changed_paths.clone(),
            renamed_directories: self.renamed_directories.clone(),
            inherited_rename_sources,
            written_files,
            hard_links: self.hard_links.clone(),
            inherited_paths: BTreeSet::new(),
        }
    }

    /// Makes `versions` the originals of their paths, instead of the files on the drives.
    pub fn inherit_versions(&mut self, versions: InheritedVersions) {
        self.inherited_paths = versions.hashes.keys().cloned().collect();
        self.changed_paths.extend(versions.hashes.keys().cloned());
        self.written_files = versions.into();
    }

    /// Maps the current `path` to its path on the drives. `None` if a rename before the checkpoint
    /// moved the base files away from it.
    fn resolve_drive_path(&self, path: &str) -> Option<String> {
        let separator_indices = path.rmatch_indices('/').map(|(index, _)| index);
        for prefix_length in [path.len()].into_iter().chain(separator_indices) {
            let (directory, suffix) = path.split_at(prefix_length);
            if let Some(drive_directory) = self.renamed_directories.get(directory) {
                return Some(format!("{drive_directory}{suffix}"));
            } else if self.inherited_rename_sources.contains(directory) {
                return None;
            }
        }
        Some(path.into())
    }
}

/// A file as it was before the run first changed it.
pub struct OriginalFile {
    pub path: String,
    /// `None` if it exceeds the size limits.
    pub content: Option<Vec<u8>>,
    /// `None` if an earlier run wrote the file.
    pub attributes: Option<VersionAttributes>,
}

fn describe_read(path: &[u8]) -> String {
    format!("read {} from the base drives", escape_bytes(path))
}

fn read_content(drive: &DriveReader, inode: DriveInode, path: &[u8]) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(inode.size as usize);
    drive
        .open_content(inode)
        .and_then(|mut content| content.read_to_end(&mut bytes))
        .with_context(|| describe_read(path))?;
    Ok(bytes)
}

pub(super) fn read_original(
    drive: &DriveReader,
    inode: DriveInode,
    path: &str,
    max_bytes: u64,
) -> io::Result<OriginalFile> {
    let content = (inode.size <= max_bytes).then(|| read_content(drive, inode, path.as_bytes()));
    Ok(OriginalFile {
        path: path.into(),
        content: content.transpose()?,
        attributes: Some(describe_inode(inode)),
    })
}

pub fn describe_inode(inode: DriveInode) -> VersionAttributes {
    let (seconds, nanoseconds) = inode.modified_time;
    VersionAttributes {
        mode: inode.mode,
        owner: inode.owner.into(),
        size: inode.size,
        modified_ns: seconds.saturating_mul(1_000_000_000).saturating_add(nanoseconds.into()),
        ..VersionAttributes::default()
    }
}

impl BaseFiles {
    pub fn open(
        inputs_drive: &Path,
        image_drive: &Path,
        mount_paths: Vec<Vec<u8>>,
    ) -> io::Result<Self> {
        Ok(Self {
            drives: [DriveReader::open(inputs_drive)?, DriveReader::open(image_drive)?],
            history: BaseFileHistory::default(),
            synced: SyncedVersions::default(),
            moved_files: MovedFiles::default(),
            total_original_bytes: 0,
            mount_paths,
            mount_files_by_size: None,
            mount_file_hashes: HashSet::new(),
        })
    }

    fn locate_file(&mut self, path: &[u8]) -> io::Result<Option<(&DriveReader, DriveInode)>> {
        for drive in &mut self.drives {
            if let Some(inode) = drive.find_inode(path).with_context(|| describe_read(path))? {
                return Ok(Some((drive, inode)));
            }
        }
        Ok(None)
    }

    pub fn inputs_drive(&mut self) -> &mut DriveReader {
        &mut self.drives[0]
    }

    pub fn image_drive(&mut self) -> &mut DriveReader {
        &mut self.drives[1]
    }

    pub fn find_inode(&mut self, path: &[u8]) -> io::Result<Option<DriveInode>> {
        Ok(self.locate_file(path)?.map(|(_, inode)| inode))
    }

    /// Returns the entry names of `directory` on both drives.
    pub fn list_names(&mut self, directory: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let mut names = Vec::new();
        for drive in &mut self.drives {
            if let Some(inode) =
                drive.find_inode(directory).with_context(|| describe_read(directory))?
            {
                names.extend(
                    drive.list_names(inode).with_context(|| describe_read(directory))?.cloned(),
                );
            }
        }
        Ok(names)
    }

    /// Returns a file's content or a symbolic link's target. `None` if `path` does not exist, or
    /// exceeds `MAX_CONTENT_BYTES`.
    pub fn read_file(&mut self, path: &[u8]) -> io::Result<Option<Vec<u8>>> {
        match self.locate_file(path)? {
            Some((drive, inode)) if inode.size <= MAX_CONTENT_BYTES => {
                read_content(drive, inode, path).map(Some)
            }
            _ => Ok(None),
        }
    }

    pub fn open_file(&mut self, path: &[u8]) -> io::Result<Option<(DriveInode, impl Read)>> {
        let Some((drive, inode)) = self.locate_file(path)? else { return Ok(None) };
        Ok(Some((inode, drive.open_content(inode)?)))
    }

    pub fn hash_file(&mut self, path: &[u8]) -> io::Result<Option<blake3::Hash>> {
        let Some((drive, inode)) = self.locate_file(path)? else { return Ok(None) };
        let mut hasher = blake3::Hasher::new();
        drive
            .open_content(inode)
            .and_then(|content| hasher.update_reader(content))
            .with_context(|| describe_read(path))?;
        Ok(Some(hasher.finalize()))
    }

    /// Returns whether `path` is a mount, or is below one.
    pub fn is_in_mount(&self, path: &[u8]) -> bool {
        self.mount_paths.iter().any(|mount_path| {
            path.strip_prefix(&**mount_path).is_some_and(|suffix| matches!(suffix, [] | [b'/', ..]))
        })
    }

    /// Returns whether a file in a mount has `content`. Only files of the same size are hashed,
    /// each once.
    pub fn is_mount_file_copy(&mut self, content: &[u8]) -> io::Result<bool> {
        if self.mount_paths.is_empty() || content.is_empty() {
            return Ok(false);
        }
        let mut files_by_size = match self.mount_files_by_size.take() {
            Some(files_by_size) => files_by_size,
            None => self.index_mount_files()?,
        };
        for path in files_by_size.remove(&(content.len() as u64)).unwrap_or_default() {
            if let Some(hash) = self.hash_file(&path)? {
                self.mount_file_hashes.insert(hash);
            }
        }
        self.mount_files_by_size = Some(files_by_size);
        Ok(self.mount_file_hashes.contains(&blake3::hash(content)))
    }

    fn index_mount_files(&mut self) -> io::Result<HashMap<u64, Vec<Vec<u8>>>> {
        let mut pending_paths = self.mount_paths.clone();
        let mut files_by_size = HashMap::<_, Vec<_>>::new();
        while let Some(path) = pending_paths.pop() {
            if let Some(inode) = self.find_inode(&path)?.filter(|inode| inode.is_file()) {
                files_by_size.entry(inode.size).or_default().push(path);
                continue;
            }
            for name in self.list_names(&path)? {
                pending_paths.push([&path, &b"/"[..], &name].concat());
            }
        }
        Ok(files_by_size)
    }

    /// Returns `None` if the run has changed `path`, or it is not a file of at most `max_bytes`.
    pub fn read_unchanged_file(
        &mut self,
        path: &str,
        max_bytes: u64,
    ) -> io::Result<Option<Vec<u8>>> {
        if self.history.changed_paths.contains(path) {
            return Ok(None);
        }
        let path = unescape_bytes(path);
        match self.locate_file(&path)? {
            Some((drive, inode)) if inode.is_file() && inode.size <= max_bytes => {
                read_content(drive, inode, &path).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// Returns the current paths of the base files below `directory`, including the changed ones.
    pub(super) fn list_files_below(&mut self, directory: &str) -> io::Result<Vec<String>> {
        let Some(drive_root) = self.history.resolve_drive_path(directory) else {
            return Ok(Vec::new());
        };
        let mut pending_paths = vec![drive_root.clone()];
        let mut paths = Vec::new();
        while let Some(drive_path) = pending_paths.pop() {
            let mut names = self.list_names(&unescape_bytes(&drive_path))?;
            names.sort();
            names.dedup();
            for name in names {
                let child_path = format!("{drive_path}/{}", escape_bytes(&name));
                if self
                    .find_inode(&unescape_bytes(&child_path))?
                    .is_some_and(|inode| inode.is_file())
                {
                    paths.push(format!("{directory}{}", &child_path[drive_root.len()..]));
                } else {
                    pending_paths.push(child_path);
                }
            }
        }
        Ok(paths)
    }

    /// Returns the current path of each descendant that `directory` has on the inputs drive.
    pub(super) fn list_input_entries_below(&mut self, directory: &str) -> io::Result<Vec<String>> {
        let Some(drive_root) = self.history.resolve_drive_path(directory) else {
            return Ok(Vec::new());
        };
        let drive = self.inputs_drive();
        let mut pending_paths = vec![drive_root.clone()];
        let mut paths = Vec::new();
        while let Some(drive_path) = pending_paths.pop() {
            let Some(inode) = drive.find_inode(&unescape_bytes(&drive_path))? else { continue };
            for name in drive.list_names(inode)?.filter(|name| name[..] != *b".git") {
                let child_path = format!("{drive_path}/{}", escape_bytes(name));
                paths.push(format!("{directory}{}", &child_path[drive_root.len()..]));
                pending_paths.push(child_path);
            }
        }
        Ok(paths)
    }

    /// Returns the entry that the inputs drive has for `path`, unless the run has changed it.
    pub(super) fn find_unchanged_input(&mut self, path: &str) -> io::Result<Option<DriveInode>> {
        match self.history.resolve_drive_path(path) {
            Some(drive_path) if !self.history.changed_paths.contains(path) => {
                self.inputs_drive().find_inode(&unescape_bytes(&drive_path))
            }
            _ => Ok(None),
        }
    }

    /// Returns the base files that `event` is the first to overwrite, rename or delete.
    pub fn take_originals(&mut self, event: &FileEvent) -> io::Result<Vec<OriginalFile>> {
        let mut originals = Vec::new();
        let is_destructive =
            matches!(event.op, FileOp::Write | FileOp::Truncate | FileOp::Delete | FileOp::Rename);
        if event.error.is_some() || !is_destructive {
            return Ok(originals);
        }
        if let Some(destination) = &event.to {
            self.history.written_files.rename_directory(&event.path, destination);
        }
        for path in [&event.path].into_iter().chain(&event.to) {
            if let Some(original) = self.take_original(path, event.to.as_ref())? {
                self.total_original_bytes += original.content.as_ref().map_or(0, Vec::len) as u64;
                self.history.changed_paths.insert(path.clone());
                originals.push(original);
            }
        }
        Ok(originals)
    }

    /// If `path` is a base directory, this tracks its rename to `destination` instead.
    fn take_original(
        &mut self,
        path: &str,
        destination: Option<&String>,
    ) -> io::Result<Option<OriginalFile>> {
        let max_bytes =
            MAX_ORIGINAL_BYTES.min(MAX_TOTAL_ORIGINAL_BYTES - self.total_original_bytes);
        if let Some(content) = self.history.written_files.take_content(path, max_bytes) {
            return Ok(Some(OriginalFile { path: path.into(), content, attributes: None }));
        }
        if self.history.changed_paths.contains(path) {
            return Ok(None);
        }
        let Some(drive_path) = self.history.resolve_drive_path(path) else { return Ok(None) };
        let Some((drive, inode)) = self.locate_file(&unescape_bytes(&drive_path))? else {
            return Ok(None);
        };
        if inode.is_file() {
            return read_original(drive, inode, path, max_bytes).map(Some);
        }
        if let Some(destination) = destination
            && inode.is_directory()
            && path != destination
        {
            let renamed_directories = &mut self.history.renamed_directories;
            renamed_directories.remove(path);
            renamed_directories.retain(|_, source| *source != drive_path);
            renamed_directories.insert(destination.clone(), drive_path);
        }
        Ok(None)
    }
}
