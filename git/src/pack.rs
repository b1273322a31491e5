//! Writes a pack and its index from selected objects, reusing their compressed form.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use alibi_schemas::error::IoContext;
use flate2::write::ZlibEncoder;
use gix::hashtable::HashMap;
use gix::objs::Kind;
use gix::{ObjectId, oid};
use gix_pack::data::entry::Header;

use crate::Result;
use crate::objects::{GitObject, ObjectReader, ObjectSource, ReadObjects};

/// The name of the pack in a cache directory. The index has the same stem.
pub(crate) const PACK_FILE: &str = "objects.pack";
const HEADER_BYTES: usize = 12;

struct WrittenEntry {
    offset: u64,
    crc32: u32,
}

pub(crate) struct PackWriter {
    path: PathBuf,
    file: BufWriter<File>,
    hash_kind: gix::hash::Kind,
    next_offset: u64,
    entries: HashMap<ObjectId, WrittenEntry>,
}

impl PackWriter {
    pub fn create(directory: &Path, hash_kind: gix::hash::Kind) -> Result<Self> {
        let path = directory.join(PACK_FILE);
        let mut file = BufWriter::new(File::create(&path).with_path("create", &path)?);
        file.write_all(&[0; HEADER_BYTES]).with_path("write", &path)?;
        let next_offset = HEADER_BYTES as u64;
        Ok(Self { path, file, hash_kind, next_offset, entries: HashMap::default() })
    }

    fn add_entry(
        &mut self,
        id: ObjectId,
        header: Header,
        size: u64,
        compressed_data: &[u8],
    ) -> Result<()> {
        let mut writer = flate2::CrcWriter::new(&mut self.file);
        let header_size = header.write_to(size, &mut writer).with_path("write", &self.path)?;
        writer.write_all(compressed_data).with_path("write", &self.path)?;
        self.entries
            .insert(id, WrittenEntry { offset: self.next_offset, crc32: writer.crc().sum() });
        self.next_offset += (header_size + compressed_data.len()) as u64;
        Ok(())
    }

    pub fn add_object(&mut self, id: ObjectId, object: &GitObject) -> Result<()> {
        if self.entries.contains_key(&id) {
            return Ok(());
        }
        let header = match object.kind {
            Kind::Blob => Header::Blob,
            Kind::Commit => Header::Commit,
            Kind::Tag => Header::Tag,
            Kind::Tree => Header::Tree,
        };
        let mut encoder = ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        let compressed_bytes = encoder.write_all(&object.data).and_then(|()| encoder.finish());
        let compressed_bytes = compressed_bytes.with_path("write", &self.path)?;
        self.add_entry(id, header, object.data.len() as u64, &compressed_bytes)
    }

    /// Adds each object of `source` for which `is_selected` is true. A delta stays a delta only if
    /// its base is in this pack, so the pack contains no data of an unselected object.
    pub fn add_source(
        &mut self,
        source: &ObjectSource,
        is_selected: impl Fn(&oid) -> bool,
    ) -> Result<()> {
        let reader = ObjectReader::new([source]);
        let bundle = match source {
            ObjectSource::Pack(bundle) => bundle,
            ObjectSource::Loose { ids, .. } => {
                for id in ids.iter().filter(|id| is_selected(id)) {
                    self.add_decoded_object(&reader, *id)?;
                }
                return Ok(());
            }
        };
        let mut locations = bundle.index.iter().collect::<gix::Result<Vec<_>>>()?;
        locations.sort_unstable_by_key(|location| location.pack_offset);
        for (index, location) in locations.iter().enumerate() {
            let id = location.oid;
            if !is_selected(&id) || self.entries.contains_key(&id) {
                continue;
            }
            let entry = bundle.pack.entry(location.pack_offset)?;
            let base_id = match entry.header {
                Header::RefDelta { base_id } => Some(base_id),
                Header::OfsDelta { base_distance } => entry
                    .checked_base_pack_offset(base_distance)
                    .and_then(|offset| {
                        locations.binary_search_by_key(&offset, |base| base.pack_offset).ok()
                    })
                    .map(|base_index| locations[base_index].oid),
                _ => None,
            };
            let header = match base_id.and_then(|base_id| self.entries.get(&base_id)) {
                Some(base) => {
                    Some(Header::OfsDelta { base_distance: self.next_offset - base.offset })
                }
                None => entry.header.is_base().then_some(entry.header),
            };
            let end = locations
                .get(index + 1)
                .map_or(bundle.pack.pack_end() as u64, |next| next.pack_offset);
            match header.zip(bundle.pack.entry_slice(entry.data_offset..end)) {
                Some((header, compressed_data)) => {
                    self.add_entry(id, header, entry.decompressed_size, compressed_data)?
                }
                None => self.add_decoded_object(&reader, id)?,
            }
        }
        Ok(())
    }

    fn add_decoded_object(&mut self, reader: &ObjectReader<'_>, id: ObjectId) -> Result<()> {
        reader.find_object(&id)?.map_or(Ok(()), |object| self.add_object(id, &object))
    }

    pub fn finish(self) -> Result<()> {
        let Self { path, file, hash_kind, next_offset, entries } = self;
        let file = file.into_inner().map_err(io::Error::from).with_path("write", &path)?;
        let header = gix_pack::data::header::encode(Default::default(), entries.len() as u32);
        file.write_all_at(&header, 0).with_path("write", &path)?;
        let progress = &mut gix::progress::Discard;
        let checksum = gix::hash::bytes_of_file(&path, next_offset, hash_kind, progress, || false)?;
        file.write_all_at(checksum.as_slice(), next_offset).with_path("write", &path)?;
        let index_path = path.with_extension("idx");
        Ok(fs_err::write(&index_path, encode_index(entries, checksum)?)?)
    }
}

/// Encodes a version 2 pack index. gix writes an index only by decoding and hashing every object of
/// the pack again.
fn encode_index(entries: HashMap<ObjectId, WrittenEntry>, checksum: ObjectId) -> Result<Vec<u8>> {
    const LARGE_OFFSET_FLAG: u32 = 1 << 31;
    let mut entries: Vec<_> = entries.into_iter().collect();
    entries.sort_unstable_by_key(|(id, _)| *id);
    let mut index = Vec::from(b"\xfftOc\0\0\0\x02");
    for first_byte in 0..=u8::MAX {
        let count = entries.partition_point(|(id, _)| id.first_byte() <= first_byte);
        index.extend((count as u32).to_be_bytes());
    }
    index.extend(entries.iter().flat_map(|(id, _)| id.as_slice()));
    index.extend(entries.iter().flat_map(|(_, entry)| entry.crc32.to_be_bytes()));
    let mut large_offsets = Vec::new();
    for (_, entry) in &entries {
        if entry.offset < LARGE_OFFSET_FLAG.into() {
            index.extend((entry.offset as u32).to_be_bytes());
        } else {
            index.extend((large_offsets.len() as u32 | LARGE_OFFSET_FLAG).to_be_bytes());
            large_offsets.push(entry.offset.to_be_bytes());
        }
    }
    index.extend(large_offsets.as_flattened());
    index.extend(checksum.as_slice());
    let mut hasher = gix::hash::hasher(checksum.kind());
    hasher.update(&index);
    index.extend(hasher.try_finalize()?.as_slice());
    Ok(index)
}
