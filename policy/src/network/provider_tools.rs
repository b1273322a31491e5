//! Evaluates a rule's `provider_tools`, which allow a model provider to reach third parties for the
//! sandbox.

use std::collections::BTreeSet;
use std::str::FromStr;

use alibi_schemas::manifest::InvalidValue;
use alibi_schemas::provider_tool::ProviderToolKind;

use super::host::{Host, HostPattern};
use crate::diagnostics;

/// `KIND`, or `KIND:HOST` for the destinations that match `HOST`.
#[derive(Clone, Debug)]
pub(super) struct ProviderToolPattern {
    kind: ProviderToolKind,
    destination: Option<HostPattern>,
}

impl FromStr for ProviderToolPattern {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let (kind_name, host) =
            text.split_once(':').map_or((text, None), |(kind, host)| (kind, Some(host)));
        let Some(kind) = ProviderToolKind::from_name(kind_name) else {
            return Err(InvalidValue::new(
                format!("{kind_name:?} is not a kind of provider tool"),
                diagnostics::suggest_name(kind_name, ProviderToolKind::NAMES),
            ));
        };
        if host.is_some() && !has_destination(kind) {
            let problem = format!("`{kind}` cannot be limited to a host");
            return Err(InvalidValue::new(problem, format!("write \"{kind}\"")));
        }
        Ok(Self { kind, destination: host.map(str::parse).transpose()? })
    }
}

impl ProviderToolPattern {
    /// A `target` without an unambiguous host matches only a pattern without a destination.
    pub fn matches(&self, kind: ProviderToolKind, target: Option<&str>) -> bool {
        self.kind == kind
            && self.destination.as_ref().is_none_or(|destination| {
                target.and_then(parse_target_host).is_some_and(|host| destination.matches(host))
            })
    }
}

fn has_destination(kind: ProviderToolKind) -> bool {
    matches!(kind, ProviderToolKind::Fetch | ProviderToolKind::Mcp | ProviderToolKind::UrlInput)
}

/// Returns the host of a URL or of a domain with an optional path. User info, escapes and
/// backslashes give `None`, because URL parsers disagree about them.
fn parse_target_host(target: &str) -> Option<Host<'_>> {
    let remainder = match target.split_once("://") {
        Some((scheme, remainder)) if scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
            remainder
        }
        Some(_) => return None,
        None => target,
    };
    let authority = remainder.split(['/', '?', '#']).next()?;
    let without_port = authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    Host::parse(without_port.map_or(authority, |(host, _)| host))
}

/// Returns the narrowest patterns that match `tools`, which are pairs of a kind and a target.
pub(super) fn suggest_patterns<'a>(
    tools: impl Iterator<Item = (ProviderToolKind, Option<&'a str>)>,
) -> BTreeSet<String> {
    let format_pattern = |(kind, target): (ProviderToolKind, Option<&str>)| match target
        .filter(|_| has_destination(kind))
        .and_then(parse_target_host)
    {
        Some(host) => format!("{kind}:{}", HostPattern::from(host)),
        None => kind.to_string(),
    };
    tools.map(format_pattern).collect()
}
