//! Validates `[[mirrors]]`, and derives each mirror's address in the sandbox and its rule.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use alibi_schemas::manifest::{
    ApplicationProtocol, InvalidValue, Manifest, MirrorConfig, NetworkRule, Registry,
    UpstreamAddress,
};
use alibi_schemas::text::escape_control_characters;
use url::{Host, Url};

use super::rule::build_download_rule;
use crate::AddressKind;
use crate::document::{Error, ManifestDocument};
use crate::snippet::format_string;

const MAX_MIRROR_COUNT: usize = 32;
const MAX_FIELD_BYTES: usize = 512;
/// A loopback address in the sandbox is the sandbox's own, so such a mirror gets a name here.
const LOOPBACK_DOMAIN: &str = "alibi.internal";

/// A validated `[[mirrors]]` table.
#[derive(Clone, Debug)]
pub struct Mirror {
    pub config: MirrorConfig,
    /// The URL on the host.
    pub url: Url,
    /// The URL in the sandbox.
    pub sandbox_url: Url,
    pub(super) index: usize,
    upstream: Option<SocketAddr>,
}

pub(crate) fn compile_mirrors(
    manifest: &Manifest,
    document: &ManifestDocument,
) -> Result<Vec<Mirror>, Error> {
    document.require_at_most(MAX_MIRROR_COUNT, manifest.mirrors.len(), &["mirrors"], "mirrors")?;
    let mirrors = manifest.mirrors.iter().enumerate().map(|(index, config)| {
        Mirror::new(config, index).map_err(|(key, invalid_value)| {
            document.build_error(&["mirrors", &index.to_string(), key], invalid_value)
        })
    });
    mirrors.collect()
}

impl Mirror {
    fn new(config: &MirrorConfig, index: usize) -> Result<Self, (&'static str, InvalidValue)> {
        check_fields(config)?;
        let build_url_error = |problem: &str| {
            let hint = match &config.source {
                Some(source) => format!("correct the `{}` mirror in {source}", config.registry),
                None => "write a URL such as \"https://mirror.example.com/npm/\"".into(),
            };
            ("url", InvalidValue::new(format!("the mirror's URL {problem}"), hint))
        };
        let url = Url::parse(&config.url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| build_url_error("is not an http:// or https:// URL"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(build_url_error("contains a login"));
        }
        // The URL becomes part of request patterns, and of configuration files in several formats.
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~/%+@:=[]".contains(&byte);
        if !url.as_str().bytes().all(is_plain) {
            return Err(build_url_error("has a query, a fragment or a special character"));
        }
        let address: Option<IpAddr> = match url.host() {
            Some(Host::Ipv4(address)) => Some(address.into()),
            Some(Host::Ipv6(address)) => Some(address.into()),
            Some(Host::Domain("localhost")) => Some(Ipv4Addr::LOCALHOST.into()),
            _ => None,
        };
        let mut sandbox_url = url.clone();
        let upstream_address = match address.map(AddressKind::from_address) {
            None | Some(AddressKind::Public) => None,
            Some(AddressKind::Private | AddressKind::Shared) => address,
            Some(AddressKind::Loopback) => {
                let label = url.host_str().unwrap_or_default().replace(['.', ':', '[', ']'], "-");
                let alias = format!("host-{}.{LOOPBACK_DOMAIN}", label.trim_matches('-'));
                sandbox_url.set_host(Some(&alias)).map_err(|_| build_url_error("is invalid"))?;
                address
            }
            Some(kind) => return Err(build_url_error(&format!("names {kind}"))),
        };
        let upstream = upstream_address.zip(url.port_or_known_default()).map(SocketAddr::from);
        let is_loopback = upstream_address.is_some_and(|address| address.is_loopback());
        if config.login.is_some() && url.scheme() == "http" && !is_loopback {
            return Err(build_url_error("uses http://, so its login would be sent in clear text"));
        }
        Ok(Self { config: config.clone(), url, sandbox_url, index, upstream })
    }

    /// The host name or address under which the sandbox reaches the mirror.
    pub fn sandbox_host(&self) -> String {
        self.sandbox_url.host_str().unwrap_or_default().trim_matches(['[', ']']).into()
    }

    /// Returns `None` without a login. A declared credential's name cannot contain `:`.
    pub(crate) fn format_credential_name(&self) -> Option<String> {
        self.config.login.map(|_| format!("mirror:{}", self.index + 1))
    }

    /// Returns the sandbox's variable that contains the login's placeholder.
    pub fn format_placeholder_variable(&self) -> String {
        format!("ALIBI_MIRROR_{}", self.index + 1)
    }

    pub(super) fn build_rule(&self) -> NetworkRule {
        let registry = self.config.registry;
        let path = self.url.path().trim_end_matches('/');
        // Repository managers serve package files from a sibling of these index directories.
        let directory = match (registry, path.rsplit_once('/')) {
            (Registry::Pypi, Some((parent, "simple" | "+simple")))
            | (Registry::Crates, Some((parent, "index"))) => parent,
            _ => path,
        };
        let port = self.url.port_or_known_default().unwrap_or_default();
        NetworkRule {
            protocol: ApplicationProtocol::from_name(self.url.scheme()),
            upstream: self.upstream.map(UpstreamAddress),
            credential: self.format_credential_name(),
            ..build_download_rule(registry, &self.sandbox_host(), port, directory)
        }
    }
}

impl fmt::Display for Mirror {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = self.config.source.as_deref().unwrap_or("`[[mirrors]]`");
        let source = escape_control_characters(source);
        write!(formatter, "the {} mirror {} (from {source})", self.config.registry, self.url)
    }
}

fn check_fields(config: &MirrorConfig) -> Result<(), (&'static str, InvalidValue)> {
    let MirrorConfig { url, name, username, source, .. } = config;
    let fields = [
        ("url", Some(url), None),
        ("source", source.as_ref(), None),
        ("name", name.as_ref(), Some("@._-")),
        ("username", username.as_ref(), Some("@._-+$=~\\")),
    ];
    for (key, value, punctuation) in fields {
        let Some(value) = value else { continue };
        if value.len() > MAX_FIELD_BYTES {
            let problem = format!("the mirror's `{key}` is too long");
            return Err((
                key,
                InvalidValue::new(problem, format!("use at most {MAX_FIELD_BYTES} bytes")),
            ));
        }
        if let Some(punctuation) = punctuation
            && !value.chars().all(|item| item.is_ascii_alphanumeric() || punctuation.contains(item))
        {
            let problem = format!("the mirror's `{key}` has a special character");
            return Err((
                key,
                InvalidValue::new(problem, format!("use letters, digits and {punctuation}")),
            ));
        }
    }
    Ok(())
}

/// Formats `mirrors` as TOML tables that can be appended to a manifest.
pub fn format_mirror_tables(mirrors: &[MirrorConfig]) -> String {
    let mut text = String::new();
    for MirrorConfig { registry, url, name, login, username, source } in mirrors {
        text += "\n[[mirrors]]\n";
        let fields = [
            ("registry", Some(registry.name())),
            ("url", Some(url.as_str())),
            ("name", name.as_deref()),
            ("login", login.map(|login| login.name())),
            ("username", username.as_deref()),
            ("source", source.as_deref()),
        ];
        for (key, value) in fields {
            text.extend(value.map(|value| format!("{key} = {}\n", format_string(value))));
        }
    }
    text
}
