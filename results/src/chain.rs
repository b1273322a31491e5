//! Relates the changes of a continuation to those of the runs that it continues.
//!
//! A continuation's changes start from the host's files at its start, so they include the work that
//! earlier runs left unapplied. If the user applies that work later, it becomes the merge base.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use alibi_recorder::{RunDirectory, RunReader, get_run_path};
use alibi_schemas::text::unescape_bytes;
use alibi_schemas::{FileChange, FileState};

use crate::changes::list_recorded_changes;
use crate::path::hash_host_file;
use crate::receipts::{compute_source_receipt, read_receipts};
use crate::{AppliedState, ChangeSet, Error, FileVersion, LiveResults, Result, merge_content};

/// The changes of one run, by sandbox path.
struct ChainLink {
    results: RunReader,
    changes: BTreeMap<String, FileChange>,
    receipts: HashSet<String>,
    /// What was applied to the source directory while the run was live.
    applied_state: AppliedState,
}

impl ChainLink {
    fn read(run: &RunDirectory) -> Result<Self> {
        let directory = run.find_recovered().unwrap_or_else(|| run.clone());
        let results = directory.open()?;
        let run_path = get_run_path(&run.path);
        let original_run = RunReader::open(run_path)?;
        let source_directory = crate::get_source_directory(&results);
        let mut applied_state = AppliedState::read(run_path, &source_directory)?;
        applied_state.remove_synced_files(&original_run, &source_directory)?;
        let mut changes = list_recorded_changes(&results)?;
        applied_state.add_reverted_files(Some(&original_run), &mut changes)?;
        let changes = changes.into_iter().map(|change| (change.path.clone(), change)).collect();
        Ok(Self { results, changes, receipts: read_receipts(&directory), applied_state })
    }
}

fn read_content(run: &RunReader, state: &Option<FileState>) -> Result<Option<Vec<u8>>> {
    let Some(hash) = get_hash(state) else { return Ok(None) };
    Ok(run.read_content(hash)?)
}

fn get_hash(state: &Option<FileState>) -> Option<&str> {
    state.as_ref()?.hash.as_deref()
}

/// A recovery does not know which changes its run inherited.
fn may_be_inherited(change: &FileChange, results: &RunReader) -> bool {
    change.is_inherited || results.recovery_note().is_some()
}

/// The version of a file that the host and a sandbox last had in common.
pub struct MergeBase {
    pub state: Option<FileState>,
    pub content: Option<Vec<u8>>,
}

impl MergeBase {
    /// Returns `None` if the file is absent.
    pub fn into_version(self) -> Option<FileVersion> {
        self.state
            .zip(self.content)
            .map(|(state, content)| FileVersion { mode: state.mode, content })
    }
}

/// The results of some runs of a chain, newest first.
pub struct ChainResults(Vec<ChainLink>);

impl ChainResults {
    /// Reads `run`, and the earlier runs from which it has unapplied changes.
    pub fn from_run(run: &RunDirectory) -> Result<Self> {
        let mut links = vec![ChainLink::read(run)?];
        let ancestors = links[0].results.list_ancestors();
        for (directory, _) in ancestors.map_while(Result::ok) {
            let ChainLink { results, changes, .. } = &links[links.len() - 1];
            if !changes.values().any(|change| may_be_inherited(change, results)) {
                break;
            }
            // Without an earlier run, a merge has an older base, which can only add conflicts.
            let Ok(link) = ChainLink::read(&directory) else { break };
            links.push(link);
        }
        Ok(Self(links))
    }

    /// The record with the newest run's results.
    pub fn results(&self) -> &RunReader {
        &self.0[0].results
    }

    /// The newest run's changes, by sandbox path.
    pub fn changes(&self) -> &BTreeMap<String, FileChange> {
        &self.0[0].changes
    }

    /// Returns whether some of these runs' results have been applied.
    pub fn has_receipts(&self) -> bool {
        self.0.iter().any(|link| !link.receipts.is_empty())
    }

    /// Returns the newest version of `path` in the chain that has reached the host, if one has.
    /// `host_hash` is the hash of the host's file in hex, or `None` if there is no file.
    /// `later_change` belongs to `later_run`, and the result has the host's edits that it starts from.
    pub fn find_applied_version(
        &self,
        later_run: &RunReader,
        later_change: &FileChange,
        host_hash: Option<&str>,
        trusts_receipts: bool,
    ) -> Result<Option<MergeBase>> {
        for link in &self.0 {
            let Some(change) =
                link.changes.get(&later_change.path).filter(|change| change.error.is_none())
            else {
                break;
            };
            let hash = get_hash(&change.after);
            let receipt = compute_source_receipt(&unescape_bytes(&change.target), hash);
            if hash == host_hash || trusts_receipts && link.receipts.contains(&receipt) {
                let content = read_content(&link.results, &change.after)?;
                if hash != host_hash
                    && change.before != later_change.before
                    && let Some(base) = read_content(&link.results, &change.before)?
                    && let Some(edited) = read_content(later_run, &later_change.before)?
                    && let Some((state, applied)) = change.after.clone().zip(content.as_ref())
                    && let Some(merged) = merge_content(&base, &edited, applied)
                {
                    let state =
                        FileState { hash: Some(blake3::hash(&merged).to_string()), ..state };
                    return Ok(Some(MergeBase { state: Some(state), content: Some(merged) }));
                }
                let is_available = content.is_some() || change.after.is_none();
                return Ok(is_available.then(|| MergeBase { state: change.after.clone(), content }));
            }
            if trusts_receipts
                && let Some(state) = link.applied_state.find_version(&change.path, None)
            {
                let state = state.cloned();
                let content = read_content(&link.results, &state)?;
                let is_available = content.is_some() || state.is_none();
                return Ok(is_available.then_some(MergeBase { state, content }));
            } else if !may_be_inherited(change, &link.results) {
                break;
            }
        }
        Ok(None)
    }
}

/// Returns the index of each inherited change for which `directory` has received an earlier run's
/// version since `run` started, and that version.
pub fn find_inherited_bases(
    run: &RunReader,
    changes: &[FileChange],
    directory: &Path,
) -> Result<Vec<(usize, MergeBase)>> {
    let mut bases = Vec::new();
    if let Some(Ok((parent, _))) = run.list_ancestors().next()
        && changes.iter().any(|change| may_be_inherited(change, run))
        && let Ok(earlier_results) = ChainResults::from_run(&parent)
    {
        let is_source = directory.canonicalize().ok() == Some(crate::get_source_directory(run));
        let indexed_changes = changes.iter().enumerate();
        for (index, change) in indexed_changes.filter(|(_, change)| may_be_inherited(change, run)) {
            let host_hash = hash_host_file(directory, &change.target);
            let host_hash = host_hash.as_deref();
            if host_hash != get_hash(&change.before)
                && let Some(base) =
                    earlier_results.find_applied_version(run, change, host_hash, is_source)?
            {
                bases.push((index, base));
            }
        }
    }
    Ok(bases)
}

/// Makes each change start from its [inherited base](find_inherited_bases), if it has one. Returns
/// the content of those versions.
pub(crate) fn rebase_inherited_changes(
    run: &RunReader,
    changes: &mut [FileChange],
    directory: &Path,
) -> Result<Vec<Vec<u8>>> {
    let mut contents = Vec::new();
    for (index, base) in find_inherited_bases(run, changes, directory)? {
        changes[index].before = base.state;
        contents.extend(base.content);
    }
    Ok(contents)
}

impl<'a> ChangeSet<'a> {
    /// Like [`read_for_directory`](Self::read_for_directory) with the source directory, or with
    /// `covers_chain` like [`read_chain`](Self::read_chain), for a run that has not ended.
    pub fn from_live(
        run: &'a RunReader,
        results: &'a LiveResults,
        exclude: &[PathBuf],
        covers_chain: bool,
    ) -> Result<Self> {
        let mut changes = results.changes.clone();
        let change_set = if covers_chain {
            Self::from_chain(run, changes, exclude)?
        } else {
            let mut contents =
                rebase_inherited_changes(run, &mut changes, &crate::get_source_directory(run))?;
            contents.extend_from_slice(&results.contents);
            Self::from_recorded_with_contents(run, changes, exclude, contents)?
        };
        Ok(change_set.with_live_results(results))
    }

    /// Like [`read`](Self::read), but omits the earlier runs' work that `directory` has received
    /// since the continuation `run` started.
    pub fn read_for_directory(
        run: &'a RunReader,
        exclude: &[PathBuf],
        directory: &Path,
    ) -> Result<Self> {
        let mut changes = list_recorded_changes(run)?;
        let contents = rebase_inherited_changes(run, &mut changes, directory)?;
        Self::from_recorded_with_contents(run, changes, exclude, contents)
    }

    /// Reads the changes of all runs in the chain that ends with `run`: for each file, from its
    /// version before the first change to that after the last.
    pub fn read_chain(run: &'a RunReader, exclude: &[PathBuf]) -> Result<Self> {
        Self::from_chain(run, list_recorded_changes(run)?, exclude)
    }

    fn from_chain(
        run: &'a RunReader,
        last_changes: Vec<FileChange>,
        exclude: &[PathBuf],
    ) -> Result<Self> {
        let mut changes: BTreeMap<_, _> =
            last_changes.into_iter().map(|change| (change.path.clone(), change)).collect();
        let mut before_contents = BTreeMap::new();
        let mut contents = Vec::new();
        for ancestor in run.list_ancestors() {
            let (directory, _) = ancestor.map_err(Error::BrokenChain)?;
            crate::check_seal(&directory.find_recovered().unwrap_or_else(|| directory.clone()))?;
            let link = ChainLink::read(&directory)?;
            for (path, earlier_change) in &link.changes {
                if !changes.contains_key(path) {
                    contents.extend(read_content(&link.results, &earlier_change.after)?);
                    changes.insert(path.clone(), earlier_change.clone());
                }
                if let Some(change) = changes.get_mut(path)
                    && earlier_change.error.is_none()
                {
                    change.before = earlier_change.before.clone();
                    before_contents
                        .insert(path.clone(), read_content(&link.results, &change.before)?);
                }
            }
        }
        contents.extend(before_contents.into_values().flatten());
        Self::from_recorded_with_contents(run, changes.into_values().collect(), exclude, contents)
    }
}
