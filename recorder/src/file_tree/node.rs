//! The history of one inode.

use std::collections::BTreeMap;

use alibi_schemas::{FileEvent, Timestamp, VersionAttributes};

use crate::{Result, RunReader};

/// An upper bound on how far a file's mtime lags the host's clock, which times the events.
const MAX_CLOCK_LAG_NS: i64 = 100_000_000;

/// Identifies an event in a chain of runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The index of the run in its chain, oldest first.
    pub run_index: usize,
    pub seq: u64,
}

/// The instant just before the event at `position`.
#[derive(Clone, Copy, Debug)]
pub struct TreePoint {
    pub position: Position,
    pub time: Timestamp,
}

impl TreePoint {
    pub const END: Self =
        Self { position: Position { run_index: usize::MAX, seq: 0 }, time: Timestamp(i64::MAX) };

    /// Returns the point at which the run `run_index` has its initial files.
    pub fn at_run_start(run_index: usize) -> Self {
        Self { position: Position { run_index, seq: 1 }, time: Timestamp(0) }
    }

    /// Returns the point after the first `event_count` events of `run`.
    pub fn from_event_count(run: &RunReader, run_index: usize, event_count: u64) -> Result<Self> {
        let last_seq = run.event_count().saturating_sub(1);
        let next_event = run.read_events([event_count.min(last_seq)])?.pop();
        let time = next_event.map_or(Self::END.time, |event| event.time);
        Ok(Self { position: Position { run_index, seq: event_count }, time })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId(pub(super) usize);

#[derive(Clone, Debug, Default, PartialEq)]
pub enum NodeKind {
    /// Only the base drives have the type. The node does not exist if they lack it.
    #[default]
    Base,
    File,
    Directory,
    /// Has the escaped target.
    Symlink(Box<str>),
    /// A named pipe or a socket file.
    Special,
}

/// A recorded version of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct FileContent {
    /// The run whose record has the content.
    pub run_index: usize,
    /// `None` if the content was not stored, or is in `parts`.
    pub hash: Option<Box<str>>,
    /// The offset and hash of each part of a large version. All other bytes are zero.
    pub parts: Vec<(u64, Box<str>)>,
    pub attributes: Option<VersionAttributes>,
}

impl FileContent {
    /// Returns whether both are known to have the same bytes.
    pub fn is_same_version(&self, other: &Self) -> bool {
        match (&self.hash, &other.hash, self.attributes.zip(other.attributes)) {
            (Some(hash), Some(other_hash), _) => hash == other_hash,
            (_, _, Some((left, right))) => {
                self.run_index == other.run_index
                    && left.version == right.version
                    && left.version != 0
            }
            _ => false,
        }
    }

    /// Adds the content of a `preserved` event of the run `run_index`.
    pub(super) fn add_preserved(&mut self, run_index: usize, file: &FileEvent) {
        let Some(hash) = file.hash.as_deref().filter(|_| self.hash.is_none()) else { return };
        if self.run_index != run_index {
            self.parts.clear();
        }
        self.run_index = run_index;
        match file.offset {
            Some(offset) => self.parts.push((offset, hash.into())),
            None => self.hash = Some(hash.into()),
        }
    }
}

/// The content of a file at a point.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeContent<'a> {
    /// As before the first event: that of the base drives, or empty for a new file.
    Initial,
    Recorded(&'a FileContent),
}

/// The writes that follow a file's last recorded version.
#[derive(Clone, Copy, Debug)]
pub(super) struct WriteInterval {
    pub start: Position,
    /// The exit of the process that opened the file.
    pub writer_exit: Option<TreePoint>,
    /// A write through a mapping need not update the mtime.
    pub is_mapped: bool,
}

#[derive(Debug)]
pub(super) struct RecordedVersion {
    pub interval: WriteInterval,
    pub captured: Position,
    pub content: FileContent,
}

impl RecordedVersion {
    /// A version is captured some time after its writer has closed it, so its event can follow
    /// those of the next tool call.
    fn is_complete_at(&self, point: TreePoint) -> bool {
        let WriteInterval { start, writer_exit, is_mapped } = self.interval;
        if self.captured < point.position || start >= point.position {
            return self.captured < point.position;
        }
        let modified_ns = self.content.attributes.map(|attributes| attributes.modified_ns);
        let is_modified_before = |time_ns| modified_ns.map(|modified_ns| modified_ns < time_ns);
        // A child process can keep writing after the process that opened the file has exited.
        let has_writer_finished = writer_exit.is_some_and(|exit| {
            exit.position < point.position
                && is_modified_before(exit.time.0.saturating_add(MAX_CLOCK_LAG_NS)) != Some(false)
        });
        has_writer_finished
            || !is_mapped
                && is_modified_before(point.time.0.saturating_sub(MAX_CLOCK_LAG_NS)) == Some(true)
    }
}

/// The values that something was set to, in order.
#[derive(Debug)]
pub(super) struct History<T>(Vec<(Position, T)>);

impl<T> Default for History<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy> History<T> {
    pub fn push(&mut self, position: Position, value: T) {
        self.0.push((position, value));
    }

    fn count_before(&self, point: TreePoint) -> usize {
        self.0.partition_point(|(position, _)| *position < point.position)
    }

    pub fn find_value(&self, point: TreePoint) -> Option<T> {
        self.0[..self.count_before(point)].last().map(|(_, value)| *value)
    }

    fn is_changed_after(&self, point: TreePoint) -> bool {
        self.count_before(point) < self.0.len()
    }

    fn truncate(&mut self, point: TreePoint) {
        self.0.truncate(self.count_before(point));
    }
}

/// The nodes that one name in a directory has referred to.
#[derive(Debug, Default)]
pub(super) struct NameHistory {
    pub base_node: Option<NodeId>,
    pub changes: History<Option<NodeId>>,
}

impl NameHistory {
    pub fn find_node(&self, point: TreePoint) -> Option<NodeId> {
        self.changes.find_value(point).unwrap_or(self.base_node)
    }
}

#[derive(Debug, Default)]
pub struct TreeNode {
    pub kind: NodeKind,
    /// The escaped path on the base drives. `None` if a run created the node.
    pub base_path: Option<Box<str>>,
    /// The recorded copy of a base file.
    pub original: Option<FileContent>,
    /// Whether an operation that needs an existing file has succeeded on this node.
    pub is_known_to_exist: bool,
    pub(super) names: BTreeMap<Box<str>, NameHistory>,
    pub(super) versions: Vec<RecordedVersion>,
    pub(super) open_interval: Option<WriteInterval>,
    /// A value is `None` if the event lacks it.
    pub(super) modes: History<Option<u32>>,
    pub(super) owners: History<Option<[u32; 2]>>,
}

impl TreeNode {
    fn count_versions(&self, point: TreePoint) -> usize {
        let count = self.versions.partition_point(|version| version.captured < point.position);
        count + self.versions[count..].iter().take_while(|next| next.is_complete_at(point)).count()
    }

    pub fn find_content(&self, point: TreePoint) -> NodeContent<'_> {
        let version = self.versions[..self.count_versions(point)].last();
        version.map_or(NodeContent::Initial, |version| NodeContent::Recorded(&version.content))
    }

    pub fn is_written_after(&self, point: TreePoint) -> bool {
        self.open_interval.is_some() || self.count_versions(point) < self.versions.len()
    }

    /// Returns whether the file can have had unrecorded writes at `point`, so that
    /// [`Self::find_content`] returns an older version.
    pub fn is_being_written(&self, point: TreePoint) -> bool {
        let Some(next_version) = self.versions.get(self.count_versions(point)) else {
            return self.open_interval.is_some_and(|interval| interval.start < point.position);
        };
        let has_same_content = matches!(self.find_content(point), NodeContent::Recorded(content)
            if content.is_same_version(&next_version.content));
        next_version.interval.start < point.position && !has_same_content
    }

    pub fn has_attribute_changes_after(&self, point: TreePoint) -> bool {
        self.modes.is_changed_after(point) || self.owners.is_changed_after(point)
    }

    /// Returns `None` if the `st_mode` is that of the base drives, or was not recorded.
    pub fn find_mode(&self, point: TreePoint) -> Option<u32> {
        self.find_attribute(&self.modes, point, |attributes| attributes.mode)
    }

    /// Returns `None` if the owner is that of the base drives, or was not recorded.
    pub fn find_owner(&self, point: TreePoint) -> Option<[u32; 2]> {
        self.find_attribute(&self.owners, point, |attributes| attributes.owner)
    }

    /// A version's attributes can reflect a later `chmod`, so the events take precedence.
    fn find_attribute<T: Copy>(
        &self,
        history: &History<Option<T>>,
        point: TreePoint,
        select: fn(VersionAttributes) -> T,
    ) -> Option<T> {
        let version = match history.find_value(point) {
            Some(Some(value)) => return Some(value),
            Some(None) => self.versions[..self.count_versions(point)].last(),
            None if self.base_path.is_none() => self.versions.first(),
            None => None,
        };
        version?.content.attributes.map(select)
    }

    /// Returns the number of events before `point` that set the mode, even to an unrecorded value.
    pub fn count_mode_changes(&self, point: TreePoint) -> usize {
        self.modes.count_before(point)
    }

    pub fn has_names(&self) -> bool {
        !self.names.is_empty()
    }

    /// Discards everything that happened after `point`.
    pub(super) fn truncate(&mut self, point: TreePoint) {
        let first_attributes = self.versions.first().and_then(|first| first.content.attributes);
        self.versions.truncate(self.count_versions(point));
        self.open_interval = None;
        self.modes.truncate(point);
        self.owners.truncate(point);
        // A new file that was still empty had the attributes of its first version.
        if let Some(attributes) = first_attributes.filter(|_| self.base_path.is_none())
            && self.versions.is_empty()
            && self.count_mode_changes(point) == 0
        {
            self.modes.push(Position::default(), Some(attributes.mode));
        }
        for name in self.names.values_mut() {
            name.changes.truncate(point);
        }
    }
}
