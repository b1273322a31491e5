//! Reads the new commits out of a copy of a sandbox's git directory. All of its content is
//! untrusted.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::Path;

use gix::ObjectId;
use gix::bstr::{BString, ByteSlice};
use gix::objs::Kind;

use super::record::{
    CommitBaseline, CommitSet, MAX_BRANCH_COUNT, MAX_OBJECT_BYTES, MAX_OBJECT_COUNT, StoredBranch,
    StoredId, StoredObject, check_limit,
};
use crate::files::as_bstr;
use crate::objects::{GitObject, ObjectReader, ObjectSource, ReadObjects, open_sources};
use crate::refs::{RefSet, RefTarget};
use crate::{Error, Result};

/// Returns whether [`collect_commits`] reads the file or directory at `path` in a git directory.
pub fn is_collected_path(path: &Path) -> bool {
    let names: Vec<_> = path.iter().map(|name| name.as_encoded_bytes()).collect();
    let names = match &names[..] {
        [b"worktrees"] | [b"worktrees", _] => return true,
        [b"worktrees", _, rest @ ..] => rest,
        names => names,
    };
    match names {
        [b"objects", b"pack", name] => name.ends_with(b".pack") || name.ends_with(b".idx"),
        [b"objects", name] | [b"objects", name, _] => name.len() == 2 || *name == b"pack",
        [b"HEAD" | b"logs" | b"objects" | b"packed-refs"] | [b"refs" | b"reftable", ..] => true,
        [b"logs", b"HEAD" | b"refs"] | [b"logs", b"refs", b"stash"] => true,
        _ => false,
    }
}

/// A commit from which a branch may be made.
struct CommitTip {
    name: BString,
    id: ObjectId,
    /// Whether the tip is a branch in the sandbox. Any other tip is needed only if no earlier one
    /// has its commit.
    is_branch: bool,
}

fn list_tips(refs: &RefSet, worktrees: &[(BString, RefSet)]) -> Vec<CommitTip> {
    let mut tips = Vec::new();
    let mut add_tip = |name: &[&[u8]], id, is_branch| {
        tips.push(CommitTip { name: name.concat().into(), id, is_branch });
    };
    for (name, id) in refs.list_direct() {
        if let Some(branch) = name.strip_prefix(b"refs/heads/") {
            add_tip(&[branch], id, true);
        }
    }
    let heads = || [refs].into_iter().chain(worktrees.iter().map(|(_, refs)| refs));
    if let Some(RefTarget::Object(id)) = refs.targets.get(b"HEAD".as_bstr()) {
        add_tip(&[b"detached"], *id, false);
    }
    for (name, worktree_refs) in worktrees {
        if let Some(RefTarget::Object(id)) = worktree_refs.targets.get(b"HEAD".as_bstr()) {
            add_tip(&[b"worktree-", name], *id, false);
        }
    }
    let stash_ids: Vec<_> =
        refs.list_log_entries(b"refs/stash").map(|entry| entry.new_id).collect();
    for (index, id) in stash_ids.into_iter().rev().enumerate() {
        add_tip(&[format!("stash-{index}").as_bytes()], id, false);
    }
    for (name, id) in refs.list_direct() {
        let skipped_prefixes = ["refs/heads/", "refs/prefetch/", "refs/remotes/", "refs/replace/"];
        if let Some(name) = name
            .strip_prefix(b"refs/")
            .filter(|_| !skipped_prefixes.iter().any(|prefix| name.starts_with_str(prefix)))
        {
            add_tip(&[name], id, false);
        }
    }
    // Collect the commits of a detached HEAD, or of a branch that was deleted later.
    for head_refs in heads() {
        let entries: Vec<_> = head_refs.list_log_entries(b"HEAD").collect();
        for entry in entries.iter().rev() {
            if let Some(rest) = entry.message.strip_prefix(b"checkout: moving from ")
                && let Some((origin, _)) = rest.split_once_str(" ")
                && !refs.targets.contains_key([b"refs/heads/", origin].concat().as_bstr())
            {
                let name = format!("detached-{}", entry.old_id.to_hex_with_len(8));
                add_tip(&[name.as_bytes()], entry.old_id, false);
            }
        }
    }
    tips
}

/// Returns whether the repository was cloned in the sandbox, and nothing was committed in it.
fn is_unchanged_clone(refs: &RefSet, worktrees: &[(BString, RefSet)]) -> bool {
    let messages: Vec<_> = refs.list_log_entries(b"HEAD").map(|entry| entry.message).collect();
    let is_ref_move = |message: &&[u8]| {
        message.starts_with(b"checkout: ") || message.ends_with(b": Fast-forward")
    };
    worktrees.is_empty()
        && messages.split_first().is_some_and(|(first, rest)| {
            first.starts_with(b"clone: ") && rest.iter().all(is_ref_move)
        })
}

struct CommitWalker<'a> {
    reader: ObjectReader<'a>,
    is_base_object: &'a dyn Fn(&ObjectId) -> bool,
    /// Every id that the walk has reached, whether or not its object is new.
    visited_ids: HashSet<ObjectId>,
    objects: Vec<StoredObject>,
    byte_count: usize,
    /// Includes what is read only to determine that a ref has no new commit.
    read_byte_count: usize,
}

enum WalkStep {
    Visit(ObjectId),
    Store(GitObject),
}

impl CommitWalker<'_> {
    /// Returns `None` for a base object, which was copied from the host, or for an absent one. The
    /// import checks that the host has it.
    fn read_new_object(&mut self, id: &ObjectId) -> Result<Option<GitObject>> {
        if (self.is_base_object)(id) {
            return Ok(None);
        }
        if let Some(ObjectSource::Loose { store, .. }) =
            self.reader.sources().iter().find(|source| source.contains(id))
            && let Some((size, _)) = store.try_header(id)?
        {
            check_limit(size as usize, MAX_OBJECT_BYTES, "bytes")?;
        }
        let Some(object) = self.reader.find_object(id)? else { return Ok(None) };
        self.read_byte_count += object.data.len();
        check_limit(self.read_byte_count, 4 * MAX_OBJECT_BYTES, "bytes read")?;
        if object.compute_id(id.kind())? != *id {
            let reason = "its content does not match its id".into();
            return Err(Error::InvalidObject { id: *id, reason });
        }
        Ok(Some(object))
    }

    /// Returns the new commit that `id` is, or that it tags.
    fn peel_to_new_commit(&mut self, mut id: ObjectId) -> Result<Option<ObjectId>> {
        const MAX_TAG_DEPTH: usize = 8;
        for _ in 0..MAX_TAG_DEPTH {
            let Some(object) = self.read_new_object(&id)? else { break };
            match (object.kind, object.list_references(&id).pop()) {
                (Kind::Commit, _) => return Ok(Some(id)),
                (Kind::Tag, Some((target, _))) => id = target,
                _ => break,
            }
        }
        Ok(None)
    }

    /// Returns the new commits among `pending_ids` and their ancestors.
    fn list_new_ancestors(&mut self, mut pending_ids: Vec<ObjectId>) -> Result<HashSet<ObjectId>> {
        let mut ancestors = HashSet::new();
        while let Some(id) = pending_ids.pop().filter(|_| ancestors.len() < MAX_OBJECT_COUNT) {
            if ancestors.insert(id)
                && let Some(object) = self.read_new_object(&id)?
            {
                let references = object.list_references(&id).into_iter();
                pending_ids.extend(
                    references.filter(|(_, kind)| *kind == Some(Kind::Commit)).map(|(id, _)| id),
                );
            }
        }
        Ok(ancestors)
    }

    /// Stores each new object that is reachable from `tip`, after those that it refers to.
    fn add_reachable(&mut self, tip: ObjectId) -> Result<()> {
        let mut steps = vec![WalkStep::Visit(tip)];
        while let Some(step) = steps.pop() {
            match step {
                WalkStep::Store(GitObject { kind, data }) => {
                    self.objects.push(StoredObject { kind: kind.to_string(), data: data.into() });
                    check_limit(self.objects.len(), MAX_OBJECT_COUNT, "objects")?;
                }
                WalkStep::Visit(id) if self.visited_ids.insert(id) => {
                    let Some(object) = self.read_new_object(&id)? else { continue };
                    self.byte_count += object.data.len();
                    check_limit(self.byte_count, MAX_OBJECT_BYTES, "bytes")?;
                    let references = object.list_references(&id);
                    steps.push(WalkStep::Store(object));
                    steps.extend(references.into_iter().map(|(id, _)| WalkStep::Visit(id)));
                }
                WalkStep::Visit(_) => {}
            }
        }
        Ok(())
    }
}

/// Returns `name`, changed if necessary so that it does not conflict with any of `used_names`.
fn make_unique_name(name: &BString, used_names: &BTreeSet<BString>) -> BString {
    let has_conflict = |name: &BString| {
        let as_directory = BString::from([name, &b"/"[..]].concat());
        let mut ancestors = name.find_iter("/").map(|end| name[..end].as_bstr());
        used_names.contains(name)
            || ancestors.any(|ancestor| used_names.contains(ancestor))
            || used_names.iter().any(|used_name| used_name.starts_with(&as_directory))
    };
    let name = gix::validate::reference::name_partial_or_sanitize(name.as_bstr());
    let flattened_name = name.replace("/", "-").as_bstr().to_string();
    let numbered_names = (2..).map(|number| BString::from(format!("{flattened_name}-{number}")));
    [name.clone()]
        .into_iter()
        .chain(numbered_names)
        .find(|name| !has_conflict(name))
        .unwrap_or(name)
}

/// Returns the commits that are reachable in `git_directory` and were not copied from the host.
///
/// `git_directory` needs only the files for which [`is_collected_path`] is true, without the base
/// objects, which were copied from the host. Those are `base_loose_ids`, in hex, and the ones in
/// `base_pack_indexes`.
pub fn collect_commits(
    git_directory: &Path,
    baseline: CommitBaseline,
    base_loose_ids: &HashSet<Vec<u8>>,
    base_pack_indexes: Vec<Vec<u8>>,
) -> Result<Option<CommitSet>> {
    let refs = RefSet::read(git_directory)?;
    let mut worktrees = Vec::new();
    for entry in fs::read_dir(git_directory.join("worktrees")).into_iter().flatten().flatten() {
        worktrees
            .push((as_bstr(entry.file_name().as_ref()).to_owned(), RefSet::read(&entry.path())?));
    }
    worktrees.sort_by(|(left, _), (right, _)| left.cmp(right));
    let mut tips = list_tips(&refs, &worktrees);
    let Some(hash_kind) = tips.first().map(|tip| tip.id.kind()) else { return Ok(None) };
    tips.retain(|tip| tip.id.kind() == hash_kind);
    let is_new_repository = base_loose_ids.is_empty() && base_pack_indexes.is_empty();
    if is_new_repository && is_unchanged_clone(&refs, &worktrees) {
        return Ok(None);
    }

    let base_indexes = base_pack_indexes
        .into_iter()
        .map(|bytes| gix_pack::index::File::from_data(bytes, "base.idx".into(), hash_kind))
        .collect::<gix::Result<Vec<_>>>()?;
    let is_base_object = |id: &ObjectId| {
        base_indexes.iter().any(|index| index.lookup(id).is_some())
            || base_loose_ids.contains(id.to_string().as_bytes())
    };
    let sources: Vec<_> = open_sources(&git_directory.join("objects"), hash_kind)?
        .into_iter()
        .map(|source| source.with_size_limit(MAX_OBJECT_BYTES as u64))
        .collect();
    let mut walker = CommitWalker {
        reader: ObjectReader::new(&sources),
        is_base_object: &is_base_object,
        visited_ids: HashSet::new(),
        objects: Vec::new(),
        byte_count: 0,
        read_byte_count: 0,
    };
    // A fetched commit is collected only if it is an ancestor of a commit created in the sandbox.
    let remote_refs = refs.list_direct().filter(|(name, _)| name.starts_with(b"refs/remotes/"));
    let fetched_ids = walker.list_new_ancestors(remote_refs.map(|(_, id)| id).collect())?;
    let mut branches = Vec::new();
    let mut used_names = BTreeSet::new();
    for tip in tips {
        if let Some(id) = walker.peel_to_new_commit(tip.id)?
            && (tip.is_branch || !walker.visited_ids.contains(&id) && !fetched_ids.contains(&id))
        {
            walker.add_reachable(id)?;
            let name = make_unique_name(&tip.name, &used_names);
            branches.push(StoredBranch { name: name.to_vec(), tip: StoredId(id) });
            used_names.insert(name);
            check_limit(branches.len(), MAX_BRANCH_COUNT, "branches")?;
        }
    }

    let mut baseline = baseline;
    baseline.originals.retain(|[id, _]| walker.visited_ids.contains(&id.0));
    baseline.subtrees.retain(|[id, _]| walker.visited_ids.contains(&id.0));
    Ok((!branches.is_empty()).then_some(CommitSet { branches, objects: walker.objects, baseline }))
}
