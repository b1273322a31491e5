//! Explains a failed setup stage from its record.

use std::collections::VecDeque;

use alibi_recorder::{BlobPack, EventTypeSet, RunReader};
use alibi_schemas::text::{escape_control_characters, truncate_text};
use alibi_schemas::{EventKind, EventType};

use crate::downloads::explain_failed_downloads;
use crate::error::Result;

const MAX_OUTPUT_LINE_COUNT: usize = 12;
const MAX_OUTPUT_BLOB_COUNT: usize = 256;
const MAX_LINE_LENGTH: usize = 240;

/// Returns the end of the run's output, followed by the cause and the fix of each failed download.
/// Each line has its control characters escaped.
pub(super) fn describe_setup_failure(run: &RunReader) -> Result<Vec<String>> {
    let mut blobs = VecDeque::new();
    run.scan_events(0, EventTypeSet::from_types(&[EventType::Output]), |event| -> Result<()> {
        if let EventKind::Output { blob, .. } = event.kind {
            blobs.push_back(blob);
            blobs.drain(..blobs.len().saturating_sub(MAX_OUTPUT_BLOB_COUNT));
        }
        Ok(())
    })?;
    let mut output = Vec::new();
    for blob in &blobs {
        output.extend(run.read_blob(BlobPack::Output, blob)?.unwrap_or_default());
    }
    let output = String::from_utf8_lossy(&output);
    let last_lines = output.lines().rev().filter(|line| !line.trim().is_empty());
    let mut lines: Vec<_> = last_lines
        .take(MAX_OUTPUT_LINE_COUNT)
        .map(|line| {
            format!("| {}", escape_control_characters(&truncate_text(line, MAX_LINE_LENGTH)))
        })
        .collect();
    lines.reverse();
    lines.extend(explain_failed_downloads(run)?);
    Ok(lines)
}
