use alibi_schemas::MessageRole;
use serde_json::Value;

/// Maps the role names of all supported formats. An unknown `role_name` is the system role.
pub fn parse_role(role_name: &Value) -> MessageRole {
    match role_name.as_str() {
        Some("user" | "human") => MessageRole::User,
        Some("assistant" | "agent" | "model" | "gemini") => MessageRole::Assistant,
        _ => MessageRole::System,
    }
}
