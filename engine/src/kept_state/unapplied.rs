//! Decides whether a kept state has work that is not on the host.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, SystemTime};

use alibi_recorder::{EventTypeSet, RunDirectory, RunReader};
use alibi_results::{
    ChainResults, get_source_directory, has_unapplied_files, read_last_apply_time,
};
use alibi_schemas::path::is_within;
use alibi_schemas::{EventKind, EventType, WORKSPACE};

/// Its mtime is when unapplied work was last found. Each run's end examines the states that exceed the
/// limits, and the full check reads all of a run's changes.
const MARKER_FILE: &str = "unapplied";
const MARKER_LIFETIME: Duration = Duration::from_hours(1);

/// Returns false if the run cannot be continued, because its record or its project is gone.
pub(super) fn has_unapplied_work(state_directory: &Path, run_path: &Path) -> bool {
    let id = state_directory.file_name().unwrap_or_default().to_string_lossy().into();
    let run = RunDirectory { path: run_path.into(), id, name: None };
    let results = run.find_recovered().unwrap_or(run);
    let marker_path = state_directory.join(MARKER_FILE);
    if let Ok(check_time) = marker_path.metadata().and_then(|metadata| metadata.modified())
        && check_time.elapsed().is_ok_and(|age| age < MARKER_LIFETIME)
        && read_last_apply_time(&results).is_none_or(|apply_time| apply_time < check_time)
    {
        return true;
    }
    let check_time = SystemTime::now();
    let is_unapplied = results.open().is_ok_and(|reader| {
        get_source_directory(&reader).is_dir() && !is_unchanged_rewind(&reader)
    }) && (has_unapplied_files(&results).unwrap_or(true)
        || has_uncollected_files(&results));
    if is_unapplied {
        // Without the marker, the check is only repeated.
        let _ = File::create(marker_path).and_then(|marker| marker.set_modified(check_time));
    }
    is_unapplied
}

/// The same rewind gives such a state again, so looking at a point does not pin one.
fn is_unchanged_rewind(run: &RunReader) -> bool {
    if run.plan().continuation.as_ref().is_none_or(|start| start.rewind.is_none()) {
        return false;
    }
    let mut has_changes = run.recovery_note().is_some();
    let result = run.scan_events(0, EventTypeSet::from_types(&[EventType::File]), |event| {
        has_changes |= matches!(event.kind, EventKind::File(file) if file.op.is_mutation()
            && [&file.path].into_iter().chain(&file.to).any(|path| is_within(path, WORKSPACE)));
        alibi_recorder::Result::<()>::Ok(())
    });
    result.is_ok() && !has_changes
}

/// The kept state has the only copy of such a file, for example one above the size limit.
fn has_uncollected_files(results: &RunDirectory) -> bool {
    ChainResults::from_run(results)
        .is_ok_and(|chain| chain.changes().values().any(|change| change.error.is_some()))
}
