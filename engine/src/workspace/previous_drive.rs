//! Finds a workspace's unchanged files on its previous drive, so that they are neither opened nor
//! screened again.

use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use alibi_assets::erofs::{ContentId, ContentIndex, DriveContent};

use super::scan::ScanFilter;

pub struct PreviousDrive {
    file: Arc<File>,
    /// Has only the files that were copied without modification.
    index: ContentIndex,
}

impl PreviousDrive {
    pub fn open(drive_path: &Path, index_path: &Path) -> Option<Self> {
        let index = ContentIndex::read_from(index_path).ok()?;
        Some(Self { file: File::open(drive_path).ok()?.into(), index })
    }

    pub fn find_content(&self, id: ContentId, size: u64) -> Option<DriveContent> {
        let offset = self.index.find_offset(id)?;
        Some(DriveContent::FileRange { file: self.file.clone(), offset, size })
    }
}

/// Hashes the identity and the version of a file, and each other input of its screening. Its ctime must
/// be old enough that another edit would change it.
pub fn compute_content_id(rule_path: &Path, metadata: &Metadata, filter: ScanFilter) -> ContentId {
    let fields = [
        metadata.dev(),
        metadata.ino(),
        metadata.size(),
        metadata.mode().into(),
        metadata.ctime().cast_unsigned(),
        metadata.ctime_nsec().cast_unsigned(),
        metadata.mtime().cast_unsigned(),
        metadata.mtime_nsec().cast_unsigned(),
        filter as u64,
    ];
    let mut hasher = blake3::Hasher::new();
    hasher.update(fields.map(u64::to_le_bytes).as_flattened());
    let mut id = ContentId::default();
    hasher.update(rule_path.as_os_str().as_bytes()).finalize_xof().fill(&mut id);
    id
}
