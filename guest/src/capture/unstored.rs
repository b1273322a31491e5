//! The versions that exist only in the sandbox, because they exceeded the limits or an earlier run
//! wrote them. Each is preserved if it is about to be destroyed.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::time::{Instant, SystemTime};

use alibi_schemas::VersionAttributes;

use super::limits::MAX_VERSION_BYTES;
use super::throttle::Throttle;
use crate::file_metadata::{FileId, FileStamp, get_modified_ns, is_stamp_reliable};

/// Each pin keeps a descriptor and two inodes in the kernel's memory. Small files get half of them.
const MAX_PIN_COUNT: usize = 16_384;
/// Up to this number of pins are checked after every deletion.
const MAX_UNTHROTTLED_PIN_COUNT: usize = 64;
/// The number of versions of one file that are preserved between two call boundaries. Without this
/// limit, a large log that is reopened for each line would be read once for each line.
const MAX_TRANSIENT_VERSION_COUNT: u8 = 4;

#[derive(Default)]
pub struct UnstoredVersions {
    versions: HashMap<FileId, UnstoredVersion>,
    /// The descriptors that keep versions readable after their files are deleted.
    pins: HashMap<FileId, Rc<File>>,
    transient_counts: HashMap<FileId, u8>,
    boundary_count: u64,
    /// Whether a file has been deleted or replaced since the pins were last checked.
    pub may_have_deletions: bool,
    /// Whether the supervisor has edited files for the host, which raises no event.
    pub has_host_edits: bool,
    deletion_throttle: Throttle,
}

struct UnstoredVersion {
    attributes: VersionAttributes,
    stamp: FileStamp,
    /// Distinguishes the file from a later one with its inode number.
    birth_time: Option<SystemTime>,
    /// The value of `boundary_count` when the version was written. `None` if an earlier run wrote it.
    boundary_count: Option<u64>,
    /// If true, a writer has opened the file since, and any write has changed `stamp`.
    is_preserved: bool,
}

/// A version that must be preserved now.
pub struct EndangeredVersion {
    pub file: Rc<File>,
    pub metadata: Metadata,
    pub attributes: VersionAttributes,
    pub has_outlived_boundary: bool,
}

impl UnstoredVersions {
    pub fn record_boundary(&mut self) {
        self.boundary_count += 1;
        self.transient_counts.clear();
    }

    pub fn contains_file(&self, id: FileId) -> bool {
        self.versions.contains_key(&id)
    }

    /// Returns whether a writer's open of the file must be blocked.
    pub fn needs_protection(&self, id: FileId) -> bool {
        self.versions.get(&id).is_some_and(|version| !version.is_preserved)
    }

    pub fn has_pins(&self) -> bool {
        !self.pins.is_empty()
    }

    /// Replaces the file's version. An `attributes.version` of 0 means that an earlier run wrote it.
    pub fn insert_version(
        &mut self,
        file: &Rc<File>,
        metadata: &Metadata,
        attributes: VersionAttributes,
    ) {
        let id = (metadata.dev(), metadata.ino());
        let is_inherited = attributes.version == 0;
        let version = UnstoredVersion {
            attributes,
            stamp: FileStamp::from_metadata(metadata),
            birth_time: metadata.created().ok(),
            boundary_count: (!is_inherited).then_some(self.boundary_count),
            is_preserved: false,
        };
        self.versions.insert(id, version);
        let max_pin_count = match attributes.size {
            ..=MAX_VERSION_BYTES => MAX_PIN_COUNT / 2,
            _ => MAX_PIN_COUNT,
        };
        if self.pins.len() < max_pin_count {
            self.pins.insert(id, file.clone());
        }
        self.may_have_deletions |= metadata.nlink() == 0;
    }

    pub fn remove_version(&mut self, id: FileId) {
        self.versions.remove(&id);
        self.pins.remove(&id);
    }

    /// Returns the number of the file's version, if the file provably still has that content.
    /// `may_have_writer` means that a descriptor for writing is open, or has just been closed.
    pub fn find_unchanged_version(
        &self,
        metadata: &Metadata,
        may_have_writer: bool,
    ) -> Option<u64> {
        let id = (metadata.dev(), metadata.ino());
        let version = self.versions.get(&id)?;
        let is_unchanged = if version.is_preserved || may_have_writer {
            version.is_preserved && version.stamp == FileStamp::from_metadata(metadata)
        } else {
            // No writer has opened a pinned file, so only `utimes` can have changed its mtime.
            let ignores_mtime = self.pins.contains_key(&id) && !self.has_host_edits;
            version.attributes.size == metadata.size()
                && version.birth_time == metadata.created().ok()
                && (ignores_mtime || version.attributes.modified_ns == get_modified_ns(metadata))
        };
        is_unchanged.then_some(version.attributes.version)
    }

    /// Handles a blocked call that can modify `file`. Returns the version to preserve first, if any.
    pub fn prepare_write(
        &mut self,
        file: &Rc<File>,
        metadata: &Metadata,
    ) -> Option<EndangeredVersion> {
        let id = (metadata.dev(), metadata.ino());
        if !self.needs_protection(id) {
            return None;
        }
        let mut endangered_version = self.describe_version(file.clone(), metadata.clone());
        if endangered_version.as_ref().is_some_and(|version| !version.has_outlived_boundary) {
            let count = self.transient_counts.entry(id).or_default();
            *count = count.saturating_add(1);
            endangered_version.take_if(|_| *count > MAX_TRANSIENT_VERSION_COUNT);
        }
        match self.versions.get_mut(&id) {
            Some(version) if endangered_version.is_some() && is_stamp_reliable(metadata) => {
                version.is_preserved = true;
                version.stamp = FileStamp::from_metadata(metadata);
                self.pins.remove(&id);
            }
            _ => self.remove_version(id),
        }
        endangered_version
    }

    /// Returns `None` if the file no longer has its version.
    fn describe_version(&self, file: Rc<File>, metadata: Metadata) -> Option<EndangeredVersion> {
        self.find_unchanged_version(&metadata, false)?;
        let version = self.versions.get(&(metadata.dev(), metadata.ino()))?;
        let has_outlived_boundary = version.boundary_count != Some(self.boundary_count);
        let attributes = version.attributes;
        Some(EndangeredVersion { file, metadata, attributes, has_outlived_boundary })
    }

    /// Removes and returns the pinned versions whose files have been deleted or replaced. With many
    /// pins, it postpones the check unless `is_forced`.
    pub fn take_deleted_versions(&mut self, is_forced: bool) -> Vec<EndangeredVersion> {
        let may_check = || {
            is_forced
                || self.pins.len() <= MAX_UNTHROTTLED_PIN_COUNT
                || self.deletion_throttle.is_ready()
        };
        if !self.may_have_deletions || !may_check() {
            return Vec::new();
        }
        self.may_have_deletions = false;
        let start_time = Instant::now();
        let deleted_files = Vec::from_iter(self.pins.iter().filter_map(|(id, file)| {
            let metadata = file.metadata().ok().filter(|metadata| metadata.nlink() == 0)?;
            Some((*id, file.clone(), metadata))
        }));
        let mut versions = Vec::new();
        for (id, file, metadata) in deleted_files {
            versions.extend(self.describe_version(file, metadata));
            self.remove_version(id);
        }
        self.deletion_throttle.record_completion(start_time);
        versions
    }
}
