//! Lists and reads the files of a project that git does not ignore.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;

const MAX_FILE_BYTES: u64 = 32 << 20;
/// The parsers build a tree, and some are recursive.
const MAX_DOCUMENT_BYTES: usize = 1 << 20;
const MAX_ENTRY_COUNT: usize = 200_000;
const MAX_DEPTH: usize = 4;
/// Limits on the projects that are found in subdirectories, for each language.
const MAX_PROJECT_DEPTH: usize = 2;
const MAX_PROJECT_COUNT: usize = 3;
const INSTALLED_DIRECTORIES: [&str; 5] = [".git", "node_modules", ".venv", "venv", "target"];
/// A project in one of these directories is not needed to work on the repository.
const AUXILIARY_DIRECTORIES: [&str; 18] = [
    "bench",
    "benches",
    "benchmarks",
    "demo",
    "doc",
    "docs",
    "example",
    "examples",
    "fixtures",
    "fuzz",
    "samples",
    "scripts",
    "test",
    "testdata",
    "tests",
    "third_party",
    "vendor",
    "website",
];

pub(crate) struct ProjectFiles {
    root: PathBuf,
    /// The relative path of each regular file. Each satisfies [`is_plain_path`].
    paths: BTreeSet<String>,
    warnings: RefCell<BTreeSet<String>>,
}

/// Returns whether `path` has no special meaning in a shell command, a glob or a manifest.
pub(crate) fn is_plain_path(path: &str) -> bool {
    path.split('/').all(|component| {
        !matches!(component, "" | "." | "..")
            && !component.starts_with('-')
            && component.chars().all(|item| item.is_ascii_alphanumeric() || "._-+@".contains(item))
    })
}

/// The project's root is the empty `directory`.
pub(crate) fn join_path(directory: &str, name: &str) -> String {
    if directory.is_empty() { name.into() } else { format!("{directory}/{name}") }
}

pub(crate) fn split_path(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

impl ProjectFiles {
    pub fn scan(root: &Path) -> Self {
        let mut walker = WalkBuilder::new(root);
        walker.hidden(false).ignore(false).require_git(false).max_depth(Some(MAX_DEPTH));
        walker.parents(root.ancestors().any(|directory| directory.join(".git").exists()));
        walker.filter_entry(|entry| {
            !INSTALLED_DIRECTORIES.iter().any(|name| entry.file_name() == *name)
        });
        let paths = walker.build().take(MAX_ENTRY_COUNT).flatten().filter_map(|entry| {
            let path = entry.path().strip_prefix(root).ok()?.to_str()?;
            (entry.file_type()?.is_file() && is_plain_path(path)).then(|| path.to_owned())
        });
        Self { root: root.into(), paths: paths.collect(), warnings: RefCell::default() }
    }

    pub fn into_warnings(self) -> impl Iterator<Item = String> {
        self.warnings.into_inner().into_iter()
    }

    pub fn contains(&self, directory: &str, name: &str) -> bool {
        self.paths.contains(&join_path(directory, name))
    }

    /// Yields the files below `directory`, relative to it.
    pub fn list_files(&self, directory: &str) -> impl Iterator<Item = &str> {
        let prefix = join_path(directory, "");
        self.paths.iter().filter_map(move |path| path.strip_prefix(&prefix))
    }

    /// Returns the paths of the files and directories among `names` that exist in `directory`.
    pub fn select_existing(&self, directory: &str, names: &[&str]) -> Vec<String> {
        let paths = names.iter().map(|name| join_path(directory, name));
        paths
            .filter(|path| self.paths.contains(path) || self.list_files(path).next().is_some())
            .collect()
    }

    /// Returns the root if it has one of `marker_names`, and otherwise the outermost subdirectories
    /// that have one.
    pub fn find_project_directories(&self, marker_names: &[&str]) -> Vec<&str> {
        let markers = self.paths.iter().map(|path| split_path(path));
        let directories: BTreeSet<_> = markers
            .filter(|(directory, name)| {
                marker_names.contains(name) && is_project_location(directory)
            })
            .map(|(directory, _)| directory)
            .collect();
        let is_outermost = |directory: &&str| {
            let mut ancestors = Path::new(directory).ancestors().skip(1);
            !ancestors.any(|ancestor| directories.contains(&*ancestor.to_string_lossy()))
        };
        let mut outermost: Vec<_> = directories.iter().copied().filter(is_outermost).collect();
        if outermost.len() > MAX_PROJECT_COUNT {
            let skipped_directory = outermost[MAX_PROJECT_COUNT];
            let reason =
                format!("at most {MAX_PROJECT_COUNT} projects of one language are installed");
            self.add_warning(skipped_directory, reason);
            outermost.truncate(MAX_PROJECT_COUNT);
        }
        outermost
    }

    /// Returns `None` if the file is missing or unreadable.
    pub fn read_text(&self, directory: &str, name: &str) -> Option<String> {
        let path = self.paths.get(&join_path(directory, name))?;
        let result = alibi_input::read_text(self.root.join(path), MAX_FILE_BYTES);
        result.inspect_err(|error| self.add_warning(path, error)).ok()
    }

    pub fn read_toml(&self, directory: &str, name: &str) -> Option<toml::Value> {
        self.parse_document(directory, name, |text| {
            toml::from_str(text).map(toml::Value::Table).map_err(|error| error.message().to_owned())
        })
    }

    /// Accepts comments and trailing commas.
    pub fn read_json(&self, directory: &str, name: &str) -> Option<serde_json::Value> {
        self.parse_document(directory, name, |text| {
            jsonc_parser::parse_to_serde_value(text, &Default::default())
        })
    }

    pub fn parse_document<T, E: Display>(
        &self,
        directory: &str,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        let (text, path) = (self.read_text(directory, name)?, join_path(directory, name));
        if text.len() > MAX_DOCUMENT_BYTES {
            self.add_warning(&path, "the file is larger than 1MiB");
            return None;
        }
        parse(&text).inspect_err(|error| self.add_warning(&path, error)).ok()
    }

    fn add_warning(&self, path: &str, reason: impl Display) {
        self.warnings.borrow_mut().insert(format!("skipped {path}: {reason}"));
    }
}

fn is_project_location(directory: &str) -> bool {
    let mut components = directory.split('/');
    components.clone().count() <= MAX_PROJECT_DEPTH
        && components.all(|name| !name.starts_with('.') && !AUXILIARY_DIRECTORIES.contains(&name))
}
