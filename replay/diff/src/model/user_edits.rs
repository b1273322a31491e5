//! The changes that the user made to one file of a live run, with `alibi exec` or `alibi sync`.

use std::ops::Range;

use similar::TextMerge;

/// A larger file is not merged, which bounds the time of a check.
const MAX_MERGED_BYTES: usize = 1 << 20;

/// Consecutive changes by the user. A hash is `None` if the file is absent or was not stored.
pub struct UserEdit {
    seq: u64,
    old_hash: Option<Box<str>>,
    pub new_hash: Option<Box<str>>,
    /// Whether the agent had not changed the file before.
    is_original: bool,
    /// Whether the agent has not changed the file since, so that a new version is the user's.
    is_open: bool,
}

/// Sorted by `seq`.
#[derive(Default)]
pub struct UserEdits(Vec<UserEdit>);

impl UserEdits {
    pub(super) fn find_open_edit(&self) -> Option<&UserEdit> {
        self.0.last().filter(|edit| edit.is_open)
    }

    /// Returns the `seq` of the first edit after `after_seq`.
    pub fn find_next_seq(&self, after_seq: u64) -> Option<u64> {
        self.0.iter().map(|edit| edit.seq).find(|seq| *seq > after_seq)
    }

    /// Does nothing if an edit is open.
    pub(super) fn begin_edit(&mut self, seq: u64, old_hash: Option<Box<str>>, is_original: bool) {
        if self.find_open_edit().is_none() {
            self.0.push(UserEdit { seq, old_hash, new_hash: None, is_original, is_open: true });
        }
    }

    /// Sets the result of the last edit. Returns whether that is the agent's original version.
    pub(super) fn set_new_hash(&mut self, hash: Option<Box<str>>) -> bool {
        self.0.last_mut().is_some_and(|edit| {
            edit.new_hash = hash;
            edit.is_original
        })
    }

    /// Returns the `seq` and the hash of the open edit's version, unless that is the original.
    pub(super) fn close_edit(&mut self) -> Option<(u64, Option<Box<str>>)> {
        let edit = self.0.last_mut().filter(|edit| edit.is_open)?;
        edit.is_open = false;
        (!edit.is_original).then(|| (edit.seq, edit.new_hash.clone()))
    }

    /// Merges the edits in `seqs` into `content`, an earlier version. The difference between the
    /// result and a later version is then the agent's alone. An edit that conflicts is omitted.
    pub fn apply_to(
        &self,
        content: Option<Vec<u8>>,
        seqs: Range<u64>,
        read_content: &dyn Fn(&str) -> Option<Vec<u8>>,
    ) -> Option<Vec<u8>> {
        let read_version = |hash: &Option<Box<str>>| {
            read_content(hash.as_deref()?).filter(|version| version.len() <= MAX_MERGED_BYTES)
        };
        let mut content = content?;
        for edit in self.0.iter().filter(|edit| seqs.contains(&edit.seq)) {
            if content.len() <= MAX_MERGED_BYTES
                && let Some(old_version) = read_version(&edit.old_hash)
                && let Some(new_version) = read_version(&edit.new_hash)
            {
                let merge = TextMerge::from_lines(&old_version[..], &content[..], &new_version[..]);
                let mut merged_content = Vec::new();
                if !merge.is_conflicted() && merge.to_writer(&mut merged_content).is_ok() {
                    content = merged_content;
                }
            }
        }
        Some(content)
    }
}
