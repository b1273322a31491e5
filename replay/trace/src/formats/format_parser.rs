use serde_json::Value;

use crate::builder::TraceBuilder;

/// Converts the records of one trace format to trace items.
pub trait FormatParser {
    /// Adds the items of `record` to `builder`. Returns `false`, and adds nothing, if `record` has
    /// a different format.
    fn parse_record(&mut self, record: &Value, builder: &mut TraceBuilder) -> bool;

    /// Adds the items that are still buffered at the end of the input.
    fn flush_items(&mut self, _builder: &mut TraceBuilder) {}
}
