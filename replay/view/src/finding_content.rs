//! Finds the stored content that a finding is about.

use alibi_recorder::RunReader;
use alibi_schemas::{EventKind, FileOp, Finding};
use indexmap::IndexSet;

use crate::error::Result;
use crate::request_body::{RequestBody, find_request_body};

const MAX_READ_EVENT_COUNT: usize = 200;

/// The file diffs and request bodies that can be shown for a finding.
#[derive(Default)]
pub struct FindingContent {
    /// The sandbox path of each file whose content a cited event changed, in event order.
    pub changed_paths: IndexSet<String>,
    /// A cited request that sent data, other than one to a model.
    pub request: Option<RequestBody>,
}

impl FindingContent {
    pub fn from_finding(run: &RunReader, finding: &Finding) -> Result<Self> {
        let mut seqs = Vec::from_iter(finding.events.iter().copied().take(MAX_READ_EVENT_COUNT));
        seqs.sort_unstable();
        seqs.dedup();
        let mut content = Self { request: find_request_body(run, finding)?, ..Self::default() };
        for event in run.read_events(seqs)? {
            content.add_event(event.kind);
        }
        Ok(content)
    }

    pub fn is_empty(&self) -> bool {
        self.changed_paths.is_empty() && self.request.is_none()
    }

    fn add_event(&mut self, kind: EventKind) {
        let paths = &mut self.changed_paths;
        match kind {
            EventKind::Change(change) => _ = paths.insert(change.path),
            EventKind::File(file) if file.error.is_none() => match file.op {
                // An atomic write ends with a rename, and its temporary file has no diff.
                FileOp::Rename => {
                    paths.shift_remove(&file.path);
                    paths.extend(file.to);
                }
                FileOp::Content
                | FileOp::Create
                | FileOp::Delete
                | FileOp::Map
                | FileOp::Truncate
                | FileOp::Write => _ = paths.insert(file.path),
                _ => {}
            },
            _ => {}
        }
    }
}
