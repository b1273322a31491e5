//! File access rules. Decisions and mounts are both derived from one access map.

use std::path::{Path, PathBuf};

use alibi_schemas::WORKSPACE;
use alibi_schemas::manifest::{AccessMode, Capability, EntrySource, EnvValue};

use crate::access_map::{AccessRule, resolve_path};
use crate::{Policy, PolicyDecision, snippet};

/// The sandbox's `PATH`, unless the manifest sets one.
pub const DEFAULT_PATH: &str = "/usr/local/bin:/bin:/usr/bin:/sbin:/usr/sbin";

/// A read-only mount does not prevent writes to these devices, which store no data.
const WRITABLE_DEVICES: [&str; 8] =
    ["null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts"];
/// The directories outside the root filesystem, which `sudo` does not make writable.
const SYSTEM_MOUNTS: [&str; 4] = ["/.alibi", "/dev", "/proc", "/sys"];
const MAX_FIX_TEXT_BYTES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileOperation {
    Read,
    /// Any change: content, mode, name, links, creation or removal.
    Write,
    Execute,
}

/// A sandbox path and its access mode, which applies to every descendant that a later mount does
/// not cover.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PolicyMount<'a> {
    pub path: &'a Path,
    pub writable: bool,
}

impl Policy {
    /// Returns the absolute path that [`check_file_access`](Self::check_file_access) evaluates for
    /// `path`.
    pub fn to_absolute_path(&self, path: &str) -> PathBuf {
        resolve_path(path, &self.user().home)
    }

    /// Evaluates `path` lexically, so the caller must resolve symbolic links first. It may be
    /// absolute, start with `~/`, or be relative to the workspace. Unix permissions apply in
    /// addition.
    pub fn check_file_access(&self, operation: FileOperation, path: &str) -> PolicyDecision<'_> {
        let path = resolve_path(path, &self.user().home);
        let access_rule = self.access_map.find_rule(&path);
        match operation {
            FileOperation::Read => PolicyDecision::allow(
                &access_rule.rule,
                access_rule.line,
                "the path is readable, subject to its Unix permissions",
            ),
            FileOperation::Write => self.check_write(&path, access_rule),
            FileOperation::Execute => self.check_execute(&path),
        }
    }

    /// Returns the mounts, starting with `/`, with each directory before its contents. A path with
    /// the same access as its parent is omitted, except for a writable one in the image.
    pub fn list_mounts(&self) -> Vec<PolicyMount<'_>> {
        let boundaries = self.access_map.by_path.iter().filter(|(path, access_rule)| {
            path.parent().is_some_and(|parent| {
                let parent_rule = self.access_map.find_rule(parent);
                parent_rule.writable != access_rule.writable
                    || access_rule.writable && self.access_map.is_image_rule(parent_rule)
            })
        });
        let root = PolicyMount { path: Path::new("/"), writable: self.access_map.image.writable };
        let by_path = boundaries
            .map(|(path, access_rule)| PolicyMount { path, writable: access_rule.writable });
        [root].into_iter().chain(by_path).collect()
    }

    /// Returns the candidate paths of the command's program, in search order, or `None` if any
    /// program may be executed.
    pub fn list_allowed_executables(&self) -> Option<Vec<PathBuf>> {
        if self.manifest.has_capability(Capability::Shell) {
            return None;
        }
        let search_path = match self.manifest.env.get("PATH") {
            Some(EnvValue::Literal(search_path)) => search_path,
            _ => DEFAULT_PATH,
        };
        let resolve_in_workspace = |path: PathBuf| {
            resolve_path(&Path::new(WORKSPACE).join(path).to_string_lossy(), &self.user().home)
        };
        Some(match self.manifest.command.first() {
            None => Vec::new(),
            Some(program) if program.contains('/') => vec![resolve_in_workspace(program.into())],
            Some(program) => search_path
                .split(':')
                .map(|directory| resolve_in_workspace(Path::new(directory).join(program)))
                .collect(),
        })
    }

    fn check_write<'a>(&self, path: &Path, access_rule: &'a AccessRule) -> PolicyDecision<'a> {
        let is_in_image = self.access_map.is_image_rule(access_rule);
        let is_system_mount =
            is_in_image && SYSTEM_MOUNTS.iter().any(|mount| path.starts_with(mount));
        if access_rule.writable && !is_system_mount {
            let reason = if is_in_image {
                "the path is writable with `sudo`"
            } else {
                "the path is on a writable mount"
            };
            return PolicyDecision::allow(&access_rule.rule, access_rule.line, reason);
        }
        if path
            .strip_prefix("/dev")
            .is_ok_and(|name| WRITABLE_DEVICES.iter().any(|device| name.starts_with(device)))
        {
            return PolicyDecision::allow(
                "devices",
                None,
                "the path is a device that stores no data",
            );
        }
        if is_system_mount {
            return PolicyDecision::deny("image", None, "the path is on a read-only mount");
        }
        let read_only = PolicyDecision::deny(
            &access_rule.rule,
            access_rule.line,
            "the path is on a read-only mount",
        );
        let Some(key) = &access_rule.entry else { return read_only };
        let capability_line = (!self.manifest.has_capability(Capability::Filesystem))
            .then(|| snippet::format_capabilities_with(&self.manifest, Capability::Filesystem));
        let content = match self.manifest.workspace.get(key) {
            Some(entry) if entry.access == AccessMode::Write => {
                let line = self.document.find_line(&["capabilities"]);
                let reason = "without `filesystem` the entire workspace is read-only";
                return PolicyDecision::deny("capabilities.filesystem", line, reason)
                    .with_fix(capability_line);
            }
            Some(entry) => &entry.content,
            None => &EntrySource::Dir,
        };
        let entry = match content {
            EntrySource::Text { text, .. } if text.len() > MAX_FIX_TEXT_BYTES => {
                format!("# in the entry {}:\naccess = \"write\"", snippet::format_string(key))
            }
            _ => format!("[workspace]\n{}", snippet::format_entry(key, content, AccessMode::Write)),
        };
        read_only.with_fix(Some(capability_line.map_or_default(|line| line + "\n") + &entry))
    }

    fn check_execute(&self, path: &Path) -> PolicyDecision<'static> {
        const SHELL_RULE: &str = "capabilities.shell";
        let line = self.document.find_line(&["capabilities"]);
        match self.list_allowed_executables() {
            None => PolicyDecision::allow(SHELL_RULE, line, "any program may be executed"),
            Some(programs) if programs.iter().any(|program| program == path) => {
                let line = self.document.find_line(&["command"]);
                PolicyDecision::allow(
                    "command",
                    line,
                    "the program is the declared command, which is started once",
                )
            }
            Some(_) => {
                PolicyDecision::deny(SHELL_RULE, line, "only the declared command may be executed")
                    .with_fix(Some(snippet::format_capabilities_with(
                        &self.manifest,
                        Capability::Shell,
                    )))
            }
        }
    }
}
