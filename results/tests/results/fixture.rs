//! A store and a project directory, with helpers that record a run which turns one tree into
//! another.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use alibi_recorder::{NewEvent, RunDirectory, RunStore, RunWriter};
use alibi_results::{ApplyOptions, ApplyReport, ChangeSet, Result, apply_run};
use alibi_schemas::{
    EndCause, EventKind, EventSource, FileChange, FileEvent, FileMode, FileOp, FileState,
    OmittedPath, RunEnd, RunPlan, text,
};
use tempfile::TempDir;

pub type FileTree = BTreeMap<Vec<u8>, (FileMode, Vec<u8>)>;

/// Names use the suffixes of `ls -F`: `*` marks an executable, and `@` a symbolic link.
pub fn create_tree(files: &[(&str, &str)]) -> FileTree {
    let files = files.iter().map(|(name, content)| {
        let mode = match name.chars().last() {
            Some('*') => FileMode::Executable,
            Some('@') => FileMode::Link,
            _ => FileMode::File,
        };
        (name.trim_end_matches(['*', '@']).into(), (mode, content.as_bytes().into()))
    });
    files.collect()
}

pub fn write_tree(directory: &Path, tree: &FileTree) {
    fs::create_dir_all(directory).unwrap();
    for (name, (mode, content)) in tree {
        let path = directory.join(OsStr::from_bytes(name));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if *mode == FileMode::Link {
            symlink(OsStr::from_bytes(content), path).unwrap();
        } else {
            fs::write(&path, content).unwrap();
            chmod(&path, if *mode == FileMode::File { 0o644 } else { 0o755 });
        }
    }
}

pub fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// Panics on an empty subdirectory, which a `FileTree` cannot represent.
pub fn read_tree(directory: &Path) -> FileTree {
    let mut tree = FileTree::new();
    for entry in walkdir::WalkDir::new(directory).min_depth(1) {
        let entry = entry.unwrap();
        let path = entry.path();
        let metadata = fs::symlink_metadata(path).unwrap();
        let file = if metadata.is_dir() {
            assert!(fs::read_dir(path).unwrap().next().is_some(), "{path:?} is empty");
            continue;
        } else if metadata.is_symlink() {
            (FileMode::Link, fs::read_link(path).unwrap().as_os_str().as_bytes().into())
        } else {
            let is_non_executable = metadata.permissions().mode() & 0o100 == 0;
            (
                if is_non_executable { FileMode::File } else { FileMode::Executable },
                fs::read(path).unwrap(),
            )
        };
        tree.insert(path.strip_prefix(directory).unwrap().as_os_str().as_bytes().into(), file);
    }
    tree
}

pub fn record_event(writer: &mut RunWriter, kind: EventKind) {
    writer.append(&NewEvent::now(EventSource::Guest, kind)).unwrap();
}

pub fn record_version(writer: &mut RunWriter, op: FileOp, path: &str, content: Option<&str>) {
    let hash = content.map(|content| writer.store_content(content.as_bytes()).unwrap());
    record_event(writer, EventKind::File(FileEvent { hash, ..FileEvent::new(op, path.into()) }));
}

pub fn record_change(writer: &mut RunWriter, name: &[u8], [before, after]: [Option<FileState>; 2]) {
    let target = text::escape_bytes(name);
    let change = FileChange {
        path: format!("/workspace/{target}"),
        target,
        before,
        after,
        error: None,
        is_inherited: false,
    };
    record_event(writer, EventKind::Change(change.into()));
}

pub fn record_changes(writer: &mut RunWriter, before: &FileTree, after: &FileTree) {
    let names: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    for name in names.into_iter().filter(|name| before.get(*name) != after.get(*name)) {
        let states = [before, after].map(|tree| {
            let (mode, content) = tree.get(name)?;
            Some(FileState { mode: *mode, hash: Some(writer.store_content(content).unwrap()) })
        });
        record_change(writer, name, states);
    }
}

pub struct ProjectFixture {
    pub root: TempDir,
    pub store: RunStore,
    /// The run's source directory.
    pub directory: PathBuf,
    pub omitted_paths: Vec<OmittedPath>,
}

impl ProjectFixture {
    pub fn new(host_files: &FileTree) -> Self {
        let root = tempfile::tempdir().unwrap();
        let store = RunStore::new(root.path().join("home"));
        let directory = root.path().join("project");
        write_tree(&directory, host_files);
        Self { root, store, directory, omitted_paths: Vec::new() }
    }

    pub fn start_run(&self) -> RunWriter {
        let mut plan = RunPlan { id: RunStore::generate_id().unwrap(), ..RunPlan::default() };
        plan.workspace.source = text::escape_path(&self.directory);
        plan.workspace.omitted = self.omitted_paths.clone();
        self.store.create_run(plan, None).unwrap()
    }

    pub fn find_last_run(&self) -> RunDirectory {
        self.store.find_run("last").unwrap()
    }

    pub fn record_run_with(&self, record_events: impl FnOnce(&mut RunWriter)) -> RunDirectory {
        let mut writer = self.start_run();
        record_events(&mut writer);
        writer
            .finish(RunEnd { has_results: true, ..RunEnd::new(EndCause::Finished, None, None) })
            .unwrap();
        self.find_last_run()
    }

    pub fn record_run(&self, before: &FileTree, after: &FileTree) -> RunDirectory {
        self.record_run_with(|writer| record_changes(writer, before, after))
    }

    pub fn apply_with_options(&self, options: ApplyOptions) -> Result<ApplyReport> {
        let trusted = self.store.keys().list_trusted_signers().unwrap();
        apply_run(&self.find_last_run(), &ApplyOptions { trusted_signers: &trusted, ..options })
    }

    pub fn apply_last_run(&self) -> Result<ApplyReport> {
        self.apply_with_options(ApplyOptions::default())
    }

    pub fn format_patch(&self) -> Result<Vec<u8>> {
        let mut patch = Vec::new();
        ChangeSet::read(&self.find_last_run().open()?, &[])?.write_patch(&mut patch).map(|()| patch)
    }

    /// Runs `git apply` on the last run's patch. The error is git's standard error.
    pub fn run_git_apply(&self, directory: &Path, flags: &[&str]) -> Result<(), String> {
        let patch = self.root.path().join("patch");
        fs::write(&patch, self.format_patch().unwrap()).unwrap();
        let output = Command::new("git")
            .current_dir(directory)
            .env("GIT_CEILING_DIRECTORIES", self.root.path())
            .envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1")])
            .args(["apply", "--allow-empty", "--whitespace=nowarn"])
            .args(flags)
            .arg(patch)
            .output()
            .unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        if output.status.success() { Ok(()) } else { Err(stderr) }
    }
}
