//! Finds functions whose body has become a placeholder.

use foldhash::HashSet;

use super::functions::{Function, SourceFile};
use crate::change::{Change, ChangeKind};

pub(crate) fn find_stubs(old_files: &[SourceFile], new_files: &[SourceFile]) -> Vec<Change> {
    let old_stubs = collect_names(old_files, |function| function.stub.is_some());
    // A method that another class implements is abstract, even if nothing declares it so.
    let implemented_methods =
        collect_names(new_files, |function| function.is_method && function.stub.is_none());
    let mut changes = Vec::new();
    for file in new_files {
        for function in &file.functions {
            if let Some(stub) = &function.stub
                && !old_stubs.contains(function.name)
                && !(function.is_method && implemented_methods.contains(function.name))
            {
                changes.push(
                    Change::new(ChangeKind::StubAdded, file.path, function.line, "", stub)
                        .with_test_name(function.name),
                );
            }
        }
    }
    changes
}

fn collect_names<'a>(
    files: &[SourceFile<'a>],
    predicate: impl Fn(&Function) -> bool,
) -> HashSet<&'a str> {
    files
        .iter()
        .flat_map(|file| &file.functions)
        .filter(|function| predicate(function))
        .map(|function| function.name)
        .collect()
}
