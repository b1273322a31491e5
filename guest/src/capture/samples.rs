//! Starts and finishes the transfers of samples and preserved versions.

use std::fs::File;
use std::mem;
use std::os::unix::ffi::OsStringExt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use alibi_schemas::VersionAttributes;
use alibi_schemas::wire::{MAX_SINGLE_BLOB_BYTES, ToHost, VersionStep};
use anyhow::Result;

use super::file_capture::{
    CaptureSink, FileCapture, FileLocation, build_attributes, get_file_id, read_metadata,
};
use super::streamer::{EndedTransfer, TransferOutcome};
use super::transfer::VersionTransfer;
use super::unstored::EndangeredVersion;
use crate::channel::LOW_WATERMARK_BYTES;
use crate::file_metadata::{FileStamp, is_stamp_reliable};
use crate::files::open_regular_file;
use crate::sys;

/// The number of blocks that are read between two reads of the probes' ring buffer.
const BLOCKS_PER_STEP: usize = 4;
/// Only the time that a sample takes beyond this postpones the next one.
const UNTHROTTLED_SAMPLE_DURATION: Duration = Duration::from_millis(100);

impl FileCapture {
    pub(super) fn queue_preservation(&mut self, version: EndangeredVersion, is_background: bool) {
        let EndangeredVersion { file, metadata, attributes, has_outlived_boundary } = version;
        let transfer = VersionTransfer::new(file, metadata, attributes);
        self.streamer.queue_transfer(transfer, is_background, has_outlived_boundary);
    }

    pub(super) fn queue_deleted_versions(&mut self, is_forced: bool) {
        for version in self.unstored.take_deleted_versions(is_forced) {
            self.queue_preservation(version, true);
        }
    }

    pub(super) fn queue_samples(&mut self, sink: &mut CaptureSink<'_>) -> Result<()> {
        self.is_sample_requested = false;
        self.is_sample_forced = false;
        self.sample_start_time = Some(Instant::now());
        self.catch_up_with_probes(sink)?;
        for path in self.writers.list_paths() {
            match open_regular_file(&self.root, &path).filter(sys::has_writer) {
                Some(file) if self.may_stream_file(&path, sink) => {
                    self.writers.track_file(get_file_id(&read_metadata(&file)?), &Rc::new(file));
                }
                Some(_) => {}
                None => self.writers.remove_path(&path),
            }
        }
        self.sweep_open_files(sink)?;
        for file in self.writers.list_open_files() {
            self.queue_sample(file, sink)?;
        }
        Ok(())
    }

    fn queue_sample(&mut self, file: Rc<File>, sink: &mut CaptureSink<'_>) -> Result<()> {
        let metadata = read_metadata(&file)?;
        let id = get_file_id(&metadata);
        let FileLocation { path, is_deleted } = self.locate_file(&file, &metadata);
        if is_deleted || !self.may_stream_file(&path, sink) {
            return Ok(());
        }
        let stamp = FileStamp::from_metadata(&metadata);
        let is_too_large = stamp.size > MAX_SINGLE_BLOB_BYTES;
        let latest_version = self.streamer.latest_versions.entry(id).or_default();
        let new_stamp = (is_too_large || is_stamp_reliable(&metadata)).then_some(stamp);
        if mem::replace(&mut latest_version.stamp, new_stamp) == Some(stamp)
            && (is_too_large || !self.writers.is_mapped(id))
        {
            return Ok(());
        }
        let attributes = build_attributes(&metadata, self.allocate_version(), true);
        let attributes = VersionAttributes { is_sample: true, ..attributes };
        let mut transfer = VersionTransfer::new(file, metadata, attributes);
        transfer.needs_second_pass = new_stamp.is_none() || self.writers.is_mapped(id);
        let rejected_transfer = if is_too_large {
            Some(transfer)
        } else {
            self.streamer.queue_transfer(transfer, false, true)
        };
        rejected_transfer.map_or(Ok(()), |transfer| self.send_missing_sample(&transfer, sink))
    }

    /// Reports that an open file has changed, without its content.
    fn send_missing_sample(
        &mut self,
        transfer: &VersionTransfer,
        sink: &mut CaptureSink<'_>,
    ) -> Result<()> {
        self.streamer.latest_versions.entry(transfer.file_id()).or_default().hash = None;
        let location = self.locate_transfer(transfer, sink)?;
        sink.channel.queue_message(&location.into_content_message(transfer.attributes, None))
    }

    fn locate_transfer(
        &mut self,
        VersionTransfer { file, metadata, .. }: &VersionTransfer,
        sink: &mut CaptureSink<'_>,
    ) -> Result<FileLocation> {
        let location = self.locate_file(file, metadata);
        self.settle_location(file, metadata, location, sink)
    }

    pub(super) fn advance_transfers(&mut self, sink: &mut CaptureSink<'_>) -> Result<()> {
        for _ in 0..BLOCKS_PER_STEP {
            // Transfers use only a part of the backlog, so that they never freeze the workload.
            if self.streamer.is_idle() || sink.channel.backlog_bytes() >= LOW_WATERMARK_BYTES {
                break;
            }
            if let Some(ended_transfer) = self.streamer.advance_transfer(sink.channel)? {
                self.finish_transfer(ended_transfer, sink)?;
            }
        }
        if let Some(start_time) = self.sample_start_time.take_if(|_| !self.streamer.has_samples()) {
            self.sample_throttle.record_completion(start_time + UNTHROTTLED_SAMPLE_DURATION);
        }
        Ok(())
    }

    fn finish_transfer(
        &mut self,
        EndedTransfer { transfer, is_background, outcome }: EndedTransfer,
        sink: &mut CaptureSink<'_>,
    ) -> Result<()> {
        let attributes = transfer.attributes;
        match outcome {
            TransferOutcome::Complete { is_compact } => {
                let FileLocation { path, is_deleted } = self.locate_transfer(&transfer, sink)?;
                let path = path.into_os_string().into_vec().into();
                let attributes = VersionAttributes { is_deleted, ..attributes };
                let guest_ns = sys::read_monotonic_ns();
                let step = VersionStep::Finish { path, guest_ns, attributes, is_compact };
                sink.channel.queue_message(&ToHost::Version { is_background, step })?;
            }
            TransferOutcome::Failed if attributes.is_sample => {
                self.send_missing_sample(&transfer, sink)?;
            }
            TransferOutcome::Failed | TransferOutcome::Unchanged => {}
        }
        for call in transfer.blocked_calls {
            self.watcher.release_call(call);
        }
        Ok(())
    }
}
