//! Waits in a template that has no scratch filesystem, until it is restored with a kept drive.

use std::os::fd::AsFd;

use alibi_schemas::wire::{ToGuest, ToHost};
use anyhow::{Context, Result, bail};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::mounts::has_filesystem;
use crate::channel::HostChannel;
use crate::sys;

/// Responds to each `Hello` while `device` is blank. Returns the nonce of the first one that arrives
/// when it has a filesystem, which the caller must respond to.
pub fn wait_for_kept_drive(channel: &mut HostChannel, device: &str) -> Result<u64> {
    loop {
        match channel.receive_message()? {
            // Closing a block device drops its page cache, so this reads the current drive.
            Some(ToGuest::Hello { nonce }) if has_filesystem(device)? => return Ok(nonce),
            Some(ToGuest::Hello { nonce }) => {
                let guest_ns = sys::read_monotonic_ns();
                channel.queue_message(&ToHost::Ready { nonce, hooks: Vec::new(), guest_ns })?;
                channel.flush()?;
            }
            Some(_) => bail!("{device} has no ext4 filesystem"),
            None => {
                let mut events = PollFlags::POLLIN;
                events.set(PollFlags::POLLOUT, channel.backlog_bytes() > 0);
                poll(&mut [PollFd::new(channel.as_fd(), events)], PollTimeout::NONE)
                    .context("poll failed")?;
                channel.flush()?;
            }
        }
    }
}
