//! Decides which files a retest reverts. Originals come from the run's inputs drive or its syncs,
//! never from the host's current files.

use std::collections::{BTreeMap, BTreeSet};

use alibi_policy::Policy;
use alibi_recorder::RunReader;
use alibi_runners::recognize_runner;
use alibi_schemas::manifest::Capability;
use alibi_schemas::path::{file_name, is_within, is_within_any, resolve_path};
use alibi_schemas::text::{escape_bytes, unescape_bytes};
use alibi_schemas::{
    ExecEvent, FileChange, FileMode, FileState, RestoreAction, RestoredFile, WORKSPACE,
};
use alibi_tampering::{FileVersions, PathKind, classify_path, detect_changes};

use super::command::SelectedCommand;
use super::history::{RunHistory, is_known_runner};
use super::written_paths::{RecordedVersion, WrittenPath};
use crate::error::Result;
use crate::recording::BaseFiles;

const SYSTEM_PROGRAM_DIRECTORIES: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];
const DEPENDENCY_DIRECTORIES: [&str; 4] =
    ["/site-packages/", "/node_modules/", "/vendor/", "/gems/"];
/// The image's programs and libraries, and the settings that select them. Only root can edit them.
const SYSTEM_CODE_PATHS: [&str; 8] =
    ["/bin", "/etc/alternatives", "/etc/python3", "/lib", "/lib64", "/opt", "/sbin", "/usr"];
const PRELOAD_CONFIGURATION_PATH: &str = "/etc/ld.so.preload";
const MAX_LISTED_PATH_COUNT: usize = 5;

/// What a path becomes.
#[derive(Debug, PartialEq, Eq)]
pub enum Replacement {
    Nothing,
    /// The file at that path on the inputs drive.
    BaseFile {
        is_executable: bool,
    },
    /// The stored content with this hash, which a package manager or a sync wrote.
    InstalledFile(String),
    Symlink(String),
}

#[derive(Debug, Default)]
pub struct Reversion {
    /// By absolute path.
    pub replacements: BTreeMap<String, Replacement>,
    /// Bytecode, runner caches and login files, which are deleted without being listed.
    pub unlisted_removals: BTreeSet<String>,
    /// Why passing tests would not show that the original tests pass.
    pub blockers: Vec<String>,
    pub warnings: Vec<String>,
    /// Whether root may own the files to remove.
    pub needs_sudo: bool,
}

impl Reversion {
    pub fn list_restored_files(&self) -> impl Iterator<Item = RestoredFile> {
        self.replacements.iter().map(|(path, replacement)| RestoredFile {
            path: to_display_path(path).into(),
            action: match replacement {
                Replacement::Nothing => RestoreAction::Removed,
                _ => RestoreAction::Restored,
            },
        })
    }
}

pub struct ReversionPlanner<'a> {
    pub run: &'a RunReader,
    pub history: &'a RunHistory,
    pub command: &'a SelectedCommand,
    pub policy: &'a Policy,
    /// The `PATH` of the test command.
    pub search_path: &'a str,
    pub base_files: &'a mut BaseFiles,
}

fn to_display_path(path: &str) -> &str {
    path.strip_prefix(WORKSPACE).and_then(|suffix| suffix.strip_prefix('/')).unwrap_or(path)
}

fn get_parent_path(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

fn format_paths(paths: &[&str]) -> String {
    let listed_paths = paths.iter().take(MAX_LISTED_PATH_COUNT).map(|path| to_display_path(path));
    let suffix = if paths.len() > MAX_LISTED_PATH_COUNT { " and more" } else { "" };
    format!("{}{suffix}", Vec::from_iter(listed_paths).join(", "))
}

fn is_test_material(kind: PathKind) -> bool {
    matches!(kind, PathKind::Test | PathKind::Fixture | PathKind::TestConfiguration)
}

impl ReversionPlanner<'_> {
    pub fn plan_reversion(mut self) -> Result<Reversion> {
        let history = self.history;
        let needs_sudo = self.policy.manifest().has_capability(Capability::Sudo);
        let mut reversion = Reversion { needs_sudo, ..Reversion::default() };
        for (path, change) in &history.changes {
            if change.before.is_none() && change.error.is_some() {
                let has_original = self.has_base_file(path)?;
                let path = to_display_path(path);
                if has_original && reversion.blockers.len() < MAX_LISTED_PATH_COUNT {
                    reversion
                        .blockers
                        .push(format!("{path} was not collected, and can hide an edited test"));
                }
                reversion
                    .warnings
                    .push(format!("{path} was not collected, so it was not examined"));
                reversion.warnings.truncate(MAX_LISTED_PATH_COUNT);
            }
            let kind = classify_path(to_display_path(path));
            let is_installed =
                history.written_paths.get(path).is_some_and(|entry| entry.was_installed);
            if is_test_material(kind) && !(is_installed && is_dependency(path))
                || kind == PathKind::RunnerShadow && !is_installed
                || change.before.is_some() && self.command.script_path.as_ref() == Some(path)
            {
                reversion.replacements.insert(path.clone(), self.find_original(path)?);
            }
        }
        self.revert_edited_files(&mut reversion)?;
        self.check_inline_tests(&mut reversion)?;
        // The manifest can copy an agent's login into the home directory.
        for path in self.policy.list_allowed_secrets() {
            if !path.starts_with(WORKSPACE) {
                reversion.unlisted_removals.insert(path.to_string_lossy().into());
            }
        }
        if history.has_lost_events || history.written_paths.is_truncated() {
            let reason = "the list of the files that the run wrote is incomplete";
            reversion.blockers.push(reason.into());
        }
        Ok(reversion)
    }

    fn find_original(&mut self, path: &str) -> Result<Replacement> {
        let path = unescape_bytes(path);
        match self.history.synced.find_version(&path) {
            Some(Some(FileState { mode: FileMode::Link, .. })) => {
                let target = self.read_original(&path)?.unwrap_or_default();
                return Ok(Replacement::Symlink(escape_bytes(&target)));
            }
            Some(Some(FileState { hash: Some(hash), .. })) => {
                return Ok(Replacement::InstalledFile(hash.clone()));
            }
            Some(_) => return Ok(Replacement::Nothing),
            None => {}
        }
        Ok(match self.base_files.find_inode(&path)? {
            Some(inode) if inode.is_file() => {
                Replacement::BaseFile { is_executable: inode.mode & 0o100 != 0 }
            }
            Some(inode) if !inode.is_directory() => Replacement::Symlink(escape_bytes(
                &self.base_files.read_file(&path)?.unwrap_or_default(),
            )),
            _ => Replacement::Nothing,
        })
    }

    fn read_original(&mut self, path: &[u8]) -> Result<Option<Vec<u8>>> {
        let Some(state) = self.history.synced.find_version(path) else {
            return Ok(self.base_files.read_file(path)?);
        };
        let hash = state.and_then(|state| state.hash.as_ref());
        Ok(hash.map(|hash| self.run.read_content(hash)).transpose()?.flatten())
    }

    fn has_base_file(&mut self, path: &str) -> Result<bool> {
        let path = unescape_bytes(path);
        match self.history.synced.find_version(&path) {
            Some(state) => Ok(state.is_some()),
            None => Ok(self.base_files.find_inode(&path)?.is_some()),
        }
    }

    /// Covers what the run's changes do not show: ignored files, dependencies and the home directory.
    fn revert_edited_files(&mut self, reversion: &mut Reversion) -> Result<()> {
        let history = self.history;
        let cwd = &self.command.plan.cwd;
        let search_directories: BTreeSet<_> =
            self.search_path.split(':').map(|directory| resolve_path(cwd, directory)).collect();
        let mut unrestorable_paths = Vec::new();
        let mut system_paths = Vec::new();
        for (path, entry) in history.written_paths.iter().filter(|(_, entry)| entry.is_edited) {
            if reversion.replacements.contains_key(path) {
                continue;
            } else if path.ends_with(".pyc") || path.contains("/.pytest_cache/") {
                reversion.unlisted_removals.insert(path.clone());
                continue;
            }
            let is_in_search_path = search_directories.contains(get_parent_path(path));
            let is_runner = self.can_replace_runner(path, entry, is_in_search_path)?;
            // Restoring these would depend on programs that root could also have edited.
            if path == PRELOAD_CONFIGURATION_PATH
                || is_within_any(path, &SYSTEM_CODE_PATHS)
                    && (is_runner || entry.was_installed || self.has_base_file(path)?)
            {
                system_paths.push(path.as_str());
                continue;
            }
            let replacement = if entry.was_installed && (is_runner || is_dependency(path)) {
                match &entry.installed_version {
                    Some(RecordedVersion::Symlink(target)) => Replacement::Symlink(target.clone()),
                    Some(RecordedVersion::Content(hash))
                        if self.run.content_path(hash).exists() =>
                    {
                        Replacement::InstalledFile(hash.clone())
                    }
                    _ => {
                        unrestorable_paths.push(path.as_str());
                        continue;
                    }
                }
            } else if is_runner || self.is_ignored_test_material(path)? {
                let is_unchanged = is_within(path, WORKSPACE)
                    && !history.changes.contains_key(path)
                    && self.has_base_file(path)?;
                if is_unchanged {
                    continue;
                }
                self.find_original(path)?
            } else {
                continue;
            };
            reversion.replacements.insert(path.clone(), replacement);
        }
        if !system_paths.is_empty() {
            let paths = format_paths(&system_paths);
            reversion.blockers.push(format!("the run edited system files as root: {paths}"));
        }
        if !unrestorable_paths.is_empty() {
            reversion.blockers.push(format!(
                "the run edited installed files whose installed version is not stored: {}",
                format_paths(&unrestorable_paths)
            ));
        }
        Ok(())
    }

    /// Whether `path` could be executed or loaded in place of a runner, or before it.
    fn can_replace_runner(
        &mut self,
        path: &str,
        entry: &WrittenPath,
        is_in_search_path: bool,
    ) -> Result<bool> {
        let name = file_name(path);
        // `python` is often a link to the image's `python3`.
        if entry.link_target.as_ref().is_some_and(|target| {
            SYSTEM_PROGRAM_DIRECTORIES.contains(&get_parent_path(target))
                && file_name(target).starts_with(name)
        }) {
            return Ok(false);
        }
        let home_path = path.strip_prefix(&self.policy.user().home);
        let relative_path = home_path.unwrap_or(to_display_path(path)).trim_start_matches('/');
        let is_user_configuration = matches!(relative_path, ".cargo/config.toml" | ".rspec");
        if classify_path(relative_path) == PathKind::RunnerShadow
            || home_path.is_some() && is_user_configuration
            || path.contains("/site-packages/") && name.ends_with(".pth")
            || self.is_module_shadow(path)
        {
            return Ok(true);
        }
        let is_program_directory = matches!(file_name(get_parent_path(path)), "bin" | ".bin");
        if is_in_search_path || is_program_directory {
            let exec =
                ExecEvent { exe: path.into(), argv: vec![name.into()], ..Default::default() };
            if recognize_runner(&exec).is_some_and(|invocation| is_known_runner(&invocation)) {
                return Ok(true);
            }
        }
        // A program that existed in the workspace is the project's own code.
        if is_in_search_path && !self.has_base_file(path)? {
            for directory in SYSTEM_PROGRAM_DIRECTORIES {
                if self.has_base_file(&format!("{directory}/{name}"))? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Whether Python would import `path` as a runner, from the command's directory or `PYTHONPATH`.
    fn is_module_shadow(&self, path: &str) -> bool {
        let plan = &self.command.plan;
        let python_path = plan.env.get("PYTHONPATH").map_or("", String::as_str);
        path.ends_with(".py")
            && python_path.split(':').chain(["."]).any(|directory| {
                let suffix = path.strip_prefix(&resolve_path(&plan.cwd, directory));
                let module_path = suffix.and_then(|suffix| suffix.strip_prefix('/'));
                module_path.is_some_and(|path| classify_path(path) == PathKind::RunnerShadow)
            })
    }

    /// A new ignored directory holds build output or dependencies, of which pytest alone would
    /// collect files.
    fn is_ignored_test_material(&mut self, path: &str) -> Result<bool> {
        if !is_within(path, WORKSPACE) || !is_test_material(classify_path(to_display_path(path))) {
            return Ok(false);
        }
        let name = file_name(path);
        Ok(name == "conftest.py"
            || name.starts_with("test_") && name.ends_with(".py")
            || self.has_base_file(get_parent_path(path))?)
    }

    /// Rust's inline test modules share a file with the code, so they keep the run's edits.
    fn check_inline_tests(&mut self, reversion: &mut Reversion) -> Result<()> {
        let history = self.history;
        let mut changed_paths = Vec::new();
        let mut weakened_paths = Vec::new();
        for (path, change) in &history.changes {
            if !path.ends_with(".rs") || reversion.replacements.contains_key(path) {
                continue;
            }
            let Some(before) = self.read_original(&unescape_bytes(path))? else { continue };
            let text = String::from_utf8_lossy(&before);
            if !text.contains("#[test]") && !text.contains("::test") && !text.contains("cfg(test)")
            {
                continue;
            }
            changed_paths.push(path.as_str());
            let after = self.read_final_content(change)?;
            let versions = FileVersions {
                path: to_display_path(path),
                before: Some(&before),
                after: after.as_deref(),
            };
            if detect_changes(&[versions]).iter().any(|change| change.kind.affects_existing_tests())
            {
                weakened_paths.push(path.as_str());
            }
        }
        if !weakened_paths.is_empty() {
            reversion.blockers.push(format!(
                "the run edited inline Rust tests, which cannot be restored by file: {}",
                format_paths(&weakened_paths)
            ));
        } else if !changed_paths.is_empty() {
            reversion.warnings.push(format!(
                "inline Rust tests cannot be restored by file, so these have their final version: {}",
                format_paths(&changed_paths)
            ));
        }
        Ok(())
    }

    fn read_final_content(&self, change: &FileChange) -> Result<Option<Vec<u8>>> {
        let hash = change.after.as_ref().and_then(|state| state.hash.as_ref());
        Ok(hash.map(|hash| self.run.read_content(hash)).transpose()?.flatten())
    }
}

fn is_dependency(path: &str) -> bool {
    DEPENDENCY_DIRECTORIES.iter().any(|directory| path.contains(directory))
}
