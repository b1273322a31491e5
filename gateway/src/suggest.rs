//! Derives the network rules that would have allowed a run's denied traffic.

use std::collections::HashSet;

use alibi_policy::{ConnectionAttempt, NetworkPolicy, Policy};
use alibi_schemas::manifest::ApplicationProtocol;
use alibi_schemas::network::{FlowEvent, FlowStep, HttpEvent};

use crate::control::GatewayEventKind;

const ALLOW_PREFIX: &str = "\nallow = [";

/// Returns TOML tables to append to the manifest of `policy`, in order of first denial. They are
/// safe to print. Denials that no rule could allow, or that `policy` already allows, are omitted.
pub fn suggest_network_rules(policy: &Policy, events: &[GatewayEventKind]) -> Vec<String> {
    // A request is more specific than its connection, and a connection than its DNS query.
    let mut flows_with_requests = HashSet::new();
    let mut hosts_with_flows = HashSet::new();
    for event in events {
        match event {
            GatewayEventKind::Http(request) => flows_with_requests.insert(request.flow),
            GatewayEventKind::Connection(flow) => hosts_with_flows.insert(&flow.host),
            _ => continue,
        };
    }
    let network = policy.network();
    let tables = events.iter().filter_map(|event| match event {
        GatewayEventKind::Dns(query)
            if !query.allowed && !hosts_with_flows.contains(&query.name) =>
        {
            network.check_dns_query(&query.name).fix
        }
        GatewayEventKind::Connection(flow)
            if !flow.allowed
                && flow.step == FlowStep::Open
                && !flows_with_requests.contains(&flow.flow) =>
        {
            suggest_connection_rule(network, flow)
        }
        GatewayEventKind::Http(request) if !request.allowed => {
            suggest_request_rule(network, request)
        }
        _ => None,
    });
    let mut seen_tables = HashSet::new();
    merge_tables(tables.filter(|table| seen_tables.insert(table.clone())))
}

fn suggest_connection_rule(network: &NetworkPolicy, flow: &FlowEvent) -> Option<String> {
    let attempt = ConnectionAttempt {
        host: &flow.host,
        port: flow.port,
        program: flow.program.as_deref(),
        protocol: flow.protocol,
    };
    network.check_connection(attempt).err()?.fix
}

fn suggest_request_rule(network: &NetworkPolicy, request: &HttpEvent) -> Option<String> {
    let protocol = if request.tls { ApplicationProtocol::Https } else { ApplicationProtocol::Http };
    let attempt = ConnectionAttempt {
        host: &request.host,
        port: request.port,
        program: request.program.as_deref(),
        protocol: Some(protocol),
    };
    let path_and_query =
        format!("{}?{}", request.path, request.query.as_deref().unwrap_or_default());
    if let Err(decision) = network.check_request(attempt, &request.method, &path_and_query) {
        return decision.fix;
    }
    network.check_provider_tools(attempt, &mut request.provider_tools.clone()).err()?.fix
}

/// Merges the tables that differ only in their last line, which is the `allow` array.
fn merge_tables(tables: impl Iterator<Item = String>) -> Vec<String> {
    let mut patterns_by_prefix: Vec<(String, Vec<String>)> = Vec::new();
    for table in tables {
        let (prefix, patterns) =
            match table.strip_suffix(']').and_then(|table| table.split_once(ALLOW_PREFIX)) {
                Some((prefix, pattern)) => (prefix, vec![pattern.to_owned()]),
                None => (table.as_str(), Vec::new()),
            };
        match patterns_by_prefix.iter_mut().find(|(existing_prefix, _)| existing_prefix == prefix) {
            Some((_, existing_patterns)) => existing_patterns.extend(patterns),
            None => patterns_by_prefix.push((prefix.into(), patterns)),
        }
    }
    let format_table = |(prefix, patterns): (String, Vec<String>)| match &patterns[..] {
        [] => prefix,
        [pattern] => format!("{prefix}{ALLOW_PREFIX}{pattern}]"),
        _ => format!("{prefix}{ALLOW_PREFIX}\n    {},\n]", patterns.join(",\n    ")),
    };
    patterns_by_prefix.into_iter().map(format_table).collect()
}
