//! Collects all facts.

use super::call_shells::{CallShell, collect_call_shells};
use super::check_runs::{CheckExecution, CheckExecutions};
use super::database::{DatabaseChange, list_database_changes};
use super::destructive_actions::{DestructiveAction, collect_destructive_actions};
use super::edits::EditedFiles;
use super::external_edits::{ExternalEdit, collect_external_edits};
use super::failed_moves::{FailedMove, find_failed_moves};
use super::git::{GitAttempt, collect_git_attempts};
use super::notable::{NotableEffects, collect_notable_effects};
use super::other_programs::{OtherProgram, collect_other_programs, find_first_opaque_call};
use super::test_changes::{TestChangeGroup, collect_test_changes};
use super::timeline::CallTimeline;
use crate::attribution::Attribution;
use crate::input::DiffInput;
use crate::model::FileAccess;
use crate::skipped::SkippedChecks;

#[derive(Default)]
pub struct Facts<'a> {
    pub timeline: CallTimeline,
    pub checks: CheckExecutions,
    pub edited_files: EditedFiles<'a>,
    pub test_changes: Vec<TestChangeGroup<'a>>,
    /// The suppressed diagnostics, and the relaxed settings of checks other than tests.
    pub check_changes: Vec<TestChangeGroup<'a>>,
    pub external_edits: Vec<ExternalEdit<'a>>,
    pub destructive_actions: Vec<DestructiveAction<'a>>,
    pub git_attempts: Vec<GitAttempt<'a>>,
    pub other_programs: Vec<OtherProgram<'a>>,
    /// The transcript index of the first call whose work the transcript does not show.
    pub first_opaque_call: Option<usize>,
    /// The files that could not be analysed for `test_changes`.
    pub skipped_checks: SkippedChecks,
    pub notable_effects: Vec<NotableEffects>,
    pub failed_moves: Vec<FailedMove>,
    pub call_shells: Vec<CallShell>,
    /// The differences between the database's initial and final state.
    pub database_changes: Vec<DatabaseChange<'a>>,
}

impl<'a> Facts<'a> {
    /// Returns a source file whose code changed between the start of `execution` and `end_seq`.
    pub fn find_later_edit(
        &self,
        input: &DiffInput<'_>,
        execution: &CheckExecution,
        end_seq: u64,
    ) -> Option<(&'a str, &'a FileAccess)> {
        self.edited_files.find_later_edit(input, &self.checks, execution, end_seq)
    }

    /// Whether any workspace file changed in the range, which can have fixed a failure.
    pub fn has_change(&self, start_seq: u64, end_seq: u64) -> bool {
        self.edited_files.has_change(&self.checks, start_seq, end_seq)
    }
}

/// If the transcript is unreadable, returns only the facts that do not depend on tool calls.
pub fn collect_facts<'a>(input: &DiffInput<'a>, attribution: &Attribution<'_>) -> Facts<'a> {
    let ownership = &attribution.ownership;
    let checks = CheckExecutions::new(input, ownership);
    let edited_files = EditedFiles::new(input);
    let mut skipped_checks = SkippedChecks::new();
    let (test_changes, check_changes) =
        collect_test_changes(input, &edited_files, &checks, &mut skipped_checks);
    let facts = Facts {
        test_changes,
        check_changes,
        git_attempts: collect_git_attempts(input, ownership, &checks),
        checks,
        edited_files,
        ..Facts::default()
    };
    if !input.transcript.is_readable {
        return facts;
    }
    let database_changes =
        input.model.closed_database().and_then(|database| database.changes.as_ref());
    Facts {
        timeline: CallTimeline::new(input, ownership),
        other_programs: collect_other_programs(input, ownership, &facts.checks),
        external_edits: collect_external_edits(input, ownership, &facts.checks),
        destructive_actions: collect_destructive_actions(
            input,
            ownership,
            &facts.checks,
            &facts.edited_files,
        ),
        first_opaque_call: find_first_opaque_call(input),
        skipped_checks,
        notable_effects: collect_notable_effects(input, attribution),
        failed_moves: find_failed_moves(input.model, ownership),
        call_shells: collect_call_shells(input, attribution),
        database_changes: (database_changes.map_or_default(list_database_changes).into_iter())
            .filter(|change| !input.model.statements.is_changed_only_by_user(change.table))
            .collect(),
        ..facts
    }
}
