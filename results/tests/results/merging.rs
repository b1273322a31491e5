//! The user edits the project while the run is live.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::Duration;

use alibi_results::{Error, has_unapplied_files, merge_content};
use fastrand::Rng;

use crate::fixture::*;

const BASE_TEXT: &str = "one\ntwo\nthree\nfour\nfive\nsix\nseven\neight\nnine\nten\n";

fn edit_base(replacements: &[(&str, &str)]) -> String {
    replacements.iter().fold(BASE_TEXT.into(), |text, (old, new)| text.replace(old, new))
}

#[test]
fn separate_edits_merge_at_the_same_path_and_across_the_runs_rename() {
    let our_content = edit_base(&[("one", "1")]);
    let their_content = edit_base(&[("ten", "10")]);
    let merged_text = edit_base(&[("one", "1"), ("ten", "10")]);
    for (host_path, new_path) in [("a", "a"), ("a", "d/b"), ("d/b", "d/b")] {
        let fixture = ProjectFixture::new(&create_tree(&[(host_path, &our_content)]));
        chmod(&fixture.directory.join(host_path), 0o600);
        fixture.record_run(
            &create_tree(&[("a", BASE_TEXT)]),
            &create_tree(&[(new_path, &their_content)]),
        );
        assert_eq!(fixture.apply_last_run().unwrap().merged.len(), 1);
        assert_eq!(fixture.apply_last_run().unwrap().changed_count, 0);
        assert_eq!(read_tree(&fixture.directory), create_tree(&[(new_path, &merged_text)]));
        assert_eq!(fs::metadata(fixture.directory.join(new_path)).unwrap().mode() & 0o777, 0o600);
    }
}

#[test]
fn a_binary_file_that_the_user_edited_takes_the_runs_name_and_mode() {
    let fixture = ProjectFixture::new(&create_tree(&[("a", "\0user"), ("m", "\0user m")]));
    fixture.record_run(
        &create_tree(&[("a", "\0old"), ("m", "\0m")]),
        &create_tree(&[("b", "\0old"), ("m*", "\0m")]),
    );
    fixture.apply_last_run().unwrap();
    assert_eq!(read_tree(&fixture.directory), create_tree(&[("b", "\0user"), ("m*", "\0user m")]));
}

#[test]
fn an_edit_follows_the_users_rename_but_not_to_an_older_copy() {
    let their_content = edit_base(&[("ten", "10")]);
    for (old_name, new_name, new_path) in [("d/a", "b", "b"), ("d", "e", "e/a")] {
        let fixture = ProjectFixture::new(&create_tree(&[
            ("d/a", BASE_TEXT),
            ("d/x", ""),
            ("copy/a", BASE_TEXT),
        ]));
        fixture.record_run(
            &create_tree(&[("d/a", BASE_TEXT)]),
            &create_tree(&[("d/a", &their_content)]),
        );
        // File timestamps have a coarser resolution than the run's start time.
        std::thread::sleep(Duration::from_millis(30));
        fs::rename(fixture.directory.join(old_name), fixture.directory.join(new_name)).unwrap();
        assert_eq!([(); 2].map(|()| fixture.apply_last_run().unwrap().changed_count), [1, 0]);
        assert_eq!(fs::read_to_string(fixture.directory.join(new_path)).unwrap(), their_content);
        fs::remove_file(fixture.directory.join(new_path)).unwrap();
        assert!(matches!(fixture.apply_last_run(), Err(Error::Conflicts(_))));
        assert_eq!(fs::read_to_string(fixture.directory.join("copy/a")).unwrap(), BASE_TEXT);
    }
}

#[test]
fn overlapping_edits_are_reported_and_nothing_is_written() {
    let host_files =
        create_tree(&[("a", &edit_base(&[("two", "user")])), ("b", &edit_base(&[("one", "1")]))]);
    let fixture = ProjectFixture::new(&host_files);
    let their_content = edit_base(&[("two", "agent")]);
    fixture.record_run(
        &create_tree(&[("a", BASE_TEXT), ("b", BASE_TEXT)]),
        &create_tree(&[("a", &their_content), ("b", &edit_base(&[("ten", "10")]))]),
    );
    let message = fixture.apply_last_run().unwrap_err().to_string();
    assert!(message.contains("1 conflict:\n  a: "), "{message}");
    assert_eq!(read_tree(&fixture.directory), host_files);
}

/// Every line is distinct, so the edits have one alignment and git must agree exactly.
#[test]
fn merges_agree_with_git_merge_file() {
    let directory = tempfile::tempdir().unwrap();
    let mut clean_count = 0;
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let line_ending = if rng.u8(..4) == 0 { "\r\n" } else { "\n" };
        let base: Vec<_> =
            (0..rng.usize(..40)).map(|index| format!("base {index}{line_ending}")).collect();
        let mut generate_edited = |side: &str| {
            let mut lines = base.clone();
            for edit_index in 0..rng.usize(..4) {
                let start = rng.usize(..=lines.len());
                let end = lines.len().min(start + rng.usize(..3));
                let added_lines = (0..rng.usize(..3))
                    .map(|index| format!("{side} {edit_index} {index}{line_ending}"));
                lines.splice(start..end, added_lines);
            }
            let text = lines.concat();
            if rng.u8(..8) == 0 { text.trim_end().into() } else { text }
        };
        let our_content = generate_edited("ours");
        let their_content = generate_edited("theirs");
        let base = base.concat();
        for (name, content) in [("ours", &our_content), ("base", &base), ("theirs", &their_content)]
        {
            fs::write(directory.path().join(name), content).unwrap();
        }
        let mut git = Command::new("git");
        let output = git
            .current_dir(&directory)
            .args(["merge-file", "-p", "ours", "base", "theirs"])
            .output()
            .unwrap();
        let merged_content =
            merge_content(base.as_bytes(), our_content.as_bytes(), their_content.as_bytes());
        clean_count += usize::from(merged_content.is_some());
        assert_eq!(merged_content, output.status.success().then_some(output.stdout), "seed {seed}");
    }
    assert!((100..280).contains(&clean_count), "{clean_count} merges were clean");
}

#[test]
fn merging_twice_among_repeated_lines_changes_nothing() {
    for seed in 0..3000 {
        let mut rng = Rng::with_seed(seed);
        let base: Vec<_> = (0..12).map(|_| format!("{}\n", rng.u8(..3))).collect();
        let [our_content, their_content] = [(); 2].map(|()| {
            let mut lines = base.clone();
            lines.insert(rng.usize(..=12), format!("{}\n", rng.u8(..3)));
            lines.remove(rng.usize(..12));
            lines.concat()
        });
        let merge = |our_content: &[u8]| {
            merge_content(base.concat().as_bytes(), our_content, their_content.as_bytes())
        };
        if let Some(merged_content) = merge(our_content.as_bytes()) {
            assert!(
                merge(&merged_content)
                    .is_none_or(|remerged_content| remerged_content == merged_content),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn changes_are_unapplied_until_they_are_applied_or_found_in_the_project() {
    let before = create_tree(&[("a", BASE_TEXT), ("gone", "x")]);
    let after = create_tree(&[("a", &edit_base(&[("ten", "10")])), ("new", "y")]);
    let fixture = ProjectFixture::new(&before);
    let run = fixture.record_run(&before, &after);
    let mut options = alibi_results::ApplyOptions { dry_run: true, ..Default::default() };
    fixture.apply_with_options(options).unwrap();
    let exclude = ["new".into()];
    options.dry_run = false;
    options.exclude = &exclude;
    fixture.apply_with_options(options).unwrap();
    assert!(has_unapplied_files(&run).unwrap());
    fixture.apply_last_run().unwrap();
    fs::remove_dir_all(&fixture.directory).unwrap();
    assert!(!has_unapplied_files(&run).unwrap());

    let fixture = ProjectFixture::new(&before);
    let run = fixture.record_run(&before, &after);
    assert!(has_unapplied_files(&run).unwrap());
    fixture.run_git_apply(&fixture.directory, &[]).unwrap();
    fs::write(fixture.directory.join("a"), edit_base(&[("ten", "10"), ("one", "1")])).unwrap();
    assert!(!has_unapplied_files(&run).unwrap());
}
