//! Schedules the transfers of samples and preserved versions, within their byte limit.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::mem;

use alibi_schemas::wire::{MAX_SINGLE_BLOB_BYTES, MAX_STREAMED_BYTES, ToHost, VersionStep};
use anyhow::Result;
use blake3::Hash;
use nix::sys::statfs::fstatfs;

use super::transfer::{BaseVersion, VersionTransfer, combine_block_hashes};
use super::watcher::BlockedCall;
use crate::channel::HostChannel;
use crate::disk_space::count_free_bytes;
use crate::file_metadata::{FileId, FileStamp};

/// Each base takes up to 33 KiB.
const MAX_BASE_COUNT: usize = 1024;
/// A file over `MAX_SINGLE_BLOB_BYTES` is sent complete each time. Its versions after the first share
/// this limit, so that one database cannot use all of `MAX_STREAMED_BYTES`.
const MAX_BYTES_PER_LARGE_FILE: u64 = 1 << 30;
const MIN_CHARGED_BYTES: u64 = 4096;
/// Deleted files are released below this free space, or below an eighth of a smaller disk.
const MIN_FREE_BYTES: u64 = 128 << 20;

#[derive(Default)]
pub struct VersionStreamer {
    /// Samples, and the versions that blocked calls wait for.
    foreground: VecDeque<VersionTransfer>,
    /// The versions of deleted files.
    background: VecDeque<VersionTransfer>,
    /// The allocated bytes of the transfers in `background`.
    deleted_bytes: u64,
    /// Includes the allocated bytes of each queued transfer.
    charged_bytes: u64,
    charged_bytes_by_large_file: HashMap<FileId, u64>,
    bases: HashMap<FileId, BaseVersion>,
    /// What the record has of each file that is open for writing.
    pub latest_versions: HashMap<FileId, LatestVersion>,
}

#[derive(Clone, Copy, Default)]
pub struct LatestVersion {
    /// `None` if the file could be modified without a change of its stamp.
    pub stamp: Option<FileStamp>,
    /// From `combine_block_hashes`. `None` if the content was not stored.
    pub hash: Option<Hash>,
}

pub struct EndedTransfer {
    pub transfer: VersionTransfer,
    pub is_background: bool,
    pub outcome: TransferOutcome,
}

pub enum TransferOutcome {
    /// The caller must send `Finish`.
    Complete {
        is_compact: bool,
    },
    /// A sample has the content of the file's latest version.
    Unchanged,
    Failed,
}

#[derive(Clone, Copy, PartialEq)]
pub enum DiskPressure {
    Normal,
    /// Writing the deleted files again could fill the disk.
    High,
}

impl VersionStreamer {
    pub fn is_idle(&self) -> bool {
        self.foreground.is_empty() && self.background.is_empty()
    }

    pub fn has_foreground_transfers(&self) -> bool {
        !self.foreground.is_empty()
    }

    pub fn has_samples(&self) -> bool {
        self.foreground.iter().any(|transfer| transfer.attributes.is_sample)
    }

    /// Returns the transfer if it exceeds the limit. Only a version that `has_outlived_boundary` can
    /// use the second half of `MAX_STREAMED_BYTES`.
    pub fn queue_transfer(
        &mut self,
        transfer: VersionTransfer,
        is_background: bool,
        has_outlived_boundary: bool,
    ) -> Option<VersionTransfer> {
        let max_bytes = MAX_STREAMED_BYTES / if has_outlived_boundary { 1 } else { 2 };
        if self.charged_bytes + transfer.allocated_bytes() > max_bytes {
            return Some(transfer);
        }
        if !is_background && transfer.attributes.size > MAX_SINGLE_BLOB_BYTES {
            let file_bytes =
                self.charged_bytes_by_large_file.entry(transfer.file_id()).or_default();
            if *file_bytes > 0
                && *file_bytes + transfer.allocated_bytes() > MAX_BYTES_PER_LARGE_FILE
            {
                return Some(transfer);
            }
            *file_bytes += transfer.allocated_bytes();
        }
        self.charged_bytes += transfer.allocated_bytes();
        if is_background {
            self.deleted_bytes += transfer.allocated_bytes();
            self.background.push_back(transfer);
        } else {
            self.foreground.push_back(transfer);
        }
        None
    }

    /// Returns the calls that wait for a version of this file, if one is being preserved.
    pub fn find_blocked_calls(&mut self, id: FileId) -> Option<&mut Vec<BlockedCall>> {
        let mut transfers = self.foreground.iter_mut();
        let transfer =
            transfers.find(|transfer| transfer.file_id() == id && !transfer.attributes.is_sample);
        transfer.map(|transfer| &mut transfer.blocked_calls)
    }

    /// Discards the file's sample, which would otherwise follow a newer version.
    pub fn cancel_sample(&mut self, id: FileId) {
        let is_sample =
            |transfer: &VersionTransfer| transfer.file_id() == id && transfer.attributes.is_sample;
        let index = self.foreground.iter().position(is_sample);
        if let Some(transfer) = index.and_then(|index| self.foreground.remove(index)) {
            self.settle_charge(&transfer);
        }
    }

    /// Discards the versions of deleted files, which frees their disk space.
    pub fn cancel_background_transfers(&mut self) {
        for transfer in mem::take(&mut self.background) {
            self.settle_charge(&transfer);
        }
        self.deleted_bytes = 0;
    }

    /// Discards every transfer, and returns the calls that were waiting.
    pub fn cancel_all_transfers(&mut self) -> Vec<BlockedCall> {
        self.cancel_background_transfers();
        self.foreground.drain(..).flat_map(|transfer| transfer.blocked_calls).collect()
    }

    /// Replaces the charge that `queue_transfer` estimated with the bytes that were sent.
    fn settle_charge(&mut self, transfer: &VersionTransfer) {
        self.charged_bytes = self.charged_bytes - transfer.allocated_bytes() + transfer.sent_bytes;
    }

    /// Releases the deleted files if the filesystem of `root` is almost full.
    pub fn check_disk_pressure(&mut self, root: &File) -> DiskPressure {
        if self.background.is_empty() {
            return DiskPressure::Normal;
        }
        let Ok(disk) = fstatfs(root) else { return DiskPressure::Normal };
        let block_bytes = disk.block_size().cast_unsigned();
        let free_bytes = count_free_bytes(&disk);
        let min_free_bytes = MIN_FREE_BYTES.min(disk.blocks() * block_bytes / 8);
        if free_bytes < min_free_bytes || disk.files_free() < self.background.len() as u64 {
            self.cancel_background_transfers();
        } else if free_bytes < min_free_bytes + 2 * self.deleted_bytes {
            return DiskPressure::High;
        }
        DiskPressure::Normal
    }

    /// Reads one block of the first transfer, and returns that transfer if it has ended.
    pub fn advance_transfer(&mut self, channel: &mut HostChannel) -> Result<Option<EndedTransfer>> {
        let is_background = self.foreground.is_empty();
        let queue = if is_background { &mut self.background } else { &mut self.foreground };
        let Some(transfer) = queue.front_mut() else { return Ok(None) };
        if transfer.is_at_start() && transfer.block_hashes.is_some() {
            transfer.base = self.bases.remove(&transfer.file_id());
        }
        let result = transfer.read_block();
        let has_failed = result.is_err() || transfer.sent_bytes > MAX_STREAMED_BYTES;
        if let Ok(Some(step)) = result {
            send_start(transfer, is_background, channel)?;
            channel.queue_message(&ToHost::Version { is_background, step })?;
        }
        let Some(mut transfer) = queue.pop_front_if(|transfer| has_failed || transfer.is_at_end())
        else {
            return Ok(None);
        };
        self.settle_charge(&transfer);
        if is_background {
            self.deleted_bytes -= transfer.allocated_bytes();
        }
        let outcome = if has_failed || !transfer.is_consistent() {
            TransferOutcome::Failed
        } else {
            self.classify_content(&transfer)
        };
        if matches!(outcome, TransferOutcome::Complete { .. }) {
            send_start(&mut transfer, is_background, channel)?;
            // The host also hashes the bytes that were not sent.
            let hashed_bytes = transfer.attributes.size.min(MAX_SINGLE_BLOB_BYTES);
            self.charged_bytes += MIN_CHARGED_BYTES.max(hashed_bytes / 64);
            let version = transfer.attributes.version;
            let block_hashes = transfer.block_hashes.take();
            transfer.base = block_hashes.map(|block_hashes| BaseVersion { version, block_hashes });
        }
        if let Some(base) = transfer.base.take() {
            if self.bases.len() >= MAX_BASE_COUNT {
                self.bases.clear();
            }
            self.bases.insert(transfer.file_id(), base);
        }
        Ok(Some(EndedTransfer { transfer, is_background, outcome }))
    }

    fn classify_content(&mut self, transfer: &VersionTransfer) -> TransferOutcome {
        let size = transfer.attributes.size;
        if transfer.attributes.is_sample {
            let hash =
                transfer.block_hashes.as_ref().map(|hashes| combine_block_hashes(size, hashes));
            let latest_version = self.latest_versions.entry(transfer.file_id()).or_default();
            if mem::replace(&mut latest_version.hash, hash) == hash && hash.is_some() {
                return TransferOutcome::Unchanged;
            }
        }
        let is_compact = transfer.attributes.is_sample || transfer.sent_bytes < size;
        TransferOutcome::Complete { is_compact }
    }
}

/// `Start` is deferred until there is something to send, so an unchanged sample sends nothing.
fn send_start(
    transfer: &mut VersionTransfer,
    is_background: bool,
    channel: &mut HostChannel,
) -> Result<()> {
    if mem::replace(&mut transfer.has_started, true) {
        return Ok(());
    }
    let base_version = transfer.base.as_ref().map(|base| base.version);
    let step = VersionStep::Start { size: transfer.attributes.size, base_version };
    channel.queue_message(&ToHost::Version { is_background, step })
}
