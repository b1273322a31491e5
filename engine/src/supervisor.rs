//! The embedded supervisor binary, which is also the host probe helper.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use alibi_schemas::error::IoContext;
use nix::sys::memfd::{MFdFlags, memfd_create};

pub const SUPERVISOR_BINARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/supervisor"));
pub const SUPERVISOR_HASH: &str = env!("SUPERVISOR_HASH");

/// An executable copy of the supervisor in a memfd.
pub struct SupervisorMemfd(File);

impl SupervisorMemfd {
    pub fn new() -> io::Result<Self> {
        let descriptor = memfd_create("alibi-supervisor", MFdFlags::MFD_CLOEXEC)
            .context("create a memfd for the supervisor")?;
        let mut file = File::from(descriptor);
        file.write_all(SUPERVISOR_BINARY).context("write the supervisor to a memfd")?;
        Ok(Self(file))
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}
