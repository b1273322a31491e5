//! The names of providers' tools, as their SDKs declare them.

use alibi_schemas::provider_tool::ProviderToolKind::{
    self, CodeExecution, Fetch, Mcp, Search, Unknown,
};

/// Types of tools that the client runs, or that use only the provider's own models and files.
const LOCAL_TOOL_TYPES: [&str; 22] = [
    "advisor",
    "apply_patch",
    "bash",
    "browser_toolset",
    "clock",
    "computer",
    "computer_toolset",
    "computer_use",
    "computer_use_preview",
    "custom",
    "function",
    "image_generation",
    "local_shell",
    // It refers to an entry of `mcp_servers`, which is checked.
    "mcp_toolset",
    "memory",
    "namespace",
    "text_editor",
    "tool_search",
    "tool_search_tool_bm25",
    "tool_search_tool_regex",
    "video_read",
    "wait",
];

/// Classifies the `type` of a tool in the Anthropic, OpenAI and Gemini Interactions APIs, or the
/// name of a Bedrock system tool. Returns `None` for a local tool.
pub fn classify_tool_type(tool_type: &str) -> Option<ProviderToolKind> {
    Some(match remove_date_suffix(tool_type) {
        "web_search" | "web_search_preview" | "file_search" | "google_search" | "google_maps"
        | "retrieval" | "nova_grounding" => Search,
        "code_execution"
        | "bash_code_execution"
        | "text_editor_code_execution"
        | "code_interpreter"
        | "shell"
        | "programmatic_tool_calling"
        | "nova_code_interpreter" => CodeExecution,
        "web_fetch" | "url_context" => Fetch,
        "mcp" | "mcp_server" => Mcp,
        name if LOCAL_TOOL_TYPES.contains(&name) => return None,
        _ => Unknown,
    })
}

/// Removes a version such as `_20260318` or `_2025_08_26`.
fn remove_date_suffix(tool_type: &str) -> &str {
    let is_date = |suffix: &str| suffix.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_');
    match tool_type.rsplit_once("_20") {
        Some((name, suffix)) if is_date(suffix) => name,
        _ => tool_type,
    }
}

/// Gemini and Bedrock select a tool by a key, not by a `type`. Each entry is a normalized key and the
/// equivalent type.
pub const TOOL_TYPES_BY_KEY: [(&str, &str); 10] = [
    ("codeexecution", "code_execution"),
    ("enterprisewebsearch", "web_search"),
    ("exaaisearch", "web_search"),
    ("filesearch", "file_search"),
    ("googlemaps", "google_maps"),
    ("googlesearch", "google_search"),
    ("googlesearchretrieval", "google_search"),
    ("parallelaisearch", "web_search"),
    ("retrieval", "retrieval"),
    ("urlcontext", "url_context"),
];
/// Keys of a tool that are local, or whose values are classified as objects of their own.
pub const NEUTRAL_TOOL_KEYS: [&str; 7] = [
    "cachepoint",
    "computeruse",
    "function",
    "functiondeclarations",
    "mcpservers",
    "systemtool",
    "toolspec",
];
