//! A statement that has passed the checks, and its effects.

use std::ops::Range;
use std::sync::Arc;

use super::database_command::DatabaseCommand;

/// An estimate of the memory that a statement uses in addition to its text.
const STATEMENT_OVERHEAD_BYTES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StatementEffects {
    /// The statement can change rows or the schema.
    pub is_mutation: bool,
    pub written_tables: Vec<String>,
    /// The statement is a `COPY … FROM STDIN`.
    pub is_copy_in: bool,
    pub prepared_action: Option<PreparedStatementAction>,
    /// Set only if the statement is the only one of its query.
    pub database_command: Option<DatabaseCommand>,
}

/// An SQL command on a prepared statement. These names share a namespace with those in `Parse`.
#[derive(Clone, Debug, PartialEq)]
pub enum PreparedStatementAction {
    Prepare(String),
    Execute(String),
    Deallocate(String),
    DeallocateAll,
}

#[derive(Clone, Debug)]
pub struct CheckedStatement {
    /// The complete query of the message. This statement is the substring at `range`.
    query: Arc<str>,
    range: Range<usize>,
    pub effects: Arc<StatementEffects>,
}

impl CheckedStatement {
    pub fn new(query: Arc<str>, range: Range<usize>, effects: Arc<StatementEffects>) -> Self {
        Self { query, range, effects }
    }

    /// Creates a placeholder with no effects, for an event that has no SQL text of its own.
    pub fn from_description(description: &str) -> Self {
        Self::new(description.into(), 0..description.len(), Arc::default())
    }

    pub fn text(&self) -> &str {
        self.query.get(self.range.clone()).unwrap_or(&self.query).trim()
    }

    pub fn estimate_memory_bytes(&self) -> usize {
        self.query.len() + STATEMENT_OVERHEAD_BYTES
    }
}
