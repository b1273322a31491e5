//! The nodes, and lookups by path.

use std::collections::HashSet;
use std::ops::{Index, IndexMut};

use super::node::{NameHistory, NodeId, NodeKind, Position, TreeNode, TreePoint};

/// The longest path that the kernel accepts. An escaped byte takes at most five.
pub(super) const MAX_ESCAPED_PATH_BYTES: usize = 4095 * 5;
const ROOT: NodeId = NodeId(0);

pub struct FileTree {
    nodes: Vec<TreeNode>,
    /// The reasons for which the tree can differ from the sandbox's, each with its first event.
    pub(super) inaccuracies: Vec<(Position, &'static str)>,
}

/// One name of a node at a point.
#[derive(Debug)]
pub struct TreeEntry {
    /// The escaped, absolute path.
    pub path: String,
    pub node: NodeId,
    pub parent: NodeId,
    /// Whether this name in `parent` refers to the same node at the other point.
    pub is_unchanged: bool,
}

impl Default for FileTree {
    fn default() -> Self {
        let root = TreeNode {
            kind: NodeKind::Directory,
            base_path: Some("".into()),
            ..Default::default()
        };
        Self { nodes: vec![root], inaccuracies: Vec::new() }
    }
}

impl Index<NodeId> for FileTree {
    type Output = TreeNode;

    fn index(&self, node: NodeId) -> &TreeNode {
        &self.nodes[node.0]
    }
}

impl IndexMut<NodeId> for FileTree {
    fn index_mut(&mut self, node: NodeId) -> &mut TreeNode {
        &mut self.nodes[node.0]
    }
}

impl FileTree {
    pub const ROOT: NodeId = ROOT;

    pub fn inaccuracies(&self) -> &[(Position, &'static str)] {
        &self.inaccuracies
    }

    pub(super) fn add_node(&mut self, node: TreeNode) -> NodeId {
        self.nodes.push(node);
        NodeId(self.nodes.len() - 1)
    }

    /// In a directory of the base drives, a new name gets a node for the base entry that it may have.
    pub(super) fn get_or_insert_name(&mut self, directory: NodeId, name: &str) -> &mut NameHistory {
        if !self[directory].names.contains_key(name) {
            let base_path = self[directory].base_path.as_ref().map(|path| format!("{path}/{name}"));
            let base_node = base_path.map(|path| {
                self.add_node(TreeNode { base_path: Some(path.into()), ..Default::default() })
            });
            let history = NameHistory { base_node, ..Default::default() };
            self[directory].names.insert(name.into(), history);
        }
        self[directory].names.get_mut(name).expect("the name was just inserted")
    }

    /// Returns `None` if nothing is at `path`. A [`NodeKind::Base`] node need not exist either.
    pub fn find_node(&mut self, path: &str, point: TreePoint) -> Option<NodeId> {
        let mut names = path.split('/').filter(|name| !name.is_empty());
        names.try_fold(ROOT, |directory, name| {
            self.get_or_insert_name(directory, name).find_node(point)
        })
    }

    /// Returns the known entries at `point`, each directory before its descendants.
    pub fn list_entries(&self, point: TreePoint, other_point: TreePoint) -> Vec<TreeEntry> {
        let mut entries = Vec::new();
        let mut pending_directories = vec![(String::new(), ROOT)];
        // The events of an imported run can link a directory into itself.
        let mut visited_directories = HashSet::from([ROOT]);
        while let Some((directory_path, parent)) = pending_directories.pop() {
            for (name, history) in &self[parent].names {
                let Some(node) = history.find_node(point) else { continue };
                let path = format!("{directory_path}/{name}");
                if self[node].has_names()
                    && path.len() < MAX_ESCAPED_PATH_BYTES
                    && visited_directories.insert(node)
                {
                    pending_directories.push((path.clone(), node));
                }
                let is_unchanged = history.find_node(other_point) == Some(node);
                entries.push(TreeEntry { path, node, parent, is_unchanged });
            }
        }
        entries
    }

    /// Discards everything that happened after `point`, as a rewind does.
    pub fn truncate(&mut self, point: TreePoint) {
        for node in &mut self.nodes {
            node.truncate(point);
        }
    }
}
