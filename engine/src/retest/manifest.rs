//! Derives a retest's manifest from that of the retested run.

use alibi_policy::{MANIFEST_FILE_NAME, Policy};
use alibi_schemas::manifest::EnvValue;
use toml::{Table, Value};

use crate::error::Result;

/// The tables that give access to anything outside the sandbox, or that only a first run needs.
const REMOVED_KEYS: [&str; 9] = [
    "network",
    "expected",
    "credentials",
    "registries",
    "mirrors",
    "toolchain",
    "setup",
    "dependencies",
    "command",
];

/// Returns `policy` without network rules, credentials and host variables, and with `shell`. `PATH`
/// is removed too, so that the commands which revert files never come from the workspace.
pub fn derive_retest_policy(policy: &Policy) -> Result<Policy> {
    let mut table: Table = toml::from_slice(policy.bytes()).expect("the policy has parsed it");
    table.retain(|key, _| !REMOVED_KEYS.contains(&key));
    if let Some(Value::Table(variables)) = table.get_mut("env") {
        variables.retain(|name, _| {
            name != "PATH" && matches!(policy.manifest().env.get(name), Some(EnvValue::Literal(_)))
        });
    }
    let shell = Value::from("shell");
    if let Value::Array(capabilities) =
        table.entry("capabilities").or_insert(Value::Array(Vec::new()))
        && !capabilities.contains(&shell)
    {
        capabilities.push(shell);
    }
    let mut text =
        "# Derived by `alibi retest` from the signed manifest of its parent.\n".to_owned();
    for (key, value) in &table {
        text += &format!("{}\n", format_entry(key, value));
    }
    Ok(Policy::parse(MANIFEST_FILE_NAME, text.as_bytes())?)
}

pub fn format_entry(key: &str, value: &Value) -> String {
    format!("{} = {}", format_string(key), format_value(value))
}

/// JSON's escapes are valid in TOML, which also requires one for DEL.
fn format_string(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\x7f', "\\u007f")
}

/// The recursion is bounded, because a valid manifest has a fixed maximum depth.
fn format_value(value: &Value) -> String {
    match value {
        Value::String(text) => format_string(text),
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => format!("{number:?}"),
        Value::Boolean(flag) => flag.to_string(),
        Value::Datetime(time) => time.to_string(),
        Value::Array(items) => {
            format!("[{}]", Vec::from_iter(items.iter().map(format_value)).join(", "))
        }
        Value::Table(table) => {
            let entries = table.iter().map(|(key, value)| format_entry(key, value));
            format!("{{ {} }}", Vec::from_iter(entries).join(", "))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derived_policy_has_only_local_permissions() {
        let text = r#"
            version = 1
            capabilities = ["filesystem"]
            command = ["agent"]
            [users.zoe]
            [users.adam]
            [env]
            GREETING = "a \"quoted\"\n\u007f line"
            PATH = "/workspace/bin"
            FORWARDED = { host = "HOST_VALUE" }
            [database]
            [credentials.api]
            env = "API_KEY"
            [[network]]
            host = "api.example.test"
            allow = ["GET /**"]
            credential = "api"
        "#;
        let original = Policy::parse(MANIFEST_FILE_NAME, text.as_bytes()).unwrap();
        let derived = derive_retest_policy(&original).unwrap();
        let manifest = derived.manifest();
        assert!(manifest.network.is_empty() && manifest.credentials.is_empty());
        assert_eq!(Vec::from_iter(manifest.env.keys()), ["GREETING"]);
        assert_eq!(manifest.env["GREETING"], original.manifest().env["GREETING"]);
        assert_eq!(derived.user().name, "zoe");
        assert!(manifest.database.is_some() && derived.list_allowed_executables().is_none());
    }
}
