//! Expands `registries` and `[[mirrors]]` into download-only network rules.

mod mirror;
mod public;
mod rule;

use alibi_schemas::manifest::{
    CredentialConfig, CredentialSource, InvalidValue, Manifest, NetworkRule, Registry,
};

pub(crate) use mirror::compile_mirrors;
pub use mirror::{Mirror, format_mirror_tables};
pub(crate) use public::find_public_registry;
pub use public::get_mirror_setting;

use crate::document::{Error, ManifestDocument};
use crate::network::{CompiledRule, NetworkPolicy};

/// Adds a credential for each mirror of `manifest.registries` that has a login.
pub(crate) fn add_mirror_credentials(manifest: &mut Manifest, mirrors: &[Mirror]) {
    for mirror in mirrors {
        let (registry, url) = (mirror.config.registry, mirror.config.url.clone());
        if let Some(name) = mirror.format_credential_name()
            && manifest.registries.contains(&registry)
        {
            let source = CredentialSource::Mirror { registry, url, host: mirror.sandbox_host() };
            let env = Some(mirror.format_placeholder_variable());
            manifest.credentials.insert(name, CredentialConfig { env, source, expires: None });
        }
    }
}

impl NetworkPolicy {
    /// Appends the rules of `manifest.registries`. `document` is that of the complete manifest.
    pub(crate) fn add_registry_rules(
        &mut self,
        manifest: &Manifest,
        mirrors: &[Mirror],
        document: &ManifestDocument,
    ) -> Result<(), Error> {
        for &registry in Registry::ALL.iter().filter(|item| manifest.registries.contains(item)) {
            let mirrors: Vec<_> =
                mirrors.iter().filter(|mirror| mirror.config.registry == registry).collect();
            for mirror in &mirrors {
                let key = ["mirrors", &mirror.index.to_string(), "url"];
                self.add_registry_rule(registry, mirror.build_rule(), manifest, &key, document)?;
            }
            for rule in public::build_public_rules(registry, &mirrors) {
                self.add_registry_rule(registry, rule, manifest, &["registries"], document)?;
            }
            self.mirrors.extend(mirrors.into_iter().cloned());
        }
        Ok(())
    }

    fn add_registry_rule(
        &mut self,
        registry: Registry,
        mut declaration: NetworkRule,
        manifest: &Manifest,
        key: &[&str],
        document: &ManifestDocument,
    ) -> Result<(), Error> {
        // An `upstream` that the manifest declares for this host also applies to the registry.
        let declared_rule = self.rules.iter().find(|rule| {
            rule.port == declaration.port() && rule.host.to_string() == declaration.host
        });
        declaration.upstream =
            declaration.upstream.or(declared_rule.and_then(|rule| rule.declaration.upstream));
        let rule = CompiledRule::new(&declaration, &self.rules, manifest, document);
        let rule = rule.map_err(|error| {
            let problem =
                format!("cannot use {} for `{registry}`: {}", declaration.host, error.problem);
            document.build_error(key, InvalidValue::new(problem, error.fix))
        })?;
        self.rules.push(rule.into_registry_rule(registry, document.find_line(key)));
        Ok(())
    }

    /// The mirrors of the registries that these rules allow.
    pub fn mirrors(&self) -> &[Mirror] {
        &self.mirrors
    }

    /// Yields each host that a registry's rule allows, with that registry.
    pub fn list_registry_hosts(&self) -> impl Iterator<Item = (Registry, &str)> {
        self.rules.iter().filter_map(|rule| Some((rule.registry?, &*rule.declaration.host)))
    }

    pub fn find_mirror(&self, host: &str, port: u16) -> Option<&Mirror> {
        self.mirrors.iter().find(|mirror| {
            mirror.sandbox_host() == host && mirror.url.port_or_known_default() == Some(port)
        })
    }

    /// Returns whether the suggested `table` is for the host of a registry or a mirror.
    pub fn is_registry_suggestion(&self, table: &str) -> bool {
        let host = table.lines().find_map(|line| line.strip_prefix("host = ")).unwrap_or_default();
        let host = host.trim_matches('"');
        find_public_registry(host).is_some()
            || self.mirrors.iter().any(|mirror| mirror.sandbox_host() == host)
    }

    /// Returns a TOML comment that names the setting which decides downloads from `host`.
    pub(crate) fn suggest_registry_setting(&self, host: &str, port: u16) -> Option<String> {
        if let Some(mirror) = self.find_mirror(host, port) {
            let login_hint = mirror
                .format_credential_name()
                .map_or_default(|name| format!(" To send its login, add: credential = \"{name}\""));
            return Some(format!(
                "# This host is {mirror}, which allows only downloads under that URL.{login_hint}"
            ));
        }
        let registry = find_public_registry(host)?;
        if self.list_registry_hosts().any(|(_, allowed_host)| allowed_host == host) {
            return Some(format!("# The registry \"{registry}\" allows only downloads."));
        }
        Some(match self.mirrors.iter().find(|mirror| mirror.config.registry == registry) {
            Some(mirror) => format!("# This host is replaced by {mirror}."),
            None => format!(
                "# Or add \"{registry}\" to `registries`, which follows this machine's mirror."
            ),
        })
    }
}
