//! An append-only temporary file of texts, with a read-only mapping.

#![expect(unsafe_code, reason = "a mapped file has no safe interface")]

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{env, io, slice};

use memmap2::{MmapOptions, MmapRaw, UncheckedAdvice};

/// The unit in which resident memory is counted. A page fault also maps the neighbouring pages.
pub const WINDOW_BYTES: usize = 128 << 10;
/// Unlike `/tmp`, this directory is on a disk in every common distribution.
const DEFAULT_DIRECTORY: &str = "/var/tmp";

pub struct Segment {
    /// It has no name, so no other program can modify it, and it is deleted when it is closed.
    file: File,
    /// Extends past the end of `file`, so that a text never moves.
    mapping: MmapRaw,
    index: Mutex<SegmentIndex>,
    /// For each window, whether it was accessed after the last [`Self::release_pages`].
    resident_flags: Box<[AtomicBool]>,
}

#[derive(Default)]
struct SegmentIndex {
    file_size: usize,
    offsets_by_hash: HashMap<blake3::Hash, usize>,
}

/// A range of a segment that one `&str` was written to.
pub struct SegmentText {
    segment: Arc<Segment>,
    offset: usize,
    length: usize,
}

/// A text with its hash. The fields are private, because a lookup relies on their agreement.
pub struct HashedText<'a> {
    text: &'a str,
    hash: blake3::Hash,
}

impl<'a> HashedText<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, hash: blake3::hash(text.as_bytes()) }
    }
}

impl Segment {
    pub fn create(capacity_bytes: usize) -> io::Result<Self> {
        let file = match env::var_os("TMPDIR") {
            Some(_) => tempfile::tempfile(),
            None => tempfile::tempfile_in(DEFAULT_DIRECTORY).or_else(|_| tempfile::tempfile()),
        }?;
        let mapping = MmapOptions::new().len(capacity_bytes).map_raw_read_only(&file)?;
        let window_count = capacity_bytes.div_ceil(WINDOW_BYTES);
        let resident_flags = (0..window_count).map(|_| AtomicBool::new(false)).collect();
        Ok(Self { file, mapping, index: Mutex::default(), resident_flags })
    }

    fn lock_index(&self) -> MutexGuard<'_, SegmentIndex> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn find_text(self: &Arc<Self>, text: &HashedText<'_>) -> Option<SegmentText> {
        let offset = *self.lock_index().offsets_by_hash.get(&text.hash)?;
        Some(SegmentText { segment: self.clone(), offset, length: text.text.len() })
    }

    /// Returns `None` if the remaining capacity is less than the length of `text`.
    pub fn append_text(self: &Arc<Self>, text: &HashedText<'_>) -> io::Result<Option<SegmentText>> {
        let mut index = self.lock_index();
        let offset = index.file_size;
        let length = text.text.len();
        if length > self.mapping.len() - offset {
            return Ok(None);
        }
        // On a full disk this fails, whereas a write to the mapping would raise SIGBUS.
        self.file.write_all_at(text.text.as_bytes(), offset as u64)?;
        index.file_size += length;
        index.offsets_by_hash.insert(text.hash, offset);
        Ok(Some(SegmentText { segment: self.clone(), offset, length }))
    }

    /// Unmaps the resident pages. The next access reads them from the page cache or the disk.
    pub fn release_pages(&self) {
        self.resident_flags.iter().for_each(|flag| flag.store(false, Ordering::Relaxed));
        // SAFETY: on a shared file mapping this advice changes no content, so borrowed texts stay valid.
        if let Err(error) = unsafe { self.mapping.unchecked_advise(UncheckedAdvice::DontNeed) } {
            tracing::debug!(%error, "cannot release the pages of a text segment");
        }
    }
}

impl SegmentText {
    /// Marks the text's windows as resident. Returns the number that were not marked yet.
    pub fn mark_resident(&self) -> usize {
        let windows =
            self.offset / WINDOW_BYTES..(self.offset + self.length).div_ceil(WINDOW_BYTES);
        let flags = self.segment.resident_flags[windows].iter();
        flags.filter(|flag| !flag.swap(true, Ordering::Relaxed)).count()
    }

    pub fn as_str(&self) -> &str {
        // SAFETY: `append_text` wrote a `&str` to this range, which is inside the file and the mapping.
        // No later write overlaps it, and `segment` keeps the mapping alive.
        unsafe {
            let start = self.segment.mapping.as_ptr().add(self.offset);
            str::from_utf8_unchecked(slice::from_raw_parts(start, self.length))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn borrowed_text_survives_appends_and_page_release() -> io::Result<()> {
        let segment = Arc::new(Segment::create(2 * WINDOW_BYTES)?);
        let contents = ["é".repeat(1001), "line\n".repeat(WINDOW_BYTES / 4)];
        let [first, second] = contents.each_ref().map(|content| HashedText::new(content));
        let first_text = segment.append_text(&first)?.expect("the segment is empty");
        let borrowed_text = first_text.as_str();
        assert!(segment.find_text(&second).is_none());
        segment.append_text(&second)?;
        assert!(segment.append_text(&second)?.is_none(), "the capacity is exceeded");

        let second_text = segment.find_text(&second).expect("the text was appended");
        assert_eq!([second_text.mark_resident(), first_text.mark_resident()], [2, 0]);
        segment.release_pages();
        assert_eq!(first_text.mark_resident(), 1);
        assert_eq!([borrowed_text, second_text.as_str()], contents);
        Ok(())
    }
}
