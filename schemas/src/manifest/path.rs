//! Validated paths in a manifest.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use super::{InvalidValue, impl_string_format};
use crate::text::is_control_character;

const MAX_PATH_BYTES: usize = 1024;
const MAX_COMPONENT_BYTES: usize = 255;

/// A normalized relative path, which can escape its base directory only through a symbolic link.
/// It is `.`, or components other than `.` and `..` joined by single slashes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RelativePath(pub(super) String);
impl_string_format!(RelativePath, "RelativePath", "docs/notes.md");

impl RelativePath {
    pub fn current_directory() -> Self {
        Self(".".into())
    }

    pub fn is_current_directory(&self) -> bool {
        self.0 == "."
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns whether `other` is this path, or inside it.
    pub fn contains_path(&self, other: &Self) -> bool {
        self.is_current_directory() || Path::new(&other.0).starts_with(&self.0)
    }

    pub fn resolve_in(&self, directory: &str) -> String {
        if self.is_current_directory() { directory.into() } else { format!("{directory}/{self}") }
    }
}

impl FromStr for RelativePath {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        const EXTERNAL_PATH_HINT: &str = "write a relative path; an external directory is a workspace \
            entry `{ mount = \"NAME\" }`, bound by `--mount NAME=DIR`";
        let components: Vec<_> =
            text.split('/').filter(|component| !matches!(*component, "" | ".")).collect();
        let has_drive = matches!(text.as_bytes(), [_, b':', b'/' | b'\\', ..]);
        let (problem, hint) = if text.is_empty() {
            ("is empty", "write \".\" for the directory itself")
        } else if text.starts_with('/') || has_drive {
            ("is absolute", EXTERNAL_PATH_HINT)
        } else if components.first() == Some(&"~") {
            ("starts at a home directory", EXTERNAL_PATH_HINT)
        } else if components.contains(&"..") {
            ("has `..`", EXTERNAL_PATH_HINT)
        } else if text.contains("://") || text.starts_with("git@") {
            ("is a URL", "fetch it into the manifest's directory, and write that path")
        } else if text.contains('\\') {
            ("has a backslash", "separate components with `/`")
        } else if text.contains(is_control_character) {
            ("has a control character", "remove it")
        } else if text.len() > MAX_PATH_BYTES
            || components.iter().any(|component| component.len() > MAX_COMPONENT_BYTES)
        {
            let hint = format!(
                "use at most {MAX_PATH_BYTES} bytes, and {MAX_COMPONENT_BYTES} for each component"
            );
            return Err(InvalidValue::new("the path is too long", hint));
        } else {
            return Ok(if components.is_empty() {
                Self::current_directory()
            } else {
                Self(components.join("/"))
            });
        };
        Err(InvalidValue::new(format!("the path {text:?} {problem}"), hint))
    }
}

impl fmt::Display for RelativePath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

/// A path under `~/`, or relative to a base directory that depends on the manifest key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AnchoredPath {
    Home(RelativePath),
    Relative(RelativePath),
}
impl_string_format!(AnchoredPath, "Location", "~/notes");

impl AnchoredPath {
    pub fn resolve_in(&self, home: &str, directory: &str) -> String {
        match self {
            Self::Home(path) => path.resolve_in(home),
            Self::Relative(path) => path.resolve_in(directory),
        }
    }
}

impl FromStr for AnchoredPath {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let parsed_path = match text.strip_prefix("~/") {
            Some(rest) => rest.parse().map(Self::Home),
            None => text.parse().map(Self::Relative),
        };
        let hint = "name a file or directory by a plain relative path, or by one under `~/`";
        match parsed_path {
            Ok(Self::Home(path) | Self::Relative(path)) if path.is_current_directory() => Err(
                InvalidValue::new(format!("the path {text:?} is the base directory itself"), hint),
            ),
            parsed_path => parsed_path.map_err(|error| InvalidValue::new(error.problem, hint)),
        }
    }
}

impl fmt::Display for AnchoredPath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Home(path) => write!(formatter, "~/{path}"),
            Self::Relative(path) => path.fmt(formatter),
        }
    }
}
