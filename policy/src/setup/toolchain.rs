//! The `[toolchain]` stage, which installs conda-forge packages with micromamba.

use alibi_schemas::manifest::{Manifest, Registry};

use super::stage::build_stage_manifest;
use crate::document::{Error, ManifestDocument};

/// The installation prefix of the `[toolchain]` packages.
pub const TOOLCHAIN_DIRECTORY: &str = "/opt/toolchain";
const MAX_PACKAGE_COUNT: usize = 32;
const MAX_FIELD_LENGTH: usize = 64;
/// Defines `install_toolchain PREFIX SPEC...`.
const INSTALL_FUNCTION: &str = include_str!("install_toolchain.sh");

pub(super) fn build_manifest(
    run_manifest: &Manifest,
    document: &ManifestDocument,
) -> Result<Option<Manifest>, Error> {
    let packages = &run_manifest.toolchain;
    if packages.is_empty() {
        return Ok(None);
    }
    let mut specs = Vec::new();
    for (index, (name, version)) in packages.iter().enumerate() {
        document.require_at_most(MAX_PACKAGE_COUNT, index + 1, &[name], "packages")?;
        document.require(
            is_valid_field(name, "._-") && name.starts_with(char::is_alphanumeric),
            &[name],
            &format!("{name:?} is not a package name"),
            "use the name of a conda-forge package, such as `nodejs`",
        )?;
        document.require(
            is_valid_field(version, ".*,<>=!"),
            &[name],
            &format!("{version:?} is not a version"),
            "write a version prefix such as \"3.13\", a range such as \">=1.85,<2\", or \"*\"",
        )?;
        let operator = if version.starts_with(['<', '>', '=', '!']) { "" } else { "=" };
        specs.push(format!("'{name}{operator}{version}'"));
    }
    // Tables that differ only in their order share one image.
    specs.sort();
    let script =
        format!("{INSTALL_FUNCTION}install_toolchain {TOOLCHAIN_DIRECTORY} {}", specs.join(" "));
    Ok(Some(build_stage_manifest(run_manifest, &[script], &[Registry::Conda], &[])))
}

fn is_valid_field(text: &str, punctuation: &str) -> bool {
    (1..=MAX_FIELD_LENGTH).contains(&text.len())
        && text
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || punctuation.contains(character))
}
