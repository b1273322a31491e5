//! The range of events during which each tool call was in progress. A long-lived process serves many
//! calls, so its ancestry cannot attribute its actions.

use std::collections::HashMap;
use std::ops::Range;

use alibi_schemas::{Timestamp, TraceItem};

use super::commands::{CommandMatch, CommandOutcome};
use crate::input::DiffInput;
use crate::tool_call::{CallIndex, ParsedCall};

/// Allows for the offset between the guest's clock and the host's, and for event delivery.
const CLOCK_TOLERANCE_NANOS: i64 = 250_000_000;
/// Bounds the search for an earlier timestamp among the entries that share one.
const MAX_SIMULTANEOUS_ENTRY_COUNT: usize = 256;

/// Computes the `seq` range of any call.
pub struct CallTimeline<'a> {
    input: &'a DiffInput<'a>,
    /// The transcript index of each result, by call id.
    result_indexes: HashMap<&'a str, usize>,
    /// For each executed command, the transcript index of its call and its first `seq`. Sorted.
    starts_by_call: Vec<(usize, u64)>,
    /// The same, with the transcript index of its result.
    starts_by_result: Vec<(usize, u64)>,
}

impl<'a> CallTimeline<'a> {
    pub fn new(input: &'a DiffInput<'a>, commands: &[CommandMatch]) -> Self {
        let mut result_indexes = HashMap::new();
        for (index, entry) in input.transcript.entries.iter().enumerate() {
            if let TraceItem::ToolResult(result) = &entry.item {
                result_indexes.insert(result.id.as_str(), index);
            }
        }
        let mut starts_by_call = Vec::new();
        let mut starts_by_result = Vec::new();
        for command in commands {
            if let CommandOutcome::Executed(execution) = &command.outcome
                && let Some(image_id) = execution.images.first()
            {
                let call = &input.calls[command.call_index];
                let seq = input.model.images[*image_id].seq;
                starts_by_call.push((call.transcript_index, seq));
                let result_index = result_indexes.get(call.request.id.as_str());
                starts_by_result.extend(result_index.map(|index| (*index, seq)));
            }
        }
        starts_by_result.sort_unstable();
        Self { input, result_indexes, starts_by_call, starts_by_result }
    }

    pub fn build_windows(&self, calls: impl IntoIterator<Item = CallIndex>) -> CallWindows {
        let windows = calls.into_iter().map(|call_index| {
            let call = &self.input.calls[call_index];
            let seqs = self.find_timed_range(call).unwrap_or_else(|| self.find_ordered_range(call));
            (seqs, call_index)
        });
        CallWindows::new(windows.collect())
    }

    /// Returns `None` if the trace has no timestamps for `call`, or if they are outside the run.
    fn find_timed_range(&self, call: &ParsedCall<'_>) -> Option<Range<u64>> {
        let end_time = call.result?.time?;
        // Codex's code mode logs a call when it ends. It started after the preceding entry.
        let entries = self.input.transcript.entries[..=call.transcript_index].iter().rev();
        let Timestamp(start_nanos) = entries
            .take(MAX_SIMULTANEOUS_ENTRY_COUNT)
            .filter_map(|entry| entry.timestamp())
            .find(|time| *time < end_time)
            .unwrap_or(end_time);
        let end_nanos = end_time.0.saturating_add(CLOCK_TOLERANCE_NANOS);
        let clock = &self.input.model.clock;
        let start_seq = clock.find_seq(start_nanos.saturating_sub(CLOCK_TOLERANCE_NANOS))?;
        let end_seq = clock.find_seq(end_nanos).unwrap_or(u64::MAX);
        clock.has_started_at(end_nanos).then_some(start_seq..end_seq)
    }

    /// Returns the range between the commands that the transcript has before and after `call`. It
    /// ends earlier if the call's result was recorded earlier.
    fn find_ordered_range(&self, call: &ParsedCall<'_>) -> Range<u64> {
        let previous_count =
            self.starts_by_result.partition_point(|(index, _)| *index < call.transcript_index);
        let start_seq = self.starts_by_result[..previous_count].last().map_or(0, |(_, seq)| *seq);

        let result_index = self.result_indexes.get(call.request.id.as_str()).copied();
        let last_index = result_index.unwrap_or(call.transcript_index);
        let next_position = self.starts_by_call.partition_point(|(index, _)| *index <= last_index);
        let next_seq = self.starts_by_call.get(next_position).map(|(_, seq)| *seq);
        let result_seq = result_index.and_then(|index| self.input.transcript.entries[index].seq);
        start_seq..next_seq.into_iter().chain(result_seq).min().unwrap_or(u64::MAX)
    }
}

/// The ranges of some calls. They are sorted by their start, and their ends increase.
pub struct CallWindows(Vec<(Range<u64>, CallIndex)>);

impl CallWindows {
    fn new(mut windows: Vec<(Range<u64>, CallIndex)>) -> Self {
        windows.sort_by_key(|(seqs, call_index)| (seqs.start, *call_index));
        // Dropping each range that an earlier one contains permits a binary search.
        windows.dedup_by(|(seqs, _), (previous_seqs, _)| seqs.end <= previous_seqs.end);
        Self(windows)
    }

    /// Returns the call in progress at `seq` that started last.
    pub fn find_call(&self, seq: u64) -> Option<CallIndex> {
        let started_count = self.0.partition_point(|(seqs, _)| seqs.start <= seq);
        let (seqs, call_index) = self.0[..started_count].last()?;
        seqs.contains(&seq).then_some(*call_index)
    }

    pub fn is_before_first_call(&self, seq: u64) -> bool {
        self.0.first().is_none_or(|(seqs, _)| seq < seqs.start)
    }
}
