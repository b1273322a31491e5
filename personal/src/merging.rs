//! Merges the personal files with those that the manifest puts at the same paths.

use std::collections::BTreeMap;
use std::path::Path;

use alibi_input::{MAX_CONFIG_BYTES, decode_text, read_file};
use alibi_policy::{Policy, resolve_source};
use alibi_schemas::manifest::{AnchoredPath, EntrySource, RelativePath};
use alibi_secrets::{ScreeningResult, screen_file};

use crate::content::HomeFile;
use crate::settings::{SettingsFormat, merge_settings};

const CONFLICT_REASON: &str = "the manifest has an entry there that it cannot be merged with";

/// Replaces each of `files` with its merged content, or removes it and adds to `notices`.
pub fn merge_with_manifest(
    files: &mut BTreeMap<String, HomeFile>,
    policy: &Policy,
    project_directory: &Path,
    notices: &mut Vec<String>,
) {
    files.retain(|path, file| {
        let result = find_manifest_text(path, policy, project_directory).and_then(|text| {
            text.map(|text| merge_content(path, &text, &file.content)).transpose()
        });
        match result {
            Ok(Some(content)) => file.content = content.into(),
            Ok(None) => {}
            Err(reason) => {
                notices.push(format!("omitted ~/{path}: {reason}"));
                return false;
            }
        }
        true
    });
}

/// Returns the text that the manifest puts at `path` in the home directory.
fn find_manifest_text(
    path: &str,
    policy: &Policy,
    project_directory: &Path,
) -> Result<Option<String>, &'static str> {
    let manifest = policy.manifest();
    let path = Path::new(path);
    let is_overlapping =
        |other: &str| path.starts_with(other) || Path::new(other).starts_with(path);
    if let Some(AnchoredPath::Home(directory)) = manifest.memory.as_ref().map(|memory| &memory.path)
        && is_overlapping(directory.as_str())
    {
        return Err("it is in the manifest's memory directory");
    }
    // A skill is not merged, because a mixture of two skills would be neither.
    if let Some(skills) = &manifest.skills
        && let AnchoredPath::Home(directory) = &skills.path
        && is_overlapping(directory.as_str())
    {
        let skill_name =
            path.strip_prefix(directory.as_str()).ok().and_then(|rest| rest.iter().next());
        let source =
            project_directory.join(skills.copy.as_str()).join(skill_name.ok_or(CONFLICT_REASON)?);
        return if source.exists() {
            Err("the project has a skill with that name")
        } else {
            Ok(None)
        };
    }
    for (key, entry) in manifest.home.iter().filter(|(key, _)| is_overlapping(key)) {
        let relative_path = path.strip_prefix(key).or(Err(CONFLICT_REASON))?;
        match &entry.content {
            EntrySource::Dir if !relative_path.is_empty() => {}
            EntrySource::Text { text, .. } if relative_path.is_empty() => {
                return Ok(Some(text.clone()));
            }
            EntrySource::Copy(source) => {
                return read_project_text(project_directory, source, relative_path);
            }
            _ => return Err(CONFLICT_REASON),
        }
    }
    Ok(None)
}

/// Reads the file at `relative_path` in the manifest's `source`, unless it needs to be screened.
fn read_project_text(
    project_directory: &Path,
    source: &RelativePath,
    relative_path: &Path,
) -> Result<Option<String>, &'static str> {
    let root = resolve_source(project_directory, source).or(Err(CONFLICT_REASON))?;
    let host_path = if relative_path.is_empty() { root.clone() } else { root.join(relative_path) };
    match host_path.canonicalize() {
        Err(_) if root.is_dir() => return Ok(None),
        Ok(canonical_path) if canonical_path == host_path && host_path.is_file() => {}
        _ => return Err(CONFLICT_REASON),
    }
    let bytes = read_file(&host_path, MAX_CONFIG_BYTES).or(Err(CONFLICT_REASON))?;
    if screen_file(&host_path, &bytes) != ScreeningResult::Copied {
        return Err(CONFLICT_REASON);
    }
    decode_text(&bytes).map(Some).or(Err(CONFLICT_REASON))
}

/// Merges settings by their keys, and appends instructions and git's configuration.
fn merge_content(
    path: &str,
    manifest_text: &str,
    personal_content: &[u8],
) -> Result<String, &'static str> {
    let personal_text = str::from_utf8(personal_content).or(Err(CONFLICT_REASON))?;
    if let Some(format) = SettingsFormat::from_path(path) {
        let merge_text = || {
            let mut settings = format.parse_settings(manifest_text)?;
            merge_settings(&mut settings, format.parse_settings(personal_text)?);
            format.format_settings(&settings)
        };
        return merge_text().or(Err(CONFLICT_REASON));
    }
    let appendable_suffixes =
        [".md", ".txt", "rc", "ignore", "gitconfig", "git/config", ".profile"];
    if !appendable_suffixes.iter().any(|suffix| path.ends_with(suffix)) {
        return Err(CONFLICT_REASON);
    }
    Ok(format!("{}\n\n{}", manifest_text.trim_end(), personal_text.trim_start_matches('\n')))
}
