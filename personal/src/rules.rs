//! Converts the personal file's credentials and network rules to tables of a manifest.

use std::collections::BTreeMap;
use std::path::Path;

use toml::{Table, Value};

/// Separates the names of personal credentials from those of a project.
const CREDENTIAL_PREFIX: &str = "personal-";

/// A credential with its rules, or one rule without a credential. A run gets all of it or none.
#[derive(Clone, Debug)]
pub struct RuleGroup {
    /// Identifies the group in a message.
    pub description: String,
    /// TOML tables.
    pub text: String,
    pub credential: Option<CredentialUse>,
}

#[derive(Clone, Debug)]
pub struct CredentialUse {
    /// The sandbox's variable that contains the placeholder.
    pub sandbox_variable: Option<String>,
    /// The host's variable that contains the secret.
    pub host_variable: Option<String>,
    /// The file that contains the secret, relative to the home directory.
    pub host_file: Option<String>,
    pub hosts: Vec<String>,
}

fn get_string(table: &Table, key: &str) -> Option<String> {
    table.get(key)?.as_str().map(Into::into)
}

/// `directory` is that of the personal file.
pub fn build_rule_groups(
    credentials: &BTreeMap<String, Table>,
    rules: &[Table],
    directory: &Path,
) -> Result<Vec<RuleGroup>, String> {
    let mut groups = Vec::new();
    for (name, credential) in credentials {
        let uses_credential = |rule: &&Table| get_string(rule, "credential").as_ref() == Some(name);
        let rules = Vec::from_iter(rules.iter().filter(uses_credential).cloned());
        groups.push(build_credential_group(name, credential.clone(), rules, directory)?);
    }
    for rule in rules {
        let host = get_string(rule, "host").unwrap_or_default();
        match rule.get("credential") {
            Some(Value::String(name)) if credentials.contains_key(name) => {}
            Some(name) => {
                return Err(format!("the rule for {host} names the unknown credential {name}"));
            }
            None => groups.push(RuleGroup {
                description: format!("the rule for {host}"),
                text: format_table("network", vec![rule.clone()]),
                credential: None,
            }),
        }
    }
    Ok(groups)
}

fn build_credential_group(
    name: &str,
    mut credential: Table,
    mut rules: Vec<Table>,
    directory: &Path,
) -> Result<RuleGroup, String> {
    // In a manifest, a relative `file` and a `command` depend on the project's directory.
    let file = get_string(&credential, "file");
    if file.as_ref().is_some_and(|file| !file.starts_with("~/")) {
        return Err(format!("the `file` of the credential `{name}` must start with `~/`"));
    }
    if let Some(Value::Array(command)) = credential.get_mut("command")
        && !command.is_empty()
    {
        command.splice(..0, ["env", "-C", &directory.to_string_lossy(), "--"].map(Value::from));
    }
    let sandbox_variable = get_string(&credential, "env");
    let reads_variable =
        !["command", "file", "login"].iter().any(|key| credential.contains_key(*key));
    let credential_use = CredentialUse {
        host_variable: get_string(&credential, "from_env")
            .or(sandbox_variable.clone())
            .filter(|_| reads_variable),
        sandbox_variable,
        host_file: file.map(|file| file["~/".len()..].into()),
        hosts: rules.iter().filter_map(|rule| get_string(rule, "host")).collect(),
    };
    let prefixed_name = shorten_name(format!("{CREDENTIAL_PREFIX}{name}"));
    for rule in &mut rules {
        rule.insert("credential".into(), prefixed_name.clone().into());
    }
    let mut text =
        format_table("credentials", Table::from_iter([(prefixed_name, credential.into())]));
    if !rules.is_empty() {
        text += &format_table("network", rules);
    }
    let description = format!("the credential `{name}` and its rules");
    Ok(RuleGroup { description, text, credential: Some(credential_use) })
}

/// Replaces the end of a `name` that is too long for a manifest with a hash of the name.
pub fn shorten_name(name: String) -> String {
    const MAX_NAME_LENGTH: usize = 32;
    const HASH_LENGTH: usize = 4;
    if name.len() <= MAX_NAME_LENGTH {
        return name;
    }
    let prefix = &name[..name.floor_char_boundary(MAX_NAME_LENGTH - HASH_LENGTH - 1)];
    format!("{prefix}-{}", &blake3::hash(name.as_bytes()).to_hex()[..HASH_LENGTH])
}

fn format_table(key: &str, value: impl Into<Value>) -> String {
    format!("\n{}", Table::from_iter([(key.into(), value.into())]))
}

/// Returns the valid `manifest` with the tables in `rules`, which are those of a
/// [`PersonalRecord`](alibi_schemas::personal::PersonalRecord).
pub fn append_rules(manifest: &[u8], rules: &str) -> Vec<u8> {
    // Appending preserves the line numbers that denials cite.
    let appended_text = [manifest, rules.as_bytes()].concat();
    if toml::from_slice::<Table>(&appended_text).is_ok() {
        return appended_text;
    }
    // TOML does not allow additions to an inline table or array.
    let (Ok(mut table), Ok(additions)) =
        (toml::from_slice::<Table>(manifest), rules.parse::<Table>())
    else {
        return appended_text;
    };
    for (key, addition) in additions {
        match (table.get_mut(&key), addition) {
            (Some(Value::Array(items)), Value::Array(additions)) => items.extend(additions),
            (Some(Value::Table(entries)), Value::Table(additions)) => {
                if additions.keys().any(|name| entries.contains_key(name)) {
                    return appended_text;
                }
                entries.extend(additions);
            }
            (_, addition) => drop(table.insert(key, addition)),
        }
    }
    table.to_string().into_bytes()
}
