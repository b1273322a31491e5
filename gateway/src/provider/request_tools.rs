//! Finds the provider's own tools, and the inputs that it would download, in a request.
//!
//! One set of rules covers every API and every depth: proxies accept one provider's fields at
//! another's path, batches nest requests, and messages can declare further tools.

use std::collections::BTreeSet;

use alibi_schemas::network::ModelApi;
use alibi_schemas::provider_tool::ProviderToolKind::{
    self, CodeExecution, Fetch, Mcp, Search, Uninspected, Unknown, UrlInput,
};
use alibi_schemas::provider_tool::{ProviderToolStage, ProviderToolUse};
use serde_json::value::RawValue;

use super::endpoint::ProviderEndpoint;
use super::json::{InspectionError, JsonObject};
use super::tool_types::{NEUTRAL_TOOL_KEYS, TOOL_TYPES_BY_KEY, classify_tool_type};
use crate::limits::MAX_OFFERED_TOOL_COUNT;

/// Normalized keys whose value is a URL or `{"url": URL}`, with their usual spellings.
const URL_KEYS: [(&str, &str); 10] = [
    ("audiourl", "audio_url"),
    ("documenturl", "document_url"),
    ("filedata", "file_data"),
    ("fileid", "file_id"),
    ("fileuri", "file_uri"),
    ("fileurl", "file_url"),
    ("gcsuri", "gcs_uri"),
    ("imageurl", "image_url"),
    ("uri", "uri"),
    ("videourl", "video_url"),
];
/// Files that were uploaded to the Gemini API have URLs with this prefix.
const GEMINI_FILES_PREFIX: &str = "https://generativelanguage.googleapis.com/";
/// Keys with which a batch refers to stored requests.
const BATCH_SOURCE_KEYS: [&str; 5] = [
    "inputfileid",
    "gcssource",
    "bigquerysource",
    "s3inputdataconfig",
    "vertexmultimodaldatasetsource",
];

/// Returns the tools that a request to `endpoint` offers, none of which is marked as allowed. `body`
/// is the decoded body, or the reason why it is unavailable.
pub fn list_offered_tools(
    endpoint: ProviderEndpoint,
    body: Result<&[u8], InspectionError>,
) -> Vec<ProviderToolUse> {
    let mut collector = ToolCollector::default();
    if let Err(reason) = body.and_then(|json| collector.inspect_body(endpoint, json)) {
        collector.add_uninspected("body", reason);
    }
    if endpoint.is_hosted_agent {
        collector.add_uninspected("agent", "the provider stores the agent's tools");
    }
    collector.tools.into_iter().collect()
}

#[derive(Default)]
struct ToolCollector {
    tools: BTreeSet<ProviderToolUse>,
}

impl ToolCollector {
    fn add_tool(&mut self, kind: ProviderToolKind, name: &str, target: Option<String>) {
        let stage = ProviderToolStage::Offered;
        self.tools.insert(ProviderToolUse {
            kind,
            name: name.into(),
            target,
            stage,
            allowed: false,
        });
    }

    fn add_uninspected(&mut self, name: &str, reason: &str) {
        self.add_tool(Uninspected, name, Some(reason.into()));
    }

    /// Adds one tool for each of `targets`, or one without a target if there are none.
    fn add_targets(&mut self, kind: ProviderToolKind, name: &str, targets: Vec<String>) {
        if targets.is_empty() {
            self.add_tool(kind, name, None);
        }
        for target in targets {
            self.add_tool(kind, name, Some(target));
        }
    }

    fn inspect_body(
        &mut self,
        endpoint: ProviderEndpoint,
        json: &[u8],
    ) -> Result<(), InspectionError> {
        if json.is_empty() {
            return Ok(());
        }
        let request = JsonObject::from_bytes(json)?;
        if endpoint.api == Some(ModelApi::GeminiInteractions)
            && request.get_value("agent")?.is_some()
        {
            self.add_uninspected("agent", "the provider selects the agent's tools");
        }
        if endpoint.is_search {
            self.inspect_search_request(&request)?;
        }
        request.visit_objects(&mut |parent_key, object| {
            self.inspect_by_parent_key(parent_key, object)?;
            self.inspect_members(object)?;
            if self.tools.len() > MAX_OFFERED_TOOL_COUNT {
                return Err("the body has too many tools and URLs");
            }
            Ok(())
        })
    }

    fn inspect_by_parent_key(
        &mut self,
        parent_key: &str,
        object: &JsonObject,
    ) -> Result<(), InspectionError> {
        match parent_key {
            "tools" | "definition" => self.inspect_tool(object)?,
            "mcpservers" => self.add_targets(Mcp, "mcp_servers", list_mcp_urls(object)?),
            "systemtool" => {
                self.inspect_typed_tool(&object.get_text("name")?.unwrap_or_default(), object)?
            }
            "websearchoptions" => self.add_tool(Search, "web_search_options", None),
            "externalapi" => {
                self.add_targets(Fetch, "external_api", object.list_texts("endpoint")?)
            }
            "webhookconfig" => {
                self.add_targets(Fetch, "webhook_config", object.list_texts("uris")?)
            }
            "networkpolicy" if object.get_text("type")?.as_deref() != Some("disabled") => {
                self.add_targets(Fetch, "network_policy", object.list_texts("alloweddomains")?);
            }
            "source" => self.add_urls("source", object.list_texts("url")?),
            "prompt" if object.get_value("id")?.is_some() => {
                self.add_uninspected("prompt", "the provider stores the prompt's tools");
            }
            "inputconfig" if object.get_value("filename")?.is_some() => self.add_stored_batch(),
            _ => {}
        }
        Ok(())
    }

    fn inspect_members(&mut self, object: &JsonObject) -> Result<(), InspectionError> {
        for (key, name) in URL_KEYS {
            self.add_urls(name, object.list_texts(key)?);
            if let Some(value) = object.get_object(key)? {
                self.add_urls(name, value.list_texts("url")?);
            }
        }
        if object.keys().any(|key| BATCH_SOURCE_KEYS.contains(&key)) {
            self.add_stored_batch();
        }
        Ok(())
    }

    fn add_stored_batch(&mut self) {
        self.add_uninspected("batch", "the batch's requests are in a stored file");
    }

    fn add_urls(&mut self, name: &str, values: Vec<String>) {
        for url in values.into_iter().filter(|value| is_external_url(value)) {
            self.add_tool(UrlInput, name, Some(url));
        }
    }

    fn inspect_tool(&mut self, tool: &JsonObject) -> Result<(), InspectionError> {
        let has_type = tool.get_value("type")?.is_some();
        if has_type {
            let tool_type = tool.get_text("type")?.ok_or("a tool's `type` is not a string")?;
            self.inspect_typed_tool(&tool_type, tool)?;
        }
        // A tool with a `name` and no `type` is a client's function in the Anthropic API.
        let is_selected_by_key = !has_type && tool.get_value("name")?.is_none();
        for key in tool.keys().filter(|key| !NEUTRAL_TOOL_KEYS.contains(key)) {
            match TOOL_TYPES_BY_KEY.iter().find(|(known_key, _)| *known_key == key) {
                Some((_, tool_type)) => self.inspect_typed_tool(tool_type, tool)?,
                None if is_selected_by_key => self.add_tool(Unknown, key, None),
                None => {}
            }
        }
        Ok(())
    }

    fn inspect_typed_tool(
        &mut self,
        tool_type: &str,
        tool: &JsonObject,
    ) -> Result<(), InspectionError> {
        match classify_tool_type(tool_type) {
            None => {}
            Some(CodeExecution) if tool_type == "shell" && is_local_shell(tool)? => {}
            Some(Mcp) => self.add_targets(Mcp, tool_type, list_mcp_urls(tool)?),
            // Only `web_fetch` obeys `allowed_domains`, so the key cannot narrow another tool.
            Some(Fetch) if tool_type.starts_with("web_fetch") => {
                self.add_targets(Fetch, tool_type, list_domains(tool)?);
            }
            Some(kind) => self.add_tool(kind, tool_type, None),
        }
        Ok(())
    }

    /// Codex's search takes commands, of which `open`, `find` and `screenshot` accept any URL. With
    /// restricted web access, the provider serves only the pages in its own index.
    fn inspect_search_request(&mut self, request: &JsonObject) -> Result<(), InspectionError> {
        let settings = request.get_object("settings")?;
        let access =
            settings.map(|settings| settings.get_exact_value("external_web_access")).transpose()?;
        let is_restricted = matches!(
            access.flatten().map(RawValue::get),
            Some("false" | "\"cached\"" | "\"indexed\"")
        );
        if let Some(commands) = request.get_object("commands")? {
            commands.visit_objects(&mut |_, command| {
                if let Some(query) = command.get_text("q")? {
                    self.add_tool(Search, "search", Some(query));
                }
                if let Some(reference) = command.get_text("refid")? {
                    let is_fetch = !is_restricted && is_external_url(&reference);
                    self.add_tool(if is_fetch { Fetch } else { Search }, "open", Some(reference));
                }
                Ok(())
            })?;
        }
        if self.tools.is_empty() {
            self.add_tool(Search, "search", None);
        }
        Ok(())
    }
}

fn list_domains(tool: &JsonObject) -> Result<Vec<String>, InspectionError> {
    match tool.get_exact_value("allowed_domains")? {
        Some(_) => tool.list_texts("alloweddomains"),
        None => Ok(Vec::new()),
    }
}

fn is_local_shell(tool: &JsonObject) -> Result<bool, InspectionError> {
    let Some(environment) = tool.get_object("environment")? else { return Ok(true) };
    Ok(environment.get_text("type")?.as_deref() == Some("local"))
}

/// Returns no URL for a connector or a tunnel, which can reach any server that the account has.
fn list_mcp_urls(server: &JsonObject) -> Result<Vec<String>, InspectionError> {
    if server.keys().any(|key| matches!(key, "connectorid" | "tunnelid")) {
        return Ok(Vec::new());
    }
    let mut urls = [server.list_texts("url")?, server.list_texts("serverurl")?].concat();
    if let Some(transport) = server.get_object("streamablehttptransport")? {
        urls.extend(transport.list_texts("url")?);
    }
    Ok(urls)
}

/// Base64 data and the ids of uploaded files contain neither a colon nor a dot.
fn is_external_url(value: &str) -> bool {
    value.contains([':', '.'])
        && !value.starts_with("data:")
        && !value.starts_with(GEMINI_FILES_PREFIX)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn list_kinds(json: &[u8]) -> Vec<ProviderToolKind> {
        let tools = list_offered_tools(ProviderEndpoint::default(), Ok(json));
        tools.into_iter().map(|tool| tool.kind).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 128, ..Default::default() })]

        #[test]
        fn tool_is_found_under_any_nesting_and_spelling(
            wrappers in prop::collection::vec(("x[a-z]{0,6}", any::<bool>()), 0..12),
            key in r"(u|U|\\u0075)rl_?[cC]ontext",
            space in "[ \t\r\n]{0,2}",
        ) {
            let mut json = format!(r#"{{"tools":{space}[{space}{{"{key}"{space}:{{}}}}]}}"#);
            for (key, is_array) in wrappers {
                let value = if is_array { format!("[1,{space}{json}]") } else { json };
                json = format!(r#"{space}{{"{key}":{space}{value}}}"#);
            }
            prop_assert_eq!(list_kinds(json.as_bytes()), [Fetch]);
        }

        #[test]
        fn truncated_body_is_uninspected(length in 1..60_usize) {
            let json = br#"{"messages": [{"content": "hello"}], "tools": [{"type": "web_search"}]}"#;
            prop_assert_eq!(list_kinds(&json[..length]), [Uninspected]);
        }
    }
}
