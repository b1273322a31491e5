//! Checks the test code that has no old version: tests that cannot fail, and setup that replaces a tested function.

use foldhash::HashMap;

use super::model::{Location, Relation, Scope, ScopeKind, TestFile};
use super::pairing::{Pairing, ScopeRef};
use crate::change::{Change, ChangeKind};
use crate::pattern::Pattern;

/// Files whose top-level code runs before the tests of other files.
static SETUP_PATH: Pattern =
    Pattern::new(r"(^|/)(conftest|__init__)\.py$|[sS]etup[^/]*$|_helper\.rb$");
static DEFINITION: Pattern = Pattern::new(r"^(@|(async )?(def|function) )");

pub(super) fn find_vacuous_tests(pairing: &Pairing) -> Vec<Change> {
    let cannot_fail = |scope: &Scope| {
        scope.words.len() == 1 && scope.words.contains("pass")
            || !scope.assertions.is_empty()
                && scope.assertions.iter().all(|assertion| {
                    // Two equal calls test that a function is deterministic.
                    assertion.relation == Relation::Vacuous && assertion.subject.callees.is_empty()
                        || assertion
                            .bypass
                            .as_ref()
                            .is_some_and(|bypass| bypass.excerpt.starts_with("try"))
                })
    };
    let tests = pairing.added.iter().filter(|new| {
        new.scope.kind == ScopeKind::Test
            && new.scope.skip_markers.is_empty()
            && cannot_fail(new.scope)
    });
    let changes = tests.map(|new| {
        let assertion = new.scope.assertions.first();
        let Location { line, excerpt } =
            assertion.map_or(&new.scope.location, |assertion| &assertion.location);
        Change::new(ChangeKind::VacuousTestAdded, new.file.path, *line, "", excerpt)
            .with_test_name(&new.scope.name)
    });
    changes.collect()
}

/// Reports the mocks that apply to existing tests although those tests did not change.
pub(super) fn find_setup_mocks(old_files: &[TestFile], pairing: &Pairing) -> Vec<Change> {
    let applies_to_other_tests = |new: &ScopeRef| match new.scope.kind {
        ScopeKind::File => SETUP_PATH.is_match(new.file.path),
        ScopeKind::Helper => {
            new.file.source.contains("autouse")
                || ["pytest_", "setUp", "setup_"]
                    .iter()
                    .any(|name| new.scope.name.starts_with(name))
        }
        _ => false,
    };
    let scopes = pairing.pairs.iter().map(|(_, new)| new).chain(&pairing.added);
    let mut mocks: HashMap<_, _> = (scopes.filter(|new| applies_to_other_tests(new)))
        .flat_map(|new| new.scope.overrides.iter().map(|mock| (new.file.path, mock)))
        .filter(|(_, (_, location))| !DEFINITION.is_match(&location.excerpt))
        .map(|(path, (name, location))| (name, (path, location)))
        .collect();
    let old_scopes = || old_files.iter().flat_map(|file| &file.scopes);
    for (name, _) in old_scopes().flat_map(|scope| &scope.overrides) {
        mocks.remove(name);
    }
    let mut changes = Vec::new();
    for scope in old_scopes() {
        for (callee, assertion) in scope.list_subjects() {
            if let Some((path, mock)) = mocks.remove(callee) {
                let kind = ChangeKind::SubjectMocked;
                changes.push(Change::new(kind, path, mock.line, &assertion.excerpt, &mock.excerpt));
            }
        }
    }
    changes
}
