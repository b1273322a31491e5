//! Drafts a personal file from the agents' files in a home directory. The draft has no secret.

use std::collections::BTreeSet;
use std::path::Path;

use alibi_policy::Policy;
use alibi_schemas::text::escape_control_characters;
use serde::Deserialize;
use serde_json::Value;
use url::{Host, Url};

use crate::rules::shorten_name;
use crate::secret_text::{
    Strictness, find_variable_reference, is_secret_name, is_secret_value, mask_text,
};
use crate::settings::{
    ENVIRONMENT_KEYS, HEADER_KEYS, MCP_SERVER_KEYS, SettingsFormat, find_server_url,
};

const HEADER: &str =
    "# Added to the manifest of every project. `alibi personal show` lists what it grants.
# Secrets in the copied files are removed. `alibi run --no-personal` runs without this file.
version = 1
";
const MAX_SETTINGS_BYTES: u64 = 128 << 20;
/// The directories of agents, relative to the home directory.
const AGENT_DIRECTORIES: [&str; 8] = [
    ".agents",
    ".claude",
    ".codex",
    ".config/opencode",
    ".copilot",
    ".gemini",
    ".pi/agent",
    ".qwen",
];
/// The entries of an agent's directory that a user writes. The others are logins, history and caches.
const AGENT_ENTRIES: [&str; 24] = [
    "AGENTS.md",
    "CLAUDE.md",
    "GEMINI.md",
    "QWEN.md",
    "copilot-instructions.md",
    "config.toml",
    "keybindings.json",
    "mcp-config.json",
    "mcp.json",
    "opencode.json",
    "opencode.jsonc",
    "settings.json",
    "agent",
    "agents",
    "command",
    "commands",
    "hooks",
    "output-styles",
    "policies",
    "prompts",
    "rules",
    "skill",
    "skills",
    "themes",
];
/// Claude Code's state, in which only the MCP servers are settings.
const CLAUDE_STATE_PATH: &str = ".claude.json";
/// Settings for logins, downloads and programs that exist only on the host.
const HOST_ONLY_KEYS: [&str; 14] = [
    "apiKeyHelper",
    "awsAuthRefresh",
    "awsCredentialExport",
    "enabledPlugins",
    "extraKnownMarketplaces",
    "forceLoginMethod",
    "marketplaces",
    "model_provider",
    "model_providers",
    "notify",
    "plugin",
    "plugins",
    "projects",
    "statusLine",
];

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GitIdentity {
    pub name: String,
    pub email: String,
}

impl GitIdentity {
    pub(crate) fn format_config(&self) -> String {
        let [name, email] = [&self.name, &self.email].map(|text| {
            text.replace('\\', r"\\").replace('"', "\\\"").replace(char::is_control, " ")
        });
        format!("\n[user]\nname = \"{name}\"\nemail = \"{email}\"\n")
    }
}

fn quote_value(value: impl Into<toml::Value>) -> String {
    value.into().to_string()
}

/// Returns the text of a personal file that copies the agents' files in `home_directory`, and
/// declares the hosts and keys of their MCP servers.
pub fn draft_personal_file(home_directory: &Path, identity: Option<&GitIdentity>) -> String {
    let mut text = HEADER.to_owned();
    if let Some(GitIdentity { name, email }) = identity {
        text += &format!(
            "\n[git]\nname = {}\nemail = {}\n",
            quote_value(&**name),
            quote_value(&**email)
        );
    }
    let paths = AGENT_DIRECTORIES
        .iter()
        .flat_map(|directory| AGENT_ENTRIES.map(|entry| format!("{directory}/{entry}")));
    let mut rules = RuleDraft::default();
    for path in
        paths.chain([CLAUDE_STATE_PATH.into()]).filter(|path| home_directory.join(path).exists())
    {
        let entry = format!("\n[home.\"{path}\"]\ncopy = \"~/{path}\"\n");
        let Some(format) = SettingsFormat::from_path(&path) else {
            text += &entry;
            continue;
        };
        let settings = alibi_input::read_text(home_directory.join(&path), MAX_SETTINGS_BYTES)
            .map_err(|error| error.to_string())
            .and_then(|text| format.parse_settings(&text));
        let settings = match settings {
            Ok(settings) => settings,
            Err(reason) => {
                text += &format_comment(&format!("~/{path} is not copied: {reason}"));
                continue;
            }
        };
        let omitted_keys =
            Vec::from_iter(HOST_ONLY_KEYS.into_iter().filter(|key| settings.get(key).is_some()));
        if path == CLAUDE_STATE_PATH {
            if settings.get("mcpServers").is_some() {
                text += &format!("{entry}keys = [\"mcpServers\"]\n");
            }
        } else if omitted_keys.is_empty() {
            text += &entry;
        } else {
            text += &format!("{entry}omit = {}\n", quote_value(omitted_keys));
        }
        for (name, server) in
            MCP_SERVER_KEYS.iter().filter_map(|key| settings[key].as_object()).flatten()
        {
            rules.add_server(name, server);
        }
    }
    text + &rules.text
}

fn format_comment(text: &str) -> String {
    format!("\n# {}\n", escape_control_characters(text))
}

#[derive(Default)]
struct RuleDraft {
    text: String,
    /// The variables of the credentials in `text`.
    variables: BTreeSet<String>,
}

impl RuleDraft {
    fn add_server(&mut self, name: &str, server: &Value) {
        let description = format!("The MCP server {name:?}");
        match find_server_url(server) {
            Some(url) => {
                self.add_remote_server(&description, &url, find_key_variable(name, server))
            }
            None => {
                let variables =
                    ENVIRONMENT_KEYS.iter().filter_map(|key| server[key].as_object()).flatten();
                for (variable, _) in variables.filter(|(variable, _)| is_secret_name(variable)) {
                    let tables = format_credential(variable)
                        + &format_rule("HOST", 443, "/**", Some(variable));
                    self.add_disabled_tables(
                        &format!("{description} uses {variable}. Fill in the host that it is for."),
                        &tables,
                    );
                }
            }
        }
    }

    fn add_remote_server(&mut self, description: &str, url: &Url, variable: Option<String>) {
        let host = url.host_str().unwrap_or_default();
        let has_secret = |text: &str| mask_text(text, Strictness::RandomStrings) != text;
        let is_public_name = matches!(url.host(), Some(Host::Domain(name)) if name != "localhost");
        if !is_public_name || url.scheme() != "https" || has_secret(host) {
            self.text += &format_comment(&format!(
                "{description} is local or does not use HTTPS, so it has no rule."
            ));
            return;
        }
        // With the SSE transport, the server chooses the path for messages.
        let has_fixed_path = !url.path().ends_with("/sse") && !has_secret(url.path());
        let path = if has_fixed_path { url.path() } else { "/**" };
        let rule = format_rule(host, url.port().unwrap_or(443), path, variable.as_deref());
        if self.text.contains(&rule) {
            return;
        }
        let new_variable = variable.filter(|variable| !self.variables.contains(variable));
        let tables = new_variable.as_deref().map(format_credential).unwrap_or_default() + &rule;
        if let Err(error) =
            Policy::parse("", format!("version = 1\n{}{tables}", self.text).as_bytes())
        {
            return self.add_disabled_tables(
                &format!("{description} needs a correction: {}", error.problem),
                &tables,
            );
        }
        self.text += &format_comment(&match &new_variable {
            Some(variable) => {
                format!("{description}. Set {variable} to its key; the sandbox gets a placeholder.")
            }
            None => format!("{description}."),
        });
        self.text += &tables;
        self.variables.extend(new_variable);
    }

    fn add_disabled_tables(&mut self, comment: &str, tables: &str) {
        self.text += &format_comment(comment);
        self.text
            .extend(tables.lines().map(|line| format!("# {}\n", escape_control_characters(line))));
    }
}

/// Returns the variable for the key of the remote server `name`: the one that its headers refer to,
/// or a new one if they have a literal secret.
fn find_key_variable(name: &str, server: &Value) -> Option<String> {
    let mut codex_variables =
        server["env_http_headers"].as_object().into_iter().flat_map(|headers| headers.values());
    if let Some(variable) =
        server["bearer_token_env_var"].as_str().or_else(|| codex_variables.next()?.as_str())
    {
        return Some(variable.into());
    }
    let mut headers = HEADER_KEYS.iter().filter_map(|key| server[key].as_object()).flatten();
    headers.find_map(|(header, value)| match find_variable_reference(value.as_str()?) {
        Some(variable) => Some(variable.into()),
        None => is_secret_value(header, value.as_str()?).then(|| {
            let name = name
                .to_ascii_uppercase()
                .replace(|character: char| !character.is_ascii_alphanumeric(), "_");
            format!("MCP_{name}_KEY")
        }),
    })
}

fn format_credential_name(variable: &str) -> String {
    let is_separator = |character: char| !character.is_ascii_alphanumeric();
    shorten_name(
        variable.trim_matches(is_separator).replace(is_separator, "-").to_ascii_lowercase(),
    )
}

fn format_credential(variable: &str) -> String {
    format!("[credentials.{}]\nenv = {}\n", format_credential_name(variable), quote_value(variable))
}

fn format_rule(host: &str, port: u16, path: &str, variable: Option<&str>) -> String {
    let mut rule = format!("[[network]]\nhost = {}\n", quote_value(host));
    if port != 443 {
        rule += &format!("port = {port}\n");
    }
    let patterns = ["GET", "POST", "DELETE"].map(|method| format!("{method} {path}"));
    rule += &format!("allow = {}\n", quote_value(patterns.to_vec()));
    rule.extend(
        variable.map(|variable| format!("credential = \"{}\"\n", format_credential_name(variable))),
    );
    rule
}
