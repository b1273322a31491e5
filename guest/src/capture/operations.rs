//! Decides, for each file operation of the workload, which version to send and when to let the
//! operation proceed.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Instant;

use alibi_ebpf::FileHint;
use anyhow::Result;
use nix::fcntl::OFlag;
use nix::sys::fanotify::MaskFlags;

use super::file_capture::{
    CaptureCause, CaptureSink, FileCapture, TruncatedFile, build_attributes, get_file_id,
    read_metadata,
};
use super::limits::MAX_VERSION_BYTES;
use super::truncation::BlockedTruncation;
use super::watcher::{BlockedCall, WatchedOperation};
use super::writers::DuePath;
use crate::file_metadata::{FileStamp, get_modified_ns, read_file_path, to_unix_ns};
use crate::files::{open_beneath, open_regular_file};
use crate::program_hasher::HashProgress;
use crate::sys;

impl FileCapture {
    /// Returns the operation if it is incomplete.
    pub(super) fn handle_operation(
        &mut self,
        operation: WatchedOperation,
        sink: &mut CaptureSink<'_>,
    ) -> Result<Option<WatchedOperation>> {
        if self.must_wait_for_hash(&operation)? {
            self.postponed_operations.push(operation);
            return Ok(None);
        }
        match operation {
            WatchedOperation::Exec(file) => {
                let metadata = read_metadata(&file)?;
                let HashProgress::Done { message, .. } = self.hash_program(&file, &metadata) else {
                    let is_detached = self.try_detach_hash(&file, metadata, sink)?;
                    return Ok((!is_detached).then_some(WatchedOperation::Exec(file)));
                };
                if let Some(message) = message {
                    // The records of earlier execs must be decoded with the previous hash.
                    sink.forwarder.drain_ring(sink.channel)?;
                    sink.channel.queue_message(&message)?;
                }
                self.watcher.release_call(BlockedCall::Open(file));
            }
            WatchedOperation::Open { file, pid } => {
                // If this is false, the file keeps its content until an ignore mark is set.
                let has_writer = sys::has_writer(&file);
                let metadata = read_metadata(&file)?;
                sink.traces.observe_open(&file, &metadata, pid);
                let call = BlockedCall::Open(file.clone());
                self.handle_access(&file, &metadata, has_writer, call, sink)?;
            }
            WatchedOperation::CloseWrite(file) => self.handle_close(&file, sink)?,
            WatchedOperation::Truncate(BlockedTruncation { notification_id, path }) => {
                let call = BlockedCall::Truncate(notification_id);
                self.catch_up_with_probes(sink)?;
                self.truncated_file = path.and_then(|path| {
                    let file = open_regular_file(&self.root, &path)?;
                    Some(TruncatedFile { path, file: Rc::new(file), time: Instant::now() })
                });
                match self.truncated_file.as_ref().map(|truncated| truncated.file.clone()) {
                    Some(file) => {
                        self.handle_access(&file, &read_metadata(&file)?, true, call, sink)?;
                    }
                    None => self.watcher.release_call(call),
                }
            }
        }
        Ok(None)
    }

    /// Captures or preserves the version that `call` could destroy, and then releases `call`.
    fn handle_access(
        &mut self,
        file: &Rc<File>,
        metadata: &Metadata,
        has_writer: bool,
        call: BlockedCall,
        sink: &mut CaptureSink<'_>,
    ) -> Result<()> {
        let id = get_file_id(metadata);
        if !metadata.is_file() || metadata.size() == 0 && self.is_changed_by_run(metadata) {
            // A new file can have the inode number of a deleted one.
            self.unstored.remove_version(id);
            if self.truncated_file.is_some() {
                self.catch_up_with_probes(sink)?;
            }
        } else if self.may_have_new_version(metadata) {
            self.catch_up_with_probes(sink)?;
            if self.may_have_new_version(metadata) {
                self.capture_version(file, metadata, CaptureCause::Other, sink)?;
            }
        } else if (has_writer || metadata.size() > MAX_VERSION_BYTES)
            && self.is_inherited_file(file, metadata, sink)
        {
            // The earlier run's record usually has a small file, so reading one blocks only once.
            self.unstored.insert_version(file, metadata, build_attributes(metadata, 0, false));
        }
        if !has_writer {
            if !self.unstored.needs_protection(id)
                && !self.is_being_hashed(id)
                && !self.writers.open_files.contains_key(&id)
            {
                self.watcher.ignore_events(file, MaskFlags::FAN_OPEN_PERM);
            }
        } else if let Some(version) = self.unstored.prepare_write(file, metadata) {
            self.queue_preservation(version, false);
        }
        match self.streamer.find_blocked_calls(id) {
            Some(blocked_calls) => blocked_calls.push(call),
            None => self.watcher.release_call(call),
        }
        Ok(())
    }

    fn is_changed_by_run(&self, metadata: &Metadata) -> bool {
        FileStamp::from_metadata(metadata).ctime_ns >= self.run_start_ns
    }

    fn may_have_new_version(&self, metadata: &Metadata) -> bool {
        let id = get_file_id(metadata);
        let stamp = FileStamp::from_metadata(metadata);
        self.is_changed_by_run(metadata) && self.limits.find_last_stamp(id) != Some(stamp)
            || self.writers.is_mapped(id)
    }

    /// Returns whether an earlier run left this version in the upper layer, and it is not yet tracked.
    fn is_inherited_file(&self, file: &File, metadata: &Metadata, sink: &CaptureSink<'_>) -> bool {
        let id = get_file_id(metadata);
        // A copy-up in this run has a later birth time.
        let is_old = || {
            metadata.created().is_ok_and(|time| to_unix_ns(time) < self.run_start_ns)
                && get_modified_ns(metadata) < self.run_start_ns
        };
        let is_in_upper_layer = |path: PathBuf| {
            self.may_stream_file(&path, sink)
                && open_beneath(&self.upper_layer, &path, OFlag::O_PATH).is_ok()
        };
        self.has_inherited_files
            && !self.unstored.contains_file(id)
            && self.limits.find_last_stamp(id).is_none()
            && is_old()
            && read_file_path(file).is_some_and(is_in_upper_layer)
    }

    /// `/dev` does not outlive the run, and the bytes of a trace are already in `trace` events.
    pub(super) fn may_stream_file(&self, path: &Path, sink: &CaptureSink<'_>) -> bool {
        self.streams_versions && !path.starts_with("/dev") && !sink.traces.is_trace_path(path)
    }

    fn handle_close(&mut self, file: &Rc<File>, sink: &mut CaptureSink<'_>) -> Result<()> {
        self.catch_up_with_probes(sink)?;
        let metadata = read_metadata(file)?;
        self.disk.record_close(file, &metadata);
        if !metadata.is_file() {
            return Ok(());
        }
        self.capture_version(file, &metadata, CaptureCause::Close, sink)
    }

    /// Handles the mappings and truncations that the probes have recorded so far.
    pub(super) fn catch_up_with_probes(&mut self, sink: &mut CaptureSink<'_>) -> Result<()> {
        sink.forwarder.drain_ring(sink.channel)?;
        self.apply_hints(sink);
        self.handle_due_paths(sink)
    }

    /// Returns whether one of the hints may have changed a file's path.
    pub(super) fn apply_hints(&mut self, sink: &mut CaptureSink<'_>) -> bool {
        let mut has_path_change = false;
        for hint in sink.forwarder.take_hints() {
            has_path_change |= matches!(hint, FileHint::Renamed { .. } | FileHint::Deleted(_));
            if let FileHint::Deleted(path) = &hint
                && let Some(TruncatedFile { file, .. }) =
                    self.truncated_file.take_if(|truncated| truncated.path == *path)
            {
                // The next sweep captures the file, as one whose last writer has gone.
                if let Ok(metadata) = file.metadata() {
                    self.writers.track_file(get_file_id(&metadata), &file);
                }
            }
            self.writers.apply_hint(hint);
        }
        self.unstored.may_have_deletions |= has_path_change;
        has_path_change
    }

    pub(super) fn handle_due_paths(&mut self, sink: &mut CaptureSink<'_>) -> Result<()> {
        for DuePath { path, is_newly_mapped, needs_version } in self.writers.take_due_paths() {
            let truncated_file =
                self.truncated_file.take_if(|truncated| needs_version && truncated.path == path);
            let file = open_regular_file(&self.root, &path).map(Rc::new);
            let Some(file) = file.or(truncated_file.map(|truncated| truncated.file)) else {
                continue;
            };
            let metadata = read_metadata(&file)?;
            if is_newly_mapped
                && let Some(open_file) = self.writers.track_file(get_file_id(&metadata), &file)
            {
                open_file.is_mapped = true;
                // A write through a mapping does not clear an ignore mark.
                self.watcher.watch_opens(&file);
            }
            if needs_version {
                self.capture_version(&file, &metadata, CaptureCause::Other, sink)?;
            }
        }
        Ok(())
    }
}
