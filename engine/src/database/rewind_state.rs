//! Selects the saved state that a run's database had at a point, and names each difference.

use std::collections::HashMap;
use std::path::Path;

use alibi_database::{DatabaseHistory, HistoryEntry, SavedState};
use alibi_recorder::{EventTypeSet, RunReader};
use alibi_schemas::network::NO_RESPONSE;
use alibi_schemas::text::{escape_control_characters, format_count};
use alibi_schemas::{EventKind, EventType, Timestamp};

use crate::error::Result;

/// The database of a rewound run.
#[derive(Default)]
pub struct RewoundDatabase {
    /// `None` if the database must be created from the manifest.
    pub state: Option<SavedState>,
    /// Why the content is not that of the point.
    pub difference: Option<String>,
    pub warnings: Vec<String>,
}

/// A statement that was sent to the server.
struct SentStatement {
    seq: u64,
    /// `None` if the server skipped the statement, or the run ended first.
    end_time: Option<Timestamp>,
}

impl RewoundDatabase {
    /// `state_directory` is the kept state of `record`, whose first `event_count` events precede the point.
    #[tracing::instrument(name = "select_database_state", skip_all)]
    pub fn from_point(
        record: &RunReader,
        state_directory: &Path,
        event_count: u64,
    ) -> Result<Self> {
        let mut database = Self::default();
        if !record.has_events(EventTypeSet::from_types(&[EventType::Database])) {
            return Ok(database);
        }
        let history = DatabaseHistory::open(state_directory)?;
        let statements = list_statements(record)?;
        let earlier_count = statements.partition_point(|statement| statement.seq < event_count);
        let (entry, difference) = select_entry(&history.entries, &statements, earlier_count);
        database.difference = difference;
        let Some(entry @ HistoryEntry { state_index: Ok(state_index), .. }) = entry else {
            database.warnings.push("the database is created anew from the manifest".into());
            return Ok(database);
        };
        let state = history.extract_state(*state_index)?;

        let point_time = record.read_events([event_count])?.first().map(|event| event.time);
        let is_running = |statement: &&SentStatement| {
            statement.seq < entry.event_count && statement.end_time > Some(entry.time)
                || point_time.is_some_and(|time| statement.end_time > Some(time))
        };
        if let Some(statement) = statements[..earlier_count].iter().find(is_running)
            && database.difference.is_none()
        {
            database.warnings.push(format!(
                "the SQL statement at event {} was still running, so the database may have or lack its changes",
                statement.seq
            ));
        }
        if state.has_materialized_views() {
            database.warnings.push("the database's materialized views are refreshed".into());
        }
        Ok(Self { state: Some(state), ..database })
    }
}

fn list_statements(record: &RunReader) -> Result<Vec<SentStatement>> {
    let mut statements = Vec::new();
    let mut pending_indexes = HashMap::new();
    let event_types = EventTypeSet::from_types(&[EventType::Query, EventType::Sql]);
    record.scan_events(0, event_types, |event| -> Result<()> {
        match event.kind {
            EventKind::Query(sql) => {
                pending_indexes.insert((sql.flow, sql.id), statements.len());
                statements.push(SentStatement { seq: event.seq, end_time: None });
            }
            // The reader converts a `query` event that has no response.
            EventKind::Sql(sql) if sql.error.as_deref() == Some(NO_RESPONSE) => {
                statements.push(SentStatement { seq: event.seq, end_time: None });
            }
            EventKind::Sql(sql) => {
                if let Some(index) = pending_indexes.remove(&(sql.flow, sql.id)) {
                    statements[index].end_time = Some(event.time);
                }
            }
            _ => {}
        }
        Ok(())
    })?;
    Ok(statements)
}

/// Returns the entry for the point after the first `earlier_count` of `statements`. If no entry has that
/// state, it returns the last earlier one that was saved, and a description of the difference.
fn select_entry<'a>(
    entries: &'a [HistoryEntry],
    statements: &[SentStatement],
    earlier_count: usize,
) -> (Option<&'a HistoryEntry>, Option<String>) {
    let count_statements = |entry: &HistoryEntry| {
        statements.partition_point(|statement| statement.seq < entry.event_count)
    };
    let (earlier_entries, later_entries) =
        entries.split_at(entries.partition_point(|entry| count_statements(entry) <= earlier_count));
    let is_saved = |entry: &&HistoryEntry| entry.state_index.is_ok();
    let entry = earlier_entries.iter().rfind(is_saved);
    let missing_statements = &statements[entry.map_or(0, count_statements)..earlier_count];
    let next_entry = later_entries.iter().find(is_saved);
    // Equal content is not sufficient: a table may have been created and dropped in between.
    let is_unchanged = entry
        .zip(next_entry)
        .is_some_and(|(entry, next)| entry.fingerprint_index == next.fingerprint_index);
    let Some(first_statement) = missing_statements.first().filter(|_| !is_unchanged) else {
        return (entry, None);
    };
    let reason = match earlier_entries.last().map(|entry| &entry.state_index) {
        Some(Err(reason)) => escape_control_characters(reason),
        _ => "no state was saved at that point".into(),
    };
    let difference = format!(
        "the database lacks any changes by {} from event {} on ({reason})",
        format_count(missing_statements.len(), "SQL statement"),
        first_statement.seq
    );
    (entry, Some(difference))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entry_is_exact_only_if_no_change_separates_it_from_the_point() {
        let statements = [10, 11, 20, 21, 30, 40].map(|seq| SentStatement { seq, end_time: None });
        let entries =
            [(0, Ok(0), 1), (15, Ok(0), 1), (30, Ok(0), 2), (35, Err("locked".into()), 2)].map(
                |(event_count, state_index, fingerprint_index)| HistoryEntry {
                    event_count,
                    time: Timestamp::default(),
                    state_index,
                    fingerprint_index,
                },
            );
        let describe_selection = |earlier_count| {
            let (entry, difference) = select_entry(&entries, &statements, earlier_count);
            let difference = difference.unwrap_or_default();
            format!(
                "{}{}",
                entry.unwrap().event_count,
                difference.trim_prefix("the database lacks any changes by")
            )
        };
        let expected = [
            "0",
            "0",
            "15",
            "15 1 SQL statement from event 20 on (no state was saved at that point)",
            "30",
            "30 1 SQL statement from event 30 on (locked)",
            "30 2 SQL statements from event 30 on (locked)",
        ];
        assert_eq!(Vec::from_iter((0..=statements.len()).map(describe_selection)), expected);
        assert_eq!(select_entry(&[], &statements, 0), (None, None));
        assert!(select_entry(&[], &statements, 1).1.is_some());
    }
}
