//! Extracts what the supervisor must know from the records that it forwards. It decodes only the
//! records of file changes, because decoding is slow in an emulated guest.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use alibi_schemas::text::unescape_bytes;
use alibi_schemas::{EventKind, FileEvent, FileOp};
use nix::libc::{S_IFMT, S_IFREG};

use crate::decode::{ProbeDecoder, ProbePayload};
use crate::layout::*;

/// A successful file operation that fanotify does not always report.
#[derive(Debug, PartialEq)]
pub enum FileHint {
    OpenedForWriting(PathBuf),
    Mapped(PathBuf),
    /// A regular file was created or truncated, and no descriptor for writing refers to it.
    ChangedByPath(PathBuf),
    Linked {
        source: PathBuf,
        destination: PathBuf,
    },
    Renamed {
        source: PathBuf,
        destination: PathBuf,
        is_exchange: bool,
    },
    Deleted(PathBuf),
}

#[derive(Default)]
pub struct HintScanner {
    decoder: ProbeDecoder,
    pub hints: Vec<FileHint>,
}

fn is_file_change(header: &RecordHeader) -> bool {
    let is_write = header.second_value & (OPEN_WRITE | OPEN_CREATE) != 0;
    match header.kind {
        KIND_OPEN => is_write,
        KIND_RESOLVED => is_write || header.second_value == 0,
        KIND_CHANGE_REQUEST | KIND_CHANGE_RESULT | KIND_COMPLETED_CHANGE | KIND_ATTRIBUTES => true,
        _ => false,
    }
}

fn to_path(escaped_path: &str) -> PathBuf {
    OsString::from_vec(unescape_bytes(escaped_path)).into()
}

fn to_hint(event: &FileEvent) -> Option<FileHint> {
    let path = to_path(&event.path);
    let destination = event.to.as_deref().map(to_path);
    Some(match event.op {
        FileOp::Write => FileHint::OpenedForWriting(path),
        FileOp::Map => FileHint::Mapped(path),
        FileOp::Create | FileOp::Truncate => FileHint::ChangedByPath(path),
        FileOp::Mknod if event.mode? & S_IFMT == S_IFREG => FileHint::ChangedByPath(path),
        FileOp::Link => FileHint::Linked { source: path, destination: destination? },
        FileOp::Rename => {
            let is_exchange = event.is_exchange;
            FileHint::Renamed { source: path, destination: destination?, is_exchange }
        }
        FileOp::Delete => FileHint::Deleted(path),
        _ => return None,
    })
}

impl HintScanner {
    /// Appends the hint of one complete `record` to `hints`, if it has one.
    pub fn scan_record(&mut self, record: &[u8]) {
        let header_bytes = record.get(..size_of::<RecordHeader>());
        if !header_bytes.is_some_and(|bytes| is_file_change(&bytemuck::pod_read_unaligned(bytes))) {
            return;
        }
        // A record's last event implies its others: a creation that precedes a write, and the
        // reverse rename of an exchange.
        let mut last_payload = None;
        // The host reports a malformed record.
        let _ = self.decoder.decode(record, |event| last_payload = Some(event.payload));
        if let Some(ProbePayload::Event(EventKind::File(event))) = last_payload
            && event.error.is_none()
            && !event.truncated
        {
            self.hints.extend(to_hint(&event));
        }
    }
}
