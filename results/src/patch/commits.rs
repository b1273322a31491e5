//! The comments at the start of a patch, which list the commits that were created in the sandbox.

use std::collections::BTreeSet;
use std::path::Path;

use alibi_recorder::{EventTypeSet, FileVersions, RunReader};
use alibi_schemas::text::{escape_control_characters, truncate_text};
use alibi_schemas::{EventKind, EventType, FileOp, WORKSPACE};

use crate::commits::list_commits;
use crate::merge::split_lines;
use crate::{LiveResults, Result};

const REFLOG_SUFFIX: &str = "/.git/logs/HEAD";
/// Each repository costs a pass over the run's events, and the sandbox controls their number.
const MAX_REPOSITORY_COUNT: usize = 16;
const MAX_COMMIT_COUNT: usize = 1000;
const MAX_SUBJECT_LENGTH: usize = 200;

/// Returns one line for each commit, with control characters escaped.
pub(super) fn list_commit_comments(
    run: &RunReader,
    live_results: Option<&LiveResults>,
) -> Result<Vec<String>> {
    let repositories = list_commits(run, live_results)?;
    let mut comments = Vec::new();
    for repository in &repositories {
        let directory = repository.sandbox_directory();
        match repository.read_commit_set(run) {
            Ok(commit_set) => {
                add_comments(&mut comments, directory, commit_set.list_commits().flatten())
            }
            Err(reason) => {
                comments.push(format!("No list of the commits in {directory}: {reason}"))
            }
        }
    }
    if repositories.is_empty() {
        comments = list_reflog_comments(run)?;
    }
    Ok(comments.iter().map(|comment| escape_control_characters(comment).into_owned()).collect())
}

/// `commits` yields pairs of an id and a subject.
fn add_comments(
    comments: &mut Vec<String>,
    directory: &str,
    mut commits: impl Iterator<Item = (String, String)>,
) {
    for (id, subject) in commits.by_ref().take(MAX_COMMIT_COUNT) {
        let subject = truncate_text(&subject, MAX_SUBJECT_LENGTH);
        comments.push(format!("Commit in {directory}: {id:.12} {subject}"));
    }
    if commits.next().is_some() {
        comments.push(format!("More commits in {directory}"));
    }
}

/// Returns the fallback for a run with no `commits` events, such as one that an earlier release
/// stored.
fn list_reflog_comments(run: &RunReader) -> Result<Vec<String>> {
    let mut changed_repositories = BTreeSet::new();
    let mut preexisting_repositories = BTreeSet::new();
    run.scan_events(0, EventTypeSet::from_types(&[EventType::File]), |event| -> Result<()> {
        if let EventKind::File(file) = event.kind
            && let Some(repository) = file.path.strip_suffix(REFLOG_SUFFIX)
            && Path::new(repository).starts_with(WORKSPACE)
        {
            if file.op == FileOp::Content {
                changed_repositories.insert(repository.to_owned());
            } else if file.op == FileOp::Original {
                preexisting_repositories.insert(repository.to_owned());
            }
        }
        Ok(())
    })?;

    let mut comments = Vec::new();
    for repository in changed_repositories.iter().take(MAX_REPOSITORY_COUNT) {
        let reflog = FileVersions::from_run(run, &format!("{repository}{REFLOG_SUFFIX}"), None)?;
        match read_new_commits(&reflog, preexisting_repositories.contains(repository)) {
            Ok(commits) => add_comments(&mut comments, repository, commits.into_iter()),
            Err(alibi_recorder::Error::NoContent { .. }) => {
                comments.push(format!("The record does not contain the reflog of {repository}"));
            }
            Err(error) => return Err(error.into()),
        }
    }
    if changed_repositories.len() > MAX_REPOSITORY_COUNT {
        comments.push("More repositories were changed".into());
    }
    Ok(comments)
}

/// Returns the id and subject of each commit that the run appended to `reflog`, up to one more than
/// `MAX_COMMIT_COUNT`.
fn read_new_commits(
    reflog: &FileVersions,
    has_original: bool,
) -> alibi_recorder::Result<Vec<(String, String)>> {
    let before = if has_original { reflog.read_original()? } else { Vec::new() };
    let after = reflog.read_content()?;
    // Git drops expired entries from the start of a reflog, so `before` need not be a prefix.
    let last_old_line = split_lines(&before).last();
    let old_line_count = split_lines(&after)
        .position(|line| Some(line) == last_old_line)
        .map_or(0, |index| index + 1);
    let new_lines = split_lines(&after).skip(old_line_count);
    Ok(new_lines.filter_map(parse_commit_entry).take(MAX_COMMIT_COUNT + 1).collect())
}

/// Parses `OLD NEW WHO WHEN<tab>ACTION: SUBJECT`. Returns the abbreviated `NEW` and `SUBJECT` if
/// `ACTION` creates a commit.
fn parse_commit_entry(line: &[u8]) -> Option<(String, String)> {
    let line = String::from_utf8_lossy(line);
    let (fields, message) = line.trim_end().split_once('\t')?;
    let id = fields.split(' ').nth(1)?.get(..12)?;
    let (action, subject) = message.split_once(": ")?;
    let creates_commit = match action.split(' ').next()? {
        "commit" | "cherry-pick" | "revert" | "am" => true,
        "merge" | "pull" => subject.starts_with("Merge made"),
        "rebase" => !["(start)", "(finish)", "(abort)"].iter().any(|step| action.ends_with(step)),
        _ => false,
    };
    creates_commit.then(|| (id.into(), subject.into()))
}
