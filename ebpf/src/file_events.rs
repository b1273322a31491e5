//! Decodes open and change records into file events. A malformed record gives `None`.

use alibi_schemas::text::escape_bytes;
use alibi_schemas::{EventKind, FileEvent, FileOp};

use crate::errno::format_errno;
use crate::ids::to_sandbox_id;
use crate::layout::*;
use crate::path::{DecodedPath, join_path, take_path};

/// `resolved_record` is the header and tail of a `KIND_RESOLVED` record, whose path and `OPEN_` bits
/// replace those of the open record.
pub fn decode_open(
    header: &RecordHeader,
    mut tail: &[u8],
    resolved_record: Option<(&RecordHeader, &[u8])>,
    emit: &mut impl FnMut(EventKind),
) -> Option<()> {
    let mut decoded_path = take_path(&mut tail)?;
    let mut open_bits = header.second_value;
    if let Some((resolved_header, mut resolved_tail)) = resolved_record {
        decoded_path = take_path(&mut resolved_tail)?;
        open_bits = resolved_header.second_value;
    }
    let DecodedPath { path, is_truncated } = decoded_path;
    let (preceding_op, op) = classify_open(open_bits);
    let requested_name = tail.strip_suffix(b"\0").filter(|name| *name != path.as_bytes());
    let via = requested_name.map(|name| join_path(Vec::new(), name)).filter(|name| *name != path);
    let error = format_errno(header.first_value);
    let event = FileEvent { error, truncated: is_truncated, via, ..FileEvent::new(op, path) };
    if let Some(op) = preceding_op {
        emit(EventKind::File(FileEvent { op, ..event.clone() }));
    }
    emit(EventKind::File(event));
    Some(())
}

/// Returns the one or two operations that an open represents, in order.
fn classify_open(open_bits: i64) -> (Option<FileOp>, FileOp) {
    let has_bit = |bit| open_bits & bit != 0;
    if has_bit(OPEN_EXECUTE) {
        (None, FileOp::Execute)
    } else if has_bit(OPEN_PATH) {
        (None, FileOp::Locate)
    } else if has_bit(OPEN_CREATE) && has_bit(OPEN_WRITE) {
        (Some(FileOp::Create), FileOp::Write)
    } else if has_bit(OPEN_CREATE) {
        (None, FileOp::Create)
    } else if has_bit(OPEN_WRITE) {
        ((has_bit(OPEN_READ) && !has_bit(OPEN_DIRECTORY)).then_some(FileOp::Read), FileOp::Write)
    } else if has_bit(OPEN_DIRECTORY) {
        (None, FileOp::List)
    } else {
        (None, FileOp::Read)
    }
}

pub struct ChangeResult {
    /// 0 or a negative errno.
    pub return_value: i64,
    /// The `KIND_ATTRIBUTES` record of the change.
    pub attributes: Option<RecordHeader>,
}

/// `change` is a `CHANGE_` value. The encoded paths in `resolved_paths` replace those in `tail`.
pub fn decode_change(
    change: i64,
    mut tail: &[u8],
    mut resolved_paths: &[u8],
    result: ChangeResult,
    emit: &mut impl FnMut(EventKind),
) -> Option<()> {
    let mut take_next_path = |tail: &mut &[u8]| {
        let requested_path = take_path(tail)?;
        Some(take_path(&mut resolved_paths).unwrap_or(requested_path))
    };
    let DecodedPath { path, is_truncated } = take_next_path(&mut tail)?;
    let op = match change {
        CHANGE_DELETE => FileOp::Delete,
        CHANGE_MKDIR => FileOp::Mkdir,
        CHANGE_RMDIR => FileOp::Rmdir,
        CHANGE_RENAME | CHANGE_EXCHANGE => FileOp::Rename,
        CHANGE_LINK => FileOp::Link,
        CHANGE_SYMLINK => FileOp::Symlink,
        CHANGE_TRUNCATE => FileOp::Truncate,
        CHANGE_CHMOD => FileOp::Chmod,
        CHANGE_CHOWN => FileOp::Chown,
        CHANGE_MAP => FileOp::Map,
        CHANGE_ATTRIBUTES => FileOp::Attributes,
        CHANGE_MKNOD if result.return_value == 0 => FileOp::Mknod,
        CHANGE_MKNOD => FileOp::Create,
        _ => return None,
    };
    let error = format_errno(result.return_value);
    let mut event = FileEvent { error, truncated: is_truncated, ..FileEvent::new(op, path) };
    event.is_exchange = change == CHANGE_EXCHANGE;
    if let Some(attributes) = result.attributes.filter(|_| event.error.is_none()) {
        let is_new_entry = matches!(op, FileOp::Mkdir | FileOp::Mknod);
        let host_ids = [attributes.second_value as u32, (attributes.second_value >> 32) as u32];
        // `chown` can clear the set-user-id and set-group-id bits.
        event.mode = (is_new_entry || matches!(op, FileOp::Chmod | FileOp::Chown))
            .then_some(attributes.first_value as u32);
        event.owner = (is_new_entry || matches!(op, FileOp::Chown | FileOp::Symlink))
            .then(|| host_ids.map(to_sandbox_id));
    }
    if op == FileOp::Symlink {
        event.to = Some(escape_bytes(tail.strip_suffix(b"\0")?));
    } else if matches!(op, FileOp::Rename | FileOp::Link) {
        let destination = take_next_path(&mut tail)?;
        event.truncated |= destination.is_truncated;
        if event.is_exchange {
            emit(EventKind::File(FileEvent {
                path: destination.path.clone(),
                to: Some(event.path.clone()),
                ..event.clone()
            }));
        }
        event.to = Some(destination.path);
    }
    emit(EventKind::File(event));
    Some(())
}
