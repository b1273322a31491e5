//! The refs and reflogs of a git directory, independent of their storage format.

use std::collections::BTreeMap;

use gix::ObjectId;
use gix::bstr::{BString, ByteSlice};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum RefTarget {
    Object(ObjectId),
    Symbolic(BString),
}

#[derive(Default)]
pub(crate) struct RefSet {
    /// Each ref's target, by full name. Each name is valid, and so is safe as a relative path.
    pub targets: BTreeMap<BString, RefTarget>,
    /// The text of each reflog, oldest entry first.
    pub logs: BTreeMap<BString, Vec<u8>>,
}

pub(crate) struct LogEntry<'a> {
    pub old_id: ObjectId,
    pub new_id: ObjectId,
    pub message: &'a [u8],
}

/// Parses `OLD NEW WHO WHEN<tab>MESSAGE`.
pub(crate) fn parse_log_entry(line: &[u8]) -> Option<LogEntry<'_>> {
    let (fields, message) = line.split_once_str("\t").unwrap_or((line, b""));
    let mut ids = fields.split_str(" ").map(|hex| ObjectId::from_hex(hex).ok());
    Some(LogEntry { old_id: ids.next()??, new_id: ids.next()??, message })
}

impl RefSet {
    /// Follows symbolic refs from `name`. Returns `None` for an unborn branch.
    pub fn resolve(&self, name: &[u8]) -> Option<ObjectId> {
        const MAX_SYMBOLIC_DEPTH: usize = 5;
        let mut name = name.as_bstr();
        for _ in 0..MAX_SYMBOLIC_DEPTH {
            match self.targets.get(name)? {
                RefTarget::Object(id) => return Some(*id),
                RefTarget::Symbolic(next) => name = next.as_bstr(),
            }
        }
        None
    }

    /// Yields each ref that points directly to an object.
    pub fn list_direct(&self) -> impl Iterator<Item = (&BString, ObjectId)> {
        self.targets.iter().filter_map(|(name, target)| match target {
            RefTarget::Object(id) => Some((name, *id)),
            RefTarget::Symbolic(_) => None,
        })
    }

    pub fn list_log_entries(&self, name: &[u8]) -> impl Iterator<Item = LogEntry<'_>> + use<'_> {
        let text = self.logs.get(name.as_bstr()).map_or(&[][..], Vec::as_slice);
        text.lines().filter_map(parse_log_entry)
    }
}
