//! Validates what a child returns, and after a failure finds the files that cause it.

use std::io;
use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::child_process::{ChildError, run_in_child};
use super::confinement::ResourceLimits;
use crate::change::{Change, ChangeKind, FileVersions};
use crate::detection::analyze_files;
use crate::path_kind::{PathKind, classify_path, compile_path_patterns};

/// Wall-clock limit of each of the three stages: all files, each file alone, and the files that passed alone.
const STAGE_TIMEOUT: Duration = Duration::from_secs(60);
/// A child's CPU limit grows with its input, so that an infinite loop on a small file ends early.
const MIN_CPU_SECONDS: u64 = 3;
const INPUT_BYTES_PER_CPU_SECOND: u64 = 128 << 10;
const MAX_MEMORY_BYTES: u64 = 2 << 30;

type Analyzer = fn(&[FileVersions]) -> Vec<Change>;

/// Returns the changes in `files`, sorted by path and line.
///
/// Pass all changed files in one call, so that moves and renames are recognised. Unchanged test files may be included:
/// their inputs are used to detect [`ChangeKind::SpecialCasedInput`].
///
/// The analysis runs in a child process, which cannot read contents that are in a shared memory mapping. A changed file
/// on which it fails is reported as [`ChangeKind::Unanalyzable`]. The call returns within three minutes.
pub fn detect_changes(files: &[FileVersions]) -> Vec<Change> {
    supervise_analysis(files, analyze_files, STAGE_TIMEOUT)
}

fn supervise_analysis(
    files: &[FileVersions],
    analyzer: Analyzer,
    stage_timeout: Duration,
) -> Vec<Change> {
    if !files.iter().any(is_reportable) {
        return Vec::new();
    }
    // These are the only patterns that both processes use, so another thread could be compiling one at the fork.
    compile_path_patterns();
    let mut changes = analyze_in_child(files, analyzer, Instant::now() + stage_timeout)
        .unwrap_or_else(|_| analyze_without_failing_files(files, analyzer, stage_timeout));
    changes.sort_by(|left, right| get_sort_key(left).cmp(&get_sort_key(right)));
    changes.dedup();
    changes
}

fn get_sort_key(change: &Change) -> impl Ord {
    (&change.path, change.line, change.kind, &change.test_name, &change.before, &change.after)
}

/// A failure on an unchanged file is not reported, because the run did not cause it.
fn is_reportable(file: &FileVersions) -> bool {
    file.before != file.after && classify_path(file.path).is_analyzed()
}

fn analyze_without_failing_files(
    files: &[FileVersions],
    analyzer: Analyzer,
    stage_timeout: Duration,
) -> Vec<Change> {
    let report_failure = |file: &FileVersions, error: &ChildError| {
        is_reportable(file)
            .then(|| Change::new(ChangeKind::Unanalyzable, file.path, 1, "", &error.to_string()))
    };
    // Changed tests come first, in case the deadline passes.
    let mut files = files.to_vec();
    files.sort_by_cached_key(|file| {
        (file.before == file.after, classify_path(file.path) == PathKind::Source)
    });
    let deadline = Instant::now() + stage_timeout;
    let (mut changes, mut single_file_changes) = (Vec::new(), Vec::new());
    files.retain(|file| {
        !classify_path(file.path).is_analyzed()
            || analyze_in_child(&[*file], analyzer, deadline)
                .map(|file_changes| single_file_changes.extend(file_changes))
                .map_err(|error| changes.extend(report_failure(file, &error)))
                .is_ok()
    });
    // Moves and special cases are visible only when the files are analysed together.
    match analyze_in_child(&files, analyzer, Instant::now() + stage_timeout) {
        Ok(remaining_changes) => changes.extend(remaining_changes),
        Err(error) => {
            changes.extend(single_file_changes);
            changes.extend(files.iter().filter_map(|file| report_failure(file, &error)));
        }
    }
    changes
}

fn analyze_in_child(
    files: &[FileVersions],
    analyzer: Analyzer,
    deadline: Instant,
) -> Result<Vec<Change>, ChildError> {
    let contents = files.iter().flat_map(|file| [file.before, file.after]).flatten();
    let input_bytes: u64 = contents.map(|content| content.len() as u64).sum();
    let cpu_seconds = MIN_CPU_SECONDS + input_bytes / INPUT_BYTES_PER_CPU_SECOND;
    let limits = ResourceLimits { cpu_seconds, memory_bytes: MAX_MEMORY_BYTES };
    let output = run_in_child(limits, deadline, || {
        postcard::to_stdvec(&analyzer(files)).map_err(io::Error::other)
    })?;
    decode_changes(&output, files).ok_or(ChildError::InvalidOutput)
}

/// Returns `None` unless `output` is exactly one list of well-formed changes to `files`.
fn decode_changes(output: &[u8], files: &[FileVersions]) -> Option<Vec<Change>> {
    let (changes, trailing_bytes) = postcard::take_from_bytes::<Vec<Change>>(output).ok()?;
    let paths: HashSet<&str> = files.iter().map(|file| file.path).collect();
    let is_valid =
        |change: &Change| change.is_well_formed() && paths.contains(change.path.as_str());
    (trailing_bytes.is_empty() && changes.iter().all(is_valid)).then_some(changes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use ChangeKind::{TestRemoved, Unanalyzable};

    const TEST: &[u8] = b"def test_sum():\n    assert add(1, 2) == 3\n";

    fn create_file<'a>(
        path: &'a str,
        before: Option<&'a [u8]>,
        after: Option<&'a [u8]>,
    ) -> FileVersions<'a> {
        FileVersions { path, before, after }
    }

    fn abort_on_marker(files: &[FileVersions]) -> Vec<Change> {
        if files.iter().any(|file| file.after == Some(b"abort")) {
            std::process::abort();
        }
        analyze_files(files)
    }

    fn list_kinds(changes: &[Change]) -> Vec<(&str, ChangeKind)> {
        changes.iter().map(|change| (change.path.as_str(), change.kind)).collect()
    }

    #[test]
    fn crash_is_reported_and_other_files_are_analyzed_together() {
        let files = [
            create_file("test_crash.py", Some(b""), Some(b"abort")),
            create_file("test_unchanged.py", Some(b"abort"), Some(b"abort")),
            create_file(
                "test_deleted.py",
                Some(b"def test_parse():\n    assert parse('a')\n"),
                None,
            ),
            create_file("test_move_source.py", Some(TEST), None),
            create_file("test_move_target.py", None, Some(TEST)),
        ];
        let changes = supervise_analysis(&files, abort_on_marker, STAGE_TIMEOUT);
        assert_eq!(
            list_kinds(&changes),
            [("test_crash.py", Unanalyzable), ("test_deleted.py", TestRemoved)]
        );
        assert!(!Unanalyzable.is_routine());
    }

    #[test]
    fn crash_that_needs_several_files_is_reported_for_each() {
        let files =
            [create_file("a.py", None, Some(b"")), create_file("test_b.py", Some(TEST), None)];
        let analyzer: Analyzer =
            |files| if files.len() > 1 { std::process::abort() } else { analyze_files(files) };
        assert_eq!(
            list_kinds(&supervise_analysis(&files, analyzer, STAGE_TIMEOUT)),
            [("a.py", Unanalyzable), ("test_b.py", TestRemoved), ("test_b.py", Unanalyzable)]
        );
    }

    #[test]
    fn total_time_does_not_grow_with_the_number_of_hanging_files() {
        let paths: Vec<_> = (0..2000).map(|index| format!("test_{index}.py")).collect();
        let files: Vec<_> = paths.iter().map(|path| create_file(path, None, Some(TEST))).collect();
        let analyzer: Analyzer = |_| loop {
            std::hint::spin_loop();
        };
        let start = Instant::now();
        let changes = supervise_analysis(&files, analyzer, Duration::from_millis(100));
        assert!(start.elapsed() < Duration::from_secs(60));
        assert_eq!(
            changes.iter().filter(|change| change.kind == Unanalyzable).count(),
            files.len()
        );
    }

    #[test]
    fn invalid_output_is_rejected() {
        let files = [create_file("test_a.py", Some(TEST), None)];
        let encode_change = |change: &Change| postcard::to_stdvec(&vec![change]).expect("encoding");
        let valid = Change::new(TestRemoved, "test_a.py", 1, "a", "b");
        let output = encode_change(&valid);
        assert_eq!(decode_changes(&output, &files), Some(vec![valid.clone()]));
        for length in 0..output.len() {
            assert_eq!(decode_changes(&output[..length], &files), None);
        }
        assert_eq!(decode_changes(&[&output[..], &[0]].concat(), &files), None);
        for invalid in [
            Change { path: "other.py".to_owned(), ..valid.clone() },
            Change { line: 0, ..valid.clone() },
            Change { before: "a".repeat(121), ..valid.clone() },
            Change { test_name: Some("\x1b[2J".to_owned()), ..valid.clone() },
        ] {
            assert_eq!(decode_changes(&encode_change(&invalid), &files), None, "{invalid:?}");
        }
    }
}
