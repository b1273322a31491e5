//! Formats a run's changes as a git patch, or as a per-file summary.

mod binary;
mod commits;
mod entry;
mod header;
mod lines;
mod renames;

use std::fmt;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use alibi_schemas::text::escape_control_characters;
use alibi_secrets::contains_placeholder;

pub use self::entry::ChangeStatus;
pub(crate) use self::entry::PatchEntry;
pub use self::lines::LineCounts;
pub(crate) use self::lines::LineDiff;
pub(crate) use self::renames::{MIN_RENAME_SIMILARITY, list_patch_entries};
use crate::{ChangeSet, Error, Result, TargetPath};

/// The time limit on the search for one file's minimal diff. After a timeout, a diff is correct but
/// may be longer than necessary.
const FILE_DIFF_TIMEOUT: Duration = Duration::from_secs(1);
/// The same limit for all files together.
const TOTAL_DIFF_TIMEOUT: Duration = Duration::from_secs(10);

/// One file's change. It displays as one line with control characters escaped.
#[derive(Clone, Debug, PartialEq)]
pub struct FileSummary {
    pub status: ChangeStatus,
    pub path: TargetPath,
    /// `None` for a binary file.
    pub lines: Option<LineCounts>,
}

impl fmt::Display for FileSummary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.status {
            ChangeStatus::Added => formatter.write_str("A "),
            ChangeStatus::Deleted => formatter.write_str("D "),
            ChangeStatus::Modified => formatter.write_str("M "),
            ChangeStatus::TypeChanged => formatter.write_str("T "),
            ChangeStatus::Renamed { from } => write!(formatter, "R {from} -> "),
        }?;
        match self.lines {
            Some(LineCounts { added_count: added, removed_count: removed }) => {
                write!(formatter, "{}  +{added} -{removed}", self.path)
            }
            None => write!(formatter, "{}  binary", self.path),
        }
    }
}

/// Diffs a sequence of files within `TOTAL_DIFF_TIMEOUT`.
struct TimedDiffer {
    remaining_time: Duration,
}

impl TimedDiffer {
    fn new() -> Self {
        Self { remaining_time: TOTAL_DIFF_TIMEOUT }
    }

    /// Returns `None` if either content is binary.
    fn compute_diff<'a>(&mut self, [old, new]: &'a [Vec<u8>; 2]) -> Option<LineDiff<'a>> {
        let start_time = Instant::now();
        let diff = LineDiff::new(old, new, start_time + self.remaining_time.min(FILE_DIFF_TIMEOUT));
        self.remaining_time = self.remaining_time.saturating_sub(start_time.elapsed());
        diff
    }
}

impl ChangeSet<'_> {
    /// Writes a patch for `git apply`. Paths and comments are escaped, but hunks contain the
    /// sandbox's raw bytes, so the caller must escape them for a terminal.
    pub fn write_patch(&self, output: impl Write) -> Result<()> {
        self.write_patch_with_prefix(output, Path::new(""))
    }

    /// Like [`write_patch`](Self::write_patch), with the directory `prefix` prepended to each path.
    pub fn write_patch_with_prefix(&self, output: impl Write, prefix: &Path) -> Result<()> {
        let prefix = prefix.as_os_str().as_encoded_bytes();
        let comments = commits::list_commit_comments(self.run, self.live_results)?;
        let entries = list_patch_entries(self)?;
        let mut output = BufWriter::new(output);
        if let Some(note) = self.run.recovery_note() {
            writeln!(output, "# {}", escape_control_characters(note)).map_err(Error::Output)?;
        }
        for comment in comments {
            writeln!(output, "# {comment}").map_err(Error::Output)?;
        }
        let mut differ = TimedDiffer::new();
        for section in entries.into_iter().flat_map(PatchEntry::split_into_sections) {
            let contents = section.read_contents(self)?;
            let is_screened = |line: &[u8]| self.is_screened_line(section.old_path, line);
            write_section(&mut output, &section, prefix, &contents, &mut differ, &is_screened)
                .map_err(Error::Output)?;
        }
        output.flush().map_err(Error::Output)
    }

    /// Returns whether the host's file at `path` may have a secret in `line`. Scrubbing leaves a
    /// blank line or a URL.
    fn is_screened_line(&self, path: &TargetPath, line: &[u8]) -> bool {
        let may_be_scrubbed = || line == b"\n" || memchr::memmem::find(line, b"://").is_some();
        contains_placeholder(line) || (self.scrubbed_paths.contains(path) && may_be_scrubbed())
    }

    /// Returns the files for which `git apply` may reject the patch, because it lacks the host's
    /// secrets.
    pub fn list_secret_conflicts(&self) -> Result<Vec<TargetPath>> {
        let mut differ = TimedDiffer::new();
        let mut paths = Vec::new();
        for entry in list_patch_entries(self)? {
            let Some(before) = entry.before.filter(|_| !entry.has_same_content()) else { continue };
            let has_secrets = self.scrubbed_paths.contains(entry.old_path)
                || contains_placeholder(&self.read_content(entry.old_path, &before)?);
            if !has_secrets {
                continue;
            }
            let contents = entry.read_contents(self)?;
            let is_screened = |line: &[u8]| self.is_screened_line(entry.old_path, line);
            if differ
                .compute_diff(&contents)
                .is_none_or(|diff| diff.needs_screened_line(&is_screened))
            {
                paths.push(entry.old_path.clone());
            }
        }
        Ok(paths)
    }

    /// Returns a summary of each file, in the order of the patch.
    pub fn summarize_files(&self) -> Result<Vec<FileSummary>> {
        let mut differ = TimedDiffer::new();
        let mut summaries = Vec::new();
        for entry in list_patch_entries(self)? {
            let lines =
                differ.compute_diff(&entry.read_contents(self)?).map(|diff| diff.count_lines());
            summaries.push(FileSummary {
                status: entry.status(),
                path: entry.new_path.clone(),
                lines,
            });
        }
        Ok(summaries)
    }
}

fn write_section(
    output: &mut impl Write,
    section: &PatchEntry,
    prefix: &[u8],
    contents: &[Vec<u8>; 2],
    differ: &mut TimedDiffer,
    is_screened: &dyn Fn(&[u8]) -> bool,
) -> io::Result<()> {
    header::write_header(output, section, prefix, contents)?;
    match differ.compute_diff(contents) {
        None => binary::write_binary_patch(output, contents),
        Some(diff) if diff.is_empty() => Ok(()),
        Some(diff) => {
            header::write_file_names(output, section, prefix)?;
            diff.write_hunks(output, is_screened)
        }
    }
}
