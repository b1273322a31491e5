use std::sync::atomic::{AtomicUsize, Ordering};

/// The texts of most sessions are below this total, so reading them writes no file.
const MAX_HEAP_BYTES: usize = 8 << 20;

/// The total length of all live [`HeapText`]s.
static HEAP_BYTES: AtomicUsize = AtomicUsize::new(0);

/// A text that counts towards [`MAX_HEAP_BYTES`] until it is dropped.
pub struct HeapText(Box<str>);

impl HeapText {
    pub fn has_capacity_for(text: &str) -> bool {
        HEAP_BYTES.load(Ordering::Relaxed) + text.len() <= MAX_HEAP_BYTES
    }

    pub fn new(text: String) -> Self {
        HEAP_BYTES.fetch_add(text.len(), Ordering::Relaxed);
        Self(text.into())
    }
}

impl AsRef<str> for HeapText {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl Drop for HeapText {
    fn drop(&mut self) {
        HEAP_BYTES.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}
