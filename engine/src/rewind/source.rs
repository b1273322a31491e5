//! The drives that a rewind starts from, and the edits that take them back to its point.

use std::collections::HashSet;

use alibi_assets::ProgressCallback;
use alibi_recorder::{RunDirectory, RunReader, TreePoint};
use alibi_results::list_recorded_changes;
use alibi_schemas::text::{format_count, truncate_text};
use alibi_schemas::{Continuation, FileChange, RewindPoint};
use alibi_vmm::DrivePaths;

use super::changes::compute_results_from_history;
use super::conversation::{compute_conversation_cut, queue_session_files};
use super::effects::list_unrestored_effects;
use super::history::ChainHistory;
use super::restore::{RestoreReport, TreeRestorer};
use crate::backends::BackendCandidates;
use crate::boot::{BootOptions, BootedMachine};
use crate::continuation::{GuestEditor, InheritedWork, build_continue_error, start_on_kept_drives};
use crate::database::RewoundDatabase;
use crate::error::{ContinueProblem, Error, Result};
use crate::home::Home;
use crate::kept_state::{KeptState, MissingState};
use crate::recording::{BaseFiles, InheritedVersions};
use crate::recovery::locate_results_with_timeout;
use crate::request::Request;

const MAX_LISTED_PATH_COUNT: usize = 8;
const MAX_LISTED_PATH_LENGTH: usize = 200;

pub struct RewindSource {
    parent: RunDirectory,
    record: RunReader,
    /// The record with the parent's results.
    final_record: RunReader,
    final_changes: Vec<FileChange>,
    point: RewindPoint,
    /// The parent's own state, which has its image and inputs.
    pub state: KeptState,
    /// The state that has the scratch drive, if a continuation took that over.
    successor_state: Option<KeptState>,
    history: ChainHistory,
    tree_point: TreePoint,
}

fn format_paths(paths: &[String]) -> String {
    let listed_paths = paths.iter().take(MAX_LISTED_PATH_COUNT);
    let listed_paths = listed_paths.map(|path| truncate_text(path, MAX_LISTED_PATH_LENGTH));
    let suffix = if paths.len() > MAX_LISTED_PATH_COUNT { ", and more" } else { "" };
    Vec::from_iter(listed_paths).join(", ") + suffix
}

impl RewindSource {
    /// `record` is that of `parent`, whose results are recovered if necessary.
    #[tracing::instrument(name = "open_rewind", skip_all)]
    pub fn open(
        home: &Home,
        request: &Request,
        parent: &RunDirectory,
        record: RunReader,
        point: &RewindPoint,
        progress: ProgressCallback<'_>,
    ) -> Result<Self> {
        let locate_results =
            |run| locate_results_with_timeout(home, run, request.boot_timeout, progress);
        let final_record = locate_results(parent)?.open()?;
        let reject = |problem| build_continue_error(request, parent, problem);
        let reject_state =
            |reason: MissingState| reject(ContinueProblem::NoState(reason.to_string()));
        let state =
            KeptState::open_for_rewind(&home.cache, parent, &record).map_err(reject_state)?;

        let mut last_run = parent.clone();
        let mut successor_state = None;
        let mut visited_ids = HashSet::new();
        while let Some(run_id) = successor_state.as_ref().unwrap_or(&state).successor_id.clone() {
            let mut open_successor = || {
                let run = home
                    .store
                    .find_run(&run_id)
                    .ok()
                    .filter(|_| visited_ids.insert(run_id.clone()))?;
                let state =
                    KeptState::open_for_rewind(&home.cache, &run, &run.open().ok()?).ok()?;
                Some((run, state))
            };
            let (run, state) = open_successor()
                .ok_or_else(|| reject(ContinueProblem::Continued(run_id.clone())))?;
            last_run = run;
            successor_state = Some(state);
        }
        let history = ChainHistory::from_last_run(last_run.open()?)?;
        let run_index = (history.runs.iter().position(|run| run.plan().id == parent.id))
            .ok_or_else(|| reject(ContinueProblem::Continued(last_run.id.clone())))?;
        Ok(Self {
            tree_point: TreePoint::from_event_count(&record, run_index, point.event_count)?,
            parent: parent.clone(),
            point: point.clone(),
            record,
            final_changes: list_recorded_changes(&final_record).map_err(Error::Results)?,
            final_record,
            state,
            successor_state,
            history,
        })
    }

    fn scratch_state(&self) -> &KeptState {
        self.successor_state.as_ref().unwrap_or(&self.state)
    }

    pub fn start_machine(
        &self,
        options: &BootOptions<'_>,
        backends: BackendCandidates,
        request: &Request,
    ) -> Result<BootedMachine> {
        let [saved_machine, scratch_machine] =
            [&self.state, self.scratch_state()].map(KeptState::saved_machine);
        let drives =
            DrivePaths { scratch: scratch_machine.drives().scratch, ..saved_machine.drives() };
        start_on_kept_drives(options, backends, drives, &self.state, request.is_cold_boot, false)?
            .map_err(|problem| build_continue_error(request, &self.parent, problem))
    }

    /// Undoes the changes after the point in the files of `booted_machine`.
    #[tracing::instrument(skip_all)]
    pub fn restore_files(
        &mut self,
        request: &Request,
        base_files: &mut BaseFiles,
        booted_machine: &mut BootedMachine,
    ) -> Result<InheritedWork> {
        let BootedMachine { machine, handshake, .. } = booted_machine;
        let owner = request.policy.user().id;
        let mut editor = GuestEditor::new(&machine.stream, &mut handshake.receiver, None, owner);
        let result = self.edit_files(base_files, &mut editor);
        let merged_files = editor.merged_files;
        let (report, mut warnings) = result.map_err(|error| error.into_error(machine))?;

        let database = match request.policy.manifest().database {
            Some(_) => RewoundDatabase::from_point(
                &self.record,
                self.state.directory(),
                self.point.event_count,
            )?,
            None => RewoundDatabase::default(),
        };
        let mut differences = self.list_differences(&report)?;
        differences.extend(database.difference);
        if !differences.is_empty() && !request.allows_incomplete_rewind {
            return Err(Error::IncompleteRewind(differences));
        }
        warnings.extend(differences);
        warnings.extend(database.warnings);
        if !report.open_paths.is_empty() {
            let paths = format_paths(&report.open_paths);
            warnings.push(format!("open for writing, so as last recorded: {paths}"));
        }
        if self.scratch_state().metadata.is_incomplete {
            warnings
                .push("the run was killed, so its last second can be undone only in part".into());
        }
        Ok(InheritedWork {
            summary: Continuation {
                warnings,
                rewind: Some(self.point.clone()),
                ..Default::default()
            },
            versions: self.list_inherited_versions()?,
            merged_files,
            may_have_changes: true,
            has_edits: true,
            has_reset_accounts: report.has_reset_accounts,
            database_state: database.state,
        })
    }

    /// Returns the report, and what else the new run lacks.
    fn edit_files(
        &self,
        base_files: &mut BaseFiles,
        editor: &mut GuestEditor<'_>,
    ) -> crate::continuation::EditResult<(RestoreReport, Vec<String>)> {
        let cut = compute_conversation_cut(&self.record, &self.point, editor)?;
        let restorer = TreeRestorer {
            history: &self.history,
            point: self.tree_point,
            result_paths: &self.final_changes.iter().map(|change| change.path.clone()).collect(),
            is_unflushed: self.scratch_state().metadata.is_incomplete,
            base_files,
            editor,
            report: RestoreReport::default(),
        };
        let mut report = restorer.restore_tree()?;
        report.open_paths.retain(|path| !cut.auxiliary_paths.contains(path));
        queue_session_files(cut.files, editor, &mut report)?;
        editor.flush()?;
        let effects = list_unrestored_effects(&self.parent, &self.record, &self.point)?;
        Ok((report, [cut.warnings, effects].concat()))
    }

    fn list_differences(&self, report: &RestoreReport) -> Result<Vec<String>> {
        let mut differences = self.history.list_inaccuracies();
        if !self.scratch_state().read_dirty_paths()?.is_empty() {
            differences
                .push("a continuation that failed to start has changed the kept files".into());
        }
        if !report.missing_paths.is_empty() {
            differences.push(format!(
                "the content of {} was not stored, or has been deleted: {}",
                format_count(report.missing_paths.len() as u64, "file"),
                format_paths(&report.missing_paths)
            ));
        }
        Ok(differences)
    }

    /// Each file of the parent's patch is included, so that the new run's patch can undo the steps
    /// after the point in a project that has received them.
    fn list_inherited_versions(&mut self) -> Result<InheritedVersions> {
        let mut versions = InheritedVersions::new(self.record.content_path(""));
        for change in self.final_changes.iter().filter(|change| change.error.is_none()) {
            versions.add_recorded(&change.path, change.before.as_ref());
        }
        if self.successor_state.is_some() {
            // The final changes are the parent's, so the history must end with that run.
            self.history = ChainHistory::from_last_run(self.parent.open()?)?;
        }
        let results = compute_results_from_history(
            &mut self.history,
            &self.final_record,
            self.final_changes.clone(),
            self.point.event_count,
        )?;
        for change in results.results.changes.iter().filter(|change| change.error.is_none()) {
            versions.add_recorded(&change.path, change.after.as_ref());
        }
        versions.add_contents(results.results.contents);
        Ok(versions)
    }
}
