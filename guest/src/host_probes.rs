//! The helper that attaches probes to a VMM on the host. It has `CAP_BPF` and `CAP_PERFMON`, and any
//! user may run it, so it reports only on a cgroup that the caller owns.

use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use alibi_ebpf::{AttachedProbes, ProbeScope};
use alibi_schemas::wire::{MAX_CHUNK_BYTES, ToGuest, ToHost};
use anyhow::{Context, Result, ensure};
use fs_err::File;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, fstatfs};
use nix::unistd::getuid;

use crate::channel::HostChannel;
use crate::sys;

const BATCH_BYTES: usize = 1 << 20;

/// Forwards records after `Hello`, and responds to any other message with the traffic totals.
pub fn serve_host_probes(channel: &mut HostChannel, cgroup_path: &Path) -> Result<()> {
    let cgroup = File::open(cgroup_path)?;
    let metadata = cgroup.metadata()?;
    let filesystem =
        fstatfs(&cgroup).with_context(|| format!("cannot statfs {}", cgroup_path.display()))?;
    ensure!(
        filesystem.filesystem_type() == CGROUP2_SUPER_MAGIC && metadata.uid() == getuid().as_raw(),
        "{} is not a cgroup owned by the calling user",
        cgroup_path.display()
    );
    let mut probes = AttachedProbes::attach(ProbeScope::Vmm, metadata.ino())?;
    sys::release_memory();

    let mut is_recording = false;
    loop {
        let mut channel_events = PollFlags::POLLIN;
        channel_events.set(PollFlags::POLLOUT, channel.backlog_bytes() > 0);
        let mut poll_fds = vec![PollFd::new(channel.as_fd(), channel_events)];
        // While the channel has a backlog, the ring buffer fills, and any overflow is counted as lost.
        if is_recording && channel.backlog_bytes() == 0 {
            poll_fds.push(PollFd::new(probes.as_fd(), PollFlags::POLLIN));
        }
        poll(&mut poll_fds, PollTimeout::NONE).context("poll failed")?;

        let message = channel.receive_message()?;
        if message.is_some() || channel.backlog_bytes() == 0 {
            let mut records = Vec::with_capacity(MAX_CHUNK_BYTES);
            probes.read_records(&mut records, BATCH_BYTES, |_| {});
            probes.update_skip_count()?;
            let lost_count = probes.take_lost_count()?;
            if is_recording {
                channel.queue_message(&ToHost::Records(records.into()))?;
                if lost_count > 0 {
                    channel.queue_message(&ToHost::Lost(lost_count))?;
                }
            }
        }
        match message {
            Some(ToGuest::Hello { nonce }) => {
                is_recording = true;
                let hooks = probes.hooks().to_vec();
                let guest_ns = sys::read_monotonic_ns();
                channel.queue_message(&ToHost::Ready { nonce, hooks, guest_ns })?;
            }
            Some(_) => {
                let (sent_bytes, received_bytes) = probes.read_traffic_bytes()?;
                channel.queue_message(&ToHost::Traffic {
                    sent: sent_bytes,
                    received: received_bytes,
                })?;
            }
            None => {}
        }
        channel.flush()?;
    }
}
