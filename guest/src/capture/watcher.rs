//! The queue of the workload's file operations that the kernel reports, or has blocked.

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::rc::Rc;

use alibi_schemas::wire::MountSpec;
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::sys::fanotify::{
    EventFFlags, Fanotify, FanotifyResponse, InitFlags, MarkFlags, MaskFlags, Response,
};

use super::truncation::{BlockedTruncation, TruncationListener};
use crate::sys;

/// The maximum number of fanotify reads for the events that precede a truncation.
const MAX_CATCH_UP_READ_COUNT: usize = 64;

pub enum WatchedOperation {
    Open { file: Rc<File>, pid: i32 },
    Exec(Rc<File>),
    CloseWrite(Rc<File>),
    Truncate(BlockedTruncation),
}

/// A system call that waits for [`FileWatcher::release_call`].
pub enum BlockedCall {
    /// The descriptor of a permission event.
    Open(Rc<File>),
    /// The id of a seccomp notification.
    Truncate(u64),
}

pub struct FileWatcher {
    fanotify: Fanotify,
    pub truncations: Option<TruncationListener>,
    pub pending_operations: VecDeque<WatchedOperation>,
}

impl FileWatcher {
    pub fn new(truncations: Option<TruncationListener>) -> Result<Self> {
        let init_flags = InitFlags::FAN_CLASS_CONTENT
            | InitFlags::FAN_UNLIMITED_QUEUE
            | InitFlags::FAN_UNLIMITED_MARKS
            | InitFlags::FAN_NONBLOCK
            | InitFlags::FAN_CLOEXEC;
        let open_flags = EventFFlags::O_RDONLY | EventFFlags::O_CLOEXEC | EventFFlags::O_NONBLOCK;
        let fanotify = Fanotify::init(init_flags, open_flags).context("fanotify_init failed")?;
        Ok(Self { fanotify, truncations, pending_operations: VecDeque::new() })
    }

    /// After this call the supervisor must not open a file through `mount`, or it would deadlock on
    /// its own permission event.
    pub fn watch_mount(&self, mount: &MountSpec) -> nix::Result<()> {
        let add_mark = |flags, mask| {
            let flags = flags | MarkFlags::FAN_MARK_ADD | MarkFlags::FAN_MARK_MOUNT;
            self.fanotify.mark(flags, mask, AT_FDCWD, Some(&*mount.path))
        };
        // On a read-only mount `FAN_OPEN_PERM` is ignored, so that opens do not block. It stays in
        // the event mask, because otherwise the `fsnotify` tracepoint would not fire for opens.
        if !mount.writable {
            add_mark(
                MarkFlags::FAN_MARK_IGNORED_MASK | MarkFlags::FAN_MARK_IGNORED_SURV_MODIFY,
                MaskFlags::FAN_OPEN_PERM,
            )?;
        }
        add_mark(
            MarkFlags::empty(),
            MaskFlags::FAN_OPEN_PERM | MaskFlags::FAN_OPEN_EXEC_PERM | MaskFlags::FAN_CLOSE_WRITE,
        )
    }

    /// Suppresses the events in `mask` for `file`, until it is next modified.
    pub fn ignore_events(&self, file: &File, mask: MaskFlags) {
        let flags = MarkFlags::FAN_MARK_ADD
            | MarkFlags::FAN_MARK_IGNORED_MASK
            | MarkFlags::FAN_MARK_EVICTABLE;
        // The error is ignored, because a missing mark only makes later opens slower.
        let _ = self.fanotify.mark(flags, mask, file, None::<&Path>);
    }

    /// Makes each open of `file` block again.
    pub fn watch_opens(&self, file: &File) {
        let flags = MarkFlags::FAN_MARK_REMOVE | MarkFlags::FAN_MARK_IGNORED_MASK;
        // This fails if the file has no mark.
        let _ = self.fanotify.mark(flags, MaskFlags::FAN_OPEN_PERM, file, None::<&Path>);
    }

    /// Undoes every call of [`ignore_events`](Self::ignore_events).
    pub fn remove_file_marks(&self) -> nix::Result<()> {
        self.fanotify.mark(MarkFlags::FAN_MARK_FLUSH, MaskFlags::empty(), AT_FDCWD, None::<&Path>)
    }

    /// Queues a batch of fanotify events. Returns false if the kernel has none.
    pub fn read_events(&mut self) -> bool {
        let events = match self.fanotify.read_events() {
            Ok(events) => events,
            Err(Errno::EAGAIN) => return false,
            // The kernel could not open an event's file, and has denied the workload's access.
            Err(_) => return true,
        };
        for event in events {
            let mask = event.mask();
            let pid = event.pid();
            let Some(file) = sys::take_event_file(event).map(Rc::new) else { continue };
            self.pending_operations.push_back(if mask.contains(MaskFlags::FAN_OPEN_EXEC_PERM) {
                WatchedOperation::Exec(file)
            } else if mask.contains(MaskFlags::FAN_OPEN_PERM) {
                WatchedOperation::Open { file, pid }
            } else {
                WatchedOperation::CloseWrite(file)
            });
        }
        true
    }

    /// Queues one blocked truncation, if any, after the fanotify events that preceded it.
    pub fn read_truncation(&mut self) {
        let listener = self.truncations.as_ref();
        let Some(truncation) = listener.and_then(TruncationListener::receive_truncation) else {
            return;
        };
        for _ in 0..MAX_CATCH_UP_READ_COUNT {
            if !self.read_events() {
                break;
            }
        }
        self.pending_operations.push_back(WatchedOperation::Truncate(truncation));
    }

    pub fn release_call(&self, call: BlockedCall) {
        match (call, &self.truncations) {
            (BlockedCall::Open(file), _) => {
                let response = FanotifyResponse::new(file.as_fd(), Response::FAN_ALLOW);
                // `write_response` fails if the blocked process has been killed.
                let _ = self.fanotify.write_response(response);
            }
            (BlockedCall::Truncate(id), Some(listener)) => listener.continue_call(id),
            (BlockedCall::Truncate(_), None) => {}
        }
    }
}

/// The descriptor is readable when the kernel has a fanotify event.
impl AsFd for FileWatcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fanotify.as_fd()
    }
}
