//! Parses a manifest as TOML, and maps its keys to source positions for error messages.

use std::collections::HashMap;
use std::fmt;

use alibi_schemas::manifest::{InvalidValue, MANIFEST_VERSION, Manifest};
use alibi_schemas::text::{escape_control_characters, truncate_text};
use serde::{Deserialize, Serialize};
use toml::de::{DeTable, DeValue, Deserializer};

use crate::diagnostics;

/// The maximum size of a manifest file.
pub const MAX_MANIFEST_BYTES: usize = 256 << 10;

/// A manifest error. Each string field is one line with control characters escaped.
#[derive(Clone, Debug, PartialEq, Serialize, thiserror::Error)]
pub struct Error {
    pub file: String,
    pub line: usize,
    /// One-based, in characters.
    pub column: usize,
    pub problem: String,
    pub fix: String,
    #[serde(skip)]
    excerpt: Box<SourceExcerpt>,
}

#[derive(Clone, Debug, PartialEq)]
struct SourceExcerpt {
    before: String,
    after: String,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, column, problem, fix, excerpt } = self;
        let SourceExcerpt { before, after } = &**excerpt;
        let margin = line.to_string().len();
        let indent = before.chars().count();
        writeln!(f, "{file}:{line}:{column}: {problem}")?;
        writeln!(f, "  {line} | {before}{after}")?;
        writeln!(f, "  {:margin$} | {:indent$}^", "", "")?;
        write!(f, "  help: {fix}")
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ManifestDocument {
    file: String,
    text: String,
    line_ends: Vec<usize>,
    root: KeyPosition,
}

/// The byte offset of a key or array item. Array items are keyed by their decimal index.
#[derive(Clone, Debug, Default)]
struct KeyPosition {
    offset: usize,
    children: HashMap<String, KeyPosition>,
}

impl KeyPosition {
    fn from_table(offset: usize, table: &DeTable) -> Self {
        let children = table.iter().map(|(key, value)| {
            (key.get_ref().to_string(), Self::from_value(key.span().start, value.get_ref()))
        });
        Self { offset, children: children.collect() }
    }

    fn from_value(offset: usize, value: &DeValue) -> Self {
        if let Some(table) = value.as_table() {
            return Self::from_table(offset, table);
        }
        let items = value.as_array().into_iter().flatten().enumerate();
        let children = items.map(|(index, item)| {
            (index.to_string(), Self::from_value(item.span().start, item.get_ref()))
        });
        Self { offset, children: children.collect() }
    }
}

impl ManifestDocument {
    pub fn parse(file: &str, bytes: &[u8]) -> Result<(Self, Manifest), Error> {
        if bytes.len() > MAX_MANIFEST_BYTES {
            let problem = format!("the manifest is larger than {}KiB", MAX_MANIFEST_BYTES >> 10);
            let invalid_value =
                InvalidValue::new(problem, "move long `text` values into files, and use `copy`");
            return Err(Self::new(file, "").build_error_at(0, invalid_value));
        }
        let text = std::str::from_utf8(bytes).map_err(|error| {
            let valid_prefix =
                Self::new(file, &String::from_utf8_lossy(&bytes[..error.valid_up_to()]));
            let invalid_value =
                InvalidValue::new("the manifest is not valid UTF-8", "save the file as UTF-8");
            valid_prefix.build_error_at(valid_prefix.text.len(), invalid_value)
        })?;
        let mut document = Self::new(file, text);
        let table =
            DeTable::parse(&document.text).map_err(|error| document.convert_toml_error(&error))?;
        document.root = KeyPosition::from_table(0, table.get_ref());

        // Check the version first, because another version's keys would be reported as unknown.
        let version = table.get_ref().get("version").and_then(|value| value.get_ref().as_integer());
        if let Some(version) =
            version.filter(|number| number.as_str() != MANIFEST_VERSION.to_string())
        {
            let problem = format!("unsupported manifest version {version}");
            let fix = format!("write `version = {MANIFEST_VERSION}`, or use a newer alibi");
            return Err(document.build_error(&["version"], InvalidValue::new(problem, fix)));
        }
        document.reject_arrays_for_tables(table.get_ref())?;
        let manifest = Manifest::deserialize(Deserializer::from(table));
        let manifest = manifest.map_err(|error| document.convert_toml_error(&error))?;
        Ok((document, manifest))
    }

    /// Rejects an array where a table is expected. serde would otherwise assign its items to the
    /// struct's fields by position.
    fn reject_arrays_for_tables(&self, root_table: &DeTable) -> Result<(), Error> {
        let tables =
            ["setup", "dependencies", "limits", "skills", "memory", "evidence", "database"];
        let tables =
            tables.into_iter().filter_map(|name| Some((vec![name], root_table.get(name)?)));
        let users =
            root_table.get("users").and_then(|users| users.get_ref().as_table()).into_iter();
        let users = users.flatten().map(|(name, user)| (vec!["users", name.get_ref()], user));
        for (key, value) in tables.chain(users) {
            let fix = format!("write a table, under `[{}]`", key.join("."));
            self.require(
                !value.get_ref().is_array(),
                &key,
                "expected a table, found a list",
                &fix,
            )?;
        }
        Ok(())
    }

    fn new(file: &str, text: &str) -> Self {
        // Normalize line endings, so that inline file content does not depend on how the manifest
        // was checked out.
        let text = text.trim_prefix('\u{feff}').replace("\r\n", "\n");
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        Self { file: file.into(), text, line_ends, root: KeyPosition::default() }
    }

    /// Returns a copy in which keys are resolved relative to `table`.
    pub fn scope_to_table(&self, table: &str) -> Self {
        Self { root: self.root.children.get(table).cloned().unwrap_or_default(), ..self.clone() }
    }

    /// Returns the line of `key` or, if it is absent, of the closest enclosing table.
    pub fn find_line(&self, key: &[&str]) -> Option<usize> {
        self.find_offset(key).map(|offset| self.find_line_at(offset))
    }

    pub fn build_error(&self, key: &[&str], invalid_value: InvalidValue) -> Error {
        self.build_error_at(self.find_offset(key).unwrap_or_default(), invalid_value)
    }

    /// Returns an error located at `key` unless `condition` is true.
    pub fn require(
        &self,
        condition: bool,
        key: &[&str],
        problem: &str,
        fix: &str,
    ) -> Result<(), Error> {
        condition.ok_or_else(|| self.build_error(key, InvalidValue::new(problem, fix)))
    }

    pub fn require_at_most(
        &self,
        max_count: usize,
        actual_count: usize,
        key: &[&str],
        unit: &str,
    ) -> Result<(), Error> {
        let problem = format!("too many {unit}: {actual_count}");
        self.require(actual_count <= max_count, key, &problem, &format!("use at most {max_count}"))
    }

    fn find_offset(&self, key: &[&str]) -> Option<usize> {
        let nodes = key.iter().scan(&self.root, |node, name| {
            *node = node.children.get(*name)?;
            Some(node.offset)
        });
        nodes.last()
    }

    fn find_line_at(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|end| *end < offset) + 1
    }

    /// Returns the line that contains `offset`, split at `offset`.
    fn split_line_at(&self, offset: usize) -> (&str, &str) {
        let (before, after) = self.text.split_at(self.text.floor_char_boundary(offset));
        (before.rsplit('\n').next().unwrap_or(before), after.split('\n').next().unwrap_or(after))
    }

    fn convert_toml_error(&self, error: &toml::de::Error) -> Error {
        let offset = error.span().map_or(0, |span| span.start);
        let (before, after) = self.split_line_at(offset);
        self.build_error_at(
            offset,
            diagnostics::diagnose_parse_error(error.message(), before, after),
        )
    }

    fn build_error_at(&self, offset: usize, invalid_value: InvalidValue) -> Error {
        const EXCERPT_LENGTH: usize = 70;
        const MAX_MESSAGE_LENGTH: usize = 300;
        let sanitize = |text: &str, max_length| {
            escape_control_characters(&truncate_text(&text.replace('\t', " "), max_length)).into()
        };
        let (before, after) = self.split_line_at(offset);
        let column = before.chars().count() + 1;
        let before = match before.char_indices().nth_back(EXCERPT_LENGTH) {
            Some((start, _)) => format!("…{}", &before[start..]),
            None => before.into(),
        };
        let excerpt = SourceExcerpt {
            before: sanitize(&before, 2 * EXCERPT_LENGTH),
            after: sanitize(after, EXCERPT_LENGTH),
        };
        Error {
            file: escape_control_characters(&self.file).into(),
            line: self.find_line_at(offset),
            column,
            problem: sanitize(&invalid_value.problem, MAX_MESSAGE_LENGTH),
            fix: sanitize(&invalid_value.hint, MAX_MESSAGE_LENGTH),
            excerpt: Box::new(excerpt),
        }
    }
}
