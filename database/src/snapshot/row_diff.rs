//! Counts the rows that were added, removed and changed between two snapshots.

use std::collections::BTreeSet;

use alibi_schemas::database::{DatabaseChanges, RowChange};
use foldhash::HashMap;

use super::table::TableSnapshot;

/// Appends the row changes from `old_tables` to `new_tables`, and their warnings, to `changes`.
pub fn compare_tables(
    old_tables: &[TableSnapshot],
    new_tables: &[TableSnapshot],
    changes: &mut DatabaseChanges,
) {
    let mut unmatched_tables: Vec<_> = new_tables.iter().map(Some).collect();
    let mut take_match = |is_match: &dyn Fn(&TableSnapshot) -> bool| {
        unmatched_tables.iter_mut().find_map(|slot| slot.take_if(|new_table| is_match(new_table)))
    };
    // Names take precedence over OIDs, because a migration can build a new table and swap the names.
    let name_matches: Vec<_> = old_tables
        .iter()
        .map(|old_table| take_match(&|new_table| new_table.name == old_table.name))
        .collect();
    for (old_table, name_match) in old_tables.iter().zip(name_matches) {
        let new_table =
            name_match.or_else(|| take_match(&|new_table| new_table.oid == old_table.oid));
        changes.rows.push(match new_table {
            _ if old_table.read_error.is_some() => continue,
            Some(new_table) if new_table.read_error.is_some() => continue,
            Some(new_table) => compare_rows(old_table, new_table),
            None => RowChange {
                table: old_table.name.clone(),
                removed: old_table.row_count,
                ..RowChange::default()
            },
        });
    }
    for new_table in unmatched_tables.into_iter().flatten() {
        changes.rows.push(RowChange {
            table: new_table.name.clone(),
            added: new_table.row_count,
            ..RowChange::default()
        });
    }
    changes.rows.retain(|change| change.added + change.removed + change.changed > 0);
    changes.rows.sort_by(|left, right| left.table.cmp(&right.table));

    for change in &changes.rows {
        if change.is_lower_bound && change.changed == 0 {
            let warning =
                format!("{} is too large to detect updates to its existing rows", change.table);
            changes.warnings.push(warning);
        }
    }
    let read_warnings = old_tables.iter().chain(new_tables).filter_map(|table| {
        Some(format!(
            "the rows of {} could not be read: {}",
            table.name,
            table.read_error.as_ref()?
        ))
    });
    changes.warnings.extend(BTreeSet::from_iter(read_warnings));
}

/// A column that exists in both snapshots of a table.
struct SharedColumn {
    old_index: usize,
    new_index: usize,
    /// The row counts are equal, and the sums of the value hashes are not.
    has_different_sum: bool,
    is_changed: bool,
}

/// Compares only the shared columns, so that adding a column does not change any row.
fn compare_rows(old_table: &TableSnapshot, new_table: &TableSnapshot) -> RowChange {
    let mut columns = match_columns(old_table, new_table);
    let mut change = match (&old_table.value_hashes, &new_table.value_hashes) {
        (Some(old_hashes), Some(new_hashes)) => {
            let old_rows = old_hashes.chunks(old_table.columns.len());
            let new_rows = new_hashes.chunks(new_table.columns.len());
            compare_row_hashes(old_table, old_rows, new_rows, &mut columns)
        }
        _ => {
            mark_columns_by_sum(&mut columns);
            RowChange {
                added: new_table.row_count.saturating_sub(old_table.row_count),
                removed: old_table.row_count.saturating_sub(new_table.row_count),
                changed: columns.iter().any(|column| column.is_changed).into(),
                is_lower_bound: true,
                ..RowChange::default()
            }
        }
    };
    change.table = new_table.name.clone();
    for column in columns.iter().filter(|column| column.is_changed) {
        change.columns.push(new_table.columns[column.new_index].name.clone());
    }
    change
}

/// Matches each old column by name, or else by attribute number, which detects a rename.
fn match_columns(old_table: &TableSnapshot, new_table: &TableSnapshot) -> Vec<SharedColumn> {
    let mut shared_columns = Vec::new();
    for (old_index, old_column) in old_table.columns.iter().enumerate() {
        let find_by_number = || {
            new_table.columns.iter().position(|new_column| {
                old_table.oid == new_table.oid
                    && new_column.attribute_number == old_column.attribute_number
            })
        };
        let name_match =
            new_table.columns.iter().position(|new_column| new_column.name == old_column.name);
        if let Some(new_index) = name_match.or_else(find_by_number) {
            let has_different_sum = old_table.row_count == new_table.row_count
                && old_column.hash_sum != new_table.columns[new_index].hash_sum;
            shared_columns.push(SharedColumn {
                old_index,
                new_index,
                has_different_sum,
                is_changed: false,
            });
        }
    }
    shared_columns
}

fn mark_columns_by_sum(columns: &mut [SharedColumn]) {
    for column in columns {
        column.is_changed = column.has_different_sum;
    }
}

/// Matches rows by primary key, or by all shared columns if the key is missing or incomplete.
fn compare_row_hashes<'a>(
    old_table: &TableSnapshot,
    old_rows: impl Iterator<Item = &'a [u64]>,
    new_rows: impl Iterator<Item = &'a [u64]>,
    columns: &mut [SharedColumn],
) -> RowChange {
    let is_key_column = |column: &&SharedColumn| old_table.columns[column.old_index].is_primary_key;
    let key_column_count = old_table.columns.iter().filter(|column| column.is_primary_key).count();
    let has_key =
        key_column_count > 0 && columns.iter().filter(is_key_column).count() == key_column_count;
    let (old_key_indexes, new_key_indexes): (Vec<_>, Vec<_>) = columns
        .iter()
        .filter(|column| !has_key || is_key_column(column))
        .map(|column| (column.old_index, column.new_index))
        .unzip();

    // The first old row with each key, and the number of old rows with that key that are unmatched.
    let mut old_rows_by_key: HashMap<u64, (&[u64], u64)> = HashMap::default();
    for old_row in old_rows {
        let row_key = compute_row_key(old_row, &old_key_indexes);
        let (_, unmatched_count) = old_rows_by_key.entry(row_key).or_insert((old_row, 0));
        *unmatched_count += 1;
    }
    let mut change = RowChange::default();
    for new_row in new_rows {
        let row_key = compute_row_key(new_row, &new_key_indexes);
        let Some((old_row, unmatched_count @ 1..)) = old_rows_by_key.get_mut(&row_key) else {
            change.added += 1;
            continue;
        };
        *unmatched_count -= 1;
        let mut is_row_changed = false;
        for column in columns.iter_mut() {
            if old_row[column.old_index] != new_row[column.new_index] {
                column.is_changed = true;
                is_row_changed = true;
            }
        }
        change.changed += u64::from(is_row_changed);
    }
    change.removed = old_rows_by_key.values().map(|(_, unmatched_count)| unmatched_count).sum();

    // Without a key, an update appears as a removal and an addition. It is reported as an update if
    // the sums of some columns differ and those of others do not.
    let different_sum_count = columns.iter().filter(|column| column.has_different_sum).count();
    if !has_key && 0 < different_sum_count && different_sum_count < columns.len() {
        mark_columns_by_sum(columns);
        return RowChange { changed: change.removed, ..RowChange::default() };
    }
    change
}

fn compute_row_key(row: &[u64], key_indexes: &[usize]) -> u64 {
    key_indexes.iter().fold(0, |key: u64, &index| {
        key.rotate_left(5).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ row[index]
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::snapshot::table::ColumnSnapshot;

    /// Builds a two-column table from `rows`, which maps each primary key to a value.
    fn build_table(rows: &BTreeMap<u8, u8>, has_value_hashes: bool) -> TableSnapshot {
        let hashes: Vec<u64> = rows
            .iter()
            .flat_map(|(key, value)| [*key, *value])
            .map(|value| u64::from_le_bytes(blake3::hash(&[value]).as_bytes().as_chunks().0[0]))
            .collect();
        let build_column = |index: usize| ColumnSnapshot {
            attribute_number: index.to_string(),
            name: index.to_string(),
            is_primary_key: index == 0,
            hash_sum: hashes
                .iter()
                .skip(index)
                .step_by(2)
                .fold(0, |sum, hash| hash.wrapping_add(sum)),
        };
        TableSnapshot {
            columns: vec![build_column(0), build_column(1)],
            row_count: rows.len() as u64,
            value_hashes: has_value_hashes.then_some(hashes),
            ..TableSnapshot::default()
        }
    }

    fn count_missing_keys(rows: &BTreeMap<u8, u8>, other_rows: &BTreeMap<u8, u8>) -> u64 {
        rows.keys().filter(|key| !other_rows.contains_key(key)).count() as u64
    }

    #[test]
    fn update_is_detected_without_a_primary_key() {
        let mut old_table = build_table(&[(1, 0), (2, 1)].into(), true);
        let mut new_table = build_table(&[(1, 0), (2, 2)].into(), true);
        old_table.columns[0].is_primary_key = false;
        new_table.columns[0].is_primary_key = false;
        let change = compare_rows(&old_table, &new_table);
        assert_eq!((change.changed, change.removed, change.columns), (1, 0, vec!["1".into()]));
    }

    #[test]
    fn growth_of_a_table_without_value_hashes_produces_a_warning() {
        let old_table = build_table(&[(1, 1)].into(), false);
        let new_table = build_table(&[(1, 0), (2, 2)].into(), true);
        let mut changes = DatabaseChanges::default();
        compare_tables(&[old_table], &[new_table], &mut changes);
        assert_eq!(changes.warnings.len(), 1);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn counts_are_exact_with_value_hashes_and_lower_bounds_without(
            [old_rows, new_rows] in prop::array::uniform2(prop::collection::btree_map(0..8u8, 0..3u8, 0..8))
        ) {
            let added_count = count_missing_keys(&new_rows, &old_rows);
            let removed_count = count_missing_keys(&old_rows, &new_rows);
            let changed_count = old_rows
                .iter()
                .filter(|(key, value)| new_rows.get(key).is_some_and(|new_value| new_value != *value))
                .count() as u64;
            let new_table = build_table(&new_rows, true);
            let exact_diff = compare_rows(&build_table(&old_rows, true), &new_table);
            prop_assert_eq!([exact_diff.added, exact_diff.removed, exact_diff.changed], [added_count, removed_count, changed_count]);
            let lower_bound = compare_rows(&build_table(&old_rows, false), &new_table);
            prop_assert!(lower_bound.added <= exact_diff.added);
            prop_assert!(lower_bound.removed <= exact_diff.removed);
            prop_assert!(lower_bound.changed <= exact_diff.changed + exact_diff.added);
        }
    }
}
