//! Identifies each program that the workload executes.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use anyhow::Result;
use nix::sys::fanotify::MaskFlags;

use super::file_capture::{CaptureSink, FileCapture, get_file_id, read_metadata};
use super::watcher::{BlockedCall, WatchedOperation};
use crate::channel::HostChannel;
use crate::file_metadata::FileId;
use crate::program_hasher::HashProgress;
use crate::sys;

/// A larger program waits for its hash, which would otherwise delay every message for too long.
const MAX_DETACHED_HASH_BYTES: u64 = 256 << 20;

impl FileCapture {
    pub(super) fn hash_program(&mut self, file: &File, metadata: &Metadata) -> HashProgress {
        let progress = self.hasher.hash_next_chunk(file, metadata);
        // A write through a mapping does not clear an ignore mark, so the file must be unwritable.
        if matches!(progress, HashProgress::Done { is_base_file: true, .. })
            && Some(metadata.uid()) == self.immutable_uid
            && metadata.mode() & 0o022 == 0
        {
            self.watcher.ignore_events(file, MaskFlags::FAN_OPEN_EXEC_PERM);
        }
        progress
    }

    /// Lets the program start while the rest of it is hashed. Returns false if it must wait.
    pub(super) fn try_detach_hash(
        &mut self,
        file: &Rc<File>,
        metadata: Metadata,
        sink: &mut CaptureSink<'_>,
    ) -> Result<bool> {
        if !self.has_several_cpus
            || self.detached_hash.is_some()
            || metadata.size() > MAX_DETACHED_HASH_BYTES
        {
            return Ok(false);
        }
        // The hasher's lease has stopped the writers so far. From now on their opens block instead.
        self.watcher.watch_opens(file);
        if !sink.forwarder.drain_ring(sink.channel)? || sys::has_writer(file) {
            return Ok(false);
        }
        self.detached_hash = Some(self.hasher.detach_hash(file.clone(), metadata));
        sink.channel.reserve_message();
        self.watcher.release_call(BlockedCall::Open(file.clone()));
        Ok(true)
    }

    pub(super) fn is_being_hashed(&self, id: FileId) -> bool {
        self.detached_hash.as_ref().is_some_and(|hash| hash.file_id() == id)
    }

    pub(super) fn must_wait_for_hash(&self, operation: &WatchedOperation) -> Result<bool> {
        let is_program = |file| Ok(self.is_being_hashed(get_file_id(&read_metadata(file)?)));
        match operation {
            _ if self.detached_hash.is_none() => Ok(false),
            WatchedOperation::Exec(file) => is_program(file),
            WatchedOperation::Open { file, .. } if sys::has_writer(file) => is_program(file),
            WatchedOperation::Open { .. } | WatchedOperation::CloseWrite(_) => Ok(false),
            WatchedOperation::Truncate(_) => Ok(true),
        }
    }

    pub(super) fn advance_hash(&mut self, channel: &mut HostChannel) -> Result<()> {
        let hash = self.detached_hash.as_mut();
        let Some(message) = hash.and_then(|hash| self.hasher.continue_hash(hash)) else {
            return Ok(());
        };
        self.detached_hash = None;
        // The first pending operation can be an exec whose hash is incomplete.
        self.watcher.pending_operations.extend(self.postponed_operations.drain(..));
        channel.queue_reserved_message(&message)
    }
}
