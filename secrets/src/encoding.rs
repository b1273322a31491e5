//! Presents UTF-16 content as one byte for each code unit, so that one search handles all files.

use std::borrow::Cow;

use crate::edit::ByteEdit;

/// As in git, content is binary if a NUL is among its first 8000 bytes.
const DETECTION_BYTES: usize = 8000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ContentEncoding {
    /// Any superset of ASCII.
    Text,
    Binary,
    /// `low_byte_index` is 0 for little endian and 1 for big endian.
    Utf16 {
        low_byte_index: usize,
    },
}

impl ContentEncoding {
    pub fn detect(content: &[u8]) -> Self {
        let prefix = &content[..content.len().min(DETECTION_BYTES)];
        if memchr::memchr(0, prefix).is_none()
            && !matches!(prefix, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
        {
            return Self::Text;
        }
        for (low_byte_index, byte_order_mark) in [[0xff, 0xfe], [0xfe, 0xff]].iter().enumerate() {
            let mut units = prefix.as_chunks::<2>().0.iter().take(16);
            let is_ascii =
                |unit: &[u8; 2]| unit[low_byte_index] != 0 && unit[1 - low_byte_index] == 0;
            if prefix.starts_with(byte_order_mark) || units.all(is_ascii) {
                return Self::Utf16 { low_byte_index };
            }
        }
        Self::Binary
    }

    /// Returns one byte for each code unit of `content`. A unit above U+00FF becomes 0xFF.
    pub fn narrow_content(self, content: &[u8]) -> Cow<'_, [u8]> {
        let Self::Utf16 { low_byte_index } = self else { return Cow::Borrowed(content) };
        let narrow_unit = |unit: &[u8; 2]| match unit[1 - low_byte_index] {
            0 => unit[low_byte_index],
            _ => 0xff,
        };
        content.as_chunks::<2>().0.iter().map(narrow_unit).collect()
    }

    /// Converts an edit of the [`narrow_content`](Self::narrow_content) form to one of the content.
    pub fn widen_edit(self, edit: ByteEdit) -> ByteEdit {
        let Self::Utf16 { low_byte_index } = self else { return edit };
        let widen_byte = |byte: &u8| if low_byte_index == 0 { [*byte, 0] } else { [0, *byte] };
        ByteEdit {
            offset: edit.offset * 2,
            bytes: edit.bytes.iter().flat_map(widen_byte).collect(),
        }
    }
}
