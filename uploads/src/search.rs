//! Searches the parts of one request, and each decoded form of them.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::hash_map::Entry;

use alibi_schemas::upload::{SentFile, UploadEncoding};
use foldhash::HashMap;
use percent_encoding::percent_decode;

use crate::decoding::{BASE64, HEX, unescape_json};
use crate::decompression::decompress_streams;
use crate::index::ContentIndex;
use crate::normalization::normalize_content;
use crate::selection::{FileMatch, select_files};

const MAX_ENCODING_DEPTH: usize = 5;
/// The decompressed content of one decoded form.
const MAX_DECOMPRESSED_BYTES: usize = 128 << 20;
/// The total size of the decoded forms for each byte of a part. Deflate expands up to 1,032 times.
const MAX_EXPANSION_FACTOR: usize = 4096;
const MAX_TOTAL_SEARCHED_BYTES: usize = 1 << 30;
/// The prefix of a decoded form that decides whether it is text.
const TEXT_DETECTION_BYTES: usize = 512;
const MAX_REPORTED_FILE_COUNT: usize = 1000;

/// The search of one request.
pub struct UploadSearch<'a> {
    index: &'a ContentIndex,
    /// The best match of any version of each path.
    matches: HashMap<String, FileMatch>,
    /// The encodings that were decoded to get the current form, outermost first.
    encodings: Vec<UploadEncoding>,
    remaining_bytes: usize,
    is_truncated: bool,
}

impl<'a> UploadSearch<'a> {
    pub fn new(index: &'a ContentIndex) -> Self {
        Self {
            index,
            matches: HashMap::default(),
            encodings: Vec::new(),
            remaining_bytes: 0,
            is_truncated: false,
        }
    }

    /// Searches `part`, which is the request's body or its URL.
    pub fn search_part(&mut self, part: &[u8]) {
        if !self.index.files.is_empty() {
            self.remaining_bytes =
                part.len().saturating_mul(MAX_EXPANSION_FACTOR).min(MAX_TOTAL_SEARCHED_BYTES);
            self.search_form(part);
        }
    }

    /// Returns the files, with the originals and then the largest matches first, and whether a
    /// limit was reached.
    pub fn finish(self) -> (Vec<SentFile>, bool) {
        let mut matches = Vec::from_iter(self.matches.into_values());
        matches.sort_by_cached_key(|FileMatch { file, is_original }| {
            (Reverse((*is_original, file.matched_bytes)), file.path.clone())
        });
        let is_truncated = self.is_truncated || matches.len() > MAX_REPORTED_FILE_COUNT;
        let files = matches.into_iter().take(MAX_REPORTED_FILE_COUNT).map(|found| found.file);
        (files.collect(), is_truncated)
    }

    fn search_form(&mut self, form: &[u8]) {
        let Some(remaining_bytes) = self.remaining_bytes.checked_sub(form.len()) else {
            self.is_truncated = true;
            return;
        };
        self.remaining_bytes = remaining_bytes;
        self.match_files(&normalize_content(form));
        if self.encodings.len() < MAX_ENCODING_DEPTH {
            self.search_decoded_forms(form);
        }
    }

    fn search_decoded_forms(&mut self, form: &[u8]) {
        let max_bytes = MAX_DECOMPRESSED_BYTES.min(self.remaining_bytes);
        let (content, is_complete) = decompress_streams(form, max_bytes);
        self.is_truncated |= !is_complete;
        self.search_decoded(UploadEncoding::Compressed, content);

        for (encoding, digits) in [(UploadEncoding::Base64, &BASE64), (UploadEncoding::Hex, &HEX)] {
            let runs = digits.find_runs(form);
            for skipped_count in 0..digits.group_length {
                self.search_decoded(encoding, runs.decode_runs(skipped_count));
            }
        }
        // A wrongly aligned decoding is random data, which has some escapes by chance.
        if !self.encodings.is_empty() && !is_text(form) {
            return;
        }
        if self.count_encoding(UploadEncoding::Json) < 2
            && memchr::memchr(b'\\', form).is_some()
            && let content = unescape_json(form)
            && content.len() < form.len()
        {
            self.search_decoded(UploadEncoding::Json, content);
        }
        if self.count_encoding(UploadEncoding::Percent) == 0
            && let Cow::Owned(content) = percent_decode(form).into()
        {
            self.search_decoded(UploadEncoding::Percent, content);
        }
    }

    fn count_encoding(&self, encoding: UploadEncoding) -> usize {
        self.encodings.iter().filter(|applied| **applied == encoding).count()
    }

    fn search_decoded(&mut self, encoding: UploadEncoding, content: Vec<u8>) {
        if !content.is_empty() {
            self.encodings.push(encoding);
            self.search_form(&content);
            self.encodings.pop();
        }
    }

    fn match_files(&mut self, text: &[u8]) {
        let (runs_by_file, is_complete) = self.index.find_runs(text);
        self.is_truncated |= !is_complete;
        let get_rank =
            |file: &SentFile| (file.is_complete, file.matched_bytes, Reverse(file.encodings.len()));
        for mut found in select_files(self.index, text, runs_by_file) {
            found.file.encodings.clone_from(&self.encodings);
            match self.matches.entry(found.file.path.clone()) {
                Entry::Vacant(entry) => drop(entry.insert(found)),
                Entry::Occupied(mut entry) => {
                    let best = entry.get_mut();
                    best.is_original |= found.is_original;
                    if get_rank(&found.file) > get_rank(&best.file) {
                        best.file = found.file;
                    }
                }
            }
        }
    }
}

fn is_text(form: &[u8]) -> bool {
    let mut prefix = form.iter().take(TEXT_DETECTION_BYTES);
    prefix.all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
}
