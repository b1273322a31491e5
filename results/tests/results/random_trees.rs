//! For seeded pairs of trees, `git apply` and `apply` must each turn the first into the second.

use alibi_schemas::FileMode;
use fastrand::Rng;

use crate::fixture::{FileTree, ProjectFixture, read_tree, write_tree};

/// The list is short, so that files and directories often replace each other.
#[rustfmt::skip]
const NAMES: &[&[u8]] = &[
    b"a", b"b", b"c", b"a.b", b"with space", b" edge ", b"q\"uo\\te", b"tab\there", b"new\nline",
    b"caf\xe9", "日本\u{fffd}".as_bytes(), b"-dash", b"\x1b[2J",
];
#[rustfmt::skip]
const LINES: &[&[u8]] = &[
    b"one\n", b"two\n", b"\n", b"crlf\r\n", b"lone\rreturn\n", b"-- a/x\n", b"@@ -1 +1 @@\n",
    b"diff --git a/x b/x\n", b"\\ No newline at end of file\n", b"latin \xe9\n", b"space \n",
];

fn generate_path(rng: &mut Rng) -> Vec<u8> {
    let name_count = if rng.bool() { 3 } else { NAMES.len() };
    Vec::from_iter((0..rng.usize(1..4)).map(|_| NAMES[rng.usize(..name_count)])).join(&b'/')
}

/// The target never exists. `git apply` follows a link that a directory replaces, and rejects even
/// its own patch if that leads to a loop or another link.
fn generate_link_target(rng: &mut Rng) -> Vec<u8> {
    [b"to ", &generate_path(rng)[..]].concat()
}

fn generate_line(rng: &mut Rng) -> Vec<u8> {
    if rng.bool() {
        LINES[rng.usize(..LINES.len())].into()
    } else {
        format!("{}\n", rng.u8(..)).into()
    }
}

fn generate_file(rng: &mut Rng) -> (FileMode, Vec<u8>) {
    let mode = if rng.u8(..4) == 0 { FileMode::Executable } else { FileMode::File };
    match rng.u8(..8) {
        0 => (FileMode::Link, generate_link_target(rng)),
        1 => (mode, Vec::new()),
        2 => (mode, (0..rng.usize(..400)).map(|_| rng.u8(..)).chain([0]).collect()),
        _ => {
            let content = (0..rng.usize(..60)).flat_map(|_| generate_line(rng)).collect();
            edit_file(rng, (mode, content))
        }
    }
}

fn edit_file(rng: &mut Rng, (mode, content): (FileMode, Vec<u8>)) -> (FileMode, Vec<u8>) {
    if mode == FileMode::Link {
        return (mode, generate_link_target(rng));
    }
    let mut lines: Vec<Vec<u8>> =
        content.split_inclusive(|byte| *byte == b'\n').map(Into::into).collect();
    for _ in 0..rng.usize(..5) {
        let start = rng.usize(..=lines.len());
        let end = lines.len().min(start + rng.usize(..3));
        lines.splice(start..end, Vec::from_iter((0..rng.usize(..3)).map(|_| generate_line(rng))));
    }
    let mut content = lines.concat();
    if rng.u8(..4) == 0 {
        content.pop();
    }
    (if rng.u8(..5) == 0 { FileMode::Executable } else { mode }, content)
}

/// Inserts `file` at `path`, and removes any ancestor or descendant that conflicts with it.
fn insert_file(tree: &mut FileTree, path: Vec<u8>, file: (FileMode, Vec<u8>)) {
    let is_below = |inner: &[u8], outer: &[u8]| inner.starts_with(&[outer, b"/"].concat());
    tree.retain(|other, _| !is_below(other, &path) && !is_below(&path, other));
    tree.insert(path, file);
}

fn generate_tree_pair(rng: &mut Rng) -> (FileTree, FileTree) {
    let mut before = FileTree::new();
    let mut after = FileTree::new();
    for _ in 0..rng.usize(..25) {
        insert_file(&mut before, generate_path(rng), generate_file(rng));
    }
    for (name, original) in before.clone() {
        match rng.u8(..8) {
            0 => {}
            1 => insert_file(&mut after, name, original),
            2 => insert_file(&mut after, name, generate_file(rng)),
            3 => insert_file(&mut after, generate_path(rng), original),
            4 => insert_file(&mut after, generate_path(rng), edit_file(rng, original)),
            _ => insert_file(&mut after, name, edit_file(rng, original)),
        }
    }
    for _ in 0..rng.usize(..5) {
        insert_file(&mut after, generate_path(rng), generate_file(rng));
    }
    (before, after)
}

#[test]
fn git_and_apply_both_turn_the_first_tree_into_the_second() {
    for seed in 0..100 {
        let (before, after) = generate_tree_pair(&mut Rng::with_seed(seed));
        let fixture = ProjectFixture::new(&before);
        fixture.record_run(&before, &after);

        let git_directory = fixture.root.path().join("for-git");
        write_tree(&git_directory, &before);
        assert_eq!(fixture.run_git_apply(&git_directory, &[]), Ok(()), "seed {seed}");
        assert!(
            read_tree(&git_directory) == after,
            "git produced a different tree for seed {seed}"
        );

        fixture.apply_last_run().unwrap_or_else(|error| panic!("seed {seed}: {error:?}"));
        assert!(
            read_tree(&fixture.directory) == after,
            "apply produced a different tree for seed {seed}"
        );
        assert_eq!(fixture.apply_last_run().unwrap().changed_count, 0, "seed {seed}");
    }
}
