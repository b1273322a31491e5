//! A running machine, on any backend.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fs_err::{self as fs, File};
use rustix::fs::{AtFlags, CWD, linkat};
use tracing::{debug, info};

use crate::control::VmmControl;
use crate::drive_paths::DrivePaths;
use crate::error::Result;
use crate::exit_report::VmmExitReport;
use crate::process::VmmProcess;
use crate::scratch::WritableScratch;
use crate::snapshot_files::{READ_ONLY_FILES, SCRATCH_FILE};
use crate::sparse::copy_sparse_file;

/// A running machine. Dropping it kills it.
pub struct Machine {
    /// The stream to the guest's supervisor. Its input is untrusted.
    pub stream: UnixStream,
    /// The stream to the guest's relay. Its input is untrusted. It can be `None` for a machine that
    /// is booted to become a template.
    pub flows: Option<UnixStream>,
    pub(crate) process: VmmProcess,
    pub(crate) control: Box<dyn VmmControl>,
    /// The image and the inputs. They stay open because the cache may evict them before a checkpoint.
    pub(crate) read_only_drives: [File; 2],
    pub(crate) scratch: WritableScratch,
    pub(crate) timeout: Duration,
}

impl Machine {
    /// The names of the mechanisms that confine the VMM.
    pub fn jail_layers(&self) -> &[&'static str] {
        &self.process.jail_layers
    }

    /// Writes the memory, device state and scratch drive to `directory`, and leaves the VM paused.
    pub(crate) fn save_snapshot(&mut self, directory: &Path) -> Result<()> {
        info!(?directory, "saving snapshot");
        let scratch_path = directory.join(SCRATCH_FILE);
        let scratch_copy = File::create(&scratch_path)?;
        scratch_copy.set_len(self.scratch.file.metadata()?.len())?;
        let [image, inputs] = &self.read_only_drives.each_ref().map(make_descriptor_path);
        let drives = DrivePaths { image, inputs, scratch: &scratch_path };
        self.control
            .pause()
            .and_then(|()| self.control.save_snapshot(directory, drives))
            .map_err(|error| error.into_error(&mut self.process, self.timeout))?;
        Ok(copy_sparse_file(&self.scratch.file, &scratch_copy)?)
    }

    /// Writes a snapshot and the read-only drives to the empty `directory`, and leaves the VM paused.
    pub fn save_checkpoint(&mut self, directory: &Path) -> Result<()> {
        self.save_snapshot(directory)?;
        for (drive, name) in self.read_only_drives.iter().zip(READ_ONLY_FILES) {
            let path = directory.join(name);
            let source_path = make_descriptor_path(drive);
            if let Err(error) = linkat(CWD, source_path, CWD, &path, AtFlags::SYMLINK_FOLLOW) {
                debug!(?path, %error, "cannot hard-link drive; copying it");
                copy_sparse_file(drive, &File::create_new(&path)?)?;
            }
        }
        Ok(())
    }

    /// Moves all three drives to the new `directory`, so that they outlive this process and
    /// [`SavedMachine`](crate::SavedMachine) can open them. `directory` must be on the cache's
    /// filesystem, and stays locked until the machine is dropped.
    pub fn retain_drives(&self, directory: &Path) -> Result<()> {
        Ok(fs::rename(&self.scratch.directory.path, directory)?)
    }

    /// Resumes the VM after a successful or failed checkpoint. Returns true if `stream` and `flows`
    /// have been replaced.
    pub fn resume(&mut self) -> Result<bool> {
        let result = self.control.resume(&self.process);
        let streams = result.map_err(|error| error.into_error(&mut self.process, self.timeout))?;
        let Some([stream, flows]) = streams else { return Ok(false) };
        self.stream = stream;
        self.flows = Some(flows);
        Ok(true)
    }

    /// Opens the stream to the guest's port forwarder. Its input is untrusted, and can start with the
    /// data of a stream that was opened earlier.
    pub fn open_port_stream(&self) -> io::Result<UnixStream> {
        self.control.open_port_stream(&self.process)
    }

    /// Sends SIGKILL without waiting. Dropping the machine waits until the process has exited.
    pub fn kill(&self) {
        self.process.kill();
    }

    /// Kills the machine, and collects the VMM's exit status and console output.
    pub fn kill_and_report(&mut self) -> VmmExitReport {
        self.process.kill_and_report()
    }
}

/// The returned path resolves to `file` even after the file is unlinked.
fn make_descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
