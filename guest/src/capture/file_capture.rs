//! The state of the capture, and its interface to the event loop.

use std::fs::{File, Metadata};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use alibi_ebpf::to_sandbox_id;
use alibi_schemas::VersionAttributes;
use alibi_schemas::wire::{GuestSetup, MountSpec, ToHost};
use anyhow::{Context, Result};

use super::limits::CaptureLimits;
use super::streamer::{DiskPressure, VersionStreamer};
use super::throttle::Throttle;
use super::truncation::TruncationListener;
use super::unstored::UnstoredVersions;
use super::watcher::{FileWatcher, WatchedOperation};
use super::writers::WriterTracker;
use crate::channel::HostChannel;
use crate::disk_space::DiskMonitor;
use crate::file_metadata::{FileId, get_modified_ns};
use crate::program_hasher::{DetachedHash, HashProgress, ProgramHasher};
use crate::record_forwarder::RecordForwarder;
use crate::sys;
use crate::trace_follower::TraceFollower;

/// The minimum interval between two checks for mappings that have ended.
const SWEEP_INTERVAL: Duration = Duration::from_millis(50);
/// A `truncate` that has no record after this time has failed.
const TRUNCATION_TIMEOUT: Duration = Duration::from_secs(1);

/// The parts of the supervisor whose messages must be ordered with the versions.
pub struct CaptureSink<'a> {
    pub channel: &'a mut HostChannel,
    pub forwarder: &'a mut RecordForwarder,
    pub traces: &'a mut TraceFollower,
}

#[derive(Clone, Copy, PartialEq)]
pub enum CaptureCause {
    Close,
    /// An open, a truncation or the end of a mapping.
    Other,
}

/// The file of the last `truncate`, in case it is deleted before that call's record is read.
pub struct TruncatedFile {
    pub(super) path: PathBuf,
    pub(super) file: Rc<File>,
    pub(super) time: Instant,
}

#[derive(PartialEq)]
pub struct FileLocation {
    pub(super) path: PathBuf,
    /// If true, `path` is the name that the file had last.
    pub(super) is_deleted: bool,
}

impl FileLocation {
    pub fn into_content_message(
        self,
        attributes: VersionAttributes,
        bytes: Option<Vec<u8>>,
    ) -> ToHost {
        ToHost::Content {
            path: self.path.into_os_string().into_vec().into(),
            guest_ns: sys::read_monotonic_ns(),
            attributes: VersionAttributes { is_deleted: self.is_deleted, ..attributes },
            bytes: bytes.map(Into::into),
        }
    }
}

pub struct FileCapture {
    pub(super) watcher: FileWatcher,
    pub(super) hasher: ProgramHasher,
    /// With one CPU, a program that started before its hash would only wait for the supervisor.
    pub(super) has_several_cpus: bool,
    /// The hash of a running program. Every later message waits for it.
    pub(super) detached_hash: Option<DetachedHash>,
    /// The operations that could modify that program, or that need its hash.
    pub(super) postponed_operations: Vec<WatchedOperation>,
    /// The sandbox's root, through a mount that fanotify does not watch and that adds no path prefix.
    pub(super) root: File,
    pub(super) upper_layer: File,
    /// `Program` messages for the preloaded programs, to send once a run starts.
    pub preloaded_messages: Vec<ToHost>,
    /// The host uid of the sandbox's root user, if the workload cannot modify that user's files.
    pub(super) immutable_uid: Option<u32>,
    pub disk: DiskMonitor,
    /// The Unix time at which the run started. A file with a later ctime was modified by the run.
    pub(super) run_start_ns: i64,
    pub(super) streams_versions: bool,
    /// Whether the upper layer has the files of an earlier run.
    pub(super) has_inherited_files: bool,
    pub(super) last_version: u64,
    pub(super) limits: CaptureLimits,
    pub(super) writers: WriterTracker,
    pub(super) unstored: UnstoredVersions,
    pub(super) streamer: VersionStreamer,
    pub(super) truncated_file: Option<TruncatedFile>,
    pub(super) is_sample_requested: bool,
    pub(super) is_sample_forced: bool,
    /// When the samples that are being transferred were requested.
    pub(super) sample_start_time: Option<Instant>,
    pub(super) sample_throttle: Throttle,
    pub(super) last_sweep_time: Instant,
    pub(super) sweep_throttle: Throttle,
}

pub fn read_metadata(file: &File) -> Result<Metadata> {
    file.metadata().context("cannot stat a file of the workload")
}

pub fn get_file_id(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

pub fn build_attributes(metadata: &Metadata, version: u64, is_open: bool) -> VersionAttributes {
    VersionAttributes {
        mode: metadata.mode(),
        owner: [metadata.uid(), metadata.gid()].map(to_sandbox_id),
        size: metadata.size(),
        modified_ns: get_modified_ns(metadata),
        version,
        is_open,
        is_sample: false,
        is_deleted: false,
    }
}

impl FileCapture {
    pub fn new(
        preloaded_paths: &[PathBuf],
        hasher: ProgramHasher,
        [root, upper_layer]: [File; 2],
        root_uid: u32,
        truncations: Option<TruncationListener>,
    ) -> Result<Self> {
        let mut capture = Self {
            watcher: FileWatcher::new(truncations)?,
            hasher,
            has_several_cpus: sys::count_cpus() > 1,
            detached_hash: None,
            postponed_operations: Vec::new(),
            disk: DiskMonitor::default(),
            root,
            upper_layer,
            preloaded_messages: Vec::new(),
            immutable_uid: Some(root_uid),
            run_start_ns: i64::MAX,
            streams_versions: false,
            has_inherited_files: false,
            last_version: 0,
            limits: CaptureLimits::default(),
            writers: WriterTracker::default(),
            unstored: UnstoredVersions::default(),
            streamer: VersionStreamer::default(),
            truncated_file: None,
            is_sample_requested: false,
            is_sample_forced: false,
            sample_start_time: None,
            sample_throttle: Throttle::default(),
            last_sweep_time: Instant::now(),
            sweep_throttle: Throttle::default(),
        };
        for path in preloaded_paths {
            let file = fs_err::File::open(path)?;
            // Libraries are never executed, but the dynamic loader is.
            if !path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"lib"))
                && let HashProgress::Done { message: Some(message), .. } =
                    capture.hash_program(file.file(), &file.metadata()?)
            {
                capture.preloaded_messages.push(message);
            }
        }
        Ok(capture)
    }

    /// A clone has a new record, so it starts with no versions and with the complete limits.
    pub fn start_run(&mut self, setup: &GuestSetup, is_clone: bool) -> nix::Result<()> {
        self.run_start_ns = setup.reseed.now_ns;
        self.streams_versions = setup.streams_versions;
        self.has_inherited_files = is_clone || setup.inherits_traces;
        if !is_clone {
            return Ok(());
        }
        self.limits = CaptureLimits::default();
        self.unstored = UnstoredVersions::default();
        self.streamer = VersionStreamer::default();
        for open_file in self.writers.open_files.values_mut() {
            open_file.captured_hash = None;
        }
        // The new record lacks the versions that made it safe to ignore opens.
        self.watcher.remove_file_marks()
    }

    /// Checks the image's programs on every exec from now on, because `sudo` can modify them.
    pub fn watch_image_programs(&mut self) -> nix::Result<()> {
        self.immutable_uid = None;
        self.watcher.remove_file_marks()
    }

    /// After this call the supervisor must not open a file through `mount`.
    pub fn watch_mount(&self, mount: &MountSpec) -> nix::Result<()> {
        self.watcher.watch_mount(mount)
    }

    /// The descriptor is readable when a `truncate` call is blocked.
    pub fn truncation_fd(&self) -> Option<BorrowedFd<'_>> {
        self.watcher.truncations.as_ref().map(AsFd::as_fd)
    }

    pub fn read_truncation(&mut self) {
        self.watcher.read_truncation();
    }

    /// Must be called before the supervisor modifies a file for the host.
    pub fn prepare_host_edit(&mut self, channel: &mut HostChannel) -> Result<()> {
        self.unstored.has_host_edits = true;
        self.unstored.may_have_deletions = true;
        while self.detached_hash.is_some() {
            self.advance_hash(channel)?;
        }
        Ok(())
    }

    /// Marks a boundary between two tool calls.
    pub fn request_sample(&mut self) {
        self.request_throttled_sample();
        self.is_sample_forced = true;
    }

    /// Marks a likely boundary. The sample is postponed if the previous one was slow.
    pub fn request_throttled_sample(&mut self) {
        self.unstored.record_boundary();
        self.is_sample_requested = self.streams_versions;
    }

    pub fn is_sampling(&self) -> bool {
        self.sample_start_time.is_some() || self.is_sample_due()
    }

    pub fn has_pending_operations(&self) -> bool {
        !self.watcher.pending_operations.is_empty()
    }

    /// Returns whether [`forward_versions`](Self::forward_versions) has work without a new event.
    pub fn has_pending_work(&self) -> bool {
        self.has_pending_operations()
            || self.detached_hash.is_some()
            || !self.streamer.is_idle()
            || self.writers.has_due_paths()
            || self.is_sample_due()
    }

    fn is_sample_due(&self) -> bool {
        self.is_sample_requested
            && self.sample_start_time.is_none()
            && (self.is_sample_forced || self.sample_throttle.is_ready())
    }

    /// Handles the workload's operations, and advances the transfers. Returns true if more operations
    /// may be pending.
    pub fn forward_versions(&mut self, sink: &mut CaptureSink<'_>) -> Result<bool> {
        let has_more = self.has_pending_operations() || self.watcher.read_events();
        // A deletion must be known before the next open, which may need the deleted file's space.
        if self.unstored.has_pins() {
            sink.forwarder.drain_ring(sink.channel)?;
        }
        self.apply_hints(sink);
        self.queue_deleted_versions(false);
        let has_disk_space = self.streamer.check_disk_pressure(&self.root) == DiskPressure::Normal;
        while has_disk_space
            && sink.channel.has_capacity()
            && let Some(operation) = self.watcher.pending_operations.pop_front()
        {
            if let Some(operation) = self.handle_operation(operation, sink)? {
                self.watcher.pending_operations.push_front(operation);
                break;
            }
        }
        if sink.channel.has_capacity() {
            self.handle_due_paths(sink)?;
        }
        self.truncated_file.take_if(|truncated| truncated.time.elapsed() > TRUNCATION_TIMEOUT);
        if self.watcher.pending_operations.is_empty() {
            if self.is_sample_due() {
                self.queue_samples(sink)?;
            } else if !self.writers.open_files.is_empty()
                && self.last_sweep_time.elapsed() >= SWEEP_INTERVAL
                && self.sweep_throttle.is_ready()
            {
                self.sweep_open_files(sink)?;
            }
        }
        self.queue_deleted_versions(false);
        self.advance_transfers(sink)?;
        self.advance_hash(sink.channel)?;
        Ok(has_more || self.has_pending_operations())
    }

    /// Returns whether no sample is due or incomplete, and no call waits for a transfer.
    pub fn is_quiescent(&self) -> bool {
        self.detached_hash.is_none()
            && !self.streamer.has_foreground_transfers()
            && !self.is_sample_due()
    }

    /// For the end of the run, when no process is left. Returns true once every version is queued.
    pub fn flush_versions(&mut self, sink: &mut CaptureSink<'_>) -> Result<bool> {
        self.is_sample_requested = false;
        self.sweep_open_files(sink)?;
        self.queue_deleted_versions(true);
        Ok(self.streamer.is_idle() && sink.channel.has_capacity())
    }

    /// Abandons the transfers, and starts no more.
    pub fn stop_streaming(&mut self) {
        self.streams_versions = false;
        self.is_sample_requested = false;
        self.unstored = UnstoredVersions::default();
        for call in self.streamer.cancel_all_transfers() {
            self.watcher.release_call(call);
        }
    }
}

/// The descriptor is readable when the kernel has a fanotify event.
impl AsFd for FileCapture {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.watcher.as_fd()
    }
}
