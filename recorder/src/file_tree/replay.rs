//! Applies a run's events to the tree.
//!
//! The recorder derives some events from others, such as a `delete` for each file of a directory
//! that left the workspace. Those must change nothing, so each operation tolerates a repetition.

use std::collections::{HashMap, VecDeque};

use alibi_schemas::path::is_within;
use alibi_schemas::{Event, EventKind, EventSource, EventType, FileEvent, FileOp, ProcessKey};

use super::node::{
    FileContent, NodeId, NodeKind, Position, RecordedVersion, TreeNode, TreePoint, WriteInterval,
};
use super::tree::{FileTree, MAX_ESCAPED_PATH_BYTES};
use crate::{EventTypeSet, Result, RunReader};

/// These are not on the scratch drive.
const VIRTUAL_DIRECTORIES: [&str; 3] = ["/dev", "/proc", "/sys"];
const FILE_TYPE_MASK: u32 = 0o170_000;
const DIRECTORY_TYPE: u32 = 0o040_000;
const NOW: TreePoint = TreePoint::END;

/// The state that is needed only while one run's events are applied.
pub(super) struct TreeBuilder<'a> {
    tree: &'a mut FileTree,
    position: Position,
    /// The files that each live process has opened for writing, with the start of that interval.
    files_by_writer: HashMap<ProcessKey, Vec<(NodeId, Position)>>,
    /// The files that lost this path before their last version was captured, oldest first.
    unlinked_files: HashMap<String, VecDeque<NodeId>>,
    /// The last version at each path that no write explains. On several CPUs, a version can have
    /// its new path before the event of the rename or link that gave it.
    early_versions: HashMap<String, (Position, FileEvent)>,
    /// The `O_TMPFILE` files, by the path that the kernel reports.
    anonymous_files: HashMap<String, NodeId>,
    /// The number, node and index of each version whose event has no hash.
    unstored_versions: Vec<(u64, NodeId, usize)>,
    /// The `preserved` events, by version number. One can precede a repetition of its version.
    preserved_events: HashMap<u64, Vec<FileEvent>>,
    /// The file whose derived `write` and `content` events follow.
    moved_file: Option<NodeId>,
    is_in_exchange: bool,
}

impl FileTree {
    /// Applies the events of `run`. `run_index` must exceed that of each earlier run.
    pub fn add_run(&mut self, run: &RunReader, run_index: usize) -> Result<()> {
        let mut builder = TreeBuilder::new(self, run_index);
        let event_types = [EventType::File, EventType::Exit, EventType::Gap];
        run.scan_events(0, EventTypeSet::from_types(&event_types), |event| {
            builder.apply_event(event);
            Result::<()>::Ok(())
        })?;
        builder.add_preserved_versions();
        Ok(())
    }
}

fn is_anonymous(path: &str) -> bool {
    path.rsplit_once("/#").is_some_and(|(_, inode)| inode.parse::<u64>().is_ok())
}

impl<'a> TreeBuilder<'a> {
    pub fn new(tree: &'a mut FileTree, run_index: usize) -> Self {
        Self {
            tree,
            position: Position { run_index, seq: 0 },
            files_by_writer: HashMap::new(),
            unlinked_files: HashMap::new(),
            early_versions: HashMap::new(),
            anonymous_files: HashMap::new(),
            unstored_versions: Vec::new(),
            preserved_events: HashMap::new(),
            moved_file: None,
            is_in_exchange: false,
        }
    }

    pub fn apply_event(&mut self, Event { seq, time, source, process, kind, .. }: Event) {
        self.position.seq = seq;
        match kind {
            _ if source == EventSource::Host => {}
            EventKind::Gap { .. } => self.add_inaccuracy("events were lost"),
            EventKind::Exit(_) => {
                let files = process.and_then(|process| self.files_by_writer.remove(&process));
                for (node, start) in files.into_iter().flatten() {
                    let interval = self.tree[node].open_interval.as_mut();
                    if let Some(interval) = interval.filter(|interval| interval.start == start) {
                        interval.writer_exit = Some(TreePoint { position: self.position, time });
                    }
                }
            }
            EventKind::File(file)
                if file.error.is_none()
                    && !VIRTUAL_DIRECTORIES.iter().any(|root| is_within(&file.path, root)) =>
            {
                self.apply_file_event(file, source, process);
            }
            _ => {}
        }
    }

    fn add_inaccuracy(&mut self, reason: &'static str) {
        if self.tree.inaccuracies.iter().all(|(_, known_reason)| *known_reason != reason) {
            self.tree.inaccuracies.push((self.position, reason));
        }
    }

    fn apply_file_event(
        &mut self,
        file: FileEvent,
        source: EventSource,
        process: Option<ProcessKey>,
    ) {
        let path = file.path.as_str();
        let is_too_long = |path: &str| path.len() > MAX_ESCAPED_PATH_BYTES;
        if file.truncated || is_too_long(path) || file.to.as_deref().is_some_and(is_too_long) {
            if file.op.is_mutation() {
                self.add_inaccuracy("a changed path was too long to record");
            }
            return;
        }
        match (file.op, file.to.as_deref()) {
            (FileOp::Create, _) => match self.find_node(path) {
                Some(node) if self.tree[node].is_known_to_exist => self.moved_file = Some(node),
                _ => drop(self.create_node(&file, NodeKind::File)),
            },
            (FileOp::Mkdir, _) => drop(self.create_node(&file, NodeKind::Directory)),
            (FileOp::Mknod, _) => drop(self.create_node(&file, NodeKind::Special)),
            (FileOp::Symlink, Some(target)) => {
                self.create_node(&file, NodeKind::Symlink(target.into()));
            }
            (FileOp::Write | FileOp::Truncate | FileOp::Map, _) => self.open_file(&file, process),
            (FileOp::Delete | FileOp::Rmdir, _) => {
                if self.find_existing_node(path).is_some() {
                    self.replace_node(path, None);
                }
            }
            (FileOp::Rename, Some(destination)) => {
                self.rename_node(path, destination, file.is_exchange);
                self.add_early_version(destination);
            }
            (FileOp::Link, Some(destination)) => {
                let node = self.find_existing_node(path);
                self.set_node(destination, node);
                self.add_early_version(destination);
            }
            (FileOp::Chmod, _) if let Some(node) = self.find_existing_node(path) => {
                self.tree[node].modes.push(self.position, file.mode);
            }
            (FileOp::Chown, _) if let Some(node) = self.find_existing_node(path) => {
                self.tree[node].owners.push(self.position, file.owner);
                // A change of owner clears the set-user-id bit.
                if file.mode.is_some() {
                    self.tree[node].modes.push(self.position, file.mode);
                }
            }
            (FileOp::Content, _) => self.add_version(file),
            (FileOp::Preserved, _) if source != EventSource::Recorder => self.store_version(file),
            (FileOp::Original | FileOp::Preserved, _) => self.add_original(file),
            (FileOp::Merged, _) => self.apply_merge(file),
            _ => {}
        }
    }

    fn find_node(&mut self, path: &str) -> Option<NodeId> {
        self.anonymous_files.get(path).copied().or_else(|| self.tree.find_node(path, NOW))
    }

    fn find_existing_node(&mut self, path: &str) -> Option<NodeId> {
        let node = self.find_node(path)?;
        self.tree[node].is_known_to_exist = true;
        Some(node)
    }

    fn build_node(&mut self, kind: NodeKind) -> NodeId {
        self.tree.add_node(TreeNode { kind, is_known_to_exist: true, ..Default::default() })
    }

    /// The supervisor creates the parents of an uploaded file without an event.
    fn set_node(&mut self, path: &str, node: Option<NodeId>) {
        let Some((parent_path, name)) = path.rsplit_once('/') else { return };
        let position = self.position;
        let mut directory = FileTree::ROOT;
        for parent_name in parent_path.split('/').filter(|name| !name.is_empty()) {
            let existing_node = self.tree.get_or_insert_name(directory, parent_name).find_node(NOW);
            directory = existing_node.unwrap_or_else(|| {
                let parent = self.build_node(NodeKind::Directory);
                let history = self.tree.get_or_insert_name(directory, parent_name);
                history.changes.push(position, Some(parent));
                parent
            });
        }
        self.tree.get_or_insert_name(directory, name).changes.push(position, node);
    }

    fn replace_node(&mut self, path: &str, node: Option<NodeId>) {
        if let Some(old_node) = self.find_node(path)
            && self.tree[old_node].open_interval.is_some()
        {
            self.unlinked_files.entry(path.into()).or_default().push_back(old_node);
        }
        self.set_node(path, node);
    }

    fn create_node(&mut self, file: &FileEvent, kind: NodeKind) -> NodeId {
        let old_node = self.find_node(&file.path);
        let node = self.build_node(kind);
        if file.mode.is_some() {
            self.tree[node].modes.push(self.position, file.mode);
        }
        if file.owner.is_some() {
            self.tree[node].owners.push(self.position, file.owner);
        }
        self.set_node(&file.path, Some(node));
        // The creation shows that the base drives have no such entry. A sync also replaces a file.
        if old_node.is_some_and(|old_node| !self.tree[old_node].is_known_to_exist)
            && file.op != FileOp::Merged
            && let Some((parent_path, name)) = file.path.rsplit_once('/')
            && let Some(parent) = self.find_node(parent_path)
        {
            let history = self.tree.get_or_insert_name(parent, name);
            history.base_node = history.base_node.filter(|base_node| Some(*base_node) != old_node);
        }
        node
    }

    fn open_file(&mut self, file: &FileEvent, process: Option<ProcessKey>) {
        let is_linked = (self.tree.find_node(&file.path, NOW))
            .is_some_and(|node| self.tree[node].is_known_to_exist);
        let node = if is_anonymous(&file.path) && file.op == FileOp::Write && !is_linked {
            let node = self.build_node(NodeKind::File);
            self.anonymous_files.insert(file.path.clone(), node);
            node
        } else {
            match self.find_existing_node(&file.path) {
                Some(node) => node,
                None if file.op == FileOp::Write => self.create_node(file, NodeKind::File),
                // The file was mapped or truncated through a descriptor after its deletion.
                None => return,
            }
        };
        if self.moved_file.take_if(|moved_file| *moved_file == node).is_some()
            || self.tree[node].kind == NodeKind::Special
        {
            return;
        }
        let interval = self.tree[node].open_interval.get_or_insert(WriteInterval {
            start: self.position,
            writer_exit: None,
            is_mapped: false,
        });
        interval.is_mapped |= file.op == FileOp::Map;
        interval.writer_exit = None;
        if let Some(process) = process {
            self.files_by_writer.entry(process).or_default().push((node, interval.start));
        }
    }

    fn rename_node(&mut self, source: &str, destination: &str, is_exchange: bool) {
        self.is_in_exchange = is_exchange && !self.is_in_exchange;
        if is_exchange && !self.is_in_exchange {
            return;
        }
        let node = self.find_existing_node(source);
        let replaced_node = self.find_node(destination);
        if is_exchange {
            self.find_existing_node(destination);
            self.set_node(source, replaced_node);
            self.set_node(destination, node);
        } else if node.is_some() && node != replaced_node {
            // A version can also still have the old path.
            self.replace_node(source, None);
            self.replace_node(destination, node);
        }
    }

    fn build_content(&self, file: FileEvent) -> FileContent {
        FileContent {
            run_index: self.position.run_index,
            hash: file.hash.map(Into::into),
            parts: Vec::new(),
            attributes: file.attributes.as_deref().copied(),
        }
    }

    /// Returns the file that the `content` event `file` describes.
    fn find_captured_node(&mut self, file: &FileEvent) -> Option<NodeId> {
        let attributes = file.attributes.as_deref().copied().unwrap_or_default();
        let linked_node = self.find_node(&file.path);
        if is_anonymous(&file.path) {
            return linked_node;
        }
        let is_open = linked_node.is_some_and(|node| self.tree[node].open_interval.is_some());
        if let Some(nodes) = self.unlinked_files.get_mut(&file.path)
            && (attributes.is_deleted || !is_open)
        {
            nodes.retain(|node| self.tree[*node].open_interval.is_some());
            if let Some(node) = nodes.front() {
                return Some(*node);
            }
        }
        linked_node.filter(|_| !attributes.is_deleted)
    }

    fn add_early_version(&mut self, path: &str) {
        if let Some((captured, file)) = self.early_versions.remove(path)
            && let Some(node) = self.find_node(path)
            && self.tree[node].open_interval.is_some_and(|interval| interval.start < captured)
        {
            self.add_version(file);
        }
    }

    fn add_version(&mut self, file: FileEvent) {
        let (position, mode) = (self.position, file.mode);
        let content = self.build_content(file.clone());
        let node_id = self.find_captured_node(&file);
        // Only a new or a mapped file has a version without a write.
        let is_explained = |node: &TreeNode| {
            node.open_interval.is_some()
                || node.versions.last().map_or(node.base_path.is_none(), |last| {
                    last.interval.is_mapped && content.attributes.is_some()
                })
        };
        let Some(node_id) = node_id.filter(|node| is_explained(&self.tree[*node])) else {
            let node = node_id.map(|node| &self.tree[node]);
            let known_content = node.and_then(|node| {
                node.versions.last().map(|last| &last.content).or(node.original.as_ref())
            });
            if content.attributes.is_some_and(|attributes| !attributes.is_deleted)
                && known_content.is_none_or(|known| !known.is_same_version(&content))
            {
                self.early_versions.insert(file.path.clone(), (position, file));
            }
            return;
        };
        let node = &mut self.tree[node_id];
        let instant = WriteInterval { start: position, writer_exit: None, is_mapped: false };
        let interval = node.open_interval.take().unwrap_or(instant);
        if let Some(attributes) = content.attributes {
            if attributes.is_open {
                node.open_interval = Some(WriteInterval { start: position, ..interval });
            }
            if content.hash.is_none() {
                self.unstored_versions.push((attributes.version, node_id, node.versions.len()));
            }
        }
        if mode.is_some() {
            node.modes.push(position, mode);
        }
        node.versions.push(RecordedVersion { interval, captured: position, content });
    }

    /// Version 0 is the content that an earlier run left.
    fn store_version(&mut self, file: FileEvent) {
        if let Some(number @ 1..) = file.attributes.as_ref().map(|attributes| attributes.version) {
            return self.preserved_events.entry(number).or_default().push(file);
        }
        let run_start = Position { seq: 1, ..self.position };
        let start_point = TreePoint::at_run_start(run_start.run_index);
        let node = self
            .find_node(&file.path)
            .filter(|_| !file.attributes.as_ref().is_some_and(|attributes| attributes.is_deleted));
        let Some(node) = node.or_else(|| self.tree.find_node(&file.path, start_point)) else {
            return;
        };
        let node = &mut self.tree[node];
        let version = node.versions.iter_mut().rfind(|version| version.captured < run_start);
        let content = match version {
            Some(version) => &mut version.content,
            None => node.original.get_or_insert(FileContent {
                run_index: run_start.run_index,
                hash: None,
                parts: Vec::new(),
                attributes: file.attributes.as_deref().copied(),
            }),
        };
        content.add_preserved(run_start.run_index, &file);
    }

    fn add_preserved_versions(self) {
        for (number, node, index) in self.unstored_versions {
            for file in self.preserved_events.get(&number).into_iter().flatten() {
                self.tree[node].versions[index]
                    .content
                    .add_preserved(self.position.run_index, file);
            }
        }
    }

    fn add_original(&mut self, file: FileEvent) {
        let Some(node) = self.find_existing_node(&file.path) else { return };
        let content = self.build_content(file);
        let original = &mut self.tree[node].original;
        match original {
            Some(known) if known.hash.is_some() || !known.parts.is_empty() => {
                known.attributes = known.attributes.or(content.attributes);
            }
            _ => *original = Some(content),
        }
    }

    fn apply_merge(&mut self, file: FileEvent) {
        // The merge precedes every point of its run.
        self.position.seq = 0;
        let node = self.find_node(&file.path);
        let is_directory = |node: &TreeNode| node.kind == NodeKind::Directory || node.has_names();
        match (file.mode, &file.to, &file.hash) {
            (_, Some(target), _) => {
                self.create_node(&file, NodeKind::Symlink(target.as_str().into()));
            }
            (_, _, Some(_)) => {
                self.create_node(&file, NodeKind::File);
                self.open_file(&FileEvent::new(FileOp::Write, file.path.clone()), None);
                self.add_version(file);
            }
            (Some(mode), ..) if mode & FILE_TYPE_MASK == DIRECTORY_TYPE => {
                let is_file = |node: &TreeNode| !is_directory(node) && node.is_known_to_exist;
                if node.is_none_or(|node| is_file(&self.tree[node])) {
                    self.create_node(&file, NodeKind::Directory);
                }
            }
            (Some(_), ..) => {
                let base_path = Some(file.path.as_str().into());
                let node = self.tree.add_node(TreeNode { base_path, ..Default::default() });
                self.set_node(&file.path, Some(node));
            }
            // A merge removes a directory only if it is empty.
            (None, ..) => {
                let mut names = node.iter().flat_map(|node| self.tree[*node].names.values());
                let has_entries = names.any(|history| {
                    history.find_node(NOW).is_some_and(|node| self.tree[node].is_known_to_exist)
                });
                if node.is_some() && !has_entries {
                    self.set_node(&file.path, None);
                }
            }
        }
    }
}
