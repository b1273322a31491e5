//! A size-limited cache of files that are slow to build and can be rebuilt.
//!
//! An entry is a directory. Its creator holds an exclusive lock on it and each reader a shared lock,
//! so a reader never sees an incomplete entry, and an entry in use is never evicted.

mod entry;
mod key;
mod receipt;
mod store;
#[cfg(test)]
mod tests;

pub use entry::{CacheEntry, CacheEntrySummary, WorkDirectory};
pub use key::{CacheEntryKind, CacheKey};
pub use store::Cache;
