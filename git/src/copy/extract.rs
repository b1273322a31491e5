//! Packs the part of a larger object store that belongs to a checkout: the objects that it borrows
//! from its alternates, or the history of a subdirectory.

use std::collections::{BTreeSet, BinaryHeap};
use std::path::{Path, PathBuf};

use gix::ObjectId;
use gix::hashtable::HashSet;
use gix::objs::{CommitRefIter, Kind};

use super::cache::{HistoryCache, hash_ids, read_id_pairs, read_ids, write_ids};
use super::scan::scan_source;
use crate::files::{as_bstr, as_path};
use crate::objects::{GitObject, ObjectReader, ObjectSource, ReadObjects};
use crate::pack::{PACK_FILE, PackWriter};
use crate::refs::RefSet;
use crate::{Error, Repository, Result};

/// The number of commits copied for a subdirectory from `HEAD`, and again from the other refs. Git
/// reads a replacement ref for each at every start.
const MAX_SUBDIRECTORY_COMMIT_COUNT: usize = 5000;

pub(super) struct ObjectExtractor<'a> {
    pub repository: &'a Repository,
    /// Reads the repository's own objects and the borrowed ones.
    pub reader: &'a ObjectReader<'a>,
    pub own_sources: &'a [ObjectSource],
    pub refs: &'a RefSet,
    pub cache: &'a dyn HistoryCache,
}

pub(super) struct SubdirectoryHistory {
    pub source: ObjectSource,
    /// Each commit's root tree, and the subdirectory's tree in it.
    pub subtrees: Vec<[ObjectId; 2]>,
    /// The commits whose parents are absent.
    pub shallow_ids: Vec<ObjectId>,
}

impl ObjectExtractor<'_> {
    fn is_own(&self, id: &ObjectId) -> bool {
        self.own_sources.iter().any(|source| source.contains(id))
    }

    /// Adds `pending_ids` and all that it refers to, except for absent objects and those that are
    /// excluded.
    fn add_reachable(
        &self,
        mut pending_ids: Vec<(ObjectId, Option<Kind>)>,
        is_excluded: impl Fn(&ObjectId) -> bool,
        selected_ids: &mut HashSet<ObjectId>,
    ) -> Result<()> {
        while let Some((id, kind)) = pending_ids.pop() {
            if !selected_ids.contains(&id) && !is_excluded(&id) {
                selected_ids.insert(id);
                if kind != Some(Kind::Blob)
                    && let Some(object) = self.reader.find_object(&id)?
                {
                    pending_ids.extend(object.list_references(&id));
                }
            }
        }
        Ok(())
    }

    fn write_pack(&self, directory: &Path, selected_ids: &HashSet<ObjectId>) -> Result<()> {
        let mut pack = PackWriter::create(directory, self.repository.hash_kind)?;
        let empty_tree_id = self.repository.hash_kind.empty_tree();
        if selected_ids.contains(&empty_tree_id) {
            pack.add_object(empty_tree_id, &GitObject { kind: Kind::Tree, data: Vec::new() })?;
        }
        for source in self.reader.sources() {
            pack.add_source(source, |id| selected_ids.contains(id))?;
        }
        pack.finish()
    }

    fn open_pack(&self, directory: &Path) -> Result<ObjectSource> {
        ObjectSource::open_pack(&directory.join(PACK_FILE), self.repository.hash_kind)
    }

    /// Returns whether the checkout is a clone of the repository that it borrows from: its index
    /// must have half of the paths of the newest borrowed ancestor of `HEAD`. An archive that names
    /// another project's object directory would have to know one of its commit ids, and its file
    /// names.
    pub fn is_clone_of_borrowed(&self, index: &gix::index::State) -> Result<bool> {
        let mut next_id = self.refs.resolve(b"HEAD");
        // Loose objects are not verified, so their parents can form a cycle.
        let mut visited_ids = BTreeSet::new();
        while let Some(id) = next_id.filter(|id| self.is_own(id)) {
            let commit = self.reader.read_object(&id, Kind::Commit)?;
            let parent_id = CommitRefIter::from_bytes(&commit.data, id.kind()).parent_ids().next();
            next_id = parent_id.filter(|_| visited_ids.insert(id));
        }
        let Some(id) = next_id.filter(|id| self.reader.contains(id)) else { return Ok(false) };
        // The repository's own objects could be forged as the trees of that commit.
        let all_sources = self.reader.sources().iter().copied();
        let reader = ObjectReader::new(all_sources.skip(self.own_sources.len()));
        let mut pending_trees = vec![(reader.read_commit_tree_id(&id)?, PathBuf::new())];
        let mut file_count = 0;
        let mut match_count = 0;
        while let Some((tree_id, directory)) = pending_trees.pop() {
            for entry in reader.read_tree(&tree_id)?.entries {
                let path = directory.join(as_path(&entry.filename));
                // A sparse index lists a directory with a trailing slash.
                let index_path = if entry.mode.is_tree() { path.join("") } else { path.clone() };
                let is_listed = index.entry_index_by_path(as_bstr(&index_path)).is_ok();
                if entry.mode.is_tree() && !is_listed {
                    pending_trees.push((entry.oid, path));
                } else {
                    file_count += 1;
                    match_count += usize::from(is_listed);
                }
            }
        }
        Ok(2 * match_count >= file_count)
    }

    /// Returns the commits and tags that the refs, reflogs and own objects refer to and that are
    /// borrowed, and then the other such objects.
    pub fn list_borrowed_roots(
        &self,
        index: &gix::index::State,
        secret_paths: &BTreeSet<PathBuf>,
    ) -> Result<[BTreeSet<ObjectId>; 2]> {
        let hash_kind = self.repository.hash_kind;
        let log_entries = self.refs.logs.keys().flat_map(|name| self.refs.list_log_entries(name));
        let mut ids: BTreeSet<_> = log_entries.flat_map(|log| [log.old_id, log.new_id]).collect();
        ids.extend(self.refs.list_direct().map(|(_, id)| id));
        for source in self.own_sources {
            let scan = scan_source(source, self.reader, secret_paths, hash_kind, self.cache)?;
            ids.extend(scan.external_ids);
        }
        ids.retain(|id| id.kind() == hash_kind && !self.is_own(id) && self.reader.contains(id));
        let mut history_ids = BTreeSet::new();
        for id in &ids {
            let kind = self.reader.find_object(id)?.map(|object| object.kind);
            if matches!(kind, Some(Kind::Commit | Kind::Tag)) {
                history_ids.insert(*id);
            }
        }
        ids.extend(list_index_ids(index).filter(|id| !self.is_own(id)));
        Ok([history_ids, ids])
    }

    /// Returns packs of all that is reachable from `roots`. A new commit in the checkout changes
    /// only the second set, so the large first pack stays cached.
    pub fn extract_borrowed_objects(
        &self,
        roots: [BTreeSet<ObjectId>; 2],
    ) -> Result<Vec<ObjectSource>> {
        let mut packs = Vec::<ObjectSource>::new();
        let mut version = String::new();
        for (pack_index, mut ids) in roots.into_iter().enumerate() {
            let is_packed = |id: &ObjectId| packs.iter().any(|pack| pack.contains(id));
            ids.retain(|id| !is_packed(id));
            version.push_str(&hash_ids(&ids).to_hex());
            let name = format!("borrowed {pack_index} {:?}", self.repository.git_directory);
            let directory = self.cache.get_or_create(&name, &version, &mut |directory| {
                let mut selected_ids = HashSet::default();
                let pending_ids = ids.iter().map(|id| (*id, None)).collect();
                self.add_reachable(pending_ids, is_packed, &mut selected_ids)?;
                self.write_pack(directory, &selected_ids)
            })?;
            packs.push(self.open_pack(&directory)?);
        }
        Ok(packs)
    }

    /// Adds the newest commits that are reachable from `tips` to `commits`.
    fn add_newest_commits(&self, tips: &[ObjectId], commits: &mut HashSet<ObjectId>) -> Result<()> {
        let limit = commits.len() + MAX_SUBDIRECTORY_COMMIT_COUNT;
        let mut pending_ids = tips.to_vec();
        let mut queued_ids = commits.clone();
        let mut queue = BinaryHeap::new();
        while commits.len() < limit {
            for id in std::mem::take(&mut pending_ids) {
                if queued_ids.insert(id)
                    && let Some(object) = self.reader.find_object(&id)?
                    && object.kind == Kind::Commit
                {
                    let commit = CommitRefIter::from_bytes(&object.data, id.kind());
                    let seconds = commit.committer().map_or(0, |committer| committer.seconds());
                    queue.push((seconds, id, commit.parent_ids().collect::<Vec<_>>()));
                }
            }
            let Some((_, id, parent_ids)) = queue.pop() else { break };
            commits.insert(id);
            pending_ids = parent_ids;
        }
        Ok(())
    }

    /// Returns `id`, and the object that each tag from there on points to.
    fn list_tag_chain(&self, id: ObjectId) -> Result<Vec<ObjectId>> {
        let mut chain = vec![id];
        while let Some(id) = chain.last().copied()
            && let Some(tag) = self.reader.find_object(&id)?.filter(|tag| tag.kind == Kind::Tag)
            && let Some((target, _)) = tag.list_references(&id).pop()
            && !chain.contains(&target)
        {
            chain.push(target);
        }
        Ok(chain)
    }

    /// `index` has only the subdirectory's entries.
    pub fn extract_subdirectory(&self, index: &gix::index::State) -> Result<SubdirectoryHistory> {
        let hash_kind = self.repository.hash_kind;
        let head = Vec::from_iter(self.refs.resolve(b"HEAD"));
        let stashes = self.refs.list_log_entries(b"refs/stash").map(|entry| entry.new_id);
        let tips: BTreeSet<_> = self.refs.list_direct().map(|(_, id)| id).chain(stashes).collect();
        // A partial clone may have fetched some of `index_ids` since the previous run.
        let index_ids: Vec<_> =
            list_index_ids(index).filter(|id| self.reader.contains(id)).collect();
        let name = format!("subdirectory {:?}", self.repository.directory());
        let version = hash_ids(head.iter().chain(&tips).chain(&index_ids)).to_hex();
        let directory = self.cache.get_or_create(&name, &version, &mut |directory| {
            let chains = tips.iter().map(|id| self.list_tag_chain(*id));
            let chains = chains.collect::<Result<Vec<_>>>()?;
            let peeled_tips: Vec<_> =
                chains.iter().flat_map(|chain| chain.last()).copied().collect();
            let mut commits = HashSet::default();
            self.add_newest_commits(&head, &mut commits)?;
            self.add_newest_commits(&peeled_tips, &mut commits)?;

            let mut outer_ids = commits.clone();
            let mut subtrees = BTreeSet::new();
            let mut shallow_ids = BTreeSet::new();
            for id in &commits {
                for (reference, kind) in
                    self.reader.read_object(id, Kind::Commit)?.list_references(id)
                {
                    if kind == Some(Kind::Commit) && !commits.contains(&reference) {
                        shallow_ids.insert(*id);
                    } else if kind == Some(Kind::Tree) {
                        let trees =
                            match self.reader.list_trees_to(reference, &self.repository.prefix) {
                                // A clone with `--filter=tree:0` lacks the trees of most commits.
                                Err(Error::MissingObject(_)) => continue,
                                trees => trees?,
                            };
                        if let Some(subtree) = trees.last() {
                            subtrees.insert([reference, *subtree]);
                        }
                        outer_ids.extend(trees);
                    }
                }
            }
            let is_included = |chain: &&Vec<_>| chain.last().is_some_and(|id| commits.contains(id));
            outer_ids.extend(chains.iter().filter(is_included).flatten());

            let mut selected_ids = HashSet::default();
            let inner_ids = subtrees.iter().map(|[_, subtree]| subtree).chain(&index_ids);
            self.add_reachable(
                inner_ids.map(|id| (*id, None)).collect(),
                |_| false,
                &mut selected_ids,
            )?;
            // When a project is moved into the subdirectory, its last root tree becomes a subtree.
            subtrees.retain(|[root, _]| !selected_ids.contains(root) && !root.is_empty_tree());
            selected_ids.extend(outer_ids);
            write_ids(&directory.join("subtrees"), subtrees.into_iter().flatten())?;
            write_ids(&directory.join("shallow"), shallow_ids)?;
            self.write_pack(directory, &selected_ids)
        })?;
        Ok(SubdirectoryHistory {
            source: self.open_pack(&directory)?,
            subtrees: read_id_pairs(&directory.join("subtrees"), hash_kind)?,
            shallow_ids: read_ids(&directory.join("shallow"), hash_kind)?,
        })
    }
}

fn list_index_ids(index: &gix::index::State) -> impl Iterator<Item = ObjectId> {
    index.entries().iter().filter(|entry| !entry.mode.is_submodule()).map(|entry| entry.id)
}
