use alibi_schemas::{Timestamp, ToolCall, ToolResult, TraceItem};

/// A trace item with the event that recorded it.
#[derive(Clone, Debug)]
pub struct TranscriptEntry {
    pub item: TraceItem,
    /// The `seq` of the `trace` or `http` event. `None` for a trace file on the host.
    pub seq: Option<u64>,
}

impl TranscriptEntry {
    pub fn timestamp(&self) -> Option<Timestamp> {
        match &self.item {
            TraceItem::Message(message) => message.time,
            TraceItem::ToolCall(call) => call.time,
            TraceItem::ToolResult(result) => result.time,
            TraceItem::Compaction(compaction) => compaction.time,
        }
    }

    pub(super) fn as_call(&self) -> Option<&ToolCall> {
        if let TraceItem::ToolCall(call) = &self.item { Some(call) } else { None }
    }

    pub(super) fn as_result(&self) -> Option<&ToolResult> {
        if let TraceItem::ToolResult(result) = &self.item { Some(result) } else { None }
    }
}
