//! The control files of one cgroup.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, mkdirat};

/// An open cgroup directory. It stays usable when the sandbox's root has no path to it.
#[derive(Clone)]
pub struct Cgroup(Rc<File>);

impl Cgroup {
    pub fn open(path: &str) -> Result<Self> {
        Ok(Self(fs_err::File::open(path)?.into_file().into()))
    }

    pub fn open_file(&self, name: &str, flags: OFlag) -> io::Result<File> {
        Ok(openat(self, name, flags | OFlag::O_CLOEXEC, Mode::empty())?.into())
    }

    /// Opens the child `name`, and creates it if it does not exist.
    pub fn create_child(&self, name: &str) -> Result<Self> {
        match mkdirat(self, name, Mode::from_bits_truncate(0o755)) {
            Ok(()) | Err(Errno::EEXIST) => {}
            Err(errno) => {
                return Err(errno).with_context(|| format!("cannot create the cgroup {name}"));
            }
        }
        let directory = self.open_file(name, OFlag::O_DIRECTORY);
        Ok(Self(directory.with_context(|| format!("cannot open the cgroup {name}"))?.into()))
    }

    pub fn read_file(&self, name: &str) -> Result<String> {
        let text = self.open_file(name, OFlag::O_RDONLY).and_then(io::read_to_string);
        text.with_context(|| format!("cannot read the cgroup file {name}"))
    }

    pub fn write_value(&self, name: &str, value: impl ToString) -> Result<()> {
        let value = value.to_string();
        let result =
            self.open_file(name, OFlag::O_WRONLY).and_then(|mut file| file.write(value.as_bytes()));
        result.map(drop).with_context(|| format!("cannot set {name} to {value}"))
    }

    /// Reads the value of `key` from the flat-keyed file `name`.
    pub fn read_counter(&self, name: &str, key: &str) -> Result<u64> {
        Ok(parse_keyed_value(&self.read_file(name)?, key))
    }

    /// The cgroup id that the probes compare with, which is the directory's inode number.
    pub fn read_id(&self) -> Result<u64> {
        Ok(self.0.metadata().context("cannot stat a cgroup")?.ino())
    }

    pub fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        self.write_value("cgroup.freeze", u8::from(is_frozen))
    }

    pub fn kill_processes(&self) -> Result<()> {
        self.write_value("cgroup.kill", 1)
    }

    /// Freezing is asynchronous, so this becomes true some time after `set_frozen(true)`.
    pub fn is_frozen(&self) -> Result<bool> {
        Ok(self.read_counter("cgroup.events", "frozen")? == 1)
    }

    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.read_counter("cgroup.events", "populated")? == 0)
    }
}

impl AsFd for Cgroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Returns the number that follows the token `key` in `text`, or 0 if there is none.
pub fn parse_keyed_value(text: &str, key: &str) -> u64 {
    let mut tokens = text.split_whitespace().skip_while(|token| *token != key);
    tokens.nth(1).and_then(|value| value.parse().ok()).unwrap_or(0)
}
