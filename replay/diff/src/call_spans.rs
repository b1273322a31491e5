//! Finds the events with which each tool call began and ended.

use std::ops::RangeInclusive;

use crate::diff::TranscriptDiff;
use crate::model::{ActionKind, ProcessModel};

impl TranscriptDiff {
    /// For each tool call, returns the `seq` of its first and last process or change. `None` for a
    /// call that only read files, since repeated reads share one event.
    pub fn list_call_spans(&self, model: &ProcessModel) -> Vec<Option<RangeInclusive<u64>>> {
        let mut spans = vec![None::<RangeInclusive<u64>>; self.call_count()];
        let owned_images = self.ownership.iter_owned_images();
        let image_starts =
            owned_images.map(|(image_id, owner)| (owner, model.images[image_id].seq));
        let changes = model.iter_actions().filter_map(|(image_id, action)| match action.kind {
            ActionKind::File { op, .. } if !op.is_mutation() => None,
            _ => Some((self.ownership.find_owner(image_id, action.seq)?, action.seq)),
        });
        for (call_index, seq) in image_starts.chain(changes) {
            let span = spans[usize::from(call_index)].get_or_insert(seq..=seq);
            *span = seq.min(*span.start())..=seq.max(*span.end());
        }
        spans
    }
}
