//! Parses, merges and writes the JSON and TOML files in which agents keep their settings.

use serde::Deserialize;
use serde_json::Value;

/// The keys under which agents list their MCP servers.
pub const MCP_SERVER_KEYS: [&str; 3] = ["mcpServers", "mcp_servers", "mcp"];
pub const HEADER_KEYS: [&str; 2] = ["headers", "http_headers"];
pub const ENVIRONMENT_KEYS: [&str; 2] = ["env", "environment"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SettingsFormat {
    /// With optional comments and trailing commas.
    Json,
    Toml,
}

impl SettingsFormat {
    pub fn from_path(path: &str) -> Option<Self> {
        match path.rsplit_once('.')?.1 {
            "json" | "jsonc" => Some(Self::Json),
            "toml" => Some(Self::Toml),
            _ => None,
        }
    }

    /// The error has a line number, and quotes no value.
    pub fn parse_settings(self, text: &str) -> Result<Value, String> {
        match self {
            Self::Json => {
                let value: Option<Value> =
                    jsonc_parser::parse_to_serde_value(text, &Default::default()).map_err(
                        |error| format!("invalid JSON at line {}", error.line_display()),
                    )?;
                Ok(value.unwrap_or(Value::Object(Default::default())))
            }
            Self::Toml => toml::from_str(text).map_err(|error| {
                let offset = error.span().map_or(0, |span| text.floor_char_boundary(span.start));
                format!("invalid TOML at line {}", text[..offset].split('\n').count())
            }),
        }
    }

    pub fn format_settings(self, settings: &Value) -> Result<String, String> {
        match self {
            Self::Json => Ok(format!("{settings:#}\n")),
            Self::Toml => toml::Table::deserialize(settings)
                .map(|table| table.to_string())
                .map_err(|_| "a value cannot be written as TOML".into()),
        }
    }
}

/// Adds `personal` to the manifest's `settings`. Tables are merged, and lists are joined. For any
/// other value the manifest has precedence, because a preset needs its own to run in a sandbox.
pub fn merge_settings(settings: &mut Value, personal: Value) {
    match (settings, personal) {
        (Value::Object(entries), Value::Object(personal_entries)) => {
            for (key, personal_value) in personal_entries {
                match entries.get_mut(&key) {
                    // A mixture of two servers' commands and arguments would be neither.
                    Some(Value::Object(servers)) if MCP_SERVER_KEYS.contains(&&*key) => {
                        for (name, server) in personal_value.as_object().into_iter().flatten() {
                            servers.entry(name).or_insert_with(|| server.clone());
                        }
                    }
                    Some(value) => merge_settings(value, personal_value),
                    None => drop(entries.insert(key, personal_value)),
                }
            }
        }
        (Value::Array(items), Value::Array(mut personal_items)) => {
            personal_items.retain(|item| !items.contains(item));
            items.extend(personal_items);
        }
        _ => {}
    }
}

/// Returns the URL of a remote MCP `server`.
pub fn find_server_url(server: &Value) -> Option<url::Url> {
    ["url", "httpUrl", "serverUrl"].iter().find_map(|key| server[key].as_str()?.parse().ok())
}
