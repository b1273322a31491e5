//! Determines which manifest changes can be applied to a live run.

use std::collections::BTreeSet;

use alibi_schemas::manifest::Manifest;
use alibi_schemas::text::escape_control_characters;

use crate::Policy;
use crate::network::CompiledRule;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error(
    "`{}` cannot change during a run; only hosts and `allow` and `ask` lists can change",
    escape_control_characters(key)
)]
/// A policy update changes a key that cannot change during a run.
pub struct ImmutableKeyError {
    /// The manifest key, such as `limits.memory` or `network.app.test.upstream`.
    pub key: String,
}

impl Policy {
    /// Checks that `next` differs only in keys that can change during a run. Call it on the policy
    /// that the run started with.
    pub fn check_live_update(&self, next: &Self) -> Result<(), ImmutableKeyError> {
        let key = find_changed_key(&self.manifest, &next.manifest)
            .or_else(|| find_changed_network_key(&self.network.rules, &next.network.rules));
        key.map_or(Ok(()), |key| Err(ImmutableKeyError { key }))
    }
}

fn find_changed_key(old: &Manifest, new: &Manifest) -> Option<String> {
    // Destructure without `..`, so that adding a manifest key without comparing it fails to
    // compile.
    let Manifest {
        version,
        image,
        toolchain,
        setup,
        dependencies,
        registries,
        mirrors,
        command,
        capabilities,
        artifacts,
        traces,
        allow_secrets,
        limits,
        workspace,
        home,
        users,
        env,
        skills,
        memory,
        evidence,
        expected,
        network: _,
        credentials,
        database,
    } = old;
    let compare_key = |key: &str, is_same: bool| (!is_same).then(|| key.to_owned());
    macro_rules! compare_table {
        ($table:ident) => {
            ($table.keys().chain(new.$table.keys()))
                .find(|name| $table.get(*name) != new.$table.get(*name))
                .map(|name| format!("{}.{name}", stringify!($table)))
        };
    }
    let granted_capabilities = BTreeSet::from_iter(capabilities);
    let differences = [
        compare_key("version", *version == new.version),
        compare_key("image", *image == new.image),
        compare_key("toolchain", *toolchain == new.toolchain),
        compare_key("setup", *setup == new.setup),
        compare_key("dependencies", *dependencies == new.dependencies),
        compare_key("registries", *registries == new.registries),
        compare_key("mirrors", *mirrors == new.mirrors),
        compare_key("command", *command == new.command),
        compare_key("capabilities", granted_capabilities == BTreeSet::from_iter(&new.capabilities)),
        compare_key("artifacts", *artifacts == new.artifacts),
        compare_key("traces", *traces == new.traces),
        compare_key("allow_secrets", *allow_secrets == new.allow_secrets),
        compare_key("expected", *expected == new.expected),
        compare_key("limits.cpus", limits.cpus == new.limits.cpus),
        compare_key("limits.memory", limits.memory == new.limits.memory),
        compare_key("limits.disk", limits.disk == new.limits.disk),
        compare_key("limits.processes", limits.processes == new.limits.processes),
        compare_key("limits.time", limits.time == new.limits.time),
        compare_key("limits.output", limits.output == new.limits.output),
        compare_key("limits.evidence", limits.evidence == new.limits.evidence),
        compare_key("limits", *limits == new.limits),
        compare_table!(workspace),
        compare_table!(home),
        // The order of users determines their ids.
        compare_key("users", users.iter().eq(&new.users)),
        compare_table!(env),
        compare_key("skills", *skills == new.skills),
        compare_key("memory", *memory == new.memory),
        compare_key("evidence", *evidence == new.evidence),
        compare_table!(credentials),
        compare_key("database", *database == new.database),
    ];
    differences.into_iter().flatten().next()
}

/// Returns the first immutable network key that differs. A rule with an immutable key is bound to
/// its host, so that a credential cannot be redirected. It may be removed along with its host,
/// unless it has `deny` patterns.
fn find_changed_network_key(old: &[CompiledRule], new: &[CompiledRule]) -> Option<String> {
    let added_key = new.iter().find_map(|rule| find_unmatched_key(rule, old));
    let mut required_rules = old.iter().filter(|rule| {
        !rule.declaration.deny.is_empty()
            || new.iter().any(|next| next.has_same_host_and_port(rule))
    });
    added_key.or_else(|| required_rules.find_map(|rule| find_unmatched_key(rule, new)))
}

/// Returns the immutable key of `rule` that no rule in `other_rules` matches. An additional rule for the
/// same server may omit `credential`, and also `deny`, which applies across rules.
fn find_unmatched_key(rule: &CompiledRule, other_rules: &[CompiledRule]) -> Option<String> {
    let declaration = &rule.declaration;
    let immutable_keys = [
        ("credential", declaration.credential.is_some()),
        ("upstream", declaration.upstream.is_some()),
        ("deny", !declaration.deny.is_empty()),
        ("programs", declaration.programs.is_some()),
    ];
    let (first_immutable_key, _) = immutable_keys.into_iter().find(|(_, is_set)| *is_set)?;
    let find_difference = |other: &CompiledRule| {
        let keys = [
            (
                "credential",
                declaration.credential.is_none()
                    || declaration.credential == other.declaration.credential,
            ),
            ("upstream", declaration.upstream == other.declaration.upstream),
            ("deny", declaration.deny.is_empty() || declaration.deny == other.declaration.deny),
            ("programs", declaration.programs == other.declaration.programs),
            ("protocol", rule.protocol == other.protocol),
        ];
        keys.into_iter().find(|(_, is_same)| !is_same).map(|(key, _)| key)
    };
    let peers = other_rules.iter().filter(|other| other.has_same_host_and_port(rule));
    let differences: Vec<_> = peers.map(find_difference).collect::<Option<_>>()?;
    Some(format!("{}.{}", rule.name, differences.first().unwrap_or(&first_immutable_key)))
}
