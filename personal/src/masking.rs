//! Removes the secrets from parsed settings. An MCP server's key becomes a reference to the
//! variable that has its credential's placeholder.

use serde_json::{Map, Value};

use crate::secret_text::{
    MASK, Strictness, has_letter_and_digit, is_secret_name, is_secret_value, mask_text, split_words,
};
use crate::settings::{
    ENVIRONMENT_KEYS, HEADER_KEYS, MCP_SERVER_KEYS, SettingsFormat, find_server_url,
};

/// Every string in a table or list with such a name is a secret.
const SECRET_COLLECTION_WORDS: [&str; 5] =
    ["credentials", "keys", "passwords", "secrets", "tokens"];
/// A setting whose name ends in one of these words can be a random-looking string.
const IDENTIFIER_WORDS: [&str; 7] = ["hash", "id", "integrity", "model", "sha", "uuid", "version"];
/// A shorter value could also be a word that other files use.
const MIN_SEARCHED_SECRET_LENGTH: usize = 12;

/// A credential of the personal file.
pub struct DeclaredCredential {
    /// The sandbox's variable that contains the placeholder.
    pub variable: String,
    /// The real value, if it is in a variable or a file.
    pub secret: Option<String>,
    pub hosts: Vec<String>,
}

/// The masking of one settings file.
pub struct SettingsMasker<'a> {
    credentials: &'a [DeclaredCredential],
    /// The file's path in the home directory.
    path: &'a str,
    /// The dotted key of each value that was removed or masked.
    pub masked_keys: Vec<String>,
    /// The values that were removed or replaced, which no other file may contain.
    pub secrets: Vec<String>,
}

impl<'a> SettingsMasker<'a> {
    pub fn new(path: &'a str, credentials: &'a [DeclaredCredential]) -> Self {
        Self { credentials, path, masked_keys: Vec::new(), secrets: Vec::new() }
    }

    pub fn mask_settings(&mut self, settings: &mut Value, strictness: Strictness) {
        for key in MCP_SERVER_KEYS {
            let servers = settings.get_mut(key).and_then(Value::as_object_mut);
            for server in servers.into_iter().flat_map(Map::values_mut) {
                self.insert_references(server);
            }
        }
        self.mask_value(settings, "", strictness, false);
    }

    /// Returns the text with which the file's agent expands `variable`. Codex has none.
    fn format_reference(&self, variable: &str) -> Option<String> {
        match SettingsFormat::from_path(self.path)? {
            SettingsFormat::Toml => None,
            SettingsFormat::Json if self.path.contains("opencode") => {
                Some(format!("{{env:{variable}}}"))
            }
            SettingsFormat::Json => Some(format!("${{{variable}}}")),
        }
    }

    /// Finds the credential for the setting `name` by its value, its variable, or else its `host`.
    fn find_credential(&self, name: &str, value: &str, host: Option<&str>) -> Option<&'a str> {
        let find_variable = |is_match: &dyn Fn(&DeclaredCredential) -> bool| {
            let credential = self.credentials.iter().find(|credential| is_match(credential))?;
            Some(&*credential.variable)
        };
        let has_host = |credential: &DeclaredCredential| {
            credential.hosts.iter().any(|rule_host| Some(&**rule_host) == host)
        };
        find_variable(&|credential| credential.secret.as_deref() == Some(split_scheme(value).1))
            .or_else(|| find_variable(&|credential| credential.variable == name))
            .or_else(|| find_variable(&has_host).filter(|_| is_secret_value(name, value)))
    }

    fn insert_references(&mut self, server: &mut Value) {
        let url = find_server_url(server);
        for table_key in ENVIRONMENT_KEYS.into_iter().chain(HEADER_KEYS) {
            let is_header = HEADER_KEYS.contains(&table_key);
            let host = url.as_ref().and_then(|url| url.host_str()).filter(|_| is_header);
            for (name, value) in server[table_key].as_object().cloned().unwrap_or_default() {
                let Some(value) = value.as_str() else { continue };
                let Some(variable) = self.find_credential(&name, value, host) else { continue };
                let (scheme, secret) = split_scheme(value);
                self.remember_secret(secret);
                match self.format_reference(variable) {
                    Some(reference) => {
                        server[table_key][&name] = format!("{scheme}{reference}").into()
                    }
                    None => insert_codex_reference(server, table_key, &name, scheme, variable),
                }
            }
        }
        for key in ["args", "command", "url", "httpUrl"] {
            let values = match server.get_mut(key) {
                Some(Value::Array(items)) => items.iter_mut().collect(),
                value => Vec::from_iter(value),
            };
            for value in values {
                for credential in self.credentials {
                    if let (Value::String(text), Some(secret)) = (&mut *value, &credential.secret)
                        && let Some(reference) = self.format_reference(&credential.variable)
                    {
                        *text = text.replace(secret, &reference);
                    }
                }
            }
        }
    }

    fn remember_secret(&mut self, secret: &str) {
        if secret.len() >= MIN_SEARCHED_SECRET_LENGTH
            && has_letter_and_digit(secret)
            && !secret.contains('{')
        {
            self.secrets.push(secret.into());
        }
    }

    /// Returns whether `value`, at the dotted `key`, is a secret that its parent must remove.
    fn mask_value(
        &mut self,
        value: &mut Value,
        key: &str,
        strictness: Strictness,
        is_secret: bool,
    ) -> bool {
        let name = key.rsplit('.').next().unwrap_or(key);
        let last_word = split_words(name).pop().unwrap_or_default();
        let is_collection = is_secret || SECRET_COLLECTION_WORDS.contains(&&*last_word);
        match value {
            // Codex maps each of these headers to the name of a variable.
            Value::Object(_) if name == "env_http_headers" => {}
            Value::Object(entries) => {
                let is_strict = [&MCP_SERVER_KEYS[..], &ENVIRONMENT_KEYS, &HEADER_KEYS]
                    .concat()
                    .contains(&name);
                let strictness = if is_strict { Strictness::RandomStrings } else { strictness };
                entries.retain(|name, value| {
                    let key = format!("{key}.{}", name.replace('.', "_"));
                    !self.mask_value(value, &key, strictness, is_collection && !is_strict)
                });
            }
            Value::Array(items) => {
                let mut follows_secret_option = false;
                for item in items {
                    if self.mask_value(
                        item,
                        key,
                        strictness,
                        is_collection || follows_secret_option,
                    ) {
                        *item = MASK.into();
                    }
                    follows_secret_option = item.as_str().is_some_and(|text| {
                        text.starts_with('-') && !text.contains('=') && is_secret_name(text)
                    });
                }
            }
            Value::String(text) => {
                if is_secret_value(if is_secret { "secret" } else { name }, text) {
                    self.remember_secret(split_scheme(text).1);
                    self.masked_keys.push(key.trim_prefix('.').into());
                    return true;
                }
                let is_identifier = IDENTIFIER_WORDS.contains(&&*last_word);
                let masked_text = mask_text(
                    text,
                    if is_identifier { Strictness::Assignments } else { strictness },
                );
                if masked_text != *text {
                    *text = masked_text;
                    self.masked_keys.push(key.trim_prefix('.').into());
                }
            }
            Value::Number(number) if is_secret_value(name, &number.to_string()) => {
                self.masked_keys.push(key.trim_prefix('.').into());
                return true;
            }
            _ => {}
        }
        false
    }
}

/// Splits `Bearer TOKEN` after its space. A value without a scheme has an empty first part.
fn split_scheme(value: &str) -> (&str, &str) {
    let mut schemes = ["Basic ", "Bearer ", "Token ", "token "].into_iter();
    value.split_at(schemes.find(|scheme| value.starts_with(scheme)).map_or(0, str::len))
}

/// Moves the setting `name` from the table `table_key` of `server` to the key with which Codex
/// reads it from `variable`.
fn insert_codex_reference(
    server: &mut Value,
    table_key: &str,
    name: &str,
    scheme: &str,
    variable: &str,
) {
    let Some(server) = server.as_object_mut() else { return };
    if HEADER_KEYS.contains(&table_key) && scheme == "Bearer " {
        server.insert("bearer_token_env_var".into(), variable.into());
    } else if HEADER_KEYS.contains(&table_key)
        && scheme.is_empty()
        && let Value::Object(headers) =
            server.entry("env_http_headers").or_insert(Map::new().into())
    {
        headers.insert(name.into(), variable.into());
    } else if name == variable
        && let Value::Array(names) = server.entry("env_vars").or_insert(Value::Array(Vec::new()))
    {
        names.push(variable.into());
    } else {
        return;
    }
    if let Some(Value::Object(table)) = server.get_mut(table_key) {
        table.remove(name);
    }
}
