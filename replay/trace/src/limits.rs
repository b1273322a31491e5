//! Resource limits for parsing a trace, which is untrusted input.

/// Far above the size of real records, including those with embedded images.
pub const MAX_RECORD_BYTES: u64 = 128 << 20;
/// Limit for each record. A parsed JSON value uses many times the memory of its text.
pub const MAX_VALUE_COUNT: usize = 4_000_000;
pub const MAX_ITEM_COUNT: usize = 4_000_000;
pub const MAX_TRACE_BYTES: u64 = 2 << 30;
/// Real traces have a compression ratio of 5 to 50.
pub const MAX_COMPRESSION_RATIO: u64 = 1000;

/// The resource limit that a trace exceeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TraceLimit {
    #[error("the file exceeds the size limit of {} GiB", MAX_TRACE_BYTES >> 30)]
    Size,
    #[error("the file exceeds the compression ratio limit of {MAX_COMPRESSION_RATIO}")]
    CompressionRatio,
    #[error("a record exceeds the size limit of {} MiB", MAX_RECORD_BYTES >> 20)]
    RecordSize,
    #[error("a record exceeds the limit of {MAX_VALUE_COUNT} JSON values")]
    ValueCount,
    #[error("the file exceeds the limit of {MAX_ITEM_COUNT} items")]
    ItemCount,
}
