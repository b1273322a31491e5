//! The offsets of file contents on a drive, so that a later drive can copy them from there.

use std::io;
use std::path::Path;

const ID_BYTES: usize = 16;
const RECORD_BYTES: usize = ID_BYTES + size_of::<u64>();

/// Equal ids must imply equal content.
pub type ContentId = [u8; ID_BYTES];

/// Records of an id and a little-endian offset, sorted by id.
pub struct ContentIndex(Vec<u8>);

impl ContentIndex {
    pub(super) fn from_offsets(mut offsets: Vec<(ContentId, u64)>) -> Self {
        offsets.sort_unstable_by_key(|(id, _)| u128::from_be_bytes(*id));
        let mut bytes = Vec::with_capacity(offsets.len() * RECORD_BYTES);
        for (id, offset) in offsets {
            bytes.extend(id);
            bytes.extend(offset.to_le_bytes());
        }
        Self(bytes)
    }

    pub fn read_from(path: &Path) -> io::Result<Self> {
        fs_err::read(path).map(Self)
    }

    pub fn write_to(&self, path: &Path) -> io::Result<()> {
        fs_err::write(path, &self.0)
    }

    pub fn find_offset(&self, id: ContentId) -> Option<u64> {
        let (records, _) = self.0.as_chunks::<RECORD_BYTES>();
        let index = records.binary_search_by(|record| record[..ID_BYTES].cmp(&id)).ok()?;
        records[index].last_chunk().copied().map(u64::from_le_bytes)
    }
}
