//! Sends the agent's trace files to the host as they grow, so that a later rewrite cannot remove
//! their earlier content from the record.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::mem;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use alibi_schemas::wire::{MAX_CHUNK_BYTES, ToHost};
use anyhow::{Context, Result};

use crate::channel::{HIGH_WATERMARK_BYTES, HostChannel};
use crate::file_metadata::read_file_path;
use crate::files::{expand_glob, open_regular_file};
use crate::trace_discovery::{DiscoveredTrace, TraceDiscovery};

const MIN_SCAN_INTERVAL: Duration = Duration::from_millis(100);
/// Bounds the delay of a live finding. Only a scan that is slower than a quarter of it exceeds it.
const MAX_SCAN_INTERVAL: Duration = Duration::from_millis(300);
/// A change counts as an append if this many bytes before the previous end of file are unchanged.
const TAIL_BYTES: usize = 1024;
const SQLITE_MAGIC: &[u8; 16] = b"SQLite format 3\0";
const WAL_SUFFIX: &str = "-wal";

pub struct TraceFollower {
    /// The sandbox's root, through a mount that fanotify does not watch.
    root: File,
    patterns: Vec<String>,
    discovers_traces: bool,
    discovery: TraceDiscovery,
    files: HashMap<PathBuf, TraceCursor>,
    /// The SQLite databases of an earlier run that this one has not changed. They are not followed.
    inherited_databases: HashMap<PathBuf, DatabaseStamp>,
    next_scan_time: Instant,
}

/// A file's size and ctime.
type FileStamp = (u64, i64, i64);
/// The stamps of a database and of its write-ahead log.
type DatabaseStamp = [Option<FileStamp>; 2];

/// The prefix of one trace file that has been sent.
#[derive(Default)]
struct TraceCursor {
    sent_bytes: u64,
    /// The length of the prefix that was written before this run, or before its checkpoint.
    inherited_bytes: u64,
    /// The last `TAIL_BYTES` bytes that were sent.
    tail: Vec<u8>,
    hasher: blake3::Hasher,
    /// The file's stamp when it was last compared with `hasher`.
    verified_stamp: FileStamp,
}

impl TraceFollower {
    pub fn new(root: File) -> Self {
        Self {
            root,
            patterns: Vec::new(),
            discovers_traces: false,
            discovery: TraceDiscovery::default(),
            files: HashMap::new(),
            inherited_databases: HashMap::new(),
            next_scan_time: Instant::now() + MIN_SCAN_INTERVAL,
        }
    }

    /// Follows the files that match `patterns` and, if `discovers_traces`, traces at other paths.
    pub fn set_patterns(&mut self, patterns: Vec<String>, discovers_traces: bool) {
        self.discovers_traces = discovers_traces;
        self.discovery.set_followed_patterns(&patterns);
        self.patterns = patterns;
    }

    /// Handles an open of `file` by process `pid`, which must be blocked in that call.
    pub fn observe_open(&mut self, file: &File, metadata: &Metadata, pid: i32) {
        if self.discovers_traces
            && metadata.is_file()
            && let Some(path) = read_file_path(file)
        {
            self.discovery.observe_open(&self.root, path, file, metadata, pid);
        }
    }

    /// Starts to follow the traces that were discovered since the last scan.
    fn add_discovered_traces(&mut self) -> Result<()> {
        for DiscoveredTrace { path, inherited_bytes } in self.discovery.take_traces(&self.root) {
            let Some(file) = open_regular_file(&self.root, &path) else { continue };
            let cursor = self.files.entry(path.clone()).or_default();
            cursor
                .inherit_prefix(&file, inherited_bytes)
                .with_context(|| describe_failure(&path))?;
        }
        Ok(())
    }

    /// Returns the followed paths. An inherited database is among them once it has changed.
    fn list_paths(&mut self) -> Vec<PathBuf> {
        self.inherited_databases
            .retain(|path, stamp| read_database_stamp(&self.root, path) == *stamp);
        let matched_paths =
            self.patterns.iter().flat_map(|pattern| expand_glob(&self.root, pattern));
        let paths = matched_paths.chain(self.discovery.iter_trace_paths().cloned());
        paths.filter(|path| !self.inherited_databases.contains_key(trim_wal_suffix(path))).collect()
    }

    /// No suffix of a database or of its log is readable alone. Both are therefore sent completely
    /// as soon as either changes, and the reader drops the entries that precede the run.
    fn inherit_databases(&mut self) {
        for path in self.list_paths() {
            let database_path = trim_wal_suffix(&path);
            if is_database(&self.root, database_path) {
                let stamp = read_database_stamp(&self.root, database_path);
                self.inherited_databases.insert(database_path.into(), stamp);
                self.files.remove(&path);
            }
        }
    }

    /// Attributes all bytes sent so far to the checkpoint's run, so that offsets restart at 0.
    pub fn mark_as_inherited(&mut self) {
        self.inherit_databases();
        for cursor in self.files.values_mut() {
            cursor.inherited_bytes = cursor.sent_bytes;
        }
    }

    /// Attributes the current content of each trace file to the checkpoint's run, without sending it.
    pub fn inherit_existing_files(&mut self) -> Result<()> {
        self.mark_as_inherited();
        for path in self.list_paths() {
            let Some(file) = open_regular_file(&self.root, &path) else { continue };
            let cursor = self.files.entry(path.clone()).or_default();
            cursor.inherit_prefix(&file, u64::MAX).with_context(|| describe_failure(&path))?;
        }
        Ok(())
    }

    pub fn is_trace_path(&self, path: &Path) -> bool {
        self.discovery.is_trace_path(path)
    }

    /// Returns the trace files that have unsent bytes. Returns none until `next_scan_time`.
    pub fn find_grown_files(&mut self) -> Result<Vec<PathBuf>> {
        let start_time = Instant::now();
        let mut grown_paths = Vec::new();
        if start_time < self.next_scan_time {
            return Ok(grown_paths);
        }
        self.add_discovered_traces()?;
        for path in self.list_paths() {
            if let Some((file, cursor)) = self.open_cursor(&path, false)?
                && file.metadata().is_ok_and(|metadata| metadata.size() > cursor.sent_bytes)
            {
                grown_paths.push(path);
            }
        }
        // Scans take about 5% of the time, and at most 20% however many files match.
        let scan_duration = start_time.elapsed();
        let interval = (scan_duration * 20).clamp(MIN_SCAN_INTERVAL, MAX_SCAN_INTERVAL);
        self.next_scan_time = Instant::now() + interval.max(scan_duration * 4);
        Ok(grown_paths)
    }

    /// Sends the bytes that were appended to `paths`, as far as the channel's backlog allows.
    pub fn send_appended_bytes(
        &mut self,
        paths: &[PathBuf],
        channel: &mut HostChannel,
    ) -> Result<()> {
        self.send_files(paths, channel, false).map(drop)
    }

    /// Sends all trace changes to `channel`, including edits before a file's tail. Returns true
    /// once all content is queued.
    pub fn send_all_changes(&mut self, channel: &mut HostChannel) -> Result<bool> {
        self.add_discovered_traces()?;
        let paths = self.list_paths();
        self.send_files(&paths, channel, true)
    }

    fn send_files(
        &mut self,
        paths: &[PathBuf],
        channel: &mut HostChannel,
        verifies_hash: bool,
    ) -> Result<bool> {
        for path in paths {
            let Some((file, cursor)) = self.open_cursor(path, verifies_hash)? else { continue };
            let result = cursor.send_remaining_bytes(&file, path, channel);
            if !result.with_context(|| describe_failure(path))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns the file at `path` and its cursor, which is reset if the file has been rewritten.
    fn open_cursor(
        &mut self,
        path: &Path,
        verifies_hash: bool,
    ) -> Result<Option<(File, &mut TraceCursor)>> {
        let Some(file) = open_regular_file(&self.root, path) else { return Ok(None) };
        let cursor = self.files.entry(path.into()).or_default();
        if !cursor.is_prefix_of(&file, verifies_hash).with_context(|| describe_failure(path))? {
            *cursor = TraceCursor::default();
        }
        Ok(Some((file, cursor)))
    }
}

fn read_stamp(file: &File) -> io::Result<FileStamp> {
    let metadata = file.metadata()?;
    Ok((metadata.size(), metadata.ctime(), metadata.ctime_nsec()))
}

fn trim_wal_suffix(path: &Path) -> &Path {
    path.to_str().and_then(|text| text.strip_suffix(WAL_SUFFIX)).map_or(path, Path::new)
}

fn is_database(root: &File, path: &Path) -> bool {
    let mut magic = [0; SQLITE_MAGIC.len()];
    open_regular_file(root, path).is_some_and(|file| file.read_exact_at(&mut magic, 0).is_ok())
        && magic == *SQLITE_MAGIC
}

fn read_database_stamp(root: &File, path: &Path) -> DatabaseStamp {
    let mut wal_path = path.as_os_str().to_owned();
    wal_path.push(WAL_SUFFIX);
    [path, wal_path.as_ref()].map(|path| read_stamp(&open_regular_file(root, path)?).ok())
}

fn describe_failure(path: &Path) -> String {
    format!("cannot read the trace file {}", path.display())
}

impl TraceCursor {
    /// Returns whether `file` still starts with the sent bytes. Without `verifies_hash`, only the
    /// tail is compared.
    fn is_prefix_of(&mut self, file: &File, verifies_hash: bool) -> io::Result<bool> {
        let mut tail = vec![0; self.tail.len()];
        let tail_offset = self.sent_bytes - self.tail.len() as u64;
        if file.read_exact_at(&mut tail, tail_offset).is_err() || tail != self.tail {
            return Ok(false);
        }
        if !verifies_hash {
            return Ok(true);
        }
        let stamp = read_stamp(file)?;
        if mem::replace(&mut self.verified_stamp, stamp) == stamp {
            return Ok(true);
        }
        let prefix_hash =
            blake3::Hasher::new().update_reader(file.take(self.sent_bytes))?.finalize();
        Ok(prefix_hash == self.hasher.finalize())
    }

    /// Advances the cursor to `end_offset` or to the end of `file`, without sending the content.
    fn inherit_prefix(&mut self, file: &File, end_offset: u64) -> io::Result<()> {
        while !self.read_chunk(file, end_offset)?.is_empty() {}
        self.inherited_bytes = self.sent_bytes;
        Ok(())
    }

    /// Reads from offset `sent_bytes`, and advances the cursor. The result is empty at `end_offset`
    /// and at end of file.
    fn read_chunk(&mut self, file: &File, end_offset: u64) -> io::Result<Vec<u8>> {
        let max_length = end_offset.saturating_sub(self.sent_bytes).min(MAX_CHUNK_BYTES as u64);
        let mut bytes = vec![0; max_length as usize];
        let length = file.read_at(&mut bytes, self.sent_bytes)?;
        bytes.truncate(length);
        self.hasher.update(&bytes);
        self.tail.extend(&bytes[length.saturating_sub(TAIL_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        self.sent_bytes += length as u64;
        Ok(bytes)
    }

    /// Returns false if the channel's backlog stopped it before the end of the file.
    fn send_remaining_bytes(
        &mut self,
        file: &File,
        path: &Path,
        channel: &mut HostChannel,
    ) -> Result<bool> {
        while self.sent_bytes < file.metadata()?.size() {
            // Traces use at most half of the backlog, so that they never freeze the workload.
            if channel.backlog_bytes() >= HIGH_WATERMARK_BYTES / 2 {
                return Ok(false);
            }
            let offset = self.sent_bytes - self.inherited_bytes;
            let bytes = self.read_chunk(file, u64::MAX)?.into();
            let path = path.as_os_str().as_bytes().to_vec().into();
            channel.queue_message(&ToHost::Trace { path, offset, bytes })?;
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Returns the path and the offset from which each followed file would be sent.
    fn list_start_offsets(follower: &mut TraceFollower) -> Vec<String> {
        let paths = follower.list_paths();
        Vec::from_iter(paths.iter().map(|path| {
            let (_, cursor) = follower.open_cursor(path, true).unwrap().unwrap();
            format!("{} {}", path.display(), cursor.sent_bytes)
        }))
    }

    #[test]
    fn inherited_database_is_sent_completely_once_its_log_changes() {
        for is_restored_clone in [false, true] {
            let root = tempfile::tempdir().unwrap();
            let write_file = |name, content: &[u8]| fs::write(root.path().join(name), content);
            write_file("a.db", SQLITE_MAGIC).unwrap();
            write_file("a.db-wal", b"frame").unwrap();
            write_file("a.jsonl", b"{}\n").unwrap();
            let mut follower = TraceFollower::new(File::open(root.path()).unwrap());
            follower.set_patterns(vec!["/a.*".into()], false);
            if is_restored_clone {
                for path in follower.list_paths() {
                    let (file, cursor) = follower.open_cursor(&path, false).unwrap().unwrap();
                    cursor.read_chunk(&file, u64::MAX).unwrap();
                }
                follower.mark_as_inherited();
            } else {
                follower.inherit_existing_files().unwrap();
            }
            assert_eq!(list_start_offsets(&mut follower), ["/a.jsonl 3"]);

            write_file("a.db-wal", b"frame frame").unwrap();
            assert_eq!(list_start_offsets(&mut follower), ["/a.db 0", "/a.db-wal 0", "/a.jsonl 3"]);
        }
    }
}
