//! The limits that the relay and the gateway share.

use std::io;

use alibi_schemas::error::IoContext;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// The maximum number of open TCP connections. Further connections are reset.
pub const MAX_CONNECTION_COUNT: usize = 4096;
/// The maximum number of DNS queries in flight. Further queries wait in the socket's buffer.
pub const MAX_DNS_QUERY_COUNT: usize = 256;
/// The maximum number of open flows, of both kinds.
pub const MAX_FLOW_COUNT: usize = MAX_CONNECTION_COUNT + MAX_DNS_QUERY_COUNT;
/// The maximum size of a forwarded DNS query.
pub const MAX_DNS_QUERY_BYTES: usize = 4096;
/// The maximum payload of one HTTP/2 frame.
pub const MAX_FRAME_BYTES: u32 = 64 << 10;

/// Raises the soft `RLIMIT_NOFILE` to the hard limit. The usual soft limit of 1,024 is too low for
/// 4,096 connections, and for a process that runs 100 VMs.
pub fn raise_file_limit() -> io::Result<()> {
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE).context("read RLIMIT_NOFILE")?;
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit).context("raise RLIMIT_NOFILE")
}
