//! The rule that allows only downloads from a registry.

use alibi_schemas::manifest::{NetworkRule, Registry};

/// `directory` is a URL path without a trailing slash.
pub(super) fn build_download_rule(
    registry: Registry,
    host: &str,
    port: u16,
    directory: &str,
) -> NetworkRule {
    let mut allow = vec![format!("GET {directory}/**"), format!("HEAD {directory}/**")];
    if registry == Registry::Npm {
        allow.push(format!("GET {directory}/@*%2f*"));
        allow.push(format!("GET {directory}/@*%2f*/**"));
    }
    NetworkRule { host: host.into(), port: Some(port), allow, ..NetworkRule::default() }
}
