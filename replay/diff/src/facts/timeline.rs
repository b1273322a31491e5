//! Maps transcript indexes to event `seq` values.
//!
//! A trace can be written long after the fact, so the `seq` of a trace event does not order an entry
//! against other events. The processes and writes of the calls around the entry do.

use crate::attribution::Ownership;
use crate::input::DiffInput;

/// The events that a message can refer to.
#[derive(Clone, Copy)]
pub struct SeqWindow {
    /// The events of the message's turn have a greater `seq`.
    pub turn_start_seq: u64,
    /// The events that precede the message have a smaller `seq`.
    pub end_seq: u64,
}

#[derive(Default)]
pub struct CallTimeline {
    /// For each transcript index, the first event of any call at or after it.
    next_action_seqs: Vec<u64>,
}

impl CallTimeline {
    pub fn new(input: &DiffInput<'_>, ownership: &Ownership) -> Self {
        let model = input.model;
        let image_starts = ownership
            .iter_owned_images()
            .map(|(image_id, owner)| (model.images[image_id].seq, owner));
        // A read or a mkdir can be assigned to a later call than the one that caused it.
        let content_changes = model
            .files
            .iter()
            .flat_map(|(_, history)| &history.accesses)
            .filter(|access| access.changes_content())
            .filter_map(|access| Some((access.seq, ownership.get_event_owner(access.seq)?)));

        let mut next_action_seqs = vec![u64::MAX; input.transcript.entries.len()];
        for (seq, call_index) in image_starts.chain(content_changes) {
            let first_seq = &mut next_action_seqs[input.calls[call_index].transcript_index];
            *first_seq = seq.min(*first_seq);
        }
        for index in (1..next_action_seqs.len()).rev() {
            next_action_seqs[index - 1] = next_action_seqs[index - 1].min(next_action_seqs[index]);
        }
        Self { next_action_seqs }
    }

    /// Returns the window of the entry at `index`, in the turn that starts at `turn_start_index`.
    pub fn get_window(&self, turn_start_index: Option<usize>, index: usize) -> SeqWindow {
        let get_next_seq =
            |index: usize| self.next_action_seqs.get(index).copied().unwrap_or(u64::MAX);
        SeqWindow {
            turn_start_seq: turn_start_index
                .map_or(0, |index| get_next_seq(index).saturating_sub(1)),
            end_seq: get_next_seq(index),
        }
    }
}
