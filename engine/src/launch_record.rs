//! What a rerun needs besides the run's record and its drives. It is stored with the drives, so it
//! is not evidence, and is deleted with them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use alibi_gateway::{PlaceholderCredential, ResolvedCredential};
use alibi_schemas::error::IoContext;
use serde::{Deserialize, Serialize};

use crate::request::{Request, TerminalRequest};

const RECORD_FILE: &str = "launch.json";
/// A copy of the standard input of a run without a terminal.
const INPUT_FILE: &str = "stdin";
/// Exists if a key was typed. The keys are not stored, because they may be a password.
const TYPED_MARKER_FILE: &str = "typed";
pub const MAX_INPUT_BYTES: u64 = 16 << 20;
const MAX_STORED_RESPONSE_BYTES: u64 = 256 << 20;
/// Stored responses take at most this fraction of `limits.evidence`, at which a run is stopped.
const EVIDENCE_LIMIT_DIVISOR: u64 = 8;
const ESCAPE: u8 = 0x1b;

/// A later release must be able to read it.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LaunchRecord {
    pub terminal: Option<TerminalRequest>,
    /// By the credential's name.
    pub credentials: BTreeMap<String, PlaceholderCredential>,
    pub has_typed_input: bool,
}

impl LaunchRecord {
    pub fn new(request: &Request, credentials: &[ResolvedCredential]) -> Self {
        let credentials = credentials.iter().map(|credential| {
            (credential.name.clone(), PlaceholderCredential::from_credential(credential))
        });
        let terminal = request.terminal.clone();
        Self { terminal, credentials: credentials.collect(), has_typed_input: false }
    }

    pub fn write_to(&self, directory: &Path) -> io::Result<()> {
        let path = directory.join(RECORD_FILE);
        fs_err::write(&path, serde_json::to_vec(self).with_path("serialize", &path)?)
    }

    /// Returns `None` for the state of an earlier release.
    pub fn read_from(directory: &Path) -> io::Result<Option<Self>> {
        let path = directory.join(RECORD_FILE);
        let Some(json) = read_if_exists(&path)? else { return Ok(None) };
        let record = serde_json::from_slice(&json).with_path("parse", &path)?;
        Ok(Some(Self { has_typed_input: directory.join(TYPED_MARKER_FILE).exists(), ..record }))
    }
}

fn read_if_exists(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs_err::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Returns the standard input in `directory`, or `None` if it is incomplete.
pub fn read_input(directory: &Path) -> io::Result<Option<Vec<u8>>> {
    let input = read_if_exists(&directory.join(INPUT_FILE))?.unwrap_or_default();
    Ok((input.len() as u64 <= MAX_INPUT_BYTES).then_some(input))
}

/// Returns the limit on the stored responses of servers other than model APIs. A set-up run is
/// never rerun, and a server can echo a mount's content, which is never recorded.
pub fn compute_response_budget(request: &Request) -> u64 {
    let is_stored = request.policy.manifest().evidence.responses
        && !request.policy.is_setup()
        && request.layer_path.is_none()
        && request.mounts.is_empty();
    let max_bytes = MAX_STORED_RESPONSE_BYTES.min(request.limits.evidence / EVIDENCE_LIMIT_DIVISOR);
    if is_stored { max_bytes } else { 0 }
}

/// Wraps `source`, so that a pipe's content or the fact of a key press is stored in `directory`.
pub fn record_input(
    source: Box<dyn Read + Send>,
    directory: &Path,
    is_terminal: bool,
) -> Box<dyn Read + Send> {
    let path = directory.join(if is_terminal { TYPED_MARKER_FILE } else { INPUT_FILE });
    Box::new(RecordingReader { source, path, is_terminal, file: None, total_bytes: 0 })
}

struct RecordingReader {
    source: Box<dyn Read + Send>,
    path: PathBuf,
    is_terminal: bool,
    /// Created at the first input.
    file: Option<File>,
    total_bytes: u64,
}

impl RecordingReader {
    fn store_chunk(&mut self, chunk: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            absent => absent.insert(File::create(&self.path)?),
        };
        if self.is_terminal || self.total_bytes > MAX_INPUT_BYTES {
            return Ok(());
        }
        self.total_bytes += chunk.len() as u64;
        if self.total_bytes > MAX_INPUT_BYTES || file.write_all(chunk).is_err() {
            // A hole of more than the limit marks the copy as incomplete.
            self.total_bytes = MAX_INPUT_BYTES + 1;
            file.set_len(0)?;
            file.set_len(self.total_bytes)?;
        }
        Ok(())
    }
}

impl Read for RecordingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.source.read(buffer)?;
        // A terminal responds to a program's queries with escape sequences.
        if byte_count > 0
            && !(self.is_terminal && buffer[0] == ESCAPE)
            && let Err(error) = self.store_chunk(&buffer[..byte_count])
        {
            tracing::debug!(%error, "cannot keep the standard input");
        }
        Ok(byte_count)
    }
}
