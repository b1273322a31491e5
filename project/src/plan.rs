//! What a project needs in its sandbox.

use std::collections::{BTreeMap, BTreeSet};

use alibi_schemas::manifest::Registry;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProjectPlan {
    /// Each detected project, such as `Python (uv.lock)`.
    pub descriptions: Vec<String>,
    /// What could not be read or followed.
    pub warnings: Vec<String>,
    /// The version of each conda-forge package.
    pub toolchain: BTreeMap<&'static str, String>,
    pub registries: BTreeSet<Registry>,
    /// The packages that the image needs besides the common ones.
    pub debian_packages: BTreeSet<&'static str>,
    /// Test fixtures that would otherwise be excluded as credential files.
    pub allowed_secrets: Vec<String>,
    /// The keys of `[dependencies]`.
    pub files: Vec<String>,
    pub commands: Vec<String>,
    pub outputs: Vec<String>,
    pub path: Vec<String>,
}

impl ProjectPlan {
    pub fn is_empty(&self) -> bool {
        self.toolchain.is_empty()
    }

    /// The first version that is requested for `package` applies.
    pub(crate) fn add_tool(&mut self, package: &'static str, version: impl Into<String>) {
        self.toolchain.entry(package).or_insert_with(|| version.into());
    }

    pub(crate) fn add_files(&mut self, paths: impl IntoIterator<Item = String>) {
        extend_unique(&mut self.files, paths);
    }

    pub(crate) fn add_outputs(&mut self, paths: impl IntoIterator<Item = String>) {
        extend_unique(&mut self.outputs, paths);
    }

    /// Adds `command` to run in `directory`, which needs no shell quoting.
    pub(crate) fn add_command(&mut self, directory: &str, command: &str) {
        let command = match directory {
            "" => command.into(),
            _ => format!("(cd {directory}; {command})"),
        };
        extend_unique(&mut self.commands, [command]);
    }
}

fn extend_unique(list: &mut Vec<String>, items: impl IntoIterator<Item = String>) {
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}
