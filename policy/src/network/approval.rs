//! Decides which requests the user can approve: those in an `ask` list, and those that no rule
//! covers.

use std::time::Duration;

use alibi_schemas::manifest::ApplicationProtocol;

use super::address::AddressKind;
use super::host::Host;
use super::pattern::RuleEffect;
use super::rule::CompiledRule;
use super::target::RequestTarget;
use crate::PolicyDecision;

/// The timeout of a request that is held by a rule without `ask_timeout`.
pub const DEFAULT_ASK_TIMEOUT: Duration = Duration::from_mins(2);
/// The timeout of a held request that no rule covers.
pub(super) const UNLISTED_TIMEOUT: Duration = Duration::from_mins(1);
/// The rule name of a held request that no rule covers.
pub(super) const UNLISTED_RULE: &str = "network.unlisted";
/// The last labels of names that refer to private networks or to metadata services.
const PRIVATE_DOMAINS: [&str; 9] =
    ["arpa", "corp", "goog", "home", "internal", "lan", "local", "localdomain", "localhost"];

/// The condition on a request that is forwarded only after the user's approval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ApprovalRequirement {
    /// The request is denied if no decision arrives within this duration.
    pub timeout: Duration,
    /// Whether no rule covers the request.
    pub is_unlisted: bool,
}

/// Returns the decision of the first of `rules` whose `ask` list matches the request.
pub(super) fn find_ask_decision<'a>(
    rules: impl Iterator<Item = &'a CompiledRule>,
    program: Option<&str>,
    method: &str,
    target: &RequestTarget,
) -> Option<(PolicyDecision<'a>, ApprovalRequirement)> {
    let mut rules = rules.filter(|rule| rule.applies_to_program(program, RuleEffect::Deny));
    rules.find_map(|rule| {
        let mut patterns = rule.ask_holds.iter().chain(&rule.ask_permits);
        let pattern = patterns.find(|pattern| pattern.matches(method, target))?;
        let reason = "`ask` lists this request, and takes precedence over `allow`";
        let timeout = rule.declaration.ask_timeout.map_or(DEFAULT_ASK_TIMEOUT, |timeout| timeout.0);
        Some((
            PolicyDecision::allow(&rule.ask_name, pattern.line, reason),
            ApprovalRequirement { timeout, is_unlisted: false },
        ))
    })
}

/// Returns whether the user can be asked about an unlisted request to `host`.
pub(super) fn is_public_host(host: Host, protocol: ApplicationProtocol) -> bool {
    protocol != ApplicationProtocol::Tcp
        && match host {
            Host::Address(address) => AddressKind::from_address(address) == AddressKind::Public,
            Host::Name(name) => name.rsplit_once('.').is_some_and(|(_, last_label)| {
                !PRIVATE_DOMAINS.iter().any(|domain| domain.eq_ignore_ascii_case(last_label))
            }),
        }
}

/// Returns whether the user can be asked about an unlisted request to the server of `rule`.
pub(super) fn is_askable_server(rule: &CompiledRule) -> bool {
    let is_askable_address =
        match rule.upstream.map(|address| AddressKind::from_address(address.ip())) {
            None | Some(AddressKind::Public) => true,
            // With `ask`, the manifest has delegated decisions about this server to the user.
            Some(AddressKind::Loopback | AddressKind::Private | AddressKind::Shared) => {
                !rule.ask_holds.is_empty()
            }
            Some(_) => false,
        };
    // A registry is download-only by declaration.
    is_askable_address && rule.registry.is_none() && rule.protocol != ApplicationProtocol::Tcp
}
