//! Records the edits that precede a continuation's command, which no probe sees.

use alibi_recorder::{NewEvent, RunWriter};
use alibi_results::FileVersion;
use alibi_schemas::text::escape_bytes;
use alibi_schemas::{EventKind, EventSource, FileEvent, FileMode, FileOp};

use super::base_versions::to_file_mode;
use crate::error::Result;

pub struct MergedFile {
    pub path: Vec<u8>,
    pub state: MergedState,
}

pub enum MergedState {
    Absent,
    Directory,
    /// The file or link of the inputs drive.
    HostFile,
    Content(FileVersion),
}

pub fn record_merged_files(writer: &mut RunWriter, files: Vec<MergedFile>) -> Result<()> {
    for MergedFile { path, state } in files {
        let mut event = FileEvent::new(FileOp::Merged, escape_bytes(&path));
        match state {
            MergedState::Absent => {}
            MergedState::Directory => event.mode = Some(libc::S_IFDIR | 0o755),
            MergedState::HostFile => event.mode = Some(libc::S_IFREG),
            MergedState::Content(FileVersion { mode: FileMode::Link, content }) => {
                event.to = Some(escape_bytes(&content));
            }
            MergedState::Content(FileVersion { mode, content }) => {
                event.mode = Some(to_file_mode(mode));
                event.hash = Some(writer.store_content(&content)?);
            }
        }
        writer.append(&NewEvent::now(EventSource::Recorder, EventKind::File(event)))?;
    }
    Ok(())
}
