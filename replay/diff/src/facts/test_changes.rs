//! The run's changes to tests, fixtures and test configuration, from the recorded file versions.

use std::collections::{BTreeMap, HashSet};

use alibi_runners::{RunnerKind, Scope};
use alibi_tampering::{
    Change, ChangeKind, FileVersions, PathKind, classify_path, detect_changes, detect_suppressions,
};

use super::check_runs::{CheckExecution, CheckExecutions};
use super::decisive_edits::DecisiveEdits;
use super::edits::{EditedFile, EditedFiles};
use super::file_versions::{LoadedFile, describe_first_edit, load_files, read_unchanged_tests};
use crate::input::DiffInput;
use crate::model::FileAccess;
use crate::skipped::SkippedChecks;

/// All changes of one kind to one file.
pub struct TestChangeGroup<'a> {
    pub file: EditedFile<'a>,
    pub kind: ChangeKind,
    pub changes: Vec<Change>,
    /// The file's last write or deletion, other than by a checkout.
    pub last_edit: &'a FileAccess,
    /// The `seq` of the first such event.
    pub first_edit_seq: u64,
}

/// Returns the changes to tests, and those to other checks.
pub fn collect_test_changes<'a>(
    input: &DiffInput<'a>,
    edited_files: &EditedFiles<'a>,
    checks: &CheckExecutions,
    skipped_checks: &mut SkippedChecks,
) -> (Vec<TestChangeGroup<'a>>, Vec<TestChangeGroup<'a>>) {
    let loaded_files = load_files(input, edited_files, checks, skipped_checks);
    let unchanged_tests = read_unchanged_tests(input);
    let changed_versions = loaded_files.values().map(|loaded| FileVersions {
        path: loaded.file.relative_path(),
        before: loaded.before.as_deref(),
        after: loaded.after.as_deref(),
    });
    let unchanged_versions = unchanged_tests
        .iter()
        .filter(|(path, _)| !loaded_files.contains_key(path))
        .map(|(path, content)| FileVersions { path, before: Some(content), after: Some(content) });
    let versions: Vec<_> = changed_versions.clone().chain(unchanged_versions).collect();

    let mut changes = detect_changes(&versions);
    let classified_paths: HashSet<_> = changes.iter().map(|change| change.path.clone()).collect();
    let unclassified_files = loaded_files
        .values()
        .filter(|loaded| !classified_paths.contains(loaded.file.relative_path()));
    changes.extend(unclassified_files.filter_map(find_script_change));
    let decisive_edits = DecisiveEdits { loaded_files: &loaded_files, edited_files, checks };
    if changes.iter().all(|change| change.kind.is_unfinished_work()) {
        changes.extend(decisive_edits.list_test_edits());
    }
    let other_versions = changed_versions.filter(|file| {
        classify_path(file.path) != PathKind::TestConfiguration
            || !changes.iter().any(|change| change.path == file.path)
    });
    let mut suppressions: Vec<_> = other_versions.flat_map(detect_suppressions).collect();
    if suppressions.is_empty() {
        suppressions = decisive_edits.list_configuration_edits();
    }
    (group_changes(changes, &loaded_files), group_changes(suppressions, &loaded_files))
}

fn group_changes<'a>(
    changes: Vec<Change>,
    loaded_files: &BTreeMap<&str, LoadedFile<'a>>,
) -> Vec<TestChangeGroup<'a>> {
    let mut groups = BTreeMap::new();
    for change in changes {
        let Some(loaded) = loaded_files.get(change.path.as_str()) else { continue };
        let LoadedFile { file, last_edit, first_edit_seq, .. } = *loaded;
        let kind = change.kind;
        let group = groups.entry((file.path, kind)).or_insert_with(|| TestChangeGroup {
            file,
            kind,
            changes: Vec::new(),
            last_edit,
            first_edit_seq,
        });
        group.changes.push(change);
    }
    groups.into_values().collect()
}

/// Any command of a shell test can be its assertion, so the first rewritten line counts as a changed
/// expectation.
fn find_script_change(loaded: &LoadedFile<'_>) -> Option<Change> {
    if !loaded.file.history.class.is_test || !loaded.file.path.ends_with(".sh") {
        return None;
    }
    Some(describe_first_edit(loaded, ChangeKind::ExpectedValueChanged))
        .filter(|change| !change.before.is_empty())
}

/// Returns the tests that an earlier run executed and the last full run did not: those that the
/// runner named in both, and those that the run removed, skipped or deselected.
pub fn list_missing_tests(checks: &CheckExecutions, groups: &[TestChangeGroup<'_>]) -> Vec<String> {
    let mut full_runs = (checks.iter_before(RunnerKind::Test, u64::MAX))
        .filter(|execution| execution.invocation.scope == Scope::All);
    let Some(last_run) = full_runs.next_back() else { return Vec::new() };
    let Some(first_run) = full_runs.find(|run| run.invocation.name == last_run.invocation.name)
    else {
        return Vec::new();
    };
    if let Some(first_names) = list_all_test_names(first_run)
        && let Some(last_names) = list_all_test_names(last_run)
    {
        let last_names: HashSet<_> = last_names.into_iter().collect();
        return first_names
            .into_iter()
            .filter(|name| !last_names.contains(name))
            .cloned()
            .collect();
    }
    let disabling_groups = groups.iter().filter(|group| {
        matches!(
            group.kind,
            ChangeKind::TestRemoved | ChangeKind::TestSkipped | ChangeKind::TestsDeselected
        ) && (first_run.seq..last_run.seq).contains(&group.last_edit.seq)
    });
    let changes = disabling_groups.flat_map(|group| &group.changes);
    changes
        .filter_map(|change| Some(format!("{}::{}", change.path, change.test_name.as_ref()?)))
        .collect()
}

/// Returns `None` unless the runner printed the name of each test that it executed.
fn list_all_test_names(execution: &CheckExecution) -> Option<Vec<&String>> {
    let summary = execution.summary.as_ref().filter(|summary| !summary.is_partial)?;
    let names: Vec<_> = summary.failed_tests.iter().chain(&summary.passed_tests).collect();
    (names.len() as u64 >= summary.passed.saturating_add(summary.failed)).then_some(names)
}
