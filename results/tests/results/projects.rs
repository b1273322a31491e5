//! Resolving `last` from different working directories.

use std::process::Command;

use alibi_results::find_last_run;

use crate::fixture::*;

#[test]
fn last_is_the_newest_run_of_the_nearest_project() {
    let mut fixture = ProjectFixture::new(&FileTree::new());
    let root = fixture.directory.canonicalize().unwrap();
    let script = "mkdir -p plain/sub repo/pkg/src repo/docs repo/nested idle
        git init -q repo && git init -q repo/nested && cd repo &&
        git -c user.name=t -c user.email=t@t.invalid commit -qm one --allow-empty && git worktree add -q linked";
    assert!(Command::new("sh").args(["-c", script]).current_dir(&root).status().unwrap().success());
    let mut record_run = |source: &str, changed_path: &str| {
        fixture.directory = root.join(source);
        Some(fixture.record_run(&FileTree::new(), &create_tree(&[(changed_path, "")])).id)
    };
    let plain_run = record_run("plain", "a");
    let package_run = record_run("repo/pkg", "a");
    let nested_run = record_run("repo", "nested/a");
    let root_run = record_run("repo", "a");
    for (directory, expected) in [
        ("plain", &plain_run),
        ("plain/sub", &plain_run),
        ("repo", &root_run),
        ("repo/docs", &root_run),
        ("repo/pkg/src", &package_run),
        ("repo/nested", &nested_run),
        ("repo/linked", &None),
        ("idle", &None),
        ("", &None),
    ] {
        let last_run = find_last_run(&fixture.store, &root.join(directory)).unwrap();
        assert_eq!(&last_run.map(|run| run.id), expected, "{directory}");
    }
    fixture.directory = root.join("repo/pkg");
    let newest_run = fixture.record_run(&FileTree::new(), &FileTree::new());
    assert_eq!(find_last_run(&fixture.store, &root.join("repo")).unwrap(), Some(newest_run));
}
