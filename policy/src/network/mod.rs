//! Network access rules. The gateway evaluates them at each step:
//! [`NetworkPolicy::check_dns_query`] for a name, [`NetworkPolicy::check_connection`] for a flow,
//! [`NetworkPolicy::check_request`] for each HTTP request, and [`AllowedRoute::check_address`] for
//! the upstream address.

mod address;
mod approval;
mod host;
mod pattern;
mod provider_tools;
mod rule;
mod suggestion;
mod target;

use std::borrow::Cow;
use std::net::SocketAddr;

use alibi_schemas::database;
use alibi_schemas::manifest::{ApplicationProtocol, Manifest, SetupStage};
use alibi_schemas::provider_tool::ProviderToolUse;

pub use address::AddressKind;
pub use approval::ApprovalRequirement;
pub(crate) use approval::DEFAULT_ASK_TIMEOUT;
pub(crate) use host::{Host, HostPattern};
pub(crate) use pattern::is_method;
pub(crate) use rule::CompiledRule;

use crate::PolicyDecision;
use crate::document::{Error, ManifestDocument};
use crate::registries::Mirror;
use pattern::RuleEffect;
use target::{ENCODED_SLASH, RequestTarget};

const MAX_RULE_COUNT: usize = 256;
const MAX_PATTERN_COUNT: usize = 2048;
const MAX_SUGGESTED_TOOL_COUNT: usize = 64;
/// The name of the default rule, which denies anything that no other rule allows.
const DEFAULT_DENY_RULE: &str = "network";
const AMBIGUOUS_REQUEST_RULE: &str = "network.ambiguous";

/// The compiled network rules of a manifest.
#[derive(Clone, Debug, Default)]
pub struct NetworkPolicy {
    pub(crate) rules: Vec<CompiledRule>,
    /// `Some` if the manifest has a `[database]` table, with that table's line.
    database: Option<Option<usize>>,
    /// The setup stage that the rules belong to.
    pub(crate) stage: Option<SetupStage>,
    pub(crate) mirrors: Vec<Mirror>,
}

/// A connection that the sandbox is trying to open.
#[derive(Clone, Copy, Debug)]
pub struct ConnectionAttempt<'a> {
    /// The host name that the program resolved, or else the IP address.
    pub host: &'a str,
    pub port: u16,
    /// The executable's absolute path, if known.
    pub program: Option<&'a str>,
    /// The detected protocol, if known.
    pub protocol: Option<ApplicationProtocol>,
}

/// The route by which the gateway forwards an allowed connection.
#[derive(Clone, Debug, PartialEq)]
pub struct AllowedRoute<'a> {
    pub decision: PolicyDecision<'a>,
    /// Unless this is `Tcp`, the gateway must not resolve or connect until a request is allowed.
    pub protocol: ApplicationProtocol,
    /// The address to connect to instead of resolving the host.
    pub upstream: Option<SocketAddr>,
    /// Whether the host is a registry or a mirror, whose name may resolve to a private address.
    pub allows_private_address: bool,
}

/// An allowed request.
#[derive(Clone, Debug, PartialEq)]
pub struct AllowedRequest<'a, 't> {
    /// The route, whose `decision` applies to the request.
    pub route: AllowedRoute<'a>,
    /// The normalized path and query. Forward this value, not the original target.
    pub target: Cow<'t, str>,
    /// The credentials whose placeholders may be substituted.
    pub credentials: Vec<&'a str>,
    /// Set if the request may be forwarded only after the user has approved it.
    pub approval: Option<ApprovalRequirement>,
}

impl NetworkPolicy {
    pub(crate) fn new(manifest: &Manifest, document: &ManifestDocument) -> Result<Self, Error> {
        document.require_at_most(
            MAX_RULE_COUNT,
            manifest.network.len(),
            &["network"],
            "network rules",
        )?;
        let patterns = manifest.network.iter().map(|rule| {
            rule.allow.len() + rule.ask.len() + rule.deny.len() + rule.provider_tools.len()
        });
        document.require_at_most(
            MAX_PATTERN_COUNT,
            patterns.sum(),
            &["network"],
            "request patterns",
        )?;
        let mut rules = Vec::new();
        for declaration in &manifest.network {
            rules.push(CompiledRule::new(declaration, &rules, manifest, document)?);
        }
        Ok(Self {
            rules,
            database: manifest.database.as_ref().map(|_| document.find_line(&["database"])),
            stage: None,
            mirrors: Vec::new(),
        })
    }

    fn check_database_host(&self, host: &str) -> Option<PolicyDecision<'_>> {
        let line = self.database.filter(|_| host == database::DATABASE_HOST)?;
        Some(PolicyDecision::allow(
            database::DATABASE_RULE,
            line,
            "the host is the task's database; each statement is checked separately",
        ))
    }

    pub fn check_dns_query(&self, name: &str) -> PolicyDecision<'_> {
        if let Some(decision) = self.check_database_host(name) {
            return decision;
        }
        let Some(host @ Host::Name(_)) = Host::parse(name) else { return deny_malformed_host() };
        match find_most_specific(self.rules.iter().filter(|rule| rule.host.matches(host))) {
            Some(rule) => PolicyDecision::allow(&rule.name, rule.line, "a rule names this host"),
            None => {
                let https_connection =
                    ConnectionAttempt { host: name, port: 443, program: None, protocol: None };
                PolicyDecision::deny(DEFAULT_DENY_RULE, None, "no rule names this host")
                    .with_fix(self.suggest_rule(host, https_connection, None))
            }
        }
    }

    pub fn check_connection(
        &self,
        connection: ConnectionAttempt,
    ) -> Result<AllowedRoute<'_>, PolicyDecision<'_>> {
        if let Some(decision) = self
            .check_database_host(connection.host)
            .filter(|_| connection.port == database::DATABASE_PORT)
        {
            return Ok(AllowedRoute {
                decision,
                protocol: ApplicationProtocol::Tcp,
                upstream: None,
                allows_private_address: false,
            });
        }
        let host = Host::parse(connection.host).ok_or_else(deny_malformed_host)?;
        self.find_route(host, connection)
            .map_err(|denial| denial.with_fix(self.suggest_rule(host, connection, None)))
    }

    /// Evaluates an HTTP request. `target` is the path and query as received. The connection is
    /// evaluated again, so that a policy update applies to open connections. A request that needs
    /// approval is an error.
    pub fn check_request<'t>(
        &self,
        connection: ConnectionAttempt,
        method: &str,
        target: &'t str,
    ) -> Result<AllowedRequest<'_, 't>, PolicyDecision<'_>> {
        let request = self.check_listed_request(connection, method, target)?;
        if request.approval.is_some() { Err(request.to_decision()) } else { Ok(request) }
    }

    /// Like [`Self::check_request`], but also returns a request that the user can approve: one in
    /// an `ask` list, or one that no rule covers. The latter gets no credential.
    pub fn check_approvable_request<'t>(
        &self,
        connection: ConnectionAttempt,
        method: &str,
        target: &'t str,
    ) -> Result<AllowedRequest<'_, 't>, PolicyDecision<'_>> {
        self.check_listed_request(connection, method, target)
            .or_else(|denial| self.find_unlisted_request(connection, method, target).ok_or(denial))
    }

    /// Returns `None` if the request is ambiguous or explicitly denied, or is for a private host.
    fn find_unlisted_request<'t>(
        &self,
        connection: ConnectionAttempt,
        method: &str,
        target: &'t str,
    ) -> Option<AllowedRequest<'_, 't>> {
        let host = Host::parse(connection.host)?;
        let protocol = connection.protocol?;
        let target = RequestTarget::normalize(target).ok()?;
        // A rule's `deny` list also applies here on other ports, which often serve the same paths. So
        // does `ask`, because an "always" for unlisted requests would otherwise cover its paths.
        let mut host_rules = self.rules.iter().filter(|rule| rule.host.matches(host));
        let is_askable = self.stage.is_none()
            && is_method(method)
            && !pattern::EXPLICIT_ONLY_METHODS.contains(&method)
            && approval::is_public_host(host, protocol)
            && self.check_database_host(connection.host).is_none()
            && host_rules.all(|rule| {
                approval::is_askable_server(rule)
                    && !(rule.deny.iter().chain(&rule.ask_holds))
                        .any(|pattern| pattern.matches(method, &target))
            });
        if !is_askable {
            return None;
        }
        let upstream = match self.find_matching_rules(host, connection.port).next() {
            Some(_) => self.find_route(host, connection).ok()?.upstream,
            None => None,
        };
        let reason = "no rule covers this request, and the user approved it";
        let decision = PolicyDecision::allow(approval::UNLISTED_RULE, None, reason);
        Some(AllowedRequest {
            route: AllowedRoute { decision, protocol, upstream, allows_private_address: false },
            target: target.into_text(),
            credentials: Vec::new(),
            approval: Some(ApprovalRequirement {
                timeout: approval::UNLISTED_TIMEOUT,
                is_unlisted: true,
            }),
        })
    }

    /// Evaluates a request against the `deny`, `ask` and `allow` lists, in that order of precedence.
    pub(crate) fn check_listed_request<'t>(
        &self,
        connection: ConnectionAttempt,
        method: &str,
        target: &'t str,
    ) -> Result<AllowedRequest<'_, 't>, PolicyDecision<'_>> {
        let deny_ambiguous = |reason| PolicyDecision::deny(AMBIGUOUS_REQUEST_RULE, None, reason);
        let host = Host::parse(connection.host).ok_or_else(deny_malformed_host)?;
        if !is_method(method) {
            return Err(deny_ambiguous("the method is not a single uppercase token"));
        }
        let target = RequestTarget::normalize(target).map_err(deny_ambiguous)?;
        for rule in self.find_matching_rules(host, connection.port) {
            if rule.applies_to_program(connection.program, RuleEffect::Deny)
                && let Some(pattern) =
                    rule.deny.iter().find(|pattern| pattern.matches(method, &target))
            {
                let reason = "`deny` lists this request, and takes precedence over `allow`";
                return Err(PolicyDecision::deny(&rule.deny_name, pattern.line, reason));
            }
        }

        let suggest_fix = || self.suggest_rule(host, connection, Some((method, target.path())));
        let route =
            self.find_route(host, connection).map_err(|denial| denial.with_fix(suggest_fix()))?;
        let mut decision =
            (route.protocol == ApplicationProtocol::Tcp).then(|| route.decision.clone());
        let mut credentials = Vec::new();
        for rule in self.find_allowing_rules(host, connection, route.upstream) {
            let mut patterns = rule.allow.iter().chain(&rule.ask_permits);
            if let Some(pattern) = patterns.find(|pattern| pattern.matches(method, &target)) {
                let reason = "`allow` lists this request";
                decision.get_or_insert(PolicyDecision::allow(&rule.name, pattern.line, reason));
                let credential = rule.declaration.credential.as_deref();
                if let Some(name) = credential
                    && !credentials.contains(&name)
                {
                    credentials.push(name);
                }
            }
        }
        let Some(decision) = decision else {
            let reason = match target.path().contains(ENCODED_SLASH) {
                true => "the path has an encoded slash, and no `allow` pattern includes it",
                false => "no `allow` lists this request",
            };
            return Err(PolicyDecision {
                allowed: false,
                reason,
                fix: suggest_fix(),
                ..route.decision
            });
        };
        let rules = self.find_matching_rules(host, connection.port);
        let (ask_decision, approval) =
            approval::find_ask_decision(rules, connection.program, method, &target).unzip();
        Ok(AllowedRequest {
            route: AllowedRoute { decision: ask_decision.unwrap_or(decision), ..route },
            target: target.into_text(),
            credentials,
            approval,
        })
    }

    /// Evaluates the provider's own `tools` in a request on `connection`, and sets the `allowed`
    /// field of each. The denial's fix allows all that were denied.
    pub fn check_provider_tools(
        &self,
        connection: ConnectionAttempt,
        tools: &mut [ProviderToolUse],
    ) -> Result<(), PolicyDecision<'_>> {
        let host = Host::parse(connection.host).ok_or_else(deny_malformed_host)?;
        // A request that the user approved can have no route in the rules.
        let route = self.find_route(host, connection).ok();
        let upstream = route.as_ref().and_then(|route| route.upstream);
        let find_rules = || self.find_allowing_rules(host, connection, upstream);
        let patterns: Vec<_> = find_rules().flat_map(|rule| &rule.provider_tools).collect();
        for tool in tools.iter_mut() {
            tool.allowed = !tool.kind.needs_permission()
                || patterns
                    .iter()
                    .any(|pattern| pattern.matches(tool.kind, tool.target.as_deref()));
        }
        let denied_tools = tools.iter().filter(|tool| !tool.allowed).take(MAX_SUGGESTED_TOOL_COUNT);
        let missing_patterns = provider_tools::suggest_patterns(
            denied_tools.map(|tool| (tool.kind, tool.target.as_deref())),
        );
        if missing_patterns.is_empty() {
            return Ok(());
        }
        let rule = find_most_specific(find_rules())
            .map_or(DEFAULT_DENY_RULE, |rule| &rule.provider_tools_name);
        let reason = "the request could make the provider reach a third party, and no `provider_tools` allows that";
        Err(PolicyDecision::deny(rule, route.and_then(|route| route.decision.line), reason)
            .with_fix(self.suggest_provider_tools(host, connection, &missing_patterns)))
    }

    /// Returns whether a credential can be sent to this server: under `host` on any port, or under
    /// another name with the same `upstream`.
    pub fn can_send_credential_to(&self, host: &str, upstream: Option<SocketAddr>) -> bool {
        let host = Host::parse(host);
        self.rules.iter().filter(|rule| rule.declaration.credential.is_some()).any(|rule| {
            host.is_some_and(|host| rule.host.matches(host))
                || upstream.is_some() && rule.upstream == upstream
        })
    }

    /// Returns whether a rule names `host` exactly, rather than matching it with a wildcard.
    pub fn has_exact_host_rule(&self, host: &str) -> bool {
        let pattern = Host::parse(host).map(HostPattern::from);
        self.rules.iter().any(|rule| Some(&rule.host) == pattern.as_ref())
    }

    fn find_matching_rules(&self, host: Host, port: u16) -> impl Iterator<Item = &CompiledRule> {
        self.rules.iter().filter(move |rule| rule.port == port && rule.host.matches(host))
    }

    /// Returns the rules that can allow this connection. A less specific rule with a different
    /// `upstream` refers to another server, so it is excluded.
    fn find_allowing_rules(
        &self,
        host: Host,
        ConnectionAttempt { port, program, .. }: ConnectionAttempt,
        upstream: Option<SocketAddr>,
    ) -> impl Iterator<Item = &CompiledRule> {
        // A registry may be on a private network, which a wildcard must not give access to.
        let requires_exact_host = self.is_registry_server(host, port);
        self.find_matching_rules(host, port).filter(move |rule| {
            rule.upstream == upstream
                && rule.applies_to_program(program, RuleEffect::Allow)
                && !(requires_exact_host && matches!(rule.host, HostPattern::Wildcard(_)))
        })
    }

    fn is_registry_server(&self, host: Host, port: u16) -> bool {
        self.find_matching_rules(host, port).any(|rule| rule.registry.is_some())
    }

    fn find_route(
        &self,
        host: Host,
        connection: ConnectionAttempt,
    ) -> Result<AllowedRoute<'_>, PolicyDecision<'_>> {
        let Some(best_match) = find_most_specific(self.find_matching_rules(host, connection.port))
        else {
            let reason = match host {
                Host::Name(_) => "no rule names this host and port",
                Host::Address(_) => "no rule names this bare address and port",
            };
            return Err(PolicyDecision::deny(DEFAULT_DENY_RULE, None, reason));
        };
        let CompiledRule { protocol, upstream, .. } = *best_match;
        let deny = |reason| PolicyDecision::deny(&best_match.name, best_match.line, reason);
        if !is_protocol_compatible(protocol, connection.protocol) {
            return Err(deny("the rule specifies a different protocol for this port"));
        }
        let rule = find_most_specific(self.find_allowing_rules(host, connection, upstream))
            .ok_or_else(|| deny("the program is not in the rule's `programs` list"))?;
        let reason = match protocol {
            ApplicationProtocol::Tcp => "a rule names this host and port",
            _ => "a rule names this host and port; each request is checked separately",
        };
        Ok(AllowedRoute {
            decision: PolicyDecision::allow(&rule.name, rule.line, reason),
            protocol,
            upstream,
            allows_private_address: self.is_registry_server(host, connection.port),
        })
    }
}

impl<'a> AllowedRequest<'a, '_> {
    /// Returns the decision that applies until the user has approved the request.
    pub(crate) fn to_decision(&self) -> PolicyDecision<'a> {
        let needs_approval = self.approval.is_some();
        PolicyDecision { allowed: !needs_approval, needs_approval, ..self.route.decision.clone() }
    }
}

impl<'a> AllowedRoute<'a> {
    fn is_allowed_registry_address(&self, kind: AddressKind, address: SocketAddr) -> bool {
        self.allows_private_address
            && match kind {
                AddressKind::Private | AddressKind::Shared => true,
                AddressKind::Reserved => !address.ip().to_canonical().is_unspecified(),
                // Only a certificate shows that a local server is the one that the name refers to.
                AddressKind::Loopback => self.protocol == ApplicationProtocol::Https,
                _ => false,
            }
    }

    /// Evaluates whether the gateway may connect to `address`, regardless of what DNS returned.
    pub fn check_address(&self, address: SocketAddr) -> PolicyDecision<'a> {
        let PolicyDecision { rule, line, .. } = self.decision;
        match self.upstream {
            Some(upstream) if upstream == address => {
                PolicyDecision::allow(rule, line, "`upstream` names this address")
            }
            Some(_) => PolicyDecision::deny(rule, line, "`upstream` names another address"),
            None => match AddressKind::from_address(address.ip()) {
                AddressKind::Public => PolicyDecision::allow(rule, line, "the address is public"),
                kind if self.is_allowed_registry_address(kind, address) => {
                    PolicyDecision::allow(rule, line, "a registry may have a private address")
                }
                kind => {
                    let reason = "the address is not public, and no `upstream` names it";
                    let is_server = matches!(
                        kind,
                        AddressKind::Loopback | AddressKind::Private | AddressKind::Shared
                    );
                    PolicyDecision::deny("network.upstream", line, reason)
                        .with_fix(is_server.then(|| format!("upstream = \"{address}\"")))
                }
            },
        }
    }
}

/// Returns the rule with the most specific host pattern, or the first of several that tie.
fn find_most_specific<'a>(
    rules: impl Iterator<Item = &'a CompiledRule>,
) -> Option<&'a CompiledRule> {
    rules.min_by_key(|rule| std::cmp::Reverse(rule.host.specificity()))
}

fn is_protocol_compatible(
    protocol: ApplicationProtocol,
    detected_protocol: Option<ApplicationProtocol>,
) -> bool {
    protocol == ApplicationProtocol::Tcp
        || detected_protocol.is_none_or(|detected_protocol| detected_protocol == protocol)
}

fn deny_malformed_host() -> PolicyDecision<'static> {
    PolicyDecision::deny(AMBIGUOUS_REQUEST_RULE, None, "the host name is malformed")
}
