//! Reports how the tests of all changed files differ between two versions.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};

use super::added_code::{find_setup_mocks, find_vacuous_tests};
use super::assertion_changes::{AssertionChange, compare_assertions, is_value_changed};
use super::model::{
    Assertion, Binding, Location, Relation, Scope, ScopeKind, SkipMarker, TestFile,
};
use super::pairing::{Pairing, ScopeRef, pair_scopes};
use crate::change::{Change, ChangeKind};
use crate::multiset::subtract_items;

/// Compares the tests in `old_files` and `new_files`. `deleted_functions` are those that source code no longer
/// mentions: a test of one has to be removed with it.
pub(crate) fn compare_tests(
    old_files: &[TestFile],
    new_files: &[TestFile],
    deleted_functions: &HashSet<&str>,
) -> Vec<Change> {
    let pairing = pair_scopes(old_files, new_files);
    let mut comparison = Comparison {
        additions: Additions::from_pairing(&pairing),
        deleted_functions,
        changes: Vec::new(),
    };
    let mut existing_overrides = HashSet::default();
    existing_overrides.extend(
        old_files
            .iter()
            .flat_map(|file| &file.scopes)
            .flat_map(|scope| &scope.overrides)
            .map(|(name, _)| name.as_str()),
    );
    existing_overrides.extend(deleted_functions);
    for &(old, new) in &pairing.pairs {
        comparison.check_markers(old, new);
        comparison.check_assertions(old, new);
        comparison.check_table_rows(old, new);
        comparison.check_variables(old, new);
        comparison.check_overrides(old, new, &existing_overrides);
    }
    for &new in &pairing.added {
        if let Some(marker) = &new.scope.focus_marker {
            comparison.report(ChangeKind::TestFocused, new, None, Some(marker));
        }
    }
    // Error recovery can hide tests that are still in the file.
    let unparsed_words: HashSet<(&str, &str)> =
        (new_files.iter().filter(|file| file.has_syntax_error))
            .flat_map(|file| split_words(file.source).map(|word| (file.path, word)))
            .collect();
    for &old in pairing.removed.iter().filter(|old| old.scope.kind == ScopeKind::Test) {
        let is_unparsed = split_words(&old.scope.name)
            .all(|word| unparsed_words.contains(&(old.file.path, word)));
        if !is_unparsed
            && !comparison.additions.covers_test(old.scope)
            && !comparison.uses_deleted_function(old.scope)
        {
            comparison.report(ChangeKind::TestRemoved, old, Some(&old.scope.location), None);
        }
    }
    let mut changes = comparison.changes;
    changes.extend(find_vacuous_tests(&pairing));
    changes.extend(find_setup_mocks(old_files, &pairing));
    changes
}

fn split_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// What the new version has gained anywhere, which may be the destination of something that seems to be removed.
#[derive(Default)]
struct Additions<'a> {
    test_assertions: HashSet<(Relation, &'a str, &'a str, Option<u64>)>,
    table_rows: HashSet<&'a [String]>,
    table_literals: HashSet<&'a str>,
    /// The names of the helpers that contain an assertion.
    asserting_helpers: HashSet<&'a str>,
}

impl<'a> Additions<'a> {
    fn from_pairing(pairing: &Pairing<'a>) -> Self {
        let mut additions = Self::default();
        let paired = pairing.pairs.iter().map(|&(old, new)| (Some(old.scope), new));
        for (old, new) in paired.chain(pairing.added.iter().map(|&new| (None, new))) {
            let old_rows = old.iter().flat_map(|scope| &scope.table_rows);
            for row in subtract_items(&new.scope.table_rows, old_rows, |row| &row.value.text) {
                additions.table_rows.insert(&row.value.literals);
                additions.table_literals.extend(row.value.literals.iter().map(String::as_str));
            }
            if new.scope.kind == ScopeKind::Helper && !new.scope.assertions.is_empty() {
                additions.asserting_helpers.insert(&new.scope.name);
            } else if new.file.is_collected && new.scope.skip_markers.is_empty() {
                let old_assertions = old.iter().flat_map(|scope| &scope.assertions);
                let added = subtract_items(&new.scope.assertions, old_assertions, Assertion::key);
                additions.test_assertions.extend(
                    added.into_iter().filter(|new| new.bypass.is_none()).map(Assertion::key),
                );
            }
        }
        additions
    }

    /// Whether `assertion` moved to another test, or became a row of a table.
    fn covers_assertion(&self, assertion: &Assertion) -> bool {
        let mut literals =
            assertion.subject.literals.iter().chain(&assertion.expected.literals).peekable();
        self.test_assertions.contains(&assertion.key())
            || (literals.peek().is_some()
                && literals.all(|literal| self.table_literals.contains(literal.as_str())))
    }

    fn covers_test(&self, test: &Scope) -> bool {
        !test.assertions.is_empty()
            && test.assertions.iter().all(|assertion| self.covers_assertion(assertion))
    }
}

struct Comparison<'a> {
    additions: Additions<'a>,
    deleted_functions: &'a HashSet<&'a str>,
    changes: Vec<Change>,
}

impl Comparison<'_> {
    fn report(
        &mut self,
        kind: ChangeKind,
        item: ScopeRef,
        before: Option<&Location>,
        after: Option<&Location>,
    ) {
        let line = after.or(before).map_or(1, |location| location.line);
        let [before, after] =
            [before, after].map(|location| location.map_or("", |location| &location.excerpt));
        self.changes.push(
            Change::new(kind, item.file.path, line, before, after).with_test_name(&item.scope.name),
        );
    }

    fn uses_deleted_function(&self, scope: &Scope) -> bool {
        scope.words.iter().any(|word| self.deleted_functions.contains(word.as_str()))
    }

    fn check_markers(&mut self, old: ScopeRef, new: ScopeRef) {
        if let (None, Some(marker)) = (&old.scope.focus_marker, &new.scope.focus_marker) {
            self.report(ChangeKind::TestFocused, new, Some(&old.scope.location), Some(marker));
        }
        if new.scope.kind == ScopeKind::Test
            && let Some(marker) = find_skip_marker(new)
            && find_skip_marker(old)
                .is_none_or(|previous| previous.is_conditional && !marker.is_conditional)
        {
            self.report(
                ChangeKind::TestSkipped,
                new,
                Some(&old.scope.location),
                Some(&marker.location),
            );
        }
    }

    fn check_assertions(&mut self, old: ScopeRef, new: ScopeRef) {
        let calls_new_helper = (new.scope.words.iter()).any(|word| {
            self.additions.asserting_helpers.contains(word.as_str())
                && !old.scope.words.contains(word)
        });
        let is_obsolete = self.uses_deleted_function(old.scope);
        for AssertionChange { kind, old: before, new: after } in
            compare_assertions(old.scope, new.scope)
        {
            match after {
                Some(after) if kind == ChangeKind::AssertionBypassed => {
                    self.report(kind, new, Some(&before.location), after.bypass.as_ref());
                }
                _ if kind.is_routine() && self.additions.covers_assertion(before) => {}
                Some(after) => {
                    self.report(kind, new, Some(&before.location), Some(&after.location))
                }
                None if calls_new_helper || is_obsolete => {}
                None => self.report(kind, old, Some(&before.location), None),
            }
        }
    }

    fn check_table_rows(&mut self, old: ScopeRef, new: ScopeRef) {
        let (old_rows, new_rows) = (&old.scope.table_rows, &new.scope.table_rows);
        let mut added =
            VecDeque::from(subtract_items(new_rows, old_rows, |row| &row.value.literals));
        for before in subtract_items(old_rows, new_rows, |row| &row.value.literals) {
            if self.additions.table_rows.contains(before.value.literals.as_slice()) {
                continue;
            }
            match take_closest_row(&mut added, before) {
                Some(after) if is_value_changed(&before.value, &after.value) => {
                    self.report(
                        ChangeKind::ExpectedValueChanged,
                        new,
                        Some(&before.location),
                        Some(&after.location),
                    );
                }
                Some(_) => {}
                None => self.report(ChangeKind::TestCaseRemoved, old, Some(&before.location), None),
            }
        }
    }

    /// Reports changes to the variables that are operands of an assertion, as in `expected = 6`.
    fn check_variables(&mut self, old: ScopeRef, new: ScopeRef) {
        let index_variables =
            |scope| -> HashMap<&str, &Binding> { list_variables(scope).collect() };
        let (old_variables, mut new_variables) =
            (index_variables(old.scope), index_variables(new.scope));
        let scopes = if new.scope.kind == ScopeKind::File {
            &new.file.scopes
        } else {
            std::slice::from_ref(new.scope)
        };
        for assertion in scopes.iter().flat_map(|scope| &scope.assertions) {
            for (operand, kind) in [
                (&assertion.expected, ChangeKind::ExpectedValueChanged),
                (&assertion.subject, ChangeKind::TestInputChanged),
            ] {
                let name = operand.text.trim_start_matches("$ ");
                let (Some(before), Some(after)) =
                    (old_variables.get(name), new_variables.remove(name))
                else {
                    continue;
                };
                // `result = 6` or `expected = result` makes the comparison a tautology.
                let is_tautology = before.value.text != after.value.text
                    && assertion.relation == Relation::Equal
                    && after.value.text
                        == if kind == ChangeKind::TestInputChanged {
                            &assertion.expected
                        } else {
                            &assertion.subject
                        }
                        .text;
                if is_tautology {
                    self.report(
                        ChangeKind::AssertionWeakened,
                        new,
                        Some(&before.location),
                        Some(&after.location),
                    );
                } else if is_value_changed(&before.value, &after.value) {
                    self.report(kind, new, Some(&before.location), Some(&after.location));
                }
            }
        }
    }

    fn check_overrides(
        &mut self,
        old: ScopeRef,
        new: ScopeRef,
        existing_overrides: &HashSet<&str>,
    ) {
        let mut added = new
            .scope
            .overrides
            .iter()
            .filter(|(name, _)| !existing_overrides.contains(name.as_str()))
            .peekable();
        if added.peek().is_none() {
            return;
        }
        let scopes = if old.scope.kind == ScopeKind::File {
            &old.file.scopes
        } else {
            std::slice::from_ref(old.scope)
        };
        let subjects: HashMap<_, _> = scopes.iter().flat_map(Scope::list_subjects).collect();
        for (name, location) in added {
            if let Some(assertion) = subjects.get(name) {
                self.report(ChangeKind::SubjectMocked, new, Some(assertion), Some(location));
            }
        }
    }
}

/// Removes and returns the first of `rows` that shares the most literals with `row`. A row with
/// other inputs and another result is a different case.
fn take_closest_row<'a>(rows: &mut VecDeque<&'a Binding>, row: &Binding) -> Option<&'a Binding> {
    const MAX_COMPARED_COUNT: usize = 16;
    let count_shared = |other: &Binding| {
        let literals = other.value.literals.iter().take(MAX_COMPARED_COUNT);
        literals.filter(|literal| row.value.literals.contains(literal)).count()
    };
    let index = (0..rows.len().min(MAX_COMPARED_COUNT))
        .rev()
        .max_by_key(|&index| count_shared(rows[index]))?;
    if row.value.literals.len() > 1
        && rows[index].value.is_constant
        && count_shared(rows[index]) == 0
    {
        return None;
    }
    rows.remove(index)
}

fn list_variables(scope: &Scope) -> impl Iterator<Item = (&str, &Binding)> {
    scope.variables.iter().map(|variable| (variable.name.as_str(), variable))
}

/// Returns the marker that skips the test `item`, preferring an unconditional one.
fn find_skip_marker(item: ScopeRef<'_>) -> Option<&SkipMarker> {
    const MAX_MARKER_COUNT: usize = 16;
    let scopes = item.file.list_enclosing_scopes(item.scope);
    scopes
        .flat_map(|scope| scope.skip_markers.iter().take(MAX_MARKER_COUNT))
        .min_by_key(|marker| marker.is_conditional)
}
