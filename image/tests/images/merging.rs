//! Compares the merge of random layers with the same changes applied to a host directory.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::environment::{TestEnvironment, list_contents, list_directory};
use crate::fixtures::TestLayer;
use crate::harness::list_tests;

list_tests! { ["fsck.erofs"]: [merged_layers_match_a_host_filesystem] }

const PATH_PATTERN: &str = "[abc](/[abc]){0,2}";

#[derive(Clone, Debug)]
enum EntryKind {
    File(u8),
    Directory,
    /// The target is a sibling, so that the symlink on the host stays inside the test's directory.
    Symlink(String),
    HardLink(String),
}

/// A whiteout's path, whether it is opaque, and its position in the archive.
type Whiteout = (String, bool, Index);

fn merged_layers_match_a_host_filesystem(_: &TestEnvironment) {
    let kind = prop_oneof![
        any::<u8>().prop_map(EntryKind::File),
        Just(EntryKind::Directory),
        "[abc]".prop_map(EntryKind::Symlink),
        PATH_PATTERN.prop_map(EntryKind::HardLink),
    ];
    let whiteouts = prop::collection::vec((PATH_PATTERN, any::<bool>(), any::<Index>()), 0..4);
    let layers = prop::collection::vec(
        (whiteouts, prop::collection::vec((PATH_PATTERN, kind), 0..16)),
        1..5,
    );
    let config = Config {
        cases: 150,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&layers, |layers| {
        let environment = TestEnvironment::new();
        fs::create_dir(environment.make_path("expected")).unwrap();
        let root = environment.make_path("expected").canonicalize().unwrap();
        let layers =
            layers.iter().map(|(whiteouts, additions)| apply_changes(&root, whiteouts, additions));
        prop_assert_eq!(
            list_contents(&environment.get_image(&environment.write_layers(layers))),
            list_directory(&root)
        );
        Ok(())
    });
    result.unwrap();
}

/// Applies the changes under `root`, and returns a layer with those that succeeded.
fn apply_changes(
    root: &Path,
    whiteouts: &[Whiteout],
    additions: &[(String, EntryKind)],
) -> TestLayer {
    let whiteout_specs: Vec<_> = whiteouts
        .iter()
        .filter_map(|(path, is_opaque, position)| {
            Some((apply_whiteout(root, path, *is_opaque)?, position))
        })
        .collect();
    let mut entries: Vec<_> =
        additions.iter().filter_map(|(path, kind)| create_entry(root, path, kind).ok()).collect();
    for (whiteout, position) in whiteout_specs {
        entries.insert(position.index(entries.len() + 1), whiteout);
    }
    TestLayer::from_specs(&entries)
}

fn apply_whiteout(root: &Path, path: &str, is_opaque: bool) -> Option<String> {
    let (directory, name) = path.split_at(path.len() - 1);
    let host_path = root.join(directory);
    // Image builders never write a whiteout under a symlink.
    host_path.canonicalize().ok().filter(|resolved_path| *resolved_path == host_path)?;
    let names = if is_opaque { &["a", "b", "c"][..] } else { &[name] };
    for name in names {
        remove_path(&host_path.join(name));
    }
    Some(format!("{directory}.wh.{}", if is_opaque { ".wh..opq" } else { name }))
}

fn create_entry(root: &Path, path: &str, kind: &EntryKind) -> io::Result<String> {
    // The entry is created at a temporary path, because clearing `path` may remove a link target.
    let temporary_path = root.with_file_name("temporary");
    remove_path(&temporary_path);
    let entry = match kind {
        EntryKind::File(number) => {
            fs::write(&temporary_path, number.to_string()).map(|()| format!("{path}={number}"))
        }
        EntryKind::Directory => fs::create_dir(&temporary_path).map(|()| format!("{path}/")),
        EntryKind::Symlink(target) => {
            symlink(target, &temporary_path).map(|()| format!("{path}->{target}"))
        }
        EntryKind::HardLink(target) => {
            fs::hard_link(root.join(target), &temporary_path).map(|()| format!("{path}=>{target}"))
        }
    }?;
    let (directory, name) = path.split_at(path.len() - 1);
    fs::create_dir_all(root.join(directory))?;
    let host_path = root.join(directory).canonicalize()?.join(name);
    if !(matches!(kind, EntryKind::Directory) && host_path.is_dir() && !host_path.is_symlink()) {
        remove_path(&host_path);
        fs::rename(temporary_path, host_path).unwrap();
    }
    Ok(entry)
}

fn remove_path(path: &Path) {
    let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
}
