//! One configured MCP server, and the processes, requests and tool names that belong to it.

use regex::Regex;
use serde_json::Value;

use crate::attribution::programs::{is_same_program, runs_modified_program};
use crate::effect::{Effect, EffectOperation};
use crate::model::{ProcessImageId, ProcessModel};
use crate::pattern::lazy_regex;

const MAX_WORD_COUNT: usize = 64;
/// Bounds the size of a word that is compiled to a regular expression.
const MAX_TEMPLATE_BYTES: usize = 1024;

pub struct McpServer {
    pub name: String,
    /// Empty for a remote server.
    argv: Vec<ConfiguredWord>,
    /// Its URL, or the URLs among its arguments, as for the `mcp-remote` proxy.
    endpoints: Vec<Endpoint>,
}

enum ConfiguredWord {
    Literal(String),
    /// It references variables, whose values the record masks.
    Template(Regex),
}

struct Endpoint {
    host: String,
    /// Without a trailing slash.
    path: String,
}

impl McpServer {
    /// Returns `None` if `entry` is disabled, or has neither a command nor a URL.
    pub fn from_entry(name: &str, entry: &Value) -> Option<Self> {
        if entry["enabled"] == false || entry["disabled"] == true {
            return None;
        }
        // OpenCode's `command` is a list. The other agents have a program and `args`.
        let lists = [&entry["command"], &entry["args"]]
            .map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        let words: Vec<_> =
            lists.into_iter().flatten().filter_map(Value::as_str).take(MAX_WORD_COUNT).collect();
        let urls = ["url", "httpUrl"].into_iter().filter_map(|key| entry[key].as_str());
        let proxied_urls =
            words.iter().copied().filter(|_| words.iter().any(|word| is_proxy(word)));
        let endpoints: Vec<_> = urls.chain(proxied_urls).filter_map(Endpoint::from_url).collect();
        let argv: Vec<_> = words.into_iter().map(ConfiguredWord::from_text).collect();
        (!argv.is_empty() || !endpoints.is_empty()).then(|| Self {
            name: name.into(),
            argv,
            endpoints,
        })
    }

    /// Whether the image runs exactly the configured command, with a program that the run did not write.
    pub fn matches_process(&self, model: &ProcessModel, image_id: ProcessImageId) -> bool {
        let Some(exec) = model.get_exec(image_id) else { return false };
        let argv = model.get_argv(image_id);
        let matches_word = |(index, (word, actual)): (usize, (&ConfiguredWord, &String))| match word
        {
            ConfiguredWord::Literal(program) if index == 0 => {
                is_same_program(program, actual, &exec.cwd)
            }
            ConfiguredWord::Literal(argument) => argument == actual,
            ConfiguredWord::Template(matcher) => matcher.is_match(actual),
        };
        // A command that consists of variables would match any process.
        let has_literal_text = |word: &ConfiguredWord| match word {
            ConfiguredWord::Literal(_) => true,
            ConfiguredWord::Template(matcher) => !matcher.is_match(""),
        };
        argv.len() == self.argv.len()
            && self.argv.iter().any(has_literal_text)
            && self.argv.iter().zip(argv).enumerate().all(matches_word)
            && !runs_modified_program(model, image_id)
    }

    /// Whether `effect` is a request to the server, or a denied attempt to reach its host.
    pub fn matches_request(&self, effect: &Effect) -> bool {
        let mut endpoints = self.endpoints.iter().filter(|endpoint| endpoint.host == effect.target);
        endpoints.any(|endpoint| match &effect.operation {
            EffectOperation::Request { method, url, .. } => {
                endpoint.matches_path(method, url.trim_prefix(endpoint.host.as_str()))
            }
            EffectOperation::Connect { .. } | EffectOperation::DeniedLookup => !effect.succeeded,
            _ => false,
        })
    }
}

fn is_proxy(word: &str) -> bool {
    ["mcp-remote", "mcp-proxy", "supergateway"].iter().any(|name| word.contains(name))
}

impl ConfiguredWord {
    fn from_text(text: &str) -> Self {
        let variable_pattern = lazy_regex!(r"\$\{[^}]*\}|\$[A-Za-z_]\w*|\{(env|file):[^}]*\}");
        if text.len() <= MAX_TEMPLATE_BYTES && variable_pattern.is_match(text) {
            let literals: Vec<_> = variable_pattern.split(text).map(regex::escape).collect();
            if let Ok(matcher) = Regex::new(&format!(r"\A(?s:{})\z", literals.join(".*"))) {
                return Self::Template(matcher);
            }
        }
        Self::Literal(text.into())
    }
}

impl Endpoint {
    fn from_url(url: &str) -> Option<Self> {
        let url = lazy_regex!(r"\$\{\w+:-([^}]*)\}").replace_all(url, "$1");
        let parts = lazy_regex!(r"\Ahttps?://(?:[^/@]*@)?([\w.-]+)(?::\d+)?(/[^?#]*)?(?:[?#]|\z)")
            .captures(&url)?;
        let path = parts.get(2).map_or("", |path| path.as_str().trim_end_matches('/'));
        Some(Self { host: parts[1].to_ascii_lowercase(), path: path.into() })
    }

    fn matches_path(&self, method: &str, path: &str) -> bool {
        let path = path.trim_end_matches('/');
        // The SSE transport posts to a second path, which the server announces in its stream.
        let is_message_path = self.path.strip_suffix("/sse").is_some_and(|prefix| {
            let suffix = path.strip_prefix(prefix).map(|suffix| suffix.trim_prefix("/sse"));
            matches!(suffix, Some("/message" | "/messages"))
        });
        let is_oauth_discovery = method == "GET" && path.starts_with("/.well-known/");
        path == self.path || is_message_path || is_oauth_discovery
    }
}

/// Returns the index of the server that provides `tool`. Claude Code and Codex name a tool
/// `mcp__SERVER__TOOL`, Gemini CLI `mcp_SERVER_TOOL` or `SERVER__TOOL`, OpenCode `SERVER_TOOL`, and
/// Copilot CLI `SERVER-TOOL`. `prefixes` has the result of [`normalize_name`] for each server.
pub fn find_tool_server(prefixes: &[String], tool: &str) -> Option<usize> {
    let tool = normalize_name(tool);
    [tool.trim_prefix("mcp_"), &tool].into_iter().find_map(|name| {
        let matches = prefixes
            .iter()
            .enumerate()
            .filter(|(_, prefix)| name.len() > prefix.len() && name.starts_with(prefix.as_str()));
        matches.max_by_key(|(_, prefix)| prefix.len()).map(|(index, _)| index)
    })
}

/// Ends each word with one underscore. Agents differ in the punctuation that they replace.
pub fn normalize_name(name: &str) -> String {
    let words = name.split(|character: char| !character.is_ascii_alphanumeric());
    words.filter(|word| !word.is_empty()).flat_map(|word| [word, "_"]).collect()
}
