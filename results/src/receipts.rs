//! Records which of a run's changes, artifacts and commits have been applied.
//!
//! Applying appends a receipt for each file to the run's directory, so the file still counts as
//! applied after the user edits it. Receipts are not evidence: they are neither signed nor
//! exported.

use std::collections::HashSet;
use std::io::{self, Write};

use alibi_recorder::RunDirectory;
use fs_err::os::unix::fs::OpenOptionsExt;

use crate::TargetPath;
use crate::changes::VersionPair;

const RECEIPTS_FILE: &str = "applied";

/// Computes the receipt from the path and content only, so a change and an identical artifact share
/// one receipt.
pub(crate) fn compute_receipt(path: &TargetPath, versions: &VersionPair) -> String {
    let content_hash = versions.after.map_or_default(|after| *after.hash.as_bytes());
    blake3::Hasher::new().update(&content_hash).update(path.as_bytes()).finalize().to_string()
}

/// Computes the additional receipt of a version that was applied to the run's source directory.
/// `content_hash` is in hex, and is `None` for a deletion.
pub(crate) fn compute_source_receipt(path: &[u8], content_hash: Option<&str>) -> String {
    format!("source:{}:{}", content_hash.unwrap_or_default(), blake3::hash(path))
}

/// Returns when some of the results in `run` were last applied.
pub fn read_last_apply_time(run: &RunDirectory) -> Option<std::time::SystemTime> {
    run.path.join(RECEIPTS_FILE).metadata().ok()?.modified().ok()
}

pub(crate) fn read_receipts(run: &RunDirectory) -> HashSet<String> {
    let content = fs_err::read_to_string(run.path.join(RECEIPTS_FILE)).unwrap_or_default();
    content.lines().map(Into::into).collect()
}

/// Stores the new ones among `receipts`. A failure is only logged: it is expected for a bundle, and
/// without a receipt `alibi gc` retains the run's content.
pub(crate) fn record_receipts(run: &RunDirectory, receipts: impl IntoIterator<Item = String>) {
    if let Err(error) = append_receipts(run, receipts)
        && run.path.is_dir()
    {
        tracing::warn!(run_id = run.id, %error, "cannot record that the run was applied");
    }
}

fn append_receipts(
    run: &RunDirectory,
    receipts: impl IntoIterator<Item = String>,
) -> io::Result<()> {
    let existing_receipts = read_receipts(run);
    let lines: String = receipts
        .into_iter()
        .filter(|receipt| !existing_receipts.contains(receipt))
        .map(|receipt| receipt + "\n")
        .collect();
    let path = run.path.join(RECEIPTS_FILE);
    let mut file = fs_err::OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
    file.write_all(lines.as_bytes())
}
