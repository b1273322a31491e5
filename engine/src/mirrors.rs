//! Applies the host's mirror settings to a manifest and to its gateway.

use std::collections::BTreeSet;
use std::path::Path;

use alibi_gateway::ServerTrust;
use alibi_policy::{Policy, format_mirror_tables};
use alibi_registries::HostEnvironment;

use crate::error::Result;

/// Returns `policy` with `[[mirrors]]` tables for the host's mirrors appended to its text. They are
/// then part of what is displayed, approved, recorded and enforced. A manifest that declares mirrors
/// is returned unchanged.
pub fn append_host_mirrors(policy: Policy, file_name: &str, directory: &Path) -> Result<Policy> {
    let policies = [&policy].into_iter().chain(policy.stages());
    let registries: BTreeSet<_> =
        policies.flat_map(|policy| policy.manifest().registries.iter().copied()).collect();
    if registries.is_empty() || !policy.manifest().mirrors.is_empty() {
        return Ok(policy);
    }
    let host = HostEnvironment::from_process(directory);
    let mut mirrors = Vec::new();
    for registry in registries {
        mirrors.extend(host.list_mirrors(registry)?);
    }
    if mirrors.is_empty() {
        return Ok(policy);
    }
    let bytes = [policy.bytes(), format_mirror_tables(&mirrors).as_bytes()].concat();
    Ok(Policy::parse(&format!("{file_name}, with this machine's mirrors"), &bytes)?)
}

/// Returns the CA files that the host's clients trust, for the hosts of their own registry only.
pub(crate) fn list_server_trust(policy: &Policy, directory: &Path) -> Vec<ServerTrust> {
    let host_environment = HostEnvironment::from_process(directory);
    let network = policy.network();
    let servers = network.list_registry_hosts().map(|(registry, host)| {
        let mirror = network.mirrors().iter().find(|mirror| mirror.sandbox_host() == host);
        let server_name = mirror.and_then(|mirror| mirror.url.host_str()).unwrap_or(host);
        ServerTrust {
            host: host.into(),
            server_name: server_name.trim_matches(['[', ']']).into(),
            // A manifest that declares its mirrors must run even if the host's settings are invalid.
            certificate_files: host_environment.list_ca_files(registry).unwrap_or_default(),
        }
    });
    servers.collect()
}
