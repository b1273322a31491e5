//! Reads the MCP servers that were configured before the run.

use alibi_schemas::WORKSPACE;
use alibi_schemas::manifest::{EntrySource, Manifest, is_mcp_config_path};
use alibi_schemas::path::resolve_path;
use regex::Captures;
use serde_json::Value;

use super::server::McpServer;
use crate::input::DiffInput;
use crate::pattern::lazy_regex;

const MAX_FILE_COUNT: usize = 32;
const MAX_CONFIG_BYTES: usize = 4 << 20;
const MAX_SERVER_COUNT: usize = 64;
/// Options whose value is JSON or a file's path, which Copilot CLI prefixes with `@`.
const CONFIG_OPTIONS: [&str; 2] = ["--mcp-config", "--additional-mcp-config"];
/// JSON pointers to the server tables of Claude Code and Gemini CLI, Codex, and OpenCode 2 and 1.
const SERVER_TABLE_POINTERS: [&str; 4] = ["/mcpServers", "/mcp_servers", "/mcp/servers", "/mcp"];

/// Returns the servers in the run's command line, in the manifest's `text` entries, and in the
/// original versions of configuration files.
pub fn load_servers(input: &DiffInput<'_>) -> Vec<McpServer> {
    let model = input.model;
    let arguments = CommandLineConfig::from_input(input);
    let is_config = |path: &str| {
        is_mcp_config_path(path) || arguments.paths.iter().any(|argument| argument == path)
    };
    let stored_texts = model
        .files
        .iter()
        .filter(|(path, _)| is_config(path))
        .filter_map(|(_, history)| history.original_hash.as_deref())
        .take(MAX_FILE_COUNT)
        .filter_map(|hash| String::from_utf8((input.options.read_content)(hash)?).ok());
    let manifest_texts = input.options.manifest.into_iter().flat_map(iter_text_entries);
    let manifest_texts =
        manifest_texts.filter(|(path, _)| is_config(path)).map(|(_, text)| text.to_owned());

    let mut servers = Vec::new();
    for text in arguments.texts.iter().cloned().chain(manifest_texts).chain(stored_texts) {
        let Some(document) = parse_document(&text) else { continue };
        // `~/.claude.json` also has a table for each project.
        let projects = document["projects"].as_object().into_iter().flatten();
        let scopes = [&document].into_iter().chain(projects.map(|(_, project)| project));
        let entries = scopes
            .flat_map(|scope| SERVER_TABLE_POINTERS.map(|pointer| scope.pointer(pointer)))
            .filter_map(|table| table?.as_object())
            .flatten();
        let parsed_servers = entries.filter_map(|(name, entry)| McpServer::from_entry(name, entry));
        servers.extend(parsed_servers.take(MAX_SERVER_COUNT - servers.len()));
    }
    servers
}

/// Iterates over the sandbox path and the content of each `text` entry.
fn iter_text_entries(manifest: &Manifest) -> impl Iterator<Item = (String, &str)> {
    let workspace_sources =
        manifest.workspace.iter().map(|(path, entry)| (WORKSPACE, path, &entry.content));
    let home_sources =
        manifest.home.iter().map(|(path, entry)| ("/home/agent", path, &entry.content));
    workspace_sources.chain(home_sources).filter_map(|(directory, path, source)| match source {
        EntrySource::Text { text, .. } => Some((resolve_path(directory, path), text.as_str())),
        _ => None,
    })
}

/// The values of [`CONFIG_OPTIONS`] and Codex's `-c` in the run's own command.
#[derive(Default)]
struct CommandLineConfig {
    paths: Vec<String>,
    texts: Vec<String>,
}

impl CommandLineConfig {
    fn from_input(input: &DiffInput<'_>) -> Self {
        let mut config = Self::default();
        let Some((_, exec)) = input.model.iter_execs().next() else { return config };
        let mut overrides = Vec::new();
        for [previous, word] in exec.argv.array_windows() {
            let mcp_config = CONFIG_OPTIONS.iter().find_map(|option| {
                let attached_value =
                    word.strip_prefix(option).and_then(|rest| rest.strip_prefix('='));
                attached_value.or((previous == option).then_some(word))
            });
            match mcp_config {
                Some(json) if json.starts_with('{') => config.texts.push(json.into()),
                Some(path) => config.paths.push(resolve_path(&exec.cwd, path.trim_prefix('@'))),
                None if matches!(previous.as_str(), "-c" | "--config")
                    && word.starts_with("mcp_servers.")
                    && let Some((key, value)) = word.split_once('=') =>
                {
                    // Codex reads a value that is not valid TOML as a string.
                    overrides.push(match parse_document(word) {
                        Some(_) => word.clone(),
                        None => format!("{key}={}", Value::from(value)),
                    });
                }
                None => {}
            }
        }
        config.texts.push(overrides.join("\n"));
        config
    }
}

/// Parses TOML, or JSON with comments and trailing commas.
fn parse_document(text: &str) -> Option<Value> {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    if text.len() > MAX_CONFIG_BYTES {
        return None;
    }
    if !text.starts_with(['{', '/']) {
        return toml::from_str(text).ok();
    }
    // Each pattern also matches strings, to leave their content unchanged. An unterminated string or
    // comment extends to the end of the text, which keeps the search linear.
    let comment_pattern = lazy_regex!(r#"(?s)("(?:[^"\\]|\\.)*"?)|//[^\n]*|/\*.*?(?:\*/|\z)"#);
    let comma_pattern = lazy_regex!(r#"(?s)("(?:[^"\\]|\\.)*"?)|,\s*([}\]])"#);
    let keep_group = |captures: &Captures<'_>| {
        captures.get(1).or(captures.get(2)).map_or(" ", |group| group.as_str()).to_owned()
    };
    let text = comment_pattern.replace_all(text, keep_group);
    serde_json::from_str(&comma_pattern.replace_all(&text, keep_group)).ok()
}
