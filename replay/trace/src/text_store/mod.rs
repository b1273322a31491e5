//! Bounds the memory that the texts of all transcripts in this process use.
//!
//! The first texts stay on the heap. Later ones move to a temporary file, which is mapped so that
//! each text is still a `&str`.

mod heap;
mod segment;
mod spill;
mod storage;

pub use self::storage::{store_item_texts, store_text};
