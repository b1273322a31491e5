//! Decides which of the files that have runs in a text count as sent. Sizes are normalized bytes.

use std::cmp::Reverse;

use alibi_schemas::path::file_name;
use alibi_schemas::upload::SentFile;
use foldhash::HashMap;

use crate::index::{BLOCK_BYTES, BlockRun, ContentIndex, IndexedFile, MIN_RUN_BLOCK_COUNT};
use crate::normalization::normalize_content;

/// A file counts as complete with this percentage of its blocks, which allows for chunk headers.
const MIN_COMPLETE_PERCENTAGE: usize = 98;
/// A smaller complete file does not count if it is only a part of a larger file in the text.
const MIN_DISTINCTIVE_FILE_BYTES: usize = 256;
/// A part of a file counts at this size, if no other original has the same text.
const MIN_EXCLUSIVE_PART_BYTES: usize = 384;
/// Replaces [`MIN_EXCLUSIVE_PART_BYTES`] if the part is at least half of its file.
const MIN_EXCLUSIVE_HALF_BYTES: usize = 128;
/// A part of this size is too large to be boilerplate, even if several files have it.
const MIN_SHARED_PART_BYTES: usize = 2048;
/// A file of under [`MIN_RUN_BLOCK_COUNT`] blocks counts in a text up to this multiple of its size.
const MAX_TEXT_TO_SHORT_FILE_RATIO: usize = 24;
/// In a longer text, its name must precede it within this distance, as in an archive or a form.
const MAX_NAME_DISTANCE: usize = 256;

pub struct FileMatch {
    pub file: SentFile,
    pub is_original: bool,
}

struct Candidate<'a> {
    file: &'a IndexedFile,
    runs: Vec<BlockRun>,
    /// The number of distinct blocks of `file` that `runs` have.
    block_count: usize,
}

/// The state of [`BLOCK_BYTES`] of the text.
#[derive(Clone, Copy, Default)]
struct Coverage {
    original_count: u8,
    /// Whether an original that was already selected has these bytes.
    is_explained: bool,
}

/// Returns the files that the normalized `text` carries. Their `encodings` are empty.
pub fn select_files(
    index: &ContentIndex,
    text: &[u8],
    runs_by_file: HashMap<usize, Vec<BlockRun>>,
) -> Vec<FileMatch> {
    let mut candidates: Vec<_> = runs_by_file
        .into_iter()
        .map(|(file_index, runs)| Candidate::new(&index.files[file_index], runs))
        .collect();
    candidates.sort_by_key(|candidate| {
        (
            Reverse((candidate.has_all_blocks(), candidate.block_count)),
            &candidate.file.identity.path,
        )
    });
    let mut coverage = vec![Coverage::default(); text.len() / BLOCK_BYTES + 1];
    for candidate in candidates.iter().filter(|candidate| candidate.file.identity.is_original) {
        for index in candidate.iter_coverage_indexes() {
            coverage[index].original_count = coverage[index].original_count.saturating_add(1);
        }
    }
    let mut matches = Vec::new();
    for candidate in candidates {
        if !candidate.is_significant(text, &coverage) {
            continue;
        }
        if candidate.file.identity.is_original {
            candidate.iter_coverage_indexes().for_each(|index| coverage[index].is_explained = true);
        }
        matches.push(candidate.to_match());
    }
    matches
}

impl<'a> Candidate<'a> {
    fn new(file: &'a IndexedFile, mut runs: Vec<BlockRun>) -> Self {
        runs.sort_by_key(|run| run.file_blocks.start);
        let mut block_count = 0;
        let mut counted_end = 0;
        for BlockRun { file_blocks, .. } in &runs {
            block_count += file_blocks.end.saturating_sub(file_blocks.start.max(counted_end));
            counted_end = counted_end.max(file_blocks.end);
        }
        Self { file, runs, block_count }
    }

    fn has_all_blocks(&self) -> bool {
        self.block_count * 100 >= self.file.block_hashes.len() * MIN_COMPLETE_PERCENTAGE
    }

    fn iter_coverage_indexes(&self) -> impl Iterator<Item = usize> {
        let ranges = self.runs.iter().map(|run| &run.text_range);
        ranges.flat_map(|range| range.start / BLOCK_BYTES..range.end / BLOCK_BYTES)
    }

    fn is_significant(&self, text: &[u8], coverage: &[Coverage]) -> bool {
        let count_bytes = |is_counted: &dyn Fn(Coverage) -> bool| {
            let indexes = self.iter_coverage_indexes().filter(|index| is_counted(coverage[*index]));
            indexes.count().min(self.block_count) * BLOCK_BYTES
        };
        let file_bytes = self.file.block_hashes.len() * BLOCK_BYTES;
        let unexplained_bytes = count_bytes(&|coverage| !coverage.is_explained);
        if self.has_all_blocks() {
            return file_bytes >= MIN_DISTINCTIVE_FILE_BYTES
                || unexplained_bytes * 2 > file_bytes
                    && (self.block_count >= MIN_RUN_BLOCK_COUNT
                        || text.len() <= file_bytes * MAX_TEXT_TO_SHORT_FILE_RATIO
                        || self.follows_own_name(text));
        }
        let own_count = u8::from(self.file.identity.is_original);
        let exclusive_bytes = count_bytes(&|coverage| coverage.original_count == own_count);
        exclusive_bytes >= MIN_EXCLUSIVE_PART_BYTES
            || exclusive_bytes >= MIN_EXCLUSIVE_HALF_BYTES.max(file_bytes / 2)
            || unexplained_bytes >= MIN_SHARED_PART_BYTES
    }

    fn follows_own_name(&self, text: &[u8]) -> bool {
        let name = normalize_content(file_name(&self.file.identity.path).as_bytes());
        let finder = memchr::memmem::Finder::new(&name);
        let mut starts = self.runs.iter().map(|run| run.text_range.start);
        !name.is_empty()
            && starts.any(|start| {
                finder.find(&text[start.saturating_sub(MAX_NAME_DISTANCE)..start]).is_some()
            })
    }

    fn to_match(&self) -> FileMatch {
        let IndexedFile { identity, indexed_bytes, block_hashes, .. } = self.file;
        let file = SentFile {
            path: identity.path.clone(),
            is_complete: self.has_all_blocks() && *indexed_bytes == identity.size,
            matched_bytes: indexed_bytes * self.block_count as u64 / block_hashes.len() as u64,
            encodings: Vec::new(),
        };
        FileMatch { file, is_original: identity.is_original }
    }
}
