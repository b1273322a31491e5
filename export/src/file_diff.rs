//! Redacted line diffs of the files that a run changed, within limits on size and time.

use std::time::{Duration, Instant};

use alibi_recorder::{EventTypeSet, FileVersions};
use alibi_schemas::text::escape_bytes;
use alibi_schemas::{
    EventKind, EventType, FileChange, FileChangeKind, FileMode, FileState, WORKSPACE,
};
use alibi_secrets::redact_keeping_length;
use indexmap::IndexMap;
use similar::{ChangeTag, TextDiff};

use crate::context::ExportContext;
use crate::error::Result;

const MAX_VERSION_BYTES: usize = 4 << 20;
/// The total size of the versions that one export reads.
const MAX_TOTAL_VERSION_BYTES: usize = 256 << 20;
/// After these timeouts, a diff is still correct but not minimal.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);
const TOTAL_DIFF_TIMEOUT: Duration = Duration::from_secs(20);
/// A file without a `change` event costs one pass over the events. This bounds all those passes.
const MAX_SCANNED_EVENT_COUNT: u64 = 10_000_000;
const CONTEXT_LINE_COUNT: usize = 3;
/// As in git, a file is binary if this prefix has a NUL.
const DETECTION_BYTES: usize = 8000;
const MISSING_CONTENT: &str =
    "its content was not stored, has been deleted, or is not in the bundle";
const OVER_TOTAL_LIMIT: &str = "the report has reached its limit for reading files";

/// One line of a hunk. Line numbers start at 1.
pub struct DiffLine {
    pub old_number: Option<usize>,
    pub new_number: Option<usize>,
    pub text: String,
}

#[derive(Default)]
pub struct FileDiff {
    pub added_count: usize,
    pub removed_count: usize,
    /// Empty unless the export includes file content.
    pub hunks: Vec<Vec<DiffLine>>,
    /// The number of lines that `hunks` lacks because of the limit.
    pub omitted_line_count: usize,
    /// What the reader must know besides the hunks, such as why there are none.
    pub notes: Vec<String>,
}

impl FileDiff {
    fn from_note(note: &str) -> Self {
        Self { notes: vec![note.into()], ..Self::default() }
    }
}

/// Computes the diffs of one export.
pub struct FileDiffer<'a> {
    context: &'a ExportContext,
    /// The run's `change` events, by path in the sandbox.
    changes: IndexMap<String, Box<FileChange>>,
    remaining_bytes: usize,
    remaining_event_count: u64,
    remaining_time: Duration,
}

impl<'a> FileDiffer<'a> {
    pub fn new(context: &'a ExportContext) -> Result<Self> {
        let mut changes = IndexMap::new();
        context.run().scan_events(0, EventTypeSet::from_types(&[EventType::Change]), |event| {
            if let EventKind::Change(change) = event.kind {
                changes.insert(change.path.clone(), change);
            }
            Result::<()>::Ok(())
        })?;
        Ok(Self {
            context,
            changes,
            remaining_bytes: MAX_TOTAL_VERSION_BYTES,
            remaining_event_count: MAX_SCANNED_EVENT_COUNT,
            remaining_time: TOTAL_DIFF_TIMEOUT,
        })
    }

    /// Returns the sandbox path of each changed file: first those of the facts, and then those that
    /// only the run's results have, such as caches and the user's own edits.
    pub fn list_changed_files(&self) -> IndexMap<String, FileChangeKind> {
        let reported_files = self.context.report().facts.changed_files.iter();
        let mut files: IndexMap<_, _> = reported_files
            .map(|file| (format!("{WORKSPACE}/{}", file.path), file.change))
            .collect();
        for (path, change) in &self.changes {
            let kind = match (&change.before, &change.after) {
                (None, Some(_)) => FileChangeKind::Created,
                (Some(_), None) => FileChangeKind::Deleted,
                _ => FileChangeKind::Modified,
            };
            files.insert(path.clone(), kind);
        }
        files
    }

    /// Returns the diff of the file at the sandbox's `path`, with at most `max_line_count` lines.
    pub fn compute_diff(&mut self, path: &str, max_line_count: usize) -> Result<FileDiff> {
        if self.remaining_bytes == 0 {
            return Ok(FileDiff::from_note(OVER_TOTAL_LIMIT));
        }
        let Some(change) = self.changes.get(path) else {
            return self.compare_recorded_versions(path, max_line_count);
        };
        if let Some(error) = &change.error {
            return Ok(FileDiff::from_note(&format!("it could not be collected: {error}")));
        }
        let modes =
            [&change.before, &change.after].map(|state| state.as_ref().map(|state| state.mode));
        let mut diff = match (
            self.read_displayed_content(&change.before)?,
            self.read_displayed_content(&change.after)?,
        ) {
            (Some(before), Some(after)) => self.compare_content(&before, &after, max_line_count),
            _ => FileDiff::from_note(MISSING_CONTENT),
        };
        diff.notes.extend(match modes {
            [Some(before), Some(after)] if before != after => {
                Some(format!("its mode changed from {before} to {after}"))
            }
            [None, Some(FileMode::Executable)] => Some("it is executable".into()),
            [_, Some(FileMode::Link)] | [Some(FileMode::Link), _] => {
                Some("it is a symbolic link".into())
            }
            _ => None,
        });
        Ok(diff)
    }

    /// An absent file is empty. Returns `None` if the content is not available.
    fn read_displayed_content(&self, state: &Option<FileState>) -> Result<Option<Vec<u8>>> {
        Ok(match state {
            None => Some(Vec::new()),
            Some(FileState { hash: Some(hash), .. }) => {
                self.context.run().read_content_for_display(hash)?
            }
            Some(_) => None,
        })
    }

    /// For a file that is not among the run's results: one outside the workspace, one that the run
    /// created and deleted, or any file of a run that was killed.
    fn compare_recorded_versions(&mut self, path: &str, max_line_count: usize) -> Result<FileDiff> {
        let run = self.context.run();
        let Some(remaining_count) = self.remaining_event_count.checked_sub(run.event_count())
        else {
            return Ok(FileDiff::from_note(OVER_TOTAL_LIMIT));
        };
        self.remaining_event_count = remaining_count;
        let versions = FileVersions::from_run(run, path, None)?;
        let before =
            if versions.has_original() { versions.read_original() } else { Ok(Vec::new()) };
        let after = if versions.has_original() && versions.is_deleted() {
            Ok(Vec::new())
        } else {
            versions.read_content()
        };
        let (Ok(before), Ok(after)) = (before, after) else {
            return Ok(FileDiff::from_note(MISSING_CONTENT));
        };
        let mut diff = self.compare_content(&before, &after, max_line_count);
        diff.notes.extend(versions.describe_caveat().filter(|_| !after.is_empty()));
        Ok(diff)
    }

    fn compare_content(&mut self, before: &[u8], after: &[u8], max_line_count: usize) -> FileDiff {
        self.remaining_bytes = self.remaining_bytes.saturating_sub(before.len() + after.len());
        let sizes = format!("{} → {} bytes", before.len(), after.len());
        let is_binary =
            |content: &[u8]| content.iter().take(DETECTION_BYTES).any(|byte| *byte == 0);
        if is_binary(before) || is_binary(after) {
            return FileDiff::from_note(&format!("binary file, {sizes}"));
        } else if before.len().max(after.len()) > MAX_VERSION_BYTES {
            return FileDiff::from_note(&format!("too large to compare, {sizes}"));
        }
        // A private key has several lines, so it could not be recognised in a hunk.
        let masked_before = redact_keeping_length(before);
        let masked_after = redact_keeping_length(after);
        let start_time = Instant::now();
        let text_diff = TextDiff::configure()
            .timeout(DIFF_TIMEOUT.min(self.remaining_time))
            .diff_lines(&*masked_before, &*masked_after);
        self.remaining_time = self.remaining_time.saturating_sub(start_time.elapsed());

        let mut diff = FileDiff::default();
        if before != after && masked_before == masked_after {
            diff.notes.push("only masked credentials changed".into());
        }
        let includes_content = self.context.blobs.content;
        let mut remaining_line_count = max_line_count;
        for operations in text_diff.grouped_ops(CONTEXT_LINE_COUNT) {
            let mut hunk = Vec::new();
            for line in operations.iter().flat_map(|operation| text_diff.iter_changes(operation)) {
                diff.added_count += usize::from(line.tag() == ChangeTag::Insert);
                diff.removed_count += usize::from(line.tag() == ChangeTag::Delete);
                if includes_content && remaining_line_count > 0 {
                    remaining_line_count -= 1;
                    hunk.push(DiffLine {
                        old_number: line.old_index().map(|index| index + 1),
                        new_number: line.new_index().map(|index| index + 1),
                        text: escape_bytes(line.value()),
                    });
                } else if includes_content {
                    diff.omitted_line_count += 1;
                }
            }
            diff.hunks.extend((!hunk.is_empty()).then_some(hunk));
        }
        diff
    }
}
