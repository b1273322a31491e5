//! Decodes the most frequent event without allocating. Nine in ten events of a build are reads.

use alibi_schemas::{Event, EventKind, EventSource, FileEvent, FileOp, ProcessKey, Timestamp};

use crate::cbor::{MAJOR_TYPE_ARRAY, MAJOR_TYPE_TEXT, MAJOR_TYPE_UNSIGNED, read_item_head};

/// The source `guest`, and the head of the two fields of a [`ProcessKey`].
const SOURCE_PREFIX: &[u8] = b"\x00\x82";
/// The head of a variant with one field, and the number of [`EventKind::File`].
const KIND_PREFIX: &[u8] = b"\x82\x05";
const READ_OP: &[u8] = b"\x00";
const NULL: &[u8] = b"\xf6";
const FALSE: &[u8] = b"\xf4";
/// The fields of a [`FileEvent`] from `op` to `truncated`, which every release has stored.
const REQUIRED_FIELD_COUNT: usize = 5;
/// The default values of the fields that follow `via`.
const DEFAULT_TRAILING_FIELDS: &[u8] = b"\xf6\xf6\xf6\xf6\xf4\xf6";

/// A `file` event of the guest whose `op` is `read`, and whose other fields have their defaults.
#[derive(Clone, Copy)]
pub struct FileRead<'a> {
    pub seq: u64,
    pub time: Timestamp,
    pub guest_ns: Option<u64>,
    pub process: ProcessKey,
    pub path: &'a str,
    pub error: Option<&'a str>,
    pub via: Option<&'a str>,
}

impl<'a> FileRead<'a> {
    /// Decodes the source, process and kind at `position`, and returns the position after them.
    /// Returns `None` for any other event or encoding, which the general decoder then handles.
    #[inline]
    pub(crate) fn decode(
        bytes: &'a [u8],
        position: usize,
        seq: u64,
        (time, guest_ns): (Timestamp, Option<u64>),
    ) -> Option<(Self, usize)> {
        let mut cursor = Cursor { bytes, position };
        cursor.skip_prefix(SOURCE_PREFIX)?;
        let pid = cursor.read_argument(MAJOR_TYPE_UNSIGNED)?.try_into().ok()?;
        let pid_start = cursor.read_argument(MAJOR_TYPE_UNSIGNED)? as u64;
        cursor.skip_prefix(KIND_PREFIX)?;
        let field_count = cursor.read_argument(MAJOR_TYPE_ARRAY)?;
        let optional_count = field_count.checked_sub(REQUIRED_FIELD_COUNT)?;
        cursor.skip_prefix(READ_OP)?;
        let path = cursor.read_text()?;
        cursor.skip_prefix(NULL)?;
        let error = cursor.read_optional_text()?;
        cursor.skip_prefix(FALSE)?;
        let mut via = None;
        if let Some(trailing_count) = optional_count.checked_sub(1) {
            via = cursor.read_optional_text()?;
            cursor.skip_prefix(DEFAULT_TRAILING_FIELDS.get(..trailing_count)?)?;
        }
        let process = ProcessKey { pid, pid_start };
        Some((Self { seq, time, guest_ns, process, path, error, via }, cursor.position))
    }

    pub fn to_event(self) -> Event {
        let Self { seq, time, guest_ns, process, path, error, via } = self;
        let kind = EventKind::File(FileEvent {
            error: error.map(Into::into),
            via: via.map(Into::into),
            ..FileEvent::new(FileOp::Read, path.into())
        });
        Event { seq, time, source: EventSource::Guest, process: Some(process), kind, guest_ns }
    }
}

struct Cursor<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Cursor<'a> {
    #[inline]
    fn skip_prefix(&mut self, prefix: &[u8]) -> Option<()> {
        self.bytes.get(self.position..)?.starts_with(prefix).then(|| self.position += prefix.len())
    }

    #[inline]
    fn read_argument(&mut self, expected_type: u8) -> Option<usize> {
        let (major_type, argument) = read_item_head(self.bytes, &mut self.position)?;
        (major_type == expected_type).then_some(argument)
    }

    #[inline]
    fn read_text(&mut self) -> Option<&'a str> {
        let length = self.read_argument(MAJOR_TYPE_TEXT)?;
        let text = str::from_utf8(self.bytes.get(self.position..)?.get(..length)?).ok()?;
        self.position += length;
        Some(text)
    }

    #[inline]
    fn read_optional_text(&mut self) -> Option<Option<&'a str>> {
        if self.skip_prefix(NULL).is_some() { Some(None) } else { self.read_text().map(Some) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode_generally(bytes: &[u8]) -> Option<(Event, usize)> {
        let mut decoder = minicbor::Decoder::new(bytes);
        let source = decoder.decode().ok()?;
        let process = decoder.decode().ok()?;
        let kind = decoder.decode().ok()?;
        let event = Event { seq: 7, time: Timestamp(1), source, process, kind, guest_ns: Some(2) };
        Some((event, decoder.position()))
    }

    fn decode_as_read(bytes: &[u8]) -> Option<(Event, usize)> {
        let (read, end_position) = FileRead::decode(bytes, 0, 7, (Timestamp(1), Some(2)))?;
        Some((read.to_event(), end_position))
    }

    #[test]
    fn result_equals_that_of_the_general_decoder() -> Result<(), Box<dyn std::error::Error>> {
        let plain_read = FileEvent::new(FileOp::Read, "/usr/lib/python3/módulo.py".into());
        let failed_read = FileEvent { error: Some("ENOENT".into()), ..plain_read.clone() };
        let linked_read = FileEvent { via: Some("/lib".into()), ..plain_read.clone() };
        for file in [plain_read, failed_read, linked_read] {
            let mut encoder = minicbor::Encoder::new(Vec::new());
            let process = ProcessKey { pid: 70_000, pid_start: 1 << 40 };
            encoder.encode(EventSource::Guest)?.encode(Some(process))?;
            encoder.encode(EventKind::File(file))?;
            let bytes = encoder.into_writer();
            assert!(decode_as_read(&bytes).is_some(), "the stored form of a read has changed");

            // This includes each other source, kind, operation and flag.
            for index in 0..bytes.len() {
                assert_eq!(decode_as_read(&bytes[..index]), None);
                let mut modified_bytes = bytes.clone();
                for value in 0..=u8::MAX {
                    modified_bytes[index] = value;
                    if let Some(decoded) = decode_as_read(&modified_bytes) {
                        assert_eq!(Some(decoded), decode_generally(&modified_bytes));
                    }
                }
            }
        }
        Ok(())
    }
}
