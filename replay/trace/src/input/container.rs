//! Detects the container of a trace (SQLite, zstd or plain text) from its magic number.

use std::cell::Cell;
use std::io::{BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::database::parse_database;
use super::limited_reader::LimitedReader;
use super::lines::parse_lines;
use crate::error::TraceError;
use crate::formats::RecordParser;
use crate::limits::{MAX_COMPRESSION_RATIO, MAX_TRACE_BYTES, TraceLimit};

/// The decompressed size that is allowed in addition to [`MAX_COMPRESSION_RATIO`].
const DECOMPRESSION_ALLOWANCE_BYTES: u64 = 16 << 20;
const READ_BUFFER_BYTES: usize = 64 << 10;

const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";

/// Passes each record of `source` to `parser`. `wal` is read only if `source` is a database.
pub fn parse_input(
    mut source: impl Read,
    wal: impl Read,
    parser: &mut RecordParser,
) -> Result<(), TraceError> {
    let mut header = Vec::new();
    source.by_ref().take(SQLITE_MAGIC.len() as u64).read_to_end(&mut header)?;
    let source_bytes = Cell::new(0);
    let mut source = limit_size(header.as_slice().chain(source), &source_bytes);
    if header == SQLITE_MAGIC {
        let wal_bytes = Cell::new(0);
        parse_database(&mut source, &mut limit_size(wal, &wal_bytes), parser)
    } else if header.starts_with(ZSTD_MAGIC) {
        let decompressed_bytes = Cell::new(0);
        let mut text = LimitedReader {
            inner: zstd::Decoder::new(source)?,
            byte_count: &decompressed_bytes,
            check_limit: |byte_count| {
                let proportional_bytes = source_bytes.get() * MAX_COMPRESSION_RATIO;
                if byte_count > DECOMPRESSION_ALLOWANCE_BYTES + proportional_bytes {
                    return Err(TraceLimit::CompressionRatio);
                }
                check_size(byte_count)
            },
        };
        parse_text(&mut text, parser)
    } else {
        parse_text(&mut source, parser)
    }
}

fn parse_text(source: &mut dyn Read, parser: &mut RecordParser) -> Result<(), TraceError> {
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    parse_lines(BufReader::with_capacity(READ_BUFFER_BYTES, text), parser)
}

fn check_size(byte_count: u64) -> Result<(), TraceLimit> {
    if byte_count > MAX_TRACE_BYTES { Err(TraceLimit::Size) } else { Ok(()) }
}

fn limit_size(inner: impl Read, byte_count: &Cell<u64>) -> impl Read {
    LimitedReader { inner, byte_count, check_limit: check_size }
}
