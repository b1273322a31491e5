//! Computes the workspace's changes at an earlier point, from the run's record alone.
//!
//! A path that did not change after the point has its final change. Any other gets the version that
//! the file events give it, and passes the same filters as a collected result.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use alibi_policy::Policy;
use alibi_recorder::{
    EventTypeSet, NodeContent, NodeId, NodeKind, RunDirectory, RunReader, TreePoint,
};
use alibi_results::{LiveResults, list_recorded_changes};
use alibi_schemas::path::is_within;
use alibi_schemas::text::{unescape_bytes, unescape_path};
use alibi_schemas::{
    EventKind, EventType, FileChange, FileMode, FileState, SyncOutcome, WORKSPACE,
};

use super::history::ChainHistory;
use crate::continuation::parse_recorded_policy;
use crate::error::{Error, Result};
use crate::ignore_rules::{IgnoreRules, extract_patterns};
use crate::recording::to_git_mode;
use crate::results::resolve_host_target;

/// The changes at a point.
pub struct PointResults {
    pub results: LiveResults,
    /// Each reason for which a file can differ from the sandbox's at that point.
    pub warnings: Vec<String>,
}

/// The state of a path, or the reason why it is unknown.
type PathState = Result<Option<FileState>, &'static str>;

struct ChangeFinder<'a> {
    policy: Policy,
    history: &'a mut ChainHistory,
    start_point: TreePoint,
    point: TreePoint,
    final_changes: BTreeMap<String, FileChange>,
    /// The final state of each node that is in the final changes.
    final_states: HashMap<NodeId, FileState>,
    /// For each synced path, the host's version if a sync preceded the point.
    synced_states: HashMap<String, Option<Option<FileState>>>,
    /// For each directory, its ignore rules. `None` if the directory itself is ignored.
    rules_by_directory: HashMap<String, Option<IgnoreRules>>,
    /// By hash, the content that the run's record lacks: link targets, and earlier runs' versions.
    contents: HashMap<String, Vec<u8>>,
}

/// Returns the changes after the first `event_count` events of `directory`'s run. `final_record` has
/// the run's results, unless it is live and they are in `live_results`.
pub fn compute_results_at(
    directory: &RunDirectory,
    final_record: &RunReader,
    live_results: Option<&LiveResults>,
    event_count: u64,
) -> Result<PointResults> {
    let final_changes = match live_results {
        Some(results) => results.changes.clone(),
        None => list_recorded_changes(final_record).map_err(Error::Results)?,
    };
    let mut history = ChainHistory::from_last_run(directory.open()?)?;
    compute_results_from_history(&mut history, final_record, final_changes, event_count)
}

/// Like [`compute_results_at`], for the last run of `history`.
pub(super) fn compute_results_from_history(
    history: &mut ChainHistory,
    final_record: &RunReader,
    final_changes: Vec<FileChange>,
    event_count: u64,
) -> Result<PointResults> {
    let run = history.last_run();
    let run_index = history.runs.len() - 1;
    let mut finder = ChangeFinder {
        policy: parse_recorded_policy(run.plan())?,
        start_point: TreePoint::at_run_start(run_index),
        point: TreePoint::from_event_count(run, run_index, event_count)?,
        final_changes: final_changes
            .iter()
            .map(|change| (change.path.clone(), change.clone()))
            .collect(),
        final_states: HashMap::new(),
        synced_states: read_synced_states(run, event_count)?,
        rules_by_directory: HashMap::new(),
        contents: HashMap::new(),
        history,
    };
    let mut warnings = finder.history.list_inaccuracies();
    let mut changes = Vec::new();
    for path in finder.list_candidate_paths() {
        let Some(change) = finder.find_change(&path)? else { continue };
        let node = finder.history.tree.find_node(&path, finder.point);
        if finder.is_being_written(node) {
            let target = &change.target;
            warnings
                .push(format!("{target} was open for writing, and has its last recorded version"));
        }
        if change.before != change.after || change.is_inherited || change.error.is_some() {
            changes.push(change);
        }
    }
    let mut contents = Vec::from_iter(finder.contents.into_values());
    if final_record.recovery_note().is_some() {
        let states =
            final_changes.iter().flat_map(|change| change.before.iter().chain(&change.after));
        for hash in states.filter_map(|state| state.hash.as_ref()) {
            contents.extend(final_record.read_content(hash)?);
        }
    }
    let final_changes = Some(final_changes);
    let results =
        LiveResults { event_count, changes, commits: Vec::new(), contents, final_changes };
    Ok(PointResults { results, warnings })
}

fn read_synced_states(
    run: &RunReader,
    event_count: u64,
) -> Result<HashMap<String, Option<Option<FileState>>>> {
    let mut states = HashMap::new();
    run.scan_events(0, EventTypeSet::from_types(&[EventType::Sync]), |event| -> Result<()> {
        if let EventKind::Sync(file) = event.kind
            && file.outcome != SyncOutcome::Conflict
        {
            let state = states.entry(file.path).or_default();
            if event.seq < event_count {
                *state = Some(file.host);
            }
        }
        Ok(())
    })?;
    Ok(states)
}

impl ChangeFinder<'_> {
    fn list_candidate_paths(&mut self) -> BTreeSet<String> {
        let tree = &mut self.history.tree;
        for (path, change) in &self.final_changes {
            // This adds the node, so that it is also found in a directory that had another name.
            tree.find_node(path, self.start_point);
            self.final_states
                .extend(tree.find_node(path, TreePoint::END).zip(change.after.clone()));
        }
        let points = [self.point, self.start_point, TreePoint::END].into_iter();
        let entries = points.flat_map(|point| tree.list_entries(point, point));
        let paths = entries.map(|entry| entry.path).chain(self.final_changes.keys().cloned());
        paths.filter(|path| is_within(path, WORKSPACE)).collect()
    }

    fn find_change(&mut self, path: &str) -> Result<Option<FileChange>> {
        let final_change = self.final_changes.get(path).cloned();
        let tree = &mut self.history.tree;
        let [initial_node, node, final_node] =
            [self.start_point, self.point, TreePoint::END].map(|point| tree.find_node(path, point));
        let is_final = node == final_node
            && node.is_none_or(|node| {
                !tree[node].is_written_after(self.point)
                    && !tree[node].has_attribute_changes_after(self.point)
            });
        let is_untouched = node == initial_node
            && node.is_none_or(|node| {
                let [initial_state, state] = [self.start_point, self.point].map(|point| {
                    (tree[node].find_content(point), tree[node].count_mode_changes(point))
                });
                initial_state == state
            });
        let is_inherited = final_change.as_ref().is_some_and(|change| change.is_inherited);
        let synced_state = self.synced_states.get(path).cloned();
        if is_final && synced_state.is_none() {
            return Ok(final_change);
        } else if final_change.is_none() && self.is_excluded(path)
            || is_untouched
                && !is_inherited
                && !matches!(synced_state, Some(Some(_)))
                && !self.is_being_written(node)
        {
            return Ok(None);
        }

        // A new file that the final changes lack is ignored if it still exists. A moved file of the
        // user's is a change wherever it is, since its old path is deleted.
        let is_original = |node: NodeId| self.history.tree[node].original.is_some();
        if final_change.is_none()
            && synced_state.is_none()
            && !initial_node.into_iter().chain(node).any(is_original)
            && (final_node.is_some_and(|node| self.history.tree[node].kind == NodeKind::File)
                || self.is_ignored(path)?)
        {
            return Ok(None);
        }
        let before = match (synced_state, &final_change) {
            (Some(Some(host_state)), _) => Ok(host_state),
            (None, Some(change)) if change.error.is_none() => Ok(change.before.clone()),
            _ => self.find_state(initial_node, self.start_point)?,
        };
        let after = match &final_change {
            Some(change) if is_final && change.error.is_none() => Ok(change.after.clone()),
            _ => self.find_state(node, self.point)?,
        };
        // A checkout in the sandbox writes a stub in place of a secret file.
        if self.is_stub(node, &after)? {
            return Ok(None);
        }
        let target = resolve_host_target(&self.policy, &unescape_path(path));
        let error = before.as_ref().err().or(after.as_ref().err()).map(ToString::to_string);
        let unknown_state = Some(FileState { mode: FileMode::File, hash: None });
        let [before, after] = [before, after].map(|state| state.unwrap_or(unknown_state.clone()));
        Ok(Some(FileChange { path: path.into(), target, before, after, error, is_inherited }))
    }

    fn is_being_written(&self, node: Option<NodeId>) -> bool {
        node.is_some_and(|node| self.history.tree[node].is_being_written(self.point))
    }

    fn find_state(&mut self, node: Option<NodeId>, point: TreePoint) -> Result<PathState> {
        let Some(node_id) = node else { return Ok(Ok(None)) };
        let node = &self.history.tree[node_id];
        let base_change = node.base_path.as_deref().and_then(|path| self.final_changes.get(path));
        // The final change starts from the host's version, which a sync or a merge replaces.
        let host_state = base_change
            .filter(|change| !change.is_inherited && !self.synced_states.contains_key(&change.path))
            .and_then(|change| change.before.as_ref());
        let final_state = self.final_states.get(&node_id);
        let content = match node.find_content(point) {
            NodeContent::Recorded(content) => Some(content),
            NodeContent::Initial => node.original.as_ref(),
        };
        let mut add_content = |content: Vec<u8>| {
            let hash = blake3::hash(&content).to_string();
            self.contents.insert(hash.clone(), content);
            Some(hash)
        };
        let hash = match (
            &node.kind,
            content.and_then(|content| Some((content, content.hash.as_deref()?))),
        ) {
            (NodeKind::Directory | NodeKind::Special, _) => return Ok(Ok(None)),
            (NodeKind::Symlink(target), _) => {
                let hash = add_content(unescape_bytes(target));
                return Ok(Ok(Some(FileState { mode: FileMode::Link, hash })));
            }
            (_, Some((content, hash))) => {
                if content.run_index != self.point.position.run_index {
                    self.history.read_part(content, hash)?.and_then(&mut add_content);
                }
                Some(hash.into())
            }
            _ if final_state.is_some() && !node.is_written_after(point) => {
                final_state.and_then(|state| state.hash.clone())
            }
            _ if node.find_content(point) != NodeContent::Initial => None,
            (NodeKind::File, None) => add_content(Vec::new()),
            // Each base file that a run changes has an `original` or a `preserved` event.
            (_, None) if content.is_none() && host_state.is_none() => return Ok(Ok(None)),
            (_, None) => host_state.and_then(|state| state.hash.clone()),
        };

        let final_mode = final_state.filter(|_| !node.has_attribute_changes_after(point));
        let final_mode = final_mode.map(|state| state.mode);
        let original_attributes = node.original.as_ref().and_then(|original| original.attributes);
        let mode = match node.find_mode(point) {
            Some(mode) => Some(to_git_mode(mode)),
            None if node.count_mode_changes(point) > 0 => final_mode,
            None => (original_attributes.map(|attributes| to_git_mode(attributes.mode)))
                .or(final_mode)
                .or(base_change.and_then(|change| Some(change.before.as_ref()?.mode)))
                .or(Some(FileMode::File)),
        };
        Ok(match (mode, hash) {
            (Some(mode), hash @ Some(_)) => Ok(Some(FileState { mode, hash })),
            (None, _) => Err("its mode at that point was not recorded"),
            (_, None) => Err("its content at that point was not recorded"),
        })
    }

    /// `state` is that of `node` at the point. It is read only if its size can be that of a stub.
    fn is_stub(&self, node: Option<NodeId>, state: &PathState) -> Result<bool> {
        let Some(node) = node.map(|node| &self.history.tree[node]) else { return Ok(false) };
        let content = match node.find_content(self.point) {
            NodeContent::Recorded(content) => Some(content),
            NodeContent::Initial => node.original.as_ref(),
        };
        let size = content.and_then(|content| Some(content.attributes?.size));
        Ok(size.is_none_or(|size| size <= alibi_git::MAX_STUB_BYTES)
            && self.read_content(state)?.is_some_and(|content| alibi_git::is_stub(&content)))
    }

    fn read_content(&self, state: &PathState) -> Result<Option<Vec<u8>>> {
        let Ok(Some(FileState { hash: Some(hash), .. })) = state else { return Ok(None) };
        match self.contents.get(hash) {
            Some(content) => Ok(Some(content.clone())),
            None => Ok(self.history.last_run().read_content(hash)?),
        }
    }

    /// Returns whether collection omits `path`, whatever the ignore rules are.
    fn is_excluded(&self, path: &str) -> bool {
        let memory = self.policy.manifest().memory.as_ref();
        let memory_path =
            memory.map(|memory| memory.path.resolve_in(&self.policy.user().home, WORKSPACE));
        let dependency_paths = self.policy.dependency_paths();
        path.split('/').any(|name| name.eq_ignore_ascii_case(".git"))
            || memory_path.is_some_and(|memory_path| is_within(path, &memory_path))
            || unescape_path(path).ancestors().any(|path| dependency_paths.is_output(path))
    }

    fn is_ignored(&mut self, path: &str) -> Result<bool> {
        if self
            .history
            .last_run()
            .plan()
            .workspace
            .absent_tracked_paths
            .iter()
            .any(|tracked| tracked == path)
        {
            return Ok(false);
        }
        let mut rules = Some(IgnoreRules::default());
        for (end, _) in path.match_indices('/').filter(|(end, _)| *end >= WORKSPACE.len()) {
            let directory = &path[..end];
            if !self.rules_by_directory.contains_key(directory) {
                let directory_rules = self.enter_directory(directory, rules)?;
                self.rules_by_directory.insert(directory.into(), directory_rules);
            }
            rules = self.rules_by_directory[directory].clone();
        }
        Ok(rules.is_none_or(|rules| rules.is_ignored(&unescape_path(path), false)))
    }

    /// Returns the rules inside `directory`, given those of its parent.
    fn enter_directory(
        &mut self,
        directory: &str,
        parent_rules: Option<IgnoreRules>,
    ) -> Result<Option<IgnoreRules>> {
        let path = unescape_path(directory);
        let mut entry_names = self.policy.manifest().workspace.keys();
        let mut rules = match parent_rules {
            rules if entry_names.any(|name| Path::new(WORKSPACE).join(name) == path) => {
                rules.unwrap_or_default()
            }
            Some(rules) if !rules.is_ignored(&path, true) => rules,
            _ => return Ok(None),
        };
        let ignore_files = self.history.last_run().plan().workspace.ignore_files.iter();
        rules.add_recorded_files(&path, ignore_files.filter(|file| file.directory == directory));
        let node = self.history.tree.find_node(&format!("{directory}/.gitignore"), self.point);
        let state = self.find_state(node, self.point)?;
        if let Some(content) = self.read_content(&state)? {
            rules.add_patterns(&path, Path::new(""), &extract_patterns(&content));
        }
        Ok(Some(rules))
    }
}
