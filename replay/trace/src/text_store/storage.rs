use std::sync::{Arc, Once};

use alibi_schemas::{TraceItem, TraceText};

use super::heap::HeapText;
use super::spill::spill_text;

/// A reference to a shorter text would save little.
const MIN_STORED_BYTES: usize = 192;

/// Makes `text` shared, on the heap or in a temporary file. Its content is unchanged.
pub fn store_text(text: &mut TraceText) {
    let TraceText::Owned(content) = text else { return };
    if content.len() < MIN_STORED_BYTES {
        return;
    }
    if !HeapText::has_capacity_for(content) {
        match spill_text(content) {
            Ok(spilled_text) => return *text = TraceText::Shared(Arc::new(spilled_text)),
            Err(error) => {
                static WARNING: Once = Once::new();
                WARNING.call_once(|| {
                    tracing::warn!(%error, "cannot write a temporary file, so texts stay in memory");
                });
            }
        }
    }
    *text = TraceText::Shared(Arc::new(HeapText::new(std::mem::take(content))));
}

/// Applies [`store_text`] to each text of `item`.
pub fn store_item_texts(item: &mut TraceItem) {
    match item {
        TraceItem::Message(message) => store_text(&mut message.text),
        TraceItem::ToolCall(call) => {
            let written_texts = call.written.iter_mut().map(|written| &mut written.text);
            written_texts.chain(&mut call.command).for_each(store_text);
        }
        TraceItem::ToolResult(result) => store_text(&mut result.output),
        TraceItem::Compaction(_) => {}
    }
}
