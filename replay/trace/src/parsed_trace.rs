use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use alibi_schemas::TraceItem;
use alibi_schemas::text::format_count;

use crate::error::{Error, MalformedLine, Result, TraceError};
use crate::script_scope::ScriptScope;
use crate::turns::ParsedTurn;

/// The items and parse diagnostics of one trace file, or of one HTTP body of model traffic.
#[derive(Clone, Debug, Default)]
pub struct ParsedTrace {
    pub items: Vec<LocatedItem>,
    /// Empty unless [`ReadOptions::reads_turns`](crate::ReadOptions::reads_turns) is set.
    pub turns: Vec<ParsedTurn>,
    /// The number of unrecognised records of each type.
    pub unknown_record_counts: BTreeMap<String, usize>,
    /// Lines that are not valid JSON, excluding a truncated last line.
    pub malformed_lines: Vec<MalformedLine>,
    /// The number of tool calls that are in the records but not in `items`.
    pub unread_call_count: usize,
    /// The trace is a single JSON document that ends prematurely.
    pub is_truncated: bool,
    /// Call ids are sequence numbers, so an equal id in another trace is a different call.
    pub has_local_ids: bool,
    /// The ids of calls whose results the agent harness removed to shrink its context.
    pub(crate) elided_call_ids: HashSet<String>,
    /// For a model response: the call id and scope of each code-mode script.
    pub(crate) scripts: Vec<(String, Arc<ScriptScope>)>,
}

/// A trace item with the position of its record.
#[derive(Clone, Debug)]
pub struct LocatedItem {
    pub item: TraceItem,
    /// The file offset at which the record ends. In a JSON document it includes parser read-ahead.
    pub end_offset: u64,
}

impl ParsedTrace {
    /// Fails if the file at `path` has tool calls that were not read.
    pub fn check_all_calls_read(&self, path: &Path) -> Result<()> {
        match self.unread_call_count {
            0 => Ok(()),
            call_count => Err(Error::new(path, TraceError::UnreadCalls { call_count })),
        }
    }

    /// Returns the reasons why `items` may lack content of the file at `path`.
    pub fn list_warnings(&self, path: &str) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(first_error) = self.malformed_lines.first() {
            let line_count = format_count(self.malformed_lines.len(), "line");
            warnings
                .push(format!("{line_count} of the trace {path} cannot be read: {first_error}"));
        }
        if self.is_truncated {
            warnings.push(format!("the trace {path} is truncated"));
        }
        warnings
    }
}
