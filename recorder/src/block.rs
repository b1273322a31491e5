//! The stored form of events: compressed blocks, each hash-chained to the previous one.

use std::convert::Infallible;
use std::io;
use std::ops::Range;

use alibi_schemas::{Event, Timestamp};
use minicbor::{Decoder, Encoder};

use crate::NewEvent;
use crate::cbor::skip_items;
use crate::event_types::get_block_bit;
use crate::file_read::FileRead;

pub const MAGIC: &[u8; 12] = b"alibi events";
pub const FORMAT_VERSION: u32 = 1;
pub const PREAMBLE_BYTES: u64 = 16;
/// The largest event is an exec with 6 MiB of arguments, and escaping can expand a byte to five.
const MAX_BLOCK_BYTES: u32 = 64 << 20;
/// Bounds the cost of a seek, which decompresses an entire block to read one event.
const MAX_BLOCK_EVENT_COUNT: u32 = 8192;
/// The uncompressed size at which a block is full.
const TARGET_BLOCK_BYTES: usize = 1 << 20;
const COMPRESSION_LEVEL: i32 = 1;
/// A request or statement that is stored before it is sent often has a block of its own. Below this
/// uncompressed size, building the Huffman table takes most of the time, and saves few bytes.
const SMALL_BLOCK_BYTES: usize = 512;
/// At a negative level, zstd does not compress literals.
const SMALL_BLOCK_COMPRESSION_LEVEL: i32 = -1;
/// The CBOR items that follow an event's timestamps: its source, process and kind.
const EVENT_BODY_ITEM_COUNT: usize = 3;

pub type HashBytes = [u8; 32];

pub fn format_hash(hash: HashBytes) -> String {
    blake3::Hash::from(hash).to_string()
}

/// Returns the bytes at the start of an events file.
pub fn encode_preamble() -> Vec<u8> {
    [&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat()
}

/// Precedes each block's payload. The sequence of headers is the run's index.
#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct BlockHeader {
    pub compressed_size: u32,
    pub uncompressed_size: u32,
    pub event_count: u32,
    /// Has the [`get_block_bit`] of each event type in the block.
    pub type_mask: u32,
    pub first_seq: u64,
    /// The maximum timestamp of the events in this block and all earlier ones.
    pub latest_ns: i64,
    pub payload_hash: HashBytes,
    /// The hash of the previous `chain_hash` and the fields above, so the index can be verified
    /// without reading payloads.
    pub chain_hash: HashBytes,
}

const _: () = assert!(cfg!(target_endian = "little"), "headers are stored in native byte order");

impl BlockHeader {
    pub const SIZE: usize = size_of::<Self>();

    /// Creates the virtual predecessor of the first block.
    pub fn new_genesis() -> Self {
        Self { chain_hash: blake3::hash(&encode_preamble()).into(), ..Self::default() }
    }

    /// Returns whether this header continues the chain from `previous`, and is within the size
    /// limits.
    pub fn is_valid_successor(&self, previous: &Self) -> bool {
        self.chain_hash == self.compute_chain_hash(&previous.chain_hash)
            && self.first_seq == previous.end_seq()
            && (1..=MAX_BLOCK_EVENT_COUNT).contains(&self.event_count)
            && self.compressed_size.max(self.uncompressed_size) <= MAX_BLOCK_BYTES
    }

    /// The `seq` that follows the block's last event.
    pub fn end_seq(&self) -> u64 {
        self.first_seq + u64::from(self.event_count)
    }

    fn compute_chain_hash(&self, previous_hash: &HashBytes) -> HashBytes {
        let fields = &bytemuck::bytes_of(self)[..Self::SIZE - size_of::<HashBytes>()];
        blake3::Hasher::new().update(previous_hash).update(fields).finalize().into()
    }

    pub fn matches_payload(&self, payload: &[u8]) -> bool {
        blake3::hash(payload) == self.payload_hash
    }
}

/// The action that [`BlockDecoder::decode_next`] takes for an event.
pub enum DecodeAction {
    Decode,
    /// Advances past the event without allocating it.
    Skip,
    /// Ignores the event and the rest of the block.
    Stop,
}

/// Decodes one block's events in order. Each error is a description of the corruption.
pub struct BlockDecoder {
    uncompressed_bytes: Vec<u8>,
    position: usize,
    remaining_seqs: Range<u64>,
    clock: DeltaClock,
}

impl BlockDecoder {
    /// Verifies `payload` against `header`, and decompresses it.
    pub fn new(header: &BlockHeader, payload: &[u8]) -> Result<Self, &'static str> {
        if !header.matches_payload(payload) {
            return Err("a block does not match its hash");
        }
        let uncompressed_bytes = zstd::bulk::decompress(payload, header.uncompressed_size as usize)
            .map_err(|_| "a block cannot be decompressed")?;
        Ok(Self {
            uncompressed_bytes,
            position: 0,
            remaining_seqs: header.first_seq..header.end_seq(),
            clock: DeltaClock::default(),
        })
    }

    /// Returns the next event that `select` accepts by its `seq` and time. The decoder must not be
    /// used after it returns `None` or an error.
    pub fn decode_next(
        &mut self,
        select: &mut impl FnMut(u64, Timestamp) -> DecodeAction,
    ) -> Result<Option<Event>, &'static str> {
        self.decode_next_cbor(select).map_err(|_| "an event is malformed")
    }

    /// Decodes the next event if it is a [`FileRead`]. Otherwise the position is unchanged.
    #[inline]
    pub fn decode_file_read(&mut self) -> Option<FileRead<'_>> {
        let seq = self.remaining_seqs.clone().next()?;
        let mut decoder = Decoder::new(&self.uncompressed_bytes);
        decoder.set_position(self.position);
        let mut clock = self.clock;
        let timestamps = clock.decode_timestamps(&mut decoder).ok()?;
        let (read, end_position) =
            FileRead::decode(&self.uncompressed_bytes, decoder.position(), seq, timestamps)?;
        self.remaining_seqs.start += 1;
        self.clock = clock;
        self.position = end_position;
        Some(read)
    }

    fn decode_next_cbor(
        &mut self,
        select: &mut impl FnMut(u64, Timestamp) -> DecodeAction,
    ) -> Result<Option<Event>, minicbor::decode::Error> {
        let mut decoder = Decoder::new(&self.uncompressed_bytes);
        decoder.set_position(self.position);
        for seq in &mut self.remaining_seqs {
            let (time, guest_ns) = self.clock.decode_timestamps(&mut decoder)?;
            match select(seq, time) {
                DecodeAction::Decode => {
                    let source = decoder.decode()?;
                    let process = decoder.decode()?;
                    let kind = decoder.decode()?;
                    self.position = decoder.position();
                    return Ok(Some(Event { seq, time, source, process, kind, guest_ns }));
                }
                DecodeAction::Skip => {
                    let end = skip_items(
                        &self.uncompressed_bytes,
                        decoder.position(),
                        EVENT_BODY_ITEM_COUNT,
                    );
                    decoder.set_position(end.ok_or_else(minicbor::decode::Error::end_of_input)?);
                }
                DecodeAction::Stop => break,
            }
        }
        Ok(None)
    }
}

/// The state for delta-encoding timestamps. Deltas are small, so they compress well.
#[derive(Clone, Copy, Default)]
struct DeltaClock {
    host_ns: i64,
    /// The host's clock minus the guest's clock.
    offset_ns: i64,
}

impl DeltaClock {
    /// Returns the next event's timestamps on the host's clock and on the guest's clock.
    fn decode_timestamps(
        &mut self,
        decoder: &mut Decoder<'_>,
    ) -> Result<(Timestamp, Option<u64>), minicbor::decode::Error> {
        self.host_ns = self.host_ns.wrapping_add(decoder.i64()?);
        let mut guest_ns = None;
        if let Some(offset_delta) = decoder.decode::<Option<i64>>()? {
            self.offset_ns = self.offset_ns.wrapping_add(offset_delta);
            guest_ns = Some(self.host_ns.wrapping_sub(self.offset_ns).cast_unsigned());
        }
        Ok((Timestamp(self.host_ns), guest_ns))
    }
}

fn encode_event(
    encoder: &mut Encoder<&mut Vec<u8>>,
    clock: &mut DeltaClock,
    event: &NewEvent,
) -> Result<(), minicbor::encode::Error<Infallible>> {
    let offset_ns = event.guest_ns.map(|guest_ns| event.time.0.wrapping_sub_unsigned(guest_ns));
    encoder
        .i64(event.time.0.wrapping_sub(clock.host_ns))?
        .encode(offset_ns.map(|offset_ns| offset_ns.wrapping_sub(clock.offset_ns)))?
        .encode(event.source)?
        .encode(event.process)?
        .encode(&event.kind)?;
    *clock = DeltaClock { host_ns: event.time.0, offset_ns: offset_ns.unwrap_or(clock.offset_ns) };
    Ok(())
}

/// Buffers events and encodes them as the next block of a chain.
pub struct BlockBuilder {
    /// The pending block's header. Its `chain_hash` is still that of the previous block.
    header: BlockHeader,
    uncompressed_bytes: Vec<u8>,
    clock: DeltaClock,
    compressor: zstd::bulk::Compressor<'static>,
}

impl BlockBuilder {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            header: BlockHeader::new_genesis(),
            uncompressed_bytes: Vec::new(),
            clock: DeltaClock::default(),
            compressor: zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?,
        })
    }

    pub fn push_event(&mut self, event: &NewEvent) -> io::Result<()> {
        let previous_length = self.uncompressed_bytes.len();
        encode_event(&mut Encoder::new(&mut self.uncompressed_bytes), &mut self.clock, event)
            .map_err(io::Error::other)?;
        if self.uncompressed_bytes.len() > MAX_BLOCK_BYTES as usize {
            self.uncompressed_bytes.truncate(previous_length);
            let message = format!("the event exceeds the block limit of {MAX_BLOCK_BYTES} bytes");
            return Err(io::Error::other(message));
        }
        self.header.event_count += 1;
        self.header.type_mask |= get_block_bit(event.kind.event_type());
        self.header.latest_ns = self.header.latest_ns.max(event.time.0);
        Ok(())
    }

    /// The number of events in finished blocks.
    pub fn finished_event_count(&self) -> u64 {
        self.header.first_seq
    }

    pub fn pending_event_count(&self) -> u32 {
        self.header.event_count
    }

    /// The chain hash of the last finished block.
    pub fn chain_head(&self) -> HashBytes {
        self.header.chain_hash
    }

    pub fn is_empty(&self) -> bool {
        self.header.event_count == 0
    }

    pub fn is_full(&self) -> bool {
        self.header.event_count == MAX_BLOCK_EVENT_COUNT
            || self.uncompressed_bytes.len() >= TARGET_BLOCK_BYTES
    }

    /// Passes the encoded block to `write_block`, and returns its size. If `write_block` fails, the
    /// events stay pending.
    pub fn finish_block(
        &mut self,
        write_block: impl FnOnce(&[u8]) -> io::Result<()>,
    ) -> io::Result<usize> {
        let is_small = self.uncompressed_bytes.len() < SMALL_BLOCK_BYTES;
        let level = if is_small { SMALL_BLOCK_COMPRESSION_LEVEL } else { COMPRESSION_LEVEL };
        self.compressor.set_compression_level(level)?;
        let payload = self.compressor.compress(&self.uncompressed_bytes)?;
        let mut header = self.header;
        header.compressed_size = payload.len() as u32;
        header.uncompressed_size = self.uncompressed_bytes.len() as u32;
        header.payload_hash = blake3::hash(&payload).into();
        header.chain_hash = header.compute_chain_hash(&self.header.chain_hash);
        let block = [bytemuck::bytes_of(&header), &payload].concat();
        write_block(&block)?;
        self.header = BlockHeader { first_seq: header.end_seq(), ..header };
        self.discard_pending_events();
        Ok(block.len())
    }

    /// Drops the pending events, and returns their count.
    pub fn discard_pending_events(&mut self) -> u32 {
        self.uncompressed_bytes.clear();
        self.clock = DeltaClock::default();
        self.header.type_mask = 0;
        std::mem::take(&mut self.header.event_count)
    }
}
