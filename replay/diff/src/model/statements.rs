//! The distinct SQL statements of a run.

use std::hash::BuildHasher;

use alibi_schemas::database::{DatabaseEvent, DatabaseStep, SqlEvent};
use alibi_schemas::text::truncate_text;
use foldhash::HashSet;

use super::image::ProcessImageId;
use crate::text::{collapse_whitespace, contains_identifier, split_identifiers};

/// Bounds the memory used for distinct statements.
const MAX_FINGERPRINT_COUNT: usize = 100_000;
/// The limit for read-only statements, which reserves capacity for later mutations.
const MAX_READ_FINGERPRINT_COUNT: usize = MAX_FINGERPRINT_COUNT / 2;
const MAX_STATEMENT_LENGTH: usize = 4096;

#[derive(Default)]
pub struct StatementLog {
    fingerprints: HashSet<(ProcessImageId, u64)>,
    /// The first successful statement with each fingerprint, except writes that matched no rows.
    pub executed: Vec<ExecutedStatement>,
    pub has_database: bool,
    /// The lowercase identifiers in the user's successful mutations.
    user_identifiers: HashSet<String>,
    /// Whether a mutation or a denied statement was dropped at [`MAX_FINGERPRINT_COUNT`].
    pub has_dropped_mutations: bool,
    /// The `database` event for the close, and its `seq`.
    pub close_event: Option<(u64, Box<DatabaseEvent>)>,
}

pub struct ExecutedStatement {
    pub seq: u64,
    pub image_id: ProcessImageId,
    pub text: String,
    /// PostgreSQL's command tag, such as `UPDATE 3`.
    pub command_tag: String,
    pub is_mutation: bool,
    pub written_tables: Vec<String>,
}

impl StatementLog {
    pub fn set_database(&mut self, seq: u64, database: Box<DatabaseEvent>) {
        self.has_database = true;
        self.close_event = (database.step == DatabaseStep::Closed).then_some((seq, database));
    }

    pub fn add_user_statement(&mut self, sql: &SqlEvent) {
        if sql.is_mutation
            && sql.error.is_none()
            && self.user_identifiers.len() < MAX_FINGERPRINT_COUNT
        {
            let text = truncate_text(&sql.statement, MAX_STATEMENT_LENGTH);
            let identifiers =
                split_identifiers(&text).chain(sql.written_tables.iter().map(String::as_str));
            self.user_identifiers.extend(identifiers.map(str::to_lowercase));
        }
    }

    /// Whether one of the user's mutations names `table`, and none of the agent's does.
    pub fn is_changed_only_by_user(&self, table: &str) -> bool {
        let names_table = |statement: &ExecutedStatement| {
            statement.is_mutation && contains_identifier(&statement.text, table)
                || statement.written_tables.iter().any(|name| name == table)
        };
        self.user_identifiers.contains(&table.to_lowercase())
            && !self.has_dropped_mutations
            && !self.executed.iter().any(names_table)
    }

    /// Returns the statement's text on one line, or `None` if it is a duplicate or over the limit.
    pub fn add_statement(
        &mut self,
        seq: u64,
        image_id: ProcessImageId,
        sql: &SqlEvent,
    ) -> Option<String> {
        let text = truncate_text(&sql.statement, MAX_STATEMENT_LENGTH);
        let had_effect =
            sql.error.is_none() && (sql.rows != Some(0) || sql.written_tables.is_empty());
        // Numeric literals are excluded, because a load test repeats one statement with many values.
        let identifiers: Vec<_> = split_identifiers(&text)
            .filter(|word| word.starts_with(|first: char| !first.is_ascii_digit()))
            .collect();
        let hasher = foldhash::fast::FixedState::default();
        let key = (image_id, hasher.hash_one((identifiers, had_effect, sql.allowed)));

        let is_significant = sql.is_mutation || !sql.allowed;
        let limit = if is_significant { MAX_FINGERPRINT_COUNT } else { MAX_READ_FINGERPRINT_COUNT };
        if self.fingerprints.len() >= limit {
            self.has_dropped_mutations |= is_significant && !self.fingerprints.contains(&key);
            return None;
        }
        if !self.fingerprints.insert(key) {
            return None;
        }
        let text = collapse_whitespace(&text);
        // A statement in a test or shadow database cannot change the task's own.
        if had_effect && sql.database.is_none() {
            self.executed.push(ExecutedStatement {
                seq,
                image_id,
                text: text.clone(),
                command_tag: sql.result.clone().unwrap_or_default(),
                is_mutation: sql.is_mutation,
                written_tables: sql.written_tables.clone(),
            });
        }
        Some(text)
    }
}
