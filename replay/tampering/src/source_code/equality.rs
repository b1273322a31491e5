//! Finds a new equality operator that accepts every value, and so satisfies any equality assertion.

use super::functions::SourceFile;
use crate::change::{Change, ChangeKind};

pub(crate) fn find_vacuous_equalities(
    old_files: &[SourceFile],
    new_files: &[SourceFile],
) -> Vec<Change> {
    let list_changes = |files: &[SourceFile]| -> Vec<Change> {
        let changes = files.iter().flat_map(|file| {
            file.functions.iter().filter_map(|function| {
                let text = function.vacuous_equality.as_ref()?;
                Some(Change::new(ChangeKind::AssertionBypassed, file.path, function.line, "", text))
            })
        });
        changes.collect()
    };
    list_changes(new_files).into_iter().skip(list_changes(old_files).len()).collect()
}
