//! The patch format, the summary, and runs with missing results.

use std::time::{Duration, Instant};

use alibi_results::{ApplyOptions, ChangeSet, Error};
use alibi_schemas::{EndCause, FileMode, FileOp, FileState, RunEnd};

use crate::fixture::*;

fn format_summary(fixture: &ProjectFixture) -> Vec<String> {
    let run = fixture.find_last_run().open().unwrap();
    ChangeSet::read(&run, &[])
        .unwrap()
        .summarize_files()
        .unwrap()
        .iter()
        .map(ToString::to_string)
        .collect()
}

#[test]
fn patch_matches_the_format_of_git() {
    let fixture = ProjectFixture::new(&FileTree::new());
    fixture.record_run(&create_tree(&[("x", "hello\n")]), &create_tree(&[("x*", "hello")]));
    let expected = "diff --git a/x b/x\nold mode 100644\nnew mode 100755\n\
        index ce013625030ba8dba906f756967f9e9ca394464a..b6fc4c620b67d95f953a5c1c1230aaab5db5a1b0\n\
        --- a/x\n+++ b/x\n@@ -1 +1 @@\n-hello\n+hello\n\\ No newline at end of file\n";
    assert_eq!(String::from_utf8(fixture.format_patch().unwrap()).unwrap(), expected);
}

#[test]
fn each_change_status_is_summarized_and_reversible() {
    let before = create_tree(&[
        ("bin", "\0a"),
        ("gone", "x\n"),
        ("moved", "same\n"),
        ("near", "1\n2\n3\n4\n"),
        ("type", "t\n"),
    ]);
    let after = create_tree(&[
        ("bin", "\0b"),
        ("d/here", "same\n"),
        ("nearly", "1\n2\n3\n5\n"),
        ("new\x1b", ""),
        ("type@", "bin"),
    ]);
    let fixture = ProjectFixture::new(&after);
    fixture.record_run(&before, &after);
    let expected = [
        "M bin  binary",
        "R moved -> d/here  +0 -0",
        "D gone  +0 -1",
        "R near -> nearly  +1 -1",
        r"A new\u{1b}  +0 -0",
        "T type  +1 -1",
    ];
    assert_eq!(format_summary(&fixture), expected);
    fixture.run_git_apply(&fixture.directory, &["--reverse", "--exclude=type"]).unwrap();
    let mut reversed_tree = before;
    reversed_tree.extend(create_tree(&[("type@", "bin")]));
    assert_eq!(read_tree(&fixture.directory), reversed_tree);
}

#[test]
fn directory_can_replace_a_renamed_symlink() {
    let before = create_tree(&[("d/x", "1"), ("l@", "d")]);
    let after = create_tree(&[("d/x", "1"), ("l/x", "2"), ("m@", "d")]);
    let git_fixture = ProjectFixture::new(&before);
    let apply_fixture = ProjectFixture::new(&before);
    apply_fixture.record_run(&before, &after);
    apply_fixture.run_git_apply(&git_fixture.directory, &[]).unwrap();
    apply_fixture.apply_last_run().unwrap();
    assert_eq!(
        [read_tree(&git_fixture.directory), read_tree(&apply_fixture.directory)],
        [after.clone(), after]
    );
}

#[test]
fn run_without_results_has_no_patch() {
    let fixture = ProjectFixture::new(&FileTree::new());
    let writer = fixture.start_run();
    assert!(matches!(fixture.format_patch(), Err(Error::StillLive)));
    assert!(matches!(fixture.apply_last_run(), Err(Error::StillLive)));
    writer.finish(RunEnd::new(EndCause::Failed, None, None)).unwrap();
    assert!(matches!(fixture.format_patch(), Err(Error::NoResults)));
    assert!(matches!(fixture.apply_last_run(), Err(Error::NoResults)));
}

#[test]
fn missing_content_is_reported_and_can_be_excluded() {
    let fixture = ProjectFixture::new(&FileTree::new());
    let run = fixture.record_run_with(|writer| {
        record_changes(writer, &FileTree::new(), &create_tree(&[("kept", "1"), ("secret", "2")]));
        record_change(
            writer,
            b"data/big",
            [None, Some(FileState { mode: FileMode::File, hash: None })],
        );
    });
    run.delete_blob(&blake3::hash(b"2").to_hex()).unwrap();
    assert_eq!(
        fixture.format_patch().unwrap_err().to_string(),
        "the record lacks the content of 1 file:\n  secret: deleted, or omitted from the bundle"
    );
    let apply_excluding = |names: [&str; 2]| {
        fixture.apply_with_options(ApplyOptions {
            exclude: &names.map(Into::into),
            ..Default::default()
        })
    };
    assert!(matches!(apply_excluding(["secret", "dat"]), Err(Error::UnmatchedExclude(_))));
    apply_excluding(["./secret", "data/"]).unwrap();
    assert_eq!(read_tree(&fixture.directory), create_tree(&[("kept", "1")]));
}

#[test]
fn skipped_file_does_not_block_independent_changes() {
    let before = create_tree(&[("grown", "old"), ("huge", "stands for 300 MiB"), ("edit", "1")]);
    let long_name = "n".repeat(256);
    let fixture = ProjectFixture::new(&before);
    fixture.record_run_with(|writer| {
        let after = create_tree(&[("edit", "2"), ("huge/x", "3"), (&long_name, "4")]);
        record_changes(writer, &create_tree(&[("edit", "1")]), &after);
        let not_stored = Some(FileState { mode: FileMode::File, hash: None });
        let old = Some(FileState {
            mode: FileMode::File,
            hash: Some(writer.store_content(b"old").unwrap()),
        });
        record_change(writer, b"grown", [old, not_stored.clone()]);
        record_change(writer, b"huge", [not_stored, None]);
    });
    assert_eq!(format_summary(&fixture), ["M edit  +1 -1"]);
    let skipped_paths = fixture
        .apply_last_run()
        .unwrap()
        .skipped
        .into_iter()
        .map(|file| String::from_utf8(file.path).unwrap());
    assert_eq!(Vec::from_iter(skipped_paths), [&long_name, "grown", "huge", "huge/x"]);
    assert_eq!(
        read_tree(&fixture.directory),
        create_tree(&[("grown", "old"), ("huge", "stands for 300 MiB"), ("edit", "2")])
    );
}

#[test]
fn reflog_commits_become_escaped_comments() {
    let format_entry =
        |id: &str, message| format!("{0} {0} A <a@b> 1 +0000\t{message}\n", id.repeat(40));
    let old = format_entry("1", "commit (initial): Old");
    let added_entries = [
        format_entry("2", "checkout: moving from a to b"),
        format_entry("3", "commit: Fix\x1b[2J\rdiff --git a/y b/y"),
    ];
    let fixture = ProjectFixture::new(&FileTree::new());
    let after = create_tree(&[("x", "1\n")]);
    fixture.record_run_with(|writer| {
        let log = "/workspace/repo/.git/logs/HEAD";
        record_version(writer, FileOp::Original, log, Some(&old));
        record_version(
            writer,
            FileOp::Content,
            log,
            Some(&(old.clone() + &added_entries.concat())),
        );
        record_changes(writer, &FileTree::new(), &after);
    });
    let patch = String::from_utf8(fixture.format_patch().unwrap()).unwrap();
    let comment = r"# Commit in /workspace/repo: 333333333333 Fix\u{1b}[2J\rdiff --git a/y b/y";
    assert_eq!(Vec::from_iter(patch.lines().take(2)), [comment, "diff --git a/x b/x"]);
    fixture.run_git_apply(&fixture.directory, &[]).unwrap();
    assert_eq!(read_tree(&fixture.directory), after);
}

#[test]
fn a_large_file_that_is_hard_to_diff_takes_bounded_time() {
    let mut rng = fastrand::Rng::with_seed(1);
    let [before, after] = [(); 2].map(|()| {
        create_tree(&[(
            "big",
            &String::from_iter((0..300_000).map(|_| format!("{}\n", rng.u8(..)))),
        )])
    });
    let fixture = ProjectFixture::new(&before);
    fixture.record_run(&before, &after);
    let start_time = Instant::now();
    fixture.format_patch().unwrap();
    assert!(start_time.elapsed() < Duration::from_secs(30), "{:?}", start_time.elapsed());
}

#[test]
fn fifty_thousand_changes_take_linear_time() {
    // The files have equal names and sizes, which is the worst case for finding renames.
    let create_files = |side: &'static str| {
        let file = move |index| (FileMode::File, format!("{side} {}\n", index % 100).into_bytes());
        FileTree::from_iter(
            (0..25_000).map(|index| (format!("{side}/{index}/mod.rs").into_bytes(), file(index))),
        )
    };
    let fixture = ProjectFixture::new(&FileTree::new());
    fixture.record_run(&create_files("old"), &create_files("new"));
    let start_time = Instant::now();
    fixture.format_patch().unwrap();
    assert!(start_time.elapsed() < Duration::from_secs(120), "{:?}", start_time.elapsed());
}
