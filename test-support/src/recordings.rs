//! Recorded runs of real agents against a scripted model. `make recordings` regenerates them.

use std::fs::{self, File};

use alibi_recorder::RunReader;
use tempfile::TempDir;

const RECORDINGS_DIRECTORY: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../replay/diff/tests/recordings");

/// An unpacked run directory, which is deleted on drop.
pub struct Recording {
    /// `AGENT-TASK`, with `-vm` unless it ran on the `host` backend.
    pub name: String,
    pub directory: TempDir,
}

impl Recording {
    pub fn open_run(&self) -> RunReader {
        RunReader::open(self.directory.path()).unwrap()
    }
}

/// Unpacks all recordings, sorted by name.
pub fn unpack_recordings() -> Vec<Recording> {
    let mut recordings = Vec::new();
    for entry in fs::read_dir(RECORDINGS_DIRECTORY).unwrap().map(Result::unwrap) {
        let file_name = entry.file_name().into_string().unwrap();
        let Some(name) = file_name.strip_suffix(".tar.zst") else { continue };
        let directory = tempfile::tempdir().unwrap();
        let archive = zstd::Decoder::new(File::open(entry.path()).unwrap()).unwrap();
        tar::Archive::new(archive).unpack(&directory).unwrap();
        recordings.push(Recording { name: name.into(), directory });
    }
    recordings.sort_by(|left, right| left.name.cmp(&right.name));
    recordings
}
