//! The operations that a session needs from a machine, so that tests can use a socket pair instead.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;

use alibi_vmm::{Machine, Result};

pub trait GuestMachine {
    /// The socket to the guest's supervisor.
    fn stream(&self) -> &UnixStream;

    /// Saves the memory and the drives in `directory`, and leaves the machine paused.
    fn save_checkpoint(&mut self, directory: &Path) -> Result<()>;

    /// Resumes after `save_checkpoint`, even a failed one. Returns true if the sockets are new.
    fn resume(&mut self) -> Result<bool>;

    /// Takes the socket to the guest's relay.
    fn take_relay_stream(&mut self) -> Option<UnixStream>;

    /// Opens a socket to the guest's port forwarder.
    fn open_port_stream(&self) -> io::Result<UnixStream>;
}

impl GuestMachine for Machine {
    fn stream(&self) -> &UnixStream {
        &self.stream
    }

    fn save_checkpoint(&mut self, directory: &Path) -> Result<()> {
        Machine::save_checkpoint(self, directory)
    }

    fn resume(&mut self) -> Result<bool> {
        Machine::resume(self)
    }

    fn take_relay_stream(&mut self) -> Option<UnixStream> {
        self.flows.take()
    }

    fn open_port_stream(&self) -> io::Result<UnixStream> {
        Machine::open_port_stream(self)
    }
}
