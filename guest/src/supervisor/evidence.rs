//! Forwards file versions and traces to the host.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::state::Supervisor;
use crate::capture::{CaptureSink, FileCapture};

/// The maximum time for which a trace's new bytes wait for the samples that precede them.
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(1);

impl Supervisor<'_> {
    fn borrow_capture(&mut self) -> (&mut FileCapture, CaptureSink<'_>) {
        let Self { capture, channel, forwarder, traces, .. } = self;
        (capture, CaptureSink { channel, forwarder, traces })
    }

    /// Returns true if more fanotify events may be pending.
    pub(super) fn forward_captured_files(&mut self) -> Result<bool> {
        let (capture, mut sink) = self.borrow_capture();
        capture.forward_versions(&mut sink)
    }

    /// Sends what the traces have gained, after samples of the files that are open for writing.
    pub(super) fn forward_traces(&mut self) -> Result<()> {
        if self.grown_traces.is_none() {
            let paths = self.traces.find_grown_files()?;
            if paths.is_empty() {
                return Ok(());
            }
            self.grown_traces = Some((paths, Instant::now()));
            self.capture.request_throttled_sample();
            self.forward_captured_files()?;
        }
        let is_sampling = self.capture.is_sampling();
        match self.grown_traces.take_if(|(_, time)| !is_sampling || time.elapsed() > SAMPLE_TIMEOUT)
        {
            Some((paths, _)) => self.traces.send_appended_bytes(&paths, self.channel),
            None => Ok(()),
        }
    }

    /// Returns true once the last versions and trace bytes of the run are queued.
    pub(super) fn flush_evidence(&mut self) -> Result<bool> {
        let (capture, mut sink) = self.borrow_capture();
        Ok(capture.flush_versions(&mut sink)? && self.traces.send_all_changes(self.channel)?)
    }
}
