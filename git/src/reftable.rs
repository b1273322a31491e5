//! Reads a reftable stack, and appends a ref to one. The format is git's
//! Documentation/technical/reftable.adoc.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::Path;

use alibi_schemas::error::IoContext;
use gix::ObjectId;
use gix::bstr::{BString, ByteSlice, ByteVec};

use crate::files::{MAX_FILE_BYTES, as_path, read_regular_file};
use crate::refs::{RefSet, RefTarget};
use crate::{Error, Result};

const LIST_PATH: &str = "reftable/tables.list";
/// A footer repeats the header, and adds five offsets and a checksum.
const FOOTER_SUFFIX_BYTES: usize = 44;
/// Compression and shared prefixes let a small untrusted stack expand without bound.
const MAX_DECODED_BYTES: usize = 1 << 30;

struct ByteCursor<'a>(&'a [u8]);

impl<'a> ByteCursor<'a> {
    fn read_bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn read_integer(&mut self, length: usize) -> Option<usize> {
        Some(self.read_bytes(length)?.iter().fold(0, |value, byte| value << 8 | usize::from(*byte)))
    }

    fn read_varint(&mut self) -> Option<usize> {
        let mut byte = self.read_integer(1)?;
        let mut value = byte & 0x7f;
        while byte & 0x80 != 0 {
            byte = self.read_integer(1)?;
            value = value.checked_add(1)?.checked_mul(0x80)? | byte & 0x7f;
        }
        Some(value)
    }

    fn read_string(&mut self) -> Option<&'a [u8]> {
        let length = self.read_varint()?;
        self.read_bytes(length)
    }

    fn read_id(&mut self, hash_length: usize) -> Option<ObjectId> {
        self.read_bytes(hash_length).map(ObjectId::from_bytes_or_panic)
    }
}

/// The merged tables of a stack.
#[derive(Default)]
struct MergedTables {
    targets: BTreeMap<BString, RefTarget>,
    /// The reflog lines, keyed by ref name, a NUL and the inverted update index, so each ref's
    /// newest entry sorts first.
    log_lines: BTreeMap<Vec<u8>, Vec<u8>>,
    decoded_bytes: usize,
}

pub(crate) fn is_used_by(git_directory: &Path) -> bool {
    git_directory.join(LIST_PATH).exists()
}

/// Returns `None` if `git_directory` stores its refs as files.
pub(crate) fn read_stack(git_directory: &Path) -> Result<Option<RefSet>> {
    let directory = git_directory.join("reftable");
    let Some(list) = read_regular_file(&git_directory.join(LIST_PATH))? else { return Ok(None) };
    let mut stack = MergedTables::default();
    for name in list.lines() {
        let path = directory.join(as_path(name));
        let is_inside = !name.contains(&b'/') && !directory.is_symlink();
        let table = if is_inside { read_regular_file(&path)? } else { None };
        table.and_then(|table| stack.add_table(&table)).ok_or(Error::InvalidReftable(path))?;
    }
    let mut refs = RefSet { targets: stack.targets, logs: BTreeMap::new() };
    for (key, line) in stack.log_lines.into_iter().rev() {
        let name = key.split_str("\0").next().unwrap_or_default();
        refs.logs.entry(name.into()).or_default().extend(line);
    }
    Ok(Some(refs))
}

impl MergedTables {
    fn count_decoded_bytes(&mut self, byte_count: usize) -> Option<()> {
        self.decoded_bytes += byte_count;
        (self.decoded_bytes <= MAX_DECODED_BYTES).then_some(())
    }

    fn add_table(&mut self, table: &[u8]) -> Option<()> {
        self.count_decoded_bytes(table.len())?;
        let (header_length, hash_length) = match (table.get(..5)?, table.get(24..28)?) {
            (b"REFT\x01", _) => (24, 20),
            (b"REFT\x02", b"s256") => (28, 32),
            (b"REFT\x02", _) => (28, 20),
            _ => return None,
        };
        let end = table.len().checked_sub(header_length + FOOTER_SUFFIX_BYTES)?;
        let mut cursor = ByteCursor(table.get(header_length..end)?);
        // The first block's length includes the file's header.
        let mut overhead = header_length + 4;
        while let Some(block_type) = cursor.read_integer(1) {
            if block_type == 0 {
                continue;
            }
            let length = cursor.read_integer(3)?.checked_sub(overhead)?;
            overhead = 4;
            match block_type as u8 {
                b'r' => self.add_block(cursor.read_bytes(length)?, hash_length, Self::add_ref)?,
                b'g' => {
                    self.count_decoded_bytes(length)?;
                    let mut block = Vec::new();
                    let decoder = flate2::bufread::ZlibDecoder::new(&mut cursor.0);
                    decoder.take(length as u64 + 1).read_to_end(&mut block).ok()?;
                    self.add_block(&block, hash_length, Self::add_log_entry)?;
                }
                _ => drop(cursor.read_bytes(length)?),
            }
        }
        Some(())
    }

    fn add_block(
        &mut self,
        block: &[u8],
        hash_length: usize,
        add_record: fn(&mut Self, &[u8], usize, &mut ByteCursor<'_>, usize) -> Option<()>,
    ) -> Option<()> {
        let (rest, restart_count) = block.split_last_chunk::<2>()?;
        let restart_bytes = 3 * usize::from(u16::from_be_bytes(*restart_count));
        let mut cursor = ByteCursor(&rest[..rest.len().checked_sub(restart_bytes)?]);
        let mut key = Vec::new();
        while !cursor.0.is_empty() {
            key.truncate(cursor.read_varint()?);
            let suffix_length_and_type = cursor.read_varint()?;
            key.extend(cursor.read_bytes(suffix_length_and_type >> 3)?);
            self.count_decoded_bytes(key.len())?;
            add_record(self, &key, suffix_length_and_type & 7, &mut cursor, hash_length)?;
        }
        Some(())
    }

    fn add_ref(
        &mut self,
        name: &[u8],
        value_type: usize,
        cursor: &mut ByteCursor<'_>,
        hash_length: usize,
    ) -> Option<()> {
        let _update_index = cursor.read_varint()?;
        match value_type {
            0 => self.targets.remove(name.as_bstr()),
            1 | 2 => {
                self.targets.insert(name.into(), RefTarget::Object(cursor.read_id(hash_length)?))
            }
            3 => {
                self.targets.insert(name.into(), RefTarget::Symbolic(cursor.read_string()?.into()))
            }
            _ => return None,
        };
        if value_type == 2 {
            let _peeled_id = cursor.read_id(hash_length)?;
        }
        Some(())
    }

    fn add_log_entry(
        &mut self,
        key: &[u8],
        value_type: usize,
        cursor: &mut ByteCursor<'_>,
        hash_length: usize,
    ) -> Option<()> {
        self.log_lines.remove(key);
        if value_type == 0 {
            return Some(());
        }
        let old_id = cursor.read_id(hash_length)?;
        let new_id = cursor.read_id(hash_length)?;
        let name = cursor.read_string()?.as_bstr();
        let email = cursor.read_string()?.as_bstr();
        let seconds = cursor.read_varint()?;
        let zone = cursor.read_integer(2)? as i16;
        let message = cursor.read_string()?.trim_end().as_bstr();
        // An entry with two null ids only marks that the reflog exists.
        if !(old_id.is_null() && new_id.is_null()) {
            let line =
                format!("{old_id} {new_id} {name} <{email}> {seconds} {zone:+05}\t{message}\n");
            self.log_lines.insert(key.into(), line.into());
        }
        Some(())
    }
}

/// Sets the ref `name` to `id` in the stack in `git_directory`, if it still has `old_id`.
pub(crate) fn write_ref(
    git_directory: &Path,
    name: &[u8],
    old_id: Option<ObjectId>,
    id: ObjectId,
) -> Result<()> {
    let list_path = git_directory.join(LIST_PATH);
    let timeout = std::time::Duration::from_secs(1);
    let mut lock = gix::lock::File::acquire_to_update_resource(
        &list_path,
        timeout.into(),
        None,
        Default::default(),
    )?;
    let target =
        read_stack(git_directory)?.and_then(|mut refs| refs.targets.remove(name.as_bstr()));
    if target != old_id.map(RefTarget::Object) {
        return Ok(());
    }
    let mut list = alibi_input::read_file(&list_path, MAX_FILE_BYTES)?;
    let mut update_index = 1;
    if let Some(newest_table) = list.lines().next_back() {
        let path = list_path.with_file_name(as_path(newest_table));
        let table = alibi_input::read_file(&path, MAX_FILE_BYTES)?;
        let max_update_index = ByteCursor(table.get(16..).unwrap_or_default()).read_integer(8);
        update_index += max_update_index.ok_or(Error::InvalidReftable(path))? as u64;
    }
    let table_name =
        format!("{update_index:#014x}-{update_index:#014x}-{}.ref", id.to_hex_with_len(8));
    let table_path = list_path.with_file_name(&table_name);
    fs_err::write(&table_path, encode_table(name, id, update_index))?;
    list.push_str(format!("{table_name}\n"));
    lock.write_all(&list).with_path("write", &list_path)?;
    lock.commit().map_err(|failure| failure.error).with_path("replace", &list_path)?;
    Ok(())
}

/// Encodes a table of one block, whose only record maps `name` to `id`.
fn encode_table(name: &[u8], id: ObjectId, update_index: u64) -> Vec<u8> {
    let is_sha256 = id.kind() == gix::hash::Kind::Sha256;
    let mut header = Vec::from(if is_sha256 { b"REFT\x02\0\x10\0" } else { b"REFT\x01\0\x10\0" });
    header.extend([update_index.to_be_bytes(); 2].as_flattened());
    if is_sha256 {
        header.extend(b"s256");
    }

    let mut varint_value = name.len() << 3 | 1;
    let mut record = vec![varint_value as u8 & 0x7f];
    while varint_value >= 0x80 {
        varint_value = (varint_value >> 7) - 1;
        record.insert(0, varint_value as u8 | 0x80);
    }
    record.insert(0, 0);
    record.extend([name, &[0], id.as_slice()].concat());

    let encode_u24 = |value: usize| (value as u32).to_be_bytes()[1..].to_vec();
    let record_offset = header.len() + 4;
    let restarts = [&encode_u24(record_offset)[..], &[0, 1]].concat();
    let block_length = encode_u24(record_offset + record.len() + restarts.len());
    let footer = [&header[..], &[0; FOOTER_SUFFIX_BYTES - 4]].concat();
    let mut checksum = flate2::Crc::new();
    checksum.update(&footer);
    let checksum = checksum.sum().to_be_bytes();
    [&header[..], b"r", &block_length, &record, &restarts, &footer, &checksum].concat()
}
