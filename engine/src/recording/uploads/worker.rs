//! Indexes the files that were read, and searches requests for them, on a thread of its own.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read};

use alibi_assets::erofs::DriveReader;
use alibi_schemas::error::format_error_chain;
use alibi_schemas::text::unescape_bytes;
use alibi_schemas::upload::SentFile;
use alibi_uploads::{ContentIndex, FileIdentity, UploadSearch};
use indexmap::IndexSet;
use tracing::warn;

use super::read_files::{ReadVersion, VersionSource};

/// The prefix of one file that is indexed.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// Beyond this total, the index is rebuilt from the latest reads, to half of this size.
const MAX_INDEXED_BYTES: u64 = 512 << 20;

pub struct SearchJob {
    /// The versions that were read since the previous job, oldest first.
    pub new_versions: IndexSet<ReadVersion>,
    pub path_and_query: String,
    pub body: Vec<u8>,
}

pub struct SearchResult {
    pub files: Vec<SentFile>,
    /// Whether the request may carry other files too.
    pub is_truncated: bool,
}

pub struct SearchWorker {
    inputs_drive: DriveReader,
    index: ContentIndex,
    indexed_versions: HashSet<ReadVersion>,
    /// The position of the last read of each version among all reads.
    read_positions: HashMap<ReadVersion, usize>,
    read_count: usize,
    /// Whether `index` lacks a version that was read.
    lacks_versions: bool,
}

impl SearchWorker {
    pub fn new(inputs_drive: DriveReader) -> Self {
        Self {
            inputs_drive,
            index: ContentIndex::default(),
            indexed_versions: HashSet::new(),
            read_positions: HashMap::new(),
            read_count: 0,
            lacks_versions: false,
        }
    }

    pub fn run_job(&mut self, job: SearchJob) -> SearchResult {
        self.update_index(job.new_versions);
        let mut search = UploadSearch::new(&self.index);
        search.search_part(job.path_and_query.as_bytes());
        search.search_part(&job.body);
        let (files, is_truncated) = search.finish();
        let is_truncated = is_truncated || self.lacks_versions && !job.body.is_empty();
        SearchResult { files, is_truncated }
    }

    fn update_index(&mut self, new_versions: IndexSet<ReadVersion>) {
        self.read_positions.extend(new_versions.iter().cloned().zip(self.read_count..));
        self.read_count += new_versions.len();
        if self.add_versions(new_versions.into_iter().rev(), MAX_INDEXED_BYTES) {
            return;
        }
        self.lacks_versions = true;
        self.index = ContentIndex::default();
        self.indexed_versions.clear();
        let mut versions = Vec::from_iter(self.read_positions.clone());
        versions.sort_unstable_by_key(|(_, position)| *position);
        let versions = versions.into_iter().rev().map(|(version, _)| version);
        self.add_versions(versions, MAX_INDEXED_BYTES / 2);
    }

    /// Returns false if the index reached `max_indexed_bytes` before the end of `versions`.
    fn add_versions(
        &mut self,
        versions: impl Iterator<Item = ReadVersion>,
        max_indexed_bytes: u64,
    ) -> bool {
        for version in versions {
            if self.indexed_versions.contains(&version) {
                continue;
            }
            if self.index.indexed_bytes() >= max_indexed_bytes {
                return false;
            }
            match self.read_version(&version) {
                Ok(Some((content, size))) => {
                    let is_original = !matches!(version.source, VersionSource::Written(_));
                    let identity = FileIdentity { path: version.path.clone(), size, is_original };
                    self.index.add_file(identity, &content);
                }
                Ok(None) => {}
                Err(error) => {
                    warn!(error = %format_error_chain(&error), "cannot index a file for uploads");
                    self.lacks_versions = true;
                }
            }
            self.indexed_versions.insert(version);
        }
        true
    }

    /// Returns a prefix of the content and its complete size, or `None` if the drive has no such file.
    fn read_version(&mut self, version: &ReadVersion) -> io::Result<Option<(Vec<u8>, u64)>> {
        match &version.source {
            VersionSource::InputsDrive => {
                let inode = self.inputs_drive.find_inode(&unescape_bytes(&version.path))?;
                let Some(inode) = inode.filter(|inode| inode.is_file()) else { return Ok(None) };
                Ok(Some((self.inputs_drive.read_prefix(inode, MAX_FILE_BYTES)?, inode.size)))
            }
            VersionSource::Inherited(path) | VersionSource::Written(path) => {
                let file = fs_err::File::open(path)?;
                let size = file.metadata()?.len();
                let mut content = Vec::new();
                file.take(MAX_FILE_BYTES).read_to_end(&mut content)?;
                Ok(Some((content, size)))
            }
        }
    }
}
