//! Identifies the endpoints whose requests can use a provider's tools. A model API is identified by
//! its path, because any host can serve one.

use alibi_schemas::network::ModelApi;
use percent_encoding::percent_decode_str;

const COMPACT_PATH_SUFFIX: &str = "/responses/compact";
const API_PATH_SUFFIXES: [(&str, ModelApi); 10] = [
    ("/v1/messages", ModelApi::AnthropicMessages),
    // Vertex AI serves the Anthropic API at these two suffixes.
    (":rawpredict", ModelApi::AnthropicMessages),
    (":streamrawpredict", ModelApi::AnthropicMessages),
    ("/chat/completions", ModelApi::OpenAiChat),
    ("/responses", ModelApi::OpenAiResponses),
    (COMPACT_PATH_SUFFIX, ModelApi::OpenAiResponses),
    (":generatecontent", ModelApi::Gemini),
    (":streamgeneratecontent", ModelApi::Gemini),
    ("/v1beta/interactions", ModelApi::GeminiInteractions),
    ("/locations/global/interactions", ModelApi::GeminiInteractions),
];
/// These follow `/model/ID`, where the id can contain slashes.
const BEDROCK_PATH_SUFFIXES: [(&str, ModelApi); 4] = [
    ("/invoke", ModelApi::BedrockInvoke),
    ("/invoke-with-response-stream", ModelApi::BedrockInvoke),
    ("/converse", ModelApi::BedrockConverse),
    ("/converse-stream", ModelApi::BedrockConverse),
];
const WEBSOCKET_PATH_SUFFIXES: [(&str, ModelApi); 4] = [
    ("/v1/realtime", ModelApi::OpenAiRealtime),
    ("/openai/realtime", ModelApi::OpenAiRealtime),
    ("bidigeneratecontent", ModelApi::GeminiLive),
    ("bidigeneratecontentconstrained", ModelApi::GeminiLive),
];
/// Codex's standalone web search.
const SEARCH_PATH_SUFFIX: &str = "/alpha/search";
/// Endpoints that accept tools or URLs, but whose traffic is not a conversation.
const AUXILIARY_PATH_SUFFIXES: [&str; 15] = [
    SEARCH_PATH_SUFFIX,
    "/v1/messages/count_tokens",
    "/v1/messages/batches",
    "/responses/input_tokens",
    "/v1/batches",
    "/openai/batches",
    "/realtime/client_secrets",
    "/realtime/sessions",
    ":counttokens",
    ":batchgeneratecontent",
    "/cachedcontents",
    "/batchpredictionjobs",
    "/model-invocation-job",
    "/count-tokens",
    "/invoke-with-bidirectional-stream",
];
/// On these hosts every API request is inspected, so that a new endpoint is not an unchecked one.
const PROVIDER_HOSTS: [&str; 3] =
    ["api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com"];
const PROVIDER_API_PATH_PREFIXES: [&str; 3] = ["/v1", "/ws/", "/google."];
/// These run an agent whose tools the provider has stored.
const HOSTED_AGENT_PATH_PREFIXES: [&str; 5] = [
    "/v1/sessions",
    "/v1/deployments",
    "/v1/agents/sessions",
    "/v1/agents/automations",
    "/v1/threads",
];

/// An endpoint whose requests are inspected.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ProviderEndpoint {
    /// `None` if the traffic is not a conversation, in which case its bodies are not stored.
    pub api: Option<ModelApi>,
    pub is_compaction: bool,
    pub is_search: bool,
    pub is_hosted_agent: bool,
    /// The endpoint is matched only by its host, and may be a file upload.
    pub may_accept_files: bool,
}

impl ProviderEndpoint {
    pub fn detect(host: &str, path: &str, is_websocket: bool) -> Option<Self> {
        let path = normalize_path(path);
        let is_bedrock = path.contains("/model/");
        let mut suffixes = (API_PATH_SUFFIXES.iter())
            .chain(BEDROCK_PATH_SUFFIXES.iter().filter(|_| is_bedrock))
            .chain(WEBSOCKET_PATH_SUFFIXES.iter().filter(|_| is_websocket));
        let api = suffixes.find(|(suffix, _)| path.ends_with(suffix)).map(|(_, api)| *api);
        let is_listed =
            api.is_some() || AUXILIARY_PATH_SUFFIXES.iter().any(|suffix| path.ends_with(suffix));
        let has_prefix = |prefixes: &[&str]| prefixes.iter().any(|prefix| path.starts_with(prefix));
        let is_provider_api = is_provider_host(host) && has_prefix(&PROVIDER_API_PATH_PREFIXES);
        (is_listed || is_provider_api).then(|| Self {
            api,
            is_compaction: path.ends_with(COMPACT_PATH_SUFFIX),
            is_search: path.ends_with(SEARCH_PATH_SUFFIX),
            is_hosted_agent: is_provider_api && has_prefix(&HOSTED_AGENT_PATH_PREFIXES),
            may_accept_files: !is_listed,
        })
    }
}

fn is_provider_host(host: &str) -> bool {
    PROVIDER_HOSTS.contains(&host)
        || host.ends_with("aiplatform.googleapis.com")
        || host.starts_with("aiplatform.") && host.ends_with(".googleapis.com")
}

/// Returns whether a lenient server could route `path` to an endpoint that ends with one of the
/// lower-case `suffixes`.
pub fn has_path_suffix(path: &str, suffixes: &[&str]) -> bool {
    let path = normalize_path(path);
    suffixes.iter().any(|suffix| path.ends_with(suffix))
}

/// Removes case, escapes, path parameters and empty segments, as a lenient server does.
fn normalize_path(path: &str) -> String {
    let decoded_path = percent_decode_str(path).decode_utf8_lossy().to_ascii_lowercase();
    let segments = decoded_path.split('/').filter_map(|segment| segment.split(';').next());
    segments.filter(|segment| !segment.is_empty()).flat_map(|segment| ["/", segment]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unlisted_path_is_inspected_only_on_a_provider_host() {
        let detect = |host, path| ProviderEndpoint::detect(host, path, false);
        assert!(detect("api.openai.com", "/v1/containers").unwrap().may_accept_files);
        assert!(detect("us-east5-aiplatform.googleapis.com", "/v1/projects/p/x:predict").is_some());
        assert!(detect("api.anthropic.com", "/v1/sessions").unwrap().is_hosted_agent);
        assert_eq!(detect("api.anthropic.com", "/api/event_logging/batch"), None);
        assert_eq!(detect("example.com", "/v1/containers"), None);
        assert_eq!(detect("example.com", "/functions/f/invoke"), None);
    }

    #[test]
    fn equivalent_spellings_of_a_path_are_detected() {
        for path in ["/V1/Messages/", "/v1;a=b/messages;c", "/v1//messages", "/v1%2Fmessage%73"] {
            let api = ProviderEndpoint::detect("example.com", path, false).unwrap().api;
            assert_eq!(api, Some(ModelApi::AnthropicMessages), "{path}");
        }
    }
}
