//! Collects commits from a sandbox's git directory in which one file is fuzzer input.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use alibi_git::{CommitBaseline, CommitSet, collect_commits};
use tempfile::TempDir;

/// Creates packed and loose objects and refs, and a reflog. Objects are stored without compression,
/// so that more mutations reach their parsers.
const SETUP_SCRIPT: &str = "set -e; git init -q -b main .; git config core.compression 0
    git config user.name fuzz; git config user.email fuzz@example.test
    for count in 100 101; do seq $count >file; git add file; git commit -qm $count; done
    git gc -q; git commit -q --allow-empty -m loose; git branch other
    find .git/HEAD .git/logs/HEAD .git/packed-refs .git/refs .git/objects -type f | sort";

/// The path and the content of a file that an input can replace.
type RepositoryFile = (PathBuf, Vec<u8>);

static REPOSITORY: LazyLock<(TempDir, Vec<RepositoryFile>)> = LazyLock::new(|| {
    let directory = TempDir::new().unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", SETUP_SCRIPT]).env("GIT_CONFIG_GLOBAL", "/dev/null");
    let output = command.current_dir(&directory).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let listing = String::from_utf8(output.stdout).unwrap();
    let paths = listing.lines().map(|name| directory.path().join(name));
    let files = paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect();
    (directory, files)
});

/// The first byte of an input selects the file.
pub fn build_file_seeds() -> Vec<Vec<u8>> {
    let files = REPOSITORY.1.iter().enumerate();
    files.map(|(index, (_, content))| [&[index as u8], &content[..]].concat()).collect()
}

pub fn collect_with_file(bytes: &[u8]) {
    let Some((index, content)) = bytes.split_first() else { return };
    let (path, original_content) = &REPOSITORY.1[usize::from(*index) % REPOSITORY.1.len()];
    // Git's objects are read-only.
    let replace_file = |content| fs::remove_file(path).and_then(|()| fs::write(path, content));
    replace_file(content).unwrap();
    let _ = collect_repository();
    replace_file(original_content).unwrap();
}

fn collect_repository() -> alibi_git::Result<Option<CommitSet>> {
    let git_directory = REPOSITORY.0.path().join(".git");
    collect_commits(&git_directory, CommitBaseline::default(), &HashSet::new(), Vec::new())
}

pub fn build_commit_set_seeds() -> Vec<Vec<u8>> {
    vec![collect_repository().unwrap().unwrap().encode()]
}

/// A bundle has these bytes.
pub fn decode_commit_set(bytes: &[u8]) {
    let _ = CommitBaseline::decode(bytes);
    if let Ok(commits) = CommitSet::decode(bytes) {
        commits.list_commits().for_each(drop);
        commits.list_blobs().for_each(drop);
    }
}
