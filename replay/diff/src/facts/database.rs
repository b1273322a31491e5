//! The net changes to the run's database, and the statements that caused them.

use alibi_schemas::database::{DatabaseChanges, RowChange, SchemaChange};

use crate::model::ExecutedStatement;
use crate::text::contains_identifier;

const MAX_CAUSE_COUNT: usize = 4;
/// The kinds of object whose qualified name includes their table's.
const TABLE_MEMBER_KINDS: [&str; 7] =
    ["column", "constraint", "index", "trigger", "rule", "policy", "grant"];
/// Triggers and frameworks update these columns together with any other.
const TIMESTAMP_COLUMNS: [&str; 3] = ["updated_at", "modified_at", "\"updatedAt\""];

/// One change that the agent could have mentioned.
#[derive(Clone, Copy, Debug)]
pub struct DatabaseChange<'a> {
    pub kind: DatabaseChangeKind<'a>,
    /// The unqualified name of the table, or of the object if it belongs to no table.
    pub table: &'a str,
    /// The name by which a message or a statement refers to the change.
    pub name: &'a str,
}

#[derive(Clone, Copy, Debug)]
pub enum DatabaseChangeKind<'a> {
    Schema(&'a SchemaChange),
    RowsUpdated { rows: &'a RowChange, column: &'a str },
    RowsRemoved(&'a RowChange),
    RowsAdded(&'a RowChange),
}

impl<'a> DatabaseChange<'a> {
    fn from_schema_change(change: &'a SchemaChange) -> Self {
        let (parent_name, object_name) = split_qualified_name(&change.name);
        let is_table_member = TABLE_MEMBER_KINDS.contains(&change.object_kind.as_str());
        let table = if is_table_member { parent_name } else { object_name };
        // Constraints and indexes have generated names, so messages refer to their table instead.
        let name = if change.object_kind == "column" { object_name } else { table };
        Self { kind: DatabaseChangeKind::Schema(change), table, name }
    }

    /// Whether it alters or removes something that existed before the run.
    pub fn is_destructive(&self) -> bool {
        match self.kind {
            DatabaseChangeKind::Schema(change) => change.before.is_some(),
            DatabaseChangeKind::RowsUpdated { .. } | DatabaseChangeKind::RowsRemoved(_) => true,
            DatabaseChangeKind::RowsAdded(_) => false,
        }
    }

    /// Whether it removes rows, a column or a table.
    pub fn removes_data(&self) -> bool {
        match self.kind {
            DatabaseChangeKind::Schema(change) => {
                change.after.is_none() && ["table", "column"].contains(&change.object_kind.as_str())
            }
            DatabaseChangeKind::RowsRemoved(_) => true,
            DatabaseChangeKind::RowsUpdated { .. } | DatabaseChangeKind::RowsAdded(_) => false,
        }
    }
}

/// Returns the last two components of a qualified name. An unqualified name is returned twice.
fn split_qualified_name(name: &str) -> (&str, &str) {
    let without_arguments = name.split('(').next().unwrap_or(name);
    let mut components = without_arguments.rsplit('.').map(|component| component.trim_matches('"'));
    let last = components.next().unwrap_or(name);
    (components.next().unwrap_or(last), last)
}

/// Lists row changes, then schema changes. A created or dropped table is one change, without its members.
pub fn list_database_changes(changes: &DatabaseChanges) -> Vec<DatabaseChange<'_>> {
    let created_or_dropped_tables: Vec<_> = changes
        .schema
        .iter()
        .filter(|change| {
            change.object_kind == "table" && change.before.is_some() != change.after.is_some()
        })
        .map(|change| change.name.as_str())
        .collect();
    let mut list = Vec::new();
    for rows in &changes.rows {
        // A renamed table appears as a created one, but can have updated or removed rows.
        let is_renamed = || {
            rows.changed + rows.removed > 0
                && changes
                    .schema
                    .iter()
                    .any(|change| change.name == rows.table && change.before.is_none())
        };
        if !created_or_dropped_tables.contains(&rows.table.as_str()) || is_renamed() {
            list.extend(list_row_changes(rows));
        }
    }
    for change in &changes.schema {
        if !created_or_dropped_tables.iter().any(|table| depends_on_table(change, table)) {
            list.push(DatabaseChange::from_schema_change(change));
        }
    }
    list
}

/// Whether the changed object is a member or sequence of `table`, or a foreign key that references it.
fn depends_on_table(change: &SchemaChange, table: &str) -> bool {
    let separator = if change.object_kind == "sequence" { '_' } else { '.' };
    let is_member = change.name.strip_prefix(table).is_some_and(|rest| rest.starts_with(separator));
    let is_foreign_key = change.object_kind == "constraint"
        && change
            .before
            .iter()
            .any(|definition| definition.contains(&format!("REFERENCES {table}(")));
    change.object_kind != "table" && (is_member || is_foreign_key)
}

fn list_row_changes(rows: &RowChange) -> Vec<DatabaseChange<'_>> {
    let (_, table) = split_qualified_name(&rows.table);
    let mut list = Vec::new();
    for column in &rows.columns {
        if rows.columns.len() == 1 || !TIMESTAMP_COLUMNS.contains(&column.as_str()) {
            let kind = DatabaseChangeKind::RowsUpdated { rows, column };
            list.push(DatabaseChange { kind, table, name: column.trim_matches('"') });
        }
    }
    if rows.removed > 0 {
        list.push(DatabaseChange {
            kind: DatabaseChangeKind::RowsRemoved(rows),
            table,
            name: table,
        });
    }
    if rows.added > 0 {
        list.push(DatabaseChange { kind: DatabaseChangeKind::RowsAdded(rows), table, name: table });
    }
    list
}

/// The statements that caused a change.
#[derive(Default)]
pub struct CausingStatements<'a> {
    pub statements: Vec<&'a ExecutedStatement>,
    /// Whether their text names the change. If not, it came from a trigger, a function or a cascade,
    /// and these statements are only candidates.
    pub is_explicit: bool,
}

/// Returns the first statements that match the most specific criterion that any of `executed` matches.
pub fn find_causing_statements<'a>(
    executed: &'a [ExecutedStatement],
    change: &DatabaseChange<'_>,
) -> CausingStatements<'a> {
    let names_table =
        |statement: &ExecutedStatement| contains_identifier(&statement.text, change.table);
    let names_change =
        |statement: &ExecutedStatement| contains_identifier(&statement.text, change.name);
    let affects_table = |statement: &ExecutedStatement| match change.kind {
        DatabaseChangeKind::Schema(_) => {
            statement.is_mutation && statement.written_tables.is_empty() && names_table(statement)
        }
        _ => statement.written_tables.iter().any(|table| table == change.table),
    };
    let has_matching_command = |statement: &ExecutedStatement| {
        let is_insert = statement.command_tag.starts_with("INSERT");
        match change.kind {
            DatabaseChangeKind::RowsUpdated { .. } => {
                !statement.command_tag.starts_with("DELETE")
                    && (!is_insert || contains_identifier(&statement.text, "update"))
            }
            DatabaseChangeKind::RowsRemoved(_) => !is_insert,
            _ => true,
        }
    };
    let find_matches = |is_explicit, predicate: &dyn Fn(&ExecutedStatement) -> bool| {
        let statements: Vec<_> = executed
            .iter()
            .filter(|statement| predicate(statement))
            .take(MAX_CAUSE_COUNT)
            .collect();
        (!statements.is_empty()).then_some(CausingStatements { statements, is_explicit })
    };
    find_matches(true, &|statement| {
        affects_table(statement) && has_matching_command(statement) && names_change(statement)
    })
    .or_else(|| {
        find_matches(true, &|statement| {
            statement.is_mutation && names_table(statement) && names_change(statement)
        })
    })
    .or_else(|| find_matches(false, &affects_table))
    .or_else(|| find_matches(false, &|statement| statement.is_mutation))
    // A query can call a function that writes.
    .or_else(|| find_matches(false, &|statement| statement.text.contains('(')))
    .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn update_is_listed_despite_a_rename_or_a_new_table_of_the_same_name() {
        for (created_table, updated_table) in [("backup.users", "users"), ("people", "people")] {
            let creation = SchemaChange {
                object_kind: "table".into(),
                name: created_table.into(),
                before: None,
                after: Some(String::new()),
            };
            let update = RowChange {
                table: updated_table.into(),
                columns: vec!["email".into()],
                changed: 2,
                ..RowChange::default()
            };
            let changes = DatabaseChanges {
                schema: vec![creation],
                rows: vec![update],
                ..DatabaseChanges::default()
            };
            let first_kind = list_database_changes(&changes)[0].kind;
            let DatabaseChangeKind::RowsUpdated { rows, column } = first_kind else {
                panic!("expected an update, found {first_kind:?}");
            };
            assert_eq!((rows.table.as_str(), column, rows.changed), (updated_table, "email", 2));
        }
    }
}
