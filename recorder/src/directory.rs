//! The location of one run. A run directory is named `TIME-ID[-NAME]`, so finding a run needs only
//! a directory listing, and a directory copied from another store needs no registration.

use std::path::PathBuf;

use alibi_schemas::{RunState, RunSummary, Timestamp};

use crate::bundle::format::Bundle;
use crate::files::RunFiles;
use crate::layout::{BLOB_DIRECTORIES, EVENTS_FILE, RECOVERED_DIRECTORY};
use crate::{Error, Result, RunReader};

/// A run directory, or a bundle, which supports the same read operations.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunDirectory {
    pub path: PathBuf,
    pub id: String,
    pub name: Option<String>,
}

pub(crate) fn format_directory_name(start_time: Timestamp, id: &str, name: Option<&str>) -> String {
    let name_suffix = name.map_or_default(|name| format!("-{name}"));
    format!("{}-{id}{name_suffix}", start_time.to_utc().format("%Y%m%dT%H%M%S%.6fZ"))
}

impl RunDirectory {
    /// Returns `None` unless the last component of `path` has the form `TIME-ID[-NAME]`.
    pub(crate) fn from_path(path: PathBuf) -> Option<Self> {
        let mut fields = path.file_name()?.to_str()?.splitn(3, '-');
        if !fields.next()?.ends_with('Z') {
            return None;
        }
        let id = fields.next()?.to_owned();
        let name = fields.next().map(str::to_owned);
        Some(Self { path, id, name })
    }

    /// Validates the structure of the bundle at `path`, and reads its run's id and name.
    pub fn from_bundle(path: PathBuf) -> Result<Self> {
        let metadata = Bundle::open(&path)?.metadata;
        Ok(Self { path, id: metadata.id, name: metadata.name })
    }

    pub fn open(&self) -> Result<RunReader> {
        RunReader::open(&self.path)
    }

    /// Returns the record of the results that were recovered after this run ended without them.
    pub fn find_recovered(&self) -> Option<Self> {
        let path = self.path.join(RECOVERED_DIRECTORY);
        let has_events = |files: RunFiles| matches!(files.open_if_exists(EVENTS_FILE), Ok(Some(_)));
        let exists =
            path.is_dir() || (self.path.is_file() && RunFiles::new(&path).is_ok_and(has_events));
        exists.then(|| Self { path, id: self.id.clone(), name: self.name.clone() })
    }

    /// Returns the total size in bytes of the run's readable files, including recovered results.
    pub fn compute_size(&self) -> u64 {
        let mut total_bytes =
            self.find_recovered().map_or(0, |recovered_run| recovered_run.compute_size());
        let blob_directories = BLOB_DIRECTORIES.map(|name| self.path.join(name));
        for directory in [&self.path].into_iter().chain(&blob_directories) {
            let Ok(entries) = fs_err::read_dir(directory) else { continue };
            for entry in entries.flatten() {
                if let Ok(metadata) = entry.metadata()
                    && metadata.is_file()
                {
                    total_bytes += metadata.len();
                }
            }
        }
        total_bytes
    }

    /// Fails for a bundle or a live run.
    pub(crate) fn check_mutable(&self) -> Result<()> {
        if self.path.is_file() {
            return Err(Error::ReadOnlyBundle(self.path.clone()));
        }
        self.check_not_live()
    }

    pub(crate) fn check_not_live(&self) -> Result<()> {
        let summary = self.read_summary();
        if summary.state == RunState::Live {
            return Err(Error::StillLive(summary.label().into()));
        }
        Ok(())
    }

    /// Reads the run's summary. An unreadable run has a `damaged` summary, so that the user can
    /// still list and remove it.
    pub(crate) fn read_summary(&self) -> RunSummary {
        match self.open() {
            Ok(reader) => return reader.summary(),
            Err(error) => {
                tracing::warn!(run_id = self.id, error = ?error.to_string(), "cannot open run")
            }
        }
        let modified_time = fs_err::metadata(&self.path)
            .and_then(|metadata| metadata.modified())
            .map_or_default(Timestamp::from);
        RunSummary {
            id: self.id.clone(),
            name: self.name.clone(),
            state: RunState::Damaged,
            command: Vec::new(),
            backend: String::new(),
            accelerator: String::new(),
            started: modified_time,
            updated: modified_time,
            event_count: 0,
            ending: None,
            parent: None,
        }
    }
}
