//! A copy of a run with its credentials masked, for a bundle. It has the same events with the same
//! `seq` values, and a chain and a seal of its own.
//!
//! Each mask depends only on the bytes that it replaces, so a command in the trace still equals the
//! arguments of its exec.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io;
use std::path::Path;

use alibi_schemas::error::IoContext;
use alibi_schemas::{Event, EventKind, FileOp, RedactionInfo};
use alibi_secrets::redact_keeping_length;
use tempfile::TempDir;

use super::edits::{PackEdits, reverse_hash};
use super::packs::find_pack_edits;
use super::responses::redact_body;
use super::strings::replace_strings;
use crate::layout::{BODY_INDEX_DIRECTORY, SIGNATURES_FILE};
use crate::signatures::ChainSigner;
use crate::{
    BlobPack, BlobSelection, EventTypeSet, Integrity, NewEvent, RECOVERED_DIRECTORY, Result,
    RunDirectory, RunReader, RunStore, RunWriter, Signer,
};

/// The key that signs a redacted copy: the user's SSH `key`, or by default the key of `store`.
#[derive(Clone, Copy)]
pub struct CopySigner<'a> {
    pub store: &'a RunStore,
    pub key: Option<&'a Path>,
}

/// A run directory that is deleted when this is dropped.
pub struct RedactedCopy {
    run: RunDirectory,
    _directory: TempDir,
}

impl RedactedCopy {
    /// Returns `None` if a bundle of `original` with `selection` would contain no credential. The
    /// caller must have verified `original`.
    pub fn create_if_needed(
        original: &RunDirectory,
        selection: BlobSelection,
        copy_signer: CopySigner<'_>,
    ) -> Result<Option<Self>> {
        original.check_not_live()?;
        let run = original.open()?;
        let recovered_run =
            original.find_recovered().map(|recovered_run| recovered_run.open()).transpose()?;
        let mut needs_copy = false;
        for record in [&run].into_iter().chain(&recovered_run) {
            needs_copy = needs_copy || has_credentials(record, selection)?;
        }
        if !needs_copy {
            return Ok(None);
        }
        let directory =
            tempfile::tempdir().with_path("create a directory in", std::env::temp_dir())?;
        tracing::info!(run_id = original.id, "run contains credentials; creating a redacted copy");
        copy_record(&run, directory.path(), selection, copy_signer)?;
        if let Some(recovered_run) = &recovered_run {
            let path = directory.path().join(RECOVERED_DIRECTORY);
            fs_err::create_dir(&path)?;
            copy_record(recovered_run, &path, selection, copy_signer)?;
        }
        let name = RunReader::open(directory.path())?.plan().name.clone();
        let run = RunDirectory { path: directory.path().into(), id: original.id.clone(), name };
        Ok(Some(Self { run, _directory: directory }))
    }

    pub fn run(&self) -> &RunDirectory {
        &self.run
    }
}

/// Returns whether `trusted_signers` contains every earlier signer of a redacted copy. Without this
/// check, exporting an untrusted run would turn it into a trusted one.
pub fn are_signers_trusted(redaction: &RedactionInfo, trusted_signers: &[Signer]) -> bool {
    let is_trusted = |fingerprint: &Option<String>| {
        trusted_signers.iter().any(|key| Some(key.fingerprint()) == *fingerprint)
    };
    redaction.signers.iter().all(is_trusted)
}

fn copy_record(
    run: &RunReader,
    directory: &Path,
    selection: BlobSelection,
    copy_signer: CopySigner<'_>,
) -> Result<()> {
    let chain_signer =
        ChainSigner::new(&run.plan().id, &copy_signer.store.keys(), copy_signer.key)?;
    let copier = RecordCopier {
        run,
        selection,
        pack_edits: find_pack_edits(run, &BlobPack::ALL)?,
        writer: RunWriter::create(directory, chain_signer)?,
        new_hashes: HashMap::new(),
    };
    copier.copy_run()
}

fn has_http_bodies(kind: &EventKind) -> bool {
    !matches!(kind, EventKind::File(_) | EventKind::Change(_) | EventKind::Sync(_))
}

fn has_credentials(run: &RunReader, selection: BlobSelection) -> Result<bool> {
    let mut is_credential_found = false;
    run.scan_events(0, EventTypeSet::ALL, |mut event| -> Result<()> {
        is_credential_found =
            is_credential_found || replace_strings(&mut event.kind, redact_keeping_length);
        Ok(())
    })?;
    for pack in selection.packs() {
        is_credential_found = is_credential_found || find_pack_edits(run, &[pack])?.has_edits(pack);
    }
    for hash in run.list_content_hashes(selection)? {
        is_credential_found = is_credential_found
            || run.read_content(&hash)?.is_some_and(|blob| redact_body(&blob) != blob);
    }
    Ok(is_credential_found)
}

struct RecordCopier<'a> {
    run: &'a RunReader,
    selection: BlobSelection,
    pack_edits: PackEdits,
    writer: RunWriter,
    /// The redacted hash of each blob, keyed by its original hash and whether it is an HTTP body.
    new_hashes: HashMap<(String, bool), String>,
}

impl RecordCopier<'_> {
    /// The copy's signatures cover the same events as the original's. It is sealed only if the
    /// original is.
    fn copy_run(mut self) -> Result<()> {
        let run = self.run;
        let (integrity, signer) = run.verify_signatures()?;
        let redaction = describe_original(run, signer.map(|signer| signer.fingerprint()))?;
        let mut sealed_end = None;
        run.scan_events(0, EventTypeSet::ALL, |event| -> Result<()> {
            let Event { seq, time, source, process, mut kind, guest_ns } = event;
            self.redact_event(&mut kind)?;
            match &mut kind {
                EventKind::Start(plan) => plan.redaction = Some(redaction.clone()),
                EventKind::End(run_end)
                    if integrity == Integrity::Sealed && seq + 1 == run.event_count() =>
                {
                    sealed_end = Some((run_end.clone(), time));
                    return Ok(());
                }
                _ => {}
            }
            self.writer.append(&NewEvent { time, guest_ns, source, process, kind })?;
            if integrity == (Integrity::Unsealed { signed_events: seq + 1 }) {
                self.writer.flush_and_sign()?;
            }
            Ok(())
        })?;
        self.writer.flush()?;
        match sealed_end {
            Some((run_end, time)) => self.writer.finish_at(run_end, time),
            None => Ok(()),
        }
    }

    /// A blob that the bundle omits gets its redacted hash too: with the rest of its content
    /// known from a trace, the original hash would let a reader test guesses at a password.
    fn redact_event(&mut self, kind: &mut EventKind) -> Result<()> {
        let mut replacements = HashMap::new();
        // Commits are compressed and content-addressed, so they can be omitted but not masked.
        let is_commit_pack = matches!(kind, EventKind::File(file) if file.op == FileOp::Commits);
        for hash in kind.content_hashes().filter(|_| !is_commit_pack) {
            let mut new_hash = self.copy_content(hash, has_http_bodies(kind))?;
            if new_hash == *hash {
                continue;
            }
            if matches!(kind, EventKind::Change(_)) {
                new_hash = reverse_hash(&new_hash);
            }
            replacements.insert(hash.clone().into_bytes(), new_hash.into_bytes());
        }
        replace_strings(kind, |text| match replacements.get(text) {
            Some(new_hash) => Cow::Owned(new_hash.clone()),
            None => redact_keeping_length(text),
        });

        let (pack, blob) = match kind {
            EventKind::Output { blob, .. } => (BlobPack::Output, blob),
            EventKind::ProcessOutput { blob, .. } => (BlobPack::ProcessOutput, blob),
            EventKind::Trace { blob, .. } => (BlobPack::Traces, blob),
            _ => return Ok(()),
        };
        let Some(mut bytes) = self.run.read_blob(pack, blob)? else { return Ok(()) };
        self.pack_edits.apply_to_blob(pack, blob, &mut bytes);
        if self.selection.includes_pack(pack) {
            *blob = self.writer.append_blob(pack, &bytes)?;
        } else {
            blob.hash = blake3::hash(&bytes).into();
        }
        Ok(())
    }

    /// Returns the hash of the redacted content, which it stores if the bundle includes it.
    fn copy_content(&mut self, hash: &str, is_http_body: bool) -> Result<String> {
        let key = (hash.to_owned(), is_http_body);
        if let Some(new_hash) = self.new_hashes.get(&key) {
            return Ok(new_hash.clone());
        }
        let content = if is_http_body && !self.selection.bodies {
            None
        } else {
            self.run.read_content(hash)?
        };
        // Samples of one file share most of their chunks, and the chunks of a hole are all equal.
        let is_chunked = self
            .run
            .files()
            .open_if_exists(&format!("{BODY_INDEX_DIRECTORY}/{hash}"))
            .is_ok_and(|index| index.is_some());
        let new_hash = match content.map(|content| redact_body(&content)) {
            None => hash.to_owned(),
            Some(body) if is_http_body || is_chunked && self.selection.content => {
                self.writer.store_body(&body)?
            }
            Some(content) if self.selection.content => self.writer.store_content(&content)?,
            Some(content) => blake3::hash(&content).to_string(),
        };
        self.new_hashes.insert(key, new_hash.clone());
        Ok(new_hash)
    }
}

/// `signer` is the fingerprint of the key that signed `run`.
fn describe_original(run: &RunReader, signer: Option<String>) -> Result<RedactionInfo> {
    if let Some(mut redaction) = run.plan().redaction.clone() {
        redaction.signers.push(signer);
        return Ok(redaction);
    }
    let mut hasher = blake3::Hasher::new();
    if let Some(mut file) = run.files().open_if_exists(SIGNATURES_FILE)? {
        io::copy(&mut file, &mut hasher)?;
    }
    Ok(RedactionInfo { original_signatures: hasher.finalize().to_string(), signers: vec![signer] })
}
