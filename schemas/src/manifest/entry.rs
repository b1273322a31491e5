//! The entries of the manifest's `[workspace]` and `[home]` tables.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{InvalidValue, RelativePath};
use crate::named_enum;

/// A file or directory in the workspace.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "EntryKeys")]
#[schemars(with = "EntryKeys")]
#[schemars(rename = "Entry")]
pub struct WorkspaceEntry {
    pub content: EntrySource,
    pub access: AccessMode,
}

/// A file or directory in the user's home directory.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "HomeEntryKeys")]
#[schemars(with = "HomeEntryKeys")]
pub struct HomeEntry {
    /// Never `Git` or `Mount`.
    pub content: EntrySource,
}

/// The source of an entry's content. Paths are relative to the manifest's directory.
#[derive(Clone, Debug, PartialEq)]
pub enum EntrySource {
    Git {
        repository: RelativePath,
        reference: String,
    },
    Copy(RelativePath),
    Text {
        text: String,
        executable: bool,
    },
    Dir,
    /// The name that `--mount` binds.
    Mount(String),
}

named_enum! {
    #[schemars(rename = "Access")]
AccessMode {
        0 Read = "read",
        1 Write = "write",
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { copy = \"src\" }")]
struct EntryKeys {
    /// A git repository, relative to the manifest's directory.
    git: Option<RelativePath>,
    /// With `git`: the branch, tag or commit. The default is `HEAD`.
    #[serde(rename = "ref")]
    reference: Option<String>,
    /// A file or directory to copy, relative to the manifest's directory.
    copy: Option<RelativePath>,
    /// The content of a file.
    text: Option<String>,
    /// With `text`: whether the file can be executed.
    executable: Option<bool>,
    /// `true`, for an empty directory.
    dir: Option<bool>,
    /// The name of an external directory, which `--mount NAME=DIR` binds.
    mount: Option<String>,
    /// The default is `read`. Writing also needs the `filesystem` capability.
    access: Option<AccessMode>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { copy = \"src\" }")]
struct HomeEntryKeys {
    /// A file or directory to copy, relative to the manifest's directory.
    copy: Option<RelativePath>,
    /// The content of a file.
    text: Option<String>,
    /// With `text`: whether the file can be executed.
    executable: Option<bool>,
    /// `true`, for an empty directory.
    dir: Option<bool>,
}

impl EntryKeys {
    /// `source_keys` lists the valid source keys for the error message.
    fn into_source(self, source_keys: &str) -> Result<EntrySource, InvalidValue> {
        if self.reference.is_some() && self.git.is_none() {
            return Err(InvalidValue::new(
                "`ref` is valid only with `git`",
                "remove it, or use `git`",
            ));
        }
        if self.executable.is_some() && self.text.is_none() {
            let hint = "remove it: a copied file keeps its own mode";
            return Err(InvalidValue::new("`executable` is valid only with `text`", hint));
        }
        if self.dir == Some(false) {
            return Err(InvalidValue::new(
                "`dir` can only be true",
                "remove it, or write `dir = true`",
            ));
        }
        let reference = self.reference.unwrap_or_else(|| "HEAD".into());
        let executable = self.executable.unwrap_or_default();
        let sources = [
            self.git.map(|repository| EntrySource::Git { repository, reference }),
            self.copy.map(EntrySource::Copy),
            self.text.map(|text| EntrySource::Text { text, executable }),
            self.dir.map(|_| EntrySource::Dir),
            self.mount.map(EntrySource::Mount),
        ];
        let mut sources = sources.into_iter().flatten();
        let problem = match (sources.next(), sources.next()) {
            (Some(content), None) => return Ok(content),
            (Some(_), Some(_)) => "the entry has more than one source",
            (None, _) => "the entry has no source",
        };
        Err(InvalidValue::new(problem, format!("set exactly one of {source_keys}")))
    }
}

impl TryFrom<EntryKeys> for WorkspaceEntry {
    type Error = InvalidValue;

    fn try_from(keys: EntryKeys) -> Result<Self, InvalidValue> {
        let access = keys.access.unwrap_or(AccessMode::Read);
        Ok(Self { content: keys.into_source("`git`, `copy`, `text`, `dir`, `mount`")?, access })
    }
}

impl TryFrom<HomeEntryKeys> for HomeEntry {
    type Error = InvalidValue;

    fn try_from(keys: HomeEntryKeys) -> Result<Self, InvalidValue> {
        let HomeEntryKeys { copy, text, executable, dir } = keys;
        let keys = EntryKeys { copy, text, executable, dir, ..EntryKeys::default() };
        Ok(Self { content: keys.into_source("`copy`, `text`, `dir`")? })
    }
}
