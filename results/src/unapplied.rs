//! Determines whether deleting a run would lose changes, artifacts or commits.

use alibi_recorder::RunDirectory;

use crate::apply::is_present_in;
use crate::artifacts::list_artifact_changes;
use crate::changes::list_recorded_changes;
use crate::commits::{RecordedCommits, list_recorded_commits};
use crate::receipts::{compute_receipt, read_receipts};
use crate::{ChangeSet, Error, Result, get_source_directory};

/// Whether the record has commits with no receipt, or a change or artifact that has no receipt and
/// is not present in the run's source directory.
///
/// Content that is missing from the record cannot be lost, so it is ignored.
pub fn has_unapplied_files(run: &RunDirectory) -> Result<bool> {
    let reader = run.open()?;
    let file_changes = match list_recorded_changes(&reader) {
        Err(Error::NoResults) => return Ok(false),
        result => result?,
    };
    let mut receipts = read_receipts(run);
    let commits = list_recorded_commits(&reader)?;
    let mut commit_hashes = commits.iter().filter_map(RecordedCommits::content_hash);
    if commit_hashes.any(|hash| !receipts.contains(hash) && reader.content_path(hash).exists()) {
        return Ok(true);
    }
    for recorded_changes in [file_changes, list_artifact_changes(&reader)?] {
        let (mut changes, _missing_files) =
            ChangeSet::from_available(&reader, recorded_changes, &[], Vec::new())?;
        // Inserting also excludes an artifact that equals a change which was already checked.
        changes.files.retain(|path, versions| receipts.insert(compute_receipt(path, versions)));
        if !changes.is_empty() && !is_present_in(&changes, &get_source_directory(&reader)) {
            return Ok(true);
        }
    }
    Ok(false)
}
