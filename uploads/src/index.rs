//! The block hashes of the candidate files, and the search for runs of consecutive blocks.

use std::ops::Range;

use foldhash::HashMap;

use crate::normalization::{normalize_content, strip_license_header};

/// The number of normalized bytes in one block.
pub const BLOCK_BYTES: usize = 16;
/// A file with less normalized content is not indexed, because it could occur in any text.
const MIN_FILE_BYTES: usize = 20;
/// A shorter run counts only if it is a complete file.
pub const MIN_RUN_BLOCK_COUNT: usize = 4;
/// A block with fewer distinct bytes is padding, and starts no run.
const MIN_DISTINCT_BYTE_COUNT: u32 = 5;
/// The number of files that one block can start a run in.
const MAX_SEED_CHAIN_LENGTH: u8 = 8;
/// Bounds the block comparisons for each byte of a text that many files share.
const MAX_COMPARISONS_PER_BYTE: usize = 4;
const FILTER_BIT_COUNT: usize = 1 << 24;

/// Describes one version of a file.
#[derive(Clone, Debug)]
pub struct FileIdentity {
    pub path: String,
    /// The size of the complete version, of which only a prefix may be indexed.
    pub size: u64,
    /// False if the run wrote this version, which may then be a copy of an original.
    pub is_original: bool,
}

pub struct IndexedFile {
    pub identity: FileIdentity,
    /// The size of the content that `block_hashes` were computed from.
    pub indexed_bytes: u64,
    pub block_hashes: Vec<u32>,
    normalized_bytes: usize,
    /// The hash of the last [`BLOCK_BYTES`], which overlap the last block.
    suffix_hash: u32,
}

/// A block from which a run can start.
struct Seed {
    file_index: u32,
    block_index: u32,
    /// The index of the previous seed with the same hash, unless `chain_length` is 1.
    previous_index: u32,
    chain_length: u8,
}

/// Consecutive blocks of a file that a text contains.
pub struct BlockRun {
    pub file_blocks: Range<usize>,
    /// The byte range in the normalized text. The runs of one file do not overlap.
    pub text_range: Range<usize>,
}

/// The files that a body is compared with. It takes up to half of their size in memory.
#[derive(Default)]
pub struct ContentIndex {
    pub(crate) files: Vec<IndexedFile>,
    seeds: Vec<Seed>,
    last_seed_indexes: HashMap<u32, u32>,
    /// One bit for each seed's hash, which spares most positions a lookup in `last_seed_indexes`.
    filter: Vec<u64>,
    indexed_bytes: u64,
}

fn hash_block(block: &[u8; BLOCK_BYTES]) -> u32 {
    let value = u128::from_le_bytes(*block);
    let low = u128::from(value as u64 ^ 0x9e37_79b9_7f4a_7c15);
    let high = u128::from((value >> 64) as u64 ^ 0xc2b2_ae3d_27d4_eb4f);
    let product = low * high;
    let folded = product as u64 ^ (product >> 64) as u64;
    (folded ^ (folded >> 32)) as u32
}

fn hash_block_at(text: &[u8], offset: usize) -> Option<u32> {
    text.get(offset..)?.first_chunk().map(hash_block)
}

fn is_padding(block: &[u8; BLOCK_BYTES]) -> bool {
    let byte_set = block.iter().fold(0_u128, |byte_set, byte| byte_set | 1 << (byte % 128));
    byte_set.count_ones() < MIN_DISTINCT_BYTE_COUNT
}

/// Returns the index of the word, and the mask of the bit, of `hash` in the filter.
fn locate_filter_bit(hash: u32) -> (usize, u64) {
    (hash as usize % FILTER_BIT_COUNT / 64, 1 << (hash % 64))
}

impl ContentIndex {
    /// The total size of the content that was added.
    pub fn indexed_bytes(&self) -> u64 {
        self.indexed_bytes
    }

    /// Adds the version `identity`. `content` is its content, or a prefix of that.
    pub fn add_file(&mut self, identity: FileIdentity, content: &[u8]) {
        self.indexed_bytes += content.len() as u64;
        let text = normalize_content(strip_license_header(content));
        let Some(suffix) = text.last_chunk().filter(|_| text.len() >= MIN_FILE_BYTES) else {
            return;
        };
        self.filter.resize(FILTER_BIT_COUNT / 64, 0);
        let (blocks, _) = text.as_chunks::<BLOCK_BYTES>();
        let block_hashes: Vec<_> = blocks.iter().map(hash_block).collect();
        let seed_interval = match blocks.len() {
            ..256 => 1,
            256..65_536 => 4,
            _ => 8,
        };
        for (block_index, block) in blocks.iter().enumerate().step_by(seed_interval) {
            if !is_padding(block) {
                self.add_seed(block_hashes[block_index], block_index as u32);
            }
        }
        self.files.push(IndexedFile {
            identity,
            indexed_bytes: content.len() as u64,
            block_hashes,
            normalized_bytes: text.len(),
            suffix_hash: hash_block(suffix),
        });
    }

    /// Adds a seed of the file that is being added, unless that file already has one with `hash`.
    fn add_seed(&mut self, hash: u32, block_index: u32) {
        let file_index = self.files.len() as u32;
        let mut seed = Seed { file_index, block_index, previous_index: 0, chain_length: 1 };
        if let Some(&previous_index) = self.last_seed_indexes.get(&hash) {
            let previous = &self.seeds[previous_index as usize];
            if previous.file_index == file_index || previous.chain_length == MAX_SEED_CHAIN_LENGTH {
                return;
            }
            seed = Seed { previous_index, chain_length: previous.chain_length + 1, ..seed };
        }
        self.last_seed_indexes.insert(hash, self.seeds.len() as u32);
        self.seeds.push(seed);
        let (word_index, mask) = locate_filter_bit(hash);
        self.filter[word_index] |= mask;
    }

    fn iter_seeds(&self, hash: u32) -> impl Iterator<Item = &Seed> {
        let last_seed = self.last_seed_indexes.get(&hash).map(|index| &self.seeds[*index as usize]);
        std::iter::successors(last_seed, |seed| {
            (seed.chain_length > 1).then(|| &self.seeds[seed.previous_index as usize])
        })
    }

    /// Returns the runs in the normalized `text` by file index, and whether all of it was searched.
    pub(crate) fn find_runs(&self, text: &[u8]) -> (HashMap<usize, Vec<BlockRun>>, bool) {
        let mut runs_by_file = HashMap::<usize, Vec<BlockRun>>::default();
        let mut remaining_comparisons = text.len() * MAX_COMPARISONS_PER_BYTE;
        for (offset, block) in text.array_windows().enumerate() {
            let hash = hash_block(block);
            let (word_index, mask) = locate_filter_bit(hash);
            if self.filter.get(word_index).is_none_or(|word| word & mask == 0) {
                continue;
            }
            for seed in self.iter_seeds(hash) {
                let file_index = seed.file_index as usize;
                let last_run = runs_by_file.get(&file_index).and_then(|runs| runs.last());
                let matched_end = last_run.map_or(0, |run| run.text_range.end);
                if offset < matched_end {
                    continue;
                }
                let file = &self.files[file_index];
                let Some(mut run) = file.extend_run(seed.block_index as usize, text, offset) else {
                    continue;
                };
                let Some(remainder) = remaining_comparisons.checked_sub(run.file_blocks.len())
                else {
                    return (runs_by_file, false);
                };
                remaining_comparisons = remainder;
                run.text_range.start = run.text_range.start.max(matched_end);
                runs_by_file.entry(file_index).or_default().push(run);
            }
        }
        (runs_by_file, true)
    }
}

impl IndexedFile {
    /// Extends the match of the block `block_index` at `offset` of `text` in both directions.
    /// Returns `None` if the run is too short to count.
    fn extend_run(&self, block_index: usize, text: &[u8], offset: usize) -> Option<BlockRun> {
        let (earlier_hashes, later_hashes) = self.block_hashes.split_at(block_index);
        let earlier_blocks = text[..offset].as_rchunks::<BLOCK_BYTES>().1.iter().rev();
        let later_blocks = text[offset..].as_chunks::<BLOCK_BYTES>().0.iter();
        let is_match = |(block, hash): &(&[u8; BLOCK_BYTES], &u32)| hash_block(block) == **hash;
        let earlier_count =
            earlier_blocks.zip(earlier_hashes.iter().rev()).take_while(is_match).count();
        let later_count = later_blocks.zip(later_hashes).take_while(is_match).count();

        let file_blocks = block_index - earlier_count..block_index + later_count;
        let start = offset - earlier_count * BLOCK_BYTES;
        let is_complete_file = || {
            file_blocks.len() == self.block_hashes.len()
                && hash_block_at(text, start + self.normalized_bytes - BLOCK_BYTES)
                    == Some(self.suffix_hash)
        };
        (file_blocks.len() >= MIN_RUN_BLOCK_COUNT || is_complete_file()).then(|| BlockRun {
            file_blocks,
            text_range: start..offset + later_count * BLOCK_BYTES,
        })
    }
}
