//! What a provider serves besides the turns of a task: account details, search, and auxiliary prompts.

use crate::origin::{HttpMessage, write_response};
use crate::stream::BufferedStream;
use serde_json::{Value, json};

pub const PAGE_TEXT: &str = "Orders ship within 3 days";
pub const SEARCH_QUERY: &str = "wholesale tea price";
pub const SEARCH_RESULT: &str = "Tea costs 3 per box";
/// The only request that a preset allows without a credential.
pub const COPILOT_RELEASES_PATH: &str = "/repos/github/copilot-cli/releases";

pub fn write_json(stream: &mut BufferedStream, body: &Value) {
    write_response(stream, "Content-Type: application/json\r\n", body.to_string());
}

/// Returns the JSON of `request`, without ChatGPT's compression and Code Assist's wrapper.
pub fn parse_request_body(request: &HttpMessage) -> Value {
    let bytes = match request.find_header("content-encoding") {
        Some("zstd") => zstd::decode_all(&request.body[..]).unwrap(),
        _ => request.body.clone(),
    };
    let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    body.get("request").cloned().unwrap_or(body)
}

/// Returns the response for `path`, unless that is a model's endpoint.
pub fn find_service_response(path: &str) -> Option<Value> {
    Some(match path {
        "/v1/alpha/search" | "/backend-api/codex/alpha/search" => json!({"output": SEARCH_RESULT}),
        "/api/oauth/profile" => {
            let account = json!({"uuid": "user", "email": "user@example.test"});
            json!({"account": account, "organization": {"uuid": "shop", "organization_type": "claude_max"}})
        }
        "/backend-api/codex/models" => json!({"models": []}),
        "/backend-api/wham/accounts/check" => {
            let account = json!({"id": "shop", "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"});
            json!({"accounts": [account]})
        }
        "/compatible-mode/v1/models" => json!({"object": "list", "data": [{"id": "qwen3.8-max"}]}),
        "/tokeninfo" => {
            json!({"scope": "https://www.googleapis.com/auth/cloud-platform", "expires_in": 3600})
        }
        "/oauth2/v2/userinfo" => json!({"email": "user@example.test"}),
        "/v1internal:loadCodeAssist" => {
            json!({"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "shop"})
        }
        "/v1internal:fetchAdminControls"
        | "/v1internal:listExperiments"
        | "/v1internal:retrieveUserQuota" => json!({}),
        "/copilot_internal/user" => {
            let endpoints = json!({"api": "https://api.individual.githubcopilot.com"});
            json!({"login": "user", "copilot_plan": "individual", "chat_enabled": true, "is_mcp_enabled": true, "endpoints": endpoints})
        }
        "/copilot_internal/managed_settings" | "/copilot_internal/team_customizations" => json!({}),
        COPILOT_RELEASES_PATH => json!([]),
        "/models" => {
            let limits = json!({"max_context_window_tokens": 200_000, "max_prompt_tokens": 168_000, "max_output_tokens": 32_000});
            let capabilities = json!({"type": "chat", "family": "claude-sonnet-5.5", "limits": limits, "supports": {"streaming": true, "tool_calls": true}});
            json!({"object": "list", "data": [{"id": "claude-sonnet-5.5", "name": "Sonnet", "model_picker_enabled": true, "supported_endpoints": ["/v1/messages"], "capabilities": capabilities}]})
        }
        _ => return None,
    })
}

/// Returns false if `request` is an auxiliary request, such as one for a title.
pub fn is_task_request(request: &Value) -> bool {
    let has_tools = request["tools"].as_array().is_some_and(|tools| !tools.is_empty())
        || request.to_string().contains("additional_tools");
    (has_tools || find_previous_response_number(request).is_some()) && !requests_json(request)
}

/// Pi continues a thread that the provider stores, so its request has only the new messages.
pub fn find_previous_response_number(request: &Value) -> Option<usize> {
    request["thread"]["previous_message_id"].as_str()?.strip_prefix("msg_")?.parse().ok()
}

fn requests_json(request: &Value) -> bool {
    request["generationConfig"]["responseMimeType"].is_string()
        || request["text"]["format"].is_object()
}

/// Agents also ask for a session's title, for which model to use, and for a summary of a fetched
/// page or a search.
pub fn answer_side_request(request: &Value) -> String {
    let text = request.to_string();
    for (request_text, answer) in [(PAGE_TEXT, PAGE_TEXT), (SEARCH_QUERY, SEARCH_RESULT)] {
        if text.contains(request_text) && !requests_json(request) {
            return answer.into();
        }
    }
    match (requests_json(request), request["contents"].is_array()) {
        (true, true) => r#"{"complexity_reasoning": "It is small.", "complexity_score": 10}"#,
        (true, false) => r#"{"title": "Work on the shop"}"#,
        (false, _) => "Work on the shop",
    }
    .into()
}
