use std::collections::BTreeMap;

use alibi_schemas::{
    Event, EventKind, EventSource, FileEvent, FileOp, ProcessExit, ProcessKey, Timestamp,
    VersionAttributes,
};

use super::node::{NodeContent, NodeKind, Position, TreePoint};
use super::replay::TreeBuilder;
use super::tree::FileTree;

const SECOND_NS: i64 = 1_000_000_000;

/// Each line is an event of one process, a second after the previous one: `exit`, or an operation
/// and its paths. `content PATH HASH MTIME [deleted]` has the mtime in seconds.
fn build_tree(lines: &[impl AsRef<str>]) -> FileTree {
    let mut tree = FileTree::default();
    let mut builder = TreeBuilder::new(&mut tree, 0);
    for (seq, line) in (0..).zip(lines) {
        let kind = match Vec::from_iter(line.as_ref().split(' '))[..] {
            ["exit"] => EventKind::Exit(ProcessExit::Code(0)),
            ["content", path, hash, seconds, ref flags @ ..] => {
                let attributes = VersionAttributes {
                    modified_ns: seconds.parse::<i64>().unwrap() * SECOND_NS,
                    version: seq,
                    is_deleted: flags == ["deleted"],
                    ..Default::default()
                };
                EventKind::File(FileEvent {
                    hash: Some(hash.into()),
                    attributes: Some(attributes.into()),
                    ..FileEvent::new(FileOp::Content, path.into())
                })
            }
            [op, path, ref destination @ ..] => EventKind::File(FileEvent {
                to: destination.first().map(|path| path.to_string()),
                is_exchange: op == "exchange",
                ..FileEvent::new(op.parse().unwrap_or(FileOp::Rename), path.into())
            }),
            _ => unreachable!(),
        };
        builder.apply_event(Event {
            seq,
            time: build_point(seq).time,
            source: EventSource::Guest,
            process: Some(ProcessKey { pid: 1, pid_start: 1 }),
            kind,
            guest_ns: None,
        });
    }
    tree
}

fn build_point(seq: u64) -> TreePoint {
    TreePoint { position: Position { run_index: 0, seq }, time: Timestamp(seq as i64 * SECOND_NS) }
}

/// Returns the hash, the base path or `empty`.
fn describe_file(tree: &mut FileTree, path: &str, seq: u64) -> Option<String> {
    let node = tree.find_node(path, build_point(seq))?;
    Some(match tree[node].find_content(build_point(seq)) {
        NodeContent::Recorded(content) => content.hash.as_deref().unwrap().into(),
        NodeContent::Initial => tree[node].base_path.as_deref().unwrap_or("empty").into(),
    })
}

#[test]
fn unnamed_base_files_move_with_their_directory() {
    let mut tree = build_tree(&["rename /a /b", "exchange /b /c", "exchange /c /b", "exit"]);
    assert_eq!(describe_file(&mut tree, "/b/x", 1).unwrap(), "/a/x");
    assert_eq!(describe_file(&mut tree, "/a/x", 1), None);
    assert_eq!(describe_file(&mut tree, "/b/x", 3).unwrap(), "/c/x");
    assert_eq!(describe_file(&mut tree, "/c/x", 3).unwrap(), "/a/x");
}

#[test]
fn late_version_counts_from_its_writers_exit_or_its_mtime() {
    let mut tree = build_tree(&["write /a", "exit", "read /b", "content /a new 1"]);
    assert_eq!(describe_file(&mut tree, "/a", 2).unwrap(), "new");
    let mut tree = build_tree(&["write /a", "read /b", "read /b", "content /a new 1"]);
    assert_eq!(describe_file(&mut tree, "/a", 2).unwrap(), "new");

    // The writer's child kept the file open, and wrote after the point.
    let mut tree = build_tree(&["write /a", "exit", "read /b", "content /a new 3"]);
    assert_eq!(describe_file(&mut tree, "/a", 2).unwrap(), "/a");
    let node = tree.find_node("/a", build_point(2)).unwrap();
    assert!(tree[node].is_being_written(build_point(2)));
}

#[test]
fn late_version_of_a_deleted_file_is_not_its_successors() {
    let mut tree = build_tree(&[
        "create /a",
        "write /a",
        "exit",
        "delete /a",
        "create /a",
        "write /a",
        "content /a first 1 deleted",
        "content /a second 5",
    ]);
    assert_eq!(describe_file(&mut tree, "/a", 0), None);
    assert_eq!(describe_file(&mut tree, "/a", 3).unwrap(), "first");
    assert_eq!(describe_file(&mut tree, "/a", 8).unwrap(), "second");
}

#[test]
fn version_is_found_on_either_side_of_its_rename() {
    const RENAME: &str = "rename /a.lock /a";
    for [first, second] in [["content /a new 3", RENAME], [RENAME, "content /a.lock new 3"]] {
        let opens = ["write /a", "content /a old 0", "create /a.lock", "write /a.lock"];
        let mut tree = build_tree(&[&opens[..], &[first, second]].concat());
        assert_eq!(describe_file(&mut tree, "/a", 4).unwrap(), "old");
        assert_eq!(describe_file(&mut tree, "/a", 6).unwrap(), "new");
    }
}

#[test]
fn directory_linked_into_itself_is_listed_once() {
    let tree = build_tree(&["mkdir /a", "link /a /a/b", "link /a /a/c"]);
    assert_eq!(tree.list_entries(TreePoint::END, TreePoint::END).len(), 3);
}

/// Compares the tree at each point with a simple model of paths and inodes.
#[test]
fn random_operations_give_the_state_at_every_point() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut lines = vec!["mkdir /d0".to_owned()];
        let mut directory = "/d0".to_owned();
        let mut inodes_by_name = BTreeMap::<String, usize>::new();
        let mut contents = Vec::<String>::new();
        let mut expected_states = Vec::new();
        for step in 1..40 {
            let [name, other_name] = [(); 2].map(|()| random.char('a'..='d').to_string());
            let [path, other_path] = [&name, &other_name].map(|name| format!("{directory}/{name}"));
            let other_inode = inodes_by_name.get(&other_name).copied();
            match (random.u8(..5), inodes_by_name.get(&name).copied()) {
                (0, Some(_)) => {
                    inodes_by_name.remove(&name);
                    lines.push(format!("delete {path}"));
                }
                (1, Some(inode)) => {
                    if other_inode != Some(inode) {
                        inodes_by_name.remove(&name);
                        inodes_by_name.insert(other_name, inode);
                    }
                    lines.push(format!("rename {path} {other_path}"));
                }
                (2, Some(inode)) if other_inode.is_none() => {
                    inodes_by_name.insert(other_name, inode);
                    lines.push(format!("link {path} {other_path}"));
                }
                (3, _) => {
                    lines.push(format!("rename {directory} /d{step}"));
                    directory = format!("/d{step}");
                }
                _ => {
                    let inode = *inodes_by_name.entry(name).or_insert_with(|| {
                        lines.push(format!("create {path}"));
                        contents.push(String::new());
                        contents.len() - 1
                    });
                    contents[inode] = format!("v{step}");
                    lines.push(format!("write {path}"));
                    lines.push(format!("content {path} v{step} {}", lines.len()));
                }
            }
            let files = inodes_by_name.iter();
            let files = files
                .map(|(name, inode)| (format!("{directory}/{name}"), contents[*inode].clone()));
            expected_states.push((lines.len() as u64, BTreeMap::from_iter(files)));
        }
        let mut tree = build_tree(&lines);
        for (seq, expected_files) in expected_states.into_iter().rev() {
            let entries = tree.list_entries(build_point(seq), TreePoint::END).into_iter();
            let files =
                Vec::from_iter(entries.filter(|entry| tree[entry.node].kind == NodeKind::File));
            let files = files.into_iter().map(|entry| {
                let hash = describe_file(&mut tree, &entry.path, seq).unwrap();
                (entry.path, hash)
            });
            assert_eq!(BTreeMap::from_iter(files), expected_files, "seed {seed}, seq {seq}");
            if seq % 7 == 0 {
                tree.truncate(build_point(seq));
            }
        }
    }
}
