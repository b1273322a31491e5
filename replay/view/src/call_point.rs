//! Finds the point in a run's events at which a tool call begins.

use alibi_schemas::{RewindPoint, TraceItem};

use crate::analyzed_run::AnalyzedRun;
use crate::error::{Error, Result};

/// Returns the point just before the call `call_id`, which can also be a unique prefix of its id.
pub fn find_call_point(run: &AnalyzedRun, call_id: &str) -> Result<RewindPoint> {
    let calls =
        Vec::from_iter(run.transcript.entries.iter().filter_map(|entry| match &entry.item {
            TraceItem::ToolCall(call) => Some((call.id.as_str(), entry.seq)),
            _ => None,
        }));
    let list_matches = |is_match: &dyn Fn(&str) -> bool| {
        Vec::from_iter((0..calls.len()).filter(|index| is_match(calls[*index].0)))
    };
    let mut indexes = list_matches(&|id| id == call_id);
    if indexes.is_empty() && !call_id.is_empty() {
        indexes = list_matches(&|id| id.starts_with(call_id));
    }
    let index = match indexes[..] {
        [index] => index,
        [] => return Err(Error::CallNotFound { id: call_id.into(), call_count: calls.len() }),
        _ => return Err(Error::AmbiguousCall { id: call_id.into(), match_count: indexes.len() }),
    };

    let spans = run.diff.list_call_spans(&run.analysis.model);
    let event_count = spans[index].as_ref().map(|span| *span.start()).unwrap_or_else(|| {
        // A trace can be written early or late, so the neighbouring calls bound the position.
        let end = run.analysis.run.event_count();
        let previous_end = spans[..index].iter().flatten().map(|span| span.end() + 1).max();
        let next_start = spans[index..].iter().flatten().map(|span| *span.start()).min();
        calls[index].1.max(previous_end).unwrap_or(end).min(next_start.unwrap_or(end))
    });
    Ok(RewindPoint { event_count, call: Some(calls[index].0.into()) })
}
