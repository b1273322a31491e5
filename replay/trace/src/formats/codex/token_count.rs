use serde_json::Value;

use crate::builder::TraceBuilder;

/// Adds the counts of a `token_count` event. Codex repeats the event, with the same total, when
/// only its rate limits change. The oldest releases have the counts in the event itself.
pub fn add_token_count(event: &Value, builder: &mut TraceBuilder) {
    match event.get("info") {
        Some(info) if builder.mark_seen(("usage", &info["total_token_usage"])) => {
            builder.turns.add_usage(&info["last_token_usage"]);
        }
        Some(_) => {}
        None => builder.turns.add_usage(event),
    }
}
