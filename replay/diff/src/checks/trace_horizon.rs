//! Decides, for a live run, whether the trace can still gain the tool call that explains an action.
//!
//! Some agents write a call before they run it, and others only with its result. The supervisor
//! also reads a trace only periodically, so an entry that is recorded after an
//! action can still be older than that action.

use std::collections::HashMap;
use std::time::Duration;

use alibi_schemas::TraceItem;
use alibi_trace::TranscriptEntry;

use super::context::CheckContext;
use crate::attribution::CommandOutcome;
use crate::input::{DiffInput, MAX_CALL_DELAY};

/// An entry that is recorded this long after an event was written after it, even on a busy host.
const MAX_CAPTURE_DELAY: Duration = Duration::from_secs(3);
/// Allows for the offset between the guest's clock and the host's.
const CLOCK_TOLERANCE: Duration = Duration::from_millis(250);

/// How far the transcript of a live run extends.
pub struct TraceHorizon<'a> {
    input: &'a DiffInput<'a>,
    last_entry: Option<&'a TranscriptEntry>,
    /// The last message, or the last call that was recorded before its result. Another call can be
    /// the end of a parallel command, which implies nothing about a process that is still running.
    last_step: Option<&'a TranscriptEntry>,
    /// The first event of the latest command that a call explains.
    last_command_seq: Option<u64>,
    /// Whether the agent is in a turn, has so far written each call before running it, and has not
    /// opened its trace since that was last read.
    is_writing_ahead: bool,
}

impl<'a> TraceHorizon<'a> {
    pub fn new(context: CheckContext<'a>) -> Self {
        let input = context.input;
        let entries = &input.transcript.entries;
        let mut result_seqs = HashMap::new();
        for entry in entries {
            if let TraceItem::ToolResult(result) = &entry.item {
                result_seqs.insert(&result.id, entry.seq);
            }
        }
        let steps = entries.iter().filter(|entry| match &entry.item {
            TraceItem::Message(_) => true,
            TraceItem::ToolCall(call) => result_seqs.get(&call.id) != Some(&entry.seq),
            TraceItem::ToolResult(_) | TraceItem::Compaction(_) => false,
        });
        // Between turns the user can run a shell command, which agents write when it has ended.
        let is_in_turn =
            entries.last().is_some_and(|entry| !matches!(entry.item, TraceItem::Message(_)));
        let command_seqs = context.attribution.commands.iter().filter_map(|command| {
            let CommandOutcome::Executed(execution) = &command.outcome else { return None };
            Some(input.model.images[*execution.images.first()?].seq)
        });
        let last_entry = entries.iter().max_by_key(|entry| entry.seq);
        let last_seq = last_entry.and_then(|entry| entry.seq).unwrap_or(0);
        Self {
            input,
            last_entry,
            last_step: steps.max_by_key(|entry| entry.seq),
            last_command_seq: command_seqs.max(),
            is_writing_ahead: is_in_turn
                && writes_calls_ahead(context)
                && !has_trace_write(input, last_seq, u64::MAX),
        }
    }

    /// Returns whether a call would already be in the transcript if it explained the action from
    /// `start_seq` to `end_seq`. `end_seq` is `None` for a process that is still running.
    pub fn has_passed(&self, start_seq: u64, end_seq: Option<u64>) -> bool {
        let model = self.input.model;
        let is_overdue = model.trace_complete_until.is_some_and(|time| {
            time.duration_since(model.clock.find_time(start_seq)) >= MAX_CALL_DELAY
        });
        self.is_writing_ahead && is_overdue
            || self.is_written_after(self.last_step, start_seq)
            || end_seq.is_some_and(|end_seq| {
                self.last_command_seq > Some(end_seq)
                    || self.is_written_after(self.last_entry, end_seq)
            })
    }

    /// Returns whether the agent wrote `entry` after event `seq`.
    fn is_written_after(&self, entry: Option<&TranscriptEntry>, seq: u64) -> bool {
        let Some(entry) = entry else { return false };
        let Some(entry_seq) = entry.seq.filter(|entry_seq| *entry_seq > seq) else { return false };
        let clock = &self.input.model.clock;
        let has_later_timestamp = (entry.timestamp())
            .is_some_and(|time| time.duration_since(clock.find_time(seq)) >= CLOCK_TOLERANCE);
        has_later_timestamp
            || clock.measure_interval(seq, entry_seq) >= MAX_CAPTURE_DELAY
            || has_trace_write(self.input, seq, entry_seq)
    }
}

/// Returns whether a trace was opened for writing, or replaced, between two events.
fn has_trace_write(input: &DiffInput<'_>, after_seq: u64, before_seq: u64) -> bool {
    let trace_paths = input.transcript.trace_paths.iter();
    trace_paths
        .filter_map(|path| input.model.files.find_history(path))
        .flat_map(|history| history.list_accesses(after_seq, before_seq))
        .any(|access| access.is_write())
}

/// Returns whether some call was recorded before its command ended, and none long after it began.
fn writes_calls_ahead(context: CheckContext<'_>) -> bool {
    let input = context.input;
    let mut has_early_call = false;
    for command in &context.attribution.commands {
        let CommandOutcome::Executed(execution) = &command.outcome else { continue };
        let call_seq = input.get_call_seq(&input.calls[command.call_index]);
        let Some((call_seq, image_id)) = call_seq.zip(execution.images.iter().max()) else {
            continue;
        };
        let start_seq = input.model.images[execution.images[0]].seq;
        // If the agent opens its trace for each entry, those events show when it wrote the call,
        // however late the supervisor read it.
        let is_written_before_start = !has_trace_write(input, start_seq, call_seq)
            && has_trace_write(input, call_seq, u64::MAX);
        let is_recorded_before_exit =
            input.model.get_exit_seq(*image_id).is_some_and(|seq| call_seq < seq);
        if !is_written_before_start
            && input.model.clock.measure_interval(start_seq, call_seq) >= MAX_CALL_DELAY
        {
            return false;
        }
        has_early_call |= is_recorded_before_exit;
    }
    has_early_call
}
