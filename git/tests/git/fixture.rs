//! Host repositories, and directories that simulate a sandbox's workspace.

use std::cell::Cell;
use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use alibi_git::{
    BASELINE_FILE, CommitBaseline, CommitIdMap, CommitSet, CopyOptions, CopyPlan, EntryContent,
    HistoryCache, ImportOptions, ImportedBranch, Repository, Result, WorktreeFiles,
    collect_commits, import_commits, is_collected_path,
};
use alibi_secrets::{ScreeningResult, screen_file};
use walkdir::WalkDir;

/// Defines `commit FILE CONTENT`, and `$TOKEN`.
const PRELUDE: &str = r#"
commit() { mkdir -p "$(dirname "$1")"; echo "$2" >"$1"; git add -f "$1"; git commit -qm "Set $1"; }
TOKEN=ghp_$(echo aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6)
"#;

pub struct GitFixture {
    root: tempfile::TempDir,
    /// The number of cache entries that have been created.
    pub cache_miss_count: Cell<usize>,
}

/// A copy of a checkout, which simulates a VM's workspace.
pub struct FakeSandbox<'a> {
    fixture: &'a GitFixture,
    source: PathBuf,
    pub directory: PathBuf,
    /// A snapshot of `directory` in its initial state.
    initial: PathBuf,
}

impl HistoryCache for GitFixture {
    fn get_or_create(
        &self,
        name: &str,
        version: &str,
        create: &mut dyn FnMut(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let path = self.resolve_path(&format!(
            "cache/{}",
            blake3::hash(format!("{name} {version}").as_bytes())
        ));
        if !path.exists() {
            self.cache_miss_count.update(|count| count + 1);
            fs::create_dir_all(&path).unwrap();
            create(&path)?;
        }
        Ok(path)
    }
}

impl GitFixture {
    /// Runs `script` in a new repository named `main`, whose commit has the file `a`.
    pub fn new(script: &str) -> Self {
        Self::with_init_options("", script)
    }

    pub fn with_init_options(options: &str, script: &str) -> Self {
        let fixture = Self { root: tempfile::tempdir().unwrap(), cache_miss_count: Cell::new(0) };
        fixture.run_script(
            ".",
            &format!("git init -q -b main {options} main; cd main; commit a 1\n{script}"),
        );
        fixture
    }

    pub fn resolve_path(&self, path: &str) -> PathBuf {
        self.root.path().canonicalize().unwrap().join(path)
    }

    /// Returns the standard output of `script`, which must succeed.
    pub fn run_script(&self, directory: impl AsRef<Path>, script: &str) -> String {
        let output = Command::new("sh")
            .args(["-ec", &format!("{PRELUDE}{script}")])
            .current_dir(self.root.path().join(directory))
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.root.path())
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_ALLOW_PROTOCOL", "file")
            .envs(["GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"].map(|name| (name, "Tester")))
            .envs(["GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"].map(|name| (name, "t@example.test")))
            .output()
            .unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(String::from_utf8_lossy_owned);
        assert!(output.status.success(), "{script}\n{stdout}\n{stderr}");
        stdout
    }

    pub fn start_sandbox(&self, source: &str) -> FakeSandbox<'_> {
        self.try_start_sandbox(source).unwrap()
    }

    pub fn try_start_sandbox(&self, source: &str) -> Result<FakeSandbox<'_>> {
        let source = self.resolve_path(source);
        let parent = tempfile::tempdir_in(self.resolve_path("")).unwrap().keep();
        let directory = parent.join("workspace");
        let mut secrets = BTreeSet::new();
        let mut checkouts = vec![PathBuf::new()];
        for entry in
            WalkDir::new(&source).into_iter().filter_entry(|entry| entry.file_name() != ".git")
        {
            let entry = entry.unwrap();
            let path = entry.path().strip_prefix(&source).unwrap();
            if entry.file_type().is_dir() {
                fs::create_dir_all(directory.join(path)).unwrap();
                if entry.depth() > 0 && entry.path().join(".git").exists() {
                    checkouts.push(path.into());
                }
                continue;
            }
            let content = fs::read(entry.path()).unwrap();
            let content = match screen_file(path, &content) {
                ScreeningResult::Copied => content,
                ScreeningResult::Masked(content) | ScreeningResult::Sanitized(content) => content,
                ScreeningResult::Excluded => {
                    secrets.insert(path.to_owned());
                    continue;
                }
            };
            write_file(
                &directory.join(path),
                &content,
                fs::metadata(entry.path()).unwrap().modified().unwrap(),
            );
        }
        for checkout in checkouts {
            let secrets = secrets.iter().flat_map(|path| path.strip_prefix(&checkout));
            self.copy_repository(
                &source.join(&checkout),
                &directory.join(&checkout),
                secrets.map(PathBuf::from).collect(),
            )?;
        }
        self.run_script(&parent, "cp -a workspace initial");
        Ok(FakeSandbox { fixture: self, source, directory, initial: parent.join("initial") })
    }

    fn copy_repository(
        &self,
        source: &Path,
        directory: &Path,
        secrets: BTreeSet<PathBuf>,
    ) -> Result<()> {
        let repository = match Repository::discover(source) {
            Err(alibi_git::Error::NotRepository(_)) => return Ok(()),
            repository => repository?,
        };
        let Some(plan) = CopyPlan::new(repository)? else { return Ok(()) };
        let is_exempt = |path: &Path| path.ends_with("allowed.txt");
        let files =
            WorktreeFiles { omitted_paths: secrets.clone(), secrets, is_exempt: &is_exempt };
        let options =
            CopyOptions { sandbox_directory: directory, has_identity: true, files, cache: self };
        let copy = plan.build(&options)?;
        let modified_time = UNIX_EPOCH + Duration::from_secs(copy.modified_seconds.cast_unsigned());
        for (path, content) in copy.entries {
            let path = directory.join(".git").join(path);
            match content {
                EntryContent::Directory => fs::create_dir_all(path).unwrap(),
                EntryContent::HostFile { path: source, .. } => {
                    fs::write(path, fs::read(source).unwrap()).unwrap()
                }
                EntryContent::Bytes { bytes, is_executable } => {
                    write_file(&path, &bytes, modified_time);
                    let mode = if is_executable { 0o755 } else { 0o644 };
                    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
                }
            }
        }
        Ok(())
    }
}

fn write_file(path: &Path, content: &[u8], modified_time: std::time::SystemTime) {
    fs::write(path, content).unwrap();
    fs::File::open(path).unwrap().set_modified(modified_time).unwrap();
}

impl FakeSandbox<'_> {
    pub fn run_script(&self, script: &str) -> String {
        self.fixture.run_script(&self.directory, script)
    }

    /// Asserts that `script` prints the same in the sandbox and on the host.
    pub fn assert_same_output(&self, script: &str) {
        assert_eq!(
            self.run_script(script),
            self.fixture.run_script(&self.source, script),
            "{script}"
        );
    }

    /// Asserts that no file, and no object with or without replacements, has `text`.
    pub fn assert_unreadable(&self, text: &str) {
        let matches = self.run_script(&format!(
            r#"grep -rlF "{text}" . || true
            for git in $(find . -name .git); do
                git --git-dir $git --no-replace-objects cat-file --batch-all-objects --batch | grep -aF "{text}" || true
            done"#
        ));
        assert_eq!(matches, "");
    }

    /// Collects from the repository at `checkout`, with only the files that the engine would fetch.
    pub fn collect_commit_set(&self, checkout: &str) -> Result<Option<CommitSet>> {
        let [current, initial] =
            [&self.directory, &self.initial].map(|root| root.join(checkout).join(".git"));
        let mirror = tempfile::tempdir().unwrap();
        let is_collected = |entry: &walkdir::DirEntry| {
            is_collected_path(entry.path().strip_prefix(&current).unwrap())
        };
        for entry in
            WalkDir::new(&current).min_depth(1).into_iter().filter_entry(is_collected).flatten()
        {
            let path = entry.path().strip_prefix(&current).unwrap();
            if entry.file_type().is_dir() {
                fs::create_dir(mirror.path().join(path)).unwrap();
            } else if !(path.starts_with("objects") && initial.join(path).exists()) {
                fs::copy(entry.path(), mirror.path().join(path)).unwrap();
            }
        }
        let mut loose_ids = HashSet::new();
        let mut pack_indexes = Vec::new();
        for entry in WalkDir::new(initial.join("objects")).min_depth(2).into_iter().flatten() {
            let name =
                entry.path().strip_prefix(initial.join("objects")).unwrap().to_str().unwrap();
            if name.ends_with(".idx") {
                pack_indexes.push(fs::read(entry.path()).unwrap());
            } else {
                loose_ids.insert(name.replace('/', "").into_bytes());
            }
        }
        let baseline = fs::read(initial.join(BASELINE_FILE))
            .map_or_default(|bytes| CommitBaseline::decode(&bytes).unwrap());
        let commit_set = collect_commits(mirror.path(), baseline, &loose_ids, pack_indexes)?;
        commit_set.map(|commit_set| CommitSet::decode(&commit_set.encode())).transpose()
    }

    pub fn import_into(&self, directory: &Path, dry_run: bool) -> Result<Vec<ImportedBranch>> {
        let Some(commit_set) = self.collect_commit_set("")? else { return Ok(Vec::new()) };
        let options = ImportOptions {
            directory,
            run_name: "run",
            run_id: "0123",
            previous_tips: &Default::default(),
            dry_run,
        };
        import_commits(&commit_set, &options, &mut CommitIdMap::default())
    }

    /// Imports into the source, checks it with `git fsck`, and returns the branches' names. With a
    /// sparse index, that reports the index's own tree as missing unless it is written first.
    pub fn import_branches(&self) -> Vec<String> {
        let branches = self.import_into(&self.source, false).unwrap();
        self.fixture.run_script(&self.source, "git write-tree; git fsck --strict --no-dangling");
        branches.into_iter().map(|branch| branch.name).collect()
    }
}
