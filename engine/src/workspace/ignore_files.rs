//! Reads the host's ignore files, and captures those that the sandbox will not have.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use alibi_schemas::IgnoreFile;
use alibi_schemas::text::escape_bytes;

use crate::ignore_rules::{IgnoreRules, extract_patterns};

/// An ignore file that applies to a source directory, but is not copied with it.
#[derive(Clone, Debug, Hash)]
pub struct CapturedIgnoreFile {
    /// The directory to which the ignore file applies, relative to the source directory.
    directory: PathBuf,
    prefix: PathBuf,
    patterns: String,
    starts_repository: bool,
}

impl CapturedIgnoreFile {
    /// Builds the record for a source directory that is copied to `sandbox_path`.
    pub fn to_record(&self, sandbox_path: &Path) -> IgnoreFile {
        let directory: PathBuf = sandbox_path.join(&self.directory).components().collect();
        IgnoreFile {
            directory: escape_bytes(directory.as_os_str().as_encoded_bytes()),
            prefix: escape_bytes(self.prefix.as_os_str().as_encoded_bytes()),
            patterns: self.patterns.clone(),
            starts_repository: self.starts_repository,
        }
    }
}

/// The rules of each directory that a walk of `source` has entered. The walk may be parallel.
pub struct IgnoreTracker<'a> {
    source: &'a Path,
    state: Mutex<TrackerState>,
}

#[derive(Default)]
struct TrackerState {
    rules: HashMap<PathBuf, IgnoreRules>,
    captured_files: Vec<CapturedIgnoreFile>,
    nested_repositories: Vec<PathBuf>,
}

fn has_repository(directory: &Path) -> bool {
    directory.join(".git").exists()
}

/// Reads the patterns at `path`. Returns an empty string unless `path` resolves to a regular file.
fn read_patterns(path: &Path) -> String {
    /// git does not read a larger file either.
    const MAX_FILE_BYTES: u64 = 100 << 20;
    let content =
        path.is_file().then(|| alibi_input::read_file(path, MAX_FILE_BYTES).ok()).flatten();
    extract_patterns(&content.unwrap_or_default())
}

/// Reads the `.gitignore` in `directory`. As in git, a symbolic link is not followed.
fn read_gitignore(directory: &Path) -> String {
    let path = directory.join(".gitignore");
    let is_file = path.symlink_metadata().is_ok_and(|metadata| metadata.is_file());
    if is_file { read_patterns(&path) } else { String::new() }
}

/// Returns the global excludes, then `info/exclude` if `directory` is the root of a worktree.
fn read_excludes(directory: &Path) -> String {
    let repository = has_repository(directory).then(|| gix::open(directory).ok()).flatten();
    let configured_path = repository.as_ref().and_then(|repository| {
        let path = repository.config_snapshot().trusted_path("core.excludesFile").ok()??;
        Some(directory.join(path.as_path()))
    });
    let global = configured_path.or_else(ignore::gitignore::gitconfig_excludes_path);
    let git_directory = match &repository {
        Some(repository) => repository.common_dir().into(),
        None => directory.join(".git"),
    };
    let paths = global.into_iter().chain([git_directory.join("info/exclude")]);
    paths.map(|path| read_patterns(&path)).collect()
}

/// Returns the ignore files above `source`, lowest precedence first, each with the directory that
/// it is relative to. `None` outside a repository, or if they ignore `source` itself, which is then
/// treated as a separate project.
fn read_outer_files(source: &Path) -> Option<Vec<(&Path, String)>> {
    let worktree_root = source.ancestors().find(|directory| has_repository(directory))?;
    let mut files = vec![(worktree_root, read_excludes(worktree_root))];
    let mut rules = IgnoreRules::default();
    rules.add_patterns(worktree_root, Path::new(""), &files[0].1);
    let directories: Vec<_> =
        source.ancestors().take_while(|path| path.starts_with(worktree_root)).collect();
    for [child, parent] in directories.array_windows().rev() {
        let patterns = read_gitignore(parent);
        rules.add_patterns(parent, Path::new(""), &patterns);
        if rules.is_ignored(child, true) {
            return None;
        }
        files.push((parent, patterns));
    }
    Some(files)
}

impl<'a> IgnoreTracker<'a> {
    pub fn new(source: &'a Path) -> Self {
        let tracker = Self { source, state: Mutex::default() };
        let files =
            read_outer_files(source).unwrap_or_else(|| vec![(source, read_excludes(source))]);
        let mut rules = IgnoreRules::default();
        for (index, (base, patterns)) in files.into_iter().enumerate() {
            tracker.add_captured_file(
                &mut rules,
                source,
                source.trim_prefix(base),
                patterns,
                index == 0,
            );
        }
        tracker.add_gitignore(source, rules);
        tracker
    }

    fn lock_state(&self) -> MutexGuard<'_, TrackerState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get_parent_rules(&self, path: &Path) -> IgnoreRules {
        path.parent().map_or_default(|parent| self.get_rules(parent))
    }

    /// Returns the rules for the children of `directory`, which must have been entered.
    pub fn get_rules(&self, directory: &Path) -> IgnoreRules {
        self.lock_state().rules.get(directory).cloned().unwrap_or_default()
    }

    /// Returns whether `path` is ignored. Its parent directory must have been entered.
    pub fn is_ignored(&self, path: &Path, is_directory: bool) -> bool {
        !path.ends_with(".git") && self.get_parent_rules(path).is_ignored(path, is_directory)
    }

    /// Enters `directory`. Rules from outside a nested repository do not apply inside that
    /// repository.
    pub fn enter_directory(&self, directory: &Path) {
        let mut rules = self.get_parent_rules(directory);
        if has_repository(directory) {
            rules = IgnoreRules::default();
            self.add_captured_file(
                &mut rules,
                directory,
                Path::new(""),
                read_excludes(directory),
                true,
            );
            self.lock_state().nested_repositories.push(directory.trim_prefix(self.source).into());
        }
        self.add_gitignore(directory, rules);
    }

    fn add_gitignore(&self, directory: &Path, mut rules: IgnoreRules) {
        let patterns = read_gitignore(directory);
        if !patterns.is_empty() {
            rules.add_patterns(directory, Path::new(""), &patterns);
            // As in a virtual environment, whose `.gitignore` is `*`.
            if rules.is_ignored(&directory.join(".gitignore"), false) {
                self.capture_file(directory, Path::new(""), patterns, false);
            }
        }
        self.lock_state().rules.insert(directory.into(), rules);
    }

    fn add_captured_file(
        &self,
        rules: &mut IgnoreRules,
        directory: &Path,
        prefix: &Path,
        patterns: String,
        starts_repository: bool,
    ) {
        if !patterns.is_empty() {
            rules.add_patterns(directory, prefix, &patterns);
        }
        if starts_repository || !patterns.is_empty() {
            self.capture_file(directory, prefix, patterns, starts_repository);
        }
    }

    fn capture_file(
        &self,
        directory: &Path,
        prefix: &Path,
        patterns: String,
        starts_repository: bool,
    ) {
        let directory = directory.trim_prefix(self.source).into();
        let file =
            CapturedIgnoreFile { directory, prefix: prefix.into(), patterns, starts_repository };
        self.lock_state().captured_files.push(file);
    }

    /// Returns the captured files, and the nested repositories relative to the source directory.
    pub fn finish(self) -> (Vec<CapturedIgnoreFile>, Vec<PathBuf>) {
        let mut state = self.state.into_inner().unwrap_or_else(PoisonError::into_inner);
        // The sort is stable, so each directory's files stay in order of precedence.
        state.captured_files.sort_by(|left, right| left.directory.cmp(&right.directory));
        (state.captured_files, state.nested_repositories)
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::super::scan::{DirectoryScan, ScanFilter, is_in_git};
    use super::*;

    fn run_script(directory: &Path, script: &str) -> String {
        let output =
            Command::new("sh").args(["-ec", script]).current_dir(directory).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Returns the sorted paths of the files copied from `source`, one per line.
    fn list_copied_files(source: &Path) -> String {
        let scan = DirectoryScan::from_directory(source, ScanFilter::Project, Vec::new()).unwrap();
        let files =
            scan.entries.iter().filter(|entry| entry.metadata.is_file() && !is_in_git(&entry.path));
        let mut lines: Vec<_> = files.map(|entry| format!("{}\n", entry.path.display())).collect();
        lines.sort();
        lines.concat()
    }

    #[test]
    fn a_subdirectory_ignores_what_git_ignores() {
        let root = tempfile::tempdir().unwrap();
        run_script(
            root.path(),
            r"git init -q; mkdir -p .git/info a/b/c a/b/d; echo '*.x' >.git/info/exclude
            printf '/a/b/anchored\r\n*.{c,h}\nd/\n!kept.x\n' >.gitignore; echo 'b/c/*.y' >a/.gitignore
            cd a/b; printf '!*.z\n\\#*' >c/.gitignore; echo '*.z' >.gitignore
            for name in anchored 1.c '1.{c,h}' 1.x kept.x 1.y 1.z '#1'; do touch $name c/$name d/$name; done
            git add -f d/1.x",
        );
        let source = root.path().join("a/b");
        let expected = run_script(&source, "git ls-files -co --exclude-standard | LC_ALL=C sort");
        assert_eq!(list_copied_files(&source), expected);
    }

    #[test]
    fn ancestor_rules_stop_at_a_nested_repository_and_at_an_ignored_source() {
        let root = tempfile::tempdir().unwrap();
        run_script(
            root.path(),
            "git init -q; git init -q nested; mkdir scratch; printf '*.x\\nscratch\\n' >.gitignore
            touch a.x nested/a.x scratch/a.x",
        );
        assert_eq!(list_copied_files(root.path()), ".gitignore\nnested/a.x\n");
        assert_eq!(list_copied_files(&root.path().join("scratch")), "a.x\n");
    }
}
