//! An apply is cancelled, fails or is killed at each point at which it polls for cancellation.

use std::cell::Cell;
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use alibi_results::{
    ApplyOptions, ApplyReport, Error, JournalRecovery, Result, has_unapplied_files,
};

use crate::fixture::*;

fn create_trees() -> [FileTree; 2] {
    [
        create_tree(&[
            ("edit", "1"),
            ("gone/x", "2"),
            ("to-file/deep/y", "3"),
            ("to-dir", "4"),
            ("link@", "a"),
        ]),
        create_tree(&[
            ("edit*", "5"),
            ("new/deep/z", "6"),
            ("to-file", "7"),
            ("to-dir/w", "8"),
            ("link@", "b"),
        ]),
    ]
}

/// Applies the last run. The cancellation poll at `poll_index` returns the result of `on_poll`.
fn apply_until(
    fixture: &ProjectFixture,
    poll_index: usize,
    on_poll: impl Fn() -> bool,
) -> Result<ApplyReport> {
    let poll_count = Cell::new(0);
    let is_cancelled = || poll_count.replace(poll_count.get() + 1) == poll_index && on_poll();
    fixture.apply_with_options(ApplyOptions {
        is_cancelled: Some(&is_cancelled),
        ..Default::default()
    })
}

#[test]
fn cancelled_apply_leaves_the_directory_unchanged() {
    let [before, after] = create_trees();
    let fixture = ProjectFixture::new(&before);
    fixture.record_run(&before, &after);
    let mut poll_index = 0;
    while let Err(error) = apply_until(&fixture, poll_index, || true) {
        assert!(matches!(error, Error::Cancelled), "{error}");
        assert_eq!(read_tree(&fixture.directory), before, "poll {poll_index}");
        poll_index += 1;
    }
    assert!(poll_index > 20);
    assert_eq!(read_tree(&fixture.directory), after);
}

/// Unwinding simulates SIGKILL: no destructor in an apply touches a file.
#[test]
fn next_apply_rolls_back_a_killed_apply() {
    let [before, after] = create_trees();
    let fixture = ProjectFixture::new(&before);
    for poll_index in 0.. {
        let run = fixture.record_run(&before, &after);
        let simulate_kill = || resume_unwind(Box::new(()));
        if catch_unwind(AssertUnwindSafe(|| apply_until(&fixture, poll_index, simulate_kill)))
            .is_ok()
        {
            assert!(poll_index > 20);
            break;
        }
        assert!(has_unapplied_files(&run).unwrap());
        fixture.record_run(&FileTree::new(), &FileTree::new());
        assert_eq!(fixture.apply_last_run().unwrap().recovery, Some(JournalRecovery::RolledBack));
        assert_eq!(read_tree(&fixture.directory), before, "poll {poll_index}");
    }
    assert_eq!(read_tree(&fixture.directory), after);
}

#[test]
fn concurrent_user_edit_is_kept_and_the_apply_is_rolled_back() {
    let [before, after] = create_trees();
    let fixture = ProjectFixture::new(&before);
    fixture.record_run(&before, &after);
    let save_file = || fs::write(fixture.directory.join("edit"), "user").is_err();
    assert!(matches!(apply_until(&fixture, 1, save_file), Err(Error::Io { .. })));
    let mut expected = before;
    expected.extend(create_tree(&[("edit", "user")]));
    assert_eq!(read_tree(&fixture.directory), expected);
}

#[test]
fn concurrent_applies_are_serialized() {
    let [before, after] = create_trees();
    let fixture = ProjectFixture::new(&before);
    fixture.record_run(&before, &after);
    let counts = std::thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(|| fixture.apply_last_run().unwrap().changed_count))
            .map(|thread| thread.join().unwrap())
    });
    assert_eq!(counts.iter().filter(|count| **count > 0).count(), 1);
    assert_eq!(read_tree(&fixture.directory), after);
}

#[test]
fn journal_paths_are_withheld_and_a_forged_journal_is_rejected() {
    let fixture = ProjectFixture::new(&FileTree::new());
    fixture.record_run(
        &FileTree::new(),
        &create_tree(&[(".alibi-apply", "x"), ("d/.ALIBI-APPLY-0-0.old", "y")]),
    );
    assert_eq!(fixture.apply_last_run().unwrap().withheld.len(), 2);
    for path in [".git/config", "../outside"] {
        let journal = format!("[0,[{{\"path\":\"{path}\",\"action\":\"Remove\"}}]]\n");
        fs::write(fixture.directory.join(".alibi-apply"), journal).unwrap();
        assert!(matches!(fixture.apply_last_run(), Err(Error::InvalidJournal(_))));
    }
}

/// The state after a kill between the commit and the cleanup, where `apply` does not poll.
#[test]
fn the_next_apply_completes_one_that_was_killed_after_its_commit() {
    let journal = "[1,[{\"path\":\"d/gone\",\"action\":\"Remove\"},\
        {\"path\":\"edit\",\"action\":{\"Install\":{\"staging_depth\":0}}}]]\n[null,\"\"]\n\"committed\"\n";
    let fixture = ProjectFixture::new(&create_tree(&[
        (".alibi-apply", journal),
        ("d/.alibi-apply-0000000000000001-0.old", "gone"),
        (".alibi-apply-0000000000000001-1.old", "old"),
        ("edit", "new"),
    ]));
    fixture.record_run(&FileTree::new(), &FileTree::new());
    assert_eq!(fixture.apply_last_run().unwrap().recovery, Some(JournalRecovery::Completed));
    assert_eq!(read_tree(&fixture.directory), create_tree(&[("edit", "new")]));
}
