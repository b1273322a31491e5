//! The list of saved states: JSON Lines, so that a killed run leaves all but its last entry readable.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use alibi_schemas::Timestamp;
use serde::{Deserialize, Serialize};

use super::pack::PackRange;
use crate::error::{Error, Result};

pub const INDEX_FILE: &str = "database.index";

#[derive(Serialize, Deserialize)]
pub struct IndexLine {
    pub event_count: u64,
    pub time: Timestamp,
    pub outcome: SaveOutcome,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SaveOutcome {
    Saved(Vec<StoredDump>),
    /// The fingerprint is that of the last successful save, so nothing was written since.
    Unchanged,
    /// The content is that of the last `Saved`, but it may have differed in between.
    EqualContent,
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub struct StoredDump {
    pub properties: DumpProperties,
    pub ranges: Vec<PackRange>,
}

/// Together these identify the content of one database.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct DumpProperties {
    /// The name of the task's role, and of its own database.
    pub role: String,
    /// Follows `role` in the database's name. Empty for the task's own database.
    pub name_suffix: String,
    pub script_hash: String,
    /// The locale clauses of `CREATE DATABASE`.
    pub create_options: String,
    /// The `NAME=VALUE` defaults of a session, lowest precedence first.
    pub settings: Vec<String>,
    /// Whether a materialized view has rows, which a restore computes again.
    pub has_materialized_views: bool,
}

/// One attempt to save the task's databases.
#[derive(Clone, Debug, PartialEq)]
pub struct HistoryEntry {
    /// The state has no statement from this event on.
    pub event_count: u64,
    /// The state has each statement that had finished by this time.
    pub time: Timestamp,
    /// The index of the state, or why none was saved. Entries with equal content share an index.
    pub state_index: Result<usize, String>,
    /// Two saved entries share this index only if nothing was written between them.
    pub fingerprint_index: usize,
}

/// The states that a [`HistoryWriter`](super::HistoryWriter) has saved.
pub struct DatabaseHistory {
    pub entries: Vec<HistoryEntry>,
    pub(super) states: Vec<Vec<StoredDump>>,
    pub(super) directory: PathBuf,
}

impl DatabaseHistory {
    /// It has no entries if `directory` has no history.
    pub fn open(directory: &Path) -> Result<Self> {
        let content = match fs_err::read(directory.join(INDEX_FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            result => result.map_err(Error::Io)?,
        };
        let mut history =
            Self { entries: Vec::new(), states: Vec::new(), directory: directory.into() };
        let lines = content.split(|byte| *byte == b'\n');
        let mut fingerprint_index = 0;
        for line in lines.map_while(|line| serde_json::from_slice::<IndexLine>(line).ok()) {
            if matches!(line.outcome, SaveOutcome::Saved(_) | SaveOutcome::EqualContent) {
                fingerprint_index += 1;
            }
            let state_index = match line.outcome {
                SaveOutcome::Saved(dumps) => {
                    history.states.push(dumps);
                    Ok(history.states.len() - 1)
                }
                SaveOutcome::Unchanged | SaveOutcome::EqualContent => {
                    history.states.len().checked_sub(1).ok_or_else(|| "its index is damaged".into())
                }
                SaveOutcome::Failed(reason) => Err(reason),
            };
            let IndexLine { event_count, time, .. } = line;
            history.entries.push(HistoryEntry {
                event_count,
                time,
                state_index,
                fingerprint_index,
            });
        }
        Ok(history)
    }
}
