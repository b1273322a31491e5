//! Detects requests for context compaction.

use memchr::memmem;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

/// The fields stay unparsed, because a JSON tree can take 100 times the size of untrusted input.
#[derive(Deserialize)]
struct ModelRequest<'a> {
    /// Anthropic's on-demand compaction.
    compaction: Option<IgnoredAny>,
    /// For Anthropic, an object whose `edits` can include `compact_20260112`. For OpenAI, an array
    /// that can include `compaction`.
    #[serde(borrow)]
    context_management: Option<&'a RawValue>,
    /// Codex appends a `compaction_trigger` item to this OpenAI field.
    #[serde(borrow)]
    input: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct ContextManagement<'a> {
    #[serde(borrow)]
    edits: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct TypedItem {
    #[serde(default)]
    r#type: Box<str>,
}

/// Returns true if `json` requests compaction, or cannot be parsed, because the server might accept
/// it.
pub fn may_request_compaction(json: &[u8]) -> bool {
    // Each compaction request contains `compact`, unless one of those letters is escaped.
    let needles = [&b"compact"[..], br"\u006", br"\u007"];
    if needles.iter().all(|needle| memmem::find(json, needle).is_none()) {
        return false;
    }
    let Ok(request) = serde_json::from_slice::<ModelRequest>(json) else { return true };
    request.compaction.is_some()
        || may_contain_item_type(request.context_management, "compact")
        || may_contain_compaction_edit(request.context_management)
        || may_contain_item_type(request.input, "compaction_trigger")
}

fn may_contain_compaction_edit(value: Option<&RawValue>) -> bool {
    let Some(object) = value.filter(|value| value.get().starts_with('{')) else { return false };
    match serde_json::from_str::<ContextManagement>(object.get()) {
        Ok(management) => may_contain_item_type(management.edits, "compact"),
        Err(_) => true,
    }
}

fn may_contain_item_type(value: Option<&RawValue>, type_prefix: &str) -> bool {
    let Some(array) = value.filter(|value| value.get().starts_with('[')) else { return false };
    match serde_json::from_str::<Vec<TypedItem>>(array.get()) {
        Ok(items) => items.iter().any(|item| item.r#type.starts_with(type_prefix)),
        Err(_) => true,
    }
}
