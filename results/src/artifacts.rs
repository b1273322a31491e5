//! Lists and writes the files that a manifest declares in `artifacts`.

use std::path::Path;

use alibi_recorder::{EventTypeSet, RunDirectory, RunReader};
use alibi_schemas::{
    EventKind, EventType, FileChange, FileMode, FileOp, FileState, WORKSPACE, text,
};

use crate::apply::write_changes;
use crate::changes::{ContentCache, check_has_results, resolve_version};
use crate::path::{is_too_long, split_parent};
use crate::seal::check_seal;
use crate::{ApplyOptions, ApplyReport, ChangeSet, Error, MissingReason, Result, TargetPath};

/// A file that the manifest declares as an artifact.
#[derive(Clone, Debug, PartialEq)]
pub struct Artifact {
    /// The path relative to `/workspace`.
    pub path: TargetPath,
    /// The size in bytes, or the reason why the record lacks the content.
    pub size: Result<u64, MissingReason>,
}

struct RecordedArtifact {
    /// The escaped path relative to `/workspace`. A path outside the workspace stays absolute, so
    /// [`TargetPath`] rejects it.
    target: String,
    state: Result<FileState, MissingReason>,
}

/// Returns the artifacts of `run`, and verifies their stored content.
pub fn list_artifacts(run: &RunReader) -> Result<Vec<Artifact>> {
    let mut content_cache = ContentCache::new();
    let mut artifacts = Vec::new();
    for RecordedArtifact { target, state } in list_recorded_artifacts(run)? {
        let mut path = text::unescape_bytes(&target);
        // An overlong path is listed as its longest valid ancestor.
        while is_too_long(&path) {
            path.truncate(split_parent(&path).0.len());
        }
        let size = match state {
            Ok(state) => {
                resolve_version(run, &state, &mut content_cache)?.map(|version| version.size)
            }
            Err(reason) => Err(reason),
        };
        artifacts.push(Artifact { path: TargetPath::new(path)?, size });
    }
    Ok(artifacts)
}

/// Writes the artifacts of `run` below `output_directory`, which is created if necessary.
///
/// They are applied as new files, so every check of [`apply_run`](crate::apply_run) is performed,
/// and an existing file with different content is a conflict. `options.target_directory` is
/// ignored.
pub fn write_artifacts(
    run: &RunDirectory,
    output_directory: &Path,
    options: &ApplyOptions,
) -> Result<ApplyReport> {
    check_seal(run)?;
    let reader = run.open()?;
    let changes =
        ChangeSet::from_recorded(&reader, list_artifact_changes(&reader)?, options.exclude)?;
    std::fs::create_dir_all(output_directory)
        .map_err(|source| Error::OpenDirectory { directory: output_directory.into(), source })?;
    write_changes(run, &changes, output_directory, options)
}

/// Represents each artifact as the creation of a new file.
pub(crate) fn list_artifact_changes(run: &RunReader) -> Result<Vec<FileChange>> {
    let artifacts = list_recorded_artifacts(run)?.into_iter();
    let changes = artifacts.map(|RecordedArtifact { target, state }| FileChange {
        is_inherited: false,
        // With an empty sandbox path, it cannot match a credential file that the workspace omitted.
        path: String::new(),
        target,
        before: None,
        error: state.as_ref().err().map(MissingReason::to_string),
        after: state.ok(),
    });
    Ok(changes.collect())
}

fn list_recorded_artifacts(run: &RunReader) -> Result<Vec<RecordedArtifact>> {
    check_has_results(run)?;
    let workspace_prefix = format!("{WORKSPACE}/");
    let mut artifacts = Vec::new();
    run.scan_events(0, EventTypeSet::from_types(&[EventType::File]), |event| -> Result<()> {
        if let EventKind::File(file) = event.kind
            && file.op == FileOp::Artifact
        {
            let target = file.path.trim_prefix(&workspace_prefix).into();
            let state = match file.error.as_deref() {
                None => Ok(FileState { mode: FileMode::File, hash: file.hash }),
                Some("ENOENT") => Err(MissingReason::Absent),
                Some(_) => Err(MissingReason::Unreadable),
            };
            artifacts.push(RecordedArtifact { target, state });
        }
        Ok(())
    })?;
    Ok(artifacts)
}
