//! Checks `allow_secrets`, the files that are copied without screening.

use std::path::{Path, PathBuf};

use alibi_schemas::manifest::{AnchoredPath, CredentialSource, EntrySource, Manifest};

use crate::document::{Error, ManifestDocument};

/// Bounded because the approval prompt lists every file.
const MAX_FILE_COUNT: usize = 256;

pub(super) fn check_allowed_secrets(
    manifest: &Manifest,
    document: &ManifestDocument,
) -> Result<(), Error> {
    document.require_at_most(
        MAX_FILE_COUNT,
        manifest.allow_secrets.len(),
        &["allow_secrets"],
        "files",
    )?;
    for (index, file) in manifest.allow_secrets.iter().enumerate() {
        let key_path = ["allow_secrets", &index.to_string()];
        document.require(
            !file.to_string().contains('*'),
            &key_path,
            &format!("`{file}` is a pattern, and `allow_secrets` takes paths"),
            "name each file",
        )?;
        let sources = list_sources(file, manifest);
        for (name, credential) in &manifest.credentials {
            let is_source = matches!(
                &credential.source,
                CredentialSource::File(AnchoredPath::Relative(path))
                    if sources.iter().any(|source| source == Path::new(path.as_str()))
            );
            document.require(
                !is_source,
                &key_path,
                &format!("`{file}` is the source of the credential `{name}`, which never enters the sandbox"),
                "remove it from `allow_secrets`",
            )?;
        }
    }
    Ok(())
}

/// Returns the source paths, relative to the manifest's directory, that `copy` and `git` entries
/// would copy to `file`.
fn list_sources(file: &AnchoredPath, manifest: &Manifest) -> Vec<PathBuf> {
    let workspace = manifest.workspace.iter().map(|(path, entry)| ("/w", path, &entry.content));
    let home = manifest.home.iter().map(|(path, entry)| ("/h", path, &entry.content));
    let entries = workspace.chain(home).filter_map(|(root, path, content)| match content {
        EntrySource::Copy(source) | EntrySource::Git { repository: source, .. } => {
            Some((Path::new(root).join(path), source))
        }
        _ => None,
    });
    let skills = manifest
        .skills
        .iter()
        .map(|skills| (skills.path.resolve_in("/h", "/w").into(), &skills.copy));
    let file = PathBuf::from(file.resolve_in("/h", "/w"));
    let sources = entries.chain(skills).filter_map(|(destination, source)| {
        let path = Path::new(source.as_str()).join(file.strip_prefix(destination).ok()?);
        Some(path.trim_prefix(".").to_owned())
    });
    sources.collect()
}
