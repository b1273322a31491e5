//! The host resources that a manifest uses. These lines are never truncated.

use alibi_schemas::credential::is_secret_variable;
use alibi_schemas::manifest::{CredentialSource, EnvValue};
use alibi_schemas::text::{format_command_line, format_count};

use crate::network::Host;
use crate::{AddressKind, Policy};

pub(super) fn describe_credentials(policy: &Policy) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, credential) in &policy.manifest.credentials {
        lines.push(match &credential.source {
            CredentialSource::Mirror { registry, url, .. } => {
                format!("{name}: your {registry} login for {url}")
            }
            CredentialSource::Variable(variable) => format!("{name}: the host variable {variable}"),
            CredentialSource::File(file) => format!("{name}: the content of the host file {file}"),
            CredentialSource::Login { agent, file } => {
                let path = file.as_ref().map_or(agent.format_default_path(), ToString::to_string);
                format!("{name}: your {agent} login (~/{path}), which alibi renews and rewrites")
            }
            CredentialSource::Command(arguments) => {
                format!(
                    "{name}: RUNS ON THE HOST, outside the sandbox: {}",
                    format_command_line(arguments)
                )
            }
        });
        let rules = policy.network.rules.iter();
        let mut destinations: Vec<_> = rules
            .filter(|rule| rule.declaration.credential.as_ref() == Some(name))
            .map(|rule| format!("  is sent to {}", super::sandbox::format_destination(rule)))
            .collect();
        destinations.sort();
        destinations.dedup();
        if destinations.is_empty() {
            destinations.push("  is never sent: no network rule references it".into());
        }
        lines.extend(destinations);
        let expiry =
            credential.expires.map_or("when the run ends".into(), |time| format!("after {time}"));
        let env = credential.env.as_deref().unwrap_or("login file");
        lines.push(format!("  expires {expiry}; the sandbox's {env} holds only a placeholder"));
    }
    lines
}

pub(super) fn describe_allowed_secrets(policy: &Policy) -> Vec<String> {
    let file_count = policy.manifest.allow_secrets.iter();
    file_count
        .map(|file| format!("{file} is copied into the sandbox unmasked, including any secrets"))
        .collect()
}

pub(super) fn describe_databases(policy: &Policy) -> Vec<String> {
    let Some(database) = &policy.manifest.database else { return Vec::new() };
    let lines = [
        database.server.as_ref().map(|variable| format!("creates a role and a database on the server in the host variable {variable}; its login stays on the host")),
        database.template.as_ref().map(|name| format!("ALL ROWS of your database {name} are copied for the task")),
        database.schema_from.as_ref().map(|variable| format!("the schema of the database in the host variable {variable} is copied for the task")),
    ];
    lines.into_iter().flatten().collect()
}

pub(super) fn describe_host_variables(policy: &Policy) -> Vec<String> {
    let lines = policy.manifest.env.iter().filter_map(|(name, value)| {
        let EnvValue::Host(host) = value else { return None };
        let warning = if is_secret_variable(host, "") { ", and looks like a secret" } else { "" };
        Some(format!(
            "the value of the host variable {host} is passed to the sandbox as {name}{warning}"
        ))
    });
    lines.collect()
}

pub(super) fn describe_local_addresses(policy: &Policy) -> Vec<String> {
    let rules =
        [policy].into_iter().chain(policy.stages()).flat_map(|policy| &policy.network.rules);
    let upstreams = rules.filter_map(|rule| {
        let upstream = rule.upstream?;
        let kind = filter_non_public(AddressKind::from_address(upstream.ip()))?;
        Some(format!("{upstream} ({kind}), as {}:{}", rule.host, rule.port))
    });
    let mut lines: Vec<_> =
        upstreams.chain(describe_local_registry(&policy.manifest.image)).collect();
    lines.sort();
    lines.dedup();
    lines
}

/// Describes the image's registry if it is local, because the host connects to it to pull the
/// image.
fn describe_local_registry(image: &str) -> Option<String> {
    let (registry, _) = image.split_once('/')?;
    let kind = match Host::parse(registry.split(':').next()?)? {
        Host::Name(name) => name.eq_ignore_ascii_case("localhost").then_some(AddressKind::Loopback),
        Host::Address(address) => filter_non_public(AddressKind::from_address(address)),
    }?;
    Some(format!("{registry} ({kind}), for the image"))
}

fn filter_non_public(kind: AddressKind) -> Option<AddressKind> {
    (kind != AddressKind::Public).then_some(kind)
}

/// Builds the warning line. It contains only counts and credential names, which are validated and
/// bounded.
pub(super) fn build_caution(policy: &Policy) -> Option<String> {
    let credentials = &policy.manifest.credentials;
    let names: Vec<_> = credentials.keys().map(String::as_str).collect();
    let sources = || credentials.values().map(|credential| &credential.source);
    let command_count =
        sources().filter(|source| matches!(source, CredentialSource::Command(_))).count();
    let file_count = sources()
        .filter(|source| {
            matches!(source, CredentialSource::File(_) | CredentialSource::Login { .. })
        })
        .count();
    let parts = [
        ("uses", names.len(), "credential", format!(" ({})", names.join(", "))),
        ("runs", command_count, "command", " on the host".into()),
        ("reads", file_count, "secret file", String::new()),
        ("copies", policy.manifest.allow_secrets.len(), "unmasked file", String::new()),
        ("uses", describe_databases(policy).len(), "host database", String::new()),
        ("reads", describe_host_variables(policy).len(), "host variable", String::new()),
        ("uses", super::setup::describe_mirrors(policy).len(), "mirror", String::new()),
        ("connects to", describe_local_addresses(policy).len(), "local address", String::new()),
    ];
    let parts: Vec<_> = (parts.into_iter().filter(|(_, item_count, ..)| *item_count > 0))
        .map(|(verb, item_count, noun, suffix)| {
            format!("{verb} {}{suffix}", format_count(item_count, noun))
        })
        .collect();
    (!parts.is_empty())
        .then(|| format!("This manifest {}: see the first sections.", parts.join(", ")))
}
