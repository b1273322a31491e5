//! Validation that the manifest's types cannot express. Network rules are validated when they are
//! compiled.

mod allowed_secrets;
mod database;
mod environment;
mod layout;
mod syntax;

use alibi_schemas::RunLimits;
use alibi_schemas::manifest::{Capability, ExpectedConfig, InvalidValue, Manifest, RelativePath};

use self::syntax::{check_command, check_name, is_identifier};
use crate::document::{Error, ManifestDocument};
use crate::snippet;

const MAX_USER_COUNT: usize = 32;
const MAX_GROUP_COUNT: usize = 32;

pub(crate) fn check_manifest(
    manifest: &Manifest,
    document: &ManifestDocument,
) -> Result<(), Error> {
    check_image(&manifest.image)
        .map_err(|invalid_value| document.build_error(&["image"], invalid_value))?;
    if !manifest.command.is_empty() {
        check_command(&manifest.command, &["command"], document)?;
    }
    check_limits(&manifest.limits.into()).map_err(|LimitRangeError { key, range }| {
        let invalid_value =
            InvalidValue::new(format!("`{key}` is out of range"), format!("use a value {range}"));
        document.build_error(&["limits", key], invalid_value)
    })?;
    for (index, artifact) in manifest.artifacts.iter().enumerate() {
        document.require(
            !artifact.as_str().contains('*'),
            &["artifacts", &index.to_string()],
            "an artifact is a path, not a pattern",
            "name a directory to keep all of its contents",
        )?;
    }
    check_users(manifest, document)?;
    check_expected(&manifest.expected, document)?;
    for (capability, is_used) in [
        (Capability::Skills, manifest.skills.is_some()),
        (Capability::Memory, manifest.memory.is_some()),
    ] {
        document.require(
            !is_used || manifest.has_capability(capability),
            &[capability.name()],
            &format!("`[{capability}]` requires the `{capability}` capability"),
            &format!("write `{}`", snippet::format_capabilities_with(manifest, capability)),
        )?;
    }
    document.require(
        !manifest.has_capability(Capability::Sudo) || manifest.has_capability(Capability::Shell),
        &["capabilities"],
        "`sudo` requires the `shell` capability",
        &format!("write `{}`", snippet::format_capabilities_with(manifest, Capability::Shell)),
    )?;
    if let Some(settings) = &manifest.database {
        database::check_database(settings, manifest, document)?;
    }
    layout::check_layout(manifest, document)?;
    allowed_secrets::check_allowed_secrets(manifest, document)?;
    environment::check_environment(manifest, document)
}

/// A resource limit outside its valid range.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("the limit `{key}` must be {range}")]
pub struct LimitRangeError {
    pub key: &'static str,
    pub range: &'static str,
}

/// Checks that a VM can be created with `limits`, which may come from a manifest or from
/// command-line options.
pub fn check_limits(limits: &RunLimits) -> Result<(), LimitRangeError> {
    let ranges = [
        ((1..=32).contains(&limits.cpus), "cpus", "from 1 to 32"),
        ((256 << 20..=1 << 40).contains(&limits.memory), "memory", "from 256MiB to 1TiB"),
        ((16 << 20..=1 << 40).contains(&limits.disk), "disk", "from 16MiB to 1TiB"),
        ((1..=30_000).contains(&limits.processes), "processes", "from 1 to 30000"),
    ];
    match ranges.into_iter().find(|(is_in_range, ..)| !is_in_range) {
        Some((_, key, range)) => Err(LimitRangeError { key, range }),
        None => Ok(()),
    }
}

fn check_image(image: &str) -> Result<(), InvalidValue> {
    let (is_valid, fix) = match image.split_once(':') {
        Some(("archive" | "dir", path)) => {
            let fix =
                "move it into the manifest's directory, and use a path relative to that directory";
            let path = path.parse::<RelativePath>();
            return path
                .map(drop)
                .map_err(|invalid_value| InvalidValue::new(invalid_value.problem, fix));
        }
        Some(("debian", packages)) => (
            packages.split(',').all(|package| is_identifier(package, "+-._")),
            "list packages with commas and no spaces, as in \"debian:python3,git\"",
        ),
        _ => (
            is_identifier(image, "-._/:@[]") && !image.contains("..") && !image.contains("//"),
            "use a name, a registry reference, `archive:PATH`, `dir:PATH` or `debian:PACKAGES`",
        ),
    };
    is_valid
        .ok_or_else(|| InvalidValue::new(format!("{image:?} is not a valid image reference"), fix))
}

fn check_expected(expected: &ExpectedConfig, document: &ManifestDocument) -> Result<(), Error> {
    let max_count = ExpectedConfig::MAX_PATTERN_COUNT;
    for (key, pattern_count) in [
        ("commands", expected.commands.len()),
        ("writes", expected.writes.len()),
        ("reads", expected.reads.len()),
        ("requests", expected.requests.len()),
    ] {
        document.require_at_most(max_count, pattern_count, &["expected", key], "patterns")?;
    }
    Ok(())
}

fn check_users(manifest: &Manifest, document: &ManifestDocument) -> Result<(), Error> {
    document.require_at_most(MAX_USER_COUNT, manifest.users.len(), &["users"], "users")?;
    for (user, settings) in &manifest.users {
        check_account_name(user, &["users", user], document)?;
        let key_path = ["users", user, "groups"];
        document.require_at_most(MAX_GROUP_COUNT, settings.groups.len(), &key_path, "groups")?;
        for group in &settings.groups {
            check_account_name(group, &key_path, document)?;
        }
    }
    Ok(())
}

fn check_account_name(
    account: &str,
    key: &[&str],
    document: &ManifestDocument,
) -> Result<(), Error> {
    document.require(
        account != "root",
        key,
        "the name `root` is not allowed",
        "choose another name",
    )?;
    // Tools such as chown would interpret an all-digit name as an id.
    let problem = format!("the name {account:?} starts with a digit");
    document.require(
        !account.starts_with(char::is_numeric),
        key,
        &problem,
        "start with a letter",
    )?;
    check_name(account, key, document)
}
