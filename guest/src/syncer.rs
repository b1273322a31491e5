//! Flushes the scratch drive shortly after each write, so that the host can recover the workload's
//! files from it if the VM is killed. It is a separate process because `syncfs` blocks.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::prctl::set_name;
use nix::unistd::{Pid, syncfs};

use crate::sys;

/// Writes within this time share one journal commit, and a shorter command needs none.
const SYNC_DELAY: Duration = Duration::from_millis(300);

pub struct Syncer {
    /// The process exits only if a write to the drive has failed.
    pub pid: Pid,
    requests: EventFd,
}

impl Syncer {
    /// `scratch` is any open file on the scratch drive. If it is `None`, the drive must be mounted
    /// on `/scratch` before the first request.
    pub fn spawn(scratch: Option<&File>) -> Result<Self> {
        let requests =
            EventFd::from_flags(EfdFlags::EFD_CLOEXEC).context("cannot create an eventfd")?;
        if let Some(pid) = sys::fork_process().context("cannot fork the syncer")? {
            return Ok(Self { pid, requests });
        }
        let _ = serve_requests(&requests, scratch);
        sys::exit_child(1)
    }

    /// Data written before this call reaches the drive within `SYNC_DELAY` plus two syncs.
    pub fn request_sync(&self) -> Result<()> {
        self.requests.write(1).context("cannot signal the syncer").map(drop)
    }
}

fn serve_requests(requests: &EventFd, scratch: Option<&File>) -> Result<()> {
    let open_descriptors = [requests.as_fd()].into_iter().chain(scratch.map(File::as_fd));
    sys::close_all_except(&Vec::from_iter(open_descriptors))?;
    set_name(c"alibi-syncer")?;
    // A busy workload must not delay the sync.
    sys::set_highest_nice_priority()?;
    loop {
        poll(&mut [PollFd::new(requests.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE)?;
        std::thread::sleep(SYNC_DELAY);
        requests.read()?;
        match scratch {
            Some(scratch) => syncfs(scratch)?,
            None => syncfs(File::open("/scratch")?)?,
        }
    }
}
