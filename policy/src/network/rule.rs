//! Validates and compiles one `[[network]]` table.

use std::net::SocketAddr;
use std::time::Duration;

use alibi_schemas::manifest::{
    ApplicationProtocol, CredentialSource, InvalidValue, Manifest, NetworkRule, Registry,
};
use globset::GlobSet;

use super::AddressKind;
use super::host::HostPattern;
use super::pattern::{RequestPattern, RuleEffect, compile_globs};
use super::provider_tools::ProviderToolPattern;
use crate::diagnostics;
use crate::document::{Error, ManifestDocument};

/// Shorter than the gateway's idle timeout, which would close a held request's connection.
const MAX_ASK_TIMEOUT: Duration = Duration::from_mins(10);

#[derive(Clone, Debug)]
pub(crate) struct CompiledRule {
    pub name: String,
    pub ask_name: String,
    pub deny_name: String,
    pub provider_tools_name: String,
    pub line: Option<usize>,
    pub host: HostPattern,
    pub port: u16,
    pub protocol: ApplicationProtocol,
    pub upstream: Option<SocketAddr>,
    pub declaration: NetworkRule,
    /// Set if `registries` generated the rule.
    pub registry: Option<Registry>,
    pub(super) allow: Vec<RequestPattern>,
    /// The `ask` patterns, matched as `allow` is. They make a request approvable.
    pub(super) ask_permits: Vec<RequestPattern>,
    /// The `ask` patterns, matched as `deny` is, so that no other spelling of a request avoids them.
    pub(super) ask_holds: Vec<RequestPattern>,
    pub(super) deny: Vec<RequestPattern>,
    pub(super) provider_tools: Vec<ProviderToolPattern>,
    programs: Option<GlobSet>,
}

/// The key of an invalid rule to report, and the error.
type RuleError = (&'static str, InvalidValue);

fn reject_key(key: &'static str, problem: &str, fix: &str) -> Result<(), RuleError> {
    Err((key, InvalidValue::new(problem, fix)))
}

impl CompiledRule {
    /// Compiles `declaration`, and checks it for conflicts with `previous_rules`.
    pub fn new(
        declaration: &NetworkRule,
        previous_rules: &[Self],
        manifest: &Manifest,
        document: &ManifestDocument,
    ) -> Result<Self, Error> {
        let index = previous_rules.len().to_string();
        let to_error = |(key, invalid_value): RuleError| {
            document.build_error(&["network", &index, key], invalid_value)
        };
        let compile_patterns = |list, texts: &[String], effect| {
            let patterns = texts.iter().enumerate().map(|(item_index, text)| {
                let key = ["network", &index, list, &item_index.to_string()];
                RequestPattern::new(text, effect, document.find_line(&key))
                    .map_err(|invalid_value| document.build_error(&key, invalid_value))
            });
            patterns.collect::<Result<Vec<_>, _>>()
        };
        let host: HostPattern =
            declaration.host.parse().map_err(|invalid_value| to_error(("host", invalid_value)))?;
        let programs = declaration.programs.as_deref().map(compile_programs).transpose();
        let provider_tools: Result<_, _> =
            declaration.provider_tools.iter().map(|text| text.parse()).collect();
        let rule = Self {
            name: format!("network.{host}"),
            ask_name: format!("network.{host}.ask"),
            deny_name: format!("network.{host}.deny"),
            provider_tools_name: format!("network.{host}.provider_tools"),
            line: document.find_line(&["network", &index, "host"]),
            host,
            port: declaration.port(),
            protocol: declaration.protocol(),
            upstream: declaration.upstream.map(|upstream| upstream.0),
            declaration: declaration.clone(),
            registry: None,
            allow: compile_patterns("allow", &declaration.allow, RuleEffect::Allow)?,
            ask_permits: compile_patterns("ask", &declaration.ask, RuleEffect::Allow)?,
            ask_holds: compile_patterns("ask", &declaration.ask, RuleEffect::Deny)?,
            deny: compile_patterns("deny", &declaration.deny, RuleEffect::Deny)?,
            provider_tools: provider_tools
                .map_err(|invalid_value| to_error(("provider_tools", invalid_value)))?,
            programs: programs.map_err(|invalid_value| to_error(("programs", invalid_value)))?,
        };
        rule.check_destination().map_err(to_error)?;
        rule.check_ask_timeout().map_err(to_error)?;
        rule.check_credential(manifest).map_err(to_error)?;
        for other in previous_rules {
            rule.check_conflict(other).map_err(to_error)?;
        }
        Ok(rule)
    }

    /// Attributes the rule and its patterns to `registry`, which is declared on `line`.
    pub fn into_registry_rule(mut self, registry: Registry, line: Option<usize>) -> Self {
        for pattern in &mut self.allow {
            pattern.line = line;
        }
        Self { name: format!("registries.{registry}"), line, registry: Some(registry), ..self }
    }

    /// Returns whether the rule applies to `program`. For an unknown program, a rule with a
    /// `programs` list applies only when it denies.
    pub(super) fn applies_to_program(&self, program: Option<&str>, effect: RuleEffect) -> bool {
        match (&self.programs, program) {
            (None, _) => true,
            (Some(programs), Some(program)) => programs.is_match(program),
            (Some(_), None) => effect == RuleEffect::Deny,
        }
    }

    pub fn has_same_host_and_port(&self, other: &Self) -> bool {
        self.host == other.host && self.port == other.port
    }

    fn check_destination(&self) -> Result<(), RuleError> {
        if self.port == 0 {
            return reject_key("port", "0 is not a valid port", "use a port from 1 to 65535");
        }
        if self.protocol == ApplicationProtocol::Tcp {
            if self.declaration.port.is_none() {
                return reject_key("protocol", "`tcp` has no default port", "add `port`");
            }
            let request_keys = [
                ("allow", self.allow.len()),
                ("ask", self.ask_holds.len()),
                ("deny", self.deny.len()),
                ("provider_tools", self.provider_tools.len()),
            ];
            if let Some((key, _)) = request_keys.into_iter().find(|(_, item_count)| *item_count > 0)
            {
                let fix = format!("remove `{key}`, or use \"https\" or \"http\"");
                return reject_key(key, "requests are not inspected under `tcp`", &fix);
            }
        }
        if is_sandbox_loopback(&self.host) {
            let fix = "use a name such as \"app.test\", with `upstream = \"127.0.0.1:PORT\"`";
            return reject_key(
                "host",
                "inside the sandbox, this host refers to the sandbox itself",
                fix,
            );
        }
        match self.host {
            HostPattern::Address(address)
                if self.upstream.is_none()
                    && AddressKind::from_address(address) != AddressKind::Public =>
            {
                let fix = format!("add `upstream = \"{}\"`", SocketAddr::new(address, self.port));
                reject_key("host", "a non-public address requires `upstream`", &fix)
            }
            _ => Ok(()),
        }
    }

    fn check_ask_timeout(&self) -> Result<(), RuleError> {
        match self.declaration.ask_timeout {
            Some(_) if self.ask_holds.is_empty() => reject_key(
                "ask_timeout",
                "the rule has no `ask` list",
                "add `ask`, or remove this key",
            ),
            Some(timeout) if timeout.0 > MAX_ASK_TIMEOUT => {
                reject_key("ask_timeout", &format!("{timeout} is too long"), "use at most 10m")
            }
            _ => Ok(()),
        }
    }

    fn check_credential(&self, manifest: &Manifest) -> Result<(), RuleError> {
        const CREDENTIAL_KEY: &str = "credential";
        let Some(name) = &self.declaration.credential else { return Ok(()) };
        if !manifest.credentials.contains_key(name) {
            let declared_names: Vec<_> = manifest.credentials.keys().map(String::as_str).collect();
            let fix = match declared_names.is_empty() {
                true => format!("add `[credentials.{name}]`, with `env = \"VARIABLE\"`"),
                false => diagnostics::suggest_name(name, &declared_names),
            };
            return reject_key(
                CREDENTIAL_KEY,
                &format!("the credential `{name}` is not declared"),
                &fix,
            );
        }
        if let CredentialSource::Mirror { host, .. } = &manifest.credentials[name].source
            && *host != self.host.to_string()
        {
            let problem = format!("a mirror's login can be sent only to {host}");
            return reject_key(CREDENTIAL_KEY, &problem, "remove `credential`");
        }
        if matches!(&self.host, HostPattern::Wildcard(suffix) if suffix.matches('.').count() < 2) {
            return reject_key(
                CREDENTIAL_KEY,
                "the wildcard is too broad: anyone could register a matching host and receive the credential",
                "list the hosts explicitly",
            );
        }
        // `AddressKind` is unsuitable here: the NAT64 and 6to4 forms of a loopback address are
        // routed off the host.
        let is_loopback_upstream =
            self.upstream.is_some_and(|upstream| upstream.ip().to_canonical().is_loopback());
        match self.protocol {
            ApplicationProtocol::Tcp => reject_key(
                CREDENTIAL_KEY,
                "a credential cannot be injected into a `tcp` stream",
                "use \"https\"",
            ),
            ApplicationProtocol::Http if !is_loopback_upstream => reject_key(
                CREDENTIAL_KEY,
                "the credential would be sent in clear text",
                "use \"https\", or an `upstream` on 127.0.0.1",
            ),
            _ => Ok(()),
        }
    }

    fn check_conflict(&self, other: &Self) -> Result<(), RuleError> {
        // An overlapping `tcp` rule would forward the requests that the other rule denies.
        let key = if self.port == other.port
            && self.host.overlaps(&other.host)
            && self.protocol != other.protocol
        {
            "protocol"
        } else if self.has_same_host_and_port(other) && self.upstream != other.upstream {
            "upstream"
        } else {
            return Ok(());
        };
        let problem =
            format!("the rule for {} covers this port with a different `{key}`", other.host);
        reject_key(key, &problem, &format!("give both rules the same `{key}`"))
    }
}

pub(super) fn is_sandbox_loopback(host: &HostPattern) -> bool {
    match host {
        HostPattern::Address(address) => address.is_loopback() || address.is_unspecified(),
        HostPattern::Name(name) => name == "localhost",
        HostPattern::Wildcard(_) => false,
    }
}

fn compile_programs(paths: &[String]) -> Result<GlobSet, InvalidValue> {
    let is_normalized = |path: &str| {
        let mut components = path.split('/');
        components.next() == Some("")
            && path.len() > 1
            && components.all(|component| !matches!(component, "" | "." | ".."))
    };
    if paths.is_empty() {
        return Err(InvalidValue::new(
            "`programs` is empty",
            "remove `programs` to allow any program",
        ));
    }
    match paths.iter().find(|path| !is_normalized(path)) {
        Some(path) => Err(InvalidValue::new(
            format!("{path:?} is not a normalized absolute path"),
            "use the program's path in the sandbox, such as \"/usr/bin/curl\"",
        )),
        None => compile_globs(paths.iter().map(String::as_str), true, RuleEffect::Allow),
    }
}
