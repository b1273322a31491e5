//! The names and limits of the files in a run directory. All of them are part of the stored format.

use alibi_schemas::{BlobRef, EventKind};

pub const EVENTS_FILE: &str = "events";
pub const SIGNATURES_FILE: &str = "signatures";
/// The files that the run started with, and their signature. Only a bundle or an imported run has them.
pub const INPUTS_FILE: &str = "inputs";
pub const INPUTS_SIGNATURE_FILE: &str = "inputs.sig";
/// Contains file versions and small HTTP bodies.
pub const CONTENT_DIRECTORY: &str = "content";
/// Contains the chunk index of each large HTTP body.
pub const BODY_INDEX_DIRECTORY: &str = "bodies";
pub const CHUNK_DIRECTORY: &str = "chunks";
/// The directories in which each file is named by a BLAKE3 hash.
pub const BLOB_DIRECTORIES: [&str; 3] = [CONTENT_DIRECTORY, BODY_INDEX_DIRECTORY, CHUNK_DIRECTORY];
/// The subdirectory of a run with a second record, for results that were recovered after its end.
pub const RECOVERED_DIRECTORY: &str = "recovered";

/// Returns the path of the run that the record at `record_path` belongs to. Only a recovered record
/// has another path than its run.
pub fn get_run_path(record_path: &std::path::Path) -> &std::path::Path {
    record_path
        .parent()
        .filter(|_| record_path.ends_with(RECOVERED_DIRECTORY))
        .unwrap_or(record_path)
}

/// The maximum size of a stored file version.
pub const MAX_CONTENT_BYTES: u64 = 256 << 20;
const MAX_NAME_LENGTH: usize = 64;

/// Returns whether `id` is safe to use in a run directory's name.
pub fn is_valid_run_id(id: &str) -> bool {
    (1..=MAX_NAME_LENGTH).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

/// Returns whether `name` is safe to use in a run directory's name, and is not the reserved word
/// `last`.
pub fn is_valid_run_name(name: &str) -> bool {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    name.starts_with(|character: char| character.is_ascii_alphanumeric())
        && name.chars().all(is_allowed)
        && name.len() <= MAX_NAME_LENGTH
        && name != "last"
}

/// An append-only file of blobs. Output and traces have separate packs, so that each can be deleted
/// independently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum BlobPack {
    Output,
    Traces,
    /// It is selected together with `Output`, whose blobs must be contiguous for terminal replay.
    ProcessOutput,
}

impl BlobPack {
    pub(crate) const ALL: [Self; 3] = [Self::Output, Self::Traces, Self::ProcessOutput];

    /// Returns the blob that `kind` refers to, with the pack that contains it.
    pub(crate) fn find_blob(kind: &EventKind) -> Option<(Self, &BlobRef)> {
        match kind {
            EventKind::Output { blob, .. } => Some((Self::Output, blob)),
            EventKind::ProcessOutput { blob, .. } => Some((Self::ProcessOutput, blob)),
            EventKind::Trace { blob, .. } => Some((Self::Traces, blob)),
            _ => None,
        }
    }

    pub(crate) fn file_name(self) -> &'static str {
        self.into()
    }
}

/// The categories of blobs to export or delete.
#[derive(Clone, Copy, Debug, Default)]
pub struct BlobSelection {
    /// The agent's trace files.
    pub traces: bool,
    /// File versions.
    pub content: bool,
    /// HTTP request and response bodies.
    pub bodies: bool,
    /// Standard streams, terminal output, and the captured output of runners and scripts.
    pub output: bool,
}

impl BlobSelection {
    pub(crate) fn includes_pack(self, pack: BlobPack) -> bool {
        match pack {
            BlobPack::Output | BlobPack::ProcessOutput => self.output,
            BlobPack::Traces => self.traces,
        }
    }

    /// Returns the selected packs, in the order in which a bundle stores them.
    pub(crate) fn packs(self) -> impl Iterator<Item = BlobPack> {
        [BlobPack::Traces, BlobPack::Output, BlobPack::ProcessOutput]
            .into_iter()
            .filter(move |pack| self.includes_pack(*pack))
    }
}
