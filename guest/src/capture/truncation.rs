//! Blocks each `truncate` call until the supervisor has handled it. That call modifies a file without
//! opening it, so fanotify has no permission event for it.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::file_metadata::read_file_path;
use crate::{seccomp, sys};

pub struct TruncationListener(OwnedFd);

pub struct BlockedTruncation {
    pub notification_id: u64,
    /// `None` if the path does not resolve. Another thread can also change it after it was read.
    pub path: Option<PathBuf>,
}

impl TruncationListener {
    /// Applies to the supervisor and its later descendants. Returns `None` on a host whose own
    /// seccomp filter has a listener, because a process can have only one.
    pub fn install() -> nix::Result<Option<Self>> {
        match seccomp::notify_on_truncate() {
            Err(nix::errno::Errno::EBUSY) => Ok(None),
            result => result.map(|listener| Some(Self(listener))),
        }
    }

    pub fn receive_truncation(&self) -> Option<BlockedTruncation> {
        // Receiving blocks if there is no notification, even on a non-blocking descriptor.
        let mut poll_fds = [PollFd::new(self.as_fd(), PollFlags::POLLIN)];
        poll(&mut poll_fds, PollTimeout::ZERO).ok()?;
        poll_fds[0].revents().filter(|events| events.contains(PollFlags::POLLIN))?;
        let notification = sys::receive_seccomp_notification(self.as_fd()).ok()?;
        let path = resolve_argument(notification.pid, notification.data.args[0]);
        Some(BlockedTruncation { notification_id: notification.id, path })
    }

    pub fn continue_call(&self, notification_id: u64) {
        // This fails if the blocked process has been killed.
        let _ = sys::continue_notified_call(self.as_fd(), notification_id);
    }
}

impl AsFd for TruncationListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Returns the canonical form of the path at `address` in the memory of `thread_id`.
fn resolve_argument(thread_id: u32, address: u64) -> Option<PathBuf> {
    let mut buffer = [0; libc::PATH_MAX as usize];
    let memory = File::open(format!("/proc/{thread_id}/mem")).ok()?;
    let length = memory.read_at(&mut buffer, address).ok()?;
    let name = CStr::from_bytes_until_nul(&buffer[..length]).ok()?;
    let name = Path::new(OsStr::from_bytes(name.to_bytes()));
    let process_directory = PathBuf::from(format!("/proc/{thread_id}"));
    let path = match name.strip_prefix("/proc/self") {
        Ok(suffix) => process_directory.join(suffix),
        Err(_) => process_directory.join("cwd").join(name),
    };
    // An `O_PATH` open raises no permission event, and gives no access to the content.
    read_file_path(&File::options().read(true).custom_flags(libc::O_PATH).open(path).ok()?)
}
