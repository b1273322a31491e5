//! Converts the JSON of an OpenAI Agents SDK sandbox `Manifest` to an alibi manifest.

mod sdk;

use alibi_schemas::WORKSPACE;
use alibi_schemas::credential::is_secret_variable;
use alibi_schemas::manifest::{AccessMode, EntrySource, RelativePath};
use alibi_schemas::text::{escape_control_characters, truncate_text};
use serde_json::Value;

use crate::{MANIFEST_FILE_NAME, Policy, snippet};
use sdk::{
    EXECUTE, JsonFields, READ, SdkAccount, SdkEntry, SdkManifest, SdkPathGrant, SdkPermissions,
    WRITE,
};

#[derive(Clone, Debug, PartialEq)]
pub struct ImportedManifest {
    /// The TOML text, which is a valid manifest.
    pub text: String,
    /// One escaped line for each setting that was dropped or changed.
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("not the JSON of an Agents SDK sandbox manifest: {}", sanitize_text(&.0.to_string()))]
    Json(serde_json::Error),
    #[error("not an Agents SDK sandbox manifest of version 1")]
    Format,
    #[error("the imported manifest would not be valid: {}", .0.problem)]
    Invalid(crate::Error),
}

#[derive(Default)]
struct ManifestDraft {
    /// Each manifest line. An optional line also has the name of its SDK setting, for the warning
    /// if the line is dropped.
    lines: Vec<(String, Option<String>)>,
    warnings: Vec<String>,
}

pub fn import_openai(json: &[u8]) -> Result<ImportedManifest, ImportError> {
    let json = json.trim_prefix("\u{feff}".as_bytes());
    let sdk: SdkManifest = serde_json::from_slice(json).map_err(ImportError::Json)?;
    let is_other_format =
        sdk.entries.is_none() && sdk.environment.is_none() && !sdk.other_fields.is_empty();
    if sdk.version.map_or(is_other_format, |version| version != 1) {
        return Err(ImportError::Format);
    }
    let mut draft = ManifestDraft::default();
    draft.add_line("# SDK manifests do not include the image, command or capabilities.");
    draft.add_line("version = 1");
    draft.add_line("capabilities = [\"shell\", \"filesystem\"]");
    draft.add_table("workspace");
    let entries = sdk.entries.unwrap_or_default();
    if !entries.contains_key(".") {
        draft.add_line(&snippet::format_entry(".", &EntrySource::Dir, AccessMode::Write));
    }
    for (path, entry) in &entries {
        draft.import_entry(path, entry);
    }
    draft.import_users(&sdk.users, &sdk.groups);
    draft.import_environment(&sdk.environment.map_or_default(|environment| environment.value));

    if let Some(root) = sdk.root.filter(|root| root.trim_end_matches('/') != WORKSPACE) {
        draft.add_warning(&format!("root {root}"), &format!("the workspace is always {WORKSPACE}"));
    }
    for SdkPathGrant { path } in sdk.extra_path_grants {
        draft.add_warning(&format!("path grant {path}"), "add a `mount` entry for the directory");
    }
    for key in sdk.other_fields.keys() {
        draft.add_warning(key, "alibi has no such setting");
    }
    draft.finish()
}

impl ManifestDraft {
    fn add_line(&mut self, line: &str) {
        self.lines.push((line.into(), None));
    }

    fn add_table(&mut self, name: &str) {
        self.add_line("");
        self.add_line(&format!("[{name}]"));
    }

    fn add_warning(&mut self, subject: &str, reason: &str) {
        self.warnings.push(format!("{}: {}", sanitize_text(subject), sanitize_text(reason)));
    }

    fn import_entry(&mut self, path: &str, entry: &SdkEntry) {
        let subject = format!("entry {path}");
        let key = match path.parse::<RelativePath>() {
            Ok(key) => key,
            Err(invalid) => return self.add_warning(&subject, &invalid.problem),
        };
        let SdkPermissions { owner, group, other } = entry.permissions;
        let mut is_writable = owner & WRITE != 0;
        let mut replace_with_mount = |detail: &str| {
            let name =
                key.as_str().replace(|character: char| !character.is_ascii_alphanumeric(), "-");
            let name = name.trim_matches('-');
            let name = if name.is_empty() { "folder" } else { name };
            self.add_warning(
                &subject,
                &format!("{detail}; provide it as a directory, with --mount {name}=DIR"),
            );
            EntrySource::Mount(name.into())
        };
        let content = match (entry.kind.as_str(), &entry.content, &entry.src) {
            ("dir", ..) | ("local_dir", _, None) => EntrySource::Dir,
            ("file", Some(text), _) => {
                EntrySource::Text { text: text.clone(), executable: owner & EXECUTE != 0 }
            }
            (kind @ ("local_file" | "local_dir"), _, Some(source)) => match source.parse() {
                Ok(source) => EntrySource::Copy(source),
                Err(invalid) if kind == "local_dir" => replace_with_mount(&invalid.problem),
                Err(invalid) => return self.add_warning(&subject, &invalid.problem),
            },
            ("git_repo", ..) => replace_with_mount(&format!(
                "alibi does not clone {}",
                entry.repo.as_deref().unwrap_or("repositories")
            )),
            (kind, ..) if kind.ends_with("_mount") => {
                is_writable = entry.read_only == Some(false);
                replace_with_mount(&format!("alibi does not attach remote storage ({kind})"))
            }
            (kind, ..) => {
                return self
                    .add_warning(&subject, &format!("unsupported or incomplete `{kind}` entry"));
            }
        };
        let is_local = !matches!(content, EntrySource::Mount(_));
        let dropped_settings = [
            (entry.ephemeral && is_local, "`ephemeral`"),
            (entry.group.is_some(), "its group"),
            (entry.mount_path.is_some(), "`mount_path`"),
            ((group & !EXECUTE, other & !EXECUTE) != (READ, READ), "group and other permissions"),
        ];
        // A mount's warning already covers its other keys, which describe a remote source.
        let unknown_keys = entry
            .other_fields
            .iter()
            .map(|(key, value)| (is_local && key != "is_dir" && !value.is_null(), key.as_str()));
        for (_, detail) in
            dropped_settings.into_iter().chain(unknown_keys).filter(|(is_dropped, _)| *is_dropped)
        {
            self.add_warning(&subject, &format!("imported without {detail}"));
        }
        let access = if is_writable { AccessMode::Write } else { AccessMode::Read };
        let mut line = snippet::format_entry(key.as_str(), &content, access);
        if let Some(description) = &entry.description {
            line += &format!("  # {}", escape_control_characters(description));
        }
        self.lines.push((line, Some(subject)));
        for (name, child) in entry.children.iter().flatten() {
            self.import_entry(&std::path::Path::new(path).join(name).to_string_lossy(), child);
        }
    }

    fn import_users(&mut self, users: &[SdkAccount], groups: &[SdkAccount]) {
        let mut names: Vec<&str> = Vec::new();
        for user in users.iter().chain(groups.iter().flat_map(|group| &group.users)) {
            if !names.contains(&user.name.as_str()) {
                names.push(&user.name);
            }
        }
        if !names.is_empty() {
            self.add_table("users");
            self.add_line("# The first user runs the command.");
        }
        for name in names {
            let memberships =
                groups.iter().filter(|group| group.users.iter().any(|member| member.name == name));
            let memberships = snippet::format_list(memberships.map(|group| &group.name));
            let line = format!("{} = {{ groups = {memberships} }}", snippet::format_key(name));
            self.lines.push((line, Some(format!("user {name}"))));
        }
        for group in groups.iter().filter(|group| group.users.is_empty()) {
            self.add_warning(&format!("group {}", group.name), "it has no members");
        }
    }

    fn import_environment(&mut self, variables: &JsonFields) {
        if !variables.is_empty() {
            self.add_table("env");
        }
        for (name, value) in variables {
            let subject = format!("variable {name}");
            match extract_literal(value) {
                None => self.add_warning(
                    &subject,
                    "its value is computed at run time; declare it as a host variable",
                ),
                // Manifests are committed to git and stored with each run, so they must not contain
                // secrets.
                Some(text) if is_secret_variable(name, text) => {
                    self.add_warning(
                        &subject,
                        "it looks like a secret; declare it under [credentials]",
                    );
                }
                Some(text) => {
                    if value["ephemeral"] == true {
                        self.add_warning(&subject, "imported without `ephemeral`");
                    }
                    let line =
                        format!("{} = {}", snippet::format_key(name), snippet::format_string(text));
                    self.lines.push((line, Some(subject)));
                }
            }
        }
    }

    /// Parses the draft repeatedly, dropping each optional line that the parser rejects.
    fn finish(mut self) -> Result<ImportedManifest, ImportError> {
        loop {
            let text: String = self.lines.iter().flat_map(|(line, _)| [line, "\n"]).collect();
            let Err(error) = Policy::parse(MANIFEST_FILE_NAME, text.as_bytes()) else {
                return Ok(ImportedManifest { text, warnings: self.warnings });
            };
            let Some((_, Some(subject))) = self.lines.get(error.line - 1).cloned() else {
                return Err(ImportError::Invalid(error));
            };
            self.lines.remove(error.line - 1);
            self.add_warning(&subject, &error.problem);
        }
    }
}

/// Extracts a literal string, which may be wrapped in a value of type `str`, and again in an entry.
fn extract_literal(value: &Value) -> Option<&str> {
    match value {
        Value::String(text) => Some(text),
        Value::Object(fields) if fields.get("type").is_none_or(|kind| kind == "str") => {
            extract_literal(fields.get("value")?)
        }
        _ => None,
    }
}

fn sanitize_text(text: &str) -> String {
    truncate_text(&escape_control_characters(text), 300).into()
}
