//! Turns the final files of a chain into those of an earlier point, by editing the guest's tree.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Read};
use std::mem;

use alibi_assets::erofs::DriveInode;
use alibi_recorder::{FileTree, NodeContent, NodeId, NodeKind, TreeEntry, TreePoint};
use alibi_schemas::WORKSPACE;
use alibi_schemas::path::is_within;
use alibi_schemas::text::unescape_bytes;
use alibi_schemas::wire::{FileAttributes, FileEditAction, MAX_READ_BYTES};

use super::history::ChainHistory;
use crate::continuation::{EditResult, GuestEditor};
use crate::recording::{BaseFiles, describe_inode};

/// Holds the entries that move, between their removal and their reinsertion.
const STAGING_DIRECTORY: &str = "/.alibi-rewind";

/// The paths that differ from those at the point, or may do so.
#[derive(Default)]
pub(super) struct RestoreReport {
    /// Files whose content is in no record. They are absent.
    pub missing_paths: Vec<String>,
    /// Files that were open for writing. Each has its last recorded version.
    pub open_paths: Vec<String>,
    /// Whether `/etc/passwd` or `/etc/group` is the image's again, and so lacks the manifest's users.
    pub has_reset_accounts: bool,
}

pub(super) struct TreeRestorer<'a, 'e> {
    pub history: &'a ChainHistory,
    pub point: TreePoint,
    /// The paths of the run's final changes.
    pub result_paths: &'a HashSet<String>,
    /// Whether the scratch drive can lack the last operations.
    pub is_unflushed: bool,
    pub base_files: &'a mut BaseFiles,
    pub editor: &'a mut GuestEditor<'e>,
    pub report: RestoreReport,
}

impl TreeRestorer<'_, '_> {
    pub fn restore_tree(mut self) -> EditResult<RestoreReport> {
        let tree = &self.history.tree;
        let final_entries = tree.list_entries(TreePoint::END, self.point);
        let mut entries = tree.list_entries(self.point, TreePoint::END);
        let final_nodes = collect_nodes(&final_entries);
        let is_present =
            |entry: &TreeEntry| entry.is_unchanged && final_nodes.contains(&entry.parent);
        let mut absent_nodes = HashSet::new();
        for entry in &entries {
            let is_affected = !is_present(entry) || tree[entry.node].is_written_after(self.point);
            if is_affected && !self.may_exist(entry)? {
                absent_nodes.insert(entry.node);
            }
        }
        entries.retain(|entry| !absent_nodes.contains(&entry.node));

        self.queue_edit(STAGING_DIRECTORY, FileEditAction::RemoveTree)?;
        self.queue_edit(STAGING_DIRECTORY, FileEditAction::CreateDirectory)?;
        let staged_paths = self.remove_later_entries(&final_entries, &collect_nodes(&entries))?;

        // Each node is restored under one name, which is an unchanged one if it has any.
        let present_entries = entries.iter().filter(|entry| is_present(entry));
        let mut primary_paths: HashMap<_, _> =
            present_entries.map(|entry| (entry.node, &entry.path)).collect();
        let mut links = Vec::new();
        for entry in &entries {
            let primary_path = *primary_paths.entry(entry.node).or_insert(&entry.path);
            if *primary_path != entry.path {
                links.extend((!is_present(entry)).then_some((entry, primary_path)));
                continue;
            }
            let staged_path = staged_paths.get(&entry.node).filter(|_| !is_present(entry));
            if let Some(staged_path) = staged_path {
                let source = staged_path.clone().into_bytes().into();
                self.queue_edit(&entry.path, FileEditAction::MoveFrom(source))?;
            }
            self.restore_node(entry, is_present(entry) || staged_path.is_some())?;
        }
        let missing_paths: HashSet<_> = self.report.missing_paths.iter().cloned().collect();
        for (entry, primary_path) in links {
            if missing_paths.contains(primary_path) {
                self.report.missing_paths.push(entry.path.clone());
            } else {
                let source = unescape_bytes(primary_path).into();
                self.queue_edit(&entry.path, FileEditAction::HardLink(source))?;
            }
        }
        self.queue_edit(STAGING_DIRECTORY, FileEditAction::RemoveTree)?;
        Ok(self.report)
    }

    fn queue_edit(&mut self, path: &str, action: FileEditAction) -> EditResult {
        self.editor.queue_unrecorded_edit(&unescape_bytes(path), action)
    }

    fn find_base_inode(&mut self, node: NodeId) -> EditResult<Option<DriveInode>> {
        let Some(path) = &self.history.tree[node].base_path else { return Ok(None) };
        Ok(self.base_files.find_inode(&unescape_bytes(path))?)
    }

    /// A file that is on no drive and has no event was written by the supervisor, which writes it
    /// again for each run, or did not exist.
    fn may_exist(&mut self, entry: &TreeEntry) -> EditResult<bool> {
        let history = self.history;
        let node = &history.tree[entry.node];
        let may_be_inherited = !history.is_complete()
            && (node.is_known_to_exist
                || !history.has_all_originals() && !self.result_paths.contains(&entry.path));
        Ok(node.kind != NodeKind::Base
            || node.has_names()
            || node.find_content(self.point) != NodeContent::Initial
            || may_be_inherited
            || self.find_base_inode(entry.node)?.is_some())
    }

    /// Returns the staging path of each node of `kept_nodes` that has lost a name.
    fn remove_later_entries(
        &mut self,
        final_entries: &[TreeEntry],
        kept_nodes: &HashSet<NodeId>,
    ) -> EditResult<HashMap<NodeId, String>> {
        let mut staged_paths = HashMap::new();
        for entry in final_entries.iter().rev() {
            let is_kept = kept_nodes.contains(&entry.node);
            let is_parent_kept = kept_nodes.contains(&entry.parent);
            if entry.is_unchanged && is_kept && is_parent_kept {
                continue;
            } else if is_kept
                && !entry.is_unchanged
                && !staged_paths.contains_key(&entry.node)
                && !self.prefers_rewrite(entry.node)
            {
                let staged_path = format!("{STAGING_DIRECTORY}/{}", staged_paths.len());
                let source = unescape_bytes(&entry.path).into();
                self.queue_edit(&staged_path, FileEditAction::MoveFrom(source))?;
                staged_paths.insert(entry.node, staged_path);
            } else if is_parent_kept {
                self.queue_edit(&entry.path, FileEditAction::RemoveTree)?;
            }
        }
        Ok(staged_paths)
    }

    /// A rename that the drive lacks cannot be reversed, but a rewrite needs no source.
    fn prefers_rewrite(&self, node: NodeId) -> bool {
        let node = &self.history.tree[node];
        self.is_unflushed
            && match node.find_content(self.point) {
                NodeContent::Recorded(content) => content.hash.is_some(),
                NodeContent::Initial => node.original.is_some(),
            }
    }

    /// `is_present` means that the guest has the node's final state at the entry's path.
    fn restore_node(&mut self, entry: &TreeEntry, is_present: bool) -> EditResult {
        let (history, point, path) = (self.history, self.point, entry.path.as_str());
        let node = &history.tree[entry.node];
        let needs_content = !is_present || node.is_written_after(point);
        if !needs_content && !node.has_attribute_changes_after(point) {
            return Ok(());
        }
        let base_inode = self.find_base_inode(entry.node)?;
        let base_type = base_inode.map(|inode| inode.mode & libc::S_IFMT);
        let original = node.original.as_ref().and_then(|original| original.attributes);
        let mut attributes = FileAttributes {
            mode: (node.find_mode(point))
                .or(base_inode.map(|inode| inode.mode))
                .or(original.map(|original| original.mode)),
            owner: node.find_owner(point).or(base_inode.map(|inode| inode.owner.into())),
            modified_ns: None,
        };
        let is_directory = node.has_names() || base_type == Some(libc::S_IFDIR);
        let action = match &node.kind {
            NodeKind::Directory => FileEditAction::CreateDirectory,
            NodeKind::Base if is_directory => FileEditAction::CreateDirectory,
            NodeKind::Symlink(target) => FileEditAction::Link(unescape_bytes(target).into()),
            NodeKind::Base if base_type == Some(libc::S_IFLNK) => {
                let base_path = unescape_bytes(node.base_path.as_deref().unwrap_or_default());
                FileEditAction::Link(
                    self.base_files.read_file(&base_path)?.unwrap_or_default().into(),
                )
            }
            NodeKind::Special => {
                FileEditAction::CreateNode(attributes.mode.unwrap_or(libc::S_IFIFO | 0o644))
            }
            NodeKind::File | NodeKind::Base => {
                if needs_content && !self.restore_content(entry, is_present, &mut attributes)? {
                    self.report.missing_paths.push(path.into());
                    return self.queue_edit(path, FileEditAction::RemoveTree);
                } else if needs_content && node.is_being_written(point) {
                    self.report.open_paths.push(path.into());
                }
                return self.queue_edit(path, FileEditAction::SetAttributes(attributes));
            }
        };
        if !is_present {
            self.queue_edit(path, action)?;
        }
        self.queue_edit(path, FileEditAction::SetAttributes(attributes))
    }

    /// Also sets the mtime in `attributes`, since builds compare it. Returns false if the content is
    /// not available.
    fn restore_content(
        &mut self,
        entry: &TreeEntry,
        is_present: bool,
        attributes: &mut FileAttributes,
    ) -> EditResult<bool> {
        let history = self.history;
        let node = &history.tree[entry.node];
        let has_trusted_original = history.has_all_originals()
            || is_within(&entry.path, WORKSPACE) && !entry.path.contains("/.git/");
        let mut writer = ContentWriter::new(self.editor, &entry.path);
        let content = match (node.find_content(self.point), &node.base_path) {
            (NodeContent::Recorded(content), _) => content,
            (NodeContent::Initial, None) => {
                return writer.write_content(io::empty()).map(|()| true);
            }
            (NodeContent::Initial, Some(base_path)) if history.is_complete() => {
                let drive_path = unescape_bytes(base_path);
                let Some((inode, reader)) = self.base_files.open_file(&drive_path)? else {
                    return Ok(false);
                };
                attributes.modified_ns = Some(describe_inode(inode).modified_ns);
                self.report.has_reset_accounts |=
                    ["/etc/passwd", "/etc/group"].contains(&&**base_path);
                return writer.write_content(reader).map(|()| true);
            }
            (NodeContent::Initial, Some(_)) => match &node.original {
                Some(original) if has_trusted_original => original,
                _ => return Ok(false),
            },
        };
        attributes.modified_ns = content.attributes.map(|attributes| attributes.modified_ns);
        let has_final_content = !node.is_being_written(TreePoint::END)
            && matches!(node.find_content(TreePoint::END), NodeContent::Recorded(last) if last.is_same_version(content));
        if is_present && has_final_content && !self.is_unflushed {
            return Ok(true);
        }
        let whole_part = content.hash.iter().map(|hash| (0, hash));
        let parts = whole_part.chain(content.parts.iter().map(|(offset, hash)| (*offset, hash)));
        for (offset, hash) in BTreeMap::from_iter(parts) {
            let Some(bytes) = history.read_part(content, hash)? else { return Ok(false) };
            if offset > 0 {
                writer.set_length(offset)?;
            }
            writer.write_content(&bytes[..])?;
        }
        if let Some(attributes) = content.attributes.filter(|_| !content.parts.is_empty()) {
            writer.set_length(attributes.size)?;
        }
        Ok(writer.has_started)
    }
}

/// Writes a file in place, so that its other names get the content too.
struct ContentWriter<'a, 'e> {
    editor: &'a mut GuestEditor<'e>,
    path: Vec<u8>,
    has_started: bool,
}

impl<'a, 'e> ContentWriter<'a, 'e> {
    fn new(editor: &'a mut GuestEditor<'e>, path: &str) -> Self {
        Self { editor, path: unescape_bytes(path), has_started: false }
    }

    fn set_length(&mut self, length: u64) -> EditResult {
        if !self.has_started {
            self.write_content(io::empty())?;
        }
        self.editor.queue_unrecorded_edit(&self.path, FileEditAction::SetLength(length))
    }

    fn write_content(&mut self, mut content: impl Read) -> EditResult {
        loop {
            let mut chunk = Vec::new();
            let length = content.by_ref().take(MAX_READ_BYTES as u64).read_to_end(&mut chunk)?;
            let action = match mem::replace(&mut self.has_started, true) {
                true => FileEditAction::Append(chunk.into()),
                false => FileEditAction::Overwrite(chunk.into()),
            };
            self.editor.queue_unrecorded_edit(&self.path, action)?;
            if length < MAX_READ_BYTES {
                return Ok(());
            }
        }
    }
}

fn collect_nodes(entries: &[TreeEntry]) -> HashSet<NodeId> {
    entries.iter().map(|entry| entry.node).chain([FileTree::ROOT]).collect()
}
