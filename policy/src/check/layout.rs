//! Validates the paths that a manifest populates, and that they do not overlap.

use std::collections::HashMap;
use std::path::Path;

use alibi_schemas::manifest::{
    AnchoredPath, Capability, EntrySource, InvalidValue, Manifest, RelativePath, SkillsConfig,
};
use alibi_schemas::text::is_control_character;

use super::syntax::check_name;
use crate::document::{Error, ManifestDocument};
use crate::snippet;

const MAX_ENTRY_COUNT: usize = 1024;

/// A destination path in the workspace or the home directory.
struct Destination<'a> {
    /// Starts with `./` or `~/`.
    path: String,
    key: [&'a str; 2],
    can_contain_entries: bool,
}

pub(super) fn check_layout(manifest: &Manifest, document: &ManifestDocument) -> Result<(), Error> {
    document.require_at_most(
        MAX_ENTRY_COUNT,
        manifest.workspace.len(),
        &["workspace"],
        "entries",
    )?;
    document.require_at_most(MAX_ENTRY_COUNT, manifest.home.len(), &["home"], "entries")?;
    let mut destinations = Vec::new();
    let workspace =
        manifest.workspace.iter().map(|(path, entry)| (["workspace", path], ".", &entry.content));
    let home = manifest.home.iter().map(|(path, entry)| (["home", path], "~", &entry.content));
    for (key, root, content) in workspace.chain(home) {
        let path = check_entry(key, content, document)?;
        let can_contain_entries = path.is_current_directory() || *content == EntrySource::Dir;
        destinations.push(Destination { path: path.resolve_in(root), key, can_contain_entries });
    }
    if !manifest.has_capability(Capability::Skills) {
        let default_skills_path = SkillsConfig::default_path().to_string();
        if let Some(skills) = destinations
            .iter()
            .find(|destination| Path::new(&destination.path).starts_with(&default_skills_path))
        {
            let fix = format!(
                "write `{}`",
                snippet::format_capabilities_with(manifest, Capability::Skills)
            );
            let invalid_value = InvalidValue::new(
                "an entry in the skills directory requires the `skills` capability",
                fix,
            );
            return Err(document.build_error(&skills.key, invalid_value));
        }
    }
    let to_destination = |table, location: &AnchoredPath| Destination {
        path: location.resolve_in("~", "."),
        key: [table, "path"],
        can_contain_entries: false,
    };
    if let Some(skills) = &manifest.skills {
        destinations.push(to_destination("skills", &skills.path));
    }
    if let Some(memory) = &manifest.memory {
        check_name(&memory.name, &["memory", "name"], document)?;
        document.require(
            matches!(memory.path, AnchoredPath::Home(_))
                || manifest.has_capability(Capability::Filesystem),
            &["memory", "path"],
            "without the `filesystem` capability, the workspace is read-only",
            "put the memory under `~/`, or grant `filesystem`",
        )?;
        destinations.push(to_destination("memory", &memory.path));
    }
    check_overlaps(&destinations, document)
}

fn check_entry(
    key: [&str; 2],
    content: &EntrySource,
    document: &ManifestDocument,
) -> Result<RelativePath, Error> {
    let [table, raw_path] = key;
    let path: RelativePath = raw_path.parse().map_err(|InvalidValue { problem, .. }| {
        let fix = format!("write a relative path inside the {table}, such as \"docs/notes.md\"");
        document.build_error(&key, InvalidValue::new(problem, fix))
    })?;
    // Requiring the normalized form lets TOML's duplicate-key check reject two entries for the same
    // path.
    document.require(
        path.as_str() == raw_path,
        &key,
        &format!("{raw_path:?} is not a normalized path"),
        &format!("write {}", snippet::format_string(path.as_str())),
    )?;
    document.require(
        !path.is_current_directory()
            || table == "workspace" && !matches!(content, EntrySource::Text { .. }),
        &key,
        &format!("this entry cannot be the {table} root"),
        "use a path below the root",
    )?;
    match content {
        EntrySource::Mount(mount) => check_name(mount, &[table, raw_path, "mount"], document)?,
        EntrySource::Git { reference, .. } => document.require(
            is_revision(reference),
            &[table, raw_path, "ref"],
            &format!("{reference:?} is not a git ref"),
            "name one branch, tag or commit",
        )?,
        _ => {}
    }
    Ok(path)
}

/// Returns whether `reference` is a single git revision, rather than an option, a range or a tree
/// path.
fn is_revision(reference: &str) -> bool {
    !reference.is_empty()
        && !reference.starts_with(['-', '^'])
        && !reference.contains("..")
        && !reference.contains(|character: char| {
            character == ':' || character.is_whitespace() || is_control_character(character)
        })
}

fn check_overlaps(destinations: &[Destination], document: &ManifestDocument) -> Result<(), Error> {
    let describe_destination = |destination: &Destination| match destination.key {
        [table @ ("skills" | "memory"), _] => format!("the {table} directory"),
        [_, path] => format!("the entry {path:?}"),
    };
    let mut by_path = HashMap::new();
    for destination in destinations {
        if let Some(other) = by_path.insert(Path::new(&destination.path), destination) {
            let problem = format!(
                "{} overlaps {}",
                describe_destination(destination),
                describe_destination(other)
            );
            return Err(document.build_error(
                &destination.key,
                InvalidValue::new(problem, "use a different path"),
            ));
        }
    }
    for destination in destinations {
        let mut enclosing = Path::new(&destination.path)
            .ancestors()
            .skip(1)
            .filter_map(|ancestor| by_path.get(ancestor));
        if let Some(outer_entry) = enclosing.find(|outer_entry| !outer_entry.can_contain_entries) {
            let problem = format!(
                "{} overlaps {}",
                describe_destination(destination),
                describe_destination(outer_entry)
            );
            let fix = "move it: only \".\" and `dir` entries can contain other entries";
            return Err(document.build_error(&destination.key, InvalidValue::new(problem, fix)));
        }
    }
    Ok(())
}
