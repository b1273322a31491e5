//! Sends the versions that are copied at once, under the paths that their files have at that point.

use std::fs::{File, Metadata};
use std::mem;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;
use nix::fcntl::OFlag;

use super::file_capture::{
    CaptureCause, CaptureSink, FileCapture, FileLocation, build_attributes, get_file_id,
    read_metadata,
};
use super::limits::MAX_VERSION_BYTES;
use super::streamer::LatestVersion;
use super::transfer::hash_content;
use crate::file_metadata::{
    FileStamp, has_writable_mapping, read_descriptor_link, read_range, strip_deleted_suffix,
};
use crate::files::open_beneath;
use crate::sys;

/// The maximum number of times that a captured file's path is reread during concurrent renames.
const MAX_PATH_REFRESH_COUNT: usize = 4;

impl FileCapture {
    /// Sends a `Content` message, which has no bytes if the version exceeds a limit.
    pub(super) fn capture_version(
        &mut self,
        file: &Rc<File>,
        metadata: &Metadata,
        cause: CaptureCause,
        sink: &mut CaptureSink<'_>,
    ) -> Result<()> {
        let id = get_file_id(metadata);
        let stamp = FileStamp::from_metadata(metadata);
        let location = self.locate_file(file, metadata);
        let path = &location.path;
        let is_close = cause == CaptureCause::Close;
        // Another file may have the path of a deleted one.
        if is_close && !location.is_deleted {
            self.writers.record_close(path);
        }
        let is_mapped = self.writers.is_mapped(id);
        let is_open = !location.is_deleted
            && (is_mapped || self.writers.has_unclosed_open(path))
            && self.has_writer_or_mapping(file, path);
        if is_open && is_mapped && !is_close && self.is_mapped_file_unchanged(file, metadata) {
            return Ok(());
        }
        if is_close || is_mapped {
            self.hasher.invalidate_file(metadata);
        }

        let is_within_limits = self.limits.admit_version(id, stamp);
        let bytes = is_within_limits.then(|| read_range(file, 0, stamp.size).ok()).flatten();
        let unchanged_version = (bytes.is_none() && !is_open && !is_mapped)
            .then(|| self.unstored.find_unchanged_version(metadata, is_close))
            .flatten();
        // Version 0 has no `content` event, so the file gets a number of its own.
        let unchanged_version = unchanged_version.filter(|version| *version != 0);
        let version = unchanged_version.unwrap_or_else(|| self.allocate_version());
        let mut attributes = build_attributes(metadata, version, is_open);
        attributes.size = bytes.as_ref().map_or(stamp.size, |bytes| bytes.len() as u64);

        if unchanged_version.is_none() {
            self.unstored.remove_version(id);
            if bytes.is_none() && !is_open && self.may_stream_file(path, sink) {
                self.watcher.watch_opens(file);
                self.unstored.insert_version(file, metadata, attributes);
            }
        }
        self.update_open_file(file, metadata, is_open, bytes.as_deref());
        let location = self.settle_location(file, metadata, location, sink)?;
        sink.channel.queue_message(&location.into_content_message(attributes, bytes))
    }

    pub(super) fn allocate_version(&mut self) -> u64 {
        self.last_version += 1;
        self.last_version
    }

    fn has_writer_or_mapping(&self, file: &File, path: &Path) -> bool {
        sys::has_writer(file) || has_writable_mapping(&self.upper_layer, path)
    }

    /// Compares the content, because a write to a page that is already dirty changes no timestamp.
    fn is_mapped_file_unchanged(&self, file: &File, metadata: &Metadata) -> bool {
        let id = get_file_id(metadata);
        match self.writers.open_files.get(&id).and_then(|open_file| open_file.captured_hash) {
            Some(hash) if metadata.size() <= MAX_VERSION_BYTES => {
                read_range(file, 0, metadata.size()).is_ok_and(|bytes| hash_content(&bytes) == hash)
            }
            _ => self.limits.find_last_stamp(id) == Some(FileStamp::from_metadata(metadata)),
        }
    }

    /// Records that the file's latest version has `content`.
    fn update_open_file(
        &mut self,
        file: &Rc<File>,
        metadata: &Metadata,
        is_open: bool,
        content: Option<&[u8]>,
    ) {
        let id = get_file_id(metadata);
        self.streamer.cancel_sample(id);
        if is_open && let Some(open_file) = self.writers.track_file(id, file) {
            let hash = content.map(hash_content);
            open_file.captured_hash = hash;
            self.streamer.latest_versions.insert(id, LatestVersion { stamp: None, hash });
        } else {
            self.writers.open_files.remove(&id);
            self.streamer.latest_versions.remove(&id);
        }
    }

    pub(super) fn locate_file(&self, file: &File, metadata: &Metadata) -> FileLocation {
        // The kernel cannot report a path that is longer than PATH_MAX.
        let path =
            read_descriptor_link(file).unwrap_or_else(|| format!("/#{}", metadata.ino()).into());
        let Some(unlinked_path) = strip_deleted_suffix(&path) else {
            return FileLocation { path, is_deleted: false };
        };
        let is_name_of_file = |name: &&PathBuf| {
            let result =
                open_beneath(&self.root, name, OFlag::O_PATH).and_then(|file| file.metadata());
            result.is_ok_and(|other_metadata| get_file_id(&other_metadata) == get_file_id(metadata))
        };
        // The suffix can be part of the name, or the file can have been linked to another name.
        let mut names = [&path].into_iter().chain(self.writers.iter_link_paths(unlinked_path));
        let name = names.find(is_name_of_file);
        FileLocation {
            path: name.map_or(unlinked_path, PathBuf::as_path).into(),
            is_deleted: name.is_none(),
        }
    }

    /// Queues the probes' records, and returns the location that the file has after them. A version
    /// must follow the rename records that produced its path, and precede later ones.
    pub(super) fn settle_location(
        &mut self,
        file: &File,
        metadata: &Metadata,
        mut location: FileLocation,
        sink: &mut CaptureSink<'_>,
    ) -> Result<FileLocation> {
        for _ in 0..MAX_PATH_REFRESH_COUNT {
            sink.forwarder.drain_ring(sink.channel)?;
            if !self.apply_hints(sink) {
                break;
            }
            let previous_location = mem::replace(&mut location, self.locate_file(file, metadata));
            if location == previous_location {
                break;
            }
        }
        Ok(location)
    }

    /// Captures the final version of each tracked file that no longer has a writer. The end of a
    /// mapping raises no event on the overlay, because the mapping has the upper layer's file.
    pub(super) fn sweep_open_files(&mut self, sink: &mut CaptureSink<'_>) -> Result<()> {
        let start_time = Instant::now();
        for file in self.writers.list_open_files() {
            if !sink.channel.has_capacity() {
                return Ok(());
            } else if sys::has_writer(&file) {
                continue;
            }
            let metadata = read_metadata(&file)?;
            let FileLocation { path, is_deleted } = self.locate_file(&file, &metadata);
            if is_deleted || !has_writable_mapping(&self.upper_layer, &path) {
                self.capture_version(&file, &metadata, CaptureCause::Other, sink)?;
            }
        }
        self.last_sweep_time = Instant::now();
        self.sweep_throttle.record_completion(start_time);
        Ok(())
    }
}
