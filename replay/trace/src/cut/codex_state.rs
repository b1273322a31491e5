//! Codex's SQLite databases, which must agree with its rollout files. Codex builds the model's
//! context from the rollout alone.

use std::collections::BTreeSet;

use alibi_recorder::{EventTypeSet, Result, RunReader};
use alibi_schemas::path::file_name;
use alibi_schemas::{EventKind, EventSource, EventType};

use super::database_copy::DatabaseCopy;
use crate::input::WAL_SUFFIX;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CodexDatabaseKind {
    /// A log, or a projection of the rollouts that Codex rebuilds if it is missing. Codex does not
    /// update a projection whose rollout has become shorter.
    Derived,
    /// The list of threads, from which `codex resume` selects.
    ThreadIndex,
    /// Any other database, such as that of the goals. It is restored like any file.
    Auxiliary,
}

pub fn is_rollout_path(path: &str) -> bool {
    file_name(path).starts_with("rollout-") && path.ends_with(".jsonl")
}

/// Recognises a name such as `state_5.sqlite`, whose number is the version of the schema.
fn classify_database(path: &str) -> Option<CodexDatabaseKind> {
    let (name, version) = file_name(path).strip_suffix(".sqlite")?.rsplit_once('_')?;
    version.parse::<u32>().ok()?;
    match name {
        "thread_history" | "logs" => Some(CodexDatabaseKind::Derived),
        "state" => Some(CodexDatabaseKind::ThreadIndex),
        _ => Some(CodexDatabaseKind::Auxiliary),
    }
}

/// Returns the databases that the run opened for writing in the Codex home of one of `rollout_paths`.
pub fn list_databases(
    record: &RunReader,
    rollout_paths: &[&str],
) -> Result<BTreeSet<(String, CodexDatabaseKind)>> {
    let home_directories: BTreeSet<_> =
        rollout_paths.iter().filter_map(|path| Some(path.rsplit_once("/sessions/")?.0)).collect();
    let mut databases = BTreeSet::new();
    if home_directories.is_empty() {
        return Ok(databases);
    }
    record.scan_events(0, EventTypeSet::from_types(&[EventType::File]), |event| -> Result<()> {
        if let EventKind::File(file) = event.kind
            && event.source != EventSource::Host
            && file.op.is_mutation()
            && let path = file.path.trim_suffix(WAL_SUFFIX)
            && let Some(kind) = classify_database(path)
            && path.rsplit_once('/').is_some_and(|(parent, _)| home_directories.contains(parent))
        {
            databases.insert((path.into(), kind));
        }
        Ok(())
    })?;
    Ok(databases)
}

/// Deletes the threads whose rollout is one of `deleted_paths` from `thread_index`.
pub fn delete_threads(thread_index: &DatabaseCopy, deleted_paths: &[&str]) -> rusqlite::Result<()> {
    if !thread_index.has_columns("threads", &["id", "rollout_path"])? {
        return Ok(());
    }
    let has_edges = thread_index.has_columns("thread_spawn_edges", &["child_thread_id"])?;
    for path in deleted_paths {
        if has_edges {
            thread_index.connection.execute(
                "DELETE FROM thread_spawn_edges
                WHERE child_thread_id IN (SELECT id FROM threads WHERE rollout_path = ?1)",
                [path],
            )?;
        }
        thread_index.connection.execute("DELETE FROM threads WHERE rollout_path = ?1", [path])?;
    }
    Ok(())
}
