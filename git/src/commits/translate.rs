//! Verifies a sandbox's objects, and translates them for the host: it restores secrets and tokens,
//! and grafts a subdirectory into the root tree. Other objects keep their ids.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use alibi_schemas::error::IoContext;
use alibi_secrets::{TokenMap, contains_placeholder};
use gix::ObjectId;
use gix::objs::tree::Entry;
use gix::objs::{Kind, WriteTo};

use super::record::{CommitSet, check_limit};
use super::staging::StagedObjects;
use super::verify::{check_gitmodules, is_gitmodules, parse_commit, parse_tree};
use crate::files::{as_path, read_regular_file};
use crate::objects::{GitObject, ReadObjects};
use crate::{Error, Result};

const MAX_TREE_DEPTH: usize = 256;

/// Maps commit ids in the sandbox to their ids on the host. A superproject needs the mappings of
/// its submodules.
#[derive(Default)]
pub struct CommitIdMap(HashMap<ObjectId, ObjectId>);

pub(super) struct CommitTranslator<'a> {
    pub staged_objects: StagedObjects<'a>,
    commit_set: &'a CommitSet,
    /// The checkout on the host that corresponds to the root of the sandbox's working tree.
    directory: &'a Path,
    commit_ids: &'a mut CommitIdMap,
    new_objects: HashMap<ObjectId, GitObject>,
    /// The host's original objects for each substitute or replacement.
    originals: HashMap<ObjectId, Vec<ObjectId>>,
    subtrees: HashMap<ObjectId, ObjectId>,
    translated_ids: HashMap<(ObjectId, Kind), ObjectId>,
    /// Read when the first placeholder is found.
    tokens: Option<TokenMap>,
}

impl<'a> CommitTranslator<'a> {
    /// Stages all commits of `commit_set`.
    pub fn translate_commits(
        commit_set: &'a CommitSet,
        staged_objects: StagedObjects<'a>,
        directory: &'a Path,
        commit_ids: &'a mut CommitIdMap,
    ) -> Result<Self> {
        let (new_objects, new_commit_ids) = commit_set.hash_objects()?;
        let mut originals = HashMap::<_, Vec<_>>::new();
        for [sandbox_id, host_id] in &commit_set.baseline.originals {
            originals.entry(sandbox_id.0).or_default().push(host_id.0);
        }
        let subtrees = commit_set
            .baseline
            .subtrees
            .iter()
            .map(|[root, subtree]| (root.0, subtree.0))
            .collect();
        let mut translator = Self {
            staged_objects,
            commit_set,
            directory,
            commit_ids,
            new_objects,
            originals,
            subtrees,
            translated_ids: HashMap::new(),
            tokens: None,
        };
        for id in new_commit_ids {
            translator.translate_commit(id)?;
        }
        Ok(translator)
    }

    /// Returns the host's id for a commit that has been translated, or that the host has.
    pub fn resolve_commit(&mut self, id: ObjectId) -> Result<ObjectId> {
        match self.translated_ids.get(&(id, Kind::Commit)) {
            Some(host_id) => Ok(*host_id),
            None => self.resolve_base_object(id, Kind::Commit),
        }
    }

    /// Returns the host's id for a base object, which was copied into the sandbox.
    fn resolve_base_object(&mut self, id: ObjectId, kind: Kind) -> Result<ObjectId> {
        let original = self.originals.get(&id).and_then(|originals| originals.first());
        let host_id = *original.filter(|_| !self.staged_objects.host.contains(&id)).unwrap_or(&id);
        self.staged_objects.read_object(&host_id, kind)?;
        self.translated_ids.insert((id, kind), host_id);
        Ok(host_id)
    }

    fn translate_commit(&mut self, id: ObjectId) -> Result<()> {
        let mut data = self.new_objects[&id].data.clone();
        let original = parse_commit(&id, &data)?;
        let mut commit = original.clone();
        let prefix = as_path(&self.commit_set.baseline.prefix);
        let mut parent_trees = Vec::new();
        for parent_id in &mut commit.parents {
            *parent_id = self.resolve_commit(*parent_id)?;
            let root = self.staged_objects.read_commit_tree_id(parent_id)?;
            parent_trees.push(self.staged_objects.find_subtree(root, prefix)?);
        }
        // Git reuses the id of a root tree that it has read through its replacement.
        let tree_id = *self.subtrees.get(&commit.tree).unwrap_or(&commit.tree);
        commit.tree = self.translate_object(tree_id, Kind::Tree, &parent_trees, PathBuf::new())?;
        if !prefix.is_empty() {
            commit.tree =
                self.staged_objects.graft_subtree(commit.tree, prefix, &commit.parents)?;
        }
        if commit != original {
            commit.extra_headers.retain(|(name, _)| !name.starts_with(b"gpgsig"));
            data.clear();
            commit.write_to(&mut data).with_path("encode a commit for", self.directory)?;
        }
        let host_id = self.staged_objects.add_object(Kind::Commit, data)?;
        self.translated_ids.insert((id, Kind::Commit), host_id);
        self.commit_ids.0.insert(id, host_id);
        Ok(())
    }

    /// `previous_ids` are the objects of this `kind` at `path` in the commit's parents on the host.
    fn translate_object(
        &mut self,
        id: ObjectId,
        kind: Kind,
        previous_ids: &[ObjectId],
        path: PathBuf,
    ) -> Result<ObjectId> {
        // Two files can have one substitute, and a partial clone need not have an unchanged file.
        let originals = self.originals.get(&id).map_or(&[][..], Vec::as_slice);
        if let Some(previous_id) = previous_ids
            .iter()
            .find(|previous_id| **previous_id == id || originals.contains(previous_id))
        {
            return Ok(*previous_id);
        }
        if let Some(host_id) = self.translated_ids.get(&(id, kind)) {
            return Ok(*host_id);
        }
        let host_id = match self.new_objects.get(&id).filter(|object| object.kind == kind) {
            None => return self.resolve_base_object(id, kind),
            Some(object) if kind == Kind::Blob => {
                self.translate_blob(object.data.clone(), &path)?
            }
            Some(object) => {
                check_limit(path.iter().count(), MAX_TREE_DEPTH, "nested directories")?;
                let mut tree = parse_tree(&id, &object.data)?;
                let previous_entries = self.index_entries(previous_ids)?;
                for entry in &mut tree.entries {
                    let previous =
                        previous_entries.get(&entry.filename).map_or(&[][..], Vec::as_slice);
                    entry.oid = self.translate_entry(entry, previous, &path)?;
                }
                self.staged_objects.add_tree(tree)?
            }
        };
        self.translated_ids.insert((id, kind), host_id);
        Ok(host_id)
    }

    fn index_entries(
        &self,
        tree_ids: &[ObjectId],
    ) -> Result<HashMap<gix::bstr::BString, Vec<Entry>>> {
        let mut entries = HashMap::<_, Vec<_>>::new();
        for id in tree_ids {
            for entry in self.staged_objects.read_tree(id)?.entries {
                entries.entry(entry.filename.clone()).or_default().push(entry);
            }
        }
        Ok(entries)
    }

    fn translate_entry(
        &mut self,
        entry: &Entry,
        previous: &[Entry],
        directory: &Path,
    ) -> Result<ObjectId> {
        if entry.mode.is_commit() {
            return Ok(*self.commit_ids.0.get(&entry.oid).unwrap_or(&entry.oid));
        }
        let kind = if entry.mode.is_tree() { Kind::Tree } else { Kind::Blob };
        let previous_ids: Vec<_> = previous
            .iter()
            .filter(|previous| {
                !previous.mode.is_commit() && previous.mode.is_tree() == entry.mode.is_tree()
            })
            .map(|previous| previous.oid)
            .collect();
        let path = directory.join(as_path(&entry.filename));
        let id = self.translate_object(entry.oid, kind, &previous_ids, path)?;
        if is_gitmodules(&entry.filename) && !previous_ids.contains(&id) {
            check_gitmodules(id, &self.staged_objects.read_object(&id, Kind::Blob)?.data)?;
        }
        Ok(id)
    }

    fn translate_blob(&mut self, mut data: Vec<u8>, path: &Path) -> Result<ObjectId> {
        if contains_placeholder(&data) {
            let tokens = self.tokens.take().map_or_else(|| self.read_tokens(), Ok::<_, Error>)?;
            data = self.tokens.insert(tokens).restore_tokens(&data).into_owned();
        }
        // A token that was never committed is restored only in the file that contained it.
        let file = self.directory.join(path);
        if contains_placeholder(&data)
            && file.canonicalize().is_ok_and(|resolved_path| resolved_path == file)
        {
            let mut tokens = TokenMap::default();
            tokens.add_tokens(&read_regular_file(&file)?.unwrap_or_default());
            data = tokens.restore_tokens(&data).into_owned();
        }
        self.staged_objects.add_object(Kind::Blob, data)
    }

    fn read_tokens(&self) -> Result<TokenMap> {
        let mut tokens = TokenMap::default();
        for id in &self.commit_set.baseline.token_sources {
            if let Some(blob) = self.staged_objects.host.find_object(&id.0)? {
                tokens.add_tokens(&blob.data);
            }
        }
        Ok(tokens)
    }
}
