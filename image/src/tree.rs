//! An in-memory filesystem. Paths and symlinks resolve within it, as they would after `chroot`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::mem;
use std::path::{Component, Path, PathBuf};

use alibi_assets::Image;
use alibi_assets::erofs::{DriveContent, DriveEntry};

use crate::error::ImageBuildError;
use crate::layer_entry::LayerEntry;
use crate::limits::{LimitTracker, MAX_NAME_BYTES, MAX_PATH_BYTES};

/// Linux's limit on the symlinks in one path lookup.
const MAX_SYMLINK_COUNT: u32 = 40;
const ROOT_NODE: NodeId = NodeId(0);

#[derive(Clone, Copy)]
pub struct NodeId(usize);

pub struct FileTree {
    /// Nodes are never removed. A hard link is a second directory entry for the same node.
    nodes: Vec<TreeNode>,
    pub limits: LimitTracker,
}

struct TreeNode {
    /// `None` for a special file. The entry's `path` is empty until `into_drive_entries` sets it.
    entry: Option<DriveEntry>,
    children: BTreeMap<OsString, NodeId>,
    /// The parent node. Valid only for a directory, which cannot be hard-linked.
    parent: NodeId,
    /// The length of the node's path. Valid only for a directory.
    path_length: usize,
}

/// The state of one path lookup.
struct PathLookup<'a> {
    creates_directories: bool,
    remaining_symlink_count: u32,
    /// The path to name in errors.
    entry_path: &'a Path,
}

impl<'a> PathLookup<'a> {
    fn new(entry_path: &'a Path, creates_directories: bool) -> Self {
        Self { creates_directories, remaining_symlink_count: MAX_SYMLINK_COUNT, entry_path }
    }
}

fn make_default_directory() -> DriveEntry {
    DriveEntry::new("", DriveContent::Directory, 0o755)
}

impl FileTree {
    pub fn new() -> Self {
        let root = TreeNode {
            entry: Some(make_default_directory()),
            children: BTreeMap::new(),
            parent: ROOT_NODE,
            path_length: 0,
        };
        Self { nodes: vec![root], limits: LimitTracker::default() }
    }

    /// Replaces any existing entry at the path. A directory that replaces a directory keeps its
    /// children.
    pub fn add_entry(&mut self, entry: LayerEntry) -> Result<(), ImageBuildError> {
        let (path, entry) = match entry {
            LayerEntry::Supported(mut entry) => (mem::take(&mut entry.path), Some(entry)),
            LayerEntry::Special(path) => (path, None),
        };
        let make_error = |reason| ImageBuildError::from_invalid_entry(&path, reason);
        let content = entry.as_ref().map(|entry| &entry.content);
        let is_directory = matches!(content, Some(DriveContent::Directory));
        let (Some(parent_path), Some(name)) = (path.parent(), path.file_name()) else {
            return is_directory.ok_or_else(|| make_error("would replace the image root"));
        };
        let parent = self
            .walk_path(ROOT_NODE, parent_path, &mut PathLookup::new(&path, true))?
            .filter(|node| self.is_directory(*node))
            .ok_or_else(|| make_error("has a parent that is not a directory"))?;

        let node = match (content, self.find_child(parent, name)) {
            (Some(DriveContent::HardLink(target)), _) => self
                .resolve_path_no_follow(target)?
                .filter(|node| !self.is_directory(*node))
                .ok_or_else(|| {
                    make_error("is a hard link whose target is not a file in the image")
                })?,
            (_, Some(existing)) if is_directory && self.is_directory(existing) => {
                self.nodes[existing.0].entry = entry;
                existing
            }
            _ => self.create_node(parent, name, entry),
        };
        self.link_node(parent, name, node, &path)
    }

    /// Resolves `path`, following every symlink.
    pub fn resolve_path(&mut self, path: &Path) -> Result<Option<NodeId>, ImageBuildError> {
        self.walk_path(ROOT_NODE, path, &mut PathLookup::new(path, false))
    }

    /// Resolves `path`, but does not follow a symlink in its last component.
    pub fn resolve_path_no_follow(
        &mut self,
        path: &Path,
    ) -> Result<Option<NodeId>, ImageBuildError> {
        let (Some(parent_path), Some(name)) = (path.parent(), path.file_name()) else {
            return Ok(Some(ROOT_NODE));
        };
        Ok(self.resolve_path(parent_path)?.and_then(|parent| self.find_child(parent, name)))
    }

    pub fn content(&self, node: NodeId) -> Option<&DriveContent> {
        self.nodes[node.0].entry.as_ref().map(|entry| &entry.content)
    }

    pub fn remove_child(&mut self, directory: NodeId, name: &OsStr) {
        self.nodes[directory.0].children.remove(name);
    }

    pub fn clear_directory(&mut self, directory: NodeId) {
        self.nodes[directory.0].children.clear();
    }

    /// Adds the entries that every image requires, and flattens the tree.
    pub fn into_drive_entries(mut self) -> Result<Vec<DriveEntry>, ImageBuildError> {
        for entry in Image::list_required_entries() {
            self.add_entry(LayerEntry::Supported(entry))?;
        }
        let mut entries = Vec::new();
        // For each node that has been visited, the index of its first path in `entries`.
        let mut entry_indexes: Vec<Option<usize>> = vec![None; self.nodes.len()];
        let mut pending_directories = vec![(PathBuf::new(), ROOT_NODE)];
        while let Some((directory_path, directory)) = pending_directories.pop() {
            for (name, node) in mem::take(&mut self.nodes[directory.0].children) {
                let path = directory_path.join(name);
                if self.is_directory(node) {
                    pending_directories.push((path.clone(), node));
                }
                if let Some(entry) = self.nodes[node.0].entry.take() {
                    entry_indexes[node.0] = Some(entries.len());
                    entries.push(DriveEntry { path, ..entry });
                } else if let Some(target_index) = entry_indexes[node.0] {
                    let target = entries[target_index].path.clone();
                    self.limits.add_path(target.as_os_str().len())?;
                    entries.push(DriveEntry::new(path, DriveContent::HardLink(target), 0));
                }
            }
        }
        Ok(entries)
    }

    /// Resolves `path` relative to `start`.
    fn walk_path(
        &mut self,
        start: NodeId,
        path: &Path,
        lookup: &mut PathLookup<'_>,
    ) -> Result<Option<NodeId>, ImageBuildError> {
        self.limits.add_path(path.as_os_str().len())?;
        let mut current = start;
        for component in path.components() {
            if !self.is_directory(current) {
                return Ok(None);
            }
            let next = match component {
                Component::RootDir => ROOT_NODE,
                Component::ParentDir => self.nodes[current.0].parent,
                Component::Normal(name) => match self.find_child(current, name) {
                    Some(child) => child,
                    None if !lookup.creates_directories => return Ok(None),
                    None => {
                        self.limits.add_entry()?;
                        let child = self.create_node(current, name, Some(make_default_directory()));
                        self.link_node(current, name, child, lookup.entry_path)?;
                        child
                    }
                },
                Component::CurDir | Component::Prefix(_) => current,
            };
            let Some(DriveContent::Symlink(target)) = self.content(next) else {
                current = next;
                continue;
            };
            if lookup.remaining_symlink_count == 0 {
                let reason = "has a symlink loop in its path";
                return Err(ImageBuildError::from_invalid_entry(lookup.entry_path, reason));
            }
            lookup.remaining_symlink_count -= 1;
            match self.walk_path(current, &target.clone(), lookup)? {
                Some(target_node) => current = target_node,
                None => return Ok(None),
            }
        }
        Ok(Some(current))
    }

    fn create_node(&mut self, parent: NodeId, name: &OsStr, entry: Option<DriveEntry>) -> NodeId {
        let path_length = self.compute_path_length(parent, name);
        self.nodes.push(TreeNode { entry, children: BTreeMap::new(), parent, path_length });
        NodeId(self.nodes.len() - 1)
    }

    /// Makes `node` the child `name` of `parent`. `entry_path` is the path to name in errors.
    fn link_node(
        &mut self,
        parent: NodeId,
        name: &OsStr,
        node: NodeId,
        entry_path: &Path,
    ) -> Result<(), ImageBuildError> {
        let path_length = self.compute_path_length(parent, name);
        if name.len() > MAX_NAME_BYTES || path_length > MAX_PATH_BYTES {
            let reason = "has a file name of over 255 bytes, or a resolved path of over 4095 bytes";
            return Err(ImageBuildError::from_invalid_entry(entry_path, reason));
        }
        self.nodes[parent.0].children.insert(name.into(), node);
        self.limits.add_path(path_length)
    }

    fn compute_path_length(&self, parent: NodeId, name: &OsStr) -> usize {
        self.nodes[parent.0].path_length + "/".len() + name.len()
    }

    fn find_child(&self, parent: NodeId, name: &OsStr) -> Option<NodeId> {
        self.nodes[parent.0].children.get(name).copied()
    }

    fn is_directory(&self, node: NodeId) -> bool {
        matches!(self.content(node), Some(DriveContent::Directory))
    }
}
