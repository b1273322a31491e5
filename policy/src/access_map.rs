//! Maps each sandbox path to the rule that determines whether it is writable.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use alibi_schemas::WORKSPACE;
use alibi_schemas::manifest::{AccessMode, Capability, Manifest};

use crate::document::ManifestDocument;

const TEMPORARY_DIRECTORIES: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

#[derive(Clone, Debug)]
pub(crate) struct AccessRule {
    pub rule: String,
    pub line: Option<usize>,
    pub writable: bool,
    /// The key of the workspace entry that defines this rule, or that could be added to change it.
    pub entry: Option<String>,
}

/// Access rules by path. Paths are ordered by component, so a directory precedes its contents.
#[derive(Clone, Debug)]
pub(crate) struct AccessMap {
    pub image: AccessRule,
    pub by_path: BTreeMap<PathBuf, AccessRule>,
}

impl AccessMap {
    pub fn new(manifest: &Manifest, document: &ManifestDocument, home: &str) -> Self {
        let named_rule = |rule: &str, writable| AccessRule {
            rule: rule.into(),
            line: document.find_line(&[rule]),
            writable,
            entry: None,
        };
        let mut by_path = BTreeMap::new();
        by_path
            .extend(TEMPORARY_DIRECTORIES.map(|path| (path.into(), named_rule("temporary", true))));
        by_path.insert(home.into(), named_rule("home", true));
        let empty_workspace =
            AccessRule { entry: Some(".".into()), ..named_rule("workspace", false) };
        by_path.insert(WORKSPACE.into(), empty_workspace);
        for (key, entry) in &manifest.workspace {
            let access_rule = AccessRule {
                rule: if key == "." { "workspace".into() } else { format!("workspace.{key}") },
                line: document.find_line(&["workspace", key]),
                writable: entry.access == AccessMode::Write
                    && manifest.has_capability(Capability::Filesystem),
                entry: Some(key.clone()),
            };
            by_path.insert(resolve_path(key, home), access_rule);
        }
        if let Some(skills) = &manifest.skills {
            by_path.insert(
                skills.path.resolve_in(home, WORKSPACE).into(),
                named_rule("skills", false),
            );
        }
        if let Some(memory) = &manifest.memory {
            by_path
                .insert(memory.path.resolve_in(home, WORKSPACE).into(), named_rule("memory", true));
        }
        let image = if manifest.has_capability(Capability::Sudo) {
            let line = document.find_line(&["capabilities"]);
            AccessRule { line, ..named_rule("capabilities.sudo", true) }
        } else {
            named_rule("image", false)
        };
        Self { image, by_path }
    }

    /// Returns whether `access_rule` is the default, which covers every path without its own rule.
    pub fn is_image_rule(&self, access_rule: &AccessRule) -> bool {
        std::ptr::eq(access_rule, &self.image)
    }

    /// Returns the rule of the closest ancestor of `path` that has one.
    pub fn find_rule(&self, path: &Path) -> &AccessRule {
        path.ancestors().find_map(|ancestor| self.by_path.get(ancestor)).unwrap_or(&self.image)
    }
}

/// Resolves `path` against `home` or the workspace. `..` is resolved lexically.
pub(crate) fn resolve_path(path: &str, home: &str) -> PathBuf {
    let (start, rest) = match path.split_once('/').unwrap_or((path, "")) {
        ("~", rest) => (home, rest),
        _ if path.starts_with('/') => ("/", path),
        _ => (WORKSPACE, path),
    };
    let mut absolute = PathBuf::from(start);
    for name in rest.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(absolute.pop()),
            name => absolute.push(name),
        }
    }
    absolute
}
