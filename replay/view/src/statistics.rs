//! Incremental statistics of a run: accessed files, event rate and resource usage.

use std::collections::BTreeMap;
use std::time::Duration;

use alibi_diff::is_generated_path;
use alibi_schemas::path::is_within;
use alibi_schemas::{
    ControlAction, Event, EventKind, EventSource, FileEvent, FileOp, ResourceUsage, Timestamp,
    WORKSPACE,
};
use indexmap::IndexMap;

use crate::attention::RunAttention;
use crate::port_activity::PortActivity;

/// Limit for each [`FileGroup`].
const MAX_FILE_COUNT: usize = 100_000;
/// Limit for each file.
const MAX_TRANSITION_COUNT: usize = 64;
const MAX_INTERRUPTION_COUNT: usize = 10_000;
const MAX_BUCKET_COUNT: u64 = 4096;

/// Aggregates a run's events. Its memory use does not grow with the number of workload events.
#[derive(Default)]
pub struct RunStatistics {
    /// The number of events that have been added.
    pub event_count: u64,
    pub event_counts_by_source: BTreeMap<EventSource, u64>,
    /// Indexed by [`FileGroup`]. The path of a directory ends with `/`.
    file_groups: [IndexMap<Box<str>, FileAccessHistory>; 3],
    /// The paths of the `original` events since the last other file event. An `original` event
    /// directly precedes the first change to an existing file.
    pending_original_paths: Vec<String>,
    /// A file was omitted because its group is at the size limit.
    pub has_more_files: bool,
    pub histogram: EventHistogram,
    pub ports: PortActivity,
    pub usage_samples: Vec<(Timestamp, ResourceUsage)>,
    /// The `gap`, `pause`, `policy`, `approval` and `control` events, excluding keyboard input.
    pub interruptions: Vec<Event>,
    pub attention: RunAttention,
}

/// The groups of accessed files, in display order.
#[derive(Clone, Copy)]
enum FileGroup {
    /// Changed files in the workspace, excluding generated files.
    ChangedSource,
    ChangedOther,
    Read,
}

impl FileGroup {
    fn from_changed_path(path: &str) -> Self {
        if is_within(path, WORKSPACE) && !is_generated_path(path) {
            Self::ChangedSource
        } else {
            Self::ChangedOther
        }
    }
}

/// The net effect of the run on a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileAccessStatus {
    Read,
    Created,
    Modified,
    Deleted,
    /// A change failed with `EROFS`, `EACCES` or `EPERM`.
    ChangeDenied,
}

/// The accesses to one file.
#[derive(Clone, Debug, Default)]
pub struct FileAccessHistory {
    /// Each status with the `seq` from which it applies. Never empty.
    transitions: Vec<(u64, FileAccessStatus)>,
    pub access_count: u64,
    /// The latest event that accessed the file or stored a version of it.
    pub last_seq: u64,
}

impl FileAccessHistory {
    /// Returns the `seq` of each event that changed the status.
    pub fn list_transition_seqs(&self) -> impl Iterator<Item = u64> {
        self.transitions.iter().map(|(seq, _)| *seq)
    }

    /// Returns the status after the event `seq`, or `None` if that precedes the first access.
    pub fn find_status_at(&self, seq: u64) -> Option<FileAccessStatus> {
        let transition = self.transitions.iter().rfind(|(start_seq, _)| *start_seq <= seq);
        transition.map(|(_, status)| *status)
    }

    fn latest_status(&self) -> Option<FileAccessStatus> {
        self.transitions.last().map(|(_, status)| *status)
    }

    fn add_access(&mut self, seq: u64, status: FileAccessStatus) {
        self.access_count += 1;
        self.last_seq = seq;
        let is_transition = match (self.latest_status(), status) {
            (None, _) => true,
            (Some(_), FileAccessStatus::ChangeDenied) => false,
            (Some(FileAccessStatus::Created), FileAccessStatus::Modified) => false,
            (Some(latest_status), _) => latest_status != status,
        };
        if is_transition {
            self.transitions.truncate(MAX_TRANSITION_COUNT - 1);
            self.transitions.push((seq, status));
        }
    }
}

/// Event counts in time buckets of equal width. The width doubles as the run gets longer.
#[derive(Default)]
pub struct EventHistogram {
    start_time: Option<Timestamp>,
    /// The base 2 logarithm of the bucket width in nanoseconds.
    width_log2: u32,
    event_counts: Vec<u64>,
}

impl EventHistogram {
    fn count_event(&mut self, time: Timestamp) {
        let start_time = *self.start_time.get_or_insert(time);
        let elapsed_nanos = time.duration_since(start_time).as_nanos() as u64;
        while elapsed_nanos >> self.width_log2 >= MAX_BUCKET_COUNT {
            self.event_counts = self.event_counts.chunks(2).map(|pair| pair.iter().sum()).collect();
            self.width_log2 += 1;
        }
        let bucket_index = (elapsed_nanos >> self.width_log2) as usize;
        self.event_counts.resize(self.event_counts.len().max(bucket_index + 1), 0);
        self.event_counts[bucket_index] += 1;
    }

    /// Returns the offset of each bucket from the start of the run, with its event count.
    pub fn list_buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        let offsets =
            (0..).map(|bucket_index| Duration::from_nanos(bucket_index << self.width_log2));
        offsets.zip(self.event_counts.iter().copied())
    }
}

impl RunStatistics {
    /// Adds the next `event` of the run. Events must be added in `seq` order.
    pub fn add_event(&mut self, event: &Event) {
        self.event_count += 1;
        self.attention.add_event(event);
        *self.event_counts_by_source.entry(event.source).or_default() += 1;
        self.ports.add_event(event);
        match &event.kind {
            EventKind::Usage(usage) => {
                // A periodic sample is not workload activity, so the histogram excludes it.
                self.usage_samples.push((event.time, *usage));
                return;
            }
            EventKind::File(file) if event.source != EventSource::Host => {
                self.add_file_event(event, file);
            }
            EventKind::Control { action: ControlAction::Exec | ControlAction::Collect, .. } => {}
            EventKind::Control { action: ControlAction::Type, .. } => {}
            EventKind::Control { .. }
            | EventKind::Approval(_)
            | EventKind::Gap { .. }
            | EventKind::Pause { .. }
            | EventKind::Policy { .. } => {
                self.add_interruption(event);
            }
            _ => {}
        }
        self.histogram.count_event(event.time);
    }

    fn add_interruption(&mut self, event: &Event) {
        if self.interruptions.len() < MAX_INTERRUPTION_COUNT {
            self.interruptions.push(event.clone());
        }
    }

    /// Returns the status after overwriting `path`, for an event that does not indicate whether the
    /// file existed.
    fn infer_overwrite_status(&self, path: &str) -> FileAccessStatus {
        let history = self.file_groups[FileGroup::from_changed_path(path) as usize].get(path);
        let did_exist = match history.and_then(FileAccessHistory::latest_status) {
            Some(FileAccessStatus::ChangeDenied) | None => {
                self.pending_original_paths.iter().any(|original_path| original_path == path)
            }
            Some(status) => status != FileAccessStatus::Deleted,
        };
        if did_exist { FileAccessStatus::Modified } else { FileAccessStatus::Created }
    }

    fn add_file_event(&mut self, event: &Event, file: &FileEvent) {
        if file.is_supplementary_version() {
            return;
        }
        let is_upload = event.source == EventSource::Recorder && file.op == FileOp::Write;
        let target_path = file.to.as_ref().or(is_upload.then_some(&file.path));
        let target_status = target_path
            .map_or(FileAccessStatus::Modified, |path| self.infer_overwrite_status(path));
        match file.op {
            FileOp::Original => self.pending_original_paths.push(file.path.clone()),
            _ => self.pending_original_paths.clear(),
        }
        if file.op.is_version()
            && let Some(history) = self.file_groups
                [FileGroup::from_changed_path(&file.path) as usize]
                .get_mut(&*file.path)
        {
            history.last_seq = event.seq;
        }

        let mut add_access = |path: &str, status| match file.op {
            FileOp::Mkdir | FileOp::Rmdir => {
                self.add_access(event.seq, &format!("{path}/"), status)
            }
            _ => self.add_access(event.seq, path, status),
        };
        match (file.op, &file.to, file.error.as_deref()) {
            (FileOp::Read, _, None) => add_access(&file.path, FileAccessStatus::Read),
            _ if !file.op.is_mutation() || file.path.starts_with("/dev/") => {}
            (.., Some("EROFS" | "EACCES" | "EPERM")) => {
                add_access(&file.path, FileAccessStatus::ChangeDenied);
            }
            (.., Some(_)) => {}
            (FileOp::Rename, Some(new_path), _) => {
                add_access(&file.path, FileAccessStatus::Deleted);
                add_access(new_path, target_status);
            }
            (FileOp::Link, Some(new_path), _) => add_access(new_path, FileAccessStatus::Created),
            (FileOp::Create | FileOp::Mkdir | FileOp::Symlink, ..) => {
                add_access(&file.path, FileAccessStatus::Created);
            }
            (FileOp::Delete | FileOp::Rmdir, ..) => {
                add_access(&file.path, FileAccessStatus::Deleted)
            }
            _ => add_access(&file.path, target_status),
        }
    }

    fn add_access(&mut self, seq: u64, path: &str, status: FileAccessStatus) {
        let group = match status {
            FileAccessStatus::Read => FileGroup::Read,
            _ => FileGroup::from_changed_path(path),
        };
        let files = &mut self.file_groups[group as usize];
        if let Some(history) = files.get_mut(path) {
            history.add_access(seq, status);
        } else if files.len() < MAX_FILE_COUNT {
            files.entry(path.into()).or_default().add_access(seq, status);
        } else {
            self.has_more_files = true;
        }
    }

    /// Returns the number of changed files and the number of read files. A file can be in both.
    pub fn count_files(&self) -> (usize, usize) {
        let [changed_source_files, changed_other_files, read_files] = &self.file_groups;
        (changed_source_files.len() + changed_other_files.len(), read_files.len())
    }

    /// Returns the path and history at `index` in the list of changed source files, other changed
    /// files and read files, in that order.
    pub fn get_file(&self, mut index: usize) -> Option<(&str, &FileAccessHistory)> {
        for files in &self.file_groups {
            if let Some((path, history)) = files.get_index(index) {
                return Some((path, history));
            }
            index -= files.len();
        }
        None
    }
}
