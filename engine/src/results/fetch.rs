//! Requests directory listings and file content from the guest, and validates each response.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsStr;
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use alibi_assets::erofs::DriveInode;
use alibi_policy::Policy;
use alibi_recorder::MAX_CONTENT_BYTES;
use alibi_results::LiveResults;
use alibi_schemas::text::{escape_bytes, truncate_text};
use alibi_schemas::wire::{
    FetchRequest, FetchResponse, ListingEntry, MAX_LISTING_COUNT, MAX_READ_BYTES,
};
use alibi_schemas::{EventKind, EventSource, RunPlan};

use crate::channel::ChannelError;
use crate::error::SessionError;
use crate::recording::BaseFiles;
use crate::session::{FetchOutcome, Session};

/// Limits on the entries that are listed in one walk, and in one directory.
const MAX_LISTED_COUNT: usize = 2_000_000;
pub const MAX_DIRECTORY_ENTRY_COUNT: usize = 500_000;
/// An entry counts once more for each multiple of this path length, which bounds a walk's memory.
const PATH_BYTES_PER_ENTRY: usize = 256;
pub(super) const MAX_PATH_BYTES: usize = 4095;
/// Requests are sent in batches, to save round trips. The guest holds a batch's responses in memory.
pub(super) const LIST_BATCH_COUNT: usize = 32;
const READ_BATCH_COUNT: usize = 256;
const READ_BATCH_BYTES: u64 = 8 << 20;
const MAX_WARNING_COUNT: usize = 8;
const MAX_WARNING_PATH_LENGTH: usize = 200;

/// Why one file or directory cannot be collected. The others still are.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(super) enum FetchError {
    #[error("it is over 256 MiB")]
    FileTooLarge,
    #[error("the files are far larger in total than the sandbox's disk")]
    TotalTooLarge,
    #[error("it cannot be read")]
    Unreadable,
    #[error("its path is over {MAX_PATH_BYTES} bytes")]
    PathTooLong,
    #[error("it has over 500,000 entries, or the tree has over 2 million")]
    TooManyEntries,
}

pub(super) type FetchResult<T> = std::result::Result<T, FetchError>;

/// Takes a directory's path, and the number of entries to skip.
type ListingRequestBuilder = fn(&[u8], usize) -> FetchRequest;

/// A file, link or directory in the guest.
#[derive(Clone)]
pub(super) struct GuestEntry {
    pub path: Vec<u8>,
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
}

impl GuestEntry {
    pub fn new(directory: &[u8], listing_entry: &ListingEntry) -> Self {
        Self {
            path: join_path(directory, &listing_entry.name),
            mode: listing_entry.mode,
            size: listing_entry.size,
            inode: listing_entry.inode,
        }
    }

    pub fn name(&self) -> &[u8] {
        split_name(&self.path).1
    }

    pub fn is_directory(&self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFDIR
    }

    pub fn is_regular_file(&self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFREG
    }

    /// The inode number on a base drive, shifted as in [`is_unchanged`], if the file is from one.
    pub fn base_inode_number(&self) -> Option<u64> {
        (self.inode >> 56 != 0).then_some(self.inode << 8)
    }
}

/// Why the results are incomplete.
pub enum CollectionError {
    /// The guest's data or the user prevented it. The session itself can continue.
    Incomplete(String),
    Session(SessionError),
}

impl<T: Into<SessionError>> From<T> for CollectionError {
    fn from(error: T) -> Self {
        Self::Session(error.into())
    }
}

pub(super) type Result<T> = std::result::Result<T, CollectionError>;

/// Fetches from the guest of a draining or frozen session, within limits on the entries and the bytes.
pub(super) struct Collector<'a, 's> {
    pub session: &'a mut Session<'s>,
    pub policy: &'a Policy,
    pub plan: &'a RunPlan,
    /// Whether a `Stop` command aborts the collection.
    is_cancellable: bool,
    /// Each `.git` entry in the listings so far, by path.
    pub git_entries: BTreeMap<Vec<u8>, ListingEntry>,
    listed_count: usize,
    /// The bytes that may still be fetched. Sparse files and hard links can exceed the sandbox's disk.
    remaining_bytes: u64,
    /// The paths that could not be collected, with the reasons, for display.
    pub warnings: Vec<String>,
    /// If set, it receives the results instead of the record.
    pub live_results: Option<LiveResults>,
}

/// Changing a file, or any descendant of a directory, causes an overlayfs copy-up, which sets its ctime.
/// The shift discards the layer number, which overlayfs puts in the high bits of an inode number.
pub(super) fn is_unchanged(base_inode: DriveInode, entry: &ListingEntry) -> bool {
    base_inode.inode << 8 == entry.inode << 8 && base_inode.modified_time == entry.ctime
}

pub(super) fn join_path(directory: &[u8], name: &[u8]) -> Vec<u8> {
    [directory, b"/", name].concat()
}

/// Splits `path` into its parent directory and last component.
pub(super) fn split_name(path: &[u8]) -> (&[u8], &[u8]) {
    let name_start = path.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1);
    (&path[..name_start.saturating_sub(1)], &path[name_start..])
}

impl<'a, 's> Collector<'a, 's> {
    pub fn new(session: &'a mut Session<'s>, policy: &'a Policy, is_cancellable: bool) -> Self {
        let mut collector = Self {
            plan: session.plan,
            session,
            policy,
            is_cancellable,
            git_entries: BTreeMap::new(),
            listed_count: 0,
            remaining_bytes: 0,
            warnings: Vec::new(),
            live_results: None,
        };
        collector.reset_limits();
        collector
    }

    pub fn base_files(&mut self) -> &mut BaseFiles {
        &mut self.session.recorder.base_files
    }

    /// Resets the limit counters. Each kind of result has its own limits, so that exceeding one
    /// does not affect the others.
    pub fn reset_limits(&mut self) {
        self.listed_count = 0;
        self.remaining_bytes = 2 * (self.plan.limits.disk + self.plan.workspace.bytes) + (1 << 30);
    }

    pub fn warn_uncollected_path(&mut self, path: &[u8], cause: impl Display) {
        if self.warnings.len() < MAX_WARNING_COUNT {
            let path = escape_bytes(path);
            self.warnings
                .push(format!("{} ({cause})", truncate_text(&path, MAX_WARNING_PATH_LENGTH)));
        } else if self.warnings.len() == MAX_WARNING_COUNT {
            self.warnings.push("and more".into());
        }
    }

    fn send_request(&mut self, request: FetchRequest) -> Result<()> {
        Ok(self.session.send_fetch_request(request)?)
    }

    /// Receives the next response, in request order. Returns `None` if the guest could not serve
    /// the request.
    fn receive_response(&mut self) -> Result<Option<FetchResponse>> {
        match self.session.receive_fetch_response(self.is_cancellable)? {
            FetchOutcome::Response(response) => Ok(response),
            FetchOutcome::Cancelled => {
                Err(CollectionError::Incomplete("stopped by the user".into()))
            }
        }
    }

    fn receive_page(&mut self) -> Result<FetchResult<Vec<ListingEntry>>> {
        let Some(FetchResponse::Listing(page)) = self.receive_response()? else {
            return Ok(Err(FetchError::Unreadable));
        };
        let is_valid_name = |name: &[u8]| {
            !matches!(name, b"" | b"." | b"..")
                && name.len() <= MAX_PATH_BYTES
                && !name.contains(&b'/')
                && !name.contains(&0)
        };
        if page.len() > MAX_LISTING_COUNT || !page.iter().all(|entry| is_valid_name(&entry.name)) {
            return Err(ChannelError::Protocol("malformed directory listing".into()).into());
        }
        Ok(Ok(page))
    }

    /// Returns the listing of each of up to [`LIST_BATCH_COUNT`] directories.
    pub fn list_directories(
        &mut self,
        paths: &[&[u8]],
    ) -> Result<Vec<FetchResult<Vec<ListingEntry>>>> {
        self.fetch_listings(paths, |path, skip_count| FetchRequest::List {
            path: path.to_vec().into(),
            skip_count,
        })
    }

    /// Like [`Self::list_directories`], for [`FetchRequest::ListChanges`].
    pub fn list_changed_entries(
        &mut self,
        paths: &[&[u8]],
    ) -> Result<Vec<FetchResult<Vec<ListingEntry>>>> {
        self.fetch_listings(paths, |path, skip_count| FetchRequest::ListChanges {
            path: path.to_vec().into(),
            skip_count,
        })
    }

    fn fetch_listings(
        &mut self,
        paths: &[&[u8]],
        build_request: ListingRequestBuilder,
    ) -> Result<Vec<FetchResult<Vec<ListingEntry>>>> {
        if self.listed_count >= MAX_LISTED_COUNT {
            return Ok(paths.iter().map(|_| Err(FetchError::TooManyEntries)).collect());
        }
        for path in paths {
            self.send_request(build_request(path, 0))?;
        }
        let first_pages = paths.iter().map(|_| self.receive_page()).collect::<Result<Vec<_>>>()?;
        paths
            .iter()
            .zip(first_pages)
            .map(|(path, page)| self.finish_listing(path, page, build_request))
            .collect()
    }

    fn finish_listing(
        &mut self,
        path: &[u8],
        mut next_page: FetchResult<Vec<ListingEntry>>,
        build_request: ListingRequestBuilder,
    ) -> Result<FetchResult<Vec<ListingEntry>>> {
        let mut entries = Vec::new();
        loop {
            let Ok(page) = next_page else { return Ok(next_page) };
            let costs =
                page.iter().map(|entry| 1 + (path.len() + entry.name.len()) / PATH_BYTES_PER_ENTRY);
            self.listed_count += costs.sum::<usize>();
            let is_last = page.len() < MAX_LISTING_COUNT;
            if let Some(entry) =
                page.iter().find(|entry| **entry.name == *b".git" && entry.mode != 0)
            {
                self.git_entries.insert(join_path(path, b".git"), entry.clone());
            }
            entries.extend(page);
            if self.listed_count > MAX_LISTED_COUNT || entries.len() > MAX_DIRECTORY_ENTRY_COUNT {
                return Ok(Err(FetchError::TooManyEntries));
            } else if is_last {
                return Ok(Ok(entries));
            }
            self.send_request(build_request(path, entries.len()))?;
            next_page = self.receive_page()?;
        }
    }

    /// Returns the entries of one directory. It is an error if they cannot be listed.
    pub fn list_directory(&mut self, path: &[u8]) -> Result<Vec<ListingEntry>> {
        self.list_directories(&[path])?.swap_remove(0).map_err(|error| match error {
            FetchError::Unreadable => build_unreadable_error(path),
            error => {
                CollectionError::Incomplete(format!("cannot list {}: {error}", escape_bytes(path)))
            }
        })
    }

    /// Passes the content of each file, or the target of each link, to `visit_file` with its index in
    /// `entries`. The smallest come first, so that the total limit excludes only the largest.
    pub fn read_files(
        &mut self,
        entries: &[&GuestEntry],
        mut visit_file: impl FnMut(&mut Self, usize, FetchResult<Vec<u8>>) -> Result<()>,
    ) -> Result<()> {
        let mut indices: Vec<_> = (0..entries.len()).collect();
        indices.sort_by_key(|index| entries[*index].size);
        let mut chunks = VecDeque::new();
        for index in indices {
            let size = entries[index].size;
            if size > MAX_CONTENT_BYTES {
                visit_file(self, index, Err(FetchError::FileTooLarge))?;
            } else if size > self.remaining_bytes {
                visit_file(self, index, Err(FetchError::TotalTooLarge))?;
            } else {
                self.remaining_bytes -= size;
                for start in (0..size.max(1)).step_by(MAX_READ_BYTES) {
                    chunks.push_back((index, start..size.min(start + MAX_READ_BYTES as u64)));
                }
            }
        }

        let mut content = Ok(Vec::new());
        while !chunks.is_empty() {
            let mut batch = Vec::new();
            let mut batch_bytes = 0;
            while batch.len() < READ_BATCH_COUNT
                && batch_bytes < READ_BATCH_BYTES
                && let Some((index, range)) = chunks.pop_front()
            {
                let path = &entries[index].path;
                self.send_request(FetchRequest::Read {
                    path: path.clone().into(),
                    offset: range.start,
                })?;
                batch_bytes += range.end - range.start + path.len() as u64;
                batch.push((index, range));
            }
            for (index, range) in batch {
                match (self.receive_response()?, &mut content) {
                    (Some(FetchResponse::Bytes(bytes)), Ok(content))
                        if bytes.len() as u64 == range.end - range.start =>
                    {
                        content.extend_from_slice(&bytes);
                    }
                    _ => content = Err(FetchError::Unreadable),
                }
                // Responses are outstanding here, so `visit_file` must not fetch.
                if range.end == entries[index].size {
                    visit_file(self, index, std::mem::replace(&mut content, Ok(Vec::new())))?;
                }
            }
        }
        Ok(())
    }

    pub fn read_file(&mut self, entry: &GuestEntry) -> Result<FetchResult<Vec<u8>>> {
        let mut result = Err(FetchError::Unreadable);
        self.read_files(&[entry], |_, _, content| {
            result = content;
            Ok(())
        })?;
        Ok(result)
    }

    pub fn read_at(&mut self, path: &[u8], offset: u64) -> Result<Vec<u8>> {
        self.send_request(FetchRequest::Read { path: path.to_vec().into(), offset })?;
        let Some(FetchResponse::Bytes(bytes)) = self.receive_response()? else {
            return Err(build_unreadable_error(path));
        };
        self.remaining_bytes = self
            .remaining_bytes
            .checked_sub(bytes.len() as u64)
            .ok_or_else(|| CollectionError::Incomplete(FetchError::TotalTooLarge.to_string()))?;
        Ok(bytes.into_vec())
    }

    pub fn record_event(&mut self, kind: EventKind) -> Result<()> {
        match (&mut self.live_results, kind) {
            (Some(results), EventKind::Change(change)) => results.changes.push(*change),
            (Some(results), EventKind::File(commits)) => results.commits.push(commits),
            (_, kind) => self.session.recorder.append_event(EventSource::Guest, kind)?,
        }
        Ok(())
    }
}

pub(super) fn build_unreadable_error(path: &[u8]) -> CollectionError {
    CollectionError::Incomplete(format!("cannot read {}", escape_bytes(path)))
}

pub(super) fn as_path(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(path))
}
