//! Builds the rule that a denial suggests.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use alibi_schemas::manifest::{ApplicationProtocol, SetupStage};

use super::rule::is_sandbox_loopback;
use super::{
    AddressKind, ConnectionAttempt, Host, HostPattern, NetworkPolicy, find_most_specific,
    is_protocol_compatible,
};
use crate::snippet;

impl NetworkPolicy {
    /// Returns the most specific TOML table that would allow the connection or `request` without
    /// conflicting with an existing rule.
    pub(super) fn suggest_rule(
        &self,
        host: Host,
        connection: ConnectionAttempt,
        request: Option<(&str, &str)>,
    ) -> Option<String> {
        let (mut lines, protocol) = self.suggest_destination(host, connection, request)?;
        // The credential is not copied, because the sandbox chose the request that would receive
        // it.
        let best_match = find_most_specific(self.find_matching_rules(host, connection.port));
        if let Some(line) = best_match
            .filter(|rule| rule.registry.is_none())
            .and_then(|rule| rule.declaration.credential.as_ref().and(rule.line))
        {
            lines.push(format!(
                "# This rule sends no credential. To send one, extend the rule on line {line} instead."
            ));
        }
        if protocol != ApplicationProtocol::Tcp {
            let (method, path) = request.unwrap_or(("GET", "/**"));
            lines.push(format!("allow = {}", snippet::format_list([format!("{method} {path}")])));
        }
        Some(lines.join("\n"))
    }

    /// Returns a TOML table that adds `patterns` to the `provider_tools` of the connection's host.
    pub(super) fn suggest_provider_tools(
        &self,
        host: Host,
        connection: ConnectionAttempt,
        patterns: &BTreeSet<String>,
    ) -> Option<String> {
        let (mut lines, _) = self.suggest_destination(host, connection, None)?;
        lines.push(format!("provider_tools = {}", snippet::format_list(patterns)));
        Some(lines.join("\n"))
    }

    /// Returns the lines of a table that select the server and the program, and the table's protocol.
    fn suggest_destination(
        &self,
        host: Host,
        connection: ConnectionAttempt,
        request: Option<(&str, &str)>,
    ) -> Option<(Vec<String>, ApplicationProtocol)> {
        let ConnectionAttempt { port, program, .. } = connection;
        let pattern = HostPattern::from(host);
        let best_match = find_most_specific(self.find_matching_rules(host, port));
        let default_protocol = match port {
            80 | 443 => ApplicationProtocol::default_for_port(port),
            _ if request.is_some() => ApplicationProtocol::Https,
            _ => ApplicationProtocol::Tcp,
        };
        let protocol = best_match
            .map(|rule| rule.protocol)
            .or(connection.protocol)
            .unwrap_or(default_protocol);
        // The sandbox controls these strings, so a `*` in them must not become a wildcard in the
        // suggestion.
        let has_wildcard =
            request.map(|(_, path)| path).iter().chain(&program).any(|text| text.contains('*'));
        let is_unreachable = port == 0 || is_sandbox_loopback(&pattern);
        if has_wildcard || is_unreachable || !is_protocol_compatible(protocol, connection.protocol)
        {
            return None;
        }
        let upstream = match (best_match, host) {
            (Some(rule), _) => rule.upstream,
            (None, Host::Address(address)) => match AddressKind::from_address(address) {
                AddressKind::Public => None,
                AddressKind::Private | AddressKind::Shared => Some(SocketAddr::new(address, port)),
                _ => return None,
            },
            (None, Host::Name(_)) => None,
        };
        let table_header = match self.stage {
            None => "[[network]]".into(),
            // This stage has no rules of its own.
            Some(SetupStage::Toolchain) => return None,
            Some(stage) => format!("[[{stage}.network]]"),
        };
        let mut lines = vec![table_header, format!("host = \"{pattern}\"")];
        lines.extend(self.suggest_registry_setting(&pattern.to_string(), port));
        if (port, protocol) != (443, ApplicationProtocol::Https) {
            lines.push(format!("port = {port}"));
        }
        if protocol != ApplicationProtocol::default_for_port(port) {
            lines.push(format!("protocol = \"{protocol}\""));
        }
        if let Some(upstream) = upstream {
            lines.push(format!("upstream = \"{upstream}\""));
        }
        if best_match.is_some_and(|rule| rule.declaration.programs.is_some())
            && let Some(program) = program
        {
            lines.push(format!("programs = {}", snippet::format_list([program])));
        }
        Some((lines, protocol))
    }
}
