//! The process's segments, and the limit on their resident size.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::segment::{HashedText, Segment, SegmentText, WINDOW_BYTES};

/// A segment is deleted with its last text, so a smaller one frees disk space sooner.
const SEGMENT_BYTES: usize = 128 << 20;
const MAX_RESIDENT_BYTES: usize = 8 << 20;

/// Oldest first.
static SEGMENTS: Mutex<Vec<Weak<Segment>>> = Mutex::new(Vec::new());
static RESIDENT_WINDOW_COUNT: AtomicUsize = AtomicUsize::new(0);

/// A text in a segment. Each access counts towards [`MAX_RESIDENT_BYTES`].
pub struct SpilledText(SegmentText);

impl AsRef<str> for SpilledText {
    fn as_ref(&self) -> &str {
        let new_count = self.0.mark_resident();
        if new_count > 0
            && RESIDENT_WINDOW_COUNT.fetch_add(new_count, Ordering::Relaxed) + new_count
                > MAX_RESIDENT_BYTES / WINDOW_BYTES
        {
            lock_segments().iter().filter_map(Weak::upgrade).for_each(|segment| {
                segment.release_pages();
            });
            RESIDENT_WINDOW_COUNT.store(self.0.mark_resident(), Ordering::Relaxed);
        }
        self.0.as_str()
    }
}

fn lock_segments() -> MutexGuard<'static, Vec<Weak<Segment>>> {
    SEGMENTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes `text` to a segment, unless one has it. Model requests, rewritten traces and each pass
/// over a live run repeat the same texts.
pub fn spill_text(text: &str) -> io::Result<SpilledText> {
    let hashed_text = HashedText::new(text);
    let mut segments = lock_segments();
    segments.retain(|segment| segment.strong_count() > 0);
    let mut live_segments = segments.iter().filter_map(Weak::upgrade);
    if let Some(stored_text) = live_segments.find_map(|segment| segment.find_text(&hashed_text)) {
        return Ok(SpilledText(stored_text));
    }
    let mut last_segment = segments.last().and_then(Weak::upgrade);
    loop {
        if let Some(segment) = &last_segment
            && let Some(stored_text) = segment.append_text(&hashed_text)?
        {
            return Ok(SpilledText(stored_text));
        }
        let segment = Arc::new(Segment::create(SEGMENT_BYTES.max(text.len()))?);
        segments.push(Arc::downgrade(&segment));
        last_segment = Some(segment);
    }
}
