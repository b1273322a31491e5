//! Writes a run's commits to the host's repository, as new branches under `alibi/`.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::path::Path;

use gix::ObjectId;
use gix::bstr::{BString, ByteSlice};
use gix::lock::acquire::Fail;
use gix::refs::transaction::{PreviousValue, RefEdit};
use gix::validate::path::component;

use super::record::CommitSet;
use super::staging::StagedObjects;
use super::translate::{CommitIdMap, CommitTranslator};
use crate::files::as_path;
use crate::objects::{ObjectReader, ReadObjects, list_object_directories, open_sources};
use crate::refs::{RefSet, RefTarget};
use crate::{Error, Repository, Result, reftable};

/// A branch's name must fit one block of a reftable, and a path on any filesystem.
const MAX_BRANCH_NAME_LENGTH: usize = 1000;
const MAX_PREFIX_LENGTH: usize = 1024;
const MAX_SEARCHED_COMMIT_COUNT: usize = 20_000;

/// The options of [`import_commits`].
pub struct ImportOptions<'a> {
    /// The checkout that corresponds to the root of the sandbox's working tree.
    pub directory: &'a Path,
    /// The part of each branch's name after `alibi/`.
    pub run_name: &'a str,
    /// Replaces `run_name` if a branch from an earlier run with that name exists.
    pub run_id: &'a str,
    /// The commit id of each branch that an import set while the same run was live, by the branch's name.
    pub previous_tips: &'a BTreeMap<String, String>,
    pub dry_run: bool,
}

/// The effect of an import on one branch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BranchStatus {
    /// The branch was created, or in a dry run would be.
    Created,
    /// The branch was fast-forwarded from its previous tip, or in a dry run would be.
    Updated,
    /// The branch already points to the commit.
    Unchanged,
    /// A branch of this name points to another commit, and was not modified.
    Moved,
}

/// A branch under `alibi/` in the host's repository.
#[derive(Clone, Debug, PartialEq)]
pub struct ImportedBranch {
    /// The name without `refs/heads/`. It contains unescaped text from the sandbox.
    pub name: String,
    pub commit_id: String,
    pub status: BranchStatus,
}

/// Imports `commit_set` into the repository at `options.directory`.
///
/// Nothing is written unless every object and name is valid. The only existing refs that
/// change are those in `options.previous_tips`, and only by a fast-forward.
pub fn import_commits(
    commit_set: &CommitSet,
    options: &ImportOptions<'_>,
    commit_ids: &mut CommitIdMap,
) -> Result<Vec<ImportedBranch>> {
    let repository = open_destination(commit_set, options.directory)?;
    let directories = list_object_directories(&repository.common_directory);
    let mut sources = Vec::new();
    for directory in directories.own_directory.iter().chain(&directories.borrowed_directories) {
        sources.extend(open_sources(directory, repository.hash_kind)?);
    }
    let staged_objects = StagedObjects::new(ObjectReader::new(&sources), repository.hash_kind);
    let directory = repository.directory();
    let mut translator =
        CommitTranslator::translate_commits(commit_set, staged_objects, &directory, commit_ids)?;

    let refs = RefSet::read(&repository.common_directory)?;
    let mut branches = Vec::new();
    let mut new_refs = Vec::<(BString, _, _)>::new();
    for branch in &commit_set.branches {
        let id = translator.resolve_commit(branch.tip.0)?;
        let [ref_from_name, ref_from_id] = [options.run_name, options.run_id].map(|run| {
            let run = gix::validate::reference::name_partial_or_sanitize(run.into());
            BString::from([b"refs/heads/alibi/", &run[..], b"/", &branch.name].concat())
        });
        let is_own = |name: &BString| options.previous_tips.contains_key(&shorten_name(name));
        let is_name_reused = !is_own(&ref_from_name)
            && (refs.targets.contains_key(&ref_from_id)
                || refs.targets.contains_key(&ref_from_name)
                    && !translator.staged_objects.host.contains(&id));
        let first_name = if is_name_reused { ref_from_id } else { ref_from_name };
        let mut name = first_name.clone();
        let mut name_count = 1;
        let status = loop {
            let existing_id = refs.resolve(&name);
            let previous_tip = options.previous_tips.get(&shorten_name(&name));
            let previous_tip = previous_tip.and_then(|hex| ObjectId::from_hex(hex.as_bytes()).ok());
            match (existing_id, previous_tip) {
                _ if existing_id == Some(id) => break BranchStatus::Unchanged,
                _ if !refs.targets.contains_key(&name) => break BranchStatus::Created,
                (_, None) => break BranchStatus::Moved,
                // The user has moved the branch, and the run has no new commit.
                (_, Some(previous_tip)) if previous_tip == id => break BranchStatus::Moved,
                (Some(existing_id), Some(previous_tip))
                    if previous_tip == existing_id
                        && !is_checked_out(&repository, &name)?
                        && is_ancestor(&translator.staged_objects, existing_id, id)? =>
                {
                    break BranchStatus::Updated;
                }
                // Moving the branch would lose a commit, or change the user's checkout.
                _ => {
                    name_count += 1;
                    name = [&first_name[..], format!(".{name_count}").as_bytes()].concat().into();
                }
            }
        };
        let short_name = shorten_name(&name);
        if status == BranchStatus::Created {
            let new_names = new_refs.iter().map(|(name, ..)| name);
            check_ref_name(&name, refs.targets.keys().chain(new_names))?;
        }
        if matches!(status, BranchStatus::Created | BranchStatus::Updated) {
            let old_id = refs.resolve(&name);
            new_refs.push((name, old_id, id));
        }
        branches.push(ImportedBranch { name: short_name, commit_id: id.to_string(), status });
    }
    if !options.dry_run {
        translator.staged_objects.write_to_repository(&repository)?;
        let branch_count = new_refs.len();
        write_refs(&repository, new_refs)?;
        tracing::info!(?directory, branch_count, "commits imported");
    }
    Ok(branches)
}

/// Returns whether any worktree of `repository` has the branch `name` as its `HEAD`.
fn is_checked_out(repository: &Repository, name: &BString) -> Result<bool> {
    let worktrees = std::fs::read_dir(repository.common_directory.join("worktrees"));
    let worktree_directories = worktrees.into_iter().flatten().flatten().map(|entry| entry.path());
    for directory in worktree_directories.chain([repository.common_directory.clone()]) {
        let head = RefSet::read(&directory)?.targets.remove(b"HEAD".as_bstr());
        if head == Some(RefTarget::Symbolic(name.clone())) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Searches up to `MAX_SEARCHED_COMMIT_COUNT` commits of the history of `tip` for `ancestor`.
fn is_ancestor(objects: &StagedObjects<'_>, ancestor: ObjectId, tip: ObjectId) -> Result<bool> {
    let mut pending_ids = VecDeque::from([tip]);
    let mut visited_ids = HashSet::new();
    while let Some(id) = pending_ids.pop_front() {
        if id == ancestor {
            return Ok(true);
        } else if visited_ids.len() < MAX_SEARCHED_COMMIT_COUNT
            && visited_ids.insert(id)
            && let Some(commit) = objects.find_object(&id)?
        {
            pending_ids
                .extend(gix::objs::CommitRefIter::from_bytes(&commit.data, id.kind()).parent_ids());
        }
    }
    Ok(false)
}

fn open_destination(commit_set: &CommitSet, directory: &Path) -> Result<Repository> {
    let prefix = &commit_set.baseline.prefix;
    let repository = if prefix.is_empty() {
        Repository::open(directory)?
    } else {
        Repository::discover(directory)?
    };
    let is_valid = |name: &[u8]| component(name.as_bstr(), None, Default::default()).is_ok();
    if repository.prefix != as_path(prefix)
        && !(prefix.len() <= MAX_PREFIX_LENGTH && prefix.split_str("/").all(is_valid))
    {
        return Err(Error::InvalidRecord(format!("`{}` is not a subdirectory", prefix.as_bstr())));
    }
    if repository.hash_kind != commit_set.hash_kind() {
        let reason = format!(
            "it has {} ids, and the repository has {}",
            commit_set.hash_kind(),
            repository.hash_kind
        );
        return Err(Error::InvalidRecord(reason));
    }
    Ok(repository)
}

fn shorten_name(name: &BString) -> String {
    name.to_string().replacen("refs/heads/", "", 1)
}

fn check_ref_name<'a>(
    name: &BString,
    mut other_names: impl Iterator<Item = &'a BString>,
) -> Result<()> {
    if name.len() > MAX_BRANCH_NAME_LENGTH
        || gix::validate::reference::name(name.as_bstr()).is_err()
    {
        return Err(Error::InvalidRecord(format!("`{name}` is not a valid branch name")));
    }
    let contains = |outer: &[u8], inner: &[u8]| {
        inner.strip_prefix(outer).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
    };
    match other_names.find(|other| contains(other, name) || contains(name, other)) {
        Some(existing) => Err(Error::BranchConflict {
            name: shorten_name(name),
            existing: shorten_name(existing),
        }),
        None => Ok(()),
    }
}

/// Each of `new_refs` is a name, the id that it must have now, and its new id.
fn write_refs(
    repository: &Repository,
    new_refs: Vec<(BString, Option<ObjectId>, ObjectId)>,
) -> Result<()> {
    let directory = &repository.common_directory;
    if reftable::is_used_by(directory) {
        for (name, old_id, id) in &new_refs {
            reftable::write_ref(directory, name, *old_id, *id)?;
        }
        return Ok(());
    }
    let mut store = gix::refs::file::Store::at(directory.clone(), repository.hash_kind);
    store.write_reflog = gix::refs::store::WriteReflog::Disable;
    let mut edits = Vec::new();
    for (name, old_id, id) in new_refs {
        let name = gix::refs::FullName::try_from(name)
            .map_err(|error| Error::InvalidRecord(error.to_string()))?;
        let expected = match old_id {
            Some(old_id) => PreviousValue::MustExistAndMatch(old_id.into()),
            None => PreviousValue::MustNotExist,
        };
        edits.push(RefEdit::update(name, id, expected, ""));
    }
    let on_locked = Fail::AfterDurationWithBackoff(std::time::Duration::from_secs(1));
    store.transaction().prepare(edits, on_locked, on_locked)?.commit(None)?;
    Ok(())
}
