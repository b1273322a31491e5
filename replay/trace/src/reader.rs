//! Entry points that parse one trace.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use fs_err::File;

use crate::error::{Error, Result, TraceError};
use crate::formats::RecordParser;
use crate::input::{WAL_SUFFIX, parse_input};
use crate::parsed_trace::ParsedTrace;
use crate::read_options::ReadOptions;

/// Parses the trace at `path`: a file, or a directory with one JSON file for each event, which is
/// how OpenHands stores a conversation.
pub fn read_trace_file(path: &Path) -> Result<ParsedTrace> {
    read_trace_file_with(path, ReadOptions::default())
}

/// Like [`read_trace_file`], with other than the default `options`.
pub fn read_trace_file_with(path: &Path, options: ReadOptions) -> Result<ParsedTrace> {
    let file_paths = if path.is_dir() {
        list_event_files(path).map_err(|error| Error::new(path, error))?
    } else {
        vec![path.to_owned()]
    };
    let mut parser = RecordParser::with_options(options);
    for file_path in &file_paths {
        parse_file(file_path, &mut parser).map_err(|error| Error::new(file_path, error))?;
    }
    let trace = parser.finish().map_err(|error| Error::new(path, error))?;
    tracing::debug!(
        path = %path.display(),
        item_count = trace.items.len(),
        malformed_line_count = trace.malformed_lines.len(),
        "parsed trace file"
    );
    Ok(trace)
}

fn list_event_files(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs_err::read_dir(directory)? {
        let path = entry?.path();
        if path.extension() == Some(OsStr::new("json")) && path.is_file() {
            paths.push(path);
        }
    }
    // Sorting by length first puts `10.json` after `9.json`.
    paths.sort_by_cached_key(|path| (path.as_os_str().len(), path.clone()));
    Ok(paths)
}

fn parse_file(path: &Path, parser: &mut RecordParser) -> Result<(), TraceError> {
    let mut wal_path = path.as_os_str().to_owned();
    wal_path.push(WAL_SUFFIX);
    let file = File::open(path)?;
    if Path::new(&wal_path).is_file() {
        parse_input(file, File::open(wal_path)?, parser)
    } else {
        parse_input(file, io::empty(), parser)
    }
}

/// Parses every readable record of `source`. Fails only if no record has a supported format, or if
/// a [`TraceLimit`](crate::TraceLimit) is exceeded.
pub fn read_trace(source: impl Read) -> Result<ParsedTrace, TraceError> {
    read_trace_with_wal(source, io::empty(), ReadOptions::default())
}

/// Like [`read_trace`]. If `source` is an SQLite database, `wal` is its write-ahead log.
pub fn read_trace_with_wal(
    source: impl Read,
    wal: impl Read,
    options: ReadOptions,
) -> Result<ParsedTrace, TraceError> {
    let mut parser = RecordParser::with_options(options);
    parse_input(source, wal, &mut parser)?;
    parser.finish()
}
