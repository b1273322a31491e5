//! Inserts the tree of a commit that was created in a subdirectory into the repository's root tree.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;

use gix::ObjectId;
use gix::objs::Tree;
use gix::objs::tree::{Entry, EntryKind};

use super::staging::StagedObjects;
use crate::objects::ReadObjects;
use crate::{Error, Result};

impl StagedObjects<'_> {
    /// Returns the root tree for a commit with `parent_ids` and with `subtree` at `prefix`. All
    /// other entries come from its parent, or from a merge of its parents.
    pub(super) fn graft_subtree(
        &mut self,
        subtree: ObjectId,
        prefix: &Path,
        parent_ids: &[ObjectId],
    ) -> Result<ObjectId> {
        let names: Vec<_> = prefix.iter().collect();
        let mut root = self.graft_onto_commit(parent_ids.first().copied(), &names, subtree)?;
        for parent_id in parent_ids.iter().skip(1) {
            let their_tree = self.graft_onto_commit(Some(*parent_id), &names, subtree)?;
            if their_tree != root {
                let mut graph = gix::revwalk::Graph::new(&*self, None);
                let bases =
                    gix::revision::plumbing::merge_base(parent_ids[0], &[*parent_id], &mut graph)?;
                drop(graph);
                let base =
                    self.graft_onto_commit(bases.map(|bases| *bases.first()), &names, subtree)?;
                root = self.merge_trees([base, root, their_tree], Path::new(""))?;
            }
        }
        Ok(root)
    }

    fn graft_onto_commit(
        &mut self,
        commit_id: Option<ObjectId>,
        names: &[&OsStr],
        subtree: ObjectId,
    ) -> Result<ObjectId> {
        let root = commit_id.map(|id| self.read_commit_tree_id(&id)).transpose()?;
        self.replace_subtree(root.unwrap_or(subtree.kind().empty_tree()), names, subtree)
    }

    fn replace_subtree(
        &mut self,
        root: ObjectId,
        names: &[&OsStr],
        subtree: ObjectId,
    ) -> Result<ObjectId> {
        let Some((name, rest)) = names.split_first() else { return Ok(subtree) };
        let child = self.find_subtree(root, name.as_ref())?;
        let new_child = self.replace_subtree(child, rest, subtree)?;
        let filename = gix::bstr::BString::from(name.as_encoded_bytes());
        let mut tree = self.read_tree(&root)?;
        if new_child != child {
            tree.entries.retain(|entry| entry.filename != filename);
            if !new_child.is_empty_tree() {
                tree.entries.push(Entry { mode: EntryKind::Tree.into(), filename, oid: new_child });
            }
        }
        self.add_tree(tree)
    }

    /// Merges file by file. `ids` are the base, ours and theirs.
    fn merge_trees(&mut self, ids: [ObjectId; 3], directory: &Path) -> Result<ObjectId> {
        let trees = [self.read_tree(&ids[0])?, self.read_tree(&ids[1])?, self.read_tree(&ids[2])?];
        let names: BTreeSet<_> =
            trees.iter().flat_map(|tree| &tree.entries).map(|entry| &entry.filename).collect();
        let mut merged_tree = Tree::empty();
        for name in names {
            let entries = trees
                .each_ref()
                .map(|tree| tree.entries.iter().find(|entry| entry.filename == *name));
            let [base, our_entry, their_entry] = entries;
            let path = directory.join(crate::files::as_path(name));
            if our_entry == their_entry || base == their_entry {
                merged_tree.entries.extend(our_entry.cloned());
            } else if base == our_entry {
                merged_tree.entries.extend(their_entry.cloned());
            } else if entries.iter().flatten().all(|entry| entry.mode.is_tree()) {
                let empty_tree = ids[0].kind().empty_tree();
                let oid = self.merge_trees(
                    entries.map(|entry| entry.map_or(empty_tree, |entry| entry.oid)),
                    &path,
                )?;
                if !oid.is_empty_tree() {
                    merged_tree.entries.push(Entry {
                        mode: EntryKind::Tree.into(),
                        filename: name.clone(),
                        oid,
                    });
                }
            } else {
                return Err(Error::HiddenConflict(path.display().to_string()));
            }
        }
        self.add_tree(merged_tree)
    }
}
