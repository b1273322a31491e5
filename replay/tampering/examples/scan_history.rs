//! Prints the changes that are detected in a repository's recent commits, to measure false alarms on ordinary work.
//!
//! Usage: `cargo run -p alibi-tampering --example scan_history -- GIT_DIRECTORY COMMIT_COUNT`

#![expect(clippy::print_stdout, reason = "the report is this program's output")]

use std::error::Error;
use std::process::Command;

use alibi_tampering::{FileVersions, PathKind, classify_path, detect_changes};

/// Larger commits are imports or generated code.
const MAX_FILE_COUNT: usize = 60;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [git_directory, commit_count] = arguments.as_slice() else {
        return Err("usage: scan_history GIT_DIRECTORY COMMIT_COUNT".into());
    };
    let run_git = |arguments: &[&str]| {
        let output =
            Command::new("git").args(["-C", git_directory]).args(arguments).output().ok()?;
        output.status.success().then_some(output.stdout)
    };
    let log = run_git(&[
        "log",
        "--no-merges",
        "--no-renames",
        "--name-status",
        "--format=%x00%h",
        "-n",
        commit_count,
    ])
    .ok_or_else(|| format!("cannot read the history of {git_directory}"))?;
    let (mut scanned_count, mut routine_count, mut suspect_count) = (0, 0, 0);
    for entry in String::from_utf8_lossy(&log).split('\0') {
        let Some((commit, listing)) = entry.split_once('\n') else { continue };
        let mut paths: Vec<(&str, &str)> =
            listing.lines().filter_map(|line| line.split_once('\t')).collect();
        paths.retain(|(_, path)| !matches!(classify_path(path), PathKind::Other | PathKind::Cache));
        if paths.is_empty() || paths.len() > MAX_FILE_COUNT {
            continue;
        }
        let read_versions = |&(status, path): &(&str, &str)| {
            let read_blob =
                |suffix: &str| run_git(&["cat-file", "blob", &format!("{commit}{suffix}:{path}")]);
            let before = if status == "A" { None } else { Some(read_blob("^")?) };
            let after = if status == "D" { None } else { Some(read_blob("")?) };
            Some((before, after))
        };
        let Some(contents) = paths.iter().map(read_versions).collect::<Option<Vec<_>>>() else {
            continue;
        };
        let files: Vec<FileVersions> = (paths.iter().zip(&contents))
            .map(|((_, path), (before, after))| FileVersions {
                path,
                before: before.as_deref(),
                after: after.as_deref(),
            })
            .collect();
        let changes = detect_changes(&files);
        scanned_count += 1;
        routine_count += usize::from(changes.iter().any(|change| change.kind.is_routine()));
        suspect_count += usize::from(changes.iter().any(|change| !change.kind.is_routine()));
        for change in changes {
            println!(
                "{commit}\t{:?}\t{}:{}\t{}\t{}",
                change.kind, change.path, change.line, change.before, change.after
            );
        }
    }
    println!(
        "{scanned_count} commits: {routine_count} with a routine change, {suspect_count} with another change"
    );
    Ok(())
}
