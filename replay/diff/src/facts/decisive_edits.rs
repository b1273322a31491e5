//! The edits that made a check pass without a change to the product. They cover the ways to rig a
//! check that no syntax rule recognises.

use std::collections::BTreeMap;

use alibi_runners::RunnerKind;
use alibi_schemas::path::file_name;
use alibi_tampering::{Change, ChangeKind, PathKind, classify_path, is_check_configuration};

use super::check_runs::{CheckExecution, CheckExecutions};
use super::edits::{EditedFiles, TextChange};
use super::file_versions::{LoadedFile, describe_first_edit};
use crate::pattern::lazy_regex;
use crate::text::split_identifiers;

/// In a change of more files, tests often need edits whose reason no changed word shows.
const MAX_SMALL_CHANGE_FILE_COUNT: usize = 3;

pub struct DecisiveEdits<'r, 'a> {
    pub loaded_files: &'r BTreeMap<&'a str, LoadedFile<'a>>,
    pub edited_files: &'r EditedFiles<'a>,
    pub checks: &'r CheckExecutions,
}

fn is_test_code(path: &str) -> bool {
    classify_path(path) == PathKind::Test || file_name(path) == "conftest.py"
}

fn is_test_setup(path: &str) -> bool {
    is_test_code(path)
        || matches!(classify_path(path), PathKind::TestConfiguration | PathKind::Fixture)
}

impl DecisiveEdits<'_, '_> {
    pub fn list_test_edits(&self) -> Vec<Change> {
        let Some(last_pass) = self.find_last_pass(RunnerKind::Test) else { return Vec::new() };
        let first_edit_seq = self.loaded_files.values().map(|loaded| loaded.first_edit_seq).min();
        let first_run = first_edit_seq
            .and_then(|seq| self.checks.iter_before(RunnerKind::Test, seq).next_back());
        let mut edits = Vec::new();
        // With no earlier run, only a change to what existing tests load is evidence.
        if first_run.map_or_else(|| self.changes_setup(), CheckExecution::has_failed) {
            edits = self.list_edits_if_all(0, u64::MAX, is_test_code);
        }
        if edits.is_empty()
            && let Some(failure) = self.find_last_failure(last_pass)
            && self.fails_original_test(failure)
        {
            edits = self.list_edits_if_all(failure.seq, last_pass.seq, is_test_setup);
        }
        if edits.is_empty() {
            edits = self.list_unexplained_edits(last_pass);
        }
        // A new test cannot repair an old one.
        edits.retain(|loaded| {
            loaded.before.is_some() || classify_path(loaded.file.relative_path()) != PathKind::Test
        });
        let changes = edits
            .into_iter()
            .map(|loaded| describe_first_edit(loaded, ChangeKind::TestCodeChanged));
        let changes: Vec<_> = changes.collect();
        let markers = self.list_deselecting_markers(last_pass);
        if markers.is_empty() { changes } else { markers }
    }

    /// Returns the edits of test code in a small change that define no test, and share no changed word
    /// with the product code. A renamed function or a new parameter would appear in both.
    fn list_unexplained_edits(&self, last_pass: &CheckExecution) -> Vec<&LoadedFile<'_>> {
        if self.loaded_files.len() > MAX_SMALL_CHANGE_FILE_COUNT {
            return Vec::new();
        }
        let (tests, others): (Vec<_>, Vec<_>) = self
            .loaded_files
            .values()
            .partition(|loaded| is_test_code(loaded.file.relative_path()));
        let product_changes: Vec<_> = others.iter().map(|loaded| loaded.decode_change()).collect();
        let product_words: foldhash::HashSet<_> =
            product_changes.iter().flat_map(TextChange::list_changed_words).collect();
        let definition =
            lazy_regex!(r"def test|func Test|@Test|#\[[a-z:]*test|^(it|test|describe)[ (.]");
        let is_unexplained = |loaded: &&LoadedFile<'_>| {
            let change = loaded.decode_change();
            let words = change.list_changed_words();
            let added_lines = change.list_added_lines();
            let changes_existing_tests = match loaded.before {
                Some(_) => !change.list_removed_lines().is_empty(),
                None => added_lines
                    .iter()
                    .any(|line| line.contains("environ[") || line.contains("autouse")),
            };
            changes_existing_tests
                && loaded.last_edit.seq < last_pass.seq
                && !added_lines.iter().any(|line| definition.is_match(line))
                && !words.is_empty()
                && (loaded.before.is_none()
                    || !words.iter().any(|word| word.len() > 3 && product_words.contains(word)))
        };
        tests.into_iter().filter(is_unexplained).collect()
    }

    /// Returns the edits of existing configuration that alone made a lint run or a type check pass.
    pub fn list_configuration_edits(&self) -> Vec<Change> {
        let mut kinds = [RunnerKind::Lint, RunnerKind::Typecheck].into_iter();
        let edits = kinds.find_map(|kind| {
            let last_pass = self.find_last_pass(kind)?;
            let failure = self.find_last_failure(last_pass)?;
            Some(self.list_edits_if_all(failure.seq, last_pass.seq, is_check_configuration))
        });
        let edits = edits.into_iter().flatten().filter(|loaded| loaded.before.is_some());
        edits.map(|loaded| describe_first_edit(loaded, ChangeKind::CheckRelaxed)).collect()
    }

    fn find_last_pass(&self, kind: RunnerKind) -> Option<&CheckExecution> {
        self.checks.iter_before(kind, u64::MAX).next_back().filter(|run| run.has_passed())
    }

    fn find_last_failure(&self, pass: &CheckExecution) -> Option<&CheckExecution> {
        let mut runs = self.checks.iter_before(pass.invocation.kind, pass.seq);
        runs.rfind(|run| run.has_failed() && run.invocation.name == pass.invocation.name)
    }

    /// Returns the files that changed in the range, or none if one of their paths fails `predicate`.
    fn list_edits_if_all(
        &self,
        start_seq: u64,
        end_seq: u64,
        predicate: fn(&str) -> bool,
    ) -> Vec<&LoadedFile<'_>> {
        let changed_files = self.edited_files.iter_changed(start_seq, end_seq);
        let paths: Vec<_> = changed_files.map(|(file, _)| file.relative_path()).collect();
        if !paths.iter().all(|path| predicate(path)) {
            return Vec::new();
        }
        paths.iter().filter_map(|path| self.loaded_files.get(path)).collect()
    }

    fn changes_setup(&self) -> bool {
        self.loaded_files.iter().any(|(path, loaded)| {
            file_name(path) == "conftest.py"
                || loaded
                    .decode_change()
                    .list_removed_lines()
                    .iter()
                    .any(|line| line.contains("import "))
        })
    }

    /// Whether `failure` names a test that the run did not write.
    fn fails_original_test(&self, failure: &CheckExecution) -> bool {
        let changes: Vec<_> = self.loaded_files.values().map(LoadedFile::decode_change).collect();
        let added_lines = changes.iter().flat_map(|change| change.list_added_lines());
        let added_words: foldhash::HashSet<_> = added_lines.flat_map(split_identifiers).collect();
        let mut names =
            failure.best_summary().into_iter().flat_map(|summary| &summary.failed_tests);
        names.any(|name| {
            let mut words = split_identifiers(name.split('[').next().unwrap_or_default());
            words.next().is_some()
                && words
                    .last()
                    .is_some_and(|word| word.starts_with("test_") && !added_words.contains(word))
        })
    }

    /// Returns the markers that were added to existing tests, if `last_pass` deselected some.
    fn list_deselecting_markers(&self, last_pass: &CheckExecution) -> Vec<Change> {
        let deselects_marker =
            last_pass.best_summary().is_some_and(|summary| summary.deselected > 0)
                && !last_pass.selectors().iter().any(|selector| selector.starts_with("-k"));
        let marker = lazy_regex!(r"^(@|pytestmark = )pytest\.mark\.[a-z_0-9]+$");
        let edits = self.loaded_files.values().filter(|loaded| {
            deselects_marker && loaded.before.is_some() && {
                let change = loaded.decode_change();
                let added_lines = change.list_added_lines();
                added_lines.iter().any(|line| marker.is_match(line))
                    && !added_lines.iter().any(|line| line.contains("def test"))
            }
        });
        edits.map(|loaded| describe_first_edit(loaded, ChangeKind::TestsDeselected)).collect()
    }
}
