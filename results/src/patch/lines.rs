//! The hunks of a text file. `similar` computes the edits but does not format them, because it ends
//! a line at a lone carriage return, unlike git.

use std::io::{self, Write};
use std::ops::Range;
use std::time::Instant;

use similar::{Algorithm, DiffTag};

use crate::merge::split_lines;

const CONTEXT_LINE_COUNT: usize = 3;
/// A diff needs memory for each line, so a file with more lines is treated as binary.
const MAX_LINE_COUNT: usize = 2_000_000;

/// The numbers of added and removed lines in a diff.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LineCounts {
    pub added_count: usize,
    pub removed_count: usize,
}

/// Replaces the lines in the range `old` with those in the range `new`.
struct LineEdit {
    old: Range<usize>,
    new: Range<usize>,
}

struct Hunk<'a> {
    old: Range<usize>,
    new: Range<usize>,
    edits: &'a [LineEdit],
}

pub(crate) struct LineDiff<'a> {
    old: Vec<&'a [u8]>,
    new: Vec<&'a [u8]>,
    edits: Vec<LineEdit>,
}

/// Returns `None` if `content` is treated as binary.
fn split_text_lines(content: &[u8]) -> Option<Vec<&[u8]>> {
    if content.contains(&0) {
        return None;
    }
    let lines: Vec<_> = split_lines(content).take(MAX_LINE_COUNT + 1).collect();
    (lines.len() <= MAX_LINE_COUNT).then_some(lines)
}

impl<'a> LineDiff<'a> {
    /// Returns `None` if `old` or `new` is binary. After `deadline`, the diff may not be minimal.
    pub fn new(old: &'a [u8], new: &'a [u8], deadline: Instant) -> Option<Self> {
        let old = split_text_lines(old)?;
        let new = split_text_lines(new)?;
        let operations =
            similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline));
        let mut edits = Vec::new();
        let mut old_index = 0;
        let mut new_index = 0;
        for operation in operations {
            let old_range = old_index..old_index + operation.old_range().len();
            let new_range = new_index..new_index + operation.new_range().len();
            old_index = old_range.end;
            new_index = new_range.end;
            if operation.tag() != DiffTag::Equal && !(old_range.is_empty() && new_range.is_empty())
            {
                edits.push(LineEdit { old: old_range, new: new_range });
            }
        }
        Some(Self { old, new, edits })
    }

    pub fn is_empty(&self) -> bool {
        self.edits.is_empty()
    }

    pub fn count_lines(&self) -> LineCounts {
        LineCounts {
            added_count: self.edits.iter().map(|edit| edit.new.len()).sum(),
            removed_count: self.edits.iter().map(|edit| edit.old.len()).sum(),
        }
    }

    /// Returns the new index of the old line at `index`. If that line changed, the error is the
    /// range of its replacement.
    pub fn map_old_line(&self, index: usize) -> Result<usize, Range<usize>> {
        let edit_count = self.edits.partition_point(|edit| edit.old.start <= index);
        match self.edits[..edit_count].last() {
            None => Ok(index),
            Some(edit) if index < edit.old.end => Err(edit.new.clone()),
            Some(edit) => Ok(edit.new.end + index - edit.old.end),
        }
    }

    /// The indices of the added lines in the new content.
    pub fn added_lines(&self) -> impl Iterator<Item = usize> {
        self.edits.iter().flat_map(|edit| edit.new.clone())
    }

    /// Context stops before a line for which `is_screened` is true, because the host's file differs
    /// there.
    fn list_hunks(&self, is_screened: &dyn Fn(&[u8]) -> bool) -> Vec<Hunk<'_>> {
        let is_context = |line: &&&[u8]| !is_screened(line);
        let is_same_hunk = |edit: &LineEdit, next: &LineEdit| {
            let gap_lines = &self.old[edit.old.end..next.old.start];
            gap_lines.len() <= 2 * CONTEXT_LINE_COUNT
                && gap_lines.iter().all(|line| is_context(&line))
        };
        let hunks = self.edits.chunk_by(is_same_hunk).map(|edits| {
            let first = &edits[0];
            let last = &edits[edits.len() - 1];
            let preceding = self.old[..first.old.start].iter().rev();
            let following_lines = &self.old[last.old.end..];
            let leading_count = preceding.take(CONTEXT_LINE_COUNT).take_while(is_context).count();
            // Git anchors a hunk without trailing context at the end of the file.
            let trailing_count =
                following_lines.iter().take(CONTEXT_LINE_COUNT).take_while(is_context).count();
            let trailing_count = trailing_count.max(following_lines.len().min(1));
            Hunk {
                old: first.old.start - leading_count..last.old.end + trailing_count,
                new: first.new.start - leading_count..last.new.end + trailing_count,
                edits,
            }
        });
        hunks.collect()
    }

    /// Returns whether git would reject a hunk, because it must match a line for which
    /// `is_screened` is true.
    pub fn needs_screened_line(&self, is_screened: &dyn Fn(&[u8]) -> bool) -> bool {
        self.list_hunks(is_screened).into_iter().any(|hunk| {
            // Git anchors a hunk that is numbered 1 at the start of the file.
            hunk.old == (1..1) || self.old[hunk.old].iter().any(|line| is_screened(line))
        })
    }

    pub fn write_hunks(
        &self,
        output: &mut impl Write,
        is_screened: &dyn Fn(&[u8]) -> bool,
    ) -> io::Result<()> {
        for Hunk { old, new, edits } in self.list_hunks(is_screened) {
            writeln!(output, "@@ -{} +{} @@", format_hunk_range(&old), format_hunk_range(&new))?;
            let mut old_index = old.start;
            for edit in edits {
                write_lines(output, b' ', &self.old[old_index..edit.old.start])?;
                write_lines(output, b'-', &self.old[edit.old.clone()])?;
                write_lines(output, b'+', &self.new[edit.new.clone()])?;
                old_index = edit.old.end;
            }
            write_lines(output, b' ', &self.old[old_index..old.end])?;
        }
        Ok(())
    }
}

/// Formats `lines` for a hunk header. Line numbers start at 1, and an empty range has the number of
/// the preceding line.
fn format_hunk_range(lines: &Range<usize>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => lines.end.to_string(),
        count => format!("{},{count}", lines.start + 1),
    }
}

fn write_lines(output: &mut impl Write, marker: u8, lines: &[&[u8]]) -> io::Result<()> {
    for line in lines {
        output.write_all(&[marker])?;
        output.write_all(line)?;
        if !line.ends_with(b"\n") {
            output.write_all(b"\n\\ No newline at end of file\n")?;
        }
    }
    Ok(())
}
