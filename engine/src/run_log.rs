//! The location and the retention of run logs. They are outside the run directories, which are
//! sealed, and which a failed start does not have.

use std::collections::HashSet;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use alibi_logging::RunLog;
use alibi_recorder::RunStore;
use alibi_schemas::error::IoContext;

use crate::error::Result;

/// The limit on logs without a run: those of failed starts, starts in progress and deleted runs.
const MAX_ORPHAN_LOG_COUNT: usize = 50;

fn get_log_directory(store: &RunStore) -> PathBuf {
    store.root().join("logs")
}

/// Returns the path of the log of `run_id`. An imported run has no log.
pub fn get_log_path(store: &RunStore, run_id: &str) -> PathBuf {
    get_log_directory(store).join(format!("{run_id}.log"))
}

/// Deletes the log of `run_id`, if it exists.
pub fn remove_log(store: &RunStore, run_id: &str) {
    // The id of an imported run is untrusted, and becomes a path here.
    if RunStore::is_valid_id(run_id) {
        let _ = fs_err::remove_file(get_log_path(store, run_id));
    }
}

/// Writes `log`, and each later line of it, to the log file of `run_id`.
pub(crate) fn persist_log(log: &RunLog, store: &RunStore, run_id: &str) -> Result<()> {
    let directory = get_log_directory(store);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&directory)
        .with_path("create", &directory)?;
    Ok(log.persist(&get_log_path(store, run_id))?)
}

/// Deletes the least recently written logs that have no run, beyond [`MAX_ORPHAN_LOG_COUNT`].
pub(crate) fn prune_orphan_logs(store: &RunStore) -> Result<()> {
    let log_entries: Vec<_> = fs_err::read_dir(get_log_directory(store))?.flatten().collect();
    if log_entries.len() <= MAX_ORPHAN_LOG_COUNT {
        return Ok(());
    }
    let runs = store.list_directories()?;
    let run_log_paths: HashSet<_> = runs.iter().map(|run| get_log_path(store, &run.id)).collect();
    let mut orphan_logs = Vec::new();
    for entry in log_entries {
        if !run_log_paths.contains(&entry.path())
            && let Ok(modified_at) = entry.metadata().and_then(|metadata| metadata.modified())
        {
            orphan_logs.push((modified_at, entry.path()));
        }
    }
    orphan_logs.sort();
    for (_, path) in orphan_logs.iter().rev().skip(MAX_ORPHAN_LOG_COUNT) {
        // The error is ignored, because a concurrent start may have deleted `path`.
        let _ = fs_err::remove_file(path);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use alibi_schemas::RunPlan;

    use super::*;

    #[test]
    fn pruning_keeps_the_logs_of_runs_and_the_newest_orphans() {
        let root = tempfile::tempdir().unwrap();
        let store = RunStore::new(root.path().into());
        store.create_run(RunPlan { id: "0".into(), ..RunPlan::default() }, None).unwrap();
        let last_index = MAX_ORPHAN_LOG_COUNT + 1;
        for index in 0..=last_index {
            persist_log(&RunLog::default(), &store, &index.to_string()).unwrap();
            let file = std::fs::File::open(get_log_path(&store, &index.to_string())).unwrap();
            file.set_modified(UNIX_EPOCH + Duration::from_secs(index as u64)).unwrap();
        }
        prune_orphan_logs(&store).unwrap();
        let is_deleted = |index: &usize| !get_log_path(&store, &index.to_string()).exists();
        assert_eq!(Vec::from_iter((0..=last_index).filter(is_deleted)), [1]);
    }
}
