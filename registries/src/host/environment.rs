//! The variables and directories in which the host's settings are found.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use alibi_schemas::manifest::Registry;

const MAX_SETTINGS_BYTES: u64 = 1 << 20;

/// No variant contains text from a settings file, which could be a secret.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("cannot read a package manager's settings")]
    Read(#[source] io::Error),
    #[error("cannot use the `{registry}` mirror in {setting}: {problem}")]
    InvalidMirror { registry: Registry, setting: String, problem: &'static str },
    #[error("cannot parse {path} as {format}, at line {line}")]
    Syntax { path: String, format: &'static str, line: usize },
    #[error("this machine's `{registry}` settings have no login for {url}")]
    NoLogin { registry: Registry, url: String },
}

/// It does not implement `Debug`, because variables contain secrets.
pub struct HostEnvironment {
    pub variables: BTreeMap<String, String>,
    /// The directory that contains `etc`.
    pub root_directory: PathBuf,
    /// The manifest's directory. Its files can name a mirror, but never a login or a CA.
    pub project_directory: PathBuf,
}

/// A settings file, or a variable.
pub(super) struct Setting {
    /// The file's path or the variable's name, for messages.
    pub source: String,
    pub text: String,
}

impl Setting {
    pub fn parse_toml(&self) -> Result<toml::Table, SettingsError> {
        toml::from_str(&self.text).map_err(|error| {
            let offset = self.text.floor_char_boundary(error.span().map_or(0, |span| span.start));
            let line = self.text[..offset].matches('\n').count() + 1;
            SettingsError::Syntax { path: self.source.clone(), format: "TOML", line }
        })
    }
}

impl HostEnvironment {
    pub fn from_process(project_directory: &Path) -> Self {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self {
            variables: variables.collect(),
            root_directory: "/".into(),
            project_directory: project_directory.into(),
        }
    }

    pub(super) fn get_variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// Returns the first of `names` that is set.
    pub(super) fn find_variable(&self, names: &[&str]) -> Option<Setting> {
        names.iter().find_map(|name| {
            Some(Setting { source: (*name).into(), text: self.get_variable(name)?.into() })
        })
    }

    /// Expands a leading `~/`, `$VARIABLE` or `/`. Returns `None` if the variable is not set.
    pub(super) fn resolve_path(&self, template: &str) -> Option<PathBuf> {
        let (first_component, rest) = template.split_once('/').unwrap_or((template, ""));
        let directory = match first_component {
            "" => self.root_directory.clone(),
            "~" => self.get_variable("HOME")?.into(),
            "$XDG_CONFIG_HOME" if self.get_variable("XDG_CONFIG_HOME").is_none() => {
                self.resolve_path("~/.config")?
            }
            "$CARGO_HOME" if self.get_variable("CARGO_HOME").is_none() => {
                self.resolve_path("~/.cargo")?
            }
            name => self.get_variable(name.strip_prefix('$')?)?.into(),
        };
        Some(if rest.is_empty() { directory } else { directory.join(rest) })
    }

    /// Reads the files among `templates` that exist and that this user may read.
    pub(super) fn read_files(&self, templates: &[&str]) -> Result<Vec<Setting>, SettingsError> {
        let paths = templates.iter().filter_map(|template| self.resolve_path(template));
        paths.filter_map(|path| self.read_file(&path).transpose()).collect()
    }

    /// Reads the files of a directory in name order, if they have one of `extensions`.
    pub(super) fn read_directory(
        &self,
        template: &str,
        extensions: &[&str],
    ) -> Result<Vec<Setting>, SettingsError> {
        let entries = self.resolve_path(template).and_then(|path| path.read_dir().ok());
        let mut paths: Vec<_> =
            entries.into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        paths.retain(|path| {
            extensions.iter().any(|extension| path.extension().unwrap_or_default() == *extension)
        });
        paths.sort();
        paths.iter().filter_map(|path| self.read_file(path).transpose()).collect()
    }

    /// A symbolic link is not followed, because it could lead to the user's own settings.
    pub(super) fn read_project_file(&self, name: &str) -> Option<Setting> {
        let path = self.project_directory.join(name);
        path.symlink_metadata().ok().filter(|metadata| metadata.is_file())?;
        let text = alibi_input::read_text(path, MAX_SETTINGS_BYTES).ok()?;
        Some(Setting { source: format!("the project's {name}"), text })
    }

    pub(super) fn read_file(&self, path: &Path) -> Result<Option<Setting>, SettingsError> {
        use ErrorKind::{IsADirectory, NotADirectory, NotFound, PermissionDenied};
        let bytes = match alibi_input::read_file(path, MAX_SETTINGS_BYTES) {
            Ok(bytes) => bytes,
            Err(error) => {
                return match error.kind() {
                    NotFound | NotADirectory | IsADirectory | PermissionDenied => Ok(None),
                    _ => Err(SettingsError::Read(error)),
                };
            }
        };
        // A comment in a legacy encoding must not hide the settings.
        let text = alibi_input::decode_text(&bytes)
            .unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        let home_path = self.get_variable("HOME").and_then(|home| path.strip_prefix(home).ok());
        let source = match home_path {
            Some(relative_path) => format!("~/{}", relative_path.display()),
            None => path.display().to_string(),
        };
        Ok(Some(Setting { source, text }))
    }

    /// Replaces each `{prefix}NAME}` in `text` with that variable's value.
    pub(super) fn expand_variables(&self, text: &str, prefix: &str) -> String {
        let mut parts = text.split(prefix);
        let mut expanded_text = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (name, rest) = part.split_once('}').unwrap_or(("", part));
            expanded_text += self.get_variable(name.trim_end_matches('?')).unwrap_or_default();
            expanded_text += rest;
        }
        expanded_text
    }

    /// Returns the path of a file that a setting names.
    pub(super) fn resolve_configured_path(&self, value: &str) -> PathBuf {
        value.strip_prefix("~/").and_then(|_| self.resolve_path(value)).unwrap_or(value.into())
    }
}
